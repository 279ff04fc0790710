"""Works out what Volcano would make of a job that has not been submitted."""

from collections.abc import Sequence
from decimal import Decimal

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import new_workload_key
from dashboard.domain.quantity import add_into
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import (
    HOLDING_STATES,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.manifests import JobManifest, Submission
from dashboard.schedulers.volcano import placement
from dashboard.schedulers.volcano.admission import AdmissionAttempt, Session
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import JOB, QUEUE_NAME
from dashboard.schedulers.volcano.model import GangSpec, JobInfo
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE, STAGES, MessageHint
from dashboard.schedulers.volcano.snapshot import MAX_SEARCHES, Snapshot


def queue_named_by(manifest: JobManifest) -> str:
    if manifest.group == JOB.group:
        name = manifest.spec.get("queue") or DEFAULT_QUEUE
    else:
        annotations = {**(manifest.metadata.annotations or {}), **manifest.pods[0].annotations}
        name = annotations.get(QUEUE_NAME, "")
    return ascii(str(name)[:300])[1:-1]


def read_job(manifest: JobManifest) -> Submission:
    pod_sets = tuple(pods.pod_set for pods in manifest.pods)
    if manifest.group != JOB.group:
        # A plain Job gets a PodGroup with a minimum of one pod.
        fewest = 1 if manifest.group == "batch" else None
        return Submission(pod_sets, manifest.pods[0].template.spec.priority_class_name, fewest)
    fewest = manifest.spec.get("minAvailable")
    if not (fewest is None or (type(fewest) is int and fewest >= 0)):
        raise ValueError("`spec.minAvailable` must be a whole number.")
    priority = str(manifest.spec.get("priorityClassName") or "")
    return Submission(pod_sets, priority, fewest, _resources_with_only_a_limit(manifest))


def _resources_with_only_a_limit(manifest: JobManifest) -> frozenset[str]:
    """Return what a vcjob's `minResources` leaves out: there, a limit is not taken as a request."""
    specs = [pods.template.spec for pods in manifest.pods]
    containers = [container for pod in specs for container in pod.init_containers + pod.containers]
    limited = frozenset(name for container in containers for name in container.resources.limits)
    return limited.difference(*(container.resources.requests for container in containers))


def priority_classes(cluster_state: ClusterState) -> dict[str, int]:
    known = cluster_state.setup.priorities
    return {"": known.default} | known.by_class if known else {"": 0}


def workload_for(job: Submission, queue: QueueKey, parent: str, priority: int) -> WorkloadGroup:
    pods = sum(pod_set.count for pod_set in job.pod_sets)
    ignored_resources = min_member = min(pods, job.fewest_pods or pods)
    minimum: dict[str, Decimal] = {}
    for pod_set in job.pod_sets:
        if pod_set.count:
            count = min(ignored_resources, pod_set.count)
            ignored_resources -= count
            requests = pod_set.requests.items()
            add_into(minimum, {name: total * count / pod_set.count for name, total in requests})
    enqueue_minimum = {name: amount for name, amount in minimum.items() if name not in job.unbooked}
    return WorkloadGroup(
        "",
        "",
        queue.name,
        WorkloadState.PENDING,
        WorkloadResources(
            job.pod_sets, knows_held=False, minimum=minimum, enqueue_minimum=enqueue_minimum
        ),
        1,
        SchedulingStatus(hint=MessageHint.UNSUBMITTED, gang=(0, min_member)),
        first=new_workload_key(priority, STAGES[WorkloadState.PENDING]),
    )


class NewJobTrials:
    """Tries a new job on the guesses at the pods' nodes that a preview would make.

    The fit check tries the same job in many queues, so it makes those guesses only once."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._snapshots: list[Snapshot] = []
        # What the nodes say of a gang is the same in every queue that lets it have them.
        self._on_nodes: dict[GangSpec, AdmissionAttempt] = {}

    def try_admit(
        self,
        workload: WorkloadInfo,
        holders: Sequence[WorkloadInfo] | None,
        by_sums: AdmissionAttempt,
    ) -> list[AdmissionAttempt]:
        """Return an attempt for each guess. With `holders` None, no victims are sought.

        `by_sums` is the attempt that has not tried the nodes. The job has passed enqueue in it."""
        evicts = holders is not None and placement.may_evict(self._cluster_state)
        if by_sums.refused_by and not evicts:
            return [by_sums]
        if not self._snapshots:
            holders = self._stand_ins() if holders is None else holders
            pods = workload.group.resources.pods + 1
            guesses = placement.likely_placements(self._cluster_state, holders, pods)
            self._snapshots = [guess.snapshot for guess in guesses]
        attempts = []
        for snapshot in self._snapshots:
            job = snapshot.submit(workload)
            snapshot.searches_left = MAX_SEARCHES
            if evicts:
                snapshot.update_shares()
                attempts.append(Session(snapshot).try_admit(job, snapshot.actions))
            else:
                attempts.append(self._try_without_victims(snapshot, job))
            snapshot.remove_job(job)
        return attempts

    def _try_without_victims(self, snapshot: Snapshot, job: JobInfo) -> AdmissionAttempt:
        if snapshot.policy == Policy.PROPORTION:
            snapshot.update_allocatable(job)
        session = Session(snapshot)
        if (attempt := session.try_admit(job, ["allocate"], tries_nodes=False)).refused_by:
            return attempt
        attempt = self._on_nodes.get(job.gang) or session.try_admit(job, ["allocate"])
        if attempt.hint != MessageHint.NOT_TRIED:
            self._on_nodes[job.gang] = attempt
        return attempt

    def _stand_ins(self) -> list[WorkloadInfo]:
        """Make up a workload for each that holds quota, which is enough to fill the nodes."""
        return [
            WorkloadInfo(f"{index}/{number}", group, "", 0, None, None, None, False)
            for index, group in enumerate(self._cluster_state.workloads)
            if group.state in HOLDING_STATES
            for number in range(group.size)
        ]
