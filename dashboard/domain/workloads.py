"""A workload, in one shape for every scheduler."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from msgspec import Struct

from dashboard.domain.placement import Placement
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation, QueuePath
from dashboard.domain.timeline import TimelineEntry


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
UNFINISHED_STATES = (*WAITING_STATES, *HOLDING_STATES)
UNSTARTED_STATES = (*WAITING_STATES, WorkloadState.RESERVED)
COUNTED_STATES = (WorkloadState.PENDING, *HOLDING_STATES)
QUEUED_STATES = (WorkloadState.PENDING, WorkloadState.RESERVED)
LACKS_PODS = "waiting-for-pods"  # Details that mean the same under every scheduler.
STOPPING = "stopping"
VARIANT = "variant"


class PodSet(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    count: int
    requests: dict[str, Decimal] = {}  # Of all its pods together.
    placement: Placement = Placement()
    min_count: int | None = None  # It would start with this few.
    topology: str | None = None  # The level that it asks for; empty for any.
    group: str = ""  # The pod sets of a group take their flavors together.

    @property
    def each(self) -> dict[str, Decimal]:
        """What one pod asks for."""
        return {
            name: total / self.count
            for name, total in self.requests.items()
            if self.count and total
        }


class WorkloadResources(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a workload asks for and holds. Workloads of one shape have equal claims."""

    pod_sets: tuple[PodSet, ...] = ()
    held: tuple[Allocation, ...] = ()
    knows_requests: bool = True
    knows_held: bool = True
    is_minimum: bool = False  # It may ask for more.
    minimum: dict[str, Decimal] | None = None  # What its gang must have to start.
    ran_on: tuple[str, ...] = ()  # The flavors of one that has finished.
    time_limit: int | None = None  # In seconds.
    booking: dict[str, Decimal] | None = None  # What its quota check counts, if not its minimum.

    @property
    def booked(self) -> dict[str, Decimal] | None:
        return self.minimum if self.booking is None else self.booking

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


class WorkloadProgress(Struct, frozen=True, omit_defaults=True):
    """The finer points of a workload's state."""

    detail: str = ""  # A label such as "succeeded" or "waiting-for-pods".
    evictions: dict[str, int] = {}  # By the scheduler's reason.
    checks: dict[str, str] = {}  # The state of each admission check.
    reason: str = ""  # The scheduler's reason and message.
    message: str = ""
    read_at: datetime | None = None  # Of the message, where that is not the row's last change.
    retry_at: datetime | None = None
    gang: Gang | None = None
    member_of: str = ""  # The name of the object that stands in the queue for it, if another does.
    leaves_at_end: bool = False  # That object goes when the job ends. Else it must be deleted.
    has_pod_class: bool = False  # Its priority class is its pods', not one of the scheduler's own.


class SchedulingStatus(Struct, frozen=True, omit_defaults=True, gc=False):
    """What causes depend on, beside the claim. Workloads of one shape have equal standings."""

    hold: str = ""  # A label for what holds it back, whatever its queue does.
    hint: str = ""  # A label for what the scheduler's message says.
    subject: str = ""  # The name of what holds it back.
    uncounted: tuple[str, ...] = ()  # Resources that it asks for, and that the scheduler ignores.
    # What a pod asks for as written and as counted, where the scheduler has added to it.
    adjusted: tuple[tuple[dict[str, Decimal], dict[str, Decimal]], ...] = ()
    priority_class: str = ""  # Only where the scheduler looks it up itself.
    gang: tuple[int, int] | None = None  # How many it has on nodes, of the pods that it needs.


_STORED_KEYS = {"resources": "claim", "scheduling_status": "standing", "sort_key": "line_key"}


class WorkloadRecord(Struct, frozen=True, kw_only=True, rename=_STORED_KEYS):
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
    resources: WorkloadResources
    progress: WorkloadProgress
    occupies_queue: bool = False  # It keeps its queue from closing, even if it has finished.
    scheduling_status: SchedulingStatus = SchedulingStatus()
    sort_key: str = ""  # Empty unless it could be in line.
    timeline: tuple[TimelineEntry, ...] = ()
    other_names: str = ""  # Of its pods or other parts, each between spaces.

    @property
    def route(self) -> QueuePath:
        return QueuePath(self.cluster_queue, self.namespace, self.local_queue)


class WorkloadPart(Struct, frozen=True):
    """One of the objects that make up a workload."""

    uid: str
    namespace: str
    name: str
    workload: WorkloadRecord  # As far as this object tells.


class WorkloadGroup(Struct, frozen=True, gc=False):
    """Workloads that count alike."""

    namespace: str
    local_queue: str
    cluster_queue: str
    state: str
    resources: WorkloadResources
    size: int
    scheduling_status: SchedulingStatus = SchedulingStatus()
    scheduling_hash: int = 0  # Stands for all the above but the size. 0 unless they wait.
    first: str = ""  # The least of their line keys.


def spaced(names: Iterable[str]) -> str:
    return f" {joined} " if (joined := " ".join(names)) else ""
