"""What the workloads of each queue add up to."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import add_into
from dashboard.domain.queues import Level, QueueKey, Quota, Slot
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.kueue.fitting import is_selected, untolerated
from dashboard.schedulers.protocol import Inventory


@dataclass
class Load:
    counts: Counter[str] = field(default_factory=Counter)
    allocated: dict[Slot, Decimal] = field(default_factory=dict)
    demand: dict[Slot, Decimal] = field(default_factory=dict)
    demand_by_resource: dict[str, Decimal] = field(default_factory=dict)

    def add(self, other: "Load") -> None:
        self.counts += other.counts
        add_into(self.allocated, other.allocated)
        add_into(self.demand, other.demand)
        add_into(self.demand_by_resource, other.demand_by_resource)


def queue_loads(inventory: Inventory, hierarchy: Hierarchy) -> defaultdict[QueueKey, Load]:
    loads: defaultdict[QueueKey, Load] = defaultdict(Load)
    for group in inventory.counted:
        cluster_queue = inventory.queues.get(QueueKey(Level.CLUSTER_QUEUE, group.cluster_queue))
        load = _load(group, cluster_queue.quotas if cluster_queue else (), inventory)
        # Each on its own: a workload keeps its quota when its local queue is deleted.
        loads[QueueKey(Level.CLUSTER_QUEUE, group.cluster_queue)].add(load)
        local = inventory.queues.get(
            QueueKey(Level.LOCAL_QUEUE, group.local_queue, group.namespace)
        )
        # One that was made again for another cluster queue does not inherit what runs in the old.
        if local and (group.state == WorkloadState.PENDING or local.parent == group.cluster_queue):
            loads[local.key].add(load)
    for key in reversed(hierarchy.top_down):
        if key.level != Level.LOCAL_QUEUE and key in hierarchy.parent:
            loads[hierarchy.parent[key]].add(loads[key])
    return loads


def _load(group: WorkloadGroup, quotas: tuple[Quota, ...], inventory: Inventory) -> Load:
    load = Load(Counter({group.state: group.size}))
    if group.state != WorkloadState.PENDING:
        load.allocated = {
            (each.flavor, each.resource): each.amount * group.size for each in group.claim.held
        }
        return load
    for pod_set in group.claim.pod_sets:
        asked = {name: amount * group.size for name, amount in _costs(pod_set, quotas).items()}
        add_into(load.demand_by_resource, asked)
        for quota in quotas:
            flavor = inventory.flavors.get(quota.flavor or "")
            if quota.resource in asked and (flavor is None or _suits(flavor, pod_set.placement)):
                add_into(load.demand, {(quota.flavor, quota.resource): asked[quota.resource]})
    return load


def _costs(pod_set: PodSet, quotas: tuple[Quota, ...]) -> dict[str, Decimal]:
    if any(quota.resource == "pods" for quota in quotas):
        return pod_set.requests | {"pods": Decimal(pod_set.count)}
    return pod_set.requests


def _suits(flavor: FlavorRecord, placement: Placement) -> bool:
    return is_selected(flavor, placement) and not untolerated(flavor, placement)
