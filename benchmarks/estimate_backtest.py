"""Replays a job log, and scores the estimate that each job would have had at its submission.

    python benchmarks/estimate_backtest.py LOG.swf[.gz]

docs/estimates.md explains the results.
"""

import argparse
import heapq
import sys
from bisect import insort
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, quantiles
from typing import NamedTuple

from swf import Log, LogError, read

from dashboard.domain.estimate import HISTORY_SIZE, QUANTILES, JobTimes, estimate

BASELINE_WAITS = 200


class Submission(NamedTuple):
    """Holds what was known when a job was submitted."""

    job: JobTimes
    others: list[JobTimes]
    free: float
    last_waits: list[float]


class Trial(NamedTuple):
    wait: float
    estimated: Sequence[float]
    baseline: Sequence[float]


def replay(log: Log, *, limits: bool = True) -> Iterator[Submission]:
    """Yield a submission for each entry. A start or an end in the same second is not yet known."""
    jobs: list[JobTimes] = []
    events: list[tuple[float, int, bool]] = []  # Time, job, and whether it is the job's end.
    live: set[int] = set()
    past: list[int] = []
    waits: deque[float] = deque(maxlen=BASELINE_WAITS)
    in_use = 0.0
    for entry in log.entries:
        while events and events[0][0] < entry.submitted:
            time, index, is_end = heapq.heappop(events)
            job = jobs[index]
            if job.started is None:
                insort(past, index)
            if is_end:
                jobs[index] = job._replace(ended=time)
                live.remove(index)
                in_use -= 0 if job.started is None else log.entries[index].allocated
            else:
                jobs[index] = job._replace(started=time)
                waits.append(time - job.submitted)
                in_use += log.entries[index].allocated
        del past[:-HISTORY_SIZE]
        size = min(1.0, entry.requested / log.processors)
        job = JobTimes(
            entry.submitted, None, None, size, 0, entry.limit if limits else None, entry.user
        )
        others = [jobs[index] for index in sorted(live.union(past))]
        yield Submission(job, others, max(0.0, 1 - in_use / log.processors), list(waits))
        if entry.started is not None:
            heapq.heappush(events, (entry.started, len(jobs), False))
        heapq.heappush(events, (entry.ended, len(jobs), True))
        live.add(len(jobs))
        jobs.append(job)


def trials(
    log: Log, *, every: int = 1, limits: bool = True, strict: bool = False
) -> tuple[list[Trial], list[Trial]]:
    """Return, for each half of the log, the jobs that got an estimate and then started."""
    halves: tuple[list[Trial], list[Trial]] = ([], [])
    for index, known in enumerate(replay(log, limits=limits)):
        submitted, started = log.entries[index][:2]
        if index % every or started is None:
            continue
        if guess := estimate(known.job, known.others, submitted, free=known.free, strict=strict):
            deciles = quantiles(known.last_waits, n=10, method="inclusive")
            trial = Trial(started - submitted, guess[:3], deciles[::4])
            halves[index >= len(log.entries) // 2].append(trial)
    return halves


def pinball(wait: float, percentiles: Sequence[float]) -> float:
    return fmean(
        max(level * (wait - guess), (1 - level) * (guess - wait))
        for level, guess in zip(QUANTILES, percentiles, strict=True)
    )


def score(cases: list[tuple[float, Sequence[float]]]) -> tuple[float, float]:
    """Return the share of waits within their range, ends included, and the mean pinball loss."""
    return (
        fmean(guess[0] <= wait <= guess[2] for wait, guess in cases),
        fmean(pinball(wait, guess) for wait, guess in cases),
    )


def summary(half: list[Trial]) -> str:
    if not half:
        return "no job had enough history for an estimate"
    coverage, loss = score([(trial.wait, trial.estimated) for trial in half])
    base_coverage, base_loss = score([(trial.wait, trial.baseline) for trial in half])
    ratio = f"{loss / base_loss:.3f}" if base_loss else "undefined"
    return (
        f"{len(half)} jobs, coverage {coverage:.1%}, loss {loss:.1f} s; "
        f"baseline coverage {base_coverage:.1%}, loss {base_loss:.1f} s; loss ratio {ratio}"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path, help="in the Standard Workload Format, .swf or .swf.gz")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="score every Nth job")
    parser.add_argument("--no-limits", action="store_true", help="hide the jobs' time limits")
    parser.add_argument("--strict", action="store_true", help="no job passes the head of the line")
    options = parser.parse_args(arguments)
    if options.every < 1:
        parser.error("--every must be at least 1")
    try:
        log = read(options.log)
    except LogError as error:
        sys.exit(f"{options.log}: {error}")
    print(
        f"{len(log.entries)} jobs on {log.processors:.0f} processors; "
        f"{log.skipped} lines skipped as incomplete"
    )
    halves = trials(log, every=options.every, limits=not options.no_limits, strict=options.strict)
    for name, half in zip(("First", "Second"), halves, strict=True):
        print(f"{name} half: {summary(half)}")


if __name__ == "__main__":
    main()
