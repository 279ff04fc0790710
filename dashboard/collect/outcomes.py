"""What a poll tells of earlier actions: whether they came about, and whether they still stand."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import QuerySet

from dashboard.collect.lease import is_free
from dashboard.collect.readings import Scope
from dashboard.collect.writing import batched
from dashboard.domain.queues import QueueKey
from dashboard.models import ActionLease, Outcome, Step, UnreadableObject
from dashboard.schedulers.changes import Change
from dashboard.schedulers.protocol import Inventory

# Controllers give up sooner. A change that comes later is more likely someone else's.
_PATIENCE_MINUTES = 10


def settle_outcomes(scope: Scope) -> None:
    watched = list(_steps(scope).filter(is_watched=True, changed_at__lt=scope.at))
    # An action that is under way may still be waiting for its answer.
    if not watched or ActionLease.objects.filter(~is_free(), cluster=scope.cluster).exists():
        return
    for step in watched:
        found, told = _as_found(scope, step), f"The poll at {scope.at:%H:%M:%S} UTC found"
        is_late = scope.at - step.changed_at > timedelta(minutes=_PATIENCE_MINUTES)
        if found and found.is_in_force and not (is_late and step.outcome != Outcome.UNKNOWN):
            step.succeed(found, _version(scope, step), f"{told} the change.")
        elif found and step.outcome == Outcome.UNKNOWN:
            _did_not_arrive(step, f"{told} that the change had not arrived.")
        elif is_late and step.outcome != Outcome.UNKNOWN:
            step.is_watched = False
            step.save()
            if step.outcome == Outcome.PENDING:
                words = f"No poll found the change within {_PATIENCE_MINUTES} minutes."
                step.end(Outcome.UNKNOWN, words)
        elif step.outcome == Outcome.UNKNOWN and _is_gone(step):
            step.is_watched = False
            step.end(Outcome.FAILED, f"{told} that {step.target} had gone.")
        else:
            continue
        step.entry.sum_up()


def notice_changes(scope: Scope, changed: Collection[QueueKey]) -> None:
    """What someone else has changed is no longer ours to undo, even if they change it back."""
    for names in batched({key.name for key in changed}):
        for step in _steps(scope).filter(stands=True, queue__name__in=names):
            found = _as_found(scope, step)
            # A poll that was under way can still store the state from before.
            is_later = _version(scope, step) >= step.version
            if _is_gone(step) or (found and is_later and found.mark != step.left):
                Step.objects.filter(pk=step.pk).update(stands=False)


def _steps(scope: Scope) -> QuerySet[Step]:
    own = Step.objects.filter(entry__cluster=scope.cluster, entry__scheduler=scope.rules.name)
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


def _is_gone(step: Step) -> bool:
    target = step.target
    return not target or bool(target.deleted_at) or target.record.uid != step.uid


def _version(scope: Scope, step: Step) -> int:
    cursor = step.target and scope.state_of(scope.rules.actor.place(step.target.record).kind).cursor
    return cursor.resource_version if cursor else 0


def _as_found(scope: Scope, step: Step) -> Change | None:
    """None unless this poll has read the very object that was acted on."""
    if step.target is None or _is_gone(step):
        return None
    record = step.target.record
    kind, namespace, name = scope.rules.actor.place(record)
    unreadable = scope.rows(UnreadableObject).filter(kind=kind.name, namespace=namespace, name=name)
    if not scope.state_of(kind).is_current or unreadable.exists():
        return None
    return scope.rules.actor.plan(step.edit, record, Inventory({}))
