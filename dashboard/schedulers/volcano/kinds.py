from dashboard.kube.kinds import Kind

QUEUE = Kind("scheduling.volcano.sh", "Queue", "queues", ("v1beta1",))
POD_GROUP = Kind("scheduling.volcano.sh", "PodGroup", "podgroups", ("v1beta1",), namespaced=True)
JOB = Kind("batch.volcano.sh", "Job", "jobs", ("v1alpha1",), namespaced=True)
COMMAND = Kind("bus.volcano.sh", "Command", "commands", ("v1alpha1",), namespaced=True)

ROOT = "root"  # The Queue that Volcano makes for the top of the tree, from v1.11.


SHUT_STATES = ("Closing", "Closed")  # Of a Queue.
GROUP_NAME = "scheduling.k8s.io/group-name"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
