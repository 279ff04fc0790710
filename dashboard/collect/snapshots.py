"""Works out the figures of the trees that changed, and writes a snapshot where they differ."""

from collections.abc import Iterable

from django.db.models import Q
from msgspec.structs import replace

from dashboard.collect.changes import note_states
from dashboard.collect.findings import review_work
from dashboard.collect.lines import refresh_lines
from dashboard.collect.named import delete_queues, save_figures, save_queues
from dashboard.collect.readings import Scope
from dashboard.collect.writing import BATCH_SIZE, upsert
from dashboard.domain.figures import Figures
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.domain.workloads import WAITING_STATES
from dashboard.models import Line, Queue, Snapshot, Workload
from dashboard.models.inventory import queue_places, read_inventory

_IMPLIED = ""  # The kind of a queue that has no object.


def settle_existence(scope: Scope) -> bool:
    """After queues came, went or moved: which are now implied, and whose history has ended.

    Tells whether a queue has changed its level."""
    has_new_levels = _settle_levels(scope)
    _store_implied_queues(scope)
    gone = scope.rows(Queue).exclude(deleted_at=None).exclude(figures=Figures())
    _write(scope, dict.fromkeys(gone))
    return has_new_levels


def refresh_all(scope: Scope) -> bool:
    """As `refresh_trees`, it tells whether a finding about their work has changed."""
    return _refresh(scope, scope.rows(Queue).filter(deleted_at=None), Q(), None)


def refresh_trees(scope: Scope, touched: set[QueueKey]) -> bool:
    if scope.rules.shares_nodes:
        return refresh_all(scope)
    places = queue_places(scope)
    hierarchy = Hierarchy({key: parent for key, (_, parent) in places.items()})
    # Work whose local queue has gone waits in the line with no name.
    names = {key.name for key in touched if key.level == Level.CLUSTER_QUEUE}
    if any(key.level == Level.LOCAL_QUEUE for key in touched) and _has_strays(scope):
        names.add("")
    # By its parent too, which may be gone.
    affected = [key for key, (_, parent) in places.items() if key in touched or parent in touched]
    keys = set(hierarchy.below({hierarchy.path(key)[-1] for key in affected}))
    names |= {key.name for key in keys if key.level == Level.CLUSTER_QUEUE}
    # Local queues that lead to the same missing cluster queue share its line.
    names |= {above.name for key in keys if key.namespace and (above := places[key][1])}
    keys |= {
        key
        for key, (_, above) in places.items()
        if key.namespace and (above.name if above else "") in names
    }
    # The members of a cycle are roots, and one of them alone would not show the cycle.
    if len(keys) + len(names) > 10 * BATCH_SIZE or not hierarchy.under_cycle.isdisjoint(keys):
        return refresh_all(scope)
    queues = Queue.objects.filter(pk__in=[places[key][0] for key in keys])
    return _refresh(scope, queues, Q(cluster_queue__in=names), names)


def _has_strays(scope: Scope) -> bool:
    strays = scope.rows(Workload).filter(cluster_queue="", state__in=WAITING_STATES)
    return strays.exists() or scope.rows(Line).filter(name="").exists()


def _settle_levels(scope: Scope) -> bool:
    """The row stays, and with it the queue's history."""
    places = queue_places(scope)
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
    places = queue_places(scope)
    named = {parent for _, parent in places.values() if parent}
    implied = scope.rows(Queue).filter(kind=_IMPLIED, deleted_at=None)
    delete_queues(scope, [row for row in implied if row.key not in named])
    missing = map(scope.rules.implied_queue, sorted(named - places.keys()))
    save_queues(scope, _IMPLIED, filter(None, missing))


def _refresh(scope: Scope, queues: Iterable[Queue], work: Q, lines: set[str] | None) -> bool:
    rows = {row.key: row for row in queues}
    inventory = read_inventory(scope, rows.values(), work)
    changed: dict[Queue, Figures | None] = {}
    current = refresh_lines(scope, inventory, scope.rules.assess(inventory), lines)
    for key, assessed in current.items():
        figures = _confirmed(scope, assessed, rows[key].figures)
        if figures != rows[key].figures:
            changed[rows[key]] = figures
    _write(scope, changed)
    return review_work(scope, inventory, current, lines)


def _confirmed(scope: Scope, figures: Figures, earlier: Figures) -> Figures:
    """Kinds are read moments apart, so a missing reference counts only when two polls agree."""
    if not figures.unconfirmed:
        return figures
    if scope.cluster.is_dump or earlier.unconfirmed or earlier.state == figures.state:
        return replace(figures, unconfirmed=False)
    scope.cluster.has_unconfirmed = True
    return replace(figures, state=QueueState.UNKNOWN, state_reason="The next poll will tell.")


def _write(scope: Scope, changed: dict[Queue, Figures | None]) -> None:
    note_states(scope, changed)
    save_figures(scope, {row: figures or Figures() for row, figures in changed.items()})
    snapshots = [
        {"queue_id": row.pk, "at": scope.at, "figures": figures} for row, figures in changed.items()
    ]
    upsert(Snapshot, snapshots, unique=("queue_id", "at"))
