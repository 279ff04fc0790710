"""Tells whether nodes that came, changed or went can alter why any workload is pending.

Without a topology, a cause asks only whether some node could take one pod if it were idle. An
autoscaler adds and removes nodes that are like many others, which changes no such answer."""

from collections.abc import Collection, Sequence

from msgspec import json

from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.nodes import NodeRecord
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import add_up
from dashboard.domain.workloads import UNSTARTED_STATES
from dashboard.models import Workload
from dashboard.models.cluster_state import read_shared_objects
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.limit_ranges import NamespaceLimits

_MAX_NODES = 200  # With more changed nodes, assessing every queue is about as quick.


def outdate_causes(scope: PollScope, changes: ChangeSet) -> bool:
    """Return False only if another node stands in for each changed one, before and after."""
    if not changes.nodes:
        return False
    if scope.adapter.with_nodes or len(changes.nodes) > _MAX_NODES:
        return True  # Such a scheduler derives its quota from the nodes.
    state = read_shared_objects(scope)
    records = [node.record for node in state.nodes.all]
    unchanged = [record for record in records if record.name not in changes.nodes]
    changed = [record for record in records if record.name in changes.nodes]
    changed += (json.decode(text, type=NodeRecord) for text in changes.replaced_node_records)
    flavors = state.flavors.values()
    topologies = [Placement(flavor.node_labels) for flavor in flavors if flavor.topology]
    if any(node.is_selected_by(selector) for node in changed for selector in topologies):
        return True
    selectors = [Placement(flavor.node_labels) for flavor in flavors]
    selectors += _placements_of_unstarted_pods(scope, state)
    return not all(_has_stand_in(node, unchanged, selectors) for node in changed)


def _placements_of_unstarted_pods(scope: PollScope, state: ClusterState) -> Collection[Placement]:
    rows = scope.rows(Workload).filter(deleted_at=None, state__in=UNSTARTED_STATES)
    limits, placements = NamespaceLimits(state, ""), {}
    for resources in rows.values_list("resources", flat=True).distinct().iterator():
        for pod_set in resources.pod_sets:
            placement = pod_set.placement
            if pod := pod_set.pod or pod_set.written_pod:
                placement = limits.with_runtime(placement, pod)
            placements[placement.selection_key] = placement
    return placements.values()


def _has_stand_in(
    node: NodeRecord, others: Sequence[NodeRecord], selectors: Sequence[Placement]
) -> bool:
    """Tell whether one of the others would take every pod that this node would, or could."""
    size = add_up([node.allocatable, node.unhealthy])
    if not node.is_ready and any("/" in name and not amount for name, amount in size.items()):
        return False  # Nobody knows how many devices it will have.
    selecting = list(filter(node.is_selected_by, selectors))
    taints, uncounted = set(node.repelling_taints), set(node.uncounted)
    return any(
        all(other.allocatable.get(name, -1) >= amount for name, amount in size.items())
        and taints.issuperset(other.repelling_taints)
        and uncounted.issubset(other.uncounted)
        and all(map(other.is_selected_by, selecting))
        for other in others
    )
