"""Estimates when a pending job will start. docs/estimates.md describes the method."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from random import Random
from typing import NamedTuple

SLACK = 1e-9  # Sizes are fractions, so their sums are not exact.
PLAYS = 9
DETAIL = 60  # Past this many, the jobs ahead count only as an amount of work.
RUN_TIMES_SAMPLE = 200  # Of those jobs, and of the ones that run.

Kind = tuple[str, float, float | None]  # Owner, size and limit.
UNKNOWN: Kind = ("", -1.0, None)
NEIGHBOURS = 50
SIMILAR_JOBS_SAMPLE = 500  # Of the jobs that wait, and of those that run.
SHARPNESS = 3.0  # A job's weight falls by a factor of e**SHARPNESS for each unit of distance.
# Two jobs are one unit apart if size, time limit or line differ by a factor of about e.
OTHER_OWNER = 1.2
OTHER_ROOM = 0.8
OTHER_PRIORITY = 1.5
HISTORY = 1000  # How many of the queue's latest started or withdrawn jobs to pass.
MIN_WAITS = 15  # With fewer known waits there is no estimate.
LEVELS = (0.1, 0.5, 0.9)
SIMULATION = 0.2  # The simulation's weight beside similar jobs, if one of them is a perfect match.
SPREAD = 0.4  # The simulation is no exact model: its waits are stretched by up to e**SPREAD.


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
        for other, count in thin(scene.running, RUN_TIMES_SAMPLE)
        if other.started is not None
    ]
    smaller = [] if scene.strict else [other for other in scene.behind if other.size < job.size]
    front = scene.ahead[:DETAIL] + smaller[: max(0, DETAIL - len(scene.ahead))]
    line = [(other.size, times.of_waiting(_kind(other))) for other in front]
    line.insert(len(scene.ahead), (job.size, [math.inf] * PLAYS))

    # The rest of the line runs in rounds, as many at once as fit.
    rounds: dict[Kind, float] = defaultdict(float)
    capacity = scene.free + sum(size for _, size, _ in running)
    for other, count in thin(scene.ahead[DETAIL:], RUN_TIMES_SAMPLE):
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
    jobs += thin(scene.running, SIMILAR_JOBS_SAMPLE) + thin(
        scene.ahead + scene.behind, SIMILAR_JOBS_SAMPLE
    )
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


class Estimate(NamedTuple):
    """The 10th, 50th and 90th percentile of the wait that is left, in seconds."""

    earliest: float
    likely: float
    latest: float
    evidence: int  # How many jobs it rests on.
    simulated: bool = False  # It rests mostly on run times and the line, not on similar jobs.


def estimate(
    job: JobTimes,
    others: Sequence[JobTimes],
    now: float,
    *,
    free: float | None,
    strict: bool = False,
) -> Estimate | None:
    """None if fewer than MIN_WAITS of the others have started.

    `others` are the queue's waiting, running and past jobs, without `job` and without any that can
    never start. `free` is the share of the queue that is free now. With `strict`, nothing passes
    the head of the line. Waiting jobs of the same priority and submit time count as ahead.
    """
    queue = scene(job, others, now, free, strict)
    starts = [(o.started, o.submitted) for o in queue.past + queue.running if o.started is not None]
    if len(starts) < MIN_WAITS:
        return None
    if strict and queue.ahead:
        return _after_head(queue, starts)
    return _pooled(queue, starts)


def _after_head(queue: EstimateInput, starts: list[tuple[float, float]]) -> Estimate:
    """The head's wait and what the plays add to it, so that no job comes before one ahead."""
    head, *rest = queue.ahead
    of_head = queue._replace(job=head, ahead=[], behind=[*rest, queue.job, *queue.behind])
    first = _pooled(of_head, starts)
    gaps = sorted(
        max(0.0, own - other)
        for own, other in zip(simulated_waits(queue), simulated_waits(of_head), strict=True)
    )
    ranks = (round(level * (PLAYS - 1)) for level in LEVELS)
    earliest, likely, latest = (
        wait + gaps[rank] * _stretch(rank) for wait, rank in zip(first[:3], ranks, strict=True)
    )
    return Estimate(earliest, likely, latest, len(starts), simulated=True)


def _stretch(rank: int) -> float:
    return math.exp(SPREAD * (2 * rank / (PLAYS - 1) - 1))


def _pooled(queue: EstimateInput, starts: list[tuple[float, float]]) -> Estimate:
    job, now = queue.job, queue.now
    stalled = _stalled(queue, starts)
    waited = max(stalled, now - job.submitted)
    plays = simulated_waits(queue)
    similar = similar_waits(queue, waited, soonest_room=plays[0])

    # The further off the nearest job is, the more the plays count.
    nearest = max((outcome.weight for outcome in similar), default=1.0)
    weight = SIMULATION * sum(outcome.weight for outcome in similar) / nearest ** (1 / 6) or 1.0
    unused = _room_unused(queue, stalled)
    outcomes = list(similar)
    for rank, left in enumerate(plays):
        # The upward error applies to the whole wait: one that is long already is hard to foresee.
        stretch = _stretch(rank)
        delay = max(unused * -math.log(1 - (rank + 0.5) / PLAYS), waited * (stretch - 1))
        outcomes.append(RemainingWait(left * stretch + delay, False, weight / PLAYS))
    earliest, likely, latest = percentiles(outcomes, waited)
    known = sum(outcome.weight for outcome in similar if not outcome.censored)
    if weight > known or len(similar) < MIN_WAITS:
        return Estimate(earliest, likely, latest, len(starts), simulated=True)
    return Estimate(earliest, likely, latest, len(similar))


def _stalled(queue: EstimateInput, starts: list[tuple[float, float]]) -> float:
    """How long nothing has started while this job, or one that goes before it, has waited.

    It is 0 unless hardly any recorded wait was as long.
    """
    job = queue.job
    limit = job.limit or math.inf
    first = min(
        other.submitted
        for other in (job, *queue.ahead)
        if queue.strict or (other.size <= job.size and (other.limit or math.inf) <= limit)
    )
    stalled = queue.now - max(first, max(starts)[0])
    longer = sum(started - submitted >= stalled for started, submitted in starts)
    return max(0.0, stalled) if longer <= 0.01 * len(starts) else 0.0


def _room_unused(queue: EstimateInput, stalled: float) -> float:
    """For how much of a stall there was room. Its unseen cause may last as long again."""
    first = queue.ahead[0] if queue.strict and queue.ahead else queue.job
    if first.size > queue.free + SLACK:
        return 0.0
    ends = [job.ended for job in queue.past if job.started is not None and job.ended is not None]
    return max(0.0, min(stalled, queue.now - max(ends, default=-math.inf)))


def percentiles(outcomes: Sequence[RemainingWait], waited: float = 0.0) -> list[float]:
    """Weighted Kaplan-Meier: a censored wait hands its weight on to the longer ones.

    Past the longest, what is left of a wait is taken to be exponential, with that wait as its mean.
    """
    ordered = sorted(outcomes)
    at_risk = list(accumulate(outcome.weight for outcome in reversed(ordered)))
    waiting = 1.0
    found: list[float] = []
    for left, censored, weight in ordered:
        share = weight / at_risk.pop()
        if not censored:
            waiting *= 1 - share
            found += [left for level in LEVELS[len(found) :] if 1 - waiting >= level - SLACK]
    longest = ordered[-1].left
    return found + [
        longest + (waited + longest) * math.log(waiting / (1 - level))
        for level in LEVELS[len(found) :]
    ]
