"""Formats the figures of the usage report, each with the marks of what is unknown about it.

A report can have thousands of cells, which templates would take too long to render."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

from django.utils.html import escape
from django.utils.safestring import SafeString

from dashboard.domain.gpu_use import is_measurable
from dashboard.queries.reports.costs import CostRow
from dashboard.queries.reports.usage_rows import UsageRow
from dashboard.views.tags import UNKNOWN, amount, hours, percent

# Below this share of the step before it, a step on the way from quota to work is highlighted.
_LOW_SHARE = Decimal("0.75")
_NEARLY_ALL = Decimal("0.995")
# What was held and what it cost say this in words. The other figures have only room for the sign.
_AT_LEAST = '<span class="mark">at least</span> '
_AT_LEAST_SIGN = '<abbr title="At least">≥</abbr>'
_ABOUT = '<abbr title="Estimated">≈</abbr>'


class UsageColumn(NamedTuple):
    title: str
    explanation: str
    field: str  # A table has the column only if some row knows this field.
    render: Callable[[UsageRow], str]


def _marked(
    figure: str, is_partial: object, is_estimated: object = False, bound: str = _AT_LEAST_SIGN
) -> str:
    if figure == UNKNOWN:
        return figure
    has_bound = is_partial and not (is_estimated and bound == _AT_LEAST_SIGN)  # One sign is enough.
    return f"{bound if has_bound else ''}{_ABOUT if is_estimated else ''}{figure}"


def _hours(row: UsageRow, value: Decimal | None, is_partial: object) -> str:
    return _marked(hours(value, row.resource), is_partial, row.is_estimated)


def _below(text: str, *, is_warning: bool = False) -> str:
    return f' <small class="lacking">{text}</small>' if is_warning else f" <small>{text}</small>"


def _percent(share: Decimal) -> str:
    return escape(percent(share)) if share else "0%"


def _held(row: UsageRow) -> str:
    held = _marked(
        hours(row.hours, row.resource), row.sums.use_unknown, row.is_estimated, _AT_LEAST
    )
    figure = f"<strong>{held}</strong>"
    if not row.borrowed_hours:
        return figure
    return figure + _below(f"{_hours(row, row.borrowed_hours, row.is_partial)} borrowed")


def _part_of_held(row: UsageRow, value: Decimal | None, unknown: int) -> str:
    figure = _hours(row, value, row.sums.use_unknown or unknown)
    if value is None or not row.hours or value >= row.hours * _NEARLY_ALL:
        return figure
    share, unknown_share = value / row.hours, Decimal(unknown) / row.sums.used
    text = f"{_marked(_percent(share), unknown)} of held"
    return figure + _below(text, is_warning=share + unknown_share < _LOW_SHARE)


def _admitted(row: UsageRow) -> str:
    return _part_of_held(row, row.admitted_hours, row.sums.admitted_unknown)


def _running(row: UsageRow) -> str:
    return _part_of_held(row, row.running_hours, row.sums.running_unknown)


def _busy(row: UsageRow) -> str:
    busy, measured = row.busy_hours, row.measured_hours
    if busy is None or not measured:
        return hours(None if row.hours != 0 else row.hours, row.resource)
    is_partial = row.hours is None or measured < row.hours * _NEARLY_ALL
    figure = _marked(hours(busy, row.resource), is_partial)
    whole = "measured" if is_partial else "held"
    text = f"{_percent(busy / measured)} of {whole}"
    return figure + _below(text, is_warning=busy / measured < _LOW_SHARE / 2)


def _quota(row: UsageRow) -> str:
    if not row.has_quota:
        return UNKNOWN if row.lacks_flavor else '<span class="unknown">shared</span>'
    figure = _marked(hours(row.quota_hours, row.resource), row.sums.quota_unknown)
    carried = row.carried_quota_hours
    return figure + (_below(f"{hours(carried, row.resource)}&nbsp;carried") if carried else "")


def _of_quota(row: UsageRow) -> str:
    if (share := row.of_quota) is None:
        if row.has_quota and row.used_other_queues and row.group:
            title = "It also used a queue whose quota is shared"
            return f'<span class="unknown" title="{title}">shared</span>'
        return UNKNOWN if row.has_quota and None in (row.hours, row.quota_hours) else ""
    sums = row.sums
    figure = _marked(_percent(share), sums.use_unknown, row.is_estimated)
    without_pods = Decimal(sums.used - sums.running - sums.running_unknown)
    if sums.used and 1 - without_pods / sums.used < _LOW_SHARE:
        return figure + _below(
            f"{_percent(without_pods / sums.used)} of it ran no pods", is_warning=True
        )
    return figure + (_below("while it was known") if sums.quota_unknown else "")


def _idle(row: UsageRow) -> str:
    if not row.has_quota:
        return ""
    # Use that is unknown would lessen it.
    is_vague = row.sums.use_unknown or row.is_estimated
    figure = _marked(hours(row.idle_hours, row.resource), row.sums.quota_unknown, is_vague)
    return f'<span class="waits">{figure}</span>' if row.idle_hours else figure


def _peak(row: UsageRow, peak: Decimal | None, p95: Decimal | None, is_partial: bool) -> str:
    figure = _marked(amount(peak, row.resource), is_partial, row.is_estimated and peak)
    if not peak:
        return figure
    return figure + _below(f"p95&nbsp;{_marked(amount(p95, row.resource), is_partial)}")


def _peak_use(row: UsageRow) -> str:
    return _peak(row, row.peak, row.p95, row.is_peak_partial)


def _peak_demand(row: UsageRow) -> str:
    return _peak(row, row.peak_demand, row.p95_demand, is_partial=False)


def cost_figure(row: UsageRow | CostRow) -> SafeString:
    """Format a cost, whose currency is in its column's title."""
    if row.cost is None:
        return UNKNOWN
    number = "&lt;0.01" if 0 < row.cost < Decimal("0.005") else f"{row.cost:,.2f}"
    figure = _marked(number, row.is_cost_partial, row.is_estimated, _AT_LEAST)
    return SafeString(figure)


def _cost(row: UsageRow) -> str:
    if not row.unpriced_hours:
        return cost_figure(row)
    return cost_figure(row) + _below(f"{hours(row.unpriced_hours, row.resource)} with no price")


_COLUMNS = (
    UsageColumn("Held", "Quota that workloads held", "", _held),
    UsageColumn("Admitted", "The part of Held after admission", "admitted_hours", _admitted),
    UsageColumn("Pods running", "The part of Held in which pods ran", "running_hours", _running),
    UsageColumn("Busy", "The time for which GPUs computed", "busy_hours", _busy),
    UsageColumn(
        "Quota", "Nominal quota. Where no poll saw it, it is carried from the nearest", "", _quota
    ),
    UsageColumn("Of quota", "Held, divided by Quota", "of_quota", _of_quota),
    UsageColumn(
        "Idle while others waited",
        "Quota that nobody used, not even a borrower, while another queue had work waiting for "
        "this flavor and resource",
        "idle_hours",
        _idle,
    ),
    UsageColumn(
        "Peak use", "The most that was held at once, and the 95th percentile", "peak", _peak_use
    ),
    UsageColumn(
        "Peak demand",
        "The most that pending workloads requested at once, and the 95th percentile",
        "peak_demand",
        _peak_demand,
    ),
    UsageColumn("Cost", "Held, times the price of its time", "cost", _cost),
)


def known_columns(rows: Sequence[UsageRow]) -> list[UsageColumn]:
    """Return the columns that some row knows. A row that held nothing proves nothing of use."""
    with_use = [row for row in rows if row.hours != 0]

    def is_known(field: str) -> bool:
        judges = with_use if field in ("running_hours", "busy_hours", "cost") else rows
        return any(getattr(row, field) is not None for row in judges)

    cost_title = escape(f"Cost in {rows[0].currency}")
    return [
        column._replace(title=cost_title) if column.field == "cost" else column
        for column in _COLUMNS
        if not column.field or is_known(column.field)
    ]


def lacking_fields(row: UsageRow) -> set[str]:
    """Return the fields that a source which is not set up would give to this total."""
    fields = {"running_hours", "cost", *(["busy_hours"] if is_measurable(row.resource) else [])}
    return {field for field in fields if row.hours and getattr(row, field) is None}


def cells(row: UsageRow, columns: Sequence[UsageColumn]) -> SafeString:
    """Return the row's cells. They hold only numbers and our own words, except where escaped."""
    rendered = ((column.title, column.render(row)) for column in columns)
    return SafeString(
        "".join(
            f'<td class="number" data-label="{title}">{content}</td>' for title, content in rendered
        )
    )
