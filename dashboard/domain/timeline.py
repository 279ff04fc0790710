"""Builds a workload's timeline over many polls, as its object shows only the latest attempt."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

MAX_TIMELINE_ENTRIES = 200  # A longer timeline keeps its first entry and its latest ones.
Timeline = Sequence["TimelineEntry"]


class TimelineEvent(StrEnum):
    SUBMITTED = "submitted"
    RESERVED = "reserved"
    ADMITTED = "admitted"
    PODS_READY = "pods-ready"
    PODS_LOST = "pods-lost"
    EVICTED = "evicted"
    REQUEUED = "requeued"
    DEACTIVATED = "deactivated"
    FINISHED = "finished"
    DELETED = "deleted"


_WAIT_STARTS = (TimelineEvent.SUBMITTED, TimelineEvent.REQUEUED)


class TimelineEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    event: TimelineEvent
    at: datetime
    is_exact: bool = True  # If False, `at` is only the time by which it had happened.
    reason: str = ""  # The scheduler's reason.
    by: str = ""  # The preemptor's uid.
    eviction: int = 0  # The number of the eviction that it belongs to, where they are counted.
    is_vague: bool = False  # It may have happened much earlier.
    deactivates: bool = False  # It is an eviction after which the workload is not requeued.
    # While it is the latest entry, the scheduler may move its time forward.
    time_may_move: bool = field(default=False, name="drifts")
    released_at: datetime | None = None  # When an evicted workload gave up its quota.
    # For so long the workload had been admitted in all, by an eviction or before a reservation.
    admitted_seconds: int = 0
    # These describe an eviction. Kueue also evicts a workload that is not admitted.
    keeps_quota: bool = False  # It was seen while the workload still held its quota.
    was_pending: bool = False  # The workload held no quota.
    was_unadmitted: bool = False  # The workload held quota, but had not been admitted.
    earlier_evictions: int = 0  # At least so many came before a reservation or a restart.


class Attempt(NamedTuple):
    """Describes one wait, and the run that followed."""

    submitted: datetime
    started: datetime | None
    ended: datetime | None


def merge_timelines(earlier: Timeline, reported: Timeline) -> tuple[TimelineEntry, ...]:
    """Add newly reported entries to a timeline. Those of one second keep their order of arrival."""
    new = _new_entries(earlier, reported)
    earlier = _with_releases(earlier, reported)
    # The scheduler may report the exact time of an event just after a poll has observed it.
    last = earlier[-1] if earlier else None
    observed = last if last and not (last.is_exact or last.eviction) else None
    if observed and any(entry.event == observed.event and entry.is_exact for entry in new):
        earlier = earlier[:-1]
    elif observed and observed.event == TimelineEvent.RESERVED:
        # Quota was reserved no later than the admission.
        starts = (entry.at for entry in new if entry.event == TimelineEvent.ADMITTED)
        earlier = (*earlier[:-1], replace(observed, at=min((observed.at, *starts))))
    entries = sorted((*earlier, *new), key=lambda entry: entry.at)
    if len(entries) > MAX_TIMELINE_ENTRIES:
        entries = entries[:1] + entries[1 - MAX_TIMELINE_ENTRIES :]
    return tuple(entries)


def find_attempts(entries: Timeline) -> Iterator[Attempt]:
    """Yield each wait with its run, except where its submission or start is not well known."""
    submitted = started = None
    for entry in entries:
        event = entry.event
        if event == TimelineEvent.ADMITTED:
            started = started or entry.at
        elif event in (TimelineEvent.EVICTED, TimelineEvent.DEACTIVATED, TimelineEvent.FINISHED):
            if submitted and (started or (event == TimelineEvent.EVICTED and entry.is_exact)):
                yield Attempt(submitted, started, entry.at)
            submitted = started = None
        elif event in _WAIT_STARTS and (started or not submitted):
            if submitted:
                yield Attempt(submitted, started, entry.at)
            submitted, started = entry.at, None
        if entry.is_vague:
            submitted = None
    if submitted:
        yield Attempt(submitted, started, None)


def _new_entries(earlier: Timeline, reported: Timeline) -> list[TimelineEntry]:
    """Return the reported entries that the timeline does not have yet."""
    known = set(map(_identity, earlier))
    matched, new = set(), list[TimelineEntry]()
    for entry in reported:
        if _identity(entry) in known:
            matched.add(_identity(entry))
        elif entry.time_may_move:
            preceding = [old for old in earlier if old.at < entry.at or _identity(old) in matched]
            if not _is_repeat(entry, [*preceding, *new[-1:]]):
                new.append(entry)
        else:
            new.append(entry)
    return new


def _with_releases(earlier: Timeline, reported: Timeline) -> Timeline:
    """Complete the evictions that were first seen while their workload still held its quota."""
    told = {_identity(entry): entry for entry in reported if entry.event == TimelineEvent.EVICTED}
    return [
        replace(
            entry,
            released_at=entry.released_at or later.released_at,
            admitted_seconds=entry.admitted_seconds or later.admitted_seconds,
            keeps_quota=entry.keeps_quota or later.keeps_quota,
        )
        if (later := told.get(_identity(entry)))
        else entry
        for entry in earlier
    ]


def _is_repeat(entry: TimelineEntry, before: Timeline) -> bool:
    """Tell whether `entry` repeats the latest entry of `before`, only with a later time."""
    # An event that a poll observed can end only a run. The scheduler itself reports a new wait.
    ignored = {TimelineEvent.PODS_READY, TimelineEvent.PODS_LOST}
    if entry.event != TimelineEvent.ADMITTED:
        ignored |= {TimelineEvent.RESERVED, TimelineEvent.REQUEUED}
    relevant = (old for old in reversed(before) if old.is_exact or old.event not in ignored)
    last = max(relevant, key=lambda old: old.at, default=None)
    if last is None or entry.earlier_evictions > last.earlier_evictions:
        return False
    return last.is_exact and last.event == entry.event


def _identity(entry: TimelineEntry) -> tuple[TimelineEvent, int | datetime]:
    return entry.event, entry.eviction or entry.at
