"""Sums up each cluster: its totals, its tightest resource, and what needs attention."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef, Q

from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import (
    FlavorResource,
    Level,
    QueueKey,
    QueueState,
    held_by_flavor_resource,
)
from dashboard.domain.stats import QueueStats, QuotaRow, WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Cluster, Installation, Queue, UnreadableObject
from dashboard.models.planning import through_index
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.findings import SeverityCounts, count_open_findings
from dashboard.queries.queue_index import queue_copies, queue_index
from dashboard.queries.workloads.attention import (
    Concerns,
    count_concerns,
    in_a_cohort,
    with_no_queue,
)
from dashboard.queries.workloads.pending_queues import sql_list

MAX_LISTED = 8
_WORST_FIRST = [
    *(QueueState.BROKEN, QueueState.TERMINATING, QueueState.PAUSED),
    *(QueueState.CLOSING, QueueState.CLOSED, QueueState.UNKNOWN),
]


class ResourceAllocation(NamedTuple):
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
    """Sums up what the user sees of one scheduler."""

    installation: Installation
    counts: WorkloadCounts
    queues: int | None
    not_open: Sequence[tuple[str, int]]  # The number of queues in each state other than open.
    in_a_cohort: int  # The number of workloads that name a queue with children.
    tightest: ResourceAllocation | None
    counted_elsewhere: int  # So many of its workloads are jobs that another cluster counts.


def summarise_clusters(
    access: Access, clusters: Sequence[Cluster]
) -> dict[Cluster, list[ClusterSummary]]:
    """Sum up the workloads, queues and tightest resource of each scheduler of each cluster.

    A job that is on several of them counts once: on its worker if it runs, else on its manager."""
    duplicates: defaultdict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    jobs = access.links.jobs_within(clusters)
    for duplicate in {row for job in jobs for row in job.duplicates}:
        duplicates[duplicate.cluster_id, duplicate.scheduler][duplicate.state] += 1
    dispatched = _held_by(access, [job.original.pk for job in jobs])
    counted = access.workloads().filter(deleted_at=None, state__in=COUNTED_STATES)
    by_state = counted.filter(cluster__in=clusters).values_list("cluster", "scheduler", "state")
    totals = {tuple(key): size for *key, size in by_state.annotate(size=Count("*"))}
    shared = access.queues().filter(cluster__in=clusters, namespace="")
    queue_counts: defaultdict[tuple[int, str], list[tuple[str, str, int]]] = defaultdict(list)
    groups = shared.values_list("cluster", "scheduler", "level", "state").annotate(size=Count("*"))
    for cluster, scheduler, level, state, size in groups.order_by("state"):
        queue_counts[cluster, scheduler].append((level, state, size))
    # A cluster queue in a cohort is part of that cohort's sums, so its stats are not read.
    same = {name: OuterRef(name) for name in ("cluster", "scheduler")}
    cohort = shared.filter(level=Level.COHORT, name=OuterRef("parent"), **same)
    tops = through_index(shared.filter(Q(level=Level.COHORT) | ~Exists(cohort)))
    stats: defaultdict[tuple[int, str], dict[QueueKey, QueueStats]] = defaultdict(dict)
    rows = tops.values_list("cluster", "scheduler", "level", "name", "stats")
    for cluster, scheduler, level, name, queue_stats in rows:
        stats[cluster, scheduler][QueueKey(level, name)] = queue_stats

    def summary(installation: Installation) -> ClusterSummary:
        scope = installation.cluster.pk, installation.adapter.name
        elsewhere = duplicates[scope]
        counts = (totals.get((*scope, state), 0) - elsewhere[state] for state in COUNTED_STATES)
        levels = {Level.CLUSTER_QUEUE, *installation.adapter.named_levels} - {Level.LOCAL_QUEUE}
        not_open: Counter[str] = Counter()
        for _, state, size in queue_counts[scope]:
            if state != QueueState.OPEN:
                not_open[state] += size
        queues = sum(size for level, _, size in queue_counts[scope] if level in levels)
        allocations = (
            ResourceAllocation(
                scope[1],
                *row.flavor_resource,
                max(ZERO, row.allocated - dispatched[scope].get(row.flavor_resource, ZERO)),
                row.maximum,
            )
            for row in installation.adapter.totals(stats[scope], installation.setup)
            if row.allocated is not None and row.maximum
        )
        return ClusterSummary(
            installation,
            counts=WorkloadCounts(*counts) if installation.knows_workloads else WorkloadCounts(),
            queues=queues if queue_counts[scope] or installation.knows_queues else None,
            not_open=not_open.most_common(),
            in_a_cohort=access.workloads().filter(in_a_cohort([installation])).count(),
            tightest=most_allocated(allocations),
            counted_elsewhere=sum(elsewhere[state] for state in COUNTED_STATES),
        )

    return {cluster: list(map(summary, cluster.installations)) for cluster in clusters}


def _held_by(
    access: Access, pks: Sequence[int]
) -> defaultdict[tuple[int, str], dict[FlavorResource, Decimal]]:
    """Add up the quota that these workloads hold, by cluster and scheduler."""
    totals: defaultdict[tuple[int, str], dict[FlavorResource, Decimal]] = defaultdict(dict)
    rows = access.workloads().filter(pk__in=sql_list(pks))
    alike = rows.values_list("cluster", "scheduler", "resources").annotate(size=Count("*"))
    for cluster, scheduler, resources, size in alike:
        held = held_by_flavor_resource(resources.held)
        add_into(totals[cluster, scheduler], {key: amount * size for key, amount in held.items()})
    return totals


def total_counts(cluster_summaries: Sequence[ClusterSummary]) -> WorkloadCounts:
    columns = zip(*(summary.counts for summary in cluster_summaries), strict=True)
    return WorkloadCounts(*(None if None in column else sum(column) for column in columns))


def most_allocated(resources: Iterable[ResourceAllocation | None]) -> ResourceAllocation | None:
    """Return the most allocated resource. In a tie, an extended resource such as a GPU wins."""
    return max(
        filter(None, resources),
        key=lambda entry: (entry.allocated / entry.capacity, "/" in entry.resource),
        default=None,
    )


@dataclass(frozen=True)
class Attention:
    """Lists what needs attention in one scheduler of a cluster."""

    queues: list[Queue]
    more_queues: int
    with_no_queue: int
    has_unconfirmed: bool  # The next poll adds to `with_no_queue`, even if it finds no change.
    in_a_cohort: int
    unreadable: list[UnreadableObject]
    more_unreadable: int
    workload_concerns: Concerns
    findings: SeverityCounts | None

    def __bool__(self) -> bool:
        has_workloads = self.with_no_queue or self.in_a_cohort or any(self.workload_concerns)
        return bool(has_workloads or self.queues or self.unreadable or self.findings)


def count_workloads(access: Access, installation: Installation) -> WorkloadCounts:
    """Count the workloads that the user sees, by state."""
    if not installation.knows_workloads:
        return WorkloadCounts()
    workloads = access.workloads_to_count(installation)
    if not access.sees_all(installation.cluster):
        sizes = dict(workloads.values_list("state").annotate(size=Count("*")))
        return WorkloadCounts(*(sizes.get(state, 0) for state in COUNTED_STATES))
    # For a whole cluster, grouping would take three times as long.
    return WorkloadCounts(*(workloads.filter(state=state).count() for state in COUNTED_STATES))


def needs_attention(access: Access, installation: Installation) -> Attention:
    """Collect the stopped queues, stuck workloads, unreadable objects and findings."""
    cluster, scope = installation.cluster, installation.columns
    visible = access.visible_queue_index(installation)
    not_open = [key for key in _stopped_queues(installation) if key in visible]
    queues = queue_copies(installation, not_open[:MAX_LISTED])

    no_queue = access.workloads().filter(with_no_queue([installation]))
    # A new workload's queue may have been created just after the poll listed the queues.
    is_new = Q(pk__in=[]) if cluster.is_dump else Q(changed_at=cluster.polled_at)
    sizes = no_queue.aggregate(all=Count("pk"), new=Count("pk", filter=is_new))
    unreadable = UnreadableObject.objects.none()
    if _has_unreadable(installation):
        unreadable = access.unreadable().filter(**scope).order_by("kind", "namespace", "name")
    unreadable_count = unreadable.count()
    return Attention(
        queues=[queues[key] for key in not_open[:MAX_LISTED]],
        more_queues=len(not_open) - len(queues),
        with_no_queue=sizes["all"] - sizes["new"],
        has_unconfirmed=bool(sizes["new"]),
        in_a_cohort=access.workloads().filter(in_a_cohort([installation])).count(),
        unreadable=list(unreadable[:MAX_LISTED]) if unreadable_count else [],
        more_unreadable=max(0, unreadable_count - MAX_LISTED),
        workload_concerns=count_concerns(access, installation),
        findings=count_open_findings(access, installation),
    )


@per_data_version
def _stopped_queues(installation: Installation) -> tuple[QueueKey, ...]:
    """Return the queues that are not open for a reason of their own, the worst first."""
    index = queue_index(installation)
    keys = {entry.pk: key for key, entry in index.items() if entry.state in _WORST_FIRST}
    rows = Queue.objects.filter(pk__in=sql_list(keys)).values_list("pk", "name", "stats")
    own_state = [(stats.state, name, pk) for pk, name, stats in rows if not stats.is_inherited]
    ranked = sorted((_WORST_FIRST.index(state), name, pk) for state, name, pk in own_state)
    return tuple(keys[pk] for *_, pk in ranked)


@per_data_version
def _has_unreadable(installation: Installation) -> bool:
    return UnreadableObject.objects.filter(**installation.columns).exists()
