"""What a poll tells of earlier actions: whether they came about, and whether they still stand."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import QuerySet

from dashboard.collect.bulk import batched
from dashboard.collect.lease import is_free
from dashboard.collect.readings import Scope
from dashboard.domain.queues import QueueKey
from dashboard.models import ActionLease, Outcome, Step, UnreadableObject
from dashboard.schedulers.changes import Change
from dashboard.schedulers.inventory import Inventory

_FOR_A_REQUEST = timedelta(seconds=90)  # The API server gives one up after 60.
_FOR_A_CONTROLLER = timedelta(minutes=10)


def settle_outcomes(scope: Scope) -> None:
    watched = list(_steps(scope).filter(is_watched=True, changed_at__lt=scope.at).order_by("pk"))
    # An action that is under way may still be waiting for its answer.
    if not watched or ActionLease.objects.filter(~is_free(), cluster=scope.cluster).exists():
        return
    for step in watched:
        if _settle(scope, step):
            step.entry.sum_up()


def _settle(scope: Scope, step: Step) -> bool:
    """Tells whether its outcome has changed."""
    found, told = _as_found(scope, step), f"The poll at {scope.at:%H:%M:%S} UTC found"
    if step.outcome != Outcome.UNKNOWN and scope.at > _watched_until(step):
        step.is_watched = False
        if step.outcome == Outcome.FAILED:
            step.save()
            return False
        step.end(Outcome.UNKNOWN, "No poll found the change in time.")
    elif found and found.is_in_force:
        if step.outcome == Outcome.FAILED:
            step.entry.steps.filter(outcome=Outcome.SKIPPED).update(
                outcome=Outcome.FAILED, message="It was dropped, since the first step seemed lost."
            )
        step.succeed(found, _version(scope, step), f"{told} the change.")
    elif step.outcome != Outcome.UNKNOWN:
        return False
    elif found:
        _did_not_arrive(step, f"{told} that the change had not arrived.")
    elif step.is_gone:
        step.is_watched = False
        step.end(Outcome.FAILED, f"{told} that {step.target} had gone.")
    return step.outcome != Outcome.UNKNOWN or not step.is_watched


def _watched_until(step: Step) -> datetime:
    """A change that comes later is more likely someone else's."""
    if step.outcome == Outcome.FAILED:
        return step.changed_at + _FOR_A_REQUEST
    entry = step.entry
    return (
        entry.until if entry.until and entry.awaits_undo else step.changed_at
    ) + _FOR_A_CONTROLLER


def notice_changes(scope: Scope, changed: Collection[QueueKey]) -> None:
    """What someone else has changed is no longer ours to undo, even if they change it back."""
    for names in batched({key.name for key in changed}):
        for step in _steps(scope).filter(stands=True, queue__name__in=names):
            found = _as_found(scope, step)
            # A poll that was under way can still store the state from before.
            is_later = _version(scope, step) >= step.version
            if step.is_gone or (found and is_later and found.mark != step.left):
                Step.objects.filter(pk=step.pk).update(stands=False)


def _steps(scope: Scope) -> QuerySet[Step]:
    own = Step.objects.filter(entry__cluster=scope.cluster, entry__scheduler=scope.adapter.name)
    return own.select_related("queue", "workload")


def _did_not_arrive(step: Step, message: str) -> None:
    """An action that has begun is finished, so its step is sent again."""
    entry = step.entry
    if entry.has_begun:
        step.is_watched = False
        step.end(Outcome.SCHEDULED, message)
    else:
        step.end(Outcome.FAILED, message)  # It is still watched: it may yet arrive.
        entry.steps.filter(outcome=Outcome.SCHEDULED).update(outcome=Outcome.SKIPPED)


def _version(scope: Scope, step: Step) -> int:
    cursor = (
        step.target and scope.state_of(scope.adapter.actor.place(step.target.record).kind).cursor
    )
    return cursor.resource_version if cursor else 0


def _as_found(scope: Scope, step: Step) -> Change | None:
    """None unless this poll has read the very object that was acted on."""
    if step.target is None or step.is_gone:
        return None
    record = step.target.record
    kind, namespace, name = scope.adapter.actor.place(record)
    unreadable = scope.rows(UnreadableObject).filter(kind=kind.name, namespace=namespace, name=name)
    if not scope.state_of(kind).is_current or unreadable.exists():
        return None
    return scope.adapter.actor.plan(step.edit, record, Inventory({}))
