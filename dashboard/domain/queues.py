"""Defines cohorts, cluster queues and local queues, in one form for every scheduler."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from dashboard.domain.placement import Requirement


class Level(StrEnum):
    COHORT = "cohort"  # Under Volcano, this is a queue that has child queues.
    CLUSTER_QUEUE = "cluster-queue"  # Under Volcano, this is a leaf queue.
    LOCAL_QUEUE = "local-queue"


class QueueState(StrEnum):
    OPEN = "open"
    PAUSED = "paused"  # It accepts new jobs, but admits none.
    CLOSING = "closing"
    CLOSED = "closed"  # It rejects new jobs.
    BROKEN = "broken"
    TERMINATING = "terminating"
    UNKNOWN = "unknown"


class QueueKey(NamedTuple):
    """Names a queue within one cluster and scheduler."""

    level: str
    name: str
    namespace: str = ""

    def above(self, parent: str) -> "QueueKey | None":
        """Return the key of this queue's parent, given the parent's name."""
        if not parent:
            return None
        is_local = self.level == Level.LOCAL_QUEUE
        return QueueKey(Level.CLUSTER_QUEUE if is_local else Level.COHORT, parent)


class QueuePath(Struct, frozen=True, gc=False):
    """Describes the queues that a workload is in."""

    cluster_queue: str
    namespace: str
    local_queue: str


# Quota is counted for a flavor and a resource. The flavor is None if the scheduler has no flavors.
FlavorResource = tuple[str | None, str]


class Quota(Struct, frozen=True, array_like=True):
    """Holds the quota of one flavor and resource. A limit of None is no limit, and 0 forbids."""

    flavor: str | None
    resource: str
    nominal: Decimal
    borrowing_limit: Decimal | None = None
    lending_limit: Decimal | None = None


class ResourceBounds(Struct, frozen=True, array_like=True):
    """Describes what a Volcano queue's spec says of one resource."""

    resource: str
    deserved: Decimal | None = None
    capability: Decimal | None = None  # None is no limit.
    guarantee: Decimal = Decimal(0)


class Allocation(Struct, frozen=True, array_like=True):
    flavor: str | None
    resource: str
    amount: Decimal


def held_by_flavor_resource(held: Iterable[Allocation]) -> dict[FlavorResource, Decimal]:
    return {(part.flavor, part.resource): part.amount for part in held}


class ReportedStatus(Struct, frozen=True, omit_defaults=True):
    """Describes the status that the scheduler wrote on a queue. It can be stale or incomplete."""

    active: bool | None = None  # The Active condition.
    state: str = ""
    reason: str = ""
    message: str = ""
    pending: int | None = None
    reserved: int | None = None
    admitted: int | None = None
    allocated: tuple[Allocation, ...] | None = None
    shares_fairly: bool = False  # Whether the status has a `fairSharing` section.
    recent_use: float | None = None  # A local queue's usage, for admission fair sharing.
    recent_use_by_resource: dict[str, float] | None = None  # `recent_use` is the sum of these.


class AdmissionPolicy(Struct, frozen=True, omit_defaults=True):
    """Describes what a ClusterQueue's spec says of which workloads it admits, and how."""

    namespaces: tuple[Requirement, ...] | None = None  # The namespaceSelector. None selects none.
    checks: tuple[str, ...] = ()  # The names of its admission checks.
    check_flavors: dict[str, tuple[str, ...]] = {}  # These checks apply only on these flavors.
    # admissionScope is UsageBasedAdmissionFairSharing.
    uses_admission_fair_sharing: bool = field(default=False, name="goes_by_usage")
    # flavorFungibility.whenCanBorrow is TryNextFlavor.
    tries_next_flavor_before_borrowing: bool = field(default=False, name="avoids_borrowing")
    # flavorFungibility.whenCanPreempt is MayStopSearch or Preempt.
    preempts_before_next_flavor: bool = field(default=False, name="preempts_first")
    prefers_preempting: bool = False  # flavorFungibility.preference is PreemptionOverBorrowing.
    prefers_borrowing: bool = False  # It is BorrowingOverPreemption, and not merely unset.

    def checks_on(self, flavors: Iterable[str | None]) -> list[str]:
        """Return the admission checks that a workload on these flavors must pass."""
        assigned, limited = set(flavors), self.check_flavors
        return [name for name in self.checks if name not in limited or assigned & {*limited[name]}]


class QuotaOverride(Struct, frozen=True):
    """Describes the controller that sets a queue's quota, and the spec's quota that it replaces."""

    orchestrator: str
    spec_quotas: tuple[Quota, ...]


class QueueRecord(Struct, frozen=True, omit_defaults=True):
    """Describes what we keep of the object of a cohort, cluster queue or local queue."""

    level: Level
    name: str
    namespace: str = ""
    uid: str = ""
    parent: str = ""  # The name of its cohort or, for a local queue, of its cluster queue.
    created_at: datetime | None = None
    implicit: bool = False  # Other queues name it, but it has no object.
    terminating: bool = False
    stop_policy: str = ""
    # Volcano has no stop policy, so a pause caps the queue. `bounds` then has the saved values.
    is_paused: bool = False
    is_closed: bool = False  # Kueue has no closed state, so we close a queue with a label.
    closed_reason: str = ""  # What the owner of a job is told when the closed queue rejects it.
    quotas: tuple[Quota, ...] = ()  # Only Kueue's queues have these.
    quota_override: QuotaOverride | None = None  # `quotas` then come from the status.
    bounds: tuple[ResourceBounds, ...] = ()  # Only Volcano's queues have these.
    weight: int | None = None
    follows_parent: bool = False  # It was closed with its parent, and opens with it.
    policies: dict[str, str] = {}  # By the path of the field in the spec.
    admission: AdmissionPolicy | None = None
    reported: ReportedStatus = ReportedStatus()
    manager: str = ""  # The tool, such as Argo CD, that keeps the object equal to its manifest.
    # These are the parts of the object that actions and rules need as they were written.
    raw_fields: dict[str, Any] = field(default_factory=dict, name="written")
    writers: dict[str, str] = {}  # The field manager that last wrote each path, where known.

    @property
    def key(self) -> QueueKey:
        return QueueKey(self.level, self.name, self.namespace)

    @property
    def parent_key(self) -> QueueKey | None:
        return self.key.above(self.parent)

    @property
    def spec_quotas(self) -> tuple[Quota, ...]:
        """Return the quotas as they are written, which is what edits and findings refer to."""
        return self.quota_override.spec_quotas if self.quota_override else self.quotas

    @property
    def is_stopped(self) -> bool:
        return self.is_paused or self.stop_policy not in ("", "None")

    @property
    def without_counts(self) -> "QueueRecord":
        """Return the record without the counts of its status, which change with every workload."""
        counted = dict.fromkeys(("pending", "reserved", "admitted", "allocated"))
        counted |= dict.fromkeys(("recent_use", "recent_use_by_resource"))
        return replace(self, reported=replace(self.reported, **counted))


class _Child(Protocol):
    @property
    def parent(self) -> str: ...


class Hierarchy:
    """Holds the trees of queues. A queue with a missing parent, or in a cycle, is a root."""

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
        """Build the hierarchy from anything that names each queue's parent."""
        return cls({key: key.above(queue.parent) for key, queue in queues.items()})

    def __contains__(self, key: object) -> bool:
        return key in self.children

    def path(self, key: QueueKey) -> list[QueueKey]:
        """Return the queue and its ancestors, ending with the root."""
        path = [key]
        while parent := self.parent.get(path[-1]):
            path.append(parent)
        return path

    def below(self, queues: Iterable[QueueKey]) -> list[QueueKey]:
        """Return these queues and their descendants, each after its parent."""
        keys = list(queues)
        for key in keys:
            keys.extend(self.children[key])
        return keys

    def above(self, queues: Iterable[QueueKey]) -> set[QueueKey]:
        """Return those of these queues that exist, and their ancestors."""
        keys: set[QueueKey] = set()
        for queue in queues:
            key = queue if queue in self else None
            while key and key not in keys:
                keys.add(key)
                key = self.parent.get(key)
        return keys


def _cycle_members(parent: Mapping[QueueKey, QueueKey]) -> set[QueueKey]:
    """Return the queues that are their own ancestors, given the parent of each queue."""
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
