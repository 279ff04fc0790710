"""Extracts a workload's waits and evictions from its timeline, for reports."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from dashboard.domain.timeline import TimelineEntry, TimelineEvent

_MAX_MISSED = 100  # The most evictions that are assumed between two that were seen.


class WaitRecord(NamedTuple):
    since: datetime
    until: datetime
    has_started: bool = True


class Eviction(NamedTuple):
    at: datetime
    reason: str
    held_since: datetime | None  # When quota was reserved, or None if that was not seen.


class WaitHistory(NamedTuple):
    waits: list[WaitRecord]  # The waits that ended in admission, if both ends are well known.
    evictions: list[Eviction]
    pending_since: datetime | None  # When the current wait began, or None if it is not waiting.


def extract_waits(steps: Sequence[TimelineEntry]) -> WaitHistory:
    """Find the waits and evictions. Neither a lost reservation nor a requeue ends a wait."""
    waits: list[WaitRecord] = []
    evictions: list[Eviction] = []
    wait_start: TimelineEntry | None = None
    held_since, was_reserved, evictions_seen = None, False, 0
    for step in steps:
        if step.event == TimelineEvent.EVICTED:
            unseen = min(_MAX_MISSED, max(0, step.eviction - evictions_seen - 1))
            evictions += [Eviction(step.at, "", None)] * unseen
            evictions.append(Eviction(step.at, step.reason, None if unseen else held_since))
            evictions_seen = max(evictions_seen, step.eviction)
        if step.event == TimelineEvent.RESERVED:
            held_since, was_reserved = step.at, wait_start is not None
        elif step.event == TimelineEvent.ADMITTED:
            if wait_start and not (wait_start.is_vague or step.is_vague):
                waits.append(WaitRecord(wait_start.at, step.at))
            wait_start, held_since, was_reserved = None, held_since or step.at, False
        elif step.event in (TimelineEvent.DEACTIVATED, TimelineEvent.FINISHED) or step.deactivates:
            wait_start, held_since, was_reserved = None, None, False
        elif step.event in (TimelineEvent.SUBMITTED, TimelineEvent.EVICTED, TimelineEvent.REQUEUED):
            has_exact_start = wait_start and wait_start.is_exact
            if not (was_reserved or (step.event == TimelineEvent.REQUEUED and has_exact_start)):
                wait_start = step
            held_since = None
    return WaitHistory(waits, evictions, wait_start.at if wait_start else None)
