from datetime import timedelta

from django.db import connection, models

from dashboard.management.importing import converter_for


def test_a_duration_is_microseconds_in_sqlite_and_an_interval_in_postgresql(monkeypatch):
    """PostgreSQL would take the bare number for seconds, with no error."""
    monkeypatch.setattr(connection, "vendor", "postgresql")

    assert converter_for(models.DurationField())(1_500_000) == timedelta(seconds=1.5)
