"""The state that a cycle works on: which pod is on which node, and what each queue holds."""

from random import Random

from dashboard.schedulers.volcano.configuration import CAPACITY
from dashboard.schedulers.volcano.simulation.entities import SLACK, Job, Pod, Queue, Task, fits
from dashboard.schedulers.volcano.simulation.packing import Room, members
from dashboard.schedulers.volcano.simulation.scene import Scene
from dashboard.schedulers.volcano.simulation.scores import score

_MOST_EFFORT = 1500  # Searches of a node for pods to evict.


class Cluster:
    def __init__(
        self, scene: Scene, queues: list[Queue], chance: Random | None, noise: float
    ) -> None:
        """With no `chance`, a pod takes the first node that has room. Else that with the best
        score, to which up to `noise` is added for the pods that have since come and gone."""
        self.scene, self.chance, self._noise = scene, chance, noise
        self.queues = {queue.key: queue for queue in queues}
        self.jobs: list[Job] = []
        self.room = Room(scene.nodes)
        self.hosted: list[dict[Task, None]] = [{} for _ in scene.nodes]
        self.used = scene.zeroes()
        self.misfits = 0  # What this guess at the pods' nodes fails to account for.
        self.effort = _MOST_EFFORT
        self.is_cut_short = False
        self._by_priority = scene.tuning["priority"] != "off"
        self._packs = "binpack" in scene.tuning["plugins"].split()
        self._by_share = "drf" in scene.tuning["plugins"].split()

    def place(self, job: Job, index: int, node: int) -> None:
        job.placed[index] = node
        self.hosted[node][job, index] = None
        pod = job.shape.pods[index]
        self.room.take(node, pod)
        self._count(job, pod, 1)

    def remove(self, job: Job, index: int) -> int:
        node = job.placed.pop(index)
        del self.hosted[node][job, index]
        pod = job.shape.pods[index]
        self.room.give(node, pod)
        self._count(job, pod, -1)
        return node

    def _count(self, job: Job, pod: Pod, sign: int) -> None:
        for resource, amount in pod.asks:
            change = amount * sign
            job.held[resource] += change
            self.used[resource] += change
            for queue in job.queue.path:
                queue.allocated[resource] += change

    def allows(self, job: Job, pod: Pod) -> bool:
        """Whether its queue lets it have a node."""
        if not job.queue.is_open or (job.queue.is_paused and not job.is_sized):
            return False
        return all(fits(pod.asks, queue.allocated, queue.limit) for queue in job.queue.path)

    def node_for(self, pod: Pod) -> int | None:
        if not fits(pod.asks, self.used, self.scene.total):
            return None
        if self.chance is None:
            return self.room.first(pod)
        roomy = [node for node in members(pod.nodes) if self.room.has(node, pod)]
        return self.best_first(pod, roomy)[0] if roomy else None

    def best_first(self, pod: Pod, nodes: list[int]) -> list[int]:
        if (chance := self.chance) is None or len(nodes) < 2:
            return nodes
        free, offered = self.room.free, self.scene.nodes
        return sorted(
            nodes,
            key=lambda node: (
                -score(pod, free[node], offered[node], self._packs) - chance.random() * self._noise
            ),
        )

    def update_share(self, queue: Queue) -> None:
        parts = [
            held / deserved
            for held, deserved in zip(queue.allocated, queue.deserved, strict=True)
            if deserved >= SLACK
        ]
        queue.share = max(parts, default=float(self.scene.policy in CAPACITY))

    def queue_order(self, queue: Queue) -> tuple[float, ...]:
        """In a tree, the shares of the two queues at which their paths part decide."""
        order: list[float] = [-queue.priority]
        for each in queue.path:
            order += each.share, not any(each.deserved), each.rank
        return tuple(order)

    def job_order(self, job: Job) -> tuple[int, bool, float, str]:
        share = self.dominant_share(job.held) if job.placed and self._by_share else 0
        return -job.priority * self._by_priority, job.is_ready, share, job.age

    def dominant_share(self, amounts: list[float]) -> float:
        pairs = zip(amounts, self.scene.total, strict=True)
        return max((amount / total for amount, total in pairs if total), default=0)
