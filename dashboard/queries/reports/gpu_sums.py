"""Reads the busy and the measured GPU time of a report's period from the daily sums."""

from collections.abc import Iterator
from itertools import pairwise

from django.db.models import Q, Sum

from dashboard.domain.history.series import DAY, QUARTER_HOUR, round_down
from dashboard.models import GpuCollection, GpuUsageDay, UsageDimension
from dashboard.models.gpu_use import unpack_gpu_quarters
from dashboard.queries.reports.base import ReportPeriod
from dashboard.queries.reports.usage_sums import Entry, RowSums

_THOUSANDTHS = 1000


def read_gpu_sums(period: ReportPeriod) -> Iterator[tuple[Entry, RowSums]]:
    """Yield parts of the sums, each under the cohort and the labels of its time."""
    collection = GpuCollection.objects.filter(cluster=period.cluster).first()
    if collection is None:
        return
    start = max(period.kept_start, period.retention.runs_from)
    end = min(period.end, collection.collected_until)
    if start >= end:
        return
    dimensions, scopes = period.records.dimensions, period.records.scopes

    def part(
        dimension: int, flavor: str, resource: str, second: int, busy: float, measured: float
    ) -> tuple[Entry, RowSums]:
        scheduler, scope = dimensions[dimension]
        entry = scheduler, scopes.at(scheduler, scope, second), (flavor or None, resource)
        return entry, RowSums(
            busy=round(busy * _THOUSANDTHS), measured=round(measured * _THOUSANDTHS)
        )

    changes = {pk: scopes.changes(*dimension, start, end) for pk, dimension in dimensions.items()}
    of_cluster = UsageDimension.objects.filter(cluster=period.cluster).values("pk")
    rows = GpuUsageDay.objects.filter(dimension__in=of_cluster, day__gt=start - DAY, day__lt=end)
    key = "dimension", "flavor", "resource"
    is_whole = Q(day__gte=start, day__lte=end - DAY)
    totals = rows.filter(is_whole).values_list(*key).annotate(Sum("busy"), Sum("measured"))
    changed = set()
    for dimension, flavor, resource, busy, measured in totals:
        if changes[dimension]:
            changed.add(dimension)
        else:
            yield part(dimension, flavor, resource, start, int(busy), int(measured))
    edge_days = {round_down(edge, DAY) for edge in (start, end) if edge % DAY}
    in_detail = rows.filter(Q(day__in=edge_days) | Q(dimension__in=changed))
    for dimension, flavor, resource, day, packed in in_detail.values_list(*key, "day", "quarters"):
        columns = unpack_gpu_quarters(packed)
        for first, last in pairwise([start, *changes[dimension], end]):
            busy, measured = (
                _sum_before(column, day, last, collection.collected_until)
                - _sum_before(column, day, first, collection.collected_until)
                for column in columns
            )
            if measured:
                yield part(dimension, flavor, resource, first, busy, measured)


def _sum_before(quarters: list[int], day: int, second: int, collected_until: int) -> float:
    """Add up a day until a Unix time. A quarter of an hour that this cuts counts in proportion."""
    whole, seconds = divmod(min(max(0, second - day), DAY), QUARTER_HOUR)
    if not seconds:
        return sum(quarters[:whole])
    length = min(QUARTER_HOUR, collected_until - day - whole * QUARTER_HOUR)
    return sum(quarters[:whole]) + quarters[whole] * seconds / length
