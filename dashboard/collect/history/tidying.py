"""Folds each hour that has ended, and then forgets what is past retention.

It writes in short transactions and under a lease of its own, so no poll waits for it."""

import time
from calendar import monthrange
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain
from math import inf

from django.conf import settings
from django.db import transaction

from dashboard.collect.history.folding import fold
from dashboard.collect.history.retention import Rows, details_before, hours_before
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.domain.history.clock import DAY, HOUR, round_down, second_of
from dashboard.models import Cluster, Queue, Retention
from dashboard.models.editions import changing_data_version
from dashboard.models.history_records import clock_of, snapshots_within

_ROWS_AT_ONCE = 500
_MOST_SNAPSHOTS = 50_000  # More in a day are folded hour by hour.
_LONGEST_REST = 0.1  # A writer that waits for SQLite looks again at least this often.


def tidy(cluster: Cluster, seconds: float = inf) -> bool:
    """Tells whether all is done. It is not if time ran out, or if another process is at it."""
    marks = Retention.of(cluster)
    if not cluster.polled_at or not _is_due(cluster, marks, cluster.polled_at):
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
            steps = _steps(cluster, cluster.polled_at, lease)
            return all(time.monotonic() < give_up for _ in steps)
    except LeaseLost:
        return False
    finally:
        lease.release()


def _is_due(cluster: Cluster, marks: Retention, polled_at: datetime) -> bool:
    detail_from, hours_from = _horizons(cluster, polled_at)
    return (
        marks.folded_until < round_down(second_of(polled_at), HOUR)
        or marks.detail_from < detail_from
        or marks.hours_from < hours_from
        or not marks.is_swept
    )


def _horizons(cluster: Cluster, polled_at: datetime) -> tuple[int, int]:
    """A dump or poll that is dated in the future must not wipe the history before it."""
    last = min(polled_at, cluster.earliest_now())
    year, month = divmod(last.year * 12 + last.month - 1 - settings.HOURLY_MONTHS, 12)
    months_ago = last.replace(year, month + 1, min(last.day, monthrange(year, month + 1)[1]))
    detail_from = max(0, round_down(second_of(last), HOUR) - settings.DETAIL_DAYS * DAY)
    return detail_from, max(0, round_down(min(detail_from, second_of(months_ago)), DAY))


def _steps(cluster: Cluster, polled_at: datetime, lease: Lease) -> Iterator[None]:
    marks = Retention.of(cluster)
    horizons = _horizons(cluster, polled_at)
    detail_from, hours_from = map(max, horizons, (marks.detail_from, marks.hours_from))
    end = round_down(second_of(polled_at), HOUR)
    for span in _unfolded(cluster, max(marks.folded_until, hours_from), end):
        lease.keep()
        fold(cluster, *span, lease)
        lease.renew(folded_until=span[1])
        yield
    # Readers stop using the rows before the first of them goes.
    lease.renew(
        folded_until=max(end, marks.folded_until),
        detail_from=detail_from,
        hours_from=hours_from,
        is_swept=False,
    )
    for rows in chain(details_before(cluster, detail_from), hours_before(cluster, hours_from)):
        lease.keep()
        yield from _delete(rows, lease)
    lease.renew(is_swept=True)


def _unfolded(cluster: Cluster, start: int, end: int) -> Iterator[tuple[int, int]]:
    clock = clock_of(cluster, start, end, with_lone_polls=True)
    queues = Queue.objects.filter(cluster=cluster)
    for first, last in clock.days(start, end):
        is_heavy = snapshots_within(queues, first, last)[_MOST_SNAPSHOTS:].exists()
        step = HOUR if is_heavy else last - first
        yield from ((each, each + step) for each in range(first, last, step))


def _delete(rows: Rows, lease: Lease) -> Iterator[None]:
    while batch := list(rows.values_list("pk", flat=True)[:_ROWS_AT_ONCE]):
        lease.keep()
        began = time.monotonic()
        with transaction.atomic():
            lease.renew()
            rows.filter(pk__in=batch).only("pk").delete()
        time.sleep(min(_LONGEST_REST, time.monotonic() - began))
        yield
