"""Defines a workload, in one form for every scheduler."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field

from dashboard.domain.placement import Placement, Taint
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation, QueuePath
from dashboard.domain.timeline import TimelineEntry


class WorkloadState(StrEnum):
    PENDING = "pending"
    RESERVED = "reserved"  # It has quota (QuotaReserved, or Volcano's Inqueue), but cannot run yet.
    ADMITTED = "admitted"
    INACTIVE = "inactive"  # The scheduler will not try it until someone reactivates it.
    FINISHED = "finished"
    DELETED = "deleted"


HOLDING_STATES = (WorkloadState.RESERVED, WorkloadState.ADMITTED)
WAITING_STATES = (WorkloadState.PENDING, WorkloadState.INACTIVE)
ENDED_STATES = (WorkloadState.FINISHED, WorkloadState.DELETED)
UNFINISHED_STATES = (*WAITING_STATES, *HOLDING_STATES)
UNSTARTED_STATES = (*WAITING_STATES, WorkloadState.RESERVED)
COUNTED_STATES = (WorkloadState.PENDING, *HOLDING_STATES)  # A queue's counts include these.
QUEUED_STATES = (WorkloadState.PENDING, WorkloadState.RESERVED)
# These values of `WorkloadProgress.detail` mean the same under every scheduler.
WAITING_FOR_PODS = "waiting-for-pods"
STOPPING = "stopping"  # It has been evicted, and still holds its quota.
VARIANT = "variant"  # It is an alternative of a parent workload, which stands for it.


class ContainerResources(Struct, frozen=True, omit_defaults=True, gc=False):
    """Holds a container's requests and limits as they are written."""

    requests: dict[str, Decimal] = {}
    limits: dict[str, Decimal] = {}
    is_init: bool = False
    is_sidecar: bool = False  # It is an init container that keeps running.


class PodResources(Struct, frozen=True, omit_defaults=True, gc=False):
    """Holds all of a pod's spec that its requests depend on, before any defaults are applied."""

    containers: tuple[ContainerResources, ...] = ()  # Init containers come first.
    pod_level: ContainerResources = ContainerResources()
    overhead: dict[str, Decimal] = {}
    runtime_class: str = ""
    # These name the ResourceClaimTemplate of each claim. An empty name is a shared ResourceClaim.
    claim_templates: tuple[str, ...] = ()


class TopologyRequest(Struct, frozen=True, omit_defaults=True, gc=False):
    """Says how close together a pod set's pods must be. By default they may be anywhere."""

    is_required: bool = False  # They must all be in one domain of the requested level.
    is_preferred: bool = False
    # Each is a level and a number: every so many pods must share a domain of that level.
    slices: tuple[tuple[str, int], ...] = ()


class TopologyAssignment(Struct, frozen=True, gc=False):
    """Says where in a topology the scheduler has put a pod set's pods."""

    levels: tuple[str, ...]  # These are node labels.
    pods: dict[str, int]  # By domain, which is the values of those labels, joined with commas.


class PodSet(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    count: int
    requests: dict[str, Decimal] = {}  # The total of all its pods.
    placement: Placement = Placement()
    min_count: int | None = None  # With partial admission, it can start with this few pods.
    topology: str | None = None  # The topology level that it requests. An empty one means any.
    group: str = ""  # The pod sets of one group are assigned the same flavors.
    # This is set while `requests` are as written, and the scheduler may count something else.
    pod: PodResources | None = None
    # It cannot have these flavors, though it may match them. Each has the reason, or a taint.
    refused_flavors: dict[str, str | Taint] = {}
    # This takes the place of `pod` if `requests` are the scheduler's count, and a node's differs.
    written_pod: PodResources | None = None
    # It holds quota on these flavors. They are left out if the workload has no other pod set.
    flavors: tuple[str, ...] = ()
    topology_request: TopologyRequest = TopologyRequest()
    topology_assignment: TopologyAssignment | None = None  # It is kept while it holds quota.

    @property
    def per_pod_requests(self) -> dict[str, Decimal]:
        if not self.count:
            return {}
        return {name: total / self.count for name, total in self.requests.items() if total}


class WorkloadResources(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes what a workload requests and holds. It is equal within one scheduling hash."""

    pod_sets: tuple[PodSet, ...] = ()
    held: tuple[Allocation, ...] = ()  # The quota that is reserved for it.
    knows_requests: bool = True  # If False, the requests are unknown, not zero.
    knows_held: bool = True  # If False, what it holds is unknown, not zero.
    is_minimum: bool = False  # The requests are only a lower bound.
    covers_later_pods: bool = False  # `minimum` may also be for pods that its gang creates.
    minimum: dict[str, Decimal] | None = None  # What its gang needs to start: minResources.
    final_flavors: tuple[str, ...] = field(default=(), name="ran_on")  # Set once it has finished.
    time_limit: int | None = None  # In seconds.
    # This is what enqueue counts, if that is not `minimum`.
    enqueue_minimum: dict[str, Decimal] | None = field(default=None, name="booking")
    assigned: tuple[Allocation, ...] = ()  # This is set only if `reserved` cannot derive it.

    @property
    def reserved(self) -> tuple[Allocation, ...] | None:
        """Return the quota that it had before any pod finished, or None if that is unknown.

        Without an admission these are its requests, on no flavor."""
        if quota := self.assigned or self.held:
            return tuple(allocation for allocation in quota if allocation.amount)
        if not self.knows_requests:
            return None
        flavor = self.final_flavors[0] if len(self.final_flavors) == 1 else None
        requests = sorted(self.requests.items())
        return tuple(Allocation(flavor, name, amount) for name, amount in requests if amount)

    @property
    def enqueue_amounts(self) -> dict[str, Decimal] | None:
        """Return the amounts that Volcano's enqueue action counts against the queue."""
        return self.minimum if self.enqueue_minimum is None else self.enqueue_minimum

    @property
    def requests(self) -> dict[str, Decimal]:
        return add_up(pod_set.requests for pod_set in self.pod_sets)

    @property
    def pods(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)


class Gang(Struct, frozen=True, array_like=True):
    """Describes the pod counts of a workload whose pods start together or not at all."""

    started: int  # The pods that are running or have succeeded.
    needed: int  # The minimum for the gang to start.
    size: int | None = None  # All pods, including those that it can do without.

    def __str__(self) -> str:
        size = self.size or self.needed
        if self.started > size or not size:
            return "1 pod" if self.started == 1 else f"{self.started} pods"
        minimum = f" (minimum {self.needed})" if self.needed < size else ""
        return f"{self.started} of {size} {'pod' if size == 1 else 'pods'}{minimum}"


class PodCounts(NamedTuple):
    """Counts a workload's pods, without those that have succeeded. None is unknown."""

    wanted: int
    placed: int | None = None  # These have a node.
    ready: int | None = None


class WorkloadProgress(Struct, frozen=True, omit_defaults=True):
    """Describes the details of a workload's status that pages show."""

    detail: str = ""  # A label such as "succeeded" or "waiting-for-pods".
    evictions: dict[str, int] = {}  # How often it was evicted, by the scheduler's reason.
    checks: dict[str, str] = {}  # The state of each admission check.
    expected_at: datetime | None = None  # When a pending check expects to pass, by its own message.
    reason: str = ""  # The scheduler's reason and message.
    message: str = ""
    read_at: datetime | None = None  # When the message was read, if not at the row's last change.
    retry_at: datetime | None = None  # When its requeuing backoff ends.
    # When it was evicted as its pods were not ready, if it has been pending ever since.
    timed_out_at: datetime | None = None
    gang: Gang | None = None
    counted_at: datetime | None = None  # When the scheduler last changed the counts of its gang.
    has_spare_pods: bool = False  # It can run with fewer pods than it requests.
    member_of: str = ""  # The name of the object that is queued for it, such as its PodGroup.
    leaves_at_end: bool = False  # That object goes when the job ends, and need not be deleted.
    has_pod_class: bool = False  # Its priority comes from a PriorityClass of Kubernetes.
    has_ready_pods: bool = False  # Kueue's condition PodsReady is true.
    recovering_since: datetime | None = None  # When pods that had been ready ceased to be.
    worker_cluster: str = ""  # The manager's name for the worker cluster that has taken it.
    nominated_workers: tuple[str, ...] = ()  # Until then, the workers that are offered a copy.
    origin: str = ""  # Only a worker's copy has one. It tells which manager made the copy.
    succeeded_pods: int = 0  # So many of the pods that its resources count have succeeded.
    reclaimed_pods: int = 0  # So many need no more quota, counting those of its earlier runs.
    was_scaled_down: bool = False  # It now wants fewer pods than it was admitted with.

    @property
    def reports_running_pods(self) -> bool:
        """Tell whether the scheduler says that some of the workload's pods run."""
        return self.has_ready_pods or bool(self.gang and self.gang.started > self.succeeded_pods)


class FlavorRefusal(Struct, frozen=True, array_like=True, gc=False):
    """Describes a flavor that the scheduler's message rules out for a pod set."""

    pod_set: str
    flavor: str
    reason: str
    taint: str = ""  # The key of the taint, if that is the reason.


class SchedulingStatus(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes what a pending cause depends on, apart from the workload's resources and its queue.

    It is equal for all workloads with one scheduling hash."""

    # This is a label for what holds the workload back, whatever its queue does.
    pending_reason: str = field(default="", name="hold")
    message_hint: str = field(default="", name="hint")  # A label for what its message says.
    subject: str = ""  # The name of the object that holds it back.
    # These are the requested resources that the scheduler ignores.
    ignored_resources: tuple[str, ...] = field(default=(), name="uncounted")
    added_resources: tuple[str, ...] = ()  # It counts more of these than a pod requests.
    # What it counts for a pod, by a digest of the pod's resources, where that is not as written.
    counted_pods: dict[str, dict[str, Decimal]] = {}
    refused_flavors: tuple[FlavorRefusal, ...] = ()
    refused_resources: tuple[str, ...] = ()  # Its message says that the queue does not cover these.
    invalid_pods: tuple[PodResources, ...] = ()  # Its pods, if it says that they break a limit.
    has_old_totals: bool = False  # The workload may have changed since the scheduler counted it.
    check_messages: dict[str, str] = {}  # What each admission check that holds it back has said.
    # If it is evicted and still holds quota, this is when its pods' grace period ends.
    stops_by: datetime | None = None
    slice_name: str = ""  # Its own name, if it holds quota for an elastic job.
    replaces_slice: str = ""  # The name of the slice that it is to replace.
    priority_class: str = ""  # It is set only where the scheduler looks the class up itself.
    gang: tuple[int, int] | None = None  # How many pods are on nodes, and how many it needs.
    pods_state: str = ""  # A label for what has become of its pods, where that can stall a queue.
    ruled_out_nodes: int = 0  # Its message says that this many nodes can never take its pod.
    # These are the keys of `minResources` that only a ResourceQuota has, such as `limits.cpu`.
    quota_entries: dict[str, Decimal] = {}


class WorkloadRecord(Struct, frozen=True, kw_only=True):
    """Holds what we keep of a Kueue Workload, or of a Volcano job together with its PodGroup."""

    uid: str
    namespace: str
    name: str
    job_group: str  # The API group of the job that owns it.
    job_kind: str
    job_name: str
    local_queue: str = ""
    cluster_queue: str  # If it names a local queue, this is empty until quota is reserved.
    state: WorkloadState
    priority: int | None
    priority_class: str
    created_at: datetime | None
    reserved_at: datetime | None = None
    admitted_at: datetime | None = None
    finished_at: datetime | None = None
    resources: WorkloadResources = field(name="claim")  # `name` is the key in the stored JSON.
    progress: WorkloadProgress
    occupies_queue: bool = False  # It keeps its queue from closing, even if it has finished.
    scheduling_status: SchedulingStatus = field(default=SchedulingStatus(), name="standing")
    sort_key: str = field(default="", name="line_key")  # Empty unless it can have a queue position.
    timeline: tuple[TimelineEntry, ...] = ()
    other_names: str = ""  # The names of its pods or other parts, each between two spaces.
    submitter: str = ""  # A label or annotation names this person. Anyone can write it.
    # This is set only if the name came from an object that the workload may outlive: a pod, or a
    # vcjob's PodGroup. The name is then kept for as long as this is among the configured keys.
    submitter_key: str = ""

    @property
    def queue_path(self) -> QueuePath:
        return QueuePath(self.cluster_queue, self.namespace, self.local_queue)


class WorkloadPart(Struct, frozen=True):
    """Holds one of the objects that make up a workload, such as a Volcano job or its PodGroup."""

    uid: str
    namespace: str
    name: str
    workload: WorkloadRecord  # The workload, as far as this object describes it.


class WorkloadGroup(Struct, frozen=True, gc=False):
    """Describes workloads that are equivalent for quota and scheduling, and so are handled once."""

    namespace: str
    local_queue: str
    cluster_queue: str
    state: str
    resources: WorkloadResources
    size: int  # How many workloads the group has.
    scheduling_status: SchedulingStatus = SchedulingStatus()
    scheduling_hash: int = 0  # It identifies the fields above but `size`. It is 0 unless they wait.
    sort_key: str = ""  # The smallest of their sort keys.


class GroupMember(Struct, frozen=True, gc=False):
    """Names one workload of a group."""

    group: WorkloadGroup
    uid: str
    name: str
    job_name: str
    queued_object: str  # This is the name of the object that is queued for it, such as a PodGroup.
    last_event_at: datetime | None  # It is of the last step in its timeline that is not vague.


def join_for_search(names: Iterable[str]) -> str:
    """Join names with a space on both sides of each, so that a search can match a whole name."""
    return f" {joined} " if (joined := " ".join(names)) else ""
