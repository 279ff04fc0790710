"""Extracts a workload's waits and evictions from its timeline, for reports."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple

from dashboard.domain.quantity import is_gpu
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import WorkloadResources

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


class SizeClass(NamedTuple):
    """Classes workloads by size: up to a power of two of GPUs or, if they have none, of cores."""

    has_gpus: bool
    most: int  # The upper bound of the class, or 0 if the requests are unknown.

    @classmethod
    def of(cls, resources: WorkloadResources) -> "SizeClass":
        """Round the GPUs requested, or else the cores, up to a power of two."""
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
        return f"{least} to {self.most} {unit}s" if least < self.most else f"{self.most} {unit}s"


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
