"""Tells which workload a pod belongs to, by keys that the pod and the workload both have."""

from collections.abc import Iterator

from msgspec import field

from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import OwnedMetadata, Wire

# A scheduler that queues the pods of these marks the pods themselves.
_UNQUEUED_OWNERS = ("DaemonSet", "ReplicaSet", "StatefulSet", "Node")


class _PodLabels(Wire, frozen=True):
    is_managed: Name = field(default="", name="kueue.x-k8s.io/managed")
    group: Name = field(default="", name="kueue.x-k8s.io/pod-group-name")
    pod_set: Name = field(default="", name="kueue.x-k8s.io/podset")
    task: Name = field(default="", name="volcano.sh/task-spec")


class _PodAnnotations(Wire, frozen=True):
    workload: Name = field(default="", name="kueue.x-k8s.io/workload")
    pod_group: Name = field(default="", name="scheduling.k8s.io/group-name")


class PodMetadata(OwnedMetadata, frozen=True):
    labels: _PodLabels | None = None
    annotations: _PodAnnotations | None = None

    @property
    def pod_set(self) -> str:
        return (self.labels.pod_set or self.labels.task) if self.labels else ""


def workload_key(scheduler: str, name: str) -> str:
    return f"{scheduler}/{name}"


def job_key(group: str, kind: str, name: str) -> str:
    return f"{group}/{kind}/{name}"


def name_in(key: str) -> str:
    return key.rpartition("/")[2]


def owners_of(pod: PodMetadata) -> str:
    """Return the keys of what may be the pod's workload, the surest first, between spaces."""
    return " ".join(_owner_keys(pod))


def _owner_keys(pod: PodMetadata) -> Iterator[str]:
    labels, annotations = pod.labels or _PodLabels(), pod.annotations or _PodAnnotations()
    for name in filter(None, [annotations.workload, labels.group]):
        yield workload_key("kueue", name)
    if labels.is_managed:
        yield job_key("", "Pod", pod.name)
    for owner in pod.owner_references:
        if owner.controller and owner.kind not in _UNQUEUED_OWNERS:
            yield job_key(owner.group, owner.kind, owner.name)
    if annotations.pod_group:
        yield workload_key("volcano", annotations.pod_group)
