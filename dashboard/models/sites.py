"""Which cohort a queue was in, and which labels a namespace had."""

from datetime import datetime
from typing import NamedTuple

from msgspec import json

from dashboard.domain.history.clock import MICRO, micros
from dashboard.domain.history.usage import Site
from dashboard.domain.queues import Level, QueuePath
from dashboard.domain.records import SupportRecord
from dashboard.kube.kinds import NAMESPACE
from dashboard.models.clusters import Installation
from dashboard.models.history_records import labels_of, read_labels
from dashboard.models.queues import Queue
from dashboard.models.revisions import ObjectRevision, QueueRevision
from dashboard.models.spans import holding


class Whereabouts(NamedTuple):
    cohorts: dict[str, str]  # By cluster queue.
    labels: dict[str, str]  # By namespace.

    @classmethod
    def before(cls, installation: Installation, second: int) -> "Whereabouts":
        last = second * MICRO - 1
        queues = QueueRevision.objects.filter(
            holding(installation.cluster.pk, last, last),
            scheduler=installation.adapter.name,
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


def sites_of(
    installation: Installation, routes: set[QueuePath], poll: datetime
) -> dict[QueuePath, Site]:
    """A cluster queue that has gone is as it last was, and so is all that went in this poll."""
    queues = Queue.objects.filter(**installation.columns)
    names = {each.namespace for each in routes}
    gone = queues.filter(level=Level.LOCAL_QUEUE, namespace__in=names, deleted_at=poll)
    is_any_astray = not all(each.cluster_queue for each in routes)
    led_to = {(each.namespace, each.name): each.parent for each in (gone if is_any_astray else ())}
    above = {
        each: each.cluster_queue or led_to.get((each.namespace, each.local_queue), "")
        for each in routes
    }
    cohorts = queues.filter(level=Level.CLUSTER_QUEUE, namespace="", name__in=set(above.values()))
    namespaces = ObjectRevision.objects.filter(
        holding(installation.cluster.pk, micros(poll) - 1, micros(poll)),
        scheduler=installation.adapter.name,
        kind=NAMESPACE.name,
        name__in=names,
    )
    labels = {
        name: labels_of(json.decode(record, type=SupportRecord))
        for name, record in namespaces.order_by("until").values_list("name", "record")
    }
    whereabouts = Whereabouts(dict(cohorts.values_list("name", "parent")), labels)
    return {
        each: whereabouts.site(queue, each.namespace, each.local_queue)
        for each, queue in above.items()
    }
