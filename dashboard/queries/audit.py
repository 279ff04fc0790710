"""What was done to a queue or workload, what still stands, and what is still to come."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet, prefetch_related_objects

from dashboard.domain.edits import Action
from dashboard.domain.queues import QueueRecord, QueueState
from dashboard.models import AuditEntry, Outcome, Queue, Step, Workload, past
from dashboard.models.audit import UNDER_WAY
from dashboard.queries.access import Access

_MOST_ENTRIES = 5
_OPEN = (*UNDER_WAY, Outcome.UNKNOWN, Outcome.PENDING)


def is_upcoming() -> Q:
    """It has steps left, or an undo that will find something to undo."""
    steps = Step.objects.filter(entry=OuterRef("pk"))
    may_stand = steps.filter(Q(stands=True, undo__isnull=False) | Q(outcome__in=_OPEN))
    return Q(outcome__in=UNDER_WAY) | Q(Exists(may_stand), awaits_undo=True)


def with_future(entries: QuerySet[AuditEntry]) -> QuerySet[AuditEntry]:
    return entries.annotate(is_upcoming=is_upcoming())


def visible_steps(access: Access, entry: AuditEntry) -> list[Step]:
    """The cluster's words and our requests may name what a member must not see."""
    steps = _steps_of(entry)
    if access.sees_all(entry.cluster):
        return steps
    own = [
        each for each in steps if each.workload or (each.queue and access.sees_queue(each.queue))
    ]
    for step in own:
        step.message, step.requests = "", []
    return own


def _steps_of(entry: AuditEntry) -> list[Step]:
    prefetch_related_objects([entry], with_steps())
    steps = list(entry.steps.all())
    for step in steps:
        if step.target:
            step.target.cluster = entry.cluster
    return steps


def with_steps() -> "Prefetch[str]":
    return Prefetch("steps", Step.objects.select_related("queue", "workload").order_by("position"))


def can_be_cancelled(entry: AuditEntry) -> bool:
    return AuditEntry.objects.filter(is_upcoming(), pk=entry.pk).exists()


def undoable(entry: AuditEntry) -> list[Step]:
    """Last first. Vital steps, such as those of a move, go back together or not at all."""
    if entry.outcome in UNDER_WAY:
        return []
    made = [
        each
        for each in reversed(_steps_of(entry))
        if each.undo and (each.stands or each.outcome == Outcome.SUCCEEDED)
    ]
    if any(each.is_vital and not each.stands for each in made):
        return []
    return [each for each in made if each.stands and each.target and not each.target.deleted_at]


def actions_on(access: Access, targets: Sequence[Queue] | Workload) -> QuerySet[AuditEntry]:
    if isinstance(targets, Workload):
        return access.audit().filter(workload=targets)
    reaching = Step.objects.filter(queue__in=targets).values("entry")
    return access.audit().filter(Q(queue__in=targets) | Q(pk__in=reaching))


def recent_actions(access: Access, targets: Sequence[Queue] | Workload) -> list[AuditEntry]:
    return list(
        actions_on(access, targets).prefetch_related("queue").order_by("-pk")[:_MOST_ENTRIES]
    )


def coming_windows(queues: Sequence[Queue]) -> list[AuditEntry]:
    """Those that will pause one of these. Their users may read when and why, if no more."""
    if past.shown():
        return []
    steps = Step.objects.filter(queue__in=queues, outcome=Outcome.SCHEDULED)
    windows = AuditEntry.objects.filter(what=Action.MAINTENANCE, outcome=Outcome.SCHEDULED)
    return list(windows.filter(pk__in=steps.values("entry")).order_by("starts_at")[:_MOST_ENTRIES])


def standing_steps(queues: Sequence[Queue]) -> list[Step]:
    """Our pauses and closings that hold for these queues, and our changes that have an end."""
    if past.shown():
        return []
    steps = Step.objects.filter(queue__in=queues, stands=True).prefetch_related("entry", "queue")
    by_queue = {each.pk: each for each in queues}
    found = {
        (step.entry_id, step.edit.action): step
        for step in steps.order_by("-position")
        if step.queue_id and _shows(step, by_queue[step.queue_id])
    }
    return sorted(found.values(), key=lambda each: each.entry_id)


class Resumption(NamedTuple):
    at: datetime | None  # None if a shrink must end first.


def resumption(queues: Sequence[Queue], standing: Sequence[Step]) -> Resumption | None:
    """How the last pause of these queues ends, if each ends by itself."""
    stopped = [each for each in queues if each.record.is_stopped]
    ends = [
        None if _is_shrinking(step.entry) else step.entry.until
        for step in standing
        if step.queue in stopped
        and step.edit.action == Action.PAUSE
        and step.undo
        and (_is_shrinking(step.entry) or (step.entry.awaits_undo and step.entry.until))
    ]
    if not ends or len(ends) != len(stopped):
        return None
    return Resumption(None if None in ends else max(filter(None, ends)))


def _is_shrinking(entry: AuditEntry) -> bool:
    return entry.what == Action.SHRINK and entry.outcome == Outcome.RUNNING


def _shows(step: Step, queue: Queue) -> bool:
    record: QueueRecord = queue.record
    match step.edit.action:
        case Action.PAUSE | Action.DRAIN:
            return record.is_stopped
        case Action.CLOSE:
            return record.is_closed or queue.state in (QueueState.CLOSING, QueueState.CLOSED)
    return step.edit.action == Action.SET_QUOTA and step.entry.awaits_undo
