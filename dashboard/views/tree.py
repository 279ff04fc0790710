"""The cascade's rows for a template, with what is folded kept in the URL."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, QueryDict
from django.urls import reverse
from django.utils.http import urlencode

from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Cluster, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.cascade import Folding, MoreRow, QueueRow, WorkloadRow, cascade
from dashboard.queries.work import workload_filter
from dashboard.views.bars import Bar, bar_of, chosen_row, slot_choices, slot_id


@dataclass
class TreeRow:
    depth: int
    queue: Queue | None = None
    workload: Workload | None = None
    bar: Bar | None = None
    is_open: bool = False
    link: str = ""  # Folds or unfolds it; for a row of what is left out, leads to that.
    more: str = ""


def tree_context(
    request: HttpRequest, access: Access, cluster: Cluster, top: Queue | None = None
) -> dict[str, Any]:
    query, chosen = request.GET, request.GET.get("quota", "")
    folding = Folding(
        _ids(query, "open"), _ids(query, "shut"), _ids(query, "all"), query.get("search", "")
    )
    bars: dict[QueueKey | None, Bar | None] = {top.key: _bar(top, chosen, None)} if top else {}
    rows = []
    for row in cascade(access, cluster, folding, top):
        match row:
            case QueueRow(depth, queue, can_open, is_open):
                above = (
                    bars.get(queue.record.parent_key) if queue.level == Level.LOCAL_QUEUE else None
                )
                bars[queue.key] = _bar(queue, chosen, above)
                add_to, take_from = ("shut", "open") if is_open else ("open", "shut")
                link = _with_id(query, queue.pk, add_to, take_from) if can_open else ""
                rows.append(TreeRow(depth, queue, bar=bars[queue.key], is_open=is_open, link=link))
            case WorkloadRow(depth, workload):
                rows.append(TreeRow(depth, workload=workload))
            case MoreRow(depth, hidden, Queue(level=Level.LOCAL_QUEUE) as queue):
                link = workloads_link(queue, *COUNTED_STATES)
                rows.append(TreeRow(depth, link=link, more=f"{hidden:,} more in the workload list"))
            case MoreRow(depth, hidden, queue):
                link = _with_id(query, queue.pk if queue else 0, "all")
                rows.append(TreeRow(depth, link=link, more=f"Show {hidden:,} more"))
    choices = slot_choices(quota for row in rows if row.queue for quota in row.queue.quotas)
    return {"tree": rows, "tree_quotas": choices}


def workloads_link(queue: Queue, *states: str) -> str:
    where = workload_filter(queue)
    return reverse("workloads", query={"cluster": queue.cluster.name, **where, "state": states})


def _bar(queue: Queue, chosen: str, above: Bar | None) -> Bar | None:
    row = chosen_row(queue.quotas, slot_id(above.row) if above else chosen)
    return bar_of(row, above.scale if above else None, queue.quotas) if row else None


def _ids(query: QueryDict, name: str) -> frozenset[int]:
    return frozenset(
        int(part) for part in query.get(name, "").split(".") if part.isdecimal() and len(part) < 19
    )


def _with_id(query: QueryDict, pk: int, add_to: str, take_from: str | None = None) -> str:
    changed = {add_to: _ids(query, add_to) | {pk}}
    if take_from:
        changed[take_from] = _ids(query, take_from) - {pk}
    fields: dict[str, Any] = query.dict() | {
        name: ".".join(map(str, sorted(ids))) for name, ids in changed.items()
    }
    return "?" + urlencode({name: value for name, value in fields.items() if value})
