"""Reads the audit log, and the holds, loans and timed values that are in force on queues."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet, prefetch_related_objects

from dashboard.domain.edits import Operation
from dashboard.domain.intents import CLOSED, NO_STEP, IntendedSetting, SettingKey, Transfer
from dashboard.domain.quantity import format_time
from dashboard.models import ActionStep, AuditEntry, Queue, QueueIntents, Workload, past
from dashboard.models.audit import OPEN, UNDER_WAY, ActionOutcome
from dashboard.queries.access import Access

_MAX_ENTRIES = 5
_Steps = Mapping[int, ActionStep]  # By primary key.
_STATE_BY_OPERATION: dict[str | None, str] = {
    Operation.PAUSE: "paused",
    Operation.DRAIN: "drained",
    Operation.CLOSE: "closed",
}


class VisibleEvictions(NamedTuple):
    named: list[str]
    others: int  # How many more there are, of other teams.


def is_upcoming() -> Q:
    """Select the entries that have steps left, or an undo that will find something to undo."""
    steps = ActionStep.objects.filter(entry=OuterRef("pk"))
    undoable = steps.filter(Q(stands=True, intent__isnull=False) | Q(outcome__in=OPEN))
    return Q(outcome__in=UNDER_WAY) | Q(Exists(undoable), awaits_undo=True)


def describe_action(entry: AuditEntry) -> str:
    """Name an action that is in force, as in "the loan by alice (until 2027-01-08 18:00 UTC)"."""
    end = "with no end"
    if entry.until and entry.awaits_undo:
        end = f"until {format_time(entry.until)}"
    elif entry.is_under_way:
        end = "still under way"
    elif entry.sequels.filter(outcome__in=OPEN).exists():
        end = "being undone"
    return f"the {entry.noun} by {entry.who} ({end})"


def annotate_upcoming(entries: QuerySet[AuditEntry]) -> QuerySet[AuditEntry]:
    return entries.annotate(is_upcoming=is_upcoming())


def visible_steps(access: Access, entry: AuditEntry) -> list[ActionStep]:
    """Return the steps that the user sees. Messages and requests are hidden from members."""
    steps = load_steps(entry)
    if access.sees_all(entry.cluster):
        return steps
    visible = [step for step in steps if step.workload or _is_seen(access, step.queue, entry.when)]
    for step in visible:
        step.message, step.requests = "", []
    return visible


def _is_seen(access: Access, queue: Queue | None, at: datetime) -> bool:
    """Tell whether the user sees the queue that an action changed at the time `at`."""
    if queue and queue.namespace:
        if queue.deleted_at:  # An undo may have a step for a queue that had gone by then.
            at = min(at, queue.deleted_at - timedelta.resolution)
        return access.sees(queue.cluster, queue.namespace, at)
    return queue is not None and access.sees_queue(queue)


def visible_evictions(access: Access, entry: AuditEntry) -> VisibleEvictions:
    """Return the workloads that a drain evicted, if it was carried out."""
    evicted = entry.evicted if entry.outcome == ActionOutcome.SUCCEEDED else []
    cluster, when = entry.cluster, entry.when
    visible = [name for name in evicted if access.sees(cluster, name.partition("/")[0], when)]
    return VisibleEvictions(visible, len(evicted) - len(visible))


def load_steps(entry: AuditEntry) -> list[ActionStep]:
    """Return all steps of the entry in order, with their queues and workloads loaded."""
    prefetch_related_objects([entry], steps_prefetch())
    steps = list(entry.steps.all())
    for step in steps:
        if step.target:
            step.target.cluster = entry.cluster
    return steps


def steps_prefetch() -> "Prefetch[str]":
    steps = ActionStep.objects.select_related("queue", "workload").order_by("position")
    return Prefetch("steps", steps)


def can_be_cancelled(entry: AuditEntry) -> bool:
    return AuditEntry.objects.filter(is_upcoming(), pk=entry.pk).exists()


def undoable_steps(entry: AuditEntry) -> list[ActionStep]:
    """Return the steps in force, last first, or none if only part of a quota move is in force."""
    if entry.outcome in UNDER_WAY:
        return []
    steps = reversed(load_steps(entry))
    reversible = [step for step in steps if (step.intent or step.undo) and not step.is_workaround]
    taken = ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED, ActionOutcome.UNKNOWN
    for step in reversible:
        is_taken = step.outcome in taken
        if isinstance(step.intent, Transfer) and step.is_required and is_taken and not step.stands:
            return []
    in_force = [step for step in reversible if step.stands]
    return [step for step in in_force if step.target and not step.target.deleted_at]


def recent_actions(access: Access, targets: Sequence[Queue] | Workload) -> list[AuditEntry]:
    """Return the newest audit entries that the user sees about the queues or the workload."""
    if isinstance(targets, Workload):
        entries = access.audit().filter(workload=targets)
    else:
        with_step = ActionStep.objects.filter(queue__in=targets).values("entry")
        entries = access.audit().filter(Q(queue__in=targets) | Q(pk__in=with_step))
    return list(entries.prefetch_related("queue").order_by("-pk")[:_MAX_ENTRIES])


def scheduled_windows(queues: Sequence[Queue]) -> list[AuditEntry]:
    """Return the scheduled pauses of these queues. Their users may always read when and why."""
    if past.shown():
        return []
    uids = [queue.record.uid for queue in queues]  # A window skips a recreated queue.
    scheduled_steps = ActionStep.objects.filter(outcome=ActionOutcome.SCHEDULED)
    steps = scheduled_steps.filter(queue__in=queues, uid__in=uids)
    windows = AuditEntry.objects.filter(outcome=ActionOutcome.SCHEDULED, concerns=None)
    return list(windows.filter(pk__in=steps.values("entry")).order_by("starts_at")[:_MAX_ENTRIES])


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


def temporary_changes(access: Access, queues: Sequence[Queue]) -> TemporaryChanges:
    """Return the holds, loans and timed values on the queues. A past moment has none stored."""
    changes = TemporaryChanges()
    if past.shown() or not queues:
        return changes
    stored = QueueIntents.objects.in_bulk([queue.pk for queue in queues])
    intents = [(queue, stored[queue.pk]) for queue in queues if queue.pk in stored]
    # Intents that were stored under another UID belong to an earlier queue of the same name.
    current = [(queue, row) for queue, row in intents if row.uid == queue.record.uid]
    settings = [(queue, setting) for queue, row in current for setting in row.settings]
    wanted = {step for _, setting in settings for step in setting.timed_steps}
    wanted |= {layer.step for _, setting in settings for layer in setting.holds}
    has_undo = Exists(ActionStep.objects.filter(reverts=OuterRef("pk"), outcome__in=OPEN))
    annotated = ActionStep.objects.annotate(is_being_taken_back=has_undo).defer("requests")
    steps = annotated.select_related("entry__queue", "entry__to_queue").in_bulk(wanted - {NO_STEP})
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
    queue_ids = [queue.pk for queue in queues]
    steps = ActionStep.objects.filter(queue__in=queue_ids, entry__when__lte=then.at)
    return set(steps.values_list("queue", flat=True).distinct())


def _holds(queue: Queue, setting: IntendedSetting, steps: _Steps) -> Iterator[ActiveHold]:
    """Yield each pause, drain or close of the queue. One with no step is not Queuedeck's."""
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
    """Yield the quota that the queue has borrowed or, where the amount is negative, lent."""
    for step_id, amount in setting.loans.items():
        entry, since = steps[step_id].entry, steps[step_id].changed_at
        other_queue = entry.to_queue if amount < 0 else entry.queue
        if other_queue:
            other_queue.cluster = queue.cluster
        visible_other = other_queue if other_queue and access.sees_queue(other_queue) else None
        yield Loan(queue, setting.key, abs(amount), amount < 0, visible_other, entry, since)


def _timed_values(queue: Queue, setting: IntendedSetting, steps: _Steps) -> Iterator[TimedValue]:
    for layer in setting.timed_layers:
        step, applies = steps[layer.step], layer == setting.layers[-1]
        value, lasting = setting.value_of(layer), setting.lasting_value
        yield TimedValue(queue, setting.key, value, lasting, applies, step.entry, step.changed_at)
