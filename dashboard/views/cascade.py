"""Shows the overview of all clusters, and the cascade, which is one cluster's tree of queues."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import reverse
from django.utils.http import urlencode

from dashboard.domain.history.series import flavor_resource_id
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stats import WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Installation, Queue, Workload, past
from dashboard.queries.access import Access
from dashboard.queries.findings import SeverityCounts, count_open_findings, severity_counts
from dashboard.queries.queues import cascade, overview
from dashboard.queries.temporary import temporary_changes
from dashboard.queries.workloads.attention import MANY_EVICTIONS, UNREADY_AFTER, long_wait
from dashboard.schedulers.base import Table
from dashboard.views.actions.buttons import Shortcut, resume_shortcuts
from dashboard.views.base import historical_page, render_page, selected_cluster
from dashboard.views.quotas import CapacityBar, capacity_bar, choose_quota_row, quota_choices


@dataclass
class TreeRow:
    """A row of the cascade: a queue, a namespace, a workload, or a link to more rows."""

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
    mark: SeverityCounts | None = None  # The queue's open findings.


def tree_rows(
    request: HttpRequest, access: Access, installation: Installation, top: Queue | None = None
) -> list[TreeRow]:
    """Return the rows of the whole tree, or of the part below `top`, as the URL expands it."""
    query, chosen = request.GET, request.GET.get("quota", "")
    opened, shut, in_full = (_row_ids(query, name) for name in ("open", "shut", "all"))
    folding = cascade.TreeState(opened, shut, in_full, query.get("search", ""))
    bars: dict[QueueKey | None, CapacityBar | None] = {}
    if top:
        bars[top.key] = _queue_bar(top, chosen, None)
    rows = []
    for row in cascade.read_cascade(access, installation, folding, top):
        match row:
            case cascade.QueueRow(depth, row_id, queue, can_open, is_open):
                is_local = queue.level == Level.LOCAL_QUEUE
                parent_bar = bars.get(queue.record.parent_key) if is_local else None
                bar = bars[queue.key] = _queue_bar(queue, chosen, parent_bar)
                fold = _folding_link(query, row_id, is_open) if can_open else ""
                counts = queue.stats.counts
                rows.append(TreeRow(depth, row_id, queue, counts, is_open, fold, bar=bar))
            case cascade.NamespaceRow(depth, row_id, queue, namespace, counts, is_open):
                fold = _folding_link(query, row_id, is_open)
                link = workloads_link(installation, namespace=namespace, cluster_queue=queue.name)
                rows.append(TreeRow(depth, row_id, queue, counts, is_open, fold, link, namespace))
            case cascade.WorkloadRow(depth, workload):
                rows.append(TreeRow(depth, workload=workload))
            case cascade.MoreWorkloads(depth, hidden, place):
                link = workloads_link(installation, *COUNTED_STATES, **place._asdict())
                rows.append(TreeRow(depth, link=link, more=f"{hidden:,} more in the workload list"))
            case cascade.MoreQueues(depth, hidden, under):
                link = _link_with_row(query, under, "all")
                rows.append(TreeRow(depth, link=link, more=f"Show {hidden:,} more"))
    queues = [(row, row.queue) for row in rows if row.queue and not row.namespace]
    findings = severity_counts(access, [queue for _, queue in queues])
    for tree_row, queue in queues:
        tree_row.mark = findings[queue]
    return rows


def workloads_link(installation: Installation, *states: str, **where: str) -> str:
    cluster = installation.cluster
    scheduler = {"scheduler": installation.adapter.name} if len(cluster.schedulers) > 1 else {}
    query = {"cluster": cluster.name, **scheduler, **where, "state": states}
    return reverse("workloads", query={name: value for name, value in query.items() if value})


def _queue_bar(queue: Queue, chosen: str, parent_bar: CapacityBar | None) -> CapacityBar | None:
    """Return a queue's bar. A local queue uses the resource and the scale of its parent's."""
    quota_id = flavor_resource_id(parent_bar.row) if parent_bar else chosen
    row = choose_quota_row(queue.quotas, quota_id)
    scale = parent_bar.scale if parent_bar else None
    return capacity_bar(row, scale, queue.quotas) if row else None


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


@historical_page
def cluster_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = access.visible_clusters
    if not clusters:
        return render_page(request, "errors/no_cluster.html", [], {})
    rows = []
    for cluster, summaries in overview.summarise_clusters(access, clusters).items():
        parts = []
        for summary in summaries:
            bar = summary.tightest and capacity_bar(summary.tightest.row)
            parts.append((summary, bar, count_open_findings(access, summary.installation)))
        row = {"cluster": cluster, "parts": parts, "sees_all": access.sees_all(cluster)}
        health = {"error": access.poll_error(cluster), "warnings": access.poll_warnings(cluster)}
        rows.append(row | health)
    # Each row shows its own cluster's health, so the header needs the clusters only for the past.
    return render_page(request, "clusters.html", clusters if past.shown() else [], {"rows": rows})


class CascadeSection(NamedTuple):
    """The part of the cascade page for one scheduler."""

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


@historical_page
def cascade_page(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = selected_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    sections = [_section(request, access, installation) for installation in cluster.installations]
    queues = (row.queue for section in sections for row in section.tree if row.queue)
    sources = (source for section in sections for source in section.installation.adapter.sources)
    context = {
        "cluster": cluster,
        "sections": sections,
        "has_flavors": any(source.table == Table.FLAVORS for source in sources),
        "limits": {"wait": long_wait(), "unready": UNREADY_AFTER, "evictions": MANY_EVICTIONS},
        "tree_quotas": quota_choices(quota for queue in queues for quota in queue.quotas),
    }
    is_cacheable = not any(section.attention.has_unconfirmed for section in sections)
    return render_page(request, "cascade.html", [cluster], context, is_cacheable=is_cacheable)


def _section(request: HttpRequest, access: Access, installation: Installation) -> CascadeSection:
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
