"""Joins each flavor to its nodes, and adds up what they have. Flavors can share nodes, so the
amounts of different flavors must never be added."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.nodes import ClusterNodes, NodeInfo, NodeRecord
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO
from dashboard.domain.records import FlavorRecord

NO_FLAVOR = FlavorRecord("")  # It stands for all nodes, under a scheduler that has no flavors.


class NodeAmounts(NamedTuple):
    """Says how much of one resource a flavor's nodes have. None is unknown."""

    installed: Decimal
    usable: Decimal  # This is on the nodes that take the flavor's new pods, as are the free ones.
    requested: Decimal | None
    outside_queues: Decimal | None
    free: Decimal | None
    largest_free: Decimal | None


def nodes_of(flavor: FlavorRecord, nodes: ClusterNodes) -> Sequence[NodeInfo]:
    """Return the flavor's nodes. One with no `nodeLabels` has them all."""
    return nodes.selected_by(Placement(flavor.node_labels))


def takes_new_pods(node: NodeRecord, flavor: FlavorRecord) -> bool:
    """Tell whether the flavor's pods can be expected to tolerate all of a node's taints.

    They tolerate what the flavor adds a toleration for, and what it lists as its own taints. A
    taint that is named after a device of the node only keeps away the pods that need none."""
    added = Placement(tolerations=flavor.tolerations)
    return all(
        added.tolerates(taint) or taint in flavor.taints or taint.key in node.allocatable
        for taint in node.repelling_taints
    )


def amounts_on_nodes(flavor: FlavorRecord, resource: str, nodes: ClusterNodes) -> NodeAmounts:
    its_nodes = nodes_of(flavor, nodes)
    usable = [node for node in its_nodes if takes_new_pods(node.record, flavor)]
    installed = sum((node.record.allocatable.get(resource, ZERO) for node in its_nodes), ZERO)
    on_usable = sum((node.record.allocatable.get(resource, ZERO) for node in usable), ZERO)
    if not nodes.knows_pods:
        nothing = None if on_usable else ZERO
        return NodeAmounts(installed, on_usable, None, None, nothing, nothing)
    free = [node.free.get(resource, ZERO) for node in usable]
    return NodeAmounts(
        installed,
        on_usable,
        sum((node.usage.requested.get(resource, ZERO) for node in its_nodes), ZERO),
        sum((node.usage.outside_queues.get(resource, ZERO) for node in its_nodes), ZERO),
        sum(free, ZERO),
        max(free, default=ZERO),
    )
