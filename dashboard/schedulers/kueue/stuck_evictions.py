"""Finds the evicted workloads that keep their quota, and tells what is left for the others.

Kueue frees a workload's quota only once its job reports that no pod is active. That never
happens if a pod cannot terminate, or if the job's controller does not report it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import Hierarchy, Level, QueueKey, held_by_flavor_resource
from dashboard.domain.quota_tree import QuotaTrees
from dashboard.domain.stalls import MAX_STORED_WORKLOADS, Stall, StallingWorkload, StallReason
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.kueue.stats import Stats, build_trees
from dashboard.schedulers.stalls import StallContext

EVICTION_GRACE = timedelta(minutes=30)  # It begins when the pods' own grace period has ended.
_STALL = Stall(
    StallReason.STUCK_EVICTION,
    "An evicted job keeps its quota",
    "A job was evicted, and its pods should have gone long ago, but Kueue has not freed its "
    "quota. Jobs that need that quota cannot start.",
    "Look for pods of the evicted job that do not terminate. If it has none, delete its Workload.",
    blocks=True,
    is_modelled=True,
    workloads_heading="Evicted",
)


def find_stuck_evictions(context: StallContext) -> Iterator[Stall]:
    """Yield a stall for the evictions that are overdue, and a brief one for those under way."""
    stopping = [
        (stops_by, group)
        for group in context.cluster_state.workloads
        if (stops_by := group.scheduling_status.stops_by)
    ]
    if not stopping:
        return
    stopping.sort(key=lambda entry: (entry[0], entry[1].cluster_queue, entry[1].namespace))
    now = context.now if context.is_dated else context.last_sign_of_life()
    overdue: list[tuple[datetime, WorkloadGroup]] = []
    under_way: list[tuple[datetime, WorkloadGroup]] = []
    for stops_by, group in stopping:
        is_overdue = now is not None and stops_by + EVICTION_GRACE <= now
        (overdue if is_overdue else under_way).append((stops_by, group))
    if overdue:
        groups = tuple(group for _, group in overdue)
        members = context.members_of(groups)
        yield replace(
            _stall_of(overdue),
            holders=groups,
            workloads=tuple(
                StallingWorkload(member.uid, member.group.namespace, member.name, member.job_name)
                for member in members[:MAX_STORED_WORKLOADS]
            ),
            workload_count=len(members),
        )
    if under_way:
        due = min(stops_by for stops_by, _ in under_way) + EVICTION_GRACE
        yield replace(_stall_of(under_way), counts_from=due)


def _stall_of(stopping: Sequence[tuple[datetime, WorkloadGroup]]) -> Stall:
    queues = {group.cluster_queue for _, group in stopping}
    since = min(stops_by for stops_by, _ in stopping)
    return replace(_STALL, since=since, witnesses=tuple(sorted(queues)))


def trees_with_only(holders: Sequence[WorkloadGroup], stats: Stats) -> QuotaTrees:
    """Build the quota trees of these queues as they will be once all other workloads have ended."""
    remaining = {}
    for key, queue_stats in stats.items():
        held = add_up(
            held_by_flavor_resource(group.resources.held)
            for group in holders
            if QueueKey(Level.CLUSTER_QUEUE, group.cluster_queue) == key
            for _ in range(group.size)
        )
        usage = (
            replace(row, allocated=held.get(row.flavor_resource, ZERO)) for row in queue_stats.usage
        )
        remaining[key] = replace(queue_stats, usage=tuple(usage))
    return build_trees(remaining, Hierarchy.of(remaining))
