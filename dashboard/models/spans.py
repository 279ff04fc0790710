"""Defines rows that are in force for a span of time, and the index that finds those of any moment.

Time is cut into stretches at several widths. A row is filed under a cell: the narrowest width that
exceeds its span, and the stretch of that width in which it begins. So what is in force at a moment
is in two cells of each width. All times here are in microseconds."""

from collections.abc import Iterable

from django.db import models
from django.db.models.expressions import RawSQL

from dashboard.domain.history.series import MICRO
from dashboard.models.past import TimeAwareModel

FOREVER = 2**62

_WIDTHS = range(8, 40, 2)  # As powers of two, in seconds.
_OPEN = 63  # This stands for the width of a span that has not ended.


class TimeSpanModel(TimeAwareModel):
    since = models.BigIntegerField()  # In microseconds.
    until = models.BigIntegerField()
    cell = models.BigIntegerField()

    class Meta:
        abstract = True


def span_columns(cluster: int, since: int, until: int = FOREVER) -> dict[str, int]:
    if until == FOREVER:
        return {"since": since, "until": until, "cell": open_cell(cluster)}
    start = max(0, since // MICRO)
    width = next(power for power in _WIDTHS if until // MICRO - start < 1 << power)
    return {"since": since, "until": until, "cell": _cell(cluster, width, start >> width)}


def open_cell(cluster: int) -> int:
    return _cell(cluster, _OPEN, 0)


def cells(clusters: Iterable[int], first: int, last: int) -> str:
    """List for SQL the index cells of rows in force from `first` to `last`, in microseconds."""
    start, end = first // MICRO, last // MICRO
    stretches = [
        (width, stretch)
        for width in _WIDTHS
        for stretch in range(max(0, (start >> width) - 1), (end >> width) + 1)
    ]
    stretches.append((_OPEN, 0))
    numbers = [_cell(cluster, *stretch) for cluster in clusters for stretch in stretches]
    return ",".join(map(str, numbers or [-1]))


def in_force_during(cluster: int, first: int, last: int) -> models.Q:
    """Select the rows in force at any time from `first` to `last`, which are few days apart."""
    in_cells = RawSQL(cells([cluster], first, last), ())
    return models.Q(cell__in=in_cells, since__lte=last, until__gt=first)


def touching(cluster: int, first: int, last: int) -> list[models.Q]:
    """Select the rows that reach into a period of any length, if only with their end.

    Each part is one range of the index."""
    start, end = first // MICRO, last // MICRO
    ranges = [
        (_cell(cluster, width, max(0, (start >> width) - 1)), _cell(cluster, width, end >> width))
        for width in _WIDTHS
    ]
    ranges.append((open_cell(cluster), open_cell(cluster)))
    return [models.Q(cell__range=cells, since__lte=last, until__gte=first) for cells in ranges]


def ended_by(cluster: int, time: int) -> list[models.Q]:
    """Select the rows that had ended by then, in parts that are each one range of the index."""
    end = time // MICRO
    ranges = ((_cell(cluster, width, 0), _cell(cluster, width, end >> width)) for width in _WIDTHS)
    return [models.Q(cell__range=cell_range, until__lte=time) for cell_range in ranges]


def _cell(cluster: int, width: int, stretch: int) -> int:
    return cluster << 40 | width << 32 | stretch
