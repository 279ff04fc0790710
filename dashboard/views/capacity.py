"""Shows each flavor's way from quota to free hardware, the list of nodes, and a node."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.domain.capacity import TaintVerdict, counts_devices
from dashboard.domain.gpu_use import is_measurable
from dashboard.domain.nodes import NodeInfo, NodeState
from dashboard.domain.quantity import (
    ZERO,
    devices_first,
    format_amounts,
    format_number,
    is_gpu,
    join_all,
    pluralize,
)
from dashboard.domain.records import FlavorRecord
from dashboard.kube.kinds import POD
from dashboard.models import Capacity, Cluster, Flavor, KindState, Node
from dashboard.models.nodes import knows_nodes, why_unknown
from dashboard.queries import capacity
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import cached_shared_state
from dashboard.queries.filters import NodeFilters
from dashboard.queries.gpu_use.busy import attach_busy_to_capacity
from dashboard.queries.gpu_use.collection import collection_of, shows_busy, why_outdated
from dashboard.queries.routes import capacity_url, route_filter
from dashboard.queries.times import BadParameters
from dashboard.schedulers.capacity import NO_FLAVOR, nodes_of, with_facts
from dashboard.schedulers.pool_taints import marks_a_fault
from dashboard.views import base
from dashboard.views.charts import capacity_chart_context
from dashboard.views.node_map import (
    MapSubject,
    NodeMap,
    NodeUse,
    draw_nodes,
    grouping_choices,
    why_closed,
)

_FLAVORS_PER_PAGE = 12
_MAX_BARS = 2500  # Past this many on a page, a flavor's nodes are drawn only on request.
_MAX_QUOTA_RATIO = 3  # A quota above this many times the nodes would squeeze the other bars.


class Step(NamedTuple):
    """Describes one step on the way from quota to the largest pod that fits."""

    title: str
    amount: Decimal | None
    parts: list[tuple[str, str]]  # Each is a CSS class and a width in percent.
    remark: str = ""
    warning: str = ""
    is_upper_bound: bool = False
    is_lower_bound: bool = False


@dataclass
class FlavorCard:
    """Holds what the capacity page shows of one flavor or, where there are none, of all nodes."""

    rows: list[Capacity]
    main: Capacity  # The steps and the nodes' bars show this row.
    flavor: Flavor | None
    nodes_url: str = ""
    node_map: NodeMap | None = None
    same_nodes_as: str = ""  # That flavor's card has already drawn them.
    is_folded: bool = False  # The page has too many bars already.
    unhealthy: Decimal = ZERO  # Its nodes have so many devices more, which are not allocatable.

    @property
    def record(self) -> FlavorRecord:
        return self.flavor.record if self.flavor else NO_FLAVOR

    @property
    def steps(self) -> list[Step]:
        return _steps(self.main, self.unhealthy)

    @property
    def has_busy(self) -> bool:
        return any(map(_has_busy, self.rows))

    @property
    def can_grow(self) -> bool:
        autoscaling = self.main.installation.setup.autoscaling
        return autoscaling.could_add_nodes(self.record.node_labels, self.main.resource)

    @property
    def pool_taints(self) -> list[str]:
        judged = self.main.record.flavor.taints
        return [str(entry.taint) for entry in judged if entry.verdict != TaintVerdict.UNTOLERATED]


def _has_busy(row: Capacity) -> bool:
    runs_here = not row.record.flavor.only_dispatches
    return runs_here and is_measurable(row.resource) and shows_busy(row.cluster)


def _busy_step(row: Capacity, bar: Callable[..., list[tuple[str, str]]]) -> Step:
    if row.busy is None or row.measured is None:
        return Step("Busy", None, [])
    allocated, busy = row.record.allocated or ZERO, round(row.busy, 1)
    unmeasured = allocated - row.measured
    parts = bar(own=row.busy, unused=row.measured - row.busy, unsure=unmeasured)
    of_allocated = f"of the {format_number(row.resource, allocated)} allocated"
    if row.measured == row.record.allocated:
        return Step("Busy", busy, parts, of_allocated if allocated else "")
    known = f"measured for {format_number(row.resource, row.measured)}"
    warning = f"{known} {of_allocated}" if allocated else known
    return Step("Busy", busy, parts, warning=warning, is_lower_bound=True)


def _steps(row: Capacity, unhealthy: Decimal) -> list[Step]:
    record, resource = row.record, row.resource
    amounts, facts, quota = record.on_nodes, record.flavor, record.quota
    installed, usable = amounts.installed or ZERO, amounts.usable or ZERO
    outside, stranded = amounts.outside_queues or ZERO, amounts.stranded or ZERO
    shown_quota = min(quota or ZERO, installed * _MAX_QUOTA_RATIO) if installed else quota or ZERO
    scale = max(shown_quota, installed, amounts.requested or ZERO) or Decimal(1)

    def bar(**parts: Decimal) -> list[tuple[str, str]]:
        return [(style, f"{100 * part / scale:.1f}") for style, part in parts.items() if part > 0]

    def say(part: Decimal | None, words: str) -> str:
        return f"{format_number(resource, part)} {words}" if part and part > 0 else ""

    backed = shown_quota if amounts.installed is None or facts.dispatches else installed
    excess = quota - installed if quota and backed < shown_quota else None
    quota_bar = bar(total=min(shown_quota, backed), promised=shown_quota - backed)
    above = say(excess, "more than the nodes have")
    steps = [Step("Quota", quota, quota_bar, say(record.allocated, "allocated"), above)]
    if _has_busy(row):
        steps.append(_busy_step(row, bar))
    if amounts.installed is None:
        return steps
    on_nodes = f"on {pluralize(facts.nodes or 0, 'node')}"
    faulty = say(unhealthy, f"more {'is' if unhealthy == 1 else 'are'} unhealthy")
    lost = say(installed - usable, "more on nodes that take no new pods")
    in_queues, free = (amounts.requested or ZERO) - outside, amounts.free or ZERO
    starved = say(stranded, "stranded: their nodes lack cpu or memory")
    pod = dict(amounts.largest_pod or {})
    largest, is_bound = pod.pop(resource, amounts.largest_free), amounts.is_upper_bound
    beside = format_amounts({name: amount for name, amount in pod.items() if amount and largest})
    with_them = f"with up to {join_all(beside)}" if beside else ""
    mean_node = usable / (facts.usable_nodes or 1)
    is_spread = is_gpu(resource) and largest and largest < mean_node <= free - stranded
    return [
        *steps,
        Step("Installed", installed, bar(total=installed), on_nodes, faulty),
        Step("Usable", usable, bar(total=usable, fault=installed - usable), "", lost),
        Step(
            "Requested",
            amounts.requested,
            bar(own=in_queues, outside=outside),
            "on all its nodes, usable or not" if lost else "",
        ),
        Step(
            "Outside queues",
            amounts.outside_queues,
            bar(outside=outside),
            "requested by pods that belong to no workload",
        ),
        Step(
            "Free",
            amounts.free,
            bar(free=free - stranded, stranded=stranded),
            "",
            starved,
            is_bound,
        ),
        Step(
            "Largest pod",
            largest,
            bar(free=largest or ZERO),
            with_them,
            "fragmented" if is_spread else "",
            is_bound,
        ),
    ]


def _interest(row: Capacity) -> tuple[bool, ...]:
    """Rank a flavor's rows. A GPU with quota comes first, and cpu before any other device."""
    record, resource = row.record, row.resource
    has_quota = bool(record.quota) or (record.quota is None and bool(record.on_nodes.installed))
    is_used_device = counts_devices(resource) and bool(record.allocated)
    return has_quota, is_gpu(resource), is_used_device, resource == "cpu"


def _cards(
    access: Access, cluster: Cluster, rows: Sequence[Capacity], resource: str
) -> list[FlavorCard]:
    """Make a card for each flavor. Those with a quota of GPUs come first."""
    by_flavor: defaultdict[tuple[str, str], list[Capacity]] = defaultdict(list)
    for row in sorted(
        rows, key=lambda row: (not is_gpu(row.resource), devices_first(row.resource))
    ):
        by_flavor[row.scheduler, row.flavor].append(row)
    visible = access.flavors().filter(cluster=cluster)
    flavors = {(flavor.scheduler, flavor.name): flavor for flavor in visible}
    cards = []
    for key, own_rows in sorted(by_flavor.items()):
        main = max(own_rows, key=lambda row: (row.resource == resource, _interest(row)))
        cards.append(FlavorCard(own_rows, main, flavors.get(key)))

    def rank(card: FlavorCard) -> tuple[bool, bool]:
        has_gpu_quota = any(is_gpu(row.resource) and row.record.quota for row in card.rows)
        return not has_gpu_quota, not card.record.node_labels

    return sorted(cards, key=rank)


def _draw_cards(cards: Sequence[FlavorCard], group: str) -> list[str]:
    """Give the cards their nodes. Return all the labels by which those could be grouped."""
    drawn: dict[tuple[str, ...], str] = {}
    all_choices: dict[str, None] = {}
    bars = 0
    for card in cards:
        row, installation = card.main, card.main.installation
        if row.record.on_nodes.installed is None:
            continue
        state = cached_shared_state(installation)
        flavor = with_facts(card.record, row.record.flavor)
        nodes: Sequence[NodeInfo] = nodes_of(flavor, state.nodes)
        assigned = capacity.nodes_with_assignments(installation) if flavor.topology else None
        knows_use = state.nodes.knows_pods or assigned is not None
        subject = MapSubject(
            row.cluster.name, flavor, row.resource, knows_use, assigned is not None
        )
        card.nodes_url = subject.list_url()
        card.unhealthy = sum(
            (node.record.unhealthy.get(row.resource, ZERO) for node in nodes), ZERO
        )
        picture = row.resource, str(row.record.flavor.usable_nodes), *(node.name for node in nodes)
        card.same_nodes_as = "" if flavor.topology or not nodes else drawn.get(picture, "")
        card.is_folded = bool(bars) and bars + len(nodes) > _MAX_BARS
        if card.same_nodes_as or card.is_folded:
            continue
        if assigned is not None:
            nodes = [assigned[node.name] for node in nodes]
        levels = flavor.topology_levels
        choices = grouping_choices(nodes, levels)
        all_choices |= dict.fromkeys(choices)
        # A label that the flavor selects by has one value, and so tells its nodes nothing apart.
        useful = [key for key in choices if key not in flavor.node_labels or key in levels]
        card.node_map = draw_nodes(subject, nodes, levels, [group] if group in choices else useful)
        drawn[picture] = row.flavor
        bars += len(nodes) - card.node_map.without_resource
    return list(all_choices)


@base.historical_page
def capacity_page(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = base.selected_cluster(request, access)
    if cluster is None:
        return base.render_page(request, "errors/no_cluster.html", [], {})
    rows = list(access.capacity().filter(cluster=cluster))
    only = request.GET.get("flavor", "")
    shown = [row for row in rows if only in ("", row.flavor)]
    capacity.attach_sharers(access, shown)
    attach_busy_to_capacity(shown)
    has_gpus = any(is_measurable(row.resource) for row in shown)
    cards = _cards(access, cluster, shown, request.GET.get("resource", ""))
    page = base.paginate(request, cards, _FLAVORS_PER_PAGE)
    groupings = (
        _draw_cards(list(page), request.GET.get("group", "")) if access.sees_all(cluster) else []
    )
    charted = [row for card in cards for row in (card.main, *card.rows)]
    context = {
        "cluster": cluster,
        "page": page,
        "only": only,
        "resources": sorted({row.resource for row in shown}, key=devices_first),
        "groupings": groupings,
        # Since nodes have been kept, each poll or load has left some state of the pods.
        "is_of_earlier_release": cluster.polled_at
        and cluster.shared_kind_state(POD) == KindState(),
        "has_nodes": any(row.record.flavor.nodes is not None for row in rows),
        "all_dispatch": bool(rows) and all(row.record.flavor.only_dispatches for row in rows),
        "nodes_are_read": any(map(knows_nodes, cluster.installations)),
        "lacks_pods": any(_lacks_pods(row) for row in shown),
        "has_bounds": any(row.record.on_nodes.is_upper_bound for row in shown),
        "why_unknown": _why_unknown(cluster),
        "why_busy_is_unknown": why_outdated(access, cluster) if has_gpus else "",
        "suggests_prometheus": has_gpus
        and access.may_act(cluster)
        and not (cluster.is_dump or collection_of(cluster)),
        **capacity_chart_context(request, charted),
    }
    return base.render_page(request, "capacity.html", [cluster], context)


def _why_unknown(cluster: Cluster) -> str:
    why = next(map(why_unknown, cluster.installations), "")
    if why and cluster.is_dump:
        why += " Polls read pods where the chart's value `readPods` is true."
    return why


def _lacks_pods(row: Capacity) -> bool:
    return row.record.on_nodes.installed is not None and row.record.on_nodes.requested is None


class NodeRow(NamedTuple):
    node: Node
    uses: list[NodeUse | None]  # These are of its main device, its cpu and its memory.
    is_out_of_service: bool


def _node_uses(node: Node) -> list[NodeUse]:
    """Return the use of each resource that a node has some of, with GPUs and devices first."""
    record = node.record
    names = [
        name for name, amount in record.allocatable.items() if amount or name in record.unhealthy
    ]
    names.sort(
        key=lambda name: (
            not is_gpu(name),
            not counts_devices(name),
            name not in ("cpu", "memory"),
            name,
        )
    )
    return [NodeUse.of(record, node.info, name) for name in names]


@base.historical_page
def node_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = base.requested_clusters(request, access)
    filters = NodeFilters(request.GET, access.nodes().order_by("cluster", "name"))
    if not filters.is_valid():
        raise BadParameters(filters.errors)
    page = base.paginate(request, filters.qs)
    capacity.attach_flavors(page)
    rows = []
    for node in page:
        uses = {use.resource: use for use in _node_uses(node)}
        device = next((use for name, use in uses.items() if counts_devices(name)), None)
        is_out_of_service = any(map(marks_a_fault, node.record.repelling_taints))
        rows.append(NodeRow(node, [device, uses.get("cpu"), uses.get("memory")], is_out_of_service))
    context = {
        "page": page,
        "rows": rows,
        "states": [state.value for state in NodeState],
        "has_flavors": any(node.flavors for node in page),
    }
    return base.render_page(request, "nodes.html", clusters, context)


def _why_closed(access: Access, node: Node) -> str:
    """Say why a node takes the new pods of none of its flavors, or return an empty string."""
    reasons = set()
    for row in access.capacity().filter(cluster=node.cluster, flavor__in=["", *node.flavors]):
        flavor = cached_shared_state(row.installation).flavors.get(row.flavor, NO_FLAVOR)
        if not row.record.flavor.only_dispatches:
            reasons.add(why_closed(node.record, with_facts(flavor, row.record.flavor)))
    return min(reasons, default="")


@base.historical_page
def node_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    node = get_object_or_404(access.nodes(), **route_filter(parts))
    capacity.attach_flavors([node])
    capacity.attach_pods(access, node)
    context = {
        "node": node,
        "cluster": node.cluster,
        "uses": _node_uses(node),
        "closed_by": _why_closed(access, node),
        "why_unknown": _why_unknown(node.cluster),
        "flavors": [(name, capacity_url(node.cluster.name, name)) for name in node.flavors],
        "labels": sorted((node.record.labels or {}).items()),
    }
    return base.render_page(request, "node.html", [node.cluster], context)
