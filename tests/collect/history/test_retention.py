"""Folding and forgetting."""

from datetime import timedelta
from itertools import count

import pytest
from django.utils import timezone

from dashboard.collect.history import retention
from dashboard.collect.lease import Lease
from dashboard.models import (
    ChartDay,
    Cluster,
    QueueSnapshot,
    Retention,
    Run,
    UsageDay,
    Workload,
    WorkloadRevision,
)
from tests.support import builders as b
from tests.support.dumps import load, minute, rows, stamp
from tests.support.history import LONG_AFTER, job, report, tidied

pytestmark = pytest.mark.also_on_postgresql

QUEUE = "cluster-queues/prod/kueue/a"
BASE = [b.flavor(), b.cluster_queue("a", b.quota(8)), b.local_queue("ours", "main", "a")]


@pytest.fixture
def two_hours(db, settings):
    """It holds 2 cpu, but 8 from minute 15 to 30. The second hour is half observed."""
    settings.STALE_SECONDS = 1800
    steady = job("steady", 2, admitted=0)
    for at in (0, 15, 30, 60, 90):
        burst = [job("burst", 6, admitted=15)] if at == 15 else []
        load(*BASE, steady, *burst, at=minute(at))
    return steady


def answers(client):
    hours = rows(client, f"{QUEUE}/hours", to=stamp(120), page_size=[])
    return hours, [report(client, name, minute(0), minute(120)) for name in ("usage", "outcomes")]


def test_an_hour_keeps_its_mean_weighted_by_time_and_its_peak(viewer, two_hours):
    load(*BASE, two_hours, at=minute(0) + LONG_AFTER)
    before = answers(viewer)

    tidied()

    hours, _ = answers(viewer)
    assert [(hour["at"], hour["quotas"][0]["allocated"]) for hour in hours] == [
        (stamp(0), {"mean": 3.5, "peak": 8}),
        (stamp(60), {"mean": 2, "peak": 2}),
    ]
    assert [hour["observed_seconds"] for hour in hours] == [3600, 1800]
    assert answers(viewer) == before


def test_details_go_but_not_what_still_holds(viewer, two_hours):
    late = minute(0) + LONG_AFTER
    load(*BASE, two_hours, at=late)

    tidied()

    assert [row["name"] for row in rows(viewer, "workloads")] == ["job-steady"]
    assert (
        QueueSnapshot.objects.filter(queue__name="a").count(),
        WorkloadRevision.objects.count(),
    ) == (
        1,
        0,
    )
    (then,) = rows(viewer, "cluster-queues", at=(late - timedelta(days=29)).isoformat())
    assert then["quotas"][0]["allocated"] == 2


def test_it_counts_back_from_the_last_poll_and_not_from_now(viewer, two_hours):
    tidied()

    assert timezone.now() - minute(0) > LONG_AFTER
    assert len(rows(viewer, "workloads", at=stamp(20))) == 2


def test_each_part_has_its_setting(viewer, two_hours, settings):
    settings.DETAIL_DAYS, settings.HOURLY_MONTHS = 2, 1
    load(*BASE, at=minute(0) + timedelta(days=3))
    tidied()
    first = Workload.objects.count(), report(viewer, "usage", minute(0), minute(120))
    load(*BASE, at=minute(0) + timedelta(days=33))
    tidied()

    second = report(viewer, "usage", minute(0), minute(120))

    assert (first[0], first[1]["totals"][0]["hours"]) == (1, 4.5)
    assert (second["totals"], second["observed"]) == ([], 0)
    assert "past retention" in second["periods"][0]["notes"][0]
    first_day = {"day__lte": minute(0).timestamp()}
    assert [model.objects.filter(**first_day).count() for model in (UsageDay, ChartDay)] == [0, 0]
    assert [run.outcome for run in Run.objects.all()] == []


def test_a_dump_dated_in_the_future_wipes_nothing(db):
    now = timezone.now()
    load(*BASE, job("gone"), at=now - timedelta(minutes=1))
    load(*BASE, at=now)
    load(*BASE, at=now + timedelta(days=3650))

    tidied()

    assert Workload.objects.exists()


class Crash(BaseException):
    pass


def test_it_can_be_cut_short_at_any_write_and_run_again(viewer, two_hours, monkeypatch):
    load(*BASE, two_hours, at=minute(0) + LONG_AFTER)
    before, renew = answers(viewer), Lease.renew
    monkeypatch.setattr(retention, "_ROWS_PER_FOLD", 1)

    for crashes in count():
        writes = count()

        def crashing(lease, writes=writes, allowed=crashes, **columns):
            if next(writes) == allowed:
                raise Crash
            renew(lease, **columns)

        monkeypatch.setattr(Lease, "renew", crashing)
        try:
            tidied()
            break
        except Crash:
            assert answers(viewer) == before, crashes

    assert crashes > 4
    assert answers(viewer) == before
    assert not WorkloadRevision.objects.exists()


def test_a_second_run_writes_nothing(two_hours, django_assert_num_queries):
    tidied()
    cluster = Cluster.objects.get()

    with django_assert_num_queries(1):
        assert retention.tidy(cluster)


def test_it_stops_when_its_time_is_up_and_leaves_another_run_alone(two_hours):
    cluster = Cluster.objects.get()

    assert not retention.tidy(cluster, seconds=0)
    assert Lease(Retention.objects.all()).acquire(timedelta())
    assert not retention.tidy(cluster)
    assert Lease(Cluster.objects.all()).acquire(timedelta())  # A poll's is another.
