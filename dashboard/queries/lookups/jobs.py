"""Finds a job by its own name, its workload's, or that of a pod or child Job of its."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import F, Q, QuerySet

from dashboard.domain.queues import Level
from dashboard.domain.records import storable
from dashboard.kube.kinds import Kind, is_object_name
from dashboard.kube.selecting import Selection
from dashboard.models import Cluster, Workload
from dashboard.queries.access import Access
from dashboard.queries.lookups import panel
from dashboard.queries.lookups.clusters import (
    ClusterLookup,
    ClusterLookups,
    LookupFailed,
    LookupProblem,
)
from dashboard.queries.lookups.names import could_have_created, generated_from
from dashboard.queries.lookups.panel import EventList, WireEvent, events_about
from dashboard.queries.lookups.redaction import Discretion
from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.lookups import LiveObject, NoWorkloadReason, WorkloadObjectRef, kind_among

_MAX_OWNERS = 5
_MAX_CANDIDATES = 50


class _LiveJob(NamedTuple):
    chain: list[LiveObject]  # What has the name, then its owner, and so on.
    job: LiveObject  # The one of them that a scheduler would queue.
    reasons: list[tuple[Scheduler, NoWorkloadReason]]  # They hold only if it has no workload.
    events: list[WireEvent] | LookupFailed


def _kinds_needed(schedulers: Sequence[Scheduler]) -> set[Kind]:
    return {
        kind
        for each in schedulers
        for kind in (
            *(job.kind for job in each.lookups.job_kinds),
            *(source.kind for source in each.sources),
            *each.lookups.asked_kinds,
        )
    }


def _read_live_job(
    lookup: ClusterLookup, queues: Mapping[Scheduler, Sequence[str]], namespace: str, name: str
) -> _LiveJob | None:
    """`queues` has the cluster's schedulers, each with its local queues in the namespace.

    None only if the cluster surely has no such job. It reads no database, so any thread may run it.
    """
    first = _read_named(lookup, list(queues), namespace, name)
    if first is None:
        return None
    chain, unread_owner = _with_owners(lookup, list(queues), first)
    addressed = [
        (job, [each for each in queues if each.lookups.is_addressed(job)]) for job in chain[::-1]
    ]
    job, schedulers = next((pair for pair in addressed if pair[1]), (chain[-1], list(queues)))
    subject = WorkloadObjectRef(job.kind, job.metadata.name, job.metadata.uid)
    asked = lookup.start(partial(lookup.read, WireEvent, events_about(namespace, subject)))
    reasons = [
        (each, reason)
        for each in schedulers
        for reason in ([unread_owner] if unread_owner else _why(lookup, each, job, queues[each]))
    ]
    try:
        events = [each for each in lookup.result(asked)[0] if each.is_about(subject)]
    except LookupFailed as error:
        return _LiveJob(chain, job, reasons, error)
    return _LiveJob(chain, job, reasons, events)


def _read_named(
    lookup: ClusterLookup, schedulers: Sequence[Scheduler], namespace: str, name: str
) -> LiveObject | None:
    kinds = dict.fromkeys(job.kind for each in schedulers for job in each.lookups.job_kinds)
    asked = [
        lookup.start(partial(lookup.objects, Selection(kind, namespace, name))) for kind in kinds
    ]
    errors = []
    for each in asked:
        try:
            if found := lookup.result(each):
                return found[0]
        except LookupFailed as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


def _with_owners(
    lookup: ClusterLookup, schedulers: Sequence[Scheduler], first: LiveObject
) -> tuple[list[LiveObject], NoWorkloadReason | None]:
    """Up to an owner that no scheduler queues, such as a CronJob, or that cannot be read."""
    kinds = [job for each in schedulers for job in each.lookups.job_kinds]
    chain = [first]
    while len(chain) <= _MAX_OWNERS and (owner := chain[-1].metadata.controller):
        known = kind_among(kinds, owner.group, owner.kind)
        if not (known and is_object_name(owner.name)):
            break
        selection = Selection(known.kind, first.metadata.namespace, owner.name)
        try:
            found = lookup.result(lookup.start(partial(lookup.objects, selection)))
        except LookupFailed as error:
            text = f"It belongs to the {owner.kind} {owner.name}, which could not be read."
            return chain, NoWorkloadReason("unknown", text, str(error))
        if not found or found[0].metadata.uid != owner.uid:
            break
        chain.append(found[0])
    return chain, None


def _why(
    lookup: ClusterLookup, scheduler: Scheduler, job: LiveObject, queues: Sequence[str]
) -> list[NoWorkloadReason]:
    lookups = scheduler.lookups
    asked = {each: lookup.start(partial(lookup.objects, each)) for each in lookups.questions(job)}
    answers: dict[Selection, list[LiveObject] | None] = dict.fromkeys(asked)
    for selection, work in asked.items():
        with suppress(LookupFailed):
            answers[selection] = lookup.result(work)
    return lookups.why_none(job, answers, queues)


class Unqueued(NamedTuple):
    """A job that is in a cluster, and has no workload."""

    cluster: Cluster
    group: str
    kind: str
    namespace: str
    name: str
    created_at: datetime | None
    reasons: list[tuple[Scheduler, NoWorkloadReason]]
    events: EventList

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
    with ClusterLookups() as cluster_lookups:
        for cluster, traced in _ask(access, cluster_lookups, clusters, namespace, name):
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
    candidates = _best_first(workloads.filter(generated_from(name)))[:_MAX_CANDIDATES]
    makers = [each for each in candidates if could_have_created(each, name)]
    # train-2-x7k2p is rather of the Job train-2 than the third pod of the Job train.
    return min(makers, key=lambda each: (bool(each.deleted_at), -len(each.job_name)), default=None)


def _ask(
    access: Access,
    cluster_lookups: ClusterLookups,
    clusters: Iterable[Cluster],
    namespace: str,
    name: str,
) -> Iterator[tuple[Cluster, _LiveJob | LookupFailed]]:
    """All at the same time. Those that have no such job are left out."""
    local_queues = access.queues().filter(level=Level.LOCAL_QUEUE, namespace=namespace)
    local = list(local_queues.order_by("name").values_list("cluster", "scheduler", "name"))
    asked: list[tuple[Cluster, ClusterLookup, Future[_LiveJob | None]]] = []
    for cluster in clusters:
        queues = {
            each.adapter: [row[2] for row in local if row[:2] == (cluster.pk, each.adapter.name)]
            for each in cluster.installations
        }
        try:
            lookup = cluster_lookups.to(cluster, _kinds_needed(list(queues)))
        except LookupFailed as error:
            yield cluster, error
            continue
        asked.append(
            (
                cluster,
                lookup,
                lookup.start(partial(_read_live_job, lookup, queues, namespace, name)),
            )
        )
    for cluster, lookup, work in asked:
        try:
            if traced := lookup.result(work, is_last=True):
                yield cluster, traced
        except LookupFailed as error:
            yield cluster, error


def _workload_of(
    workloads: QuerySet[Workload], cluster: Cluster, traced: _LiveJob
) -> Workload | None:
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


def _has_outlived(traced: _LiveJob, stored: Workload | None) -> bool:
    """Whether it is the ended job of that deleted workload, and not a new one of its name."""
    made_at = traced.job.metadata.creation_timestamp
    if not (stored and stored.finished_at and made_at):
        return False
    return made_at <= stored.finished_at


def _unqueued(access: Access, cluster: Cluster, traced: _LiveJob) -> Unqueued:
    kind, metadata = traced.job.kind, traced.job.metadata
    redactor = Discretion(access, cluster, metadata.namespace)
    if isinstance(traced.events, LookupFailed):
        told = EventList(traced.events.as_problem(redactor.sees_all))
    else:
        told = EventList(
            items=panel.visible_events(
                traced.events, lambda text: redactor.say(panel.clean_message(text), [metadata.uid])
            )
        )
    names = kind.group, kind.name, metadata.namespace, metadata.name
    return Unqueued(cluster, *names, metadata.creation_timestamp, traced.reasons, told)
