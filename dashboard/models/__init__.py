"""Defines the tables, and reads their rows into the domain's records."""

# All that is imported here is for export.
# ruff: noqa: F401
# mypy: implicit-reexport
from dashboard.models.accounts import AccessChange, ApiToken, Grant, Identity, Role, SignInLinkSalt
from dashboard.models.audit import ActionLease, ActionOutcome, ActionStep, AuditEntry
from dashboard.models.capacity import Capacity, CapacityRevision
from dashboard.models.clusters import Cluster, Gap, Installation, KindState
from dashboard.models.data_versions import DataVersion
from dashboard.models.findings import Finding
from dashboard.models.gpu_use import GpuChartDay, GpuCollection, GpuUsageDay, GpuUse
from dashboard.models.history import (
    ChartDay,
    QueueChange,
    Retention,
    UsageDay,
    UsageDimension,
)
from dashboard.models.nodes import DeviceObject, Node, Pod
from dashboard.models.prices import Price
from dashboard.models.queues import PendingQueue, Queue, QueueIntents, QueueSnapshot
from dashboard.models.revisions import (
    ObjectRevision,
    PendingQueueRevision,
    QueueRevision,
    WorkloadRevision,
)
from dashboard.models.runs import Run, RunTemplate
from dashboard.models.support import DeletedNamespace, Flavor, SupportObject, UnreadableObject
from dashboard.models.worker_links import WorkerLink
from dashboard.models.workloads import Workload, WorkloadObject
