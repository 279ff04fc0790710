"""Finds the jobs that stood where a waiting job stands now, and how much longer they waited."""

import heapq
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from dashboard.domain.estimate.scene import SLACK, EstimateInput, JobTimes, thin

NEIGHBOURS = 50
SAMPLE = 500  # Of the jobs that wait, and of those that run.
SHARPNESS = 3.0  # A job's weight falls by a factor of e**SHARPNESS for each unit of distance.
# Two jobs are one unit apart if size, time limit or line differ by a factor of about e.
OTHER_OWNER = 1.2
OTHER_ROOM = 0.8
OTHER_PRIORITY = 1.5


class RemainingWait(NamedTuple):
    left: float  # Seconds.
    censored: bool  # All that is known is that the wait is at least this long.
    weight: float


class QueueSituation(NamedTuple):
    job: JobTimes
    line: float  # The total size of the jobs ahead.
    own: float  # How many of them are the same owner's.
    has_room: bool


def similar_waits(scene: EstimateInput, waited: float, soonest_room: float) -> list[RemainingWait]:
    """Compares the job now with each other job at the moment when that had waited as long."""
    job = scene.job
    here = QueueSituation(
        job,
        sum(other.size for other in scene.ahead),
        sum(other.owner == job.owner for other in scene.ahead),
        job.size <= scene.free + SLACK,
    )
    point = _point(here, job)
    distances = [(math.dist(point, _point(then, job)), then) for then in _situations(scene, waited)]
    outcomes = []
    # Of equally near jobs, the latest are kept.
    for distance, then in heapq.nsmallest(NEIGHBOURS, reversed(distances), key=itemgetter(0)):
        left = _left_at(then.job, scene.now) - then.job.submitted - waited
        left = max(0.0, left) * math.sqrt((here.line + 0.5) / (then.line + 0.5))
        # A quick start with room to spare says nothing of a wait for room.
        had_it_easier = then.has_room and not here.has_room and left < soonest_room
        censored = then.job.started is None or had_it_easier
        outcomes.append(RemainingWait(left, censored, math.exp(-SHARPNESS * distance)))
    return outcomes


def _left_at(job: JobTimes, now: float) -> float:
    """When it left the line, or now."""
    if job.started is not None:
        return max(job.started, job.submitted)
    return now if job.ended is None else job.ended


def _point(situation: QueueSituation, target: JobTimes) -> tuple[float, ...]:
    job, line, own, has_room = situation
    return (
        math.log(job.size + 0.002),
        1.2 * math.log(job.limit or target.limit) if target.limit else 0.0,
        math.log1p(4 * line),
        0.8 * math.log1p(own),
        OTHER_ROOM * has_room,
        OTHER_OWNER * (job.owner != target.owner),
        OTHER_PRIORITY * (job.priority != target.priority),
    )


def _situations(scene: EstimateInput, waited: float) -> Iterator[QueueSituation]:
    """Each other job that waited this long, as it stood at that moment."""
    jobs = [(job, 1.0) for job in scene.past]
    jobs += thin(scene.running, SAMPLE) + thin(scene.ahead + scene.behind, SAMPLE)
    ran = [(job.started, job.ended, job.size * n) for job, n in jobs if job.started is not None]
    changes = [(started, size) for started, _, size in ran]
    changes += [(ended, -size) for _, ended, size in ran if ended is not None]
    changes.sort(key=itemgetter(0))
    times = [time for time, _ in changes]
    in_use = [0.0, *accumulate(change for _, change in changes)]

    # Priorities count only as above, equal to or below the job's, which keeps this near-linear.
    priority = scene.job.priority
    banded = [((job.priority <= priority) + (job.priority < priority), job, n) for job, n in jobs]
    for level in sorted({band for band, _, _ in banded}):
        # A job of a higher band is ahead of all that still wait when it comes.
        arrivals = [
            (job.submitted + waited * (band == level), band, job, n)
            for band, job, n in banded
            if band <= level
        ]
        arrivals.sort(key=itemgetter(0))
        waiting: list[tuple[float, float, str, float]] = []
        owners: dict[str, float] = defaultdict(float)
        line = 0.0
        for time, band, job, count in arrivals:
            left_at = _left_at(job, scene.now)
            if left_at < time:
                continue
            if band == level:
                while waiting and waiting[0][0] < time:
                    _, size, owner, number = heapq.heappop(waiting)
                    line -= size * number
                    owners[owner] -= number
                has_room = in_use[bisect_left(times, time)] + job.size <= 1 + SLACK
                yield QueueSituation(job, line, owners[job.owner], has_room)
            heapq.heappush(waiting, (left_at, job.size, job.owner, count))
            line += job.size * count
            owners[job.owner] += count
