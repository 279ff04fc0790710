"""Writes a row for each wait, eviction and outcome, since reports outlive the workloads' own."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from dashboard.collect.places import places_of
from dashboard.collect.readings import Scope
from dashboard.collect.writing import upsert
from dashboard.domain import passages as told
from dashboard.domain.clock import micros, second_of
from dashboard.domain.queues import Holding
from dashboard.domain.timeline import MOST_STEPS, Event
from dashboard.domain.workloads import (
    ENDED_STATES,
    HOLDING_STATES,
    QUEUED_STATES,
    VARIANT,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.models import Ending, Place, Wait, Workload
from dashboard.models.sites import sites_of
from dashboard.models.spans import span_columns


class _Outcome(NamedTuple):
    at: datetime
    label: str


_Passage = told.Wait | told.Eviction | _Outcome


class _Entry(NamedTuple):
    passage: _Passage
    of: WorkloadRecord


def note_progress(scope: Scope, pairs: Iterable[tuple[Workload | None, WorkloadRecord]]) -> None:
    """Takes each row as it was, and its new record with the whole timeline."""
    new: list[_Entry] = []
    for row, record in pairs:
        earlier = row.record if row else None
        before, after = _passages(earlier), _passages(record)
        if len(record.timeline) >= MOST_STEPS:  # Its early steps have been dropped.
            cut = record.timeline[MOST_STEPS // 2].at
            before, after = ([each for each in own if each[0] > cut] for own in (before, after))
        for passage in after:
            if passage not in before:
                new.append(_entry(passage, earlier, record))
        for passage in before:
            if passage not in after:
                _retract(scope, passage, record)
        if row and row.deleted_at and row.state == WorkloadState.DELETED:
            _retract_deletion(scope, row.record, row.deleted_at)
        is_over = record.state in (*ENDED_STATES, WorkloadState.INACTIVE)
        if earlier and is_over and not _has_run(earlier, record):
            is_told = record.timeline != earlier.timeline and record.timeline[-1].is_exact
            new += _withdrawn(earlier, record.timeline[-1].at if is_told else _last_known(scope))
    _write(scope, new)


def note_deletions(scope: Scope, rows: Iterable[Workload]) -> None:
    new: list[_Entry] = []
    for record in (row.record for row in rows if row.state not in ENDED_STATES):
        if record.progress.detail != VARIANT:
            new += _withdrawn(record, _last_known(scope))
            new.append(_Entry(_Outcome(scope.at, WorkloadState.DELETED.value), record))
    _write(scope, new)


def _passages(record: WorkloadRecord | None) -> list[_Passage]:
    if record is None or record.progress.detail == VARIANT:  # Its parent stands for it.
        return []
    waits, evictions, _ = told.passages(record.timeline)
    ends = [step.at for step in record.timeline if step.event == Event.FINISHED]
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
        step.event == Event.ADMITTED for step in new
    )


def _last_known(scope: Scope) -> datetime:
    """What went in an outage is only known to have waited until that began."""
    last = scope.cluster.polled_at
    return last if last and scope.cluster.has_gap_before(scope.at) else scope.at


def _withdrawn(record: WorkloadRecord, at: datetime) -> Iterator[_Entry]:
    since = told.passages(record.timeline).waits_since
    if record.state in QUEUED_STATES and since and since <= at:
        yield _Entry(told.Wait(since, at, has_started=False), record)


def _retract_deletion(scope: Scope, record: WorkloadRecord, at: datetime) -> None:
    _retract(scope, _Outcome(at, WorkloadState.DELETED.value), record)
    if since := told.passages(record.timeline).waits_since:
        _retract(scope, told.Wait(since, at, has_started=False), record)


def _retract(scope: Scope, passage: _Passage, record: WorkloadRecord) -> None:
    """The scheduler has given the exact time of what a poll had seen, or has taken an end back."""
    places = Place.objects.filter(Place.mentions(record.namespace), **scope.columns)
    if isinstance(passage, told.Wait):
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


def _write(scope: Scope, entries: Sequence[_Entry]) -> None:
    if not entries:
        return
    sites = sites_of(scope, [each.of for each in entries], scope.at)
    places = places_of(scope, sites)
    waits, endings = [], []
    for (passage, record), site in zip(entries, sites, strict=True):
        if isinstance(passage, told.Wait):
            waits.append({"place_id": places[site], **_wait(scope, passage, record)})
        else:
            is_eviction = isinstance(passage, told.Eviction)
            endings.append(
                {
                    "place_id": places[site],
                    "at": micros(passage.at),
                    "is_eviction": is_eviction,
                    "reason": passage[1].replace("\x00", "")[:200],
                    "lost": _lost(passage, record) if isinstance(passage, told.Eviction) else None,
                }
            )
    upsert(Wait, waits)
    upsert(Ending, endings)


def _wait(scope: Scope, wait: told.Wait, record: WorkloadRecord) -> dict[str, Any]:
    size = told.Size.of(record.claim)
    return {
        **span_columns(scope.cluster.pk, micros(wait.since), micros(wait.until)),
        "has_started": wait.has_started,
        "priority": record.priority,
        "has_gpus": size.has_gpus,
        "size": size.most,
    }


def _lost(eviction: told.Eviction, record: WorkloadRecord) -> tuple[Holding, ...] | None:
    claim = record.claim
    if eviction.held_since is None or not claim.knows_requests:
        return None
    seconds = second_of(eviction.at) - second_of(eviction.held_since)
    held = claim.held or [Holding(None, *each) for each in claim.requests.items()]
    return tuple(Holding(each.flavor, each.resource, each.amount * seconds) for each in held)
