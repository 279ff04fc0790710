"""Reads the detailed rows into the plain records that charts, reports and folding add up."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Case, Count, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Greatest, Least
from msgspec import json
from msgspec.structs import replace

from dashboard.domain.dispatch import NO_WORKER_YET
from dashboard.domain.history import series, usage
from dashboard.domain.history.series import MICRO, ObservedTime, StatsChange, from_epoch, to_epoch
from dashboard.domain.history.usage import HoldingPeriod, NamespaceLabelChange, UsageScope, milli
from dashboard.domain.queues import FlavorResource, Level, QueuePath
from dashboard.domain.records import SupportRecord
from dashboard.domain.stats import QueueStats, ResourceUsage
from dashboard.domain.workloads import (
    HOLDING_STATES,
    WorkloadProgress,
    WorkloadResources,
    WorkloadState,
)
from dashboard.kube.kinds import NAMESPACE
from dashboard.models.clusters import Cluster, Installation
from dashboard.models.fields import Epoch, as_stored, as_text
from dashboard.models.queues import Queue, QueueSnapshot
from dashboard.models.revisions import ObjectRevision, QueueRevision, WorkloadRevision
from dashboard.models.spans import in_force_during
from dashboard.models.workloads import Workload
from dashboard.schedulers.registry import SCHEDULERS

_MANY_SNAPSHOTS = 2000  # With more, it pays to keep equal rows of usage only once.

_Totals = Iterator[usage.UsageTotals]
_decode_stats = json.Decoder(QueueStats).decode


def observed_clock(
    cluster: Cluster, start: int, end: int, *, with_lone_polls: bool = False
) -> ObservedTime:
    """Return a clock that runs only while the cluster was observed, between these Unix times.

    `with_lone_polls` counts each span's last second too, so that one dump shows on a chart."""
    if not (cluster.first_polled_at and cluster.polled_at):
        return ObservedTime([])
    gaps = cluster.gaps.filter(end__gte=from_epoch(start), start__lt=from_epoch(end))
    spans = gaps.order_by("start").values_list(Epoch("start"), Epoch("end"))
    gap_bounds = (bound for span in spans for bound in span)
    bounds = [to_epoch(cluster.first_polled_at), *gap_bounds, to_epoch(cluster.polled_at)]
    return ObservedTime(
        (max(start, first), min(end, last + with_lone_polls))
        for first, last in zip(bounds[::2], bounds[1::2], strict=True)
    )


def installations_ever(cluster: Cluster) -> list[Installation]:
    """Return the schedulers that have ever had a queue on the cluster."""
    names = Queue.objects.filter(cluster=cluster).values_list("scheduler", flat=True).distinct()
    return [Installation(cluster, SCHEDULERS[name]) for name in sorted(names)]


def snapshots_within(queues: QuerySet[Queue], start: int, end: int) -> QuerySet[QueueSnapshot]:
    snapshots = QueueSnapshot.objects.filter(queue__in=queues.values("pk"))
    return snapshots.filter(at__gte=from_epoch(start), at__lt=from_epoch(end))


def last_before(queues: QuerySet[Queue], condition: Q) -> QuerySet[Queue, Any]:
    """Select the primary key of each queue's last snapshot that meets the condition."""
    earlier = QueueSnapshot.objects.filter(condition, queue=OuterRef("pk")).order_by("-at")
    return queues.annotate(snapshot=Subquery(earlier.values("pk")[:1])).values("snapshot")


def read_changes(queues: QuerySet[Queue], start: int, end: int) -> list[StatsChange]:
    """Return the queues' stats in order of time, beginning with those in force at the start."""
    levels = _level_history(queues)
    at_start = QueueSnapshot.objects.filter(pk__in=last_before(queues, Q(at__lt=from_epoch(start))))
    changes: list[StatsChange] = []
    interned: dict[ResourceUsage, ResourceUsage] = {}
    for rows in at_start, snapshots_within(queues, start, end).order_by("queue", "at"):
        for second, queue, stored in rows.values_list(Epoch("at"), "queue", as_text("stats")):
            stats = None if stored is None else _decode_stats(stored)
            if stats and len(changes) > _MANY_SNAPSHOTS:
                shared = tuple(interned.setdefault(row, row) for row in stats.usage)
                stats = replace(stats, usage=shared)
            level_changes = levels.get(queue) or [(0, "")]
            # "~" sorts after every level, so one that begins in this very second counts.
            index = bisect_right(level_changes, (second, "~")) - 1 if len(level_changes) > 1 else 0
            _, level = level_changes[max(0, index)]
            changes.append(StatsChange(max(start, second), queue, level, stats))
    return sorted(changes, key=attrgetter("second"))


def _level_history(queues: QuerySet[Queue]) -> dict[int, list[tuple[int, str]]]:
    """Return for each queue the seconds at which its level changed, each with the new level.

    A queue can become a cohort by gaining a child. Of two changes in one second, the last wins."""
    rows = QueueRevision.objects.filter(row_id__in=queues.values("pk")).order_by("since")
    by_queue: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
    for queue, since, level in rows.values_list("row_id", "since", "level"):
        levels = by_queue[queue]
        if not levels or levels[-1][1] != level:
            second = since // MICRO
            levels[:] = [*(earlier for earlier in levels if earlier[0] < second), (second, level)]
    return by_queue


def read_usage(installation: Installation, edges: Sequence[int], clock: ObservedTime) -> _Totals:
    """Yield the usage between each two edges, which are Unix times of one day."""
    start, end = edges[0], edges[-1]
    queues = Queue.objects.filter(**installation.columns).exclude(level=Level.LOCAL_QUEUE)
    return usage.accumulate_usage(
        dict(queues.values_list("pk", "name")),
        read_changes(queues, start, end),
        _read_holdings(installation, start, end),
        read_labels(installation, start, end),
        edges,
        clock,
        installation.adapter.quota_root,
        installation.adapter.named_levels,
    )


def _read_holdings(installation: Installation, start: int, end: int) -> Iterator[HoldingPeriod]:
    """Yield what workloads held in this span, from their current rows and their revisions."""
    first, last = start * MICRO, end * MICRO - 1
    holds_quota = Q(**installation.columns, state__in=HOLDING_STATES)
    live = Workload.objects.filter(holds_quota, deleted_at=None, unchanged_since__lte=last)
    # Without the subquery, SQLite takes the index for the grouping, and reads every deleted row.
    present = Workload.objects.filter(pk__in=live.values("pk"))
    in_force = in_force_during(installation.cluster.pk, first, last)
    former = WorkloadRevision.objects.filter(holds_quota, in_force)
    sources: list[tuple[QuerySet[Any], Any, Any]] = [
        (present, Greatest("unchanged_since", first), Value(last + 1)),
        (former, Greatest("since", first), Least("until", last + 1)),
    ]

    @cache
    def held_by_one(stored: str, state: str) -> dict[FlavorResource, int]:
        return _held_thousandths(json.decode(stored, type=WorkloadResources), state)

    @cache
    def worker_of(stored: str | None) -> str:
        progress = json.decode(stored or "{}", type=WorkloadProgress)
        dispatch = installation.setup.dispatch
        is_dispatched = progress.nominated_workers or dispatch.dispatches(progress.checks)
        return progress.worker_cluster or (NO_WORKER_YET if is_dispatched else "")

    if_checked = Case(When(has_admission_checks=True, then=as_text("progress")))
    columns = as_text("resources"), if_checked, "state", "cluster_queue", "namespace", "local_queue"
    selects = (rows.values_list(*span, *columns) for rows, *span in sources)
    current, earlier = (rows.annotate(size=Count("*")) for rows in selects)
    # This is one statement, or a row that a poll moves in between would count twice.
    both = current.union(earlier, all=True)
    for since, ended, resources, progress, state, queue, namespace, local_queue, size in both:
        held = {key: amount * size for key, amount in held_by_one(resources, state).items()}
        holder = namespace, local_queue, worker_of(progress)
        yield HoldingPeriod(since // MICRO, ended // MICRO, queue, holder, held)


def _held_thousandths(resources: WorkloadResources, state: str) -> dict[FlavorResource, int]:
    """Return what a workload holds. If it does not tell, a running one holds its requests."""
    if resources.knows_held:
        return {(held.flavor, held.resource): milli(held.amount) for held in resources.held}
    if state != WorkloadState.ADMITTED:
        return {}
    asked = resources.requests | {"pods": Decimal(resources.pods)}
    return {(None, name): milli(amount) for name, amount in asked.items()}


def read_labels(installation: Installation, start: int, end: int) -> Iterator[NamespaceLabelChange]:
    """Yield each change of a namespace's labels in this span, with those in force at its start."""
    rows = _namespace_revisions(installation, start * MICRO, end * MICRO - 1).order_by("since")
    for since, until, name, record in rows.values_list("since", "until", "name", "record"):
        yield NamespaceLabelChange(since // MICRO, name, _labels_in(record))
        if until < end * MICRO:
            yield NamespaceLabelChange(until // MICRO, name, "")


def _namespace_revisions(installation: Installation, first: int, last: int) -> QuerySet[Any]:
    in_force = in_force_during(installation.cluster.pk, first, last)
    scheduler = installation.adapter.name
    return ObjectRevision.objects.filter(in_force, scheduler=scheduler, kind=NAMESPACE.name)


def _labels_in(record: str) -> str:
    """Return the labels of a namespace's stored record, in the form that a `UsageScope` has."""
    labels = json.decode(record, type=SupportRecord).facts.get("labels")
    return as_stored(dict(sorted(labels.items()))) if labels else ""


class ScopeResolver(NamedTuple):
    """Tells the cohort of each cluster queue and the labels of each namespace, at one time."""

    cohorts: dict[str, str]  # By cluster queue.
    labels: dict[str, str]  # By namespace.

    @classmethod
    def before(cls, installation: Installation, second: int) -> "ScopeResolver":
        """Return a resolver with the cohorts and labels as they were just before that second."""
        last = second * MICRO - 1
        rows = QueueRevision.objects.filter(in_force_during(installation.cluster.pk, last, last))
        queues = rows.filter(scheduler=installation.adapter.name, level=Level.CLUSTER_QUEUE)
        changes = read_labels(installation, second - 1, second)
        labels = {change.namespace: change.labels for change in changes}
        return cls(dict(queues.values_list("name", "parent")), labels)

    def scope(self, cluster_queue: str, namespace: str, local_queue: str) -> UsageScope:
        cohort, labels = self.cohorts.get(cluster_queue, ""), self.labels.get(namespace, "")
        return UsageScope(cohort, cluster_queue, namespace, local_queue, labels)


def scopes_for(
    installation: Installation, paths: set[QueuePath], poll: datetime
) -> dict[QueuePath, UsageScope]:
    """Return each path together with its cohort and its namespace's labels, as of this poll.

    A deleted cluster queue keeps its last cohort. A local queue or namespace that this poll found
    deleted keeps its last cluster queue or labels."""
    queues = Queue.objects.filter(**installation.columns)
    in_namespaces = {path.namespace for path in paths}
    last_parents = {}
    if not all(path.cluster_queue for path in paths):
        gone = queues.filter(level=Level.LOCAL_QUEUE, namespace__in=in_namespaces, deleted_at=poll)
        last_parents = {(queue.namespace, queue.name): queue.parent for queue in gone}
    cluster_queues = {
        path: path.cluster_queue or last_parents.get((path.namespace, path.local_queue), "")
        for path in paths
    }
    queue_names = set(cluster_queues.values())
    rows = queues.filter(level=Level.CLUSTER_QUEUE, namespace="", name__in=queue_names)
    now = series.micros(poll)
    namespaces = _namespace_revisions(installation, now - 1, now).filter(name__in=in_namespaces)
    records = namespaces.order_by("until").values_list("name", "record")
    labels = {name: _labels_in(record) for name, record in records}
    resolver = ScopeResolver(dict(rows.values_list("name", "parent")), labels)
    return {
        path: resolver.scope(cluster_queues[path], path.namespace, path.local_queue)
        for path in paths
    }
