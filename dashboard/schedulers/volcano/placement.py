"""Puts the running jobs' pods on nodes: where they really are if pods are known, or by a guess.

Volcano makes some choices at random, so a forecast runs on several such snapshots."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from random import Random
from typing import NamedTuple

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.workloads import HOLDING_STATES, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.admission import Session
from dashboard.schedulers.volcano.model import JobInfo, QueueAttr, Resources, TaskInfo, TaskSpec
from dashboard.schedulers.volcano.nodes import SessionNodes, nodes_in, stored_nodes
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.real_pods import RealPods
from dashboard.schedulers.volcano.snapshot import EVICTING_ACTIONS, Snapshot, awaits_pods

NOT_STORED = (
    "Which pod is on which node is not stored, nor are other schedulers' pods. A job may find "
    "more or less room than this assumes."
)
_GUESSES_DIFFER = "The outcome depends on which pod is on which node, or on chance. It may differ."
_CHANCE_DECIDES = (
    "Volcano chooses at random among nodes or pods that are equal to it, and here that matters. "
    "This is the likeliest outcome."
)
EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_GUESSES = 32
_BUDGET = 20_000  # All guesses together may cost this much, in pods times nodes.
_MAX_REAL_RUNS = 16
_REAL_BUDGET = 10_000  # All runs on real pods together may load this many pods, nodes and queues.
_TIE_NOISE = 0.001  # In points of a node's score. It only parts nodes that are equal.
_NOISES = (_TIE_NOISE, _TIE_NOISE, _TIE_NOISE, 20)
_MAX_UNLISTED = 1000  # A PodGroup is taken to have at most this many pods above its minimum.


class PlacementGuess(NamedTuple):
    snapshot: Snapshot
    held_back: set[str]  # The uids of the jobs that could move under this guess, but have not.
    contradictions: int  # How much of the stored state it fails to explain.


def knows_placement(state: ClusterState) -> bool:
    return state.nodes.knows_pods and bool(stored_nodes(state))


def why_runs_differ(state: ClusterState) -> str:
    return _CHANCE_DECIDES if knows_placement(state) else _GUESSES_DIFFER


def likely_placements(
    state: ClusterState, workloads: Sequence[WorkloadInfo], new_pods: int = 0, stalled: bool = False
) -> list[PlacementGuess]:
    """Load the jobs into several snapshots, and return those that fit the stored state best.

    A large cluster gets one. The caller is going to place `new_pods` pods in each."""
    load = _with_real_pods if knows_placement(state) else _with_guessed_pods
    guesses = []
    for snapshot, contradictions in load(state, workloads, new_pods):
        held_back = set() if stalled else _hold_back_unexplained_jobs(snapshot)
        guesses.append(PlacementGuess(snapshot, held_back, contradictions + len(held_back)))
    fewest = min(guess.contradictions for guess in guesses)
    return [guess for guess in guesses if guess.contradictions == fewest]


def loaded_snapshot(state: ClusterState, workloads: Sequence[WorkloadInfo]) -> Snapshot:
    """Return one snapshot with these jobs, in which nothing is left to chance."""
    snapshot = Snapshot(state, SessionNodes(state))
    _load_jobs(snapshot, state, workloads, RealPods(state) if knows_placement(state) else None)
    return snapshot


def _with_real_pods(
    state: ClusterState, workloads: Sequence[WorkloadInfo], new_pods: int
) -> Iterator[tuple[Snapshot, int]]:
    """Yield equal snapshots, in which Volcano's random choices fall differently."""
    pods = RealPods(state)
    cost = pods.count + len(workloads) + new_pods + len(state.nodes.all) + len(state.queues)
    for seed in range(max(1, min(_MAX_REAL_RUNS, _REAL_BUDGET // cost))):
        # Its list has the nodes in the order in which it saw them, which need not be by name.
        nodes = SessionNodes(state, Random(seed), _TIE_NOISE, keeps_order=seed % 4 != 3)
        snapshot = Snapshot(state, nodes)
        yield snapshot, _load_jobs(snapshot, state, workloads, pods)


def _with_guessed_pods(
    state: ClusterState, workloads: Sequence[WorkloadInfo], new_pods: int
) -> Iterator[tuple[Snapshot, int]]:
    """Yield a snapshot for each guess, with how much of the stored state it contradicts."""
    nodes = len(stored_nodes(state))
    pods = sum((group.resources.pods + 1) * group.size for group in state.counted)
    cost = (pods + new_pods + len(state.queues)) * (nodes + 5)
    # On one node too, Volcano goes through the pods that it might evict in no set order.
    actions = state.setup.tuning.get("actions", "").split(", ")
    is_random = nodes > 1 or (nodes == 1 and any(name in actions for name in EVICTING_ACTIONS))
    seeds = range(min(_MAX_GUESSES, _BUDGET // max(1, cost)) if is_random else 0)
    pools = [SessionNodes(state, Random(seed), _NOISES[seed % len(_NOISES)]) for seed in seeds]
    for pool in (*pools, SessionNodes(state)):
        snapshot = Snapshot(state, pool)
        contradictions = _load_jobs(snapshot, state, workloads, None)
        if nodes > 1 and pools:
            contradictions += _count_contradicted_messages(snapshot, state)
        yield snapshot, contradictions


def _load_jobs(
    snapshot: Snapshot,
    state: ClusterState,
    workloads: Sequence[WorkloadInfo],
    pods: RealPods | None,
) -> int:
    """Add the jobs, put their running pods on nodes, and return how many pods found no room.

    Pending workloads may be left out. Their pods then count only towards their queue's request."""
    with_queue = [workload for workload in workloads if snapshot.queue_of(workload.group)]
    without_room = 0
    if pods:
        pods.load(snapshot, with_queue)
    else:
        without_room = _guess_pods(snapshot, with_queue)
    loaded_ids = {id(workload.group) for workload in with_queue}
    for group in state.workloads:
        is_left_out = group.state == WorkloadState.PENDING and id(group) not in loaded_ids
        if is_left_out and (queue := snapshot.queue_of(group)) and not awaits_pods(group):
            queue.request.add(snapshot.gang_of(group).total_requests, group.size)
    for job in snapshot.jobs.values():
        if job.state != WorkloadState.ADMITTED or job.has_pending_pods:
            snapshot.requeue(job)
    return without_room


def _guess_pods(snapshot: Snapshot, workloads: Sequence[WorkloadInfo]) -> int:
    """Guess how many pods of each job run and where, and return how many found no room."""
    running = []
    for workload in sorted(workloads, key=attrgetter("uid")):
        group = workload.group
        placed, _ = group.scheduling_status.gang or (0, 0)
        # Without the gang plugin, some pods of an Inqueue job can run.
        is_partial = placed and not snapshot.has_gang_plugin and group.state in HOLDING_STATES
        if group.state == WorkloadState.ADMITTED or is_partial:
            running.append(workload)
        else:
            snapshot.add_job(workload)
    if snapshot.nodes.random:  # Times are in whole seconds, so many are equal.
        snapshot.nodes.random.shuffle(running)
    by_queue: defaultdict[QueueAttr, dict[JobInfo, int]] = defaultdict(dict)
    counts, open_ended = {}, set()  # The counts are of running pods.
    for workload in sorted(running, key=_start_order):
        job = snapshot.add_job(workload)
        placed, needed = workload.group.scheduling_status.gang or (0, 0)
        counts[job] = by_queue[job.queue][job] = max(0, job.gang.min_available - (needed - placed))
        if workload.group.resources.is_minimum and job.gang.tasks:
            open_ended.add(job)
    for queue in snapshot.queues.values():
        _count_elastic_pods(snapshot, queue, by_queue[queue], open_ended)
        counts |= by_queue[queue]
    tasks = [TaskInfo(job, number) for job in counts for number in range(counts[job])]
    return _assign_running_pods(snapshot, tasks)


def _start_order(workload: WorkloadInfo) -> tuple[datetime, datetime]:
    created_at = workload.created_at or EPOCH
    return workload.admitted_at or created_at, created_at


def _count_elastic_pods(
    snapshot: Snapshot, queue: QueueAttr, pod_counts: dict[JobInfo, int], open_ended: set[JobInfo]
) -> None:
    """Add pods above each job's minimum to `pod_counts`, and take all pods out of the sums.

    Only `status.allocated` shows the extra pods, and it does not tell whose they are. The jobs
    in `open_ended` list only their minimum, so they may have any number."""
    is_leaf = not snapshot.hierarchy.children[queue.key]
    is_reported = snapshot.records[queue.key].reported.allocated is not None
    counted = Resources()

    def count_more(job: JobInfo, tasks: Sequence[TaskSpec]) -> None:
        for task in tasks:
            if is_reported and not counted.can_grow(task.requests, queue.allocated):
                break
            counted.add(task.requests)
            pod_counts[job] += 1

    for job, count in pod_counts.items():
        for task in job.gang.tasks[:count]:
            counted.add(task.requests)
    ready = [job for job in pod_counts if is_leaf and pod_counts[job] == job.gang.min_available]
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
        total.add(explained, -1)


def _set_tasks(snapshot: Snapshot, job: JobInfo, tasks: tuple[TaskSpec, ...]) -> None:
    snapshot.set_has_pods(job, False)
    job.gang = replace(job.gang, tasks=tasks, min_available=min(len(tasks), job.gang.min_available))
    snapshot.set_has_pods(job, True)


def _assign_running_pods(snapshot: Snapshot, tasks: list[TaskInfo]) -> int:
    """Put the pods on nodes, and return how many had to go on a node that has no room."""

    @cache
    def hardest_first(spec: TaskSpec) -> tuple[int, float]:
        shares = (amount / (snapshot.total[resource] or 1) for resource, amount in spec.requests)
        return spec.selected_nodes.bit_count(), -max(shares, default=0)

    nodes, without_room = snapshot.nodes, 0
    if nodes.random is None:  # Placing the most constrained and largest pods first packs best.
        tasks.sort(key=lambda task: hardest_first(task.spec))
    for task in tasks:
        # A node may have been cordoned since, and a pod may have more tolerations than we see.
        selected = task.spec.selected_nodes
        node = nodes.choose(task.spec, task.spec.open_nodes | selected & nodes.out_of_service)
        if node is None and (node := nodes.choose(task.spec, selected)) is None:
            without_room += 1
            node = _emptiest_node(nodes.idle, task.spec, without_room)
        snapshot.assign(task, node)
    return without_room


def _emptiest_node(idle: Sequence[Resources], task: TaskSpec, turn: int) -> int:
    """Choose a node for a running pod that fits nowhere. In a large cluster, nodes take turns."""
    if len(idle) > 32:
        return turn % len(idle)
    nodes, needs = list(nodes_in(task.selected_nodes)) or range(len(idle)), task.node_requests
    return max(nodes, key=lambda node: min(idle[node][name] / amount for name, amount in needs))


def _count_contradicted_messages(snapshot: Snapshot, cluster_state: ClusterState) -> int:
    """Count the PodGroups whose message on whether a pod found a node the snapshot contradicts."""
    count = 0
    for group in cluster_state.workloads:
        hint = group.scheduling_status.message_hint
        if hint in (MessageHint.NODES_FULL, MessageHint.PARTLY_PLACED) and snapshot.queue_of(group):
            for first_task in snapshot.gang_of(group).tasks[:1]:
                has_node = snapshot.nodes.first_fit(first_task) is not None
                if has_node != (hint == MessageHint.PARTLY_PLACED):
                    count += 1
    return count


def _hold_back_unexplained_jobs(snapshot: Snapshot) -> set[str]:
    """Freeze the waiting jobs that the model would start right now, and return their uids.

    They wait for something that the model does not see, so no change should get the credit.
    A job that only waits for terminating pods to stop gets their room instead."""
    snapshot.update_shares()
    session, held_back = Session(snapshot), set()
    for action in ("enqueue", "backfill", "allocate", *snapshot.evicting_actions):
        for job, attempt in session.admitted_by(action):
            if action == "allocate" and snapshot.nodes.has_releasing(attempt.assignment.values()):
                session.commit(attempt)
                snapshot.set_state(job, WorkloadState.ADMITTED if job.is_ready else job.state)
                continue
            if action in EVICTING_ACTIONS:
                if not attempt.victims:
                    continue
                job.may_evict = False
            elif job.state == WorkloadState.PENDING:
                job.may_enqueue = False
            elif job.state == WorkloadState.RESERVED or job.pods:
                job.may_allocate = False
            else:  # Its other pods must have ended.
                _set_tasks(snapshot, job, job.gang.tasks[: len(job.placed)])
            held_back.add(job.uid)
            snapshot.requeue(job)
    return held_back
