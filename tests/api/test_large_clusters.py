"""Tests the mechanisms that let a request read only a small part of a large cluster."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.models import Queue
from tests.support import builders as b
from tests.support.dumps import load, minute, rows
from tests.support.waiting import holds

pytestmark = pytest.mark.also_on_postgresql


def load_tree():
    """Of 2 + 4 + 6 + 10 = 22 cpu, `keeper` keeps back 7. Beside that, 5 + 1 of 15 are in use."""
    load(
        b.flavor(),
        b.cohort("top", b.quota(2)),
        b.cohort("side", parent="top"),
        b.cluster_queue("own", b.quota(4), cohort="top"),
        b.cluster_queue("lender", b.quota(6), cohort="side"),
        b.cluster_queue("keeper", b.quota(10, lend=3), cohort="side"),
        b.local_queue("ours", "main", "own"),
        holds("a", 5, queue="lender"),
        holds("b", 1, queue="own"),
        holds("c", 2, queue="keeper"),
    )


def test_a_queue_that_is_read_alone_counts_its_unread_neighbours(viewer):
    load_tree()

    def headroom(path, name):
        ((cpu,),) = (row["quotas"] for row in rows(viewer, path, name=name))
        return cpu["available"], cpu["maximum"]

    assert headroom("cluster-queues", "own") == headroom("local-queues", "main") == (9, 15)
    assert headroom("cluster-queues", "keeper") == headroom("cohorts", "top") == (14, 22)


def test_a_poll_marks_the_queues_that_do_not_lend_all(db):
    load_tree()
    assert list(Queue.objects.filter(lends_all=False).values_list("name", flat=True)) == ["keeper"]


def test_statistics_are_gathered_when_the_workloads_have_doubled(
    db, monkeypatch, django_capture_on_commit_callbacks
):
    monkeypatch.setattr("dashboard.models.planning._MANY_ROWS", 100)

    def analyzes(size):
        with (
            CaptureQueriesContext(connection) as queries,
            django_capture_on_commit_callbacks(execute=True),
        ):
            load(*(b.workload(f"w{n}") for n in range(size)), at=minute(size))
        return any(re.match("ANALYZE.* dashboard_workload", query["sql"]) for query in queries)

    assert [analyzes(size) for size in (1, 100, 101, 201)] == [False, True, False, True]


def test_a_broad_search_of_the_cascade_shows_its_first_matches_and_offers_the_rest(viewer):
    load(*(b.cluster_queue(f"cq{n:02}", cohort=f"c{n % 2}") for n in range(70)))

    def shown(query):
        page = viewer.get(f"/?{query}").text
        return len(re.findall(r'<tr class="cluster-queue"', page)), re.findall(r"Show \d+", page)

    assert shown("search=cq") == (30, ["Show 40"])
    assert shown("search=cq&all=0") == (70, [])
    assert shown("search=cq1") == (10, [])
    assert shown("search=c") == (0, [])  # The two cohorts match, and stay shut.
