"""Finds out which cluster a MultiKueue manager's name for a worker stands for, and keeps that.

Only a job that is on both clusters shows it. Reports reach back further than workloads are kept,
so what the jobs have shown is stored each time that a cluster's history is summed up."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from django.db import models
from django.db.models import Case, Count, OuterRef, Q, Subquery, TextField, Value, When
from django.db.models.functions import Coalesce
from django.db.models.lookups import IsNull, LessThanOrEqual

from dashboard.domain.dispatch import MAX_CLOCK_DIFFERENCE
from dashboard.domain.history.series import from_epoch
from dashboard.models.clusters import Cluster, Installation
from dashboard.models.fields import Epoch
from dashboard.models.history import Retention
from dashboard.models.past import TimeAwareModel
from dashboard.models.workloads import IS_COPY, MAY_BE_DISPATCHED, Workload


class WorkerLinkKey(NamedTuple):
    manager_id: int
    worker_id: int
    origin: str  # The label of the manager's copies.
    name: str  # The manager's name for the worker. It is empty for jobs that did not run there.


class WorkerLink(TimeAwareModel):
    """Records that a manager has dispatched jobs to a worker."""

    manager = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    worker = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    origin = models.TextField()
    name = models.TextField()
    jobs = models.IntegerField()  # The most jobs that have shown this at one time.

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=("manager", "worker", "origin", "name"), name="one_worker_link"
            ),
        )


def read_worker_links(clusters: Collection[Cluster]) -> Counter[WorkerLinkKey]:
    """Return the links among these clusters, each with the number of jobs that have shown it."""
    if len(clusters) < 2:
        return Counter()
    stored = WorkerLink.objects.filter(manager__in=clusters, worker__in=clusters)
    rows = stored.values_list(*WorkerLinkKey._fields, "jobs")
    links = Counter({WorkerLinkKey(*key): jobs for *key, jobs in rows})
    for cluster in clusters:
        for installation in cluster.installations:
            if not installation.setup.dispatch.is_known_not_to_dispatch:
                links |= Counter(dict(_shown_by_workloads(installation, clusters)))
    return links


def workers_by_name(links: Mapping[WorkerLinkKey, int], manager: Cluster) -> dict[str, set[int]]:
    """Return the ids of the clusters that each of the manager's names for a worker stands for.

    A worker may be read under several names, and the manager may have renamed it. But it is only
    one of the workers that the manager has now. If two admit a job at once, the copy that is
    deleted again suggests otherwise, so the name that most jobs have shown counts."""
    removed_names, current_names = set(), {}
    known = {name for setup in manager.setups.values() for name in setup.dispatch.workers}
    for link in sorted(links, key=lambda link: (links[link], link)):
        if link.manager_id != manager.pk or not link.name:
            continue
        if known and link.name not in known:
            removed_names.add((link.worker_id, link.name))
        else:
            current_names[link.worker_id] = link.name
    workers: dict[str, set[int]] = {}
    for worker_id, name in (*removed_names, *current_names.items()):
        workers.setdefault(name, set()).add(worker_id)
    return workers


def _changed_since_stored(manager: Cluster, clusters: Collection[Cluster]) -> Q:
    """Select the other clusters' workloads, less those whose links have been stored already."""
    folded_until = dict(Retention.objects.values_list("cluster", "folded_until"))
    condition = Q(pk__in=[])
    for worker in clusters:
        if worker != manager:
            stored_until = min(folded_until.get(manager.pk, 0), folded_until.get(worker.pk, 0))
            condition |= Q(cluster=worker, changed_at__gte=from_epoch(stored_until))
    return condition


def _shown_by_workloads(
    manager: Installation, clusters: Collection[Cluster]
) -> Iterator[tuple[WorkerLinkKey, int]]:
    """Count the recent copies of the manager's workloads, by the link that each of them shows."""
    originals = Workload.objects.filter(MAY_BE_DISPATCHED, **manager.columns)
    if not originals.exists():
        return
    copies = Workload.objects.filter(IS_COPY, _changed_since_stored(manager.cluster, clusters))
    if origin := manager.setup.dispatch.origin:
        copies = copies.filter(origin=origin)
    margin = int(MAX_CLOCK_DIFFERENCE.total_seconds())
    # Copies are made anew for each reservation. An earlier one may have run on another worker.
    is_of_last_reservation = LessThanOrEqual(
        Epoch(Coalesce("reserved_at", "created_at")), Epoch(OuterRef("created_at")) + margin
    )
    was_there_to_the_end = Q(IsNull(OuterRef("deleted_at"), True)) | LessThanOrEqual(
        Epoch(Coalesce("finished_at", "deleted_at")), Epoch(OuterRef("deleted_at")) + margin
    )
    has_run_it = Q(IsNull(OuterRef("admitted_at"), False)) & was_there_to_the_end
    name_if_run = Case(
        When(has_run_it, "worker_cluster"), default=Value(""), output_field=TextField()
    )
    its_originals = originals.filter(
        is_of_last_reservation, namespace=OuterRef("namespace"), name=OuterRef("name")
    )
    names = its_originals.values_list(name_if_run)
    # To order by the column itself, SQLite would scan that column's index once for each copy.
    latest_first = names.order_by(Epoch("created_at").desc())
    named = copies.annotate(worker_name=Subquery(latest_first[:1]))
    counts = named.values_list("cluster", "origin", "worker_name").annotate(jobs=Count("*"))
    for worker_id, origin, name, jobs in counts:
        if name is not None:
            yield WorkerLinkKey(manager.cluster.pk, worker_id, origin, name), jobs
