"""Words why pods have no node, for the causes that are the same under every scheduler."""

from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.node_fit import PodsToPlace
from dashboard.domain.node_shortage import NodeFault, NodeShortage
from dashboard.domain.placement import Toleration
from dashboard.schedulers.cluster_state import ClusterState

# Each text has a `lead`, which says what follows for the workload, and a `reason` in numbers.
_TEXT = "{lead}: {reason}."

POD_TOO_LARGE = Cause(
    "pod-too-large",
    _TEXT,
    user="Make each pod ask only for what one node has, and submit it again.",
    admin="Add a node that has what such a pod needs.",
    blocks=True,
    needs_other_nodes=True,
)
NO_NODE_MATCHES = replace(
    POD_TOO_LARGE,
    label="no-node-matches",
    user="Change where it asks to run, and submit it again.",
    admin="Add or label a node that suits it.",
)
GANG_TOO_LARGE = replace(
    POD_TOO_LARGE, label="gang-too-large", user="Ask for fewer or smaller pods.", admin="Add nodes."
)
NODES_UNAVAILABLE = Cause(
    "nodes-unavailable",
    _TEXT,
    admin="Uncordon or repair those nodes, or remove the taints that keep it off them.",
    needs_other_nodes=True,
)
AWAITS_AUTOSCALER = Cause(
    "waiting-for-autoscaler", "{lead}: {reason}. Such nodes may be added by {autoscaler}."
)
NODES_FULL = Cause("nodes-full", _TEXT, waits_for_capacity=True)
NODES_FRAGMENTED = replace(
    NODES_FULL, user="Ask for smaller pods, which fit in what single nodes have free."
)
UNSCHEDULABLE = Cause("pods-unschedulable", "{lead}. The scheduler says: “{refusal}”")
SAID_TO_BE_FULL = replace(NODES_FULL, text=UNSCHEDULABLE.text)

LASTING_TITLES = {
    POD_TOO_LARGE.label: "Pod fits on no node",
    NO_NODE_MATCHES.label: "No node matches",
}
PASSING_TITLES = {
    NODES_UNAVAILABLE.label: "Its nodes are unavailable",
    AWAITS_AUTOSCALER.label: "Waiting for new nodes",
    NODES_FULL.label: "Waiting for a node",
    UNSCHEDULABLE.label: "Its pods are unschedulable",
}

_BY_FAULT = {
    NodeFault.NONE_SELECTED: NO_NODE_MATCHES,
    NodeFault.POD_TOO_LARGE: POD_TOO_LARGE,
    NodeFault.UNAVAILABLE: NODES_UNAVAILABLE,
    NodeFault.FRAGMENTED: NODES_FRAGMENTED,
}


def autoscaler_for(pods: PodsToPlace, state: ClusterState, is_provisioned: bool = False) -> str:
    """Name the autoscaler that may add nodes for these pods, or return an empty string."""
    if pods.placement.node_name:
        return ""
    if is_provisioned:
        return "the autoscaler that its queue's ProvisioningRequest check asks"
    return state.setup.autoscaling.could_add(pods.placement, pods.requests)


def with_device_tolerations(pods: PodsToPlace, resources: Iterable[str]) -> PodsToPlace:
    """Let pods tolerate the taints that are named after the devices among these resources.

    The admission plugin ExtendedResourceToleration adds that to a pod, and not to its template."""
    added = (Toleration(name, "Exists", "", "NoSchedule") for name in resources if "/" in name)
    return structs.replace(pods, placement=pods.placement.extended({}, tuple(added)))


def node_obstacle(
    shortage: NodeShortage, lead: str, autoscaler: str, *, is_gang: bool = False
) -> Obstacle:
    """Turn a shortage into an obstacle. Nothing blocks if an autoscaler could add the nodes.

    Pods that are no gang can run one after another, so too few nodes only delay them."""
    cause = _BY_FAULT.get(shortage.fault, NODES_FULL)
    if is_gang and shortage.fault is NodeFault.TOO_FEW:
        cause = GANG_TOO_LARGE
    if autoscaler and cause.blocks:
        cause = AWAITS_AUTOSCALER
    elif autoscaler:
        cause = replace(cause, text=AWAITS_AUTOSCALER.text, needs_other_nodes=False)
    return cause(lead=lead, reason=shortage.text, autoscaler=autoscaler)
