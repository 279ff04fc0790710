"""Defines the rows of the main table with their targets, and collects their measurements."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from benchmarks.scale import report
from benchmarks.scale.report import kilobytes, megabytes, milliseconds, ratio, seconds

_count = "{:,.0f}".format


class Row(Enum):
    FLOOR = "Floor: raw pages of 500, no gzip, thrown away", seconds
    KUBECTL = "`kubectl get workloads -A -o json`", seconds
    SYNC = "First sync", seconds
    SYNC_TO_FLOOR = "First sync over the floor", ratio, "at most 1.5 x"
    KUBECTL_TO_SYNC = "kubectl over the first sync", ratio, "at least 5 x"
    FROM_ETCD = "Objects that floor and sync got from etcd, not the cache", _count
    PEAK = "The poller's peak memory", megabytes, "250 MB"
    QUIET = "A poll with no change, CPU", milliseconds, "80 ms"
    HEARTBEATS = "A poll with only heartbeats of nodes, CPU", milliseconds
    ONE_POD = "A poll with one pod's change, CPU", milliseconds
    ONE_POD_QUEUES = "Cluster queues that it reassesses", _count, "not all"
    PODS = "A poll with many pods' changes, CPU", milliseconds
    CORDON = "A poll with one node cordoned, CPU", milliseconds
    BUSY = "A poll with workloads' changes, CPU", milliseconds, "300 ms for 500"
    RELIST = "The hourly list of all kinds", seconds
    RELIST_PEAK = "The poller's peak memory after all these", megabytes, "250 MB"
    CAPACITY = "The capacity page, 95th percentile", milliseconds, "150 ms"
    CAPACITY_COLD = "The same, first after a change", milliseconds, "150 ms"
    PAGE = "Slowest other page, 95th percentile", milliseconds, "100 ms"
    PAGE_SIZE = "Largest page", kilobytes, "200 KB"
    REFRESH = "Slowest refresh with no change, 95th percentile", milliseconds, "10 ms"
    REFRESH_SIZE = "Largest body of such a refresh, bytes", _count, "0"
    CROWD_ERRORS = "Open browsers under churn: errors", _count, "0"
    CROWD = "Their refreshes, 95th percentile", milliseconds, "300 ms"
    CROWD_UNCHANGED = "Their share of 304s", "{:.0%}".format
    LOAD = "`load` of a JSON dump", seconds, "30 s"
    LOAD_PEAK = "Its peak memory over the file's size", ratio, "3 x"

    def __init__(self, title: str, format_value: Callable[[float], str], target: str = "") -> None:
        self.title, self.format_value, self.target = title, format_value, target


_GROWTH = {
    Row.SYNC: ("first sync", "11 x"),
    Row.PAGE: ("slowest page", "2 x"),
    Row.QUIET: ("poll with no change", "2 x"),
}


class Column(NamedTuple):
    workloads: int
    engine: str

    def __str__(self) -> str:
        return f"{self.workloads:,}, {self.engine}"


class Measurement(NamedTuple):
    value: float
    note: str = ""


class Results:
    def __init__(self) -> None:
        self._measurements: dict[Column, dict[Row, Measurement]] = {}
        self._pages: dict[Column, dict[str, float]] = {}

    def add(self, column: Column, row: Row, value: float, note: str = "") -> None:
        self._measurements.setdefault(column, {})[row] = Measurement(value, note)
        report.say(f"- {column.engine}. {row.title}: {self._cell(column, row)}")

    def add_pages(self, column: Column, times: dict[str, float]) -> None:
        self._pages[column] = times

    def print_table(self) -> None:
        if not self._measurements:
            return
        columns = list(self._measurements)
        report.heading("Summary, by workloads and database")
        report.table_head("", "Target at 50,000", *map(str, columns))
        for row in Row:
            if any(cells := [self._cell(column, row) for column in columns]):
                report.table_row(row.title, row.target, *cells)
        least = min(column.workloads for column in columns)
        pairs = [(column._replace(workloads=least), column) for column in columns]
        for row, (name, target) in _GROWTH.items():
            if any(cells := [self._growth(*pair, row) for pair in pairs]):
                report.table_row(f"Growth from {least:,}: {name}", target, *cells)
        if any(cells := [self._most_page_growth(*pair) for pair in pairs]):
            report.table_row(f"Growth from {least:,}: the page that grows most", "2 x", *cells)

    def _cell(self, column: Column, row: Row) -> str:
        if not (measurement := self._measurements[column].get(row)):
            return ""
        return row.format_value(measurement.value) + (
            f" ({measurement.note})" if measurement.note else ""
        )

    def _growth(self, small: Column, large: Column, row: Row) -> str:
        before, after = (self._measurements.get(column, {}).get(row) for column in (small, large))
        return ratio(after.value / before.value) if before and after and small != large else ""

    def _most_page_growth(self, small: Column, large: Column) -> str:
        before, after = (self._pages.get(column, {}) for column in (small, large))
        growth = [(after[name] / before[name], name) for name in before.keys() & after.keys()]
        return f"{ratio(max(growth)[0])} ({max(growth)[1]})" if growth and small != large else ""
