"""The tables."""

from dashboard.models.accounts import Grant, Role
from dashboard.models.audit import ActionLease, AuditEntry, Outcome, Step
from dashboard.models.clusters import Cluster, Gap, Installation, KindState
from dashboard.models.findings import Finding
from dashboard.models.lines import Line
from dashboard.models.queues import Queue, Snapshot
from dashboard.models.support import Flavor, SupportObject, UnreadableObject
from dashboard.models.workloads import Workload, WorkloadObject

__all__ = [
    "ActionLease",
    "AuditEntry",
    "Cluster",
    "Finding",
    "Flavor",
    "Gap",
    "Grant",
    "Installation",
    "KindState",
    "Line",
    "Outcome",
    "Queue",
    "Role",
    "Snapshot",
    "Step",
    "SupportObject",
    "UnreadableObject",
    "Workload",
    "WorkloadObject",
]
