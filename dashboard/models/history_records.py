"""Reads queues' snapshots into the plain records that charts, reports and folding add up."""

from bisect import bisect_right
from collections import defaultdict
from operator import attrgetter
from typing import Any

from django.db.models import OuterRef, Q, QuerySet, Subquery
from msgspec import json
from msgspec.structs import replace

from dashboard.domain.history.series import MICRO, ObservedTime, StatsChange, from_epoch, to_epoch
from dashboard.domain.stats import QueueStats, ResourceUsage
from dashboard.models.clusters import Cluster, Installation
from dashboard.models.fields import Epoch, as_text
from dashboard.models.queues import Queue, QueueSnapshot
from dashboard.models.revisions import QueueRevision
from dashboard.schedulers.registry import SCHEDULERS

_MANY_SNAPSHOTS = 2000  # With more, it pays to keep equal rows of usage only once.

_decode_stats = json.Decoder(QueueStats).decode


def observed_clock(
    cluster: Cluster, start: int, end: int, *, with_lone_polls: bool = False
) -> ObservedTime:
    """Return a clock that runs only while the cluster was observed, between these Unix times.

    `with_lone_polls` counts each span's last second too, so that one dump shows on a chart."""
    if not (cluster.first_polled_at and cluster.polled_at):
        return ObservedTime([])
    gaps = cluster.gaps.filter(end__gte=from_epoch(start), start__lt=from_epoch(end))
    spans = gaps.order_by("start").values_list(Epoch("start"), Epoch("end"))
    gap_bounds = (bound for span in spans for bound in span)
    bounds = [to_epoch(cluster.first_polled_at), *gap_bounds, to_epoch(cluster.polled_at)]
    return ObservedTime(
        (max(start, first), min(end, last + with_lone_polls))
        for first, last in zip(bounds[::2], bounds[1::2], strict=True)
    )


def installations_ever(cluster: Cluster) -> list[Installation]:
    """Return the schedulers that have ever had a queue on the cluster."""
    names = Queue.objects.filter(cluster=cluster).values_list("scheduler", flat=True).distinct()
    return [Installation(cluster, SCHEDULERS[name]) for name in sorted(names)]


def snapshots_within(queues: QuerySet[Queue], start: int, end: int) -> QuerySet[QueueSnapshot]:
    snapshots = QueueSnapshot.objects.filter(queue__in=queues.values("pk"))
    return snapshots.filter(at__gte=from_epoch(start), at__lt=from_epoch(end))


def last_before(queues: QuerySet[Queue], condition: Q) -> QuerySet[Queue, Any]:
    """Select the primary key of each queue's last snapshot that meets the condition."""
    earlier = QueueSnapshot.objects.filter(condition, queue=OuterRef("pk")).order_by("-at")
    return queues.annotate(snapshot=Subquery(earlier.values("pk")[:1])).values("snapshot")


def read_changes(queues: QuerySet[Queue], start: int, end: int) -> list[StatsChange]:
    """Return the queues' stats in order of time, beginning with those in force at the start."""
    levels = _level_history(queues)
    at_start = QueueSnapshot.objects.filter(pk__in=last_before(queues, Q(at__lt=from_epoch(start))))
    changes: list[StatsChange] = []
    interned: dict[ResourceUsage, ResourceUsage] = {}
    for rows in at_start, snapshots_within(queues, start, end).order_by("queue", "at"):
        for second, queue, stored in rows.values_list(Epoch("at"), "queue", as_text("stats")):
            stats = None if stored is None else _decode_stats(stored)
            if stats and len(changes) > _MANY_SNAPSHOTS:
                shared = tuple(interned.setdefault(row, row) for row in stats.usage)
                stats = replace(stats, usage=shared)
            level_changes = levels.get(queue) or [(0, "")]
            # "~" sorts after every level, so one that begins in this very second counts.
            index = bisect_right(level_changes, (second, "~")) - 1 if len(level_changes) > 1 else 0
            _, level = level_changes[max(0, index)]
            changes.append(StatsChange(max(start, second), queue, level, stats))
    return sorted(changes, key=attrgetter("second"))


def _level_history(queues: QuerySet[Queue]) -> dict[int, list[tuple[int, str]]]:
    """Return for each queue the seconds at which its level changed, each with the new level.

    A queue can become a cohort by gaining a child. Of two changes in one second, the last wins."""
    rows = QueueRevision.objects.filter(row_id__in=queues.values("pk")).order_by("since")
    by_queue: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
    for queue, since, level in rows.values_list("row_id", "since", "level"):
        levels = by_queue[queue]
        if not levels or levels[-1][1] != level:
            second = since // MICRO
            levels[:] = [*(earlier for earlier in levels if earlier[0] < second), (second, level)]
    return by_queue
