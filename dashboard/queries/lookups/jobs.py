"""Finds a job by its own name, its workload's, or that of a pod or child Job of its."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import F, Q, QuerySet

from dashboard.domain.queues import Level
from dashboard.domain.records import storable
from dashboard.kube.kinds import is_object_name
from dashboard.models import Cluster, Workload
from dashboard.queries.access import Access
from dashboard.queries.lookups import events
from dashboard.queries.lookups.events import Events
from dashboard.queries.lookups.names import generated_from, has_made
from dashboard.queries.lookups.privacy import Discretion
from dashboard.queries.lookups.tracing import Trace, kinds_needed, trace
from dashboard.queries.lookups.visits import (
    ClusterLookup,
    ClusterLookups,
    LookupFailed,
    LookupProblem,
)
from dashboard.schedulers.lookups import NoWorkloadReason
from dashboard.schedulers.protocol import Scheduler

_MOST_CANDIDATES = 50


class Unqueued(NamedTuple):
    """A job that is in a cluster, and has no workload."""

    cluster: Cluster
    group: str
    kind: str
    namespace: str
    name: str
    created_at: datetime | None
    reasons: list[tuple[Scheduler, NoWorkloadReason]]
    events: Events

    @property
    def is_out_of_queue(self) -> bool:
        """Otherwise it may have a workload that is not stored."""
        return all(reason.label not in ("not-polled", "unknown") for _, reason in self.reasons)


@dataclass
class JobSearch:
    """At most one of the first two is set."""

    workload: Workload | None = None
    unqueued: Unqueued | None = None
    unasked: list[tuple[Cluster, LookupProblem]] = field(default_factory=list)


def find_job(access: Access, namespace: str, name: str, cluster_name: str = "") -> JobSearch:
    """Asks the clusters only if what is stored has no such workload, or only a deleted one."""
    clusters = [
        each
        for each in access.visible_clusters
        if cluster_name in ("", each.name) and access.sees(each, namespace)
    ]
    workloads = access.workloads().filter(cluster__in=clusters, namespace=namespace)
    stored = _by_name(workloads, name)
    if stored and not stored.deleted_at:
        return JobSearch(stored)
    search = JobSearch()
    if not (is_object_name(namespace) and is_object_name(name)):
        return JobSearch(stored)
    with ClusterLookups() as visits:
        for cluster, traced in _ask(access, visits, clusters, namespace, name):
            if isinstance(traced, LookupFailed):
                search.unasked.append((cluster, traced.as_problem(access.sees_all(cluster))))
            elif own := _workload_of(workloads.filter(cluster=cluster), cluster, traced):
                return JobSearch(own)
            elif not (search.unqueued or _has_outlived(traced, stored)):
                search.unqueued = _unqueued(access, cluster, traced)
    if not search.unqueued:
        search.workload = stored
    return search


def _named(name: str) -> Q:
    return Q(job_name=name) | Q(name=name) | Q(other_names__contains=f" {name} ")


def _best_first(workloads: QuerySet[Workload]) -> QuerySet[Workload]:
    return workloads.alias(is_gone=Q(deleted_at__isnull=False)).order_by(
        "is_gone", F("created_at").desc(nulls_last=True), "-pk"
    )


def _by_name(workloads: QuerySet[Workload], name: str) -> Workload | None:
    if exact := _best_first(workloads.filter(_named(name))).first():
        return exact
    candidates = _best_first(workloads.filter(generated_from(name)))[:_MOST_CANDIDATES]
    makers = [each for each in candidates if has_made(each, name)]
    # train-2-x7k2p is rather of the Job train-2 than the third pod of the Job train.
    return min(makers, key=lambda each: (bool(each.deleted_at), -len(each.job_name)), default=None)


def _ask(
    access: Access, visits: ClusterLookups, clusters: Iterable[Cluster], namespace: str, name: str
) -> Iterator[tuple[Cluster, Trace | LookupFailed]]:
    """All at the same time. Those that have no such job are left out."""
    local_queues = access.queues().filter(level=Level.LOCAL_QUEUE, namespace=namespace)
    local = list(local_queues.order_by("name").values_list("cluster", "scheduler", "name"))
    asked: list[tuple[Cluster, ClusterLookup, Future[Trace | None]]] = []
    for cluster in clusters:
        queues = {
            each.adapter: [row[2] for row in local if row[:2] == (cluster.pk, each.adapter.name)]
            for each in cluster.installations
        }
        try:
            visit = visits.to(cluster, kinds_needed(list(queues)))
        except LookupFailed as error:
            yield cluster, error
            continue
        asked.append((cluster, visit, visit.start(partial(trace, visit, queues, namespace, name))))
    for cluster, visit, work in asked:
        try:
            if traced := visit.result(work, is_last=True):
                yield cluster, traced
        except LookupFailed as error:
            yield cluster, error


def _workload_of(workloads: QuerySet[Workload], cluster: Cluster, traced: Trace) -> Workload | None:
    """By the names that the objects give: their own, their owners' and their workload's."""
    own = Q(pk__in=[])
    for each in traced.chain:
        owners = each.metadata.owner_references
        jobs = [(each.kind.group, each.kind.name, each.metadata.name)]
        for group, kind, name in [*jobs, *((one.group, one.kind, one.name) for one in owners)]:
            own |= Q(job_group=group, job_kind=kind, job_name=name)
        for installation in cluster.installations:
            if name := storable(installation.adapter.lookups.workload_name(each)):
                own |= Q(scheduler=installation.adapter.name, name=name)
    present = workloads.filter(deleted_at=None)
    if found := _best_first(present.filter(own)).first():
        return found
    unread = traced.chain[-1].metadata.controller
    return _by_name(present, unread.name) if unread else None


def _has_outlived(traced: Trace, stored: Workload | None) -> bool:
    """Whether it is the ended job of that deleted workload, and not a new one of its name."""
    made_at = traced.job.metadata.creation_timestamp
    if not (stored and stored.finished_at and made_at):
        return False
    return made_at <= stored.finished_at


def _unqueued(access: Access, cluster: Cluster, traced: Trace) -> Unqueued:
    kind, metadata = traced.job.kind, traced.job.metadata
    discretion = Discretion(access, cluster, metadata.namespace)
    if isinstance(traced.events, LookupFailed):
        told = Events(traced.events.as_problem(discretion.sees_all))
    else:
        told = Events(
            items=events.newest_first(
                traced.events, lambda text: discretion.say(events.plain(text), [metadata.uid])
            )
        )
    names = kind.group, kind.name, metadata.namespace, metadata.name
    return Unqueued(cluster, *names, metadata.creation_timestamp, traced.reasons, told)
