"""Shows the usage, waits and outcomes reports of one cluster, or of all added up."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from dashboard.domain.quantity import devices_first
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.reports import base as reports
from dashboard.queries.reports.base import Grouping, Report, ReportPeriod, Split
from dashboard.queries.reports.outcomes import outcome_report
from dashboard.queries.reports.run_links import RunLinks
from dashboard.queries.reports.usage import UsageTables
from dashboard.queries.reports.waits import wait_report
from dashboard.queries.runs.filters import PERIOD_PARAMETERS
from dashboard.queries.times import BadParameters
from dashboard.views.base import page, render_page, selected_cluster
from dashboard.views.usage_cells import cost_figure
from dashboard.views.usage_tables import usage_tables

_BY_LABEL = "label:"  # With a key after it, one choice of the form sets both `group` and `label`.
_OF_RUNS = ("cluster", *PERIOD_PARAMETERS)
_NOT_IN_FORM = ("cluster", "clusters", "totals")
_SPLITS = {
    Split.NONE: "Nothing",
    Split.PRIORITY: "Priority",
    Split.SIZE: "Size",
    Split.BOTH: "Priority and size",
}
_Context = dict[str, Any]


@page
def report_page(request: HttpRequest, access: Access, name: str = "usage") -> HttpResponse:
    cluster = selected_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    has_several = len(access.visible_clusters) > 1
    wants_all = request.GET.get("clusters") == "together" and not request.GET.get("cluster")
    is_alone = not (wants_all and has_several)
    clusters = [cluster] if is_alone else access.visible_clusters
    form = _form_parameters(request)
    params = ({"cluster": cluster.name} if is_alone else {"clusters": "together"}) | form
    context: _Context = {
        "name": name,
        "asked": params,
        "tabs": {report: reverse(f"report-{report}", query=params) for report in REPORTS},
        "periods": {period: period.replace("-", " ").capitalize() for period in reports.PERIODS},
        "groupings": _groupings(clusters, params.get("group")),
        "splits": _SPLITS,
        "label": params.get("label") if params.get("group", "label") == Grouping.LABEL else "",
        "runs_link": reverse("runs", query={key: params[key] for key in _OF_RUNS if key in params}),
        "all_clusters_link": "",
    }
    if has_several and is_alone:
        query = {"clusters": "together"} | form
        context["all_clusters_link"] = reverse(f"report-{name}", query=query)
    try:
        question = reports.resolve_request(reports.ReportParameters(params).read(), clusters)
    except BadParameters as error:
        context["problems"] = error.problems
        return render_page(request, "reports/report.html", clusters, context, 400)
    (periods,) = reports.report_periods(access, clusters, question, is_alone=is_alone)
    context |= REPORTS[name](periods, params)
    is_label = question.grouping == Grouping.LABEL
    label_keys = {key for period in periods for key in period.label_keys}
    resources = {resource for period in periods for resource in period.resources}
    context |= _describe_periods(periods) | {
        "question": question,
        "group_title": question.label if is_label else context["groupings"][question.grouping],
        "no_group": _no_group_title(name, question.grouping, clusters),
        "label_keys": sorted(label_keys - {context["label"]}),
        "resources": sorted(resources, key=devices_first),
        "json_link": reverse(f"api:{name}", query=params),
        "csv_link": reverse(f"api:{name}", query=params | {"format": "csv"}),
        "names_scheduler": len({row.scheduler for row in context["report"].totals}) > 1,
    }
    return render_page(request, "reports/report.html", clusters, context)


def _form_parameters(request: HttpRequest) -> dict[str, str]:
    """Return the report's parameters as the API takes them, except for the choice of clusters."""
    query = request.GET.dict()
    query["by"] = query.get("by") or Split.NONE
    if (group := query.get("group", "")).startswith(_BY_LABEL):
        query["group"], query["label"] = Grouping.LABEL, group.removeprefix(_BY_LABEL)
    names = [name for name in reports.ReportParameters().fields if name not in _NOT_IN_FORM]
    return {name: query[name] for name in names if query.get(name)}


def _groupings(clusters: Sequence[Cluster], requested: str | None) -> dict[str, str]:
    """Return the title of each grouping that the clusters' schedulers have or the URL names."""
    installations = (found for cluster in clusters for found in cluster.installations)
    levels = [installation.adapter.words.levels for installation in installations]
    titles = {}
    for grouping in Grouping.COHORT, Grouping.CLUSTER_QUEUE, Grouping.LOCAL_QUEUE:
        title = " / ".join(
            dict.fromkeys(nouns[grouping] for nouns in levels if nouns.get(grouping))
        )
        if title or grouping in (requested, Grouping.CLUSTER_QUEUE):
            titles[grouping.value] = (title or grouping.replace("-", " ")).capitalize()
    return titles | {Grouping.NAMESPACE: "Namespace", Grouping.SUBMITTER: "Submitter"}


def _no_group_title(name: str, grouping: Grouping, clusters: Sequence[Cluster]) -> str:
    is_unread = any(cluster.namespace for cluster in clusters)
    if is_unread and grouping in (Grouping.COHORT, Grouping.LABEL):
        return "Unknown"
    if grouping == Grouping.SUBMITTER:
        return "Unknown, and all quota" if name == "usage" else "Unknown"
    return "None, or shared" if name == "usage" and grouping != Grouping.COHORT else "None"


def _describe_periods(periods: Sequence[ReportPeriod]) -> _Context:
    """Return what the banner says. A note that holds for every cluster is given once."""
    first = periods[0]
    shared = [note for note in first.notes if all(note in period.notes for period in periods)]
    return {
        "start_text": first.say(min(period.start for period in periods)),
        "end_text": first.say(max(period.end for period in periods)),
        "observed": min(period.observed for period in periods),
        "shared_notes": shared,
        "periods_differ": len({(period.start, period.end) for period in periods}) > 1,
        "cluster_periods": [
            (period, [note for note in period.notes if note not in shared]) for period in periods
        ],
    }


def _run_links(periods: Sequence[ReportPeriod]) -> RunLinks:
    return RunLinks(periods, reverse("runs"))


def _with_links(links: RunLinks, rows: Iterable[Any], table: str) -> list[tuple[Any, str | None]]:
    return [(row, links.to(row, table)) for row in rows]


def _linked_tables(report: Report[Any]) -> _Context:
    links = _run_links(report.periods)
    return {
        "report": report,
        "rows": _with_links(links, report.rows, "results"),
        "totals": _with_links(links, report.totals, "totals"),
        "breakdowns": {
            table: _with_links(links, rows, table) for table, rows in report.breakdowns.items()
        },
    }


def _usage(periods: Sequence[ReportPeriod], params: dict[str, str]) -> _Context:
    def csv_link(resource: str) -> str:
        query = params | {"resource": resource, "flavors": "together", "format": "csv"}
        return reverse("api:usage", query=query)

    usage = UsageTables(periods)
    report, links = usage.report(periods[0].question.adds_flavors), _run_links(periods)
    costs, total_costs = usage.costs()
    return {
        "report": report,
        "tables": usage_tables(usage, report, links, csv_link),
        "costs": [(row, links.to(row, "costs"), cost_figure(row)) for row in costs],
        "total_costs": [(row, links.to(row, "totals"), cost_figure(row)) for row in total_costs],
    }


def _waits(periods: Sequence[ReportPeriod], _: dict[str, str]) -> _Context:
    report = wait_report(periods)
    return _linked_tables(report) | {"has_unmeasured": any(row.unmeasured for row in report.totals)}


def _outcomes(periods: Sequence[ReportPeriod], _: dict[str, str]) -> _Context:
    report = outcome_report(periods)
    return _linked_tables(report) | {
        "tells_preemptions": any(row.words.preemption for row in report.totals),
        "has_other_evictions": not all(row.has_only_preemptions for row in report.totals),
    }


REPORTS: dict[str, Callable[[Sequence[ReportPeriod], dict[str, str]], _Context]] = {
    "usage": _usage,
    "waits": _waits,
    "outcomes": _outcomes,
}
