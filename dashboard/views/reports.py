"""The reports on one cluster."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from dashboard.domain.quantity import is_gpu
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.reports.base import (
    PERIODS,
    Frame,
    Grouping,
    Report,
    ReportParameters,
    Split,
    question_of,
)
from dashboard.queries.reports.outcomes import outcome_report
from dashboard.queries.reports.usage import UsageRow, over_flavors, usage_report
from dashboard.queries.reports.waits import wait_report
from dashboard.queries.times import BadParameters
from dashboard.views.frame import one_cluster, page, render_page

REPORTS: dict[str, Callable[[Frame], Report[Any]]] = {
    "usage": usage_report,
    "waits": wait_report,
    "outcomes": outcome_report,
}
_BY_LABEL = "label:"  # With a key after it, one choice of the form sets `group` and `label`.
_SPLITS = {
    Split.NONE: "Nothing",
    Split.PRIORITY: "Priority",
    Split.SIZE: "Size",
    Split.BOTH: "Priority and size",
}


class UsageBar(NamedTuple):
    parts: list[tuple[str, str]]  # As `Bar` has them.
    tick: str | None


class UsageTable(NamedTuple):
    total: UsageRow
    lines: list[tuple[UsageRow, UsageBar]]
    csv_link: str = ""  # Of a table that has all GPUs of a kind.


@page
def report_page(request: HttpRequest, access: Access, name: str = "usage") -> HttpResponse:
    cluster = one_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    query = request.GET.copy()
    query["cluster"], query["by"] = cluster.name, query.get("by") or Split.NONE
    if (group := request.GET.get("group", "")).startswith(_BY_LABEL):
        query["group"], query["label"] = Grouping.LABEL, group.removeprefix(_BY_LABEL)
    given = {key: query[key] for key in ReportParameters().fields if query.get(key)}
    context: dict[str, Any] = {
        "name": name,
        "cluster": cluster,
        "asked": given,
        "sees_all": access.sees_all(cluster),
        "tabs": {each: reverse(f"report-{each}", query=given) for each in REPORTS},
        "periods": {each: each.replace("-", " ").capitalize() for each in PERIODS},
        "groupings": _groupings(cluster, query.get("group")),
        "splits": _SPLITS,
        "label": given.get("label") if given.get("group", "label") == Grouping.LABEL else "",
    }
    try:
        question = question_of(ReportParameters(given).read(), [cluster])
    except BadParameters as error:
        context["problems"] = error.problems
        return render_page(request, "reports/report.html", [cluster], context, 400)
    frame = Frame(access, cluster, question)
    report = REPORTS[name](frame)
    is_label = question.grouping == Grouping.LABEL
    context |= {
        "report": report,
        "frame": frame,
        "group_title": question.label if is_label else context["groupings"][question.grouping],
        "label_keys": [each for each in frame.label_keys if each != context["label"]],
        "tables": _usage_tables(report, given) if name == "usage" else [],
        "json_link": reverse(f"api:{name}", query=given),
        "csv_link": reverse(f"api:{name}", query=given | {"format": "csv"}),
        "names_scheduler": len({row.scheduler for row in report.totals}) > 1,
    }
    return render_page(request, "reports/report.html", [cluster], context)


def _groupings(cluster: Cluster, asked: str | None) -> dict[str, str]:
    """Not a level that its schedulers lack, unless the address names it."""
    found = {}
    for grouping in Grouping.COHORT, Grouping.CLUSTER_QUEUE, Grouping.LOCAL_QUEUE:
        nouns = (each.adapter.words.levels.get(grouping, "") for each in cluster.installations)
        title = " / ".join(filter(None, nouns))
        if title or grouping in (asked, Grouping.CLUSTER_QUEUE):
            found[grouping.value] = (title or grouping.replace("-", " ")).capitalize()
    return found | {Grouping.NAMESPACE: "Namespace"}


def _usage_tables(report: Report[UsageRow], given: dict[str, Any]) -> list[UsageTable]:
    tables = []
    for (scheduler, resource), found in groupby(report.totals, _kind):
        totals = list(found)
        rows = [row for row in report.rows if _kind(row) == (scheduler, resource)]
        own = [_table(one, [row for row in rows if row.flavor == one.flavor]) for one in totals]
        if is_gpu(resource):
            if len(totals) > 1:
                own.insert(0, _table(over_flavors(totals)[0], over_flavors(rows)))
            query = given | {"resource": resource, "flavors": "together", "format": "csv"}
            own[0] = own[0]._replace(csv_link=reverse("api:usage", query=query))
        tables += own
    return tables


def _kind(row: UsageRow) -> tuple[str, str]:
    return row.scheduler, row.resource


def _table(total: UsageRow, rows: list[UsageRow]) -> UsageTable:
    scale = max(max(row.sums.used, row.sums.quota) for row in rows) or 1
    return UsageTable(total, [(row, _bar(row, scale)) for row in rows])


def _bar(row: UsageRow, scale: int) -> UsageBar:
    sums = row.sums
    parts = {"own": sums.used - sums.borrowed, "borrowed": sums.borrowed}
    return UsageBar(
        [(style, f"{100 * amount / scale:.1f}") for style, amount in parts.items() if amount > 0],
        f"{100 * sums.quota / scale:.1f}"
        if sums.quota and not (row.is_guest and sums.used)
        else None,
    )
