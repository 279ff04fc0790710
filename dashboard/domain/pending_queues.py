"""The workloads that wait for one cluster queue: their order, and why each kind of them waits."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from dashboard.domain.queues import FlavorResource

UNKNOWN = "unknown"  # The state does not tell.
UNSETTLED = "unsettled"  # One poll found a cause that needs two.
NO_CAUSES = (UNKNOWN, UNSETTLED)
NOT_RETRIED = "fits-but-not-retried"


def sort_key(priority: int, since: datetime | None, tie_break: str, stage: int = 0) -> str:
    """Sorts as a line does. It has only digits and a to f, which every collation orders alike."""
    seconds = max(0, int(since.timestamp())) if since else 0
    return f"{stage}{2**31 - 1 - priority:010}{seconds:012}{tie_break.encode().hex()}"


def newcomers_key(priority: int, stage: int = 0) -> str:
    """Behind all of that priority, whatever the clocks say."""
    return sort_key(priority, datetime(9999, 1, 1, tzinfo=UTC), "", stage)


def age_in(key: str) -> str:
    """The part that sorts by time, and then by name."""
    return key[11:]


def seconds_in(key: str) -> int:
    return int(key[11:23])


def is_same_stage(key: str, other: str) -> bool:
    """Only then does priority decide between them."""
    return key[:1] == other[:1]


LAST_KEY = "f"


class QueueOrder(Struct, frozen=True, omit_defaults=True):
    """What orders a line, beside each workload's own key."""

    rule: str = ""  # A label, for which the scheduler has words.
    is_known: bool = True
    turns: dict[str, int] = {}  # By NAMESPACE/LOCAL_QUEUE, where local queues take turns.
    front: str = ""  # The key of one that has moved to the front.
    head: str = ""  # The key of one that nothing may pass.

    @property
    def marked(self) -> list[str]:
        return [key for key in (self.front, self.head) if key]

    def rank(self, namespace: str, local_queue: str, key: str) -> tuple[int, bool, str]:
        turn = self.turns.get(f"{namespace}/{local_queue}", 0) if self.turns else 0
        return turn, key != self.front, key


class PendingCause(Struct, frozen=True, array_like=True):
    cause: str = UNKNOWN
    is_blocked: bool = False
    is_in_line: bool = False
    # If the cause needs two polls: what both must find, such as the key of the first of these.
    witness: str = ""
    is_confirmed: bool = True


class PendingQueueRecord(Struct, frozen=True, omit_defaults=True):
    order: QueueOrder = QueueOrder()
    verdicts: dict[int, PendingCause] = {}  # By shape.
    of_head: PendingCause | None = None

    @property
    def hashes_in_line(self) -> set[int]:
        return {
            scheduling_hash
            for scheduling_hash, verdict in self.verdicts.items()
            if verdict.is_in_line
        }

    def verdict(self, scheduling_hash: int, key: str) -> PendingCause:
        if self.of_head and key == self.order.head:
            return self.of_head
        return self.verdicts.get(scheduling_hash) or PendingCause()


class RequestRange(Struct, frozen=True, array_like=True, order=True):
    """What a workload needs of one flavor and resource: for its least pod set, and for all."""

    flavor_resource: FlavorResource
    least: Decimal
    most: Decimal


class CauseTally(NamedTuple):
    namespace: str
    local_queue: str
    cause: str
    is_blocked: bool
    size: int


class ReportedPosition(NamedTuple):
    """As the scheduler itself tells it, but from 1."""

    position: int
    local_position: int
