"""Tells which workload a pod belongs to, by keys that the pod and the workload both have.

Only some releases and settings of Kueue name the Workload on its pods. Otherwise the pod's
controller leads to the job, or a label does where another object stands between the two. For a
kind of job whose labels we do not know, the last resort is the name of that other object."""

import re
from collections.abc import Iterator, Mapping

from msgspec import field

from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import OwnedMetadata, OwnerReference, Wire

_KUEUE, _VOLCANO = "kueue", "volcano"
_VCJOB = "batch.volcano.sh", "Job"
_KUBEFLOW_KINDS = "MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"
# Each of these labels has the name of a job, which is of one of the kinds beside it.
_JOB_LABELS = {
    "batch.kubernetes.io/job-name": [("batch", "Job")],
    "job-name": [("batch", "Job")],
    "jobset.sigs.k8s.io/jobset-name": [
        ("jobset.x-k8s.io", "JobSet"),
        ("trainer.kubeflow.org", "TrainJob"),
    ],
    "training.kubeflow.org/job-name": [("kubeflow.org", kind) for kind in _KUBEFLOW_KINDS],
    "ray.io/cluster": [("ray.io", "RayCluster")],
    "sparkoperator.k8s.io/app-name": [("sparkoperator.k8s.io", "SparkApplication")],
    "workload.codeflare.dev/appwrapper": [("workload.codeflare.dev", "AppWrapper")],
    "volcano.sh/job-name": [_VCJOB],
}
_KNOWN_GROUPS = {"", "apps", *(group for kinds in _JOB_LABELS.values() for group, _ in kinds)}
# A scheduler that queues the pods of these marks the pods themselves.
_UNQUEUED_OWNERS = ("DaemonSet", "ReplicaSet", "StatefulSet", "Node", "Pod")
# KubeRay names the cluster of a RayJob or a RayService after it, with a random ending.
_RAY_CLUSTER_NAME = re.compile(r"(.+?)(-raycluster)?-[bcdfghjklmnpqrstvwxz2456789]{5}")
_UID_AT_END = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_POD_GROUP, _PREBUILT = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/prebuilt-workload-name"
_POD_SET = "kueue.x-k8s.io/podset"
_STARTED_BY_KUEUE = _POD_SET, "kueue.x-k8s.io/local-queue-name"
_ANCESTOR = "ancestor"  # This begins the key of a job whose pods' controllers are named after it.
_MAX_NAME_ENDINGS = 4  # An operator adds no more words than this to its job's name.
_PREEMPTABLE = "volcano.sh/preemptable"
_TRUE_IN_GO = ("1", "t", "T", "true", "True", "TRUE")


class PodAnnotations(Wire, frozen=True):
    """Names the annotations of a pod that are decoded, apart from those of its submitter."""

    workload: Name = field(default="", name="kueue.x-k8s.io/workload")
    kueue_group: Name = field(default="", name=_POD_GROUP)
    prebuilt_workload: Name = field(default="", name=_PREBUILT)
    pod_group: Name = field(default="", name="scheduling.k8s.io/group-name")
    volcano_group: Name = field(default="", name="scheduling.volcano.sh/group-name")
    task: Name = field(default="", name="volcano.sh/task-spec")
    preemptable: str | None = field(default=None, name=_PREEMPTABLE)


class PodMetadata(OwnedMetadata, frozen=True):
    labels: dict[str, str] | None = None
    annotations: PodAnnotations | None = None
    deletion_grace_period_seconds: int | None = None

    @property
    def pod_set(self) -> str:
        labels, annotations = self.labels or {}, self.annotations or PodAnnotations()
        name = labels.get(_POD_SET) or labels.get("volcano.sh/task-spec")
        return name if name and name.isprintable() else annotations.task

    @property
    def is_preemptable(self) -> bool:
        """Tell whether Volcano may evict the pod. An annotation goes before a label."""
        setting = self.annotations.preemptable if self.annotations else None
        if setting is None:
            setting = (self.labels or {}).get(_PREEMPTABLE, "true")
        return setting in _TRUE_IN_GO


def keys_of_workload(
    scheduler: str, uid: str, name: str, job_group: str, job_kind: str, job_name: str
) -> list[str]:
    if (job_group, job_kind) == _VCJOB:
        name = f"{name}-{uid}"  # The workload has the vcjob's name, and this is its PodGroup's.
    keys = [f"{scheduler}/{name}", f"{job_group}/{job_kind}/{job_name}"]
    if scheduler == _KUEUE and job_group not in _KNOWN_GROUPS:
        keys.append(f"{_ANCESTOR}/{job_name}")
    return keys


def names_in(key: str) -> set[str]:
    """Return the names that a workload with this key, or its job, can have."""
    name = key.rpartition("/")[2]
    return {name, _UID_AT_END.sub("", name)}


def owners_of(pod: PodMetadata, scheduler_name: str) -> str:
    """Return the keys of what may be the pod's workload, the surest first, between spaces."""
    keys = dict.fromkeys(_owner_keys(pod, scheduler_name))
    return " ".join(key for key in keys if key.isprintable() and " " not in key)


def _owner_keys(pod: PodMetadata, scheduler_name: str) -> Iterator[str]:
    labels, annotations = pod.labels or {}, pod.annotations or PodAnnotations()
    controller = next((owner for owner in pod.owner_references if owner.controller), None)
    prebuilt = annotations.prebuilt_workload or labels.get(_PREBUILT)
    named = annotations.workload, prebuilt, annotations.kueue_group or labels.get(_POD_GROUP)
    yield from (f"{_KUEUE}/{name}" for name in named if name)
    if group := annotations.pod_group or annotations.volcano_group:
        yield f"{_VOLCANO}/{group}"
    elif scheduler_name not in ("", "default-scheduler"):
        # Volcano's controller makes a PodGroup of this name, and only then annotates the pod.
        yield f"{_VOLCANO}/podgroup-{(controller or pod).uid}"
    is_marked = "kueue.x-k8s.io/managed" in labels or "kueue.x-k8s.io/queue-name" in labels
    if is_marked or not controller:
        yield f"/Pod/{pod.name}"
    if controller and (is_marked or controller.kind not in _UNQUEUED_OWNERS):
        yield from _job_keys(controller.group, controller.kind, controller.name)
    yield from _labelled_job_keys(labels, controller)
    if controller and not any(named) and any(label in labels for label in _STARTED_BY_KUEUE):
        yield from _ancestor_keys(controller.name)


def _ancestor_keys(controller: str) -> Iterator[str]:
    """Yield the keys of the jobs after which a controller may be named, the longest name first."""
    for endings in range(_MAX_NAME_ENDINGS + 1):
        yield f"{_ANCESTOR}/{controller.rsplit('-', endings)[0]}"


def _labelled_job_keys(
    labels: Mapping[str, str], controller: OwnerReference | None
) -> Iterator[str]:
    for label, kinds in _JOB_LABELS.items():
        if label in labels and not (controller and (controller.group, controller.kind) in kinds):
            for group, kind in kinds:
                yield from _job_keys(group, kind, labels[label])


def _job_keys(group: str, kind: str, name: str) -> Iterator[str]:
    """Yield the key of an object, and those of the jobs that KubeRay may have made it for."""
    yield f"{group}/{kind}/{name}"
    if (group, kind) == ("batch", "Job"):
        yield f"ray.io/RayJob/{name}"  # A Job of its own name submits it to its cluster.
    elif kind == "RayCluster" and (match := _RAY_CLUSTER_NAME.fullmatch(name)):
        yield from (f"ray.io/{parent}/{match[1]}" for parent in ("RayJob", "RayService"))
