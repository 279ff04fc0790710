"""Defines the tables of each flavor's capacity, now and in the past."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from django.db import models

from dashboard.domain.capacity import CapacityRecord
from dashboard.domain.history.series import EXISTS, MICRO, Reading, from_epoch, series_name
from dashboard.models.clusters import ClusterObject, unique_in_scheduler
from dashboard.models.fields import record_field
from dashboard.models.spans import FOREVER, TimeSpanModel


class CapacityFacts(ClusterObject):
    """Has the columns that a capacity row shares with its revisions. Its name is its `row_name`."""

    flavor = models.TextField()  # It is empty under a scheduler that has no flavors.
    resource = models.TextField()
    record = record_field(CapacityRecord)

    class Meta:
        abstract = True

    @staticmethod
    def row_name(flavor: str, resource: str) -> str:
        return f"{flavor}:{resource}"


class Capacity(CapacityFacts):
    """Holds the quota of one flavor and resource beside what the nodes have. Polls compute it."""

    shares_nodes_with: list[str]  # This is not stored. `queries.capacity` sets it.
    # Nor are these, which `queries.gpu_use.busy` sets.
    busy: Decimal | None = None
    measured: Decimal | None = None

    class Meta:
        verbose_name_plural = "capacities"
        constraints = (unique_in_scheduler("one_capacity_per_name", "name"),)


class CapacityRevision(CapacityFacts, TimeSpanModel):
    class Meta:
        indexes = (
            models.Index(fields=("cell", "name", "until", "since"), name="capacity_by_time"),
            models.Index(fields=("cluster", "name", "until"), name="revisions_of_capacity"),
        )

    @property
    def at(self) -> datetime:
        return from_epoch(0) + timedelta(microseconds=self.since)

    @property
    def ended_at(self) -> datetime | None:
        return None if self.until == FOREVER else from_epoch(0) + timedelta(microseconds=self.until)


Revisions = models.QuerySet[CapacityRevision]


def capacity_subject(scheduler: str, name: str) -> str:
    """Return the `ChartDay.subject` of a row's hourly sums."""
    return f"capacity {scheduler}/{name}"


def revisions_between(revisions: Revisions, start: int, end: int) -> Revisions:
    """Select the revisions that were in force at some time between two Unix times."""
    return revisions.filter(until__gt=start * MICRO, since__lt=end * MICRO)


def capacity_readings(
    revisions: Revisions, start: int, end: int
) -> Iterator[tuple[int, Reading | None]]:
    """Yield the figures of one row's revisions, each with the second from which it holds."""
    rows = revisions_between(revisions, start, end).order_by("until", "pk")
    ended_at = None
    for since, until, name, record in rows.values_list("since", "until", "name", "record"):
        if ended_at is not None and ended_at < since:
            yield ended_at // MICRO, None
        figures = {series_name(figure, name): value for figure, value in record.figures.items()}
        yield max(start, since // MICRO), {EXISTS: 0, **figures}
        ended_at = until
    if ended_at is not None and ended_at < end * MICRO:
        yield ended_at // MICRO, None
