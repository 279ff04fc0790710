"""Adds up what a run cannot tell alone: quota, borrowing, and quota idle while others waited.

The sums are integers, so a period gives the same result however it is split or grouped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from operator import add, attrgetter, itemgetter
from typing import NamedTuple

from dashboard.domain.history.series import HOUR, ObservedTime, StatsChange
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey
from dashboard.domain.stats import QueueStats, ResourceUsage

FRACTION_SCALE = 10**9  # Fractions are stored as integers, multiplied by this.

# The first counter runs while at least one queue has pending demand, and the second while at least
# two have. A queue with demand of its own reads the second, which tells when another queue waited.
WaitCounters = tuple[int, int]
_MILLI = 1000
_quota_of = attrgetter("flavor", "resource", "nominal", "own_nominal", "lending_limit")

QueueNames = Mapping[int, str]  # By the queue's primary key.
QuotaRoot = Callable[[Hierarchy, QueueKey], QueueKey | None]


class _DemandMeter:
    """Counts the seconds in which queues wait for one flavor and resource, in the whole cluster."""

    def __init__(self) -> None:
        self.queues = 0  # How many queues have pending demand now.
        self._since = 0
        self._counters = (0, 0)

    def read(self, now: int) -> WaitCounters:
        """Advance the counters to `now`, and return them."""
        seconds, self._since = now - self._since, now
        one, two = self._counters
        if self.queues > 0:
            self._counters = one + seconds, two + seconds if self.queues > 1 else two
        return self._counters


class _LendingPool:
    """Tracks the unused quota that a cohort tree lends. Borrowers draw on lenders in proportion."""

    def __init__(self, demand: _DemandMeter) -> None:
        self.demand = demand
        self.offered = self.borrowed = 0
        self._last = self._counters = (0, 0)

    def read(self, now: int) -> WaitCounters:
        """Return the demand's counters, weighted by the fraction that nobody had borrowed."""
        waited, last = self.demand.read(now), self._last
        idle = max(0, self.offered - self.borrowed) * FRACTION_SCALE // (self.offered or 1)
        one, two = self._counters
        self._counters = one + idle * (waited[0] - last[0]), two + idle * (waited[1] - last[1])
        self._last = waited
        return self._counters


class _UnusedQuota:
    """Measures a queue's idle quota of one flavor and resource, while its usage stays the same."""

    def __init__(self, now: int, pool: _LendingPool, unused: int, lends: int, waits: bool) -> None:
        """Join the pool. `unused` is negative above quota, and `lends` is the lending limit."""
        self._pool, self._waits = pool, waits
        self._counter = 1 if waits else 0  # The index into `WaitCounters`.
        self._borrowed, self._offered = max(0, -unused), max(0, min(unused, lends))
        self._kept = max(0, unused) - self._offered
        self._count(now, 1)
        self._last = self._idle_total(now)

    def read(self, now: int) -> int:
        """Return amount times seconds times `FRACTION_SCALE`, since the last reading."""
        last, self._last = self._last, self._idle_total(now)
        return self._last - last

    def withdraw(self, now: int) -> None:
        self._count(now, -1)

    def _idle_total(self, now: int) -> int:
        offered = self._offered * self._pool.read(now)[self._counter]
        return offered + self._kept * FRACTION_SCALE * self._pool.demand.read(now)[self._counter]

    def _count(self, now: int, sign: int) -> None:
        """Add this queue to the pool's totals, or with a `sign` of -1 take it out."""
        self._pool.read(now)
        self._pool.offered += sign * self._offered
        self._pool.borrowed += sign * self._borrowed
        if self._waits:
            self._pool.demand.queues += sign


class UsageScope(NamedTuple):
    """Describes what usage or quota is attributed to, with the names that applied at the time.

    Quota has no namespace, and a cohort's own quota has no cluster queue."""

    cohort: str
    cluster_queue: str
    namespace: str = ""
    local_queue: str = ""
    labels: str = ""  # The namespace's labels, as JSON.
    # A manager's usage has the worker cluster that it was dispatched to, or `NO_WORKER_YET`.
    worker: str = ""
    origin: str = ""  # The runs of a worker's copies have their origin.
    submitter: str = ""


class UsageSums(NamedTuple):
    """Describes amounts over time, in thousandths of a unit times seconds.

    They are stored as lists, so a new field goes last."""

    # This is only the use that is in no run: what a queue has beyond its runs' known sizes, and
    # all use before `Retention.runs_from`.
    used: int = 0
    borrowed: int = 0
    quota: int = 0
    idle: int = 0  # Quota unused while another queue waited, times `FRACTION_SCALE`.
    use_unknown: int = 0  # The seconds in which usage was unknown.
    quota_unknown: int = 0  # The seconds in which there was no known quota.
    carried: int = 0  # The part of `quota` that no poll observed.
    used_without_quota: int = 0  # All use, with that of runs, while the quota was unknown.

    def plus(self, other: Iterable[int]) -> "UsageSums":
        return UsageSums._make(map(add, self, other))


class HoldingPeriod(NamedTuple):
    """Describes an interval in which runs of one scope held quota."""

    start: int
    end: int
    scope: UsageScope
    amounts: dict[FlavorResource, int]
    may_hold_more: bool = False  # The amounts are only a lower bound.


class PendingPeriod(NamedTuple):
    """Describes an interval in which runs waited for quota in a queue."""

    start: int
    end: int
    cluster_queue: str
    wanted: frozenset[FlavorResource]


UsageTotals = dict[tuple[UsageScope, FlavorResource], UsageSums]
_Event = StatsChange | tuple[HoldingPeriod | PendingPeriod, int]


def milli(amount: Decimal | None) -> int:
    return int(amount * _MILLI) if amount else 0


def units(amount: int) -> Decimal:
    """Convert thousandths to units."""
    return Decimal(amount) / _MILLI


def hours(amount: int) -> Decimal:
    """Convert an amount of `UsageSums` to units times hours."""
    return Decimal(amount) / (_MILLI * HOUR)


def accumulate_usage(
    names: QueueNames,
    changes: Iterable[StatsChange],
    periods: Iterable[HoldingPeriod | PendingPeriod],
    edges: Sequence[int],
    clock: ObservedTime,
    quota_root: QuotaRoot,
    named_levels: Container[Level],
) -> Iterator[UsageTotals]:
    """Yield the totals for the time between each two neighbouring edges.

    `changes` are those of cohorts and cluster queues, and each holds until the next, even across a
    gap. Jobs can name the queues of `named_levels`. A cohort that they can name has no quota of
    its own, but may have workloads."""
    events: list[tuple[int, _Event]] = [(change.second, change) for change in changes]
    for period in periods:
        if period.start < period.end:
            events += (period.start, (period, 1)), (period.end, (period, -1))
    events.sort(key=itemgetter(0))
    accumulator = _UsageAccumulator(names, quota_root, named_levels, edges[0], clock)
    index, quiet_totals = 0, dict[tuple[int, int], UsageTotals]()
    for start, end in pairwise(edges):
        lengths, first_index = (end - start, clock(end) - clock(start)), index
        while index < len(events) and events[index][0] < end:
            second, event = events[index]
            accumulator.advance(second)
            if isinstance(event, StatsChange):
                accumulator.set_stats(event)
            else:
                accumulator.count_runs(*event)
            index += 1
        if index > first_index:
            quiet_totals.clear()
        if lengths in quiet_totals:  # Nothing has happened since an interval just like this one.
            accumulator.skip_to(end)
            yield quiet_totals[lengths]
            continue
        accumulator.advance(end)
        totals = accumulator.take_totals()
        if index == first_index:
            quiet_totals[lengths] = totals
        yield totals


class _QueueEntry:
    """Holds a queue's statistics and runs, and the time up to which the totals include them."""

    def __init__(self, name: str, since: tuple[int, int]) -> None:
        self.key = QueueKey(Level.CLUSTER_QUEUE, name)
        self.stats: QueueStats | None = None  # It is None while the queue is not known to exist.
        self.since = since
        self.unused: dict[FlavorResource, _UnusedQuota] = {}
        self.held: defaultdict[FlavorResource, dict[UsageScope, int]] = defaultdict(dict)
        self.waiting: Counter[FlavorResource] = Counter()
        self.may_hold_more: Counter[UsageScope] = Counter()

    @property
    def lacks_workloads(self) -> bool:
        """Tell whether the queue's workloads could not be read, so that they have no runs."""
        is_cluster_queue = self.key.level == Level.CLUSTER_QUEUE
        return bool(is_cluster_queue and self.stats and self.stats.counts.admitted is None)


class _UsageAccumulator:
    """Replays events in order. An event costs the same however many queues share the quota."""

    def __init__(
        self,
        names: QueueNames,
        quota_root: QuotaRoot,
        named_levels: Container[Level],
        now: int,
        clock: ObservedTime,
    ) -> None:
        self._names, self._clock = names, clock
        self._quota_root, self._named_levels = quota_root, named_levels
        self._second = now
        # These count all seconds, and the observed ones, except for those that were skipped.
        self._now, self._observed = 0, 0
        self._cohorts: dict[str, _QueueEntry] = {}  # Those that no job can name.
        self._queues: dict[str, _QueueEntry] = {}  # Those that can hold workloads.
        self._by_pk: dict[int, _QueueEntry] = {}
        self._demands: defaultdict[FlavorResource, _DemandMeter] = defaultdict(_DemandMeter)
        self._pools: dict[tuple[QueueKey | None, FlavorResource], _LendingPool] = {}
        # This has the root of each queue's quota tree. It is None after the hierarchy has changed.
        self._roots: dict[QueueKey, QueueKey | None] | None = None
        self._changed: set[_QueueEntry] = set()  # Their offers are out of date.
        self._totals: UsageTotals = {}

    def advance(self, second: int) -> None:
        if second > self._second:
            self._update_pools()
            self._now += second - self._second
            self._observed += self._clock(second) - self._clock(self._second)
            self._second = second

    def skip_to(self, second: int) -> None:
        self._second = second

    def set_stats(self, change: StatsChange) -> None:
        """Add a queue's usage so far to the totals, then replace or remove its statistics."""
        key, stats = QueueKey(change.level, self._names[change.queue]), change.stats
        entry = self._by_pk.get(change.queue)
        if entry and stats and entry.key == key and _sums_stay_the_same(entry, stats):
            entry.stats = stats
            return
        if entry := self._by_pk.pop(change.queue, None):
            self._begin_change(entry)
            if not (
                stats and entry.stats and (entry.key, entry.stats.parent) == (key, stats.parent)
            ):
                self._roots = None
            entry.stats = None
        else:
            self._roots = None
        if stats:
            holds_workloads = key.level == Level.CLUSTER_QUEUE or key.level in self._named_levels
            entry = self._entry(self._queues if holds_workloads else self._cohorts, key.name)
            self._begin_change(entry)
            entry.key, entry.stats, self._by_pk[change.queue] = key, stats, entry

    def count_runs(self, period: HoldingPeriod | PendingPeriod, sign: int) -> None:
        """Count runs that begin to hold quota or to wait or, with a `sign` of -1, cease to."""
        if isinstance(period, PendingPeriod):
            entry = self._entry(self._queues, period.cluster_queue)
            for key in period.wanted:
                if entry.waiting[key] == (0 if sign > 0 else 1):
                    self._begin_change(entry)
                entry.waiting[key] += sign
            return
        entry = self._entry(self._queues, period.scope.cluster_queue)
        self._begin_change(entry)
        for key, amount in period.amounts.items():
            if remaining := entry.held[key].pop(period.scope, 0) + sign * amount:
                entry.held[key][period.scope] = remaining
        if period.may_hold_more:
            entry.may_hold_more += Counter({period.scope: sign})

    def take_totals(self) -> UsageTotals:
        """Return the totals since the last call, and start new ones."""
        for entry in (*self._cohorts.values(), *self._queues.values()):
            self._accrue(entry)
        totals, self._totals = self._totals, {}
        return totals

    def _entry(self, entries: dict[str, _QueueEntry], name: str) -> _QueueEntry:
        if name not in entries:
            entries[name] = _QueueEntry(name, (self._now, self._observed))
        return entries[name]

    def _begin_change(self, entry: _QueueEntry) -> None:
        self._accrue(entry)
        self._changed.add(entry)

    def _update_pools(self) -> None:
        """Put each changed queue's unused quota into the lending pools of its root cohort."""
        if self._roots is None:
            entries = self._by_pk.values()
            trees = Hierarchy.of({entry.key: entry.stats for entry in entries if entry.stats})
            self._roots = {entry.key: self._quota_root(trees, entry.key) for entry in entries}
            for entry in entries:
                self._begin_change(entry)
        while self._changed:
            entry = self._changed.pop()
            while entry.unused:
                entry.unused.popitem()[1].withdraw(self._now)
            if entry.stats:
                self._offer(entry, entry.stats, self._roots[entry.key])

    def _offer(self, entry: _QueueEntry, stats: QueueStats, root: QueueKey | None) -> None:
        is_cohort = entry.key.level == Level.COHORT
        if is_cohort and Level.COHORT in self._named_levels:
            return
        for usage in stats.usage:
            key = usage.flavor_resource
            quota = milli(usage.own_nominal if is_cohort else usage.nominal)
            unused = quota - _used(entry, key, usage.allocated)
            lends = quota if usage.lending_limit is None else milli(usage.lending_limit)
            if (pool := self._pools.get((root, key))) is None:
                pool = self._pools[root, key] = _LendingPool(self._demands[key])
            entry.unused[key] = _UnusedQuota(self._now, pool, unused, lends, entry.waiting[key] > 0)

    def _accrue(self, entry: _QueueEntry) -> None:
        """Add the queue's quota and usage since `entry.since` to the totals."""
        seconds, observed = self._now - entry.since[0], self._observed - entry.since[1]
        if not seconds:
            return
        entry.since = self._now, self._observed
        stats, name = entry.stats or QueueStats(), entry.key.name
        is_cohort, without_quota = entry.key.level == Level.COHORT, set(entry.held)
        for usage in stats.usage:
            key = usage.flavor_resource
            if is_cohort and Level.COHORT in self._named_levels:
                continue
            quota = usage.own_nominal or ZERO if is_cohort else usage.nominal
            sums = UsageSums(
                quota=milli(quota) * seconds,
                idle=entry.unused[key].read(self._now),
                quota_unknown=seconds if quota is None else 0,
                carried=milli(quota) * (seconds - observed),
            )
            self._add(
                UsageScope(name, "") if is_cohort else UsageScope(stats.parent, name), key, sums
            )
            if entry.may_hold_more or entry.lacks_workloads:
                self._add_use_beyond_runs(entry, usage, seconds, observed)
            if quota is not None:
                without_quota.discard(key)
                if stats.parent or (self._roots and self._roots.get(entry.key, entry.key) is None):
                    self._add_borrowed(entry, key, usage.allocated, milli(quota), seconds)
        for key in without_quota:
            for scope, amount in entry.held[key].items():
                sums = UsageSums(quota_unknown=seconds, used_without_quota=amount * seconds)
                self._add(scope, key, sums)

    def _add_use_beyond_runs(
        self, entry: _QueueEntry, usage: ResourceUsage, seconds: int, observed: int
    ) -> None:
        """Count what the queue has allocated to work whose own size is not known."""
        key, scopes = usage.flavor_resource, list(entry.may_hold_more)
        beyond = _used(entry, key, usage.allocated) - sum(entry.held[key].values())
        used = beyond * observed
        sums = UsageSums(
            used,
            use_unknown=seconds if entry.lacks_workloads else 0,
            used_without_quota=used if usage.nominal is None else 0,
        )
        self._add(_owner_of_excess(entry), key, sums)
        is_known = usage.allocated is not None and (len(scopes) == 1 or not beyond)
        for scope in scopes:
            self._add(scope, key, UsageSums(use_unknown=seconds - (observed if is_known else 0)))

    def _add_borrowed(
        self,
        entry: _QueueEntry,
        key: FlavorResource,
        allocated: Decimal | None,
        quota: int,
        seconds: int,
    ) -> None:
        """Split what a queue has borrowed by use, as no job in particular borrows."""
        used = _used(entry, key, allocated)
        if (borrowed := used - quota) <= 0:
            return
        amounts = Counter(entry.held[key])
        if beyond := used - amounts.total():
            amounts[_owner_of_excess(entry)] += beyond
        for scope, amount in sorted(amounts.items()):
            part = borrowed * amount // used
            self._add(scope, key, UsageSums(borrowed=part * seconds))
            used, borrowed = used - amount, borrowed - part

    def _add(self, scope: UsageScope, key: FlavorResource, sums: UsageSums) -> None:
        if any(sums):
            earlier = self._totals.get((scope, key))
            self._totals[scope, key] = earlier.plus(sums) if earlier else sums


def _sums_stay_the_same(entry: _QueueEntry, new: QueueStats) -> bool:
    """Tell whether new statistics differ only in what runs tell too, as most snapshots do."""
    old = entry.stats
    if old is None or old.parent != new.parent or entry.may_hold_more:
        return False
    if old.counts.admitted is None or new.counts.admitted is None:  # Its workloads were not read.
        return False
    return list(map(_quota_of, old.usage)) == list(map(_quota_of, new.usage))


def _used(entry: _QueueEntry, key: FlavorResource, allocated: Decimal | None) -> int:
    """Return what a queue's runs hold or, if some may hold more, what it reports."""
    held = sum(entry.held[key].values()) if key in entry.held else 0
    return max(held, milli(allocated)) if entry.may_hold_more or entry.lacks_workloads else held


def _owner_of_excess(entry: _QueueEntry) -> UsageScope:
    """Return the one scope whose runs may hold more, or else the queue's own."""
    if entry.stats and entry.lacks_workloads:
        return UsageScope(entry.stats.parent, entry.key.name)
    scope, *others = entry.may_hold_more
    return UsageScope(scope.cohort, scope.cluster_queue) if others else scope
