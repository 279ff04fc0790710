"""Reads a period's runs as arrays. A month has too many to look at them one by one."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Case, F, QuerySet, When
from django.db.models.functions import Coalesce
from msgspec import json
from numpy.typing import NDArray

from dashboard.domain.history.runs import SizeChange
from dashboard.domain.history.series import MICRO
from dashboard.domain.history.usage import UsageScope
from dashboard.models import Run
from dashboard.models.fields import Joined
from dashboard.models.spans import FOREVER
from dashboard.queries.reports.base import ReportPeriod

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NEVER = FOREVER // MICRO  # This stands for a time that a run does not have, such as its end.

_MAX_SPREAD = 10
_decode_changes = json.Decoder(list[tuple[SizeChange, ...]]).decode


def read_columns(
    runs: QuerySet[Run], start: int, numbers: Iterable[str], times: Iterable[str]
) -> dict[str, Integers]:
    """Return these columns of the runs, with their times as Unix times, which are near `start`."""
    return _read(runs, start, numbers, times, {})[0]


def read_columns_and_changes(
    runs: QuerySet[Run], start: int, numbers: Iterable[str], times: Iterable[str]
) -> tuple[dict[str, Integers], Integers, list[tuple[SizeChange, ...]]]:
    """Also return the indexes of the runs that have changes of size, and those of each.

    Finding a month's rows takes as long as reading them, so this is one query."""
    resized_id = Case(When(size_changes__isnull=False, then="id"))
    further = {"resized": Joined(resized_id), "changes": Joined("size_changes")}
    columns, texts = _read(runs, start, ("id", *numbers), times, further)
    (resized,) = np.isin(columns["id"], _integers(texts["resized"])).nonzero()
    return columns, resized, _decode_changes(f"[{texts['changes'] or ''}]")


def _read(
    runs: QuerySet[Run],
    start: int,
    numbers: Iterable[str],
    times: Iterable[str],
    further: dict[str, Joined],
) -> tuple[dict[str, Integers], dict[str, str | None]]:
    # The differences from the start are far shorter texts.
    columns: dict[str, Any] = {name: F(name) for name in numbers}
    offsets = {name: Coalesce(F(name) / MICRO - start, NEVER - start) for name in times}
    joined = {f"all_{name}": Joined(value) for name, value in (columns | offsets).items()}
    texts = runs.aggregate(**joined, **further)
    arrays = {name: _integers(texts[f"all_{name}"]) for name in columns}
    return arrays | {name: _integers(texts[f"all_{name}"]) + start for name in offsets}, texts


def _integers(text: str | None) -> Integers:
    return np.fromstring(text or "", dtype=np.int64, sep=",")


def numbered(keys: Integers) -> tuple[list[int], Integers]:
    """Return the distinct keys in order, and for each key its index among those."""
    if not len(keys) or np.ptp(keys) > _MAX_SPREAD * len(keys):
        distinct, indexes = np.unique(keys, return_inverse=True)
        return distinct.tolist(), indexes
    least = keys.min()  # Keys that lie close together need no sorting.
    is_present = np.bincount(keys - least) > 0
    return (is_present.nonzero()[0] + least).tolist(), (is_present.cumsum() - 1)[keys - least]


def repeated(counts: Integers) -> tuple[Integers, Integers]:
    """Repeat each index as often as its count says, and number its repetitions from 0."""
    indexes = np.repeat(np.arange(len(counts)), counts)
    return indexes, np.arange(len(indexes)) - (counts.cumsum() - counts)[indexes]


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
        distinct_ids, _ = numbered(dimension_ids)
        self.slots: list[Slot] = []
        scopes, keys, shared_cuts = period.records.scopes, [], {self._start, *also_at}
        for index, dimension_id in enumerate(distinct_ids):
            scheduler, scope = period.records.dimensions[dimension_id]
            own_cuts = scopes.changes(scheduler, scope, self._start, self._end)
            for second in sorted(shared_cuts.union(own_cuts)):
                then = scopes.at(scheduler, scope, second)
                self.slots.append(Slot(scheduler, then, second, period.sees(then)))
                keys.append(self._key(index, second))
        self._keys = np.array(keys, dtype=np.int64)
        self._has_cuts = len(keys) > len(distinct_ids)
        self._next_keys = np.append(self._keys[1:], FOREVER)
        first_keys = self._key(np.arange(len(distinct_ids)), self._start)
        self._first_slots = np.searchsorted(self._keys, first_keys)
        self._index_by_id = np.zeros(max(distinct_ids, default=0) + 1, dtype=np.int64)
        self._index_by_id[distinct_ids] = np.arange(len(distinct_ids))
        self._starts = self.map(lambda slot: slot.start)
        self.are_visible: Mask = self.map(lambda slot: slot.is_visible).astype(bool)

    def map(self, number_of: Callable[[Slot], int]) -> Integers:
        return np.array([number_of(slot) for slot in self.slots], dtype=np.int64)

    def at(self, dimension_ids: Integers, seconds: Integers) -> Integers:
        """Return the index of each dimension's slot at its time, which is cut to the period."""
        indexes: Integers = self._index_by_id[dimension_ids]
        if not self._has_cuts:
            return indexes
        keys = self._key(indexes, seconds.clip(self._start, self._end - 1))
        # A dimension has few slots, so stepping through them is quicker than a search.
        found: Integers = self._first_slots[indexes]
        (late,) = (keys >= self._next_keys[found]).nonzero()
        found[late] += 1
        late = late[keys[late] >= self._next_keys[found[late]]]
        found[late] = np.searchsorted(self._keys, keys[late], side="right") - 1
        return found

    def split(
        self, dimension_ids: Integers, starts: Integers, ends: Integers
    ) -> tuple[Integers, Integers, Integers, Integers]:
        """Cut spans to the period, and at the slots' edges.

        Return for each part the index of its span and of its slot, its start and its end."""
        starts, ends = np.maximum(starts, self._start), np.minimum(ends, self._end)
        first, last = self.at(dimension_ids, starts), self.at(dimension_ids, ends - 1)
        counts = np.where(starts < ends, last - first + 1, 0)
        spans, steps = repeated(counts)
        slots = first[spans] + steps
        next_starts = np.append(self._starts[1:], 0)[slots]
        part_ends = np.where(slots == last[spans], ends[spans], next_starts)
        return spans, slots, np.maximum(starts[spans], self._starts[slots]), part_ends

    def _key(self, dimension_index: Any, second: Any) -> Any:
        return dimension_index * (self._end - self._start + 1) + (second - self._start)
