"""Rounds amounts as Kueue does."""

from decimal import ROUND_CEILING, Decimal
from functools import lru_cache

from dashboard.domain.quantity import MAX_QUANTITY, ZERO, parse_quantity
from dashboard.schedulers.wire import Quantity


def smallest_unit(resource: str) -> Decimal:
    """Kueue counts cpu in thousandths, and everything else in whole units."""
    return Decimal("0.001") if resource == "cpu" else Decimal(1)


@lru_cache(maxsize=4096)
def rounded(resource: str, amount: Decimal) -> Decimal:
    """Return an amount as Kueue counts it: rounded up to the smallest unit, and never negative."""
    return max(ZERO, min(amount, MAX_QUANTITY)).quantize(smallest_unit(resource), ROUND_CEILING)


def parse_rounded(resource: str, quantity: Quantity) -> Decimal:
    return rounded(resource, parse_quantity(quantity))
