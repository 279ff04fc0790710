"""A queue's quota table, with the columns that its scheduler has."""

from decimal import Decimal
from typing import NamedTuple

from django.utils.safestring import SafeString

from dashboard.domain.figures import QuotaRow
from dashboard.domain.queues import Level
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.addresses import address
from dashboard.schedulers.words import Term
from dashboard.views.bars import Bar, bar_of
from dashboard.views.tags.numbers import amount

_LIMITS = ("borrowing_limit", "lending_limit", "capability")
_OF_A_LOCAL_QUEUE = ("allocated", "available", "maximum", "demand")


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
