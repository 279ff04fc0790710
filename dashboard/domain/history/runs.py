"""Defines a run: one wait of a workload, and the time for which it then held quota.

A workload that is evicted has several runs. One that never started has a run with no reservation.
The times of a run are in microseconds."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import IntFlag
from math import ceil
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dashboard.domain.history.series import HOUR, MICRO
from dashboard.domain.quantity import add_up, is_gpu
from dashboard.domain.queues import Allocation, FlavorResource
from dashboard.domain.workloads import PodSet, WorkloadRecord

# These outcomes end a run, but not its workload. Any other is the workload's own.
EVICTED = "evicted"
DEACTIVATED = "deactivated"
REQUEUED = "requeued"  # It lost its quota, and the scheduler told of no eviction.
INTERRUPTIONS = (EVICTED, DEACTIVATED, REQUEUED)

UNKNOWN_SHARE = -1.0  # As `SizeChange.running`, this says that nothing is known of its pods.

_MAX_EXACT_CHANGES = 8  # Past so many, the changes within one hour are replaced by their mean.
_SHARE_DIGITS = 12


class RunFlag(IntFlag):
    """Says how well a run is known. The values are stored."""

    # The object does not have this time, which is that of a poll.
    POLLED_RESERVATION = 1
    POLLED_ADMISSION = 2
    POLLED_READINESS = 4
    POLLED_END = 8
    # It may have held quota for much longer, as no poll was near that time.
    MAY_BEGIN_EARLIER = 16
    MAY_END_LATER = 32
    ONLY_COUNTED = 64  # Only the scheduler's count or the outcome tells of it. It has no length.
    ESTIMATED = 128  # Its length or its size is inferred, and may be too large or too small.
    KNOWS_PODS = 256  # If it has no time of readiness, its pods did not run.
    WITHDRAWN = 512  # Its wait ended without an admission, and no later run continues that wait.
    FOLLOWS_PODS = 1024  # Its own pods have been read, and have given it times and changes.


class SizeClass(NamedTuple):
    """Classes workloads by size: up to a power of two of GPUs or, if they have none, of cores."""

    has_gpus: bool
    most: int  # The upper bound of the class, or 0 if the requests are unknown.

    @classmethod
    def of(cls, requests: Mapping[str, Decimal] | None) -> "SizeClass":
        """Round the GPUs requested, or else the cores, up to a power of two."""
        if requests is None:
            return cls(False, 0)
        gpus = ceil(sum(amount for name, amount in requests.items() if is_gpu(name)))
        amount = gpus or ceil(requests.get("cpu", 0))
        return cls(gpus > 0, 1 << min(30, max(0, amount - 1).bit_length()))

    def __str__(self) -> str:
        unit, least = "GPU" if self.has_gpus else "core", self.most // 2 + 1
        if not self.most:
            return "unknown"
        if self.most == 1:
            return f"1 {unit}" if self.has_gpus else f"up to 1 {unit}"
        return f"{least} to {self.most} {unit}s" if least < self.most else f"{self.most} {unit}s"


class RunSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes what a run requested and held. Many runs have the same, which is stored once."""

    pod_sets: tuple[PodSet, ...] = ()
    # This is empty without a reservation, and None if unknown. Under a scheduler with flavors, a
    # flavor of None is unknown.
    holds: tuple[Allocation, ...] | None = ()
    priority: int | None = None
    priority_class: str = ""
    job_group: str = ""
    job_kind: str = ""
    time_limit: int | None = None  # In seconds.
    minimum: dict[str, Decimal] | None = None  # What its gang needs to start.
    knows_requests: bool = True
    is_minimum: bool = False  # Its requests, and so what it holds, are only a lower bound.
    # Its queue is charged for its pods on nodes, and so for nothing before its admission.
    holds_from_admission: bool = False

    @classmethod
    def of(cls, record: WorkloadRecord, holds: tuple[Allocation, ...] | None) -> "RunSpec":
        resources = record.resources
        return cls(
            tuple(map(_without_pods_and_nodes, resources.pod_sets)),
            holds,
            record.priority,
            record.priority_class,
            record.job_group,
            record.job_kind,
            resources.time_limit,
            resources.minimum,
            resources.knows_requests,
            resources.is_minimum,
            not resources.knows_held,
        )

    @property
    def requests(self) -> dict[str, Decimal] | None:
        if not self.knows_requests:
            return None
        return add_up(pod_set.requests for pod_set in self.pod_sets)

    @property
    def size(self) -> SizeClass:
        return SizeClass.of(self.requests)


def _without_pods_and_nodes(pod_set: PodSet) -> PodSet:
    """Leave out what only explains the present, or differs from one run to the next."""
    return replace(
        pod_set, pod=None, written_pod=None, topology_assignment=None, refused_flavors={}
    )


class SizeChange(Struct, frozen=True, array_like=True, gc=False):
    """Describes how much a run holds and runs from one time on, as pods come and go."""

    after: int  # In seconds since the run's reservation.
    # These are shares of each of `RunSpec.holds`, and may exceed 1. A single one stands for all.
    held: tuple[float, ...] = (1,)
    # This is the share of that which running pods have, or `UNKNOWN_SHARE`. With None, the run's
    # readiness tells.
    running: float | None = None

    def held_share(self, index: int) -> float:
        return self.held[index if len(self.held) > 1 else 0]


def held_shares(
    holds: Sequence[Allocation], amounts: Mapping[FlavorResource, Decimal]
) -> tuple[float, ...]:
    """Return `SizeChange.held` for a run that now holds these amounts."""
    shares = tuple(
        rounded_share(float(amounts.get((held.flavor, held.resource), 0) / held.amount))
        for held in holds
    )
    return shares[:1] or (1,) if len(set(shares)) < 2 else shares


def with_change(
    changes: Sequence[SizeChange], new: SizeChange, reserved_at: int
) -> tuple[SizeChange, ...]:
    """Add the latest change. To merge earlier ones keeps what the run held in each hour."""
    kept = [change for change in changes if change.after < new.after]
    if kept and replace(kept[-1], after=new.after) == new:
        return tuple(kept)
    if len(kept) >= _MAX_EXACT_CHANGES:
        first, second = kept[-2:]
        hours = {(reserved_at // MICRO + change.after) // HOUR for change in (first, new)}
        shares = first.running, second.running
        are_alike = shares[0] == shares[1] or not (None in shares or UNKNOWN_SHARE in shares)
        if len(hours) == 1 and are_alike:
            kept[-2:] = [_mean(first, second, new.after)]
    return *kept, new


def _mean(first: SizeChange, second: SizeChange, end: int) -> SizeChange:
    """Return one change that adds up to as much as these two do until `end`."""
    weight = (second.after - first.after) / (end - first.after)
    parts = [
        (weight * first.held_share(index), (1 - weight) * second.held_share(index))
        for index in range(max(len(first.held), len(second.held)))
    ]
    running = first.running
    if first.running is not None and second.running not in (None, first.running):
        earlier, later = max(parts, key=sum)
        running_part = earlier * first.running + later * (second.running or 0)
        running = rounded_share(running_part / ((earlier + later) or 1))
    return SizeChange(first.after, tuple(rounded_share(sum(pair)) for pair in parts), running)


def rounded_share(share: float) -> float:
    return round(share, _SHARE_DIGITS)
