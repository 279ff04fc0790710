"""Tells from an object's state whether earlier actions took effect, and are still in force."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import OuterRef, QuerySet, Subquery

from dashboard import models
from dashboard.collect import intents
from dashboard.collect.bulk import batched
from dashboard.collect.lease import is_free
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.edits import TargetRecord
from dashboard.domain.intents import SettingKey, Transfer
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.models import (
    ActionLease,
    ActionOutcome,
    ActionStep,
    Queue,
    QueueIntents,
    UnreadableObject,
)
from dashboard.models.audit import IN_DOUBT, OPEN, Target, target_columns
from dashboard.schedulers.cluster_state import ClusterState

_REQUEST_TIMEOUT = timedelta(seconds=90)  # The API server gives one up after 60.
_CONTROLLER_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True)
class Observation:
    """Holds an object as a poll or an action has read it."""

    target: Target
    record: TargetRecord
    version: int
    at: datetime
    reader: str = "A read"

    def say_found(self, what: str) -> str:
        return f"{self.reader} at {self.at:%H:%M:%S} UTC found {what}."


def observe(seen: Observation, keys: Iterable[SettingKey] = ()) -> None:
    """Resolve the requests that got no answer. Any other difference is then someone else's edit.

    No request for the object may be on its way. `keys` are the settings about to be changed."""
    with intents.locked(seen.target.cluster_id):
        on_target = ActionStep.objects.filter(uid=seen.record.uid, **target_columns(seen.target))
        watched = on_target.filter(is_watched=True)
        # Of two requests for the same change, the later one is taken to have made it.
        for pk in watched.order_by("-changed_at", "-pk").values_list("pk", flat=True):
            if step := watched.filter(pk=pk).first():
                _resolve_step(step, seen)
        if isinstance(seen.target, Queue) and isinstance(seen.record, QueueRecord):
            intents.notice_outside_changes(seen.target, seen.record, seen.version, keys)


def complete(
    step: ActionStep, seen: Observation, outcome: ActionOutcome, message: str = ""
) -> None:
    """Note that the object is as the step would have it, whether or not it took a request."""
    change = seen.target.adapter.actor.plan(step.edit, seen.record, ClusterState({}))
    with intents.locked(seen.target.cluster_id):
        others = step.on_same_object()
        if outcome == ActionOutcome.SUCCEEDED:
            # A patch names the version that it was made for, so it cannot arrive after this change.
            lost = others.filter(is_watched=True).exclude(outcome__in=IN_DOUBT)
            moot = [old.pk for old in lost if not old.can_act_late or old.setting == step.setting]
            lost.filter(pk__in=moot).update(is_watched=False)
        if isinstance(seen.target, Queue) and isinstance(seen.record, QueueRecord) and step.intent:
            intents.record_step(step, seen.target, seen.record, seen.version)
        elif outcome == ActionOutcome.SUCCEEDED:
            others.filter(stands=True, intent=None, setting=step.setting).update(stands=False)
            step.stands = True
        if change.setting == step.setting:
            step.after = change.before
        step.left, step.version, step.is_watched = change.mark, seen.version, False
        if step.tidies_up:
            step.undo = None
        else:
            same = {"pk": step.entry_id, "queue": step.queue_id, "setting": step.setting}
            models.AuditEntry.objects.filter(**same).update(before=step.before, after=step.after)
        step.end(outcome, message)


def observe_poll(scope: PollScope, changed: Collection[QueueKey]) -> ChangeSet:
    """Look at the objects that have a request in doubt, and at the queues that have changed."""
    if not (_watched_steps(scope).exists() or any(_edited_outside(scope, changed))):
        return ChangeSet()
    with intents.locked(scope.cluster.pk):
        # An action that is under way may still be waiting for its answer.
        is_busy = ActionLease.objects.filter(~is_free(), cluster=scope.cluster).exists()
        watched = list(_watched_steps(scope))
        before = _progress_of(watched)
        unsure = {step.target for step in watched if is_busy or step.changed_at >= scope.at}
        for step in watched:
            is_pending = step.outcome == ActionOutcome.PENDING
            is_hopeless = scope.at > _watched_until(step) if is_pending else step.is_gone
            if is_hopeless and step.target not in unsure:
                _stop_watching(step, scope.at)
        targets = [step.target for step in watched if not step.is_gone]
        for target in dict.fromkeys([*targets, *_edited_outside(scope, changed)]):
            if target is None or target in unsure:
                continue
            if isinstance(target, Queue) and target.deleted_at:
                intents.notice_outside_changes(target, None, 0)
            elif seen := _polled_observation(scope, target):
                observe(seen)
        after = _progress_of(watched)
    # An outside edit needs no entry here, since its queue is among the edited ones.
    return ChangeSet(observed_steps={pk for pk in before if after.get(pk) != before[pk]})


def _progress_of(steps: Collection[ActionStep]) -> dict[int, tuple[object, ...]]:
    """Read what a poll can change of each step, and of its queue's intents."""
    stored_intents = QueueIntents.objects.filter(queue=OuterRef("queue")).values("settings")
    rows = ActionStep.objects.filter(pk__in=[step.pk for step in steps])
    columns = "pk", "outcome", "changed_at", "is_watched", Subquery(stored_intents)
    return {row[0]: row for row in rows.values_list(*columns)}


def _resolve_step(step: ActionStep, seen: Observation) -> None:
    """Decide from the object whether a step whose answer was lost has taken effect."""
    if seen.target.adapter.actor.plan(step.edit, seen.record, ClusterState({})).is_in_force:
        was_given_up = step.outcome == ActionOutcome.FAILED
        complete(step, seen, ActionOutcome.SUCCEEDED, seen.say_found("the change"))
        if was_given_up:
            _reopen_dropped_steps(step)
        if _is_lone_half(step):
            step.add_reversal(step.entry)
    elif step.outcome == ActionOutcome.UNKNOWN:
        _did_not_arrive(step, seen.say_found("that the change had not arrived"))
    else:
        if step.outcome not in OPEN and seen.at > _watched_until(step):
            ActionStep.objects.filter(pk=step.pk).update(is_watched=False)
        return
    step.entry.sum_up()


def _did_not_arrive(step: ActionStep, message: str) -> None:
    """Have the step sent again if its action has begun, and else fail it. It may yet arrive."""
    if step.entry.has_begun:
        step.end(ActionOutcome.SCHEDULED, message)
    else:
        step.end(ActionOutcome.FAILED, message)
        scheduled = step.entry.steps.filter(outcome=ActionOutcome.SCHEDULED)
        scheduled.update(outcome=ActionOutcome.SKIPPED)


def _reopen_dropped_steps(step: ActionStep) -> None:
    """Go on with an action whose first request came late. Without a required step, only tidy up."""
    dropped = step.entry.steps.filter(outcome=ActionOutcome.SKIPPED)
    message = "It was dropped, since the first step seemed lost."
    if dropped.filter(is_required=True).update(outcome=ActionOutcome.FAILED, message=message):
        dropped = dropped.filter(reverts__entry=step.entry_id)
    dropped.update(outcome=ActionOutcome.SCHEDULED)


def _is_lone_half(step: ActionStep) -> bool:
    """Tell whether it is one side of a move whose other side was given up or taken back."""
    if not (step.is_required and isinstance(step.intent, Transfer)):
        return False
    other = step.entry.steps.filter(is_required=True).exclude(pk=step.pk)
    goes_on = other.filter(outcome__in=(*OPEN, ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED))
    return not goes_on.exclude(reverted_by__entry=step.entry_id).exists()


def _watched_until(step: ActionStep) -> datetime:
    """Return the time after which a matching change is more likely someone else's."""
    if step.outcome != ActionOutcome.PENDING and not step.can_act_late:
        return step.changed_at + _REQUEST_TIMEOUT
    entry = step.entry
    since = entry.until if entry.until and entry.awaits_undo else step.changed_at
    return since + _CONTROLLER_TIMEOUT


def _stop_watching(step: ActionStep, now: datetime) -> None:
    step.is_watched = step.outcome == ActionOutcome.PENDING and step.entry.is_timed_undo
    if step.is_watched:
        step.end(ActionOutcome.SCHEDULED, "No poll found the change in time, so it is sent again.")
    elif step.outcome == ActionOutcome.PENDING:
        step.end(ActionOutcome.UNKNOWN, "No poll found the change in time.")
    elif step.outcome == ActionOutcome.UNKNOWN:
        message = f"The poll at {now:%H:%M:%S} UTC found that {step.target} had gone."
        step.give_up(ActionOutcome.FAILED, message)
    else:
        step.save()
    step.entry.sum_up()


def _watched_steps(scope: PollScope) -> QuerySet[ActionStep]:
    steps = ActionStep.objects.filter(
        entry__cluster=scope.cluster, entry__scheduler=scope.adapter.name
    )
    return steps.filter(is_watched=True).select_related("queue", "workload").order_by("pk")


def _edited_outside(scope: PollScope, changed: Collection[QueueKey]) -> Iterable[Queue]:
    """Yield those of the changed queues whose settings are no longer as Queuedeck left them."""
    for names in batched({key.name for key in changed}):
        queues = scope.rows(Queue).filter(name__in=names)
        for stored in QueueIntents.objects.filter(queue__in=queues).select_related("queue"):
            queue = stored.queue
            record = None if queue.deleted_at else queue.record
            if intents.changed_outside(queue, record, stored):
                yield queue


def _polled_observation(scope: PollScope, target: Target) -> Observation | None:
    """Return None unless this poll has read the object, and no action has seen a later version."""
    kind, namespace, name = scope.adapter.actor.ref(target.record)
    unreadable = scope.rows(UnreadableObject).filter(kind=kind.name, namespace=namespace, name=name)
    if not scope.state_of(kind).is_current or unreadable.exists():
        return None
    version = scope.polled_version(target.record)
    # A poll that was under way can still store the state from before an action.
    newer = QueueIntents.objects.filter(queue=target.pk, version__gt=version)
    if isinstance(target, Queue) and newer.exists():
        return None
    return Observation(target, target.record, version, scope.at, "The poll")
