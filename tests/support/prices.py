"""Stores prices directly, whatever their dates."""

from datetime import UTC, datetime
from decimal import Decimal

from django.utils import timezone

from dashboard.models import Cluster, Price


def stored_price(resource, amount, start="2026-01-01", flavor="", cluster="prod"):
    """Store a price in USD from a midnight in UTC, as if it had been entered just now."""
    return Price.objects.create(
        cluster=Cluster.objects.get(name=cluster),
        flavor=flavor,
        resource=resource,
        amount=None if amount is None else Decimal(amount),
        currency="USD",
        starts_at=datetime.fromisoformat(start).replace(tzinfo=UTC),
        time_zone="UTC",
        entered_at=timezone.now(),
        entered_by="the-admin",
    )
