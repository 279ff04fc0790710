"""Each queue's state, counts and usage, counted from the workloads and not from its status."""

from decimal import Decimal

from dashboard.domain.figures import Counts, Figures, Usage
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import Level, QueueKey, Quota, Slot
from dashboard.domain.quota_tree import quota_trees
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.loads import queue_loads
from dashboard.schedulers.kueue.states import queue_states
from dashboard.schedulers.protocol import Inventory


def assess(inventory: Inventory) -> dict[QueueKey, Figures]:
    assessment = _Assessment(inventory)
    return {key: assessment.figures(key) for key in inventory.queues}


class _Assessment:
    def __init__(self, inventory: Inventory) -> None:
        self.queues = inventory.queues
        self.unread = inventory.unread
        self.hierarchy = Hierarchy({key: queue.parent_key for key, queue in self.queues.items()})
        self.states = queue_states(inventory, self.hierarchy)
        self.loads = queue_loads(inventory, self.hierarchy)
        self.allocation_unknown: set[QueueKey] = set()
        if kinds.WORKLOAD in self.unread:
            self._take_reported_allocation()
        self.slots = self._slots()
        self.trees = quota_trees(
            self.hierarchy,
            ((key, quota) for key, queue in self.queues.items() for quota in queue.quotas),
            (
                (key, slot, amount)
                for key in self.queues
                if key.level == Level.CLUSTER_QUEUE
                for slot, amount in self.loads[key].allocated.items()
            ),
        )

    def figures(self, key: QueueKey) -> Figures:
        queue, load, status = self.queues[key], self.loads[key], self.states[key]
        counted = kinds.WORKLOAD not in self.unread and not self._lacks_members(key)
        # Only its local queue tells which cluster queue a pending workload waits for.
        knows_pending = counted and kinds.LOCAL_QUEUE not in self.unread
        knows_demand = knows_pending and kinds.FLAVOR not in self.unread
        own = {(quota.flavor, quota.resource): quota for quota in queue.quotas}
        return Figures(
            parent=queue.parent,
            state=status.state,
            state_reason=status.reason,
            is_inherited=status.is_inherited,
            unconfirmed=status.unconfirmed,
            counts=Counts(
                load.counts[WorkloadState.PENDING] if knows_pending else None,
                load.counts[WorkloadState.RESERVED] if counted else None,
                load.counts[WorkloadState.ADMITTED] if counted else None,
            ),
            usage=tuple(
                self._usage(
                    key, slot, own.get(slot), load.demand.get(slot, ZERO) if knows_demand else None
                )
                for slot in self.slots[key]
            ),
            demand=dict(sorted(load.demand_by_resource.items())) if knows_pending else None,
        )

    def _usage(self, key: QueueKey, slot: Slot, own: Quota | None, demand: Decimal | None) -> Usage:
        knows_allocated = key not in self.allocation_unknown and not self._lacks_members(key)
        allocated = self.loads[key].allocated.get(slot, ZERO) if knows_allocated else None
        if key.level == Level.LOCAL_QUEUE:
            return Usage(*slot, allocated, demand)
        tree = self.trees[slot]
        knows_nominal = key.level == Level.CLUSTER_QUEUE or not (
            self.unread & {kinds.COHORT, kinds.CLUSTER_QUEUE}
        )
        in_cycle = key.level == Level.COHORT and key in self.hierarchy.under_cycle
        return Usage(
            *slot,
            allocated=allocated,
            demand=demand,
            nominal=tree.nominal[key] if knows_nominal else None,
            borrowed=tree.borrowed(key)
            if knows_allocated and knows_nominal and not in_cycle
            else None,
            borrowing_limit=own.borrowing_limit if own else None,
            lending_limit=own.lending_limit if own else None,
            own_nominal=own.nominal if own else None,
        )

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
            held = {
                (each.flavor, each.resource): each.amount for each in queue.reported.allocated or ()
            }
            for step in counted_in:
                add_into(self.loads[step].allocated, held)

    def _slots(self) -> dict[QueueKey, dict[Slot, None]]:
        """The rows of each queue, in the order of its spec. What is still held keeps its row."""
        slots = {
            key: dict.fromkeys((quota.flavor, quota.resource) for quota in queue.quotas)
            for key, queue in self.queues.items()
        }
        for key, parent in self.hierarchy.parent.items():
            if key.level == Level.LOCAL_QUEUE:
                slots[key] |= slots[parent]
        for key in reversed(self.hierarchy.top_down):
            for child in sorted(self.hierarchy.children[key]) if key.level == Level.COHORT else ():
                slots[key] |= slots[child]
            held = [slot for slot, amount in self.loads[key].allocated.items() if amount]
            slots[key] |= dict.fromkeys(sorted(held, key=str))
        return slots
