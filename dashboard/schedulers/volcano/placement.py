"""Guesses what the stored state leaves out: how many pods of each job run, and on which nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.admission import Session
from dashboard.schedulers.volcano.model import (
    JobInfo,
    QueueAttr,
    Resources,
    TaskInfo,
    TaskSpec,
    add,
    fits,
    zero_resources,
)
from dashboard.schedulers.volcano.nodes import NodePool, nodes_in, stored_nodes
from dashboard.schedulers.volcano.parsing.workloads import MessageHint
from dashboard.schedulers.volcano.preemption import EVICTING_ACTIONS
from dashboard.schedulers.volcano.snapshot import Snapshot, awaits_pods

NOT_STORED = (
    "Which pod is on which node is not stored, nor are taints or other schedulers' pods. A job "
    "may find more or less room than this assumes."
)
GUESSES_DIFFER = "The outcome depends on which pod is on which node, or on chance. It may differ."

_MAX_GUESSES = 32
_BUDGET = 20_000  # All guesses together may cost this much, in pods times nodes.
_NOISES = (0.001, 0.001, 0.001, 20)  # In points of a node's score.
_MAX_UNLISTED = 1000  # A PodGroup is taken to have at most this many pods above its minimum.


class PlacementGuess(NamedTuple):
    snapshot: Snapshot
    held_back: set[str]  # The uids of the jobs that could move under this guess, but have not.
    contradictions: int  # How much of the stored state it fails to explain.


def likely_placements(
    cluster_state: ClusterState,
    workloads: Sequence[WorkloadInfo],
    further_pods: int = 0,
    is_stalled: bool = False,
) -> list[PlacementGuess]:
    """Return the guesses that best explain why nothing moves now. A large cluster gets just one.

    `further_pods` is how many pods the caller is going to place on each."""
    nodes = len(stored_nodes(cluster_state))
    pods = sum((group.resources.pods + 1) * group.size for group in cluster_state.counted)
    cost = (pods + further_pods + len(cluster_state.queues)) * (nodes + 5)
    # On one node too, Volcano goes through the pods that it might evict in no set order.
    is_random = nodes > 1 or (nodes == 1 and may_evict(cluster_state))
    count = min(_MAX_GUESSES, _BUDGET // max(1, cost)) if is_random else 0
    pools = [
        NodePool(cluster_state, Random(seed), _NOISES[seed % len(_NOISES)]) for seed in range(count)
    ]
    guesses = []
    for pool in (*pools, NodePool(cluster_state)):
        snapshot = Snapshot(cluster_state, pool)
        contradictions = load_jobs(snapshot, cluster_state, workloads)
        if nodes > 1:
            contradictions += _count_contradicted_messages(snapshot, cluster_state)
        held_back = set() if is_stalled else _hold_back_unexplained_jobs(snapshot)
        guesses.append(PlacementGuess(snapshot, held_back, contradictions + len(held_back)))
    fewest = min(guess.contradictions for guess in guesses)
    return [guess for guess in guesses if guess.contradictions == fewest]


def may_evict(cluster_state: ClusterState) -> bool:
    actions = cluster_state.setup.tuning.get("actions", "").split(", ")
    return not EVICTING_ACTIONS.keys().isdisjoint(actions)


def load_jobs(
    snapshot: Snapshot, cluster_state: ClusterState, workloads: Sequence[WorkloadInfo]
) -> int:
    """Add the jobs, put their running pods on nodes, and return how many pods found no room.

    Pending workloads may be left out. Their pods then count only towards their queue's request."""
    seen = [workload for workload in workloads if snapshot.queue_of(workload.group)]
    running = [workload for workload in seen if workload.group.state == WorkloadState.ADMITTED]
    running.sort(key=lambda workload: workload.uid)
    if snapshot.nodes.random:  # Times are in whole seconds, so many are equal.
        snapshot.nodes.random.shuffle(running)
    pod_counts: dict[JobInfo, int] = {}
    by_queue: defaultdict[QueueAttr, list[JobInfo]] = defaultdict(list)
    open_ended = set()
    for workload in sorted(running, key=_start_order):
        job = snapshot.add_job(workload)
        placed, needed = workload.group.scheduling_status.gang or (0, 0)
        pod_counts[job] = max(0, job.gang.min_available - (needed - placed))
        by_queue[job.queue].append(job)
        if workload.group.resources.is_minimum and job.gang.tasks:
            open_ended.add(job)
    for workload in seen:
        if workload.group.state != WorkloadState.ADMITTED:
            snapshot.add_job(workload)
    loaded = {id(workload.group) for workload in seen}
    for group in cluster_state.workloads:
        is_left_out = group.state == WorkloadState.PENDING and id(group) not in loaded
        if is_left_out and (queue := snapshot.queue_of(group)) and not awaits_pods(group):
            add(queue.request, snapshot.gang_of(group).total_requests, group.size)
    for queue in snapshot.queues.values():
        _count_elastic_pods(snapshot, queue, by_queue[queue], pod_counts, open_ended)
    return _assign_running_pods(snapshot, pod_counts)


def _start_order(workload: WorkloadInfo) -> tuple[float, ...]:
    times = workload.admitted_at or workload.created_at, workload.created_at
    return tuple(time.timestamp() if time else 0 for time in times)


def _count_elastic_pods(
    snapshot: Snapshot,
    queue: QueueAttr,
    jobs: list[JobInfo],
    pod_counts: dict[JobInfo, int],
    open_ended: set[JobInfo],
) -> None:
    """Add the pods above each job's minimum to `pod_counts`, and take all out of the queue's sums.

    Only the queue's allocation tells of those pods, and it does not tell whose they are. The jobs
    in `open_ended` list only their minimum, so they may have any number."""
    is_leaf = not snapshot.hierarchy.children[queue.key]
    is_reported = snapshot.records[queue.key].reported.allocated is not None
    counted = zero_resources()

    def count_more(job: JobInfo, tasks: Sequence[TaskSpec]) -> None:
        for task in tasks:
            if is_reported and not fits(task.requests, counted, queue.allocated):
                break
            add(counted, task.requests)
            pod_counts[job] += 1

    for job in jobs:
        for task in job.gang.tasks[: pod_counts[job]]:
            add(counted, task.requests)
    ready = [job for job in jobs if is_leaf and pod_counts[job] == job.gang.min_available]
    elastic = [job for job in ready if len(job.gang.tasks) > pod_counts[job]]
    # Pods that request more kinds of resource go first, since the others would fill any gap.
    for job in sorted(elastic, key=lambda job: (-job.priority, -len(job.gang.tasks[-1].requests))):
        count_more(job, job.gang.tasks[pod_counts[job] :])
    for job in ready:
        if is_reported and job in open_ended:
            count_more(job, job.gang.tasks[:1] * _MAX_UNLISTED)
            if unlisted := pod_counts[job] - len(job.gang.tasks):
                _set_tasks(snapshot, job, job.gang.tasks + job.gang.tasks[:1] * unlisted)
    # What no job explains stays allocated. `Snapshot.assign` will add the rest again.
    for resource, allocated in queue.allocated.items() if is_leaf else ():
        queue.request[resource] += max(0, allocated - counted[resource])
    explained = [(name, min(amount, queue.allocated[name])) for name, amount in counted.items()]
    for total in (snapshot.used, *(ancestor.allocated for ancestor in queue.path)):
        add(total, explained, -1)


def _set_tasks(snapshot: Snapshot, job: JobInfo, tasks: tuple[TaskSpec, ...]) -> None:
    snapshot.set_has_pods(job, False)
    job.gang = replace(job.gang, tasks=tasks, min_available=min(len(tasks), job.gang.min_available))
    snapshot.set_has_pods(job, True)


def _assign_running_pods(snapshot: Snapshot, pod_counts: dict[JobInfo, int]) -> int:
    """Put the pods on nodes, and return how many had to go on a node that has no room."""
    nodes, without_room = snapshot.nodes, 0
    tasks = [TaskInfo(job, number) for job, count in pod_counts.items() for number in range(count)]
    if nodes.random is None:  # Taking the hardest first packs them most tightly.
        order = {spec: _hardest_first(snapshot, spec) for spec in {task.spec for task in tasks}}
        tasks.sort(key=lambda task: order[task.spec])
    for task in tasks:
        if (node := nodes.choose(task.spec)) is None:
            without_room += 1
            node = _emptiest_node(nodes.idle, task.spec, without_room)
        snapshot.assign(task, node)
    return without_room


def _hardest_first(snapshot: Snapshot, task: TaskSpec) -> tuple[int, float]:
    parts = (amount / (snapshot.total[resource] or 1) for resource, amount in task.requests)
    return task.selected_nodes.bit_count(), -max(parts, default=0)


def _emptiest_node(idle: Sequence[Resources], task: TaskSpec, turn: int) -> int:
    """Choose a node for a running pod that fits nowhere. In a large cluster, nodes take turns."""
    if len(idle) > 32:
        return turn % len(idle)
    return max(
        list(nodes_in(task.selected_nodes)) or range(len(idle)),
        key=lambda node: min(idle[node][name] / amount for name, amount in task.node_requests),
    )


def _count_contradicted_messages(snapshot: Snapshot, cluster_state: ClusterState) -> int:
    """Compare the guess with each PodGroup's message on whether its first pod found a node."""
    count = 0
    for group in cluster_state.workloads:
        hint = group.scheduling_status.hint
        if hint in (MessageHint.NODES_FULL, MessageHint.PARTLY_PLACED) and snapshot.queue_of(group):
            for first_task in snapshot.gang_of(group).tasks[:1]:
                has_node = snapshot.nodes.first_fit(first_task) is not None
                if has_node != (hint == MessageHint.PARTLY_PLACED):
                    count += 1
    return count


def _hold_back_unexplained_jobs(snapshot: Snapshot) -> set[str]:
    """Freeze the jobs that could move as things stand, and return their uids.

    They wait for something that the model does not see, so no change should get the credit."""
    snapshot.update_shares()
    session, held_back = Session(snapshot), set()
    can_move: dict[object, bool] = {}
    for job in snapshot.jobs.values():
        is_pending = job.state == WorkloadState.PENDING
        if job.state == WorkloadState.RESERVED and not job.gang.min_available:
            job.may_allocate = False
        elif job.may_enqueue if is_pending else job.may_allocate and job.has_pending_pods:
            if (key := (job.equivalence_key, is_pending)) not in can_move:
                actions = {"enqueue"} & {*snapshot.actions} if is_pending else {"allocate"}
                can_move[key] = not session.try_admit(job, list(actions)).refused_by
            if not can_move[key]:
                continue
            held_back.add(job.uid)
            if is_pending:
                job.may_enqueue = False
            elif job.state == WorkloadState.RESERVED:
                job.may_allocate = False
            else:  # Its other pods must have ended.
                _set_tasks(snapshot, job, job.gang.tasks[: len(job.placed)])
    for action in snapshot.actions:
        if action in EVICTING_ACTIONS:
            for job, attempt in session.try_starving_jobs(action):
                if attempt.victims:
                    job.may_evict = False
                    held_back.add(job.uid)
    return held_back
