"""Folds whole hours of details into the rows of their day.

Each write replaces those hours, and readers look no further than `folded_until`. So a fold that
is cut short can simply be done again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from django.db import transaction

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.history.places import places_of
from dashboard.collect.lease import Lease
from dashboard.domain.history.clock import DAY, HOUR, QUARTER, round_down
from dashboard.domain.history.series import (
    EXISTS,
    SeriesSummary,
    StatsChange,
    flavor_readings,
    pick,
    queue_readings,
    summarise,
    unknown,
)
from dashboard.domain.history.usage import Site, Sums
from dashboard.domain.queues import Level
from dashboard.models import ChartDay, Cluster, Installation, Queue, UsageDay, days
from dashboard.models.history_records import clock_of, installations_ever, read_changes, read_use

_ROWS_AT_ONCE = 50

Series = dict[str, SeriesSummary]


def fold(cluster: Cluster, start: int, end: int, lease: Lease) -> None:
    """Both are whole hours of one day."""
    for installation in installations_ever(cluster):
        for batch in batched(_series(installation, start, end), _ROWS_AT_ONCE):
            rows = _chart_days(cluster, dict(batch), start)
            with transaction.atomic():
                lease.renew()
                upsert(ChartDay, rows, unique=("cluster_id", "subject", "day"))
        for sites in batched(_use(installation, start, end, lease).items(), _ROWS_AT_ONCE):
            rows = _usage_days(installation, dict(sites), start)
            with transaction.atomic():
                lease.renew()
                upsert(UsageDay, rows, unique=("place_id", "day"))


def _series(installation: Installation, start: int, end: int) -> Iterator[tuple[str, Series]]:
    clock = clock_of(installation.cluster, start, end, with_lone_polls=True)
    edges = range(start, end + 1, HOUR)
    by_queue: defaultdict[int, list[StatsChange]] = defaultdict(list)
    shared, flavors = [], defaultdict[str, set[int]](set)
    for change in read_changes(Queue.objects.filter(**installation.columns), start, end):
        by_queue[change.queue].append(change)
        if change.level != Level.LOCAL_QUEUE:
            shared.append(change)
            for usage in change.stats.usage if change.stats else ():
                if usage.flavor:
                    flavors[usage.flavor].add(change.queue)
    for queue, changes in by_queue.items():
        if any(each.stats for each in changes):
            yield days.queue_subject(queue), summarise(queue_readings(changes), edges, clock)
    for flavor, users in flavors.items():
        readings = flavor_readings((each for each in shared if each.queue in users), flavor)
        yield (
            days.flavor_subject(installation.adapter.name, flavor),
            summarise(readings, edges, clock),
        )


def _chart_days(cluster: Cluster, new: Mapping[str, Series], start: int) -> list[dict[str, Any]]:
    day = round_down(start, DAY)
    rows = ChartDay.objects.filter(cluster=cluster, day=day, subject__in=new)
    stored = dict(rows.values_list("subject", "hours"))
    found = []
    for subject, series in new.items():
        old = days.unpack_hours(stored[subject]) if subject in stored else None
        hours = _joined(old or {EXISTS: unknown(days.HOURS)}, series, (start - day) // HOUR)
        own = {"cluster_id": cluster.pk, "subject": subject, "day": day}
        found.append(own | {"hours": days.pack_hours(hours)})
    return found


def _joined(old: Series, new: Series, kept: int) -> Series:
    return {
        name: SeriesSummary._make(
            [*earlier[:kept], *later, *[None] * (days.HOURS - kept - len(later))]
            for earlier, later in zip(pick(old, name), pick(new, name), strict=True)
        )
        for name in sorted({*old, *new})
    }


def _use(
    installation: Installation, start: int, end: int, lease: Lease
) -> dict[Site, days.Quarters]:
    edges = range(start, end + 1, QUARTER)
    books = read_use(installation, edges, clock_of(installation.cluster, start, end))
    found: defaultdict[Site, days.Quarters] = defaultdict(dict)
    for (second, _), book in zip(pairwise(edges), books, strict=True):
        lease.keep()
        for (site, flavor_resource), sums in book.items():
            if flavor_resource not in found[site]:
                found[site][flavor_resource] = _no_quarters()
            for column, amount in zip(found[site][flavor_resource], sums, strict=True):
                column[second % DAY // QUARTER] = amount
    return found


def _usage_days(
    installation: Installation, new: Mapping[Site, days.Quarters], start: int
) -> list[dict[str, Any]]:
    day, kept = round_down(start, DAY), start % DAY // QUARTER
    places = places_of(installation, new)
    rows = UsageDay.objects.filter(place__in=places.values(), day=day)
    stored = dict(rows.values_list("place", "quarters"))
    found = []
    for site, quarters in new.items():
        place = places[site]
        for flavor_resource, old in (
            days.unpack_quarters(stored[place]) if place in stored else {}
        ).items():
            for column, earlier in zip(
                quarters.setdefault(flavor_resource, _no_quarters()), old, strict=True
            ):
                column[:kept] = earlier[:kept]
        totals = [
            (*flavor_resource, _sums(columns)) for flavor_resource, columns in quarters.items()
        ]
        packed = days.pack_quarters(quarters)
        found.append({"place_id": place, "day": day, "totals": totals, "quarters": packed})
    return found


def _no_quarters() -> list[list[int]]:
    return [[0] * days.QUARTERS for _ in Sums._fields]


def _sums(columns: Iterable[list[int]]) -> list[int]:
    return list(map(sum, columns))
