"""When a waiting job will start. docs/estimates.md describes the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dashboard.domain.estimate_forward import PLAYS, simulated_waits
from dashboard.domain.estimate_job import SLACK
from dashboard.domain.estimate_job import Job as Job
from dashboard.domain.estimate_similar import Outcome, similar_waits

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
    job: Job, others: Sequence[Job], now: float, *, free: float | None, strict: bool = False
) -> Estimate | None:
    """None if fewer than MIN_WAITS of the others have started.

    `others` are the queue's waiting, running and past jobs, without `job` and without any that can
    never start. `free` is the share of the queue that is free now. With `strict`, nothing passes
    the head of the line. Waiting jobs of the same priority and submit time count as ahead.
    """
    starts = [other.started for other in others if other.started is not None]
    if len(starts) < MIN_WAITS:
        return None
    live = [other for other in others if other.ended is None]
    if free is None:
        free = 1 - sum(other.size for other in live if other.started is not None)
    free = max(0.0, free)
    ahead = [other for other in live if other.started is None and _place(other) <= _place(job)]
    ahead.sort(key=_place)

    # While nothing starts, a job is no better off than those that have to start before it.
    first = min(other.submitted for other in (job, *ahead) if strict or _no_harder(other, job))
    stalled = max(0.0, now - max(first, max(starts)))
    waits = sorted(o.started - o.submitted for o in others if o.started is not None)
    if stalled <= waits[int(0.99 * len(waits))]:
        stalled = 0.0
    waited = max(stalled, now - job.submitted)
    similar = similar_waits(job, others, ahead, now, waited, free)

    plays = simulated_waits(job, others, ahead, now, free, strict)
    # Room that goes unused has a cause that the simulation cannot see, and that may last as long.
    has_room = (ahead[0] if strict and ahead else job).size <= free + SLACK
    last_end = max((other.ended for other in others if other.ended is not None), default=-math.inf)
    unexplained = max(0.0, min(stalled, now - last_end)) if has_room else 0.0

    total = sum(outcome.weight for outcome in similar)
    weight = SIMULATION * total / max(o.weight for o in similar) ** (1 / 6) if similar else 1.0
    simulated = [
        Outcome(
            left * math.exp(SPREAD * (2 * rank / (PLAYS - 1) - 1))
            - unexplained * math.log(1 - (rank + 0.5) / PLAYS),
            False,
            weight / PLAYS,
        )
        for rank, left in enumerate(plays)
    ]
    earliest, likely, latest = percentiles(similar + simulated)
    if weight > sum(outcome.weight for outcome in similar if not outcome.censored):
        return Estimate(earliest, likely, latest, len(starts), simulated=True)
    return Estimate(earliest, likely, latest, len(similar))


def _place(job: Job) -> tuple[int, float]:
    return -job.priority, job.submitted


def _no_harder(other: Job, job: Job) -> bool:
    return other.size <= job.size and (other.limit or math.inf) <= (job.limit or math.inf)


def percentiles(outcomes: Sequence[Outcome]) -> list[float]:
    """Weighted Kaplan-Meier: a censored wait hands its weight on to the longer ones."""
    ordered = sorted(outcomes)
    at_risk = sum(outcome.weight for outcome in ordered)
    waiting = 1.0
    found: list[float] = []
    for left, censored, weight in ordered:
        if not censored:
            waiting *= 1 - weight / max(at_risk, weight)
        at_risk -= weight
        found += [left for level in LEVELS[len(found) :] if 1 - waiting >= level]
    return found + [ordered[-1].left] * (len(LEVELS) - len(found))
