"""Finds the jobs that stood where a waiting job stands now, and how much longer they waited."""

import heapq
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from dashboard.domain.estimate_job import SLACK, Job

NEIGHBOURS = 40
SHARPNESS = 3.0  # A job's weight falls by a factor of e**SHARPNESS for each unit of distance.
# Two jobs are one unit apart if size, time limit or line differ by a factor of about e.
OTHER_OWNER = 1.2
OTHER_FIT = 1.0
OTHER_PRIORITY = 1.5


class Outcome(NamedTuple):
    left: float  # Seconds.
    censored: bool  # The wait was at least this long: it goes on, or the job was withdrawn.
    weight: float


def similar_waits(
    job: Job, others: Sequence[Job], ahead: Sequence[Job], now: float, waited: float, free: float
) -> list[Outcome]:
    """Compares the job now with each other job at the moment when that had waited as long."""
    line = sum(other.size for other in ahead)
    own = sum(other.owner == job.owner for other in ahead)
    here = _point(job, job, line, own, free)
    distances = [
        (math.dist(here, _point(job, other, line_then, own_then, free_then)), other, line_then)
        for other, line_then, own_then, free_then in _situations(job, others, now, waited)
    ]
    # Of equally near jobs, the latest are kept.
    nearest = heapq.nsmallest(NEIGHBOURS, reversed(distances), key=itemgetter(0))
    return [
        Outcome(
            (_wait(other, now) - waited) * math.sqrt((line + 0.5) / (line_then + 0.5)),
            other.started is None,
            math.exp(-SHARPNESS * distance),
        )
        for distance, other, line_then in nearest
    ]


def _wait(job: Job, now: float) -> float:
    if job.started is not None:
        return max(0.0, job.started - job.submitted)
    return (now if job.ended is None else job.ended) - job.submitted


def _point(job: Job, other: Job, line: float, own: int, free: float) -> tuple[float, ...]:
    return (
        math.log(other.size + 0.002),
        1.2 * math.log(other.limit or job.limit or 1) if job.limit else 0.0,
        math.log1p(4 * line),
        0.8 * math.log1p(own),
        OTHER_FIT * (other.size <= free + SLACK),
        OTHER_OWNER * (other.owner != job.owner),
        OTHER_PRIORITY * (other.priority != job.priority),
    )


def _situations(
    job: Job, others: Sequence[Job], now: float, waited: float
) -> Iterator[tuple[Job, float, int, float]]:
    """Each job that waited this long, and at that moment the line ahead of it: its total size
    and how many of it were the same owner's. Last comes the share that the queue left unused."""
    changes = [(other.started, other.size) for other in others if other.started is not None]
    changes += [(o.ended, -o.size) for o in others if o.started is not None and o.ended is not None]
    changes.sort(key=itemgetter(0))
    times = [time for time, _ in changes]
    in_use = [0.0, *accumulate(change for _, change in changes)]

    # Priorities count only as above, equal to or below the job's, which keeps this near-linear.
    def band(other: Job) -> int:
        return (other.priority <= job.priority) + (other.priority < job.priority)

    ordered = sorted(others, key=itemgetter(0))
    for level in sorted({band(other) for other in others}):
        arrivals = [(o.submitted, o) for o in ordered if band(o) == level]
        arrivals += [(o.submitted - waited, o) for o in ordered if band(o) < level]
        arrivals.sort(key=itemgetter(0))
        waiting: list[tuple[float, float, str]] = []
        owners: dict[str, int] = defaultdict(int)
        line = 0.0
        for time, other in arrivals:
            wait = _wait(other, now)
            if wait >= waited and band(other) == level:
                while waiting and waiting[0][0] < time + waited:
                    _, size, owner = heapq.heappop(waiting)
                    line -= size
                    owners[owner] -= 1
                free = 1 - in_use[bisect_left(times, time + waited)]
                yield other, max(0.0, line), owners[other.owner], free
            heapq.heappush(waiting, (other.submitted + wait, other.size, other.owner))
            line += other.size
            owners[other.owner] += 1
