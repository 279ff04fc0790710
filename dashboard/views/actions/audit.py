"""The audit trail, and the page of one action."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.actions.planner import PlanningContext
from dashboard.actions.steps import shrink_progress
from dashboard.models import ActionOutcome, AuditEntry
from dashboard.queries.access import Access
from dashboard.queries.audit import (
    is_upcoming,
    visible_evictions,
    visible_steps,
    with_future,
    with_steps,
)
from dashboard.queries.filters import AuditFilters
from dashboard.queries.queues.cascade import ancestors
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.views.actions.buttons import toolbar
from dashboard.views.frame import asked_clusters, asked_page, page, render_page
from dashboard.views.quotas import bar_of

_PAGE_SIZE = 30
_MOST_UPCOMING = 100


@page
def audit_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = asked_clusters(request, access)
    entries = (
        with_future(access.audit()).select_related("queue", "workload", "concerns").order_by("-pk")
    )
    entries = entries.prefetch_related(with_steps())
    filters = AuditFilters(request.GET, entries)
    rows = filters.qs if filters.is_valid() else entries.none()
    shown = asked_page(request, rows, _PAGE_SIZE)
    upcoming = list(entries.filter(is_upcoming(), cluster__in=clusters)[:_MOST_UPCOMING])
    upcoming.sort(key=lambda each: each.next_at or each.when)
    context = {
        "page": shown,
        "rows": [(each, toolbar(access, each)) for each in shown],
        "upcoming": [(each, toolbar(access, each)) for each in upcoming],
        "problems": filters.errors,
        "names_cluster": len(clusters) > 1,
    }
    return render_page(request, "audit.html", clusters, context, 400 if filters.errors else 200)


@page
def entry_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    entry: AuditEntry = get_object_or_404(with_future(access.audit()), **parts)
    steps = visible_steps(access, entry)
    context = {
        "entry": entry,
        "steps": steps,
        "toolbar": toolbar(access, entry),
        "sees_all": access.sees_all(entry.cluster),
        "ancestors": ancestors(access, entry.target) if entry.target else [],
        "evicted": visible_evictions(access, entry),
        "ended_because": next((step.ended_because for step in steps if step.ended_because), ""),
        "sequels": entry.sequels.order_by("pk"),
    }
    turn = next((each for each in steps if each.outcome == ActionOutcome.SCHEDULED), None)
    if turn and turn.queue and turn.edit.is_wait:
        attach_quotas([turn.queue])
        row = next(
            (
                each
                for each in turn.queue.quotas
                if each.flavor_resource == turn.edit.flavor_resource
            ),
            None,
        )
        context |= {
            "waiting": turn,
            "progress": shrink_progress(turn, PlanningContext(entry.installation)),
            "bar": bar_of(row) if row else None,
        }
    return render_page(request, "audit_entry.html", [entry.cluster], context)
