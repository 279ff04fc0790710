"""Keeps an index of every team's queues in memory. `Access` narrows it to one user."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import NamedTuple

from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import WorkloadCounts
from dashboard.models import Installation, Queue
from dashboard.queries.consistency import per_data_version

_MAX_CACHED_ROWS = 1200


class QueueIndexEntry(NamedTuple):
    """Holds the few columns of a queue that are needed to walk and filter the queue tree."""

    pk: int
    parent: QueueKey | None
    counts: WorkloadCounts
    state: str
    lends_all: bool


QueueIndex = Mapping[QueueKey, QueueIndexEntry]


@per_data_version
def queue_index(installation: Installation) -> QueueIndex:
    """Return a cached entry for every existing queue, in the order of their primary keys."""
    columns = "pk", "level", "name", "namespace", "parent", "state", "lends_all"
    queues = Queue.objects.filter(**installation.columns, deleted_at=None)
    rows = queues.values_list(*columns, *WorkloadCounts._fields)
    return {
        (key := QueueKey(level, name, namespace)): QueueIndexEntry(
            pk, key.above(parent), WorkloadCounts(*counts), state, lends_all
        )
        for pk, level, name, namespace, parent, state, lends_all, *counts in sorted(rows)
    }


@per_data_version
def _cohort_keys(installation: Installation) -> tuple[QueueKey, ...]:
    return tuple(key for key in queue_index(installation) if key.level == Level.COHORT)


def hierarchy_above(installation: Installation, keys: Iterable[QueueKey]) -> Hierarchy:
    """Return the hierarchy of all cohorts, plus the existing queues of `keys` and their parents."""
    index = queue_index(installation)
    with_parents = (node for key in keys if key in index for node in (key, index[key].parent))
    nodes = (*_cohort_keys(installation), *with_parents)
    return Hierarchy({key: index[key].parent for key in nodes if key and key in index})


def cached_queues(installation: Installation, keys: Iterable[QueueKey]) -> dict[QueueKey, Queue]:
    """Return the existing queues in primary key order. Do not change them: requests share them."""
    index, cached = queue_index(installation), _row_cache(installation)
    wanted = sorted({(index[key].pk, key) for key in keys if key in index})
    missing = [pk for pk, _ in wanted if pk not in cached]
    loaded = Queue.objects.in_bulk(missing) if missing else {}
    for pk, row in loaded.items():
        # Local queues are not cached, since few users need the same one.
        if not row.namespace and len(cached) < _MAX_CACHED_ROWS:
            cached[pk] = row
    return {key: loaded.get(pk) or cached[pk] for pk, key in wanted}


def queue_copies(installation: Installation, keys: Iterable[QueueKey]) -> dict[QueueKey, Queue]:
    """Return copies of the cached rows, on which a request may set attributes."""
    rows = {key: copy(row) for key, row in cached_queues(installation, keys).items()}
    for row in rows.values():
        row.cluster = installation.cluster
    return rows


@per_data_version
def _row_cache(_: Installation) -> dict[int, Queue]:
    """Return the cache of rows by primary key, which fills as requests need them."""
    return {}
