"""Carries out what someone has just asked for, and leaves an audit entry however that ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import QuerySet

from dashboard.actions import orders, plans, running
from dashboard.actions.errors import ActionError, ClusterFailed, Conflict, OutcomeUnknown
from dashboard.actions.live import Live
from dashboard.actions.orders import Addressee, Order
from dashboard.actions.plans import Plan
from dashboard.actions.previews import Preview, preview
from dashboard.actions.running import Run
from dashboard.actions.steps import add_planned, call_off, own_steps_left, words_of
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.domain.edits import Action, BadField
from dashboard.models import AuditEntry, Cluster, Outcome, Step
from dashboard.models.audit import target_columns
from dashboard.queries.access import Access
from dashboard.queries.audit import can_be_cancelled, with_future

_WAIT_FOR_OTHER_ACTION = timedelta(seconds=25)
_SENT_BUT_NOT_STORED = (
    "The change was sent, but then the database failed: it is down, busy or full. "
    "Once it works again, the audit trail will tell the outcome."
)


class Result(NamedTuple):
    entry: AuditEntry | None  # None for a dry run.
    plan: Plan | None = None  # None where the same request had come before.
    preview: Preview | None = None
    is_polled: bool = False  # What we store shows the result.


def apply(access: Access, addressee: Addressee, order: Order) -> Result:
    """Raises ActionError, or BadField before anything is sent."""
    orders.require_right(access, addressee, order.action)
    if earlier := _same_request(access, addressee, order):
        return _again(earlier)
    plan = plans.stored_plan(access, addressee, order)
    if order.action == Action.MAINTENANCE and not order.until:
        raise BadField("until", "Say when it ends.")
    if plan.obstacle:
        raise plan.obstacle
    run = None
    try:
        with _turn(addressee.cluster) as lease:
            if earlier := _same_request(access, addressee, order):
                return _again(earlier)
            entry = _open_entry(access, addressee, order, **words_of(plan.change))
            with Live(addressee.installation, lease) as live:
                run = Run(entry, live, lease, plan.around)
                plan, foreseen = _prepare(access, plan, run)
                if not order.starts_at:
                    run.advance()
        is_polled = running.show_result(run)
        if is_polled and entry.outcome == Outcome.RUNNING and order.action == Action.SHRINK:
            running.go_on(entry)  # It may fit already.
        entry = _reread(entry)
    except (OperationalError, InterfaceError) as error:
        if run and run.has_sent:
            raise OutcomeUnknown(_SENT_BUT_NOT_STORED) from error
        raise
    if run.error or entry.outcome in (
        Outcome.FAILED,
        Outcome.PARTIAL,
        Outcome.UNKNOWN,
        Outcome.SKIPPED,
    ):
        raise _failure(entry, run.error)
    return Result(entry, plan, foreseen, is_polled)


def cancel(access: Access, entry: AuditEntry, order: Order) -> Result:
    """Drops what an action has still to do."""
    orders.require_right(access, entry, Action.CANCEL)
    orders.check_fields(order, entry)
    if earlier := _same_request(access, entry, order):
        return _again(earlier)
    with _turn(entry.cluster), transaction.atomic():
        if earlier := _same_request(access, entry, order):
            return _again(earlier)
        entry.refresh_from_db()
        if not can_be_cancelled(entry):
            raise Conflict("There is nothing left of it to cancel.")
        setting = call_off(entry, _to_cancel(entry), f"{access.user.get_username()} cancelled it.")
        own = _open_entry(
            access,
            entry,
            order,
            setting=setting,
            before="planned",
            after="cancelled",
            outcome=Outcome.SUCCEEDED,
        )
    if not orders.obstacle(entry.cluster):
        running.go_on(entry)
    return Result(_reread(own))


def _to_cancel(entry: AuditEntry) -> QuerySet[Step]:
    """What an action must put back is dropped only where nothing else is left."""
    own = own_steps_left(entry)
    return own if own.exists() else entry.steps.filter(outcome=Outcome.SCHEDULED)


@contextmanager
def _turn(cluster: Cluster) -> Iterator[Lease]:
    try:
        with running.turn(cluster, _WAIT_FOR_OTHER_ACTION) as lease:
            if lease is None:
                raise Conflict(f"Another action on {cluster} is still being sent. Try again.")
            yield lease
    except LeaseLost as error:
        raise OutcomeUnknown("It took too long, and another process has taken it over.") from error


def _same_request(access: Access, addressee: Addressee, order: Order) -> AuditEntry | None:
    if not order.request_id:
        return None
    own = AuditEntry.objects.filter(
        who=access.user.get_username(), request_id=_key(addressee, order)
    )
    return own.exclude(outcome=Outcome.FAILED).first()


def _key(addressee: Addressee, order: Order) -> str:
    """An id that is used again for something else is another request."""
    asked = repr((type(addressee).__name__, addressee.pk, replace(order, expected=None)))
    return order.request_id and sha256(asked.encode()).hexdigest()


def _reread(entry: AuditEntry) -> AuditEntry:
    return with_future(AuditEntry.objects.all()).get(pk=entry.pk)


def _again(earlier: AuditEntry) -> Result:
    if earlier.outcome in (Outcome.PARTIAL, Outcome.UNKNOWN, Outcome.SKIPPED):
        raise _failure(earlier, None)
    return Result(_reread(earlier))


def _open_entry(access: Access, addressee: Addressee, order: Order, **columns: str) -> AuditEntry:
    earlier = addressee if isinstance(addressee, AuditEntry) else None
    target = addressee.target if isinstance(addressee, AuditEntry) else addressee
    return AuditEntry.objects.create(
        **addressee.naming_columns,
        **target_columns(target),
        who=access.user.get_username(),
        user=access.user,
        what=order.action,
        why=order.reason,
        starts_at=order.starts_at,
        until=order.until,
        awaits_undo=order.until is not None,
        concerns=earlier,
        request_id=_key(addressee, order),
        **columns,
    )


def _prepare(access: Access, plan: Plan, run: Run) -> tuple[Plan, Preview]:
    """Reads the objects and dry-runs each request. If any of that fails, nothing has changed."""
    entry = run.entry
    try:
        entry.identity = run.live.identity
        plan = plans.live_plan(plan, run.live)
        entry.before, entry.after = plan.change.before, plan.change.after
        plans.require_as_expected(plan)
        foreseen = preview(access, plan)
        if plan.order.action == Action.SHRINK and foreseen.would_evict:
            raise Conflict(foreseen.would_evict)
        run.lease.renew()
        steps = add_planned(entry, plan)
        plans.try_out(plan, run.live, lambda place, call: run.send(steps[place], call))
    except LeaseLost:
        raise
    except Exception as error:
        entry.outcome, entry.message, entry.awaits_undo = Outcome.FAILED, str(error), False
        with transaction.atomic():
            entry.steps.update(outcome=Outcome.SKIPPED)
            entry.save()
        raise
    if plan.changes_nothing and foreseen.unsettled:
        steps[0].message = foreseen.unsettled
        steps[0].save()
    entry.save()
    entry.sum_up()
    return plan, foreseen


def _failure(entry: AuditEntry, error: ActionError | None) -> ActionError:
    kind = {Outcome.UNKNOWN: OutcomeUnknown, Outcome.SKIPPED: Conflict}.get(Outcome(entry.outcome))
    start = "Only part of it was done. " * (entry.outcome == Outcome.PARTIAL)
    return (kind or (type(error) if error else ClusterFailed))(start + entry.message)
