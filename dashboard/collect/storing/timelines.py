"""Adds to a workload's timeline what its object tells, and what only two polls together show."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from operator import attrgetter

from dashboard.collect.readings import PollScope
from dashboard.domain.timeline import TimelineEntry, TimelineEvent, merged
from dashboard.domain.workloads import (
    LACKS_PODS,
    UNSTARTED_STATES,
    WAITING_STATES,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.models import Workload

_ARRIVALS = {
    WorkloadState.PENDING: TimelineEvent.REQUEUED,
    WorkloadState.RESERVED: TimelineEvent.RESERVED,
    WorkloadState.ADMITTED: TimelineEvent.ADMITTED,
    WorkloadState.INACTIVE: TimelineEvent.DEACTIVATED,
    WorkloadState.FINISHED: TimelineEvent.FINISHED,
}
_MOST_UNSEEN = timedelta(minutes=5)
_BEGINNINGS = (TimelineEvent.SUBMITTED, TimelineEvent.REQUEUED, TimelineEvent.EVICTED)


def followed(
    record: WorkloadRecord, earlier: Workload | None, scope: PollScope
) -> tuple[tuple[TimelineEntry, ...], datetime | None, int]:
    """The whole timeline, since when it waits, and how often it was evicted."""
    known = earlier.timeline if earlier else ()
    steps = (
        merged(known, record.timeline)
        if known
        else tuple(sorted(record.timeline, key=attrgetter("at")))
    )
    event = _change(record, earlier)
    if event and _is_news(event, record, known, steps):
        unseen = scope.at - max(
            filter(None, [scope.cluster.polled_at, record.created_at]), default=scope.at
        )
        is_vague = unseen > _MOST_UNSEEN or not scope.cluster.polled_at
        steps = merged(steps, [TimelineEntry(event, scope.at, is_exact=False, is_vague=is_vague)])
    evictions = [step.event for step in steps].count(TimelineEvent.EVICTED)
    counted = min(sum(record.progress.evictions.values()), 2**31 - 1)
    return steps, _waiting_since(record, steps, earlier, scope.at), max(evictions, counted)


def last_start(record: WorkloadRecord, steps: Sequence[TimelineEntry]) -> datetime | None:
    """The timeline keeps the first time that was given for it."""
    starts = [step.at for step in steps if step.event == TimelineEvent.ADMITTED and step.drifts]
    return record.admitted_at and (starts[-1] if starts else record.admitted_at)


def _change(record: WorkloadRecord, earlier: Workload | None) -> TimelineEvent | None:
    """What its state shows to have happened. Not every scheduler says when."""
    if earlier is None:
        return None if record.state in WAITING_STATES else _ARRIVALS[record.state]
    if earlier.state == WorkloadState.DELETED:
        return None
    if record.state != earlier.state:
        return _ARRIVALS.get(record.state)
    lacks_pods = record.progress.detail == LACKS_PODS
    if record.progress.gang and lacks_pods != (earlier.progress.detail == LACKS_PODS):
        return TimelineEvent.PODS_LOST if lacks_pods else TimelineEvent.PODS_READY
    return None


def _is_news(
    event: TimelineEvent,
    record: WorkloadRecord,
    known: Sequence[TimelineEntry],
    steps: Sequence[TimelineEntry],
) -> bool:
    told = {step.event for step in set(steps).difference(known)}
    if (
        event in (TimelineEvent.REQUEUED, TimelineEvent.DEACTIVATED)
        and TimelineEvent.EVICTED in told
    ):
        return False
    if (
        event == TimelineEvent.RESERVED and known and TimelineEvent.ADMITTED in told
    ):  # One object lags another.
        return False
    if event == TimelineEvent.REQUEUED and record.scheduling_status.hold:
        return False
    return event not in told and not (steps and steps[-1].event == event)


def _waiting_since(
    record: WorkloadRecord, steps: Sequence[TimelineEntry], earlier: Workload | None, at: datetime
) -> datetime | None:
    if record.state in UNSTARTED_STATES:
        return next((step.at for step in reversed(steps) if step.event in _BEGINNINGS), None)
    if record.state == WorkloadState.ADMITTED and record.progress.detail == LACKS_PODS:
        is_told = steps and steps[-1].event in (TimelineEvent.ADMITTED, TimelineEvent.PODS_LOST)
        return steps[-1].at if is_told else (earlier and earlier.waiting_since) or at
    return None
