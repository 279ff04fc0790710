"""A workload's page."""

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
from dashboard.views.frame import access_of, page_in_time, render_page


# Not a `page`, whose transaction would stay open while the cluster answers.
@require_safe
@never_cache
def panel(request: HttpRequest, **parts: str) -> HttpResponse:
    access = access_of(request)
    workload = get_object_or_404(access.workloads(), **lookup(parts))
    context = {"workload": workload, "panel": live_panel(access, workload)}
    if "HX-Request" in request.headers:
        return render(request, "parts/live/panel.html", context)
    return render_page(request, "live.html", [workload.cluster], context)


# Not a `page`, whose transaction would stay open while the clusters answer.
@require_safe
@never_cache
def job_page(request: HttpRequest, namespace: str, name: str) -> HttpResponse:
    finding = find_job(access_of(request), namespace, name, request.GET.get("cluster", ""))
    if finding.workload:
        return redirect(address(finding.workload))
    if job := finding.unqueued:
        return render_page(request, "job.html", [job.cluster], {"job": job, "asked": name})
    context = {"unasked": finding.unasked, "asked": name}
    return render_page(request, "errors/no_job.html", [], context, status=404)


@require_safe
def look_up(request: HttpRequest) -> HttpResponse:
    """For a form elsewhere. A name may be as kubectl prints it, such as `job.batch/train`."""
    namespace, name = (
        request.GET.get(field, "").replace("\x00", "").rpartition("/")[2].strip()[:MOST_SEARCH]
        for field in ("namespace", "name")
    )
    if not (namespace and name):
        return redirect("search")
    return redirect("job", namespace.lower(), name.lower())


@page_in_time
def workload_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    workload = get_object_or_404(access.workloads(), **lookup(parts))
    above = ancestors(access, workload)
    named = next((queue for queue in reversed(above) if queue.is_named_by_jobs), None)
    local = next((queue for queue in above if queue.namespace), None)
    levels = Level.CLUSTER_QUEUE, *workload.adapter.named_levels
    own_keys = [QueueKey(level, workload.cluster_queue) for level in levels]
    queue = next((queue for queue in above if queue.key in own_keys), None)
    temporary = temporary_changes(access, above)
    context: dict[str, Any] = {
        "workload": workload,
        "ancestors": above,
        "words": workload.adapter.words,
        "local_queue": local,
        "cluster_queue": queue,
        "named_queue": named,
        "queue_noun": workload.adapter.words.levels[Level.CLUSTER_QUEUE],
        "holds": temporary.holds,
        "toolbar": toolbar(access, workload),
        "audit": recent_actions(access, workload),
        "sees_all": access.sees_all(workload.cluster),
        "message": message_of(access, workload),
        "stages": timeline(access, workload),
    }
    if explanation := explain(access, workload):
        causes = [each.cause for each in explanation.obstacles if each.blocks]
        is_only_paused = causes and all(each.is_pause for each in causes)
        context["resumes"] = resumption(above, temporary.holds) if is_only_paused else None
        # No admin is told to resume it then, as that can get jobs evicted.
        context["is_shrinking"] = temporary.is_shrinking
        if not context["is_shrinking"]:
            context["shortcuts"] = _ways_out(access, explanation, above, queue, temporary)
        context |= _why(request, workload, explanation, named)
    if named and named.level == Level.COHORT:
        context["own_findings"] = findings_of(access, workload)
    if queue and queue.is_named_by_jobs:
        context["namespace_link"] = workloads_link(
            workload.installation, namespace=workload.namespace, cluster_queue=queue.name
        )
    if queue:
        attach_quotas([queue])
        its_own = _own_rows(workload, explanation, queue)
        context |= chart_context(request, queue, its_own or queue.quotas)
    return render_page(request, "workload.html", [workload.cluster], context)


def _own_rows(workload: Workload, explanation: Explanation | None, queue: Queue) -> list[QuotaRow]:
    """What it holds or asks for, less the flavors that cannot take it."""
    if held := {(each.flavor, each.resource) for each in workload.held}:
        return [row for row in queue.quotas if row.flavor_resource in held]
    unsuitable = {fit.flavor for fit in explanation.fits if fit.ruled_out} if explanation else ()
    asked = workload.resources.requests
    return [row for row in queue.quotas if row.resource in asked and row.flavor not in unsuitable]


def _why(
    request: HttpRequest, workload: Workload, explanation: Explanation, named: Queue | None
) -> dict[str, Any]:
    """`named` is the queue that the workload names."""
    link = request.build_absolute_uri(address(workload))
    context = {"explanation": explanation, "plain_text": as_plain_text(workload, explanation, link)}
    if not named or named.level == Level.COHORT:
        return context
    room = explanation.room
    return context | {
        "fit_link": fit_link(workload, named, explanation),
        "room": room,
        "smaller_link": room and smaller_link(workload, named, explanation, room),
    }


def _ways_out(
    access: Access,
    explanation: Explanation,
    above: Sequence[Queue],
    queue: Queue | None,
    temporary: TemporaryChanges,
) -> list[Shortcut]:
    found = [shortcut for one in above for shortcut in restarts(access, one, temporary)]
    if queue and (room := explanation.room):
        flavor_resource = f"{room.flavors[0] or ''}:{room.resource}"
        found += shortcuts(access, queue, SetQuota, quota=flavor_resource)
    return found
