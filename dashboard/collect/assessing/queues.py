"""Recomputes the stats and pending causes of the queues that a poll has affected."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from django.db.models import Q
from msgspec import json
from msgspec.structs import astuple, replace

from dashboard.collect.assessing import stalls
from dashboard.collect.assessing.findings import review_workloads
from dashboard.collect.assessing.unplaced import node_cause_tallies
from dashboard.collect.bulk import BATCH_SIZE, batched, upsert
from dashboard.collect.history.revisions import PENDING_COLUMNS, note_states, revise_pending_queues
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.collect.storing.objects import delete_queues, save_queues, save_stats
from dashboard.domain.pending_queues import CauseTally, PendingQueueRecord, RequestRange
from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueState
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import WAITING_STATES, WorkloadGroup
from dashboard.models import PendingQueue, Queue, QueueSnapshot, Workload
from dashboard.models.cluster_state import queue_ids_and_parents, read_cluster_state
from dashboard.models.fields import as_text
from dashboard.models.queues import is_worrying
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.due_changes import build_explainer
from dashboard.schedulers.pending_causes import find_pending_causes

_MAX_NAMED = 20 * BATCH_SIZE  # In one query.
_REQUIRED_USAGE_FIELDS = 3  # The first fields of `ResourceUsage` have no default.
_IMPLIED = ""  # The kind of a queue that has no object.
_Tallies = dict[str, list[CauseTally]]  # By cluster queue.


class AffectedQueues(NamedTuple):
    """Says which queues a poll must recompute."""

    queues: list[Queue]
    cluster_queues: set[str] | None  # Those whose workloads are read. None stands for all.
    unchanged: dict[QueueKey, QueueStats]  # The other cluster queues of their trees.

    @classmethod
    def whole(cls, scope: PollScope) -> "AffectedQueues":
        return cls(list(scope.rows(Queue).filter(deleted_at=None)), None, {})

    @property
    def workloads(self) -> Q:
        return Q() if self.cluster_queues is None else Q(cluster_queue__in=self.cluster_queues)


class _Assessed(NamedTuple):
    affected: AffectedQueues
    cluster_state: ClusterState
    stats: dict[QueueKey, QueueStats]  # Without their causes.
    explainer: PendingExplainer


class QueueTrees:
    """Finds the queues that a change can affect, in one scheduler's stored hierarchy."""

    def __init__(self, scope: PollScope) -> None:
        self._scope = scope
        rows = queue_ids_and_parents(scope)
        self._pks = {key: pk for key, (pk, _) in rows.items()}
        self._parents = {key: parent for key, (_, parent) in rows.items() if not key.namespace}
        self._hierarchy = Hierarchy(self._parents)
        local = ((key, parent) for key, (_, parent) in rows.items() if key.namespace)
        self._leads_to = {key: parent.name if parent else "" for key, parent in local}

    def affected(self, touched: set[QueueKey], *, whole_trees: bool = False) -> AffectedQueues:
        """Select the touched queues and their trees' cohorts or, if asked, those whole trees."""
        if any(self._scope.adapter.quota_root(self._hierarchy, key) is None for key in touched):
            return AffectedQueues.whole(self._scope)  # All queues compete with each other.
        local_keys = [key for key in touched if key.level == Level.LOCAL_QUEUE]
        names = _cluster_queue_names(touched)
        names.update(self._leads_to[key] for key in local_keys if key in self._leads_to)
        if local_keys and self._has_workloads_without_queue():
            names.add("")  # Workloads whose local queue is missing wait under this name.
        changed = touched | {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}
        roots = {
            self._hierarchy.path(key)[-1]
            for key, parent in self._parents.items()
            if key in changed or parent in changed  # A changed parent may be gone.
        }
        trees = self._hierarchy.below(roots)
        return self._read(names | _cluster_queue_names(trees) if whole_trees else names, trees)

    def _has_workloads_without_queue(self) -> bool:
        """Tell whether any lack their local queue. They wait under an empty cluster queue name."""
        waiting = self._scope.rows(Workload).filter(cluster_queue="", state__in=WAITING_STATES)
        return waiting.exists() or self._scope.rows(PendingQueue).filter(name="").exists()

    def _read(self, names: set[str], trees: list[QueueKey]) -> AffectedQueues:
        """Read the named cluster queues, their local queues and cohorts. Of others, read stats."""
        local_keys = [key for key, name in self._leads_to.items() if name in names]
        # The members of a cycle are roots, and one of them alone would not show the cycle.
        has_cycle = not self._hierarchy.under_cycle.isdisjoint(trees)
        if has_cycle or len(trees) + len(local_keys) + len(names) > _MAX_NAMED:
            return AffectedQueues.whole(self._scope)
        to_assess = {key for key in trees if key.level == Level.COHORT or key.name in names}
        queues = Queue.objects.filter(pk__in=[self._pks[key] for key in (*to_assess, *local_keys)])
        other_keys = {self._pks[key]: key for key in trees if key not in to_assess}
        unchanged = Queue.objects.filter(pk__in=other_keys).values_list("pk", "stats")
        return AffectedQueues(list(queues), names, {other_keys[pk]: old for pk, old in unchanged})


def _cluster_queue_names(keys: Iterable[QueueKey]) -> set[str]:
    return {key.name for key in keys if key.level == Level.CLUSTER_QUEUE}


def with_unconfirmed_causes(scope: PollScope) -> set[QueueKey]:
    """Return the cluster queues in which the last poll found a cause that needs a second one."""
    names = scope.rows(PendingQueue).filter(has_unconfirmed=True).values_list("name", flat=True)
    return {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}


def _invalidated_queues(scope: PollScope, assessed: _Assessed) -> set[QueueKey]:
    """Return the unchanged queues whose pending causes must be recomputed as free quota changed."""
    unchanged, explainer = assessed.affected.unchanged, assessed.explainer
    if not (unchanged and explainer.invalidation):
        return set(unchanged)
    earlier_stats = unchanged | {row.key: row.stats for row in assessed.affected.queues}
    rows = scope.rows(PendingQueue).filter(name__in=[key.name for key in unchanged])
    decode = cache(json.Decoder(tuple[RequestRange, ...]).decode)  # Many queues have the same.
    stored = rows.values_list("name", as_text("request_ranges"))
    ranges = {name: decode(text) for name, text in stored}
    names = explainer.invalidation.invalidated(earlier_stats, ranges)
    return {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}


def _refresh_pending_queues(scope: PollScope, assessed: _Assessed) -> tuple[_Tallies, ChangeSet]:
    """Store why workloads wait in the affected queues. Return the tallies by cluster queue too."""
    cluster_state, names = assessed.cluster_state, assessed.affected.cluster_queues
    waiting: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
    for group in cluster_state.workloads:
        if group.scheduling_hash and (names is None or group.cluster_queue in names):
            waiting[group.cluster_queue].append(group)
    lacking_nodes = node_cause_tallies(scope, assessed.affected.workloads)
    for name in lacking_nodes:
        waiting.setdefault(name, [])
    rows = scope.rows(PendingQueue)
    stored = {row.name: row for row in (rows if names is None else rows.filter(name__in=names))}
    required = (source.kind for source in scope.adapter.sources if source.required)
    is_fresh = not any(kind in cluster_state.outdated for kind in required)
    changed: list[dict[str, Any]] = []
    revised, tallies = [], {}
    for name, groups in waiting.items():
        row = stored.get(name)
        record = row.record if row else PendingQueueRecord()
        earlier = None if scope.cluster.is_dump else record
        causes = find_pending_causes(
            assessed.explainer, name, groups, earlier, is_fresh, scope.setup.stalls
        )
        causes.tallies.extend(sorted(lacking_nodes.get(name, ())))
        tallies[name] = causes.tallies
        columns = causes._asdict() | {"needs_attention": any(map(is_worrying, causes.tallies))}
        if differing := {key for key in columns if not row or getattr(row, key) != columns[key]}:
            changed.append({**scope.columns, "name": name, **columns})
            if differing.intersection(PENDING_COLUMNS):
                revised.append(changed[-1])
    upsert(PendingQueue, changed, unique=("cluster_id", "scheduler", "name"))
    emptied = [name for name in stored if name not in waiting]
    for batch in batched(stored[name].pk for name in emptied):
        PendingQueue.objects.filter(pk__in=batch).delete()
    revise_pending_queues(scope, revised, emptied)
    written = [*emptied, *(columns["name"] for columns in changed)]
    keys = {QueueKey(Level.CLUSTER_QUEUE, name) for name in written}
    return tallies, ChangeSet(reassessed_queues=keys)


def _count_causes(assessed: _Assessed, tallies: _Tallies) -> defaultdict[QueueKey, Counter[str]]:
    """Count the pending workloads of each queue by cause, with those of the queues below it."""
    stats, hierarchy = assessed.stats, Hierarchy.of(assessed.stats)
    causes: defaultdict[QueueKey, Counter[str]] = defaultdict(Counter)
    for name, queue_tallies in tallies.items():
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        for tally in queue_tallies:
            local_key = QueueKey(Level.LOCAL_QUEUE, tally.local_queue, tally.namespace)
            # Only a workload with no local queue can name a cohort.
            is_named = key in stats or tally.local_queue
            for ancestor in hierarchy.path(key if is_named else QueueKey(Level.COHORT, name)):
                causes[ancestor][tally.cause] += tally.size
            if local_key in stats and stats[local_key].parent == name:
                causes[local_key][tally.cause] += tally.size
    unchanged_by_cohort: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for queue_stats in assessed.affected.unchanged.values():
        for cause, size in (queue_stats.causes or {}).items():
            unchanged_by_cohort[queue_stats.parent][cause] += size
    for cohort, sizes in unchanged_by_cohort.items():
        for ancestor in hierarchy.path(QueueKey(Level.COHORT, cohort)):
            causes[ancestor].update(sizes)
    return causes


def update_hierarchy(scope: PollScope) -> ChangeSet:
    """After queues came, went or moved, update levels and implied queues, and clear old stats."""
    relevelled = _update_levels(scope)
    _store_implied_queues(scope)
    gone = scope.rows(Queue).exclude(deleted_at=None).exclude(stats=QueueStats())
    write_stats(scope, dict.fromkeys(gone))  # A snapshot of None ends a deleted queue's history.
    return ChangeSet(shared_objects=relevelled)  # A new level changes the shape of the tree.


def refresh_all(scope: PollScope) -> ChangeSet:
    assessed = _assess(scope, AffectedQueues.whole(scope))
    stall_changes = stalls.update(scope, assessed.cluster_state)
    if _has_other_stuck_holders(scope, assessed):
        assessed = _assess(scope, assessed.affected)
    return stall_changes | _store_assessment(scope, assessed)


def _has_other_stuck_holders(scope: PollScope, assessed: _Assessed) -> bool:
    """Tell whether the stalls have changed what the model was given. That bears on every queue."""
    given = assessed.cluster_state.setup.stalls
    return stalls.stuck_holders(scope.setup.stalls) != stalls.stuck_holders(given)


def refresh_trees(scope: PollScope, touched: set[QueueKey], changes: ChangeSet) -> ChangeSet:
    """Recompute the touched queues, and as little else of their trees as the changes allow.

    Unless a setting has changed, the other queues of a tree keep their stats. They keep their
    causes too, while no more and no fewer of their workloads fit."""
    trees = QueueTrees(scope)
    whole = bool(changes.reconfigured_queues) or not (scope.knows_workloads and scope.knows_queues)
    affected = trees.affected(touched, whole_trees=whole)
    # What blocks a workload depends on the quota that other queues of its tree are due to get.
    due = {change.queue for change in scope.setup.due_changes if change.sets_quota}
    if due_in_trees := due.intersection(affected.unchanged):
        touched = touched | due_in_trees
        affected = trees.affected(touched)
    assessed = _assess(scope, affected)
    earlier_effect = stalls.effect_on_causes(scope.setup.stalls)
    stall_changes = stalls.update(scope, assessed.cluster_state)
    has_new_effect = stalls.effect_on_causes(scope.setup.stalls) != earlier_effect
    is_partial = assessed.affected.cluster_queues is not None
    if (has_new_effect and is_partial) or _has_other_stuck_holders(scope, assessed):
        assessed = _assess(scope, AffectedQueues.whole(scope))
    elif invalidated := _invalidated_queues(scope, assessed):
        assessed = _assess(scope, trees.affected(touched | invalidated))
    return stall_changes | _store_assessment(scope, assessed)


def _update_levels(scope: PollScope) -> set[str]:
    """Give each queue the level that its children call for. Return the names of those changed.

    The row stays, and with it the queue's history."""
    if not (level_of := scope.adapter.level_of):
        return set()
    queues = queue_ids_and_parents(scope)
    parents = (parent for _, parent in queues.values() if parent)
    cohorts = {parent.name for parent in parents if parent.level == Level.COHORT}
    wanted = {key: level_of(key.name in cohorts) for key in queues}
    levels = {pk: wanted[key] for key, (pk, _) in queues.items() if wanted[key] != key.level}
    rows = Queue.objects.in_bulk(levels).values()
    for row in rows:
        row.level, row.record = levels[row.pk], replace(row.record, level=levels[row.pk])
        row.save(update_fields=["level", "record"])
    # History learns of a new level with a snapshot, so it needs one even if the stats stay.
    write_stats(scope, {row: row.stats for row in rows if row.stats != QueueStats()})
    return {row.name for row in rows}


def _store_implied_queues(scope: PollScope) -> None:
    """Keep a row for each queue that has no object, but that another names as its parent."""
    if not (implied_queue := scope.adapter.implied_queue):
        return
    queues = queue_ids_and_parents(scope)
    named = {parent for _, parent in queues.values() if parent}
    implied = scope.rows(Queue).filter(kind=_IMPLIED, deleted_at=None)
    delete_queues(scope, [row for row in implied if row.key not in named])
    missing = map(implied_queue, sorted(named - queues.keys()))
    save_queues(scope, _IMPLIED, filter(None, missing))


def _assess(scope: PollScope, affected: AffectedQueues) -> _Assessed:
    cluster_state = read_cluster_state(scope, affected.queues, affected.workloads)
    observed_setup = scope.adapter.observed_setup
    if observed_setup and (setup := observed_setup(cluster_state)) != scope.setup:
        scope.cluster.setups[scope.adapter.name] = setup
        return _assess(scope, AffectedQueues.whole(scope))  # It bears on every queue.
    cluster_state = dataclasses.replace(cluster_state, unchanged=affected.unchanged)
    stats = scope.adapter.assess(cluster_state)
    explainer = build_explainer(scope.adapter, cluster_state, affected.unchanged | stats)
    return _Assessed(affected, cluster_state, stats, explainer)


def _store_assessment(scope: PollScope, assessed: _Assessed) -> ChangeSet:
    """Store the causes, stats and findings about workloads that differ from the stored ones."""
    tallies, changes = _refresh_pending_queues(scope, assessed)
    causes = _count_causes(assessed, tallies)
    new_stats = dict(assessed.stats)
    for key, stats in new_stats.items():
        if stats.counts.pending is not None:
            new_stats[key] = replace(stats, causes=dict(sorted(causes[key].items())))
    changed: dict[Queue, QueueStats | None] = {}
    for row in assessed.affected.queues:
        stats = _withhold_unconfirmed(scope, new_stats[row.key], row.stats)
        if stats.unconfirmed:
            changes.unconfirmed_queues.add(row.key)
        if stats != row.stats:
            changed[row] = stats
            changes.reassessed_queues.add(row.key)
    write_stats(scope, changed)
    names = assessed.affected.cluster_queues
    return changes | review_workloads(scope, assessed.cluster_state, new_stats, names)


def _withhold_unconfirmed(scope: PollScope, stats: QueueStats, earlier: QueueStats) -> QueueStats:
    """Give the state as unknown until two polls agree that a reference is missing.

    Kinds are read moments apart, so one poll can see a queue before what it refers to."""
    if not stats.unconfirmed:
        return stats
    if scope.cluster.is_dump or earlier.unconfirmed or earlier.state == stats.state:
        return replace(stats, unconfirmed=False)
    return replace(stats, state=QueueState.UNKNOWN, state_reason="The next poll will tell.")


def write_stats(scope: PollScope, changed: dict[Queue, QueueStats | None]) -> None:
    """Store new stats and a snapshot of each. None stands for a queue that was deleted."""
    note_states(scope, changed)
    save_stats(scope, {row: stats or QueueStats() for row, stats in changed.items()})
    rows = [
        {"queue_id": row.pk, "at": scope.at, "stats": stats and _without_unset_limits(stats)}
        for row, stats in changed.items()
    ]
    upsert(QueueSnapshot, rows, unique=("queue_id", "at"))


def _without_unset_limits(stats: QueueStats) -> QueueStats:
    """Shorten each usage, for storing only, by its trailing defaults, which decoding fills in.

    They would be a fifth of the largest table. msgspec omits no defaults from an array."""
    shortened = []
    for usage in stats.usage:
        values = list(astuple(usage))
        while len(values) > _REQUIRED_USAGE_FIELDS and (values[-1] is None or values[-1] is False):
            values.pop()
        shortened.append(values)
    return replace(stats, usage=shortened)
