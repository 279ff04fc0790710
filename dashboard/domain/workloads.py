"""A workload, in one shape for every scheduler."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from msgspec import Struct

from dashboard.domain.placement import Placement
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Holding


class WorkloadState(StrEnum):
    PENDING = "pending"
    RESERVED = "reserved"
    ADMITTED = "admitted"
    INACTIVE = "inactive"
    FINISHED = "finished"
    DELETED = "deleted"


HOLDING_STATES = (WorkloadState.RESERVED, WorkloadState.ADMITTED)
WAITING_STATES = (WorkloadState.PENDING, WorkloadState.INACTIVE)
COUNTED_STATES = (WorkloadState.PENDING, *HOLDING_STATES)


class PodSet(Struct, frozen=True, omit_defaults=True):
    name: str
    count: int
    requests: dict[str, Decimal] = {}  # Of all its pods together.
    placement: Placement = Placement()


class Claim(Struct, frozen=True, omit_defaults=True):
    """What a workload asks for and holds. Workloads of one shape have equal claims."""

    pod_sets: tuple[PodSet, ...] = ()
    held: tuple[Holding, ...] = ()

    @property
    def requests(self) -> dict[str, Decimal]:
        return add_up(pod_set.requests for pod_set in self.pod_sets)

    @property
    def pods(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)


class Progress(Struct, frozen=True, omit_defaults=True):
    """The finer points of a workload's state."""

    detail: str = ""  # A label such as "succeeded" or "waiting-for-pods".
    evictions: dict[str, int] = {}  # By the scheduler's reason.
    checks: dict[str, str] = {}  # The state of each admission check.
    reason: str = ""  # The scheduler's reason and message.
    message: str = ""


class WorkloadRecord(Struct, frozen=True):
    uid: str
    namespace: str
    name: str
    job_kind: str
    job_name: str
    local_queue: str
    cluster_queue: str  # Where it was given quota; empty while it has none.
    state: WorkloadState
    priority: int
    priority_class: str
    created_at: datetime | None
    reserved_at: datetime | None
    admitted_at: datetime | None
    finished_at: datetime | None
    claim: Claim
    progress: Progress


class WorkloadGroup(Struct, frozen=True):
    """Workloads that count alike."""

    namespace: str
    local_queue: str
    cluster_queue: str
    state: str
    claim: Claim
    size: int
