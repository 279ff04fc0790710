"""What is past retention, as sets of rows to delete."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q, QuerySet

from dashboard.domain.history.clock import DAY, MICRO, time_at
from dashboard.models import (
    ChartDay,
    Cluster,
    Ending,
    Gap,
    ObjectRevision,
    PendingQueueRevision,
    Queue,
    QueueChange,
    QueueRevision,
    QueueSnapshot,
    UsageDay,
    UsageDimension,
    Wait,
    Workload,
    WorkloadRevision,
)
from dashboard.models.history_records import last_before
from dashboard.models.spans import ended_by

Rows = QuerySet[Any]


def details_before(cluster: Cluster, second: int) -> Iterator[Rows]:
    """What still held at that second stays, and so does a workload that still exists."""
    time = time_at(second)
    in_force = last_before(Queue.objects.filter(cluster=cluster), Q(at__lt=time))
    for queue, at in list(QueueSnapshot.objects.filter(pk__in=in_force).values_list("queue", "at")):
        yield QueueSnapshot.objects.filter(queue=queue, at__lt=at)
    for model in WorkloadRevision, PendingQueueRevision:
        yield from map(model.objects.filter, ended_by(cluster.pk, second * MICRO))
    yield Workload.objects.filter(cluster=cluster, deleted_at__lt=time)


def hours_before(cluster: Cluster, second: int) -> Iterator[Rows]:
    places = UsageDimension.objects.filter(cluster=cluster).values("pk")
    yield ChartDay.objects.filter(cluster=cluster, day__lte=second - DAY)
    yield UsageDay.objects.filter(place__in=places, day__lte=second - DAY)
    yield Wait.objects.filter(place__in=places, until__lt=second * MICRO)
    yield Ending.objects.filter(
        Ending.are_evictions(False, True), place__in=places, at__lt=second * MICRO
    )
    yield QueueChange.objects.filter(cluster=cluster, at__lt=time_at(second))
    yield Gap.objects.filter(cluster=cluster, end__lt=time_at(second))
    for model in QueueRevision, ObjectRevision:
        yield from map(model.objects.filter, ended_by(cluster.pk, second * MICRO))
