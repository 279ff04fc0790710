"""One guess at what the stored state leaves out: how many pods run, and on which nodes."""

from collections.abc import Sequence
from random import Random

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import age_in, sort_key
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.parsing.conditions import MessageHint
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.entities import Job, Pod, Queue, Vector, add, fits
from dashboard.schedulers.volcano.simulation.packing import members
from dashboard.schedulers.volcano.simulation.scene import Scene

_CRITICAL = 2_000_000_000  # The priority of Kubernetes' own pods.
_MOST_UNLISTED = 1000  # Pods of one PodGroup, beyond its minimum.


def guess(scene: Scene, chance: Random | None = None, noise: float = 0) -> Cluster:
    cluster = Cluster(scene, _queues(scene), chance, noise)
    running: dict[Job, int] = {}
    open_ended = set()
    work = sorted(scene.work, key=lambda each: each.uid)
    if chance:  # Times are in whole seconds.
        chance.shuffle(work)
    for each in sorted(work, key=_start):
        job = _job(scene, cluster.queues[scene.keys[each.group.cluster_queue]], each)
        cluster.jobs.append(job)
        job.queue.jobs.append(job)
        if job.state == WorkloadState.ADMITTED:
            placed, needed = each.group.scheduling_status.gang or (0, 0)
            running[job] = max(0, job.shape.needed - (needed - placed))
            if each.group.resources.is_minimum and job.shape.pods:
                open_ended.add(job)
    for key, queue in cluster.queues.items():
        if not scene.hierarchy.children[key]:
            _count_further_pods(scene, queue, running, open_ended)
    _seat(cluster, running)
    if scene.has_choice:
        cluster.misfits += _contradictions(cluster)
    return cluster


def lacks_class(scene: Scene, each: WorkloadInfo) -> bool:
    known, named = scene.cluster_state.setup.priorities, each.group.scheduling_status.subject
    return bool(
        known and named and named not in known.by_class and not each.group.scheduling_status.hint
    )


def _start(each: WorkloadInfo) -> tuple[float, ...]:
    times = each.admitted_at or each.created_at, each.created_at
    return tuple(at.timestamp() if at else 0 for at in times)


def _queues(scene: Scene) -> list[Queue]:
    by_age = sorted(
        scene.cluster_state.queues.values(),
        key=lambda each: (sort_key(0, each.created_at, ""), each.name),
    )
    queues = {
        each.key: Queue(
            each.key, rank, int(each.policies.get("priority", 0)), scene.zeroes(), scene.zeroes()
        )
        for rank, each in enumerate(by_age)
    }
    is_tree = scene.policy == Policy.CAPACITY_TREE
    for key, queue in queues.items():
        queue.path = (
            [queues[each] for each in scene.hierarchy.path(key)[::-1]] if is_tree else [queue]
        )
    return list(queues.values())


def _job(scene: Scene, queue: Queue, each: WorkloadInfo) -> Job:
    group = each.group
    resources, hint = group.resources, group.scheduling_status.hint
    is_vcjob = resources.knows_requests and not resources.is_minimum
    is_refused_pods = lacks_class(scene, each) or (
        group.state == WorkloadState.RESERVED and not hint
    )
    return Job(
        each.uid,
        queue,
        scene.shape_of(group),
        group.state,
        each.priority,
        age_in(each.sort_key or sort_key(0, each.created_at, "")),
        scene.zeroes(),
        has_pods=not is_refused_pods
        and (group.state != WorkloadState.PENDING or not is_vcjob or bool(hint)),
        is_critical=group.namespace == "kube-system" or each.priority >= _CRITICAL,
        is_sized=resources.knows_requests,
        may_enqueue=not group.scheduling_status.hold,
        may_have_pods=not is_refused_pods,
        may_place=hint not in (MessageHint.NO_NODE, MessageHint.FEW_PODS),
        may_evict=hint not in (MessageHint.NO_NODE, MessageHint.FEW_PODS),
    )


def _count_further_pods(
    scene: Scene, queue: Queue, running: dict[Job, int], open_ended: set[Job]
) -> None:
    """Only the queue's allocation tells of pods above a minimum. It does not tell whose."""
    jobs = [job for job in queue.jobs if job in running]
    reported = scene.cluster_state.queues[queue.key].reported.allocated
    if reported is None:
        running |= {job: len(job.shape.pods) for job in jobs if running[job] == job.shape.needed}
        return
    allocated = scene.vector({each.resource: each.amount for each in reported})
    counted = scene.zeroes()
    for job in jobs:
        for pod in job.shape.pods[: running[job]]:
            add(counted, pod.asks)
    whole = [job for job in jobs if running[job] == job.shape.needed]
    elastic = [job for job in whole if len(job.shape.pods) > running[job]]
    _deal(elastic, running, counted, allocated)
    for job in whole:
        if job in open_ended and fits(job.shape.pods[0].asks, counted, allocated):
            shape = job.shape
            job.shape = shape._replace(pods=shape.pods + shape.pods[:1] * _MOST_UNLISTED)
            _deal([job], running, counted, allocated)
            job.shape = shape._replace(pods=job.shape.pods[: running[job]])
    queue.unclaimed = [max(0, each - ours) for each, ours in zip(allocated, counted, strict=True)]


def _deal(jobs: Sequence[Job], running: dict[Job, int], counted: Vector, allocated: Vector) -> None:
    """Pods that ask for more kinds of resource go first, since the others would fill any gap."""
    for job in sorted(jobs, key=lambda each: (-each.priority, -len(each.shape.pods[-1].asks))):
        for pod in job.shape.pods[running[job] :]:
            if not fits(pod.asks, counted, allocated):
                break
            add(counted, pod.asks)
            running[job] += 1


def _seat(cluster: Cluster, running: dict[Job, int]) -> None:
    tasks = [(job, index) for job, count in running.items() for index in range(count)]
    if cluster.chance is None:
        pods = {job.shape.pods[index] for job, index in tasks}
        order = {pod: _hardest_first(cluster.scene, pod) for pod in pods}
        tasks.sort(key=lambda task: order[task[0].shape.pods[task[1]]])
    for job, index in tasks:
        pod = job.shape.pods[index]
        node = cluster.node_for(pod)
        if node is None:
            cluster.misfits += 1
            node = _roomiest(cluster, pod)
        cluster.place(job, index, node)
    for queue in cluster.queues.values():
        if any(queue.unclaimed):
            for total in (cluster.used, *(each.allocated for each in queue.path)):
                add(total, tuple(enumerate(queue.unclaimed)))


def _contradictions(cluster: Cluster) -> int:
    """A PodGroup's message tells whether the first of its pods found a node."""
    count, scene = 0, cluster.scene
    for group in {id(each.group): each.group for each in scene.work}.values():
        hint, pods = group.scheduling_status.hint, scene.shape_of(group).pods
        if pods and hint in (MessageHint.NODES_FULL, MessageHint.PARTLY_PLACED):
            count += (cluster.room.first(pods[0]) is None) != (hint == MessageHint.NODES_FULL)
    return count


def _hardest_first(scene: Scene, pod: Pod) -> tuple[int, float]:
    parts = (amount / (scene.total[resource] or 1) for resource, amount in pod.asks)
    return pod.nodes.bit_count(), -max(parts, default=0)


def _roomiest(cluster: Cluster, pod: Pod) -> int:
    """It does run somewhere. A large cluster is not searched for the best place."""
    free, nodes = cluster.room.free, list(range(len(cluster.hosted)))
    if len(nodes) > 32:
        return nodes[cluster.misfits % len(nodes)]
    return max(
        list(members(pod.nodes)) or nodes,
        key=lambda node: min(free[node][resource] / amount for resource, amount in pod.takes),
    )
