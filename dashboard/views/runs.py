"""Shows the list of runs."""

from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import reverse

from dashboard.domain.history.series import MICRO, from_epoch
from dashboard.models.spans import FOREVER
from dashboard.queries.access import Access
from dashboard.queries.reports.base import PERIODS
from dashboard.queries.runs.filters import PERIOD_PARAMETERS, RunFilters, RunList, Shown
from dashboard.queries.runs.rows import attach_workloads, load_runs
from dashboard.queries.submitters import OwnNames
from dashboard.queries.times import BadParameters
from dashboard.views.base import PAGE_SIZE, page, render_page, requested_clusters
from dashboard.views.workloads import FilterChip, ListColumn, changed_link

MAX_PAGE = 2000  # Later rows are reached by a period, a filter or the CSV.

_SHOWN = {
    Shown.RUNS: "With quota",
    Shown.ALL: "With or without quota",
    Shown.USAGE: "In the usage report",
    Shown.WAITS: "In the waits report",
    Shown.OUTCOMES: "In the outcomes report",
}
# Each is a title, and the order that a first click gives.
_COLUMNS = (
    ("Job", "job_name"),
    ("Namespace / queue", ""),
    ("Size", ""),
    ("Waited", "-wait_seconds"),
    ("Got quota", "-reserved_at"),
    ("Held for", ""),
    ("GPU-hours", "-gpu_hours"),
    ("Outcome", ""),
)
_CHIP_LABELS = {
    ("copies", "false"): "each MultiKueue job once",
    ("copies", "true"): "with MultiKueue's copies",
}
_IN_FORM = ("show", "search", *PERIOD_PARAMETERS)


@page
def run_list(request: HttpRequest, access: Access) -> HttpResponse:
    query, clusters = request.GET, requested_clusters(request, access)
    known = [name for name in (*RunFilters.base_filters, *PERIOD_PARAMETERS) if name in query]
    given = [(name, value) for name in known for value in query.getlist(name) if value]
    context: dict[str, Any] = {
        "periods": {period: period.replace("-", " ").capitalize() for period in PERIODS},
        "shown_titles": _SHOWN,
        "kept_parameters": [(name, value) for name, value in given if name not in _IN_FORM],
        "filter_chips": _filter_chips(query, given, has_cluster=bool(clusters)),
        "is_narrowed": any(name not in ("cluster", "tz", "ordering") for name, _ in given),
    }
    try:
        runs = RunList(query, access, newest_first=True)
    except BadParameters as error:
        context["problems"] = error.problems
        return render_page(request, "runs.html", clusters, context, 400)
    number = _page_number(query)
    start = (number - 1) * PAGE_SIZE
    ids = runs.ids(start, start + PAGE_SIZE + 1)  # To count all runs would take far longer.
    rows = load_runs(access, ids[:PAGE_SIZE], runs.period)
    attach_workloads(access, rows)
    if not query.get("ordering"):
        given.append(("ordering", runs.order[0]))
    context |= {
        "runs": rows,
        "first": start + 1,
        "last": start + len(rows),
        "previous_page": number - 1,
        "has_more": len(ids) > PAGE_SIZE,
        "next_page": number + 1 if len(ids) > PAGE_SIZE and number < MAX_PAGE else 0,
        "own_names": OwnNames(access).names if runs.asked["mine"] and not rows else [],
        "period_text": _period_text(runs),
        "has_nameless": runs.has_nameless(),
        "columns": _columns(query, runs.order[0]),
        "json_link": reverse("api:runs", query=given),
        "csv_link": reverse("api:runs", query=[*given, ("format", "csv")]),
    }
    # The hours of a run that goes on grow with every poll.
    return render_page(request, "runs.html", clusters, context, is_cacheable=False)


def _page_number(query: QueryDict) -> int:
    try:
        return min(MAX_PAGE, max(1, int(query.get("page", ""))))
    except ValueError:
        return 1


def _period_text(runs: RunList) -> str:
    def in_words(time: int) -> str:
        return f"{from_epoch(time // MICRO).astimezone(runs.zone):%Y-%m-%d %H:%M %Z}"

    start, end, _ = runs.period
    if end == FOREVER:
        return f"Since {in_words(start)}" if start else ""
    return f"{in_words(start)} to {in_words(end)}" if start else f"Before {in_words(end)}"


def _filter_chips(
    query: QueryDict, given: list[tuple[str, str]], *, has_cluster: bool
) -> list[FilterChip]:
    """Return a chip for each filter that the form does not show, whose link removes it."""
    chips = []
    for name, value in given:
        if name in (*_IN_FORM, "ordering") or (name == "cluster" and has_cluster):
            continue
        if (name, value) == ("mine", "true"):  # It has a chip that is always there.
            continue
        label = f"no {value}".replace("_", " ")
        if name != "without":
            # Volcano has only one kind of queue, and no word "cluster queue".
            title = "queue" if name == "cluster_queue" else name.replace("_", " ")
            label = _CHIP_LABELS.get((name, value), f"{title}: {value}")
        others = [other for other in query.getlist(name) if other != value]
        chips.append(FilterChip(label, changed_link(query, **{name: others})))
    return chips


def _columns(query: QueryDict, ordering: str) -> list[ListColumn]:
    """Return the columns. A click sorts by one, and a second click reverses the order."""
    columns = []
    for title, first_order in _COLUMNS:
        field = first_order.removeprefix("-")
        direction = {field: "ascending", f"-{field}": "descending"}.get(ordering, "")
        next_order = {"ascending": f"-{field}", "descending": field}.get(direction, first_order)
        link = changed_link(query, ordering=[next_order]) if field else ""
        columns.append(ListColumn(field, title, link, direction))
    return columns
