"""Reads the audit log: what was done to an object, what is in force, and what is to come."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet, prefetch_related_objects

from dashboard.domain.intents import Transfer
from dashboard.domain.quantity import format_time
from dashboard.models import ActionOutcome, AuditEntry, Queue, Step, Workload, past
from dashboard.models.audit import OPEN, UNDER_WAY
from dashboard.queries.access import Access

_MAX_ENTRIES = 5


class VisibleEvictions(NamedTuple):
    named: list[str]
    others: int  # How many more there are, of other teams.


def is_upcoming() -> Q:
    """Select the entries that have steps left, or an undo that will find something to undo."""
    steps = Step.objects.filter(entry=OuterRef("pk"))
    may_stand = steps.filter(Q(stands=True, intent__isnull=False) | Q(outcome__in=OPEN))
    return Q(outcome__in=UNDER_WAY) | Q(Exists(may_stand), awaits_undo=True)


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


def visible_steps(access: Access, entry: AuditEntry) -> list[Step]:
    """Return the steps that the user sees. Messages and requests are hidden from members."""
    steps = load_steps(entry)
    if access.sees_all(entry.cluster):
        return steps
    visible = [step for step in steps if step.workload or _is_seen(access, step.queue, entry.when)]
    for step in visible:
        step.message, step.requests = "", []
    return visible


def _is_seen(access: Access, queue: Queue | None, at: datetime) -> bool:
    if queue and queue.namespace:
        if queue.deleted_at:  # An undo may have a step for a queue that had gone by then.
            at = min(at, queue.deleted_at - timedelta.resolution)
        return access.sees(queue.cluster, queue.namespace, at)
    return queue is not None and access.sees_queue(queue)


def visible_evictions(access: Access, entry: AuditEntry) -> VisibleEvictions:
    """Return the workloads that a drain evicted, if it was carried out."""
    names = entry.evicted if entry.outcome == ActionOutcome.SUCCEEDED else []
    cluster, when = entry.cluster, entry.when
    visible = [name for name in names if access.sees(cluster, name.partition("/")[0], when)]
    return VisibleEvictions(visible, len(names) - len(visible))


def load_steps(entry: AuditEntry) -> list[Step]:
    """Return all steps of the entry in order, with their queues and workloads loaded."""
    prefetch_related_objects([entry], steps_prefetch())
    steps = list(entry.steps.all())
    for step in steps:
        if step.target:
            step.target.cluster = entry.cluster
    return steps


def steps_prefetch() -> "Prefetch[str]":
    return Prefetch("steps", Step.objects.select_related("queue", "workload").order_by("position"))


def can_be_cancelled(entry: AuditEntry) -> bool:
    return AuditEntry.objects.filter(is_upcoming(), pk=entry.pk).exists()


def undoable_steps(entry: AuditEntry) -> list[Step]:
    """Return the steps that are in force, last first. A move is undone whole or not at all."""
    if entry.outcome in UNDER_WAY:
        return []
    steps = reversed(load_steps(entry))
    reversible = [step for step in steps if (step.intent or step.undo) and not step.is_detour]
    taken = ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED, ActionOutcome.UNKNOWN
    for step in reversible:
        is_taken = step.outcome in taken
        if isinstance(step.intent, Transfer) and step.is_vital and is_taken and not step.stands:
            return []
    in_force = [step for step in reversible if step.stands]
    return [step for step in in_force if step.target and not step.target.deleted_at]


def recent_actions(access: Access, targets: Sequence[Queue] | Workload) -> list[AuditEntry]:
    if isinstance(targets, Workload):
        entries = access.audit().filter(workload=targets)
    else:
        with_step = Step.objects.filter(queue__in=targets).values("entry")
        entries = access.audit().filter(Q(queue__in=targets) | Q(pk__in=with_step))
    return list(entries.prefetch_related("queue").order_by("-pk")[:_MAX_ENTRIES])


def scheduled_windows(queues: Sequence[Queue]) -> list[AuditEntry]:
    """Return the scheduled pauses of these queues. Their users may always read when and why."""
    if past.shown():
        return []
    uids = [queue.record.uid for queue in queues]  # A window skips a recreated queue.
    steps = Step.objects.filter(queue__in=queues, uid__in=uids, outcome=ActionOutcome.SCHEDULED)
    windows = AuditEntry.objects.filter(outcome=ActionOutcome.SCHEDULED, concerns=None)
    return list(windows.filter(pk__in=steps.values("entry")).order_by("starts_at")[:_MAX_ENTRIES])
