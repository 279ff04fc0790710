"""Runs Volcano's scheduling cycles on a snapshot, for previews, the demo and replays."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.simulation import SimulatedScheduler, Transition
from dashboard.schedulers.volcano.admission import AdmissionAttempt, Session
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.nodes import NodePool
from dashboard.schedulers.volcano.placement import load_jobs
from dashboard.schedulers.volcano.preemption import EVICTING_ACTIONS
from dashboard.schedulers.volcano.scheduling_info import GangSpec, JobInfo, TaskInfo
from dashboard.schedulers.volcano.snapshot import MAX_SEARCHES, Snapshot
from dashboard.schedulers.volcano.stalls import certain_stall

_MAX_CYCLES = 12  # In one call of `schedule`.


def simulated_scheduler(
    cluster_state: ClusterState, workloads: Sequence[WorkloadInfo]
) -> SimulatedScheduler:
    snapshot = Snapshot(cluster_state, NodePool(cluster_state))
    load_jobs(snapshot, cluster_state, workloads)
    return SimulatedVolcano(cluster_state, snapshot)


@lru_cache(maxsize=256)
def held_by(gang: GangSpec, task_numbers: tuple[int, ...]) -> tuple[Allocation, ...]:
    """Return what these pods of a job add to their queue's `status.allocated`."""
    counts = Counter(gang.tasks[number] for number in task_numbers)
    amounts = add_up(
        {resource: amount * count for resource, amount in task.amounts.items()}
        for task, count in counts.items()
    )
    return tuple(Allocation(None, *amount) for amount in sorted(amounts.items()))


class SimulatedVolcano(SimulatedScheduler):
    """Plays Volcano's scheduler, and its job controller as far as that creates pods.

    A cycle takes time for the jobs that wait, but not for those that have all their pods."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot) -> None:
        self._cluster_state, self._snapshot = replace(cluster_state, workloads=()), snapshot
        self._parents = [
            queue for queue in snapshot.queues.values() if snapshot.hierarchy.children[queue.key]
        ]
        self._is_tree_broken: bool | None = None  # It is worked out when it is needed.
        self._has_news = True
        self.is_cut_short = False  # The last `schedule` stopped before Volcano would have.

    def submit(self, workload: WorkloadInfo) -> None:
        if self._snapshot.queue_of(workload.group):
            self._snapshot.submit(workload)
            self._has_news = True

    def remove(self, uid: str) -> None:
        if job := self._snapshot.jobs.get(uid):
            self._snapshot.remove_job(job)
            self._has_news = True

    def apply(self, change: ProposedChange) -> None:
        snapshot, self._has_news = self._snapshot, True
        if change.queues:
            snapshot.set_queues(
                {key: change.queues.get(key, record) for key, record in snapshot.records.items()}
            )
            self._is_tree_broken = None
        for uid in change.priorities.keys() & snapshot.jobs.keys():
            job = snapshot.jobs[uid]
            job.priority = change.priorities[uid]
            if job.lacks_priority_class:  # It now has one that exists.
                job.lacks_priority_class, job.may_create_pods = False, True
                snapshot.set_has_pods(job, job.state == WorkloadState.RESERVED)

    def next_deadline(self) -> None:
        return None

    def schedule(self, now: datetime) -> list[Transition]:
        if not self._has_news or self._is_stalled():
            return []
        self._has_news, self._snapshot.searches_left = False, MAX_SEARCHES
        transitions: list[Transition] = []
        cycles_with_evictions = []
        for _ in range(_MAX_CYCLES):
            cycle = self._run_cycle(now)
            transitions += cycle
            if not cycle:
                self.is_cut_short = self._snapshot.searches_left < 0
                return transitions
            # Volcano can evict the same pods for ever, for a job that then does not get their room.
            if cycle in cycles_with_evictions:
                break
            if any(transition.eviction_reason for transition in cycle):
                cycles_with_evictions.append(cycle)
        self.is_cut_short = True
        return transitions

    def _is_stalled(self) -> bool:
        snapshot = self._snapshot
        if snapshot.policy != Policy.CAPACITY_TREE:
            return False
        if self._is_tree_broken is None:
            cluster_state = replace(self._cluster_state, queues=snapshot.records)
            self._is_tree_broken = bool(certain_stall(cluster_state, snapshot.hierarchy))
        has_job_in_parent = any(parent.pod_groups for parent in self._parents)
        return self._is_tree_broken or (has_job_in_parent and snapshot.setup.policy is not None)

    def _run_cycle(self, now: datetime) -> list[Transition]:
        """Run each configured action once, and then do what the job controller would."""
        snapshot, session = self._snapshot, Session(self._snapshot)
        snapshot.update_shares()
        # Without the enqueue action, every job is Inqueue at once.
        enqueued = [] if "enqueue" in snapshot.actions else list(self._enqueue(session, []))
        changed: list[JobInfo] = []
        pipelined: list[TaskInfo] = []
        evictions: dict[JobInfo, tuple[str, str]] = {}  # The action, and the preemptor's uid.
        for action in snapshot.actions:
            if action == "enqueue":
                enqueued += self._enqueue(session, [action])
            elif action == "allocate":
                changed += self._allocate(session)
            elif action == "backfill":
                changed += self._backfill()
            elif action in EVICTING_ACTIONS:
                for job, attempt in session.try_starving_jobs(action):
                    session.commit(attempt)
                    pipelined += attempt.assignment
                    evictions |= {victim.job: (action, job.uid) for victim in attempt.victims}
        # A pipelined pod's claim lapses with the cycle. Whoever is first in the next gets the room.
        for task in pipelined:
            snapshot.unassign(task)
        for job in enqueued:
            snapshot.set_has_pods(job, job.may_create_pods)
        for job in evictions:
            job.queue.waiting[job] = None
            snapshot.set_state(job, WorkloadState.ADMITTED if job.placed else WorkloadState.PENDING)
            snapshot.set_has_pods(job, bool(job.placed))
        return [
            Transition(
                now,
                job.uid,
                WorkloadState(job.state),
                held_by(job.gang, tuple(job.placed)),
                *evictions.get(job, ("", "")),
                lacking_resource=job.lacking_resource,
            )
            for job in dict.fromkeys((*enqueued, *changed, *evictions))
        ]

    def _enqueue(self, session: Session, actions: list[str]) -> Iterator[JobInfo]:
        """Make Pending jobs Inqueue, and yield them."""
        snapshot = self._snapshot
        queues = [queue for queue in snapshot.queues.values() if queue.waiting]
        for queue in sorted(queues, key=snapshot.queue_order):
            pending = [
                job
                for job in queue.waiting
                if job.state == WorkloadState.PENDING and job.may_enqueue
            ]
            # Usage only grows during this action, so one refusal stands for all such jobs.
            samples = {job.gang: job for job in pending}
            passing = {
                gang for gang in samples if not session.try_admit(samples[gang], actions).refused_by
            }
            for job in sorted(
                (job for job in pending if job.gang in passing), key=snapshot.job_order
            ):
                if job.gang not in passing or session.try_admit(job, actions).refused_by:
                    passing.discard(job.gang)
                else:
                    snapshot.set_state(job, WorkloadState.RESERVED)
                    yield job

    def _allocate(self, session: Session) -> Iterator[JobInfo]:
        """Put pods on nodes, and yield each job that gets some or waits for something else now.

        The queue with the lowest share goes next. A job gets its gang, and then one pod a turn."""
        snapshot = self._snapshot
        queue_heap = []
        for queue in snapshot.queues.values():
            job_heap = []
            for job in [job for job in queue.waiting if job.state != WorkloadState.PENDING]:
                if job.has_pending_pods and job.may_allocate:
                    job_heap.append((snapshot.job_order(job), job.uid, job))
                elif job.state == WorkloadState.ADMITTED and not job.has_pending_pods:
                    del queue.waiting[job]
            if job_heap:
                queue_heap.append((snapshot.queue_order(queue), queue, sorted(job_heap)))
        heapq.heapify(queue_heap)
        refusals: dict[object, AdmissionAttempt] = {}
        while queue_heap:
            _, queue, job_heap = heapq.heappop(queue_heap)
            while job_heap:
                *_, job = heapq.heappop(job_heap)
                key = job.equivalence_key
                attempt = refusals.get(key) or session.try_admit(job, ["allocate"])
                if attempt.assignment:
                    session.commit(attempt)
                    snapshot.set_state(job, WorkloadState.ADMITTED)
                    job.lacking_resource = ""
                    yield job
                    if job.has_pending_pods:
                        heapq.heappush(job_heap, (snapshot.job_order(job), job.uid, job))
                    snapshot.update_share(queue)
                    heapq.heappush(queue_heap, (snapshot.queue_order(queue), queue, job_heap))
                    break
                refusals[key] = attempt
                is_inqueue = job.state == WorkloadState.RESERVED
                if is_inqueue and attempt.lacking_resource != job.lacking_resource:
                    job.lacking_resource = attempt.lacking_resource
                    yield job

    def _backfill(self) -> Iterator[JobInfo]:
        """Start the jobs whose gangs request nothing, whatever their queue allows."""
        for queue in self._snapshot.queues.values():
            for job in queue.waiting:
                is_inqueue = job.state == WorkloadState.RESERVED
                if is_inqueue and not job.gang.min_available and job.has_pods and job.may_allocate:
                    self._snapshot.set_state(job, WorkloadState.ADMITTED)
                    yield job
