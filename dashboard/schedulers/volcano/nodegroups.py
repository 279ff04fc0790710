"""Works out which nodes the nodegroup plugin allows the jobs of each queue."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.placement import Placement, Requirement
from dashboard.domain.queues import Hierarchy, QueueRecord
from dashboard.domain.records import Releases
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.releases import HAS_NODEGROUP_PLUGIN, NODEGROUP_HAS_OPTIONS

NODE_GROUP_LABEL = "volcano.sh/nodegroup-name"


class AllowedNodes(NamedTuple):
    """Describes the nodes that a queue's jobs may use. The plugin refuses every other node."""

    groups: frozenset[str]  # The empty name stands for the nodes that are in no group.
    refused: frozenset[str]  # A required anti-affinity names these groups.
    affinity_of: str  # The queue whose affinity applies, or "" if none does.

    def allows(self, labels: Mapping[str, str] | None) -> bool:
        """Tell whether a node is allowed. One with unknown labels is, unless no node can be."""
        if labels is None:
            return bool(self.groups)
        return labels.get(NODE_GROUP_LABEL, "") in self.groups

    def restrict(self, placement: Placement) -> Placement:
        """Return the placement with a node affinity that also keeps its pod to these nodes."""
        choices = [Requirement(NODE_GROUP_LABEL, "In", tuple(sorted(self.groups)))]
        if "" in self.groups:
            choices.append(Requirement(NODE_GROUP_LABEL, "DoesNotExist"))
        terms = ((*term, choice) for term in placement.affinity or [()] for choice in choices)
        return replace(placement, affinity=tuple(terms))


def allowed_nodes(cluster_state: ClusterState, releases: Releases) -> dict[str, AllowedNodes]:
    """Return the allowed nodes by queue name. That is empty unless the plugin filters nodes.

    A queue that would inherit its affinity from an unknown parent is left out. Where the release
    is unknown, the plugin's arguments are taken to work."""
    options = cluster_state.setup.tuning.get("nodegroup", "").split()
    if "predicate" not in options or HAS_NODEGROUP_PLUGIN.applies_in(releases) is False:
        return {}
    if NODEGROUP_HAS_OPTIONS.applies_in(releases) is False:
        options = ["strict"]
    without_affinity = AllowedNodes(frozenset([] if "strict" in options else [""]), frozenset(), "")
    queues = cluster_state.queues
    allowed = {
        queue.name: _by_own_affinity(queue, without_affinity)
        for queue in queues.values()
        if "node_groups" in queue.raw_fields
    }
    if "hierarchy" not in options:
        return {queue.name: without_affinity for queue in queues.values()} | allowed
    allowed.setdefault(ROOT, without_affinity)
    for key in Hierarchy({key: queue.parent_key for key, queue in queues.items()}).top_down:
        if inherited := allowed.get(queues[key].parent or ROOT):
            allowed.setdefault(key.name, inherited)
    return allowed


def _by_own_affinity(queue: QueueRecord, without_affinity: AllowedNodes) -> AllowedNodes:
    """Apply the queue's affinity. One that names no group is as none, but hides the parent's."""
    groups, refused = (frozenset(names) for names in queue.raw_fields["node_groups"])
    if not (groups or refused):
        return without_affinity._replace(affinity_of=queue.name)
    return AllowedNodes(groups, refused, queue.name)
