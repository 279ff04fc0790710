"""Sorts runs by their GPU-hours, which no column holds, since a run's size may change."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from heapq import nsmallest
from typing import Any

from django.db.models import QuerySet

from dashboard.domain.history.runs import RunFlag, RunSpec
from dashboard.domain.history.series import MICRO
from dashboard.domain.quantity import is_gpu
from dashboard.models import Cluster
from dashboard.models.spans import FOREVER, open_cell
from dashboard.queries.runs.rows import RunPeriod, last_poll, periods_within

# A run's place in the order is one number, of which these lowest bits are the run's id.
_ID_BITS = 48
_UNKNOWN = 1 << 200  # It sorts last in either direction.
_ONLY_COUNTED = RunFlag.ONLY_COUNTED.value


def run_id(place: int) -> int:
    return place & ((1 << _ID_BITS) - 1)


class GpuHoursOrder:
    def __init__(
        self,
        runs: QuerySet[Any],
        specs: Mapping[int, RunSpec],
        clusters: Sequence[Cluster],
        period: RunPeriod,
        *,
        is_descending: bool,
    ) -> None:
        self._runs, self._specs, self._period = runs.order_by(), specs, period
        self._last_polls = {open_cell(cluster.pk): last_poll(cluster) for cluster in clusters}
        self._scale = -1000 if is_descending else 1000

    def first(self, count: int, after: int | None = None) -> list[int]:
        """Return the places of the first so many runs, or of those that follow a place."""
        places = self._places()
        if after is not None:
            places = (place for place in places if place > after)
        return nsmallest(count, places)

    def _places(self) -> Iterator[int]:
        columns = "pk", "template", "reserved_at", "admitted_at", "until", "cell", "flags"
        rows = self._runs.values_list(*columns, "size_changes").iterator(10_000)
        gpus_of, specs, period = cache(self._gpus), self._specs, self._period
        first, last = period.start, period.end
        for pk, template, reserved_at, admitted_at, until, cell, flags, changes in rows:
            gpus = gpus_of(template)
            if gpus is None or flags & _ONLY_COUNTED:
                yield _UNKNOWN | pk
                continue
            total = 0.0
            end = self._last_polls[cell] if until == FOREVER else until
            if gpus and changes:
                times = reserved_at, admitted_at, end
                for seconds, size in periods_within(period, specs[template], changes, times):
                    for index, amount in gpus:
                        total += amount * size.held_share(index) * seconds
            elif gpus:  # Most runs keep their size, and this takes a fraction of the time.
                start = admitted_at if specs[template].holds_from_admission else reserved_at
                seconds = min(end, last) // MICRO - max(start or FOREVER, first) // MICRO
                for _, amount in gpus if seconds > 0 else ():
                    total += amount * seconds
            yield round(total * self._scale) << _ID_BITS | pk

    def _gpus(self, template: int) -> list[tuple[int, float]] | None:
        """Return the amounts of GPUs that a template holds, each after its index in `holds`."""
        if (holds := self._specs[template].holds) is None:
            return None
        return [
            (index, float(held.amount)) for index, held in enumerate(holds) if is_gpu(held.resource)
        ]
