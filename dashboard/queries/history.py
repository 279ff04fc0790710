"""Figures over time. A snapshot holds until the next, but only while the cluster was observed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from django.db.models import Exists, Max, OuterRef, Q, QuerySet, Subquery

from dashboard.domain.figures import Figures
from dashboard.domain.quantity import Values, add_values
from dashboard.models import Cluster, Queue, Snapshot
from dashboard.models.fields import Epoch

# What a queue adds to a series, or None if nothing.
Measure = Callable[[Queue, Figures], Values | None]

_MOST_POINTS = 1500
_MOST_SNAPSHOTS = 6000


class Span(NamedTuple):
    start: datetime
    end: datetime


class Point(NamedTuple):
    at: datetime
    values: Values | None  # None: nothing existed, or it is not known.


@dataclass(frozen=True)
class Series:
    runs: list[list[Point]]  # One for each observed span. A point holds until the next.
    is_sampled: bool

    def knows(self, column: int) -> bool:
        return any(values and values[column] is not None for run in self.runs for _, values in run)


def gaps(cluster: Cluster, window: Span) -> list[Span]:
    """The parts of the window, since the first poll, in which the cluster was not observed."""
    stored = cluster.gaps.filter(end__gt=window.start, start__lt=window.end).order_by("start")
    spans = [Span(gap.start, gap.end) for gap in stored]
    if cluster.polled_at and (cluster.is_interrupted or cluster.was_silent_until(window.end)):
        spans.append(Span(cluster.polled_at, window.end))
    clipped = (Span(max(start, window.start), min(end, window.end)) for start, end in spans)
    return [span for span in clipped if span.start < span.end]


def snapshots(queues: QuerySet[Queue], window: Span) -> QuerySet[Snapshot]:
    """Those in the window, and the ones still in force at its start."""
    return Snapshot.objects.filter(
        Q(pk__in=_in_force(queues, window)) | _within(queues, window)
    ).order_by("at")


def narrow_to_flavor(queues: QuerySet[Queue], window: Span, flavor: str) -> QuerySet[Queue]:
    """Leaves out queues that never name it, whose changes would only thin its series."""
    naming = Snapshot.objects.filter(Snapshot.mentions(flavor))
    at_start = naming.filter(pk__in=_in_force(queues, window)).values("queue")
    later = naming.filter(queue=OuterRef("pk"), at__gt=window.start, at__lte=window.end)
    found = queues.filter(Q(pk__in=at_start) | Exists(later))
    return Queue.objects.filter(pk__in=list(found.values_list("pk", flat=True)))


def series(
    cluster: Cluster, queues: QuerySet[Queue], window: Span, measures: Sequence[Measure]
) -> list[Series]:
    """For each measure, its sum over the queues."""
    by_pk = {queue.pk: queue for queue in queues}
    points = max(24, min(_MOST_POINTS, _MOST_SNAPSHOTS // max(1, len(by_pk))))
    inside = Snapshot.objects.filter(_within(queues, window))
    is_sampled = inside.values("at").distinct()[: points + 1].count() > points
    step = 0
    rows = snapshots(queues, window)
    if is_sampled:
        step = max(1, int((window.end - window.start).total_seconds()) // points)
        last = (
            inside.values("queue", bucket=Epoch("at") / step)
            .annotate(last=Max("pk"))
            .values("last")
        )
        rows = Snapshot.objects.filter(
            Q(pk__in=_in_force(queues, window)) | Q(pk__in=last)
        ).order_by("at")
    moments = [
        list(group)
        for _, group in groupby(
            rows,
            lambda row: (
                int(row.at.timestamp()) // step if step and row.at > window.start else row.at
            ),
        )
    ]
    observed = _observed(cluster, window)
    return [
        Series(
            _runs(list(_totals(moments, by_pk, measure)), observed, timedelta(seconds=step)),
            is_sampled,
        )
        for measure in measures
    ]


def _within(queues: QuerySet[Queue], window: Span) -> Q:
    return Q(queue__in=queues.values("pk"), at__gt=window.start, at__lte=window.end)


def _in_force(queues: QuerySet[Queue], window: Span) -> QuerySet[Queue, Any]:
    earlier = Snapshot.objects.filter(queue=OuterRef("pk"), at__lte=window.start).order_by("-at")
    return queues.annotate(snapshot=Subquery(earlier.values("pk")[:1])).values("snapshot")


def _totals(
    moments: list[list[Snapshot]], queues: dict[int, Queue], measure: Measure
) -> Iterator[Point]:
    current: dict[int, Values | None] = {}
    for rows in moments:
        for row in rows:
            current[row.queue_id] = (
                measure(queues[row.queue_id], row.figures) if row.figures else None
            )
        yield Point(rows[-1].at, add_values(filter(None, current.values())) or None)


def _observed(cluster: Cluster, window: Span) -> list[Span]:
    if not (cluster.first_polled_at and cluster.polled_at):
        return []
    start, end = max(window.start, cluster.first_polled_at), min(window.end, cluster.polled_at)
    spans = []
    for gap in cluster.gaps.filter(end__gt=start, start__lt=end).order_by("start"):
        spans.append(Span(start, gap.start))
        start = gap.end
    return [span for span in [*spans, Span(start, end)] if span.start <= span.end]


def _runs(changes: list[Point], observed: list[Span], step: timedelta) -> list[list[Point]]:
    """Within `step` before each change, others may have been thinned away."""
    runs = []
    position = 0
    for start, end in observed:
        while position < len(changes) and changes[position].at <= start:
            position += 1
        is_known = position and all(
            start <= at - step for at, _ in changes[position : position + 1]
        )
        run = [Point(start, changes[position - 1].values if is_known else None)]
        while position < len(changes) and changes[position].at <= end:
            if changes[position].values != run[-1].values:
                run.append(changes[position])
            position += 1
        runs.append(run if run[-1].at == end else [*run, Point(end, run[-1].values)])
    return runs
