"""Links a manager cluster's workloads with their copies on worker clusters, for one request.

The link is made on reading, among the rows that the user sees. So it depends neither on the
clusters' names nor on the order in which they were read, and it holds for a past moment too."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import Concat

from dashboard.domain.pending_queues import CauseTally, PendingCause
from dashboard.domain.workloads import ENDED_STATES, HOLDING_STATES, WorkloadState
from dashboard.models import Cluster, Installation, Workload
from dashboard.models.worker_links import WorkerLinkKey, read_worker_links, workers_by_name
from dashboard.models.workloads import IS_COPY, MAY_BE_DISPATCHED
from dashboard.queries.workloads.copies import BriefWorkload, link, read_briefly
from dashboard.queries.workloads.pending_queues import attach_causes, sql_list

_NEVER = datetime.min.replace(tzinfo=UTC)
_QueueTally = tuple[str, CauseTally]  # The first is a cluster queue.


class DispatchedJob(NamedTuple):
    original: BriefWorkload
    copies: Sequence[BriefWorkload]

    @property
    def duplicates(self) -> list[BriefWorkload]:
        """Return all of its rows but one: the copy that runs, or else the manager's."""
        running = (copy for copy in self.copies if copy.state == WorkloadState.ADMITTED)
        counted = next(running, self.original)
        return [row for row in (self.original, *self.copies) if row is not counted]


class WorkloadLinks:
    """Finds, for one request, which of the visible workloads are the same job."""

    def __init__(
        self, clusters: Sequence[Cluster], visible: Callable[[], QuerySet[Workload]]
    ) -> None:
        self._clusters = {cluster.pk: cluster for cluster in clusters}
        self._visible = visible
        # Once this is true, the answer may change with the data of any visible cluster.
        self.spans_clusters = False

    def attach(self, workloads: Iterable[Workload]) -> None:
        """Set `manager` or `copies`, and give a waiting workload the cause that its worker has.

        The workloads must have their own causes already."""
        linkable = [
            row for row in workloads if row.origin or row.dispatch_setup.may_dispatch(row.progress)
        ]
        if not linkable or len(self._clusters) < 2:
            return
        self.spans_clusters = True
        same_name = Q(
            namespace__in={row.namespace for row in linkable},
            name__in={row.name for row in linkable},
        )
        others = self._visible().filter(same_name).exclude(pk__in=[row.pk for row in linkable])
        # Each half of the union uses one partial index.
        found = list(others.filter(IS_COPY).union(others.filter(MAY_BE_DISPATCHED), all=True))
        for row in found:
            row.cluster = self._clusters[row.cluster_id]
        attach_causes(found)
        link([*linkable, *found])

    def jobs_within(self, clusters: Sequence[Cluster]) -> list[DispatchedJob]:
        """Return the jobs that hold quota on one of these clusters, and have a copy on another."""
        wanted = {cluster.pk for cluster in clusters}
        if len(wanted) < 2 or not Workload.objects.filter(IS_COPY).exists():
            return []
        jobs = (
            DispatchedJob(original, [copy for copy in original.copies if copy.cluster_id in wanted])
            for original in self._with_copies(*HOLDING_STATES)
        )
        return [job for job in jobs if job.copies and job.original.cluster_id in wanted]

    def tally_corrections(self, manager: Installation) -> list[_QueueTally]:
        """Return the tallies that move each workload from its stored cause to its worker's."""
        if len(self._clusters) < 2 or manager not in self._managers:
            return []
        reserved = self._visible().filter(MAY_BE_DISPATCHED, state=WorkloadState.RESERVED)
        if not reserved.filter(**manager.columns).exists():
            return []
        waiting = _of_installation(manager, self._waiting)
        explained = [row for row in waiting if row.explained_by]
        own_causes = _tallies(((row, row.own_cause) for row in explained), sign=-1)
        return own_causes + _tallies(((row, row.pending_cause) for row in explained), sign=1)

    def tallies_of_copies(self, worker: Installation) -> list[_QueueTally]:
        """Return the negative tallies that take out the copies of workloads which wait."""
        copies = _of_installation(worker, {copy for row in self._waiting for copy in row.copies})
        return _tallies(((copy, copy.pending_cause) for copy in copies), sign=-1)

    @cached_property
    def _waiting(self) -> list[BriefWorkload]:
        """Return the managers' workloads that wait for a worker, and have a copy."""
        return self._with_copies(WorkloadState.RESERVED)

    def _with_copies(self, *states: WorkloadState) -> list[BriefWorkload]:
        if len(self._clusters) < 2:
            return []
        present = self._visible().filter(deleted_at=None)
        managers = present.filter(MAY_BE_DISPATCHED, self._on_managers(), state__in=states)
        if not (originals := read_briefly(managers, self._clusters)):
            return []
        self.spans_clusters = True
        copies = present.filter(IS_COPY, name__in=managers.values("name"))
        link([*originals, *read_briefly(copies, self._clusters)])
        return [original for original in originals if original.copies]

    def with_worker_causes(self, by_own_cause: Q, is_wanted: Callable[[PendingCause], bool]) -> Q:
        """Correct a filter by cause for the workloads whose cause is their worker's."""
        causes = {row.pk: row.pending_cause for row in self._waiting if row.explained_by}
        if not causes:
            return by_own_cause
        wanted = (pk for pk, cause in causes.items() if cause and is_wanted(cause))
        return (by_own_cause & ~Q(pk__in=sql_list(causes))) | Q(pk__in=sql_list(wanted))

    def without_copies(self, rows: QuerySet[Workload], *of_managers: Q) -> QuerySet[Workload]:
        """Leave out each copy whose manager's workload is visible and meets these conditions."""
        if len(self._clusters) < 2:
            return rows
        full_name = Concat("namespace", Value("/"), "name", output_field=TextField())
        copies = Workload.objects.filter(IS_COPY).alias(full_name=full_name)
        originals = self._visible().filter(MAY_BE_DISPATCHED, *of_managers)
        for origin in {manager.setup.dispatch.origin for manager in self._managers}:
            names = originals.filter(self._on_managers(origin or "")).values(full_name=full_name)
            its_copies = copies if origin is None else copies.filter(origin=origin)
            # A copy that has outlived the manager's workload is all that is left of the job.
            present = its_copies.filter(full_name__in=names.filter(deleted_at=None))
            ended = its_copies.filter(full_name__in=names, state__in=ENDED_STATES)
            rows = rows.exclude(pk__in=present.values("pk")).exclude(pk__in=ended.values("pk"))
        return rows

    def workers_named(self, manager: Cluster, name: str) -> list[Cluster]:
        """Return the clusters that the manager calls by this name, the last one read first.

        There are several only if one worker has been read under several names."""
        worker_ids = workers_by_name(self._worker_links, manager).get(name, ())
        workers = [self._clusters[worker_id] for worker_id in worker_ids]
        return sorted(workers, key=lambda worker: (worker.polled_at or _NEVER, worker.name))[::-1]

    def managers_of(self, worker: Cluster, origin: str) -> set[Cluster]:
        """Return the clusters whose workloads the worker's copies of this origin belong to."""
        return {
            self._clusters[key.manager_id]
            for key in self._worker_links
            if (key.worker_id, key.origin) == (worker.pk, origin)
        }

    @cached_property
    def _worker_links(self) -> Counter[WorkerLinkKey]:
        self.spans_clusters = True
        return read_worker_links(self._clusters.values())

    @cached_property
    def _managers(self) -> list[Installation]:
        """Return the installations that may dispatch workloads."""
        return [
            installation
            for cluster in self._clusters.values()
            for installation in cluster.installations
            if not installation.setup.dispatch.is_known_not_to_dispatch
        ]

    def _on_managers(self, origin: str | None = None) -> Q:
        """Select the rows of all managers, or of those with this origin. "" is an unknown one."""
        condition = Q(pk__in=[])
        for manager in self._managers:
            if origin in (None, manager.setup.dispatch.origin or ""):
                condition |= Q(**manager.columns)
        return condition


def _of_installation(
    installation: Installation, rows: Iterable[BriefWorkload]
) -> list[BriefWorkload]:
    scope = installation.cluster.pk, installation.adapter.name
    return [row for row in rows if (row.cluster_id, row.scheduler) == scope]


def _tallies(
    causes: Iterable[tuple[BriefWorkload, PendingCause | None]], sign: int
) -> list[_QueueTally]:
    sizes = Counter(
        (row.cluster_queue, row.namespace, row.local_queue, cause.cause, cause.is_blocked)
        for row, cause in causes
        if cause
    )
    return [(key[0], CauseTally(*key[1:], sign * size)) for key, size in sizes.items()]
