"""One poll by a wrong clock does no lasting harm."""

import re
from datetime import UTC, datetime, timedelta
from itertools import groupby
from unittest import mock

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from dashboard.background.ticks import tidy_all
from dashboard.collect.history.tidying import tidy
from dashboard.database import clock
from dashboard.domain.history.clock import micros
from dashboard.models import Cluster, Gap, Retention, Snapshot
from dashboard.models.spans import FOREVER
from tests.support import builders as b
from tests.support.acting import act, changes, in_hours, tick, trail
from tests.support.clocks import clock_off_by
from tests.support.dumps import queue, rows
from tests.support.history import report
from tests.support.two_teams import RESEARCH

pytestmark = pytest.mark.also_on_postgresql

_MICROSECONDS = ("since", "until", "at", "unchanged_since")


def is_recent(time):
    return abs(timezone.now() - time) < timedelta(minutes=1)


def future_times():
    """Name every column of ours that has a time over an hour ahead, in any form."""
    limit, found = timezone.now() + timedelta(hours=1), set()
    for model in apps.get_app_config("dashboard").get_models():
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {model._meta.db_table}")
            columns = [column[0] for column in cursor.description]
            cells = [cell for row in cursor.fetchall() for cell in zip(columns, row, strict=True)]
        for column, value in cells:
            if isinstance(value, int):
                is_future = column in _MICROSECONDS and micros(limit) < value < FOREVER
                is_future |= column in ("day", "folded_until") and value > limit.timestamp()
            else:
                texts = re.findall(r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d", str(value))
                times = (datetime.fromisoformat(text).replace(tzinfo=UTC) for text in texts)
                is_future = any(time > limit for time in times)
            if is_future:
                found.add(f"{model.__name__}.{column}")
    return found


def with_every_clock_a_day_fast():
    """Stand in for a release that believed its own clock, and asked no other."""
    tomorrow = mock.patch.object(
        clock, "now", side_effect=lambda: timezone.now() + timedelta(days=1)
    )
    return tomorrow, mock.patch(
        "dashboard.kube.client.parsedate_to_datetime", side_effect=ValueError
    )


def pending_counts():
    history = queue("research").snapshots.order_by("at")
    return [snapshot.figures.counts.pending for snapshot in history]


def test_a_fast_poll_leaves_nothing_in_the_future(fake, admin):
    fake.settle()
    fake.put(b.workload("one"))
    with clock_off_by(days=1):
        tidy(fake.poll())
    fake.put(b.workload("two"))

    cluster = fake.poll()

    assert (is_recent(cluster.polled_at), cluster.is_stale, cluster.warnings) == (True, False, [])
    assert (future_times(), Gap.objects.count()) == (set(), 0)
    assert pending_counts()[-3:] == [2, 3, 4]
    assert len(rows(admin, "workloads", at="now")) == 7


def test_on_postgresql_a_poll_has_the_databases_time_and_on_sqlite_a_warning(fake):
    with clock_off_by(days=1):
        cluster = fake.poll()

    if connection.vendor == "postgresql":
        assert (is_recent(cluster.polled_at), cluster.warnings) == (True, [])
    else:
        assert "1,440 min ahead of the API server's" in cluster.warnings[0]


def test_history_that_is_already_in_the_future_is_moved_to_the_present_in_order(fake, admin):
    fake.settle()
    fast_clock, no_witness = with_every_clock_a_day_fast()
    with fast_clock, no_witness:
        fake.put(b.workload("one"), b.cluster_queue("odd", b.quota("1Gi", b.GPU)))
        fake.settle()
        fake.put(b.workload("two"), b.cluster_queue("odd", b.quota(1)))
        fake.poll()
        fake.store.delete(b.workload("one"))
        fake.store.delete(b.cluster_queue("odd"))
        tidy(fake.poll())
    assert {"Snapshot.at", "Ending.at", "Wait.until", "Retention.folded_until"} < future_times()
    assert Cluster.objects.get().is_stale
    snapshots = Snapshot.objects.count()

    tidy(fake.poll())

    assert (future_times(), Snapshot.objects.count()) == (set(), snapshots)
    assert [count for count, _ in groupby(pending_counts())] == [2, 3, 4, 3]
    names = {row["job"]["name"] for row in rows(admin, "workloads", at="now")}
    assert ("one" in names, "two" in names) == (False, True)
    Cluster.objects.update(polled_at=timezone.now() + timedelta(seconds=1))  # Reports end there.
    assert sum(row["withdrawn"] for row in report(admin, "waits")["results"]) == 1


def test_volcanos_messages_and_steps_are_moved_too(volcano):
    fast_clock, no_witness = with_every_clock_a_day_fast()
    with fast_clock, no_witness:
        volcano.poll()
    assert "Workload.timeline" in future_times()

    volcano.poll()

    assert future_times() == set()


def test_a_slow_poll_moves_no_history(fake):
    fake.poll()
    before = list(Snapshot.objects.order_by("pk").values_list("at", flat=True))
    fake.put(b.workload("one"))

    with clock_off_by(days=-1):
        cluster = fake.poll()

    assert (
        list(Snapshot.objects.order_by("pk").values_list("at", flat=True))[: len(before)] == before
    )
    assert (is_recent(cluster.polled_at), pending_counts()[-2:]) == (True, [2, 3])


def test_a_lease_that_a_fast_clock_has_dated_holds_up_no_poll(fake):
    fake.poll()
    tomorrow = timezone.now() + timedelta(days=1)
    Cluster.objects.update(lease_holder="killed", lease_ends_at=tomorrow, attempted_at=tomorrow)

    assert fake.poll().polls == 2


def test_a_fast_poll_neither_undoes_nor_drops_a_timed_action(fake, admin, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    act(admin, RESEARCH, "pause", until=in_hours(1))
    act(admin, RESEARCH, "maintenance", starts_at=in_hours(2), until=in_hours(3))

    with clock_off_by(days=1):
        tick(fake)
    tick(fake)

    assert trail() == [("pause", "succeeded"), ("maintenance", "scheduled")]
    assert len(changes(fake)) == 1


def test_a_fast_poll_lets_no_history_or_session_expire(fake, admin):
    fake.poll()

    with clock_off_by(days=400):
        fake.poll()
        tidy_all()

    thirty_days_ago = timezone.now() - timedelta(days=30)
    assert Retention.objects.get().detail_from <= thirty_days_ago.timestamp() + 5
    assert admin.get("/").status_code == 200
