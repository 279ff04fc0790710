"""Joins each flavor to its nodes, and adds up what they have. Flavors can share nodes, so the
amounts of different flavors must never be added."""

from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from dashboard.domain.capacity import FlavorFacts, NodeAmounts, TaintVerdict, counts_devices
from dashboard.domain.nodes import PODS, ClusterNodes, NodeInfo, NodeRecord, NodeState
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO, is_gpu
from dashboard.domain.records import FlavorRecord
from dashboard.schedulers.base import Reader, Table
from dashboard.schedulers.pool_taints import blocking_taints

NO_FLAVOR = FlavorRecord("")  # It stands for all nodes, under a scheduler that has no flavors.
# A free GPU counts as stranded if its node has less than this left to go with it.
LEAST_FOR_A_GPU = {"cpu": Decimal(1), "memory": Decimal(2**30)}

_SUMS = ("requested", "outside_queues", "free", "stranded")
_POD_SIZE = ("cpu", "memory")


def has_flavors(scheduler: Reader) -> bool:
    return any(source.table == Table.FLAVORS for source in scheduler.sources)


def nodes_of(flavor: FlavorRecord, nodes: ClusterNodes) -> Sequence[NodeInfo]:
    """Return the flavor's nodes. One with no `nodeLabels` has them all."""
    return nodes.selected_by(Placement(flavor.node_labels))


def with_facts(flavor: FlavorRecord, facts: FlavorFacts) -> FlavorRecord:
    """Give a flavor its topology's levels, and the taints that its users tolerate themselves."""
    of_pools = (entry.taint for entry in facts.taints if entry.verdict != TaintVerdict.UNTOLERATED)
    taints = *flavor.taints, *of_pools
    return replace(flavor, taints=taints, topology_levels=facts.topology_levels)


def takes_new_pods(node: NodeRecord, flavor: FlavorRecord) -> bool:
    """Tell whether the pods of a flavor from `with_facts` can be expected to start on the node."""
    if node.state != NodeState.READY or (flavor.topology_levels and missing_levels(node, flavor)):
        return False
    return not (node.taints and blocking_taints(node, flavor))


def missing_levels(node: NodeRecord, flavor: FlavorRecord) -> list[str]:
    """Return the labels of the flavor's topology that the node lacks."""
    return [level for level in flavor.topology_levels if level not in (node.labels or ())]


def devices_on(nodes: Collection[NodeRecord]) -> set[str]:
    """Return the extended resources and DRA devices that these nodes have, healthy or not."""
    sizes = (size for node in nodes for size in (node.allocatable, node.unhealthy))
    extended = {name for size in sizes for name, amount in size.items() if "/" in name and amount}
    return extended.union(*(node.dra_devices for node in nodes))


def free_on(node: NodeInfo, resource: str) -> Decimal:
    free = node.record.allocatable.get(resource, ZERO) - node.usage.requested.get(resource, ZERO)
    return free if free > 0 else ZERO


def stranded_on(node: NodeInfo, resource: str) -> Decimal:
    """Return how many of a node's free GPUs lack the cpu, the memory or the room for a pod."""
    if not is_gpu(resource) or not (free := free_on(node, resource)):
        return ZERO
    offered, fed = node.record.allocatable, free
    if PODS in offered and not free_on(node, PODS):
        return free
    for name, least in LEAST_FOR_A_GPU.items():
        # A node that offers many slices of a GPU may have less than that for each when it is empty.
        if offered.get(name, ZERO) >= least * offered[resource]:
            fed = min(fed, free_on(node, name) // least)
    return free - fed


def amounts_on_nodes(
    flavor: FlavorRecord,
    resource: str,
    nodes: ClusterNodes,
    assigned: Mapping[str, NodeInfo] | None = None,
) -> NodeAmounts:
    """Add up what the flavor's nodes have of one resource.

    While pods are unknown, `assigned` may give each node with its topology assignments as usage."""
    if not _is_on_nodes(resource, nodes):
        return NodeAmounts()
    its_nodes = nodes_of(flavor, nodes)
    if nodes.knows_pods:
        return _add_up(flavor, resource, its_nodes)
    if assigned is not None:
        amounts = _add_up(flavor, resource, [assigned[node.name] for node in its_nodes])
        return replace(
            amounts, requested=None, outside_queues=None, stranded=None, is_upper_bound=True
        )
    amounts = _add_up(flavor, resource, its_nodes)
    nothing = None if amounts.usable else ZERO
    return NodeAmounts(amounts.installed, amounts.usable, free=nothing, largest_free=nothing)


def _is_on_nodes(resource: str, nodes: ClusterNodes) -> bool:
    """Tell whether nodes list all there is of a resource. Kueue's configuration can make one up,
    and DRA can supply devices that could not be counted."""
    if not counts_devices(resource):
        return True
    is_hardware = is_gpu(resource) or resource.startswith("nvidia.com/")
    is_known = is_hardware or any(resource in node.record.allocatable for node in nodes.all)
    return is_known and nodes.is_countable(resource)


def _add_up(flavor: FlavorRecord, resource: str, nodes: Sequence[NodeInfo]) -> NodeAmounts:
    installed = usable = requested = outside = free = stranded = ZERO
    most_free, largest_pod = (ZERO, ""), (ZERO, ZERO, ZERO, "")
    for node in nodes:
        record, usage = node.record, node.usage
        offered = record.allocatable.get(resource, ZERO)
        installed += offered
        requested += usage.requested.get(resource, ZERO)
        outside += usage.outside_queues.get(resource, ZERO)
        if offered and takes_new_pods(record, flavor):
            its_free, its_stranded = free_on(node, resource), stranded_on(node, resource)
            usable, free, stranded = usable + offered, free + its_free, stranded + its_stranded
            most_free = max(most_free, (its_free, record.name))
            has_slot = PODS not in record.allocatable or free_on(node, PODS)
            if has_slot and (fitting := its_free - its_stranded) and fitting >= largest_pod[0]:
                room = fitting, free_on(node, "cpu"), free_on(node, "memory"), record.name
                largest_pod = max(largest_pod, room)
    fitting, cpu, memory, best_node = largest_pod
    return NodeAmounts(
        *(installed, usable, requested, outside, free, most_free[0], stranded),
        largest_pod={"cpu": cpu, "memory": memory, resource: fitting},
        roomiest_nodes=(most_free[1], best_node),
    )


def with_new_usage(
    amounts: NodeAmounts,
    flavor: FlavorRecord,
    resource: str,
    before: Sequence[NodeInfo],
    now: Sequence[NodeInfo],
) -> NodeAmounts | None:
    """Correct the amounts by the change on some nodes, which must include the roomiest ones.

    Return None if one of those has lost room, since any other node may then have the most."""
    selector = Placement(flavor.node_labels)
    old, new = (
        _add_up(flavor, resource, [node for node in nodes if node.record.is_selected_by(selector)])
        for nodes in (before, now)
    )
    ranks = zip(_ranks(new, resource), _ranks(amounts, resource), strict=True)
    if amounts.requested is None or any(best < earlier for best, earlier in ranks):
        return None
    if new.requested and not amounts.installed:
        return None  # A pod runs with what no node lists, so the amounts may be unknown now.
    sums = {name: getattr(amounts, name) for name in _SUMS}
    for name, total in sums.items():
        if total is not None:
            sums[name] = total + getattr(new, name) - getattr(old, name)
    return replace(new, installed=amounts.installed, usable=amounts.usable, **sums)


def _ranks(amounts: NodeAmounts, resource: str) -> list[tuple[list[Decimal], str]]:
    """Return the keys by which the two roomiest nodes were chosen."""
    pod = [(amounts.largest_pod or {}).get(name, ZERO) for name in (resource, *_POD_SIZE)]
    return list(zip(([amounts.largest_free or ZERO], pod), amounts.roomiest_nodes, strict=True))
