"""The fields of a Workload that we read, in both versions."""

from dashboard.kube.kinds import Name, Time
from dashboard.schedulers.pods import PodTemplate
from dashboard.schedulers.wire import Condition, Count, OwnedMetadata, Priority, Quantity, Wire


class TopologyRequest(Wire, frozen=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_group_name: str = ""

    @property
    def level(self) -> str | None:
        named = self.required or self.preferred or self.pod_set_slice_required_topology
        return named or (None if self.unconstrained is None else "")


class PodSetSpec(Wire, frozen=True):
    name: str = "main"
    count: Count = 1
    min_count: Count | None = None
    template: PodTemplate = PodTemplate()
    topology_request: TopologyRequest = TopologyRequest()


class _PriorityClassRef(Wire, frozen=True):
    kind: Name = ""
    name: Name = ""


class WorkloadSpec(Wire, frozen=True):
    pod_sets: tuple[PodSetSpec, ...]
    queue_name: Name = ""
    active: bool | None = None
    priority: Priority | None = None
    priority_class_ref: _PriorityClassRef = _PriorityClassRef()
    priority_class_name: Name = ""  # v1beta1
    priority_class_source: Name = ""  # v1beta1
    maximum_execution_time_seconds: Count | None = None


class PodSetAssignment(Wire, frozen=True):
    name: str = "main"
    count: Count | None = None
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}


class Admission(Wire, frozen=True):
    cluster_queue: Name
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class Reclaimable(Wire, frozen=True):
    name: str
    count: Count


class PodSetRequest(Wire, frozen=True):
    name: str
    resources: dict[str, Quantity] = {}


class _Eviction(Wire, frozen=True):
    reason: str
    count: Count


class _Stats(Wire, frozen=True):
    evictions: tuple[_Eviction, ...] = ()


class _Check(Wire, frozen=True):
    name: str
    state: str = ""


class _Requeue(Wire, frozen=True):
    requeue_at: Time | None = None


class WorkloadStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: Admission | None = None
    reclaimable_pods: tuple[Reclaimable, ...] = ()
    resource_requests: tuple[PodSetRequest, ...] = ()
    scheduling_stats: _Stats = _Stats()
    admission_checks: tuple[_Check, ...] = ()
    requeue_state: _Requeue = _Requeue()


class Annotations(Wire, frozen=True, rename={"gates": "kueue.x-k8s.io/admission-gated-by"}):
    gates: str = ""


class _Metadata(OwnedMetadata, frozen=True):
    annotations: Annotations | None = None


class WorkloadManifest(Wire, frozen=True):
    metadata: _Metadata
    spec: WorkloadSpec
    status: WorkloadStatus | None = None
