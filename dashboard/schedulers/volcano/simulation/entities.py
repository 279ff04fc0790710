"""Pods, jobs and queues as the scheduler sees them. Amounts are its own floats, by position."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.queues import QueueKey

Vector = list[float]
Asks = tuple[tuple[int, float], ...]  # Only the resources that it has some of.

SLACK = 0.1  # Volcano takes a smaller difference for none.


@dataclass(eq=False, slots=True)
class Pod:
    amounts: Mapping[str, Decimal]
    asks: Asks
    takes: Asks  # From a node, which also counts its pods.
    nodes: int  # A bit for each that it selects.


class Shape(NamedTuple):
    """What jobs that are alike share."""

    pods: tuple[Pod, ...]  # In the order of placing, without those that ask for nothing.
    needed: int
    minimum: Asks | None


@dataclass(eq=False, slots=True)
class Queue:
    key: QueueKey
    rank: int  # By age.
    priority: int
    allocated: Vector
    unclaimed: Vector  # The part of that which is put down to no job.
    path: list["Queue"] = field(default_factory=list)  # Those whose caps count, from the top.
    jobs: list["Job"] = field(default_factory=list)
    is_open: bool = True
    is_paused: bool = False
    is_reclaimable: bool = True
    weight: int = 1
    cap: Vector = field(default_factory=list)
    guarantee: Vector = field(default_factory=list)
    deserved: Vector = field(default_factory=list)
    compared: frozenset[int] = frozenset()  # The resources in which it can exceed what it deserves.
    limit: Vector = field(default_factory=list)  # For placing pods.
    share: float = 0


@dataclass(eq=False, slots=True)
class Job:
    uid: str
    queue: Queue
    shape: Shape
    state: str
    priority: int
    age: str
    held: Vector
    has_pods: bool  # A vcjob gets them only once it is Inqueue.
    is_critical: bool
    is_sized: bool
    placed: dict[int, int] = field(default_factory=dict)  # The node of each pod that has one.
    # These are off where something that we do not see holds it back.
    may_enqueue: bool = True
    may_have_pods: bool = True
    may_place: bool = True
    may_evict: bool = True

    @property
    def is_ready(self) -> bool:
        return len(self.placed) >= self.shape.needed

    @property
    def unplaced(self) -> list[int]:
        return [index for index in range(len(self.shape.pods)) if index not in self.placed]


Task = tuple[Job, int]  # One of a job's pods.


def fits(asks: Asks, used: Vector, limit: Vector) -> bool:
    for resource, amount in asks:  # noqa: SIM110 (a generator takes three times as long)
        if used[resource] + amount > limit[resource]:
            return False
    return True


def add(total: Vector, asks: Asks, times: int = 1) -> None:
    for resource, amount in asks:
        total[resource] += amount * times
