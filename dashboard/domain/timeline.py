"""What happened to a workload. Its object shows only the last round, so the polls add up."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

MOST_STEPS = 200


class Event(StrEnum):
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


class Step(Struct, frozen=True, omit_defaults=True, gc=False):
    event: Event
    at: datetime
    is_exact: bool = True  # Else it had happened by then.
    reason: str = ""  # The scheduler's.
    by: str = ""  # The preemptor's uid.
    eviction: int = 0  # Which of its evictions this step belongs to, where they are counted.
    is_vague: bool = False  # It may have happened much earlier.
    deactivates: bool = False  # An eviction after which it does not wait.


class Round(NamedTuple):
    """One wait, and the run that followed."""

    submitted: datetime
    started: datetime | None
    ended: datetime | None


def merged(earlier: Sequence[Step], told: Sequence[Step]) -> tuple[Step, ...]:
    """Steps of the same second stay in the order in which they became known."""
    known = set(map(_identity, earlier))
    new = [step for step in told if _identity(step) not in known]
    # The scheduler may give the time of what a poll has seen only a moment later.
    seen = earlier[-1] if earlier and not (earlier[-1].is_exact or earlier[-1].eviction) else None
    if seen and any(step.event == seen.event and step.is_exact for step in new):
        earlier = earlier[:-1]
    steps = sorted((*earlier, *new), key=lambda step: step.at)
    return tuple(steps if len(steps) <= MOST_STEPS else steps[:1] + steps[1 - MOST_STEPS :])


def rounds(steps: Sequence[Step]) -> Iterator[Round]:
    """A round whose beginning or start is not well known is left out."""
    submitted = started = None
    for step in steps:
        if step.event == Event.ADMITTED:
            started = started or step.at
        elif step.event in (Event.EVICTED, Event.DEACTIVATED, Event.FINISHED):
            if submitted and (started or (step.event == Event.EVICTED and step.is_exact)):
                yield Round(submitted, started, step.at)
            submitted = started = None
        elif step.event in (Event.SUBMITTED, Event.REQUEUED) and (started or not submitted):
            if submitted:
                yield Round(submitted, started, step.at)
            submitted, started = step.at, None
        if step.is_vague:
            submitted = None
    if submitted:
        yield Round(submitted, started, None)


def _identity(step: Step) -> tuple[Event, int | datetime]:
    return step.event, step.eviction or step.at
