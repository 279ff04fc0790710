"""When a waiting job will start, judged by how long similar jobs of its queue waited."""

import math
from collections.abc import Sequence
from typing import NamedTuple

HISTORY = 1000  # How many of the queue's latest started or withdrawn jobs to pass.
MIN_WAITS = 15  # With fewer known waits there is no estimate.
LEVELS = (0.1, 0.5, 0.9)


class Job(NamedTuple):
    """Times are seconds since the epoch."""

    submitted: float  # When this wait began.
    started: float | None
    ended: float | None  # Without a start, the job was withdrawn while it waited.
    size: float  # Its share of all that the queue could get, in its dominant resource.
    priority: int = 0
    limit: float | None = None  # The declared longest run time.
    owner: str = ""


class Estimate(NamedTuple):
    """The 10th, 50th and 90th percentile of the wait that is left, in seconds."""

    earliest: float
    likely: float
    latest: float
    evidence: int  # How many similar jobs it rests on.


def estimate(
    job: Job, others: Sequence[Job], now: float, *, free: float | None, strict: bool = False
) -> Estimate | None:
    """None if fewer than MIN_WAITS of the others have started."""
    known = [(other, other.started) for other in others if other.started is not None]
    if len(known) < MIN_WAITS:
        return None
    waited = max(0.0, now - job.submitted)
    known.sort(key=lambda k: (abs(math.log((k[0].size + 0.01) / (job.size + 0.01))), -k[1]))
    left = [start - other.submitted - waited for other, start in known]
    left = sorted([wait for wait in left if wait >= 0][:60]) or [waited]
    earliest, likely, latest = (left[int(level * len(left))] for level in LEVELS)
    return Estimate(earliest, likely, latest, len(left))
