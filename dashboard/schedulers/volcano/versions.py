"""Tells which releases of Volcano may be running, by its Deployment or else by its Queues."""

from collections.abc import Iterable

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Releases, before, releases_for_tag, since
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.kinds import ROOT


def possible(cluster_state: ClusterState) -> Releases:
    if told := releases_for_tag(cluster_state.setup.release):
        return told
    queues = cluster_state.queues
    if root := queues.get(QueueKey(Level.COHORT, ROOT)):
        return _by_root(root, cluster_state)
    if has_tree(queues.values()):
        return since(1, 11)
    if all(queue.reported.allocated is None for queue in queues.values()):
        return before(1, 7)
    return since(1, 7) & before(1, 11)


def has_tree(queues: Iterable[QueueRecord]) -> bool:
    """From v1.11, Volcano makes the root queue and gives every other a parent."""
    return any(queue.parent or queue.name == ROOT for queue in queues)


def _by_root(root: QueueRecord, cluster_state: ClusterState) -> Releases:
    """Up to v1.14.1 the scheduler writes the root's `deserved` whenever it writes its status.

    An upgrade leaves that value in place, so it rules out no later release.
    """
    deserved = [bounds.deserved for bounds in root.bounds if bounds.deserved is not None]
    if not deserved:
        return since(1, 11) if root.reported.allocated is None else since(1, 14, 2)
    # Before v1.13 it is always the nodes' total.
    return since(1, 13) if cluster_state.setup.capacity and not any(deserved) else since(1, 11)
