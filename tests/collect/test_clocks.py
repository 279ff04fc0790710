"""One poll by a wrong clock does no lasting harm."""

import re
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from itertools import groupby
from unittest import mock

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from dashboard.background.periodic import tidy_all
from dashboard.collect.history.retention import tidy
from dashboard.database import clock
from dashboard.domain.history.series import MICRO, from_epoch, micros
from dashboard.models import ChartDay, Cluster, Gap, QueueSnapshot, Retention, Run, UsageDay
from dashboard.models.spans import FOREVER
from tests.support import builders as b
from tests.support.acting import act, changes, in_hours, pass_hours, tick, trail
from tests.support.clocks import (
    clock_off_by,
    every_clock_off_by,
    server_clock_off_by,
    server_without_clock,
)
from tests.support.dumps import queue, rows
from tests.support.history import report
from tests.support.two_teams import RESEARCH

pytestmark = pytest.mark.also_on_postgresql

_MICROSECONDS = (
    *("since", "until", "unchanged_since"),
    *("waiting_since", "reserved_at", "admitted_at", "ready_at"),
)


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
    return [snapshot.stats.counts.pending for snapshot in history]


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
    assert {
        "QueueSnapshot.at",
        "Run.until",
        "Retention.folded_until",
    } < future_times()
    assert Cluster.objects.get().is_stale
    snapshots = QueueSnapshot.objects.count()

    tidy(fake.poll())

    assert (future_times(), QueueSnapshot.objects.count()) == (set(), snapshots)
    assert [count for count, _ in groupby(pending_counts())] == [2, 3, 4, 3]
    names = {row["job"]["name"] for row in rows(admin, "workloads", at="now")}
    assert ("one" in names, "two" in names) == (False, True)
    Cluster.objects.update(polled_at=timezone.now() + timedelta(seconds=1))  # Reports end there.
    assert sum(row["withdrawn"] for row in report(admin, "waits")["results"]) == 1


def test_a_run_keeps_its_own_times_and_loses_only_those_of_a_fast_clock(fake):
    def job(name, finished_pods):
        made = b.workload(name, admitted_in="research", count=4, requests={"cpu": "4"})
        made["status"]["reclaimablePods"] = [{"name": "main", "count": finished_pods}]
        return made

    fake.put(job("gone", 0), job("shrinking", 0))
    fake.settle()
    fast_clock, no_witness = with_every_clock_a_day_fast()
    with fast_clock, no_witness:
        fake.poll()
        fake.store.delete(job("gone", 0))
        fake.put(job("shrinking", 2))
        fake.poll()

    fake.poll()

    gone, shrinking = (Run.objects.get(job_name=name) for name in ("gone", "shrinking"))
    admitted_at = datetime(2026, 3, 1, 8, 5, tzinfo=UTC)
    assert gone.admitted_at == micros(admitted_at)
    assert is_recent(from_epoch(gone.until // MICRO))
    (change,) = shrinking.size_changes
    assert (change.held, is_recent(admitted_at + timedelta(seconds=change.after))) == ((0.5,), True)


def test_volcanos_messages_and_steps_are_moved_too(volcano):
    fast_clock, no_witness = with_every_clock_a_day_fast()
    with fast_clock, no_witness:
        volcano.poll()
    assert "Workload.timeline" in future_times()

    volcano.poll()

    assert future_times() == set()


def test_a_slow_poll_moves_no_history(fake):
    fake.poll()
    before = list(QueueSnapshot.objects.order_by("pk").values_list("at", flat=True))
    fake.put(b.workload("one"))

    with clock_off_by(days=-1):
        cluster = fake.poll()

    assert (
        list(QueueSnapshot.objects.order_by("pk").values_list("at", flat=True))[: len(before)]
        == before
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


def stored_history():
    return (
        list(QueueSnapshot.objects.order_by("pk").values_list("at", flat=True)),
        list(Gap.objects.order_by("pk").values_list("start", "end")),
        ChartDay.objects.count(),
        UsageDay.objects.count(),
    )


def poll_at(fake, **offset):
    """Poll and tidy at another time by every clock, after a change of the cluster."""
    fake.put(b.workload(f"job-{len(fake.requests)}"))
    with every_clock_off_by(**offset):
        tidy(fake.poll())


@pytest.mark.parametrize("server", [nullcontext, server_without_clock])
@pytest.mark.parametrize("days_slow", [4, 55, 70])
def test_clocks_that_are_slow_together_move_no_history(fake, server, days_slow):
    for days in (-60, -50, -40, -5, -3, 0):
        poll_at(fake, days=days)
    before = stored_history()

    with every_clock_off_by(days=-days_slow), server():
        cluster = fake.poll()
        assert cluster.is_stale
        assert "in the future by Queuedeck's clock" in cluster.warnings[0]
    cluster = fake.poll()

    assert (stored_history(), cluster.is_stale, cluster.warnings) == (before, False, [])


def test_a_slow_clock_takes_nothing_from_a_quiet_cluster_that_was_observed(fake, settings):
    settings.STALE_SECONDS = 1500
    for minutes in range(-120, 1, 20):
        with every_clock_off_by(minutes=minutes):
            fake.poll()

    with every_clock_off_by(minutes=-90):
        cluster = fake.poll()

    assert is_recent(cluster.polled_at)


@pytest.mark.parametrize("server", [nullcontext, server_without_clock])
@pytest.mark.parametrize("fault", ["first poll", "later polls", "column alone"])
def test_a_few_polls_that_no_witness_contradicted_are_moved(fake, admin, server, fault):
    if fault != "first poll":
        poll_at(fake, days=-3)
        fake.poll()
    if fault == "column alone":
        Cluster.objects.update(polled_at=timezone.now() + timedelta(days=1))
    else:
        poll_at(fake, days=1)
    if fault == "later polls":
        poll_at(fake, days=1, minutes=3)

    with server():
        cluster = fake.poll()

    assert (future_times(), cluster.is_stale, cluster.warnings) == (set(), False, [])
    with every_clock_off_by(minutes=30):
        assert cluster.is_stale


@pytest.mark.parametrize("is_moved", [True, False])
def test_a_long_run_ahead_of_the_api_server_is_moved_unless_its_details_have_expired(
    fake, is_moved
):
    for day in (10, 11, 60):
        # Details expire only if the API server agrees that they are old.
        server_day = day - 60 if is_moved else day
        with every_clock_off_by(days=day), server_clock_off_by(days=server_day):
            tidy(fake.poll())
    with every_clock_off_by(days=60), server_clock_off_by(days=0):
        fake.poll()
    before = stored_history()

    cluster = fake.poll()

    assert (is_recent(cluster.polled_at), stored_history() != before) == (is_moved, is_moved)
    assert bool(cluster.warnings) != is_moved


def test_no_poll_takes_the_time_of_a_fast_api_server(fake):
    fake.poll()
    with every_clock_off_by(minutes=-2), server_clock_off_by(days=1):
        cluster = fake.poll()

    assert is_recent(cluster.polled_at)


def test_under_our_slow_clock_a_cluster_has_a_warning_and_is_stale_only_without_polls(fake):
    fake.poll()

    with every_clock_off_by(minutes=-30), server_clock_off_by(minutes=0):
        cluster = fake.poll()
        tidy(cluster)
        assert not cluster.is_stale

    assert ["30 min behind the API server's" in text for text in cluster.warnings] == [True]
    assert Retention.objects.get().folded_until
    with every_clock_off_by(minutes=-10):
        assert cluster.is_stale


@pytest.mark.parametrize("was_slow_before", [False, True])
def test_a_slow_api_server_holds_back_no_undo(fake, admin, settings, was_slow_before):
    settings.ALLOW_ACTIONS = True
    with server_clock_off_by(hours=-8 if was_slow_before else 0):
        fake.poll()
        act(admin, RESEARCH, "pause", until=in_hours(1))
    pass_hours(2)

    with server_clock_off_by(hours=-8):
        tick(fake)

    assert trail() == [("pause", "succeeded"), ("undo", "succeeded")]


def test_a_jump_of_our_clock_is_believed_once_it_is_steady_or_postgresql_agrees(
    fake, admin, settings
):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    act(admin, RESEARCH, "pause", until=in_hours(1))
    is_undone = []

    for minutes in (0, 5, 11):
        with every_clock_off_by(hours=8, minutes=minutes), server_clock_off_by(minutes=minutes):
            tick(fake)
        is_undone.append(("undo", "succeeded") in trail())

    at_once = connection.vendor == "postgresql"
    assert is_undone == [at_once, at_once, True]
