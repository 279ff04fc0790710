"""Shows a workload's page and its live panel, and finds the workload of a job."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from dashboard.actions.catalog.quota import SetQuota
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stats import QuotaRow
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.audit import recent_actions
from dashboard.queries.filters import MOST_SEARCH
from dashboard.queries.findings import findings_of
from dashboard.queries.lookups.jobs import find_job
from dashboard.queries.lookups.panel import live_panel
from dashboard.queries.queues.cascade import ancestors
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.temporary import TemporaryChanges, resumption, temporary_changes
from dashboard.queries.workloads.explanations import (
    Explanation,
    as_plain_text,
    explain,
    message_of,
    timeline,
)
from dashboard.views.actions.buttons import Shortcut, restarts, shortcuts, toolbar
from dashboard.views.cascade import workloads_link
from dashboard.views.charts.data import chart_context
from dashboard.views.fit import fit_link, smaller_link
from dashboard.views.frame import access_of, historical_page, render_page


# This is not a `page`, whose transaction would stay open while the cluster answers.
@require_safe
@never_cache
def panel(request: HttpRequest, **parts: str) -> HttpResponse:
    access = access_of(request)
    workload = get_object_or_404(access.workloads(), **lookup(parts))
    context = {"workload": workload, "panel": live_panel(access, workload)}
    if "HX-Request" in request.headers:
        return render(request, "parts/live/panel.html", context)
    return render_page(request, "live.html", [workload.cluster], context)


# This is not a `page`, whose transaction would stay open while the clusters answer.
@require_safe
@never_cache
def job_page(request: HttpRequest, namespace: str, name: str) -> HttpResponse:
    result = find_job(access_of(request), namespace, name, request.GET.get("cluster", ""))
    if result.workload:
        return redirect(address(result.workload))
    if job := result.unqueued:
        return render_page(request, "job.html", [job.cluster], {"job": job, "asked": name})
    context = {"unasked": result.unasked, "asked": name}
    return render_page(request, "errors/no_job.html", [], context, status=404)


@require_safe
def look_up(request: HttpRequest) -> HttpResponse:
    """Redirect an outside form to a job's page. The name may be like `job.batch/train`."""
    namespace, name = (
        request.GET.get(field, "").replace("\x00", "").rpartition("/")[2].strip()[:MOST_SEARCH]
        for field in ("namespace", "name")
    )
    if not (namespace and name):
        return redirect("search")
    return redirect("job", namespace.lower(), name.lower())


@historical_page
def workload_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    workload = get_object_or_404(access.workloads(), **lookup(parts))
    parents = ancestors(access, workload)
    named_queue = next((queue for queue in reversed(parents) if queue.is_named_by_jobs), None)
    local = next((queue for queue in parents if queue.namespace), None)
    levels = Level.CLUSTER_QUEUE, *workload.adapter.named_levels
    queue_keys = [QueueKey(level, workload.cluster_queue) for level in levels]
    queue = next((queue for queue in parents if queue.key in queue_keys), None)
    temporary = temporary_changes(access, parents)
    context: dict[str, Any] = {
        "workload": workload,
        "ancestors": parents,
        "words": workload.adapter.words,
        "local_queue": local,
        "cluster_queue": queue,
        "named_queue": named_queue,
        "queue_noun": workload.adapter.words.levels[Level.CLUSTER_QUEUE],
        "holds": temporary.holds,
        "toolbar": toolbar(access, workload),
        "audit": recent_actions(access, workload),
        "sees_all": access.sees_all(workload.cluster),
        "message": message_of(access, workload),
        "stages": timeline(access, workload),
    }
    if explanation := explain(access, workload):
        causes = [obstacle.cause for obstacle in explanation.obstacles if obstacle.blocks]
        is_only_paused = causes and all(cause.is_pause for cause in causes)
        context["resumes"] = resumption(parents, temporary.holds) if is_only_paused else None
        # Resuming a queue that is being shrunk can get jobs evicted, so that is not offered.
        context["is_shrinking"] = temporary.is_shrinking
        if not temporary.is_shrinking:
            context["shortcuts"] = _remedy_shortcuts(access, explanation, parents, queue, temporary)
        context |= _explanation_context(request, workload, explanation, named_queue)
    if named_queue and named_queue.level == Level.COHORT:
        context["own_findings"] = findings_of(access, workload)
    if queue and queue.is_named_by_jobs:
        context["namespace_link"] = workloads_link(
            workload.installation, namespace=workload.namespace, cluster_queue=queue.name
        )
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
    return [
        row for row in queue.quotas if row.resource in requests and row.flavor not in unsuitable
    ]


def _explanation_context(
    request: HttpRequest, workload: Workload, explanation: Explanation, named_queue: Queue | None
) -> dict[str, Any]:
    """Return the context of the explanation. `named_queue` is the one in the job's spec."""
    link = request.build_absolute_uri(address(workload))
    context = {"explanation": explanation, "plain_text": as_plain_text(workload, explanation, link)}
    if not named_queue or named_queue.level == Level.COHORT:
        return context
    bottleneck = explanation.room
    return context | {
        "fit_link": fit_link(workload, named_queue, explanation),
        "room": bottleneck,
        "smaller_link": bottleneck and smaller_link(workload, named_queue, explanation, bottleneck),
    }


def _remedy_shortcuts(
    access: Access,
    explanation: Explanation,
    parents: Sequence[Queue],
    queue: Queue | None,
    temporary: TemporaryChanges,
) -> list[Shortcut]:
    """Return the buttons for actions that could let the workload start."""
    buttons = [button for parent in parents for button in restarts(access, parent, temporary)]
    if queue and (bottleneck := explanation.room):
        flavor_resource = f"{bottleneck.flavors[0] or ''}:{bottleneck.resource}"
        buttons += shortcuts(access, queue, SetQuota, quota=flavor_resource)
    return buttons
