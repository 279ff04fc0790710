"""Keeps two polls, actions or tidyings of one cluster apart, whichever processes run them."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import wait as wait_for
from datetime import timedelta
from typing import Any, TypeVar

from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.kube.threads import in_thread

T = TypeVar("T")

# Short, so that a killed worker holds up nobody for long. A live one keeps renewing it.
LENGTH = timedelta(seconds=20)
RENEW_SECONDS = 5


class LeaseLost(Exception):
    """Another has taken over, so this holder must write nothing."""


def is_free() -> Q:
    return Q(lease_ends_at=None) | Q(lease_ends_at__lt=timezone.now())


class Lease:
    def __init__(self, row: QuerySet[Any]) -> None:
        """Of one row with the columns `lease_holder` and `lease_ends_at`."""
        self._row = row
        self._holder = uuid.uuid4().hex
        self._renewed_at = 0.0

    def acquire(self, wait: timedelta, rest: timedelta | None = None) -> bool:
        """Fails if another holds it beyond `wait`, or a poll began under `rest` ago."""
        give_up = time.monotonic() + wait.total_seconds()
        while True:
            now, self._renewed_at = timezone.now(), time.monotonic()
            free, also = self._row.filter(is_free()), {}
            if rest is not None:
                free = free.exclude(attempted_at__gt=now - rest, attempted_at__lte=now)
                also = {"attempted_at": now}
            if free.update(lease_holder=self._holder, lease_ends_at=now + LENGTH, **also):
                return True
            if time.monotonic() >= give_up:
                return False
            time.sleep(0.1)

    def renew(self, **columns: object) -> None:
        """Inside a transaction this also locks the row, so the lease is ours until the commit."""
        ours = self._row.filter(lease_holder=self._holder)
        if not ours.update(lease_ends_at=timezone.now() + LENGTH, **columns):
            raise LeaseLost
        self._renewed_at = time.monotonic()

    def keep(self) -> None:
        if time.monotonic() > self._renewed_at + RENEW_SECONDS:
            self.renew()

    def during(self, work: Callable[[], T]) -> T:
        """Keeps it for as long as this takes. `work` must not use the database."""
        working = in_thread(work)
        while not wait_for([working], self._renewed_at + RENEW_SECONDS - time.monotonic()).done:
            self.renew()
        return working.result()

    def release(self, **columns: object) -> None:
        self._row.filter(lease_holder=self._holder).update(
            lease_holder="", lease_ends_at=None, **columns
        )
