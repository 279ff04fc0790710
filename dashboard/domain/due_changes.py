"""Defines the edits of queues that Queuedeck is due to make by itself, such as a timed resume."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.quantity import format_time
from dashboard.domain.queues import QueueKey

_ANY_TIME = datetime.min.replace(tzinfo=UTC)


class DueTime(NamedTuple):
    """Tells when a change is made: not before a time, and not before a shrink has ended."""

    at: datetime | None
    awaits_shrink: bool = False

    def __str__(self) -> str:
        """Return the end of a sentence such as "It resumes at 2027-01-08 18:00 UTC"."""
        if self.at and not self.awaits_shrink:
            return f"at {format_time(self.at)}"
        not_before = f", and not before {format_time(self.at)}" if self.at else ""
        return f"once it has shrunk to its new quota{not_before}"

    @property
    def earliest(self) -> datetime:
        return self.at or _ANY_TIME

    @classmethod
    def after(cls, times: Iterable["DueTime"]) -> "DueTime":
        """Return when all of these have come."""
        times = list(times)
        latest = max((time.at for time in times if time.at), default=None)
        return cls(latest, any(time.awaits_shrink for time in times))


class DueChange(Struct, frozen=True):
    """Describes one edit of a queue: a resume, an open, or the next value of a quota."""

    queue: QueueKey
    edit: Edit
    time: DueTime

    @property
    def sets_quota(self) -> bool:
        return self.edit.action == Operation.SET_QUOTA

    @property
    def opens(self) -> bool:
        return self.edit.action == Operation.OPEN
