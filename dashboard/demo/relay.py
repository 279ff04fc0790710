"""Times short jobs that take over from each other, so that a paused queue can be watched to empty.

While their queue is open and has quota, the same number run, and one ends every ten seconds."""

from collections.abc import Iterable
from datetime import datetime, timedelta

RUNNERS = 4
_APART = timedelta(seconds=10)


def runtime(now: datetime, ends_of_others: Iterable[datetime]) -> timedelta:
    """Return the runtime of a job that starts now, so that it ends just after all the others."""
    return max([now, *ends_of_others]) + _APART - now
