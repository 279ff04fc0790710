"""Applies a requested action, after finishing whatever a crash has left half done."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import QuerySet

from dashboard.actions import catalog, plans, rights, running
from dashboard.actions.catalog.base import Action
from dashboard.actions.catalog.undo import Cancel
from dashboard.actions.errors import ActionError, ClusterFailed, Conflict, OutcomeUnknown
from dashboard.actions.plans import ActionPlan
from dashboard.actions.previews import Preview, preview, require_same_evictions
from dashboard.actions.running import ActionRunner
from dashboard.actions.steps import cancel_remaining, change_columns, save_planned_steps
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.models import ActionOutcome, ActionStep, AuditEntry, Cluster
from dashboard.models.audit import target_columns
from dashboard.queries.access import Access
from dashboard.queries.audit import annotate_upcoming, can_be_cancelled

_WAIT_FOR_OTHER_ACTION = timedelta(seconds=25)
_INCOMPLETE = (ActionOutcome.PARTIAL, ActionOutcome.UNKNOWN, ActionOutcome.SKIPPED)
_SENT_BUT_NOT_STORED = (
    "The change was sent, but then the database failed: it is down, busy or full. "
    "Once it works again, the audit trail will tell the outcome."
)


def recover(cluster: Cluster, lease: Lease) -> None:
    """Finish what crashed actions have left half done. Call this before a new action starts.

    Only urgent steps run, so nothing waits for jobs to end or for a refusal to pass."""
    watched = ActionStep.objects.filter(entry__cluster=cluster, is_watched=True)
    for step in watched.filter(outcome=ActionOutcome.UNKNOWN).order_by("pk"):
        # If this read fails, the next read of the object decides the step's outcome.
        with suppress(ActionError), running.open_runner(step.entry, lease) as runner:
            if step.target:
                runner.read(step.target, step.uid)
    close_interrupted(cluster)
    unfinished = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING)
    for entry in unfinished.order_by("pk"):
        next_step = entry.steps.filter(outcome=ActionOutcome.SCHEDULED).order_by("position").first()
        if next_step is None or not next_step.is_urgent:
            continue
        if next_step.is_in_workaround or entry.has_changed_something:
            with running.open_runner(entry, lease) as runner:
                runner.advance(only_urgent=True)


def has_interrupted(cluster: Cluster) -> bool:
    """Tell whether a process has died before it recorded the outcome of its action."""
    return _stopped_between_steps(cluster).exists() or _stopped_before_start(cluster).exists()


def close_interrupted(cluster: Cluster) -> None:
    """Give each action whose process has died the outcome that its steps show."""
    for entry in _stopped_between_steps(cluster):
        entry.sum_up()
    for entry in _stopped_before_start(cluster):
        # The action's user got no answer, and may have done something else since.
        _abandon(entry, "Queuedeck stopped before it had changed anything.")


def _stopped_between_steps(cluster: Cluster) -> QuerySet[AuditEntry]:
    unknown = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.UNKNOWN)
    return unknown.exclude(steps__outcome=ActionOutcome.UNKNOWN)


def _stopped_before_start(cluster: Cluster) -> QuerySet[AuditEntry]:
    """Return the actions that are marked as running, though none of their steps has begun."""
    entries = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING)
    return entries.exclude(steps__outcome__in=set(ActionOutcome) - {ActionOutcome.SCHEDULED})


@transaction.atomic
def _abandon(entry: AuditEntry, message: str) -> None:
    """Fail an action that has changed nothing, and skip all its steps."""
    entry.outcome, entry.message, entry.awaits_undo = ActionOutcome.FAILED, message, False
    entry.steps.update(outcome=ActionOutcome.SKIPPED)
    entry.save()


class ActionResult(NamedTuple):
    entry: AuditEntry | None  # None for a dry run.
    plan: ActionPlan | None = None  # None for a repeated request, and for a cancellation.
    preview: Preview | None = None
    is_polled: bool = False  # The stored state already shows the result.


def apply(access: Access, action: Action) -> ActionResult:
    """Apply the action. The caller has checked the permission with `catalog.find_action`.

    Raise ActionError, or BadField before anything is sent."""
    if earlier := _earlier_result(access, action):
        return earlier
    if isinstance(action, Cancel):
        return _cancel(access, action)
    plan = plans.plan_from_database(access, action)
    action.validate_final()
    if plan.obstacle:
        raise plan.obstacle
    if action.evicts:
        running.poll_now(plan.cluster)  # Workloads may have been admitted since the last poll.
    runner = None
    try:
        with _require_lease(plan.cluster) as lease:
            recover(plan.cluster, lease)
            if earlier := _earlier_result(access, action):
                return earlier
            entry = _create_entry(access, plan, **change_columns(plan.change))
            with running.open_runner(entry, lease, plan.context) as runner:
                plan, fresh_preview = _prepare(access, plan, runner)
                if not action.start:
                    runner.advance()
        is_polled = running.poll_if_changed(runner)
        if is_polled and any(step.edit.is_wait for step in plan.steps):
            running.continue_action(entry)  # A shrinking queue may already fit its new quota.
        entry = _reread(access, entry)
    except (OperationalError, InterfaceError) as error:
        if runner and runner.has_sent:
            raise OutcomeUnknown(_SENT_BUT_NOT_STORED) from error
        raise
    if runner.error or entry.outcome in (ActionOutcome.FAILED, *_INCOMPLETE):
        raise _failure(entry, runner.error)
    return ActionResult(entry, plan, fresh_preview, is_polled)


def _cancel(access: Access, action: Cancel) -> ActionResult:
    """Cancel the remaining steps or the timed undo of an earlier action."""
    entry = action.entry
    # RBAC is usually reviewed before each step, but a cancellation has no steps.
    if not catalog.has_role_for(access, entry, action.name):
        needed = (right for _, right in action.needed_rights(entry))
        rights.require_rbac(access, entry.cluster, needed, max_age=0)
    with _require_lease(entry.cluster), transaction.atomic():
        if earlier_result := _earlier_result(access, action):
            return earlier_result
        entry.refresh_from_db()
        plan = plans.plan_from_database(access, action)
        if not can_be_cancelled(entry):
            raise Conflict("There is nothing left of it to cancel.")
        if plan.refusal:
            raise plan.refusal
        columns = cancel_remaining(entry, f"{access.user.get_username()} cancelled it.")
        cancellation = _create_entry(access, plan, **columns)
    if not plans.obstacle(entry.cluster):
        running.continue_action(entry)
        running.poll_if_due_changes_differ(entry)
    return ActionResult(_reread(access, cancellation))


@contextmanager
def _require_lease(cluster: Cluster) -> Iterator[Lease]:
    try:
        with running.action_lease(cluster, _WAIT_FOR_OTHER_ACTION) as lease:
            if lease is None:
                raise Conflict(f"Another action on {cluster} is still being sent. Try again.")
            yield lease
    except LeaseLost as error:
        raise OutcomeUnknown("It took too long, and another process has taken it over.") from error


def _earlier_result(access: Access, action: Action) -> ActionResult | None:
    """Repeat the answer to an earlier request with the same idempotency key, unless it failed."""
    if not action.request_id:
        return None
    same_key = AuditEntry.objects.filter(who=access.user.get_username(), request_id=_digest(action))
    earlier = same_key.exclude(outcome=ActionOutcome.FAILED).first()
    if earlier and earlier.outcome in _INCOMPLETE:
        raise _failure(earlier, None)
    return ActionResult(_reread(access, earlier)) if earlier else None


def _digest(action: Action) -> str:
    """Hash the request's id with its content, so that an id reused for another request is new."""
    obj = action.obj
    values = [field.value_in(action.data) for field in action.fields()]
    content = (type(obj).__name__, obj.pk, action.name, action.reason, values)
    return action.request_id and sha256(repr((action.request_id, content)).encode()).hexdigest()


def _reread(access: Access, entry: AuditEntry) -> AuditEntry:
    return annotate_upcoming(access.audit()).get(pk=entry.pk)


def _create_entry(access: Access, plan: ActionPlan, **columns: str) -> AuditEntry:
    action = plan.action
    return AuditEntry.objects.create(
        **action.obj.naming_columns,
        **target_columns(action.target),
        to_queue=action.to_queue(plan.context),
        who=access.user.get_username(),
        user=access.user,
        kubernetes_user=plan.kubernetes_user,
        what=action.name,
        why=action.reason,
        starts_at=action.start,
        until=action.end,
        awaits_undo=action.end is not None,
        concerns=action.obj if isinstance(action.obj, AuditEntry) else None,
        request_id=_digest(action),
        **columns,
    )


def _prepare(access: Access, plan: ActionPlan, runner: ActionRunner) -> tuple[ActionPlan, Preview]:
    """Read the objects, dry-run each request, and save the steps. A failure changes nothing."""
    entry, live = runner.entry, runner.live
    try:
        entry.identity = live.identity
        plan = plans.plan_from_cluster(plan, live, runner.read)
        entry.before, entry.after = plan.change.before, plan.change.after
        plans.require_as_expected(plan)
        if plan.refusal:
            raise plan.refusal
        fresh_preview = preview(access, plan)
        require_same_evictions(plan.action, fresh_preview)
        if fresh_preview.objection:
            raise Conflict(fresh_preview.objection)
        runner.lease.renew()
        steps = save_planned_steps(entry, plan.steps)
        plans.dry_run_requests(plan, live, lambda index, call: runner.send(steps[index], call))
    except LeaseLost:
        raise
    except Exception as error:
        _abandon(entry, str(error))
        raise
    if plan.changes_nothing and fresh_preview.pending_warning:
        steps[0].message = fresh_preview.pending_warning
        steps[0].save()
    if plan.action.evicts:
        evicts = fresh_preview.forecast.evicts
        entry.evicted = [str(workload) for workload in (*evicts.named, *evicts.hidden)]
    entry.save()
    entry.sum_up()
    return plan, fresh_preview


def _failure(entry: AuditEntry, error: ActionError | None) -> ActionError:
    """Return the error that reports this entry's outcome. `error` is what made a step fail."""
    if entry.outcome == ActionOutcome.UNKNOWN:
        return OutcomeUnknown(entry.message)
    if entry.outcome == ActionOutcome.SKIPPED:
        return Conflict(entry.message)
    error_class = type(error) if error else ClusterFailed
    if entry.outcome == ActionOutcome.PARTIAL:
        return error_class(f"Only part of it was done. {entry.message}")
    return error_class(entry.message)
