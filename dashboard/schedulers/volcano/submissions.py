"""What Volcano would make of a job that has not been submitted."""

from decimal import Decimal

from dashboard.domain.pending_queues import newcomers_key
from dashboard.domain.quantity import add_into
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import (
    SchedulingStatus,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.manifests import JobManifest, Submission
from dashboard.schedulers.volcano.kinds import JOB
from dashboard.schedulers.volcano.label_keys import QUEUE_NAME
from dashboard.schedulers.volcano.parsing.conditions import MessageHint
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE, STAGES


def queue_named_by(manifest: JobManifest) -> str:
    marks = {**(manifest.metadata.annotations or {}), **manifest.pods[0].annotations}
    is_vcjob = manifest.group == JOB.group
    name = manifest.spec.get("queue") or DEFAULT_QUEUE if is_vcjob else marks.get(QUEUE_NAME, "")
    return ascii(str(name)[:300])[1:-1]


def read_job(manifest: JobManifest) -> Submission:
    pod_sets = tuple(each.pod_set for each in manifest.pods)
    if manifest.group != JOB.group:
        # A plain Job gets a PodGroup with a minimum of one pod.
        fewest = 1 if manifest.group == "batch" else None
        return Submission(pod_sets, manifest.pods[0].template.spec.priority_class_name, fewest)
    fewest = manifest.spec.get("minAvailable")
    if not (fewest is None or (type(fewest) is int and fewest >= 0)):
        raise ValueError("`spec.minAvailable` must be a whole number.")
    priority = str(manifest.spec.get("priorityClassName") or "")
    return Submission(pod_sets, priority, fewest, _only_limited(manifest))


def _only_limited(manifest: JobManifest) -> frozenset[str]:
    """A vcjob's `minResources` comes from its templates, where no limit stands in for a request."""
    pods = [each.template.spec for each in manifest.pods]
    given = [each.resources for pod in pods for each in (*pod.init_containers, *pod.containers)]
    requested = {name for each in given for name in each.requests}
    return frozenset(name for each in given for name in each.limits if name not in requested)


def priority_classes(cluster_state: ClusterState) -> dict[str, int]:
    known = cluster_state.setup.priorities
    return {"": known.default} | known.by_class if known else {"": 0}


def workload_for(job: Submission, queue: QueueKey, parent: str, priority: int) -> WorkloadGroup:
    pods = sum(each.count for each in job.pod_sets)
    left = needed = min(pods, job.fewest_pods or pods)
    minimum: dict[str, Decimal] = {}
    for each in filter(lambda each: each.count, job.pod_sets):
        count = min(left, each.count)
        left -= count
        add_into(
            minimum, {name: total * count / each.count for name, total in each.requests.items()}
        )
    booking = {name: amount for name, amount in minimum.items() if name not in job.unbooked}
    return WorkloadGroup(
        "",
        "",
        queue.name,
        WorkloadState.PENDING,
        WorkloadResources(job.pod_sets, knows_held=False, minimum=minimum, booking=booking),
        1,
        SchedulingStatus(hint=MessageHint.UNSUBMITTED, gang=(0, needed)),
        first=newcomers_key(priority, STAGES[WorkloadState.PENDING]),
    )
