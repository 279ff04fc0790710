"""What reports take from a timeline: its waits and its evictions."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple

from dashboard.domain.quantity import is_gpu
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import WorkloadResources

_MOST_MISSED = 100  # Evictions between two that were seen.


class WaitRecord(NamedTuple):
    since: datetime
    until: datetime
    has_started: bool = True


class Eviction(NamedTuple):
    at: datetime
    reason: str
    held_since: datetime | None  # None if the run that it ended was not seen.


class Passages(NamedTuple):
    waits: list[WaitRecord]  # Those that ended in a start, if both ends are well known.
    evictions: list[Eviction]
    waits_since: datetime | None  # If it still waits.


class Size(NamedTuple):
    """A class of requests: up to a power of two of GPUs or, for work with none, of cores."""

    has_gpus: bool
    most: int  # 0 if it is unknown.

    @classmethod
    def of(cls, resources: WorkloadResources) -> "Size":
        if not resources.knows_requests:
            return cls(False, 0)
        requests = resources.requests
        gpus = ceil(sum(amount for name, amount in requests.items() if is_gpu(name)))
        amount = gpus or ceil(requests.get("cpu", 0))
        return cls(gpus > 0, 1 << min(30, max(0, amount - 1).bit_length()))

    def __str__(self) -> str:
        unit, least = "GPU" if self.has_gpus else "core", self.most // 2 + 1
        if not self.most:
            return "unknown"
        if self.most == 1:
            return f"1 {unit}" if self.has_gpus else f"up to 1 {unit}"
        return f"{f'{least} to ' * (least < self.most)}{self.most} {unit}s"


def passages(steps: Sequence[TimelineEntry]) -> Passages:
    """A wait runs until admission: neither a lost reservation nor a requeue ends it."""
    waits: list[WaitRecord] = []
    evictions: list[Eviction] = []
    began: TimelineEntry | None = None
    held, was_reserved, counted = None, False, 0
    for step in steps:
        if step.event == TimelineEvent.EVICTED:
            missed = min(_MOST_MISSED, max(0, step.eviction - counted - 1))
            evictions += [Eviction(step.at, "", None)] * missed
            evictions.append(Eviction(step.at, step.reason, None if missed else held))
            counted = max(counted, step.eviction)
        if step.event == TimelineEvent.RESERVED:
            held, was_reserved = step.at, began is not None
        elif step.event == TimelineEvent.ADMITTED:
            if began and not (began.is_vague or step.is_vague):
                waits.append(WaitRecord(began.at, step.at))
            began, held, was_reserved = None, held or step.at, False
        elif step.event in (TimelineEvent.DEACTIVATED, TimelineEvent.FINISHED) or step.deactivates:
            began, held, was_reserved = None, None, False
        elif step.event in (TimelineEvent.SUBMITTED, TimelineEvent.EVICTED, TimelineEvent.REQUEUED):
            if not (
                was_reserved or (step.event == TimelineEvent.REQUEUED and began and began.is_exact)
            ):
                began = step
            held = None
    return Passages(waits, evictions, began.at if began else None)
