"""Runs Volcano's scheduling cycles on a snapshot, for previews, the fit check and the demo."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec import structs

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.nodes import NodeTotals
from dashboard.domain.quantity import ZERO, add_into, add_up, pluralize
from dashboard.domain.queues import Allocation, QueueKey, QueueRecord
from dashboard.domain.stats import QueuePods
from dashboard.domain.workloads import QUEUED_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.simulation import SimulatedScheduler, Transition
from dashboard.schedulers.volcano import placement
from dashboard.schedulers.volcano.admission import AdmissionAttempt, Session, allocate_checks
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.hierarchy_check import certain_stall, possible_stall
from dashboard.schedulers.volcano.kinds import CLOSED_STATES
from dashboard.schedulers.volcano.model import GangSpec, JobInfo, TaskInfo
from dashboard.schedulers.volcano.node_obstacles import NodeObstacles
from dashboard.schedulers.volcano.quota import assess, hierarchy_of
from dashboard.schedulers.volcano.snapshot import MAX_SEARCHES, Snapshot, likely_policy

_Amounts = dict[str, Decimal]
_MAX_CYCLES = 12  # In one call of `schedule`.
_STATE_AFTER = {"enqueue": WorkloadState.RESERVED, "backfill": WorkloadState.ADMITTED}
_MODELLED = {
    *("enqueue", "allocate", "backfill", "preempt", "reclaim", "priority", "gang", "conformance"),
    *("overcommit", "drf", "predicates", "proportion", "capacity", "nodeorder", "binpack"),
}


def simulated_scheduler(state: ClusterState, jobs: Sequence[WorkloadInfo]) -> SimulatedScheduler:
    return SimulatedVolcano(state, placement.loaded_snapshot(state, jobs))


class SimulatedVolcano(SimulatedScheduler):
    """Plays Volcano's scheduler, and its job controller as far as that creates pods."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot) -> None:
        self._cluster_state, self._snapshot = replace(cluster_state, workloads=()), snapshot
        children = snapshot.hierarchy.children
        self._parents = [queue for queue in snapshot.queues.values() if children[queue.key]]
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
        """Put a change's queue specs and priorities into the snapshot, and end stopped jobs."""
        snapshot, self._has_news = self._snapshot, True
        if change.queues:
            old = snapshot.records
            snapshot.set_queues({key: change.queues.get(key, old[key]) for key in old})
            self._is_tree_broken = None
        for uid in change.priorities.keys() & snapshot.jobs.keys():
            job = snapshot.jobs[uid]
            job.priority = change.priorities[uid]
            if job.lacks_priority_class:  # It now has one that exists.
                job.lacks_priority_class, job.may_create_pods = False, True
                snapshot.set_has_pods(job, job.state != WorkloadState.PENDING)
            snapshot.requeue(job)
        for uid in change.stopped:
            if uid in snapshot.jobs:
                snapshot.end_job(snapshot.jobs[uid])

    def schedule(self, now: datetime) -> list[Transition]:
        """Run cycles until no job changes, or up to a limit, and return the jobs' transitions."""
        if not self._has_news or self._is_stalled():
            return []
        self._has_news, self._snapshot.searches_left = False, MAX_SEARCHES
        cycles: list[list[Transition]] = []
        while len(cycles) < _MAX_CYCLES and (cycle := self._run_cycle(now)):
            cycles.append(cycle)
            # Volcano can evict the same pods for ever, for a job that then does not get their room.
            if any(step.eviction_reason for step in cycle) and cycles.count(cycle) > 1:
                break
        self.is_cut_short = bool(cycle) or self._snapshot.searches_left < 0
        return [step for steps in cycles for step in steps]

    def pod_nodes(self, uid: str) -> Mapping[int, str]:
        records, placed = self._snapshot.nodes.records, self._snapshot.jobs[uid].placed
        return {index: records[node].name for index, node in placed.items()}

    def _is_stalled(self) -> bool:
        """Tell whether a broken tree, or a job in a parent queue, stops the capacity plugin."""
        snapshot = self._snapshot
        if not snapshot.is_tree:
            return False
        if self._is_tree_broken is None:
            cluster_state = replace(self._cluster_state, queues=snapshot.records)
            self._is_tree_broken = bool(certain_stall(cluster_state, snapshot.hierarchy))
        has_job_in_parent = any(parent.pod_groups for parent in self._parents)
        return self._is_tree_broken or (has_job_in_parent and snapshot.setup.policy is not None)

    def _run_cycle(self, now: datetime) -> list[Transition]:
        """Run each configured action once, and then do what the job controller would."""
        snapshot, session = self._snapshot, Session(self._snapshot)
        if not any(any(queue.waiting.values()) for queue in snapshot.queues.values()):
            return []
        snapshot.update_shares()
        changed: list[JobInfo] = []
        pipelined: list[TaskInfo] = []
        evictions: dict[JobInfo, tuple[str, str]] = {}  # The action, and the preemptor's uid.
        actions = snapshot.actions
        for action in actions if "enqueue" in actions else ["enqueue", *actions]:
            if action == "allocate":
                changed += self._allocate(session)
                continue
            for job, attempt in session.admitted_by(action):
                if action in snapshot.evicting_actions:
                    session.commit(attempt)
                    snapshot.requeue(job)
                    pipelined += attempt.assignment
                    evictions |= {victim.job: (action, job.uid) for victim in attempt.victims}
                else:
                    snapshot.set_state(job, _STATE_AFTER[action])
                    changed.append(job)
        # A pipelined pod's reservation ends with the cycle. The first in the next gets the room.
        for task in pipelined:
            snapshot.unassign(task)
            snapshot.requeue(task.job)
        for job in changed:
            if not job.has_pods:
                snapshot.set_has_pods(job, job.may_create_pods)
                snapshot.requeue(job)
        for job in evictions:
            snapshot.set_has_pods(job, bool(job.placed))
            snapshot.set_state(job, job.state if job.placed else WorkloadState.PENDING)
        transitions = []
        for job in dict.fromkeys((*changed, *evictions)):
            held = _held_by(job.gang, tuple(job.placed))
            details = held, *evictions.get(job, ("", "")), job.lacking_resource
            transitions.append(Transition(now, job.uid, WorkloadState(job.state), *details))
        return transitions

    def _allocate(self, session: Session) -> Iterator[JobInfo]:
        """Put pods on nodes, and yield each job that gets some or waits for something else now.

        The queue with the lowest share goes next. A job gets its gang, and then one pod a turn."""
        snapshot = self._snapshot
        queues = [queue for queue in snapshot.queues.values() if queue.waiting.get("allocate")]
        jobs = {queue: queue.waiting["allocate"].in_order() for queue in queues}
        heap = sorted((snapshot.queue_order(queue), queue) for queue in queues)
        refusals: dict[object, AdmissionAttempt] = {}  # Usage only grows, so each stays true.
        while heap:
            _, queue = heapq.heappop(heap)
            for job in jobs[queue]:
                kind = queue, job.gang, len(job.placed)
                attempt = refusals.get(kind) or session.try_admit(job, "allocate")
                if attempt.assignment:
                    session.commit(attempt)
                    job.lacking_resource = ""
                    snapshot.set_state(job, WorkloadState.ADMITTED if job.is_ready else job.state)
                    yield job
                    snapshot.update_share(queue)
                    heapq.heappush(heap, (snapshot.queue_order(queue), queue))
                    break
                refusals[kind] = attempt
                is_inqueue = job.state == WorkloadState.RESERVED
                if is_inqueue and attempt.lacking_resource != job.lacking_resource:
                    job.lacking_resource = attempt.lacking_resource
                    snapshot.requeue(job)
                    yield job


@lru_cache(maxsize=256)
def _held_by(gang: GangSpec, task_numbers: tuple[int, ...]) -> tuple[Allocation, ...]:
    """Return what these pods of a job add to their queue's `status.allocated`."""
    total: dict[str, Decimal] = {}
    for task, count in Counter(gang.tasks[number] for number in task_numbers).items():
        add_into(total, {resource: amount * count for resource, amount in task.amounts.items()})
    return tuple(Allocation(None, resource, total[resource]) for resource in sorted(total))


class GuessedRun(NamedTuple):
    """Tells what comes of a change under one guess at the pods' nodes. Jobs go by their uid."""

    snapshot: Snapshot  # As it is afterwards.
    starts: dict[str, str]  # The state that each job reaches which gets any further.
    evicts: list[str]
    earlier_tasks: Mapping[str, tuple[int, ...]]  # What each job that has moved had placed before.
    is_cut_short: bool
    had_pods: Container[str]  # These jobs had their pods before.

    @property
    def outcome(self) -> tuple[frozenset[tuple[str, str]], bool]:
        """How far each job gets, and whether any is evicted."""
        return frozenset(self.starts.items()), bool(self.evicts)

    @property
    def effects(self) -> set[object]:
        return {*self.starts.items(), *self.evicts}


def run_cycles(state: ClusterState, snapshot: Snapshot, change: ProposedChange) -> GuessedRun:
    """Apply the change, run cycles until all is quiet, and return who starts or is evicted."""
    jobs = snapshot.jobs
    before = {uid: (job.state, tuple(job.placed)) for uid, job in jobs.items()}
    had_pods = {uid for uid, job in jobs.items() if job.has_pods}
    scheduler = SimulatedVolcano(state, snapshot)
    scheduler.apply(change)
    starts, evicts = {}, {}
    earlier_tasks = {uid: before[uid][1] for uid in change.stopped if uid in before}
    for step in scheduler.schedule(placement.EPOCH):
        old_state, earlier_tasks[step.uid] = before[step.uid]
        last_state = jobs[step.uid].state
        advances = step.state != old_state and last_state not in (old_state, WorkloadState.PENDING)
        if advances and old_state != WorkloadState.ADMITTED:
            starts[step.uid] = last_state
        if step.eviction_reason and earlier_tasks[step.uid]:
            evicts[step.uid] = True  # The dict serves as an ordered set.
    return GuessedRun(
        snapshot, starts, list(evicts), earlier_tasks, scheduler.is_cut_short, had_pods
    )


def most_typical(runs: Sequence[GuessedRun]) -> GuessedRun:
    """Of the runs with the commonest outcome, return the one that is most like the majority."""
    outcomes = Counter(run.outcome for run in runs)
    votes = Counter(effect for run in runs for effect in run.effects)

    def support(run: GuessedRun) -> tuple[int, int]:
        return outcomes[run.outcome], sum(2 * votes[effect] - len(runs) for effect in run.effects)

    return max(runs, key=support)


def simulate(
    cluster_state: ClusterState, workloads: Sequence[WorkloadInfo], change: ProposedChange
) -> Forecast:
    """Preview what Volcano would do after a change, and say where that is unsure."""
    changed = replace(cluster_state, queues={**cluster_state.queues, **change.queues})
    stranded = _stranded(cluster_state, changed, workloads) if change.queues else []
    forecast = partial(Forecast, stranded=stranded, node_totals=cluster_state.nodes.totals)
    hierarchy = hierarchy_of(cluster_state.queues)
    is_tree = likely_policy(cluster_state) == Policy.CAPACITY_TREE
    if is_tree and (stall := certain_stall(changed, hierarchy)):
        return forecast(assess(changed), starts=[], evicts=[], caveats=[stall.text])
    was_stalled = is_tree and bool(certain_stall(cluster_state, hierarchy))
    guesses = placement.likely_placements(cluster_state, workloads, stalled=was_stalled)
    runs = [run_cycles(cluster_state, guess.snapshot, change) for guess in guesses]
    run, held_back = most_typical(runs), set.intersection(*(guess.held_back for guess in guesses))
    caveats = list(_caveats(cluster_state, workloads, change, run, held_back))
    if any(other.effects != run.effects for other in runs):
        caveats.append(placement.why_runs_differ(cluster_state))
    if stall := possible_stall(changed):
        caveats.append(stall.text)
    elif possible_stall(cluster_state):
        caveats.append("If a quota has stalled Volcano, this repairs it, and more may start.")
    groups = _with_new_states(cluster_state.workloads, workloads, run)
    after = replace(changed, queues=_with_allocations(changed, run), workloads=groups)
    if cluster_state.queue_pods:
        queue_pods = _queue_pods_after(cluster_state.queue_pods(), run)
        after = replace(after, queue_pods=lambda: queue_pods)
    # That a job finds no node is a claim, which a guessed placement cannot back.
    inqueue = (uid for uid, state in run.starts.items() if state == WorkloadState.RESERVED)
    unplaced = dict.fromkeys(inqueue if cluster_state.nodes.knows_pods else ())
    return forecast(
        assess(after),
        starts=[uid for uid in run.starts if uid not in unplaced],
        unplaced=list(unplaced),
        evicts=[*(uid for uid in change.stopped if run.earlier_tasks.get(uid)), *run.evicts],
        caveats=caveats,
        is_cut_short=run.is_cut_short,
        node_totals=_node_totals_after(cluster_state.nodes.totals, run),
    )


def _gains(run: GuessedRun, *, of_unbound: bool = False) -> defaultdict[QueueKey, _Amounts]:
    """Return what the run adds to each queue's own pods that are on nodes, or to those on none."""

    def tasks_of(job: JobInfo, placed: tuple[int, ...], has_pods: bool) -> tuple[int, ...]:
        if not of_unbound:
            return placed
        return tuple(set(range(len(job.gang.tasks))).difference(placed)) if has_pods else ()

    gains: defaultdict[QueueKey, _Amounts] = defaultdict(dict)
    for uid, earlier_tasks in run.earlier_tasks.items():
        job = run.snapshot.jobs[uid]
        now = tasks_of(job, tuple(job.placed), job.has_pods)
        for sign, tasks in (1, now), (-1, tasks_of(job, earlier_tasks, uid in run.had_pods)):
            gain = {held.resource: held.amount * sign for held in _held_by(job.gang, tasks)}
            add_into(gains[job.queue.key], gain)
    return gains


def _plus(amounts: _Amounts, gain: _Amounts) -> _Amounts:
    return {name: max(ZERO, total) for name, total in add_up([amounts, gain]).items()}


def _queue_pods_after(before: Mapping[str, QueuePods], run: GuessedRun) -> dict[str, QueuePods]:
    after, bound, unbound = dict(before), _gains(run), _gains(run, of_unbound=True)
    for key in bound:
        pods = before.get(key.name, QueuePods())
        sums = _plus(pods.allocated, bound[key]), _plus(pods.unbound, unbound[key])
        after[key.name] = QueuePods(True, *sums)
    return after


def _node_totals_after(before: NodeTotals | None, run: GuessedRun) -> NodeTotals | None:
    if not before:
        return None
    gain = add_up(_gains(run).values())
    free = _plus(before.free, {name: -amount for name, amount in gain.items()})
    return before._replace(requested=_plus(before.requested, gain), free=free)


def _with_allocations(state: ClusterState, run: GuessedRun) -> dict[QueueKey, QueueRecord]:
    """Return the queues with the `status.allocated` that they have after the run."""
    hierarchy, queues, gains = run.snapshot.hierarchy, dict(state.queues), _gains(run)
    for key in reversed(hierarchy.top_down):
        status, amounts = queues[key].reported, gains[key]
        if parent := hierarchy.parent.get(key):
            add_into(gains[parent], amounts)
        if amounts and status.allocated is not None:
            add_into(amounts, {held.resource: held.amount for held in status.allocated})
            totals = (Allocation(None, name, max(ZERO, amounts[name])) for name in sorted(amounts))
            status = structs.replace(status, allocated=tuple(totals))
            queues[key] = structs.replace(queues[key], reported=status)
    return queues


def _with_new_states(
    groups: Sequence[WorkloadGroup], workloads: Sequence[WorkloadInfo], run: GuessedRun
) -> list[WorkloadGroup]:
    """Return the groups, with the jobs that the run moved split off under their new state."""
    moved = [workload for workload in workloads if workload.uid in run.earlier_tasks]
    moves = Counter((id(job.group), run.snapshot.jobs[job.uid].state) for job in moved)
    old_groups, new_groups = {id(group): group for group in groups}, []
    for (group_id, state), count in moves.items():
        group = old_groups[group_id]
        old_groups[group_id] = structs.replace(group, size=group.size - count)
        new_groups.append(structs.replace(group, state=state, size=count))
    return [group for group in (*old_groups.values(), *new_groups) if group.size]


def _stranded(before: ClusterState, after: ClusterState, jobs: Sequence[WorkloadInfo]) -> list[str]:
    """Return the waiting jobs that the change leaves too big for their queue, even if resumed."""
    old, new = (Snapshot(replace(state, workloads=())) for state in (before, after))
    nodes, stranded_ids = NodeObstacles(before, old), set()

    def is_too_big(snapshot: Snapshot, group: WorkloadGroup) -> bool:
        checks = allocate_checks(snapshot, snapshot.job_like(group))
        return any(check.needed > check.maximum for check in checks)

    for group in before.workloads:
        is_queued = group.state in QUEUED_STATES and group.cluster_queue in old.queues
        has_outgrown = is_queued and is_too_big(new, group) and not is_too_big(old, group)
        if has_outgrown and not nodes.lasting(group):
            stranded_ids.add(id(group))
    return [job.uid for job in jobs if id(job.group) in stranded_ids]


def _caveats(
    cluster_state: ClusterState,
    workloads: Sequence[WorkloadInfo],
    change: ProposedChange,
    run: GuessedRun,
    held_back: set[str],
) -> Iterator[str]:
    """Yield a sentence for each assumption or unknown that could make this preview wrong."""
    snapshot, setup, before = run.snapshot, cluster_state.setup, cluster_state.queues
    edited = [queue for key, queue in change.queues.items() if key in before]
    affected = {key.name for key in snapshot.hierarchy.below(queue.key for queue in edited)}
    if change.stopped:  # Any queue may get the room that a job leaves.
        affected = set(snapshot.queues)
    waiting = [
        job
        for workload in workloads
        if workload.group.state != WorkloadState.ADMITTED
        and (workload.group.cluster_queue in affected or workload.uid in change.priorities)
        and (job := snapshot.jobs.get(workload.uid))
    ]
    if inqueue := sum(state == WorkloadState.RESERVED for state in run.starts.values()):
        yield (
            f"{pluralize(inqueue, 'job')} would only get as far as Inqueue. A job stays there "
            "while the nodes lack room, or its pods would take its queue past its cap or share."
        )
    if setup.policy is None:
        assumed = "proportion" if snapshot.policy == Policy.PROPORTION else "capacity"
        yield f"Volcano's plugin is unknown. This assumes {assumed}."
    if "actions" not in setup.tuning:
        yield "Volcano's actions are unknown. This assumes that it neither preempts nor reclaims."
    if snapshot.policy == Policy.NEITHER and edited:
        no_plugin = "With neither the proportion nor the capacity plugin"
        yield f"{no_plugin}, no quota or pause holds a job back."
    if left_out := sorted({*snapshot.actions, *snapshot.plugins} - _MODELLED - {""}):
        yield f"This leaves out Volcano's {', '.join(left_out)}."
    lacks_node = len(snapshot.nodes.tasks) > 1 and any(job.lacking_resource for job in waiting)
    if setup.capacity is None:
        yield "The nodes cannot be read. This assumes that they have room."
    elif not cluster_state.nodes.knows_pods and (len(run.starts) > inqueue or lacks_node):
        yield placement.NOT_STORED
    if run.evicts and placement.knows_placement(cluster_state):
        yield (
            "Volcano evicts single pods, and may take others that are equal to it. A job that "
            "loses a pod may restart whole."
        )
    elif run.evicts:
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
    is_closing = any(queue.reported.state in CLOSED_STATES for queue in edited)
    if is_closing and waiting and snapshot.heeds_closing:
        yield "Before Volcano v1.12, a Closing queue still starts its waiting jobs."
