"""How long work waited: the waits that ended in a period, and those still open at its end."""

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
    "by_priority": lambda kind: WaitGroup(kind.scheduler, priority=kind.priority),
    "by_size": lambda kind: WaitGroup(kind.scheduler, size=kind.size),
}


@dataclass
class _Waits:
    """In seconds."""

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
    may_grow: tuple[bool, bool, bool]  # The median, the 90th percentile and the longest.


def wait_report(frame: Frame) -> Report[WaitRow]:
    frame.note_upgrade("Waits that have ended are known")
    found: defaultdict[WaitGroup, _Waits] = defaultdict(_Waits)
    _add_ended(frame, found)
    for scheduler, site, priority, size, seconds in _open(frame):
        found[WaitGroup(scheduler, frame.question.group_of(site), priority, size)].open.append(
            seconds
        )
    split = frame.question.split
    by_priority, by_size = (split in (Split.BOTH, each) for each in (Split.PRIORITY, Split.SIZE))

    def asked(kind: WaitGroup) -> WaitGroup:
        return WaitGroup(
            *kind[:2], kind.priority if by_priority else None, kind.size if by_size else None
        )

    breakdowns = {name: _rows(found, coarser) for name, coarser in BREAKDOWNS.items()}
    totals = _rows(found, lambda kind: WaitGroup(kind.scheduler))
    return Report(frame, _rows(found, asked), totals, breakdowns)


def _add_ended(frame: Frame, found: defaultdict[WaitGroup, _Waits]) -> None:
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
            own = found[
                WaitGroup(scheduler, frame.question.group_of(site), priority, Size(has_gpus, size))
            ]
            (own.started if has_started else own.withdrawn).extend(lengths)


def _open(frame: Frame) -> Iterator[tuple[str, Site, int | None, Size, int]]:
    """At the end of the period, or at the last poll if that is earlier."""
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
    place = "cluster_queue", "namespace", "local_queue"
    for scheduler, priority, resources, steps, *names in waiting.values_list(
        "scheduler", "priority", as_text("resources"), "timeline", *place
    ):
        if (since := passages(steps).waits_since) and second_of(since) < frame.end:
            site = whereabouts(scheduler).site(*names)
            yield scheduler, site, priority, size_of(resources), max(0, end - second_of(since))


def _rows(
    found: dict[WaitGroup, _Waits], coarser: Callable[[WaitGroup], WaitGroup]
) -> list[WaitRow]:
    joined: defaultdict[WaitGroup, _Waits] = defaultdict(_Waits)
    for kind, waits in found.items():
        own = joined[coarser(kind)]
        own.started += waits.started
        own.withdrawn += waits.withdrawn
        own.open += waits.open
    return [_row(kind, joined[kind]) for kind in sorted(joined, key=_order)]


def _order(kind: WaitGroup) -> tuple[object, ...]:
    return kind.scheduler, not kind.group, kind.group, -(kind.priority or 0), kind.size or ()


def _row(kind: WaitGroup, waits: _Waits) -> WaitRow:
    """An open wait counts for as long as it has lasted."""
    every = sorted([*waits.started, *waits.withdrawn, *waits.open])
    ranks = len(every) // 2, ceil(len(every) * 9 / 10) - 1, len(every) - 1
    first_open = bisect_left(every, min(waits.open)) if waits.open else len(every)
    return WaitRow(
        *kind,
        len(waits.started),
        len(waits.withdrawn),
        len(waits.open),
        median(every),
        every[ranks[1]],
        every[-1],
        max(waits.open, default=None),
        (first_open <= ranks[0], first_open <= ranks[1], bool(waits.open)),
    )
