"""Measures the waits of a period's runs, and finds their percentiles."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import ceil

import numpy as np
from django.conf import settings

from dashboard.domain.history.runs import EVICTED, RunFlag
from dashboard.domain.history.series import to_epoch
from dashboard.models.usage_records import runs_touching
from dashboard.queries.reports.base import ReportPeriod, shared_scheduler
from dashboard.queries.reports.dispatched import counted_on_managers
from dashboard.queries.reports.run_columns import NEVER, Integers, Slots, numbered, read_columns
from dashboard.queries.reports.waits import WaitGroup, WaitRow

# These are the kinds of waits, in the order of `WaitRow`.
_STARTED, _WITHDRAWN, _OPEN, _UNMEASURED = range(4)
_NUMBERS = ("dimension_id", "template_id", "flags")
_TIMES = ("since", "waiting_since", "admitted_at", "until")
_NO_LENGTH = 2**40  # It sorts after every real length.


class WaitLengths:
    """Holds the visible waits of some clusters, each with its length in seconds and its kind."""

    def __init__(self, periods: Sequence[ReportPeriod]) -> None:
        self._scheduler_of = shared_scheduler(periods)
        self._groups: list[WaitGroup] = []
        columns = zip(*map(self._read, periods), strict=True)
        self._group_indexes, self._kinds, self._lengths = map(np.concatenate, columns)

    def _read(self, period: ReportPeriod) -> tuple[Integers, Integers, Integers]:
        start, end, cluster = period.kept_start, period.end, period.cluster
        polled_at = to_epoch(cluster.polled_at) if cluster.polled_at else -1
        # An earlier release kept an eviction apart from the wait before it.
        rows = runs_touching(cluster, start, end).exclude(uid="", outcome=EVICTED)
        runs = read_columns(rows, start, _NUMBERS, _TIMES)
        admitted_at, until = runs["admitted_at"], runs["until"]
        is_measured = runs["waiting_since"] != NEVER
        kinds = np.full(len(until), -1)
        if start <= polled_at and start < end:
            kinds[(admitted_at >= end) & (until >= end)] = _OPEN
        kinds[(runs["flags"] & RunFlag.WITHDRAWN > 0) & (until < end)] = _WITHDRAWN
        has_started = (start <= admitted_at) & (admitted_at < end)
        kinds[has_started] = np.where(is_measured, _STARTED, _UNMEASURED)[has_started]
        kinds[(runs["flags"] & RunFlag.ONLY_COUNTED > 0) & (until < end)] = _UNMEASURED
        ends = np.where(kinds == _OPEN, min(end, polled_at), np.minimum(admitted_at, until))
        for (first, last), dimension_ids in counted_on_managers(period).items():
            # Of two clusters that are both polled, one always has the later poll.
            slack = np.where(kinds == _OPEN, settings.STALE_SECONDS, 0)
            is_on_manager = (first <= ends) & (ends < last + slack)
            kinds[is_on_manager & np.isin(runs["dimension_id"], dimension_ids)] = -1
        slots = Slots(period, runs["dimension_id"])
        slot_indexes = slots.at(runs["dimension_id"], ends)
        (kept,) = ((kinds >= 0) & slots.are_visible[slot_indexes]).nonzero()
        lengths = (ends - np.where(is_measured, runs["waiting_since"], runs["since"])).clip(0)
        lengths[kinds == _UNMEASURED] = _NO_LENGTH
        groups = self._add_groups(period, slots, slot_indexes[kept], runs["template_id"][kept])
        return groups, kinds[kept], lengths[kept]

    def _add_groups(
        self, period: ReportPeriod, slots: Slots, slot_indexes: Integers, template_ids: Integers
    ) -> Integers:
        """Return the index of each wait's group, priority and size in `_groups`."""
        distinct_ids, template_indexes = numbered(template_ids)
        specs, classes = period.records.specs(distinct_ids), dict[WaitGroup, int]()
        class_of = [
            classes.setdefault(WaitGroup("", "", specs[pk].priority, specs[pk].size), len(classes))
            for pk in distinct_ids
        ]
        class_indexes = np.array(class_of, dtype=np.int64)[template_indexes]
        pairs, indexes = numbered(slot_indexes * len(classes) + class_indexes)
        first_index, class_list = len(self._groups), list(classes)
        for pair in pairs:
            slot_index, class_index = divmod(pair, len(classes))
            slot = slots.slots[slot_index]
            names = self._scheduler_of(slot.scheduler), period.question.group_of(slot.scope)
            self._groups.append(WaitGroup(*names, *class_list[class_index][2:]))
        return indexes + first_index

    def rows(self, coarser: Callable[[WaitGroup], WaitGroup]) -> Iterator[WaitRow]:
        """Merge the groups to which `coarser` gives the same key, and yield a row for each."""
        numbers: dict[WaitGroup, int] = {}
        merged = [numbers.setdefault(coarser(group), len(numbers)) for group in self._groups]
        groups = np.array(merged, dtype=np.int64)[self._group_indexes]
        counts = np.bincount(groups * 4 + self._kinds, minlength=len(numbers) * 4).reshape(-1, 4)
        # One number has each wait's group, then its length, then whether it has ended.
        keys = np.sort((groups << 42) | (self._lengths << 1) | (self._kinds != _OPEN))
        lengths, is_open = (keys >> 1) & (2**41 - 1), keys & 1 == 0
        edges = pairwise([0, *counts.sum(axis=1).cumsum().tolist()])
        for key, its_counts, (first, last) in zip(numbers, counts.tolist(), edges, strict=True):
            started, withdrawn, still_waiting, unmeasured = its_counts
            row = WaitRow(*key, started, withdrawn, still_waiting, unmeasured)
            measured = slice(first, last - unmeasured)
            yield _summarise(row, lengths[measured], is_open[measured].nonzero()[0])


def _summarise(row: WaitRow, lengths: Integers, open_indexes: Integers) -> WaitRow:
    """Add the times, from lengths in order. An open wait counts for as long as it has lasted."""
    if not (count := len(lengths)):
        return row
    median_index, p90_index = count // 2, ceil(count * 9 / 10) - 1
    first_open = int(open_indexes[0]) if row.still_waiting else count
    return row._replace(
        median=int(lengths[median_index] + lengths[(count - 1) // 2]) / 2,
        p90=int(lengths[p90_index]),
        longest=int(lengths[-1]),
        longest_still_waiting=int(lengths[open_indexes[-1]]) if row.still_waiting else None,
        may_grow=(first_open <= median_index, first_open <= p90_index, bool(row.still_waiting)),
    )
