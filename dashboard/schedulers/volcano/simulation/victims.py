"""Which of a node's pods the plugins give up for another, and in what order."""

from collections import Counter
from collections.abc import Callable, Sequence

from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.entities import (
    SLACK,
    Job,
    Pod,
    Queue,
    Task,
    Vector,
    add,
)
from dashboard.schedulers.volcano.simulation.shares import exceeds

Vote = Callable[[Cluster, Job, Pod, Sequence[Task]], list[Task]]

_SAME_SHARE = 0.000001


def tiers_of(cluster: Cluster, action: str) -> list[list[Vote]]:
    votes: dict[str, Vote] = {"gang": _above_minimum, "conformance": _not_critical}
    if action == "preempt":
        votes |= {"priority": _of_lower_priority, "drf": _of_larger_jobs}
    elif cluster.scene.policy == Policy.PROPORTION:
        votes["proportion"] = _above_share
    elif cluster.scene.policy in CAPACITY:
        votes["capacity"] = _above_deserved
    return [
        [votes[name] for name in tier.split() if name in votes]
        for tier in cluster.scene.tuning[action].split(",")
    ]


def victims(
    cluster: Cluster, tiers: list[list[Vote]], job: Job, pod: Pod, tasks: Sequence[Task]
) -> list[Task]:
    """The first tier that agrees on any decides. So pods above a minimum go whatever the shares."""
    for tier in tiers:
        agreed: list[Task] = []
        for vote in tier:
            if not (named := vote(cluster, job, pod, tasks)):
                agreed = []
                break
            # Where two have none in common, Volcano starts afresh with the next.
            agreed = [each for each in agreed if each in named] if agreed else named
        if agreed:
            return _in_order(cluster, job, agreed)
    return []


def _in_order(cluster: Cluster, job: Job, tasks: Sequence[Task]) -> list[Task]:
    """Nearest in the tree first, and else last in every order. Then the youngest pod."""

    def order(task: Task) -> tuple[object, ...]:
        other, index = task
        kinship = sum(each in job.queue.path for each in other.queue.path)
        return (
            kinship,
            cluster.queue_order(other.queue),
            cluster.job_order(other)[:3],
            index,
            other.age,
        )

    return sorted(tasks, key=order, reverse=True)


def _above_minimum(cluster: Cluster, job: Job, pod: Pod, tasks: Sequence[Task]) -> list[Task]:
    taken: Counter[Job] = Counter()
    found = []
    for task in tasks:
        other = task[0]
        if len(other.placed) - taken[other] > other.shape.needed:
            taken[other] += 1
            found.append(task)
    return found


def _not_critical(cluster: Cluster, job: Job, pod: Pod, tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if not task[0].is_critical]


def _of_lower_priority(cluster: Cluster, job: Job, pod: Pod, tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if task[0].priority < job.priority]


def _of_larger_jobs(cluster: Cluster, job: Job, pod: Pod, tasks: Sequence[Task]) -> list[Task]:
    wanted = list(job.held)
    add(wanted, pod.asks)
    least = cluster.dominant_share(wanted) - _SAME_SHARE
    left: dict[Job, Vector] = {}
    found = []
    for other, index in tasks:
        add(held := left.setdefault(other, list(other.held)), other.shape.pods[index].asks, -1)
        if cluster.dominant_share(held) >= least:
            found.append((other, index))
    return found


def _above_share(cluster: Cluster, job: Job, pod: Pod, tasks: Sequence[Task]) -> list[Task]:
    left: dict[Queue, Vector] = {}
    found = []
    for other, index in tasks:
        held = left.setdefault(other.queue, list(other.queue.allocated))
        if exceeds(held, other.queue.deserved):
            add(held, other.shape.pods[index].asks, -1)
            found.append((other, index))
    return found


def _above_deserved(cluster: Cluster, job: Job, pod: Pod, tasks: Sequence[Task]) -> list[Task]:
    wanted = {resource for resource, _ in pod.asks}
    left: dict[Queue, Vector] = {}
    found = []
    for other, index in _in_order(cluster, job, tasks):
        queue, asks = other.queue, other.shape.pods[index].asks
        held = left.get(queue, queue.allocated)
        if wanted.isdisjoint(dict(asks)) or not is_borrowed(queue, held, other.shape.pods[index]):
            continue
        add(rest := list(held), asks, -1)
        if not exceeds(queue.guarantee, rest):
            left[queue] = rest
            found.append((other, index))
    return found


def is_borrowed(queue: Queue, held: Vector, pod: Pod) -> bool:
    """Under the capacity plugin. So is a pod that asks for nothing of what the queue deserves."""
    deserves_some = False
    for resource, _ in pod.asks:
        if resource in queue.compared and held[resource] > queue.deserved[resource]:
            return True
        deserves_some |= queue.deserved[resource] >= SLACK
    return not deserves_some
