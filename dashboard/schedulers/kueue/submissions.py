"""What Kueue would make of a job that has not been submitted."""

from msgspec.structs import replace

from dashboard.domain.pending_queues import newcomers_key
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import (
    PodSet,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds, label_keys
from dashboard.schedulers.kueue.parsing.conditions import MessageHint
from dashboard.schedulers.kueue.rounding import counted
from dashboard.schedulers.manifests import JobManifest, PodGroupTemplate, Submission

_PREFIX = "kueue.x-k8s.io/"
_LEVELS = ("required", "preferred", "slice-required")


def queue_named_by(manifest: JobManifest) -> str:
    return (manifest.metadata.labels or {}).get(label_keys.QUEUE, "")


def read_job(manifest: JobManifest) -> Submission:
    if manifest.group == "batch.volcano.sh":
        raise ValueError("Kueue does not queue Volcano's Jobs. Choose one of Volcano's queues.")
    labels = manifest.metadata.labels or {}
    fewest = str((manifest.metadata.annotations or {}).get(f"{_PREFIX}job-min-parallelism", ""))
    is_elastic = manifest.group == "batch" and fewest.isdecimal() and len(fewest) < 10
    of_pods = (each.template.spec.priority_class_name for each in manifest.pods)
    return Submission(
        tuple(_pod_set(each, int(fewest) if is_elastic else None) for each in manifest.pods),
        labels.get(label_keys.PRIORITY_CLASS) or next(filter(None, of_pods), ""),
    )


def priority_classes(cluster_state: ClusterState) -> dict[str, int]:
    classes = cluster_state.support.get(kinds.PRIORITY_CLASS.name, {})
    return {"": 0} | {name: each.facts["value"] for name, each in classes.items()}


def workload_for(job: Submission, queue: QueueKey, parent: str, priority: int) -> WorkloadGroup:
    pod_sets = tuple(
        replace(
            each,
            requests={
                name: counted(name, counted(name, total / each.count) * each.count)
                for name, total in each.requests.items()
                if each.count and name != "pods"
            },
        )
        for each in job.pod_sets
    )
    key = newcomers_key(priority)
    return WorkloadGroup(
        queue.namespace,
        queue.name,
        parent,
        WorkloadState.PENDING,
        WorkloadResources(pod_sets),
        1,
        SchedulingStatus(hint=MessageHint.OTHER),
        first=key,
    )


def _pod_set(pods: PodGroupTemplate, min_count: int | None) -> PodSet:
    marks = pods.annotations
    named = (marks.get(f"{_PREFIX}podset-{each}-topology") for each in _LEVELS)
    any_level = "" if f"{_PREFIX}podset-unconstrained-topology" in marks else None
    return replace(
        pods.pod_set,
        min_count=min_count,
        topology=next((str(level) for level in named if level), any_level),
        group=str(marks.get(f"{_PREFIX}podset-group-name", "")),
    )
