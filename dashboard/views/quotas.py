"""Prepares quota for pages, as capacity bars and as a queue's table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.utils.safestring import SafeString

from dashboard.domain.history.series import flavor_resource_id
from dashboard.domain.quantity import ZERO, format_amount, format_number
from dashboard.domain.queues import Level
from dashboard.domain.stats import QuotaRow, ResourceUsage
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.routes import object_url
from dashboard.schedulers.words import Term
from dashboard.views.tags import amount

# The nominal quota is at the same place in every bar that it fits, so rows are easy to compare.
_NOMINAL_AT = Decimal("0.7")
_LIMITS = ("borrowing_limit", "lending_limit", "capability")
_LOCAL_QUEUE_COLUMNS = ("allocated", "available", "maximum", "demand")


@dataclass(frozen=True)
class CapacityBar:
    """A capacity bar, which shows the usage of one flavor and resource against its quota."""

    row: QuotaRow
    scale: Decimal  # The amount that fills the bar.
    parts: list[tuple[str, str]]  # Each is a CSS class and a width in percent.
    tick: str | None  # Where the nominal quota is, in percent.
    text: str
    elsewhere: list[str]  # What the queue holds of the same resource on other flavors.
    # Each is a CSS class and a text, so colour is not the only signal.
    notes: list[tuple[str, str]]


def quota_choices(rows: Iterable[ResourceUsage]) -> dict[str, str]:
    return {flavor_resource_id(row): " · ".join(filter(None, row.flavor_resource)) for row in rows}


def choose_quota_row(rows: Sequence[QuotaRow], chosen: str) -> QuotaRow | None:
    """Return the row with the chosen id or, if none was chosen, the one closest to running out."""
    if chosen:
        return next((row for row in rows if flavor_resource_id(row) == chosen), None)
    return max(rows, key=_tightness, default=None)


def _tightness(row: QuotaRow) -> tuple[bool, bool, bool, Decimal, Decimal]:
    """Rank a row: first by whether it holds up pending workloads, last by how full it is."""
    allocated, nominal = row.allocated or ZERO, row.nominal or ZERO
    cap = row.capability if row.maximum is None else row.maximum
    # With neither a share nor a cap, nothing says that it is running out.
    is_unbounded = row.available is None and cap is None and not nominal
    bound = nominal or cap or ZERO
    free = max(ZERO, bound - allocated) if row.available is None else row.available
    taken = allocated + (row.lent or ZERO)
    holds_up_work = bool(taken or nominal) and (row.demand or ZERO) > free and not is_unbounded
    full = taken / (taken + free) if taken and not is_unbounded else ZERO
    utilization = allocated / nominal if nominal else ZERO
    return holds_up_work, bool(allocated), bool(allocated or nominal), full, utilization


def capacity_bar(
    row: QuotaRow,
    scale: Decimal | None = None,
    others: Sequence[QuotaRow] = (),
    at_least: Decimal = ZERO,
) -> CapacityBar:
    """Build a row's bar. With no nominal quota, the maximum fills it.

    A local queue passes its parent's `scale`. `others` are all the rows of the queue.
    """
    cap = row.maximum if row.nominal is None and scale is None else None
    allocated, borrowed, lent = row.allocated or ZERO, row.borrowed or ZERO, row.lent or ZERO
    over = ZERO
    if row.nominal is not None and row.borrowed is not None:
        over = max(ZERO, allocated - borrowed - row.nominal)
    needed = max((row.nominal or ZERO) / _NOMINAL_AT, allocated + lent, at_least)
    scale = max(scale or cap or ZERO, needed) or Decimal(1)
    parts = {"own": allocated - borrowed - over, "borrowed": borrowed, "over": over, "lent": lent}
    words = {"borrowed": "borrowed", "over": "over quota", "lent": "lent"}
    widths = [(style, f"{100 * part / scale:.1f}") for style, part in parts.items() if part]
    tick = f"{100 * row.nominal / scale:.1f}" if row.nominal else None
    elsewhere = [
        f"{format_number(other.resource, other.allocated)} on {other.flavor}"
        for other in others
        if other.allocated and other.resource == row.resource and other is not row
    ]
    notes = [
        (style, f"{format_number(row.resource, parts[style])} {word}")
        for style, word in words.items()
        if parts[style]
    ]
    return CapacityBar(row, scale, widths, tick, _bar_text(row, cap), elsewhere, notes)


def _bar_text(row: QuotaRow, cap: Decimal | None) -> str:
    if row.allocated is None:
        return f"Use of {row.resource} unknown"
    used = format_number(row.resource, row.allocated)
    if cap:
        return f"{used} of at most {format_amount(row.resource, cap)}"
    if not row.nominal:
        return format_amount(row.resource, row.allocated)
    return f"{used} of {format_amount(row.resource, row.nominal)}"


class QuotaCell(NamedTuple):
    title: str
    text: str
    style: str


class QuotaTableRow(NamedTuple):
    bar: CapacityBar
    flavor_url: str | None
    cells: list[QuotaCell]


class QuotaTable(NamedTuple):
    columns: list[Term]
    rows: list[QuotaTableRow]
    has_flavors: bool
    has_nominal: bool


def quota_table(access: Access, queue: Queue) -> QuotaTable:
    columns = {
        field: term
        for field, term in queue.adapter.words.quota_columns.items()
        if queue.level != Level.LOCAL_QUEUE or field in _LOCAL_QUEUE_COLUMNS
    }
    names = {row.flavor for row in queue.quotas if row.flavor}
    flavors = access.flavors().filter(**queue.installation.columns, name__in=names)
    urls: dict[str | None, str] = {flavor.name: object_url(flavor) for flavor in flavors}
    rows = []
    for row in queue.quotas:
        cells = [_cell(row, field, term) for field, term in columns.items()]
        rows.append(QuotaTableRow(capacity_bar(row), urls.get(row.flavor), cells))
    has_nominal = any(row.nominal is not None for row in queue.quotas)
    return QuotaTable(list(columns.values()), rows, bool(names), has_nominal)


def _cell(row: QuotaRow, field: str, term: Term) -> QuotaCell:
    value = getattr(row, field)
    text = amount(value, row.resource)
    if field in _LIMITS and not value:
        text = SafeString('<span class="zero">no limit</span>') if value is None else "0"
    is_short = row.demand is not None and row.available is not None and row.demand > row.available
    styles = {"available": "headline", "demand": "waits" if is_short else ""}
    return QuotaCell(term.title, text, styles.get(field, ""))
