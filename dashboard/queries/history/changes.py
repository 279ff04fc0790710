"""Reads the changes to queues, for their feed and for the marks on charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, F, Min, QuerySet

from dashboard.domain.edits import Operation
from dashboard.domain.history.queue_settings import EXISTENCE, STATE, SettingTopic
from dashboard.domain.history.runs import EVICTED
from dashboard.domain.history.series import MICRO, from_epoch, micros
from dashboard.domain.queues import Level, QueueState
from dashboard.models import (
    ActionOutcome,
    ActionStep,
    Queue,
    QueueChange,
    QueueRevision,
    Run,
    UsageDimension,
)
from dashboard.models.scope_history import ScopeHistory
from dashboard.models.spans import FOREVER
from dashboard.queries.access import Access
from dashboard.queries.times import TimeRange
from dashboard.schedulers.changes import FIELD_MANAGER

_MAX_MARKS = 300
_MARKS_ACROSS = 100
_MAX_RECENT = 6
_NEWEST_FIRST = "-at", "pk"
_LAG = timedelta(seconds=30)  # A poll and the end of the step that it saw come in either order.
_STATES_AFTER: dict[str, tuple[QueueState, ...]] = {
    Operation.PAUSE: (QueueState.PAUSED,),
    Operation.DRAIN: (QueueState.PAUSED,),
    Operation.RESUME: (QueueState.OPEN,),
    Operation.CLOSE: (QueueState.CLOSING, QueueState.CLOSED),
    Operation.OPEN: (QueueState.OPEN,),
}


class ChartMarks(NamedTuple):
    quotas: list[QueueChange]
    states: list[QueueChange]
    preemptions: list[tuple[datetime, int]]  # Those close together are counted as one mark.


class _Membership(NamedTuple):
    """Says that a queue was below a cohort from `since` to `until`, in microseconds."""

    queue: int
    since: int
    until: int
    name: str
    level: str


def quota_marks(
    access: Access, queues: Iterable[int], window: TimeRange, flavor: str
) -> ChartMarks:
    changes = _changes_within(access, window).filter(queue__in=queues, topic=SettingTopic.QUOTA)
    return ChartMarks(list(changes.filter(field__startswith=f"{flavor} · ")[:_MAX_MARKS]), [], [])


def queue_marks(access: Access, queue: Queue, window: TimeRange) -> ChartMarks:
    """Return the marks for a queue's charts.

    A cohort gets those of all queues below it at the time, and a local queue also its parent's."""
    related, names = [(queue.pk, 0, FOREVER)], {queue.name}
    if queue.level == Level.COHORT:
        below = _memberships_below(queue, window)
        related += [(member.queue, member.since, member.until) for member in below]
        names |= {member.name for member in below}
    elif queue.namespace:
        key = queue.key.above(queue.parent)
        above = Queue.objects.filter(**queue.installation.columns, **key._asdict()) if key else ()
        related += [(parent.pk, 0, FOREVER) for parent in above]
    spans = defaultdict(list)
    for pk, since, until in related:
        spans[pk].append(range(since, until))
    changes = _changes_within(access, window).filter(queue__in=spans)

    def while_related(rows: QuerySet[QueueChange]) -> list[QueueChange]:
        newest = rows[:_MAX_MARKS]
        timed = ((change, micros(change.at)) for change in newest)
        return [row for row, at in timed if any(at in span for span in spans[row.queue_id])]

    quotas = while_related(changes.filter(topic=SettingTopic.QUOTA))
    states = while_related(changes.filter(topic=SettingTopic.STATE, field=STATE.title))
    return ChartMarks(quotas, states, _preemptions(queue, names, window))


def _memberships_below(cohort: Queue, window: TimeRange) -> set[_Membership]:
    """Return when, within the window, each queue was below the cohort, at any depth."""
    start, end = micros(window.start), micros(window.end) + 1
    cluster_wide = QueueRevision.objects.filter(**cohort.installation.columns, namespace="")
    rows = cluster_wide.filter(since__lt=end, until__gt=start)
    members = defaultdict(list)
    columns = "parent", "row_id", "since", "until", "name", "level"
    for parent, queue_id, since, until, name, level in rows.values_list(*columns):
        members[parent].append(_Membership(queue_id, since, until, name, level))
    below: set[_Membership] = set()
    to_visit = [_Membership(cohort.pk, start, end, cohort.name, cohort.level)]
    while to_visit:
        above = to_visit.pop()
        for member in members[above.name] if above.level == Level.COHORT else ():
            since, until = max(member.since, above.since), min(member.until, above.until)
            overlap = member._replace(since=since, until=until)
            if since < until and overlap not in below:
                below.add(overlap)
                to_visit.append(overlap)
    return below


def _changes_within(access: Access, window: TimeRange) -> QuerySet[QueueChange]:
    return access.changes().filter(at__range=window).order_by(*_NEWEST_FIRST)


def _preemptions(queue: Queue, names: set[str], window: TimeRange) -> list[tuple[datetime, int]]:
    """Count the preemptions in the queue, or in the named cohorts, in slices of the window."""
    if not (reason := queue.adapter.words.preemption):
        return []
    dimensions = UsageDimension.objects.filter(**queue.installation.columns)
    scopes = dict(dimensions.values_list("pk", "scope"))
    if is_cohort := queue.level == Level.COHORT:
        dimension_ids = list(scopes)
    elif queue.namespace:
        local_queue = queue.namespace, queue.name
        dimension_ids = [pk for pk, scope in scopes.items() if scope[2:4] == local_queue]
    else:
        dimension_ids = [pk for pk, scope in scopes.items() if scope.cluster_queue == queue.name]
    start, end = map(micros, window)
    evicted = Run.objects.filter(outcome=EVICTED, reason=reason)
    rows = evicted.filter(dimension__in=dimension_ids, until__range=(start, end))
    width = max(MICRO, (end - start) // _MARKS_ACROSS)
    slices = rows.values("dimension", stretch=F("until") / width)
    counts = slices.annotate(first=Min("until"), size=Count("*")).order_by("first")
    history, marks = ScopeHistory(queue.cluster), dict[int, tuple[datetime, int]]()
    for dimension_id, at, size in counts.values_list("dimension", "first", "size"):
        scope, second = scopes[dimension_id], at // MICRO
        if not is_cohort or history.at(queue.scheduler, scope, second).cohort in names:
            first, earlier = marks.get(at // width, (from_epoch(second), 0))
            marks[at // width] = first, earlier + size
    return list(marks.values())


def change_feed(access: Access) -> QuerySet[QueueChange]:
    rows = access.changes().select_related("queue").defer("queue__record", "queue__stats")
    return rows.order_by(*_NEWEST_FIRST)


def recent_changes(access: Access, queue: Queue) -> list[QueueChange]:
    changes = list(access.changes().filter(queue=queue).order_by(*_NEWEST_FIRST)[:_MAX_RECENT])
    for change in changes:
        change.queue = queue
    attach_actions(access, changes)
    return changes


def attach_actions(access: Access, changes: Sequence[QueueChange]) -> None:
    """Set each change's `action` to the audit entry of a step that can have caused it."""
    if not changes:
        return
    steps = ActionStep.objects.filter(
        queue__in={change.queue_id for change in changes},
        outcome=ActionOutcome.SUCCEEDED,
        entry__in=access.audit(),
        changed_at__gte=min(change.not_before for change in changes) - _LAG,
        changed_at__lte=max(change.at for change in changes) + _LAG,
    )
    candidates = list(steps.select_related("entry"))
    for change in changes:
        change.queue.cluster = change.cluster
        causes = [step for step in candidates if _could_have_caused(step, change)]
        step = min(causes, key=lambda step: abs(step.changed_at - change.at), default=None)
        change.action = step.entry if step else None


def _could_have_caused(step: ActionStep, change: QueueChange) -> bool:
    """Tell whether the step fits the change in queue, field manager, time and kind of edit."""
    if step.queue_id != change.queue_id or change.manager not in ("", FIELD_MANAGER):
        return False
    if not change.not_before - _LAG <= step.changed_at <= change.at + _LAG:
        return False
    if change.topic == SettingTopic.QUOTA:
        return step.edit.action == Operation.SET_QUOTA
    if change.field == STATE.title:
        return change.after in _STATES_AFTER.get(step.edit.action, ())
    is_about_state = change.topic == SettingTopic.STATE and change.field != EXISTENCE.title
    return is_about_state and step.edit.action in _STATES_AFTER
