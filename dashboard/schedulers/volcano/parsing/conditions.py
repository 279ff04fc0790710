"""What a PodGroup itself says of its wait."""

import re
from enum import StrEnum

_TASKS = re.compile(r"-?\d+/(\d{1,10}) tasks in gang")
_NODES = re.compile(r"0/\d+ nodes are (?:un)?available: (.+)")
_NEVER = re.compile(r"node affinity|node selector|taint")


class PendingReason(StrEnum):
    ABORTED = "aborted"
    RESTARTING = "restarting"
    NO_POD_GROUP = "no-pod-group"


class MessageHint(StrEnum):
    """Empty while the scheduler has seen no pod of it."""

    FEW_PODS = "few-pods"
    NOT_TRIED = "not-tried"  # It names no node, which before v1.10 no message does.
    UNDETERMINED = "undetermined"  # Not tried, in the words of v1.5 and v1.6.
    NO_NODE = "no-node"
    PARTLY_PLACED = "partly-placed"
    NODES_FULL = "nodes-full"
    BEING_PLACED = "being-placed"
    OTHER = "other"
    UNSUBMITTED = "unsubmitted"  # Someone only asks whether it would fit.


def hint_of(message: str, needed: int) -> str:
    tasks = _TASKS.match(message)
    if not message or (tasks and not int(tasks[1])):
        return ""
    if "Not enough valid" in message or (tasks and int(tasks[1]) < needed):
        return MessageHint.FEW_PODS
    counts, _, origin = message.partition("Origin reason is")
    if re.search(r"\d Schedulable", counts):
        return MessageHint.PARTLY_PLACED
    if not (origin or "nodes are" in counts):
        if re.search("Pending: .*Unschedulable", counts):
            return MessageHint.NOT_TRIED
        if re.search("Pending: .*Undetermined", counts):
            return MessageHint.UNDETERMINED
        return (
            MessageHint.BEING_PLACED
            if re.search("Pipelined|Binding|Bound", counts)
            else MessageHint.OTHER
        )
    nodes = _NODES.search(message)
    reasons = re.split(r", (?=\d+ )", nodes[1]) if nodes else [""]
    return MessageHint.NO_NODE if all(map(_NEVER.search, reasons)) else MessageHint.NODES_FULL
