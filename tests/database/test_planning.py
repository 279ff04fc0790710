"""The statistics that polls gather are of columns that exist."""

import pytest
from django.db import connection

from dashboard.collect.history.retention import tidy
from dashboard.models import Cluster, planning
from tests.support import builders as b
from tests.support.dumps import load

pytestmark = [pytest.mark.also_on_postgresql, pytest.mark.django_db(transaction=True)]


def test_a_large_list_leaves_the_database_with_statistics(monkeypatch):
    monkeypatch.setattr(planning, "_MANY_ROWS", 5)

    load(*(b.workload(f"w{number}") for number in range(40)))

    assert_planner_counts(40)


def test_tidying_gathers_statistics_for_workloads_that_no_large_list_has_brought(monkeypatch):
    load(*(b.workload(f"w{number}") for number in range(15)))
    monkeypatch.setattr(planning, "_MANY_ROWS", 5)

    tidy(Cluster.objects.get())

    assert_planner_counts(15)


def assert_planner_counts(workloads):
    count = "SELECT reltuples FROM pg_class WHERE relname = 'dashboard_workload'"
    if connection.vendor == "sqlite":
        count = "SELECT MAX(CAST(stat AS INT)) FROM sqlite_stat1 WHERE tbl = 'dashboard_workload'"
    with connection.cursor() as cursor:
        cursor.execute(count)
        assert cursor.fetchone() == (workloads,)
        if connection.vendor == "sqlite":  # They would steer the plans of later tests.
            cursor.execute("DELETE FROM sqlite_stat1")
            cursor.execute("ANALYZE sqlite_master")
