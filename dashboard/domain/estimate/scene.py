"""What the estimate knows of a job and its queue."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

SLACK = 1e-9  # Sizes are fractions, so their sums are not exact.


class JobTimes(NamedTuple):
    """Times are seconds since the epoch."""

    submitted: float  # When this wait began.
    started: float | None
    ended: float | None  # Without a start, the job was withdrawn while it waited.
    size: float  # Its share of all that the queue could get, in its dominant resource.
    priority: int = 0
    limit: float | None = None  # The declared longest run time.
    owner: str = ""
    place: float = 0  # In line, where priority and time do not give that.


class EstimateInput(NamedTuple):
    """A queue as one of its waiting jobs finds it."""

    job: JobTimes
    now: float
    free: float
    strict: bool
    ahead: list[JobTimes]  # In the line's order, as is `behind`.
    behind: list[JobTimes]
    running: list[JobTimes]  # In order of submission, as is `past`.
    past: list[JobTimes]  # Ended or withdrawn.


def scene(
    job: JobTimes, others: Sequence[JobTimes], now: float, free: float | None, strict: bool
) -> EstimateInput:
    waiting = [other for other in others if other.started is None and other.ended is None]
    # Ties are broken too, so that the order of `others` does not matter.
    waiting.sort(key=lambda o: (o.place, -o.priority, o.submitted, o.size, o.limit or 0, o.owner))
    place = bisect_right(waiting, _place(job), key=_place)
    left = [other for other in others if other.started is not None or other.ended is not None]
    left.sort(key=lambda o: (o.submitted, o.started or 0, o.ended or 0, *_traits(o)))
    running = [other for other in left if other.ended is None]
    past = [other for other in left if other.ended is not None]
    if free is None:
        free = 1 - sum(other.size for other in running)
    return EstimateInput(
        job, now, max(0.0, free), strict, waiting[:place], waiting[place:], running, past
    )


def _place(job: JobTimes) -> tuple[float, int, float]:
    return job.place, -job.priority, job.submitted


def _traits(job: JobTimes) -> tuple[float, int, float, str]:
    return job.size, job.priority, job.limit or 0, job.owner


def thin(jobs: Sequence[JobTimes], most: int) -> list[tuple[JobTimes, float]]:
    """An even sample, each with the number of jobs that it stands for."""
    sample = jobs[:: math.ceil(len(jobs) / most) or 1]
    return [(job, len(jobs) / len(sample)) for job in sample]
