"""Adds up what the runs of one cluster held and waited for in a period."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from dashboard.domain.dispatch import NO_WORKER_YET
from dashboard.domain.history.held_periods import held_thousandths
from dashboard.domain.history.runs import UNKNOWN_SHARE, RunFlag, SizeChange
from dashboard.domain.history.series import Interval, from_epoch, to_epoch
from dashboard.domain.queues import FlavorResource
from dashboard.models import Cluster, Run
from dashboard.models.usage_records import runs_touching
from dashboard.queries.reports import dispatched
from dashboard.queries.reports.base import ReportPeriod
from dashboard.queries.reports.peaks import Spans, amount_columns
from dashboard.queries.reports.run_columns import (
    NEVER,
    Floats,
    Integers,
    Mask,
    Slot,
    Slots,
    numbered,
    read_columns_and_changes,
    repeated,
)
from dashboard.queries.reports.usage_sums import RowSums
from dashboard.queries.workloads.pending_queues import sql_list

_NUMBERS = ("dimension_id", "template_id", "flags")
_TIMES = ("since", "reserved_at", "admitted_at", "ready_at", "until")
_WHOLE = SizeChange(0)
_BY_READINESS = -2.0  # This stands for a `SizeChange.running` of None.
_Amounts = dict[FlavorResource, int]


class _Holdings(NamedTuple):
    """Holds spans in each of which one run held the same amounts."""

    runs: Integers  # Each is an index into the columns of runs.
    starts: Integers
    ends: Integers
    rows: Integers  # Each is an index into the list of amounts.
    held: Floats  # It held this share of those.
    running: Floats


class RunUsage:
    """Reads the period's runs once. `cuts` are further times at which sums are to be kept apart."""

    def __init__(self, period: ReportPeriod, cuts: Iterable[int]) -> None:
        self._period, self._records = period, period.records
        self._start = max(period.kept_start, period.retention.runs_from)
        # A run that vanished in a gap ends where that begins, but may have lasted into the period.
        start = from_epoch(self._start)
        gap = period.cluster.gaps.filter(start__lt=start, end__gt=start).first()
        first = to_epoch(gap.start) if gap else self._start
        rows = runs_touching(period.cluster, first, period.end).exclude(uid="")
        rows = rows if self._start < period.end else rows.filter(pk=0)
        runs, resized, changes = read_columns_and_changes(rows, self._start, _NUMBERS, _TIMES)
        self._runs, self._change_counts = runs, np.zeros(len(runs["id"]), dtype=np.int64)
        self._change_counts[resized] = list(map(len, changes))
        self._sizes = [_WHOLE, *chain.from_iterable(changes)]  # These are in the order of the runs.
        polled_at = to_epoch(period.cluster.polled_at) if period.cluster.polled_at else 0
        self._ends = np.where(runs["until"] == NEVER, polled_at, runs["until"])
        self._template_ids, self._templates = numbered(runs["template_id"])
        specs = self._records.specs(self._template_ids)
        self._specs = [specs[template_id] for template_id in self._template_ids]
        self._amounts = [held_thousandths(spec, _WHOLE) for spec in self._specs]
        waits_for_pods = np.array([spec.holds_from_admission for spec in self._specs], dtype=bool)
        self._held_from = np.where(
            waits_for_pods[self._templates], runs["admitted_at"], runs["reserved_at"]
        )
        self.slots = Slots(period, runs["dimension_id"], cuts)

    @property
    def known_span(self) -> Interval:
        """Return the part of the period from the first poll or run until the last."""
        cluster, period = self._period.cluster, self._period
        if not (cluster.first_polled_at and cluster.polled_at):
            return period.end, period.end
        start = int(self._runs["since"].min(initial=to_epoch(cluster.first_polled_at)))
        end = int(self._ends.max(initial=to_epoch(cluster.polled_at)))
        return max(self._start, start), min(period.end, end)

    def sums(self) -> Iterator[tuple[Slot, FlavorResource, RowSums]]:
        """Yield the use of each slot, flavor and resource, whether the user sees it or not."""
        holdings, slots = self._holdings
        runs = {
            name: self._runs[name][holdings.runs] for name in ("admitted_at", "ready_at", "flags")
        }

        def seconds_from(times: Integers) -> Integers:
            return (holdings.ends - np.maximum(holdings.starts, times)).clip(0)

        held = (holdings.ends - holdings.starts) * holdings.held
        admitted = seconds_from(runs["admitted_at"]) * holdings.held
        is_told = holdings.running != _BY_READINESS
        since_ready = seconds_from(runs["ready_at"]) * holdings.held
        is_known = is_told | (runs["ready_at"] != NEVER) | (runs["flags"] & RunFlag.KNOWS_PODS > 0)
        is_known &= holdings.running != UNKNOWN_SHARE
        seconds = {
            "used": held,
            "admitted": admitted,
            "running": np.where(is_told, admitted * holdings.running.clip(0), since_ready),
            "running_unknown": np.where(is_known, 0, admitted),
        }
        for key, column in amount_columns(self._amounts).items():
            amounts = column[holdings.rows]
            totals = [
                np.bincount(slots, amounts * weights).tolist() for weights in seconds.values()
            ]
            for slot, *sums in zip(self.slots.slots, *totals, strict=False):
                if sums[0]:
                    yield slot, key, RowSums(**dict(zip(seconds, map(round, sums), strict=True)))
        yield from self._doubts()

    def _doubts(self) -> Iterator[tuple[Slot, FlavorResource, RowSums]]:
        """Yield a mark for the runs of which more or less may belong to the period."""
        runs, start, end = self._runs, self._start, self._period.end
        flags, began, ended = runs["flags"], np.minimum(self._held_from, self._ends), self._ends
        may_begin_earlier = (flags & RunFlag.MAY_BEGIN_EARLIER > 0) & (began > start)
        may_end_later = (flags & RunFlag.MAY_END_LATER > 0) & (ended < end)
        if self._period.outlasts_polls:
            may_end_later |= (runs["until"] == NEVER) & (self._held_from != NEVER)
        is_estimated = flags & RunFlag.ESTIMATED > 0
        is_estimated &= (began < end) | self._lack_known_waits(is_estimated & (began >= end))
        counts_here = ~np.isin(runs["dimension_id"], list(self._on_workers))
        counts_here[self._unseen_spans[:, 0]] = True
        marks = (
            (may_begin_earlier | may_end_later, RowSums(use_unknown=1)),
            (is_estimated, RowSums(estimated=1)),
        )
        for is_marked, mark in marks:
            is_marked &= counts_here
            slots = self.slots.at(runs["dimension_id"][is_marked], began[is_marked])
            for slot, row in {
                *zip(slots.tolist(), self._templates[is_marked].tolist(), strict=True)
            }:
                yield from ((self.slots.slots[slot], key, mark) for key in self._amounts[row])

    def _lack_known_waits(self, is_candidate: Mask) -> Mask:
        """Tell which of these runs may have been at any time since they became pending."""
        ids = self._runs["id"]
        if not is_candidate.any():
            return is_candidate
        rows = Run.objects.filter(pk__in=sql_list(ids[is_candidate].tolist()), waiting_since=None)
        return np.isin(ids, list(rows.values_list("pk", flat=True)))

    def use(self, adds_flavors: bool) -> Spans:
        holdings, slots = self._holdings
        amounts = list(map(_by_resource, self._amounts)) if adds_flavors else self._amounts
        spans = holdings.starts, holdings.ends, holdings.rows, holdings.held
        return Spans(self.slots.slots, amounts, slots, *spans)

    def demand(self, adds_flavors: bool) -> Spans:
        """Return what runs requested while they were pending."""
        dimension_ids = self._runs["dimension_id"]
        starts = np.maximum(self._runs["since"], self._start)
        ends = np.minimum(self._held_from, self._ends)
        runs, slots, starts, ends = self.slots.split(dimension_ids, starts, ends)
        queues: dict[tuple[str, str], int] = {}
        queue_of = self.slots.map(
            lambda slot: queues.setdefault((slot.scheduler, slot.scope.cluster_queue), len(queues))
        )
        pairs, rows = numbered(queue_of[slots] * len(self._specs) + self._templates[runs])
        names, amounts = list(queues), []
        for pair in pairs:
            queue_index, spec_index = divmod(pair, len(self._specs))
            template_id = self._template_ids[spec_index]
            amounts.append(self._records.demand(*names[queue_index], template_id, adds_flavors))
        return Spans(self.slots.slots, amounts, slots, starts, ends, rows, np.ones(len(rows)))

    @cached_property
    def _holdings(self) -> tuple[_Holdings, Integers]:
        """Return the spans in which quota was held, each within one slot, and that slot."""
        runs, by_worker = self._runs, self._records.dimensions.items()
        dispatched_ids = [pk for pk, (_, scope) in by_worker if scope.worker]
        # Quota that a manager reserves while its job waits for a worker is no use.
        is_dispatched = np.isin(runs["dimension_id"], dispatched_ids)
        starts = np.where(is_dispatched, runs["admitted_at"], self._held_from).clip(self._start)
        (own,) = (~np.isin(runs["dimension_id"], list(self._on_workers))).nonzero()
        whole = np.stack([own, starts[own], self._ends[own]])
        indexes, firsts, lasts = np.concatenate([whole, self._unseen_spans.T], axis=1)
        joined = self._in_sizes(
            indexes, np.maximum(firsts, starts[indexes]), np.minimum(lasts, self._ends[indexes])
        )
        dimension_ids = runs["dimension_id"][joined.runs]
        parts, slots, starts, ends = self.slots.split(dimension_ids, joined.starts, joined.ends)
        rest = joined.rows[parts], joined.held[parts], joined.running[parts]
        return _Holdings(joined.runs[parts], starts, ends, *rest), slots

    def _in_sizes(self, runs: Integers, starts: Integers, ends: Integers) -> _Holdings:
        """Split spans of runs wherever their size changes, as `held_periods` does for one run."""
        sizes, counts = self._sizes, self._change_counts
        spans, steps = repeated(counts[runs] + 1)
        runs, starts, ends = runs[spans], starts[spans], ends[spans]
        following = (counts.cumsum() - counts)[runs] + steps + 1  # These index `sizes`.
        current = np.where(steps > 0, following - 1, 0)
        after = np.array([*(size.after for size in sizes), 0], dtype=np.int64)
        reserved_at = self._runs["reserved_at"][runs]
        starts = np.maximum(starts, reserved_at + after[current])
        ends = np.minimum(
            ends, np.where(steps < counts[runs], reserved_at + after[following], NEVER)
        )
        shares = np.array([size.held[0] for size in sizes], dtype=float)
        running = [_BY_READINESS if size.running is None else size.running for size in sizes]
        rows, held = self._templates[runs], shares[current]
        # Where a run's resources have different shares, it needs a row of amounts of its own.
        (uneven,) = np.array([len(size.held) > 1 for size in sizes])[current].nonzero()
        pairs = zip(rows[uneven].tolist(), current[uneven].tolist(), strict=True)
        row_of = cache(self._add_amounts)
        rows[uneven], held[uneven] = [row_of(row, sizes[size].held) for row, size in pairs], 1
        return _Holdings(runs, starts, ends, rows, held, np.array(running, dtype=float)[current])

    def _add_amounts(self, template: int, shares: tuple[float, ...]) -> int:
        self._amounts.append(held_thousandths(self._specs[template], SizeChange(0, shares)))
        return len(self._amounts) - 1

    @cached_property
    def _on_workers(self) -> dict[int, tuple[Cluster, ...]]:
        """Return the dimensions whose use counts on other clusters, each with those."""
        return {
            pk: workers
            for pk, (_, scope) in self._records.dimensions.items()
            if (workers := dispatched.workers_of(self._period, scope))
            or scope.worker == NO_WORKER_YET
        }

    @cached_property
    def _unseen_spans(self) -> Integers:
        return np.array(list(self._unseen_on_workers()), dtype=np.int64).reshape(-1, 3)

    def _unseen_on_workers(self) -> Iterator[tuple[int, int, int]]:
        """Yield the index of each dispatched run, with a span for which it counts here."""
        by_workers: defaultdict[tuple[Cluster, ...], list[int]] = defaultdict(list)
        for pk, workers in self._on_workers.items():
            if workers:
                by_workers[workers].append(pk)
        ids = self._runs["id"].tolist() if by_workers else []
        indexes = {pk: index for index, pk in enumerate(ids)}
        for workers, dimension_ids in by_workers.items():
            for run, span in dispatched.unseen_on_workers(self._period, dimension_ids, workers):
                if run.pk in indexes:
                    yield indexes[run.pk], *span


def _by_resource(amounts: _Amounts) -> _Amounts:
    """Add up each resource's flavors, under the flavor None."""
    totals: defaultdict[FlavorResource, int] = defaultdict(int)
    for (_, resource), amount in amounts.items():
        totals[None, resource] += amount
    return totals
