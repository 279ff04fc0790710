"""All that bears on the waiting work of some cluster queues. It has every team's names in it."""

from collections.abc import Collection, Iterable
from datetime import datetime

from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Installation, Queue, Workload
from dashboard.models.cluster_state import read_shared, with_queues
from dashboard.queries.consistency import per_data_version
from dashboard.queries.outline import (
    hierarchy_above,
    outline_of,
    shared_rows,
)
from dashboard.schedulers.cluster_state import ClusterState


def competing_queues_and_workloads(
    installation: Installation, around: Collection[QueueKey]
) -> tuple[QuerySet[Queue], Q]:
    """The queues that these share quota with, and the filter for all work in them."""
    queues = Queue.objects.filter(**installation.columns, deleted_at=None)
    if (keys := trees_around(installation, around)) is None:
        return queues, Q()
    cohorts = [key.name for key in keys if key.level == Level.COHORT]
    names = {key.name for key in keys if key.level == Level.CLUSTER_QUEUE}
    wanted = Q(level=Level.COHORT, name__in=cohorts) | Q(
        level=Level.CLUSTER_QUEUE, name__in=set(names)
    )
    # A local queue or a workload may name a cluster queue that does not exist.
    names |= {key.name for key in around if key.level == Level.CLUSTER_QUEUE}
    return queues.filter(wanted | Q(level=Level.LOCAL_QUEUE, parent__in=names)), Q(
        cluster_queue__in=names
    )


def trees_around(installation: Installation, around: Collection[QueueKey]) -> set[QueueKey] | None:
    """Return the cohorts and cluster queues that compete with these, or None if all queues do."""
    around = [key for key in around if key.level != Level.LOCAL_QUEUE]
    hierarchy = hierarchy_above(installation, around)
    roots = {installation.adapter.quota_root(hierarchy, key) for key in around}
    if None in roots:
        return None
    trees = set(hierarchy.below(root for root in hierarchy.roots if root in roots))
    # A cycle shows only with all its members.
    if not hierarchy.under_cycle.isdisjoint(trees):
        trees |= hierarchy.under_cycle
    return trees | {
        key
        for key, entry in outline_of(installation).items()
        if entry.parent in trees and key.level == Level.CLUSTER_QUEUE
    }


_shared = per_data_version(read_shared)


def cluster_state_with(
    installation: Installation, queues: Iterable[Queue], work: Q
) -> ClusterState:
    """As `read_inventory` gives it, with less to read."""
    return with_queues(_shared(installation), installation, queues, work)


class QueueContext:
    def __init__(
        self, installation: Installation, names: Collection[str], local: QueueKey | None = None
    ) -> None:
        """`local` is a local queue that may lead to none of them."""
        self.installation = installation
        outline, work = outline_of(installation), Q()
        keys = {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}
        if (wanted := trees_around(installation, keys)) is None:
            wanted = set(outline)
        else:
            wanted |= {key for key, each in outline.items() if each.parent in keys or key == local}
            work = Q(cluster_queue__in=names)
        rows = shared_rows(installation, wanted).values()
        self.cluster_state = cluster_state_with(installation, rows, work)
        self.explainer = installation.adapter.explainer(
            self.cluster_state, {row.key: row.stats for row in rows}
        )

    @property
    def now(self) -> datetime:
        """The moment that the stored state is of."""
        return self.installation.cluster.polled_at or timezone.now()

    @property
    def workloads(self) -> QuerySet[Workload]:
        return Workload.objects.filter(**self.installation.columns)
