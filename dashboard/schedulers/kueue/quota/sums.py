"""What the quota and the workloads of each queue add up to."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from dashboard.domain.figures import Figures
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import Level, QueueKey, Quota, Slot
from dashboard.domain.workloads import COUNTED_STATES, PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.kueue.quota.flavor_fit import is_selected, untolerated


@dataclass(slots=True)
class Load:
    """A cohort's covers its whole subtree."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTED_STATES, 0))
    nominal: dict[Slot, Decimal] = field(default_factory=dict)
    allocated: dict[Slot, Decimal] = field(default_factory=dict)
    demand: dict[Slot, Decimal] = field(default_factory=dict)
    demand_by_resource: dict[str, Decimal] = field(default_factory=dict)

    def add(self, other: "Load") -> None:
        for state, count in other.counts.items():
            self.counts[state] += count
        add_into(self.nominal, other.nominal)
        add_into(self.allocated, other.allocated)
        add_into(self.demand, other.demand)
        add_into(self.demand_by_resource, other.demand_by_resource)

    def add_settled(self, figures: Figures) -> None:
        """What is unknown of a cluster queue is unknown of its cohort too, and so adds nothing."""
        for state, count in zip(COUNTED_STATES, figures.counts, strict=True):
            self.counts[state] += count or 0
        for usage in figures.usage:
            slot = usage.slot
            self.nominal[slot] = self.nominal.get(slot, ZERO) + (usage.nominal or ZERO)
            self.allocated[slot] = self.allocated.get(slot, ZERO) + (usage.allocated or ZERO)
            self.demand[slot] = self.demand.get(slot, ZERO) + (usage.demand or ZERO)
        add_into(self.demand_by_resource, figures.demand or {})


def queue_loads(inventory: Inventory, hierarchy: Hierarchy) -> defaultdict[QueueKey, Load]:
    loads: defaultdict[QueueKey, Load] = defaultdict(Load)
    by_route: defaultdict[tuple[str, str, str, bool], list[WorkloadGroup]] = defaultdict(list)
    for group in inventory.counted:
        is_pending = group.state == WorkloadState.PENDING
        by_route[group.cluster_queue, group.namespace, group.local_queue, is_pending].append(group)
    for (name, namespace, local_name, is_pending), groups in by_route.items():
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        queue = inventory.queues.get(key)
        load = _load(groups, queue.quotas if queue else (), inventory)
        # Each on its own: a workload keeps its quota when its local queue is deleted.
        loads[key].add(load)
        local_key = QueueKey(Level.LOCAL_QUEUE, local_name, namespace)
        # One that was made again for another cluster queue does not inherit what runs in the old.
        if (local := inventory.queues.get(local_key)) and (is_pending or local.parent == name):
            loads[local_key].add(load)
    for key, queue in inventory.queues.items():
        loads[key].nominal = {(each.flavor, each.resource): each.nominal for each in queue.quotas}
    for figures in inventory.settled.values():
        loads[QueueKey(Level.COHORT, figures.parent)].add_settled(figures)
    for key in reversed(hierarchy.top_down):
        if key.level != Level.LOCAL_QUEUE and key in hierarchy.parent:
            loads[hierarchy.parent[key]].add(loads[key])
    return loads


def _load(groups: list[WorkloadGroup], quotas: tuple[Quota, ...], inventory: Inventory) -> Load:
    load = Load()
    for group in groups:
        load.counts[group.state] += group.size
        if group.state != WorkloadState.PENDING:
            held = group.claim.held
            add_into(load.allocated, {(h.flavor, h.resource): h.amount * group.size for h in held})
            continue
        for pod_set in group.claim.pod_sets:
            asked = {name: amount * group.size for name, amount in _costs(pod_set, quotas).items()}
            add_into(load.demand_by_resource, asked)
            slots = [(each.flavor, each.resource) for each in quotas if each.resource in asked]
            flavors = {name for name, _ in slots}
            suiting = {name for name in flavors if _suits(name, pod_set, inventory)}
            add_into(load.demand, {slot: asked[slot[1]] for slot in slots if slot[0] in suiting})
    return load


def _costs(pod_set: PodSet, quotas: tuple[Quota, ...]) -> dict[str, Decimal]:
    if any(quota.resource == "pods" for quota in quotas):
        return pod_set.requests | {"pods": Decimal(pod_set.count)}
    return pod_set.requests


def _suits(name: str | None, pod_set: PodSet, inventory: Inventory) -> bool:
    flavor, placement = inventory.flavors.get(name or ""), pod_set.placement
    return flavor is None or (is_selected(flavor, placement) and not untolerated(flavor, placement))
