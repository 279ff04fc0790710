"""Reads the sums of quota, borrowing and idle quota for a period, from folded days or in detail."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, pairwise, zip_longest
from operator import add
from typing import NamedTuple

from msgspec import json

from dashboard.domain.dispatch import NO_WORKER_YET
from dashboard.domain.history.series import DAY, QUARTER_HOUR, Interval, round_down, round_up
from dashboard.domain.history.usage import UsageScope, UsageSums
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource
from dashboard.models import Cluster, UsageDay, UsageDimension, history
from dashboard.models.fields import Joined
from dashboard.queries.reports import dispatched
from dashboard.queries.reports.base import ReportPeriod

Entry = tuple[str, UsageScope, FlavorResource]  # The first is the scheduler.
_Part = tuple[Entry, list[int] | UsageSums]

_decode_totals = json.Decoder(list[list[tuple[str | None, str, list[int]]]]).decode


class RowSums(NamedTuple):
    """Holds all that a row of the usage report adds up. Amounts are as in `UsageSums`."""

    used: int = 0
    admitted: int = 0
    running: int = 0
    admitted_unknown: int = 0  # Of this part of `used`, it is unknown whether it was admitted.
    running_unknown: int = 0
    used_outside_runs: int = 0
    borrowed: int = 0
    used_without_quota: int = 0
    cost: Decimal = ZERO
    priced: int = 0  # This is the part of `used` that has a price.
    measured: int = 0  # This is the part of `used` whose GPU utilization is known.
    busy: int = 0
    # These three are only told from zero.
    use_unknown: int = 0
    quota_unknown: int = 0
    estimated: int = 0
    # The rest counts for the group that owns the queue.
    quota: int = 0
    carried: int = 0
    idle: int = 0

    def plus(self, other: "RowSums") -> "RowSums":
        return RowSums._make(map(add, self, other))


def read_sums(period: ReportPeriod, start: int, end: int) -> dict[Entry, UsageSums]:
    """Return the sums of a part of the period, without the use that counts on worker clusters."""
    sums = _read_span(period, start, end)
    on_workers: defaultdict[tuple[Cluster, ...], set[Entry]] = defaultdict(set)
    for entry in list(sums):
        if (workers := dispatched.workers_of(period, entry[1])) or entry[1].worker == NO_WORKER_YET:
            on_workers[workers].add(entry)
            del sums[entry]
    for workers, entries in on_workers.items():
        for first, last in dispatched.unobserved_spans(period, workers) if workers else ():
            span = _in_whole_quarters(period, max(first, start), min(last, end))
            for entry, part in _read_span(period, *span).items():
                if entry in entries:
                    sums[entry] = part.plus(sums.get(entry, UsageSums()))
    return sums


def _in_whole_quarters(period: ReportPeriod, start: int, end: int) -> Interval:
    """Narrow a span to what is still stored of it."""
    first = round_up(start, QUARTER_HOUR) if start < period.retention.detail_from else start
    return first, round_down(end, QUARTER_HOUR) if end < period.retention.detail_from else end


def _read_span(period: ReportPeriod, start: int, end: int) -> dict[Entry, UsageSums]:
    """Read whole quarters of an hour from stored sums, and the rest in detail."""
    first = round_up(start, QUARTER_HOUR)
    last = min(round_down(end, QUARTER_HOUR), period.retention.folded_until)
    if first < last:
        edges = chain(_in_detail(period, start, first), _in_detail(period, last, end))
        parts: Iterable[_Part] = chain(_from_days(period, first, last), edges)
    else:
        parts = _in_detail(period, start, end)
    by_entry: defaultdict[Entry, list[list[int] | UsageSums]] = defaultdict(list)
    for entry, sums in parts:
        by_entry[entry].append(sums)
    totals = (UsageSums(*_added_up(rows)) for rows in by_entry.values())
    return {entry: sums for entry, sums in zip(by_entry, totals, strict=True) if any(sums)}


def _added_up(rows: Iterable[Iterable[int]]) -> list[int]:
    """Add up each field. A stored row may lack the last ones."""
    return list(map(sum, zip_longest(*rows, fillvalue=0)))


def _from_days(period: ReportPeriod, start: int, end: int) -> Iterator[_Part]:
    dimensions = period.records.dimensions
    dimension_rows = UsageDimension.objects.filter(cluster=period.cluster).values("pk")
    rows = UsageDay.objects.filter(dimension__in=dimension_rows)
    whole_days = rows.filter(day__gte=start, day__lte=end - DAY)
    for dimension_id, days in whole_days.values_list("dimension").annotate(days=Joined("totals")):
        by_key: defaultdict[FlavorResource, list[list[int]]] = defaultdict(list)
        for flavor, resource, sums in chain.from_iterable(_decode_totals(f"[{days}]")):
            by_key[flavor, resource].append(sums)
        for key, daily_sums in by_key.items():
            yield (*dimensions[dimension_id], key), _added_up(daily_sums)
    edges = rows.filter(day__in={round_down(edge, DAY) for edge in (start, end) if edge % DAY})
    for dimension_id, day, packed in edges.values_list("dimension", "day", "quarters"):
        part = slice(max(0, start - day) // QUARTER_HOUR, (end - day) // QUARTER_HOUR)
        for key, sums in history.sum_quarters(packed, part).items():
            yield (*dimensions[dimension_id], key), sums


def _in_detail(period: ReportPeriod, start: int, end: int) -> Iterator[_Part]:
    """Read each observed day apart, so that few snapshots are in memory."""
    records = period.records
    start, end = records.quota_span(start, end)
    bounds = sorted({start, end, *chain.from_iterable(period.clock.days(start, end))})
    for installation in records.installations if start < end else ():
        for span in pairwise(bounds):
            (usage,) = records.usage(installation, span)
            for (scope, flavor_resource), sums in usage.items():
                yield (installation.adapter.name, scope, flavor_resource), sums
