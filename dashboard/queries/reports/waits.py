"""Reports the waits that ended in a period, and those that were still open at its end."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from math import ceil
from statistics import median
from typing import NamedTuple

from django.db.models import F
from msgspec import json

from dashboard.domain.history.runs import SizeClass
from dashboard.domain.history.series import MICRO, to_epoch
from dashboard.domain.history.usage import UsageScope
from dashboard.domain.history.waits import extract_waits
from dashboard.domain.workloads import QUEUED_STATES, WorkloadResources
from dashboard.models import Installation, Wait
from dashboard.models.fields import as_text
from dashboard.models.history_records import ScopeResolver
from dashboard.models.spans import in_force_during
from dashboard.queries.reports.base import Report, ReportPeriod, Split
from dashboard.schedulers.registry import SCHEDULERS


class WaitGroup(NamedTuple):
    scheduler: str
    group: str = ""
    priority: int | None = None
    size: SizeClass | None = None


BREAKDOWNS: dict[str, Callable[[WaitGroup], WaitGroup]] = {
    "by_priority": lambda key: WaitGroup(key.scheduler, priority=key.priority),
    "by_size": lambda key: WaitGroup(key.scheduler, size=key.size),
}


@dataclass
class _Waits:
    """Holds the lengths of one group's waits, in seconds."""

    started: list[int] = field(default_factory=list)
    withdrawn: list[int] = field(default_factory=list)
    open: list[int] = field(default_factory=list)


class WaitRow(NamedTuple):
    scheduler: str
    group: str
    priority: int | None
    size: SizeClass | None
    started: int
    withdrawn: int
    still_waiting: int
    median: float
    p90: int
    longest: int
    longest_still_waiting: int | None
    may_grow: tuple[bool, bool, bool]  # Whether open waits can raise the median, p90 and longest.


def wait_report(period: ReportPeriod) -> Report[WaitRow]:
    by_group: defaultdict[WaitGroup, _Waits] = defaultdict(_Waits)
    _add_ended(period, by_group)
    for scheduler, scope, priority, size, seconds in _open_waits(period):
        key = WaitGroup(scheduler, period.question.group_of(scope), priority, size)
        by_group[key].open.append(seconds)
    split = period.question.split

    def asked(key: WaitGroup) -> WaitGroup:
        priority = key.priority if split in (Split.BOTH, Split.PRIORITY) else None
        size = key.size if split in (Split.BOTH, Split.SIZE) else None
        return WaitGroup(key.scheduler, key.group, priority, size)

    breakdowns = {name: _regroup(by_group, merge) for name, merge in BREAKDOWNS.items()}
    totals = _regroup(by_group, lambda key: WaitGroup(key.scheduler))
    return Report(period, _regroup(by_group, asked), totals, breakdowns)


def _add_ended(period: ReportPeriod, by_group: defaultdict[WaitGroup, _Waits]) -> None:
    """Add to `by_group` the length of each visible wait that ended in the period."""
    rows = Wait.objects.filter(
        dimension__in=period.dimension_rows,
        until__gte=period.kept_start * MICRO,
        until__lt=period.end * MICRO,
    ).exclude(period.counted_on_managers("until"))
    seconds = F("until") / MICRO - F("since") / MICRO
    alike: defaultdict[tuple[int, int, bool, int, bool], list[int]] = defaultdict(list)
    grouped_by = "dimension", "priority", "has_gpus", "size", "has_started"
    for row in rows.values_list(*grouped_by, seconds):
        alike[row[:-1]].append(row[-1])
    for (dimension_id, priority, has_gpus, size, has_started), lengths in alike.items():
        if dimension_id in period.visible_dimensions:
            scheduler, scope = period.dimensions[dimension_id]
            group = period.question.group_of(scope)
            waits = by_group[WaitGroup(scheduler, group, priority, SizeClass(has_gpus, size))]
            (waits.started if has_started else waits.withdrawn).extend(lengths)


def _open_waits(
    period: ReportPeriod,
) -> Iterator[tuple[str, UsageScope, int | None, SizeClass, int]]:
    """Yield the waits that were open at the period's end, or at the last poll if earlier."""
    cluster = period.cluster
    polled = to_epoch(cluster.polled_at) if cluster.polled_at else -1
    if polled < period.start or period.kept_start == period.end:
        return
    end, last = min(period.end, polled), period.end * MICRO - 1

    @cache
    def resolver(scheduler: str) -> ScopeResolver:
        return ScopeResolver.before(Installation(cluster, SCHEDULERS[scheduler]), period.end)

    @cache
    def size_of(resources: str) -> SizeClass:
        decoded = json.decode(resources, type=WorkloadResources)
        return SizeClass.of(decoded.requests if decoded.knows_requests else None)

    ended_later = Wait.objects.filter(in_force_during(cluster.pk, last, last))
    for wait in ended_later.exclude(period.counted_on_managers("until")):
        if wait.dimension_id in period.visible_dimensions:
            scheduler, scope = period.dimensions[wait.dimension_id]
            then = resolver(scheduler).scope(*scope[1:4])
            size = SizeClass(wait.has_gpus, wait.size)
            yield scheduler, then, wait.priority, size, max(0, end - wait.since // MICRO)
    visible = period.access.workloads()
    if not period.is_alone:
        visible = period.access.links.without_copies(visible)
    waiting = visible.filter(cluster=cluster, deleted_at=None, state__in=QUEUED_STATES)
    columns = "scheduler", "priority", as_text("resources"), "timeline"
    rows = waiting.values_list(*columns, "cluster_queue", "namespace", "local_queue")
    for scheduler, priority, resources, steps, *names in rows:
        if (since := extract_waits(steps).pending_since) and to_epoch(since) < period.end:
            scope = resolver(scheduler).scope(*names)
            yield scheduler, scope, priority, size_of(resources), max(0, end - to_epoch(since))


def _regroup(
    by_group: dict[WaitGroup, _Waits], coarser: Callable[[WaitGroup], WaitGroup]
) -> list[WaitRow]:
    """Merge the groups to which `coarser` gives the same key, and make a row of each."""
    joined: defaultdict[WaitGroup, _Waits] = defaultdict(_Waits)
    for key, waits in by_group.items():
        merged = joined[coarser(key)]
        merged.started += waits.started
        merged.withdrawn += waits.withdrawn
        merged.open += waits.open
    return [_summarise(key, joined[key]) for key in sorted(joined, key=_sort_key)]


def _sort_key(key: WaitGroup) -> tuple[object, ...]:
    return key.scheduler, not key.group, key.group, -(key.priority or 0), key.size or ()


def _summarise(key: WaitGroup, waits: _Waits) -> WaitRow:
    """Make the row of one group. An open wait counts for as long as it has lasted."""
    lengths = sorted([*waits.started, *waits.withdrawn, *waits.open])
    median_index, p90_index = len(lengths) // 2, ceil(len(lengths) * 9 / 10) - 1
    first_open = bisect_left(lengths, min(waits.open)) if waits.open else len(lengths)
    return WaitRow(
        *key,
        len(waits.started),
        len(waits.withdrawn),
        len(waits.open),
        median(lengths),
        lengths[p90_index],
        lengths[-1],
        max(waits.open, default=None),
        (first_open <= median_index, first_open <= p90_index, bool(waits.open)),
    )
