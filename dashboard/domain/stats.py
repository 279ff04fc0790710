from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from dashboard.domain.quantity import Values, add_values
from dashboard.domain.queues import FlavorResource, QueueKey, QueueState


class WorkloadCounts(NamedTuple):
    pending: int | None = None
    reserved: int | None = None
    admitted: int | None = None


class ResourceUsage(Struct, frozen=True, array_like=True):
    """The stored figures of one flavor and resource. A cohort's cover its whole subtree."""

    flavor: str | None
    resource: str
    allocated: Decimal | None
    demand: Decimal | None = None
    nominal: Decimal | None = None
    borrowed: Decimal | None = None
    borrowing_limit: Decimal | None = None
    lending_limit: Decimal | None = None
    own_nominal: Decimal | None = None  # What its own spec lists; None if it lists nothing here.
    capability: Decimal | None = None  # A limit.
    guarantee: Decimal | None = None
    is_saved: bool = False  # A pause caps it. Its quota is that which a resume brings back.

    @property
    def flavor_resource(self) -> FlavorResource:
        return self.flavor, self.resource


class Headroom(NamedTuple):
    available: Decimal | None = None
    maximum: Decimal | None = None
    lent: Decimal | None = None


class QuotaRow(ResourceUsage, frozen=True):
    """With the figures that move whenever a neighbour does, and so are worked out on reading."""

    available: Decimal | None = None
    maximum: Decimal | None = None
    lent: Decimal | None = None

    @classmethod
    def of(cls, usage: ResourceUsage, headroom: Headroom) -> "QuotaRow":
        return cls(*astuple(usage) + headroom)


class QueueStats(Struct, frozen=True, omit_defaults=True):
    """What a snapshot holds."""

    parent: str = ""
    state: QueueState = QueueState.UNKNOWN
    state_reason: str = ""
    is_inherited: bool = False  # The state is that of the queue above.
    counts: WorkloadCounts = WorkloadCounts()
    usage: tuple[ResourceUsage, ...] = ()
    # By resource, with each workload once: in `usage` it counts on every flavor that suits it.
    demand: dict[str, Decimal] | None = None
    causes: dict[str, int] | None = None  # How many wait for each.
    # The state rests on a reference that one poll found missing; the next poll must look again.
    unconfirmed: bool = False

    @property
    def lends_all(self) -> bool:
        """If a cluster queue does, its neighbours need only its cohort's sums."""
        return all(each.lending_limit is None for each in self.usage)


def add_usage(trees: Iterable[QueueStats]) -> list[ResourceUsage]:
    """Allocated and nominal, from the figures of each tree's root."""
    amounts: defaultdict[FlavorResource, list[Values]] = defaultdict(list)
    for root in trees:
        for usage in root.usage:
            # One that the scheduler has never seen holds nothing.
            if usage.allocated is not None or root.state != QueueState.UNKNOWN:
                amounts[usage.flavor_resource].append((usage.allocated, usage.nominal))
    sums = {flavor_resource: add_values(rows) for flavor_resource, rows in amounts.items()}
    return [
        ResourceUsage(*flavor_resource, allocated, nominal=nominal)
        for flavor_resource, (allocated, nominal) in sums.items()
    ]


class FairShare(NamedTuple):
    key: QueueKey
    weight: float
    value: float | None = None  # On the scheduler's own scale; it may be infinite. None is unknown.
    resource: str = ""  # Of which it borrows the largest part,
    part: Decimal | None = None  # from 0 to 1.
    gains_next: bool = False
    loses_next: bool = False


class CohortSharing(NamedTuple):
    is_on: bool | None
    members: list[FairShare]  # From the lowest share.
