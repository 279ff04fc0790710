"""Links a manager cluster's workloads with their copies on worker clusters.

MultiKueue gives a copy the namespace and name of the manager's workload, and an origin label. The
link is made on reading, among the rows that the user sees. So it depends neither on the clusters'
names nor on the order in which they were read, and it holds for a past moment too."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import Concat
from msgspec.structs import replace

from dashboard.domain.pending_queues import CauseTally, PendingCause
from dashboard.domain.workloads import COUNTED_STATES, ENDED_STATES, HOLDING_STATES, WorkloadState
from dashboard.models import Cluster, Installation, Workload
from dashboard.queries.workloads.pending_queues import attach_causes, sql_list

# SQLite takes the partial indexes of these rows only if a query repeats their conditions.
_IS_COPY = Q(origin__gt="")
_MAY_BE_DISPATCHED = Q(has_admission_checks=True, origin="")
_MAX_CLOCK_DIFFERENCE = timedelta(minutes=5)
_MAX_SAMPLE = 200  # So many of the newest workloads tell which clusters belong together.
_UNUSED_IN_COUNTS = ("timeline", "scheduling_status", "other_names")


_QueueTally = tuple[str, CauseTally]  # The first is a cluster queue.


class DispatchedJob(NamedTuple):
    original: Workload
    copies: Sequence[Workload]

    @property
    def duplicates(self) -> list[Workload]:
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
        linkable = [row for row in workloads if row.origin or row.may_be_dispatched]
        if not linkable or len(self._clusters) < 2:
            return
        self.spans_clusters = True
        same_name = Q(
            namespace__in={row.namespace for row in linkable},
            name__in={row.name for row in linkable},
        )
        others = self._visible().filter(same_name).exclude(pk__in=[row.pk for row in linkable])
        # Each half of the union uses one partial index.
        found = list(others.filter(_IS_COPY).union(others.filter(_MAY_BE_DISPATCHED), all=True))
        self._link([*linkable, *self._with_causes(found)])

    def jobs_within(self, clusters: Sequence[Cluster]) -> list[DispatchedJob]:
        """Return the jobs that hold quota on one of these clusters, and have a copy on another."""
        wanted = set(clusters)
        if len(wanted) < 2 or not Workload.objects.filter(_IS_COPY).exists():
            return []
        jobs = (
            DispatchedJob(original, [copy for copy in original.copies if copy.cluster in wanted])
            for original in self._with_copies(*HOLDING_STATES)
        )
        return [job for job in jobs if job.copies and job.original.cluster in wanted]

    def tally_corrections(self, manager: Installation) -> list[_QueueTally]:
        """Return the tallies that move each workload from its stored cause to its worker's."""
        if manager not in self._managers:
            return []
        return [
            _tally(row, cause, size)
            for row in self._waiting
            if row.installation == manager and row.own_cause and row.pending_cause
            for cause, size in ((row.own_cause, -1), (row.pending_cause, 1))
        ]

    def tallies_of_copies(self, worker: Installation) -> list[_QueueTally]:
        """Return the negative tallies that take out the copies of workloads which wait."""
        copies = {copy for row in self._waiting for copy in row.copies}
        return [
            _tally(copy, copy.pending_cause, -1)
            for copy in copies
            if copy.installation == worker and copy.pending_cause
        ]

    @cached_property
    def _waiting(self) -> list[Workload]:
        """Return the managers' workloads that wait for a worker, and have a copy."""
        return self._with_copies(WorkloadState.RESERVED)

    def _with_copies(self, *states: WorkloadState) -> list[Workload]:
        if len(self._clusters) < 2:
            return []
        present = self._visible().filter(deleted_at=None).defer(*_UNUSED_IN_COUNTS)
        managers = present.filter(_MAY_BE_DISPATCHED, self._on_managers(), state__in=states)
        if not (originals := self._with_causes(list(managers))):
            return []
        self.spans_clusters = True
        copies = present.filter(_IS_COPY, name__in=managers.values("name"))
        self._link([*originals, *self._with_causes(list(copies))])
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
        copies = Workload.objects.filter(_IS_COPY).alias(full_name=full_name)
        originals = self._visible().filter(_MAY_BE_DISPATCHED, *of_managers)
        for origin in {manager.setup.dispatch.origin for manager in self._managers}:
            names = originals.filter(self._on_managers(origin or "")).values(full_name=full_name)
            its_copies = copies if origin is None else copies.filter(origin=origin)
            # A copy that has outlived the manager's workload is all that is left of the job.
            present = its_copies.filter(full_name__in=names.filter(deleted_at=None))
            ended = its_copies.filter(full_name__in=names, state__in=ENDED_STATES)
            rows = rows.exclude(pk__in=present.values("pk")).exclude(pk__in=ended.values("pk"))
        return rows

    def worker_named(self, manager: Cluster, name: str) -> Cluster | None:
        """Return the cluster that the manager calls by this name, if a job there has shown it."""
        originals = self._sample(_MAY_BE_DISPATCHED, cluster=manager, worker_cluster=name)
        workers = Counter(
            copy.cluster for row in originals for copy in row.copies if copy.reserved_at
        )
        return workers.most_common(1)[0][0] if workers else None

    def managers_of(self, worker: Cluster, origin: str) -> set[Cluster]:
        """Return the clusters whose workloads the worker's copies of this origin belong to."""
        copies = self._sample(_IS_COPY, cluster=worker, origin=origin)
        return {copy.manager.cluster for copy in copies if copy.manager}

    def _sample(self, role: Q, **columns: object) -> list[Workload]:
        if len(self._clusters) < 2:
            return []
        self.spans_clusters = True
        # One cluster may have been read further than the other, so the oldest are taken too.
        rows = self._visible().filter(role, **columns)
        sample = list({*rows.order_by("-pk")[:_MAX_SAMPLE], *rows.order_by("pk")[:_MAX_SAMPLE]})
        self.attach(sample)
        return sample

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

    def _with_causes(self, rows: list[Workload]) -> list[Workload]:
        for row in rows:
            row.cluster = self._clusters[row.cluster_id]
        attach_causes(rows)
        return rows

    def _link(self, rows: Sequence[Workload]) -> None:
        originals: defaultdict[tuple[str, str], list[Workload]] = defaultdict(list)
        for row in rows:
            if row.may_be_dispatched:
                originals[row.namespace, row.name].append(row)
        copies: defaultdict[Workload, list[Workload]] = defaultdict(list)
        for copy in rows:
            if copy.origin:
                for original in _originals_of(copy, originals[copy.namespace, copy.name]):
                    copy.manager = copy.manager or original
                    copies[original].append(copy)
        for original, its_copies in copies.items():
            original.copies = _current_copies(original, its_copies)
            _take_worker_cause(original)


def _tally(workload: Workload, cause: PendingCause, size: int) -> _QueueTally:
    local_queue = workload.namespace, workload.local_queue
    return workload.cluster_queue, CauseTally(*local_queue, cause.cause, cause.is_blocked, size)


def _originals_of(copy: Workload, same_name: Sequence[Workload]) -> list[Workload]:
    """Return the workload from which the copy was made, or none if that is ambiguous.

    There are several only if one manager has been read under several names."""
    candidates = [row for row in same_name if _could_have_made(row, copy)]
    candidates = [row for row in candidates if row.dispatch_setup.origin] or candidates
    # A name can be used again, as by a pod group. Each cluster's latest workload counts.
    latest = {row.cluster_id: row for row in sorted(candidates, key=lambda row: row.pk)}
    originals = sorted(latest.values(), key=lambda row: (row.cluster.is_dump, row.cluster.name))
    if not copy.deleted_at:
        originals = [row for row in originals if not row.deleted_at] or originals
    return originals if len({row.uid for row in originals}) == 1 else []


def _could_have_made(original: Workload, copy: Workload) -> bool:
    if original.cluster_id == copy.cluster_id:
        return False
    if original.dispatch_setup.origin not in (None, copy.origin):
        return False
    if copy.deleted_at and original.created_at and copy.deleted_at < original.created_at:
        return False
    if not (original.created_at and copy.created_at):
        return True
    return original.created_at <= copy.created_at + _MAX_CLOCK_DIFFERENCE


def _current_copies(original: Workload, copies: Sequence[Workload]) -> list[Workload]:
    """Return the copies that exist or, once the job has ended, the one that ran last."""
    if present := [copy for copy in copies if not copy.deleted_at]:
        return sorted(present, key=lambda copy: copy.cluster.name)
    if original.state in COUNTED_STATES:
        return []
    started = [(copy.admitted_at, copy.pk, copy) for copy in copies if copy.admitted_at]
    return [max(started)[-1]] if started else []


def _take_worker_cause(original: Workload) -> None:
    """Give a workload that waits for a worker the cause of its most promising copy."""
    own_cause, copies = original.pending_cause, original.copies
    if original.state != WorkloadState.RESERVED or not own_cause or own_cause.is_blocked:
        return
    if {"Retry", "Rejected"} & set(original.progress.checks.values()):
        return
    if not copies or not all(copy.pending_cause for copy in copies):
        return  # A worker has admitted it, and the manager is about to follow.
    best = min(copies, key=_least_promising_last)
    if best.pending_cause:
        original.explained_by, original.own_cause = best, own_cause
        is_blocked = _is_blocked_everywhere(original)
        original.pending_cause = replace(best.pending_cause, is_blocked=is_blocked)


def _least_promising_last(copy: Workload) -> tuple[bool, ...]:
    return copy.is_blocked, copy.is_outdated, not copy.cause, not copy.reserved_at


def _is_blocked_everywhere(original: Workload) -> bool:
    """Tell whether each worker that could take the workload is known to have a blocked copy."""
    if not (workers := original.workers):
        return False
    if any(not copy.is_blocked or copy.cluster.is_stale for copy in original.copies):
        return False
    # One worker that is read under two names has its copy twice.
    return len({copy.uid for copy in original.copies}) >= len(workers)
