"""Tells what the pods of a Kueue workload need of a node, which may not be what Kueue counts."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from dashboard.domain.node_fit import PodsToPlace, as_countable, as_scheduler_counts
from dashboard.domain.quantity import add_up
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.adjustments import ClusterCounting
from dashboard.schedulers.limit_ranges import NamespaceLimits
from dashboard.schedulers.pods import total_requests

if TYPE_CHECKING:  # `try_admit` itself needs this module, for topologies.
    from dashboard.schedulers.kueue.admission import Assignment


def pods_to_place(
    pod_set: PodSet, flavors: Iterable[str], namespace: str, state: ClusterState
) -> PodsToPlace:
    """Return a pod set's pods as they are once Kueue has admitted them on these flavors.

    They have their namespace's defaults and their runtime's overhead. Kueue's exclusions and
    transformations change only what quota is charged, so they do not apply."""
    placement, requests = pod_set.placement, pod_set.per_pod_requests
    if pod := pod_set.pod or pod_set.written_pod:
        limits = NamespaceLimits(state, namespace)
        requests = total_requests(limits.with_defaults(pod, limits_first=True))
        placement = limits.with_runtime(placement, pod)
    records = list(filter(None, map(state.flavors.get, flavors)))
    for flavor in records:
        placement = placement.extended(flavor.node_labels, flavor.tolerations)
    # Kueue's topology-aware scheduling does not look at the devices that a pod claims.
    has_topology = any(flavor.topology for flavor in records)
    if pod and pod.claim_templates and state.setup.configuration and not has_topology:
        requests = add_up([requests, ClusterCounting(state).devices(pod, namespace).amounts])
    pods = PodsToPlace(pod_set.count, as_scheduler_counts(requests), placement)
    return as_countable(pods, state.nodes)


def held_pods(group: WorkloadGroup, state: ClusterState) -> list[PodsToPlace]:
    """Return the pods of each pod set of one workload that holds quota."""
    return [
        pods_to_place(pod_set, held_flavors(group, pod_set), group.namespace, state)
        for pod_set in group.resources.pod_sets
    ]


def held_pods_by_name(group: WorkloadGroup, state: ClusterState) -> dict[str, PodsToPlace]:
    names = (pod_set.name for pod_set in group.resources.pod_sets)
    return dict(zip(names, held_pods(group, state), strict=True))


def held_flavors(group: WorkloadGroup, pod_set: PodSet) -> Sequence[str]:
    """Return the flavors on which one of a workload's pod sets holds quota."""
    if len(group.resources.pod_sets) > 1:
        return pod_set.flavors
    return list(dict.fromkeys(held.flavor or "" for held in group.resources.held))


def assigned_pods(
    pod_sets: Sequence[PodSet], assignment: "Assignment", namespace: str, state: ClusterState
) -> list[PodsToPlace]:
    """Return the pods that need a node, on the flavors and in the numbers that `try_admit` gave.

    It leaves out those for which Kueue chooses the node itself. If Kueue chooses only a wider
    domain, such as a rack, the pods select that."""
    counts = assignment.pod_counts or [pod_set.count for pod_set in pod_sets]
    topologies = {pods.owner: pods.domains for pods in assignment.topology_pods}
    by_domain = {usage.pod_set: usage.pods for usage in assignment.domains}
    placed = []
    for pod_set, count in zip(pod_sets, counts, strict=True):
        owner = pod_set.group or pod_set.name
        if owner in topologies and topologies[owner].is_by_host:
            continue
        flavors = [flavor for name, flavor in assignment.flavors if name == owner]
        pods = pods_to_place(pod_set, flavors, namespace, state)
        if pod_set.name not in by_domain:
            placed.append(PodsToPlace(count, pods.requests, pods.placement))
            continue
        for domain, number in by_domain[pod_set.name].items():
            selector = dict(zip(topologies[owner].levels, domain.split(","), strict=False))
            placed.append(PodsToPlace(number, pods.requests, pods.placement.extended(selector, ())))
    return placed
