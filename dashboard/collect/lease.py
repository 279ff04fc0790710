"""Keeps two polls, actions or tidyings of one cluster apart, whichever processes run them."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import wait as wait_for
from datetime import timedelta
from math import inf
from typing import Any, TypeVar

from django.db import connection
from django.db.models import Q, QuerySet

from dashboard.database import clock
from dashboard.kube.threads import in_thread

T = TypeVar("T")

# A lease is short, so that a killed worker holds up nobody for long. A live one keeps renewing it.
LENGTH = timedelta(seconds=20)
RENEW_SECONDS = 5
MAX_IDLE_SECONDS = 120  # Between two statements of a transaction that has locked a lease.
LAST_SECONDS = 2  # For work that is under way when the process is told to end.
_LOOK_SECONDS = 0.5

_ends_at = inf


class LeaseLost(Exception):
    """Another has taken over, or this process is ending, so this holder must write nothing."""


def wind_down() -> None:
    """Have this process take no more leases, and soon lose those that it has."""
    global _ends_at
    _ends_at = min(_ends_at, time.monotonic() + LAST_SECONDS)


def is_free() -> Q:
    """Match a lease that has run out, or that ends so late that a fast clock must have dated it."""
    now = clock.now()
    return Q(lease_ends_at=None) | ~Q(lease_ends_at__range=(now, now + LENGTH + clock.MAX_SKEW))


class Lease:
    """Locks one row, which must have the columns `lease_holder` and `lease_ends_at`."""

    def __init__(self, row: QuerySet[Any]) -> None:
        self._row = row
        self._holder = uuid.uuid4().hex
        self._renewed_at = 0.0

    def acquire(self, wait: timedelta, rest: timedelta | None = None) -> bool:
        """Take the lease, unless it stays held beyond `wait` or a poll began under `rest` ago."""
        give_up = time.monotonic() + wait.total_seconds()
        while _ends_at == inf:  # A process that is shutting down takes no lease.
            now, self._renewed_at = clock.now(), time.monotonic()
            free, columns = self._row.filter(is_free()), {}
            if rest is not None:
                free = free.exclude(attempted_at__gt=now - rest, attempted_at__lte=now)
                columns = {"attempted_at": now}
            if free.update(lease_holder=self._holder, lease_ends_at=now + LENGTH, **columns):
                return True
            if time.monotonic() >= give_up:
                break
            time.sleep(0.1)
        return False

    def renew(self, **columns: object) -> None:
        """Extend the lease, and set `columns`. In a transaction it stays ours until the commit."""
        if connection.vendor == "postgresql" and connection.in_atomic_block:
            # If this machine is lost, TCP takes hours to tell, and all polls wait for the row.
            limit = "SELECT set_config('idle_in_transaction_session_timeout', %s, true)"
            with connection.cursor() as cursor:
                cursor.execute(limit, [f"{MAX_IDLE_SECONDS}s"])
        ours = self._row.filter(lease_holder=self._holder)
        if not ours.update(lease_ends_at=clock.now() + LENGTH, **columns):
            raise LeaseLost
        self._renewed_at = time.monotonic()

    def keep(self) -> None:
        """Renew the lease if that is due. Raise LeaseLost if it is no longer ours."""
        if time.monotonic() > _ends_at:
            raise LeaseLost
        if time.monotonic() > self._renewed_at + RENEW_SECONDS:
            self.renew()

    def during(self, work: Callable[[], T]) -> T:
        """Run `work`, which must not use the database, in a thread while keeping the lease."""
        self.keep()
        working = in_thread(work)
        while not wait_for([working], min(RENEW_SECONDS, _LOOK_SECONDS)).done:
            self.keep()
        return working.result()

    def release(self, **columns: object) -> None:
        ours = self._row.filter(lease_holder=self._holder)
        ours.update(lease_holder="", lease_ends_at=None, **columns)
