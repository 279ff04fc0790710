"""Works out the figures of the trees that changed, and writes a snapshot where they differ."""

from collections.abc import Iterable

from django.db.models import Count, Q
from msgspec.structs import replace

from dashboard.collect.named import delete_queues, save_figures, save_queues
from dashboard.collect.readings import Scope
from dashboard.collect.writing import BATCH_SIZE, upsert
from dashboard.domain.figures import Figures
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.domain.workloads import COUNTED_STATES, WorkloadGroup
from dashboard.models import Flavor, Queue, Snapshot, Workload
from dashboard.schedulers.protocol import Inventory

_IMPLIED = ""  # The kind of a queue that has no object.


def settle_existence(scope: Scope) -> bool:
    """After queues came, went or moved: which are now implied, and whose history has ended.

    Tells whether a queue has changed its level."""
    has_new_levels = _settle_levels(scope)
    _store_implied_queues(scope)
    gone = scope.rows(Queue).exclude(deleted_at=None).exclude(figures=Figures())
    _write(scope, dict.fromkeys(gone))
    return has_new_levels


def refresh_all(scope: Scope) -> None:
    _refresh(scope, scope.rows(Queue).filter(deleted_at=None), Q())


def refresh_trees(scope: Scope, touched: set[QueueKey]) -> None:
    places = _places(scope)
    hierarchy = Hierarchy({key: parent for key, (_, parent) in places.items()})
    # By its parent too, which may be gone.
    affected = [key for key, (_, parent) in places.items() if key in touched or parent in touched]
    keys = hierarchy.below({hierarchy.path(key)[-1] for key in affected})
    # The members of a cycle are roots, and one of them alone would not show the cycle.
    if len(keys) > 10 * BATCH_SIZE or not hierarchy.under_cycle.isdisjoint(keys):
        return refresh_all(scope)
    cluster_queues = {key.name for key in keys if key.level != Level.LOCAL_QUEUE}
    namespaces = {key.namespace for key in keys if key.level == Level.LOCAL_QUEUE}
    queues = Queue.objects.filter(pk__in=[places[key][0] for key in keys])
    return _refresh(
        scope, queues, Q(cluster_queue__in=cluster_queues) | Q(namespace__in=namespaces)
    )


def _places(scope: Scope) -> dict[QueueKey, tuple[int, QueueKey | None]]:
    rows = scope.rows(Queue).filter(deleted_at=None)
    return {
        (key := QueueKey(level, name, namespace)): (pk, key.above(parent))
        for pk, level, name, namespace, parent in rows.values_list(
            "pk", "level", "name", "namespace", "parent"
        )
    }


def _settle_levels(scope: Scope) -> bool:
    """The row stays, and with it the queue's history."""
    places = _places(scope)
    cohorts = {above.name for _, above in places.values() if above and above.level == Level.COHORT}
    levels = {
        pk: Level(level)
        for key, (pk, _) in places.items()
        if (level := scope.rules.level_of(key, key.name in cohorts)) != key.level
    }
    for row in Queue.objects.in_bulk(levels).values():
        row.level, row.record = levels[row.pk], replace(row.record, level=levels[row.pk])
        row.save(update_fields=["level", "record"])
    return bool(levels)


def _store_implied_queues(scope: Scope) -> None:
    places = _places(scope)
    named = {parent for _, parent in places.values() if parent}
    implied = scope.rows(Queue).filter(kind=_IMPLIED, deleted_at=None)
    delete_queues(scope, [row for row in implied if row.key not in named])
    missing = map(scope.rules.implied_queue, sorted(named - places.keys()))
    save_queues(scope, _IMPLIED, filter(None, missing))


def _refresh(scope: Scope, queues: Iterable[Queue], their_workloads: Q) -> None:
    rows = {row.key: row for row in queues}
    states = {source.kind: scope.state_of(source.kind) for source in scope.rules.sources}
    inventory = Inventory(
        queues={key: row.record for key, row in rows.items()},
        workloads=_groups(scope, their_workloads),
        flavors={row.name: row.record for row in scope.rows(Flavor)},
        setup=scope.setup,
        unread=frozenset(kind for kind, state in states.items() if not state.was_read),
        outdated=frozenset(kind for kind, state in states.items() if not state.is_current),
    )
    changed: dict[Queue, Figures | None] = {}
    for key, assessed in scope.rules.assess(inventory).items():
        figures = _confirmed(scope, assessed, rows[key].figures)
        if figures != rows[key].figures:
            changed[rows[key]] = figures
    _write(scope, changed)


def _groups(scope: Scope, which: Q) -> list[WorkloadGroup]:
    groups = (
        scope.rows(Workload)
        .filter(which, state__in=COUNTED_STATES)
        .values_list("namespace", "local_queue", "cluster_queue", "state", "claim")
        .annotate(size=Count("*"))
    )
    return [WorkloadGroup(*group) for group in groups]


def _confirmed(scope: Scope, figures: Figures, earlier: Figures) -> Figures:
    """Kinds are read moments apart, so a missing reference counts only when two polls agree."""
    if not figures.unconfirmed:
        return figures
    if scope.cluster.is_dump or earlier.unconfirmed or earlier.state == figures.state:
        return replace(figures, unconfirmed=False)
    scope.cluster.has_unconfirmed = True
    return replace(figures, state=QueueState.UNKNOWN, state_reason="The next poll will tell.")


def _write(scope: Scope, changed: dict[Queue, Figures | None]) -> None:
    save_figures(scope, {row: figures or Figures() for row, figures in changed.items()})
    snapshots = [
        {"queue_id": row.pk, "at": scope.at, "figures": figures} for row, figures in changed.items()
    ]
    upsert(Snapshot, snapshots, unique=("queue_id", "at"))
