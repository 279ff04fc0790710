"""A queue's snapshots, and the spans in which its cluster was not observed."""

from django.db.models import Q, QuerySet

from dashboard.models import Cluster, Queue, QueueSnapshot
from dashboard.models.history_records import last_before
from dashboard.queries.times import Span


def gaps(cluster: Cluster, window: Span) -> list[Span]:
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
