"""What the quota and the workloads of each queue add up to."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, Quota
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import COUNTED_STATES, PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.quota.flavor_fit import is_selected, untolerated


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
