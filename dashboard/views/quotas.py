"""Prepares quota for pages, as capacity bars and as a queue's table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.utils.safestring import SafeString

from dashboard.domain.history.series import flavor_resource_id
from dashboard.domain.quantity import ZERO, say_amount, unit_for
from dashboard.domain.queues import Level
from dashboard.domain.stats import QuotaRow, ResourceUsage
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.addresses import address
from dashboard.schedulers.words import Term
from dashboard.views.tags import amount

# Nominal stands at the same place in every bar that has room, so that rows compare at a glance.
_NOMINAL_AT = Decimal("0.7")
_LIMITS = ("borrowing_limit", "lending_limit", "capability")
_OF_A_LOCAL_QUEUE = ("allocated", "available", "maximum", "demand")


@dataclass(frozen=True)
class Bar:
    row: QuotaRow
    scale: Decimal  # The amount that fills it.
    parts: list[tuple[str, str]]  # Each a style and a width in percent.
    tick: str | None
    text: str
    elsewhere: list[str]  # What it holds of the same resource on other flavors.
    notes: list[tuple[str, str]]  # Each a style and words: colour is never the only signal.


def flavor_resource_choices(rows: Iterable[ResourceUsage]) -> dict[str, str]:
    return {flavor_resource_id(row): " · ".join(filter(None, row.flavor_resource)) for row in rows}


def chosen_row(rows: Sequence[QuotaRow], chosen: str) -> QuotaRow | None:
    """The chosen one if there is a choice, else the tightest."""
    if chosen:
        return next((row for row in rows if flavor_resource_id(row) == chosen), None)
    return max(rows, key=_tightness, default=None)


def _tightness(row: QuotaRow) -> tuple[bool, bool, bool, Decimal, Decimal]:
    allocated, nominal = row.allocated or ZERO, row.nominal or ZERO
    cap = row.capability if row.maximum is None else row.maximum
    # With neither a share nor a cap, nothing says that it is running out.
    is_unbounded = row.available is None and cap is None and not nominal
    bound = nominal or cap or ZERO
    free = max(ZERO, bound - allocated) if row.available is None else row.available
    taken = allocated + (row.lent or ZERO)
    holds_up_work = bool(taken or nominal) and (row.demand or ZERO) > free and not is_unbounded
    full = taken / (taken + free) if taken and not is_unbounded else ZERO
    return (
        holds_up_work,
        bool(allocated),
        bool(allocated or nominal),
        full,
        allocated / nominal if nominal else ZERO,
    )


def bar_of(
    row: QuotaRow,
    scale: Decimal | None = None,
    others: Sequence[QuotaRow] = (),
    at_least: Decimal = ZERO,
) -> Bar:
    """With no nominal, its maximum fills the bar. A local queue takes its parent's `scale`."""
    cap = row.maximum if row.nominal is None and scale is None else None
    allocated, borrowed, lent = row.allocated or ZERO, row.borrowed or ZERO, row.lent or ZERO
    over = (
        ZERO
        if row.nominal is None or row.borrowed is None
        else max(ZERO, allocated - borrowed - row.nominal)
    )
    scale = max(
        scale or cap or ZERO, (row.nominal or ZERO) / _NOMINAL_AT, allocated + lent, at_least
    ) or Decimal(1)
    parts = {"own": allocated - borrowed - over, "borrowed": borrowed, "over": over, "lent": lent}
    words = {"borrowed": "borrowed", "over": "over quota", "lent": "lent"}
    return Bar(
        row=row,
        scale=scale,
        parts=[(style, f"{100 * amount / scale:.1f}") for style, amount in parts.items() if amount],
        tick=f"{100 * row.nominal / scale:.1f}" if row.nominal else None,
        text=_text(row, cap),
        elsewhere=[
            f"{_short(each.resource, each.allocated)} on {each.flavor}"
            for each in others
            if each.allocated and each.resource == row.resource and each is not row
        ],
        notes=[
            (style, f"{_short(row.resource, parts[style])} {word}")
            for style, word in words.items()
            if parts[style]
        ],
    )


def _text(row: QuotaRow, cap: Decimal | None) -> str:
    if row.allocated is None:
        return f"Use of {row.resource} unknown"
    if cap:
        return f"{_short(row.resource, row.allocated)} of at most {say_amount(row.resource, cap)}"
    if not row.nominal:
        return say_amount(row.resource, row.allocated)
    return f"{_short(row.resource, row.allocated)} of {say_amount(row.resource, row.nominal)}"


def _short(resource: str, amount: Decimal) -> str:
    unit = unit_for(resource, amount)
    return unit.say(amount) if unit.is_bytes and amount else unit.number(amount)


class Cell(NamedTuple):
    title: str
    text: str
    style: str


class QuotaTableRow(NamedTuple):
    bar: Bar
    flavor_url: str | None
    cells: list[Cell]


class QuotaTable(NamedTuple):
    columns: list[Term]
    lines: list[QuotaTableRow]
    has_flavors: bool
    has_nominal: bool


def quota_table(access: Access, queue: Queue) -> QuotaTable:
    columns = {
        field: term
        for field, term in queue.adapter.words.quota_columns.items()
        if queue.level != Level.LOCAL_QUEUE or field in _OF_A_LOCAL_QUEUE
    }
    names = {row.flavor for row in queue.quotas if row.flavor}
    flavors = access.flavors().filter(**queue.installation.columns, name__in=names)
    urls: dict[str | None, str] = {flavor.name: address(flavor) for flavor in flavors}
    lines = [
        QuotaTableRow(
            bar_of(row),
            urls.get(row.flavor),
            [_cell(row, field, term) for field, term in columns.items()],
        )
        for row in queue.quotas
    ]
    has_nominal = any(row.nominal is not None for row in queue.quotas)
    return QuotaTable(list(columns.values()), lines, bool(names), has_nominal)


def _cell(row: QuotaRow, field: str, term: Term) -> Cell:
    text = (_limit if field in _LIMITS else amount)(getattr(row, field), row.resource)
    is_short = row.demand is not None and row.available is not None and row.demand > row.available
    styles = {"available": "headline", "demand": "waits" if is_short else ""}
    return Cell(term.title, text, styles.get(field, ""))


def _limit(value: Decimal | None, resource: str) -> str:
    if value is None:
        return SafeString('<span class="zero">no limit</span>')
    return amount(value, resource) if value else "0"
