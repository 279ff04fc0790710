"""Finds a job by its own name, its workload's name, or the name of a pod or child Job."""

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
from dashboard.kube.threads import in_thread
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
from dashboard.queries.lookups.panel import EventList, WireEvent
from dashboard.queries.lookups.redaction import Redactor
from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.lookups import (
    ApiObject,
    JobKind,
    NoWorkloadReason,
    WorkloadObjectRef,
    find_job_kind,
)

_MAX_OWNERS = 5
_MAX_CANDIDATES = 50


class _LiveJob(NamedTuple):
    chain: list[ApiObject]  # The object that has the name, then its owner, and so on.
    job: ApiObject  # The object in the chain that a scheduler would queue.
    reasons: list[tuple[Scheduler, NoWorkloadReason]]  # These apply only if it has no workload.
    events: list[WireEvent] | LookupFailed


def _kinds_needed(schedulers: Iterable[Scheduler]) -> set[Kind]:
    kinds: set[Kind] = set()
    for scheduler in schedulers:
        kinds.update(job.kind for job in scheduler.lookups.job_kinds)
        kinds.update((source.kind for source in scheduler.sources), scheduler.lookups.extra_kinds)
    return kinds


def _read_live_job(
    lookup: ClusterLookup, queues: Mapping[Scheduler, Sequence[str]], namespace: str, name: str
) -> _LiveJob | None:
    """Read the named object and its owners. Return None only if the cluster surely has none.

    `queues` has the cluster's schedulers, each with its local queues in the namespace. This reads
    no database, so any thread may run it."""
    job_kinds = [job for adapter in queues for job in adapter.lookups.job_kinds]
    first = _read_named(lookup, [job.kind for job in job_kinds], namespace, name)
    if first is None:
        return None
    chain, unread_owner = _with_owners(lookup, job_kinds, first)
    # The job is the topmost owner that asks for a scheduler, or else the topmost of all.
    job, schedulers = chain[-1], list(queues)
    for owner in reversed(chain):
        addressed = [adapter for adapter in queues if adapter.lookups.is_meant_for_scheduler(owner)]
        if addressed:
            job, schedulers = owner, addressed
            break
    subject = WorkloadObjectRef(job.kind, job.metadata.name, job.metadata.uid)
    future = in_thread(partial(lookup.read, WireEvent, panel.events_about(namespace, subject)))
    reasons = []
    for adapter in schedulers:
        if unread_owner:
            reasons.append((adapter, unread_owner))
        else:
            causes = _why_no_workload(lookup, adapter, job, queues[adapter])
            reasons += [(adapter, cause) for cause in causes]
    try:
        events, _ = lookup.result(future)
    except LookupFailed as error:
        return _LiveJob(chain, job, reasons, error)
    return _LiveJob(chain, job, reasons, [event for event in events if event.is_about(subject)])


def _read_named(
    lookup: ClusterLookup, kinds: Iterable[Kind], namespace: str, name: str
) -> ApiObject | None:
    """Ask for the name under every kind of job at once, and return the first that exists."""
    selections = (Selection(kind, namespace, name) for kind in dict.fromkeys(kinds))
    futures = [in_thread(partial(lookup.objects, selection)) for selection in selections]
    errors = []
    for future in futures:
        try:
            if objects := lookup.result(future):
                return objects[0]
        except LookupFailed as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


def _with_owners(
    lookup: ClusterLookup, kinds: Sequence[JobKind], first: ApiObject
) -> tuple[list[ApiObject], NoWorkloadReason | None]:
    """Follow the owners, up to one that no scheduler queues, such as a CronJob.

    If an owner cannot be read, also return a reason that says so."""
    chain = [first]
    while len(chain) <= _MAX_OWNERS and (owner := chain[-1].metadata.controller):
        known = find_job_kind(kinds, owner.group, owner.kind)
        if not (known and is_object_name(owner.name)):
            break
        selection = Selection(known.kind, first.metadata.namespace, owner.name)
        try:
            objects = lookup.result(in_thread(partial(lookup.objects, selection)))
        except LookupFailed as error:
            text = f"It belongs to the {owner.kind} {owner.name}, which could not be read."
            return chain, NoWorkloadReason("unknown", text, str(error))
        if not objects or objects[0].metadata.uid != owner.uid:
            break
        chain.append(objects[0])
    return chain, None


def _why_no_workload(
    lookup: ClusterLookup, scheduler: Scheduler, job: ApiObject, queues: Sequence[str]
) -> list[NoWorkloadReason]:
    """Read the objects that the scheduler's adapter asks for, and let it explain the job."""
    selections = scheduler.lookups.selections_for(job)
    futures = {selection: in_thread(partial(lookup.objects, selection)) for selection in selections}
    answers: dict[Selection, list[ApiObject] | None] = dict.fromkeys(futures)
    for selection, future in futures.items():
        with suppress(LookupFailed):
            answers[selection] = lookup.result(future)
    return scheduler.lookups.explain_no_workload(job, answers, queues)


class UnqueuedJob(NamedTuple):
    """Describes a job that exists in a cluster and has no workload."""

    cluster: Cluster
    group: str
    kind: str
    namespace: str
    name: str
    created_at: datetime | None
    reasons: list[tuple[Scheduler, NoWorkloadReason]]
    events: EventList

    @property
    def has_no_workload(self) -> bool:
        """Tell whether it surely has no workload, and not just none that is stored."""
        return all(reason.label not in ("not-polled", "unknown") for _, reason in self.reasons)


@dataclass
class JobSearch:
    """Holds the result of `find_job`. At most one of `workload` and `unqueued` is set."""

    workload: Workload | None = None
    unqueued: UnqueuedJob | None = None
    unasked: list[tuple[Cluster, LookupProblem]] = field(default_factory=list)


def find_job(access: Access, namespace: str, name: str, cluster_name: str = "") -> JobSearch:
    """Look among the stored workloads, and ask the clusters if there is none or it is deleted."""
    named = [cluster for cluster in access.visible_clusters if cluster_name in ("", cluster.name)]
    clusters = [cluster for cluster in named if access.sees(cluster, namespace)]
    workloads = access.workloads().filter(cluster__in=clusters, namespace=namespace)
    stored = _find_stored(
        workloads if cluster_name else access.links.without_copies(workloads), name
    )
    is_valid = is_object_name(namespace) and is_object_name(name)
    if (stored and not stored.deleted_at) or not is_valid:
        return JobSearch(stored)
    search = JobSearch()
    with ClusterLookups() as cluster_lookups:
        for cluster, live in _ask_clusters(access, cluster_lookups, clusters, namespace, name):
            if isinstance(live, LookupFailed):
                search.unasked.append((cluster, live.as_problem(access.sees_all(cluster))))
            elif workload := _match_workload(workloads.filter(cluster=cluster), cluster, live):
                return JobSearch(workload)
            elif not (search.unqueued or _is_same_run(live, stored)):
                search.unqueued = _describe_unqueued(access, cluster, live)
    if not search.unqueued:
        search.workload = stored
    return search


def _current_first(workloads: QuerySet[Workload]) -> QuerySet[Workload]:
    order = "is_gone", F("created_at").desc(nulls_last=True), "-pk"
    return workloads.alias(is_gone=Q(deleted_at__isnull=False)).order_by(*order)


def _find_stored(workloads: QuerySet[Workload], name: str) -> Workload | None:
    """Return the workload that has this name or, failing that, one that could have generated it."""
    is_named = Q(job_name=name) | Q(name=name) | Q(other_names__contains=f" {name} ")
    if exact := _current_first(workloads.filter(is_named)).first():
        return exact
    candidates = _current_first(workloads.filter(generated_from(name)))[:_MAX_CANDIDATES]
    owners = [row for row in candidates if could_have_created(row, name)]
    # train-2-x7k2p more likely belongs to the Job train-2 than to index 2 of the Job train.
    return min(owners, key=lambda row: (bool(row.deleted_at), -len(row.job_name)), default=None)


def _ask_clusters(
    access: Access, lookups: ClusterLookups, clusters: Iterable[Cluster], namespace: str, name: str
) -> Iterator[tuple[Cluster, _LiveJob | LookupFailed]]:
    """Ask all clusters at the same time, and leave out those that have no such job."""
    local_queues = access.queues().filter(level=Level.LOCAL_QUEUE, namespace=namespace)
    rows = list(local_queues.order_by("name").values_list("name", "cluster", "scheduler"))
    asked: list[tuple[Cluster, ClusterLookup, Future[_LiveJob | None]]] = []
    for cluster in clusters:
        queues = {}
        for installation in cluster.installations:
            scope = [cluster.pk, installation.adapter.name]
            queues[installation.adapter] = [queue for queue, *where in rows if where == scope]
        try:
            lookup = lookups.open(cluster, _kinds_needed(queues))
        except LookupFailed as error:
            yield cluster, error
            continue
        future = in_thread(partial(_read_live_job, lookup, queues, namespace, name))
        asked.append((cluster, lookup, future))
    for cluster, lookup, future in asked:
        try:
            if live := lookup.result(future, is_last=True):
                yield cluster, live
        except LookupFailed as error:
            yield cluster, error


def _match_workload(rows: QuerySet[Workload], cluster: Cluster, live: _LiveJob) -> Workload | None:
    """Find the stored workload of a live job, by the names of its objects and their owners."""
    condition = Q(pk__in=[])
    for link in live.chain:
        owners = link.metadata.owner_references
        jobs = [(link.kind.group, link.kind.name, link.metadata.name)]
        jobs += [(owner.group, owner.kind, owner.name) for owner in owners]
        for group, kind, name in jobs:
            condition |= Q(job_group=group, job_kind=kind, job_name=name)
        for installation in cluster.installations:
            if name := storable(installation.adapter.lookups.workload_name(link)):
                condition |= Q(scheduler=installation.adapter.name, name=name)
    present = rows.filter(deleted_at=None)
    if workload := _current_first(present.filter(condition)).first():
        return workload
    unread_owner = live.chain[-1].metadata.controller
    return _find_stored(present, unread_owner.name) if unread_owner else None


def _is_same_run(live: _LiveJob, stored: Workload | None) -> bool:
    """Tell whether the live job is the finished one of the deleted workload, not a new one."""
    created_at = live.job.metadata.creation_timestamp
    finished_at = stored.finished_at if stored else None
    return bool(created_at and finished_at and created_at <= finished_at)


def _describe_unqueued(access: Access, cluster: Cluster, live: _LiveJob) -> UnqueuedJob:
    kind, metadata = live.job.kind, live.job.metadata
    redactor = Redactor(access, cluster, metadata.namespace)
    if isinstance(live.events, LookupFailed):
        events = EventList(live.events.as_problem(redactor.sees_all))
    else:
        redact = partial(redactor.redact, own_uids=[metadata.uid])
        items = panel.visible_events(live.events, lambda text: redact(panel.clean_message(text)))
        events = EventList(items=items)
    names = kind.group, kind.name, metadata.namespace, metadata.name
    return UnqueuedJob(cluster, *names, metadata.creation_timestamp, live.reasons, events)
