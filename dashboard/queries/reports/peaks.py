"""Finds the peak and the 95th percentile of amounts that overlap in time."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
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
    parts: Sequence[Spans], group_of: Callable[[Slot], Group], seconds: int
) -> dict[tuple[Group, FlavorResource], tuple[int, int]]:
    """Return the peak and the 95th percentile of each group's visible amounts over these seconds.

    The percentile is the least amount that was not exceeded for 95% of the time."""
    numbers: dict[Group, int] = {}
    amounts: list[Mapping[FlavorResource, int]] = []
    groups_by_part, rows_by_part = [], []
    for part in parts:
        by_slot = [numbers.setdefault(group_of(slot), len(numbers)) for slot in part.all_slots]
        groups_by_part.append(np.array(by_slot, dtype=np.int64)[part.slots])
        rows_by_part.append(part.rows + len(amounts))
        amounts += part.amounts
    # Each span is a step up at its start, and one down at its end.
    times = np.concatenate([*(part.starts for part in parts), *(part.ends for part in parts)])
    if not len(times):
        return {}
    times -= times.min()
    groups = np.concatenate(groups_by_part * 2)
    order = np.argsort(groups * (times.max() + 1) + times)
    groups, times, rows = groups[order], times[order], np.concatenate(rows_by_part * 2)[order]
    shares = np.concatenate([part.visible_shares for part in parts])
    shares = np.concatenate([shares, -shares])[order]
    names, found = list(numbers), {}
    for key, column in amount_columns(amounts).items():
        steps = np.rint(column[rows] * shares)
        (kept,) = steps.nonzero()
        steps, its_groups, its_times = steps[kept], groups[kept], times[kept]
        edges = np.flatnonzero(np.diff(its_groups, prepend=-1, append=-1)).tolist()
        for first, last in pairwise(edges):
            peak = _peak_and_percentile(steps[first:last], its_times[first:last], seconds)
            found[names[its_groups[first]], key] = peak
    return found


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
    lengths = np.diff(times)
    (lasting,) = lengths.nonzero()  # The order of one second's steps is of no account.
    levels, lengths = steps.cumsum()[lasting], lengths[lasting]
    highest_first = np.argsort(levels)[::-1]
    index = np.searchsorted(lengths[highest_first].cumsum() * 20, seconds, side="right")
    percentile = levels[highest_first[index]] if index < len(levels) else 0
    return int(levels[highest_first[0]]), int(percentile)
