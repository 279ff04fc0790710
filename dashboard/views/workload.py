"""A workload's page."""

from decimal import Decimal
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from dashboard.domain.edits import Action
from dashboard.domain.queues import Level
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.audit import recent_actions, resumption, standing_steps
from dashboard.queries.findings import findings_of
from dashboard.queries.queues.ancestors import ancestors
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.workloads.explanations import Explanation, explain
from dashboard.queries.workloads.messages import message_of
from dashboard.queries.workloads.plain_text import as_plain_text
from dashboard.queries.workloads.timelines import timeline
from dashboard.schedulers.manifests import RESOURCE_NAME
from dashboard.views.actions.words import toolbar
from dashboard.views.charts.data import chart_context
from dashboard.views.frame import page_in_time, render_page
from dashboard.views.tree import workloads_link

_MILLI = Decimal("0.001")


@page_in_time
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
    standing = [each for each in standing_steps(above) if each.edit.action != Action.SET_QUOTA]
    context: dict[str, Any] = {
        "workload": workload,
        "ancestors": above,
        "words": workload.rules.words,
        "local_queue": local,
        "cluster_queue": queue,
        "named_queue": named,
        "queue_noun": workload.rules.words.levels[Level.CLUSTER_QUEUE],
        "standing": standing,
        "toolbar": toolbar(access, workload),
        "audit": recent_actions(access, workload),
        "sees_all": access.sees_all(workload.cluster),
        "message": message_of(access, workload),
        "stages": timeline(access, workload),
    }
    if explanation := explain(access, workload):
        link = request.build_absolute_uri(address(workload))
        causes = [each.cause for each in explanation.obstacles if each.blocks]
        context |= {
            "resumes_at": resumption(above, standing)
            if causes and all(each.is_pause for each in causes)
            else None,
            "explanation": explanation,
            "plain_text": as_plain_text(workload, explanation, link),
            "fit_link": named
            and named.level != Level.COHORT
            and _fit_link(workload, named, explanation),
        }
    if named and named.level == Level.COHORT:
        context["own_findings"] = findings_of(access, workload)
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


def _fit_link(workload: Workload, queue: Queue, explanation: Explanation) -> str:
    """The fit check, with this job's mean pod."""
    if not all(map(RESOURCE_NAME.fullmatch, workload.claim.requests)):
        return ""
    pods = workload.claim.pods or 1
    each = {
        name: f"{(amount / pods).quantize(_MILLI).normalize():f}"
        for name, amount in workload.claim.requests.items()
    }
    gpu = next((name for name in each if name.rpartition("/")[2] == "gpu"), "")
    contest = explanation.contest
    is_choosy = any(fit.ruled_out for fit in explanation.fits)
    query = {
        "flavor": contest.flavors[0] if contest and is_choosy and len(contest.flavors) == 1 else "",
        "queue": queue.pk,
        "priority": workload.priority,
        "pods": pods,
        "gpus": each.pop(gpu, ""),
        "cpu": each.pop("cpu", ""),
        "memory": _in_binary_units(each.pop("memory", "")),
        "more": ", ".join(f"{name}={amount}" for name, amount in each.items()),
    }
    return reverse("fit", query={name: value for name, value in query.items() if value})


def _in_binary_units(amount: str) -> str:
    whole = int(amount) if amount.isdecimal() else 0
    units = ((suffix, 1024**power) for power, suffix in ((3, "Gi"), (2, "Mi")))
    return next(
        (f"{whole // size}{suffix}" for suffix, size in units if whole and not whole % size), amount
    )
