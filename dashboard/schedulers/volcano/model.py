"""Defines the pods, jobs and queues of a `Snapshot`.

Amounts are floats in Volcano's own units: bytes of memory, and thousandths of everything else."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from dashboard.domain.queues import QueueKey

Resources = dict[str, float]
Requests = tuple[tuple[str, float], ...]  # These list only the resources that are not zero.

MIN_RESOURCE = 0.1  # Volcano ignores a smaller difference.
PODS = "pods"


def to_volcano_units(resource: str, amount: Decimal) -> float:
    return float(amount if resource == "memory" else amount * 1000)


def from_volcano_units(resource: str, amount: float) -> Decimal:
    return Decimal(round(amount)) / (1 if resource == "memory" else 1000)


def zero_resources() -> Resources:
    return defaultdict(float)


def add(total: Resources, requests: Iterable[tuple[str, float]], times: int = 1) -> None:
    for resource, amount in requests:
        total[resource] += amount * times


def multiply(requests: Requests, factor: float) -> Requests:
    """Round the products to whole units, so that sums of them stay exact."""
    return tuple((resource, round(amount * factor)) for resource, amount in requests)


def fits(requests: Requests, used: Resources, limit: Resources) -> bool:
    for resource, amount in requests:  # noqa: SIM110 (a generator takes three times as long)
        if used[resource] + amount > limit[resource]:
            return False
    return True


def exceeds(amounts: Resources, limit: Resources) -> bool:
    """Tell whether the amounts are above the limit in any resource that the limit lists."""
    return any(amounts[resource] >= most + MIN_RESOURCE for resource, most in limit.items())


@dataclass(eq=False, slots=True)
class TaskSpec:
    """Describes one kind of pod. All pods of a vcjob's task share it."""

    amounts: Mapping[str, Decimal]  # What it adds to its queue's `status.allocated`.
    requests: Requests
    node_requests: Requests  # What it takes from a node, which also counts its pods.
    selected_nodes: int  # One bit for each node that its selector and affinity allow.


@dataclass(eq=False)
class GangSpec:
    """Describes what a job requests. Jobs that are alike share it."""

    minimum: Requests  # What the fewest pods that it runs with request together.
    min_resources: Requests | None  # The PodGroup's field, which the enqueue action checks.
    knows_requests: bool
    tasks: tuple[TaskSpec, ...] = ()  # In the order of placing, without pods that request nothing.
    min_available: int = 0  # How many of `tasks` must have a node.

    @cached_property
    def total_requests(self) -> Requests:
        total = zero_resources()
        for task, count in Counter(self.tasks).items():
            add(total, task.requests, count)
        return tuple(total.items())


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
    real_capability: Resources = field(default_factory=dict)  # What it is after a resume.
    guarantee: Resources = field(default_factory=dict)
    deserved: Resources = field(default_factory=zero_resources)
    # The capacity plugin compares only these resources with `deserved`.
    deserved_resources: frozenset[str] = frozenset()
    # What it may allocate: `deserved` under proportion, and else `real_capability`.
    allocatable: Resources = field(default_factory=dict)
    share: float = 0
    allocated: Resources = field(default_factory=zero_resources)
    # The `minResources` of running jobs. Volcano works it out as allocated minus elastic.
    inelastic: Resources = field(default_factory=zero_resources)
    inqueue: Resources = field(default_factory=zero_resources)  # That of Inqueue jobs.
    request: Resources = field(default_factory=zero_resources)  # Of its own pods, placed or not.
    pod_groups: int = 0
    waiting: dict["JobInfo", None] = field(default_factory=dict)  # Jobs that may lack a node.

    def admits(self, requests: Requests) -> bool:
        """Tell whether it is open and no pause holds back these requests."""
        paused = self.paused_resources
        return self.is_open and not (paused and any(name in paused for name, _ in requests))

    def can_allocate(self, requests: Requests) -> bool:
        return self.admits(requests) and all(
            fits(requests, queue.allocated, queue.allocatable) for queue in self.path
        )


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
    allocated: Resources = field(default_factory=zero_resources)
    placed: dict[int, int] = field(default_factory=dict)  # The node of each pod that has one.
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

    @property
    def equivalence_key(self) -> tuple[QueueAttr, GangSpec, int]:
        """Jobs with the same key fail alike, so an action need try only the first."""
        return self.queue, self.gang, len(self.placed)


class TaskInfo(NamedTuple):
    """Names one pod of a job."""

    job: JobInfo
    number: int

    @property
    def spec(self) -> TaskSpec:
        return self.job.gang.tasks[self.number]
