"""Serves the audit trail, and the page of one audit entry."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.actions.planner import PlanningContext
from dashboard.actions.steps import shrink_progress
from dashboard.models import ActionOutcome, AuditEntry
from dashboard.queries import audit
from dashboard.queries.access import Access
from dashboard.queries.filters import AuditFilters
from dashboard.queries.queues.cascade import ancestors
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.views.actions.buttons import toolbar
from dashboard.views.base import page, paginate, render_page, requested_clusters
from dashboard.views.quotas import capacity_bar

_PAGE_SIZE = 30
_MAX_UPCOMING = 100


@page
def audit_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = requested_clusters(request, access)
    entries = audit.annotate_upcoming(access.audit()).order_by("-pk")
    entries = entries.select_related("queue", "workload", "concerns")
    entries = entries.prefetch_related(audit.steps_prefetch())
    filters = AuditFilters(request.GET, entries)
    rows = filters.qs if filters.is_valid() else entries.none()
    shown = paginate(request, rows, _PAGE_SIZE)
    upcoming = list(entries.filter(audit.is_upcoming(), cluster__in=clusters)[:_MAX_UPCOMING])
    upcoming.sort(key=lambda entry: entry.next_at or entry.when)
    context = {
        "page": shown,
        "rows": [(entry, toolbar(access, entry)) for entry in shown],
        "upcoming": [(entry, toolbar(access, entry)) for entry in upcoming],
        "problems": filters.errors,
    }
    return render_page(request, "audit.html", clusters, context, 400 if filters.errors else 200)


@page
def entry_page(request: HttpRequest, access: Access, **url_parts: str) -> HttpResponse:
    entry: AuditEntry = get_object_or_404(audit.annotate_upcoming(access.audit()), **url_parts)
    steps = audit.visible_steps(access, entry)
    context = {
        "entry": entry,
        "steps": steps,
        "toolbar": toolbar(access, entry),
        "ancestors": ancestors(access, entry.target) if entry.target else [],
        "evicted": audit.visible_evictions(access, entry),
        "ended_because": next((step.ended_because for step in steps if step.ended_because), ""),
        "sequels": entry.sequels.order_by("pk"),
    }
    next_step = next((step for step in steps if step.outcome == ActionOutcome.SCHEDULED), None)
    if next_step and next_step.queue and next_step.edit.is_wait:
        attach_quotas([next_step.queue])
        rows = {row.flavor_resource: row for row in next_step.queue.quotas}
        row = rows.get(next_step.edit.flavor_resource)
        progress = shrink_progress(next_step, PlanningContext(entry.installation))
        bar = capacity_bar(row) if row else None
        context |= {"waiting": next_step, "progress": progress, "bar": bar}
    return render_page(request, "audit_entry.html", [entry.cluster], context)
