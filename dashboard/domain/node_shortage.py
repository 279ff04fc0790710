"""Says in numbers why the nodes have no room for some pods. No text names a node."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from dashboard.domain.node_fit import NodeRoom, PodsToPlace, pods_that_fit
from dashboard.domain.nodes import PODS, NodeInfo, NodeState
from dashboard.domain.quantity import (
    ZERO,
    add_up,
    devices_first,
    format_amount,
    format_amounts,
    format_number,
    is_gpu,
    join_all,
    pluralize,
)


class NodeFault(Enum):
    NONE_SELECTED = auto()
    POD_TOO_LARGE = auto()
    TOO_FEW = auto()  # Even if they were empty, the nodes would hold only some of the pods.
    UNAVAILABLE = auto()  # The nodes are cordoned, not ready or tainted.
    FRAGMENTED = auto()
    STRANDED = auto()  # The free devices are on nodes that lack another resource.
    FULL = auto()

    @property
    def outlasts_jobs(self) -> bool:
        """Tell whether it stays however many running jobs end."""
        return self not in (NodeFault.FRAGMENTED, NodeFault.STRANDED, NodeFault.FULL)


class NodeShortage(NamedTuple):
    fault: NodeFault
    text: str  # A clause, with no capital or full stop.
    fitting: int = 0  # This many of the pods fit all the same.


def lasting_shortage(selected: Sequence[NodeInfo], pods: PodsToPlace) -> NodeShortage | None:
    """Return why the pods would not fit on the nodes that they select, even if all were empty.

    Broken nodes and devices count as repaired, and taints as removed."""
    if not selected:
        selector = ", ".join(map("=".join, pods.placement.node_selector.items()))
        wanted = "matches its node affinity" if pods.placement.affinity else f"has {selector}"
        return NodeShortage(NodeFault.NONE_SELECTED, f"no node {wanted}")
    sizes = [_repaired_size(node, pods) for node in selected]
    fitting = sum(pods_that_fit(size, pods.requests, pods.count) for size in sizes)
    if fitting >= pods.count:
        return None
    if fitting:
        text = f"its nodes could hold only {fitting:,} of its {pods.count:,} pods, even if empty"
        return NodeShortage(NodeFault.TOO_FEW, text, fitting)
    largest = {name: max(size.get(name, ZERO) for size in sizes) for name in pods.requests}
    too_large = {name: amount for name, amount in pods.requests.items() if amount > largest[name]}
    needed = join_all(format_amounts(too_large or pods.requests))
    if not too_large:
        limit = "no node that it may use has all of that"
    elif offered := {name: largest[name] for name in too_large if largest[name]}:
        limit = f"the largest node that it may use has {join_all(format_amounts(offered))}"
    else:
        limit = "no node that it may use has any"
    return NodeShortage(NodeFault.POD_TOO_LARGE, f"one of its pods needs {needed}, and {limit}")


def _repaired_size(node: NodeInfo, pods: PodsToPlace) -> Mapping[str, Decimal]:
    """Return what a node would offer if it were sound.

    A node whose device plugin is down lists the resource as 0, and may have any number of it."""
    record = node.record
    size = (
        add_up([record.allocatable, record.unhealthy]) if record.unhealthy else record.allocatable
    )
    unknown = {name for name in pods.requests if "/" in name and size.get(name) == 0}
    if record.is_ready or not unknown:
        return size
    return size | {name: pods.requests[name] for name in unknown}


def present_shortage(room: NodeRoom, pods: PodsToPlace) -> NodeShortage | None:
    """Return why the pods do not all fit now, or None if they do.

    While pods are unknown, this finds only what the nodes themselves tell."""
    selected = room.nodes.selected_by(pods.placement)
    if (lasting := lasting_shortage(selected, pods)) and not lasting.fitting:
        return lasting
    fitting = sum(room.find(pods).values())
    if fitting >= pods.count:
        return None
    large = [
        node for node in selected if pods_that_fit(_repaired_size(node, pods), pods.requests, 1)
    ]
    closed = [node for node in large if _why_closed(node, pods)]
    if len(closed) == len(large):
        return NodeShortage(NodeFault.UNAVAILABLE, _say_closed(closed, pods, of_all=True))
    if lasting:
        return lasting._replace(fitting=fitting)
    usable = room.nodes.open_to(pods.placement)
    if_empty = (
        pods_that_fit(node.record.allocatable, pods.requests, pods.count) for node in usable
    )
    if sum(if_empty) < pods.count:
        fault, text = NodeFault.UNAVAILABLE, _say_closed(closed, pods, of_all=False)
    else:
        fault, text = _lack_of_room([room.free(node.name) for node in usable], pods)
        if closed:
            text += f"; {_say_closed(closed, pods, of_all=False)}"
    if fitting:
        text = f"the nodes have room for only {fitting:,} of {pluralize(pods.count, 'pod')}: {text}"
    return NodeShortage(fault, text, fitting)


def _why_closed(node: NodeInfo, pods: PodsToPlace) -> str:
    """Say what keeps the pods off a node that is large enough, or return an empty string."""
    record = node.record
    if taints := record.untolerated_taints(pods.placement):
        words = {NodeState.NOT_READY: "not ready", NodeState.CORDONED: "cordoned"}
        return words.get(record.state) or f"tainted with {taints[0]}"
    return "" if pods_that_fit(record.allocatable, pods.requests, 1) else "short of healthy devices"


def _say_closed(closed: Sequence[NodeInfo], pods: PodsToPlace, *, of_all: bool) -> str:
    reasons = Counter(_why_closed(node, pods) for node in closed)
    why = join_all(sorted(reason for reason, _ in reasons.most_common(3)), "or")
    if not closed:
        return "some of their devices are unhealthy"
    if len(closed) == 1:
        return f"its only node is {why}" if of_all else f"1 node is {why}"
    return f"{'all ' if of_all else ''}{len(closed):,} nodes are {why}"


def _lack_of_room(
    free: Sequence[Mapping[str, Decimal]], pods: PodsToPlace
) -> tuple[NodeFault, str]:
    """Find the first resource, devices before the others, that the pods lack on these nodes."""
    requests = {name: amount for name, amount in pods.requests.items() if amount > 0} | {PODS: 1}
    names = sorted(requests, key=lambda name: (name == PODS, devices_first(name)))
    free = [{PODS: Decimal(pods.count), **room} for room in free]
    first = names[0]
    amounts = [max(ZERO, room.get(first, ZERO)) for room in free]
    if sum(int(amount / requests[first]) for amount in amounts) < pods.count:
        total, largest = sum(amounts, ZERO), max(amounts)
        are_free = f"{format_amount(first, total)} {'is' if total == 1 else 'are'} free"
        if not total:
            return NodeFault.FULL, f"its nodes have no {_noun(first)} free"
        if largest == total or total < requests[first]:
            return NodeFault.FULL, f"only {are_free}"
        if largest < requests[first]:
            most = format_number(first, largest) if "/" in first else format_amount(first, largest)
            return NodeFault.FRAGMENTED, f"{are_free}, but at most {most} on one node"
        if total < requests[first] * pods.count:
            return NodeFault.FULL, f"only {are_free}"
        each_pod = format_amount(first, Decimal(requests[first]))
        return NodeFault.FRAGMENTED, f"{are_free}, but too few nodes have {each_pod} together"
    # The first resource would do, so the nodes that have it lack another.
    lacking: Counter[str] = Counter()
    for room, amount in zip(free, amounts, strict=True):
        by_first = min(pods.count, int(amount / requests[first]))
        lacking.update(name for name in names if room.get(name, ZERO) < requests[name] * by_first)
    ((other, _),) = lacking.most_common(1)
    left = "no room for more pods" if other == PODS else f"no {_noun(other)} left for it"
    verb = "are" if is_gpu(first) else "is"
    return NodeFault.STRANDED, f"the free {_noun(first)} {verb} on nodes with {left}"


def _noun(resource: str) -> str:
    return "GPUs" if is_gpu(resource) else resource
