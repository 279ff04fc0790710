"""Works out the figures of the trees that changed, and writes a snapshot where they differ."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.assessing.affected import Affected, Forest
from dashboard.collect.assessing.findings import review_work
from dashboard.collect.assessing.lines import refresh_lines, stirred_lines
from dashboard.collect.bulk import upsert
from dashboard.collect.history.queue_changes import note_states
from dashboard.collect.readings import Scope
from dashboard.collect.storing.queues import delete_queues, save_figures, save_queues
from dashboard.domain.figures import Figures
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.models import Queue, Snapshot
from dashboard.models.inventory import queue_places, read_inventory
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.protocol import Examiner

_IMPLIED = ""  # The kind of a queue that has no object.


class _Assessed(NamedTuple):
    affected: Affected
    inventory: Inventory
    figures: dict[QueueKey, Figures]  # Without their causes.
    examiner: Examiner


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
    return _store(scope, _assess(scope, Affected.whole(scope)))


def refresh_trees(scope: Scope, touched: set[QueueKey], *, has_new_settings: bool) -> bool:
    """Unless a setting has changed, the other queues of a tree keep their figures, and their
    causes too while no more and no fewer of their workloads fit."""
    if scope.adapter.shares_nodes:
        return refresh_all(scope)
    forest = Forest(scope)
    if has_new_settings or not (scope.knows_workloads and scope.knows_queues):
        return _store(scope, _assess(scope, forest.trees_of(touched)))
    found = _assess(scope, affected := forest.lines_of(touched))
    earlier = affected.settled | {row.key: row.figures for row in affected.queues}
    if stirred := stirred_lines(scope, found.examiner, earlier, affected.settled):
        found = _assess(scope, forest.lines_of(touched | stirred))
    return _store(scope, found)


def _settle_levels(scope: Scope) -> bool:
    """The row stays, and with it the queue's history."""
    places = queue_places(scope)
    cohorts = {above.name for _, above in places.values() if above and above.level == Level.COHORT}
    levels = {
        pk: Level(level)
        for key, (pk, _) in places.items()
        if (level := scope.adapter.level_of(key, key.name in cohorts)) != key.level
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
    missing = map(scope.adapter.implied_queue, sorted(named - places.keys()))
    save_queues(scope, _IMPLIED, filter(None, missing))


def _assess(scope: Scope, affected: Affected) -> _Assessed:
    inventory = read_inventory(scope, affected.queues, affected.work)
    inventory = dataclasses.replace(inventory, settled=affected.settled)
    figures = scope.adapter.assess(inventory)
    examiner = scope.adapter.examine(inventory, affected.settled | figures)
    return _Assessed(affected, inventory, figures, examiner)


def _store(scope: Scope, found: _Assessed) -> bool:
    affected, inventory, assessed, examiner = found
    current = refresh_lines(scope, examiner, inventory, assessed, affected.lines)
    changed: dict[Queue, Figures | None] = {}
    for row in affected.queues:
        figures = _confirmed(scope, current[row.key], row.figures)
        if figures != row.figures:
            changed[row] = figures
    _write(scope, changed)
    return review_work(scope, inventory, current, affected.lines)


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
