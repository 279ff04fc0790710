"""The queues that exist, of every team. `Access.outline` has those that one user sees."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import NamedTuple

from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import WorkloadCounts
from dashboard.models import Installation, Queue
from dashboard.queries.consistency import per_data_version

_MAX_KEPT = 1200


class QueueIndexEntry(NamedTuple):
    pk: int
    parent: QueueKey | None
    counts: WorkloadCounts
    state: str
    lends_all: bool


QueueIndex = Mapping[QueueKey, QueueIndexEntry]


@per_data_version
def outline_of(installation: Installation) -> QueueIndex:
    rows = Queue.objects.filter(**installation.columns, deleted_at=None).values_list(
        *(
            "pk",
            "level",
            "name",
            "namespace",
            "parent",
            "state",
            "lends_all",
            *WorkloadCounts._fields,
        )
    )
    return {
        (key := QueueKey(level, name, space)): QueueIndexEntry(
            pk, key.above(parent), WorkloadCounts(*counts), state, lends_all
        )
        for pk, level, name, space, parent, state, lends_all, *counts in sorted(rows)
    }


@per_data_version
def cohorts_of(installation: Installation) -> tuple[QueueKey, ...]:
    return tuple(key for key in outline_of(installation) if key.level == Level.COHORT)


def hierarchy_above(installation: Installation, keys: Iterable[QueueKey]) -> Hierarchy:
    """Of all cohorts, and of those of these queues and their parents that exist."""
    outline = outline_of(installation)
    steps = (step for key in keys if key in outline for step in (key, outline[key].parent))
    every = (*cohorts_of(installation), *steps)
    return Hierarchy({key: outline[key].parent for key in every if key and key in outline})


def shared_rows(installation: Installation, keys: Iterable[QueueKey]) -> dict[QueueKey, Queue]:
    """Of those that exist, the first stored first. Other requests get the very same objects."""
    outline, kept = outline_of(installation), _kept_rows(installation)
    wanted = sorted({(outline[key].pk, key) for key in keys if key in outline})
    lacking = [pk for pk, _ in wanted if pk not in kept]
    read = Queue.objects.in_bulk(lacking) if lacking else {}
    for pk, row in read.items():
        if not row.namespace and len(kept) < _MAX_KEPT:  # Few users need the same local queue.
            kept[pk] = row
    return {key: read.get(pk) or kept[pk] for pk, key in wanted}


def own_rows(installation: Installation, keys: Iterable[QueueKey]) -> dict[QueueKey, Queue]:
    """The same as copies, to which a request may add what is not stored."""
    rows = {key: copy(row) for key, row in shared_rows(installation, keys).items()}
    for row in rows.values():
        row.cluster = installation.cluster
    return rows


@per_data_version
def _kept_rows(_: Installation) -> dict[int, Queue]:
    """It fills as requests need them."""
    return {}
