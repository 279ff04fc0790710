"""Defines the order of a cluster queue's pending workloads, and the stored cause of each."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct, field

from dashboard.domain.queues import FlavorResource

UNKNOWN = "unknown"  # The stored state does not tell why the workload is pending.
UNCONFIRMED = "unsettled"  # One poll found a cause that a second poll must confirm.
NO_CAUSES = (UNKNOWN, UNCONFIRMED)
NOT_RETRIED = "fits-but-not-retried"
LAST_KEY = "f"  # It sorts after every real sort key.


def sort_key(priority: int, since: datetime | None, tie_break: str, stage: int = 0) -> str:
    """Return a key that sorts by stage, then by falling priority, then by time and `tie_break`.

    The key has only digits and a to f, which every database collation orders alike."""
    seconds = max(0, int(since.timestamp())) if since else 0
    return f"{stage}{2**31 - 1 - priority:010}{seconds:012}{tie_break.encode().hex()}"


def new_workload_key(priority: int, stage: int = 0) -> str:
    """Return a key that sorts behind all workloads of this priority, whatever the clocks say."""
    return sort_key(priority, datetime(9999, 1, 1, tzinfo=UTC), "", stage)


def time_and_name_part(key: str) -> str:
    """Return the part of a sort key that orders by time, and then by name."""
    return key[11:]


def key_priority(key: str) -> int:
    return 2**31 - 1 - int(key[1:11])


def key_timestamp(key: str) -> int:
    """Return the time in a sort key, in seconds since the epoch."""
    return int(key[11:23])


def is_same_stage(key: str, other: str) -> bool:
    """Tell whether two sort keys have the same stage. Only then does priority order them."""
    return key[:1] == other[:1]


class QueueOrder(Struct, frozen=True, omit_defaults=True):
    """Describes what orders a queue's pending workloads, apart from their own sort keys."""

    rule: str = ""  # The label of the ordering rule, which the scheduler's `Words` explain.
    is_known: bool = True
    turns: dict[str, int] = {}  # The rank of each NAMESPACE/LOCAL_QUEUE in admission fair sharing.
    front: str = ""  # The sort key of a workload that has preempted others, and so stays in front.
    head: str = ""  # The sort key of a workload that no other may pass, as with StrictFIFO.

    @property
    def marked(self) -> list[str]:
        """Return the sort keys of the workloads that the order treats specially."""
        return [key for key in (self.front, self.head) if key]

    def rank(self, namespace: str, local_queue: str, key: str) -> tuple[int, bool, str]:
        turn = self.turns.get(f"{namespace}/{local_queue}", 0) if self.turns else 0
        return turn, key != self.front, key


class PendingCause(Struct, frozen=True, array_like=True):
    """Describes the stored reason why a group of equivalent workloads is pending."""

    cause: str = UNKNOWN  # The label of a `Cause`.
    is_blocked: bool = False
    is_in_line: bool = False  # Whether the workloads have a position in the queue.
    # If the cause needs two polls, both must find this same value, such as the group's first key.
    fingerprint: str = ""
    is_confirmed: bool = True
    awaits_due_change: bool = False  # It cannot start before a timed resume or the like.
    is_admitted_anyway: bool = False  # What blocks it stops only its pods.

    @property
    def could_start(self) -> bool:
        """Tell whether the workloads compete for quota now."""
        return (self.is_admitted_anyway or not self.is_blocked) and not self.awaits_due_change


class PendingQueueRecord(Struct, frozen=True, omit_defaults=True):
    """Holds a cluster queue's order of pending workloads, and their causes by scheduling hash."""

    order: QueueOrder = QueueOrder()
    causes_by_hash: dict[int, PendingCause] = field(default_factory=dict, name="verdicts")
    # The cause of `order.head`, which may differ from its group's.
    head_cause: PendingCause | None = field(default=None, name="of_head")

    @property
    def queued_hashes(self) -> set[int]:
        return {key for key, cause in self.causes_by_hash.items() if cause.is_in_line}

    def cause_for(self, scheduling_hash: int, key: str) -> PendingCause:
        if self.head_cause and key == self.order.head:
            return self.head_cause
        return self.causes_by_hash.get(scheduling_hash) or PendingCause()


class RequestRange(Struct, frozen=True, array_like=True, order=True):
    """Describes what a workload requests of a flavor and resource.

    Where queues are charged for pods, it bounds what all pods may request of the nodes before a
    pending cause must be worked out again."""

    flavor_resource: FlavorResource
    least: Decimal  # The request of its smallest pod set.
    most: Decimal  # The request of all its pod sets together.

    @classmethod
    def for_nodes_of(cls, flavor: str) -> "RequestRange":
        """Return an entry which says that a cause depends on the free room on a flavor's nodes."""
        return cls((flavor, ""), Decimal(), Decimal())

    @property
    def is_for_nodes(self) -> bool:
        return not self.flavor_resource[1]


class CauseTally(NamedTuple):
    """Describes the number of a local queue's workloads that are pending for one cause."""

    namespace: str
    local_queue: str
    cause: str
    is_blocked: bool
    size: int


class ReportedPosition(NamedTuple):
    """Describes a workload's position as the scheduler reports it, but counted from 1."""

    position: int  # In its cluster queue.
    local_position: int  # In its local queue.
