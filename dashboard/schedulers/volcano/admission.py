"""Decides whether one job can start. Causes, the fit check and the simulation all ask here."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from dashboard.domain.queues import QueueKey
from dashboard.schedulers.volcano.model import JobInfo, TaskInfo
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.preemption import PreemptAction, ReclaimAction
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
        return self.needed > self.available


class AdmissionAttempt(NamedTuple):
    """Tells where a job's pods would go and whom they would evict, or what stops the job."""

    is_refused: bool = False
    failed_checks: Sequence[ResourceCheck] = ()
    hint: str = ""  # What allocate would write in the PodGroup's message.
    assignment: Mapping[TaskInfo, int] = {}  # The node of each pod.
    victims: Sequence[TaskInfo] = ()
    lacking_resource: str = ""  # What the nodes lack, if they were tried.


def enqueue_checks(snapshot: Snapshot, job: JobInfo) -> Iterator[ResourceCheck]:
    """Yield what a Pending job must pass: the real capabilities, and the overcommit plugin."""
    requests = dict(job.gang.min_resources or ())
    if snapshot.checks_every_resource and job.gang.min_resources is not None:
        requests |= {resource: 0 for resource in snapshot.total if resource not in requests}
    for resource, needed in requests.items():
        for queue in reversed(job.queue.path) if snapshot.enqueue_heeds_caps else ():
            if (capability := queue.real_capability[resource]) < inf:
                used, inqueue = queue.inelastic[resource], queue.inqueue[resource]
                yield ResourceCheck(resource, needed, capability, used, inqueue, queue.key)
        if snapshot.overcommit_factor and (total := snapshot.total[resource]) < inf:
            used, inqueue = snapshot.used[resource], snapshot.inqueue[resource]
            yield ResourceCheck(resource, needed, total * snapshot.overcommit_factor, used, inqueue)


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

    def __init__(self, snapshot: Snapshot, *, whole_gangs: bool = False) -> None:
        """With `whole_gangs`, allocate tries a job's whole minimum even without the gang plugin."""
        self._snapshot, self._whole_gangs = snapshot, whole_gangs or snapshot.has_gang_plugin
        # A pod that has got or lost its node in this cycle can neither be evicted nor evict.
        self._moved: set[TaskInfo] = set()
        self._next_task: dict[JobInfo, int] = {}  # Allocate tries each pod only once in a cycle.
        self._evicting_actions: dict[str, PreemptAction | ReclaimAction] = {}
        snapshot.nodes.idle_before_evictions.clear()

    def try_admit(self, job: JobInfo, action: str, *, sums_only: bool = False) -> AdmissionAttempt:
        """Tell what an action, such as enqueue, would do for the job, and change nothing.

        With `sums_only`, no pod is placed, no victim is sought, and all failed checks are given."""
        snapshot, gang = self._snapshot, job.gang
        if action == "backfill":  # It asks no queue.
            return AdmissionAttempt(is_refused=not gang.can_backfill)
        if action == "enqueue" and action not in snapshot.actions:
            return AdmissionAttempt()  # Without that action, every job is Inqueue at once.
        if action == "enqueue":
            failures = (check for check in enqueue_checks(snapshot, job) if check.fails)
            failed = list(islice(failures, None if sums_only else 1))
            is_admitted = gang.min_resources is None or job.queue.admits(gang.min_resources)
            return AdmissionAttempt(bool(failed) or not is_admitted, failed)
        # The snapshot keeps only MAX_PODS pods of a job, so a larger gang is checked by its sums.
        if sums_only or (gang.min_available >= MAX_PODS and not job.placed):
            failed = [check for check in allocate_checks(snapshot, job) if check.fails]
            if not job.queue.can_allocate(gang.minimum):
                return AdmissionAttempt(True, failed, MessageHint.NOT_TRIED)
            if failed or sums_only:
                return AdmissionAttempt(bool(failed), failed, MessageHint.NODES_FULL)
        if action == "allocate":
            return self._allocate(job)
        if action not in self._evicting_actions:
            action_class = PreemptAction if action == "preempt" else ReclaimAction
            self._evicting_actions[action] = action_class(snapshot, self._moved)
        assignment, victims = self._evicting_actions[action].find_victims(job)
        return AdmissionAttempt(not assignment, assignment=assignment, victims=victims)

    def admitted_by(self, action: str) -> Iterator[tuple[JobInfo, AdmissionAttempt]]:
        """Try the jobs that wait for the action, queue by queue, and yield those that it admits."""
        queues = [queue for queue in self._snapshot.queues.values() if queue.waiting.get(action)]
        for queue in sorted(queues, key=self._snapshot.queue_order):
            for job in queue.waiting[action].in_order():
                if not (attempt := self.try_admit(job, action)).is_refused:
                    yield job, attempt

    def commit(self, attempt: AdmissionAttempt) -> None:
        """Evict the victims, whose jobs sit out this cycle, and put the pods on their nodes."""
        cleared_nodes = set()
        for victim in attempt.victims:
            cleared_nodes.add(self._snapshot.unassign(victim))
            victim.job.nominated.pop(victim.number, None)
            if traits := victim.job.pods.get(victim.number):  # A new pod replaces it.
                victim.job.pods[victim.number] = traits._replace(created=inf, is_starting=False)
            self._snapshot.update_share(victim.job.queue)
            for waiting in victim.job.queue.waiting.values():
                waiting.discard(victim.job)
        for task, node in attempt.assignment.items():
            self._snapshot.assign(task, node)
            self._next_task[task.job] = task.number + 1
            if node in cleared_nodes:
                task.job.nominated[task.number] = node
        self._moved.update(attempt.victims, attempt.assignment)

    def _allocate(self, job: JobInfo) -> AdmissionAttempt:
        """Find nodes for enough pods to make the job ready, or for one more pod of a ready job.

        Only the gang plugin makes pods wait for each other. Without it, one pod is enough."""
        snapshot, queue, tasks = self._snapshot, job.queue, job.gang.tasks
        if queue.paused_resources and not job.gang.knows_requests:
            return AdmissionAttempt(True, hint=MessageHint.NOT_TRIED)
        assignment, refused, lacking_resource, is_enough = {}, set(), "", False
        for number in range(self._next_task.get(job, 0), len(tasks)):
            if number in job.placed or (spec := tasks[number]) in refused:
                continue
            if not queue.can_allocate(spec.requests):
                refused.add(spec)
            elif (node := snapshot.find_node(spec, job.nominated.get(number))) is None:
                refused.add(spec)
                lacking_resource = snapshot.nodes.scarcest_resource(spec)
            else:
                assignment[task := TaskInfo(job, number)] = node
                snapshot.assign(task, node)
                if is_enough := job.is_ready or not self._whole_gangs:
                    break
        for task in assignment:  # This was only a trial. `commit` assigns the pods for good.
            snapshot.unassign(task)
        if is_enough or (job.is_ready and not refused):
            return AdmissionAttempt(assignment=assignment)
        if not lacking_resource:
            return AdmissionAttempt(True, hint=MessageHint.NOT_TRIED)
        hint = MessageHint.PARTLY_PLACED if assignment else MessageHint.NODES_FULL
        return AdmissionAttempt(True, hint=hint, lacking_resource=lacking_resource)
