"""Runs the scheduler's cycle until nothing moves."""

from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.simulation import admission
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.entities import Job, Task, add
from dashboard.schedulers.volcano.simulation.evictions import EVICTORS, Swap
from dashboard.schedulers.volcano.simulation.shares import share_by_weight

_MOST_CYCLES = 12


def hold_back(cluster: Cluster) -> list[Job]:
    """A job that could move as things stand, and has not, waits for something that we do not see.

    It stays put, so that no change gets the credit for it."""
    _open_session(cluster)
    actions, held = cluster.scene.actions, []
    bookings = admission.Bookings(cluster)
    fitting: dict[object, bool] = {}
    for job in cluster.jobs:
        if job.state == WorkloadState.PENDING:
            if job.may_enqueue and ("enqueue" not in actions or bookings.admit(job)):
                job.may_enqueue = False
                held.append(job)
        elif job.state == WorkloadState.RESERVED and not job.shape.needed:
            job.may_place = False
        elif job.may_place and admission.wants_nodes(job):
            if (kind := (job.queue, id(job.shape), len(job.placed))) not in fitting:
                fitting[kind] = bool(placed := admission.place_gang(cluster, job))
                for index in placed:
                    cluster.remove(job, index)
            if fitting[kind]:
                _hold_pods(job)
                held.append(job)
    for action in actions:
        if action in EVICTORS:
            evictor = EVICTORS[action](cluster, _placed(cluster))
            for swap in evictor.swaps():
                evictor.undo(swap)
                if swap.evicted:
                    swap.job.may_evict = False
                    held.append(swap.job)
    return held


def _hold_pods(job: Job) -> None:
    job.may_place = False
    if job.state == WorkloadState.ADMITTED:  # Its other pods have ended.
        count = len(job.placed)
        job.shape = job.shape._replace(
            pods=job.shape.pods[:count], needed=min(count, job.shape.needed)
        )
        job.may_place = True


def come_to_rest(cluster: Cluster) -> tuple[list[Job], list[Job]]:
    """The jobs that move forward and those that lose pods, each in the order of events."""
    moved: dict[Job, None] = {}
    struck: dict[Job, None] = {}
    seen = set()
    for _ in range(_MOST_CYCLES):
        forward, swaps = _cycle(cluster)
        losses = [each for swap in swaps for each in swap.evicted]
        moved |= dict.fromkeys(forward)
        struck |= dict.fromkeys(job for job, _, _ in losses)
        if not (forward or losses):
            return list(moved), list(struck)
        # Volcano can evict the same pods for ever, for a job that then does not get their room.
        # With no eviction, a job moves twice only because it is first enqueued and then started.
        events = tuple(forward), tuple(losses)
        if losses and events in seen:
            break
        seen.add(events)
    cluster.is_cut_short = True
    return list(moved), list(struck)


def _cycle(cluster: Cluster) -> tuple[list[Job], list[Swap]]:
    actions = cluster.scene.actions
    _open_session(cluster)
    settled = set() if EVICTORS.keys().isdisjoint(actions) else _placed(cluster)
    enqueued = [] if "enqueue" in actions else list(admission.enqueue(cluster, is_checked=False))
    started: list[Job] = []
    swaps: list[Swap] = []
    for action in actions:
        if action == "enqueue":
            enqueued += admission.enqueue(cluster)
        elif action == "allocate":
            started += admission.allocate(cluster)
        elif action == "backfill":
            started += admission.backfill(cluster)
        elif action in EVICTORS:
            swaps += EVICTORS[action](cluster, settled).swaps()
    for job in enqueued:
        job.has_pods = job.may_have_pods
    for job in started:
        job.state = WorkloadState.ADMITTED
    # A promise lapses with the cycle. The room goes to whoever is first in the next.
    for swap in swaps:
        for index in swap.promised:
            cluster.remove(swap.job, index)
    for swap in swaps:
        for job, _, _ in swap.evicted:
            if not job.placed:
                job.state, job.has_pods = WorkloadState.PENDING, False
    return enqueued + started, swaps


def _placed(cluster: Cluster) -> set[Task]:
    return {task for hosted in cluster.hosted for task in hosted}


def _open_session(cluster: Cluster) -> None:
    if cluster.scene.policy == Policy.PROPORTION:
        requests = {}
        for queue in cluster.queues.values():
            if queue.jobs:
                asked = requests[queue] = list(queue.unclaimed)
                for job in queue.jobs:
                    for pod in job.shape.pods if job.has_pods else ():
                        add(asked, pod.asks)
        share_by_weight(requests, cluster.scene.total)
    for queue in cluster.queues.values():
        cluster.update_share(queue)
