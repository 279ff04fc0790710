"""Finds the peak and the 95th percentile of amounts that overlap in time."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from dashboard.domain.queues import FlavorResource
from dashboard.queries.reports.run_columns import Floats, Integers, Slot

Group = TypeVar("Group", bound=Hashable)


class Spans(NamedTuple):
    """Holds spans of time, in each of which a slot has a share of one row of `amounts`."""

    all_slots: Sequence[Slot]
    amounts: Sequence[Mapping[FlavorResource, int]]
    slots: Integers
    starts: Integers
    ends: Integers
    rows: Integers
    shares: Floats

    def of_resources(self, resources: Collection[str]) -> "Spans":
        """Keep only these resources, and the spans that have any of them."""
        amounts = [
            {key: amount for key, amount in row.items() if key[1] in resources}
            for row in self.amounts
        ]
        is_kept = np.array([bool(row) for row in amounts], dtype=bool)[self.rows]
        spans = self.slots[is_kept], self.starts[is_kept], self.ends[is_kept]
        return Spans(self.all_slots, amounts, *spans, self.rows[is_kept], self.shares[is_kept])

    @property
    def visible_shares(self) -> Floats:
        are_visible = np.array([slot.is_visible for slot in self.all_slots], dtype=bool)
        return np.where(are_visible[self.slots], self.shares, 0)


def peaks_by_group(
    parts: Sequence[Spans], groupings: Iterable[Callable[[Slot], Group]], seconds: int
) -> dict[tuple[Group, FlavorResource], tuple[int, int]]:
    """Return the peak and the 95th percentile of each group's visible amounts over these seconds.

    The percentile is the least amount that was not exceeded for 95% of the time."""
    slots: list[Slot] = []
    amounts: list[Mapping[FlavorResource, int]] = []
    slots_by_part, rows_by_part = [], []
    for part in parts:
        slots_by_part.append(part.slots + len(slots))
        rows_by_part.append(part.rows + len(amounts))
        slots += part.all_slots
        amounts += part.amounts
    # Each span is a step up at its start, and one down at its end.
    times = np.concatenate([*(part.starts for part in parts), *(part.ends for part in parts)])
    if not len(times):
        return {}
    by_time = np.argsort(times)
    slot_indexes = np.concatenate(slots_by_part * 2)[by_time]
    rows, columns = np.concatenate(rows_by_part), amount_columns(amounts)
    shares = np.concatenate([part.visible_shares for part in parts])
    found = {}
    for group_of in groupings:
        numbers: dict[Group, int] = {}
        by_slot = [numbers.setdefault(group_of(slot), len(numbers)) for slot in slots]
        # numpy sorts narrow integers in linear time.
        groups = np.array(by_slot, dtype=np.min_scalar_type(len(numbers)))[slot_indexes]
        order, names = by_time[np.argsort(groups, kind="stable")], list(numbers)
        edges, its_times = np.append(0, np.bincount(groups).cumsum()), times[order]
        for key, column in columns.items():
            sizes = np.rint(column[rows] * shares)
            steps = np.concatenate([sizes, -sizes])[order]
            for number, peak in _peaks_between(edges, steps, its_times, seconds):
                found[names[number], key] = peak
    return found


def _peaks_between(
    edges: Integers, steps: Floats, times: Integers, seconds: int
) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield the number and the peaks of each group that has steps. Two edges enclose a group."""
    if not steps.all():
        (kept,) = steps.nonzero()
        edges, steps, times = np.searchsorted(kept, edges), steps[kept], times[kept]
    for number, (first, last) in enumerate(pairwise(edges.tolist())):
        if first < last:
            yield number, _peak_and_percentile(steps[first:last], times[first:last], seconds)


def amount_columns(amounts: Sequence[Mapping[FlavorResource, int]]) -> dict[FlavorResource, Floats]:
    """Return, for each flavor and resource, its amount in each of the rows."""
    columns: dict[FlavorResource, Floats] = {}
    for index, row in enumerate(amounts):
        for key, amount in row.items():
            if key not in columns:
                columns[key] = np.zeros(len(amounts))
            columns[key][index] = amount
    return columns


def _peak_and_percentile(steps: Floats, times: Integers, seconds: int) -> tuple[int, int]:
    """Take steps up and down, in the order of their times."""
    lengths = times[1:] - times[:-1]
    (lasting,) = lengths.nonzero()  # The order of one second's steps is of no account.
    levels, lengths = steps.cumsum()[lasting], lengths[lasting]
    highest_first = levels.argsort()[::-1]
    index = lengths[highest_first].cumsum().searchsorted(seconds // 20, side="right")
    percentile = levels[highest_first[index]] if index < len(levels) else 0
    return int(levels[highest_first[0]]), int(percentile)
