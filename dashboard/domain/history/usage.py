"""Adds up who held what, and whose quota stood idle.

Sums are whole numbers, so a period gives the same however it is cut up or grouped."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from operator import add, itemgetter
from typing import NamedTuple

from dashboard.domain.history.series import HOUR, Clock, StatsChange
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, QueueState
from dashboard.domain.stats import QueueStats, ResourceUsage

WHOLE = 10**9  # A fraction, as a whole number of these parts.

# Each meter has two dials: for the time in which at least one queue waits, and at least two.
# A queue that waits itself reads the second.
Dials = tuple[int, int]
_MILLI = 1000

Tenant = tuple[str, str]  # A namespace and a local queue.
_NOBODY = ("", "")
QuotaRoot = Callable[[Hierarchy, QueueKey], QueueKey | None]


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


class Site(NamedTuple):
    """Where something was at the time. Quota has no namespace, and a cohort's own no queue."""

    cohort: str
    cluster_queue: str
    namespace: str = ""
    local_queue: str = ""
    labels: str = ""  # The namespace's, as JSON.


class Sums(NamedTuple):
    """In thousandths of a unit, times seconds."""

    used: int = 0
    borrowed: int = 0
    quota: int = 0
    idle: int = 0  # Times `WHOLE`.
    use_unknown: int = 0  # Seconds.
    quota_unknown: int = 0

    def plus(self, other: Iterable[int]) -> "Sums":
        return Sums._make(map(add, self, other))


class Stay(NamedTuple):
    """Workloads that held something for a time."""

    start: int
    end: int
    cluster_queue: str
    tenant: Tenant
    weights: dict[FlavorResource, int]


class Relabelling(NamedTuple):
    second: int
    namespace: str
    labels: str


Book = dict[tuple[Site, FlavorResource], Sums]


def milli(amount: Decimal | None) -> int:
    return int(amount * _MILLI) if amount else 0


def hours(amount: int) -> Decimal:
    """From `Sums`, to units times hours."""
    return Decimal(amount) / (_MILLI * HOUR)


def idle_hours(sums: Sums) -> Decimal:
    return hours(sums.idle) / WHOLE


def add_up_use(
    names: Mapping[int, str],
    changes: Iterable[StatsChange],
    stays: Iterable[Stay],
    labels: Iterable[Relabelling],
    edges: Sequence[int],
    clock: Clock,
    quota_root: QuotaRoot,
    named_levels: Container[Level],
) -> Iterator[Book]:
    """A book for the time between each two edges. `changes` are of cohorts and cluster queues.

    Where jobs can name a cohort, it has no quota of its own, but may have workloads."""
    events: list[tuple[int, StatsChange | Relabelling | tuple[Stay, int]]] = [
        *((each.second, each) for each in changes),
        *((each.second, each) for each in labels),
    ]
    for stay in stays:
        if stay.start < stay.end:
            events += (stay.start, (stay, 1)), (stay.end, (stay, -1))
    events.sort(key=itemgetter(0))
    sweep = _Sweep(names, quota_root, named_levels, clock(edges[0]))
    place = 0
    for edge in edges[1:]:
        while place < len(events) and events[place][0] < edge:
            second, event = events[place]
            sweep.advance(clock(second))
            if isinstance(event, StatsChange):
                sweep.change(event)
            elif isinstance(event, Relabelling):
                sweep.relabel(event)
            else:
                sweep.move(*event)
            place += 1
        sweep.advance(clock(edge))
        yield sweep.close_book()


class _Account:
    """Of one queue."""

    def __init__(self, key: QueueKey, stats: QueueStats, since: int) -> None:
        self.key, self.stats, self.since = key, stats, since
        self.spares: dict[FlavorResource, Spare] = {}

    @property
    def site(self) -> Site:
        if self.key.level == Level.COHORT:
            return Site(self.key.name, "")
        return Site(self.stats.parent, self.key.name)


class _Sweep:
    """A change takes the time of one queue, however many share quota with it."""

    def __init__(
        self,
        names: Mapping[int, str],
        quota_root: QuotaRoot,
        named_levels: Container[Level],
        now: int,
    ) -> None:
        self._names, self._now = names, now
        self._quota_root, self._named_levels = quota_root, named_levels
        self._accounts: dict[int, _Account] = {}
        self._by_name: dict[str, _Account] = {}
        self._weights: defaultdict[str, defaultdict[FlavorResource, dict[Tenant, int]]] = (
            defaultdict(lambda: defaultdict(dict))
        )
        self._labels: dict[str, str] = {}
        self._idleness = Idleness()
        self._pools: dict[QueueKey, QueueKey | None] | None = None  # None: the trees have changed.
        self._book: Book = {}

    def advance(self, now: int) -> None:
        if now > self._now:
            if self._pools is None:
                self._regroup()
            self._now = now

    def change(self, change: StatsChange) -> None:
        key, stats = QueueKey(change.level, self._names[change.queue]), change.stats
        account = self._accounts.pop(change.queue, None)
        if not (account and stats and account.key == key) or (account.stats.parent != stats.parent):
            self._pools = None
        if account:
            self._settle(account)
            self._withdraw(account)
            if self._by_name.get(key.name) is account:
                del self._by_name[key.name]
        if stats:
            account = self._accounts[change.queue] = _Account(key, stats, self._now)
            if key.level == Level.CLUSTER_QUEUE or key.level in self._named_levels:
                self._by_name[key.name] = account
            if self._pools is not None:
                self._offer(account, self._pools[key])

    def move(self, stay: Stay, sign: int) -> None:
        if account := self._by_name.get(stay.cluster_queue):
            self._settle(account)
        for flavor_resource, weight in stay.weights.items():
            tenants = self._weights[stay.cluster_queue][flavor_resource]
            if left := tenants.pop(stay.tenant, 0) + sign * weight:
                tenants[stay.tenant] = left

    def relabel(self, change: Relabelling) -> None:
        if self._labels.get(change.namespace) != change.labels:
            for name, account in self._by_name.items():
                if account.since < self._now and name in self._weights:
                    self._settle(account)
            self._labels[change.namespace] = change.labels

    def close_book(self) -> Book:
        for account in self._accounts.values():
            self._settle(account)
        book, self._book = self._book, {}
        return book

    def _regroup(self) -> None:
        accounts = self._accounts.values()
        trees = Hierarchy({each.key: each.key.above(each.stats.parent) for each in accounts})
        self._pools = {each.key: self._quota_root(trees, each.key) for each in accounts}
        for account in accounts:
            self._settle(account)
            self._withdraw(account)
            self._offer(account, self._pools[account.key])

    def _offer(self, account: _Account, pool: QueueKey | None) -> None:
        is_cohort = account.key.level == Level.COHORT
        for usage in (
            () if is_cohort and Level.COHORT in self._named_levels else account.stats.usage
        ):
            if is_cohort:
                used, quota, waits = 0, milli(usage.own_nominal), False
            elif (allocated := _allocated(account.stats, usage)) is None:
                continue
            else:
                used, quota, waits = allocated, milli(usage.nominal), bool(usage.demand)
            lends = quota if usage.lending_limit is None else milli(usage.lending_limit)
            account.spares[usage.flavor_resource] = self._idleness.offer(
                self._now, pool, usage.flavor_resource, quota - used, lends, waits
            )

    def _withdraw(self, account: _Account) -> None:
        while account.spares:
            account.spares.popitem()[1].withdraw(self._now)

    def _settle(self, account: _Account) -> None:
        seconds, account.since = self._now - account.since, self._now
        if not seconds:
            return
        site = account.site
        for usage in account.stats.usage:
            flavor_resource = usage.flavor_resource
            idle = spare.read(self._now) if (spare := account.spares.get(flavor_resource)) else 0
            if account.key.level == Level.CLUSTER_QUEUE:
                used, is_unbounded = _allocated(account.stats, usage), usage.nominal is None
                quota, unbounded = milli(usage.nominal) * seconds, seconds * is_unbounded
                self._enter(
                    site, flavor_resource, (0, 0, quota, idle, seconds * (used is None), unbounded)
                )
                self._share(
                    site, flavor_resource, used or 0, milli(usage.borrowed), seconds, unbounded
                )
            elif account.key.level not in self._named_levels:
                self._enter(
                    site, flavor_resource, (0, 0, milli(usage.own_nominal) * seconds, idle, 0, 0)
                )
            elif asked := sum(self._weights[account.key.name][flavor_resource].values()):
                # Its allocation has its members' in it, so its own work counts by its requests.
                own, used = Site(account.stats.parent, account.key.name), milli(usage.allocated)
                self._share(own, flavor_resource, min(asked, used), 0, seconds, seconds)

    def _share(
        self,
        site: Site,
        flavor_resource: FlavorResource,
        used: int,
        borrowed: int,
        seconds: int,
        unbounded: int,
    ) -> None:
        tenants = self._weights[site.cluster_queue][flavor_resource] or {_NOBODY: 1}
        for (namespace, local_queue), own, extra in (
            _shares(tenants, used, borrowed) if used else ()
        ):
            where = Site(*site[:2], namespace, local_queue, self._labels.get(namespace, ""))
            self._enter(
                where, flavor_resource, (own * seconds, extra * seconds, 0, 0, 0, unbounded)
            )

    def _enter(self, site: Site, flavor_resource: FlavorResource, sums: tuple[int, ...]) -> None:
        if any(sums):
            earlier = self._book.get((site, flavor_resource))
            self._book[site, flavor_resource] = earlier.plus(sums) if earlier else Sums._make(sums)


def _allocated(stats: QueueStats, usage: ResourceUsage) -> int | None:
    """One that the scheduler has never seen holds nothing."""
    is_unknown = usage.allocated is None and stats.state != QueueState.UNKNOWN
    return None if is_unknown else milli(usage.allocated)


def _shares(
    tenants: Mapping[Tenant, int], used: int, borrowed: int
) -> Iterator[tuple[Tenant, int, int]]:
    """In proportion, with nothing lost to rounding. No job in particular borrows."""
    left = sum(tenants.values())
    for tenant, weight in sorted(tenants.items()):
        parts = used * weight // left, borrowed * weight // left
        yield tenant, *parts
        used, borrowed, left = used - parts[0], borrowed - parts[1], left - weight
