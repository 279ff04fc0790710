"""Defines the pods, jobs and queues of a `Snapshot`.

Amounts are floats in Volcano's own units: bytes of memory, and thousandths of everything else."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from dashboard.domain.queues import QueueKey

Requests = tuple[tuple[str, float], ...]  # These list only the resources that are not zero.
JobOrder = tuple[int, bool, float, str]

PODS = "pods"


def to_volcano_units(resource: str, amount: Decimal) -> float:
    return float(amount if resource == "memory" else amount * 1000)


def from_volcano_units(resource: str, amount: float) -> Decimal:
    return Decimal(round(amount)) / (1 if resource == "memory" else 1000)


class Resources(dict[str, float]):
    """Holds an amount of each resource, which is zero if it is not listed."""

    TOLERANCE = 0.1  # Volcano ignores a smaller difference.

    def __missing__(self, resource: str) -> float:
        return 0.0

    def add(self, requests: Iterable[tuple[str, float]], times: int = 1) -> None:
        for resource, amount in requests:
            self[resource] += amount * times

    def plus(self, requests: Requests, times: int = 1) -> "Resources":
        total = Resources(self)
        total.add(requests, times)
        return total

    def can_grow(self, requests: Requests, limit: "Resources") -> bool:
        for resource, amount in requests:  # noqa: SIM110 (a generator takes three times as long)
            if self[resource] + amount > limit[resource]:
                return False
        return True

    def exceeds(self, limit: "Resources") -> bool:
        """Tell whether this is above the limit in any resource that the limit lists."""
        return any(self[resource] >= most + self.TOLERANCE for resource, most in limit.items())


@dataclass(eq=False, slots=True)
class TaskSpec:
    """Describes one kind of pod. All pods of a vcjob's task share it."""

    amounts: Mapping[str, Decimal]  # What it adds to its queue's `status.allocated`.
    requests: Requests
    node_requests: Requests  # What it takes from a node, which also counts its pods.
    selected_nodes: int  # One bit for each node that its selector, affinity and queue allow.
    open_nodes: int  # Of those, the nodes that take it now: it tolerates their taints.


class PodTraits(NamedTuple):
    """Holds what decides whether a pod is evicted, and before which others."""

    priority: int
    index_in_task: int
    created: float = inf  # In seconds since 1970. A pod that is yet to be created is the newest.
    is_preemptable: bool = True
    is_starting: bool = False  # It is bound but not Running, so reclaim passes over it.

    @property
    def order(self) -> tuple[float, ...]:
        """Return a key by which pods are placed first to last, and evicted last to first."""
        return -self.priority, self.index_in_task, self.created


@dataclass(eq=False)
class GangSpec:
    """Describes what a job requests. Jobs that are alike share it."""

    minimum: Requests  # What the fewest pods that it runs with request together.
    min_resources: Requests | None  # The PodGroup's field, which the enqueue action checks.
    knows_requests: bool
    tasks: tuple[TaskSpec, ...] = ()  # In the order of placing, without pods that request nothing.
    min_available: int = 0  # How many of `tasks` it needs on nodes to be Running.
    can_backfill: bool = True  # If False, no node takes any of its pods that request nothing.

    @cached_property
    def total_requests(self) -> Requests:
        total = Resources()
        for task, count in Counter(self.tasks).items():
            total.add(task.requests, count)
        return tuple(total.items())


class WaitingJobs:
    """Keeps the jobs of a queue that one action would try, grouped with those that fail alike.

    So a cycle takes time for each kind of job that waits, and not for each job."""

    def __init__(self) -> None:
        self._entries: dict[JobInfo, _WaitingJob] = {}
        self._by_kind: dict[object, list[_WaitingJob]] = {}  # Each list is sorted.

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, job: "JobInfo", order: JobOrder) -> None:
        kind = job.gang, len(job.placed), job.state, job.lacking_resource
        entry = self._entries[job] = _WaitingJob(order, job.uid, job, kind)
        insort(self._by_kind.setdefault(kind, []), entry)

    def discard(self, job: "JobInfo") -> None:
        if entry := self._entries.pop(job, None):
            alike = self._by_kind[entry.kind]
            del alike[bisect_left(alike, entry)]
            if not alike:
                del self._by_kind[entry.kind]

    def in_order(self) -> Iterator["JobInfo"]:
        """Yield the first job of each kind. Once the caller requeues it, the next gets its turn."""
        heap = sorted(alike[0] for alike in self._by_kind.values())
        while heap:
            entry = heappop(heap)
            if self._entries.get(entry.job) is not entry:
                continue
            yield entry.job
            if (requeued := self._entries.get(entry.job)) is not entry:
                for successor in filter(None, (requeued, *self._by_kind.get(entry.kind, [])[:1])):
                    heappush(heap, successor)


@dataclass(eq=False, slots=True)
class QueueAttr:
    """Holds a queue's quota and usage, as the proportion and capacity plugins keep them.

    Under capacity with hierarchy, a parent's usage includes that of the queues below it."""

    key: QueueKey
    age_rank: int
    path: list["QueueAttr"] = field(default_factory=list)  # Those that limit it, from the root.
    priority: int = 0
    weight: int = 1
    is_open: bool = True
    is_reclaimable: bool = True
    paused_resources: frozenset[str] = frozenset()  # A pause lets it have none of these.
    real_capability: Resources = field(default_factory=Resources)  # What it is after a resume.
    guarantee: Resources = field(default_factory=Resources)
    deserved: Resources = field(default_factory=Resources)
    deserved_resources: frozenset[str] = frozenset()  # The capacity plugin compares only these.
    # What it may allocate: `deserved` under proportion, and else `real_capability`.
    allocatable: Resources = field(default_factory=Resources)
    share: float = 0
    allocated: Resources = field(default_factory=Resources)
    # The `minResources` of running jobs. Volcano works it out as allocated minus elastic.
    inelastic: Resources = field(default_factory=Resources)
    inqueue: Resources = field(default_factory=Resources)  # That of Inqueue jobs.
    request: Resources = field(default_factory=Resources)  # Of its own pods, placed or not.
    pod_groups: int = 0
    # The keys are the names of actions.
    waiting: dict[str, WaitingJobs] = field(default_factory=lambda: defaultdict(WaitingJobs))

    def admits(self, requests: Requests) -> bool:
        """Tell whether the queue is open and no pause holds back these requests."""
        paused = self.paused_resources
        return self.is_open and not (paused and any(name in paused for name, _ in requests))

    def can_allocate(self, requests: Requests) -> bool:
        has_room = all(queue.allocated.can_grow(requests, queue.allocatable) for queue in self.path)
        return has_room and self.admits(requests)


@dataclass(eq=False, slots=True)
class JobInfo:
    """Holds the state of one PodGroup and its pods. A pod goes by its index in `gang.tasks`."""

    queue: QueueAttr
    gang: GangSpec
    state: str
    # The part of its `minResources` that its queue counts. It is below 1 once it has lost pods.
    counted_part: float
    uid: str = ""
    priority: int = 0
    age: str = ""  # It sorts by creation time, and then by name.
    is_critical: bool = False
    has_pods: bool = False  # A vcjob gets its pods only once it is Inqueue.
    allocated: Resources = field(default_factory=Resources)
    placed: dict[int, int] = field(default_factory=dict)  # The node of each pod that has one.
    pods: dict[int, PodTraits] = field(default_factory=dict)  # Of those that have been read.
    nominated: dict[int, int] = field(default_factory=dict)  # Where others made room for a pod.
    lacking_resource: str = ""  # What the nodes lacked when they were last tried.
    lacks_priority_class: bool = False  # Its pods cannot be created for that reason.
    # These are false where something that the model does not see holds the job back.
    may_enqueue: bool = True
    may_create_pods: bool = True
    may_allocate: bool = True
    may_evict: bool = True

    @property
    def is_ready(self) -> bool:
        return len(self.placed) >= self.gang.min_available

    @property
    def has_pending_pods(self) -> bool:
        return self.has_pods and len(self.placed) < len(self.gang.tasks)


class _WaitingJob(NamedTuple):
    order: JobOrder
    uid: str
    job: JobInfo
    kind: object


class TaskInfo(NamedTuple):
    """Names one pod of a job."""

    job: JobInfo
    number: int

    @property
    def spec(self) -> TaskSpec:
        return self.job.gang.tasks[self.number]

    @property
    def traits(self) -> PodTraits:
        return self.job.pods.get(self.number) or PodTraits(self.job.priority, self.number)
