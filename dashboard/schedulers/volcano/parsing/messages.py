"""Classifies the message that Volcano's gang plugin writes on a PodGroup that cannot start.

The counts and names in a message change from cycle to cycle, so only its class is kept for causes.
The patterns follow the reasons of Volcano's plugins, and of the kube-scheduler filters it runs."""

import re
from enum import Enum, StrEnum, auto
from typing import NamedTuple

_MAX_READ = 200_000  # Some reasons name their node, so a message grows with the cluster.
_TASK_COUNT = re.compile(r"-?\d+/(\d{1,10}) tasks in gang")
_NODE_REASONS = re.compile(r"(?:0/(\d{1,9})|all) nodes are (?:un)?available: (.+)", re.DOTALL)
_COUNTED_REASON = re.compile(r"(\d{1,9}) (.*)", re.DOTALL)
_LIVE_PODS = re.compile(r"[1-9]\d{0,9} (Pending|Allocated|Pipelined|Binding|Bound|Running)")


class MessageHint(StrEnum):
    """Classifies the scheduler's message on a PodGroup. There is none until it has seen a pod."""

    FEW_PODS = "few-pods"
    NOT_TRIED = "not-tried"  # The message names no node. Before v1.10, no message does.
    UNDETERMINED = "undetermined"  # This is how v1.5 and v1.6 say that it was not tried.
    NO_NODE = "no-node"
    NO_NODE_GROUP = "no-node-group"
    NO_DEVICE = "no-device"
    NODES_UNAVAILABLE = "nodes-unavailable"
    PARTLY_PLACED = "partly-placed"
    NODES_FULL = "nodes-full"
    BEING_PLACED = "being-placed"
    UNRECOGNIZED = "unrecognized"  # The nodes were tried, and one refused for an unknown reason.
    OTHER = "other"
    UNSUBMITTED = "unsubmitted"  # The job exists only in a fit check.


# Every node refuses the pod for a reason that waiting does not cure.
NO_NODE_HINTS = (MessageHint.NO_NODE, MessageHint.NO_NODE_GROUP, MessageHint.NO_DEVICE)
# No change of quota or priority gets the job a node.
UNPLACEABLE_HINTS = (*NO_NODE_HINTS, MessageHint.NODES_UNAVAILABLE, MessageHint.UNRECOGNIZED)


class _Refusal(Enum):
    UNAVAILABLE = auto()  # The node takes no pod for now, and may come back by itself.
    NO_ROOM = auto()  # That ends when other pods do.
    NODE_GROUP = auto()
    DEVICE = auto()
    MISMATCH = auto()


_LASTING = {
    _Refusal.NODE_GROUP: MessageHint.NO_NODE_GROUP,
    _Refusal.DEVICE: MessageHint.NO_DEVICE,
    _Refusal.MISMATCH: MessageHint.NO_NODE,
}
# The first pattern that matches decides. A reason that can mean either a lack of room or a
# mismatch, such as "hami-vgpuDeviceSharing error" or a pod affinity, is left out on purpose.
_PATTERNS = {
    _Refusal.UNAVAILABLE: (
        r"were unschedulable|were not ready|had (disk|memory|pid) pressure",
        r"taint \{node\.kubernetes\.io/(not-ready|unreachable|unschedulable|[a-z]+-pressure)",
        r"taint \{node\.kubernetes\.io/network-unavailable",
        r"taint \{(node\.cloudprovider\.kubernetes\.io/|ToBeDeletedByClusterAutoscaler)",
        r"taint \{karpenter\.sh/(disrupt|unregistered)",
        r"current time beyond revocable zone",  # tdm
    ),
    _Refusal.NO_ROOM: (
        r"Insufficient \S|resource fit failed|pod number exceeded|Too many pods",
        r"didn't have free ports|didn't (match|satisfy existing) pods? anti-affinity",
        r"exceed max volume count|no available disk|did not have enough free storage",
        r"no enough gpu (memory|number) on node|not enough gpu fitted on this node",  # deviceshare
        r"no enough ascend device available",
        r"load of the node exceeds the upper limit|plugin usage .*usage",  # usage
        r"cannot be assigned by numa|not enough cpus available",  # numaaware
        r"proportional of resource \S+ check failed",
    ),
    _Refusal.NODE_GROUP: (
        r"node group (affinity not specified|label not found)|satisfy the node group affinity",
        r"^node not satisfy|of nodegroup <[^>]*> failed",  # This is how it reads before v1.13.
    ),
    _Refusal.DEVICE: (
        r"no enough gpu cards on node",  # It asks for more vGPUs than the node has cards.
        r"node not initialized with device|sharing mode \S+ is not the same as the node mode",
        r"check Node \S+ label \[[^\]]*\] Failed|npu resource is not enable",  # Ascend
    ),
    _Refusal.MISMATCH: (
        r"node affinity|node selector|taint|didn't match the requested (node name|hostname)",
        r"no available volume zone|spread constraints \(missing required label\)",
        r"topology pol[io]cy\[\S*\] is different|cpu manager policy isn't static",  # numaaware
        r"numa info is empty|no topo information",
        r"not allow to dispatch to revocable node",  # tdm
    ),
}
_REFUSALS = {refusal: re.compile("|".join(parts)) for refusal, parts in _PATTERNS.items()}


class MessageReading(NamedTuple):
    hint: str = ""
    # While other nodes lack a resource, this many can never take the pod. It is kept only if a
    # node's devices rule it out. For other reasons it would change with every pod that ends.
    ruled_out_nodes: int = 0


def read_message(message: str, min_member: int) -> MessageReading:
    """Classify the message of an Unschedulable condition."""
    tasks = _TASK_COUNT.match(message)
    if not message or (tasks and not int(tasks[1])):
        return MessageReading()
    if "Not enough valid" in message or (tasks and int(tasks[1]) < min_member):
        return MessageReading(MessageHint.FEW_PODS)
    counts, _, origin = message.partition("Origin reason is")
    is_partly_placed = bool(re.search(r"\d Schedulable", counts))
    if not (origin or "nodes are" in counts):
        return MessageReading(MessageHint.PARTLY_PLACED if is_partly_placed else _by_pods(counts))
    reading = _by_nodes(message) if len(message) <= _MAX_READ else None
    if reading is None:
        return MessageReading(MessageHint.UNRECOGNIZED)
    if reading.hint == MessageHint.NODES_FULL:
        return MessageReading(MessageHint.PARTLY_PLACED) if is_partly_placed else reading
    # The reasons are those of one pod, which the gang may not need, and of one HyperNode's nodes.
    has_spare_pods = bool(tasks and int(tasks[1]) > min_member)
    if (is_partly_placed and has_spare_pods) or "In hyperNode" in message:
        return MessageReading(MessageHint.UNRECOGNIZED)
    return reading


def has_live_pods(message: str) -> bool:
    """Tell whether the message counts a pod that has not ended."""
    return bool(_LIVE_PODS.search(message.partition("Origin reason is")[0]))


def _by_pods(counts: str) -> MessageHint:
    """Classify a message that names no node, by the states of the pods that it counts."""
    pending = counts.partition("Pending: ")[2]
    if "Unschedulable" in pending:
        return MessageHint.NOT_TRIED
    if "Undetermined" in pending:
        return MessageHint.UNDETERMINED
    is_being_placed = re.search("Pipelined|Binding|Bound", counts)
    return MessageHint.BEING_PLACED if is_being_placed else MessageHint.OTHER


def _by_nodes(message: str) -> MessageReading | None:
    """Classify a message by the reasons of its nodes, or return None if one is unknown."""
    if not (nodes := _NODE_REASONS.search(message)):
        return None
    reasons = []
    for part in re.split(r", (?=\d+ )", nodes[2]):
        counted = _COUNTED_REASON.fullmatch(part)
        count, text = (int(counted[1]), counted[2]) if counted else (1, part)
        refusals = (refusal for refusal, pattern in _REFUSALS.items() if pattern.search(text[:600]))
        reasons.append((count, text, next(refusals, None)))
    found = {refusal for _, _, refusal in reasons}
    lasting = [count for count, _, refusal in reasons if refusal in _LASTING]
    # A node may give several reasons. One that every node gives is enough.
    if found <= _LASTING.keys() or (nodes[1] and max(lasting, default=0) >= int(nodes[1]) > 0):
        return MessageReading(next(hint for refusal, hint in _LASTING.items() if refusal in found))
    if None in found:
        return None
    if _Refusal.NO_ROOM not in found:
        return MessageReading(MessageHint.NODES_UNAVAILABLE)
    others = (text for _, text, refusal in reasons if refusal not in _LASTING)
    is_countable = _Refusal.DEVICE in found and all("Insufficient" in text for text in others)
    is_one_each = nodes[1] and sum(count for count, _, _ in reasons) == int(nodes[1])
    ruled_out = sum(lasting) if is_countable and is_one_each else 0
    return MessageReading(MessageHint.NODES_FULL, ruled_out)
