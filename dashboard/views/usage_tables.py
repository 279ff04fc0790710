"""Lays out the usage report as tables, with a bar for each row."""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from django.utils.safestring import SafeString

from dashboard.domain.quantity import is_gpu
from dashboard.queries.reports.base import Report
from dashboard.queries.reports.run_links import RunLinks
from dashboard.queries.reports.usage import UsageTables
from dashboard.queries.reports.usage_rows import UsageRow
from dashboard.views.usage_cells import UsageColumn, cells, known_columns, lacking_fields

# These are the parts of a bar, by their style, from work done back to quota merely reserved.
_BAR_PARTS = {
    "own": "Pods running",
    "not-busy": "GPUs not busy",
    "unread": "Pods unknown",
    "podless": "No pods running",
    "unadmitted": "Not yet admitted",
}


class UsageLine(NamedTuple):
    row: UsageRow
    link: str | None  # It leads to the row's runs.
    bar: SafeString
    cells: SafeString


class UsageTable(NamedTuple):
    columns: list[UsageColumn]
    lines: list[UsageLine]
    total: UsageLine
    legend: dict[str, str]
    flavor: str  # This ends its title.
    hints: set[str]  # The fields that it lacks, and that no earlier table has explained.
    csv_link: str  # Only the table with all GPUs of one resource has this link.


_TableRows = tuple[UsageRow, list[UsageRow]]  # The first is the total.


def usage_tables(
    usage: UsageTables, report: Report[UsageRow], links: RunLinks, csv_link: Callable[[str], str]
) -> list[UsageTable]:
    """Return a table for each flavor and resource. GPUs also get one for all flavors together."""
    by_resource = _by_resource(report)
    on_several = {name for (_, name), parts in by_resource.items() if is_gpu(name) and parts[1:]}
    added_up = _by_resource(usage.report(True, on_several)) if on_several else {}
    tables: list[UsageTable] = []
    explained: set[str] = set()
    for (scheduler, resource), parts in by_resource.items():
        first = added_up[scheduler, resource] if is_gpu(resource) and parts[1:] else []
        for index, (total, rows) in enumerate(first + parts):
            columns = known_columns([*rows, total] if rows[1:] else rows)
            hints = lacking_fields(total) - {column.field for column in columns} - explained
            explained |= hints
            ticks = _quota_ticks(rows)
            scale = max(*ticks, *(row.sums.used for row in rows)) or 1
            lines = [
                _line(row, links, columns, _bar(row, tick, scale))
                for row, tick in zip(rows, ticks, strict=True)
            ]
            total_line = _line(total, links, columns, SafeString(), "totals")
            link = csv_link(resource) if is_gpu(resource) and not index else ""
            flavor = _flavor_title(total, has_others=bool(parts[1:]))
            legend = _legend(rows, has_ticks=any(ticks))
            tables.append(UsageTable(columns, lines, total_line, legend, flavor, hints, link))
    return tables


def _flavor_title(total: UsageRow, *, has_others: bool) -> str:
    if total.flavor:
        return f"on {total.flavor}"
    if total.lacks_flavor:  # Over all clusters, Volcano's runs are among these.
        return "with no known flavor"
    return "with no flavor" if has_others else ""


def _by_resource(report: Report[UsageRow]) -> dict[tuple[str, str], list[_TableRows]]:
    """Return, for each scheduler and resource, the rows of each flavor."""

    def table_of(row: UsageRow) -> tuple[str, str, str | None]:
        return row.scheduler, row.resource, row.flavor

    rows = {table: list(its_rows) for table, its_rows in groupby(report.rows, table_of)}
    found: dict[tuple[str, str], list[_TableRows]] = {}
    for total in report.totals:
        found.setdefault(table_of(total)[:2], []).append((total, rows[table_of(total)]))
    return found


def _line(
    row: UsageRow,
    links: RunLinks,
    columns: list[UsageColumn],
    bar: SafeString,
    table: str = "results",
) -> UsageLine:
    link = links.to(row, table) if row.hours != 0 else None
    return UsageLine(row, link, bar, cells(row, columns))


def _bar_parts(row: UsageRow) -> dict[str, int]:
    """Split what the row held by how far it got on the way to work."""
    sums = row.sums
    # A GPU that is measured has a running pod, even if that is known from nothing else.
    measured = min(sums.measured, sums.running + sums.running_unknown)
    not_busy = measured - measured * sums.busy // (sums.measured or 1)
    running = max(sums.running, measured) - not_busy
    unknown = sums.running + sums.running_unknown - not_busy - running
    unadmitted = sums.used - sums.admitted - sums.admitted_unknown
    without_pods = sums.used - unadmitted - sums.running - sums.running_unknown
    sizes = running, not_busy, unknown, without_pods, unadmitted
    # A few seconds of starting up would otherwise put a sliver on every bar.
    parts = zip(_BAR_PARTS, sizes, strict=True)
    return {style: size for style, size in parts if size * 200 > sums.used}


def _quota_ticks(rows: list[UsageRow]) -> list[int]:
    """Return the quota that each row's bar marks, or 0 where its use cannot be set against one."""
    groups = [row for row in rows if row.group]
    if groups and not any(row.sums.quota for row in groups):
        # All quota is then in the row without a group, and would dwarf every bar.
        return [0] * len(rows)
    return [0 if row.used_other_queues and row.sums.used else row.sums.quota for row in rows]


def _bar(row: UsageRow, tick: int, scale: int) -> SafeString:
    """Draw what was held, with a line under its borrowed part and a tick at the quota."""

    def length(size: int) -> str:
        return f"{100 * size / scale:.1f}%"

    sums, parts = row.sums, _bar_parts(row).items()
    marks = [f'<i class="{style}" style="width:{length(size)}"></i>' for style, size in parts]
    if sums.borrowed:
        left = length(max(0, sums.used - sums.borrowed))
        marks.append(f'<u style="left:{left};width:{length(sums.borrowed)}"></u>')
    if tick:
        marks.append(f'<b style="left:{length(tick)}"></b>')
    return SafeString(f'<span class="bar" aria-hidden="true">{"".join(marks)}</span>')


def _legend(rows: list[UsageRow], *, has_ticks: bool) -> dict[str, str]:
    """Return the title of each style that these rows' bars have."""
    styles = {style for row in rows for style in _bar_parts(row)}
    legend = {style: title for style, title in _BAR_PARTS.items() if style in styles}
    if any(row.sums.borrowed for row in rows):
        legend["underline"] = "Borrowed"
    if has_ticks:
        legend["tick"] = "Quota"
    return legend
