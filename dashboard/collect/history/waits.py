"""Writes a row for each wait, eviction and outcome, since reports outlive the workloads' own."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

from dashboard.collect.bulk import Row, Writer
from dashboard.collect.history.dimensions import dimension_ids
from dashboard.collect.readings import PollScope
from dashboard.domain import workloads
from dashboard.domain.history import waits
from dashboard.domain.history.runs import SizeClass
from dashboard.domain.history.series import micros, to_epoch
from dashboard.domain.queues import Allocation, QueuePath
from dashboard.domain.records import storable
from dashboard.domain.timeline import MAX_TIMELINE_ENTRIES, TimelineEvent
from dashboard.domain.workloads import ENDED_STATES, VARIANT, WorkloadRecord, WorkloadState
from dashboard.models import Ending, UsageDimension, Wait, Workload
from dashboard.models.history_records import scopes_for
from dashboard.models.spans import span_columns

_WAIT_COLUMNS = ("since", "until", "cell", "has_started", "priority", "has_gpus", "size")


class _WorkloadEnd(NamedTuple):
    at: datetime
    label: str


# Each of these begins with a time, which an eviction or an end follows with its reason.
_Event = waits.WaitRecord | waits.Eviction | _WorkloadEnd


class _WorkloadEvent(NamedTuple):
    event: _Event
    workload: WorkloadRecord  # As it was when that happened.


class EventRow(Struct, gc=False):
    """Holds the row of a wait or an ending. Its first value, the dimension, is set later."""

    route: QueuePath
    origin: str
    is_wait: bool
    row: Row


class WaitLog:
    """Makes and writes the rows of `Wait` and `Ending` for one poll."""

    def __init__(self, scope: PollScope) -> None:
        self._scope = scope
        self._waits = Writer(Wait, ("dimension_id", *_WAIT_COLUMNS))
        self._endings = Writer(Ending, ("dimension_id", "at", "is_eviction", "reason", "lost"))

    def rows_for_change(self, row: Workload | None, record: WorkloadRecord) -> list[EventRow]:
        """Compare the stored row with the new record, which has the whole timeline."""
        return [self._row(*event) for event in _reconcile_events(self._scope, row, record)]

    def rows_for_deletion(self, row: Workload) -> list[EventRow]:
        if row.state in ENDED_STATES or row.progress.detail == VARIANT:
            return []
        record, deletion = row.record, _WorkloadEnd(self._scope.at, WorkloadState.DELETED.value)
        withdrawn = _withdrawn_wait(record, _last_known(self._scope))
        return [*(self._row(*wait) for wait in withdrawn), self._row(deletion, record)]

    def write(self, events: Sequence[EventRow], completed: Mapping[QueuePath, QueuePath]) -> None:
        """Insert the rows. `completed` adds the cluster queue to the routes that lack one."""
        if not events:
            return
        routes = {route: completed.get(route, route) for route in {event.route for event in events}}
        usage_scopes = scopes_for(self._scope, set(routes.values()), self._scope.at)
        scope_of = {
            (route, origin): usage_scopes[routes[route]]._replace(origin=origin)
            for route, origin in {(event.route, event.origin) for event in events}
        }
        dimensions = dimension_ids(self._scope, scope_of.values())
        for event in events:  # The first column is `dimension_id`.
            event.row[0] = dimensions[scope_of[event.route, event.origin]]
        self._waits.insert([event.row for event in events if event.is_wait])
        self._endings.insert([event.row for event in events if not event.is_wait])

    def _row(self, event: _Event, record: WorkloadRecord) -> EventRow:
        if isinstance(event, waits.WaitRecord):
            span = span_columns(self._scope.cluster.pk, micros(event.since), micros(event.until))
            resources = record.resources
            size = SizeClass.of(resources.requests if resources.knows_requests else None)
            values = None, *span.values(), event.has_started, record.priority, *size
            return EventRow(
                record.queue_path, record.progress.origin, True, self._waits.row(values)
            )
        is_eviction = isinstance(event, waits.Eviction)
        lost = _lost_seconds(event, record) if isinstance(event, waits.Eviction) else None
        reason = storable(event[1], 200)  # An eviction's reason, or an end's label.
        row = self._endings.row((None, micros(event.at), is_eviction, reason, lost))
        return EventRow(record.queue_path, record.progress.origin, False, row)


def _reconcile_events(
    scope: PollScope, row: Workload | None, record: WorkloadRecord
) -> list[_WorkloadEvent]:
    """Return the new waits, evictions and ends of a workload. Delete those that no longer hold."""
    earlier = row.record if row else None
    before, after = _events_in(earlier), _events_in(record)
    if len(record.timeline) >= MAX_TIMELINE_ENTRIES:  # Its early steps have been dropped.
        cut = record.timeline[MAX_TIMELINE_ENTRIES // 2].at
        before = [event for event in before if event[0] > cut]  # An event begins with its time.
        after = [event for event in after if event[0] > cut]
    new = [_attribute(event, earlier, record) for event in after if event not in before]
    for event in before:
        if event not in after:
            _retract(scope, event, record)
    if row and row.deleted_at and row.state == WorkloadState.DELETED:  # It has come back.
        _retract(scope, _WorkloadEnd(row.deleted_at, WorkloadState.DELETED.value), row.record)
        if since := waits.extract_waits(row.timeline).pending_since:
            _retract(scope, waits.WaitRecord(since, row.deleted_at, has_started=False), row.record)
    is_over = record.state in (*ENDED_STATES, WorkloadState.INACTIVE)
    if earlier and is_over and not _has_run(earlier, record):
        is_exact = record.timeline != earlier.timeline and record.timeline[-1].is_exact
        new += _withdrawn_wait(earlier, record.timeline[-1].at if is_exact else _last_known(scope))
    return new


def _events_in(record: WorkloadRecord | None) -> list[_Event]:
    if record is None or record.progress.detail == VARIANT:  # Its parent stands for it.
        return []
    ended_waits, evictions, _ = waits.extract_waits(record.timeline)
    ends = [step.at for step in record.timeline if step.event == TimelineEvent.FINISHED]
    is_finished = record.state == WorkloadState.FINISHED and ends
    outcome = [_WorkloadEnd(ends[-1], record.progress.detail or "ended")] if is_finished else []
    return [*ended_waits, *evictions, *outcome]


def _attribute(event: _Event, old: WorkloadRecord | None, record: WorkloadRecord) -> _WorkloadEvent:
    """Pair an event with its workload: for an eviction, as that was while it held quota."""
    if not isinstance(event, waits.Eviction):
        return _WorkloadEvent(event, record)
    if not event.reason and len(record.progress.evictions) == 1:
        event = event._replace(reason=min(record.progress.evictions))
    return _WorkloadEvent(event, old if old and old.state in workloads.HOLDING_STATES else record)


def _has_run(earlier: WorkloadRecord, record: WorkloadRecord) -> bool:
    new = set(record.timeline).difference(earlier.timeline)
    was_admitted = any(step.event == TimelineEvent.ADMITTED for step in new)
    return was_admitted or record.progress.detail in ("succeeded", VARIANT)


def _last_known(scope: PollScope) -> datetime:
    """Return until when a workload that has gone is known to have waited: not into an outage."""
    last = scope.cluster.polled_at
    return last if last and scope.cluster.has_gap_before(scope.at) else scope.at


def _withdrawn_wait(record: WorkloadRecord, at: datetime) -> Iterator[_WorkloadEvent]:
    """Yield the wait that ended at this time without a start, if the workload was waiting."""
    since = waits.extract_waits(record.timeline).pending_since
    if record.state in workloads.QUEUED_STATES and since and since <= at:
        yield _WorkloadEvent(waits.WaitRecord(since, at, has_started=False), record)


def _retract(scope: PollScope, event: _Event, record: WorkloadRecord) -> None:
    """Delete a redated or withdrawn event's row. Of several, prefer one in the record's queues."""
    dimensions = scope.rows(UsageDimension).filter(namespace=record.namespace)
    if isinstance(event, waits.WaitRecord):
        since, until = micros(event.since), micros(event.until)
        end_range = (until if event.has_started else since), until
        rows: Any = Wait.objects.filter(since=since, until__range=end_range)
        rows = rows.filter(has_started=event.has_started)
    else:
        endings = Ending.objects.filter(Ending.are_evictions(isinstance(event, waits.Eviction)))
        rows = endings.filter(at=micros(event.at), reason=event[1])
    candidates = rows.filter(dimension__in=dimensions).select_related("dimension")
    queue_path = record.cluster_queue, record.namespace, record.local_queue
    if row := max(candidates, key=lambda row: row.dimension.scope[1:4] == queue_path, default=None):
        row.delete()


def _lost_seconds(eviction: waits.Eviction, record: WorkloadRecord) -> list[Allocation] | None:
    """Return what the evicted run held, times the seconds for which it held that."""
    resources = record.resources
    if eviction.held_since is None or not resources.knows_requests:
        return None
    seconds = to_epoch(eviction.at) - to_epoch(eviction.held_since)
    held = resources.held or [Allocation(None, *request) for request in resources.requests.items()]
    return [Allocation(part.flavor, part.resource, part.amount * seconds) for part in held]
