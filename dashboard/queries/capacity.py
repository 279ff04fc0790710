"""Reads capacity rows and nodes for pages and the API."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from django.db.models import Q

from dashboard.domain.capacity import CapacityRecord, NodeLimit, counts_devices
from dashboard.domain.nodes import NodeInfo, NodeRecord
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO, format_amount, format_number
from dashboard.domain.queues import Level
from dashboard.domain.records import FlavorRecord
from dashboard.domain.stats import QuotaRow
from dashboard.models import Capacity, Cluster, Installation, Node, Pod, Queue, Workload
from dashboard.models.cluster_state import read_nodes_with_assignments
from dashboard.models.nodes import (
    PodOnNode,
    knows_nodes,
    knows_pods,
    pod_records,
    pods_of_workloads,
)
from dashboard.queries.access import Access, any_of
from dashboard.queries.cluster_state import cached_shared_state
from dashboard.queries.consistency import per_data_version
from dashboard.schedulers.capacity import nodes_of

_MAX_NODES_OF_A_WORKLOAD = 24


def attach_sharers(access: Access, rows: Sequence[Capacity]) -> None:
    """Set each row's `shares_nodes_with` to those of the flavors that the user sees."""
    partly_seen = {row.cluster_id for row in rows if not access.sees_all(row.cluster)}
    visible = set()
    if partly_seen:
        flavors = access.flavors().filter(cluster__in=partly_seen)
        visible = set(flavors.values_list("cluster", "name"))
    for row in rows:
        row.shares_nodes_with = [
            name
            for name in row.record.flavor.shares_nodes_with
            if row.cluster_id not in partly_seen or (row.cluster_id, name) in visible
        ]


@per_data_version
def nodes_with_assignments(installation: Installation) -> Mapping[str, NodeInfo] | None:
    return read_nodes_with_assignments(installation, cached_shared_state(installation))


def all_nodes(cluster: Cluster) -> Sequence[NodeInfo]:
    """Return the cluster's nodes, which all its schedulers share."""
    found = (cached_shared_state(installation).nodes.all for installation in cluster.installations)
    return next(filter(None, found), ())


def _flavors_of(cluster: Cluster) -> list[FlavorRecord]:
    states = map(cached_shared_state, cluster.installations)
    return [state.flavors[name] for state in states for name in sorted(state.flavors)]


def attach_flavors(nodes: Iterable[Node]) -> None:
    """Set each node's `flavors` and `info`. Its usage counts only while pods are known."""
    flavors: dict[int, list[FlavorRecord]] = {}
    has_pods: dict[int, bool] = {}
    for node in nodes:
        if (cluster := node.cluster_id) not in flavors:
            flavors[cluster] = _flavors_of(node.cluster)
            has_pods[cluster] = any(map(knows_pods, node.cluster.installations))
        node.info = NodeInfo(node.record, node.usage) if has_pods[cluster] else None
        node.flavors = [
            flavor.name
            for flavor in flavors[cluster]
            if node.record.is_selected_by(Placement(flavor.node_labels))
        ]


def in_states(clusters: Iterable[Cluster], states: Sequence[str]) -> Q:
    """Select the nodes that are in one of these states."""
    return any_of(
        _named(cluster, (node.record for node in all_nodes(cluster) if node.record.state in states))
        for cluster in clusters
    )


def with_labels(clusters: Iterable[Cluster], labels: dict[str, str]) -> Q:
    selector = Placement(labels)
    records = {cluster: [node.record for node in all_nodes(cluster)] for cluster in clusters}
    return any_of(
        _named(cluster, (node for node in nodes if node.is_selected_by(selector)))
        for cluster, nodes in records.items()
    )


def of_flavor(clusters: Iterable[Cluster], name: str) -> Q:
    conditions = []
    for cluster in clusters:
        for state in map(cached_shared_state, cluster.installations):
            if flavor := state.flavors.get(name):
                selected = nodes_of(flavor, state.nodes)
                conditions.append(_named(cluster, (node.record for node in selected)))
    return any_of(conditions)


def _named(cluster: Cluster, nodes: Iterable[NodeRecord]) -> Q:
    return Q(cluster=cluster, name__in=[node.name for node in nodes])


def attach_pods(access: Access, node: Node) -> None:
    """Set the node's `pods`, each with its workload. The largest come first."""
    node.pods = None
    if node.info is None:
        return
    pods = pod_records(Pod.objects.filter(cluster=node.cluster, node=node.name))
    uids = {pod.workload_uid for pod in pods}
    rows = access.workloads().filter(cluster=node.cluster, uid__in=uids)
    workloads = {workload.uid: workload for workload in rows}
    order = sorted(node.record.allocatable, key=lambda name: (not counts_devices(name), name))
    pods.sort(key=lambda pod: ([-pod.requests.get(name, 0) for name in order], pod.name))
    node.pods = [PodOnNode(pod, workloads.get(pod.workload_uid)) for pod in pods]


class WorkloadNodes(NamedTuple):
    """Lists the first nodes of a workload's pods, each with how many of them it has."""

    nodes: list[tuple[Node, int]]
    more: int


def nodes_of_workload(access: Access, workload: Workload) -> WorkloadNodes | None:
    """Return the nodes of a workload's pods, if the user sees nodes and it has any."""
    cluster = workload.cluster
    if not (access.sees_all(cluster) and knows_pods(workload.installation)):
        return None
    pods = pods_of_workloads([cluster.pk], [workload.uid]).exclude(node="")
    counts: defaultdict[str, int] = defaultdict(int)
    for name in pods.values_list("node", flat=True):
        counts[name] += 1
    first = sorted(counts)[:_MAX_NODES_OF_A_WORKLOAD]
    rows = access.nodes().filter(cluster=cluster, name__in=first).order_by("name")
    shown = [(node, counts[node.name]) for node in rows]
    return WorkloadNodes(shown, len(counts) - len(first)) if shown else None


def attach_node_limits(access: Access, queues: Sequence[Queue]) -> None:
    """Set the `node_limits` of queues that have their `quotas`, and add to their `quota_notes`."""
    installations = {(queue.cluster_id, queue.scheduler): queue.installation for queue in queues}
    clusters = {cluster for (cluster, _), found in installations.items() if knows_nodes(found)}
    rows = access.capacity().filter(cluster__in=clusters) if clusters else ()
    by_key = {(row.cluster_id, row.scheduler, row.flavor, row.resource): row for row in rows}
    for queue in queues:
        queue.node_limits = {}
        for quota in queue.quotas if by_key else ():
            row = by_key.get(
                (queue.cluster_id, queue.scheduler, quota.flavor or "", quota.resource)
            )
            if row and (limit := _node_limit(queue, quota, row.record)):
                queue.node_limits[quota.flavor_resource] = limit
        queue.quota_notes = [
            *queue.quota_notes,
            *(limit.text for limit in queue.node_limits.values()),
        ]


def _node_limit(queue: Queue, quota: QuotaRow, record: CapacityRecord) -> NodeLimit | None:
    amounts, resource, policy = record.on_nodes, quota.resource, queue.record.admission
    runs_here = queue.level == Level.CLUSTER_QUEUE and not (policy and policy.checks)
    if amounts.usable is None or (record.flavor.dispatches and not runs_here):
        return None
    # Beside a quota of devices, those of cpu and memory are seldom meant as limits.
    on_flavor = (row for row in queue.quotas if row.flavor == quota.flavor and row.maximum)
    if not counts_devices(resource) and any(counts_devices(row.resource) for row in on_flavor):
        return None
    is_above_usable = max(quota.nominal or ZERO, quota.allocated or ZERO) > amounts.usable
    available, free = quota.available or ZERO, amounts.free
    if not (is_above_usable or available > (amounts.usable if free is None else free)):
        return None
    whose = f"The usable nodes of {quota.flavor}" if quota.flavor else "The usable nodes"
    text = f"{whose} have {format_amount(resource, amounts.usable)}"
    if free is not None and amounts.usable:
        text += f", with {'at most ' if amounts.is_upper_bound else ''}"
        text += f"{format_number(resource, free)} free"
    text += ". That is less than the quota here, so a job can get quota and find no node."
    if queue.installation.setup.autoscaling.could_add_nodes({}, resource):
        text += " An autoscaler may add some."
    brief = f"only {format_number(resource, amounts.usable)} usable" if is_above_usable else ""
    return NodeLimit(text, brief)
