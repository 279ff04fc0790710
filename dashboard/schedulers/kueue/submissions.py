"""Works out the Workload that Kueue would make of a job that has not been submitted."""

from msgspec.structs import replace

from dashboard.domain.pending_queues import new_workload_key
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import (
    PodSet,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing.workloads import MessageHint
from dashboard.schedulers.kueue.rounding import rounded
from dashboard.schedulers.manifests import JobManifest, PodSetTemplate, Submission

_PREFIX = "kueue.x-k8s.io/"
_TOPOLOGY_REQUESTS = ("required", "preferred", "slice-required")


def queue_named_by(manifest: JobManifest) -> str:
    return (manifest.metadata.labels or {}).get(kinds.QUEUE_LABEL, "")


def read_job(manifest: JobManifest) -> Submission:
    if manifest.group == "batch.volcano.sh":
        raise ValueError("Kueue does not queue Volcano's Jobs. Choose one of Volcano's queues.")
    labels = manifest.metadata.labels or {}
    fewest = str((manifest.metadata.annotations or {}).get(f"{_PREFIX}job-min-parallelism", ""))
    allows_fewer_pods = manifest.group == "batch" and fewest.isdecimal() and len(fewest) < 10
    pod_classes = (pods.template.spec.priority_class_name for pods in manifest.pods)
    return Submission(
        tuple(_pod_set(pods, int(fewest) if allows_fewer_pods else None) for pods in manifest.pods),
        labels.get(kinds.PRIORITY_CLASS_LABEL) or next(filter(None, pod_classes), ""),
    )


def priority_classes(cluster_state: ClusterState) -> dict[str, int]:
    classes = cluster_state.support.get(kinds.PRIORITY_CLASS.name, {})
    return {"": 0} | {name: record.facts["value"] for name, record in classes.items()}


def workload_for(job: Submission, queue: QueueKey, parent: str, priority: int) -> WorkloadGroup:
    resources = WorkloadResources(tuple(map(_rounded, job.pod_sets)))
    route = queue.namespace, queue.name, parent
    status = SchedulingStatus(message_hint=MessageHint.OTHER)
    key = new_workload_key(priority)
    return WorkloadGroup(*route, WorkloadState.PENDING, resources, 1, status, sort_key=key)


def _rounded(pod_set: PodSet) -> PodSet:
    """Round the requests of each pod up as Kueue does. It counts `pods` by itself."""
    requests = {
        name: rounded(name, rounded(name, total / pod_set.count) * pod_set.count)
        for name, total in pod_set.requests.items()
        if pod_set.count and name != "pods"
    }
    return replace(pod_set, requests=requests)


def _pod_set(pods: PodSetTemplate, min_count: int | None) -> PodSet:
    annotations = pods.annotations
    levels = (annotations.get(f"{_PREFIX}podset-{kind}-topology") for kind in _TOPOLOGY_REQUESTS)
    any_level = "" if f"{_PREFIX}podset-unconstrained-topology" in annotations else None
    topology = next((str(level) for level in levels if level), any_level)
    group = str(annotations.get(f"{_PREFIX}podset-group-name", ""))
    return replace(pods.pod_set, min_count=min_count, topology=topology, group=group)
