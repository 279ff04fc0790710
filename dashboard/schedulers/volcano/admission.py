"""Decides whether one job can start. Causes, the fit check and the simulation all ask here."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.volcano.model import JobInfo, TaskInfo
from dashboard.schedulers.volcano.parsing.workloads import MessageHint
from dashboard.schedulers.volcano.preemption import EVICTING_ACTIONS, EvictingAction
from dashboard.schedulers.volcano.snapshot import MAX_PODS, Snapshot


class ResourceCheck(NamedTuple):
    """Compares what a job needs of one resource with a queue's limit, or with the cluster's."""

    resource: str
    needed: float
    maximum: float
    used: float
    inqueue: float = 0  # What is reserved for Inqueue jobs.
    queue: QueueKey | None = None  # None stands for the whole cluster.

    @property
    def available(self) -> float:
        return self.maximum - self.used - self.inqueue

    @property
    def fails(self) -> bool:
        return self.needed > self.maximum - self.used - self.inqueue


class AdmissionAttempt(NamedTuple):
    """Tells where a job's pods would go and whom they would evict, or what stops the job."""

    refused_by: str = ""  # The action that refuses it: enqueue or allocate.
    failed_checks: Sequence[ResourceCheck] = ()
    hint: str = ""  # What allocate would write in the PodGroup's message.
    assignment: Mapping[TaskInfo, int] = {}  # The node of each pod.
    victims: Sequence[TaskInfo] = ()
    lacking_resource: str = ""  # What the nodes lack, if they were tried.


def enqueue_checks(snapshot: Snapshot, job: JobInfo) -> Iterator[ResourceCheck]:
    """Yield what a Pending job must pass: the real capabilities, and the overcommit plugin."""
    overcommit_factor = float(snapshot.configuration["overcommit"] or 0)
    for resource, needed in job.gang.min_resources or ():
        for queue in reversed(job.queue.path):
            if (capability := queue.real_capability[resource]) < inf:
                used, inqueue = queue.inelastic[resource], queue.inqueue[resource]
                yield ResourceCheck(resource, needed, capability, used, inqueue, queue.key)
        if overcommit_factor and (total := snapshot.total[resource]) < inf:
            used, inqueue = snapshot.used[resource], snapshot.inqueue[resource]
            yield ResourceCheck(resource, needed, total * overcommit_factor, used, inqueue)


def allocate_checks(snapshot: Snapshot, job: JobInfo) -> Iterator[ResourceCheck]:
    """Yield what a gang's pods must pass together: the real capabilities, and the nodes' total."""
    for resource, needed in job.gang.minimum:
        total = snapshot.total[resource]
        for queue in reversed(job.queue.path):
            if (capability := queue.real_capability[resource]) not in (inf, total):
                used = queue.allocated[resource]
                yield ResourceCheck(resource, needed, capability, used, queue=queue.key)
        if total < inf:
            yield ResourceCheck(resource, needed, total, snapshot.used[resource])


class Session:
    """Stands for one scheduling cycle on a snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # A pod that has got or lost its node in this cycle can neither be evicted nor evict.
        self._moved: set[TaskInfo] = set()
        self._evicting_actions: dict[str, EvictingAction] = {}

    def try_admit(
        self, job: JobInfo, actions: Sequence[str], tries_nodes: bool = True
    ) -> AdmissionAttempt:
        """Tell what these actions would do for the job. The snapshot is left as it was.

        Without `tries_nodes`, only sums are compared: no pod is placed and no victim is sought."""
        snapshot, gang = self._snapshot, job.gang
        if job.state == WorkloadState.PENDING and "enqueue" in actions:
            failed = [check for check in enqueue_checks(snapshot, job) if check.fails]
            if failed or not (gang.min_resources is None or job.queue.admits(gang.min_resources)):
                return AdmissionAttempt("enqueue", failed)
        if not tries_nodes:
            return self._compare_sums(job) if "allocate" in actions else AdmissionAttempt()
        # Of so large a gang, the snapshot may not have every pod.
        if gang.min_available >= MAX_PODS and (attempt := self._compare_sums(job)).refused_by:
            return attempt
        attempt = AdmissionAttempt()
        for action in actions:
            if action == "allocate":
                if (attempt := self._allocate(job)).assignment:
                    break
            elif action in EVICTING_ACTIONS and gang.knows_requests and not job.is_ready:
                if action not in self._evicting_actions:
                    self._evicting_actions[action] = EVICTING_ACTIONS[action](snapshot, self._moved)
                assignment, victims = self._evicting_actions[action].find_victims(job)
                if assignment:
                    return AdmissionAttempt(assignment=assignment, victims=victims)
        return attempt

    def try_starving_jobs(self, action: str) -> Iterator[tuple[JobInfo, AdmissionAttempt]]:
        """Yield the jobs that lack their minimum, and that preempt or reclaim finds room for."""
        snapshot, refused = self._snapshot, set()
        queues = [queue for queue in snapshot.queues.values() if queue.waiting and queue.is_open]
        for queue in sorted(queues, key=snapshot.queue_order):
            starving = [
                job
                for job in queue.waiting
                if job.state != WorkloadState.PENDING and job.has_pods and not job.is_ready
            ]
            for job in sorted(starving, key=snapshot.job_order):
                if job.may_evict and job.equivalence_key not in refused:
                    if (attempt := self.try_admit(job, [action])).assignment:
                        yield job, attempt
                    else:
                        refused.add(job.equivalence_key)

    def commit(self, attempt: AdmissionAttempt) -> None:
        """Evict the victims, and put the pods on their nodes."""
        for victim in attempt.victims:
            self._snapshot.unassign(victim)
            self._snapshot.update_share(victim.job.queue)
        for task, node in attempt.assignment.items():
            self._snapshot.assign(task, node)
        self._moved.update(attempt.victims, attempt.assignment)

    def _compare_sums(self, job: JobInfo) -> AdmissionAttempt:
        failed = [check for check in allocate_checks(self._snapshot, job) if check.fails]
        if not job.queue.can_allocate(job.gang.minimum):
            return AdmissionAttempt("allocate", failed, MessageHint.NOT_TRIED)
        if failed:
            return AdmissionAttempt("allocate", failed, MessageHint.NODES_FULL)
        return AdmissionAttempt()

    def _allocate(self, job: JobInfo) -> AdmissionAttempt:
        """Find nodes for enough pods to make the job ready, or for one more pod if it is."""
        snapshot, queue = self._snapshot, job.queue
        if queue.paused_resources and not job.gang.knows_requests:
            return AdmissionAttempt("allocate", hint=MessageHint.NOT_TRIED)
        assignment, refused, lacking_resource = {}, set(), ""
        for number, spec in enumerate(job.gang.tasks):
            if number in job.placed or spec in refused:
                continue
            if not queue.can_allocate(spec.requests):
                refused.add(spec)
            elif (node := snapshot.find_node(spec)) is None:
                refused.add(spec)
                lacking_resource = snapshot.nodes.scarcest_resource(spec)
            else:
                assignment[task := TaskInfo(job, number)] = node
                snapshot.assign(task, node)
                if job.is_ready:
                    break
        is_ready = job.is_ready
        for task in assignment:
            snapshot.unassign(task)
        if is_ready and (assignment or not refused):
            return AdmissionAttempt(assignment=assignment)
        if not lacking_resource:
            return AdmissionAttempt("allocate", hint=MessageHint.NOT_TRIED)
        hint = MessageHint.PARTLY_PLACED if assignment else MessageHint.NODES_FULL
        return AdmissionAttempt("allocate", hint=hint, lacking_resource=lacking_resource)
