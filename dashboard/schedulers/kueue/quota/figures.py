"""Each queue's state, counts and usage, counted from the workloads and not from its status."""

from collections.abc import Iterator

from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import (
    FlavorResource,
    Hierarchy,
    Level,
    QueueKey,
    held_by_flavor_resource,
)
from dashboard.domain.stats import QueueStats, ResourceUsage, WorkloadCounts
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.quota.states import queue_states
from dashboard.schedulers.kueue.quota.sums import queue_loads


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
