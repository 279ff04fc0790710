"""What a live look-up must know of a scheduler. Every method is a pure function."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import BATCH_JOB, POD, Kind
from dashboard.kube.selecting import Selection
from dashboard.schedulers.wire import OwnedMetadata, OwnerReference

_MAX_LABEL = 63
RANDOM = "[bcdfghjklmnpqrstvwxz2456789]{5}"  # What Kubernetes puts after a `generateName`.
_KUBEFLOW_NAME = "training.kubeflow.org/job-name"
_JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
_RAY_CLUSTER_NAME = "ray.io/cluster"

_OF_JOB_SET = rf"(?P<set>.+?)-\d+(-\d+-{RANDOM}|-{RANDOM})?"
_OF_KUBEFLOW = r"(?P<set>master|worker|chief|ps|evaluator)-\d+"
_OF_MPI = rf"launcher(-{RANDOM})?|worker-\d+"
_OF_RAY_CLUSTER = rf"head(-{RANDOM})?|(.+-)?worker-(.+-)?{RANDOM}"
_RAY_JOBS_CLUSTER = f"(raycluster-)?{RANDOM}"
_DEEPEST_TEMPLATE = 12


class MarkedMetadata(OwnedMetadata, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)

    def mark(self, key: str) -> str:
        """The label or, where a value is too long for one, the annotation."""
        return self.labels.get(key) or self.annotations.get(key, "")


class LiveObject(NamedTuple):
    kind: Kind
    metadata: MarkedMetadata
    body: dict[str, Any]  # All of it, secrets included.

    def at(self, *path: str) -> Any:
        """None where it has no such field."""
        node: Any = self.body
        for key in path:
            node = node.get(key) if isinstance(node, dict) else None
        return node


class WorkloadNames(NamedTuple):
    """What the database has of a workload's names."""

    uid: str
    name: str
    job_group: str
    job_kind: str
    job_name: str
    member_of: str


class WorkloadObjectRef(NamedTuple):
    """An object that is part of a workload."""

    kind: Kind
    name: str
    uid: str = ""  # Where it is known.


class PodSearch(NamedTuple):
    labels: str = ""
    name: str = ""
    keeps: Callable[[MarkedMetadata], bool] = lambda _: True


class NoWorkloadReason(NamedTuple):
    """Why a job has no workload."""

    label: str
    text: str
    remedy: str


Answers = Mapping[Selection, Sequence[LiveObject] | None]  # None where the cluster did not tell.


class JobKind(NamedTuple):
    kind: Kind
    pod_label: str = ""  # Its pods have its name there.
    # What follows its name and a dash in the names of what is made for it. The group `set`, if
    # it matches, is the name of one of its pod sets.
    suffix: str = ""


class Lookups(Protocol):
    job_kinds: Sequence[JobKind]  # Those that it queues. A name is tried on them in this order.
    asked_kinds: Mapping[Kind, str]  # What `questions` reads and no poll does, and what for.
    own_annotations: tuple[str, ...]  # The prefixes of those that hold no secret.
    states_with_pods: tuple[str, ...]  # A workload in one of these states should have pods.

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        """Return the name of the object that stands in the queue, or "" if there is none now."""

    def subjects(self, workload: WorkloadNames) -> list[WorkloadObjectRef]:
        """The first is the object whose UID the workload has."""

    def pod_searches(self, workload: WorkloadNames) -> list[PodSearch]:
        """Together they find its pods."""

    def tidy(self, message: str) -> str:
        """An event's message, less what is of no use to people."""

    def without_others(self, message: str) -> str:
        """Less what the scheduler says there of other workloads."""

    def is_addressed(self, job: LiveObject) -> bool:
        """Whether its author meant it for this scheduler."""

    def workload_name(self, job: LiveObject) -> str:
        """Of the workload that it says it belongs to, if it does."""

    def questions(self, job: LiveObject) -> list[Selection]:
        """What `why_none` needs to have read."""

    def why_none(
        self, job: LiveObject, answers: Answers, queues: Sequence[str]
    ) -> list[NoWorkloadReason]:
        """At least one. `queues` are the local queues of its namespace."""


def by_label(key: str, value: str) -> list[PodSearch]:
    """The API server refuses a value that no label could have."""
    return [PodSearch(f"{key}={value}")] if len(value) <= _MAX_LABEL else []


def _kind(group: str, name: str, *versions: str) -> Kind:
    return Kind(group, name, f"{name.lower()}s", versions, namespaced=True)


# Its pods have `batch.kubernetes.io/job-name` too, but only from Kubernetes 1.27.
JOB = JobKind(BATCH_JOB, "job-name", rf"(\d+-)?{RANDOM}")
BARE_POD = JobKind(POD)
RAY_JOB = JobKind(
    _kind("ray.io", "RayJob", "v1"), suffix=f"{_RAY_JOBS_CLUSTER}(-({_OF_RAY_CLUSTER}))?"
)
STATEFUL_SET = JobKind(_kind("apps", "StatefulSet", "v1"), suffix=r"\d+")
LEADER_WORKER_SET = JobKind(
    _kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "v1"), suffix=r"\d+(-\d+)?"
)
COMMON_KINDS = (
    JOB,
    BARE_POD,
    JobKind(_kind("jobset.x-k8s.io", "JobSet", "v1alpha2"), _JOB_SET_NAME, _OF_JOB_SET),
    RAY_JOB,
    JobKind(_kind("ray.io", "RayCluster", "v1"), _RAY_CLUSTER_NAME, _OF_RAY_CLUSTER),
    *(
        JobKind(_kind("kubeflow.org", name, "v1"), _KUBEFLOW_NAME, _OF_KUBEFLOW)
        for name in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
    ),
    JobKind(_kind("kubeflow.org", "MPIJob", "v2beta1", "v1"), _KUBEFLOW_NAME, _OF_MPI),
    JobKind(_kind("trainer.kubeflow.org", "TrainJob", "v1alpha1"), _JOB_SET_NAME, _OF_JOB_SET),
    JobKind(
        _kind("workload.codeflare.dev", "AppWrapper", "v1beta2"),
        "workload.codeflare.dev/appwrapper",
    ),
    JobKind(
        _kind("sparkoperator.k8s.io", "SparkApplication", "v1beta2"),
        "sparkoperator.k8s.io/app-name",
        "driver",
    ),
    STATEFUL_SET,
    LEADER_WORKER_SET,
)


def kind_among(kinds: Iterable[JobKind], group: str, name: str) -> JobKind | None:
    return next(
        (each for each in kinds if (each.kind.group, each.kind.name) == (group, name)), None
    )


def job_subject(kinds: Iterable[JobKind], workload: WorkloadNames) -> list[WorkloadObjectRef]:
    known = kind_among(kinds, workload.job_group, workload.job_kind)
    return [WorkloadObjectRef(known.kind, workload.job_name)] if known else []


def searches_by_job(job: JobKind | None, name: str) -> list[PodSearch]:
    """Empty where the job's name does not lead to its pods."""
    if job == BARE_POD:
        return [PodSearch(name=name)]
    if job == RAY_JOB:  # It runs on a RayCluster, and a Job of its own name submits it there.
        cluster = re.compile(f"{re.escape(name)}-{_RAY_JOBS_CLUSTER}")
        on_cluster = PodSearch(
            _RAY_CLUSTER_NAME,
            keeps=lambda pod: bool(cluster.fullmatch(pod.mark(_RAY_CLUSTER_NAME))),
        )
        return [on_cluster, *by_label(JOB.pod_label, name)]
    return by_label(job.pod_label, name) if job and job.pod_label else []


def pod_templates(job: LiveObject) -> list[dict[str, Any]]:
    """Wherever its kind keeps them. A pod is its own."""
    return list(_templates(job.body, _DEEPEST_TEMPLATE))


def pod_settings(job: LiveObject, field: str) -> list[str]:
    """The values that its pod specs give that field, each once."""
    values = (template["spec"].get(field) for template in pod_templates(job))
    return list(dict.fromkeys(value for value in values if value and isinstance(value, str)))


def has_ended(job: LiveObject) -> bool:
    conditions = job.at("status", "conditions")
    return (
        job.at("status", "phase") in ("Succeeded", "Failed")
        or job.at("status", "jobDeploymentStatus") in ("Complete", "Failed")
        or any(
            each.get("type") in ("Complete", "Completed", "Succeeded", "Failed")
            and each.get("status") == "True"
            for each in (conditions if isinstance(conditions, list) else ())
            if isinstance(each, dict)
        )
    )


def is_suspended(job: LiveObject) -> bool:
    return job.at("spec", "suspend") is True or job.at("spec", "runPolicy", "suspend") is True


def _templates(node: Any, depth: int) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and isinstance(node.get("spec"), dict):
        if "containers" in node["spec"]:
            yield node
            return
        node = node["spec"]
    if depth and isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _templates(child, depth - 1)
