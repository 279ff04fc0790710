"""Plays the line forward to a job's start, with run times drawn from the recorded ones."""

import heapq
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

from dashboard.domain.estimate_job import SLACK, Job

PLAYS = 9
DETAIL = 60  # Jobs further ahead than this count only as an amount of work.

Kind = tuple[str, float, float | None]


def _kind(job: Job) -> Kind:
    return job.owner, job.size, job.limit


class RunTimes:
    def __init__(self, jobs: Sequence[Job], now: float) -> None:
        self.random = Random(0).random
        self.by_kind: dict[Kind, list[float]] = defaultdict(list)
        self.by_limit: dict[float | None, list[float]] = defaultdict(list)
        self.oldest: dict[Kind, float] = defaultdict(float)  # The longest run that still goes on.
        self.longest = 0.0
        for job in jobs:
            if job.started is not None:
                ran = max(0.0, (now if job.ended is None else job.ended) - job.started)
                self.longest = max(self.longest, ran)
                if job.ended is None:
                    self.oldest[_kind(job)] = max(self.oldest[_kind(job)], ran)
                else:
                    self.by_kind[_kind(job)].append(ran)
                    self.by_limit[job.limit].append(ran)
        for runs in (*self.by_kind.values(), *self.by_limit.values()):
            runs.sort()

    def draw(self, kind: Kind, age: float) -> list[float]:
        """For each play, how long a job runs in all, given that it runs longer than `age`."""
        limit, random = kind[2], self.random
        for runs in (self.by_kind[kind], self.by_limit[limit]):
            first = bisect_right(runs, age)
            if (count := len(runs) - first) > 1:
                return [runs[first + int(random() * count)] for _ in range(PLAYS)]
        if limit and limit > age:
            return [age + random() * (limit - age) for _ in range(PLAYS)]
        return [age - (age or self.longest) * math.log(1 - random()) for _ in range(PLAYS)]

    def of_waiting(self, kind: Kind) -> list[float]:
        """Until some of a sweep have ended, those that still run are the best guide to the rest."""
        return self.draw(kind, 0.0 if len(self.by_kind[kind]) > 1 else self.oldest[kind])


def simulated_waits(
    job: Job, others: Sequence[Job], ahead: Sequence[Job], now: float, free: float, strict: bool
) -> list[float]:
    """The wait that is left in each play, shortest first."""
    times = RunTimes(others, now)
    running = [
        (other.started - now, other.size, times.draw(_kind(other), now - other.started))
        for other in others
        if other.started is not None and other.ended is None
    ]
    capacity = free + sum(size for _, size, _ in running)
    backlog = [0.0] * PLAYS
    for kind, count in Counter(map(_kind, ahead[:-DETAIL])).items():
        if (size := kind[1]) > SLACK and (strict or size <= job.size or job.size > free + SLACK):
            rounds = count / max(1, (capacity + SLACK) // size)
            runs = times.of_waiting(kind)
            backlog = [work + rounds * run for work, run in zip(backlog, runs, strict=True)]
    line = [(other.size, times.of_waiting(_kind(other))) for other in ahead[-DETAIL:]]
    elsewhere = times.draw(("", -1.0, None), now - job.submitted)
    return sorted(
        backlog[play]
        + _play(
            job.size,
            [(size, runs[play]) for size, runs in line],
            [(start + runs[play], size) for start, size, runs in running],
            free,
            elsewhere[play] - (now - job.submitted),
            strict,
        )
        for play in range(PLAYS)
    )


def _play(
    size: float,
    line: list[tuple[float, float]],
    ends: list[tuple[float, float]],
    free: float,
    elsewhere: float,
    strict: bool,
) -> float:
    """`line` holds sizes and run times, and `ends` the times at which sizes come free.

    What other queues hold comes free only when nothing else is left to wait for, after `elsewhere`.
    """
    heapq.heapify(ends)
    time = 0.0
    while True:
        passed: list[tuple[float, float]] = []
        for need, run in line:
            if need <= free + SLACK and not (strict and passed):
                free -= need
                heapq.heappush(ends, (time + run, need))
            else:
                passed.append((need, run))
        line = passed
        if size <= free + SLACK and not (strict and line):
            return time
        least = line[0][0] if strict and line else min([size, *(need for need, _ in line)])
        while free + SLACK < least:
            time, freed = heapq.heappop(ends) if ends else (time + elsewhere, max(1, least) - free)
            free += freed
