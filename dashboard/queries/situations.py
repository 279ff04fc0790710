"""All that bears on the waiting work of some cluster queues. It has every team's names in it."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.lines import LineRecord
from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Installation, Queue, Workload
from dashboard.models.inventory import queue_places, read_inventory
from dashboard.queries.lines import Entry, LineName, read_entries, read_lines


def whole_trees(
    installation: Installation, around: Collection[QueueKey]
) -> tuple[QuerySet[Queue], Q]:
    """The queues that these share quota with, and the filter for all work in them."""
    queues = Queue.objects.filter(**installation.columns, deleted_at=None)
    if installation.rules.shares_nodes:
        return queues, Q()
    wanted, keys = _trees(installation, around)
    # A local queue or a workload may name a cluster queue that does not exist.
    names = {key.name for key in (*keys, *around) if key.level == Level.CLUSTER_QUEUE}
    return queues.filter(wanted | Q(level=Level.LOCAL_QUEUE, parent__in=names)), Q(
        cluster_queue__in=names
    )


def _trees(installation: Installation, around: Collection[QueueKey]) -> tuple[Q, list[QueueKey]]:
    shared = queue_places(installation, namespace="")
    hierarchy = Hierarchy({key: parent for key, (_, parent) in shared.items()})
    trees = hierarchy.below(hierarchy.above(around).intersection(hierarchy.roots))
    # A cycle shows only with all its members.
    if not hierarchy.under_cycle.isdisjoint(trees):
        trees = list(hierarchy.under_cycle.union(trees))
    return Q(pk__in=[shared[key][0] for key in trees]), trees


class Situation:
    def __init__(
        self, installation: Installation, names: Collection[str], local: QueueKey | None = None
    ) -> None:
        """`local` is a local queue that may lead to none of them."""
        self.installation = installation
        queues, work = Queue.objects.filter(**installation.columns, deleted_at=None), Q()
        if not installation.rules.shares_nodes:
            wanted, _ = _trees(
                installation, [QueueKey(Level.CLUSTER_QUEUE, name) for name in names]
            )
            wanted |= Q(level=Level.LOCAL_QUEUE, parent__in=names)
            queues = queues.filter(wanted | Q(**local._asdict()) if local else wanted)
            work = Q(cluster_queue__in=names)
        rows = list(queues.only("level", "namespace", "name", "record", "figures"))
        self.inventory = read_inventory(installation, rows, work)
        self.examiner = installation.rules.examine(
            self.inventory, {row.key: row.figures for row in rows}
        )

    @property
    def now(self) -> datetime:
        """The moment that the stored state is of."""
        return self.installation.cluster.polled_at or timezone.now()

    @property
    def workloads(self) -> QuerySet[Workload]:
        return Workload.objects.filter(**self.installation.columns)


@dataclass
class StoredLine:
    installation: Installation
    cluster_queue: str

    @property
    def name(self) -> LineName:
        return self.installation.cluster.pk, self.installation.rules.name, self.cluster_queue

    @cached_property
    def record(self) -> LineRecord:
        return read_lines([self.name]).get(self.name, LineRecord())

    @cached_property
    def entries(self) -> list[Entry]:
        return read_entries({self.name: self.record})[self.name]
