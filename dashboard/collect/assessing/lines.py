"""Works out why the work of some queues waits, and stores each line that has changed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from msgspec import json
from msgspec.structs import replace

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.history.revisions import revise_lines
from dashboard.collect.readings import PollScope
from dashboard.domain.figures import QueueStats
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.lines import CauseTally, PendingQueueRecord, RequestRange
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WorkloadGroup
from dashboard.models import PendingQueue
from dashboard.models.fields import as_text
from dashboard.schedulers.inventory import ClusterState
from dashboard.schedulers.protocol import PendingExplainer
from dashboard.schedulers.verdicts import judge_line


def unsettled_lines(scope: PollScope) -> set[QueueKey]:
    names = scope.rows(PendingQueue).filter(is_unsettled=True).values_list("name", flat=True)
    return {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}


def invalidated_queues(
    scope: PollScope,
    explainer: PendingExplainer,
    earlier: Mapping[QueueKey, QueueStats],
    settled: Collection[QueueKey],
) -> set[QueueKey]:
    """The settled queues whose causes the change in the others may have changed."""
    rows = scope.rows(PendingQueue).filter(name__in=[key.name for key in settled])
    stored = dict(rows.values_list("name", as_text("asks")))
    if None in stored.values():
        return set(settled)
    decode = cache(json.Decoder(tuple[RequestRange, ...]).decode)  # Many lines ask for the same.
    names = explainer.invalidated(earlier, {name: decode(asks) for name, asks in stored.items()})
    return {QueueKey(Level.CLUSTER_QUEUE, name) for name in names}


def refresh_lines(
    scope: PollScope,
    explainer: PendingExplainer,
    cluster_state: ClusterState,
    stats: Mapping[QueueKey, QueueStats],
    names: Collection[str] | None,
) -> dict[QueueKey, QueueStats]:
    """Of the cluster queues with these names, or of all. Gives the figures with their causes."""
    waiting: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
    for group in cluster_state.workloads:
        if group.scheduling_hash and (names is None or group.cluster_queue in names):
            waiting[group.cluster_queue].append(group)
    rows = (
        scope.rows(PendingQueue)
        if names is None
        else scope.rows(PendingQueue).filter(name__in=names)
    )
    stored = {row.name: row for row in rows}
    is_fresh = not any(
        each.required and each.kind in cluster_state.outdated for each in scope.adapter.sources
    )
    changed, revised, tallies = [], [], {}
    for name, groups in waiting.items():
        row = stored.get(name)
        earlier = row.record if row else PendingQueueRecord()
        judged = judge_line(
            explainer, name, groups, None if scope.cluster.is_dump else earlier, is_fresh
        )
        tallies[name] = judged.tallies
        if not row or judged != (row.record, row.tallies, row.is_unsettled, row.asks):
            changed.append({**scope.columns, "name": name, **judged._asdict()})
            if not row or (judged.record, judged.tallies) != (row.record, row.tallies):
                revised.append(changed[-1])
    upsert(PendingQueue, changed, unique=("cluster_id", "scheduler", "name"))
    emptied = [name for name in stored if name not in waiting]
    for batch in batched(stored[name].pk for name in emptied):
        PendingQueue.objects.filter(pk__in=batch).delete()
    revise_lines(scope, revised, emptied)
    causes = _causes(stats, tallies, cluster_state.settled.values())
    return {
        key: each
        if each.counts.pending is None
        else replace(each, causes=dict(sorted(causes[key].items())))
        for key, each in stats.items()
    }


def _causes(
    stats: Mapping[QueueKey, QueueStats],
    tallies: Mapping[str, list[CauseTally]],
    settled: Iterable[QueueStats],
) -> defaultdict[QueueKey, Counter[str]]:
    hierarchy = Hierarchy.of(stats)
    causes: defaultdict[QueueKey, Counter[str]] = defaultdict(Counter)
    for name, own in tallies.items():
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        for tally in own:
            local = QueueKey(Level.LOCAL_QUEUE, tally.local_queue, tally.namespace)
            is_local = local in stats and stats[local].parent == name
            # Only a workload with no local queue can name a cohort.
            is_named = key in stats or tally.local_queue
            path = hierarchy.path(key if is_named else QueueKey(Level.COHORT, name))
            for step in [*path, *[local] * is_local]:
                causes[step][tally.cause] += tally.size
    of_settled: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in settled:
        for cause, size in (each.causes or {}).items():
            of_settled[each.parent][cause] += size
    for cohort, sizes in of_settled.items():
        for step in hierarchy.path(QueueKey(Level.COHORT, cohort)):
            causes[step].update(sizes)
    return causes
