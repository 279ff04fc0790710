"""Sums up each hour that has ended, and then deletes the details that are past retention.

It writes in short transactions and under a lease of its own, so no poll waits for it. Each write
replaces those hours, and readers stop at `folded_until`, so a fold that is cut short is redone."""

import time
from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from itertools import chain, pairwise
from math import inf
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard import models
from dashboard.collect.bulk import batched, upsert
from dashboard.collect.history.dimensions import dimension_ids
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.domain.history import series
from dashboard.domain.history.series import DAY, HOUR, MICRO, from_epoch, round_down, to_epoch
from dashboard.domain.history.usage import UsageScope, UsageSums
from dashboard.domain.queues import Level
from dashboard.kube.kinds import RESOURCE_QUOTA
from dashboard.models import Cluster, Installation, Queue, Retention, history, history_records
from dashboard.models.capacity import capacity_readings, capacity_subject
from dashboard.models.data_versions import changing_data_version
from dashboard.models.history_records import last_before, observed_clock, read_changes
from dashboard.models.planning import refresh_statistics
from dashboard.models.runs import TEMPLATE_PERIOD
from dashboard.models.spans import ended_by, in_force_during
from dashboard.models.usage_records import UsageRecords
from dashboard.models.worker_links import WorkerLinkKey, read_worker_links

Series = dict[str, series.SeriesSummary]
_Subject = tuple[str, Series]
_Usage = dict[UsageScope, history.Quarters]
Rows = QuerySet[Any]

_MAX_AHEAD = timedelta(days=2)
_ROWS_PER_FOLD = 50
_ROWS_PER_DELETE = 500
_MAX_SNAPSHOTS = 50_000  # More in a day are folded hour by hour.
_LONGEST_REST = 0.1  # A writer that waits for SQLite looks again at least this often.


def _fold(records: UsageRecords, start: int, end: int, lease: Lease) -> None:
    """Store the sums for charts and reports between two whole hours of one day, as Unix times."""
    cluster = records.cluster
    was_observed = observed_clock(cluster, start, end, with_lone_polls=True).spans
    for installation in records.installations:
        hourly_series = _hourly_series(installation, start, end) if was_observed else ()
        for batch in batched(hourly_series, _ROWS_PER_FOLD):
            rows = _chart_days(cluster, dict(batch), start)
            with transaction.atomic():
                lease.renew()
                upsert(models.ChartDay, rows, unique=("cluster_id", "subject", "day"))
        usage = _usage_by_quarter(records, installation, start, end, lease)
        for scopes in batched(usage.items(), _ROWS_PER_FOLD):
            rows = _usage_days(installation, dict(scopes), start)
            with transaction.atomic():
                lease.renew()
                upsert(models.UsageDay, rows, unique=("dimension_id", "day"))


def _hourly_series(installation: Installation, start: int, end: int) -> Iterator[_Subject]:
    """Yield the chart subject of each queue, flavor and capacity row, with its hourly sums."""
    clock = observed_clock(installation.cluster, start, end, with_lone_polls=True)
    edges = range(start, end + 1, HOUR)
    by_queue: defaultdict[int, list[series.StatsChange]] = defaultdict(list)
    non_local, flavor_users = [], defaultdict[str, set[int]](set)
    for change in read_changes(Queue.objects.filter(**installation.columns), start, end):
        by_queue[change.queue].append(change)
        if change.level != Level.LOCAL_QUEUE:
            non_local.append(change)
            for usage in change.stats.usage if change.stats else ():
                if usage.flavor:
                    flavor_users[usage.flavor].add(change.queue)
    for queue, changes in by_queue.items():
        if any(change.stats for change in changes):
            readings = series.queue_readings(changes)
            yield history.queue_subject(queue), series.summarise(readings, edges, clock)
    for flavor, users in flavor_users.items():
        of_users = (change for change in non_local if change.queue in users)
        hours = series.summarise(series.flavor_readings(of_users, flavor), edges, clock)
        yield history.flavor_subject(installation.adapter.name, flavor), hours
    revisions = models.CapacityRevision.objects.filter(**installation.columns)
    in_force = revisions.filter(
        in_force_during(installation.cluster.pk, start * MICRO, end * MICRO)
    )
    for name in sorted(in_force.values_list("name", flat=True).distinct()):
        hours = series.summarise(
            capacity_readings(in_force.filter(name=name), start, end), edges, clock
        )
        yield capacity_subject(installation.adapter.name, name), hours


def _chart_days(cluster: Cluster, new: Mapping[str, Series], start: int) -> list[dict[str, Any]]:
    """Return the day's rows, with the stored hours before `start` and the new ones after it."""
    day = round_down(start, DAY)
    rows = models.ChartDay.objects.filter(cluster=cluster, day=day, subject__in=new)
    stored = dict(rows.values_list("subject", "hours"))
    days, unknown = [], {series.EXISTS: series.unknown_summary(history.HOURS)}
    for subject, new_hours in new.items():
        old = history.unpack_hours(stored[subject]) if subject in stored else None
        hours = _append_hours(old or unknown, new_hours, (start - day) // HOUR)
        key = {"cluster_id": cluster.pk, "subject": subject, "day": day}
        days.append(key | {"hours": history.pack_hours(hours)})
    return days


def _append_hours(old: Series, new: Series, kept: int) -> Series:
    """Join each series: its first `kept` hours from `old`, then `new`, then None to midnight."""
    joined = {}
    for name in sorted({*old, *new}):
        pairs = zip(series.get_summary(old, name), series.get_summary(new, name), strict=True)
        joined[name] = series.SeriesSummary._make(
            [*earlier[:kept], *later, *[None] * (history.HOURS - kept - len(later))]
            for earlier, later in pairs
        )
    return joined


def _usage_by_quarter(
    records: UsageRecords, installation: Installation, start: int, end: int, lease: Lease
) -> _Usage:
    """Sum usage between two Unix times of a day, by scope, flavor, resource and quarter hour."""
    edges = range(start, end + 1, series.QUARTER_HOUR)
    quarters = records.usage(installation, edges)
    # A fold that is done again must also replace the sums of scopes that now have none.
    stored = models.UsageDay.objects.filter(
        dimension__in=models.UsageDimension.objects.filter(**installation.columns).values("pk"),
        day=round_down(start, DAY),
    )
    by_scope: defaultdict[UsageScope, history.Quarters] = defaultdict(dict)
    by_scope.update((scope, {}) for scope in stored.values_list("dimension__scope", flat=True))
    for (second, _), usage in zip(pairwise(edges), quarters, strict=True):
        lease.keep()
        for (scope, flavor_resource), sums in usage.items():
            if flavor_resource not in by_scope[scope]:
                by_scope[scope][flavor_resource] = _no_quarters()
            for column, amount in zip(by_scope[scope][flavor_resource], sums, strict=True):
                column[second % DAY // series.QUARTER_HOUR] = amount
    return by_scope


def _usage_days(installation: Installation, new: _Usage, start: int) -> list[dict[str, Any]]:
    """Return the day's rows, with the stored quarters before `start` and the new ones after it."""
    day, kept = round_down(start, DAY), start % DAY // series.QUARTER_HOUR
    dimensions = dimension_ids(installation, new)
    rows = models.UsageDay.objects.filter(dimension__in=dimensions.values(), day=day)
    stored = dict(rows.values_list("dimension", "quarters"))
    days = []
    for scope, quarters in new.items():
        dimension = dimensions[scope]
        old = history.unpack_quarters(stored[dimension]) if dimension in stored else {}
        for flavor_resource, old_columns in old.items():
            columns = quarters.setdefault(flavor_resource, _no_quarters())
            for column, earlier in zip(columns, old_columns, strict=False):  # It may have fewer.
                column[:kept] = earlier[:kept]  # Keep the quarters of an hour before `start`.
        for columns in quarters.values():
            while columns and not any(columns[-1]):
                columns.pop()
        totals = [(*key, list(map(sum, columns))) for key, columns in quarters.items()]
        packed = history.pack_quarters(quarters)
        days.append({"dimension_id": dimension, "day": day, "totals": totals, "quarters": packed})
    return days


def _no_quarters() -> list[list[int]]:
    return [[0] * history.QUARTERS for _ in UsageSums._fields]


def _details_before(cluster: Cluster, second: int) -> Iterator[Rows]:
    """Select snapshots, revisions and workloads that were over before the Unix time `second`."""
    time = from_epoch(second)
    in_force = last_before(Queue.objects.filter(cluster=cluster), Q(at__lt=time))
    kept = models.QueueSnapshot.objects.filter(pk__in=in_force)
    for queue, at in list(kept.values_list("queue", "at")):
        yield models.QueueSnapshot.objects.filter(queue=queue, at__lt=at)
    for model in models.WorkloadRevision, models.PendingQueueRevision, models.CapacityRevision:
        yield from map(model.objects.filter, ended_by(cluster.pk, second * MICRO))
    # A ResourceQuota's use changes with every pod, so its revisions last as long as a workload's.
    of_quotas = models.ObjectRevision.objects.filter(kind=RESOURCE_QUOTA.name)
    yield from map(of_quotas.filter, ended_by(cluster.pk, second * MICRO))
    yield models.GpuChartDay.objects.filter(workload__cluster=cluster, day__lte=second - DAY)
    yield models.Workload.objects.filter(cluster=cluster, deleted_at__lt=time)


def _hours_before(cluster: Cluster, second: int) -> Iterator[Rows]:
    """Select the daily sums and other long-lived rows from before the Unix time `second`."""
    dimensions = models.UsageDimension.objects.filter(cluster=cluster).values("pk")
    yield models.ChartDay.objects.filter(cluster=cluster, day__lte=second - DAY)
    yield models.UsageDay.objects.filter(dimension__in=dimensions, day__lte=second - DAY)
    yield models.GpuUsageDay.objects.filter(dimension__in=dimensions, day__lte=second - DAY)
    yield from map(models.Run.objects.filter, ended_by(cluster.pk, second * MICRO - 1))
    templates = models.RunTemplate.objects.filter(cluster=cluster)
    # A poll takes only new templates, and these are in few runs: those that lasted long.
    if (old := templates.filter(period__lt=second // TEMPLATE_PERIOD - 1)).exists():
        yield old.exclude(pk__in=models.Run.objects.filter(template__in=old).values("template"))
    yield models.QueueChange.objects.filter(cluster=cluster, at__lt=from_epoch(second))
    yield models.Gap.objects.filter(cluster=cluster, end__lt=from_epoch(second))
    for model in models.QueueRevision, models.ObjectRevision:
        yield from map(model.objects.filter, ended_by(cluster.pk, second * MICRO))


def tidy(cluster: Cluster, seconds: float = inf) -> bool:
    """Sum up ended hours, and delete expired history. Return False if cut short or locked out."""
    retention = Retention.of(cluster)
    if not cluster.polled_at or not _is_due(cluster, retention, cluster.polled_at):
        return True
    if not cluster.is_dump and cluster.is_dated_in_future:
        return True  # The next poll may move its history to the present first.
    Retention.objects.get_or_create(cluster=cluster)
    lease = Lease(Retention.objects.filter(cluster=cluster))
    if not lease.acquire(timedelta()):
        return False
    give_up = time.monotonic() + seconds
    try:
        with changing_data_version(cluster):
            steps = _tidy_in_steps(cluster, cluster.polled_at, lease)
            return all(time.monotonic() < give_up for _ in steps)
    except LeaseLost:
        return False
    finally:
        lease.release()


def _is_due(cluster: Cluster, retention: Retention, polled_at: datetime) -> bool:
    detail_from, hours_from = _retention_limits(cluster, polled_at)
    return (
        retention.folded_until < _last_whole_hour(cluster, polled_at)
        or retention.detail_from < detail_from
        or retention.hours_from < hours_from
        or not retention.is_swept
    )


def _last_whole_hour(cluster: Cluster, polled_at: datetime) -> int:
    """Return the Unix time up to which to fold. A dump may be dated years ahead by mistake."""
    return round_down(to_epoch(min(polled_at, cluster.earliest_now() + _MAX_AHEAD)), HOUR)


def _retention_limits(cluster: Cluster, polled_at: datetime) -> tuple[int, int]:
    """Return the Unix times from which details and hourly sums are to be kept.

    A dump or poll that is dated in the future must not wipe the history before it."""
    last = min(polled_at, cluster.earliest_now())
    year, month = divmod(last.year * 12 + last.month - 1 - settings.HOURLY_MONTHS, 12)
    months_ago = last.replace(year, month + 1, min(last.day, monthrange(year, month + 1)[1]))
    detail_from = max(0, round_down(to_epoch(last), HOUR) - settings.DETAIL_DAYS * DAY)
    return detail_from, max(0, round_down(min(detail_from, to_epoch(months_ago)), DAY))


def _tidy_in_steps(cluster: Cluster, polled_at: datetime, lease: Lease) -> Iterator[None]:
    """Sum up ended hours, then delete expired rows. Yield wherever the caller may break off."""
    retention = Retention.of(cluster)
    horizons = _retention_limits(cluster, polled_at)
    detail_from, hours_from = map(max, horizons, (retention.detail_from, retention.hours_from))
    end = _last_whole_hour(cluster, polled_at)
    _keep_worker_links(cluster, lease)
    records = UsageRecords(cluster)
    for first, last in _spans_to_fold(records, max(retention.folded_until, hours_from), end):
        lease.keep()
        # Which flavors suited the work that waited then does not depend on later edits.
        _fold(UsageRecords(cluster, last), first, last, lease)
        lease.renew(folded_until=last)
        yield
    # Readers stop using the rows before the first of them goes.
    limits = {"detail_from": detail_from, "hours_from": hours_from}
    lease.renew(folded_until=max(end, retention.folded_until), is_swept=False, **limits)
    # Only the settings decide what is deleted, even where a migration has moved those two times.
    detail_limit, hours_limit = horizons
    for rows in chain(_details_before(cluster, detail_limit), _hours_before(cluster, hours_limit)):
        lease.keep()
        yield from _delete_in_batches(rows, lease)
    lease.renew(is_swept=True)
    refresh_statistics()  # Watches add rows for weeks without a full list, which also does this.


def _keep_worker_links(cluster: Cluster, lease: Lease) -> None:
    """Store which managers and workers the cluster's workloads have shown it to be linked to."""
    links = read_worker_links(list(Cluster.objects.all()))
    rows = [
        link._asdict() | {"jobs": jobs}
        for link, jobs in sorted(links.items())
        if cluster.pk in (link.manager_id, link.worker_id)
    ]
    if rows:
        with transaction.atomic():
            lease.renew()
            upsert(models.WorkerLink, rows, unique=WorkerLinkKey._fields)


def _spans_to_fold(records: UsageRecords, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each day with quota, or of each hour if it has many snapshots."""
    known_from, _ = records.quota_span(start, end)
    queues = Queue.objects.filter(cluster=records.cluster)
    for first, last in series.ObservedTime([(known_from, end)]).days(start, end):
        is_heavy = history_records.snapshots_within(queues, first, last)[_MAX_SNAPSHOTS:].exists()
        step = HOUR if is_heavy else last - first
        yield from ((second, second + step) for second in range(first, last, step))


def _delete_in_batches(rows: Rows, lease: Lease) -> Iterator[None]:
    """Delete the rows, and rest after each batch so that other writers get their turn."""
    while batch := list(rows.values_list("pk", flat=True)[:_ROWS_PER_DELETE]):
        lease.keep()
        began = time.monotonic()
        with transaction.atomic():
            lease.renew()
            rows.filter(pk__in=batch).only("pk").delete()
        time.sleep(min(_LONGEST_REST, time.monotonic() - began))
        yield
