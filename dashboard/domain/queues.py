"""Cohorts, cluster queues and local queues, in one shape for every scheduler."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from dashboard.domain.placement import Requirement


class Level(StrEnum):
    COHORT = "cohort"
    CLUSTER_QUEUE = "cluster-queue"
    LOCAL_QUEUE = "local-queue"


class QueueState(StrEnum):
    OPEN = "open"
    PAUSED = "paused"
    CLOSING = "closing"
    CLOSED = "closed"
    BROKEN = "broken"
    TERMINATING = "terminating"
    UNKNOWN = "unknown"


class QueueKey(NamedTuple):
    """Names a queue within one cluster and scheduler."""

    level: str
    name: str
    namespace: str = ""

    def above(self, parent: str) -> "QueueKey | None":
        """The key of this queue's parent, given the parent's name."""
        if not parent:
            return None
        is_local = self.level == Level.LOCAL_QUEUE
        return QueueKey(Level.CLUSTER_QUEUE if is_local else Level.COHORT, parent)


class QueuePath(Struct, frozen=True, gc=False):
    """The queues of a workload."""

    cluster_queue: str
    namespace: str
    local_queue: str


# What quota is counted in: a flavor and a resource.
FlavorResource = tuple[str | None, str]


class Quota(Struct, frozen=True, array_like=True):
    """One line of a queue's spec. A limit of None is no limit; 0 forbids."""

    flavor: str | None
    resource: str
    nominal: Decimal
    borrowing_limit: Decimal | None = None
    lending_limit: Decimal | None = None


class ResourceBounds(Struct, frozen=True, array_like=True):
    """What a queue's spec says of one resource, where quota is a share of the nodes."""

    resource: str
    deserved: Decimal | None = None
    capability: Decimal | None = None  # None is no limit.
    guarantee: Decimal = Decimal(0)


class Allocation(Struct, frozen=True, array_like=True):
    flavor: str | None
    resource: str
    amount: Decimal


def held_by_flavor_resource(held: Iterable[Allocation]) -> dict[FlavorResource, Decimal]:
    return {(each.flavor, each.resource): each.amount for each in held}


class ReportedStatus(Struct, frozen=True, omit_defaults=True):
    """The scheduler's own status, which goes stale and leaves things out."""

    active: bool | None = (
        None  # First, as `queries.queues.fair_shares` finds it so in the stored text.
    )
    state: str = ""
    reason: str = ""
    message: str = ""
    pending: int | None = None
    reserved: int | None = None
    admitted: int | None = None
    allocated: tuple[Allocation, ...] | None = None
    shares_fairly: bool = False
    recent_use: float | None = None  # Of a local queue, where they take turns by it.


class AdmissionPolicy(Struct, frozen=True, omit_defaults=True):
    """What a cluster queue's spec says of whom it admits, and how."""

    namespaces: tuple[Requirement, ...] | None = None  # None selects none.
    checks: tuple[str, ...] = ()
    goes_by_usage: bool = False
    avoids_borrowing: bool = False  # It tries the next flavor first.
    preempts_first: bool = False  # It does not.
    prefers_preempting: bool = False  # To borrowing, once it has tried every flavor.


class QueueRecord(Struct, frozen=True, omit_defaults=True):
    """What a queue's own object says."""

    level: Level
    name: str
    namespace: str = ""
    uid: str = ""
    parent: str = ""
    created_at: datetime | None = None
    implicit: bool = False  # Others name it, but it has no object.
    terminating: bool = False
    stop_policy: str = ""
    is_paused: bool = False  # By a cap, where there is no stop policy. `bounds` are the saved ones.
    is_closed: bool = False  # By a label, where the scheduler has no such state.
    closed_reason: str = ""  # What the owner of a refused job is then told.
    quotas: tuple[Quota, ...] = ()
    bounds: tuple[ResourceBounds, ...] = ()
    weight: int | None = None
    follows_parent: bool = False  # It was closed with its parent, and opens with it.
    policies: dict[str, str] = {}  # By the path of the field in the spec.
    admission: AdmissionPolicy | None = None
    reported: ReportedStatus = ReportedStatus()
    manager: str = ""  # The tool that keeps it as its manifest has it.
    written: dict[str, Any] = {}  # What actions and rules need of the object's own form.
    writers: dict[str, str] = {}  # The field manager that last wrote each path, where known.

    @property
    def key(self) -> QueueKey:
        return QueueKey(self.level, self.name, self.namespace)

    @property
    def parent_key(self) -> QueueKey | None:
        return self.key.above(self.parent)

    @property
    def is_stopped(self) -> bool:
        return self.is_paused or self.stop_policy not in ("", "None")

    @property
    def uncounted(self) -> "QueueRecord":
        """Without what its status counts, which moves with every workload."""
        counted = dict.fromkeys(("pending", "reserved", "admitted", "allocated", "recent_use"))
        return replace(self, reported=replace(self.reported, **counted))


class _Child(Protocol):
    @property
    def parent(self) -> str: ...


class Hierarchy:
    """A forest: a queue whose parent is missing is a root, and so is each member of a cycle."""

    def __init__(self, parents: Mapping[QueueKey, QueueKey | None]) -> None:
        links = {key: parent for key, parent in parents.items() if parent and parent in parents}
        self.cycles = cycles = _cycle_members(links)
        self.parent = {key: parent for key, parent in links.items() if key not in cycles}
        self.children: dict[QueueKey, list[QueueKey]] = {key: [] for key in parents}
        for key, parent in self.parent.items():
            self.children[parent].append(key)
        self.roots = [key for key in parents if key not in self.parent]
        self.top_down = self.below(self.roots)
        self.under_cycle = set(self.below(cycles))

    @classmethod
    def of(cls, queues: Mapping[QueueKey, _Child]) -> "Hierarchy":
        """From records, figures or rows."""
        return cls({key: key.above(each.parent) for key, each in queues.items()})

    def __contains__(self, key: object) -> bool:
        return key in self.children

    def path(self, key: QueueKey) -> list[QueueKey]:
        """From the queue up to its root."""
        path = [key]
        while parent := self.parent.get(path[-1]):
            path.append(parent)
        return path

    def below(self, tops: Iterable[QueueKey]) -> list[QueueKey]:
        """These queues and all under them, each after its parent."""
        found = list(tops)
        for key in found:
            found.extend(self.children[key])
        return found

    def above(self, bottoms: Iterable[QueueKey]) -> set[QueueKey]:
        """Those of these queues that exist, and all over them."""
        found: set[QueueKey] = set()
        for bottom in bottoms:
            key = bottom if bottom in self else None
            while key and key not in found:
                found.add(key)
                key = self.parent.get(key)
        return found


def _cycle_members(parent: Mapping[QueueKey, QueueKey]) -> set[QueueKey]:
    members: set[QueueKey] = set()
    reached_from: dict[QueueKey, QueueKey] = {}
    for start in parent:
        key = start
        while key in parent and key not in reached_from:
            reached_from[key] = start
            key = parent[key]
        if reached_from.get(key) == start:
            while key not in members:
                members.add(key)
                key = parent[key]
    return members
