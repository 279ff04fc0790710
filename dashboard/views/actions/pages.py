"""Serves the page that previews and applies an action, and the pages of the audit trail."""

from decimal import Decimal
from http import HTTPStatus
from typing import Any, NamedTuple
from uuid import uuid4

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from dashboard.actions import catalog, plans
from dashboard.actions.apply import ActionResult, apply
from dashboard.actions.catalog.base import Action, Actionable
from dashboard.actions.errors import ActionError, message_for
from dashboard.actions.planner import PlanningContext
from dashboard.actions.plans import ActionPlan
from dashboard.actions.previews import preview
from dashboard.actions.steps import shrink_progress
from dashboard.domain.edits import BadField
from dashboard.domain.quantity import devices_first, format_number
from dashboard.domain.stats import QuotaRow
from dashboard.models import ActionOutcome, AuditEntry, Queue, Workload
from dashboard.queries import audit
from dashboard.queries.access import Access
from dashboard.queries.filters import AuditFilters
from dashboard.queries.forecasts import AffectedWorkload, AffectedWorkloads, VisibleForecast
from dashboard.queries.queues.cascade import ancestors
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.routes import object_url, route_filter
from dashboard.views.actions.buttons import toolbar
from dashboard.views.actions.forms import ActionForm
from dashboard.views.base import get_access, page, paginate, render_page, requested_clusters
from dashboard.views.quotas import CapacityBar, capacity_bar, choose_quota_row

_MAX_NAMED = 100
_MAX_BARS = 10
_MAX_STEPS = 12
_LIMITS = ("borrowing_limit", "lending_limit", "capability", "guarantee")
_MAX_URL_LENGTH = 2000
_EDITED = "Nothing was changed yet. You edited the form, so check this new preview, and confirm it."
_PAGE_SIZE = 30
_MAX_UPCOMING = 100


class WorkloadList(NamedTuple):
    """Lists the workloads that a preview affects in one way, such as those that start."""

    title: str
    tone: str  # It selects the colour and the icon.
    affected: AffectedWorkloads
    rows: list[tuple[Workload, AffectedWorkload]]
    is_unknown: bool = False

    @property
    def unlisted(self) -> int:
        return len(self.affected.named) - len(self.rows)


class QuotaComparison(NamedTuple):
    queue: Queue
    before: CapacityBar
    after: CapacityBar
    limits: list[str]  # The changes of limits, which the bars do not show.


def _preview_context(access: Access, plan: ActionPlan) -> dict[str, Any]:
    """Return the template context that shows a plan's steps, quotas and affected workloads."""
    shown = preview(access, plan)
    forecast = shown.forecast
    workloads = access.workloads().filter(cluster=plan.cluster)

    def listed(title: str, tone: str, affected: AffectedWorkloads) -> WorkloadList:
        by_uid = {workload.uid: workload for workload in affected.named[:_MAX_NAMED]}
        stored = {row.uid: row for row in workloads.filter(uid__in=list(by_uid))}
        rows = [(stored[uid], by_uid[uid]) for uid in by_uid if uid in stored]
        return WorkloadList(title, tone, affected, rows)

    starts = listed("Start", "starts", forecast.starts)
    comparisons = _quota_comparisons(plan, forecast)
    steps = [step for step in plan.steps if not step.is_needless]
    return {
        "plan": plan,
        "preview": shown,
        "script": "\n".join(shown.commands),
        "is_short": len(shown.commands) == 1,
        "evicted": forecast.evicts,
        "workload_lists": [
            starts._replace(is_unknown=bool(plan.cluster.namespace)),
            listed("Are evicted", "never", forecast.evicts),
            listed("Lose a reservation", "reserved", forecast.releases),
        ],
        "optional_workload_lists": [
            listed("Would get quota, but no node", "waits", forecast.unplaced),
            listed("Would no longer ever fit", "never", forecast.stranded),
            listed("Would fit, but may not be woken", "waits", forecast.unwoken),
        ],
        "comparisons": comparisons[:_MAX_BARS],
        "more_comparisons": len(comparisons[_MAX_BARS:]),
        "steps": steps[:_MAX_STEPS],
        "more_steps": len(steps[_MAX_STEPS:]),
        "affected_queues": plan.affected_queues if len(steps) == 1 else [],
    }


def _quota_comparisons(plan: ActionPlan, forecast: VisibleForecast) -> list[QuotaComparison]:
    """Compare the quotas that change, the edited one first. If none does, show the fullest."""
    if not forecast.quota_changes:
        fullest = {key: choose_quota_row(rows, "") for key, rows in forecast.rows.items()}
        return [_compare(plan.context.rows[key], row, row) for key, row in fullest.items() if row]
    edited = {step.edit.flavor_resource for step in plan.steps}
    changes = list(forecast.quota_changes)
    changes.sort(key=lambda change: devices_first(change.after.resource)[0])
    changes.sort(key=lambda change: change.after.flavor_resource not in edited)
    return [_compare(*change) for change in changes]


def _compare(queue: Queue, before: QuotaRow, after: QuotaRow) -> QuotaComparison:
    scale = max(capacity_bar(before).scale, capacity_bar(after).scale)
    terms = queue.adapter.words.quota_columns
    limits = [
        f"{terms[name].title} {_format_limit(before, name)} → {_format_limit(after, name)}"
        for name in _LIMITS
        if getattr(before, name) != getattr(after, name)
    ]
    old_bar, new_bar = capacity_bar(before, at_least=scale), capacity_bar(after, at_least=scale)
    return QuotaComparison(queue, old_bar, new_bar, limits)


def _format_limit(row: QuotaRow, name: str) -> str:
    amount: Decimal | None = getattr(row, name)
    return "no limit" if amount is None else format_number(row.resource, amount)


@require_http_methods(["GET", "POST"])
@never_cache
def confirm(request: HttpRequest, of: str, **url_parts: str) -> HttpResponse:
    """Show an action's form and preview, and apply the action once that preview is confirmed.

    `of` names the method of `Access` that returns the objects which the URL can refer to."""
    access = get_access(request)
    visible_objects: Any = getattr(access, of)()
    obj: Actionable = get_object_or_404(visible_objects, **route_filter(url_parts))
    data = request.POST if request.method == "POST" else request.GET
    name = data.get("action") or request.GET.get("action", "")
    target = obj.target if isinstance(obj, AuditEntry) else obj
    context: dict[str, Any] = {
        "obj": obj,
        "entry": obj if isinstance(obj, AuditEntry) else None,
        "queue": obj if isinstance(obj, Queue) else None,
        "ancestors": ancestors(access, target) if target else [],
        "action": name,
        "needs_no_preview": False,
        "words": obj.adapter.words,
        "request_id": data.get("request_id") or uuid4().hex,
        **_heading(obj, name),
    }
    errors: list[ActionError] = []
    try:
        action = catalog.find_action(access, obj, name)
        form = context["form"] = ActionForm(access, obj, action, data)
        context |= {"requested": action(obj), "needs_no_preview": not action.has_preview}
        is_valid = form.is_valid()
        if is_valid and request.method == "POST":
            previewed, asks_for_preview = form.cleaned_data["previewed"], "preview" in request.POST
            if asks_for_preview or previewed != form.digest:
                if previewed and not asks_for_preview:
                    messages.warning(request, _EDITED)
                if len(link := _preview_link(request)) <= _MAX_URL_LENGTH:
                    return redirect(link)
            elif result := _apply(access, form, errors):
                return _redirect_with_message(request, obj, action, result)
        if is_valid and form.has_input and action.has_preview:
            context |= _preview(access, form, errors)
    except ActionError as error:
        errors.append(error)
    context["error"] = message_for(errors[0], access, obj.cluster) if errors else None
    is_invalid = "form" in context and context["form"].errors and len(data) > 1
    status = HTTPStatus.BAD_REQUEST if is_invalid else HTTPStatus.OK
    if errors:
        status = errors[0].status
    return render_page(request, "confirm.html", [obj.cluster], context, status)


def _heading(obj: Actionable, name: str) -> dict[str, str]:
    action = catalog.ACTIONS.get(name)
    if action is None or not isinstance(obj, action.applies_to):
        return {"heading": f"Change {obj}", "button": "", "intro": ""}
    short, full = action.object_names(obj)
    verb = action.verb
    return {"heading": f"{verb} {full}", "button": f"{verb} {short}", "intro": action.intro}


def _preview_link(request: HttpRequest) -> str:
    """Return the form as a GET URL, so that a preview can be linked to and Back works."""
    query = request.POST.copy()
    for name in ("csrfmiddlewaretoken", "request_id", "expected", "previewed", "confirm"):
        query.pop(name, None)
    query["preview"] = ""
    return f"{request.path}?{query.urlencode()}"


def _apply(access: Access, form: ActionForm, errors: list[ActionError]) -> ActionResult | None:
    """Apply the action. If that fails, add the error to the form or to `errors`."""
    action = form.as_action(is_final=True)
    try:
        if not action.reason:
            raise BadField("reason", "Say why. It goes into the audit trail.")
        return apply(access, action)
    except BadField as error:
        form.add_field_error(error)
    except ActionError as error:
        errors.append(error)
    action.obj.refresh_from_db()
    return None


def _preview(access: Access, form: ActionForm, errors: list[ActionError]) -> dict[str, Any]:
    """Return the preview's template context. A failed dry run still leaves the stored preview."""
    plan: ActionPlan | None = None
    is_ready = False
    try:
        plan = plans.plan_from_database(access, form.as_action(is_final=False))
        plan = plans.dry_run(plan)
        is_ready = not plan.obstacle
    except BadField as error:
        if not form.errors:
            form.add_field_error(error)
    except ActionError as error:
        errors.append(error)
    return _preview_context(access, plan) | {"is_ready": is_ready} if plan else {}


def _redirect_with_message(
    request: HttpRequest, obj: Actionable, action: type[Action], result: ActionResult
) -> HttpResponse:
    """Tell the user how an action ended, and redirect to its target or its audit entry."""
    entry, plan = result.entry, result.plan
    if entry is None:
        return redirect(object_url(obj))
    if not action.has_preview:
        messages.success(request, f"You have cancelled {entry.setting}.")
        return redirect(object_url(obj))
    if entry.outcome == ActionOutcome.PENDING:
        messages.warning(request, entry.message)
    elif plan is None:
        messages.success(request, "That had already been asked for, and was not done twice.")
    elif entry.outcome in (ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED):
        later = "" if result.is_polled else " This page will show it after the next good poll."
        messages.success(request, _success_message(entry, plan) + later)
        if entry.message and get_access(request).sees_all(entry.cluster):
            messages.warning(request, entry.message)
    shows_entry = action.is_long_running or entry.outcome == ActionOutcome.RUNNING
    return redirect(object_url(entry if shows_entry or not entry.target else entry.target))


def _success_message(entry: AuditEntry, plan: ActionPlan) -> str:
    if plan.action.success_message:
        return plan.action.success_message
    if entry.concerns_id and len(plan.changes) > 1:
        return "It is undone."
    target, change = plan.action.target, plan.change
    name = getattr(target, "job_name", target)
    verb = "is now"
    if change.is_in_force:  # After an undo, another change can keep the same value.
        verb = "is still" if entry.concerns_id else "was already"
    if plan.steps[0].edit.values:
        return f"{name}: {change.setting} {verb} {entry.after}."
    return f"{name} {verb} {change.result}."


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
