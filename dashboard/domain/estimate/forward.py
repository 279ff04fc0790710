"""Plays the line forward to a job's start, with run times drawn from the recorded ones."""

import heapq
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from dashboard.domain.estimate.scene import SLACK, EstimateInput, JobTimes, thin

PLAYS = 9
DETAIL = 60  # Past this many, the jobs ahead count only as an amount of work.
SAMPLE = 200  # Of those jobs, and of the ones that run.

Kind = tuple[str, float, float | None]  # Owner, size and limit.
UNKNOWN: Kind = ("", -1.0, None)


def _kind(job: JobTimes) -> Kind:
    return job.owner, job.size, job.limit or None


class RunTimes:
    """Draws from the runs of the same owner, size and limit, or else of the same limit."""

    def __init__(self, jobs: Sequence[JobTimes], now: float) -> None:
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
                    self.by_limit[job.limit or None].append(ran)
        for runs in (*self.by_kind.values(), *self.by_limit.values()):
            runs.sort()

    def draw(self, kind: Kind, age: float) -> list[float]:
        """For each play, how long a job runs in all, given that it runs longer than `age`."""
        limit, random, age = kind[2], self.random, max(0.0, age)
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


def simulated_waits(scene: EstimateInput) -> list[float]:
    """The wait that is left in each play, shortest first."""
    job, now = scene.job, scene.now
    if job.size + sum(other.size for other in scene.ahead) <= scene.free + SLACK:
        return [0.0] * PLAYS
    times = RunTimes(scene.past + scene.running, now)
    running = [
        (other.started - now, other.size * count, times.draw(_kind(other), now - other.started))
        for other, count in thin(scene.running, SAMPLE)
        if other.started is not None
    ]
    smaller = [] if scene.strict else [other for other in scene.behind if other.size < job.size]
    front = scene.ahead[:DETAIL] + smaller[: max(0, DETAIL - len(scene.ahead))]
    line = [(other.size, times.of_waiting(_kind(other))) for other in front]
    line.insert(len(scene.ahead), (job.size, [math.inf] * PLAYS))

    # The rest of the line runs in rounds, as many at once as fit.
    rounds: dict[Kind, float] = defaultdict(float)
    capacity = scene.free + sum(size for _, size, _ in running)
    for other, count in thin(scene.ahead[DETAIL:], SAMPLE):
        rounds[_kind(other)] += count / max(1, (capacity + SLACK) // max(other.size, SLACK / 2))
    rest = [(kind[1], count, times.of_waiting(kind)) for kind, count in rounds.items()]

    waited = max(0.0, now - job.submitted)
    elsewhere = times.draw(UNKNOWN, waited)
    waits = []
    for play in range(PLAYS):
        wait, passes = _play(
            [(size, runs[play]) for size, runs in line],
            [(start + runs[play], size) for start, size, runs in running],
            scene.free,
            elsewhere[play] - waited,
            scene.strict,
        )
        # A job that passed some of the front of the line will pass the larger ones of the rest.
        largest = job.size if passes else math.inf
        waits.append(wait + sum(n * runs[play] for size, n, runs in rest if size <= largest))
    return sorted(waits)


def _play(
    line: list[tuple[float, float]],
    ends: list[tuple[float, float]],
    free: float,
    elsewhere: float,
    strict: bool,
) -> tuple[float, bool]:
    """When the job with an endless run time starts, and whether it passes another.

    `line` holds sizes and run times, and `ends` the times at which sizes come free.
    What other queues hold comes free only when nothing else is left to wait for, after `elsewhere`.
    """
    heapq.heapify(ends)
    time = 0.0
    while True:
        passed: list[tuple[float, float]] = []
        for size, run in line:
            if size > free + SLACK or (strict and passed):
                passed.append((size, run))
            elif run == math.inf:
                return time, bool(passed)
            else:
                free -= size
                heapq.heappush(ends, (time + run, size))
        line = passed
        least = (line[0] if strict else min(line))[0]
        while least > free + SLACK:
            time, freed = heapq.heappop(ends) if ends else (time + elsewhere, max(1, least) - free)
            free += freed
