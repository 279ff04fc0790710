"""Series over any range, from snapshots where those are few enough and else from folded hours."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

from django.db.models import Q, QuerySet

from dashboard.domain.history.series import (
    DAY,
    EXISTS,
    HOUR,
    Clock,
    Reading,
    Seconds,
    SeriesSummary,
    StatsChange,
    coarser,
    flavor_readings,
    flavor_resource_id,
    micros,
    part_in,
    pick,
    queue_readings,
    round_down,
    round_up,
    second_of,
    series_name,
    summarise,
    unknown,
)
from dashboard.models import (
    ChartDay,
    Cluster,
    Flavor,
    Queue,
    QueueRevision,
    QueueSnapshot,
    Retention,
    history,
)
from dashboard.models.history_records import clock_of, last_before, read_changes, snapshots_within
from dashboard.queries.access import Access
from dashboard.queries.times import Span

MOST_POINTS = 1000
_MAX_SNAPSHOTS = 5000
_SHORT = 6 * HOUR  # Hours would be too few to show such a range.

Series = dict[str, SeriesSummary]
MOST_NAMED = 7
_MAX_SAMPLES = 400


def gaps_in(cluster: Cluster, window: Span) -> list[Span]:
    """The parts of the window, since the first poll, in which the cluster was not observed."""
    stored = cluster.gaps.filter(end__gt=window.start, start__lt=window.end).order_by("start")
    spans = list(map(Span._make, stored.values_list("start", "end")))
    if cluster.polled_at and cluster.has_gap_before(window.end):
        spans.append(Span(cluster.polled_at, window.end))
    clipped = (Span(max(start, window.start), min(end, window.end)) for start, end in spans)
    return [span for span in clipped if span.start < span.end]


def snapshots(queue: Queue, window: Span) -> QuerySet[QueueSnapshot]:
    """Those in the window, and the one still in force at its start."""
    in_force = last_before(Queue.objects.filter(pk=queue.pk), Q(at__lte=window.start))
    within = Q(queue=queue, at__gt=window.start, at__lte=window.end)
    return QueueSnapshot.objects.filter(Q(pk__in=in_force) | within).order_by("at")


class SeriesSource(NamedTuple):
    folded_as: str  # Empty if it is not folded.
    queues: Sequence[int]
    readings: Callable[[Iterable[StatsChange]], Iterable[tuple[int, Reading | None]]]
    flavor_resource: str | None  # None for all.
    is_wanted: Callable[[str], bool]


def of_queue(
    queue: int, flavor_resource: str | None, is_wanted: Callable[[str], bool]
) -> SeriesSource:
    readings = partial(queue_readings, only=flavor_resource)
    return SeriesSource(history.queue_subject(queue), [queue], readings, flavor_resource, is_wanted)


def of_flavor(
    flavor: Flavor,
    queues: Sequence[int],
    are_all: bool,
    flavor_resource: str,
    is_wanted: Callable[[str], bool],
) -> SeriesSource:
    folded_as = history.flavor_subject(flavor.scheduler, flavor.name) if are_all else ""
    return SeriesSource(
        folded_as, queues, partial(flavor_readings, flavor=flavor.name), flavor_resource, is_wanted
    )


@dataclass(frozen=True)
class Grid:
    """The stretches of time for which each series has one number."""

    edges: Sequence[int]
    clock: Clock
    step: int  # 0 where the edges are the changes themselves.
    kept_from: int  # 0 unless retention has cut the range short.
    detail_from: int

    @cached_property
    def observed(self) -> list[tuple[int, Seconds]]:
        """The place of each stretch that was, with its first and last observed second."""
        clipped = (self.clock.clip(*each) for each in pairwise(self.edges))
        return [(place, seen) for place, seen in enumerate(clipped) if seen]


def read_series(
    cluster: Cluster, window: Span, subjects: Sequence[SeriesSource]
) -> tuple[Grid, list[Series]]:
    marks = Retention.of(cluster)
    is_folded = all(each.folded_as for each in subjects)
    kept_from = marks.hours_from if is_folded else marks.detail_from
    start, end = _polled_part(cluster, window)
    cut = kept_from if start < kept_from else 0
    start = min(max(start, kept_from), end)
    queues = Queue.objects.filter(pk__in={pk for each in subjects for pk in each.queues})
    if (
        is_folded
        and start < marks.folded_until
        and (
            start < marks.detail_from
            or (
                end - start > _SHORT
                and snapshots_within(queues, start, end)[_MAX_SNAPSHOTS:].exists()
            )
        )
    ):
        return _from_hours(cluster, (start, end), subjects, marks, cut, MOST_POINTS)
    clock = clock_of(cluster, start, end, with_lone_polls=True)
    changes = read_changes(queues, start, end)
    readings = [_readings(each, changes) for each in subjects]
    turns = {second for own in readings for second, _ in own}
    edges: Sequence[int] = sorted(
        {start, end, *turns, *(each for span in clock.spans for each in span)}
    )
    step = 0
    if len(edges) > MOST_POINTS + 1:
        step = -(-(end - start) // MOST_POINTS)
        edges = range(round_down(start, step), round_up(end, step) + 1, step)
    grid = Grid(edges, clock, step, cut, marks.detail_from)
    return grid, [summarise(own, edges, clock) for own in readings]


def read_hours(cluster: Cluster, window: Span, subject: SeriesSource) -> tuple[Grid, Series]:
    """Every hour, however many."""
    marks = Retention.of(cluster)
    start, end = _polled_part(cluster, window)
    span = min(max(start, marks.hours_from), end), end
    grid, (series,) = _from_hours(cluster, span, [subject], marks, 0, None)
    return grid, series


def _polled_part(cluster: Cluster, window: Span) -> Seconds:
    start = max(window.start, cluster.first_polled_at or window.end)
    end = second_of(min(window.end, cluster.polled_at or window.end)) + 1
    return min(second_of(start), end), end


def _readings(
    subject: SeriesSource, changes: Iterable[StatsChange]
) -> list[tuple[int, Reading | None]]:
    """Those that differ from the one before in a series that is wanted."""
    found: list[tuple[int, Reading | None]] = []
    own, wanted = set(subject.queues), {EXISTS: True}
    for second, whole in subject.readings(each for each in changes if each.queue in own):
        if whole and not whole.keys() <= wanted.keys():
            wanted |= {name: subject.is_wanted(name) for name in whole.keys() - wanted.keys()}
        reading = whole and {name: value for name, value in whole.items() if wanted[name]}
        if not found or reading != found[-1][1]:
            found.append((second, reading))
    return found


def _from_hours(
    cluster: Cluster,
    span: Seconds,
    subjects: Sequence[SeriesSource],
    marks: Retention,
    cut: int,
    most: int | None,
) -> tuple[Grid, list[Series]]:
    start, end = round_down(span[0], HOUR), round_up(span[1], HOUR)
    clock = clock_of(cluster, start, end, with_lone_polls=True)
    middle = min(max(start, marks.folded_until), end)
    queues = Queue.objects.filter(pk__in={pk for each in subjects for pk in each.queues})
    recent = read_changes(queues, middle, end) if middle < end else []
    weights = [b - a for a, b in pairwise(map(clock, range(start, end + 1, HOUR)))]
    factor = max(1, -(-len(weights) // most)) if most else 1
    found = []
    for subject in subjects:
        parts = _folded(cluster, subject, start, middle)
        parts.append(summarise(_readings(subject, recent), range(middle, end + 1, HOUR), clock))
        found.append(
            {
                name: coarser(_end_to_end(parts, name), weights, factor)
                for name in {name for part in parts for name in part}
            }
        )
    step = factor * HOUR
    return Grid(range(start, end + step, step), clock, step, cut, marks.detail_from), found


def _folded(cluster: Cluster, subject: SeriesSource, start: int, end: int) -> list[Series]:
    """The hours in order, a day to each part."""
    midnights = range(round_down(start, DAY), end, DAY)
    rows = ChartDay.objects.filter(
        cluster=cluster, subject=subject.folded_as, day__gte=midnights.start, day__lt=end
    )
    stored = dict(rows.values_list("day", "hours"))
    parts = []
    for day in midnights:
        packed = stored.get(day)
        own = (
            history.unpack_hours(packed, subject.flavor_resource, subject.is_wanted)
            if packed
            else {EXISTS: unknown(history.HOURS)}
        )
        if day < start or day + DAY > end:
            hours = slice(max(0, start - day) // HOUR, (end - day) // HOUR)
            own = {
                name: SeriesSummary(means[hours], peaks[hours])
                for name, (means, peaks) in own.items()
            }
        parts.append(own)
    return parts


def _end_to_end(parts: Iterable[Series], name: str) -> SeriesSummary:
    whole = SeriesSummary([], [])
    for part in parts:
        means, peaks = pick(part, name)
        whole.means.extend(means)
        whole.peaks.extend(peaks)
    return whole


class MemberUse(NamedTuple):
    grid: Grid
    whole: Series
    members: list[tuple[str, SeriesSummary]]  # The largest of those that the user sees.
    has_others: bool


def use_by_member(access: Access, cohort: Queue, flavor_resource: str, window: Span) -> MemberUse:
    part = series_name(part_in(cohort.name), flavor_resource)
    stays = QueueRevision.objects.filter(
        **cohort.installation.columns,
        namespace="",
        parent=cohort.name,
        since__lte=micros(window.end),
        until__gt=micros(window.start),
    )
    ever = Queue.objects.filter(pk__in=stays.values("row_id")).exclude(pk=cohort.pk)
    members = list(ever.defer("record").order_by("name"))
    for each in members:
        each.cluster = cohort.cluster
    named = _largest(
        [each for each in members if access.sees_queue(each)], flavor_resource, part, window
    )
    totals = {series_name(figure, flavor_resource) for figure in ("allocated", "nominal")}
    subjects = [
        of_queue(cohort.pk, flavor_resource, totals.__contains__),
        *(of_queue(each.pk, flavor_resource, part.__eq__) for each in named),
    ]
    grid, (whole, *parts) = read_series(cohort.cluster, window, subjects)
    uses = [(queue.name, pick(own, part)) for queue, own in zip(named, parts, strict=True)]
    return MemberUse(grid, whole, uses, len(named) < len(members))


def _largest(members: list[Queue], flavor_resource: str, part: str, window: Span) -> list[Queue]:
    """Judged by what they hold now, and on a sample of days."""
    if len(members) <= MOST_NAMED:
        return members
    by_subject = {history.queue_subject(each.pk): each for each in members}
    start = max(window.start, members[0].cluster.first_polled_at or window.start)
    midnights = range(round_down(second_of(start), DAY), second_of(window.end), DAY)
    step = 1 + len(midnights) * len(members) // _MAX_SAMPLES
    rows = ChartDay.objects.filter(
        cluster=members[0].cluster_id, subject__in=by_subject, day__in=midnights[step // 2 :: step]
    )
    sizes = Counter(
        {
            queue: sum(
                int(each.allocated or 0)
                for each in queue.stats.usage
                if flavor_resource_id(each) == flavor_resource
            )
            for queue in members
        }
    )
    for subject, packed in rows.values_list("subject", "hours"):
        means = pick(history.unpack_hours(packed, flavor_resource, part.__eq__), part).means
        sizes[by_subject[subject]] += int(sum(filter(None, means)))
    return sorted((queue for queue, _ in sizes.most_common(MOST_NAMED)), key=str)
