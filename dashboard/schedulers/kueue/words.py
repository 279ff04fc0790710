"""Gives the words that pages use for Kueue."""

from dashboard.domain.queues import Level
from dashboard.schedulers.kueue.causes import TITLES
from dashboard.schedulers.words import Term, Words

_PASSING = "Place is not start order: a job that fits passes those that do not."
_BY_USAGE = (
    "Local queues take turns, first the one that has used least of late, with all resources "
    "weighed alike. Then by priority and age. The turns change as they use quota."
)

WORDS = Words(
    levels={level: level.replace("-", " ") for level in Level},
    workload="workload",
    states={
        "pending": Term("Pending", "Waiting for quota"),
        "reserved": Term("Reserved", "Hold quota, not yet admitted"),
        "admitted": Term("Admitted", "Starting or running"),
    },
    quota_columns={
        "nominal": Term("Nominal", "Its own quota"),
        "allocated": Term("Allocated", "Reserved by unfinished workloads"),
        "borrowed": Term("Borrowed", "Allocated above nominal, inside a cohort"),
        "lent": Term("Lent", "Its own idle quota that it cannot have now"),
        "available": Term("Available", "What it could take now without preempting"),
        "maximum": Term("Maximum", "The most that it could ever get"),
        "demand": Term("Demand", "Asked for by the pending workloads that this flavor suits"),
        "borrowing_limit": Term("Borrow limit", "The most that it may borrow"),
        "lending_limit": Term("Lend limit", "The most that it lends"),
    },
    legend={level: level.replace("-", " ") for level in Level},
    list_columns={"namespace": "Namespace / local queue", "cluster_queue": "Cluster queue"},
    holding="Holding quota",
    object="Workload",
    first_steps="Create a ClusterQueue and a LocalQueue, and they appear here.",
    no_queues_of_yours="Your namespaces have no local queue here. "
    "Ask an admin of this cluster for one.",
    why_counts_differ="That status can go stale, and leaves out work that is gated, backing off "
    "or in a paused local queue.",
    details={
        "succeeded": "Succeeded",
        "failed": "Failed",
        "replaced": "Replaced by a resized workload",
        "ended": "Ended with no result",
        "stopping": "Stopping; still holds quota",
        "waiting-for-pods": "Waiting for pods",
        "waiting-for-checks": "Waiting for admission checks",
        "deactivated": "Deactivated",
        "deactivating": "Deactivated; its pods are stopping",
        "variant": "Variant of another workload",
        "on-hold": "On hold; not queued",
        "preempted": "Preempted; waits again",
        "evicted": "Evicted; waits again",
    },
    causes=TITLES,
    orders={
        "strict": "By priority, then age. Jobs start strictly in this order.",
        "best-effort": f"By priority, then age. {_PASSING}",
        "strict-by-usage": f"{_BY_USAGE} Jobs start strictly in this order.",
        "best-effort-by-usage": f"{_BY_USAGE} {_PASSING}",
    },
    preemption="Preempted",
    evictions={
        "Preempted": "Preempted",
        "PodsReadyTimeout": "Pods not ready in time",
        "AdmissionCheck": "Admission check",
        "ClusterQueueStopped": "Cluster queue stopped",
        "LocalQueueStopped": "Local queue stopped",
        "NodeFailures": "Node failure",
        "FlavorMigration": "Moved to another flavor",
        "Deactivated": "Deactivated",
        "DeactivatedDueToAdmissionCheck": "Rejected by an admission check",
        "DeactivatedDueToRequeuingLimitExceeded": "Pods not ready too often",
        "DeactivatedDueToMaximumExecutionTimeExceeded": "Ran past its time limit",
    },
)
