"""The confirmation of an action, and what its form sends."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from dashboard.actions import plans
from dashboard.actions.apply import MOST_REASON, Result, apply
from dashboard.actions.errors import ActionError
from dashboard.queries.addresses import address, lookup
from dashboard.queries.lineage import ancestors, relatives
from dashboard.views.frame import access_of, render_page


class ConfirmationForm(forms.Form):
    reason = forms.CharField(
        max_length=MOST_REASON,
        error_messages={"required": "Say why. It goes into the audit trail."},
    )
    expected = forms.CharField(required=False, empty_value=None)


@require_http_methods(["GET", "POST"])
@never_cache
def confirm(request: HttpRequest, **parts: str) -> HttpResponse:
    access = access_of(request)
    queue = get_object_or_404(access.queues(), **lookup(parts))
    action = request.POST.get("action") or request.GET.get("action", "")
    form = ConfirmationForm(request.POST if request.method == "POST" else None)
    plan, error = None, None
    try:
        if form.is_valid():
            _report(request, apply(access, queue, action, **form.cleaned_data))
            return redirect(address(queue))
    except ActionError as failure:
        error = failure
    try:
        plan = plans.dry_run(access, queue, action)  # After a failure, to confirm anew.
    except ActionError as failure:
        error = error or failure
    context = {
        "queue": queue,
        "ancestors": ancestors(access, queue),
        "verb": action if action in queue.rules.actions(queue.record) else "change",
        "words": queue.rules.words,
        "plan": plan,
        "reached": relatives(access, queue, plan.change.reaches) if plan else [],
        "error": error,
        "form": form,
    }
    status = error.status if error else 400 if form.errors else 200
    return render_page(request, "confirm.html", [queue.cluster], context, status)


def _report(request: HttpRequest, result: Result) -> None:
    plan, found = result.plan, result.found
    if not found.is_in_force:
        messages.warning(request, result.entry.message)
        return
    verb = "was already" if plan.changes_nothing else "is now"
    later = "" if result.is_polled else " This page will show it after the next good poll."
    setting = f"its `{found.setting}` {verb} {found.before}"
    messages.success(request, f"{plan.queue} is {found.result}: {setting}.{later}")
    if result.entry.message:
        messages.warning(request, result.entry.message)
