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


BY_LEVEL = {
    Level.COHORT: COHORT,
    Level.CLUSTER_QUEUE: CLUSTER_QUEUE,
    Level.LOCAL_QUEUE: LOCAL_QUEUE,
}
