"""Finds the quota that waiting does not free, and the jobs that wait behind it.

An Inqueue PodGroup reserves its `minResources` until it starts or is deleted, and no priority
displaces it. So one that can never start holds them for ever, as do the jobs of a deadlock."""

from collections import defaultdict
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from dashboard.domain.explanations import HoldingJobs, Obstacle
from dashboard.domain.pending_queues import key_timestamp
from dashboard.domain.quantity import format_number
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes
from dashboard.schedulers.volcano.admission import ResourceCheck, enqueue_checks
from dashboard.schedulers.volcano.deadlocks import Deadlock, find_deadlocks
from dashboard.schedulers.volcano.limits import JobLimits, facts_of
from dashboard.schedulers.volcano.model import Resources, from_volcano_units
from dashboard.schedulers.volcano.namespace_quotas import quota_obstacle
from dashboard.schedulers.volcano.parsing.messages import NO_NODE_HINTS, MessageHint
from dashboard.schedulers.volcano.parsing.workloads import PodsState
from dashboard.schedulers.volcano.snapshot import Snapshot

# An operator creates its pods within seconds of the PodGroup's becoming Inqueue.
_WITHOUT_PODS_AFTER = timedelta(minutes=10)
_LEFTOVER_CAUSES = {
    PodsState.OWNER_ENDED.value: causes.OWNER_ENDED,
    PodsState.ENDED.value: causes.PODS_ENDED,
    PodsState.GONE.value: causes.PODS_GONE,
    PodsState.NONE_SEEN.value: causes.NEVER_HAD_PODS,
}


def leftover_obstacle(
    cluster_state: ClusterState, group: WorkloadGroup, now: float
) -> Obstacle | None:
    """Tell that an Inqueue PodGroup's job has ended or is suspended. `now` is a timestamp."""
    pods_state = group.scheduling_status.pods_state
    if not (cause := _LEFTOVER_CAUSES.get(pods_state)):
        return None
    if pods_state in (PodsState.GONE, PodsState.NONE_SEEN) and quota_obstacle(cluster_state, group):
        return None
    if pods_state == PodsState.NONE_SEEN:
        plugins = cluster_state.setup.tuning.get("plugins", "gang").split()
        age = now - key_timestamp(group.sort_key) if group.sort_key else 0
        # Only the gang plugin's silence shows that there is no pod.
        if "gang" not in plugins or age < _WITHOUT_PODS_AFTER.total_seconds():
            return None
    return cause(is_sure=False)


def missing_class_obstacle(cluster_state: ClusterState, group: WorkloadGroup) -> Obstacle | None:
    status, priorities = group.scheduling_status, cluster_state.setup.priorities
    lacks_pods = status.message_hint in ("", MessageHint.FEW_PODS)
    if lacks_pods and priorities and status.subject not in ("", *priorities.by_class):
        return causes.NO_CLASS(name=status.subject, is_sure=False)
    return None


class StuckHolder(NamedTuple):
    group: WorkloadGroup
    obstacle: Obstacle | None  # Why it can never start. It is None for a job in a deadlock.

    @property
    def is_leftover(self) -> bool:
        return bool(self.obstacle and self.obstacle.cause in _LEFTOVER_CAUSES.values())

    @property
    def is_over_namespace_quota(self) -> bool:
        return bool(self.obstacle and "excess" in self.obstacle.facts)


class StuckQuota:
    """Tells whether a failed check would still fail once every job that can end has ended."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot, limits: JobLimits) -> None:
        self._cluster_state, self._snapshot, self._limits = cluster_state, snapshot, limits
        self._by_check: dict[tuple[QueueKey | None, str], tuple[float, list[StuckHolder]]] = {}

    @cached_property
    def deadlocks(self) -> list[Deadlock]:
        return find_deadlocks(self._cluster_state, self._snapshot)

    def leftover(self, group: WorkloadGroup) -> Obstacle | None:
        return leftover_obstacle(self._cluster_state, group, self._latest_submission)

    def holders_in_the_way(self) -> list[StuckHolder]:
        """Return the stuck holders that some Pending job can never get past."""
        snapshot, checks = self._snapshot, {}
        if "enqueue" not in snapshot.actions or not self._holders_by_queue:
            return []
        for group in self._cluster_state.workloads:
            if group.state == WorkloadState.PENDING and snapshot.queue_of(group):
                for check in enqueue_checks(snapshot, snapshot.job_like(group)):
                    if self._holders_behind(check) and not self._limits.obstacles(group):
                        checks[check.queue, check.resource] = check
        holders = (holder for check in checks.values() for holder in self._holders_behind(check))
        return list({id(holder): holder for holder in holders}.values())

    def _holders_behind(self, check: ResourceCheck) -> list[StuckHolder]:
        """Return the jobs that keep a check of the enqueue action from ever passing."""
        if check.queue is None and "overcommit" not in self._cluster_state.setup.tuning:
            return []  # The plugin may be off, or have a larger factor.
        amount, holders = self._held(check)
        return holders if check.needed <= check.maximum < check.needed + amount else []

    def at_enqueue(self, check: ResourceCheck) -> Obstacle | None:
        """Return the obstacle of a Pending job that waits for quota which is never freed."""
        if not (holders := self._holders_behind(check)):
            return None
        if any(holder.obstacle is None for holder in holders):
            cause = causes.BEHIND_DEADLOCK if check.queue else causes.CLUSTER_DEADLOCKED
        else:
            cause = causes.BEHIND_STUCK if check.queue else causes.OVERUSED_BY_STUCK
        amount, _ = self._held(check)
        reasons = sorted({_why_stuck(holder) for holder in holders})
        return cause(
            **facts_of(check),
            stuck=format_number(check.resource, from_volcano_units(check.resource, amount)),
            holders=HoldingJobs([holder.group for holder in holders]),
            why="; ".join(reasons),
            is_sure=False,
        )

    def at_allocate(self, check: ResourceCheck) -> Obstacle | None:
        """Return the obstacle of an Inqueue job whose pods find no room beside a deadlock."""
        if self._snapshot.evicting_actions:
            return None
        for deadlock in self.deadlocks:
            is_same_cap = deadlock.queue == check.queue and deadlock.resource == check.resource
            if is_same_cap and check.needed > deadlock.maximum - deadlock.allocated:
                cause = causes.BEHIND_DEADLOCK if check.queue else causes.NODES_DEADLOCKED
                amount = from_volcano_units(check.resource, deadlock.allocated)
                return cause(
                    **facts_of(check),
                    stuck=format_number(check.resource, amount),
                    holders=HoldingJobs(deadlock.groups),
                    why=_why_stuck(StuckHolder(deadlock.groups[0], None)),
                    is_sure=False,
                )
        return None

    def _held(self, check: ResourceCheck) -> tuple[float, list[StuckHolder]]:
        """Return how much of the check's limit is held for ever, and by whom."""
        if (key := (check.queue, check.resource)) not in self._by_check:
            total, holders = 0.0, []
            for holder in self._holders_by_queue.get(check.queue, ()):
                reserved = Resources(self._snapshot.gang_of(holder.group).min_resources or ())
                if amount := reserved[check.resource]:
                    total += amount * holder.group.size
                    holders.append(holder)
            self._by_check[key] = total, holders
        return self._by_check[key]

    @cached_property
    def _holders_by_queue(self) -> dict[QueueKey | None, list[StuckHolder]]:
        """List the holders under each queue that counts them, and all of them under None."""
        holders = [StuckHolder(group, None) for lock in self.deadlocks for group in lock.groups]
        for group in self._cluster_state.workloads:
            if self._snapshot.reserves_quota(group) and (obstacle := self._never_starts(group)):
                holders.append(StuckHolder(group, obstacle))
        by_queue: defaultdict[QueueKey | None, list[StuckHolder]] = defaultdict(list)
        for holder in holders:
            path = self._snapshot.queues[holder.group.cluster_queue].path
            for key in (None, *(queue.key for queue in path)):
                by_queue[key].append(holder)
        return by_queue

    def _never_starts(self, group: WorkloadGroup) -> Obstacle | None:
        if leftover := self.leftover(group):
            return leftover
        if group.state != WorkloadState.RESERVED:
            return None
        if group.scheduling_status.message_hint in NO_NODE_HINTS:
            return causes.NO_NODE()
        state = self._cluster_state
        obstacles = missing_class_obstacle(state, group), quota_obstacle(state, group)
        candidates = (*obstacles, *self._limits.obstacles(group))
        return next((obstacle for obstacle in candidates if obstacle and obstacle.blocks), None)

    @cached_property
    def _latest_submission(self) -> int:
        """Stand in for the clock, which causes must not read, since only a change renews them."""
        keys = (group.sort_key for group in self._cluster_state.workloads if group.sort_key)
        return max(map(key_timestamp, keys), default=0)


def _why_stuck(holder: StuckHolder) -> str:
    """Word the reason so that it tells nothing of another team's job but its kind."""
    if holder.obstacle is None:
        return "they run, but their first pods leave no room for their others"
    if holder.is_leftover:
        return "left over from a job that seems to have ended or to be suspended"
    if holder.is_over_namespace_quota:
        return "a ResourceQuota refuses the pods"
    return causes.TITLES[holder.obstacle.cause.label].lower()
