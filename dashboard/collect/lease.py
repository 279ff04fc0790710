"""Keeps two polls of one cluster apart, whichever processes run them."""

import time
import uuid
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from dashboard.models import Cluster

# Short, so that a killed worker holds up nobody for long. A live poll keeps renewing it.
LENGTH = timedelta(seconds=20)
RENEW_SECONDS = 5


class LeaseLost(Exception):
    """Another poll has taken over, so this one must write nothing."""


class Lease:
    def __init__(self, cluster: Cluster) -> None:
        self._row = Cluster.objects.filter(pk=cluster.pk)
        self._holder = uuid.uuid4().hex

    def acquire(self, wait: timedelta, rest: timedelta) -> bool:
        """Fails if another poll holds it beyond `wait`, or the last began under `rest` ago."""
        give_up = time.monotonic() + wait.total_seconds()
        while True:
            now = timezone.now()
            free = self._row.filter(Q(lease_ends_at=None) | Q(lease_ends_at__lt=now))
            due = free.exclude(attempted_at__gt=now - rest, attempted_at__lte=now)
            if due.update(lease_holder=self._holder, lease_ends_at=now + LENGTH, attempted_at=now):
                return True
            if time.monotonic() >= give_up:
                return False
            time.sleep(0.1)

    def renew(self) -> None:
        """Inside a transaction this also locks the row, so the lease is ours until the commit."""
        ours = self._row.filter(lease_holder=self._holder)
        if not ours.update(lease_ends_at=timezone.now() + LENGTH):
            raise LeaseLost

    def release_with_error(self, error: str) -> None:
        self._row.filter(lease_holder=self._holder).update(
            lease_holder="", lease_ends_at=None, error=error, is_interrupted=True
        )
