"""Carries out a requested action, after finishing whatever a crash has left half done."""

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
from dashboard.actions.live import LiveCluster
from dashboard.actions.planner import PlanningContext
from dashboard.actions.plans import ActionPlan
from dashboard.actions.previews import Preview, preview, require_same_evictions
from dashboard.actions.running import ActionRunner
from dashboard.actions.steps import cancel_remaining, change_columns, save_planned_steps
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.models import ActionOutcome, AuditEntry, Cluster, Step
from dashboard.models.audit import target_columns
from dashboard.queries.access import Access
from dashboard.queries.audit import can_be_cancelled, with_future

_WAIT_FOR_OTHER_ACTION = timedelta(seconds=25)
_SENT_BUT_NOT_STORED = (
    "The change was sent, but then the database failed: it is down, busy or full. "
    "Once it works again, the audit trail will tell the outcome."
)


def recover(cluster: Cluster, lease: Lease) -> None:
    """Call it with the cluster's lease, before an action starts. It waits for no job or refusal."""
    unanswered = Step.objects.filter(
        entry__cluster=cluster, is_watched=True, outcome=ActionOutcome.UNKNOWN
    )
    for step in unanswered.order_by("pk"):
        # If that fails, the step is settled by whatever next reads its object.
        with suppress(ActionError), LiveCluster(step.entry.installation, lease) as live:
            if step.target:
                ActionRunner(
                    step.entry, live, lease, PlanningContext(step.entry.installation)
                ).read(step.target, step.uid)
    close_interrupted(cluster)
    for entry in AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING).order_by(
        "pk"
    ):
        following = entry.steps.filter(outcome=ActionOutcome.SCHEDULED).order_by("position").first()
        if following is None or not following.is_urgent:
            continue
        if following.is_in_detour or entry.has_changed_something:
            with LiveCluster(entry.installation, lease) as live:
                ActionRunner(entry, live, lease, PlanningContext(entry.installation)).advance(
                    only_urgent=True
                )


def has_interrupted(cluster: Cluster) -> bool:
    return _stopped_between_steps(cluster).exists() or _stopped_before_start(cluster).exists()


def close_interrupted(cluster: Cluster) -> None:
    """Give each action whose process has died the outcome that its steps show."""
    for entry in _stopped_between_steps(cluster):
        entry.sum_up()
    for entry in _stopped_before_start(cluster):
        _abandon(entry)


def _stopped_between_steps(cluster: Cluster) -> QuerySet[AuditEntry]:
    unknown = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.UNKNOWN)
    return unknown.exclude(steps__outcome=ActionOutcome.UNKNOWN)


def _stopped_before_start(cluster: Cluster) -> QuerySet[AuditEntry]:
    """Once it is prepared, a window is `scheduled`, and any other action takes its first step."""
    running = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING)
    return running.exclude(steps__outcome__in=set(ActionOutcome) - {ActionOutcome.SCHEDULED})


@transaction.atomic
def _abandon(entry: AuditEntry) -> None:
    """Whoever asked for it got no answer, and may have done something else since."""
    entry.outcome, entry.awaits_undo = ActionOutcome.FAILED, False
    entry.message = "Queuedeck stopped before it had changed anything."
    entry.save()
    entry.steps.update(outcome=ActionOutcome.SKIPPED)


class ActionResult(NamedTuple):
    entry: AuditEntry | None  # None for a dry run.
    plan: ActionPlan | None = None  # None where the same request had come before.
    preview: Preview | None = None
    is_polled: bool = False  # What we store shows the result.


def apply(access: Access, action: Action) -> ActionResult:
    """Raise ActionError, or BadField before anything is sent. `catalog.find` checks the right."""
    if earlier := _find_duplicate(access, action):
        return _repeat_result(access, earlier)
    if isinstance(action, Cancel):
        return _cancel(access, action)
    plan = plans.plan_from_database(access, action)
    action.validate_final()
    if plan.obstacle:
        raise plan.obstacle
    if action.evicts:
        running.poll_now(plan.cluster)  # Work may have been admitted since the last poll.
    run = None
    try:
        with _require_lease(plan.cluster) as lease:
            recover(plan.cluster, lease)
            if earlier := _find_duplicate(access, action):
                return _repeat_result(access, earlier)
            entry = _create_entry(access, plan, **change_columns(plan.change))
            with LiveCluster(entry.installation, lease) as live:
                run = ActionRunner(entry, live, lease, plan.context)
                plan, foreseen = _prepare(access, plan, run)
                if not action.start:
                    run.advance()
        is_polled = running.poll_if_changed(run)
        if is_polled and any(step.edit.is_wait for step in plan.steps):
            running.continue_action(entry)  # It may fit already.
        entry = _reread(access, entry)
    except (OperationalError, InterfaceError) as error:
        if run and run.has_sent:
            raise OutcomeUnknown(_SENT_BUT_NOT_STORED) from error
        raise
    if run.error or entry.outcome in (
        ActionOutcome.FAILED,
        ActionOutcome.PARTIAL,
        ActionOutcome.UNKNOWN,
        ActionOutcome.SKIPPED,
    ):
        raise _failure(entry, run.error)
    return ActionResult(entry, plan, foreseen, is_polled)


def _cancel(access: Access, action: Cancel) -> ActionResult:
    """Drop what an action has still to do."""
    entry = action.entry
    if not catalog.has_role_for(access, entry, action.name):  # It has no step to ask at.
        needed = (right for _, right in action.needed_rights(entry))
        rights.require(access, entry.cluster, needed, max_age=0)
    with _require_lease(entry.cluster), transaction.atomic():
        if earlier := _find_duplicate(access, action):
            return _repeat_result(access, earlier)
        entry.refresh_from_db()
        plan = plans.plan_from_database(access, action)
        if not can_be_cancelled(entry):
            raise Conflict("There is nothing left of it to cancel.")
        if plan.refusal:
            raise plan.refusal
        own = _create_entry(
            access,
            plan,
            setting=cancel_remaining(entry, f"{access.user.get_username()} cancelled it."),
            before="planned",
            after="cancelled",
            outcome=ActionOutcome.SUCCEEDED,
        )
    if not plans.obstacle(entry.cluster):
        running.continue_action(entry)
    return ActionResult(_reread(access, own))


@contextmanager
def _require_lease(cluster: Cluster) -> Iterator[Lease]:
    try:
        with running.action_lease(cluster, _WAIT_FOR_OTHER_ACTION) as lease:
            if lease is None:
                raise Conflict(f"Another action on {cluster} is still being sent. Try again.")
            yield lease
    except LeaseLost as error:
        raise OutcomeUnknown("It took too long, and another process has taken it over.") from error


def _find_duplicate(access: Access, action: Action) -> AuditEntry | None:
    if not action.request_id:
        return None
    own = AuditEntry.objects.filter(who=access.user.get_username(), request_id=_request_key(action))
    return own.exclude(outcome=ActionOutcome.FAILED).first()


def _request_key(action: Action) -> str:
    """An id that is used again for something else is another request."""
    obj = action.obj
    values = [field.value_in(action.data) for field in action.fields()]
    asked = (type(obj).__name__, obj.pk, action.name, action.reason, values)
    return action.request_id and sha256(repr((action.request_id, asked)).encode()).hexdigest()


def _reread(access: Access, entry: AuditEntry) -> AuditEntry:
    return with_future(access.audit()).get(pk=entry.pk)


def _repeat_result(access: Access, earlier: AuditEntry) -> ActionResult:
    if earlier.outcome in (ActionOutcome.PARTIAL, ActionOutcome.UNKNOWN, ActionOutcome.SKIPPED):
        raise _failure(earlier, None)
    return ActionResult(_reread(access, earlier))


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
        request_id=_request_key(action),
        **columns,
    )


def _prepare(access: Access, plan: ActionPlan, run: ActionRunner) -> tuple[ActionPlan, Preview]:
    """Read the objects and dry-run each request. If any of that fails, nothing has changed."""
    entry = run.entry
    try:
        entry.identity = run.live.identity
        plan = plans.plan_from_cluster(plan, run.live, run.read)
        entry.before, entry.after = plan.change.before, plan.change.after
        plans.require_as_expected(plan)
        if plan.refusal:
            raise plan.refusal
        foreseen = preview(access, plan)
        require_same_evictions(plan.action, foreseen)
        if foreseen.objection:
            raise Conflict(foreseen.objection)
        run.lease.renew()
        steps = save_planned_steps(entry, plan.steps)
        plans.dry_run_requests(plan, run.live, lambda place, call: run.send(steps[place], call))
    except LeaseLost:
        raise
    except Exception as error:
        entry.outcome, entry.message, entry.awaits_undo = ActionOutcome.FAILED, str(error), False
        with transaction.atomic():
            entry.steps.update(outcome=ActionOutcome.SKIPPED)
            entry.save()
        raise
    if plan.changes_nothing and foreseen.pending_warning:
        steps[0].message = foreseen.pending_warning
        steps[0].save()
    if plan.action.evicts:
        evicts = foreseen.forecast.evicts
        entry.evicted = [str(workload) for workload in (*evicts.named, *evicts.hidden)]
    entry.save()
    entry.sum_up()
    return plan, foreseen


def _failure(entry: AuditEntry, error: ActionError | None) -> ActionError:
    kind = {ActionOutcome.UNKNOWN: OutcomeUnknown, ActionOutcome.SKIPPED: Conflict}.get(
        ActionOutcome(entry.outcome)
    )
    start = "Only part of it was done. " if entry.outcome == ActionOutcome.PARTIAL else ""
    return (kind or (type(error) if error else ClusterFailed))(start + entry.message)
