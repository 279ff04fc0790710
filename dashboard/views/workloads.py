"""Shows the list of workloads, with its filters and sortable columns."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.core.paginator import Page, Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, QueryDict

from dashboard.domain.workloads import WorkloadState
from dashboard.queries.access import Access
from dashboard.queries.filters import WorkloadFilters
from dashboard.queries.queues.first_workloads import whole_workloads
from dashboard.queries.workloads.pending_queues import attach_lines, for_page, listed
from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.views.frame import asked_clusters, historical_page, render_page

PAGE_SIZE = 50
_FEW_MATCHES = 2000  # Up to this many search matches are fetched by key, which saves a second scan.
_NEWEST_FIRST = "-created_at"
_COLUMNS = {
    "job_name": "Job",
    "state": "State",
    "position": "Place",
    "namespace": "Namespace / local queue",
    "cluster_queue": "Cluster queue",
    "priority": "Priority",
    "": "Requests",
    "created_at": "Submitted",
}


class FilterChip(NamedTuple):
    label: str
    link: str
    is_on: bool = True
    size: int = 0
    state: str = ""


class ListColumn(NamedTuple):
    field: str
    title: str
    link: str
    sorted: str  # The value of `aria-sort`.


@historical_page
def workload_list(request: HttpRequest, access: Access) -> HttpResponse:
    query = request.GET.copy()
    query["ordering"] = ordering = query.get("ordering") or _NEWEST_FIRST
    filters = WorkloadFilters(query, access.workloads())
    is_valid = filters.is_valid()
    rows = filters.qs
    clusters = asked_clusters(request, access)
    names = {name for cluster in clusters for name in cluster.schedulers}
    schedulers = [
        SCHEDULERS[name] for name in sorted(names) if query.get("scheduler") in (None, "", name)
    ]
    titles = _titles(schedulers)
    in_any_state = rows.order_by()
    if query.getlist("state"):
        any_state = _changed_query(query, state=[], ordering=[])
        in_any_state = WorkloadFilters(any_state, access.workloads()).qs
    if query.get("search"):
        matches = dict(in_any_state.values_list("pk", "state"))
        counts: Mapping[str, int] = Counter(matches.values())
        if len(matches) <= _FEW_MATCHES:
            rows = rows.filter(pk__in=listed(matches))
    else:
        counts = dict(in_any_state.values_list("state").annotate(size=Count("*")))
    chips = _state_chips(request.GET, counts, schedulers)
    # The chips have the counts already, and counting a search again would scan the table.
    counted = [chip for chip in chips if chip.is_on] or chips
    total = sum(chip.size for chip in counted) if is_valid else 0
    page: Page[Any] = Paginator(range(total), PAGE_SIZE).get_page(query.get("page"))
    if size := len(page):
        rows, start = for_page(rows, page.start_index() - 1, size)
        pks = rows.values_list("pk", flat=True)[start : start + size]
        page.object_list = whole_workloads(access, list(pks))
        attach_lines(page)
    installations = (installation for cluster in clusters for installation in cluster.installations)
    is_known = not clusters or any(installation.knows_workloads for installation in installations)
    context = {
        "page": page,
        "any_namespace": _link(query, namespace=[], local_queue=[]),
        "any_cluster_queue": _link(query, cluster_queue=[]),
        "problems": filters.errors,
        "state_chips": chips,
        "is_known": is_known,
        "filter_chips": _filter_chips(request.GET, titles["cluster_queue"], bool(clusters)),
        "columns": _columns(request.GET, ordering, titles),
        "names_cluster": len(clusters) > 1,
    }
    return render_page(request, "workloads.html", clusters, context, 200 if is_valid else 400)


def _link(query: QueryDict, **changes: list[str]) -> str:
    return "?" + _changed_query(query, **changes).urlencode()


def _changed_query(query: QueryDict, **changes: list[str]) -> QueryDict:
    """Return the query with these parameters changed, and back on the first page."""
    changed = query.copy()
    for name, values in {**changes, "page": []}.items():
        changed.setlist(name, values)
    return changed


def _state_chips(
    query: QueryDict, counts: Mapping[str, int], schedulers: list[Scheduler]
) -> list[FilterChip]:
    """Return a chip for each state, whose link turns the filter on that state on or off."""
    chosen, chips = set(query.getlist("state")), []
    for state in WorkloadState:
        titles = dict.fromkeys(scheduler.words.state(state) for scheduler in schedulers)
        label = " / ".join(titles) or state.capitalize()
        link = _link(query, state=sorted(chosen ^ {state}))
        chips.append(FilterChip(label, link, state in chosen, counts.get(state, 0), state))
    return chips


def _filter_chips(query: QueryDict, queue_title: str, has_cluster: bool) -> list[FilterChip]:
    """Return a chip for each other filter that is set, whose link removes the filter."""
    shown_elsewhere = {"state", "search", "ordering"}
    if has_cluster:
        shown_elsewhere.add("cluster")
    labels = {"cluster_queue": queue_title, "in_cohort": "misplaced"}
    return [
        FilterChip(
            f"{labels.get(name, name.replace('_', ' '))}: {query[name]}", _link(query, **{name: []})
        )
        for name in WorkloadFilters.base_filters
        if query.get(name) and name not in shown_elsewhere
    ]


def _titles(schedulers: list[Scheduler]) -> dict[str, str]:
    """Return the column titles, in the schedulers' own words if they all agree."""
    titles = [scheduler.words.list_columns for scheduler in schedulers]
    do_agree = titles and all(other == titles[0] for other in titles)
    return {**_COLUMNS, **titles[0]} if do_agree else _COLUMNS


def _columns(query: QueryDict, ordering: str, titles: dict[str, str]) -> list[ListColumn]:
    return [
        ListColumn(
            field,
            title,
            _link(query, ordering=[f"-{field}" if ordering == field else field]) if field else "",
            {field: "ascending", f"-{field}": "descending"}.get(ordering, ""),
        )
        for field, title in titles.items()
    ]
