"""Meters quota that nobody uses, not even a borrower, while another queue waits for its like."""

from collections import defaultdict
from collections.abc import Hashable

from dashboard.domain.queues import FlavorResource

WHOLE = 10**9  # A fraction, as a whole number of these parts.

# Each meter has two dials: for the time in which at least one queue waits, and at least two.
# A queue that waits itself reads the second.
Dials = tuple[int, int]


class _Demand:
    """For one flavor and resource, in the whole cluster."""

    def __init__(self) -> None:
        self.queues = 0
        self._since = 0
        self._dials = (0, 0)

    def read(self, now: int) -> Dials:
        seconds, self._since = now - self._since, now
        one, two = self._dials
        self._dials = one + seconds * (self.queues > 0), two + seconds * (self.queues > 1)
        return self._dials


class _Pool:
    """What is borrowed comes out of all that is on offer alike."""

    def __init__(self, demand: _Demand) -> None:
        self.demand = demand
        self.offered = self.borrowed = 0
        self._last = self._dials = (0, 0)

    def read(self, now: int) -> Dials:
        """The dials of the demand, weighted by the fraction that nobody had borrowed."""
        waited, last = self.demand.read(now), self._last
        idle = max(0, self.offered - self.borrowed) * WHOLE // (self.offered or 1)
        one, two = self._dials
        self._dials = one + idle * (waited[0] - last[0]), two + idle * (waited[1] - last[1])
        self._last = waited
        return self._dials


class Spare:
    """One queue's unused quota of one flavor and resource, for as long as that stays the same."""

    def __init__(self, now: int, pool: _Pool, unused: int, lends: int, waits: bool) -> None:
        self._pool, self._waits = pool, waits
        self._borrowed, self._offered = max(0, -unused), max(0, min(unused, lends))
        self._kept = max(0, unused) - self._offered
        self._count(now, 1)
        self._last = self._dial(now)

    def read(self, now: int) -> int:
        """Amount times seconds times `WHOLE`, since the last reading."""
        last, self._last = self._last, self._dial(now)
        return self._last - last

    def withdraw(self, now: int) -> None:
        self._count(now, -1)

    def _dial(self, now: int) -> int:
        offered = self._offered * self._pool.read(now)[self._waits]
        return offered + self._kept * WHOLE * self._pool.demand.read(now)[self._waits]

    def _count(self, now: int, sign: int) -> None:
        self._pool.read(now)
        self._pool.offered += sign * self._offered
        self._pool.borrowed += sign * self._borrowed
        self._pool.demand.queues += sign * self._waits


class Idleness:
    def __init__(self) -> None:
        self._demands: defaultdict[FlavorResource, _Demand] = defaultdict(_Demand)
        self._pools: dict[tuple[Hashable, FlavorResource], _Pool] = {}

    def offer(
        self,
        now: int,
        pool: Hashable,
        flavor_resource: FlavorResource,
        unused: int,
        lends: int,
        waits: bool,
    ) -> Spare:
        """`unused` is negative for a queue above its quota. `lends` is the most that it lends."""
        if (pool, flavor_resource) not in self._pools:
            self._pools[pool, flavor_resource] = _Pool(self._demands[flavor_resource])
        return Spare(now, self._pools[pool, flavor_resource], unused, lends, waits)
