"""Defines what a live look-up must know of a scheduler and of the kinds of job that it queues."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import BATCH_JOB, POD, Kind
from dashboard.kube.selecting import Selection
from dashboard.schedulers.wire import OwnedMetadata, OwnerReference

_MAX_LABEL = 63
RANDOM_SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"  # Kubernetes puts this after a `generateName`.
_KUBEFLOW_LABEL = "training.kubeflow.org/job-name"
_JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
_RAY_LABEL = "ray.io/cluster"
_APP_WRAPPER_LABEL = "workload.codeflare.dev/appwrapper"
_SPARK_LABEL = "sparkoperator.k8s.io/app-name"

_JOB_SET_SUFFIX = rf"(?P<set>.+?)-\d+(-\d+-{RANDOM_SUFFIX}|-{RANDOM_SUFFIX})?"
_KUBEFLOW_SUFFIX = r"(?P<set>master|worker|chief|ps|evaluator)-\d+"
_MPI_SUFFIX = rf"launcher(-{RANDOM_SUFFIX})?|worker-\d+"
_RAY_CLUSTER_SUFFIX = rf"head(-{RANDOM_SUFFIX})?|(.+-)?worker-(.+-)?{RANDOM_SUFFIX}"
_RAY_JOBS_CLUSTER = f"(raycluster-)?{RANDOM_SUFFIX}"
_RAY_JOB_SUFFIX = f"{_RAY_JOBS_CLUSTER}(-({_RAY_CLUSTER_SUFFIX}))?"
_SPARK_SUFFIX = r"driver|[0-9a-f]{16}-exec-\d+"
_DEEPEST_TEMPLATE = 12


class ApiObjectMetadata(OwnedMetadata, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)

    def mark(self, key: str) -> str:
        """Return the label or, where a value is too long for one, the annotation."""
        return self.labels.get(key) or self.annotations.get(key, "")


class ApiObject(NamedTuple):
    kind: Kind
    metadata: ApiObjectMetadata
    body: dict[str, Any]  # This is the whole object, secrets included.

    def at(self, *path: str) -> Any:
        """Return the field at that path, or None if there is none."""
        node: Any = self.body
        for key in path:
            node = node.get(key) if isinstance(node, dict) else None
        return node


class WorkloadNames(NamedTuple):
    """Holds the stored names of a workload and its job."""

    uid: str
    name: str
    job_group: str
    job_kind: str
    job_name: str
    member_of: str


class WorkloadObjectRef(NamedTuple):
    """Names an object that is part of a workload."""

    kind: Kind
    name: str
    uid: str = ""  # This is empty where it is unknown.


class PodSearch(NamedTuple):
    labels: str = ""
    name: str = ""
    where: Callable[[ApiObjectMetadata], bool] = lambda _: True


class NoWorkloadReason(NamedTuple):
    """Says why a job has no workload."""

    label: str
    text: str
    remedy: str


Responses = Mapping[Selection, Sequence[ApiObject] | None]  # None stands for a failed request.


class JobKind(NamedTuple):
    kind: Kind
    pod_label: str = ""  # This label of its pods holds its name.
    # The objects that are made for it have its name, a dash, and a suffix of this pattern. The
    # group `set`, if it matches, is the name of one of its pod sets.
    suffix: str = ""


class Lookups(Protocol):
    """Tells a live look-up what to request, and reads the answers. No method makes a request."""

    job_kinds: Sequence[JobKind]  # It queues these. A name is tried on them in this order.
    safe_prefixes: tuple[str, ...]  # Annotations with these prefixes hold no secret.
    states_with_pods: tuple[str, ...]  # A workload in one of these states should have pods.

    # The rest of the attributes are optional capabilities.
    extra_kinds: Mapping[Kind, str] = {}  # Only a look-up reads these kinds, for these purposes.
    # Removes from an event's message what is of no use to people.
    simplify_message: Callable[[str], str] | None = None
    # Removes from a message what the scheduler says there of other workloads.
    hide_other_workloads: Callable[[str], str] | None = None

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        """Return the name of the queued object, such as a PodGroup, or "" if none exists."""

    def workload_objects(self, workload: WorkloadNames) -> list[WorkloadObjectRef]:
        """Return the workload's objects. The first is the one whose UID the workload has."""

    def pod_searches(self, workload: WorkloadNames) -> list[PodSearch]:
        """Return the searches that together find the workload's pods."""

    def is_meant_for_scheduler(self, job: ApiObject) -> bool:
        """Tell whether the job's author meant it for this scheduler."""

    def workload_name(self, job: ApiObject) -> str:
        """Return the name of the workload that the job says it belongs to, or ""."""

    def selections_for(self, job: ApiObject) -> list[Selection]:
        """Return what must be read to explain why the job has no workload."""

    def explain_no_workload(
        self, job: ApiObject, answers: Responses, queues: Sequence[str]
    ) -> list[NoWorkloadReason]:
        """Say why the job has no workload, in one reason or more. `queues` are its namespace's."""


def searches_by_label(key: str, value: str) -> list[PodSearch]:
    """Return the search, or none if the value is too long, since the API server refuses that."""
    return [PodSearch(f"{key}={value}")] if len(value) <= _MAX_LABEL else []


def _kind(group: str, name: str, *versions: str) -> Kind:
    return Kind(group, name, f"{name.lower()}s", versions, namespaced=True)


# Its pods have `batch.kubernetes.io/job-name` too, but only from Kubernetes 1.27.
JOB = JobKind(BATCH_JOB, "job-name", rf"(\d+-)?{RANDOM_SUFFIX}")
BARE_POD = JobKind(POD)
RAY_JOB = JobKind(_kind("ray.io", "RayJob", "v1"), suffix=_RAY_JOB_SUFFIX)
STATEFUL_SET = JobKind(_kind("apps", "StatefulSet", "v1"), suffix=r"\d+")
LEADER_WORKER_SET = JobKind(
    _kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "v1"), suffix=r"\d+(-\d+)?"
)
COMMON_KINDS = (
    JOB,
    BARE_POD,
    JobKind(_kind("jobset.x-k8s.io", "JobSet", "v1alpha2"), _JOB_SET_LABEL, _JOB_SET_SUFFIX),
    RAY_JOB,
    JobKind(_kind("ray.io", "RayCluster", "v1"), _RAY_LABEL, _RAY_CLUSTER_SUFFIX),
    *(
        JobKind(_kind("kubeflow.org", name, "v1"), _KUBEFLOW_LABEL, _KUBEFLOW_SUFFIX)
        for name in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
    ),
    JobKind(_kind("kubeflow.org", "MPIJob", "v2beta1", "v1"), _KUBEFLOW_LABEL, _MPI_SUFFIX),
    JobKind(_kind("trainer.kubeflow.org", "TrainJob", "v1alpha1"), _JOB_SET_LABEL, _JOB_SET_SUFFIX),
    JobKind(_kind("workload.codeflare.dev", "AppWrapper", "v1beta2"), _APP_WRAPPER_LABEL),
    JobKind(
        _kind("sparkoperator.k8s.io", "SparkApplication", "v1beta2"), _SPARK_LABEL, _SPARK_SUFFIX
    ),
    STATEFUL_SET,
    LEADER_WORKER_SET,
)


def find_job_kind(kinds: Iterable[JobKind], group: str, name: str) -> JobKind | None:
    return next((job for job in kinds if (job.kind.group, job.kind.name) == (group, name)), None)


def job_refs(kinds: Iterable[JobKind], workload: WorkloadNames) -> list[WorkloadObjectRef]:
    job_kind = find_job_kind(kinds, workload.job_group, workload.job_kind)
    return [WorkloadObjectRef(job_kind.kind, workload.job_name)] if job_kind else []


def searches_by_job(job: JobKind | None, name: str) -> list[PodSearch]:
    """Return the searches for a job's pods, or none if its name does not lead to them."""
    if job == BARE_POD:
        return [PodSearch(name=name)]
    if job == RAY_JOB:  # It runs on a RayCluster, and a Job of its own name submits it there.
        matches = re.compile(f"{re.escape(name)}-{_RAY_JOBS_CLUSTER}").fullmatch
        on_cluster = PodSearch(_RAY_LABEL, where=lambda pod: bool(matches(pod.mark(_RAY_LABEL))))
        return [on_cluster, *searches_by_label(JOB.pod_label, name)]
    return searches_by_label(job.pod_label, name) if job and job.pod_label else []


def pod_templates(job: ApiObject) -> list[dict[str, Any]]:
    """Return the job's pod templates, wherever its kind keeps them. A pod is its own template."""
    return list(_templates(job.body, _DEEPEST_TEMPLATE))


def pod_settings(job: ApiObject, field: str) -> list[str]:
    """Return the distinct values that the job's pod specs give that field."""
    values = (template["spec"].get(field) for template in pod_templates(job))
    return list(dict.fromkeys(value for value in values if value and isinstance(value, str)))


def has_ended(job: ApiObject) -> bool:
    conditions = job.at("status", "conditions")
    for condition in conditions if isinstance(conditions, list) else ():
        match condition:
            case {"type": "Complete" | "Completed" | "Succeeded" | "Failed", "status": "True"}:
                return True
    phase, ray_status = job.at("status", "phase"), job.at("status", "jobDeploymentStatus")
    return phase in ("Succeeded", "Failed") or ray_status in ("Complete", "Failed")


def is_suspended(job: ApiObject) -> bool:
    return job.at("spec", "suspend") is True or job.at("spec", "runPolicy", "suspend") is True


def _templates(node: Any, depth: int) -> Iterator[dict[str, Any]]:
    """Yield each pod template (an object with `spec.containers`) down to `depth` levels."""
    if isinstance(node, dict) and isinstance(node.get("spec"), dict):
        if "containers" in node["spec"]:
            yield node
            return
        node = node["spec"]
    if depth and isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _templates(child, depth - 1)
