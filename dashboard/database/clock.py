"""Gives the time that all processes share: PostgreSQL's, or with SQLite the one machine's."""

import time
from datetime import datetime, timedelta

from django.db import connection
from django.utils import timezone

# Clocks that are further apart than this are not merely inexact: one of them is wrong.
MAX_SKEW = timedelta(minutes=1)

_AGREEMENT = timedelta(seconds=2)
_ASK_EVERY_SECONDS = 10

_last_answer: tuple[datetime, float] | None = None  # With the monotonic time when it came.


def now() -> datetime:
    """Return the shared time. That is this machine's own for as long as the two agree."""
    if connection.vendor != "postgresql":
        return timezone.now()
    shared, local = _postgresql_time(), timezone.now()
    return local if abs(local - shared) < _AGREEMENT else shared


def is_confirmed() -> bool:
    """Tell whether two clocks agree on the time: PostgreSQL's and this machine's."""
    return connection.vendor == "postgresql" and abs(timezone.now() - now()) < MAX_SKEW


def _postgresql_time() -> datetime:
    global _last_answer
    answer = _last_answer
    if answer is None or not 0 <= time.monotonic() - answer[1] < _ASK_EVERY_SECONDS:
        connection.close_if_health_check_failed()
        connection.ensure_connection()
        with connection.wrap_database_errors:
            (server_time,) = connection.connection.execute("SELECT clock_timestamp()").fetchone()
        answer = _last_answer = server_time, time.monotonic()
    return answer[0] + timedelta(seconds=time.monotonic() - answer[1])
