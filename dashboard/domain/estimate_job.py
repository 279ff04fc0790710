"""What the estimate knows of a job."""

from typing import NamedTuple

SLACK = 1e-9  # Sizes are fractions, so their sums are not exact.


class Job(NamedTuple):
    """Times are seconds since the epoch."""

    submitted: float  # When this wait began.
    started: float | None
    ended: float | None  # Without a start, the job was withdrawn while it waited.
    size: float  # Its share of all that the queue could get, in its dominant resource.
    priority: int = 0
    limit: float | None = None  # The declared longest run time.
    owner: str = ""
