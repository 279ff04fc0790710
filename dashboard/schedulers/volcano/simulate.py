"""Runs Volcano's scheduling cycles on a snapshot, for previews, the fit check and the demo."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from msgspec import structs

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.quantity import ZERO, add_into, add_up, pluralize
from dashboard.domain.queues import Allocation, QueueKey, QueueRecord
from dashboard.domain.workloads import QUEUED_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.simulation import SimulatedScheduler, Transition
from dashboard.schedulers.volcano import placement
from dashboard.schedulers.volcano.admission import AdmissionAttempt, Session, allocate_checks
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.hierarchy_check import certain_stall, possible_stall
from dashboard.schedulers.volcano.kinds import SHUT_STATES
from dashboard.schedulers.volcano.model import GangSpec, JobInfo, TaskInfo
from dashboard.schedulers.volcano.nodes import EmptyNodes, NodePool
from dashboard.schedulers.volcano.placement import load_jobs
from dashboard.schedulers.volcano.preemption import EVICTING_ACTIONS
from dashboard.schedulers.volcano.quota import assess, hierarchy_of
from dashboard.schedulers.volcano.snapshot import MAX_SEARCHES, Snapshot, likely_policy

_MAX_CYCLES = 12  # In one call of `schedule`.
_MODELLED = {
    *("enqueue", "allocate", "backfill", "preempt", "reclaim"),
    *("priority", "gang", "conformance", "overcommit", "drf", "predicates"),
    *("proportion", "capacity", "nodeorder", "binpack"),
}
_ANY_TIME = datetime.fromtimestamp(0, UTC)  # No time passes in a preview.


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


class _PreviewRun(NamedTuple):
    """Tells what comes of a change under one guess at the pods' nodes. Jobs go by their uid."""

    snapshot: Snapshot  # As it is afterwards.
    starts: list[str]
    evicts: list[str]
    earlier_tasks: Mapping[str, tuple[int, ...]]  # What each job that has moved had placed before.
    is_cut_short: bool

    @property
    def effects(self) -> set[tuple[str, str]]:
        """How far each job that starts gets, and which jobs are evicted."""
        reached = {(uid, self.snapshot.jobs[uid].state) for uid in self.starts}
        return reached | {(uid, "evicted") for uid in self.evicts}


def simulate(
    cluster_state: ClusterState, workloads: Sequence[WorkloadInfo], change: ProposedChange
) -> Forecast:
    changed = replace(cluster_state, queues={**cluster_state.queues, **change.queues})
    stranded = _stranded(cluster_state, changed, workloads) if change.queues else []
    hierarchy = hierarchy_of(cluster_state.queues)
    is_tree = likely_policy(cluster_state) == Policy.CAPACITY_TREE
    if is_tree and (stall := certain_stall(changed, hierarchy)):
        return Forecast(assess(changed), [], [], stranded=stranded, caveats=[stall.text])

    was_stalled = is_tree and bool(certain_stall(cluster_state, hierarchy))
    guesses = placement.likely_placements(cluster_state, workloads, is_stalled=was_stalled)
    runs = [_run(cluster_state, guess.snapshot, change) for guess in guesses]
    # The most typical run is the one that shares the most with a majority of the runs.
    votes = Counter(effect for run in runs for effect in run.effects)
    typical = max(runs, key=lambda run: sum(2 * votes[key] - len(runs) for key in run.effects))
    held_back = set.intersection(*(guess.held_back for guess in guesses))
    caveats = list(_caveats(cluster_state, workloads, change, typical, held_back))
    if any(count < len(runs) for count in votes.values()):
        caveats.append(placement.GUESSES_DIFFER)
    if stall := possible_stall(changed):
        caveats.append(stall.text)
    elif possible_stall(cluster_state):
        caveats.append("If a quota has stalled Volcano, this repairs it, and more may start.")
    after = replace(
        changed,
        queues=_with_new_allocations(changed.queues, typical),
        workloads=_with_new_states(cluster_state.workloads, workloads, typical),
    )
    return Forecast(
        assess(after),
        typical.starts,
        typical.evicts,
        stranded=stranded,
        caveats=caveats,
        is_cut_short=typical.is_cut_short,
    )


def _run(cluster_state: ClusterState, snapshot: Snapshot, change: ProposedChange) -> _PreviewRun:
    jobs = snapshot.jobs
    states = {uid: job.state for uid, job in jobs.items()}
    tasks = {uid: tuple(job.placed) for uid, job in jobs.items() if job.placed}
    scheduler = SimulatedVolcano(cluster_state, snapshot)
    scheduler.apply(change)
    transitions = scheduler.schedule(_ANY_TIME)
    moved = dict.fromkeys(step.uid for step in transitions if step.state != states[step.uid])
    evicted = dict.fromkeys(step.uid for step in transitions if step.eviction_reason)
    starts = [
        uid
        for uid in moved
        if states[uid] != WorkloadState.ADMITTED
        and jobs[uid].state not in (states[uid], WorkloadState.PENDING)
    ]
    evicts = [uid for uid in evicted if states[uid] == WorkloadState.ADMITTED]
    earlier_tasks = {step.uid: tasks.get(step.uid, ()) for step in transitions}
    return _PreviewRun(snapshot, starts, evicts, earlier_tasks, scheduler.is_cut_short)


def _with_new_allocations(
    queues: Mapping[QueueKey, QueueRecord], run: _PreviewRun
) -> dict[QueueKey, QueueRecord]:
    gains: defaultdict[QueueKey, dict[str, Decimal]] = defaultdict(dict)
    for uid, earlier_tasks in run.earlier_tasks.items():
        job = run.snapshot.jobs[uid]
        gain = gains[job.queue.key]
        for sign, tasks in (1, tuple(job.placed)), (-1, earlier_tasks):
            for held in held_by(job.gang, tasks):
                gain[held.resource] = gain.get(held.resource, ZERO) + held.amount * sign
    hierarchy, updated = run.snapshot.hierarchy, dict(queues)
    for key in reversed(hierarchy.top_down):
        queue, amounts = queues[key], gains[key]
        if parent := hierarchy.parent.get(key):
            add_into(gains[parent], amounts)
        if amounts and queue.reported.allocated is not None:
            add_into(amounts, {held.resource: held.amount for held in queue.reported.allocated})
            allocated = (
                Allocation(None, name, max(ZERO, amounts[name])) for name in sorted(amounts)
            )
            reported = structs.replace(queue.reported, allocated=tuple(allocated))
            updated[key] = structs.replace(queue, reported=reported)
    return updated


def _with_new_states(
    groups: Sequence[WorkloadGroup], workloads: Sequence[WorkloadInfo], run: _PreviewRun
) -> list[WorkloadGroup]:
    moves = Counter(
        (id(workload.group), run.snapshot.jobs[workload.uid].state)
        for workload in workloads
        if workload.uid in run.earlier_tasks
    )
    old_groups, new_groups = {id(group): group for group in groups}, []
    for (key, state), count in moves.items():
        group = old_groups[key]
        old_groups[key] = structs.replace(group, size=group.size - count)
        new_groups.append(structs.replace(group, state=state, size=count))
    return [group for group in (*old_groups.values(), *new_groups) if group.size]


def _stranded(
    before: ClusterState, after: ClusterState, workloads: Sequence[WorkloadInfo]
) -> list[str]:
    """Return the waiting jobs that the change leaves too big for their queue, even if resumed."""
    old, new = (Snapshot(replace(state, workloads=())) for state in (before, after))
    empty_nodes = EmptyNodes(before)

    def is_too_big(snapshot: Snapshot, group: WorkloadGroup) -> bool:
        checks = allocate_checks(snapshot, snapshot.job_like(group))
        return any(check.needed > check.maximum for check in checks)

    lost = {
        id(group)
        for group in before.workloads
        if group.state in QUEUED_STATES
        and group.cluster_queue in old.queues
        and is_too_big(new, group)
        and not is_too_big(old, group)
        and not empty_nodes.obstacle(group)
    }
    return [workload.uid for workload in workloads if id(workload.group) in lost]


def _caveats(
    cluster_state: ClusterState,
    workloads: Sequence[WorkloadInfo],
    change: ProposedChange,
    run: _PreviewRun,
    held_back: set[str],
) -> Iterator[str]:
    snapshot, setup, before = run.snapshot, cluster_state.setup, cluster_state.queues
    edited = [queue for key, queue in change.queues.items() if key in before]
    reached = {key.name for key in snapshot.hierarchy.below(queue.key for queue in edited)}
    waiting = [
        job
        for workload in workloads
        if workload.group.state != WorkloadState.ADMITTED
        and (workload.group.cluster_queue in reached or workload.uid in change.priorities)
        and (job := snapshot.jobs.get(workload.uid))
    ]
    if inqueue := sum(snapshot.jobs[uid].state == WorkloadState.RESERVED for uid in run.starts):
        yield (
            f"{pluralize(inqueue, 'job')} would only get as far as Inqueue, with quota but no pod "
            "on a node."
        )
    if setup.policy is None:
        assumed = "proportion" if snapshot.policy == Policy.PROPORTION else "capacity"
        yield f"Volcano's plugin is unknown. This assumes {assumed}."
    if "actions" not in setup.tuning:
        yield "Volcano's actions are unknown. This assumes that it neither preempts nor reclaims."
    if snapshot.policy == Policy.NEITHER and edited:
        yield (
            "With neither the proportion nor the capacity plugin, no quota or pause holds a job "
            "back."
        )
    if left_out := sorted({*snapshot.actions, *snapshot.plugins} - _MODELLED - {""}):
        yield f"This leaves out Volcano's {', '.join(left_out)}."
    lacks_node = len(snapshot.nodes.tasks) > 1 and any(job.lacking_resource for job in waiting)
    if setup.capacity is None:
        yield "The nodes cannot be read. This assumes that they have room."
    elif len(run.starts) > inqueue or lacks_node:
        yield placement.NOT_STORED
    if run.evicts:
        yield (
            "Volcano chooses the pods to evict node by node, so it may take others. A job that "
            "loses a pod may restart whole."
        )
    if unexplained := sum(job.uid in held_back for job in waiting):
        yield (
            f"For {pluralize(unexplained, 'job')}, the state does not show the reason for waiting. "
            "This assumes that it lasts."
        )
    if not all(job.gang.knows_requests for job in waiting):
        yield "Some PodGroups do not say what their pods request, so those may not fit."
    if any(queue.is_paused and not before[queue.key].is_paused for queue in edited):
        yield "Pods that request nothing start even in a paused queue."
    is_closing = any(queue.reported.state in SHUT_STATES for queue in edited)
    if is_closing and waiting and snapshot.heeds_closing:
        yield "Before Volcano v1.12, a Closing queue still starts its waiting jobs."
