"""Which cohort a queue was in, and which labels a namespace had."""

from collections.abc import Sequence
from typing import NamedTuple

from dashboard.domain.clock import MICRO
from dashboard.domain.queues import Level
from dashboard.domain.usage import Site
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import NAMESPACE
from dashboard.models.clusters import Installation
from dashboard.models.queues import Queue
from dashboard.models.revisions import QueueRevision
from dashboard.models.spans import holding
from dashboard.models.support import SupportObject
from dashboard.models.tracks import labels_of, read_labels


class Whereabouts(NamedTuple):
    cohorts: dict[str, str]  # By cluster queue.
    labels: dict[str, str]  # By namespace.

    @classmethod
    def now(cls, installation: Installation, of: Sequence[WorkloadRecord]) -> "Whereabouts":
        """A queue that has been deleted stays where it last was."""
        queues = Queue.objects.filter(
            **installation.columns,
            level=Level.CLUSTER_QUEUE,
            namespace="",
            name__in={each.cluster_queue for each in of},
        )
        namespaces = SupportObject.objects.filter(
            **installation.columns, kind=NAMESPACE.name, name__in={each.namespace for each in of}
        )
        return cls(
            dict(queues.values_list("name", "parent")),
            {each.name: labels_of(each) for each in namespaces.values_list("record", flat=True)},
        )

    @classmethod
    def before(cls, installation: Installation, second: int) -> "Whereabouts":
        last = second * MICRO - 1
        queues = QueueRevision.objects.filter(
            holding(installation.cluster.pk, last, last),
            scheduler=installation.rules.name,
            level=Level.CLUSTER_QUEUE,
        )
        labels = read_labels(installation, second - 1, second)
        return cls(
            dict(queues.values_list("name", "parent")),
            {each.namespace: each.labels for each in labels},
        )

    def site(self, cluster_queue: str, namespace: str, local_queue: str) -> Site:
        cohort, labels = self.cohorts.get(cluster_queue, ""), self.labels.get(namespace, "")
        return Site(cohort, cluster_queue, namespace, local_queue, labels)
