from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import (
    FlavorResource,
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
    QueueState,
    Quota,
    held_by_flavor_resource,
)
from dashboard.domain.stats import QueueStats, ResourceUsage, WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES, PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.flavors import is_selected, untolerated

DRAIN = "HoldAndDrain"
_ACCEPTS = "New workloads are accepted and wait."
STOPPED = {
    "Hold": f"{_ACCEPTS} Running ones carry on.",
    DRAIN: "It is drained: running workloads are evicted, and all wait.",
}
# These follow from stop policies, which we read ourselves; Kueue's word lags a change.
_ECHOES = ("Stopped", "ClusterQueueIsInactive", "ClusterQueueDoesNotExist")


class QueueCondition(NamedTuple):
    state: QueueState
    reason: str = ""
    unconfirmed: bool = False
    is_inherited: bool = False


def queue_states(
    cluster_state: ClusterState, hierarchy: Hierarchy
) -> dict[QueueKey, QueueCondition]:
    states: dict[QueueKey, QueueCondition] = {}
    for key in hierarchy.top_down:
        queue = cluster_state.queues[key]
        if queue.terminating:
            status = QueueCondition(
                QueueState.TERMINATING, "It is being deleted, and admits nothing more."
            )
        elif queue.stop_policy in STOPPED:
            status = QueueCondition(QueueState.PAUSED, STOPPED[queue.stop_policy])
            if queue.level == Level.LOCAL_QUEUE and key not in hierarchy.parent:
                status = status._replace(
                    reason=f"{status.reason} {_orphaned(queue, cluster_state).reason}".rstrip()
                )
        elif queue.level == Level.LOCAL_QUEUE:
            parent = hierarchy.parent.get(key)
            status = (
                _inherited(queue, states[parent]) if parent else _orphaned(queue, cluster_state)
            )
        elif key in hierarchy.under_cycle:
            # Kueue still calls such a queue active.
            status = QueueCondition(
                QueueState.BROKEN, "Its cohorts form a cycle, so nothing is admitted."
            )
        else:
            status = (
                QueueCondition(QueueState.OPEN) if queue.level == Level.COHORT else _reported(queue)
            )
        states[key] = status
    # Closing stops no waiting work, so the queues below do not inherit it.
    return {key: _with_closing(cluster_state.queues[key], status) for key, status in states.items()}


def _with_closing(queue: QueueRecord, status: QueueCondition) -> QueueCondition:
    if not queue.is_closed:
        return status
    if status.state not in (QueueState.OPEN, QueueState.UNKNOWN):
        reason = status.reason.replace(_ACCEPTS, "No waiting workload starts.")
        return status._replace(reason=f"{reason} It is also closed, and refuses new jobs.")
    reason = "It refuses new jobs. Waiting ones still start, and running ones carry on."
    reason += f" It was closed with its cluster queue {queue.parent}." * queue.follows_parent
    return QueueCondition(QueueState.CLOSED, reason, is_inherited=queue.follows_parent)


def _reported(queue: QueueRecord) -> QueueCondition:
    reported = queue.reported
    if reported.active is None:
        return QueueCondition(
            QueueState.UNKNOWN, "Kueue has not reported on it. Is its controller running?"
        )
    if reported.active or reported.reason in _ECHOES:
        return QueueCondition(QueueState.OPEN)
    return QueueCondition(QueueState.BROKEN, reported.message or reported.reason)


def _inherited(queue: QueueRecord, parent: QueueCondition) -> QueueCondition:
    if parent.state in (QueueState.OPEN, QueueState.UNKNOWN):
        own = _reported(queue)
        return own._replace(is_inherited=own.state == parent.state != QueueState.OPEN)
    state = QueueState.PAUSED if parent.state == QueueState.PAUSED else QueueState.BROKEN
    return QueueCondition(
        state, f"Its cluster queue {queue.parent} is {parent.state}.", is_inherited=True
    )


def _orphaned(queue: QueueRecord, cluster_state: ClusterState) -> QueueCondition:
    reason = (
        f"Its cluster queue {queue.parent} does not exist."
        if queue.parent
        else "It names no cluster queue."
    )
    if not queue.parent or queue.reported.reason == "ClusterQueueDoesNotExist":
        return QueueCondition(QueueState.BROKEN, reason)
    if kinds.CLUSTER_QUEUE in cluster_state.outdated:
        if queue.reported.active:
            return QueueCondition(QueueState.OPEN)
        is_inactive = queue.reported.reason == "ClusterQueueIsInactive"
        told = f" Kueue says that {queue.parent} is paused or broken." * is_inactive
        return QueueCondition(QueueState.UNKNOWN, f"Cluster queues cannot be read.{told}")
    return QueueCondition(QueueState.BROKEN, reason, unconfirmed=True)


@dataclass(slots=True)
class Load:
    """A cohort's covers its whole subtree."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTED_STATES, 0))
    nominal: dict[FlavorResource, Decimal] = field(default_factory=dict)
    allocated: dict[FlavorResource, Decimal] = field(default_factory=dict)
    demand: dict[FlavorResource, Decimal] = field(default_factory=dict)
    demand_by_resource: dict[str, Decimal] = field(default_factory=dict)

    def add(self, other: "Load") -> None:
        for state, count in other.counts.items():
            self.counts[state] += count
        add_into(self.nominal, other.nominal)
        add_into(self.allocated, other.allocated)
        add_into(self.demand, other.demand)
        add_into(self.demand_by_resource, other.demand_by_resource)

    def add_settled(self, stats: QueueStats) -> None:
        """What is unknown of a cluster queue is unknown of its cohort too, and so adds nothing."""
        for state, count in zip(COUNTED_STATES, stats.counts, strict=True):
            self.counts[state] += count or 0
        for usage in stats.usage:
            flavor_resource = usage.flavor_resource
            self.nominal[flavor_resource] = self.nominal.get(flavor_resource, ZERO) + (
                usage.nominal or ZERO
            )
            self.allocated[flavor_resource] = self.allocated.get(flavor_resource, ZERO) + (
                usage.allocated or ZERO
            )
            self.demand[flavor_resource] = self.demand.get(flavor_resource, ZERO) + (
                usage.demand or ZERO
            )
        add_into(self.demand_by_resource, stats.demand or {})


def queue_loads(cluster_state: ClusterState, hierarchy: Hierarchy) -> defaultdict[QueueKey, Load]:
    loads: defaultdict[QueueKey, Load] = defaultdict(Load)
    by_route: defaultdict[tuple[str, str, str, bool], list[WorkloadGroup]] = defaultdict(list)
    for group in cluster_state.counted:
        is_pending = group.state == WorkloadState.PENDING
        by_route[group.cluster_queue, group.namespace, group.local_queue, is_pending].append(group)
    for (name, namespace, local_name, is_pending), groups in by_route.items():
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        queue = cluster_state.queues.get(key)
        load = _load(groups, queue.quotas if queue else (), cluster_state)
        # Each on its own: a workload keeps its quota when its local queue is deleted.
        loads[key].add(load)
        local_key = QueueKey(Level.LOCAL_QUEUE, local_name, namespace)
        # One that was made again for another cluster queue does not inherit what runs in the old.
        if (local := cluster_state.queues.get(local_key)) and (is_pending or local.parent == name):
            loads[local_key].add(load)
    for key, queue in cluster_state.queues.items():
        loads[key].nominal = {(each.flavor, each.resource): each.nominal for each in queue.quotas}
    for stats in cluster_state.settled.values():
        loads[QueueKey(Level.COHORT, stats.parent)].add_settled(stats)
    for key in reversed(hierarchy.top_down):
        if key.level != Level.LOCAL_QUEUE and key in hierarchy.parent:
            loads[hierarchy.parent[key]].add(loads[key])
    return loads


def _load(
    groups: list[WorkloadGroup], quotas: tuple[Quota, ...], cluster_state: ClusterState
) -> Load:
    load = Load()
    for group in groups:
        load.counts[group.state] += group.size
        if group.state != WorkloadState.PENDING:
            held = group.resources.held
            add_into(load.allocated, {(h.flavor, h.resource): h.amount * group.size for h in held})
            continue
        for pod_set in group.resources.pod_sets:
            asked = {name: amount * group.size for name, amount in _costs(pod_set, quotas).items()}
            add_into(load.demand_by_resource, asked)
            flavor_resources = [
                (each.flavor, each.resource) for each in quotas if each.resource in asked
            ]
            flavors = {name for name, _ in flavor_resources}
            suiting = {name for name in flavors if _suits(name, pod_set, cluster_state)}
            add_into(
                load.demand,
                {
                    flavor_resource: asked[flavor_resource[1]]
                    for flavor_resource in flavor_resources
                    if flavor_resource[0] in suiting
                },
            )
    return load


def _costs(pod_set: PodSet, quotas: tuple[Quota, ...]) -> dict[str, Decimal]:
    if any(quota.resource == "pods" for quota in quotas):
        return pod_set.requests | {"pods": Decimal(pod_set.count)}
    return pod_set.requests


def _suits(name: str | None, pod_set: PodSet, cluster_state: ClusterState) -> bool:
    flavor, placement = cluster_state.flavors.get(name or ""), pod_set.placement
    return flavor is None or (is_selected(flavor, placement) and not untolerated(flavor, placement))


def assess(cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
    assessment = _Assessment(cluster_state)
    return {key: assessment.stats(key) for key in cluster_state.queues}


class _Assessment:
    def __init__(self, cluster_state: ClusterState) -> None:
        self.queues = cluster_state.queues
        self.unread = cluster_state.unread
        self.settled = cluster_state.settled
        self.hierarchy = Hierarchy.of(self.queues)
        self.states = queue_states(cluster_state, self.hierarchy)
        self.loads = queue_loads(cluster_state, self.hierarchy)
        self.allocation_unknown: set[QueueKey] = set()
        self.knows_workloads = kinds.WORKLOAD not in self.unread
        # Only its local queue tells which cluster queue a pending workload waits for.
        self.knows_local_queues = kinds.LOCAL_QUEUE not in self.unread
        self.knows_flavors = kinds.FLAVOR not in self.unread
        if not self.knows_workloads:
            self._take_reported_allocation()
        self.flavor_resources = self._flavor_resources()

    def stats(self, key: QueueKey) -> QueueStats:
        queue, load, status = self.queues[key], self.loads[key], self.states[key]
        counted = self.knows_workloads and not self._lacks_members(key)
        knows_pending = counted and self.knows_local_queues
        return QueueStats(
            parent=queue.parent,
            state=status.state,
            state_reason=status.reason,
            is_inherited=status.is_inherited,
            unconfirmed=status.unconfirmed,
            counts=WorkloadCounts(
                load.counts[WorkloadState.PENDING] if knows_pending else None,
                load.counts[WorkloadState.RESERVED] if counted else None,
                load.counts[WorkloadState.ADMITTED] if counted else None,
            ),
            usage=tuple(self._usage(key, knows_demand=knows_pending and self.knows_flavors)),
            demand=dict(sorted(load.demand_by_resource.items())) if knows_pending else None,
        )

    def _usage(self, key: QueueKey, *, knows_demand: bool) -> Iterator[ResourceUsage]:
        load, is_cohort = self.loads[key], key.level == Level.COHORT
        quotas = {(quota.flavor, quota.resource): quota for quota in self.queues[key].quotas}
        knows_allocated = key not in self.allocation_unknown and not self._lacks_members(key)
        knows_nominal = not (is_cohort and self.unread & {kinds.COHORT, kinds.CLUSTER_QUEUE})
        in_cycle = is_cohort and key in self.hierarchy.under_cycle
        can_borrow = key in self.hierarchy.parent  # A root has nobody to borrow from.
        for flavor_resource in self.flavor_resources[key]:
            allocated = load.allocated.get(flavor_resource, ZERO) if knows_allocated else None
            demand = load.demand.get(flavor_resource, ZERO) if knows_demand else None
            if key.level == Level.LOCAL_QUEUE:
                yield ResourceUsage(*flavor_resource, allocated, demand)
                continue
            nominal = load.nominal.get(flavor_resource, ZERO) if knows_nominal else None
            borrowed = None
            if allocated is not None and nominal is not None and not in_cycle:
                borrowed = max(ZERO, allocated - nominal) if can_borrow else ZERO
            own = quotas.get(flavor_resource)
            limits = (own.borrowing_limit, own.lending_limit, own.nominal) if own else ()
            yield ResourceUsage(*flavor_resource, allocated, demand, nominal, borrowed, *limits)

    def _lacks_members(self, key: QueueKey) -> bool:
        return key.level == Level.COHORT and kinds.CLUSTER_QUEUE in self.unread

    def _take_reported_allocation(self) -> None:
        """With no workloads to add up, the queues' own status is the best there is."""
        for key in self.queues:
            self.loads[key].allocated = {}
        for key, queue in self.queues.items():
            if key.level == Level.COHORT:
                continue
            counted_in = [key] if key.level == Level.LOCAL_QUEUE else self.hierarchy.path(key)
            if queue.reported.allocated is None:
                self.allocation_unknown.update(counted_in)
            held = held_by_flavor_resource(queue.reported.allocated or ())
            for step in counted_in:
                add_into(self.loads[step].allocated, held)

    def _flavor_resources(self) -> dict[QueueKey, dict[FlavorResource, None]]:
        """The rows of each queue, in the order of its spec. What is still held keeps its row."""
        flavor_resources = {
            key: dict.fromkeys((quota.flavor, quota.resource) for quota in queue.quotas)
            for key, queue in self.queues.items()
        }
        for key, parent in self.hierarchy.parent.items():
            if key.level == Level.LOCAL_QUEUE:
                flavor_resources[key] |= flavor_resources[parent]
        members = {key: list(each) for key, each in self.hierarchy.children.items()}
        for key, stats in self.settled.items():
            flavor_resources[key] = {(each.flavor, each.resource): None for each in stats.usage}
            members[QueueKey(Level.COHORT, stats.parent)].append(key)
        for key in reversed(self.hierarchy.top_down):
            for member in sorted(members[key]) if key.level == Level.COHORT else ():
                flavor_resources[key] |= flavor_resources[member]
            held = [
                flavor_resource
                for flavor_resource, amount in self.loads[key].allocated.items()
                if amount
            ]
            flavor_resources[key] |= dict.fromkeys(sorted(held, key=str))
        return flavor_resources
