"""Chooses victims as the preempt action does within a queue, and reclaim does between queues."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property

from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.model import (
    MIN_RESOURCE,
    JobInfo,
    QueueAttr,
    Resources,
    TaskInfo,
    TaskSpec,
    add,
    exceeds,
    fits,
    zero_resources,
)
from dashboard.schedulers.volcano.nodes import IdleResources, nodes_in
from dashboard.schedulers.volcano.snapshot import Snapshot

# A plugin takes the pod that needs room and the pods of one node, and returns those that may go.
_VictimsFn = Callable[[Snapshot, TaskInfo, Sequence[TaskInfo]], list[TaskInfo]]

_SHARE_DELTA = 0.000001  # The drf plugin ignores a smaller difference.


def _gang(_: Snapshot, __: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    """Give up the pods above each job's minimum."""
    taken: Counter[JobInfo] = Counter()
    victims = []
    for task in candidates:
        if len(task.job.placed) - taken[task.job] > task.job.gang.min_available:
            taken[task.job] += 1
            victims.append(task)
    return victims


def _conformance(_: Snapshot, __: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    return [task for task in candidates if not task.job.is_critical]


def _priority(_: Snapshot, preemptor: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    return [task for task in candidates if task.job.priority < preemptor.job.priority]


def _drf(snapshot: Snapshot, preemptor: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    """Give up the pods of jobs whose dominant share stays at least the preemptor's."""
    add(wanted := preemptor.job.allocated.copy(), preemptor.spec.requests)
    least_share = snapshot.dominant_share(wanted) - _SHARE_DELTA
    allocations = {task.job: task.job.allocated.copy() for task in candidates}
    victims = []
    for task in candidates:
        add(allocations[task.job], task.spec.requests, -1)
        if snapshot.dominant_share(allocations[task.job]) >= least_share:
            victims.append(task)
    return victims


def _proportion(_: Snapshot, __: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    """Give up a queue's pods for as long as it has more than it deserves."""
    allocations = {task.job.queue: task.job.queue.allocated.copy() for task in candidates}
    victims = []
    for task in candidates:
        if exceeds(allocated := allocations[task.job.queue], task.job.queue.deserved):
            add(allocated, task.spec.requests, -1)
            victims.append(task)
    return victims


def _capacity(
    snapshot: Snapshot, reclaimer: TaskInfo, candidates: Sequence[TaskInfo]
) -> list[TaskInfo]:
    """Give up borrowed pods that share a resource with the reclaimer, down to the guarantee."""
    wanted = dict(reclaimer.spec.requests).keys()
    allocations: dict[QueueAttr, Resources] = {}
    victims = []
    for task in _in_eviction_order(snapshot, reclaimer.job, candidates):
        queue, spec = task.job.queue, task.spec
        allocated = allocations.get(queue, queue.allocated)
        if wanted.isdisjoint(dict(spec.requests)) or not _is_borrowed(queue, allocated, spec):
            continue
        add(rest := allocated.copy(), spec.requests, -1)
        if all(rest[name] + MIN_RESOURCE > least for name, least in queue.guarantee.items()):
            allocations[queue] = rest
            victims.append(task)
    return victims


def _is_borrowed(queue: QueueAttr, allocated: Resources, task: TaskSpec) -> bool:
    """Follow the capacity plugin, to which a pod that requests nothing deserved is borrowed too."""
    requests_deserved = False
    for resource, _ in task.requests:
        if resource in queue.deserved_resources and allocated[resource] > queue.deserved[resource]:
            return True
        requests_deserved |= queue.deserved[resource] >= MIN_RESOURCE
    return not requests_deserved


def _in_eviction_order(
    snapshot: Snapshot, preemptor: JobInfo, tasks: Sequence[TaskInfo]
) -> list[TaskInfo]:
    """Put the nearest queue in the tree first, then the last queue and job, then the newest pod."""

    def order(task: TaskInfo) -> tuple[object, ...]:
        job = task.job
        common_ancestors = sum(queue in preemptor.queue.path for queue in job.queue.path)
        *job_order, age = snapshot.job_order(job)
        return common_ancestors, snapshot.queue_order(job.queue), job_order, task.number, age

    return sorted(tasks, key=order, reverse=True)


class EvictingAction(ABC):
    """Makes room for a gang's pods, on one node at a time. It lasts for one cycle."""

    name: str

    def __init__(self, snapshot: Snapshot, moved: Container[TaskInfo]) -> None:
        """`moved` has the pods that have got or lost their node in this cycle."""
        self._snapshot, self._nodes, self._moved = snapshot, snapshot.nodes, moved
        self._tiers = [tier.split() for tier in snapshot.configuration[self.name].split(",")]
        self._plugins: dict[str, _VictimsFn] = {"gang": _gang, "conformance": _conformance}
        if self.name == "preempt":
            self._plugins |= {"priority": _priority, "drf": _drf}
        elif snapshot.policy == Policy.PROPORTION:
            self._plugins["proportion"] = _proportion
        elif snapshot.policy in CAPACITY:
            self._plugins["capacity"] = _capacity
        # These are the nodes that were searched in vain, by the queue and the kind of pod.
        # Under the queue None are those that are of no use to any queue.
        self._ruled_out: defaultdict[tuple[QueueAttr | None, TaskSpec], int] = defaultdict(int)

    def find_victims(self, job: JobInfo) -> tuple[dict[TaskInfo, int], list[TaskInfo]]:
        """Return nodes for enough pods to make the job ready, and the pods that must go for it.

        Both are empty if there is no way. The snapshot is left as it was."""
        assignment: dict[TaskInfo, int] = {}
        victims: dict[TaskInfo, int] = {}
        refused = set()
        for number, spec in enumerate(job.gang.tasks):
            task = TaskInfo(job, number)
            if number in job.placed or task in self._moved or spec in refused:
                continue
            if (node := self._make_room(task, victims)) is None:
                refused.add(spec)
                continue
            self._snapshot.assign(task, node)
            assignment[task] = node
            if job.is_ready:
                break
        is_ready = job.is_ready
        for task in assignment:
            self._snapshot.unassign(task)
        for victim, node in victims.items():
            self._snapshot.assign(victim, node)
        return (assignment, list(victims)) if is_ready else ({}, [])

    def _make_room(self, task: TaskInfo, victims: dict[TaskInfo, int]) -> int | None:
        """Evict pods from one node until this pod fits, add them to `victims`, and return it."""
        snapshot, job, spec = self._snapshot, task.job, task.spec
        for node in self._candidate_nodes(job, spec) if job.queue.admits(spec.requests) else ():
            snapshot.searches_left -= 1
            if snapshot.searches_left < 0:
                return None
            candidates = [
                other
                for other in self._nodes.tasks[node]
                if other not in self._moved and self._may_evict(job, other.job)
            ]
            if self._nodes.random:  # Volcano goes through a node's pods in no set order.
                self._nodes.random.shuffle(candidates)
            evicted = {}
            for victim in self._permitted_victims(task, candidates):
                if self._has_room(job, spec, node):
                    break
                evicted[victim] = snapshot.unassign(victim)
            # Reclaim skips a node that has no candidates, even if the pod fits there. The gang
            # plugin then drops the whole attempt. Without it, the pod is placed in the next cycle.
            is_skipped = self.name == "reclaim" and not candidates and "gang" in snapshot.plugins
            if self._has_room(job, spec, node) and not is_skipped:
                victims |= evicted
                return node
            for victim in evicted:
                snapshot.assign(victim, node)
            if node not in job.placed.values():
                self._rule_out(job.queue, spec, node, has_evicted=bool(victims))
        return None

    def _permitted_victims(self, task: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        """Return the victims of the first tier whose plugins agree on any, in order of eviction.

        So the gang plugin, in a tier of its own, gives up pods whatever their queue deserves."""
        for tier in self._tiers:
            agreed: list[TaskInfo] = []
            for plugin in (self._plugins[name] for name in tier if name in self._plugins):
                if not (permitted := plugin(self._snapshot, task, candidates)):
                    agreed = []
                    break
                # Where two plugins have no victim in common, Volcano starts afresh with the next.
                agreed = [other for other in agreed if other in permitted] if agreed else permitted
            if agreed:
                return _in_eviction_order(self._snapshot, task.job, agreed)
        return []

    @abstractmethod
    def _candidate_nodes(self, job: JobInfo, task: TaskSpec) -> Iterator[int]: ...

    @abstractmethod
    def _may_evict(self, job: JobInfo, other: JobInfo) -> bool: ...

    def _has_room(self, job: JobInfo, task: TaskSpec, node: int) -> bool:
        return self._nodes.has_room(node, task)

    def _rule_out(self, queue: QueueAttr, task: TaskSpec, node: int, has_evicted: bool) -> None:
        """Spare later pods of that kind a search of the node that would fail alike."""
        self._ruled_out[queue, task] |= 1 << node


class PreemptAction(EvictingAction):
    name = "preempt"

    def _candidate_nodes(self, job: JobInfo, task: TaskSpec) -> Iterator[int]:
        if not fits(task.requests, zero_resources(), job.queue.allocatable):
            return
        voters = {name for tier in self._tiers for name in tier}
        goes_by_priority = "priority" in voters and voters.isdisjoint(("gang", "drf"))
        nodes = 0
        for priority, hosts in self._nodes_by_priority[job.queue].items():
            if priority < job.priority or not goes_by_priority:
                nodes |= hosts
        nodes &= task.selected_nodes & ~self._ruled_out[job.queue, task]
        is_allowed = job.queue.can_allocate(task.requests)
        if is_allowed and (idle_node := self._snapshot.find_node(task)) is not None:
            nodes |= 1 << idle_node
        yield from self._nodes.best_first(task, list(nodes_in(nodes)))

    @cached_property
    def _nodes_by_priority(self) -> dict[QueueAttr, dict[int, int]]:
        """The nodes on which each queue has pods of each priority."""
        nodes: defaultdict[QueueAttr, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for node, tasks in enumerate(self._nodes.tasks):
            for job, _ in tasks:
                nodes[job.queue][job.priority] |= 1 << node
        return nodes

    def _may_evict(self, job: JobInfo, other: JobInfo) -> bool:
        return other.queue is job.queue and other is not job

    def _has_room(self, job: JobInfo, task: TaskSpec, node: int) -> bool:
        return self._nodes.has_room(node, task) and job.queue.can_allocate(task.requests)


class ReclaimAction(EvictingAction):
    name = "reclaim"

    def _candidate_nodes(self, job: JobInfo, task: TaskSpec) -> Iterator[int]:
        nodes = self._promising_nodes(job, task) if self._may_reclaim(job.queue, task) else iter(())
        if random := self._nodes.random:  # Volcano takes them in no set order.
            random.shuffle(shuffled := list(nodes))
            return iter(shuffled)
        return nodes

    def _may_reclaim(self, queue: QueueAttr, task: TaskSpec) -> bool:
        """The capacity plugin asks only that one resource stays within what the queue deserves."""
        if not fits(task.requests, queue.allocated, queue.allocatable):
            return False
        return self._snapshot.policy not in CAPACITY or any(
            queue.allocated[resource] + amount < queue.deserved[resource] + MIN_RESOURCE
            for resource, amount in task.requests
        )

    def _promising_nodes(self, job: JobInfo, task: TaskSpec) -> Iterator[int]:
        nodes = ~(self._ruled_out[None, task] | self._ruled_out[job.queue, task])
        while (node := self._idle_at_best.first_fit(task, nodes)) is not None:
            yield node
            nodes &= ~(1 << node)

    @cached_property
    def _idle_at_best(self) -> IdleResources:
        return IdleResources([self._most_idle(node) for node in range(len(self._nodes.tasks))])

    def _most_idle(self, node: int) -> Resources:
        """Return what would be idle on a node without every pod that a plugin might give up."""
        candidates = [
            task
            for task in self._nodes.tasks[node]
            if task.job.queue.is_reclaimable and task not in self._moved
        ]
        idle = self._nodes.idle[node].copy() if candidates else zero_resources()
        for task in filter(self._might_be_victim, candidates):
            add(idle, task.spec.node_requests)
        return idle

    def _might_be_victim(self, task: TaskInfo) -> bool:
        job, queue, policy = task.job, task.job.queue, self._snapshot.policy
        if len(job.placed) > job.gang.min_available or self._ignores_shares:
            return True
        if policy == Policy.PROPORTION:
            return exceeds(queue.allocated, queue.deserved)
        return policy in CAPACITY and _is_borrowed(queue, queue.allocated, task.spec)

    @cached_property
    def _ignores_shares(self) -> bool:
        return any("conformance" in tier and "gang" not in tier for tier in self._tiers)

    def _may_evict(self, job: JobInfo, other: JobInfo) -> bool:
        return other.queue is not job.queue and other.queue.is_reclaimable

    def _rule_out(self, queue: QueueAttr, task: TaskSpec, node: int, has_evicted: bool) -> None:
        if not has_evicted:
            self._idle_at_best.idle[node] = self._most_idle(node)
        # Another queue may still succeed there, by evicting the pods of this one.
        has_pods_there = any(other.job.queue is queue for other in self._nodes.tasks[node])
        self._ruled_out[queue if has_pods_there else None, task] |= 1 << node


EVICTING_ACTIONS: dict[str, type[EvictingAction]] = {
    "preempt": PreemptAction,
    "reclaim": ReclaimAction,
}
