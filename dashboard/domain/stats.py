"""Defines what is computed for each queue: its workload counts, usage and fair share."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from dashboard.domain.quantity import Values, sum_columns
from dashboard.domain.queues import FlavorResource, QueueKey, QueueState


class WorkloadCounts(NamedTuple):
    pending: int | None = None
    reserved: int | None = None
    admitted: int | None = None


class ResourceUsage(Struct, frozen=True, array_like=True):
    """Holds a queue's quota and usage of one flavor and resource. A cohort's covers its subtree."""

    flavor: str | None
    resource: str
    allocated: Decimal | None
    demand: Decimal | None = None  # What its pending workloads request.
    nominal: Decimal | None = None
    borrowed: Decimal | None = None
    borrowing_limit: Decimal | None = None
    lending_limit: Decimal | None = None
    own_nominal: Decimal | None = None  # Its own spec's quota, without its subtree's.
    capability: Decimal | None = None  # Volcano's upper limit.
    guarantee: Decimal | None = None
    is_capped_by_pause: bool = False  # If so, this is the quota that a resume restores.

    @property
    def flavor_resource(self) -> FlavorResource:
        return self.flavor, self.resource


class Headroom(NamedTuple):
    """Holds the amounts that depend on a cohort's other queues, and so are computed on reading."""

    available: Decimal | None = None  # What the queue could get now, including by borrowing.
    maximum: Decimal | None = None  # What it could get if nothing else held quota.
    lent: Decimal | None = None  # The part of its quota that other queues use.


class QuotaRow(ResourceUsage, frozen=True):
    """Describes a queue's stored usage of one flavor and resource, together with its `Headroom`."""

    available: Decimal | None = None
    maximum: Decimal | None = None
    lent: Decimal | None = None
    # Of the allocated GPUs, so many do work and so many are measured. See `queries.gpu_use.busy`.
    busy: Decimal | None = None
    measured: Decimal | None = None

    @classmethod
    def of(cls, usage: ResourceUsage, headroom: Headroom) -> "QuotaRow":
        return cls(*astuple(usage) + headroom)


class QueuePods(Struct, frozen=True, array_like=True):
    """Sums the requests of a queue's own pods, without those of the queues below it."""

    has_workloads: bool = False  # Even one that has finished makes it share in the nodes.
    allocated: dict[str, Decimal] = {}  # By its pods that are on nodes.
    unbound: dict[str, Decimal] = {}


class QueueStats(Struct, frozen=True, omit_defaults=True):
    """Describes what a poll computes for a queue, and what history keeps of it."""

    parent: str = ""
    state: QueueState = QueueState.UNKNOWN
    state_reason: str = ""
    is_inherited: bool = False  # The state is that of the queue above.
    counts: WorkloadCounts = WorkloadCounts()
    usage: tuple[ResourceUsage, ...] = ()
    # This is by resource and counts each workload once, while `usage` counts it on every flavor.
    demand: dict[str, Decimal] | None = None
    causes: dict[str, int] | None = None  # The number of pending workloads for each cause.
    # The state rests on a reference that one poll found missing; the next poll must look again.
    unconfirmed: bool = False
    # This is set where the scheduler charges queues for pods, and those are known.
    pods: QueuePods | None = None
    weight: int = 1  # Its weight, if its nominal quota is a share by weight.

    @property
    def lends_all(self) -> bool:
        """Tell whether it has no lending limit. Its siblings then need only the cohort's sums."""
        return all(usage.lending_limit is None for usage in self.usage)


def sum_root_usage(trees: Iterable[QueueStats]) -> list[ResourceUsage]:
    """Add up the allocated and nominal amounts of the roots of several trees."""
    amounts: defaultdict[FlavorResource, list[Values]] = defaultdict(list)
    for root in trees:
        for usage in root.usage:
            # A queue that the scheduler has never seen holds nothing.
            if usage.allocated is not None or root.state != QueueState.UNKNOWN:
                amounts[usage.flavor_resource].append((usage.allocated, usage.nominal))
    sums = {key: sum_columns(rows) for key, rows in amounts.items()}
    return [ResourceUsage(*key, held, nominal=nominal) for key, (held, nominal) in sums.items()]


class FairShare(NamedTuple):
    """Describes the fair sharing status of one member of a cohort."""

    key: QueueKey
    weight: float
    value: float | None = None  # On the scheduler's own scale; it may be infinite. None is unknown.
    resource: str = ""  # Its dominant resource, of which it borrows the largest part.
    part: Decimal | None = None  # That part, from 0 to 1.
    gains_next: bool = False  # It is the next to be given quota.
    loses_next: bool = False  # It is the next to be preempted.


class CohortSharing(NamedTuple):
    is_on: bool | None  # Whether fair sharing is enabled. None is unknown.
    members: list[FairShare]  # Sorted from the lowest share.
