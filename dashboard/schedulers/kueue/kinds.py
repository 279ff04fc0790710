"""Names Kueue's kinds, and the labels and annotations that Kueue and Queuedeck put on objects."""

from dashboard.domain.queues import Level
from dashboard.kube.kinds import Kind

GROUP = "kueue.x-k8s.io"
_BETA = ("v1beta2", "v1beta1")

CLUSTER_QUEUE = Kind(GROUP, "ClusterQueue", "clusterqueues", _BETA)
LOCAL_QUEUE = Kind(GROUP, "LocalQueue", "localqueues", _BETA, namespaced=True)
WORKLOAD = Kind(GROUP, "Workload", "workloads", _BETA, namespaced=True)
COHORT = Kind(GROUP, "Cohort", "cohorts", (*_BETA, "v1alpha1"))
FLAVOR = Kind(GROUP, "ResourceFlavor", "resourceflavors", _BETA)
ADMISSION_CHECK = Kind(GROUP, "AdmissionCheck", "admissionchecks", _BETA)
PRIORITY_CLASS = Kind(GROUP, "WorkloadPriorityClass", "workloadpriorityclasses", _BETA)
TOPOLOGY = Kind(GROUP, "Topology", "topologies", (*_BETA, "v1alpha1"))
MULTIKUEUE_CLUSTER = Kind(GROUP, "MultiKueueCluster", "multikueueclusters", _BETA)
MULTIKUEUE_CONFIG = Kind(GROUP, "MultiKueueConfig", "multikueueconfigs", _BETA)
BY_LEVEL = {
    Level.COHORT: COHORT,
    Level.CLUSTER_QUEUE: CLUSTER_QUEUE,
    Level.LOCAL_QUEUE: LOCAL_QUEUE,
}

# Kueue reads and writes these on jobs and pods.
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS_LABEL = "kueue.x-k8s.io/priority-class"
PREBUILT_LABEL = "kueue.x-k8s.io/prebuilt-workload-name"
JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"
MANAGED_LABEL = "kueue.x-k8s.io/managed"
ORIGIN_LABEL = "kueue.x-k8s.io/multikueue-origin"
POD_SET_LABEL = "kueue.x-k8s.io/podset"
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
POD_GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"
POD_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
POD_GROUP_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"

# Queuedeck writes these on queues. The admission policies in deploy/ read the first two.
CLOSED_LABEL = "queuedeck/closed"
CLOSED_REASON = "queuedeck/closed-reason"
CLOSED_WITH_PARENT = "queuedeck/closed-with-parent"
