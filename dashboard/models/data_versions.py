"""Tells whether a cluster's stored data has changed, without reading it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import models

from dashboard.models.clusters import Cluster
from dashboard.models.past import TimeAwareModel

CHANGING = ""  # The token while writes are under way.


class DataVersion(TimeAwareModel):
    """Names the state of a cluster's stored data.

    It is no column of the cluster's row, which a poll keeps locked and then saves whole."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    token = models.TextField()  # Random, so that none recurs after a restore.


def renew_data_version(cluster: Cluster) -> None:
    _set_token(cluster, uuid.uuid4().hex)


@contextmanager
def changing_data_version(cluster: Cluster) -> Iterator[None]:
    """Wrap writes in many transactions. Caching stops until they end, or a poll stores news."""
    _set_token(cluster, CHANGING)
    try:
        yield
    finally:  # The cluster may have been forgotten meanwhile.
        DataVersion.objects.filter(cluster=cluster).update(token=uuid.uuid4().hex)


def _set_token(cluster: Cluster, token: str) -> None:
    rows = [DataVersion(cluster_id=cluster.pk, token=token)]
    DataVersion.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["cluster"], update_fields=["token"]
    )
