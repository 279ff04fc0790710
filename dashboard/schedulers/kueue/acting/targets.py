"""Which objects Kueue's actions read and write."""

from dashboard.domain.edits import TargetRecord
from dashboard.domain.queues import QueueRecord
from dashboard.schedulers import lookups
from dashboard.schedulers.changes import ObjectRef
from dashboard.schedulers.kueue import kinds

_JOB_GROUPS = ("batch", "jobset.x-k8s.io", "ray.io", "kubeflow.org", "trainer.kubeflow.org")

# Those whose priority we set, and which the policies in deploy/ keep out of a closed queue.
JOB_KINDS = tuple(each.kind for each in lookups.COMMON_KINDS if each.kind.group in _JOB_GROUPS)


def place(subject: TargetRecord) -> ObjectRef:
    kind = kinds.BY_LEVEL[subject.level] if isinstance(subject, QueueRecord) else kinds.WORKLOAD
    return ObjectRef(kind, subject.namespace, subject.name)
