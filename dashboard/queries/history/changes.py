"""The feed of changes to queues."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import QuerySet

from dashboard.domain.edits import Operation
from dashboard.domain.history.queue_settings import EXISTENCE, STATE, SettingTopic
from dashboard.domain.queues import QueueState
from dashboard.models import ActionOutcome, Queue, QueueChange, Step
from dashboard.queries.access import Access
from dashboard.schedulers.changes import FIELD_MANAGER

_MOST_RECENT = 6
_NEWEST_FIRST = "-at", "pk"
_LAG = timedelta(seconds=30)  # A poll and the end of the step that it saw come in either order.
_STATES_AFTER: dict[str, tuple[QueueState, ...]] = {
    Operation.PAUSE: (QueueState.PAUSED,),
    Operation.DRAIN: (QueueState.PAUSED,),
    Operation.RESUME: (QueueState.OPEN,),
    Operation.CLOSE: (QueueState.CLOSING, QueueState.CLOSED),
    Operation.OPEN: (QueueState.OPEN,),
}


def feed(access: Access) -> QuerySet[QueueChange]:
    rows = access.changes().select_related("queue").defer("queue__record", "queue__stats")
    return rows.order_by(*_NEWEST_FIRST)


def recent_changes(access: Access, queue: Queue) -> list[QueueChange]:
    found = list(access.changes().filter(queue=queue).order_by(*_NEWEST_FIRST)[:_MOST_RECENT])
    for each in found:
        each.queue = queue
    attach_actions(access, found)
    return found


def attach_actions(access: Access, changes: Sequence[QueueChange]) -> None:
    """Sets `action`: the audit entry of a step that did such a thing to that queue at that time."""
    if not changes:
        return
    steps = Step.objects.filter(
        queue__in={each.queue_id for each in changes},
        outcome=ActionOutcome.SUCCEEDED,
        entry__in=access.audit(),
        changed_at__gte=min(each.not_before for each in changes) - _LAG,
        changed_at__lte=max(each.at for each in changes) + _LAG,
    )
    candidates = list(steps.select_related("entry"))
    for change in changes:
        change.queue.cluster = change.cluster
        near = [step for step in candidates if _explains(step, change)]
        step = min(near, key=lambda each: abs(each.changed_at - change.at), default=None)
        change.action = step.entry if step else None


def _explains(step: Step, change: QueueChange) -> bool:
    if step.queue_id != change.queue_id or change.manager not in ("", FIELD_MANAGER):
        return False
    if not change.not_before - _LAG <= step.changed_at <= change.at + _LAG:
        return False
    if change.topic == SettingTopic.QUOTA:
        return step.edit.action == Operation.SET_QUOTA
    if change.field == STATE.title:
        return change.after in _STATES_AFTER.get(step.edit.action, ())
    return (
        change.topic == SettingTopic.STATE
        and step.edit.action in _STATES_AFTER
        and change.field != EXISTENCE.title
    )
