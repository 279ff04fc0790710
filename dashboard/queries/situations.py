"""All that bears on the waiting work of some cluster queues. It has every team's names in it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.lines import LineRecord
from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Installation, Queue, Workload
from dashboard.models.inventory import read_inventory
from dashboard.models.planning import through_index
from dashboard.queries.lines import (
    Home,
    LineName,
    Lineup,
    homes_in,
    place_in,
    queued_in,
    read_lines,
    read_lineups,
)


def whole_trees(
    installation: Installation, around: Collection[QueueKey]
) -> tuple[QuerySet[Queue], Q]:
    """The queues that these share quota with, and the filter for all work in them."""
    queues = Queue.objects.filter(**installation.columns, deleted_at=None)
    if installation.rules.shares_nodes:
        return queues, Q()
    wanted = trees_around(installation, around)
    names = set(queues.filter(wanted, level=Level.CLUSTER_QUEUE).values_list("name", flat=True))
    # A local queue or a workload may name a cluster queue that does not exist.
    names |= {key.name for key in around if key.level == Level.CLUSTER_QUEUE}
    return queues.filter(wanted | Q(level=Level.LOCAL_QUEUE, parent__in=names)), Q(
        cluster_queue__in=names
    )


def trees_around(installation: Installation, around: Collection[QueueKey]) -> Q:
    """Among the installation's queues, the cohorts and cluster queues in the trees of these."""
    named = [key.name for key in around if key.level == Level.CLUSTER_QUEUE]
    own = Q(level=Level.CLUSTER_QUEUE, name__in=named)
    rows = Queue.objects.filter(
        own | Q(level=Level.COHORT), **installation.columns, deleted_at=None
    )
    hierarchy = Hierarchy(
        {
            (key := QueueKey(level, name)): key.above(parent)
            for level, name, parent in rows.values_list("level", "name", "parent")
        }
    )
    trees = set(hierarchy.below(hierarchy.above(around).intersection(hierarchy.roots)))
    # A cycle shows only with all its members.
    if not hierarchy.under_cycle.isdisjoint(trees):
        trees |= hierarchy.under_cycle
    cohorts = [key.name for key in trees if key.level == Level.COHORT]
    members = Q(level=Level.CLUSTER_QUEUE, parent__in=cohorts)
    return own | members | Q(level=Level.COHORT, name__in=cohorts)


class Situation:
    def __init__(
        self, installation: Installation, names: Collection[str], local: QueueKey | None = None
    ) -> None:
        """`local` is a local queue that may lead to none of them."""
        self.installation = installation
        queues, work = Queue.objects.filter(**installation.columns, deleted_at=None), Q()
        if not installation.rules.shares_nodes:
            keys = [QueueKey(Level.CLUSTER_QUEUE, name) for name in names]
            wanted = trees_around(installation, keys)
            wanted |= Q(level=Level.LOCAL_QUEUE, parent__in=names)
            queues = through_index(
                queues.filter(wanted | Q(**local._asdict()) if local else wanted)
            )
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
    up_to: str = ""  # See `read_lineups`.

    @property
    def name(self) -> LineName:
        return self.installation.cluster.pk, self.installation.rules.name, self.cluster_queue

    @cached_property
    def record(self) -> LineRecord:
        return read_lines([self.name]).get(self.name, LineRecord())

    @property
    def queued(self) -> QuerySet[Workload]:
        return queued_in(self.name[:2], [self.cluster_queue])

    @cached_property
    def lineup(self) -> Lineup:
        return read_lineups({self.name: self.record}, self.up_to)[self.name]

    @cached_property
    def homes(self) -> dict[int, Home]:
        return homes_in([self.lineup])

    def place(self, workloads: Sequence[Workload]) -> None:
        place_in(workloads, {self.name: self.record}, {self.name: self.lineup}, self.homes)
