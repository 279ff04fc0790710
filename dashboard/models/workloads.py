"""Defines the tables of workloads, and of the objects that some workloads are assembled from."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from django.db import models

from dashboard.domain import workloads
from dashboard.domain.dispatch import DispatchSetup, WorkerStatus
from dashboard.domain.gpu_use import GpuReading
from dashboard.domain.pending_queues import NO_CAUSES, PendingCause
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation, QueuePath
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import HOLDING_STATES, WorkloadGroup, WorkloadRecord, WorkloadState
from dashboard.models.clusters import ClusterObject, unique_in_scheduler
from dashboard.models.fields import lists_name, record_field
from dashboard.models.planning import NewestFirst

# SQLite takes the partial indexes of these rows only if a query repeats their conditions.
IS_COPY = models.Q(origin__gt="")
HAS_NODE_CAUSE = models.Q(node_cause__gt="")
MAY_BE_DISPATCHED = models.Q(has_admission_checks=True, origin="")


class WorkloadFacts(ClusterObject):
    """Has the columns that a workload shares with its revisions."""

    uid = models.TextField()
    job_group = models.TextField(default="")
    job_kind = models.TextField()
    job_name = models.TextField()
    local_queue = models.TextField()
    # This is the one that it names, or where it has or had quota, or where its local queue leads.
    cluster_queue = models.TextField()
    state = models.TextField()
    priority = models.IntegerField(null=True)
    priority_class = models.TextField()
    created_at = models.DateTimeField(null=True)
    reserved_at = models.DateTimeField(null=True)
    admitted_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)
    resources = record_field(workloads.WorkloadResources)
    progress = record_field(workloads.WorkloadProgress)
    occupies_queue = models.BooleanField(default=False)
    scheduling_status = record_field(workloads.SchedulingStatus, default=workloads.SchedulingStatus)
    scheduling_hash = models.BigIntegerField(default=0)  # See `WorkloadGroup`.
    sort_key = models.TextField(default="")
    timeline = record_field(tuple[TimelineEntry, ...], default=tuple)
    other_names = models.TextField(default="")
    submitter = models.TextField(default="", db_default="")
    submitter_key = models.TextField(default="", db_default="")
    waiting_since = models.DateTimeField(null=True)  # It waits to start, or for its pods.
    eviction_count = models.IntegerField(default=0)
    held_flavors = models.TextField(default="")  # The `name_list` of those in `resources.held`.
    is_stopping = models.BooleanField(default=False)  # It was evicted, and still holds its quota.
    # These three are copied from `progress`, to find the same job on a manager and its workers.
    origin = models.TextField(default="", db_default="")
    worker_cluster = models.TextField(default="", db_default="")
    has_admission_checks = models.BooleanField(default=False, db_default=False)
    # These are set while it holds quota and pods that it needs have no node. Unless it is
    # admitted, its pending cause says why. The time is set once those pods have been refused.
    node_cause = models.TextField(default="", db_default="")
    node_cause_blocks = models.BooleanField(default=False, db_default=False)
    unplaced_since = models.DateTimeField(null=True)
    digest = models.TextField()  # Of its record less the message, which can flap without end.
    changed_at = models.DateTimeField()  # The poll that wrote this row, and so the message's age.

    class Meta:
        abstract = True


class Workload(WorkloadFacts):
    """Holds a workload. The row outlives its object."""

    unchanged_since = models.BigIntegerField(default=0)  # In microseconds. See `WorkloadRevision`.

    # These are not stored. `queries.workloads.pending_queues` sets them.
    _pending_cause: PendingCause | None = None
    position: int | None = None
    local_position: int | None = None
    # Nor are these, which `queries.workloads.links` sets.
    manager: "Workload | None" = None  # If this is a worker's copy, the manager's workload.
    copies: Sequence["Workload"] = ()
    explained_by: "Workload | None" = None  # The copy from which `pending_cause` is taken.
    own_cause: PendingCause | None = None  # The cause that this has replaced.
    pod_counts: workloads.PodCounts | None = None  # `queries.workloads.pod_counts` sets it.
    held_by_pods: tuple[Allocation, ...] | None = None  # `queries.workloads.holdings` sets it.
    gpu_reading: GpuReading | None = None  # `queries.gpu_use.utilization` sets it.

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("cluster", "uid"), name="one_workload_per_uid"),
        )
        # With the scheduler last, counting reads no row.
        indexes = (
            models.Index(
                fields=("cluster", "cluster_queue", "state", "scheduler"),
                name="workloads_of_cluster_queue",
            ),
            models.Index(
                fields=("cluster", "namespace", "local_queue", "state", "scheduler"),
                name="workloads_of_local_queue",
            ),
            # With the texts, neither a search nor a filter by submitter reads a row.
            NewestFirst(
                fields=("created_at", "id", "state", "priority"),
                texts=(
                    *("job_name", "name", "job_group", "job_kind", "namespace"),
                    *("local_queue", "cluster_queue", "other_names", "submitter"),
                ),
                name="workloads_newest_first",
            ),
            models.Index(
                fields=(
                    *("deleted_at", "cluster", "state", "scheduler"),
                    *("waiting_since", "scheduling_hash", "unchanged_since"),
                ),
                name="workloads_by_deletion",
            ),
            # This has all that positions and estimates need of a workload.
            models.Index(
                fields=(
                    *("cluster", "scheduler", "cluster_queue", "sort_key"),
                    *("state", "scheduling_hash", "id", "priority", "waiting_since"),
                ),
                condition=models.Q(sort_key__gt=""),
                name="workloads_in_line",
            ),
            models.Index(
                fields=("cluster", "state", "scheduler", "eviction_count"),
                condition=models.Q(eviction_count__gt=0),
                name="workloads_evicted",
            ),
            models.Index(
                fields=("name", "namespace", "origin", "state"),
                condition=models.Q(origin__gt=""),
                name="workloads_copied",
            ),
            models.Index(
                fields=("name", "namespace", "origin", "cluster", "scheduler", "deleted_at"),
                condition=models.Q(has_admission_checks=True),
                name="workloads_with_checks",
            ),
            models.Index(
                fields=("node_cause", "cluster", "scheduler", "unplaced_since"),
                condition=HAS_NODE_CAUSE,
                name="workloads_without_nodes",
            ),
        )

    @property
    def pending_cause(self) -> PendingCause | None:
        """Return why an admitted workload has no nodes. Any other is given its cause by a query."""
        if self.node_cause and self.state == WorkloadState.ADMITTED:
            return PendingCause(self.node_cause, self.node_cause_blocks)
        return self._pending_cause

    @pending_cause.setter
    def pending_cause(self, cause: PendingCause | None) -> None:
        self._pending_cause = cause

    @staticmethod
    def lacking_nodes(*conditions: models.Q, **columns: object) -> models.Q:
        """Select the workloads that have a `node_cause` and meet the conditions.

        As a subquery, this reads only their own small index, whatever else a query asks."""
        rows = Workload.objects.filter(HAS_NODE_CAUSE, *conditions, **columns)
        return models.Q(pk__in=rows.values("pk"))

    @staticmethod
    def holds_quota_on(flavor: str) -> models.Q:
        return models.Q(state__in=HOLDING_STATES) & lists_name("held_flavors", flavor)

    @staticmethod
    def occupying() -> models.Q:
        """Select the workloads that keep their queue from closing."""
        return models.Q(occupies_queue=True, deleted_at=None)

    @property
    def object_name(self) -> str:
        return self.adapter.lookups.object_name(self.record, bool(self.deleted_at))

    @property
    def is_occupying(self) -> bool:
        return self.occupies_queue and not self.deleted_at

    @property
    def held(self) -> tuple[Allocation, ...]:
        if self.held_by_pods is not None:
            return self.held_by_pods
        return self.resources.held if self.state in HOLDING_STATES else ()

    @property
    def held_amounts(self) -> dict[str, Decimal]:
        return add_up({allocation.resource: allocation.amount} for allocation in self.held)

    @property
    def known_held(self) -> tuple[Allocation, ...] | None:
        """Return what it holds, or None if that is unknown."""
        is_known = self.resources.knows_held or self.held_by_pods is not None
        return self.held if is_known or self.state not in HOLDING_STATES else None

    @property
    def requests(self) -> dict[str, Decimal] | None:
        return self.resources.requests if self.resources.knows_requests else None

    @property
    def job_title(self) -> str:
        return self.adapter.words.job_kinds.get((self.job_group, self.job_kind), self.job_kind)

    @property
    def gang(self) -> workloads.Gang | None:
        return self.progress.gang if self.state in workloads.COUNTED_STATES else None

    @property
    def flavors(self) -> list[str]:
        return sorted({allocation.flavor for allocation in self.held if allocation.flavor})

    @property
    def state_title(self) -> str:
        return self.adapter.words.state(self.state)

    @property
    def detail(self) -> str:
        """Return the label that refines its state, unless it has been deleted since."""
        return "" if self.state == WorkloadState.DELETED else self.progress.detail

    @property
    def detail_words(self) -> str:
        return self.adapter.words.details.get(self.detail, "")

    @property
    def evictions(self) -> dict[str, int]:
        words, counts = self.adapter.words.evictions, self.progress.evictions
        return {words.get(reason, reason): count for reason, count in counts.items()}

    @property
    def cause(self) -> str | None:
        pending = self.pending_cause
        return pending.cause if pending and pending.cause not in NO_CAUSES else None

    @property
    def cause_title(self) -> str:
        return self.adapter.words.cause(self.pending_cause.cause) if self.pending_cause else ""

    @property
    def is_blocked(self) -> bool:
        return bool(self.pending_cause and self.pending_cause.is_blocked)

    @property
    def dispatch_setup(self) -> DispatchSetup:
        return self.installation.setup.dispatch

    @property
    def is_outdated(self) -> bool:
        """Tell whether its cluster is stale or, for a copy, was read well before its manager."""
        return self.cluster.is_outdated_beside((self.manager or self).cluster)

    @property
    def nominated_workers(self) -> tuple[str, ...]:
        return self.progress.nominated_workers if self.state == WorkloadState.RESERVED else ()

    @property
    def workers(self) -> list[WorkerStatus]:
        """Return the worker that has taken it or, while it waits for one, all that could."""
        if not self.has_admission_checks or self.state not in HOLDING_STATES:
            return []
        dispatch = self.dispatch_setup
        return dispatch.statuses(dispatch.workers_for(self.progress))

    @property
    def queue_path(self) -> QueuePath:
        return QueuePath(self.cluster_queue, self.namespace, self.local_queue)

    @property
    def group(self) -> WorkloadGroup:
        """Return a group that has this workload alone."""
        names = self.namespace, self.local_queue, self.cluster_queue
        scheduling = self.scheduling_status, self.scheduling_hash, self.sort_key
        return WorkloadGroup(*names, self.state, self.resources, 1, *scheduling)

    @property
    def record(self) -> WorkloadRecord:
        fields = WorkloadRecord.__struct_fields__
        return WorkloadRecord(**{name: getattr(self, name) for name in fields})

    @property
    def steps(self) -> tuple[TimelineEntry, ...]:
        """Return its timeline, with its deletion at the end."""
        if not self.deleted_at:
            return self.timeline
        return *self.timeline, TimelineEntry(TimelineEvent.DELETED, self.deleted_at, is_exact=False)

    @property
    def since(self) -> datetime | None:
        """Return when it came to its state or, if it waits, when it was submitted."""
        ended_at = self.finished_at or self.deleted_at
        return ended_at or self.admitted_at or self.reserved_at or self.created_at


class WorkloadObject(ClusterObject):
    """Holds one part of a workload as last read, until all of that workload's parts have gone."""

    uid = models.TextField()
    workload_uid = models.TextField()
    record = record_field(WorkloadRecord)
    digest = models.TextField()
    is_gone = models.BooleanField(default=False)

    class Meta:
        constraints = (unique_in_scheduler("one_part_per_uid", "uid"),)
        indexes = (models.Index(fields=("cluster", "workload_uid"), name="parts_of_workload"),)
