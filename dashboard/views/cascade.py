"""Shows the overview of all clusters, and the cascade of one."""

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
from dashboard.queries.findings import Mark, marks, open_in
from dashboard.queries.queues.cascade import (
    Folding,
    MoreQueues,
    MoreWorkloads,
    NamespaceRow,
    QueueRow,
    WorkloadRow,
    cascade,
)
from dashboard.queries.queues.overview import Attention, attention, summaries, totals
from dashboard.queries.temporary import temporary_changes
from dashboard.queries.workloads.attention import MANY_EVICTIONS, UNREADY_AFTER, long_wait
from dashboard.schedulers.base import Table
from dashboard.views.actions.buttons import Shortcut, restarts
from dashboard.views.frame import one_cluster, page_in_time, render_page
from dashboard.views.quotas import Bar, bar_of, chosen_row, flavor_resource_choices


@dataclass
class TreeRow:
    depth: int
    id: str = ""
    queue: Queue | None = None
    counts: WorkloadCounts | None = None
    is_open: bool = False
    fold: str = ""  # The link that folds or unfolds it.
    link: str = ""
    namespace: str = ""  # If given, the row is that namespace's part of the queue.
    bar: Bar | None = None
    workload: Workload | None = None
    more: str = ""
    mark: Mark | None = None


def tree_rows(
    request: HttpRequest, access: Access, installation: Installation, top: Queue | None = None
) -> list[TreeRow]:
    query, chosen = request.GET, request.GET.get("quota", "")
    folding = Folding(
        _ids(query, "open"), _ids(query, "shut"), _ids(query, "all"), query.get("search", "")
    )
    bars: dict[QueueKey | None, Bar | None] = {top.key: _bar(top, chosen, None)} if top else {}
    rows = []
    for row in cascade(access, installation, folding, top):
        match row:
            case QueueRow(depth, row_id, queue, can_open, is_open):
                above = (
                    bars.get(queue.record.parent_key) if queue.level == Level.LOCAL_QUEUE else None
                )
                bar = bars[queue.key] = _bar(queue, chosen, above)
                fold = _folding_link(query, row_id, is_open) if can_open else ""
                rows.append(
                    TreeRow(depth, row_id, queue, queue.stats.counts, is_open, fold, bar=bar)
                )
            case NamespaceRow(depth, row_id, queue, namespace, counts, is_open):
                fold = _folding_link(query, row_id, is_open)
                link = workloads_link(installation, namespace=namespace, cluster_queue=queue.name)
                rows.append(TreeRow(depth, row_id, queue, counts, is_open, fold, link, namespace))
            case WorkloadRow(depth, workload):
                rows.append(TreeRow(depth, workload=workload))
            case MoreWorkloads(depth, hidden, place):
                link = workloads_link(installation, *COUNTED_STATES, **place._asdict())
                rows.append(TreeRow(depth, link=link, more=f"{hidden:,} more in the workload list"))
            case MoreQueues(depth, hidden, under):
                link = _with_id(query, under, "all")
                rows.append(TreeRow(depth, link=link, more=f"Show {hidden:,} more"))
    queues = [(row, row.queue) for row in rows if row.queue and not row.namespace]
    found = marks(access, [queue for _, queue in queues])
    for each, queue in queues:
        each.mark = found[queue]
    return rows


def workloads_link(installation: Installation, *states: str, **where: str) -> str:
    cluster = installation.cluster
    scheduler = {"scheduler": installation.adapter.name} if len(cluster.schedulers) > 1 else {}
    query = {"cluster": cluster.name, **scheduler, **where, "state": states}
    return reverse("workloads", query={name: value for name, value in query.items() if value})


def _bar(queue: Queue, chosen: str, above: Bar | None) -> Bar | None:
    row = chosen_row(queue.quotas, flavor_resource_id(above.row) if above else chosen)
    return bar_of(row, above.scale if above else None, queue.quotas) if row else None


def _ids(query: QueryDict, name: str) -> frozenset[str]:
    return frozenset(filter(None, query.get(name, "").split(".")))


def _folding_link(query: QueryDict, row_id: str, is_open: bool) -> str:
    return _with_id(query, row_id, *(("shut", "open") if is_open else ("open", "shut")))


def _with_id(query: QueryDict, row_id: str, add_to: str, take_from: str | None = None) -> str:
    changed = {add_to: _ids(query, add_to) | {row_id}}
    if take_from:
        changed[take_from] = _ids(query, take_from) - {row_id}
    fields: dict[str, Any] = query.dict() | {
        name: ".".join(sorted(ids)) for name, ids in changed.items()
    }
    return "?" + urlencode({name: value for name, value in fields.items() if value})


@page_in_time
def overview(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = access.visible_clusters
    if not clusters:
        return render_page(request, "errors/no_cluster.html", [], {})
    lines = [
        {
            "cluster": cluster,
            "error": access.poll_error(cluster),
            "warnings": access.poll_warnings(cluster),
            "sees_all": access.sees_all(cluster),
            "parts": [
                (
                    each,
                    each.tightest and bar_of(each.tightest.row),
                    open_in(access, each.installation),
                )
                for each in parts
            ],
        }
        for cluster, parts in summaries(access, clusters).items()
    ]
    # Each line tells its own health.
    return render_page(request, "clusters.html", clusters if past.shown() else [], {"lines": lines})


class CascadeSection(NamedTuple):
    installation: Installation
    totals: WorkloadCounts
    attention: Attention
    tree: list[TreeRow]
    workloads_link: str
    stopped: list[tuple[Queue, list[Shortcut], bool]]  # The queues that need attention.

    @property
    def links(self) -> dict[str, str]:
        return {state: workloads_link(self.installation, state) for state in WorkloadCounts._fields}

    @property
    def has_nominal(self) -> bool:
        return any(row.bar and row.bar.row.nominal is not None for row in self.tree)


@page_in_time
def cascade_page(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = one_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    sections = [_section(request, access, each) for each in cluster.installations]
    queues = (row.queue for section in sections for row in section.tree if row.queue)
    context = {
        "cluster": cluster,
        "sees_all": access.sees_all(cluster),
        "sections": sections,
        "has_flavors": any(
            source.table == Table.FLAVORS
            for each in cluster.installations
            for source in each.adapter.sources
        ),
        "limits": {"wait": long_wait(), "unready": UNREADY_AFTER, "evictions": MANY_EVICTIONS},
        "tree_quotas": flavor_resource_choices(quota for queue in queues for quota in queue.quotas),
    }
    lasts = not any(section.attention.has_unconfirmed for section in sections)
    return render_page(request, "cascade.html", [cluster], context, lasts=lasts)


def _section(request: HttpRequest, access: Access, installation: Installation) -> CascadeSection:
    needs = attention(access, installation)
    temporary = temporary_changes(access, needs.queues)
    return CascadeSection(
        installation,
        totals(access, installation),
        needs,
        tree_rows(request, access, installation),
        workloads_link(installation),
        [
            (queue, restarts(access, queue, temporary), temporary.of(queue).is_shrinking)
            for queue in needs.queues
        ],
    )
