"""Chooses the quota that a page shows, and builds its capacity bar."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from dashboard.domain.capacity import NodeLimit
from dashboard.domain.history.series import flavor_resource_id
from dashboard.domain.quantity import ZERO, format_amount, format_number
from dashboard.domain.stats import QuotaRow, ResourceUsage
from dashboard.models import Queue
from dashboard.queries.routes import capacity_url

# The nominal quota is at the same place in every bar that it fits, so rows are easy to compare.
_NOMINAL_AT = Decimal("0.7")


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
    node_limit: NodeLimit | None = None
    capacity_url: str = ""


def with_node_limit(bar: CapacityBar, queue: Queue) -> CapacityBar:
    """Add to a queue's bar that the nodes have less than it shows, if they have."""
    limit = queue.node_limits.get(bar.row.flavor_resource)
    if not (limit and limit.brief):
        return bar
    link = capacity_url(queue.cluster.name, bar.row.flavor)
    return replace(bar, node_limit=limit, capacity_url=link)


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
