"""Writes a row for each wait, eviction and outcome, since reports outlive the workloads' own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec import Struct, json

from dashboard.collect.bulk import Row, Writer, batched
from dashboard.collect.readings import PollScope
from dashboard.domain.history import waits as told
from dashboard.domain.history.series import micros, second_of
from dashboard.domain.history.usage import Site
from dashboard.domain.queues import Allocation, QueuePath
from dashboard.domain.records import storable
from dashboard.domain.timeline import MOST_STEPS, TimelineEvent
from dashboard.domain.workloads import (
    ENDED_STATES,
    HOLDING_STATES,
    QUEUED_STATES,
    VARIANT,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.models import Ending, Installation, UsageDimension, Wait, Workload
from dashboard.models.history_records import sites_of
from dashboard.models.spans import span_columns

_OF_WAITS = ("since", "until", "cell", "has_started", "priority", "has_gpus", "size")


def places_of(installation: Installation, sites: Iterable[Site]) -> dict[Site, int]:
    found: dict[Site, int] = {}
    rows = UsageDimension.objects.filter(cluster=installation.cluster)
    for batch in batched(set(sites)):
        by_digest = {_digest(installation, site): site for site in batch}
        stored = dict(rows.filter(digest__in=by_digest).values_list("digest", "pk"))
        if lacking := by_digest.keys() - stored.keys():
            # In order, so that a poll and folding cannot each wait for the other's.
            new = [
                UsageDimension(
                    **installation.columns,
                    site=by_digest[digest],
                    namespace=storable(by_digest[digest].namespace),
                    digest=digest,
                )
                for digest in sorted(lacking)
            ]
            UsageDimension.objects.bulk_create(new, ignore_conflicts=True)
            stored.update(rows.filter(digest__in=lacking).values_list("digest", "pk"))
        found |= {by_digest[digest]: pk for digest, pk in stored.items()}
    return found


def _digest(installation: Installation, site: Site) -> str:
    return blake2b(json.encode([installation.adapter.name, site]), digest_size=16).hexdigest()


class _Outcome(NamedTuple):
    at: datetime
    label: str


_Passage = told.WaitRecord | told.Eviction | _Outcome


class _Entry(NamedTuple):
    passage: _Passage
    of: WorkloadRecord


class Note(Struct, gc=False):
    """The row of a wait or an ending, without its place."""

    route: QueuePath
    is_wait: bool
    row: Row


class WaitLog:
    def __init__(self, scope: PollScope) -> None:
        self._scope = scope
        self._waits = Writer(Wait, ("place_id", *_OF_WAITS))
        self._endings = Writer(Ending, ("place_id", "at", "is_eviction", "reason", "lost"))

    def of_progress(self, row: Workload | None, record: WorkloadRecord) -> list[Note]:
        """Takes the row as it was, and the new record with the whole timeline."""
        return [self._note(*each) for each in _progress(self._scope, row, record)]

    def of_deletion(self, row: Workload) -> list[Note]:
        if row.state in ENDED_STATES or row.progress.detail == VARIANT:
            return []
        record, deletion = row.record, _Outcome(self._scope.at, WorkloadState.DELETED.value)
        entries = [*_withdrawn(record, _last_known(self._scope)), _Entry(deletion, record)]
        return [self._note(*each) for each in entries]

    def write(self, notes: Sequence[Note], completed: Mapping[QueuePath, QueuePath]) -> None:
        """`completed` has the cluster queues of routes that lack one."""
        if not notes:
            return
        routes = {each: completed.get(each, each) for each in {note.route for note in notes}}
        sites = sites_of(self._scope, set(routes.values()), self._scope.at)
        places = places_of(self._scope, sites.values())
        place_of = {route: places[sites[whole]] for route, whole in routes.items()}
        for note in notes:
            note.row[0] = place_of[note.route]
        self._waits.insert([note.row for note in notes if note.is_wait])
        self._endings.insert([note.row for note in notes if not note.is_wait])

    def _note(self, passage: _Passage, record: WorkloadRecord) -> Note:
        if isinstance(passage, told.WaitRecord):
            values = _wait(self._scope, passage, record)
            return Note(record.route, True, self._waits.row((None, *values)))
        is_eviction = isinstance(passage, told.Eviction)
        lost = _lost(passage, record) if isinstance(passage, told.Eviction) else None
        reason = storable(passage[1], 200)
        row = self._endings.row((None, micros(passage.at), is_eviction, reason, lost))
        return Note(record.route, False, row)


def _progress(scope: PollScope, row: Workload | None, record: WorkloadRecord) -> list[_Entry]:
    earlier = row.record if row else None
    before, after = _passages(earlier), _passages(record)
    if len(record.timeline) >= MOST_STEPS:  # Its early steps have been dropped.
        cut = record.timeline[MOST_STEPS // 2].at
        before, after = ([each for each in own if each[0] > cut] for own in (before, after))
    new = [_entry(passage, earlier, record) for passage in after if passage not in before]
    for passage in before:
        if passage not in after:
            _retract(scope, passage, record)
    if row and row.deleted_at and row.state == WorkloadState.DELETED:
        _retract_deletion(scope, row.record, row.deleted_at)
    is_over = record.state in (*ENDED_STATES, WorkloadState.INACTIVE)
    if earlier and is_over and not _has_run(earlier, record):
        is_told = record.timeline != earlier.timeline and record.timeline[-1].is_exact
        new += _withdrawn(earlier, record.timeline[-1].at if is_told else _last_known(scope))
    return new


def _passages(record: WorkloadRecord | None) -> list[_Passage]:
    if record is None or record.progress.detail == VARIANT:  # Its parent stands for it.
        return []
    waits, evictions, _ = told.passages(record.timeline)
    ends = [step.at for step in record.timeline if step.event == TimelineEvent.FINISHED]
    is_finished = record.state == WorkloadState.FINISHED and ends
    outcome = [_Outcome(ends[-1], record.progress.detail or "ended")] if is_finished else []
    return [*waits, *evictions, *outcome]


def _entry(passage: _Passage, earlier: WorkloadRecord | None, record: WorkloadRecord) -> _Entry:
    if not isinstance(passage, told.Eviction):
        return _Entry(passage, record)
    if not passage.reason and len(record.progress.evictions) == 1:
        passage = passage._replace(reason=min(record.progress.evictions))
    return _Entry(passage, earlier if earlier and earlier.state in HOLDING_STATES else record)


def _has_run(earlier: WorkloadRecord, record: WorkloadRecord) -> bool:
    new = set(record.timeline).difference(earlier.timeline)
    return record.progress.detail in ("succeeded", VARIANT) or any(
        step.event == TimelineEvent.ADMITTED for step in new
    )


def _last_known(scope: PollScope) -> datetime:
    """What went in an outage is only known to have waited until that began."""
    last = scope.cluster.polled_at
    return last if last and scope.cluster.has_gap_before(scope.at) else scope.at


def _withdrawn(record: WorkloadRecord, at: datetime) -> Iterator[_Entry]:
    since = told.passages(record.timeline).waits_since
    if record.state in QUEUED_STATES and since and since <= at:
        yield _Entry(told.WaitRecord(since, at, has_started=False), record)


def _retract_deletion(scope: PollScope, record: WorkloadRecord, at: datetime) -> None:
    _retract(scope, _Outcome(at, WorkloadState.DELETED.value), record)
    if since := told.passages(record.timeline).waits_since:
        _retract(scope, told.WaitRecord(since, at, has_started=False), record)


def _retract(scope: PollScope, passage: _Passage, record: WorkloadRecord) -> None:
    """The scheduler has given the exact time of what a poll had seen, or has taken an end back."""
    places = scope.rows(UsageDimension).filter(namespace=record.namespace)
    if isinstance(passage, told.WaitRecord):
        since, until = micros(passage.since), micros(passage.until)
        ends = (until if passage.has_started else since), until
        rows: Any = Wait.objects.filter(
            since=since, until__range=ends, has_started=passage.has_started
        )
    else:
        is_eviction = isinstance(passage, told.Eviction)
        rows = Ending.objects.filter(
            Ending.are_evictions(is_eviction), at=micros(passage.at), reason=passage[1]
        )
    alike = rows.filter(place__in=places).select_related("place")
    wanted = record.cluster_queue, record.namespace, record.local_queue
    if row := max(alike, key=lambda each: each.place.site[1:4] == wanted, default=None):
        row.delete()


def _wait(scope: PollScope, wait: told.WaitRecord, record: WorkloadRecord) -> tuple[Any, ...]:
    span = span_columns(scope.cluster.pk, micros(wait.since), micros(wait.until))
    return *span.values(), wait.has_started, record.priority, *told.Size.of(record.resources)


def _lost(eviction: told.Eviction, record: WorkloadRecord) -> tuple[Allocation, ...] | None:
    resources = record.resources
    if eviction.held_since is None or not resources.knows_requests:
        return None
    seconds = second_of(eviction.at) - second_of(eviction.held_since)
    held = resources.held or [Allocation(None, *each) for each in resources.requests.items()]
    return tuple(Allocation(each.flavor, each.resource, each.amount * seconds) for each in held)
