"""Shows the list of workloads, a workload's page and live panel, and the page of a job."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.conf import settings
from django.core.paginator import Page, Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from dashboard.actions.catalog.queues import SetQuota
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stats import QuotaRow
from dashboard.domain.workloads import WorkloadState
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.audit import recent_actions, temporary_changes
from dashboard.queries.capacity import nodes_of_workload
from dashboard.queries.filters import MAX_SEARCH_LENGTH, WorkloadFilters
from dashboard.queries.findings import object_findings
from dashboard.queries.gpu_use import utilization
from dashboard.queries.lookups.jobs import find_job
from dashboard.queries.lookups.panel import live_panel
from dashboard.queries.queues.cascade import ancestors
from dashboard.queries.queues.first_workloads import load_workloads
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.routes import object_url, route_filter
from dashboard.queries.runs.rows import repeated_runs
from dashboard.queries.workloads import explanations, pending_queues
from dashboard.queries.workloads.explanations import Explanation
from dashboard.queries.workloads.holdings import attach_holdings
from dashboard.queries.workloads.worker_explanations import (
    disconnection_warning,
    explain_with_workers,
)
from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.views.actions.buttons import resume_shortcuts, shortcuts, toolbar
from dashboard.views.base import get_access, historical_page, render_page, requested_clusters
from dashboard.views.charts import chart_context
from dashboard.views.fit import fit_link, smaller_link
from dashboard.views.queues import workloads_link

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
    """Show one page of the filtered workloads, with a count for each state."""
    query = request.GET.copy()
    query["ordering"] = ordering = query.get("ordering") or _NEWEST_FIRST
    filters = WorkloadFilters(query, access)
    is_valid = filters.is_valid()
    matching = filters.qs
    clusters = requested_clusters(request, access)
    installed = {name for cluster in clusters for name in cluster.schedulers}
    requested = query.get("scheduler")
    schedulers = [SCHEDULERS[name] for name in sorted(installed) if requested in (None, "", name)]
    # The columns have the schedulers' own titles if those all agree.
    wordings = [scheduler.words.list_columns for scheduler in schedulers]
    do_agree = wordings and all(other == wordings[0] for other in wordings)
    titles = {**_COLUMNS, **wordings[0]} if do_agree else _COLUMNS
    # Each state's chip counts the workloads that match all the other filters.
    in_any_state = matching.order_by()
    if query.getlist("state"):
        any_state = _changed_query(query, state=[], ordering=[])
        in_any_state = WorkloadFilters(any_state, access).qs.order_by()
    if query.get("search"):
        matches = dict(in_any_state.values_list("pk", "state"))
        counts: Mapping[str, int] = Counter(matches.values())
        if len(matches) <= _FEW_MATCHES:
            matching = matching.filter(pk__in=pending_queues.sql_list(matches))
    else:
        counts = dict(in_any_state.values_list("state").annotate(size=Count("*")))
    chips = _state_chips(request.GET, counts, schedulers)
    # The chips have the counts already, and counting a search again would scan the table.
    counted = [chip for chip in chips if chip.is_on] or chips
    total = sum(chip.size for chip in counted) if is_valid else 0
    page: Page[Any] = Paginator(range(total), PAGE_SIZE).get_page(query.get("page"))
    if size := len(page):
        matching, start = pending_queues.page_with_positions(matching, page.start_index() - 1, size)
        pks = matching.values_list("pk", flat=True)[start : start + size]
        page.object_list = load_workloads(access, list(pks))
        pending_queues.attach_causes_and_positions(page)
        access.links.attach(page)
        utilization.attach_gpu_readings(list(page))
    installations = (installation for cluster in clusters for installation in cluster.installations)
    is_known = not clusters or any(installation.knows_workloads for installation in installations)
    has_submitters = any(workload.submitter for workload in page.object_list) if size else False
    if has_submitters:
        titles = {**titles, "submitter": "Submitter"}
    shows_mine = is_valid and filters.form.cleaned_data["mine"] is True
    context = {
        "page": page,
        "has_submitters": has_submitters,
        "my_jobs_chip": _my_jobs_chip(request.GET, shows_mine),
        "own_names": filters.own_names.names if shows_mine else [],
        "submitter_key": next(iter(settings.SUBMITTER_KEYS), ""),
        "any_submitter": changed_link(query, submitter=[], mine=[]),
        "any_namespace": changed_link(query, namespace=[], local_queue=[]),
        "any_cluster_queue": changed_link(query, cluster_queue=[]),
        "problems": filters.errors,
        "state_chips": chips,
        "is_known": is_known,
        "filter_chips": _filter_chips(
            request.GET, titles["cluster_queue"], bool(clusters), shows_mine
        ),
        "columns": _columns(request.GET, ordering, titles),
    }
    return render_page(request, "workloads.html", clusters, context, 200 if is_valid else 400)


def changed_link(query: QueryDict, **changes: list[str]) -> str:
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
        link = changed_link(query, state=sorted(chosen ^ {state}))
        chips.append(FilterChip(label, link, state in chosen, counts.get(state, 0), state))
    return chips


def _my_jobs_chip(query: QueryDict, is_on: bool) -> FilterChip | None:
    """Return the chip that turns the filter `mine` on or off, unless no submitters are read."""
    if is_on:
        return FilterChip("My jobs", changed_link(query, mine=[]))
    link = changed_link(query, mine=["true"], submitter=[])
    return FilterChip("My jobs", link, is_on=False) if settings.SUBMITTER_KEYS else None


def _filter_chips(
    query: QueryDict, queue_title: str, has_cluster: bool, shows_mine: bool
) -> list[FilterChip]:
    """Return a chip for each other filter that is set, whose link removes the filter."""
    shown_elsewhere = {"state", "search", "ordering"}
    if has_cluster:
        shown_elsewhere.add("cluster")
    if shows_mine:
        shown_elsewhere.add("mine")
    labels = {"cluster_queue": queue_title, "in_cohort": "misplaced"}
    chips = []
    for name in WorkloadFilters.base_filters:
        if query.get(name) and name not in shown_elsewhere:
            label = labels.get(name, name.replace("_", " "))
            chips.append(FilterChip(f"{label}: {query[name]}", changed_link(query, **{name: []})))
    return chips


def _columns(query: QueryDict, ordering: str, titles: dict[str, str]) -> list[ListColumn]:
    """Return the columns. A click sorts by one, and a second click reverses the order."""
    columns = []
    for field, title in titles.items():
        link = (
            changed_link(query, ordering=[f"-{field}" if ordering == field else field])
            if field
            else ""
        )
        direction = {field: "ascending", f"-{field}": "descending"}.get(ordering, "")
        columns.append(ListColumn(field, title, link, direction))
    return columns


# This is not a `page`, whose transaction would stay open while the cluster answers.
@require_safe
@never_cache
def live_panel_page(request: HttpRequest, **parts: str) -> HttpResponse:
    access = get_access(request)
    workload = get_object_or_404(access.workloads(), **route_filter(parts))
    context = {"workload": workload, "panel": live_panel(access, workload)}
    if "HX-Request" in request.headers:
        return render(request, "parts/live/panel.html", context)
    return render_page(request, "live.html", [workload.cluster], context)


# This is not a `page`, whose transaction would stay open while the clusters answer.
@require_safe
@never_cache
def job_page(request: HttpRequest, namespace: str, name: str) -> HttpResponse:
    result = find_job(get_access(request), namespace, name, request.GET.get("cluster", ""))
    if result.workload:
        return redirect(object_url(result.workload))
    if job := result.unqueued:
        return render_page(request, "job.html", [job.cluster], {"job": job, "asked": name})
    context = {"unasked": result.unasked, "asked": name}
    return render_page(request, "errors/no_job.html", [], context, status=404)


@require_safe
def redirect_to_job(request: HttpRequest) -> HttpResponse:
    """Redirect an outside form to a job's page. The name may be like `job.batch/train`."""
    typed = (request.GET.get(field, "").replace("\x00", "") for field in ("namespace", "name"))
    namespace, name = (text.rpartition("/")[2].strip()[:MAX_SEARCH_LENGTH] for text in typed)
    if not (namespace and name):
        return redirect("search")
    return redirect("job", namespace.lower(), name.lower())


@historical_page
def workload_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    """Show a workload, its queues and timeline and, if it waits, the cause and the remedies."""
    workload = get_object_or_404(access.workloads(), **route_filter(parts))
    attach_holdings([workload])
    parents = ancestors(access, workload)
    # This is the queue that the job's spec names.
    named_queue = next((queue for queue in reversed(parents) if queue.is_named_by_jobs), None)
    local_queue = next((queue for queue in parents if queue.namespace), None)
    levels = Level.CLUSTER_QUEUE, *workload.adapter.named_levels
    queue_keys = [QueueKey(level, workload.cluster_queue) for level in levels]
    queue = next((queue for queue in parents if queue.key in queue_keys), None)
    temporary = temporary_changes(access, parents)
    context: dict[str, Any] = {
        "workload": workload,
        "ancestors": parents,
        "words": workload.adapter.words,
        "local_queue": local_queue,
        "cluster_queue": queue,
        "named_queue": named_queue,
        "queue_noun": workload.adapter.words.levels[Level.CLUSTER_QUEUE],
        "holds": temporary.holds,
        "toolbar": toolbar(access, workload),
        "audit": recent_actions(access, workload),
        "message": explanations.scheduler_message(access, workload),
        "stages": explanations.timeline(access, workload),
        "disconnection": disconnection_warning(workload),
        "on_nodes": nodes_of_workload(access, workload),
        "runs": repeated_runs(access, workload),
    }
    if explanation := explain_with_workers(access, workload):
        if copy := workload.explained_by:
            context["message"] = explanations.scheduler_message(access, copy)
        context["message"] = explanation.pod_message or context["message"]
        # More of the manager's quota would not help a job that waits on a worker.
        is_quota_in_vain = explanation.lacks_nodes and not explanation.autoscaler
        available_here = None if copy or is_quota_in_vain else explanation.available_now
        # Resuming a queue that is being shrunk can get jobs evicted, so that is not offered.
        context["is_shrinking"] = temporary.is_shrinking
        if not (temporary.is_shrinking or explanation.due):
            buttons = context["shortcuts"] = []
            for parent in parents:
                buttons += resume_shortcuts(access, parent, temporary)
            if queue and (bottleneck := available_here):
                flavor_resource = f"{bottleneck.flavors[0] or ''}:{bottleneck.resource}"
                buttons += shortcuts(access, queue, SetQuota, quota=flavor_resource)
        context["explanation"] = explanation
        link = request.build_absolute_uri(object_url(workload))
        context["plain_text"] = explanations.as_plain_text(workload, explanation, link)
        is_admitted = workload.state == WorkloadState.ADMITTED
        if named_queue and named_queue.level != Level.COHORT and not (copy or is_admitted):
            context["room"] = explanation.available_now
            context["fit_link"] = fit_link(workload, named_queue, explanation)
            context["smaller_link"] = smaller_link(workload, named_queue, explanation)
    utilization.attach_gpu_readings([workload])
    context["why_unmeasured"] = utilization.why_unmeasured(access, workload)
    has_chart = utilization.has_gpu_series(workload)
    context["gpu_chart_url"] = object_url(workload, suffix="-charts") if has_chart else ""
    if named_queue and Level.COHORT in workload.adapter.named_levels:
        context["own_findings"] = object_findings(access, workload)
    if queue and queue.is_named_by_jobs:
        filters = {"namespace": workload.namespace, "cluster_queue": queue.name}
        context["namespace_link"] = workloads_link(workload.installation, **filters)
    if queue:
        attach_quotas([queue])
        relevant = _relevant_quotas(workload, explanation, queue)
        context |= chart_context(request, queue, relevant or queue.quotas)
    return render_page(request, "workload.html", [workload.cluster], context)


def _relevant_quotas(
    workload: Workload, explanation: Explanation | None, queue: Queue
) -> list[QuotaRow]:
    """Return the rows that the workload holds, or else those that it requests and could use."""
    if held := {(part.flavor, part.resource) for part in workload.held}:
        return [row for row in queue.quotas if row.flavor_resource in held]
    unsuitable = {fit.flavor for fit in explanation.fits if fit.ruled_out} if explanation else ()
    requests = workload.resources.requests
    requested = (row for row in queue.quotas if row.resource in requests)
    return [row for row in requested if row.flavor not in unsuitable]
