"""Preempt, within a queue, and reclaim, between queues. Both make room on one node at a time."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.simulation.admission import wants_nodes
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.entities import (
    SLACK,
    Job,
    Pod,
    Queue,
    Task,
    Vector,
    add,
    fits,
)
from dashboard.schedulers.volcano.simulation.packing import Room, members
from dashboard.schedulers.volcano.simulation.shares import exceeds
from dashboard.schedulers.volcano.simulation.victims import is_borrowed, tiers_of, victims


class Swap(NamedTuple):
    """A job's pods are promised the room of others."""

    job: Job
    promised: list[int]
    evicted: list[tuple[Job, int, int]]  # With the node that each was on.


class Evictor(ABC):
    """One run of one of the two actions."""

    action = ""

    def __init__(self, cluster: Cluster, settled: set[Task]) -> None:
        """Only the `settled` pods run yet, and so can be evicted."""
        self._cluster, self._settled = cluster, settled
        self._tiers = tiers_of(cluster, self.action)
        self._hopeless: defaultdict[object, int] = defaultdict(int)

    def swaps(self) -> Iterator[Swap]:
        cluster = self._cluster
        for queue in sorted(cluster.queues.values(), key=cluster.queue_order):
            if not queue.is_open or cluster.is_cut_short:
                continue
            refused = set()
            starving = (
                job
                for job in queue.jobs
                if job.may_evict and job.is_sized and wants_nodes(job) and not job.is_ready
            )
            for job in sorted(starving, key=cluster.job_order):
                if (kind := (id(job.shape), len(job.placed))) in refused:
                    continue
                if swap := self._swap(job):
                    yield swap
                else:
                    refused.add(kind)

    def undo(self, swap: Swap) -> None:
        for index in swap.promised:
            self._cluster.remove(swap.job, index)
        for each in swap.evicted:
            self._cluster.place(*each)

    def _swap(self, job: Job) -> Swap | None:
        swap, refused = Swap(job, [], []), set()
        for index in job.unplaced:
            pod = job.shape.pods[index]
            if (job, index) in self._settled:  # Just evicted, and not yet made again.
                continue
            if pod in refused or not self._make_room(swap, index):
                refused.add(pod)
            elif job.is_ready:
                for other, _, _ in swap.evicted:
                    self._cluster.update_share(other.queue)
                return swap
        self.undo(swap)
        return None

    def _make_room(self, swap: Swap, index: int) -> bool:
        cluster, job = self._cluster, swap.job
        pod = job.shape.pods[index]
        for node in self._nodes(job, pod):
            if cluster.effort <= 0:
                cluster.is_cut_short = True
                return False
            cluster.effort -= 1
            tasks = [
                task
                for task in cluster.hosted[node]
                if task in self._settled and self._is_exposed(job, task[0])
            ]
            if cluster.chance:
                cluster.chance.shuffle(tasks)
            evicted = []
            for other, number in victims(cluster, self._tiers, job, pod, tasks):
                if self._has_room(job, pod, node):
                    break
                evicted.append((other, number, cluster.remove(other, number)))
            if self._has_room(job, pod, node) and (tasks or self.action == "preempt"):
                cluster.place(job, index, node)
                swap.promised.append(index)
                swap.evicted.extend(evicted)
                return True
            for each in evicted:
                cluster.place(*each)
            if node not in job.placed.values():
                self._rule_out(swap, pod, node)
        return False

    @abstractmethod
    def _nodes(self, job: Job, pod: Pod) -> Iterator[int]: ...

    @abstractmethod
    def _is_exposed(self, job: Job, other: Job) -> bool: ...

    @abstractmethod
    def _has_room(self, job: Job, pod: Pod, node: int) -> bool: ...

    @abstractmethod
    def _rule_out(self, swap: Swap, pod: Pod, node: int) -> None:
        """Spares later pods a search of that node that would fail alike."""


class Preemptor(Evictor):
    action = "preempt"

    def _nodes(self, job: Job, pod: Pod) -> Iterator[int]:
        cluster = self._cluster
        if not fits(pod.asks, cluster.scene.zeroes(), job.queue.limit):
            return iter(())
        nodes = 0
        for priority, hosts in self._hosts[job.queue].items():
            if priority < job.priority or not self._goes_by_priority:
                nodes |= hosts
        nodes &= pod.nodes & ~self._hopeless[job.queue, pod]
        free = cluster.node_for(pod) if cluster.allows(job, pod) else None
        return iter(
            cluster.best_first(pod, list(members(nodes if free is None else nodes | 1 << free)))
        )

    @cached_property
    def _goes_by_priority(self) -> bool:
        voters = set(self._cluster.scene.tuning["preempt"].replace(",", " ").split())
        return "priority" in voters and voters.isdisjoint(("gang", "drf"))

    @cached_property
    def _hosts(self) -> dict[Queue, dict[int, int]]:
        """The nodes of each queue's pods, by priority."""
        hosts: defaultdict[Queue, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for job in self._cluster.jobs:
            for node in job.placed.values():
                hosts[job.queue][job.priority] |= 1 << node
        return hosts

    def _is_exposed(self, job: Job, other: Job) -> bool:
        return other.queue is job.queue and other is not job

    def _has_room(self, job: Job, pod: Pod, node: int) -> bool:
        return self._cluster.room.has(node, pod) and self._cluster.allows(job, pod)

    def _rule_out(self, swap: Swap, pod: Pod, node: int) -> None:
        self._hopeless[swap.job.queue, pod] |= 1 << node


class Reclaimer(Evictor):
    action = "reclaim"

    def _nodes(self, job: Job, pod: Pod) -> Iterator[int]:
        """Volcano takes them in no set order."""
        nodes = self._promising(job, pod) if self._is_owed(job, pod) else iter(())
        if chance := self._cluster.chance:
            found = list(nodes)
            return iter(chance.sample(found, len(found)))
        return nodes

    def _promising(self, job: Job, pod: Pod) -> Iterator[int]:
        left = ~(self._hopeless[pod] | self._hopeless[job.queue, pod])
        while (node := self._at_best.first(pod, left)) is not None:
            yield node
            left &= ~(1 << node)

    def _is_owed(self, job: Job, pod: Pod) -> bool:
        """The capacity plugin asks only that one resource stays within what the queue deserves."""
        queue = job.queue
        if not fits(pod.asks, queue.allocated, queue.limit):
            return False
        return self._cluster.scene.policy not in CAPACITY or any(
            queue.allocated[resource] + amount < queue.deserved[resource] + SLACK
            for resource, amount in pod.asks
        )

    @cached_property
    def _at_best(self) -> Room:
        return Room([self._most_room(node) for node in range(len(self._cluster.hosted))])

    def _most_room(self, node: int) -> Vector:
        """Without every pod that a plugin might give up. Reclaim skips a node with no such pods."""
        cluster = self._cluster
        tasks = [
            task
            for task in cluster.hosted[node]
            if task in self._settled and task[0].queue.is_reclaimable
        ]
        room = list(cluster.room.free[node])
        for job, index in tasks:
            if self._may_go(job, pod := job.shape.pods[index]):
                add(room, pod.takes)
        return room if tasks else [0.0] * len(room)

    def _may_go(self, job: Job, pod: Pod) -> bool:
        queue, policy = job.queue, self._cluster.scene.policy
        if len(job.placed) > job.shape.needed or self._ignores_shares:
            return True
        if policy == Policy.PROPORTION:
            return exceeds(queue.allocated, queue.deserved)
        return policy in CAPACITY and is_borrowed(queue, queue.allocated, pod)

    @cached_property
    def _ignores_shares(self) -> bool:
        tiers = (set(each.split()) for each in self._cluster.scene.tuning["reclaim"].split(","))
        return any("conformance" in tier and "gang" not in tier for tier in tiers)

    def _is_exposed(self, job: Job, other: Job) -> bool:
        return other.queue is not job.queue and other.queue.is_reclaimable

    def _has_room(self, job: Job, pod: Pod, node: int) -> bool:
        return self._cluster.room.has(node, pod)

    def _rule_out(self, swap: Swap, pod: Pod, node: int) -> None:
        if not swap.evicted:
            self._at_best.free[node] = self._most_room(node)
        queue = swap.job.queue
        is_home = any(
            task[0].queue is queue and task in self._settled for task in self._cluster.hosted[node]
        )
        self._hopeless[(queue, pod) if is_home else pod] |= 1 << node


EVICTORS: dict[str, type[Evictor]] = {"preempt": Preemptor, "reclaim": Reclaimer}
