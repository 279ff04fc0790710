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

from dashboard.domain.history.series import MICRO, second_of
from dashboard.domain.history.usage import Site
from dashboard.domain.history.waits import Size, passages
from dashboard.domain.workloads import QUEUED_STATES, WorkloadResources
from dashboard.models import Installation, Wait
from dashboard.models.fields import as_text
from dashboard.models.history_records import Whereabouts
from dashboard.models.spans import holding
from dashboard.queries.reports.base import Frame, Report, Split
from dashboard.schedulers.registry import SCHEDULERS


class WaitGroup(NamedTuple):
    scheduler: str
    group: str = ""
    priority: int | None = None
    size: Size | None = None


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
    size: Size | None
    started: int
    withdrawn: int
    still_waiting: int
    median: float
    p90: int
    longest: int
    longest_still_waiting: int | None
    may_grow: tuple[bool, bool, bool]  # Whether open waits can raise the median, p90 and longest.


def wait_report(frame: Frame) -> Report[WaitRow]:
    found: defaultdict[WaitGroup, _Waits] = defaultdict(_Waits)
    _add_ended(frame, found)
    for scheduler, site, priority, size, seconds in _open_waits(frame):
        key = WaitGroup(scheduler, frame.question.group_of(site), priority, size)
        found[key].open.append(seconds)
    split = frame.question.split

    def asked(key: WaitGroup) -> WaitGroup:
        priority = key.priority if split in (Split.BOTH, Split.PRIORITY) else None
        size = key.size if split in (Split.BOTH, Split.SIZE) else None
        return WaitGroup(key.scheduler, key.group, priority, size)

    breakdowns = {name: _regroup(found, coarser) for name, coarser in BREAKDOWNS.items()}
    totals = _regroup(found, lambda key: WaitGroup(key.scheduler))
    return Report(frame, _regroup(found, asked), totals, breakdowns)


def _add_ended(frame: Frame, by_group: defaultdict[WaitGroup, _Waits]) -> None:
    rows = Wait.objects.filter(
        place__in=frame.place_rows, until__gte=frame.kept_start * MICRO, until__lt=frame.end * MICRO
    )
    seconds = F("until") / MICRO - F("since") / MICRO
    alike: defaultdict[tuple[int, int, bool, int, bool], list[int]] = defaultdict(list)
    for row in rows.values_list("place", "priority", "has_gpus", "size", "has_started", seconds):
        alike[row[:5]].append(row[5])
    for (place, priority, has_gpus, size, has_started), lengths in alike.items():
        if place in frame.visible_places:
            scheduler, site = frame.places[place]
            group = frame.question.group_of(site)
            waits = by_group[WaitGroup(scheduler, group, priority, Size(has_gpus, size))]
            (waits.started if has_started else waits.withdrawn).extend(lengths)


def _open_waits(frame: Frame) -> Iterator[tuple[str, Site, int | None, Size, int]]:
    """Yield the waits that were open at the period's end, or at the last poll if earlier."""
    cluster = frame.cluster
    polled = second_of(cluster.polled_at) if cluster.polled_at else -1
    if polled < frame.start or frame.kept_start == frame.end:
        return
    end, last = min(frame.end, polled), frame.end * MICRO - 1

    @cache
    def whereabouts(scheduler: str) -> Whereabouts:
        return Whereabouts.before(Installation(cluster, SCHEDULERS[scheduler]), frame.end)

    @cache
    def size_of(resources: str) -> Size:
        return Size.of(json.decode(resources, type=WorkloadResources))

    for wait in Wait.objects.filter(holding(cluster.pk, last, last)):
        if wait.place_id in frame.visible_places:
            scheduler, site = frame.places[wait.place_id]
            then, size = whereabouts(scheduler).site(*site[1:4]), Size(wait.has_gpus, wait.size)
            yield scheduler, then, wait.priority, size, max(0, end - wait.since // MICRO)
    waiting = frame.access.workloads().filter(
        cluster=cluster, deleted_at=None, state__in=QUEUED_STATES
    )
    columns = "scheduler", "priority", as_text("resources"), "timeline"
    rows = waiting.values_list(*columns, "cluster_queue", "namespace", "local_queue")
    for scheduler, priority, resources, steps, *names in rows:
        if (since := passages(steps).waits_since) and second_of(since) < frame.end:
            site = whereabouts(scheduler).site(*names)
            yield scheduler, site, priority, size_of(resources), max(0, end - second_of(since))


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
