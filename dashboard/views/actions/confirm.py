"""An action's page: its form, its preview, and what confirming it does."""

from collections.abc import Iterator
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
from dashboard.actions.apply import Result, apply
from dashboard.actions.catalog.base import Action, ActionTarget
from dashboard.actions.errors import ActionError, told_to
from dashboard.actions.plans import Plan
from dashboard.actions.previews import preview
from dashboard.domain.edits import BadField
from dashboard.domain.intents import Reconcile
from dashboard.domain.quantity import say_number, scarce_first
from dashboard.domain.stats import QuotaRow
from dashboard.models import ActionOutcome, AuditEntry, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.forecasts import AffectedWorkload, AffectedWorkloads, VisibleForecast
from dashboard.queries.queues.cascade import ancestors
from dashboard.views.actions.forms import ActionForm
from dashboard.views.frame import access_of, render_page
from dashboard.views.quotas import Bar, bar_of, chosen_row

_MOST_NAMED = 100
_MOST_BARS = 10
_MOST_STEPS = 12
_LIMITS = ("borrowing_limit", "lending_limit", "capability", "guarantee")
_MOST_URL = 2000
_EDITED = "Nothing was changed yet. You edited the form, so check this new preview, and confirm it."


class Listed(NamedTuple):
    title: str
    tone: str
    crowd: AffectedWorkloads
    rows: list[tuple[Workload, AffectedWorkload]]
    is_unknown: bool = False

    @property
    def more(self) -> int:
        return len(self.crowd.named) - len(self.rows)


class Pair(NamedTuple):
    queue: Queue
    before: Bar
    after: Bar
    limits: list[str]  # What no bar shows.


def preview_context(access: Access, plan: Plan) -> dict[str, Any]:
    foreseen = preview(access, plan)
    outlook = foreseen.outlook
    workloads = access.workloads().filter(cluster=plan.cluster)

    def listed(title: str, tone: str, crowd: AffectedWorkloads) -> Listed:
        first = crowd.named[:_MOST_NAMED]
        rows = {each.uid: each for each in workloads.filter(uid__in=[each.uid for each in first])}
        return Listed(
            title, tone, crowd, [(rows[each.uid], each) for each in first if each.uid in rows]
        )

    pairs = list(_pairs(plan, outlook))
    steps = [
        step
        for step in plan.steps
        if not (isinstance(step.part.work, Reconcile) and step.change and step.change.is_in_force)
    ]
    return {
        "plan": plan,
        "preview": foreseen,
        "script": "\n".join(foreseen.commands),
        "is_short": len(foreseen.commands) == 1,
        "evicted": outlook.evicts,
        "crowds": [
            listed("Start", "starts", outlook.starts)._replace(
                is_unknown=bool(plan.cluster.namespace)
            ),
            listed("Are evicted", "never", outlook.evicts),
            listed("Lose a reservation", "reserved", outlook.releases),
        ],
        "further_crowds": [
            listed("Would no longer ever fit", "never", outlook.stranded),
            listed("Would fit, but may not be woken", "waits", outlook.unwoken),
        ],
        "pairs": pairs[:_MOST_BARS],
        "more_pairs": len(pairs[_MOST_BARS:]),
        "steps": steps[:_MOST_STEPS],
        "more_steps": len(steps[_MOST_STEPS:]),
        "reached": plan.reaches if len(steps) == 1 else [],
    }


def _pairs(plan: Plan, outlook: VisibleForecast) -> Iterator[Pair]:
    """The edited quota first. Where nothing moves, the queue's tightest is shown as it stays."""
    edited = {step.edit.flavor_resource for step in plan.steps}
    shifts = sorted(
        outlook.shifts,
        key=lambda each: (
            each.after.flavor_resource not in edited,
            scarce_first(each.after.resource)[0],
        ),
    )
    for queue, before, after in shifts:
        yield _pair(queue, before, after)
    for key, rows in outlook.rows.items() if not shifts else ():
        if row := chosen_row(rows, ""):
            yield _pair(plan.around.rows[key], row, row)


def _pair(queue: Queue, before: QuotaRow, after: QuotaRow) -> Pair:
    scale = max(bar_of(before).scale, bar_of(after).scale)
    terms = queue.adapter.words.quota_columns
    limits = [
        f"{terms[name].title} {_say(before, name)} → {_say(after, name)}"
        for name in _LIMITS
        if getattr(before, name) != getattr(after, name)
    ]
    return Pair(queue, bar_of(before, at_least=scale), bar_of(after, at_least=scale), limits)


def _say(row: QuotaRow, name: str) -> str:
    amount: Decimal | None = getattr(row, name)
    return "no limit" if amount is None else say_number(row.resource, amount)


@require_http_methods(["GET", "POST"])
@never_cache
def confirm(request: HttpRequest, of: str, **parts: str) -> HttpResponse:
    access = access_of(request)
    rows: Any = getattr(access, of)()
    action_target: ActionTarget = get_object_or_404(rows, **lookup(parts))
    data = request.POST if request.method == "POST" else request.GET
    name = data.get("action") or request.GET.get("action", "")
    target = action_target.target if isinstance(action_target, AuditEntry) else action_target
    context: dict[str, Any] = {
        "action_target": action_target,
        "entry": action_target if isinstance(action_target, AuditEntry) else None,
        "queue": action_target if isinstance(action_target, Queue) else None,
        "ancestors": ancestors(access, target) if target else [],
        "action": name,
        "needs_no_preview": False,
        "words": action_target.adapter.words,
        "sees_all": access.sees_all(action_target.cluster),
        "request_id": data.get("request_id") or uuid4().hex,
        **_heading(action_target, name),
    }
    errors: list[ActionError] = []
    try:
        action = catalog.find(access, action_target, name)
        form = context["form"] = ActionForm(access, action_target, action, data)
        context |= {"asked": action(action_target), "needs_no_preview": not action.has_preview}
        is_valid = form.is_valid()
        if is_valid and request.method == "POST":
            if not _is_confirmed(request, form):
                if form.cleaned_data["previewed"] and "preview" not in request.POST:
                    messages.warning(request, _EDITED)
                if len(link := _preview_link(request)) <= _MOST_URL:
                    return redirect(link)
            elif done := _apply(access, form, errors):
                return _report(request, action_target, action, done)
        if is_valid and form.is_begun and action.has_preview:
            context |= _preview(access, form, errors)
    except ActionError as error:
        errors.append(error)
    context["error"] = told_to(errors[0], access, action_target.cluster) if errors else None
    is_faulty = "form" in context and context["form"].errors and len(data) > 1
    status = errors[0].status if errors else HTTPStatus.BAD_REQUEST if is_faulty else HTTPStatus.OK
    return render_page(request, "confirm.html", [action_target.cluster], context, status)


def _heading(action_target: ActionTarget, name: str) -> dict[str, str]:
    action = catalog.ACTIONS.get(name)
    if action is None or not isinstance(action_target, action.applies_to):
        return {"heading": f"Change {action_target}", "button": "", "lead": ""}
    short, whole = action.names_of(action_target)
    verb = action.verb
    return {"heading": f"{verb} {whole}", "button": f"{verb} {short}", "lead": action.lead}


def _is_confirmed(request: HttpRequest, form: ActionForm) -> bool:
    """What has been edited since the preview is only previewed anew."""
    is_as_seen = form.cleaned_data["previewed"] == form.digest
    return "preview" not in request.POST and is_as_seen


def _preview_link(request: HttpRequest) -> str:
    """So that the URL holds the view, and the Back button works."""
    query = request.POST.copy()
    for name in ("csrfmiddlewaretoken", "request_id", "expected", "previewed", "confirm"):
        query.pop(name, None)
    query["preview"] = ""
    return f"{request.path}?{query.urlencode()}"


def _apply(access: Access, form: ActionForm, errors: list[ActionError]) -> Result | None:
    action = form.as_action(is_final=True)
    try:
        if not action.reason:
            raise BadField("reason", "Say why. It goes into the audit trail.")
        return apply(access, action)
    except BadField as error:
        form.refuse(error)
    except ActionError as error:
        errors.append(error)
    action.action_target.refresh_from_db()
    return None


def _preview(access: Access, form: ActionForm, errors: list[ActionError]) -> dict[str, Any]:
    """If the cluster refuses, the preview from what is stored is still shown."""
    plan: Plan | None = None
    is_ready = False
    try:
        plan = plans.stored_plan(access, form.as_action(is_final=False))
        plan = plans.dry_run(plan)
        is_ready = not plan.obstacle
    except BadField as error:
        if not form.errors:
            form.refuse(error)
    except ActionError as error:
        errors.append(error)
    return preview_context(access, plan) | {"is_ready": is_ready} if plan else {}


def _report(
    request: HttpRequest, action_target: ActionTarget, action: type[Action], result: Result
) -> HttpResponse:
    entry, plan = result.entry, result.plan
    if entry is None:
        return redirect(address(action_target))
    if not action.has_preview:
        messages.success(request, f"You have cancelled {entry.setting}.")
        return redirect(address(action_target))
    if entry.outcome == ActionOutcome.PENDING:
        messages.warning(request, entry.message)
    elif plan is None:
        messages.success(request, "That had already been asked for, and was not done twice.")
    elif entry.outcome in (ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED):
        later = "" if result.is_polled else " This page will show it after the next good poll."
        messages.success(request, _done(entry, plan) + later)
        if entry.message and access_of(request).sees_all(entry.cluster):
            messages.warning(request, entry.message)
    is_long = action.is_long or entry.outcome == ActionOutcome.RUNNING
    return redirect(address(entry if is_long or not entry.target else entry.target))


def _done(entry: AuditEntry, plan: Plan) -> str:
    if plan.action.success:
        return plan.action.success
    if entry.concerns_id and len(plan.changes) > 1:
        return "It is undone."
    target, change = plan.action.target, plan.change
    name = getattr(target, "job_name", target)
    verb = "is now"
    if change.is_in_force:  # After an undo, another change can keep it so.
        verb = "is still" if entry.concerns_id else "was already"
    if plan.steps[0].edit.values:
        return f"{name}: {change.setting} {verb} {entry.after}."
    return f"{name} {verb} {change.result}."
