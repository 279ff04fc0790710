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
ENDED_STATES = (WorkloadState.FINISHED, WorkloadState.DELETED)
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
    knows_requests: bool = True
    knows_held: bool = True
    is_minimum: bool = False  # It may ask for more.

    @property
    def requests(self) -> dict[str, Decimal]:
        return add_up(pod_set.requests for pod_set in self.pod_sets)

    @property
    def pods(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)


class Gang(Struct, frozen=True, array_like=True):
    """Pods that start together or not at all."""

    started: int  # Running or succeeded.
    needed: int
    size: int | None = None  # With those that it can do without.

    def __str__(self) -> str:
        size = self.size or self.needed
        if self.started > size or not size:
            return f"{self.started} pod{'s' * (self.started != 1)}"
        minimum = f" (minimum {self.needed})" if self.needed < size else ""
        return f"{self.started} of {size} pod{'s' * (size != 1)}{minimum}"


class Progress(Struct, frozen=True, omit_defaults=True):
    """The finer points of a workload's state."""

    detail: str = ""  # A label such as "succeeded" or "waiting-for-pods".
    evictions: dict[str, int] = {}  # By the scheduler's reason.
    checks: dict[str, str] = {}  # The state of each admission check.
    reason: str = ""  # The scheduler's reason and message.
    message: str = ""
    read_at: datetime | None = None  # Of the message, where that is not the row's last change.
    gang: Gang | None = None
    member_of: str = ""  # The name of the object that stands in the queue for it, if another does.
    leaves_at_end: bool = False  # That object goes when the job ends. Else it must be deleted.


class WorkloadRecord(Struct, frozen=True, kw_only=True):
    uid: str
    namespace: str
    name: str
    job_group: str
    job_kind: str
    job_name: str
    local_queue: str = ""
    cluster_queue: str  # Behind a local queue, it is empty until that has given quota.
    state: WorkloadState
    priority: int | None
    priority_class: str
    created_at: datetime | None
    reserved_at: datetime | None = None
    admitted_at: datetime | None = None
    finished_at: datetime | None = None
    claim: Claim
    progress: Progress
    occupies_queue: bool = False  # It keeps its queue from closing, even if it has finished.


class WorkloadPart(Struct, frozen=True):
    """One of the objects that make up a workload."""

    uid: str
    namespace: str
    name: str
    workload: WorkloadRecord  # As far as this object tells.


class WorkloadGroup(Struct, frozen=True):
    """Workloads that count alike."""

    namespace: str
    local_queue: str
    cluster_queue: str
    state: str
    claim: Claim
    size: int
