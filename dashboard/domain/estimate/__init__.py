"""When a waiting job will start. docs/estimates.md describes the method."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from dashboard.domain.estimate.forward import PLAYS, simulated_waits
from dashboard.domain.estimate.scene import SLACK, EstimateInput, JobTimes, scene
from dashboard.domain.estimate.similar import RemainingWait, similar_waits

HISTORY = 1000  # How many of the queue's latest started or withdrawn jobs to pass.
MIN_WAITS = 15  # With fewer known waits there is no estimate.
LEVELS = (0.1, 0.5, 0.9)
SIMULATION = 0.2  # The simulation's weight beside similar jobs, if one of them is a perfect match.
SPREAD = 0.4  # The simulation is no exact model: its waits are stretched by up to e**SPREAD.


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
