"""Tells from an object's state whether earlier actions took effect, and are still in force."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import OuterRef, QuerySet, Subquery

from dashboard.collect import intents
from dashboard.collect.bulk import batched
from dashboard.collect.lease import is_free
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.edits import TargetRecord
from dashboard.domain.intents import SettingKey, Transfer
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.models import ActionLease, ActionStep, Queue, QueueIntents, UnreadableObject
from dashboard.models.audit import IN_DOUBT, OPEN, ActionOutcome, AuditEntry, Target, target_columns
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
    """Record that the object has the step's change, and retire the steps that this supersedes."""
    change = seen.target.adapter.actor.plan(step.edit, seen.record, ClusterState({}))
    with intents.locked(seen.target.cluster_id):
        other_steps = step.on_same_object()
        if outcome == ActionOutcome.SUCCEEDED:
            # A patch names the version that it was made for, so it cannot arrive after this change.
            given_up = other_steps.filter(is_watched=True).exclude(outcome__in=IN_DOUBT)
            moot = (old for old in given_up if not old.can_act_late or old.setting == step.setting)
            given_up.filter(pk__in=[old.pk for old in moot]).update(is_watched=False)
        if isinstance(seen.target, Queue) and isinstance(seen.record, QueueRecord) and step.intent:
            intents.record_step(step, seen.target, seen.record, seen.version)
        elif outcome == ActionOutcome.SUCCEEDED:
            other_steps.filter(stands=True, intent=None, setting=step.setting).update(stands=False)
            step.stands = True
        if change.setting == step.setting:
            step.after = change.before
        step.left, step.version, step.is_watched = change.mark, seen.version, False
        if step.tidies_up:
            step.undo = None
        else:
            entry_filter = {"pk": step.entry_id, "queue": step.queue_id, "setting": step.setting}
            AuditEntry.objects.filter(**entry_filter).update(before=step.before, after=step.after)
        step.end(outcome, message)


def observe_poll(scope: PollScope, changed: Collection[QueueKey]) -> ChangeSet:
    """Resolve the steps whose answer was lost, and notice outside edits of the changed queues."""
    if not (_watched_steps(scope).exists() or any(_edited_outside(scope, changed))):
        return ChangeSet()
    with intents.locked(scope.cluster.pk):
        # An action that is under way may still be waiting for its answer.
        is_busy = ActionLease.objects.filter(~is_free(), cluster=scope.cluster).exists()
        watched = list(_watched_steps(scope))
        progress_before = _progress_of(watched)
        busy_targets = {step.target for step in watched if is_busy or step.changed_at >= scope.at}
        for step in watched:
            is_pending = step.outcome == ActionOutcome.PENDING
            is_hopeless = scope.at > _watched_until(step) if is_pending else step.is_gone
            if is_hopeless and step.target not in busy_targets:
                _stop_watching(step, scope.at)
        targets = [step.target for step in watched if not step.is_gone]
        for target in dict.fromkeys([*targets, *_edited_outside(scope, changed)]):
            if target is None or target in busy_targets:
                continue
            if isinstance(target, Queue) and target.deleted_at:
                intents.notice_outside_changes(target, None, 0)
            elif seen := _polled_observation(scope, target):
                observe(seen)
        progress_after = _progress_of(watched)
    # An outside edit needs no entry here, since its queue is among the edited ones.
    advanced = {pk for pk, before in progress_before.items() if progress_after.get(pk) != before}
    return ChangeSet(observed_steps=advanced)


def _progress_of(steps: Collection[ActionStep]) -> dict[int, tuple[object, ...]]:
    """Read what a poll can change of each step, and of its queue's intents."""
    stored_intents = QueueIntents.objects.filter(queue=OuterRef("queue")).values("settings")
    rows = ActionStep.objects.filter(pk__in=[step.pk for step in steps])
    columns = "pk", "outcome", "changed_at", "is_watched", Subquery(stored_intents)
    return {row[0]: row for row in rows.values_list(*columns)}  # By the step's primary key.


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
    """Tell whether the step is one side of a quota move whose other side failed or was undone."""
    if not (step.is_required and isinstance(step.intent, Transfer)):
        return False
    other_side = step.entry.steps.filter(is_required=True).exclude(pk=step.pk)
    open_or_done = (*OPEN, ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED)
    goes_on = other_side.filter(outcome__in=open_or_done)
    return not goes_on.exclude(reverted_by__entry=step.entry_id).exists()


def _watched_until(step: ActionStep) -> datetime:
    """Return the time after which a change that matches the step is more likely someone else's."""
    if step.outcome != ActionOutcome.PENDING and not step.can_act_late:
        return step.changed_at + _REQUEST_TIMEOUT
    entry = step.entry
    since = entry.until if entry.until and entry.awaits_undo else step.changed_at
    return since + _CONTROLLER_TIMEOUT


def _stop_watching(step: ActionStep, now: datetime) -> None:
    """End the wait for a step that no poll will confirm. A pending timed undo is sent again."""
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
    watched = ActionStep.objects.filter(entry__cluster=scope.cluster, is_watched=True)
    steps = watched.filter(entry__scheduler=scope.adapter.name)
    return steps.select_related("queue", "workload").order_by("pk")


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
    """Return the object as polled, or None if this poll missed it or an action saw a newer one."""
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
