"""Works out the figures of the trees that changed, and writes a snapshot where they differ."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.assessing.affected import AffectedQueues, Forest
from dashboard.collect.assessing.findings import review_work
from dashboard.collect.assessing.lines import invalidated_queues, refresh_lines
from dashboard.collect.bulk import upsert
from dashboard.collect.history.queue_changes import note_states
from dashboard.collect.readings import PollScope
from dashboard.collect.storing.queues import delete_queues, save_queues, save_stats
from dashboard.domain.figures import QueueStats
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.models import Queue, QueueSnapshot
from dashboard.models.inventory import queue_places, read_cluster_state
from dashboard.schedulers.inventory import ClusterState
from dashboard.schedulers.protocol import PendingExplainer

_IMPLIED = ""  # The kind of a queue that has no object.


class _Assessed(NamedTuple):
    affected: AffectedQueues
    cluster_state: ClusterState
    stats: dict[QueueKey, QueueStats]  # Without their causes.
    explainer: PendingExplainer


def settle_existence(scope: PollScope) -> bool:
    """After queues came, went or moved: which are now implied, and whose history has ended.

    Tells whether a queue has changed its level."""
    has_new_levels = _settle_levels(scope)
    _store_implied_queues(scope)
    gone = scope.rows(Queue).exclude(deleted_at=None).exclude(stats=QueueStats())
    _write(scope, dict.fromkeys(gone))
    return has_new_levels


def refresh_all(scope: PollScope) -> bool:
    """As `refresh_trees`, it tells whether a finding about their work has changed."""
    return _store(scope, _assess(scope, AffectedQueues.whole(scope)))


def refresh_trees(scope: PollScope, touched: set[QueueKey], *, has_new_settings: bool) -> bool:
    """Unless a setting has changed, the other queues of a tree keep their figures, and their
    causes too while no more and no fewer of their workloads fit."""
    if scope.adapter.shares_nodes:
        return refresh_all(scope)
    forest = Forest(scope)
    if has_new_settings or not (scope.knows_workloads and scope.knows_queues):
        return _store(scope, _assess(scope, forest.trees_of(touched)))
    found = _assess(scope, affected := forest.lines_of(touched))
    earlier = affected.settled | {row.key: row.stats for row in affected.queues}
    if invalidated := invalidated_queues(scope, found.explainer, earlier, affected.settled):
        found = _assess(scope, forest.lines_of(touched | invalidated))
    return _store(scope, found)


def _settle_levels(scope: PollScope) -> bool:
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


def _store_implied_queues(scope: PollScope) -> None:
    places = queue_places(scope)
    named = {parent for _, parent in places.values() if parent}
    implied = scope.rows(Queue).filter(kind=_IMPLIED, deleted_at=None)
    delete_queues(scope, [row for row in implied if row.key not in named])
    missing = map(scope.adapter.implied_queue, sorted(named - places.keys()))
    save_queues(scope, _IMPLIED, filter(None, missing))


def _assess(scope: PollScope, affected: AffectedQueues) -> _Assessed:
    cluster_state = read_cluster_state(scope, affected.queues, affected.work)
    cluster_state = dataclasses.replace(cluster_state, settled=affected.settled)
    stats = scope.adapter.assess(cluster_state)
    explainer = scope.adapter.explainer(cluster_state, affected.settled | stats)
    return _Assessed(affected, cluster_state, stats, explainer)


def _store(scope: PollScope, found: _Assessed) -> bool:
    affected, cluster_state, assessed, explainer = found
    current = refresh_lines(scope, explainer, cluster_state, assessed, affected.lines)
    changed: dict[Queue, QueueStats | None] = {}
    for row in affected.queues:
        stats = _confirmed(scope, current[row.key], row.stats)
        if stats != row.stats:
            changed[row] = stats
    _write(scope, changed)
    return review_work(scope, cluster_state, current, affected.lines)


def _confirmed(scope: PollScope, stats: QueueStats, earlier: QueueStats) -> QueueStats:
    """Kinds are read moments apart, so a missing reference counts only when two polls agree."""
    if not stats.unconfirmed:
        return stats
    if scope.cluster.is_dump or earlier.unconfirmed or earlier.state == stats.state:
        return replace(stats, unconfirmed=False)
    scope.cluster.has_unconfirmed = True
    return replace(stats, state=QueueState.UNKNOWN, state_reason="The next poll will tell.")


def _write(scope: PollScope, changed: dict[Queue, QueueStats | None]) -> None:
    note_states(scope, changed)
    save_stats(scope, {row: stats or QueueStats() for row, stats in changed.items()})
    snapshots = [
        {"queue_id": row.pk, "at": scope.at, "stats": stats} for row, stats in changed.items()
    ]
    upsert(QueueSnapshot, snapshots, unique=("queue_id", "at"))
