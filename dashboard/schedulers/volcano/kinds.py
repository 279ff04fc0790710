"""Names Volcano's kinds, its root queue, and the annotations that it reads."""

from dashboard.kube.kinds import Kind

QUEUE = Kind("scheduling.volcano.sh", "Queue", "queues", ("v1beta1",))
POD_GROUP = Kind("scheduling.volcano.sh", "PodGroup", "podgroups", ("v1beta1",), namespaced=True)
JOB = Kind("batch.volcano.sh", "Job", "jobs", ("v1alpha1",), namespaced=True)
COMMAND = Kind("bus.volcano.sh", "Command", "commands", ("v1alpha1",), namespaced=True)

ROOT = "root"  # From v1.11, Volcano makes this Queue for the top of the tree.
CLOSED_STATES = ("Closing", "Closed")  # A Queue in these states refuses new jobs.

# Volcano reads these annotations on jobs and pods.
GROUP_NAME = "scheduling.k8s.io/group-name"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
