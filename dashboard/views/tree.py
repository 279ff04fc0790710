"""The cascade's rows for a template, with what is folded kept in the URL."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, QueryDict
from django.urls import reverse
from django.utils.http import urlencode

from dashboard.domain.figures import WorkloadCounts
from dashboard.domain.history.series import flavor_resource_id
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Installation, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.findings import Mark, marks
from dashboard.queries.queues.cascade import (
    Folding,
    MoreQueues,
    MoreWorkloads,
    NamespaceRow,
    QueueRow,
    WorkloadRow,
    cascade,
)
from dashboard.views.bars import Bar, bar_of, chosen_row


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
