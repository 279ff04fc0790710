"""What happened to a workload. Its object shows only the last round, so the polls add up."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

MOST_STEPS = 200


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


class TimelineEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    event: TimelineEvent
    at: datetime
    is_exact: bool = True  # Else it had happened by then.
    reason: str = ""  # The scheduler's.
    by: str = ""  # The preemptor's uid.
    eviction: int = 0  # Which of its evictions this step belongs to, where they are counted.
    is_vague: bool = False  # It may have happened much earlier.
    deactivates: bool = False  # An eviction after which it does not wait.
    drifts: bool = False  # While it is the latest, the scheduler may move its time forward.


class Attempt(NamedTuple):
    """One wait, and the run that followed."""

    submitted: datetime
    started: datetime | None
    ended: datetime | None


def merged(
    earlier: Sequence[TimelineEntry], told: Sequence[TimelineEntry]
) -> tuple[TimelineEntry, ...]:
    """Steps of the same second stay in the order in which they became known."""
    new = _news(earlier, told)
    # The scheduler may give the time of what a poll has seen only a moment later.
    seen = earlier[-1] if earlier and not (earlier[-1].is_exact or earlier[-1].eviction) else None
    if seen and any(step.event == seen.event and step.is_exact for step in new):
        earlier = earlier[:-1]
    elif seen and seen.event == TimelineEvent.RESERVED:  # It had happened by the admission, too.
        starts = (step.at for step in new if step.event == TimelineEvent.ADMITTED)
        earlier = (*earlier[:-1], replace(seen, at=min((seen.at, *starts))))
    steps = sorted((*earlier, *new), key=lambda step: step.at)
    return tuple(steps if len(steps) <= MOST_STEPS else steps[:1] + steps[1 - MOST_STEPS :])


def rounds(steps: Sequence[TimelineEntry]) -> Iterator[Attempt]:
    """A round whose beginning or start is not well known is left out."""
    submitted = started = None
    for step in steps:
        if step.event == TimelineEvent.ADMITTED:
            started = started or step.at
        elif step.event in (
            TimelineEvent.EVICTED,
            TimelineEvent.DEACTIVATED,
            TimelineEvent.FINISHED,
        ):
            if submitted and (started or (step.event == TimelineEvent.EVICTED and step.is_exact)):
                yield Attempt(submitted, started, step.at)
            submitted = started = None
        elif step.event in (TimelineEvent.SUBMITTED, TimelineEvent.REQUEUED) and (
            started or not submitted
        ):
            if submitted:
                yield Attempt(submitted, started, step.at)
            submitted, started = step.at, None
        if step.is_vague:
            submitted = None
    if submitted:
        yield Attempt(submitted, started, None)


def _news(earlier: Sequence[TimelineEntry], told: Sequence[TimelineEntry]) -> list[TimelineEntry]:
    known = set(map(_identity, earlier))
    passed, new = set(), list[TimelineEntry]()
    for step in told:
        if _identity(step) in known:
            passed.add(_identity(step))
        elif step.drifts:
            before = [each for each in earlier if each.at < step.at or _identity(each) in passed]
            new += [] if _repeats(step, [*before, *new[-1:]]) else [step]
        else:
            new.append(step)
    return new


def _repeats(step: TimelineEntry, before: Sequence[TimelineEntry]) -> bool:
    """It is the last of those with a later time, since nothing else has happened in between."""
    # Only a run is ended by what a poll sees. The scheduler itself tells of a new wait.
    passing = {TimelineEvent.PODS_READY, TimelineEvent.PODS_LOST}
    if step.event != TimelineEvent.ADMITTED:
        passing |= {TimelineEvent.RESERVED, TimelineEvent.REQUEUED}
    telling = (each for each in reversed(before) if each.is_exact or each.event not in passing)
    last = max(telling, key=lambda each: each.at, default=None)
    return last is not None and last.is_exact and last.event == step.event


def _identity(step: TimelineEntry) -> tuple[TimelineEvent, int | datetime]:
    return step.event, step.eviction or step.at
