"""The workload list, and a workload's page."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.core.paginator import Paginator
from django.db.models import Count, F, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect

from dashboard.domain.queues import Level
from dashboard.domain.workloads import WorkloadState
from dashboard.models import Workload
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.filters import WorkloadFilters
from dashboard.queries.lineage import ancestors
from dashboard.queries.misplaced import with_no_queue
from dashboard.queries.quotas import attach_quotas
from dashboard.queries.work import pauses
from dashboard.schedulers import SCHEDULERS
from dashboard.schedulers.protocol import Scheduler
from dashboard.views.charts import chart_context
from dashboard.views.frame import asked_clusters, page, render_page
from dashboard.views.tree import workloads_link

PAGE_SIZE = 50
_NEWEST_FIRST = "-created_at"
_COLUMNS = {
    "job_name": "Job",
    "state": "State",
    "namespace": "Namespace / local queue",
    "cluster_queue": "Cluster queue",
    "priority": "Priority",
    "": "Requests",
    "created_at": "Submitted",
}


class Chip(NamedTuple):
    label: str
    link: str
    is_on: bool = True
    size: int = 0
    state: str = ""


class Column(NamedTuple):
    field: str
    title: str
    link: str
    sorted: str  # As `aria-sort` says it.


class Step(NamedTuple):
    name: str
    at: datetime
    after: timedelta | None


@page
def workload_list(request: HttpRequest, access: Access) -> HttpResponse:
    query = request.GET.copy()
    query["ordering"] = ordering = query.get("ordering") or _NEWEST_FIRST
    filters = WorkloadFilters(query, access.workloads())
    is_valid = filters.is_valid()
    rows = filters.qs if is_valid else Workload.objects.none().order_by("pk")
    clusters = asked_clusters(request, access)
    names = {name for cluster in clusters for name in cluster.schedulers}
    schedulers = [
        SCHEDULERS[name] for name in sorted(names) if query.get("scheduler") in (None, "", name)
    ]
    titles = _titles(schedulers)
    chips = _state_chips(request.GET, access.workloads(), schedulers)
    paginator = Paginator(rows, PAGE_SIZE)
    # The chips have counted already, and a search is a scan.
    counted = [chip for chip in chips if chip.is_on] or chips
    paginator.count = sum(chip.size for chip in counted) if is_valid else 0
    context = {
        "page": paginator.get_page(query.get("page")),
        "any_namespace": _link(query, namespace=[], local_queue=[]),
        "any_cluster_queue": _link(query, cluster_queue=[]),
        "errors": filters.errors,
        "state_chips": chips,
        "is_known": not clusters
        or any(each.knows_workloads for cluster in clusters for each in cluster.installations),
        "filter_chips": _filter_chips(request.GET, titles["cluster_queue"]),
        "columns": _columns(request.GET, ordering, titles),
        "names_cluster": len(clusters) > 1,
    }
    return render_page(
        request, "workloads.html", clusters, context, status=200 if is_valid else 400
    )


@page
def workload_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    workload = get_object_or_404(access.workloads(), **lookup(parts))
    above = ancestors(access, workload)
    direct_levels = workload.rules.direct_levels
    levels = direct_levels or (Level.CLUSTER_QUEUE,)
    local = next((each for each in above if each.level == Level.LOCAL_QUEUE), None)
    queue = next(
        (each for each in above if each.level in levels and each.name == workload.cluster_queue),
        None,
    )
    named = queue if direct_levels else local
    context: dict[str, Any] = {
        "workload": workload,
        "ancestors": above,
        "words": workload.rules.words,
        "local_queue": local,
        "cluster_queue": queue,
        "named_queue": named,
        "queue_noun": workload.rules.words.levels[Level.CLUSTER_QUEUE],
        "pauses": pauses(access, above),
        "steps": _steps(workload),
        "lacks_queue": not named
        and access.workloads()
        .filter(with_no_queue([workload.installation]), pk=workload.pk)
        .exists(),
    }
    if queue and direct_levels:
        context["namespace_link"] = workloads_link(
            workload.installation, namespace=workload.namespace, cluster_queue=queue.name
        )
    if queue:
        attach_quotas([queue])
        held, asked = (
            {(each.flavor, each.resource) for each in workload.held},
            workload.claim.requests,
        )
        its_own = [
            row for row in queue.quotas if (row.slot in held if held else row.resource in asked)
        ]
        context |= chart_context(request, queue, its_own or queue.quotas)
    return render_page(request, "workload.html", [workload.cluster], context)


@page
def job_page(request: HttpRequest, access: Access, namespace: str, name: str) -> HttpResponse:
    """Leads to the job's newest workload."""
    workloads = access.workloads().filter(namespace=namespace, job_name=name)
    newest = workloads.order_by(F("created_at").desc(nulls_last=True), "-pk").first()
    if newest is None:
        raise Http404
    return redirect(address(newest))


def _steps(workload: Workload) -> list[Step]:
    times = {
        "Submitted": workload.created_at,
        "Quota reserved": workload.reserved_at,
        workload.rules.words.state(WorkloadState.ADMITTED): workload.admitted_at,
        "Finished": workload.finished_at,
        "Found deleted": workload.deleted_at,
    }
    steps: list[Step] = []
    for name, at in times.items():
        if at:
            steps.append(Step(name, at, at - steps[-1].at if steps else None))
    return steps


def _link(query: QueryDict, **changes: list[str]) -> str:
    return "?" + _changed(query, **changes).urlencode()


def _changed(query: QueryDict, **changes: list[str]) -> QueryDict:
    """Any change leads back to the first page."""
    changed = query.copy()
    for name, values in {**changes, "page": []}.items():
        changed.setlist(name, values)
    return changed


def _state_chips(
    query: QueryDict, workloads: QuerySet[Workload], schedulers: list[Scheduler]
) -> list[Chip]:
    chosen = set(query.getlist("state"))
    others = WorkloadFilters(_changed(query, state=[], ordering=[]), workloads).qs
    sizes = dict(others.values_list("state").annotate(size=Count("*")))
    return [
        Chip(
            " / ".join(dict.fromkeys(each.words.state(state) for each in schedulers))
            or state.capitalize(),
            _link(query, state=sorted(chosen ^ {state})),
            state in chosen,
            sizes.get(state, 0),
            state,
        )
        for state in WorkloadState
    ]


def _filter_chips(query: QueryDict, queue_title: str) -> list[Chip]:
    labels = {"cluster_queue": queue_title, "in_cohort": "misplaced"}
    return [
        Chip(
            f"{labels.get(name, name.replace('_', ' '))}: {query[name]}", _link(query, **{name: []})
        )
        for name in WorkloadFilters.base_filters
        if query.get(name) and name not in ("state", "search", "ordering")
    ]


def _titles(schedulers: list[Scheduler]) -> dict[str, str]:
    if schedulers and all(each.direct_levels for each in schedulers):
        noun = schedulers[0].words.levels[Level.CLUSTER_QUEUE]
        return _COLUMNS | {"namespace": "Namespace", "cluster_queue": noun.capitalize()}
    return _COLUMNS


def _columns(query: QueryDict, ordering: str, titles: dict[str, str]) -> list[Column]:
    return [
        Column(
            field,
            title,
            _link(query, ordering=[f"-{field}" if ordering == field else field]) if field else "",
            {field: "ascending", f"-{field}": "descending"}.get(ordering, ""),
        )
        for field, title in titles.items()
    ]
