"""The way up the cascade from an object, as far as it exists and the user may see it."""

from itertools import takewhile

from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.outline import (
    hierarchy_above,
    own_rows,
)


def ancestors(access: Access, of: Queue | Workload) -> list[Queue]:
    """From the root down."""
    if isinstance(of, Workload):
        local = QueueKey(Level.LOCAL_QUEUE, of.local_queue, of.namespace)
        start: QueueKey | None = QueueKey(Level.CLUSTER_QUEUE, of.cluster_queue)
    else:
        local, start = None, of.key.above(of.parent)
    visible = access.outline(of.installation)
    if isinstance(of, Workload):
        named = (QueueKey(level, of.cluster_queue) for level in of.adapter.direct_levels)
        start = next((key for key in named if key in visible), start)
    path = []
    if start and start in visible:
        path = list(
            takewhile(visible.__contains__, hierarchy_above(of.installation, [start]).path(start))
        )
    keys = [key for key in [*reversed(path), local] if key and key in visible]
    rows = own_rows(of.installation, keys)
    return [rows[key] for key in keys if rows[key] != of]
