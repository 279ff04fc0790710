"""Adds to queues what depends on their neighbours."""

from collections import defaultdict
from collections.abc import Sequence

from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Installation, Queue
from dashboard.queries.consistency import per_data_version
from dashboard.queries.outline import (
    outline_of,
    shared_rows,
)

SHARED_LEVELS = (Level.COHORT, Level.CLUSTER_QUEUE)


def attach_quotas(queues: Sequence[Queue]) -> None:
    """Sets `quotas` and their notes. Of queues that the user may not see, it gives nothing away."""
    scopes: defaultdict[tuple[int, str], list[Queue]] = defaultdict(list)
    for queue in queues:
        scopes[queue.cluster_id, queue.scheduler].append(queue)
    for wanted in scopes.values():
        stats = {key: row.stats for key, row in _neighbours(wanted).items()}
        stats |= {queue.key: queue.stats for queue in wanted}
        adapter, setup = wanted[0].adapter, wanted[0].installation.setup
        rows = adapter.quota_rows(stats, (queue.key for queue in wanted), setup)
        for queue in wanted:
            queue.quotas = rows[queue.key]
            queue.quota_notes = adapter.quota_notes(queue.key, queue.quotas, setup)


def _neighbours(of: Sequence[Queue]) -> dict[QueueKey, Queue]:
    """Those that bear on their headroom."""
    installation = of[0].installation
    parents = (QueueKey(Level.CLUSTER_QUEUE, each.parent) for each in of if each.namespace)
    return shared_rows(installation, {*_bearing_on_all(installation), *parents})


@per_data_version
def _bearing_on_all(installation: Installation) -> tuple[QueueKey, ...]:
    return tuple(
        key
        for key, entry in outline_of(installation).items()
        if key.level in SHARED_LEVELS
        and (installation.adapter.shares_nodes or key.level == Level.COHORT or not entry.lends_all)
    )
