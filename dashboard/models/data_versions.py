"""Tells whether a cluster's stored data has changed, without reading it."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, models

from dashboard.models.clusters import Cluster

CHANGING = ""


class DataVersion(models.Model):
    """Apart from the cluster's row, which a poll keeps locked and then saves whole."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    mark = models.TextField()  # Random, so that none recurs after a restore.

    def __str__(self) -> str:
        return self.mark


def renew_data_version(cluster: Cluster) -> None:
    _set_mark(cluster, uuid.uuid4().hex)


@contextmanager
def changing_data_version(cluster: Cluster) -> Iterator[None]:
    """For work in many transactions. Nothing counts as unchanged until it ends or a poll writes."""
    _set_mark(cluster, CHANGING)
    try:
        yield
    finally:  # The cluster may have been forgotten meanwhile.
        DataVersion.objects.filter(cluster=cluster).update(mark=uuid.uuid4().hex)


@contextmanager
def renewing_data_version(cluster: Cluster) -> Iterator[None]:
    """For work in one transaction. Renews it if any statement inside, but COPY, writes a row."""
    has_written = False

    def watch(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        nonlocal has_written
        result = execute(sql, *rest)
        verb, cursor = sql.lstrip()[:6].upper(), rest[-1]["cursor"]
        # SQLite counts the rows of an INSERT ... RETURNING only once they are fetched.
        has_written |= verb == "INSERT" or (verb != "SELECT" and cursor.rowcount > 0)
        return result

    with connection.execute_wrapper(watch):
        yield
    if has_written:
        renew_data_version(cluster)


def _set_mark(cluster: Cluster, mark: str) -> None:
    DataVersion.objects.bulk_create(
        [DataVersion(cluster_id=cluster.pk, mark=mark)],
        update_conflicts=True,
        unique_fields=["cluster"],
        update_fields=["mark"],
    )
