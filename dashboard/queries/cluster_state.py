"""Reads all that affects the pending workloads of some cluster queues, whatever their team."""

from collections.abc import Collection, Iterable
from datetime import datetime

from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Installation, Queue, Workload
from dashboard.models.cluster_state import read_shared_objects, with_queues
from dashboard.queries.consistency import per_data_version
from dashboard.queries.queue_index import cached_queues, hierarchy_above, queue_index
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.due_changes import build_explainer


def competing_queues_and_workloads(
    installation: Installation, targets: Collection[QueueKey]
) -> tuple[QuerySet[Queue], Q]:
    """Return the queues that share quota with the targets, and a filter for their workloads."""
    queues = Queue.objects.filter(**installation.columns, deleted_at=None)
    if (keys := competing_queue_keys(installation, targets)) is None:
        return queues, Q()
    cohorts = [key.name for key in keys if key.level == Level.COHORT]
    existing = {key.name for key in keys if key.level == Level.CLUSTER_QUEUE}
    # A local queue or a workload may name a cluster queue that does not exist.
    names = existing | {key.name for key in targets if key.level == Level.CLUSTER_QUEUE}
    wanted = Q(level=Level.COHORT, name__in=cohorts)
    wanted |= Q(level=Level.CLUSTER_QUEUE, name__in=existing)
    wanted |= Q(level=Level.LOCAL_QUEUE, parent__in=names)
    return queues.filter(wanted), Q(cluster_queue__in=names)


def competing_queue_keys(
    installation: Installation, keys: Collection[QueueKey]
) -> set[QueueKey] | None:
    """Return the cohorts and cluster queues that share quota with `keys`, or None if all do."""
    keys = [key for key in keys if key.level != Level.LOCAL_QUEUE]
    hierarchy = hierarchy_above(installation, keys)
    roots = {installation.adapter.quota_root(hierarchy, key) for key in keys}
    if None in roots:
        return None
    in_trees = set(hierarchy.below(root for root in hierarchy.roots if root in roots))
    # A cycle of cohorts can be detected only if all of its members are read.
    if not hierarchy.under_cycle.isdisjoint(in_trees):
        in_trees |= hierarchy.under_cycle
    children = (key for key, entry in queue_index(installation).items() if entry.parent in in_trees)
    return in_trees | {key for key in children if key.level == Level.CLUSTER_QUEUE}


cached_shared_state = per_data_version(read_shared_objects)


def cached_cluster_state(
    installation: Installation, queues: Iterable[Queue], workloads: Q
) -> ClusterState:
    """Build the cluster state of these queues, with flavors and the like taken from a cache."""
    return with_queues(cached_shared_state(installation), installation, queues, workloads)


class QueueContext:
    """Holds the cluster state, and an explainer, for the workloads of the named cluster queues."""

    def __init__(
        self, installation: Installation, names: Collection[str], extra: QueueKey | None = None
    ) -> None:
        """Read the named cluster queues, all that share their quota, and local queue `extra`."""
        self.installation = installation
        index, workloads = queue_index(installation), Q()
        keys = {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}
        if (wanted := competing_queue_keys(installation, keys)) is None:
            wanted = set(index)
        else:
            wanted |= {key for key, entry in index.items() if entry.parent in keys or key == extra}
            workloads = Q(cluster_queue__in=names)
        rows = cached_queues(installation, wanted).values()
        self.cluster_state = cached_cluster_state(installation, rows, workloads)
        stats = {row.key: row.stats for row in rows}
        self.explainer = build_explainer(installation.adapter, self.cluster_state, stats)

    @property
    def now(self) -> datetime:
        return self.installation.cluster.polled_at or timezone.now()

    @property
    def workloads(self) -> QuerySet[Workload]:
        return Workload.objects.filter(**self.installation.columns)
