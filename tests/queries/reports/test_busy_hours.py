"""Checks the usage report's busy and measured GPU-hours against sums done by hand."""

import csv

import pytest

from dashboard.collect.gpu_use.storing import store_gpu_use
from dashboard.models import Cluster, GpuChartDay, GpuUsageDay
from tests.support import builders as b
from tests.support.dumps import load, minute
from tests.support.gpu_samples import gpu_job, gpu_queues, samples, second
from tests.support.history import by_group, report, tidied

DAY = 24 * 60
END = 3 * DAY + 5
HOURS = "hours", "measured_hours", "busy_hours"


def objects(team):
    return [
        *gpu_queues(),
        *(b.namespace("ours", team=team), b.namespace("secret-space")),
        b.local_queue("secret-space", "main", "a"),
        *(gpu_job("train"), gpu_job("unmeasured"), gpu_job("big", namespace="secret-space")),
    ]


@pytest.fixture(autouse=True)
def measured(db):
    """Our job is half busy for 3 days from 09:00, and its namespace changes teams after one."""
    for team, minutes in ("vision", 0), ("speech", DAY), ("speech", END):
        load(*objects(team), at=minute(minutes))
    found = samples("train-bcdfg", 0.5, 0, END)
    found += samples("big-bcdfg", 1, 0, 60, namespace="secret-space")
    store_gpu_use(Cluster.objects.get(), found, second(END))


@pytest.mark.parametrize(
    ("start", "end", "ours", "theirs"),
    [
        (0, 3 * DAY, (144, 72, 36), (72, 1, 1)),
        (570, DAY + 570, (48, 24, 12), (24, None, None)),  # A day in India.
        (6, 66, (2, 1, 0.5), (1, 0.9, 0.9)),
        (END - 60, END, (2, 1, 0.5), (1, None, None)),
    ],
)
def test_rows_and_totals_have_what_was_measured(admin, start, end, ours, theirs):
    answer = report(admin, "usage", minute(start), minute(end), group="namespace")
    rows = by_group(answer, *HOURS)
    assert (rows["ours"], rows["secret-space"]) == (ours, theirs)
    assert answer["totals"][0]["busy_hours"] == ours[2] + (theirs[2] or 0)


@pytest.mark.also_on_postgresql
def test_busy_time_counts_for_the_label_of_its_time(admin):
    rows = by_group(report(admin, "usage", minute(0), minute(3 * DAY), label="team"), *HOURS)
    assert (rows["vision"], rows["speech"]) == ((48, 24, 12), (96, 48, 24))


def test_a_member_gets_only_their_own_also_in_csv(member):
    period = {"from": minute(0).isoformat(), "to": minute(60).isoformat()}
    assert report(member, "usage", minute(0), minute(60))["totals"][0]["busy_hours"] == 0.5
    text = member.get("/api/v1/reports/usage/", period | {"format": "csv"}).getvalue().decode()
    (row,) = csv.DictReader(text.splitlines())
    assert [float(row[name]) for name in HOURS] == [2, 1, 0.5]


def test_charts_go_with_the_detail_and_sums_with_the_reports(settings):
    settings.HOURLY_MONTHS = 2
    for days, expected in (40, (False, True)), (70, (False, False)):
        load(*objects("speech"), at=minute(days * DAY))
        tidied()
        assert (GpuChartDay.objects.exists(), GpuUsageDay.objects.exists()) == expected
