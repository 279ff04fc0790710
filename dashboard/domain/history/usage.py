"""Adds up which namespaces used quota, and whose quota was idle while other queues waited.

The sums are integers, so a period gives the same result however it is split or grouped."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from operator import add, itemgetter
from typing import NamedTuple

from dashboard.domain.history.series import HOUR, ObservedTime, StatsChange
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, QueueState
from dashboard.domain.stats import QueueStats, ResourceUsage

FRACTION_SCALE = 10**9  # Fractions are stored as integers, multiplied by this.

# The first counter runs while at least one queue has pending demand, and the second while at least
# two have. A queue with demand of its own reads the second, which tells when another queue waited.
WaitCounters = tuple[int, int]
_MILLI = 1000

# These are a namespace, the name of a local queue in it, and the `worker` of `UsageScope`.
QuotaHolder = tuple[str, str, str]
_UNATTRIBUTED = ("", "", "")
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
    """Describes amounts over time, in thousandths of a unit times seconds."""

    used: int = 0
    borrowed: int = 0
    quota: int = 0
    idle: int = 0  # Quota unused while another queue waited, times `FRACTION_SCALE`.
    use_unknown: int = 0  # The seconds in which usage was unknown.
    quota_unknown: int = 0  # The seconds in which there was no known quota.

    def plus(self, other: Iterable[int]) -> "UsageSums":
        return UsageSums._make(map(add, self, other))


class HoldingPeriod(NamedTuple):
    """Describes an interval in which workloads of one local queue held quota."""

    start: int
    end: int
    cluster_queue: str
    holder: QuotaHolder
    weights: dict[FlavorResource, int]  # The queue's usage is split in proportion to these.


class NamespaceLabelChange(NamedTuple):
    """Describes the labels that a namespace has from one second on, as JSON."""

    second: int
    namespace: str
    labels: str


UsageTotals = dict[tuple[UsageScope, FlavorResource], UsageSums]


def milli(amount: Decimal | None) -> int:
    return int(amount * _MILLI) if amount else 0


def hours(amount: int) -> Decimal:
    """Convert an amount of `UsageSums` to units times hours."""
    return Decimal(amount) / (_MILLI * HOUR)


def idle_hours(sums: UsageSums) -> Decimal:
    return hours(sums.idle) / FRACTION_SCALE


def accumulate_usage(
    names: QueueNames,
    changes: Iterable[StatsChange],
    holdings: Iterable[HoldingPeriod],
    labels: Iterable[NamespaceLabelChange],
    edges: Sequence[int],
    clock: ObservedTime,
    quota_root: QuotaRoot,
    named_levels: Container[Level],
) -> Iterator[UsageTotals]:
    """Yield the totals for the time between each two neighbouring edges.

    `changes` are those of cohorts and cluster queues. Jobs can name the queues of `named_levels`.
    A cohort that they can name has no quota of its own, but may have workloads."""
    events: list[tuple[int, StatsChange | NamespaceLabelChange | tuple[HoldingPeriod, int]]]
    events = [(change.second, change) for change in changes]
    events += [(change.second, change) for change in labels]
    for holding in holdings:
        if holding.start < holding.end:
            events += (holding.start, (holding, 1)), (holding.end, (holding, -1))
    events.sort(key=itemgetter(0))
    accumulator = _UsageAccumulator(names, quota_root, named_levels, clock(edges[0]))
    index = 0
    for edge in edges[1:]:
        while index < len(events) and events[index][0] < edge:
            second, event = events[index]
            accumulator.advance(clock(second))
            if isinstance(event, StatsChange):
                accumulator.set_stats(event)
            elif isinstance(event, NamespaceLabelChange):
                accumulator.relabel(event)
            else:
                accumulator.add_weights(*event)
            index += 1
        accumulator.advance(clock(edge))
        yield accumulator.take_totals()


class _QueueEntry:
    """Holds a queue's statistics, and the time up to which the totals include them."""

    def __init__(self, key: QueueKey, stats: QueueStats, since: int) -> None:
        self.key, self.stats, self.since = key, stats, since
        self.unused: dict[FlavorResource, _UnusedQuota] = {}


class _UsageAccumulator:
    """Replays events in order. An event costs the same however many queues share the quota."""

    def __init__(
        self, names: QueueNames, quota_root: QuotaRoot, named_levels: Container[Level], now: int
    ) -> None:
        self._names, self._now = names, now
        self._quota_root, self._named_levels = quota_root, named_levels
        self._entries: dict[int, _QueueEntry] = {}
        self._by_name: dict[str, _QueueEntry] = {}  # The queues that can hold workloads.
        # These are by cluster queue, then by flavor and resource.
        self._weights: defaultdict[str, defaultdict[FlavorResource, dict[QuotaHolder, int]]]
        self._weights = defaultdict(lambda: defaultdict(dict))
        self._labels: dict[str, str] = {}
        self._demands: defaultdict[FlavorResource, _DemandMeter] = defaultdict(_DemandMeter)
        self._pools: dict[tuple[QueueKey | None, FlavorResource], _LendingPool] = {}
        # This has the root of each queue's quota tree. It is None after the hierarchy has changed.
        self._roots: dict[QueueKey, QueueKey | None] | None = None
        self._totals: UsageTotals = {}

    def advance(self, now: int) -> None:
        if now > self._now:
            if self._roots is None:
                self._rebuild_pools()
            self._now = now

    def set_stats(self, change: StatsChange) -> None:
        """Add a queue's usage so far to the totals, then replace or remove its statistics."""
        key, stats = QueueKey(change.level, self._names[change.queue]), change.stats
        entry = self._entries.pop(change.queue, None)
        if not (entry and stats and entry.key == key) or (entry.stats.parent != stats.parent):
            self._roots = None
        if entry:
            self._accrue(entry)
            self._withdraw(entry)
            if self._by_name.get(key.name) is entry:
                del self._by_name[key.name]
        if stats:
            entry = self._entries[change.queue] = _QueueEntry(key, stats, self._now)
            if key.level == Level.CLUSTER_QUEUE or key.level in self._named_levels:
                self._by_name[key.name] = entry
            if self._roots is not None:
                self._offer(entry, self._roots[key])

    def add_weights(self, holding: HoldingPeriod, sign: int) -> None:
        """Count workloads that begin to hold quota or, with a `sign` of -1, cease to."""
        if entry := self._by_name.get(holding.cluster_queue):
            self._accrue(entry)
        for flavor_resource, weight in holding.weights.items():
            weights = self._weights[holding.cluster_queue][flavor_resource]
            if remaining := weights.pop(holding.holder, 0) + sign * weight:
                weights[holding.holder] = remaining

    def relabel(self, change: NamespaceLabelChange) -> None:
        """Add the usage so far under the namespace's old labels, then switch to the new ones."""
        if self._labels.get(change.namespace) != change.labels:
            for name, entry in self._by_name.items():
                if entry.since < self._now and name in self._weights:
                    self._accrue(entry)
            self._labels[change.namespace] = change.labels

    def take_totals(self) -> UsageTotals:
        """Return the totals since the last call, and start new ones."""
        for entry in self._entries.values():
            self._accrue(entry)
        totals, self._totals = self._totals, {}
        return totals

    def _rebuild_pools(self) -> None:
        """Move each queue's unused quota to the lending pools of its current root cohort."""
        entries = self._entries.values()
        trees = Hierarchy.of({entry.key: entry.stats for entry in entries})
        self._roots = {entry.key: self._quota_root(trees, entry.key) for entry in entries}
        for entry in entries:
            self._accrue(entry)
            self._withdraw(entry)
            self._offer(entry, self._roots[entry.key])

    def _offer(self, entry: _QueueEntry, root: QueueKey | None) -> None:
        """Put the queue's unused quota into the lending pools of its tree."""
        is_cohort = entry.key.level == Level.COHORT
        if is_cohort and Level.COHORT in self._named_levels:
            return
        for usage in entry.stats.usage:
            if is_cohort:
                used, quota, waits = 0, milli(usage.own_nominal), False
            elif (allocated := _allocated(entry.stats, usage)) is None:
                continue
            else:
                used, quota, waits = allocated, milli(usage.nominal), bool(usage.demand)
            lends = quota if usage.lending_limit is None else milli(usage.lending_limit)
            key = usage.flavor_resource
            if (pool := self._pools.get((root, key))) is None:
                pool = self._pools[root, key] = _LendingPool(self._demands[key])
            entry.unused[key] = _UnusedQuota(self._now, pool, quota - used, lends, waits)

    def _withdraw(self, entry: _QueueEntry) -> None:
        while entry.unused:
            entry.unused.popitem()[1].withdraw(self._now)

    def _accrue(self, entry: _QueueEntry) -> None:
        """Add the queue's quota and usage since `entry.since` to the totals."""
        seconds, entry.since = self._now - entry.since, self._now
        if not seconds:
            return
        name, level = entry.key.name, entry.key.level
        for usage in entry.stats.usage:
            key = usage.flavor_resource
            idle = unused.read(self._now) if (unused := entry.unused.get(key)) else 0
            if level == Level.CLUSTER_QUEUE:
                used, quota = _allocated(entry.stats, usage), milli(usage.nominal) * seconds
                use_unknown = seconds if used is None else 0
                no_quota = seconds if usage.nominal is None else 0
                sums = UsageSums(0, 0, quota, idle, use_unknown, no_quota)
                self._add(UsageScope(entry.stats.parent, name), key, sums)
                self._attribute(entry, usage, used or 0, seconds)
            elif level not in self._named_levels:
                sums = UsageSums(quota=milli(usage.own_nominal) * seconds, idle=idle)
                self._add(UsageScope(name, ""), key, sums)
            elif requested := sum(self._weights[name][key].values()):
                # A cohort's allocation includes its children's, so its own jobs count by request.
                self._attribute(entry, usage, min(requested, milli(usage.allocated)), seconds)

    def _attribute(self, entry: _QueueEntry, usage: ResourceUsage, used: int, seconds: int) -> None:
        """Split a queue's usage and borrowing among local queues by weight, with no rounding loss.

        Borrowing is split too, because no job in particular borrows."""
        if not used:
            return
        key, is_cohort = usage.flavor_resource, entry.key.level == Level.COHORT
        borrowed = 0 if is_cohort else milli(usage.borrowed)
        no_quota = seconds if is_cohort or usage.nominal is None else 0
        weights = self._weights[entry.key.name][key] or {_UNATTRIBUTED: 1}
        remaining = sum(weights.values())
        for (namespace, local_queue, worker), weight in sorted(weights.items()):
            used_part, borrowed_part = used * weight // remaining, borrowed * weight // remaining
            labels = self._labels.get(namespace, "")
            queues = entry.stats.parent, entry.key.name
            scope = UsageScope(*queues, namespace, local_queue, labels, worker)
            sums = UsageSums(used_part * seconds, borrowed_part * seconds, quota_unknown=no_quota)
            self._add(scope, key, sums)
            used, borrowed = used - used_part, borrowed - borrowed_part
            remaining -= weight

    def _add(self, scope: UsageScope, key: FlavorResource, sums: UsageSums) -> None:
        if any(sums):
            earlier = self._totals.get((scope, key))
            self._totals[scope, key] = earlier.plus(sums) if earlier else sums


def _allocated(stats: QueueStats, usage: ResourceUsage) -> int | None:
    """Return the allocation, or None if unknown. A queue that the scheduler never saw has 0."""
    is_unknown = usage.allocated is None and stats.state != QueueState.UNKNOWN
    return None if is_unknown else milli(usage.allocated)
