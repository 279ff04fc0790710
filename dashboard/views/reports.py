"""Shows the usage, waits and outcomes reports of one cluster."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from dashboard.domain.quantity import is_gpu
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.reports import base as reports
from dashboard.queries.reports.base import Grouping, Report, ReportPeriod, Split
from dashboard.queries.reports.outcomes import outcome_report
from dashboard.queries.reports.usage import UsageRow, UsageTables, usage_report
from dashboard.queries.reports.waits import wait_report
from dashboard.queries.times import BadParameters
from dashboard.views.base import page, render_page, selected_cluster

REPORTS: dict[str, Callable[[Sequence[ReportPeriod]], Report[Any]]] = {
    "usage": usage_report,
    "waits": wait_report,
    "outcomes": outcome_report,
}
_BY_LABEL = "label:"  # With a key after it, one choice of the form sets both `group` and `label`.
_SPLITS = {
    Split.NONE: "Nothing",
    Split.PRIORITY: "Priority",
    Split.SIZE: "Size",
    Split.BOTH: "Priority and size",
}


class UsageBar(NamedTuple):
    parts: list[tuple[str, str]]  # These are like the parts of a `CapacityBar`.
    tick: str | None


class UsageTable(NamedTuple):
    total: UsageRow
    lines: list[tuple[UsageRow, UsageBar]]
    csv_link: str = ""  # Only the table with all GPUs of one resource has this link.


@page
def report_page(request: HttpRequest, access: Access, name: str = "usage") -> HttpResponse:
    cluster = selected_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    query = request.GET.copy()
    query["cluster"], query["by"] = cluster.name, query.get("by") or Split.NONE
    if (group := request.GET.get("group", "")).startswith(_BY_LABEL):
        query["group"], query["label"] = Grouping.LABEL, group.removeprefix(_BY_LABEL)
    params = {key: query[key] for key in reports.ReportParameters().fields if query.get(key)}
    context: dict[str, Any] = {
        "name": name,
        "cluster": cluster,
        "asked": params,
        "tabs": {report: reverse(f"report-{report}", query=params) for report in REPORTS},
        "periods": {period: period.replace("-", " ").capitalize() for period in reports.PERIODS},
        "groupings": _groupings(cluster, query.get("group")),
        "splits": _SPLITS,
        "label": params.get("label") if params.get("group", "label") == Grouping.LABEL else "",
    }
    try:
        question = reports.resolve_request(reports.ReportParameters(params).read(), [cluster])
    except BadParameters as error:
        context["problems"] = error.problems
        return render_page(request, "reports/report.html", [cluster], context, 400)
    frame = ReportPeriod(access, cluster, question)
    usage = UsageTables([frame]) if name == "usage" else None
    report = usage.report(question.adds_flavors) if usage else REPORTS[name]([frame])
    is_label = question.grouping == Grouping.LABEL
    context |= {
        "report": report,
        "frame": frame,
        "group_title": question.label if is_label else context["groupings"][question.grouping],
        "label_keys": [key for key in frame.label_keys if key != context["label"]],
        "tables": _usage_tables(usage, report, params) if usage else [],
        "json_link": reverse(f"api:{name}", query=params),
        "csv_link": reverse(f"api:{name}", query=params | {"format": "csv"}),
        "names_scheduler": len({row.scheduler for row in report.totals}) > 1,
    }
    return render_page(request, "reports/report.html", [cluster], context)


def _groupings(cluster: Cluster, requested: str | None) -> dict[str, str]:
    """Return the title of each grouping that the cluster's schedulers have or the URL names."""
    levels = [installation.adapter.words.levels for installation in cluster.installations]
    titles = {}
    for grouping in Grouping.COHORT, Grouping.CLUSTER_QUEUE, Grouping.LOCAL_QUEUE:
        title = " / ".join(nouns[grouping] for nouns in levels if nouns.get(grouping))
        if title or grouping in (requested, Grouping.CLUSTER_QUEUE):
            titles[grouping.value] = (title or grouping.replace("-", " ")).capitalize()
    return titles | {Grouping.NAMESPACE: "Namespace", Grouping.SUBMITTER: "Submitter"}


def _usage_tables(
    usage: UsageTables, report: Report[UsageRow], params: dict[str, Any]
) -> list[UsageTable]:
    """Return a table for each flavor and resource. GPUs also get one for all flavors together."""
    tables = []
    for (scheduler, resource), group in groupby(report.totals, _table_key):
        totals = list(group)
        rows = [row for row in report.rows if _table_key(row) == (scheduler, resource)]
        by_flavor = []
        for total in totals:
            flavor_rows = [row for row in rows if row.flavor == total.flavor]
            by_flavor.append(_usage_table(total, flavor_rows))
        if is_gpu(resource):
            if len(totals) > 1:
                summed, key = usage.report(adds_flavors=True), (scheduler, resource)
                (total,) = (row for row in summed.totals if _table_key(row) == key)
                its_rows = [row for row in summed.rows if _table_key(row) == key]
                by_flavor.insert(0, _usage_table(total, its_rows))
            query = params | {"resource": resource, "flavors": "together", "format": "csv"}
            by_flavor[0] = by_flavor[0]._replace(csv_link=reverse("api:usage", query=query))
        tables += by_flavor
    return tables


def _table_key(row: UsageRow) -> tuple[str, str]:
    return row.scheduler, row.resource


def _usage_table(total: UsageRow, rows: list[UsageRow]) -> UsageTable:
    """Give each row a bar of its own and borrowed use, with a tick at its quota, in percent."""
    scale = max(max(row.sums.used, row.sums.quota) for row in rows) or 1
    lines = []
    for row in rows:
        sums = row.sums
        parts = {"own": sums.used - sums.borrowed, "borrowed": sums.borrowed}
        widths = [(style, f"{100 * part / scale:.1f}") for style, part in parts.items() if part > 0]
        has_tick = sums.quota and not (row.used_other_queues and sums.used)
        tick = f"{100 * sums.quota / scale:.1f}" if has_tick else None
        lines.append((row, UsageBar(widths, tick)))
    return UsageTable(total, lines)
