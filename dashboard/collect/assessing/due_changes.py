"""Derives from the audit trail and the queues' intents which edits Queuedeck is due to make.

A poll stores them in the scheduler's `Setup`. So the stored causes, a workload's page and a past
moment all rest on the same list, and a page needs no query for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from django.conf import settings
from django.db.models import Q
from msgspec.structs import replace

from dashboard.collect.intents import current_settings
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.due_changes import DueChange, DueTime
from dashboard.domain.edits import Edit, Operation
from dashboard.domain.intents import (
    CLOSED,
    PAUSED,
    Hold,
    IntendedSetting,
    Intent,
    IntentOrigin,
    QueueSettings,
    SetValues,
    Transfer,
    edit_for,
)
from dashboard.domain.queues import Hierarchy, QueueKey
from dashboard.models import (
    ActionOutcome,
    ActionStep,
    AuditEntry,
    Installation,
    Queue,
    QueueIntents,
)
from dashboard.models.audit import OPEN, UNDER_WAY


class _DueIntent(NamedTuple):
    """Describes an intent that is due to be added to a queue, or withdrawn from it."""

    time: DueTime
    intent: Intent
    origin: IntentOrigin


def store_due_changes(scope: PollScope) -> ChangeSet:
    """Note the due changes in the scheduler's setup. If they differ, all is assessed again."""
    due_changes = find_due_changes(scope)
    if due_changes == scope.setup.due_changes:
        return ChangeSet()
    scope.cluster.setups[scope.adapter.name] = replace(scope.setup, due_changes=due_changes)
    return ChangeSet(shared_objects={"setup"})


def find_due_changes(installation: Installation) -> tuple[DueChange, ...]:
    """Return the edits that timers and unfinished actions will make, the earliest first."""
    if not settings.ALLOW_ACTIONS:  # No timer runs after this process's polls.
        return ()
    if not (steps := _unfinished_steps(installation)):
        return ()
    due_intents, windows = _due_intents(steps), _planned_windows(steps)
    stored = QueueIntents.objects.in_bulk(due_intents)
    changes: list[DueChange] = []
    close_ends: dict[QueueKey, DueTime] = {}
    for pk, queue in Queue.objects.filter(deleted_at=None).in_bulk(due_intents).items():
        keys = {key for due in due_intents[pk] for key in due.intent.keys}
        intended = current_settings(queue, queue.record, stored.get(pk), keys)
        changes += _quota_changes(queue.key, intended, due_intents[pk])
        if pause_end := _end_of_holds(intended.get(PAUSED), due_intents[pk]):
            resume = Edit(Operation.RESUME.value)
            changes.append(DueChange(queue.key, resume, _after_windows(pause_end, windows[pk])))
        if close_end := _end_of_holds(intended.get(CLOSED), due_intents[pk]):
            close_ends[queue.key] = close_end
    if close_ends:
        changes += _openings(installation, close_ends)
    return tuple(sorted(changes, key=lambda change: (change.time.earliest, change.queue)))


def _unfinished_steps(installation: Installation) -> list[ActionStep]:
    """Read the steps on queues that are still to be taken, or that a timer is to take back."""
    entries = AuditEntry.objects.filter(**installation.columns)
    unfinished = entries.filter(Q(outcome__in=OPEN) | Q(awaits_undo=True))
    if not (entry_pks := list(unfinished.values_list("pk", flat=True))):
        return []
    is_open = Q(outcome=ActionOutcome.SCHEDULED) | Q(outcome__in=OPEN, is_watched=True)
    steps = ActionStep.objects.filter(is_open | Q(stands=True), entry__in=entry_pks)
    related = steps.select_related("entry", "reverts").defer("requests", "reverts__requests")
    return list(related.order_by("pk"))


def _due_intents(steps: Sequence[ActionStep]) -> dict[int, list[_DueIntent]]:
    """Return what these steps will add and withdraw, by the queue's primary key."""
    scheduled = [step for step in steps if step.outcome == ActionOutcome.SCHEDULED]
    shrinks = {step.entry_id for step in scheduled if step.edit.is_wait}
    # A scheduled step has a message once it has been tried in vain.
    refused = {step for step in scheduled if step.reverts and step.message}
    stuck_entries = {step.entry_id for step in refused if step.is_required}
    due: defaultdict[int, list[_DueIntent]] = defaultdict(list)
    for step in steps:
        entry, intent, reverted = step.entry, step.intent, step.reverts
        if not (step.queue_id and isinstance(intent, Hold | SetValues | Transfer)):
            continue
        now = DueTime(entry.starts_at or entry.when)
        if reverted:
            has_failed = step in refused or entry.pk in stuck_entries
            if reverted.stands and not (reverted.reverts_id or has_failed):
                time = DueTime(None, awaits_shrink=True) if entry.pk in shrinks else now
                due[step.queue_id].append(_withdrawal(reverted, intent, time))
            continue
        is_next = step.outcome in UNDER_WAY and not isinstance(intent, Hold)
        if is_next:
            origin = IntentOrigin(step.pk, is_timed=entry.awaits_undo)
            due[step.queue_id].append(_DueIntent(now, intent, origin))
        if entry.awaits_undo and (step.stands or is_next):
            due[step.queue_id].append(_withdrawal(step, intent, DueTime(entry.until)))
    return dict(due)


def _withdrawal(step: ActionStep, intent: Intent, time: DueTime) -> _DueIntent:
    return _DueIntent(time, intent, IntentOrigin(step.pk, is_timed=True, is_withdrawn=True))


def _quota_changes(
    queue: QueueKey, intended: QueueSettings, due_intents: Sequence[_DueIntent]
) -> Iterator[DueChange]:
    """Yield each new value that a quota of the queue will get, in order of time."""
    on_quota = (due for due in due_intents if not isinstance(due.intent, Hold))
    in_order = sorted(on_quota, key=lambda due: due.time.earliest)
    for time, simultaneous in groupby(in_order, key=lambda due: due.time):
        before = intended
        for _, intent, origin in simultaneous:
            # An outside edit may have ended the intent on only some of its settings.
            intended = dict(intended)
            for key in intent.keys:
                if not origin.is_withdrawn:
                    intended[key] = intent.add(intended[key], origin)
                elif origin.step in intended[key].steps_in_force:
                    intended[key] = intent.withdraw(intended[key], origin.step)
        for key in sorted(intended, key=str):
            if intended[key].value != before[key].value:
                yield DueChange(queue, edit_for([intended[key]]), time)


def _end_of_holds(
    setting: IntendedSetting | None, due_intents: Sequence[_DueIntent]
) -> DueTime | None:
    """Return when the last hold of a setting ends, or None if it has none, or one with no end."""
    latest_first = sorted(due_intents, key=lambda due: due.time.earliest, reverse=True)
    ends = {due.origin.step: due.time for due in latest_first}
    holds = [layer.step for layer in setting.holds] if setting else []
    if not (holds and ends.keys() >= set(holds)):
        return None
    return DueTime.after(ends[step] for step in holds)


def _planned_windows(
    steps: Sequence[ActionStep],
) -> defaultdict[int | None, list[tuple[datetime, datetime]]]:
    """Return the start and end of the windows that have not begun, by the queue's primary key."""
    windows = defaultdict(list)
    for step in steps:
        entry = step.entry
        if step.outcome in UNDER_WAY and not step.reverts and entry.starts_at and entry.until:
            windows[step.queue_id].append((entry.starts_at, entry.until))
    return windows


def _after_windows(time: DueTime, windows: Sequence[tuple[datetime, datetime]]) -> DueTime:
    """Put a resume off until the end of the windows that will have begun by then."""
    for start, end in sorted(windows):
        if start <= time.earliest < end:
            time = time._replace(at=end)
    return time


def _openings(
    installation: Installation, close_ends: Mapping[QueueKey, DueTime]
) -> Iterator[DueChange]:
    """Yield when each closed queue opens. That takes the end of its own close and its parent's."""
    actor = installation.adapter.actor
    rows = Queue.objects.filter(**installation.columns, deleted_at=None)
    records = rows.values_list("record", flat=True)
    closed = {record.key: record for record in records if actor.refuses_jobs(record)}
    hierarchy = Hierarchy.of(closed)
    opens: dict[QueueKey, DueTime] = {}
    for key in hierarchy.top_down:
        ends = []
        if actor.value_of(closed[key], CLOSED) == Operation.CLOSE:
            ends.append(close_ends.get(key))
        if parent := hierarchy.parent.get(key):
            ends.append(opens.get(parent))
        if ends and all(ends):
            opens[key] = DueTime.after(filter(None, ends))
            yield DueChange(key, Edit(Operation.OPEN.value), opens[key])
