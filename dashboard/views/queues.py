"""Shows the clusters, the cascade (one cluster's tree of queues), queues, flavors and changes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.safestring import SafeString

from dashboard.domain.gpu_use import is_measurable
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.history.series import flavor_resource_id
from dashboard.domain.quantity import ZERO, format_amount, format_number
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.domain.stats import QuotaRow, WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES, HOLDING_STATES, UNSTARTED_STATES
from dashboard.models import Installation, Queue, Workload, past
from dashboard.queries import findings
from dashboard.queries.access import Access
from dashboard.queries.audit import recent_actions, scheduled_windows, temporary_changes
from dashboard.queries.capacity import attach_node_limits
from dashboard.queries.filters import ChangeFilters
from dashboard.queries.gpu_use.collection import shows_busy, why_outdated
from dashboard.queries.history.changes import attach_actions, change_feed, recent_changes
from dashboard.queries.queues import cascade, first_workloads, overview, quotas
from dashboard.queries.routes import capacity_url, object_url, route_filter
from dashboard.queries.stalls import visible_stalls
from dashboard.queries.times import BadParameters
from dashboard.queries.workloads import attention
from dashboard.schedulers.base import Table
from dashboard.schedulers.words import Term
from dashboard.views import base
from dashboard.views.actions.buttons import Shortcut, resume_shortcuts, toolbar
from dashboard.views.charts import chart_context
from dashboard.views.quotas import (
    CapacityBar,
    capacity_bar,
    choose_quota_row,
    quota_choices,
    with_node_limit,
)
from dashboard.views.tags import amount, busy_gpus

_BUSY = Term("Busy", "Its allocated GPUs times their utilization")
_LIMITS = ("borrowing_limit", "lending_limit", "capability")
_LOCAL_QUEUE_COLUMNS = ("allocated", "available", "maximum", "demand")


@dataclass
class TreeRow:
    """Holds a row of the cascade: a queue, a namespace, a workload, or a link to more rows."""

    depth: int
    id: str = ""
    queue: Queue | None = None
    counts: WorkloadCounts | None = None
    is_open: bool = False
    fold: str = ""  # The link that collapses or expands the row.
    link: str = ""
    namespace: str = ""  # If given, the row is that namespace's part of the queue.
    bar: CapacityBar | None = None
    workload: Workload | None = None
    more: str = ""  # The text of a row that links to more rows.
    mark: findings.SeverityCounts | None = None  # The queue's open findings.


def tree_rows(
    request: HttpRequest, access: Access, installation: Installation, top: Queue | None = None
) -> list[TreeRow]:
    """Return the rows of the whole tree, or of the part below `top`, as the URL expands it."""
    query, quota_id = request.GET, request.GET.get("quota", "")
    opened, shut, in_full = (_row_ids(query, name) for name in ("open", "shut", "all"))
    tree_state = cascade.TreeState(opened, shut, in_full, query.get("search", ""))
    bars: dict[QueueKey | None, CapacityBar | None] = {}
    if top:
        bars[top.key] = _queue_bar(top, quota_id, None)
    rows = []
    for row in cascade.read_cascade(access, installation, tree_state, top):
        match row:
            case cascade.QueueRow(depth, row_id, queue, can_open, is_open):
                is_local = queue.level == Level.LOCAL_QUEUE
                parent_bar = bars.get(queue.record.parent_key) if is_local else None
                bar = bars[queue.key] = _queue_bar(queue, quota_id, parent_bar)
                fold = _folding_link(query, row_id, is_open) if can_open else ""
                counts = queue.stats.counts
                rows.append(TreeRow(depth, row_id, queue, counts, is_open, fold, bar=bar))
            case cascade.NamespaceRow(depth, row_id, queue, namespace, counts, is_open, allocated):
                fold = _folding_link(query, row_id, is_open)
                link = workloads_link(installation, namespace=namespace, cluster_queue=queue.name)
                bar = _namespace_bar(allocated, bars.get(queue.key))
                rows.append(
                    TreeRow(depth, row_id, queue, counts, is_open, fold, link, namespace, bar)
                )
            case cascade.WorkloadRow(depth, workload):
                rows.append(TreeRow(depth, workload=workload))
            case cascade.MoreWorkloads(depth, hidden, place):
                link = workloads_link(installation, *COUNTED_STATES, **place._asdict())
                rows.append(TreeRow(depth, link=link, more=f"{hidden:,} more in the workload list"))
            case cascade.MoreQueues(depth, hidden, under):
                link = _link_with_row(query, under, "all")
                rows.append(TreeRow(depth, link=link, more=f"Show {hidden:,} more"))
    queues = [(row, row.queue) for row in rows if row.queue and not row.namespace]
    finding_counts = findings.severity_counts(access, [queue for _, queue in queues])
    attach_node_limits(access, [queue for _, queue in queues if not queue.namespace])
    for tree_row, queue in queues:
        if tree_row.bar and not queue.namespace:
            tree_row.bar = with_node_limit(tree_row.bar, queue)
        tree_row.mark = finding_counts[queue]
    return rows


def workloads_link(installation: Installation, *states: str, **where: str) -> str:
    cluster = installation.cluster
    scheduler = {"scheduler": installation.adapter.name} if len(cluster.schedulers) > 1 else {}
    query = {"cluster": cluster.name, **scheduler, **where, "state": states}
    return reverse("workloads", query={name: value for name, value in query.items() if value})


def _queue_bar(queue: Queue, chosen_id: str, parent_bar: CapacityBar | None) -> CapacityBar | None:
    """Return a queue's bar. A local queue uses the resource and the scale of its parent's."""
    quota_id = flavor_resource_id(parent_bar.row) if parent_bar else chosen_id
    row = choose_quota_row(queue.quotas, quota_id)
    scale = parent_bar.scale if parent_bar else None
    if not row:
        return None
    bar = capacity_bar(row, scale, queue.quotas)
    # A share that follows the pods' requests looks full, even while the cluster has room.
    if queue.stats.pods and row.available and row.allocated and row.allocated == row.nominal:
        bar.notes.append(("also", f"{format_number(row.resource, row.available)} available"))
    if row.allocated and row.busy is not None:
        busy = format_number(row.resource, round(row.busy, 1))
        if row.measured == row.allocated:
            bar.notes.append(("also", f"{busy} busy"))
        elif busy != "0":
            bar.notes.append(("also", f"at least {busy} busy"))
    return bar


def _namespace_bar(
    allocated: Mapping[str, Decimal] | None, queue_bar: CapacityBar | None
) -> CapacityBar | None:
    """Return the bar of a namespace's part of a queue, with that queue's resource and scale."""
    if allocated is None or queue_bar is None:
        return None
    resource = queue_bar.row.resource
    return capacity_bar(QuotaRow(None, resource, allocated.get(resource, ZERO)), queue_bar.scale)


def _row_ids(query: QueryDict, name: str) -> frozenset[str]:
    return frozenset(filter(None, query.get(name, "").split(".")))


def _folding_link(query: QueryDict, row_id: str, is_open: bool) -> str:
    if is_open:
        return _link_with_row(query, row_id, add_to="shut", take_from="open")
    return _link_with_row(query, row_id, add_to="open", take_from="shut")


def _link_with_row(query: QueryDict, row_id: str, add_to: str, take_from: str | None = None) -> str:
    """Return this page's query with the row's id added to one parameter and taken from another."""
    fields: dict[str, Any] = query.dict()
    fields[add_to] = ".".join(sorted(_row_ids(query, add_to) | {row_id}))
    if take_from:
        fields[take_from] = ".".join(sorted(_row_ids(query, take_from) - {row_id}))
    return "?" + urlencode({name: value for name, value in fields.items() if value})


@base.historical_page
def cluster_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = access.visible_clusters
    if not clusters:
        return base.render_page(request, "errors/no_cluster.html", [], {})
    rows = []
    for cluster, summaries in overview.summarise_clusters(access, clusters).items():
        schedulers = []
        for summary in summaries:
            bar = summary.tightest and capacity_bar(summary.tightest.row)
            open_findings = findings.count_open_findings(access, summary.installation)
            schedulers.append((summary, bar, open_findings))
        row = {"cluster": cluster, "parts": schedulers, "sees_all": access.sees_all(cluster)}
        health = {"error": access.poll_error(cluster), "warnings": access.poll_warnings(cluster)}
        stalls = visible_stalls(access, cluster)
        is_stalled = any(shown.stall.is_certain for shown in stalls)
        rows.append(row | health | {"stalls": stalls, "is_stalled": is_stalled})
    # Each row shows its own cluster's health, so the header needs the clusters only for the past.
    header_clusters = clusters if past.shown() else []
    return base.render_page(request, "clusters.html", header_clusters, {"rows": rows})


class CascadeSection(NamedTuple):
    """Holds the part of the cascade page for one scheduler."""

    installation: Installation
    totals: WorkloadCounts
    attention: overview.Attention
    tree: list[TreeRow]
    workloads_link: str
    # Each is a queue that needs attention, its shortcuts, and whether it is being shrunk.
    stopped: list[tuple[Queue, list[Shortcut], bool]]

    @property
    def links(self) -> dict[str, str]:
        return {state: workloads_link(self.installation, state) for state in WorkloadCounts._fields}

    @property
    def has_nominal(self) -> bool:
        return any(row.bar and row.bar.row.nominal is not None for row in self.tree)


@base.historical_page
def cascade_page(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = base.selected_cluster(request, access)
    if cluster is None:
        return base.render_page(request, "errors/no_cluster.html", [], {})
    sections = [_section(request, access, installation) for installation in cluster.installations]
    queues = (row.queue for section in sections for row in section.tree if row.queue)
    sources = (source for section in sections for source in section.installation.adapter.sources)
    limits = {"unready": attention.UNREADY_AFTER, "evictions": attention.MANY_EVICTIONS}
    context = {
        "cluster": cluster,
        "sections": sections,
        "has_flavors": any(source.table == Table.FLAVORS for source in sources),
        "limits": {"wait": attention.long_wait(), **limits},
        "tree_quotas": quota_choices(quota for queue in queues for quota in queue.quotas),
    }
    is_cacheable = not any(section.attention.has_unconfirmed for section in sections)
    return base.render_page(request, "cascade.html", [cluster], context, is_cacheable=is_cacheable)


def _section(request: HttpRequest, access: Access, installation: Installation) -> CascadeSection:
    """Read one scheduler's workload counts, tree of queues, and queues that need attention."""
    problems = overview.needs_attention(access, installation)
    temporary = temporary_changes(access, problems.queues)
    stopped = [
        (queue, resume_shortcuts(access, queue, temporary), temporary.of(queue).is_shrinking)
        for queue in problems.queues
    ]
    counts = overview.count_workloads(access, installation)
    tree = tree_rows(request, access, installation)
    link = workloads_link(installation)
    return CascadeSection(installation, counts, problems, tree, link, stopped)


@base.historical_page
def change_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = base.requested_clusters(request, access)
    filters = ChangeFilters(request.GET, change_feed(access))
    if not filters.is_valid():
        raise BadParameters(filters.errors)
    page = base.paginate(request, filters.qs)
    attach_actions(access, page)
    is_narrowed = any(map(request.GET.get, ("search", "topic", "name", "from", "to")))
    context = {"page": page, "topics": list(SettingTopic), "is_narrowed": is_narrowed}
    return base.render_page(request, "changes.html", clusters, context)


@base.historical_page
def queue_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **route_filter(parts))
    quotas.attach_quotas([queue])
    attach_node_limits(access, [queue])
    parents = cascade.ancestors(access, queue)
    context = {
        "queue": queue,
        "words": queue.adapter.words,
        "ancestors": parents,
        "quota": _quota_table(access, queue),
        "temporary": temporary_changes(access, [queue, *parents]),
        "windows": scheduled_windows([queue, *parents]),
        "audit": recent_actions(access, [queue, *parents]),
        "changes": recent_changes(access, queue),
        "own_findings": findings.object_findings(access, queue, parents),
        "shares": quotas.fair_shares_in(access, queue),
        "differences": _count_mismatches(queue),
        "toolbar": toolbar(access, queue),
        "takes_jobs": queue.level == queue.adapter.named_levels[0],
        **chart_context(request, queue, queue.quotas),
    }
    if shares := context["shares"]:
        context["sharers"] = shares.members if request.GET.get("shares") else shares.at_the_ends
    link = partial(workloads_link, queue.installation, **first_workloads.workload_filter(queue))
    causes = context["causes"] = []
    for tally in attention.waiting_by_cause(access, queue):
        url = link(cause=tally.cause, blocked=str(tally.is_blocked).lower())
        causes.append((tally, "" if queue.level == Level.COHORT else url))
    if queue.level != Level.LOCAL_QUEUE:
        context["tree"] = tree_rows(request, access, queue.installation, queue)
    if queue.level != Level.COHORT:
        links = {state: link(state) for state in WorkloadCounts._fields}
        context |= first_workloads.read_first_workloads(access, queue)._asdict()
        context["links"] = links | {
            "holding": link(*HOLDING_STATES),
            "waiting": link(*UNSTARTED_STATES, ordering="position"),
        }
    may_hold_misplaced_jobs = queue.level == Level.COHORT and queue.is_named_by_jobs
    if queue.state == QueueState.CLOSING or may_hold_misplaced_jobs:
        context["occupants"] = first_workloads.closing_blockers(access, queue)
        context["all_occupants"] = link(occupies_queue="true")
    return base.render_page(request, "queue.html", [queue.cluster], context)


class QuotaCell(NamedTuple):
    title: str
    text: str
    style: str


class QuotaTableRow(NamedTuple):
    bar: CapacityBar
    flavor_url: str | None
    cells: list[QuotaCell]


class QuotaTable(NamedTuple):
    columns: list[Term]
    rows: list[QuotaTableRow]
    has_flavors: bool
    has_nominal: bool
    has_busy: bool
    busy_notes: list[str]


def _quota_table(access: Access, queue: Queue) -> QuotaTable:
    has_gpus = any(is_measurable(row.resource) for row in queue.quotas)
    has_busy = has_gpus and shows_busy(queue.cluster)
    columns = {}
    for field, term in queue.adapter.words.quota_columns.items():
        if queue.level != Level.LOCAL_QUEUE or field in _LOCAL_QUEUE_COLUMNS:
            columns[field] = term
        if field == "allocated" and has_busy:
            columns["busy"] = _BUSY
    names = {row.flavor for row in queue.quotas if row.flavor}
    flavors = access.flavors().filter(**queue.installation.columns, name__in=names)
    urls: dict[str | None, str] = {flavor.name: object_url(flavor) for flavor in flavors}
    rows = []
    for row in queue.quotas:
        cells = [_cell(row, field, term) for field, term in columns.items()]
        rows.append(QuotaTableRow(capacity_bar(row), urls.get(row.flavor), cells))
    has_nominal = any(row.nominal is not None for row in queue.quotas)
    notes = _busy_notes(access, queue) if has_busy else []
    return QuotaTable(list(columns.values()), rows, bool(names), has_nominal, has_busy, notes)


def _busy_notes(access: Access, queue: Queue) -> list[str]:
    """Say why the queue's busy GPUs are unknown, or are only a lower bound."""
    if why := why_outdated(access, queue.cluster):
        return [f"How many GPUs are busy is unknown. {why}"]
    notes = []
    for row in queue.quotas:
        measured = row.measured or ZERO
        if is_measurable(row.resource) and row.allocated and measured < row.allocated:
            held = " on ".join(
                filter(None, (format_amount(row.resource, row.allocated), row.flavor))
            )
            known = format_number(row.resource, measured) if measured else "none"
            notes.append(f"Of the allocated {held}, utilization is measured for {known}.")
    return notes


def _cell(row: QuotaRow, field: str, term: Term) -> QuotaCell:
    """Format one field of a quota row. Demand is highlighted if it exceeds what is available."""
    if field == "busy":
        text = busy_gpus(row, row.allocated)
        return QuotaCell(term.title, text, "" if text else "blank")
    value = getattr(row, field)
    text = amount(value, row.resource)
    if field in _LIMITS and not value:
        text = SafeString('<span class="zero">no limit</span>') if value is None else "0"
    is_short = row.demand is not None and row.available is not None and row.demand > row.available
    styles = {"available": "headline", "demand": "waits" if is_short else ""}
    return QuotaCell(term.title, text, styles.get(field, ""))


def _count_mismatches(queue: Queue) -> list[tuple[str, int]]:
    """Return the states for which the queue's status reports another count than we find."""
    status, words = queue.record.reported, queue.adapter.words
    mismatches = []
    for state, counted in queue.stats.counts._asdict().items():
        reported = getattr(status, state)
        if counted is not None and reported is not None and counted != reported:
            mismatches.append((words.state(state).lower(), reported))
    return mismatches


@base.historical_page
def flavor_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = base.requested_clusters(request, access)
    flavors = access.flavors().filter(cluster__in=clusters).order_by("cluster", "name")
    page = base.paginate(request, flavors)
    quotas.attach_users(access, list(page))
    marks, rows = findings.severity_counts(access, list(page)), []
    for flavor in page:
        tightest = choose_quota_row(quotas.flavor_totals(flavor), "")
        queue_counts = Counter(queue.noun for queue in flavor.used_by).items()
        rows.append((flavor, tightest and capacity_bar(tightest), queue_counts, marks[flavor]))
    are_unread = any(
        source.table == Table.FLAVORS and source.kind in installation.unread_kinds
        for cluster in clusters
        for installation in cluster.installations
        for source in installation.adapter.sources
    )
    context = {"page": page, "rows": rows, "are_unread": are_unread}
    return base.render_page(request, "flavors.html", clusters, context)


@base.historical_page
def flavor_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **route_filter(parts))
    quotas.attach_users(access, [flavor])
    totals = quotas.flavor_totals(flavor)
    charts = chart_context(request, flavor, totals)
    queues = sorted(flavor.used_by, key=lambda queue: queue.level == Level.COHORT)
    page = base.paginate(request, queues)
    quotas.attach_quotas(list(page))
    marks, rows = findings.severity_counts(access, list(page)), []
    for queue in page:
        row = choose_quota_row(queue.quotas, charts["chart_quota"])
        bar = capacity_bar(row) if row else None
        rows.append((queue, quotas.flavor_usage(flavor, queue), bar, marks[queue]))
    context = {
        "flavor": flavor,
        "own_findings": findings.object_findings(access, flavor),
        "totals": [capacity_bar(row) for row in totals],
        "capacity_url": capacity_url(flavor.cluster.name, flavor.name),
        "page": page,
        "users": rows,
        **charts,
    }
    return base.render_page(request, "flavor.html", [flavor.cluster], context)
