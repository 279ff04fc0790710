"""Draws a flavor's nodes as small bars, in groups. A template would be too slow for thousands."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from html import escape
from typing import NamedTuple

from django.urls import reverse
from django.utils.safestring import SafeString

from dashboard.domain.nodes import HOSTNAME, NodeInfo, NodeRecord, NodeState
from dashboard.domain.quantity import ZERO, format_amount, format_number, is_gpu, pluralize
from dashboard.domain.records import FlavorRecord
from dashboard.queries.routes import NameConverter
from dashboard.schedulers.capacity import free_on, missing_levels, stranded_on, takes_new_pods
from dashboard.schedulers.pool_taints import blocking_taints

MAX_NAMED_NODES = 48  # With more, a bar is too small to carry its node's name.
_MAX_GROUPS = 260
_MAX_REASONS = 12
_MAX_CELLS = 16  # Up to this many devices, a bar has a cell for each.
# Without a topology, the first of these that the nodes have makes the groups.
_POOL_LABELS = (
    *("rack", "topology.kubernetes.io/rack", "volcano.sh/nodegroup-name"),
    *("cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup"),
    *("kubernetes.azure.com/agentpool", "karpenter.sh/nodepool", "pool", "nodepool", "node-pool"),
    *("nvidia.com/gpu.product", "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"),
)
_STATE_WORDS = {NodeState.NOT_READY: "Not ready", NodeState.CORDONED: "Cordoned"}


class NodeGroup(NamedTuple):
    title: str
    summary: str
    link: str  # It leads to a list of the nodes, which a keyboard or a screen reader can use.
    bars: SafeString
    size: int


class NodeMap(NamedTuple):
    grouped_by: str
    groups: list[NodeGroup]
    unusable: list[NodeGroup]  # These are grouped by the reason.
    without_resource: int
    is_dense: bool
    subject: "MapSubject"
    has_faults: bool

    @property
    def largest_group(self) -> int:
        return max((group.size for group in self.groups), default=0)


class MapSubject(NamedTuple):
    """Says whose nodes to draw, and how much is known of their use."""

    cluster: str
    flavor: FlavorRecord
    resource: str
    knows_use: bool
    is_upper_bound: bool

    def list_url(self, **filters: str) -> str:
        query = {"cluster": self.cluster, "flavor": self.flavor.name, **filters}
        return reverse("nodes", query={name: value for name, value in query.items() if value})


def grouping_choices(nodes: Sequence[NodeInfo], levels: Sequence[str]) -> list[str]:
    """Return the labels by which the nodes can be grouped, the narrowest topology level first."""
    keys = set().union(*(node.record.labels or () for node in nodes))
    named_alike = sorted(key for key in keys if key.rpartition("/")[2] in _POOL_LABELS)
    candidates = dict.fromkeys([*reversed(levels), *_POOL_LABELS, *named_alike])
    by_kind = sorted(candidates, key=lambda key: (key not in levels, not key.endswith("rack")))
    return [key for key in by_kind if key in keys and key != HOSTNAME]


def draw_nodes(
    subject: MapSubject, nodes: Sequence[NodeInfo], levels: Sequence[str], choices: Sequence[str]
) -> NodeMap:
    """Draw the nodes that have the resource, grouped by the first label of `choices` that suits."""
    resource, usable = subject.resource, []
    unusable: defaultdict[str, list[NodeInfo]] = defaultdict(list)
    # A node whose device plugin is down still lists the resource, as 0.
    drawn = [node for node in nodes if resource in node.record.allocatable]
    for node in drawn:
        if reason := _why_unusable(node.record, subject.flavor, resource):
            unusable[reason].append(node)
        else:
            usable.append(node)
    painter = _Painter(subject, is_dense=len(drawn) > MAX_NAMED_NODES)
    path, by_values = _grouped(usable, levels, choices)
    groups = []
    for values, members in sorted(by_values.items(), key=lambda pair: _in_natural_order(pair[0])):
        title = " / ".join(value or f"no {key}" for key, value in zip(path, values, strict=True))
        labels = ",".join(map("=".join, zip(path, values, strict=True))) if all(values) else ""
        groups.append(painter.usable_group(title, members, subject.list_url(labels=labels)))
    largest_first = sorted(unusable.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    apart = largest_first[:_MAX_REASONS]
    if rest := [node for _, members in largest_first[_MAX_REASONS:] for node in members]:
        apart.append(("Other reasons", rest))
    broken = [painter.unusable_group(reason, members) for reason, members in apart]
    grouped_by = path[-1] if path else ""
    has_faults = bool(broken) or any(node.record.unhealthy.get(resource) for node in usable)
    others = len(nodes) - len(drawn)
    return NodeMap(grouped_by, groups, broken, others, painter.is_dense, subject, has_faults)


def _in_natural_order(values: Sequence[str]) -> list[tuple[bool, str]]:
    """Return a sort key that puts rack-2 before rack-10, and a missing label last."""
    return [(not value, re.sub(r"\d+", lambda run: run[0].zfill(12), value)) for value in values]


def why_closed(node: NodeRecord, flavor: FlavorRecord) -> str:
    """Say why a node takes none of the flavor's new pods, or return an empty string."""
    if takes_new_pods(node, flavor):
        return ""
    if node.state != NodeState.READY:
        return _STATE_WORDS[node.state]
    if taints := blocking_taints(node, flavor):
        return f"Tainted {taints[0]}"
    return f"Missing the topology's label {missing_levels(node, flavor)[0]}"


def _why_unusable(node: NodeRecord, flavor: FlavorRecord, resource: str) -> str:
    if reason := why_closed(node, flavor):
        return reason
    if node.allocatable.get(resource):
        return ""
    return "Unhealthy devices" if node.unhealthy.get(resource) else "None allocatable"


def _grouped(
    nodes: Sequence[NodeInfo], levels: Sequence[str], choices: Sequence[str]
) -> tuple[Sequence[str], Mapping[tuple[str, ...], list[NodeInfo]]]:
    """Group the nodes by a label and the topology levels above it. Return those labels too."""
    for key in choices:
        path = levels[: levels.index(key) + 1] if key in levels else [key]
        groups = defaultdict(list)
        for node in nodes:
            labels = node.record.labels or {}
            groups[tuple([labels.get(level, "") for level in path])].append(node)
        if len(groups) <= _MAX_GROUPS:
            return path, groups
    return (), {(): list(nodes)} if nodes else {}


class _Painter:
    """Writes the HTML of the bars. It escapes every name."""

    def __init__(self, subject: MapSubject, is_dense: bool) -> None:
        self._subject, self.is_dense = subject, is_dense
        self._url_start = escape(reverse("node", args=[subject.cluster, "-"]).removesuffix("-/"))
        self._in_url = NameConverter().to_url

    def usable_group(self, title: str, nodes: list[NodeInfo], link: str) -> NodeGroup:
        subject, resource = self._subject, self._subject.resource
        summary = format_amount(resource, self._offered(nodes))
        if subject.knows_use:
            free = {node.name: free_on(node, resource) for node in nodes}
            if self.is_dense:  # The fullest come first, so that the free room forms one shape.
                nodes.sort(key=lambda node: free[node.name])
            at_most = "at most " if subject.is_upper_bound else ""
            total = format_number(resource, sum(free.values(), ZERO))
            summary = f"{at_most}{total} of {summary} free"
        return NodeGroup(title, summary, link, self._bars(nodes, is_usable=True), len(nodes))

    def unusable_group(self, reason: str, nodes: list[NodeInfo]) -> NodeGroup:
        summary = pluralize(len(nodes), "node")
        if offered := self._offered(nodes):
            summary += f", {format_amount(self._subject.resource, offered)}"
        states = {node.record.state.value for node in nodes}
        link = self._subject.list_url(state=states.pop() if len(states) == 1 else "")
        return NodeGroup(reason, summary, link, self._bars(nodes, is_usable=False), len(nodes))

    def _offered(self, nodes: Sequence[NodeInfo]) -> Decimal:
        return sum((node.record.allocatable[self._subject.resource] for node in nodes), ZERO)

    def _bars(self, nodes: Sequence[NodeInfo], is_usable: bool) -> SafeString:
        return SafeString("".join([self._bar(node, is_usable) for node in nodes]))

    def _bar(self, node: NodeInfo, is_usable: bool) -> str:
        subject, record = self._subject, node.record
        use = NodeUse.of(record, node if subject.knows_use else None, subject.resource)
        if use.stranded and not is_usable:
            use = use._replace(stranded=ZERO)
        look = _look(use, subject.is_upper_bound, is_usable)
        name, url = escape(record.name), f"{self._url_start}{self._in_url(record.name)}/"
        start = f'<a href="{url}" title="{name}: {look.description}" {look.attributes}'
        if self.is_dense:
            return f'{start} tabindex="-1"></a>'
        return f"{start}><b>{name}</b><small>{look.caption}</small><i></i></a>"


class NodeUse(NamedTuple):
    """Holds all that the bar of one resource on one node shows."""

    resource: str
    allocatable: Decimal
    unhealthy: Decimal = ZERO
    requested: Decimal | None = None
    outside_queues: Decimal = ZERO
    stranded: Decimal = ZERO

    @classmethod
    def of(cls, record: NodeRecord, info: NodeInfo | None, resource: str) -> "NodeUse":
        offered = resource, record.allocatable[resource], record.unhealthy.get(resource, ZERO)
        if info is None:
            return cls(*offered)
        requested = info.usage.requested.get(resource, ZERO)
        outside = info.usage.outside_queues.get(resource, ZERO)
        return cls(*offered, requested, outside, stranded_on(info, resource))

    @property
    def free(self) -> Decimal | None:
        return None if self.requested is None else max(ZERO, self.allocatable - self.requested)

    @property
    def attributes(self) -> SafeString:
        """Return the class and the style that draw it: where each of its parts ends, in percent."""
        size = self.allocatable + self.unhealthy
        used = min(self.requested or ZERO, self.allocatable)
        in_queues = max(ZERO, used - self.outside_queues)
        ends = {"a": (in_queues, ZERO), "b": (used, in_queues), "c": (self.allocatable, size)}
        style = [
            f"--{name}:{100 * end / size:.0f}%"
            for name, (end, default) in ends.items()
            if end != default
        ]
        if is_gpu(self.resource) and 1 < size <= _MAX_CELLS:
            style.append(f"--n:{size:.0f}")
        kind = "unsure" if self.requested is None else "stranded" if self.stranded else ""
        css_class = f'class="{kind}" ' if kind else ""
        return SafeString(f'{css_class}style="{";".join(style)}"')


class _Look(NamedTuple):
    attributes: str
    caption: str
    description: str


@lru_cache(maxsize=4096)  # Many nodes look alike.
def _look(use: NodeUse, is_upper_bound: bool, is_usable: bool) -> _Look:
    resource, size = use.resource, format_amount(use.resource, use.allocatable)
    caption, parts = size, [size]
    if use.free is not None:
        free, word = format_number(resource, use.free), "free" if is_usable else "idle"
        caption = f"{'≤ ' if is_upper_bound and use.free else ''}{free} {word}"
        parts = [f"{'at most ' if is_upper_bound else ''}{free} of {size} {word}"]
    remarks = {
        "stranded": use.stranded,
        "held outside queues": use.outside_queues,
        "unhealthy": use.unhealthy,
    }
    parts += (f"{format_number(resource, part)} {what}" for what, part in remarks.items() if part)
    return _Look(use.attributes, escape(caption), escape(", ".join(parts)))
