"""Gives the words that pages use for Volcano's queues, jobs, states and quota."""

from dashboard.domain.queues import Level
from dashboard.schedulers.node_causes import PASSING_TITLES
from dashboard.schedulers.volcano.causes import TITLES
from dashboard.schedulers.volcano.kinds import JOB
from dashboard.schedulers.words import Term, Words

WORDS = Words(
    levels={Level.COHORT: "parent queue", Level.CLUSTER_QUEUE: "queue"},
    workload="job",
    states={
        "pending": Term("Pending", "Not yet given quota"),
        "reserved": Term("Inqueue", "Have quota, but do not run yet"),
        "admitted": Term("Running", "Have pods on nodes"),
    },
    quota_columns={
        "guarantee": Term("Guarantee", "Kept from other queues, even while idle"),
        "nominal": Term("Deserved", "Its own share, under the capacity plugin"),
        "capability": Term("Capability", "Its own cap"),
        "allocated": Term("Allocated", "Asked for by its pods that are on nodes"),
        "borrowed": Term("Borrowed", "Allocated above deserved"),
        "lent": Term("Lent", "Its own idle share that it cannot have now"),
        "available": Term("Available", "What it could take now without reclaiming"),
        "maximum": Term("Maximum", "Its real cap, given nodes, parents and others' guarantees"),
        "demand": Term("Demand", "Asked for by its pending jobs"),
    },
    legend={Level.COHORT: "parent queue", Level.CLUSTER_QUEUE: "queue", "namespace": "namespace"},
    list_columns={"namespace": "Namespace", "cluster_queue": "Queue"},
    holding="Inqueue or running",
    object="PodGroup",
    first_steps="Volcano makes the queue default when it starts. Is it running?",
    no_queues_of_yours="A queue appears here once one of your namespaces has had a job in it.",
    why_counts_differ="That status can lag behind.",
    details={
        "succeeded": "Succeeded",
        "failed": "Failed",
        "terminated": "Terminated",
        "ended": "Some pods succeeded, and some failed",
        "aborted": "Aborted; can be resumed",
        "restarting": "Restarting",
        "no-pod-group": "Has no PodGroup",
        "waiting-for-pods": "Too few pods run",
    },
    causes=TITLES
    | {label: title for label, title in PASSING_TITLES.items() if label not in TITLES},
    orders={
        "priority": "Inqueue jobs first, then by priority and age. Place is not start order: a job "
        "that fits passes those that do not.",
        "unknown": "The order is unknown: priority classes cannot be read, or Volcano's priority "
        "plugin is off.",
    },
    evictions={"PodEvicted": "A pod was evicted", "Restarting": "Restarted", "Aborted": "Aborted"},
    job_kinds={(JOB.group, JOB.name): "vcjob"},
    broken_tree="With the capacity plugin's hierarchy on, that stops scheduling in every queue.",
)
