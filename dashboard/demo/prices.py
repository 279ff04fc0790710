"""Gives the simulated clusters made-up prices, one of which has changed during their history."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from dashboard.demo.objects import GPU
from dashboard.demo.submitters import ADMIN
from dashboard.models import Cluster, Price
from dashboard.models.prices import ANY_FLAVOR


class _DemoPrice(NamedTuple):
    flavor: str
    resource: str
    amount: str
    days_ago: int = 90


_CORES_AND_MEMORY = _DemoPrice(ANY_FLAVOR, "cpu", "0.03"), _DemoPrice(ANY_FLAVOR, "memory", "0.004")
_PRICES = {
    "kueue": (
        *_CORES_AND_MEMORY,
        _DemoPrice("spot", "cpu", "0.01"),
        _DemoPrice("spot", "memory", "0.0015"),
        _DemoPrice("blackwell", GPU, "6.50"),
        _DemoPrice("h100", GPU, "3.90"),
        _DemoPrice("h100", GPU, "3.40", days_ago=7),
        _DemoPrice("a100", GPU, "2.10"),
        _DemoPrice("l40s", GPU, "1.40"),
        _DemoPrice("l4", GPU, "0.70"),
        _DemoPrice("t4", GPU, "0.35"),
    ),
    "volcano": (
        *_CORES_AND_MEMORY,
        _DemoPrice(ANY_FLAVOR, GPU, "2.10"),
        _DemoPrice(ANY_FLAVOR, GPU, "1.90", days_ago=7),
    ),
}
_ENTERED_AHEAD = timedelta(days=5)


def store_prices(cluster: Cluster, scheduler: str, today: datetime) -> None:
    """Store the prices as entered long ago, so that a visitor cannot take them back."""
    midnight = today.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    # All clusters have one currency, and one that was loaded beside the demo may have chosen it.
    currency = Price.objects.values_list("currency", flat=True).first() or "USD"
    Price.objects.bulk_create(
        Price(
            cluster=cluster,
            flavor=price.flavor,
            resource=price.resource,
            amount=Decimal(price.amount),
            currency=currency,
            starts_at=midnight - timedelta(days=price.days_ago),
            time_zone="UTC",
            entered_at=midnight - timedelta(days=price.days_ago) - _ENTERED_AHEAD,
            entered_by=ADMIN,
        )
        for price in _PRICES[scheduler]
    )
