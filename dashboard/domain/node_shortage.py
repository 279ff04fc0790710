"""Says in numbers why the nodes have no room for some pods.

Members read these texts, so none names a node or gives the value of a taint."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.node_fit import NodeRoom, PodsToPlace, pods_that_fit
from dashboard.domain.nodes import PODS, ClusterNodes, NodeInfo, NodeRecord, NodeShape, NodeState
from dashboard.domain.quantity import (
    ZERO,
    add_up,
    format_amount,
    format_amounts,
    format_number,
    is_gpu,
    join_all,
    pluralize,
)

_Amounts = Mapping[str, Decimal]
_MAX_CACHED = 5000  # The cache starts afresh at this size.
_MAX_TAINTS = 2  # In one text.
_CORDONED, _NOT_READY, _UNHEALTHY = "cordoned", "not ready", "short of healthy devices"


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
    return _lasting_shortage([NodeShape(node.record, 1) for node in selected], pods)


def present_shortage(room: NodeRoom, pods: PodsToPlace) -> NodeShortage | None:
    """Return why the pods do not all fit now, or None if they do.

    While pods are unknown, this finds only what the nodes themselves tell."""
    fitting = sum(room.find(pods).values())
    if fitting >= pods.count:
        return None
    shapes = room.nodes.shapes(pods.placement)
    return _why_only_some_fit(room, shapes, pods, fitting)


def _why_only_some_fit(
    room: NodeRoom, shapes: Sequence[NodeShape], pods: PodsToPlace, fitting: int
) -> NodeShortage:
    if shortage := _shortage_if_idle(shapes, pods):
        return shortage._replace(fitting=fitting)
    usable = room.nodes.open_to(pods.placement)
    # Where no pod fits, what a single one lacks tells more than what all lack together.
    lacking = pods if fitting else replace(pods, count=1)
    fault, text = _lack_of_room([room.free(node.name) for node in usable], lacking)
    if closed := _closed_nodes(_large_enough(shapes, pods), pods):
        text += f"; {_say_closed(closed, 'other ')}"
    return NodeShortage(fault, _after_fitting(fitting, pods, text), fitting)


class NodeShortages:
    """Answers the same for many workloads, of which most have equal pods or equal nodes."""

    def __init__(self, nodes: ClusterNodes) -> None:
        self._nodes, self._room = nodes, NodeRoom(nodes)
        self._present: dict[bytes, NodeShortage | None] = {}

    def lasting(self, pods: PodsToPlace) -> NodeShortage | None:
        return _lasting_shortage(self._nodes.shapes(pods.placement), pods)

    def if_idle(self, pods: PodsToPlace) -> NodeShortage | None:
        """Return why the pods would not fit if every other pod ended, and no node were repaired."""
        return _shortage_if_idle(self._nodes.shapes(pods.placement), pods)

    def present(self, pods: PodsToPlace) -> NodeShortage | None:
        if (key := json.encode(pods, order="sorted")) not in self._present:
            if len(self._present) >= _MAX_CACHED:
                self._present.clear()
            room, shortage = self._room, None
            if (fitting := sum(room.find(pods).values())) < pods.count:
                shortage = _why_only_some_fit(
                    room, self._nodes.shapes(pods.placement), pods, fitting
                )
            self._present[key] = shortage
        return self._present[key]


def scarcest_first(resource: str) -> tuple[bool, ...]:
    """Return a sort key for the order in which a lack is told: GPUs, devices, cpu and memory."""
    is_device = "/" in resource
    return not is_gpu(resource), not is_device, resource != "cpu", resource != "memory"


def _lasting_shortage(shapes: Sequence[NodeShape], pods: PodsToPlace) -> NodeShortage | None:
    if not pods.count:
        return None
    if not shapes:
        selector = ", ".join(map("=".join, pods.placement.node_selector.items()))
        wanted = f"has {selector}" if selector else "suits it"
        if pods.placement.affinity:
            wanted = f"{wanted} and matches" if selector else "matches"
            wanted += " its node affinity"
        return NodeShortage(NodeFault.NONE_SELECTED, f"no node {wanted}")
    sizes = _repaired_sizes(shapes, pods)
    fitting = sum(
        shape.number * pods_that_fit(size, pods.requests, pods.count)
        for shape, size in zip(shapes, sizes, strict=True)
    )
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


def repaired_amounts(records: Sequence[NodeRecord], resource: str) -> list[Decimal]:
    """Return how much of a resource each of these nodes could offer if it were sound."""
    any_amount = PodsToPlace(1, {resource: Decimal(2**62)})
    sizes = _repaired_sizes([NodeShape(record, 1) for record in records], any_amount)
    return [size.get(resource, ZERO) for size in sizes]


def _repaired_sizes(shapes: Sequence[NodeShape], pods: PodsToPlace) -> list[_Amounts]:
    """Return what each node would offer if it were sound.

    A node whose device plugin is down lists the device as 0. If it is not ready, it is taken to
    have as many as the largest other node. If no node has any, they may have any number."""
    records = [shape.record for shape in shapes]
    sizes: list[_Amounts] = [
        add_up([record.allocatable, record.unhealthy]) if record.unhealthy else record.allocatable
        for record in records
    ]
    for name in (name for name in pods.requests if "/" in name):
        largest = max((size.get(name, ZERO) for size in sizes), default=ZERO)
        for index, record in enumerate(records):
            if sizes[index].get(name) == 0 and not (largest and record.is_ready):
                sizes[index] = {**sizes[index], name: largest or pods.requests[name] * pods.count}
    return sizes


def _large_enough(shapes: Sequence[NodeShape], pods: PodsToPlace) -> list[NodeShape]:
    sizes = zip(shapes, _repaired_sizes(shapes, pods), strict=True)
    return [shape for shape, size in sizes if pods_that_fit(size, pods.requests, 1)]


def _shortage_if_idle(shapes: Sequence[NodeShape], pods: PodsToPlace) -> NodeShortage | None:
    fitting = 0
    for record, number in shapes:
        on_each = pods_that_fit(record.allocatable, pods.requests, pods.count)
        if on_each and not record.untolerated_taints(pods.placement):
            fitting += number * on_each
        if fitting >= pods.count:
            return None
    lasting = _lasting_shortage(shapes, pods)
    if lasting and (fitting or not lasting.fitting):
        return lasting._replace(fitting=fitting)
    large = _large_enough(shapes, pods)
    closed = _closed_nodes(large, pods)
    if fitting:
        text = _say_closed(closed) if closed else "some of their devices are unhealthy"
        return NodeShortage(NodeFault.UNAVAILABLE, _after_fitting(fitting, pods, text), fitting)
    text = f"all {_say_closed(closed)}"
    if closed.total() == 1:
        text = f"its only node is {next(iter(closed))}"
    if len(large) < len(shapes):
        text += ", and no other node is large enough"
    return NodeShortage(NodeFault.UNAVAILABLE, text)


def _after_fitting(fitting: int, pods: PodsToPlace, text: str) -> str:
    if not fitting:
        return text
    return f"the nodes have room for only {fitting:,} of {pods.count:,} pods, as {text}"


def _closed_nodes(large: Sequence[NodeShape], pods: PodsToPlace) -> Counter[str]:
    """Count the nodes that are large enough but take none of the pods, by what is wrong."""
    closed: Counter[str] = Counter()
    for record, number in large:
        if taints := record.untolerated_taints(pods.placement):
            states = {NodeState.NOT_READY: _NOT_READY, NodeState.CORDONED: _CORDONED}
            closed[states.get(record.state) or f"tainted with {taints[0].key}"] += number
        elif not pods_that_fit(record.allocatable, pods.requests, 1):
            closed[_UNHEALTHY] += number
    return closed


def _say_closed(closed: Counter[str], adjective: str = "") -> str:
    if closed.total() == 1:
        return f"1 {adjective}node is {next(iter(closed))}"
    nodes = f"{closed.total():,} {adjective}nodes are"
    states = [state for state in (_CORDONED, _NOT_READY) if state in closed]
    if len(states) == len(closed):
        sizes = ", ".join(f"{closed[state]:,} {state}" for state in states)
        return f"{nodes} {_CORDONED} or {_NOT_READY} ({sizes})"
    taints = sorted(closed.keys() - {*states, _UNHEALTHY})
    reasons = [*states, *(taints if len(taints) <= _MAX_TAINTS else ["tainted"])]
    if _UNHEALTHY in closed:
        reasons.append(_UNHEALTHY)
    return f"{nodes} {join_all(reasons, 'or')}"


def _lack_of_room(free: Sequence[_Amounts], pods: PodsToPlace) -> tuple[NodeFault, str]:
    """Say which resource the pods lack, given what is free on each node that takes them."""
    requests = {name: amount for name, amount in pods.requests.items() if amount > 0}
    first, *others = *sorted(requests, key=scarcest_first), PODS
    requests[PODS] = Decimal(1)
    free = [{PODS: Decimal(pods.count), **room} for room in free]
    # Free devices that cannot be used are worth telling, even where all nodes lack cpu.
    for name in [first] if "/" in first else [first, *others]:
        amounts = [max(ZERO, room.get(name, ZERO)) for room in free]
        if sum(int(amount / requests[name]) for amount in amounts) < pods.count:
            return _lack_of_one_resource(name, amounts, requests[name], pods.count)
    lacking: Counter[str] = Counter()
    for room in free:
        by_first = min(pods.count, int(room.get(first, ZERO) / requests[first]))
        if by_first > 0:
            lacking.update(name for name in others if room.get(name, 0) < requests[name] * by_first)
    other = max(others, key=lacking.__getitem__)
    left = f"no {_noun(other)} left for a pod of {format_amount(other, requests[other])}"
    if other == PODS:
        left = "no room for another pod"
    if any(0 < room.get(first, ZERO) < requests[first] for room in free):
        enough = format_amount(first, requests[first])
        return NodeFault.STRANDED, f"the nodes with at least {enough} free have {left}"
    verb = "are" if is_gpu(first) else "is"
    return NodeFault.STRANDED, f"the free {_noun(first)} {verb} on nodes with {left}"


def _lack_of_one_resource(
    name: str, amounts: Sequence[Decimal], request: Decimal, count: int
) -> tuple[NodeFault, str]:
    total, largest = sum(amounts, ZERO), max(amounts)
    if name == PODS:
        more = f"only {pluralize(int(total), 'more pod')}" if total else "no more pods"
        return NodeFault.FULL, f"its nodes may run {more}"
    if not total:
        return NodeFault.FULL, f"its nodes have no {_noun(name)} free"
    amount = format_amount(name, total)
    are_free = f"{amount} {'is' if total == 1 else 'are'} free"
    if name == "memory":
        are_free = f"{amount} of memory is free"
    if largest < request <= total:
        most = format_amount(name, largest) if name == "cpu" else format_number(name, largest)
        return NodeFault.FRAGMENTED, f"{are_free}, but at most {most} on one node"
    if total < request * count:
        return NodeFault.FULL, f"only {are_free}"
    each_pod = format_amount(name, request)
    return NodeFault.FRAGMENTED, f"{are_free}, but too few nodes have {each_pod} together"


def _noun(resource: str) -> str:
    return "GPUs" if is_gpu(resource) else resource
