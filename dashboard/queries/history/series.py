"""Reads time series from snapshots where those are few enough, and else from hourly sums."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from math import ceil
from typing import NamedTuple

from django.db.models import Q, QuerySet

from dashboard.domain.history.series import (
    DAY,
    EXISTS,
    HOUR,
    Interval,
    ObservedTime,
    Reading,
    SeriesSummary,
    StatsChange,
    cohort_metric,
    downsample,
    flavor_readings,
    flavor_resource_id,
    get_summary,
    micros,
    queue_readings,
    round_down,
    round_up,
    series_name,
    summarise,
    to_epoch,
    unknown_summary,
)
from dashboard.models import (
    Capacity,
    CapacityRevision,
    ChartDay,
    Cluster,
    Flavor,
    Queue,
    QueueRevision,
    QueueSnapshot,
    Retention,
    history,
)
from dashboard.models.capacity import capacity_readings, capacity_subject, revisions_between
from dashboard.models.history_records import (
    last_before,
    observed_clock,
    read_changes,
    snapshots_within,
)
from dashboard.queries.access import Access
from dashboard.queries.times import TimeRange

MAX_POINTS = 1000
_MAX_SNAPSHOTS = 5000
_SHORT_RANGE = 6 * HOUR  # Hourly sums would give too few points for such a range.
MAX_NAMED = 7
_MAX_SAMPLES = 400

Series = dict[str, SeriesSummary]
_NameFilter = Callable[[str], bool]  # It tells whether the series of that name is wanted.
_Readings = list[tuple[int, Reading | None]]  # Each comes with its second.


def unobserved_ranges(cluster: Cluster, window: TimeRange) -> list[TimeRange]:
    """Return the parts of the window after the first poll in which the cluster was not observed."""
    stored = cluster.gaps.filter(end__gt=window.start, start__lt=window.end).order_by("start")
    spans = list(map(TimeRange._make, stored.values_list("start", "end")))
    if cluster.polled_at and cluster.has_gap_before(window.end):
        spans.append(TimeRange(cluster.polled_at, window.end))
    clipped = (TimeRange(max(start, window.start), min(end, window.end)) for start, end in spans)
    return [span for span in clipped if span.start < span.end]


def queue_snapshots(queue: Queue, window: TimeRange) -> QuerySet[QueueSnapshot]:
    """Return the queue's snapshots in the window, and the one still in force at its start."""
    in_force = last_before(Queue.objects.filter(pk=queue.pk), Q(at__lte=window.start))
    within = Q(queue=queue, at__gt=window.start, at__lte=window.end)
    return QueueSnapshot.objects.filter(Q(pk__in=in_force) | within).order_by("at")


class SeriesSource(NamedTuple):
    """Says which series to read for one queue, flavor or capacity row, and where they are."""

    folded_as: str  # The `ChartDay.subject` of its hourly sums. Empty if it has none.
    queues: Sequence[int]
    readings: Callable[[Iterable[StatsChange]], Iterable[tuple[int, Reading | None]]]
    flavor_resource: str | None  # None for all.
    is_wanted: _NameFilter
    revisions: QuerySet[CapacityRevision] | None = None  # A capacity row has these, and no queues.

    def has_many_revisions(self, start: int, end: int) -> bool:
        if self.revisions is None:
            return False
        return revisions_between(self.revisions, start, end)[_MAX_SNAPSHOTS:].exists()


def capacity_revisions(row: Capacity) -> QuerySet[CapacityRevision]:
    return CapacityRevision.objects.filter(**row.installation.columns, name=row.name)


def capacity_source(row: Capacity) -> SeriesSource:
    folded_as = capacity_subject(row.scheduler, row.name)
    return SeriesSource(folded_as, [], queue_readings, row.name, bool, capacity_revisions(row))


def queue_source(queue: int, flavor_resource: str | None, is_wanted: _NameFilter) -> SeriesSource:
    readings = partial(queue_readings, only=flavor_resource)
    return SeriesSource(history.queue_subject(queue), [queue], readings, flavor_resource, is_wanted)


def flavor_source(
    flavor: Flavor, queues: Sequence[int], are_all: bool, flavor_resource: str, wanted: _NameFilter
) -> SeriesSource:
    """Add up a flavor over these queues. Hourly sums exist only where those are all its queues."""
    folded_as = history.flavor_subject(flavor.scheduler, flavor.name) if are_all else ""
    readings = partial(flavor_readings, flavor=flavor.name)
    return SeriesSource(folded_as, queues, readings, flavor_resource, wanted)


@dataclass(frozen=True)
class Grid:
    """Divides a range into the intervals for which each series has one number."""

    edges: Sequence[int]
    clock: ObservedTime
    step: int  # 0 where the edges are the changes themselves.
    kept_from: int  # 0 unless retention has cut the range short.
    detail_from: int  # Before this second, only hourly sums are kept.

    @cached_property
    def observed(self) -> list[tuple[int, Interval]]:
        """Return the index of each observed interval, with its first and last observed second."""
        clipped = (self.clock.clip(*interval) for interval in pairwise(self.edges))
        return [(index, seen) for index, seen in enumerate(clipped) if seen]


def read_series(
    cluster: Cluster, window: TimeRange, sources: Sequence[SeriesSource]
) -> tuple[Grid, list[Series]]:
    """Read the series of these sources on one grid of about `MAX_POINTS` intervals at most."""
    retention = Retention.of(cluster)
    has_sums = all(source.folded_as for source in sources)
    kept_from = retention.hours_from if has_sums else retention.detail_from
    start, end = _polled_part(cluster, window)
    cut = kept_from if start < kept_from else 0
    start = min(max(start, kept_from), end)
    queues = Queue.objects.filter(pk__in={pk for source in sources for pk in source.queues})
    if has_sums and start < retention.folded_until:
        surplus = snapshots_within(queues, start, end)[_MAX_SNAPSHOTS:]
        is_crowded = end - start > _SHORT_RANGE and (
            surplus.exists() or any(source.has_many_revisions(start, end) for source in sources)
        )
        if start < retention.detail_from or is_crowded:
            return _from_hours(cluster, (start, end), sources, retention, cut, MAX_POINTS)
    clock = observed_clock(cluster, start, end, with_lone_polls=True)
    changes = read_changes(queues, start, end)
    readings = [_changed_readings(source, changes, (start, end)) for source in sources]
    change_times = {second for points in readings for second, _ in points}
    edges: Sequence[int] = sorted({start, end, *change_times, *chain.from_iterable(clock.spans)})
    step = 0
    if len(edges) > MAX_POINTS + 1:
        step = ceil((end - start) / MAX_POINTS)
        edges = range(round_down(start, step), round_up(end, step) + 1, step)
    grid = Grid(edges, clock, step, cut, retention.detail_from)
    return grid, [summarise(points, edges, clock) for points in readings]


def read_hours(cluster: Cluster, window: TimeRange, source: SeriesSource) -> tuple[Grid, Series]:
    """Read the source's series with one number for every hour, however many those are."""
    retention = Retention.of(cluster)
    start, end = _polled_part(cluster, window)
    span = min(max(start, retention.hours_from), end), end
    grid, (series,) = _from_hours(cluster, span, [source], retention, 0, None)
    return grid, series


def _polled_part(cluster: Cluster, window: TimeRange) -> Interval:
    """Return the part of the window between the first and the last poll, in seconds."""
    start = max(window.start, cluster.first_polled_at or window.end)
    end = to_epoch(min(window.end, cluster.polled_at or window.end)) + 1
    return min(to_epoch(start), end), end


def _changed_readings(
    source: SeriesSource, changes: Iterable[StatsChange], span: Interval
) -> _Readings:
    """Return the source's (second, reading) pairs, only where a wanted series has changed."""
    if source.revisions is not None:
        return list(capacity_readings(source.revisions, *span))
    readings: _Readings = []
    queues, wanted = set(source.queues), {EXISTS: True}
    for second, complete in source.readings(change for change in changes if change.queue in queues):
        if complete and not complete.keys() <= wanted.keys():
            wanted |= {name: source.is_wanted(name) for name in complete.keys() - wanted.keys()}
        reading = complete and {name: value for name, value in complete.items() if wanted[name]}
        if not readings or reading != readings[-1][1]:
            readings.append((second, reading))
    return readings


def _from_hours(
    cluster: Cluster,
    span: Interval,
    sources: Sequence[SeriesSource],
    retention: Retention,
    cut: int,
    max_points: int | None,
) -> tuple[Grid, list[Series]]:
    """Read stored hourly sums, and add hours from newer snapshots. Join hours beyond a limit."""
    start, end = round_down(span[0], HOUR), round_up(span[1], HOUR)
    clock = observed_clock(cluster, start, end, with_lone_polls=True)
    sums_end = min(max(start, retention.folded_until), end)
    queues = Queue.objects.filter(pk__in={pk for source in sources for pk in source.queues})
    recent = read_changes(queues, sums_end, end) if sums_end < end else []
    elapsed = map(clock, range(start, end + 1, HOUR))
    weights = [later - earlier for earlier, later in pairwise(elapsed)]  # Observed seconds.
    factor = max(1, ceil(len(weights) / max_points)) if max_points else 1  # Hours per step.
    series = []
    for source in sources:
        parts = _stored_hours(cluster, source, start, sums_end)
        readings = _changed_readings(source, recent, (sums_end, end))
        parts.append(summarise(readings, range(sums_end, end + 1, HOUR), clock))
        hourly = {name: _concatenate(parts, name) for name in set().union(*parts)}
        series.append({name: downsample(hours, weights, factor) for name, hours in hourly.items()})
    step = factor * HOUR
    return Grid(range(start, end + step, step), clock, step, cut, retention.detail_from), series


def _stored_hours(cluster: Cluster, source: SeriesSource, start: int, end: int) -> list[Series]:
    """Return the stored hourly sums in order, with one part for each day."""
    midnights = range(round_down(start, DAY), end, DAY)
    days = ChartDay.objects.filter(cluster=cluster, day__gte=midnights.start, day__lt=end)
    stored = dict(days.filter(subject=source.folded_as).values_list("day", "hours"))
    parts = []
    for day in midnights:
        if packed := stored.get(day):
            series = history.unpack_hours(packed, source.flavor_resource, source.is_wanted)
        else:
            series = {EXISTS: unknown_summary(history.HOURS)}
        if day < start or day + DAY > end:
            hours = slice(max(0, start - day) // HOUR, (end - day) // HOUR)
            for name, (means, peaks) in series.items():
                series[name] = SeriesSummary(means[hours], peaks[hours])
        parts.append(series)
    return parts


def _concatenate(parts: Iterable[Series], name: str) -> SeriesSummary:
    joined = SeriesSummary([], [])
    for part in parts:
        means, peaks = get_summary(part, name)
        joined.means.extend(means)
        joined.peaks.extend(peaks)
    return joined


class MemberUsage(NamedTuple):
    grid: Grid
    whole: Series
    members: list[tuple[str, SeriesSummary]]  # The largest of those that the user sees.
    has_others: bool


def usage_by_member(
    access: Access, cohort: Queue, flavor_resource: str, window: TimeRange
) -> MemberUsage:
    """Read a cohort's usage of one resource, and the part of each of its largest members."""
    part = series_name(cohort_metric(cohort.name), flavor_resource)
    columns = cohort.installation.columns | {"namespace": "", "parent": cohort.name}
    start, end = map(micros, window)
    revisions = QueueRevision.objects.filter(**columns, since__lte=end, until__gt=start)
    children = Queue.objects.filter(pk__in=revisions.values("row_id")).exclude(pk=cohort.pk)
    members = list(children.defer("record").order_by("name"))
    for member in members:
        member.cluster = cohort.cluster
    visible = list(filter(access.sees_queue, members))
    named = _largest_members(visible, flavor_resource, part, window)
    totals = {series_name(metric, flavor_resource) for metric in ("allocated", "nominal")}
    sources = [queue_source(cohort.pk, flavor_resource, totals.__contains__)]
    sources += [queue_source(member.pk, flavor_resource, part.__eq__) for member in named]
    grid, (total, *parts) = read_series(cohort.cluster, window, sources)
    summaries = (get_summary(series, part) for series in parts)
    usages = [(queue.name, summary) for queue, summary in zip(named, summaries, strict=True)]
    return MemberUsage(grid, total, usages, len(named) < len(members))


def _largest_members(
    members: list[Queue], flavor_resource: str, part: str, window: TimeRange
) -> list[Queue]:
    """Pick the largest members, by what they hold now and what they held on a sample of days."""
    if len(members) <= MAX_NAMED:
        return members
    by_subject = {history.queue_subject(queue.pk): queue for queue in members}
    cluster = members[0].cluster
    start = max(window.start, cluster.first_polled_at or window.start)
    midnights = range(round_down(to_epoch(start), DAY), to_epoch(window.end), DAY)
    step = 1 + len(midnights) * len(members) // _MAX_SAMPLES
    days = midnights[step // 2 :: step]
    rows = ChartDay.objects.filter(cluster=cluster.pk, subject__in=by_subject, day__in=days)
    sizes: Counter[Queue] = Counter()
    for queue in members:
        usages = (row for row in queue.stats.usage if flavor_resource_id(row) == flavor_resource)
        sizes[queue] = sum(int(usage.allocated or 0) for usage in usages)
    for subject, packed in rows.values_list("subject", "hours"):
        means = get_summary(history.unpack_hours(packed, flavor_resource, part.__eq__), part).means
        sizes[by_subject[subject]] += int(sum(filter(None, means)))
    return sorted((queue for queue, _ in sizes.most_common(MAX_NAMED)), key=str)
