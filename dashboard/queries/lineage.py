"""The way up the cascade from an object, as far as it exists and the user may see it."""

from django.db.models import Q

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access


def ancestors(access: Access, of: Queue | Workload) -> list[Queue]:
    """From the root down."""
    if isinstance(of, Workload):
        local = QueueKey(Level.LOCAL_QUEUE, of.local_queue, of.namespace)
        start: QueueKey | None = QueueKey(Level.CLUSTER_QUEUE, of.cluster_queue)
    else:
        local, start = None, of.key.above(of.parent)
    queues = access.queues().filter(cluster=of.cluster_id, scheduler=of.scheduler)
    relevant = Q(level=Level.COHORT)
    for key in filter(None, [local, start]):
        relevant |= Q(**key._asdict())
    rows = {queue.key: queue for queue in queues.filter(relevant)}
    hierarchy = Hierarchy({key: key.above(queue.parent) for key, queue in rows.items()})
    if isinstance(of, Workload):
        named = (QueueKey(level, of.cluster_queue) for level in of.rules.direct_levels)
        start = next((key for key in named if key in rows), start)
    path = hierarchy.path(start) if start in rows else []
    return [rows[key] for key in [*reversed(path), local] if key in rows and rows[key] != of]
