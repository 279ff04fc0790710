"""Chooses victims as the preempt action does within a queue, and reclaim does between queues."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property

from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES, Policy
from dashboard.schedulers.volcano.model import JobInfo, QueueAttr, Resources, TaskInfo, TaskSpec
from dashboard.schedulers.volcano.nodes import IdleResources, nodes_in
from dashboard.schedulers.volcano.snapshot import Snapshot

_SHARE_DELTA = 0.000001  # The drf plugin ignores a smaller difference.
# A plugin takes the pod that needs room and the pods of one node, and gives those that may go.
_Plugin = Callable[[TaskInfo, list[TaskInfo]], Iterable[TaskInfo]]


class EvictingAction(ABC):
    """Makes room for a job's pods, on one node at a time. It lasts for one cycle."""

    name: str

    def __init__(self, snapshot: Snapshot, moved: Container[TaskInfo]) -> None:
        """`moved` has the pods that have got or lost their node in this cycle."""
        self._snapshot, self._nodes, self._moved = snapshot, snapshot.nodes, moved
        self._tiers = snapshot.tiers[self.name]
        self._plugins: dict[str, _Plugin] = {"gang": self._gang, "conformance": self._conformance}
        # These are the nodes that were searched in vain, by the queue and the kind of pod.
        # Under the queue None are those that are of no use to any queue.
        self._ruled_out: defaultdict[tuple[QueueAttr | None, TaskSpec], int] = defaultdict(int)

    def find_victims(self, job: JobInfo) -> tuple[dict[TaskInfo, int], list[TaskInfo]]:
        """Return a node for each pod that a starving job can place, and the pods to evict.

        The gang plugin drops both unless they make the job ready. The snapshot stays as it was."""
        snapshot, assignment, refused = self._snapshot, {}, set()
        victims: dict[TaskInfo, int] = {}
        for number, spec in enumerate(job.gang.tasks):
            task = TaskInfo(job, number)
            if number in job.placed or task in self._moved or spec in refused:
                continue
            if self.name == "preempt" and snapshot.preempts_once and number in job.nominated:
                continue
            if (node := self._make_room(task, victims)) is None:
                refused.add(spec)
                continue
            snapshot.assign(task, node)
            assignment[task] = node
            if not snapshot.is_starving(job, self.name):
                break
        is_enough = job.is_ready or not snapshot.has_gang_plugin
        for task in assignment:  # Undo the trial.
            snapshot.unassign(task)
        for victim, node in victims.items():
            snapshot.assign(victim, node)
        self._update_shares(victims)
        return (assignment, list(victims)) if is_enough else ({}, [])

    def _make_room(self, task: TaskInfo, victims: dict[TaskInfo, int]) -> int | None:
        """Evict pods until `task` fits on a node, add them to `victims`, and return the node."""
        snapshot, job, spec = self._snapshot, task.job, task.spec
        for node in self._candidate_nodes(job, spec) if job.queue.admits(spec.requests) else ():
            snapshot.searches_left -= 1
            if snapshot.searches_left < 0:
                return None
            evictable = self._evictable_pods(node)
            candidates = [other for other in evictable if self._may_evict(job, other.job)]
            if self._nodes.random:  # Volcano goes through a node's pods in no set order.
                self._nodes.random.shuffle(candidates)
            self._update_shares(candidates)
            self._nodes.idle_before_evictions.setdefault(node, Resources(self._nodes.idle[node]))
            evicted = {}
            for victim in self._permitted_victims(task, candidates):
                if self._has_room(job, spec, node):
                    break
                evicted[victim] = snapshot.unassign(victim)
            # Reclaim skips a node that has no candidates, even if the pod fits there.
            if self._has_room(job, spec, node) and (candidates or self.name == "preempt"):
                victims |= evicted
                return node
            for victim in evicted:  # The evictions did not make room, so undo them.
                snapshot.assign(victim, node)
            if node not in job.placed.values():
                self._rule_out(job.queue, spec, node, has_evicted=bool(victims))
        return None

    def _update_shares(self, tasks: Iterable[TaskInfo]) -> None:
        """Update the shares by which victims' queues are ordered, as each eviction changes them."""
        for queue in {ancestor for task in tasks for ancestor in task.job.queue.path}:
            self._snapshot.update_share(queue)

    def _evictable_pods(self, node: int) -> Iterator[TaskInfo]:
        """Yield the pods of a node that the action offers to the plugins, whoever asks for room."""
        for task in self._nodes.tasks[node]:
            traits = task.traits
            is_spared = not traits.is_preemptable or (traits.is_starting and self.name == "reclaim")
            if not is_spared and task not in self._moved:
                yield task

    def _permitted_victims(self, task: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        """Return the victims of the first tier whose plugins agree on any, in order of eviction.

        So the gang plugin, in a tier of its own, gives up pods whatever their queue deserves."""
        for tier in self._tiers:
            agreed: list[TaskInfo] = []
            for plugin in filter(None, map(self._plugins.get, tier)):
                if not (permitted := list(plugin(task, candidates))):
                    agreed = []
                    break
                # Where two plugins have no victim in common, Volcano starts afresh with the next.
                agreed = [other for other in agreed if other in permitted] if agreed else permitted
            if agreed:
                return self._in_eviction_order(task.job, agreed)
        return []

    def _in_eviction_order(self, preemptor: JobInfo, tasks: list[TaskInfo]) -> list[TaskInfo]:
        """Sort victims: nearest queue in the tree, then last queue and job, then newest pod."""

        def order(task: TaskInfo) -> tuple[object, ...]:
            queue = task.job.queue
            common_ancestors = sum(ancestor in preemptor.queue.path for ancestor in queue.path)
            *job_order, age = self._snapshot.job_order(task.job)
            # Between pods of the same second, their random uids decide.
            pod_order = task.traits.order, "" if task.job.pods else age
            return common_ancestors, self._snapshot.queue_order(queue), job_order, pod_order

        return sorted(tasks, key=order, reverse=True)

    def _gang(self, _: TaskInfo, candidates: list[TaskInfo]) -> Iterator[TaskInfo]:
        """Yield the pods that the gang plugin lets go: those above their job's minimum."""
        taken: Counter[JobInfo] = Counter()
        for task in candidates:
            if len(task.job.placed) - taken[task.job] > task.job.gang.min_available:
                taken[task.job] += 1
                yield task

    def _conformance(self, _: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        return [task for task in candidates if not task.job.is_critical]

    @abstractmethod
    def _candidate_nodes(self, job: JobInfo, task: TaskSpec) -> Iterable[int]: ...

    @abstractmethod
    def _may_evict(self, job: JobInfo, other: JobInfo) -> bool: ...

    def _has_room(self, job: JobInfo, task: TaskSpec, node: int) -> bool:
        return self._nodes.has_room(node, task)

    def _rule_out(self, queue: QueueAttr, task: TaskSpec, node: int, has_evicted: bool) -> None:
        """Spare later pods of that kind a search of the node that would fail alike."""
        self._ruled_out[queue, task] |= 1 << node


class PreemptAction(EvictingAction):
    name = "preempt"

    def __init__(self, snapshot: Snapshot, moved: Container[TaskInfo]) -> None:
        super().__init__(snapshot, moved)
        self._plugins |= {"priority": self._priority, "drf": self._drf}
        # This has the nodes on which each queue has pods of each priority.
        self._hosts: dict[QueueAttr, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for node, tasks in enumerate(self._nodes.tasks):
            for job, _ in tasks:
                self._hosts[job.queue][job.priority] |= 1 << node

    def _priority(self, preemptor: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        return [task for task in candidates if task.job.priority < preemptor.job.priority]

    def _drf(self, preemptor: TaskInfo, candidates: list[TaskInfo]) -> Iterator[TaskInfo]:
        """Yield the pods whose job, without them, keeps at least the preemptor's share."""
        share = self._snapshot.dominant_share(preemptor.job.allocated.plus(preemptor.spec.requests))
        allocations = {task.job: Resources(task.job.allocated) for task in candidates}
        for task in candidates:
            allocations[task.job].add(task.spec.requests, -1)
            if self._snapshot.dominant_share(allocations[task.job]) >= share - _SHARE_DELTA:
                yield task

    def _candidate_nodes(self, job: JobInfo, task: TaskSpec) -> list[int]:
        """Return, best first, the nodes where the job's queue has pods to evict or a pod fits."""
        if not Resources().can_grow(task.requests, job.queue.allocatable):
            return []
        plugins = {name for tier in self._tiers for name in tier}
        goes_by_priority = "priority" in plugins and plugins.isdisjoint(("gang", "drf"))
        node_bits = 0
        for priority, hosts in self._hosts[job.queue].items():
            if priority < job.priority or not goes_by_priority:
                node_bits |= hosts
        node_bits &= task.open_nodes & ~self._ruled_out[job.queue, task]
        is_allowed = job.queue.can_allocate(task.requests)
        if is_allowed and (idle_node := self._snapshot.find_node(task)) is not None:
            node_bits |= 1 << idle_node
        return self._nodes.best_first(task, list(nodes_in(node_bits)))

    def _may_evict(self, job: JobInfo, other: JobInfo) -> bool:
        return other.queue is job.queue and other is not job

    def _has_room(self, job: JobInfo, task: TaskSpec, node: int) -> bool:
        return self._nodes.has_room(node, task) and job.queue.can_allocate(task.requests)


class ReclaimAction(EvictingAction):
    name = "reclaim"

    def __init__(self, snapshot: Snapshot, moved: Container[TaskInfo]) -> None:
        super().__init__(snapshot, moved)
        if snapshot.policy == Policy.PROPORTION:
            self._plugins["proportion"] = self._proportion
        elif snapshot.policy in CAPACITY_POLICIES:
            self._plugins["capacity"] = self._capacity
        tiers = self._tiers
        self._ignores_shares = any("conformance" in tier and "gang" not in tier for tier in tiers)

    def _proportion(self, _: TaskInfo, candidates: list[TaskInfo]) -> Iterator[TaskInfo]:
        """Yield a queue's pods as victims for as long as the queue has more than it deserves."""
        allocations = {task.job.queue: Resources(task.job.queue.allocated) for task in candidates}
        for task in candidates:
            if allocations[task.job.queue].exceeds(task.job.queue.deserved):
                allocations[task.job.queue].add(task.spec.requests, -1)
                yield task

    def _capacity(self, reclaimer: TaskInfo, candidates: list[TaskInfo]) -> Iterator[TaskInfo]:
        """Yield borrowed pods that use a resource of the reclaimer, and keep each guarantee."""
        wanted = dict(reclaimer.spec.requests).keys()
        allocations = {task.job.queue: task.job.queue.allocated for task in candidates}
        for task in self._in_eviction_order(reclaimer.job, candidates):
            queue, requests = task.job.queue, task.spec.requests
            if not wanted.isdisjoint(dict(requests)) and _is_borrowed(task, allocations[queue]):
                rest = allocations[queue].plus(requests, -1)
                if all(rest[name] >= least for name, least in queue.guarantee.items()):
                    allocations[queue] = rest
                    yield task

    def _candidate_nodes(self, job: JobInfo, task: TaskSpec) -> Iterable[int]:
        nodes = self._promising_nodes(job, task) if self._may_reclaim(job.queue, task) else ()
        if (random := self._nodes.random) and not self._is_in_list_order(job, task):
            random.shuffle(shuffled := list(nodes))
            return shuffled
        return nodes

    def _is_in_list_order(self, job: JobInfo, task: TaskSpec) -> bool:
        """Tell whether reclaim goes through the nodes in the order of the scheduler's list.

        It takes them from a map once allocate has found room on a node that refuses the pod."""
        if not self._nodes.keeps_order:
            return False
        closed_nodes = ((1 << len(self._nodes.tasks)) - 1) & ~task.open_nodes
        was_tried = job.queue.can_allocate(task.requests)
        return not was_tried or self._nodes.first_fit(task, closed_nodes) is None

    def _may_reclaim(self, queue: QueueAttr, task: TaskSpec) -> bool:
        """Tell whether the queue may reclaim. Under capacity, one deserved resource is enough."""
        if not queue.allocated.can_grow(task.requests, queue.allocatable):
            return False
        return self._snapshot.policy not in CAPACITY_POLICIES or any(
            queue.allocated[resource] + amount < queue.deserved[resource] + Resources.TOLERANCE
            for resource, amount in task.requests
        )

    def _promising_nodes(self, job: JobInfo, task: TaskSpec) -> Iterator[int]:
        """Yield the nodes on which the pod would fit if every possible victim were evicted."""
        nodes = task.open_nodes & ~(self._ruled_out[None, task] | self._ruled_out[job.queue, task])
        while (node := self._idle_at_best.first_fit(task, nodes)) is not None:
            yield node
            nodes &= ~(1 << node)

    @cached_property
    def _idle_at_best(self) -> IdleResources:
        return IdleResources([self._most_idle(node) for node in range(len(self._nodes.tasks))])

    def _most_idle(self, node: int) -> Resources:
        """Return what would be idle on a node without every pod that a plugin might give up."""
        candidates = [task for task in self._evictable_pods(node) if task.job.queue.is_reclaimable]
        idle = Resources(self._nodes.idle[node] if candidates else {})
        for task in filter(self._might_be_victim, candidates):
            idle.add(task.spec.node_requests)
        return idle

    def _might_be_victim(self, task: TaskInfo) -> bool:
        """Tell whether any plugin might let reclaim evict the pod."""
        job, queue, policy = task.job, task.job.queue, self._snapshot.policy
        if len(job.placed) > job.gang.min_available or self._ignores_shares:
            return True
        if policy == Policy.PROPORTION:
            return queue.allocated.exceeds(queue.deserved)
        return policy in CAPACITY_POLICIES and _is_borrowed(task, queue.allocated)

    def _may_evict(self, job: JobInfo, other: JobInfo) -> bool:
        return other.queue is not job.queue and other.queue.is_reclaimable

    def _rule_out(self, queue: QueueAttr, task: TaskSpec, node: int, has_evicted: bool) -> None:
        """Record that reclaim found no room for such a pod on the node, to skip it next time."""
        if not has_evicted:
            self._idle_at_best.idle[node] = self._most_idle(node)
        # Another queue may still succeed there, by evicting the pods of this one.
        has_pods_there = any(other.job.queue is queue for other in self._nodes.tasks[node])
        self._ruled_out[queue if has_pods_there else None, task] |= 1 << node


def _is_borrowed(task: TaskInfo, allocated: Resources) -> bool:
    """Tell whether a pod uses a resource that its queue borrows, or none that it deserves."""
    queue, requests_deserved = task.job.queue, False
    for resource, _ in task.spec.requests:
        if resource in queue.deserved_resources and allocated[resource] > queue.deserved[resource]:
            return True
        requests_deserved |= queue.deserved[resource] >= Resources.TOLERANCE
    return not requests_deserved
