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
from dashboard.actions.plans import Plan
from dashboard.actions.previews import Preview, preview, require_same_evictions
from dashboard.actions.running import ActionRunner
from dashboard.actions.steps import add_planned, call_off, words_of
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
    return _between_steps(cluster).exists() or _unprepared(cluster).exists()


def close_interrupted(cluster: Cluster) -> None:
    """Give each action whose process has died the outcome that its steps show."""
    for entry in _between_steps(cluster):
        entry.sum_up()
    for entry in _unprepared(cluster):
        _drop(entry)


def _between_steps(cluster: Cluster) -> QuerySet[AuditEntry]:
    unknown = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.UNKNOWN)
    return unknown.exclude(steps__outcome=ActionOutcome.UNKNOWN)


def _unprepared(cluster: Cluster) -> QuerySet[AuditEntry]:
    """Once it is prepared, a window is `scheduled`, and any other action takes its first step."""
    running = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING)
    return running.exclude(steps__outcome__in=set(ActionOutcome) - {ActionOutcome.SCHEDULED})


@transaction.atomic
def _drop(entry: AuditEntry) -> None:
    """Whoever asked for it got no answer, and may have done something else since."""
    entry.outcome, entry.awaits_undo = ActionOutcome.FAILED, False
    entry.message = "Queuedeck stopped before it had changed anything."
    entry.save()
    entry.steps.update(outcome=ActionOutcome.SKIPPED)


class Result(NamedTuple):
    entry: AuditEntry | None  # None for a dry run.
    plan: Plan | None = None  # None where the same request had come before.
    preview: Preview | None = None
    is_polled: bool = False  # What we store shows the result.


def apply(access: Access, action: Action) -> Result:
    """Raise ActionError, or BadField before anything is sent. `catalog.find` checks the right."""
    if earlier := _same_request(access, action):
        return _again(access, earlier)
    if isinstance(action, Cancel):
        return _cancel(access, action)
    plan = plans.stored_plan(access, action)
    action.validate_for_real()
    if plan.obstacle:
        raise plan.obstacle
    if action.evicts:
        running.poll_now(plan.cluster)  # Work may have been admitted since the last poll.
    run = None
    try:
        with _turn(plan.cluster) as lease:
            recover(plan.cluster, lease)
            if earlier := _same_request(access, action):
                return _again(access, earlier)
            entry = _open_entry(access, plan, **words_of(plan.change))
            with LiveCluster(entry.installation, lease) as live:
                run = ActionRunner(entry, live, lease, plan.around)
                plan, foreseen = _prepare(access, plan, run)
                if not action.start:
                    run.advance()
        is_polled = running.show_result(run)
        if is_polled and any(step.edit.is_wait for step in plan.steps):
            running.go_on(entry)  # It may fit already.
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
    return Result(entry, plan, foreseen, is_polled)


def _cancel(access: Access, action: Cancel) -> Result:
    """Drop what an action has still to do."""
    entry = action.entry
    if not catalog.has_role_for(access, entry, action.name):  # It has no step to ask at.
        needed = (right for _, right in action.needed_rights(entry))
        rights.require(access, entry.cluster, needed, max_age=0)
    with _turn(entry.cluster), transaction.atomic():
        if earlier := _same_request(access, action):
            return _again(access, earlier)
        entry.refresh_from_db()
        plan = plans.stored_plan(access, action)
        if not can_be_cancelled(entry):
            raise Conflict("There is nothing left of it to cancel.")
        if plan.refusal:
            raise plan.refusal
        own = _open_entry(
            access,
            plan,
            setting=call_off(entry, f"{access.user.get_username()} cancelled it."),
            before="planned",
            after="cancelled",
            outcome=ActionOutcome.SUCCEEDED,
        )
    if not plans.obstacle(entry.cluster):
        running.go_on(entry)
    return Result(_reread(access, own))


@contextmanager
def _turn(cluster: Cluster) -> Iterator[Lease]:
    try:
        with running.turn(cluster, _WAIT_FOR_OTHER_ACTION) as lease:
            if lease is None:
                raise Conflict(f"Another action on {cluster} is still being sent. Try again.")
            yield lease
    except LeaseLost as error:
        raise OutcomeUnknown("It took too long, and another process has taken it over.") from error


def _same_request(access: Access, action: Action) -> AuditEntry | None:
    if not action.request_id:
        return None
    own = AuditEntry.objects.filter(who=access.user.get_username(), request_id=_key(action))
    return own.exclude(outcome=ActionOutcome.FAILED).first()


def _key(action: Action) -> str:
    """An id that is used again for something else is another request."""
    action_target = action.action_target
    values = [field.value_in(action.data) for field in action.fields()]
    asked = (type(action_target).__name__, action_target.pk, action.name, action.reason, values)
    return action.request_id and sha256(repr((action.request_id, asked)).encode()).hexdigest()


def _reread(access: Access, entry: AuditEntry) -> AuditEntry:
    return with_future(access.audit()).get(pk=entry.pk)


def _again(access: Access, earlier: AuditEntry) -> Result:
    if earlier.outcome in (ActionOutcome.PARTIAL, ActionOutcome.UNKNOWN, ActionOutcome.SKIPPED):
        raise _failure(earlier, None)
    return Result(_reread(access, earlier))


def _open_entry(access: Access, plan: Plan, **columns: str) -> AuditEntry:
    action = plan.action
    return AuditEntry.objects.create(
        **action.action_target.naming_columns,
        **target_columns(action.target),
        to_queue=action.to_queue(plan.around),
        who=access.user.get_username(),
        user=access.user,
        kubernetes_user=plan.kubernetes_user,
        what=action.name,
        why=action.reason,
        starts_at=action.start,
        until=action.end,
        awaits_undo=action.end is not None,
        concerns=action.action_target if isinstance(action.action_target, AuditEntry) else None,
        request_id=_key(action),
        **columns,
    )


def _prepare(access: Access, plan: Plan, run: ActionRunner) -> tuple[Plan, Preview]:
    """Read the objects and dry-run each request. If any of that fails, nothing has changed."""
    entry = run.entry
    try:
        entry.identity = run.live.identity
        plan = plans.live_plan(plan, run.live, run.read)
        entry.before, entry.after = plan.change.before, plan.change.after
        plans.require_as_expected(plan)
        if plan.refusal:
            raise plan.refusal
        foreseen = preview(access, plan)
        require_same_evictions(plan.action, foreseen)
        if foreseen.objection:
            raise Conflict(foreseen.objection)
        run.lease.renew()
        steps = add_planned(entry, plan.steps)
        plans.try_out(plan, run.live, lambda place, call: run.send(steps[place], call))
    except LeaseLost:
        raise
    except Exception as error:
        entry.outcome, entry.message, entry.awaits_undo = ActionOutcome.FAILED, str(error), False
        with transaction.atomic():
            entry.steps.update(outcome=ActionOutcome.SKIPPED)
            entry.save()
        raise
    if plan.changes_nothing and foreseen.unsettled:
        steps[0].message = foreseen.unsettled
        steps[0].save()
    if plan.action.evicts:
        evicts = foreseen.outlook.evicts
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
