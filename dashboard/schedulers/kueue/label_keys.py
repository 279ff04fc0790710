"""The labels and annotations that Kueue reads and writes on jobs and pods, and ours."""

QUEUE = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
JOB_UID = "kueue.x-k8s.io/job-uid"
MANAGED = "kueue.x-k8s.io/managed"
POD_SET = "kueue.x-k8s.io/podset"
WORKLOAD = "kueue.x-k8s.io/workload"
GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"

# Our own, on queues. The admission policies in deploy/ read the first two.
CLOSED = "queuedeck/closed"
CLOSED_REASON = "queuedeck/closed-reason"
CLOSED_WITH_PARENT = "queuedeck/closed-with-parent"
