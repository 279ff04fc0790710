"""Notices a context that has come to lead to another cluster, before anything of that is stored."""

from collections.abc import Sequence

from dashboard.collect.readings import Reading
from dashboard.domain.queues import QueueRecord
from dashboard.kube.errors import NotConfigured
from dashboard.models import Cluster, Queue


def require_same_uid(cluster: Cluster, uid: str) -> None:
    if cluster.uid and uid and uid != cluster.uid:
        raise _another_cluster(cluster, "its kube-system namespace has another UID")


def require_same_queues(cluster: Cluster, server: str, readings: Sequence[Reading]) -> None:
    """For when no UID can be compared. At a new address, every kind has been listed in full."""
    # A kind that can no longer be read keeps its cursor from an earlier address.
    known = {each.cursor.server for each in cluster.kinds.values() if each.cursor}
    if not known or server in known:
        return
    records = Queue.objects.filter(cluster=cluster, deleted_at=None).values_list(
        "record", flat=True
    )
    stored = {record.uid for record in records if record.uid}
    found = (each.uid for reading in readings for each in reading.changes.present.of(QueueRecord))
    if stored and stored.isdisjoint(found):
        raise _another_cluster(cluster, "it is at another address, with none of the same queues")


def _another_cluster(cluster: Cluster, sign: str) -> NotConfigured:
    return NotConfigured(
        f"The context {cluster.context} now leads to a different cluster: {sign}. Nothing of it is "
        "stored, so that two histories do not mix. Point the context back, or give the new cluster "
        f"a name of its own with `QUEUEDECK_CONTEXTS=NAME={cluster.context}`, or drop the old "
        f"history with `queuedeck forget {cluster.name}`."
    )
