"""Reports the waits that ended in a period, and those that were still open at its end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dashboard.domain.history.runs import SizeClass
from dashboard.queries.reports.base import Report, ReportPeriod, Split


class WaitGroup(NamedTuple):
    scheduler: str
    group: str = ""
    priority: int | None = None
    size: SizeClass | None = None


BREAKDOWNS: dict[str, Callable[[WaitGroup], WaitGroup]] = {
    "by_priority": lambda key: WaitGroup(key.scheduler, priority=key.priority),
    "by_size": lambda key: WaitGroup(key.scheduler, size=key.size),
}


class WaitRow(NamedTuple):
    scheduler: str
    group: str
    priority: int | None
    size: SizeClass | None
    started: int
    withdrawn: int
    still_waiting: int
    unmeasured: int  # These started too, but when they began or ended is not well known.
    median: float | None = None  # The times are None if no wait was measured.
    p90: int | None = None
    longest: int | None = None
    longest_still_waiting: int | None = None
    # These say whether open waits can raise the median, the p90 and the longest.
    may_grow: tuple[bool, bool, bool] = (False, False, False)

    @property
    def is_partial(self) -> bool:
        return bool(self.unmeasured)


def wait_report(periods: Sequence[ReportPeriod]) -> Report[WaitRow]:
    # numpy takes a tenth of a second to load, which only a report should have to wait for.
    from dashboard.queries.reports.run_waits import WaitLengths

    split, waits = periods[0].question.split, WaitLengths(periods)

    def asked(key: WaitGroup) -> WaitGroup:
        priority = key.priority if split in (Split.BOTH, Split.PRIORITY) else None
        size = key.size if split in (Split.BOTH, Split.SIZE) else None
        return WaitGroup(key.scheduler, key.group, priority, size)

    def rows(coarser: Callable[[WaitGroup], WaitGroup]) -> list[WaitRow]:
        return sorted(waits.rows(coarser), key=_sort_key)

    breakdowns = {name: rows(merge) for name, merge in BREAKDOWNS.items()}
    return Report(periods, rows(asked), rows(lambda key: WaitGroup(key.scheduler)), breakdowns)


def _sort_key(row: WaitRow) -> tuple[object, ...]:
    return row.scheduler, not row.group, row.group, -(row.priority or 0), row.size or ()
