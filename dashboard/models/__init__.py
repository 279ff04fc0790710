"""The tables."""

from dashboard.models.accounts import AccessChange, ApiToken, Grant, Identity, Role, SignInLinkSalt
from dashboard.models.audit import ActionLease, AuditEntry, Outcome, Step
from dashboard.models.clusters import Cluster, Gap, Installation, KindState
from dashboard.models.editions import Edition
from dashboard.models.findings import Finding
from dashboard.models.history import ChartDay, Ending, Place, QueueChange, Retention, UsageDay, Wait
from dashboard.models.intents import QueueIntents
from dashboard.models.lines import Line
from dashboard.models.queues import Queue, Snapshot
from dashboard.models.revisions import LineRevision, ObjectRevision, QueueRevision, WorkloadRevision
from dashboard.models.support import DeletedNamespace, Flavor, SupportObject, UnreadableObject
from dashboard.models.workloads import Workload, WorkloadObject

__all__ = [
    "AccessChange",
    "ActionLease",
    "ApiToken",
    "AuditEntry",
    "ChartDay",
    "Cluster",
    "DeletedNamespace",
    "Edition",
    "Ending",
    "Finding",
    "Flavor",
    "Gap",
    "Grant",
    "Identity",
    "Installation",
    "KindState",
    "Line",
    "LineRevision",
    "ObjectRevision",
    "Outcome",
    "Place",
    "Queue",
    "QueueChange",
    "QueueIntents",
    "QueueRevision",
    "Retention",
    "Role",
    "SignInLinkSalt",
    "Snapshot",
    "Step",
    "SupportObject",
    "UnreadableObject",
    "UsageDay",
    "Wait",
    "Workload",
    "WorkloadObject",
    "WorkloadRevision",
]
