"""How the members of a cohort stand under fair sharing."""

from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.queues import QueueKey


class FairShare(NamedTuple):
    key: QueueKey
    weight: float
    value: float | None = None  # On the scheduler's own scale; it may be infinite. None is unknown.
    resource: str = ""  # Of which it borrows the largest part,
    part: Decimal | None = None  # from 0 to 1.
    gains_next: bool = False
    loses_next: bool = False


class CohortSharing(NamedTuple):
    is_on: bool | None
    members: list[FairShare]  # From the lowest share.
