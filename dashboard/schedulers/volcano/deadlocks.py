"""Finds running jobs that fill a cap with their first pods, so that none can start its others.

Spark's PodGroup has a `minMember` of 1, for the driver, and `minResources` for the executors too.
Pods are not stored, so this compares those minimums with what the queue's status has allocated."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from math import inf
from typing import NamedTuple

from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.model import PODS, Resources, to_volcano_units
from dashboard.schedulers.volcano.parsing.workloads import PodsState
from dashboard.schedulers.volcano.snapshot import Snapshot

WITH_FIRST_PODS_ONLY = (PodsState.ONLY_DRIVER, PodsState.ONLY_GANG)
# An executor asks for one core by default, and for at least 450 MiB plus 384 MiB of overhead.
_SMALLEST_EXECUTOR = {"cpu": 1000.0, "memory": 834.0 * 2**20}
_ONE_DEVICE = 1000.0


class Deadlock(NamedTuple):
    """Describes all the running jobs under one cap. Amounts are in Volcano's units."""

    groups: Sequence[WorkloadGroup]
    queue: QueueKey | None  # It has the cap. None stands for the nodes' total.
    resource: str
    maximum: float
    allocated: float
    needed: float  # This is the sum of their `minResources`.
    # All are Spark's drivers, and nothing is left. Otherwise it rests on a guess at other pods.
    is_certain: bool


def find_deadlocks(cluster_state: ClusterState, snapshot: Snapshot) -> list[Deadlock]:
    """Return the deadlocks, the lowest in the tree first. A job is in at most one."""
    running = [
        group
        for group in cluster_state.workloads
        if group.state == WorkloadState.ADMITTED and snapshot.queue_of(group)
    ]
    if not any(group.scheduling_status.pods_state in WITH_FIRST_PODS_ONLY for group in running):
        return []
    under_cap: defaultdict[QueueKey | None, list[WorkloadGroup]] = defaultdict(list)
    for group in running:
        for queue in snapshot.queues[group.cluster_queue].path:
            under_cap[queue.key].append(group)
    lowest_first = sorted(snapshot.queues.values(), key=lambda queue: -len(queue.path))
    caps: dict[QueueKey | None, Resources] = {
        queue.key: queue.real_capability for queue in lowest_first
    }
    under_cap[None], caps[None] = running, snapshot.total
    deadlocks, seen = [], set[int]()
    for key, cap in caps.items():
        found = _deadlocks_under(snapshot, key, cap, under_cap[key])
        for deadlock in sorted(found, key=lambda deadlock: not deadlock.is_certain):
            if groups := [group for group in deadlock.groups if id(group) not in seen]:
                deadlocks.append(deadlock._replace(groups=groups))
                seen.update(map(id, groups))
    return deadlocks


def _deadlocks_under(
    snapshot: Snapshot, key: QueueKey | None, cap: Resources, groups: Sequence[WorkloadGroup]
) -> Iterator[Deadlock]:
    """Yield a deadlock for each resource that has one. A job that may end rules that out."""
    if any(group.scheduling_status.pods_state not in WITH_FIRST_PODS_ONLY for group in groups):
        return
    allocated, needed = Resources(), Resources()
    for name in {group.cluster_queue for group in groups}:
        held = snapshot.records[snapshot.queues[name].key].reported.allocated or ()
        allocated.add(
            (part.resource, to_volcano_units(part.resource, part.amount)) for part in held
        )
    minimums = [Resources(snapshot.gang_of(group).minimum) for group in groups]
    for group, minimum in zip(groups, minimums, strict=True):
        needed.add(minimum.items(), group.size)
    jobs = sum(group.size for group in groups)
    first_pods = sum(group.size * (group.scheduling_status.gang or (1, 1))[1] for group in groups)
    # From v1.9 a queue counts its placed pods, including those that still pull their images.
    if allocated[PODS] > to_volcano_units(PODS, Decimal(first_pods)):
        return
    are_drivers = all(
        group.scheduling_status.pods_state == PodsState.ONLY_DRIVER for group in groups
    )
    for resource, total in needed.items():
        in_use, maximum = allocated[resource], cap[resource]
        if not (0 < in_use < total and maximum < inf):
            continue
        # No job has more than is allocated, and with other jobs beside it, each has less.
        are_all_short = all(
            minimum[resource] >= in_use
            or (minimum[resource] and group.scheduling_status.pods_state == PodsState.ONLY_DRIVER)
            for group, minimum in zip(groups, minimums, strict=True)
        )
        smallest_executor = _SMALLEST_EXECUTOR.get(resource, _ONE_DEVICE)
        smallest_pod = min(smallest_executor, in_use / jobs, (total - in_use) / jobs)
        if are_all_short and maximum - in_use < smallest_pod:
            is_certain = are_drivers and in_use >= maximum
            yield Deadlock(groups, key, resource, maximum, in_use, total, is_certain)
