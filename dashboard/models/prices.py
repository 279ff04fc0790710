"""Defines the table of prices, and finds the price that is in force at a time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from decimal import Context, Decimal
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from django.db import models

from dashboard.domain.quantity import is_in_bytes, unit_for
from dashboard.models.clusters import Cluster
from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel

ANY_FLAVOR = ""

_GIB = 2**30
# A price divided by 2**30 has more digits than the default context keeps.
_EXACT = Context(prec=60)


def priced_unit(resource: str) -> str:
    """Name what a price of this resource is for, such as a GPU-hour."""
    if is_in_bytes(resource):
        return "GiB-hour"
    return f"{unit_for(resource, Decimal(1)).singular or 'unit'}-hour"


class Price(TimeAwareModel):
    """Prices a flavor's resource from a midnight on, until the next row for the same two.

    A row with no amount only ends the price before it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    flavor = models.TextField()  # With `ANY_FLAVOR`, it holds where a flavor has no price.
    resource = models.TextField()
    # It is for one `unit`. SQLite would keep a DecimalField as a float.
    amount: Decimal | None = record_field(Decimal, null=True)
    currency = models.TextField()  # All rows of all clusters have the same.
    starts_at = models.DateTimeField()
    time_zone = models.TextField()  # The zone in which `starts_at` is a midnight.
    entered_at = models.DateTimeField()
    entered_by = models.TextField()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=("cluster", "flavor", "resource", "starts_at"), name="one_price_at_a_time"
            ),
        )

    def __str__(self) -> str:
        return f"{self.amount_text} from {self.start_date} ({self.time_zone})"

    @property
    def subject(self) -> str:
        return f"{self.resource} on {self.flavor or 'any flavor'}"

    @property
    def unit(self) -> str:
        return priced_unit(self.resource)

    @property
    def amount_text(self) -> str:
        if self.amount is None:
            return "no price"
        whole, _, fraction = f"{self.amount.normalize():,f}".partition(".")
        return f"{whole}.{fraction:0<2} {self.currency} per {self.unit}"

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    @property
    def start_date(self) -> date:
        return self.starts_at.astimezone(self.zone).date()

    @property
    def start_second(self) -> int:
        return int(self.starts_at.timestamp())


class PriceSpan(NamedTuple):
    price: Price
    successor: Price | None  # The next row for the same flavor and resource.

    @property
    def ends_at(self) -> datetime | None:
        return self.successor.starts_at if self.successor else None


class PriceList:
    """Holds the prices of one cluster. Its times are Unix seconds."""

    def __init__(self, prices: Iterable[Price]) -> None:
        self._prices = sorted(prices, key=lambda price: price.starts_at)
        self.currency = self._prices[0].currency if self._prices else ""
        self._timelines: defaultdict[tuple[str, str], list[Price]] = defaultdict(list)
        for price in self._prices:
            self._timelines[price.flavor, price.resource].append(price)

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls(Price.objects.filter(cluster=cluster))

    def __bool__(self) -> bool:
        return any(price.amount is not None for price in self._prices)

    def changes(self, start: int, end: int) -> list[int]:
        """List, in order, the times strictly inside the span at which a price begins or ends."""
        seconds = {price.start_second for price in self._prices}
        return sorted(second for second in seconds if start < second < end)

    def in_force(self, flavor: str | None, resource: str, second: int) -> Price | None:
        """Return the flavor's own price at that time, or else the price for any flavor."""
        for candidate in (flavor or ANY_FLAVOR, ANY_FLAVOR):
            timeline = self._timelines.get((candidate, resource), [])
            begun = bisect_right(timeline, second, key=lambda price: price.start_second)
            if begun and timeline[begun - 1].amount is not None:
                return timeline[begun - 1]
        return None

    def rate(self, flavor: str | None, resource: str, second: int) -> Decimal | None:
        """Return what one base unit (a byte, a core, a GPU) costs for an hour, if it is priced."""
        price = self.in_force(flavor, resource, second)
        if price is None or price.amount is None:
            return None
        return _EXACT.divide(price.amount, _GIB) if is_in_bytes(resource) else price.amount

    def depends_on_flavor(self, resource: str, second: int) -> bool:
        """Tell whether some flavor has a price of its own for this resource at that time."""
        flavors = (flavor for flavor, priced in self._timelines if flavor and priced == resource)
        prices = (self.in_force(flavor, resource, second) for flavor in flavors)
        return any(price and price.flavor for price in prices)

    def spans(self) -> Iterator[PriceSpan]:
        for timeline in self._timelines.values():
            yield from map(PriceSpan, timeline, [*timeline[1:], None])
