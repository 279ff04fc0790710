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

EPSILON = 1e-9  # Sizes are fractions, so their sums are not exact.
TRIALS = 9  # How many times the queue is simulated.
MAX_SIMULATED_JOBS = 60  # Any further jobs ahead count only as an amount of work.
RUN_TIMES_SAMPLE = 200  # The sample size for those further jobs, and for the running jobs.

Pairs = list[tuple[float, float]]  # Sizes and times, as `_run_trial` describes.
Starts = list[tuple[float, float]]  # When each earlier job started, and when it was submitted.
JobKind = tuple[str, float, float | None]  # A job's owner, size and time limit.
UNKNOWN_KIND: JobKind = ("", -1.0, None)
NEIGHBOURS = 50  # How many of the most similar jobs an estimate uses.
SIMILAR_JOBS_SAMPLE = 500  # The sample size for the pending jobs, and for the running jobs.
SHARPNESS = 3.0  # A job's weight falls by a factor of e**SHARPNESS for each unit of distance.
# Two jobs are one unit apart if their size, time limit or backlog differ by a factor of about e.
# These are the distances for a different owner, for whether the job fitted, and for its priority.
OWNER_DISTANCE = 1.2
FIT_DISTANCE = 0.8
PRIORITY_DISTANCE = 1.5
HISTORY_SIZE = 1000  # How many of the queue's latest started or withdrawn jobs callers should pass.
MIN_WAITS = 15  # With fewer known waits there is no estimate.
QUANTILES = (0.1, 0.5, 0.9)  # The quantiles that an estimate gives.
SIMULATION_WEIGHT = 0.2  # The weight beside similar jobs, if one of them is a perfect match.
SPREAD = 0.4  # The simulation is no exact model: its waits are stretched by up to e**SPREAD.


class JobTimes(NamedTuple):
    """Describes a job to the estimator. Times are in seconds since the epoch."""

    submitted: float  # When this wait began.
    started: float | None
    ended: float | None  # Without a start, the job was withdrawn while it waited.
    size: float  # Its share of all that the queue could get, in its dominant resource.
    priority: int = 0
    limit: float | None = None  # The declared longest run time.
    owner: str = ""
    place: float = 0  # Its position in the queue, where priority and time do not decide that.


class EstimateInput(NamedTuple):
    """Holds the state of a queue, as seen by one of its pending jobs."""

    job: JobTimes
    now: float
    free: float  # The share of the queue's capacity that is free.
    strict: bool  # Whether no job may pass the head of the queue, as with StrictFIFO.
    ahead: list[JobTimes]  # In queue order, as is `behind`.
    behind: list[JobTimes]
    running: list[JobTimes]  # In order of submission, as is `past`.
    past: list[JobTimes]  # The jobs that have ended or were withdrawn.


def build_input(
    job: JobTimes, others: Sequence[JobTimes], now: float, free: float | None, strict: bool
) -> EstimateInput:
    """Split the other jobs into those ahead of `job`, behind it, running and past."""
    pending = [other for other in others if other.started is None and other.ended is None]
    pending.sort(key=lambda other: (*_queue_order(other), *_tie_break(other)))
    index = bisect_right(pending, _queue_order(job), key=_queue_order)
    rest = [other for other in others if other.started is not None or other.ended is not None]
    rest.sort(key=lambda job: (job.submitted, job.started or 0, job.ended or 0, *_tie_break(job)))
    running = [other for other in rest if other.ended is None]
    past = [other for other in rest if other.ended is not None]
    free = max(0.0, 1 - sum(other.size for other in running) if free is None else free)
    return EstimateInput(job, now, free, strict, pending[:index], pending[index:], running, past)


def _queue_order(job: JobTimes) -> tuple[float, int, float]:
    return job.place, -job.priority, job.submitted


def _tie_break(job: JobTimes) -> tuple[float, int, float, str]:
    """Order jobs that are otherwise equal, so that the order of the input does not matter."""
    return job.size, job.priority, job.limit or 0, job.owner


def _even_sample(jobs: Sequence[JobTimes], limit: int) -> list[tuple[JobTimes, float]]:
    """Return an even sample of the jobs, each with the number of jobs that it stands for."""
    sample = jobs[:: math.ceil(len(jobs) / limit) or 1]
    return [(job, len(jobs) / len(sample)) for job in sample]


def _kind(job: JobTimes) -> JobKind:
    return job.owner, job.size, job.limit or None


class RunLengths:
    """Draws run times from jobs of the same owner, size and limit, or else of the same limit."""

    def __init__(self, jobs: Sequence[JobTimes], now: float) -> None:
        self.random = Random(0).random
        self.by_kind: dict[JobKind, list[float]] = defaultdict(list)
        self.by_limit: dict[float | None, list[float]] = defaultdict(list)
        self.oldest: dict[JobKind, float] = defaultdict(float)  # The longest unfinished run.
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

    def draw(self, kind: JobKind, age: float) -> list[float]:
        """Draw a total run time for each trial, given that the job runs longer than `age`."""
        (_, _, limit), random, age = kind, self.random, max(0.0, age)
        for runs in (self.by_kind[kind], self.by_limit[limit]):
            first = bisect_right(runs, age)
            if (count := len(runs) - first) > 1:
                return [runs[first + int(random() * count)] for _ in range(TRIALS)]
        if limit and limit > age:
            return [age + random() * (limit - age) for _ in range(TRIALS)]
        return [age - (age or self.longest) * math.log(1 - random()) for _ in range(TRIALS)]

    def draw_pending(self, kind: JobKind) -> list[float]:
        """Draw for a pending job. Until some of its kind end, the running ones are the guide."""
        return self.draw(kind, 0.0 if len(self.by_kind[kind]) > 1 else self.oldest[kind])


def simulated_waits(queue: EstimateInput) -> list[float]:
    """Simulate the queue, and return the job's remaining wait in each trial, shortest first."""
    job, now = queue.job, queue.now
    if job.size + sum(other.size for other in queue.ahead) <= queue.free + EPSILON:
        return [0.0] * TRIALS
    times = RunLengths(queue.past + queue.running, now)
    running = [
        (other.started - now, other.size * count, times.draw(_kind(other), now - other.started))
        for other, count in _even_sample(queue.running, RUN_TIMES_SAMPLE)
        if other.started is not None
    ]
    smaller = [] if queue.strict else [other for other in queue.behind if other.size < job.size]
    front = queue.ahead[:MAX_SIMULATED_JOBS]
    front += smaller[: MAX_SIMULATED_JOBS - len(front)]
    pending = [(other.size, times.draw_pending(_kind(other))) for other in front]
    pending.insert(len(queue.ahead), (job.size, [math.inf] * TRIALS))

    # The remaining jobs ahead run in rounds, as many at once as fit.
    rounds: dict[JobKind, float] = defaultdict(float)
    capacity = queue.free + sum(size for _, size, _ in running)
    for other, count in _even_sample(queue.ahead[MAX_SIMULATED_JOBS:], RUN_TIMES_SAMPLE):
        rounds[_kind(other)] += count / max(1, (capacity + EPSILON) // max(other.size, EPSILON / 2))
    rest = [(kind[1], count, times.draw_pending(kind)) for kind, count in rounds.items()]

    waited = max(0.0, now - job.submitted)
    elsewhere = times.draw(UNKNOWN_KIND, waited)
    waits = []
    for trial in range(TRIALS):
        to_start = [(size, runs[trial]) for size, runs in pending]
        ends = [(start + runs[trial], size) for start, size, runs in running]
        others_end = elsewhere[trial] - waited
        wait, passes = _run_trial(to_start, ends, queue.free, others_end, queue.strict)
        # A job that passed some of the first jobs will also pass the larger ones of the rest.
        largest = job.size if passes else math.inf
        waits.append(wait + sum(n * runs[trial] for size, n, runs in rest if size <= largest))
    return sorted(waits)


def _run_trial(
    pending: Pairs, ends: Pairs, free: float, elsewhere: float, strict: bool
) -> tuple[float, bool]:
    """Return when the job with an endless run time starts, and whether it passes another job.

    `pending` holds sizes and run times, and `ends` the times at which sizes come free. What other
    queues hold comes free only when nothing else is left to wait for, after `elsewhere` seconds."""
    heapq.heapify(ends)
    time = 0.0
    while True:
        passed: Pairs = []
        for size, run in pending:
            if size > free + EPSILON or (strict and passed):
                passed.append((size, run))
            elif run == math.inf:
                return time, bool(passed)
            else:
                free -= size
                heapq.heappush(ends, (time + run, size))
        pending = passed
        smallest = (pending[0] if strict else min(pending))[0]
        while smallest > free + EPSILON:
            if not ends:
                ends.append((time + elsewhere, max(1, smallest) - free))
            time, freed = heapq.heappop(ends)
            free += freed


class RemainingWait(NamedTuple):
    left: float  # In seconds.
    censored: bool  # All that is known is that the wait is at least this long.
    weight: float


class QueueView(NamedTuple):
    """Describes what a pending job had in front of it at one moment."""

    job: JobTimes
    size_ahead: float  # The total size of the jobs ahead.
    same_owner_ahead: float  # How many of them have the same owner.
    fits: bool  # Whether the free capacity was enough for the job.


def similar_waits(queue: EstimateInput, waited: float, soonest_fit: float) -> list[RemainingWait]:
    """Return how much longer the most similar jobs waited, once they had waited as long."""
    job = queue.job
    size_ahead = sum(other.size for other in queue.ahead)
    same_owner_ahead = sum(other.owner == job.owner for other in queue.ahead)
    current = QueueView(job, size_ahead, same_owner_ahead, job.size <= queue.free + EPSILON)
    point = _coordinates(current, job)
    views = _earlier_views(queue, waited)
    distances = [(math.dist(point, _coordinates(past_view, job)), past_view) for past_view in views]
    outcomes = []
    # Of equally near jobs, the latest are kept.
    for distance, past_view in heapq.nsmallest(NEIGHBOURS, reversed(distances), key=itemgetter(0)):
        left = _wait_ended_at(past_view.job, queue.now) - past_view.job.submitted - waited
        left = max(0.0, left) * math.sqrt((current.size_ahead + 0.5) / (past_view.size_ahead + 0.5))
        # A job that fitted and started quickly says nothing about a wait for free capacity.
        had_it_easier = past_view.fits and not current.fits and left < soonest_fit
        censored = past_view.job.started is None or had_it_easier
        outcomes.append(RemainingWait(left, censored, math.exp(-SHARPNESS * distance)))
    return outcomes


def _wait_ended_at(job: JobTimes, now: float) -> float:
    """Return when the job started or was withdrawn, or `now` if it is still pending."""
    if job.started is not None:
        return max(job.started, job.submitted)
    return now if job.ended is None else job.ended


def _coordinates(view: QueueView, target: JobTimes) -> tuple[float, ...]:
    """Place a view in a space where near points are similar, from the viewpoint of `target`."""
    job, size_ahead, same_owner_ahead, fits = view
    return (
        math.log(job.size + 0.002),
        1.2 * math.log(job.limit or target.limit) if target.limit else 0.0,
        math.log1p(4 * size_ahead),
        0.8 * math.log1p(same_owner_ahead),
        FIT_DISTANCE if fits else 0.0,
        OWNER_DISTANCE if job.owner != target.owner else 0.0,
        PRIORITY_DISTANCE if job.priority != target.priority else 0.0,
    )


def _earlier_views(queue: EstimateInput, waited: float) -> Iterator[QueueView]:
    """Yield what was ahead of each other job at the moment when it had waited `waited` seconds."""
    jobs = [(job, 1.0) for job in queue.past]  # Each has the number of jobs that it stands for.
    jobs += _even_sample(queue.running, SIMILAR_JOBS_SAMPLE)
    jobs += _even_sample(queue.ahead + queue.behind, SIMILAR_JOBS_SAMPLE)
    runs = [(job.started, job.ended, job.size * n) for job, n in jobs if job.started is not None]
    changes = [(started, size) for started, _, size in runs]
    changes += [(ended, -size) for _, ended, size in runs if ended is not None]
    changes.sort(key=itemgetter(0))
    times = [time for time, _ in changes]
    in_use = [0.0, *accumulate(change for _, change in changes)]

    # Priorities count only as above, equal to or below the job's, which keeps this near-linear.
    priority = queue.job.priority
    banded = [
        (0 if job.priority > priority else 1 if job.priority == priority else 2, job, count)
        for job, count in jobs
    ]
    for own_band in sorted({band for band, _, _ in banded}):
        # A job of higher priority is ahead of all that still wait when it comes.
        arrivals = [
            (job.submitted + waited if band == own_band else job.submitted, band, job, count)
            for band, job, count in banded
            if band <= own_band
        ]
        arrivals.sort(key=itemgetter(0))
        waiting: list[tuple[float, float, str, float]] = []
        owners: dict[str, float] = defaultdict(float)
        size_ahead = 0.0
        for time, band, job, count in arrivals:
            left_at = _wait_ended_at(job, queue.now)
            if left_at < time:
                continue
            if band == own_band:
                while waiting and waiting[0][0] < time:
                    _, size, owner, number = heapq.heappop(waiting)
                    size_ahead -= size * number
                    owners[owner] -= number
                fits = in_use[bisect_left(times, time)] + job.size <= 1 + EPSILON
                yield QueueView(job, size_ahead, owners[job.owner], fits)
            heapq.heappush(waiting, (left_at, job.size, job.owner, count))
            size_ahead += job.size * count
            owners[job.owner] += count


class Estimate(NamedTuple):
    """Holds the 10th, 50th and 90th percentile of the remaining wait, in seconds."""

    earliest: float
    likely: float
    latest: float
    evidence: int  # How many jobs it rests on.
    simulated: bool = False  # Whether it rests mostly on the simulation, not on similar jobs.


def estimate(
    job: JobTimes, others: list[JobTimes], now: float, *, free: float | None, strict: bool = False
) -> Estimate | None:
    """Estimate the job's remaining wait. Return None if fewer than MIN_WAITS others have started.

    `others` are the queue's pending, running and past jobs, without `job` and without any that can
    never start. `free` is the share of the queue that is free now. With `strict`, nothing passes
    the head of the queue. Pending jobs of the same priority and submit time count as ahead."""
    queue = build_input(job, others, now, free, strict)
    earlier = queue.past + queue.running
    starts = [(other.started, other.submitted) for other in earlier if other.started is not None]
    if len(starts) < MIN_WAITS:
        return None
    if strict and queue.ahead:
        return _estimate_behind_head(queue, starts)
    return _combined_estimate(queue, starts)


def _estimate_behind_head(queue: EstimateInput, starts: Starts) -> Estimate:
    """Estimate a StrictFIFO wait as the head's wait plus the simulated gap to this job's start."""
    head, *rest = queue.ahead
    for_head = queue._replace(job=head, ahead=[], behind=[*rest, queue.job, *queue.behind])
    head_estimate = _combined_estimate(for_head, starts)
    waits = zip(simulated_waits(queue), simulated_waits(for_head), strict=True)
    gaps = sorted(max(0.0, job_wait - head_wait) for job_wait, head_wait in waits)
    ranks = (round(level * (TRIALS - 1)) for level in QUANTILES)
    head_waits = zip(head_estimate[:3], ranks, strict=True)
    earliest, likely, latest = (wait + gaps[rank] * _stretch(rank) for wait, rank in head_waits)
    return Estimate(earliest, likely, latest, len(starts), simulated=True)


def _stretch(rank: int) -> float:
    """Return the factor for the trial of this rank: below 1 for short waits, above for long."""
    return math.exp(SPREAD * (2 * rank / (TRIALS - 1) - 1))


def _combined_estimate(queue: EstimateInput, starts: Starts) -> Estimate:
    """Pool the waits of similar jobs with the simulated waits, and take their percentiles."""
    job, now = queue.job, queue.now
    stalled = _stall_seconds(queue, starts)
    waited = max(stalled, now - job.submitted)
    simulated = simulated_waits(queue)
    similar = similar_waits(queue, waited, soonest_fit=simulated[0])

    # The further off the nearest job is, the more the simulation counts.
    weights = [outcome.weight for outcome in similar]
    weight = SIMULATION_WEIGHT * sum(weights) / max(weights, default=1.0) ** (1 / 6) or 1.0
    unused = _unused_quota_seconds(queue, stalled)
    outcomes = list(similar)
    for rank, left in enumerate(simulated):
        # The upward error applies to the whole wait: one that is long already is hard to foresee.
        stretch = _stretch(rank)
        delay = max(unused * -math.log(1 - (rank + 0.5) / TRIALS), waited * (stretch - 1))
        outcomes.append(RemainingWait(left * stretch + delay, False, weight / TRIALS))
    earliest, likely, latest = percentiles(outcomes, waited)
    known = sum(outcome.weight for outcome in similar if not outcome.censored)
    if weight > known or len(similar) < MIN_WAITS:
        return Estimate(earliest, likely, latest, len(starts), simulated=True)
    return Estimate(earliest, likely, latest, len(similar))


def _stall_seconds(queue: EstimateInput, starts: Starts) -> float:
    """Return how long nothing has started while this job, or one that goes first, has waited.

    The result is 0 unless hardly any recorded wait was as long."""
    job = queue.job
    limit = job.limit or math.inf
    first_submitted = min(
        other.submitted
        for other in (job, *queue.ahead)
        if queue.strict or (other.size <= job.size and (other.limit or math.inf) <= limit)
    )
    stalled = queue.now - max(first_submitted, max(starts)[0])
    longer_waits = sum(started - submitted >= stalled for started, submitted in starts)
    return max(0.0, stalled) if longer_waits <= 0.01 * len(starts) else 0.0


def _unused_quota_seconds(queue: EstimateInput, stalled: float) -> float:
    """Return how long the next job has fitted without starting, up to `stalled` seconds.

    Whatever keeps that job from starting may last as long again."""
    first = queue.ahead[0] if queue.strict and queue.ahead else queue.job
    if first.size > queue.free + EPSILON:
        return 0.0
    ends = [job.ended for job in queue.past if job.started is not None and job.ended is not None]
    return max(0.0, min(stalled, queue.now - max(ends, default=-math.inf)))


def percentiles(outcomes: Sequence[RemainingWait], waited: float = 0.0) -> list[float]:
    """Return the weighted Kaplan-Meier quantiles: a censored wait gives its weight to longer ones.

    Past the longest, what is left of a wait is taken to be exponential, with that wait as its mean.
    """
    ordered = sorted(outcomes)
    at_risk = list(accumulate(outcome.weight for outcome in reversed(ordered)))
    survival = 1.0
    quantile_waits: list[float] = []
    for left, censored, weight in ordered:
        share = weight / at_risk.pop()
        if not censored:
            survival *= 1 - share
            levels = QUANTILES[len(quantile_waits) :]
            quantile_waits += [left for level in levels if 1 - survival >= level - EPSILON]
    longest = ordered[-1].left
    for level in QUANTILES[len(quantile_waits) :]:
        quantile_waits.append(longest + (waited + longest) * math.log(survival / (1 - level)))
    return quantile_waits
