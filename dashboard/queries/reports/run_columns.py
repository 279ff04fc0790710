"""Reads a period's runs as arrays. A month has too many to look at them one by one."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Aggregate, F, QuerySet, TextField
from django.db.models.functions import Coalesce
from numpy.typing import NDArray

from dashboard.domain.history.series import MICRO
from dashboard.domain.history.usage import UsageScope
from dashboard.models import Run
from dashboard.models.spans import FOREVER
from dashboard.queries.reports.base import ReportPeriod

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NEVER = FOREVER // MICRO  # This stands for a time that a run does not have, such as its end.


class _Joined(Aggregate):
    """Joins a column with commas, which is read in a fraction of the time that rows take."""

    template = "GROUP_CONCAT(%(expressions)s)"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        template = "STRING_AGG((%(expressions)s)::text, ',')"
        return self.as_sql(compiler, connection, template=template, **extra)


def read_columns(
    runs: QuerySet[Run], start: int, numbers: Iterable[str], times: Iterable[str]
) -> dict[str, Integers]:
    """Return these columns of the runs, with their times as Unix times, which are near `start`."""
    # The differences from the start are far shorter texts.
    columns: dict[str, Any] = {name: F(name) for name in numbers}
    offsets = {name: Coalesce(F(name) / MICRO - start, NEVER - start) for name in times}
    texts = runs.aggregate(
        **{f"all_{name}": _Joined(value) for name, value in (columns | offsets).items()}
    )
    arrays = {
        name: np.fromstring(texts[f"all_{name}"] or "", dtype=np.int64, sep=",")
        for name in columns | offsets
    }
    return {name: array + start if name in offsets else array for name, array in arrays.items()}


def numbered(keys: Integers) -> tuple[list[int], Integers]:
    """Return the distinct keys in order, and for each key its index among those."""
    distinct, indexes = np.unique(keys, return_inverse=True)
    return distinct.tolist(), indexes


class Slot(NamedTuple):
    """Describes one usage dimension, from a time until its next slot begins."""

    scheduler: str
    scope: UsageScope  # It has the cohort and the labels of that time.
    start: int
    is_visible: bool


class Slots:
    """Cuts a period, for each of some dimensions, wherever its cohort or its labels change."""

    def __init__(
        self, period: ReportPeriod, dimension_ids: Integers, also_at: Iterable[int] = ()
    ) -> None:
        self._start, self._end = period.kept_start, period.end
        self._dimension_ids = np.unique(dimension_ids)
        self.slots: list[Slot] = []
        scopes, keys, shared_cuts = period.records.scopes, [], {self._start, *also_at}
        for index, dimension_id in enumerate(self._dimension_ids.tolist()):
            scheduler, scope = period.records.dimensions[dimension_id]
            own_cuts = scopes.changes(scheduler, scope, self._start, self._end)
            for second in sorted(shared_cuts.union(own_cuts)):
                then = scopes.at(scheduler, scope, second)
                self.slots.append(Slot(scheduler, then, second, period.sees(then)))
                keys.append(self._key(index, second))
        self._keys = np.array(keys, dtype=np.int64)
        self._starts = self.map(lambda slot: slot.start)
        self.are_visible: Mask = self.map(lambda slot: slot.is_visible).astype(bool)

    def map(self, number_of: Callable[[Slot], int]) -> Integers:
        return np.array([number_of(slot) for slot in self.slots], dtype=np.int64)

    def at(self, dimension_ids: Integers, seconds: Integers) -> Integers:
        """Return the index of each dimension's slot at its time, which is cut to the period."""
        indexes = np.searchsorted(self._dimension_ids, dimension_ids)
        if len(self.slots) == len(self._dimension_ids):
            return indexes
        keys = self._key(indexes, seconds.clip(self._start, self._end - 1))
        return np.searchsorted(self._keys, keys, side="right") - 1

    def split(
        self, dimension_ids: Integers, starts: Integers, ends: Integers
    ) -> tuple[Integers, Integers, Integers, Integers]:
        """Cut spans to the period, and at the slots' edges.

        Return for each part the index of its span and of its slot, its start and its end."""
        starts, ends = np.maximum(starts, self._start), np.minimum(ends, self._end)
        first, last = self.at(dimension_ids, starts), self.at(dimension_ids, ends - 1)
        counts = np.where(starts < ends, last - first + 1, 0)
        spans = np.repeat(np.arange(len(counts)), counts)
        slots = first[spans] + np.arange(len(spans)) - (counts.cumsum() - counts)[spans]
        next_starts = np.append(self._starts[1:], 0)[slots]
        part_ends = np.where(slots == last[spans], ends[spans], next_starts)
        return spans, slots, np.maximum(starts[spans], self._starts[slots]), part_ends

    def _key(self, dimension_index: Any, second: Any) -> Any:
        return dimension_index * (self._end - self._start + 1) + (second - self._start)
