"""The statistics that polls gather are of columns that exist."""

import pytest
from django.db import connection

from dashboard.models import planning
from tests.support import builders as b
from tests.support.dumps import load

pytestmark = [pytest.mark.also_on_postgresql, pytest.mark.django_db(transaction=True)]


def test_a_large_list_leaves_the_database_with_statistics(monkeypatch):
    monkeypatch.setattr(planning, "_MANY_ROWS", 5)
    count = "SELECT reltuples FROM pg_class WHERE relname = 'dashboard_workload'"
    if connection.vendor == "sqlite":
        count = "SELECT MAX(CAST(stat AS INT)) FROM sqlite_stat1 WHERE tbl = 'dashboard_workload'"

    load(*(b.workload(f"w{number}") for number in range(40)))

    with connection.cursor() as cursor:
        cursor.execute(count)
        assert cursor.fetchone() == (40,)
        if connection.vendor == "sqlite":  # They would steer the plans of later tests.
            cursor.execute("DELETE FROM sqlite_stat1")
            cursor.execute("ANALYZE sqlite_master")
