"""The numbers that charts draw, as named series, and their mean and peak between given times."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level
from dashboard.domain.stats import QueueStats, ResourceUsage, WorkloadCounts

QUARTER = 900  # Every time zone's offset is a multiple of this.
HOUR = 3600
DAY = 86400
MICRO = 10**6

_EPOCH = datetime.fromtimestamp(0, UTC)

Seconds = tuple[int, int]  # From the first, up to but not including the second.
EXISTS = "exists"  # It is 0 while that is so, and else unknown.
WAITING = "waiting"  # The sum of the causes.
CAUSE = "cause "
LIMIT = "limit"

# By series. None is unknown. One that is absent is 0, except that an absent limit is none.
Reading = dict[str, Decimal | int | None]
Numbers = list[float | None]


def micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta.resolution


def second_of(time: datetime) -> int:
    return micros(time) // MICRO


def time_at(second: int) -> datetime:
    return _EPOCH + timedelta(seconds=second)


def round_down(second: int, unit: int) -> int:
    return second - second % unit


def round_up(second: int, unit: int) -> int:
    return second + -second % unit


class Clock:
    def __init__(self, observed: Iterable[Seconds]) -> None:
        """The spans are in order. They may touch or overlap."""
        self.spans: list[Seconds] = []
        for start, end in observed:
            if self.spans and start <= self.spans[-1][1]:
                self.spans[-1] = self.spans[-1][0], max(end, self.spans[-1][1])
            elif start < end:
                self.spans.append((start, end))
        self._starts = [start for start, _ in self.spans]
        self._ends = [end for _, end in self.spans]
        self._before = [0, *accumulate(end - start for start, end in self.spans)]

    def __call__(self, second: int) -> int:
        """How many seconds were observed before this one."""
        place = bisect_right(self._starts, second) - 1
        if place < 0:
            return 0
        return self._before[place] + min(second, self._ends[place]) - self._starts[place]

    def clip(self, start: int, end: int) -> Seconds | None:
        """From the first to the last observed second between these."""
        first, last = bisect_right(self._ends, start), bisect_left(self._starts, end) - 1
        if first > last or start >= end:
            return None
        return max(start, self._starts[first]), min(end, self._ends[last])

    def days(self, start: int, end: int) -> Iterable[Seconds]:
        """The parts of it that lie in one UTC day each, without those that were not observed."""
        while seen := self.clip(start, end):
            midnight = round_down(seen[0], DAY)
            yield max(start, midnight), min(end, midnight + DAY)
            start = midnight + DAY


class StatsChange(NamedTuple):
    second: int
    queue: int
    level: str
    stats: QueueStats | None  # None: it does not exist.


class SeriesSummary(NamedTuple):
    """One number for each stretch of time."""

    means: Numbers
    peaks: Numbers


def flavor_resource_id(usage: ResourceUsage) -> str:
    """Names a flavor and resource, in a series and in a URL."""
    return f"{usage.flavor or ''}:{usage.resource}"


def series_name(figure: str, flavor_resource: str) -> str:
    return f"{figure} {flavor_resource}"


def part_in(cohort: str) -> str:
    """The figure that is a queue's allocation while it is in that cohort."""
    return f"in:{cohort}"


def queue_reading(stats: QueueStats, only: str | None = None) -> Reading:
    """`only` leaves out the other slots."""
    found: Reading = dict(zip(WorkloadCounts._fields, stats.counts, strict=True))
    found[EXISTS] = 0
    found[WAITING] = None if stats.causes is None else sum(stats.causes.values())
    for cause, size in (stats.causes or {}).items():
        found[CAUSE + cause] = size
    for usage in stats.usage:
        flavor_resource = flavor_resource_id(usage)
        if only is None or flavor_resource == only:
            found[f"allocated {flavor_resource}"] = usage.allocated
            found[f"borrowed {flavor_resource}"] = usage.borrowed
            found[f"nominal {flavor_resource}"] = usage.nominal
            found[f"demand {flavor_resource}"] = usage.demand
            found[f"{LIMIT} {flavor_resource}"] = _limit(usage)
            found[f"in:{stats.parent} {flavor_resource}"] = usage.allocated
    return found


def _limit(usage: ResourceUsage) -> Decimal | None:
    if usage.borrowing_limit is None or usage.nominal is None:
        return usage.capability
    return usage.nominal + usage.borrowing_limit


def queue_readings(
    changes: Iterable[StatsChange], only: str | None = None
) -> Iterator[tuple[int, Reading | None]]:
    for each in changes:
        yield each.second, queue_reading(each.stats, only) if each.stats else None


def flavor_readings(
    changes: Iterable[StatsChange], flavor: str
) -> Iterator[tuple[int, Reading | None]]:
    """The sum over the queues that list it. A cohort adds only its own quota."""
    parts: dict[int, Reading] = {}
    sums: defaultdict[str, Decimal] = defaultdict(Decimal)
    unknowns: Counter[str] = Counter()
    for change in changes:
        old, new = parts.pop(change.queue, {}), _part_of_flavor(change, flavor)
        if new:
            parts[change.queue] = new
        if new == old:
            continue
        for sign, part in (-1, old), (1, new):
            for name, value in part.items():
                sums[name] += sign * (value or 0)
                unknowns[name] += sign * (value is None)
        whole: Reading = {name: None if unknowns[name] else each for name, each in sums.items()}
        yield change.second, whole if parts else None


def _part_of_flavor(change: StatsChange, flavor: str) -> Reading:
    stats, is_cohort = change.stats or QueueStats(), change.level == Level.COHORT
    found: Reading = {}
    for usage in stats.usage:
        if usage.flavor == flavor:
            flavor_resource = flavor_resource_id(usage)
            found[EXISTS], found[f"nominal {flavor_resource}"] = 0, usage.own_nominal or ZERO
            if not is_cohort:
                found[f"allocated {flavor_resource}"] = usage.allocated
                found[f"borrowed {flavor_resource}"] = usage.borrowed
    if found and not is_cohort:
        found.update(zip(WorkloadCounts._fields, stats.counts, strict=True))
    return found


def summarise(
    readings: Iterable[tuple[int, Reading | None]], edges: Sequence[int], clock: Clock
) -> dict[str, SeriesSummary]:
    """Between each two edges. A reading holds until the next, and counts only while observed."""
    rows = [(clock(second), reading) for second, reading in readings]
    ticks = [clock(edge) for edge in edges]
    names: set[str] = {EXISTS}.union(*(reading for _, reading in rows if reading))
    found = {}
    for name in names:
        absent = None if name.startswith(LIMIT) else 0
        steps: list[tuple[int, float | None]] = []
        last = None
        for tick, reading in rows:
            value = reading.get(name, absent) if reading else None
            if value != last:
                steps.append((tick, None if value is None else float(value)))
                last = value
        found[name] = _summary(steps, ticks)
    return found


def _summary(steps: list[tuple[int, float | None]], ticks: list[int]) -> SeriesSummary:
    found = SeriesSummary([], [])
    place, value = 0, None
    for now, end in pairwise(ticks):
        area, length, peak = 0.0, 0, 0.0
        while now < end:
            while place < len(steps) and steps[place][0] <= now:
                value = steps[place][1]
                place += 1
            until = min(end, steps[place][0]) if place < len(steps) else end
            if value is not None:
                area += value * (until - now)
                length += until - now
                peak = max(peak, value)
            now = until
        found.means.append(min(peak, round(area / length, 4)) if length else None)
        found.peaks.append(peak if length else None)
    return found


def pick(summaries: dict[str, SeriesSummary], name: str) -> SeriesSummary:
    """Also one that no reading had."""
    if name in summaries:
        return summaries[name]
    exists = summaries[EXISTS]
    return unknown(len(exists.means)) if name.startswith(LIMIT) else exists


def unknown(length: int) -> SeriesSummary:
    return SeriesSummary([None] * length, [None] * length)


def coarser(summary: SeriesSummary, weights: Sequence[int], factor: int) -> SeriesSummary:
    """Joins each `factor` stretches. A weight is how much of one was observed."""
    if factor == 1:
        return summary
    found = SeriesSummary([], [])
    for start in range(0, len(weights), factor):
        part = slice(start, start + factor)
        means, peaks, own = summary.means[part], summary.peaks[part], weights[part]
        if None in means:
            own = [weight for weight, mean in zip(own, means, strict=True) if mean is not None]
            means = [mean for mean in means if mean is not None]
        length = sum(own)
        found.means.append(sum(map(mul, means, own)) / length if length else None)
        found.peaks.append(max(filter(None, peaks), default=0.0) if length else None)
    return found
