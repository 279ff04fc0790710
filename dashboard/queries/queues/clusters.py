"""Each cluster in one line: its counts, its queues that are not open, and its tightest resource."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef, Q

from dashboard.domain.figures import QueueStats, QuotaRow, WorkloadCounts
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Cluster, Installation
from dashboard.models.planning import through_index
from dashboard.queries.access import Access
from dashboard.queries.workloads import misplaced


class Tightest(NamedTuple):
    scheduler: str
    flavor: str | None
    resource: str
    allocated: Decimal
    capacity: Decimal  # What the nodes offer or, where quota is no share of that, all quota.

    @property
    def row(self) -> QuotaRow:
        return QuotaRow(self.flavor, self.resource, self.allocated, maximum=self.capacity)


@dataclass(frozen=True)
class ClusterSummary:
    """Of what the user sees of one scheduler."""

    installation: Installation
    counts: WorkloadCounts
    queues: int | None
    troubled: Sequence[tuple[str, int]]  # By state.
    in_a_cohort: int  # Workloads.
    tightest: Tightest | None


def summaries(access: Access, clusters: Sequence[Cluster]) -> dict[Cluster, list[ClusterSummary]]:
    workloads = access.workloads().filter(
        cluster__in=clusters, deleted_at=None, state__in=COUNTED_STATES
    )
    sizes = {
        tuple(which): size
        for *which, size in workloads.values_list("cluster", "scheduler", "state").annotate(
            size=Count("*")
        )
    }
    stats: defaultdict[tuple[int, str], dict[QueueKey, QueueStats]] = defaultdict(dict)
    shared = access.queues().filter(cluster__in=clusters, namespace="")
    kinds: defaultdict[tuple[int, str], list[tuple[str, str, int]]] = defaultdict(list)
    for cluster, scheduler, level, state, size in (
        shared.values_list("cluster", "scheduler", "level", "state")
        .annotate(size=Count("*"))
        .order_by("state")
    ):
        kinds[cluster, scheduler].append((level, state, size))
    # The others are in their cohorts' sums.
    same = {name: OuterRef(name) for name in ("cluster", "scheduler")}
    above = shared.filter(level=Level.COHORT, name=OuterRef("parent"), **same)
    tops = through_index(shared.filter(Q(level=Level.COHORT) | ~Exists(above)))
    for cluster, scheduler, level, name, each in tops.values_list(
        "cluster", "scheduler", "level", "name", "stats"
    ):
        stats[cluster, scheduler][QueueKey(level, name)] = each

    def summary(installation: Installation) -> ClusterSummary:
        scope = installation.cluster.pk, installation.adapter.name
        counts = (sizes.get((*scope, state), 0) for state in COUNTED_STATES)
        levels = {Level.CLUSTER_QUEUE, *installation.adapter.direct_levels}
        troubled: Counter[str] = Counter()
        for _, state, size in kinds[scope]:
            if state != QueueState.OPEN:
                troubled[state] += size
        return ClusterSummary(
            installation,
            counts=WorkloadCounts(*counts) if installation.knows_workloads else WorkloadCounts(),
            queues=sum(size for level, _, size in kinds[scope] if level in levels)
            if kinds[scope] or installation.knows_queues
            else None,
            troubled=troubled.most_common(),
            in_a_cohort=access.workloads().filter(misplaced.in_a_cohort([installation])).count(),
            tightest=_tightest(installation, stats[scope]),
        )

    return {cluster: list(map(summary, cluster.installations)) for cluster in clusters}


def total_counts(of: Sequence[ClusterSummary]) -> WorkloadCounts:
    columns = zip(*(each.counts for each in of), strict=True)
    return WorkloadCounts(*(None if None in column else sum(column) for column in columns))


def fullest(among: Iterable[Tightest | None]) -> Tightest | None:
    return max(
        filter(None, among),
        key=lambda each: (each.allocated / each.capacity, "/" in each.resource),
        default=None,
    )


def _tightest(installation: Installation, stats: dict[QueueKey, QueueStats]) -> Tightest | None:
    adapter = installation.adapter
    return fullest(
        Tightest(adapter.name, row.flavor, row.resource, row.allocated, row.maximum)
        for row in adapter.totals(stats, installation.setup)
        if row.allocated is not None and row.maximum
    )
