"""Turns queue statistics into named time series, and computes their means and peaks."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level
from dashboard.domain.stats import QueueStats, ResourceUsage, WorkloadCounts

QUARTER_HOUR = 900  # A quarter of an hour in seconds. Every time zone's offset is a multiple of it.
HOUR = 3600
DAY = 86400
MICRO = 10**6

_EPOCH = datetime.fromtimestamp(0, UTC)

Interval = tuple[int, int]  # A half-open interval, in seconds since the epoch.
EXISTS = "exists"  # This series is 0 while the queue exists, and unknown otherwise.
WAITING = "waiting"  # This series is the sum of the series of all pending causes.
CAUSE_PREFIX = "cause "  # The prefix of the series of each pending cause.
LIMIT = "limit"

# A reading has each series' value at one moment. None means unknown. A series that is absent is 0,
# except that an absent limit means no limit.
Reading = dict[str, Decimal | int | None]
Readings = Iterable[tuple[int, Reading | None]]  # Each has the second from which it holds.
Numbers = list[float | None]
Summaries = dict[str, "SeriesSummary"]  # By the name of the series.


def micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta.resolution


def to_epoch(time: datetime) -> int:
    return micros(time) // MICRO


def from_epoch(second: int) -> datetime:
    return _EPOCH + timedelta(seconds=second)


def round_down(second: int, unit: int) -> int:
    return second - second % unit


def round_up(second: int, unit: int) -> int:
    return second + -second % unit


class ObservedTime:
    """Counts time only while the cluster was observed, so that gaps between polls are left out."""

    def __init__(self, observed: Iterable[Interval]) -> None:
        """Merge the observed intervals, which must be in order but may touch or overlap."""
        self.spans: list[Interval] = []
        for start, end in observed:
            if self.spans and start <= self.spans[-1][1]:
                self.spans[-1] = self.spans[-1][0], max(end, self.spans[-1][1])
            elif start < end:
                self.spans.append((start, end))
        self._starts = [start for start, _ in self.spans]
        self._ends = [end for _, end in self.spans]
        self._before = [0, *accumulate(end - start for start, end in self.spans)]

    def __call__(self, second: int) -> int:
        """Return how many seconds were observed before the epoch time `second`."""
        index = bisect_right(self._starts, second) - 1
        if index < 0:
            return 0
        return self._before[index] + min(second, self._ends[index]) - self._starts[index]

    def clip(self, start: int, end: int) -> Interval | None:
        """Narrow an interval to its first and last observed second, or return None."""
        first, last = bisect_right(self._ends, start), bisect_left(self._starts, end) - 1
        if first > last or start >= end:
            return None
        return max(start, self._starts[first]), min(end, self._ends[last])

    def days(self, start: int, end: int) -> Iterable[Interval]:
        """Split an interval at UTC midnights, and leave out the days that were not observed."""
        while seen := self.clip(start, end):
            midnight = round_down(seen[0], DAY)
            yield max(start, midnight), min(end, midnight + DAY)
            start = midnight + DAY


class StatsChange(NamedTuple):
    """Describes the statistics that a queue has from one second on."""

    second: int
    queue: int  # The queue's primary key.
    level: str
    stats: QueueStats | None  # It is None if the queue does not exist.


class SeriesSummary(NamedTuple):
    """Describes the mean and the peak of a series in each of a row of intervals."""

    means: Numbers
    peaks: Numbers


def flavor_resource_id(usage: ResourceUsage) -> str:
    """Return the name of a flavor and resource, as series and URLs use it."""
    return f"{usage.flavor or ''}:{usage.resource}"


def series_name(metric: str, flavor_resource: str) -> str:
    return f"{metric} {flavor_resource}"


def cohort_metric(cohort: str) -> str:
    """Return the metric for what a queue has allocated while it is in this cohort."""
    return f"in:{cohort}"


def queue_reading(stats: QueueStats, only: str | None = None) -> Reading:
    """Return a queue's value of each series. `only` keeps just that flavor and resource."""
    reading: Reading = dict(zip(WorkloadCounts._fields, stats.counts, strict=True))
    reading[EXISTS] = 0
    reading[WAITING] = None if stats.causes is None else sum(stats.causes.values())
    for cause, count in (stats.causes or {}).items():
        reading[CAUSE_PREFIX + cause] = count
    for usage in stats.usage:
        flavor_resource = flavor_resource_id(usage)
        if only is None or flavor_resource == only:
            reading[f"allocated {flavor_resource}"] = usage.allocated
            reading[f"borrowed {flavor_resource}"] = usage.borrowed
            reading[f"nominal {flavor_resource}"] = usage.nominal
            reading[f"demand {flavor_resource}"] = usage.demand
            reading[f"{LIMIT} {flavor_resource}"] = _limit(usage)
            reading[f"{cohort_metric(stats.parent)} {flavor_resource}"] = usage.allocated
    return reading


def _limit(usage: ResourceUsage) -> Decimal | None:
    if usage.borrowing_limit is None or usage.nominal is None:
        return usage.capability
    return usage.nominal + usage.borrowing_limit


def queue_readings(changes: Iterable[StatsChange], only: str | None = None) -> Readings:
    for change in changes:
        yield change.second, queue_reading(change.stats, only) if change.stats else None


def flavor_readings(changes: Iterable[StatsChange], flavor: str) -> Readings:
    """Yield the sum over the queues that list the flavor. A cohort adds only its own quota."""
    by_queue: dict[int, Reading] = {}
    sums: defaultdict[str, Decimal] = defaultdict(Decimal)
    unknowns: Counter[str] = Counter()
    for change in changes:
        old, new = by_queue.pop(change.queue, {}), _part_of_flavor(change, flavor)
        if new:
            by_queue[change.queue] = new
        if new == old:
            continue
        for sign, part in (-1, old), (1, new):
            for name, value in part.items():
                if value is None:
                    unknowns[name] += sign
                sums[name] += sign * (value or 0)
        total: Reading = {name: None if unknowns[name] else value for name, value in sums.items()}
        yield change.second, total if by_queue else None


def _part_of_flavor(change: StatsChange, flavor: str) -> Reading:
    """Return what one queue adds to the flavor's series. A cohort adds only its own quota."""
    stats, is_cohort = change.stats or QueueStats(), change.level == Level.COHORT
    reading: Reading = {}
    for usage in stats.usage:
        if usage.flavor == flavor:
            flavor_resource = flavor_resource_id(usage)
            reading[EXISTS], reading[f"nominal {flavor_resource}"] = 0, usage.own_nominal or ZERO
            if not is_cohort:
                reading[f"allocated {flavor_resource}"] = usage.allocated
                reading[f"borrowed {flavor_resource}"] = usage.borrowed
    if reading and not is_cohort:
        reading.update(zip(WorkloadCounts._fields, stats.counts, strict=True))
    return reading


def summarise(readings: Readings, edges: Sequence[int], clock: ObservedTime) -> Summaries:
    """Return each series' mean and peak between neighbouring edges, in observed time only."""
    timed_readings = [(clock(second), reading) for second, reading in readings]
    ticks = [clock(edge) for edge in edges]
    names: set[str] = {EXISTS}.union(*(reading for _, reading in timed_readings if reading))
    summaries = {}
    for name in names:
        absent = None if name.startswith(LIMIT) else 0
        steps: list[tuple[int, float | None]] = []
        last_value = None
        for tick, reading in timed_readings:  # A reading holds until the next one.
            value = reading.get(name, absent) if reading else None
            if value != last_value:
                steps.append((tick, None if value is None else float(value)))
                last_value = value
        summaries[name] = _summarise_steps(steps, ticks)
    return summaries


def _summarise_steps(steps: list[tuple[int, float | None]], ticks: list[int]) -> SeriesSummary:
    """Summarise a step function, given as (time, new value), between each two ticks."""
    summary = SeriesSummary([], [])
    index, value = 0, None
    for now, end in pairwise(ticks):
        area, length, peak = 0.0, 0, 0.0
        while now < end:
            while index < len(steps) and steps[index][0] <= now:
                _, value = steps[index]
                index += 1
            until = min(end, steps[index][0]) if index < len(steps) else end
            if value is not None:
                area += value * (until - now)
                length += until - now
                peak = max(peak, value)
            now = until
        summary.means.append(min(peak, round(area / length, 4)) if length else None)
        summary.peaks.append(peak if length else None)
    return summary


def get_summary(summaries: Summaries, name: str) -> SeriesSummary:
    """Return the summary of a series, or the default for a series that no reading had."""
    if name in summaries:
        return summaries[name]
    exists = summaries[EXISTS]
    return unknown_summary(len(exists.means)) if name.startswith(LIMIT) else exists


def unknown_summary(length: int) -> SeriesSummary:
    return SeriesSummary([None] * length, [None] * length)


def downsample(summary: SeriesSummary, weights: Sequence[int], factor: int) -> SeriesSummary:
    """Merge every `factor` intervals into one. A weight is an interval's observed time."""
    if factor == 1:
        return summary
    merged = SeriesSummary([], [])
    for start in range(0, len(weights), factor):
        part = slice(start, start + factor)
        means, peaks, observed = summary.means[part], summary.peaks[part], weights[part]
        if None in means:
            pairs = zip(observed, means, strict=True)
            observed = [weight for weight, mean in pairs if mean is not None]
            means = [mean for mean in means if mean is not None]
        length = sum(observed)
        merged.means.append(sum(map(mul, means, observed)) / length if length else None)
        merged.peaks.append(max(filter(None, peaks), default=0.0) if length else None)
    return merged
