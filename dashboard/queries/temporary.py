"""Reads the holds, loans and timed values that are in force on queues, for one user."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Exists, OuterRef

from dashboard.domain.edits import Operation
from dashboard.domain.intents import CLOSED, NO_STEP, IntendedSetting, SettingKey
from dashboard.models import AuditEntry, Queue, QueueIntents, Step, past
from dashboard.models.audit import OPEN
from dashboard.queries.access import Access

_Steps = Mapping[int, Step]  # By primary key.
_STATE_BY_OPERATION: dict[str | None, str] = {
    Operation.PAUSE: "paused",
    Operation.DRAIN: "drained",
    Operation.CLOSE: "closed",
}


class ActiveHold(NamedTuple):
    queue: Queue
    state: str  # Paused, drained or closed.
    entry: AuditEntry | None  # None if it was made outside Queuedeck.
    since: datetime | None
    until: datetime | None
    is_shrink: bool  # It ends once the queue fits in its new quota.
    stops_admission: bool


class Loan(NamedTuple):
    queue: Queue
    key: SettingKey
    amount: Decimal
    is_lent: bool  # Otherwise it is borrowed.
    other: Queue | None  # None if the user may not see it.
    entry: AuditEntry
    since: datetime


class TimedValue(NamedTuple):
    queue: Queue
    key: SettingKey
    value: str | None
    lasting_value: str | None
    applies: bool  # No later value overrides it.
    entry: AuditEntry
    since: datetime


@dataclass
class TemporaryChanges:
    holds: list[ActiveHold] = field(default_factory=list)
    loans: list[Loan] = field(default_factory=list)
    timed_values: list[TimedValue] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.holds or self.loans or self.timed_values)

    def of(self, queue: Queue) -> "TemporaryChanges":
        return TemporaryChanges(
            [hold for hold in self.holds if hold.queue == queue],
            [loan for loan in self.loans if loan.queue == queue],
            [timed for timed in self.timed_values if timed.queue == queue],
        )

    @property
    def is_shrinking(self) -> bool:
        return any(hold.is_shrink for hold in self.holds)


class Resumption(NamedTuple):
    at: datetime | None  # None if a shrink must end first.


def temporary_changes(access: Access, queues: Sequence[Queue]) -> TemporaryChanges:
    """Return the changes in the order of the queues. A past moment has none stored."""
    changes = TemporaryChanges()
    if past.shown() or not queues:
        return changes
    stored = QueueIntents.objects.in_bulk([queue.pk for queue in queues])
    settings = [
        (queue, setting)
        for queue in queues
        if queue.pk in stored and stored[queue.pk].uid == queue.record.uid
        for setting in stored[queue.pk].settings
    ]
    wanted = {step for _, setting in settings for step in setting.timed_steps}
    wanted |= {layer.step for _, setting in settings for layer in setting.holds}
    has_end = Exists(Step.objects.filter(answers=OuterRef("pk"), outcome__in=OPEN))
    rows = Step.objects.annotate(is_being_taken_back=has_end).defer("requests")
    steps = rows.select_related("entry__queue", "entry__to_queue").in_bulk(wanted - {NO_STEP})
    for queue, setting in settings:
        if setting.key.is_quota:
            changes.loans += _loans(access, queue, setting, steps)
            changes.timed_values += _timed_values(queue, setting, steps)
        else:
            changes.holds += _holds(queue, setting, steps)
    return changes


def acted_on_by_then(queues: Sequence[Queue]) -> set[int]:
    """Return the ids of the queues that had been acted on by the past moment that is shown."""
    if not (then := past.shown()):
        return set()
    steps = Step.objects.filter(queue__in=[queue.pk for queue in queues], entry__when__lte=then.at)
    return set(steps.values_list("queue", flat=True).distinct())


def next_resumption(queues: Sequence[Queue], holds: Sequence[ActiveHold]) -> Resumption | None:
    """Tell when the last pause of these queues ends. Return None unless all end by themselves."""
    stopped = {queue for queue in queues if queue.record.is_stopped}
    pauses = [hold for hold in holds if hold.stops_admission and hold.queue in stopped]
    if not stopped or stopped != {hold.queue for hold in pauses}:
        return None
    if not all(hold.until or hold.is_shrink for hold in pauses):
        return None
    if any(hold.is_shrink for hold in pauses):
        return Resumption(None)
    return Resumption(max(hold.until for hold in pauses if hold.until))


def _holds(queue: Queue, setting: IntendedSetting, steps: _Steps) -> Iterator[ActiveHold]:
    for layer in setting.holds:
        state, stops_admission = _STATE_BY_OPERATION[layer.value], setting.key != CLOSED
        if (step := steps.get(layer.step)) is None:
            yield ActiveHold(queue, state, None, None, None, False, stops_admission)
            continue
        entry, is_being_taken_back = step.entry, getattr(step, "is_being_taken_back", False)
        until = entry.until if entry.awaits_undo or is_being_taken_back else None
        is_shrink = is_being_taken_back and entry.is_under_way and not entry.until
        yield ActiveHold(queue, state, entry, step.changed_at, until, is_shrink, stops_admission)


def _loans(access: Access, queue: Queue, setting: IntendedSetting, steps: _Steps) -> Iterator[Loan]:
    for pk, amount in setting.loans.items():
        entry = steps[pk].entry
        other = entry.to_queue if amount < 0 else entry.queue
        if other:
            other.cluster = queue.cluster
        seen = other if other and access.sees_queue(other) else None
        yield Loan(queue, setting.key, abs(amount), amount < 0, seen, entry, steps[pk].changed_at)


def _timed_values(queue: Queue, setting: IntendedSetting, steps: _Steps) -> Iterator[TimedValue]:
    for layer in setting.timed_layers:
        step, applies = steps[layer.step], layer == setting.layers[-1]
        value, lasting = setting.value_of(layer), setting.lasting_value
        yield TimedValue(queue, setting.key, value, lasting, applies, step.entry, step.changed_at)
