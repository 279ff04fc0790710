"""Reads the prices that a user sees, what can be priced, and which days are closed to changes."""

from collections.abc import Iterable
from datetime import UTC, datetime, time, tzinfo
from enum import StrEnum

from django.db.models import Case, OuterRef, Q, QuerySet, Subquery, Value, When

from dashboard.database import clock
from dashboard.domain.nodes import PODS
from dashboard.domain.quantity import devices_first
from dashboard.models import CapacityRevision, Cluster, Flavor, Price, Queue
from dashboard.models.prices import ANY_FLAVOR, PriceList
from dashboard.queries.access import Access


class PriceState(StrEnum):
    IN_FORCE = "in-force"
    UPCOMING = "upcoming"
    PAST = "past"


def visible_prices(access: Access) -> QuerySet[Price]:
    """Return the prices that the user sees, each with its `ends_at` and its `state`."""
    now = clock.now()
    same_subject = {name: OuterRef(name) for name in ("cluster", "flavor", "resource")}
    later = Price.objects.filter(starts_at__gt=OuterRef("starts_at"), **same_subject)
    state = Case(
        When(starts_at__gt=now, then=Value(PriceState.UPCOMING.value)),
        When(Q(ends_at__lte=now) | Q(amount=None), then=Value(PriceState.PAST.value)),
        default=Value(PriceState.IN_FORCE.value),
    )
    next_start = Subquery(later.order_by("starts_at").values("starts_at")[:1])
    prices: QuerySet[Price] = access.prices().annotate(ends_at=next_start, state=state)
    return prices.order_by("cluster", "flavor", "resource", "starts_at")


def installation_currency() -> str:
    """Return the currency that all prices have, or an empty string if there is no price."""
    return Price.objects.values_list("currency", flat=True).first() or ""


def unpriced(access: Access, cluster: Cluster, prices: PriceList) -> list[tuple[str, str]]:
    """List the flavors and resources that the cluster has now, and that have no price now."""
    now = int(clock.now().timestamp())
    present = set(access.capacity().filter(cluster=cluster).values_list("flavor", "resource"))
    missing = [pair for pair in present if pair[1] != PODS and not prices.in_force(*pair, now)]
    return sorted(missing, key=lambda pair: (devices_first(pair[1]), pair[0]))


def priceable_names(cluster: Cluster) -> tuple[list[str], list[str]]:
    """List the flavors, and the resources, that the cluster has or that its history tells of."""
    pairs: set[tuple[str, str]] = set()
    for model in CapacityRevision, Price:
        rows = model.objects.filter(cluster=cluster)
        pairs.update(rows.values_list("flavor", "resource").distinct())
    # Without its cluster queues or nodes, a cluster has no capacity rows, but it still has usage.
    for stats in Queue.objects.filter(cluster=cluster).values_list("stats", flat=True):
        pairs.update((usage.flavor or ANY_FLAVOR, usage.resource) for usage in stats.usage)
    flavors = {flavor for flavor, _ in pairs} - {ANY_FLAVOR}
    flavors.update(Flavor.objects.filter(cluster=cluster).values_list("name", flat=True))
    return sorted(flavors), sorted({resource for _, resource in pairs}, key=devices_first)


def start_of_day(moment: datetime, zone: tzinfo) -> datetime:
    return datetime.combine(moment.astimezone(zone).date(), time(), zone).astimezone(UTC)


def is_settled(price: Price, now: datetime) -> bool:
    """Tell whether the day on which the price was entered has ended, in its own time zone."""
    return price.entered_at < start_of_day(now, price.zone)


def closed_until(prices: Iterable[Price], now: datetime) -> datetime:
    """Return the last midnight in UTC, which reports use by default, or in a zone of the prices.

    All these zones count, so that choosing another one cannot reopen a day."""
    zones: set[tzinfo] = {UTC, *(price.zone for price in prices)}
    return max(start_of_day(now, zone) for zone in zones)
