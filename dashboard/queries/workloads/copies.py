"""Decides which workloads are copies of which, and whose cause a manager's workload shows.

MultiKueue gives a copy the namespace and name of the manager's workload, and an origin label."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from django.db.models import QuerySet
from msgspec.structs import replace

from dashboard.domain.dispatch import MAX_CLOCK_DIFFERENCE, DispatchSetup
from dashboard.domain.pending_queues import NO_CAUSES, PendingCause
from dashboard.domain.workloads import COUNTED_STATES, WorkloadProgress, WorkloadState
from dashboard.models import Cluster, Workload
from dashboard.models.fields import Epoch
from dashboard.queries.workloads.pending_queues import attach_causes

# These are the first fields of `BriefWorkload`.
_COLUMNS = (
    *("pk", "scheduler", "uid", "namespace", "name", "origin", "state"),
    *("cluster_queue", "local_queue", "scheduling_hash", "sort_key", "progress", "cluster_id"),
)


@dataclass(slots=True, eq=False)
class BriefWorkload:
    """Has what linking needs of a `Workload`. Counts link thousands, and models load slowly."""

    pk: int
    scheduler: str
    uid: str
    namespace: str
    name: str
    origin: str
    state: str
    cluster_queue: str
    local_queue: str
    scheduling_hash: int
    sort_key: str
    progress: WorkloadProgress
    cluster_id: int
    cluster: Cluster = field(init=False)
    dispatch_setup: DispatchSetup = field(init=False)
    created_at: datetime | None = None
    pending_cause: PendingCause | None = None
    # Only workloads that exist are read like this, and the second matters only for ended ones.
    deleted_at: datetime | None = None
    admitted_at: datetime | None = None
    manager: "BriefWorkload | None" = None
    copies: Sequence["BriefWorkload"] = ()
    explained_by: "BriefWorkload | None" = None
    own_cause: PendingCause | None = None


Linkable = TypeVar("Linkable", Workload, BriefWorkload)


def read_briefly(rows: QuerySet[Workload], clusters: Mapping[int, Cluster]) -> list[BriefWorkload]:
    """Read workloads that have not been deleted, each with its own cause."""
    setups = {
        (cluster.pk, name): setup.dispatch
        for cluster in clusters.values()
        for name, setup in cluster.setups.items()
    }
    no_setup, workloads = DispatchSetup(), []
    for created, *values in rows.values_list(Epoch("created_at"), *_COLUMNS):
        workload = BriefWorkload(*values)
        workload.cluster = clusters[workload.cluster_id]
        workload.dispatch_setup = setups.get((workload.cluster_id, workload.scheduler), no_setup)
        if created is not None:
            workload.created_at = datetime.fromtimestamp(created, UTC)
        workloads.append(workload)
    attach_causes(workloads)
    return workloads


def link(rows: Sequence[Linkable]) -> None:
    """Set `manager` or `copies`, and give a waiting workload the cause that its worker has."""
    originals: defaultdict[tuple[str, str], list[Linkable]] = defaultdict(list)
    for row in rows:
        if row.dispatch_setup.may_dispatch(row.progress):
            originals[row.namespace, row.name].append(row)
    copies: defaultdict[Linkable, list[Linkable]] = defaultdict(list)
    for copy in rows:
        if copy.origin:
            for original in _originals_of(copy, originals[copy.namespace, copy.name]):
                copy.manager = copy.manager or original
                copies[original].append(copy)
    for original, its_copies in copies.items():
        original.copies = _current_copies(original, its_copies)
        _take_worker_cause(original)


def _originals_of(copy: Linkable, same_name: Sequence[Linkable]) -> list[Linkable]:
    """Return the workload from which the copy was made, or none if that is ambiguous.

    There are several only if one manager has been read under several names."""
    candidates = [row for row in same_name if _could_have_made(row, copy)]
    if len(candidates) < 2:
        return candidates
    candidates = [row for row in candidates if row.dispatch_setup.origin] or candidates
    # A name can be used again, as by a pod group. Each cluster's latest workload counts.
    latest = {row.cluster_id: row for row in sorted(candidates, key=lambda row: row.pk)}
    originals = sorted(latest.values(), key=lambda row: (row.cluster.is_dump, row.cluster.name))
    if not copy.deleted_at:
        originals = [row for row in originals if not row.deleted_at] or originals
    return originals if len({row.uid for row in originals}) == 1 else []


def _could_have_made(original: Linkable, copy: Linkable) -> bool:
    if original.cluster_id == copy.cluster_id:
        return False
    if original.dispatch_setup.origin not in (None, copy.origin):
        return False
    if copy.deleted_at and original.created_at and copy.deleted_at < original.created_at:
        return False
    if not (original.created_at and copy.created_at):
        return True
    return original.created_at <= copy.created_at + MAX_CLOCK_DIFFERENCE


def _current_copies(original: Linkable, copies: Sequence[Linkable]) -> list[Linkable]:
    """Return the copies that exist or, once the job has ended, the one that ran last."""
    if present := [copy for copy in copies if not copy.deleted_at]:
        return sorted(present, key=lambda copy: copy.cluster.name)
    if original.state in COUNTED_STATES:
        return []
    started = [(copy.admitted_at, copy.pk, copy) for copy in copies if copy.admitted_at]
    return [max(started)[-1]] if started else []


def _take_worker_cause(original: Linkable) -> None:
    """Give a workload that waits for a worker the cause of its most promising copy."""
    own_cause, copies = original.pending_cause, original.copies
    if original.state != WorkloadState.RESERVED or not own_cause or own_cause.is_blocked:
        return
    if {"Retry", "Rejected"} & set(original.progress.checks.values()):
        return
    is_waiting = (copy.pending_cause and copy.state != WorkloadState.ADMITTED for copy in copies)
    if not copies or not all(is_waiting):
        return  # A worker has admitted it, and the manager is about to follow.
    best = copies[0]
    if len(copies) > 1:
        best = min(copies, key=lambda copy: _least_promising_last(original, copy))
    if best.pending_cause:
        original.explained_by, original.own_cause = best, own_cause
        is_blocked = _is_blocked_everywhere(original)
        original.pending_cause = replace(best.pending_cause, is_blocked=is_blocked)


def _least_promising_last(original: Linkable, copy: Linkable) -> tuple[bool, ...]:
    cause = copy.pending_cause or PendingCause()
    is_outdated = copy.cluster.is_outdated_beside(original.cluster)
    is_unexplained = cause.cause in NO_CAUSES
    return cause.is_blocked, is_outdated, is_unexplained, copy.state != WorkloadState.RESERVED


def _is_blocked_everywhere(original: Linkable) -> bool:
    """Tell whether each worker that could take the workload is known to have a blocked copy."""
    for copy in original.copies:
        if not (copy.pending_cause and copy.pending_cause.is_blocked) or copy.cluster.is_stale:
            return False
    workers = original.dispatch_setup.workers_for(original.progress)
    # One worker that is read under two names has its copy twice.
    return 0 < len(workers) <= len({copy.uid for copy in original.copies})
