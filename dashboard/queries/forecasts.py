"""Predicts the effects of a change for one user. Other teams' workloads are only counted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.stats import QuotaRow
from dashboard.domain.workloads import ENDED_STATES, QUEUED_STATES
from dashboard.models import Cluster, Installation, Queue, Workload
from dashboard.models.cluster_state import read_cluster_state, read_workload_infos
from dashboard.models.nodes import why_unknown
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import competing_queue_keys, competing_queues_and_workloads
from dashboard.queries.consistency import per_data_version, read_transaction
from dashboard.queries.queue_index import queue_index
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.stalls import forecast_during

_MAX_QUEUES = 40
_SHOWN = ("allocated", "nominal", "borrowing_limit", "lending_limit", "capability", "guarantee")
_shown_amounts = attrgetter(*_SHOWN)


class AffectedWorkload(NamedTuple):
    uid: str
    namespace: str
    name: str
    ran_for: timedelta | None  # Since it was last admitted.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def seconds_run(self) -> int | None:
        return None if self.ran_for is None else int(self.ran_for.total_seconds())


class AffectedWorkloads(NamedTuple):
    named: Sequence[AffectedWorkload] = ()
    hidden: Sequence[AffectedWorkload] = ()  # The user may learn only how many these are.

    @property
    def others(self) -> int:
        return len(self.hidden)

    @property
    def size(self) -> int:
        return len(self.named) + self.others

    @property
    def ran_for(self) -> timedelta:
        """Add up the known running times of the named workloads."""
        return sum((workload.ran_for for workload in self.named if workload.ran_for), timedelta())


class QuotaChange(NamedTuple):
    queue: Queue
    before: QuotaRow
    after: QuotaRow


@dataclass(frozen=True)
class VisibleForecast:
    starts: AffectedWorkloads
    unplaced: AffectedWorkloads
    evicts: AffectedWorkloads
    releases: AffectedWorkloads
    stranded: AffectedWorkloads
    unwoken: AffectedWorkloads
    quota_changes: Sequence[QuotaChange]  # Those of the changed queues come first.
    rows: Mapping[QueueKey, Sequence[QuotaRow]]  # Each changed queue's quotas afterwards.
    caveats: Sequence[str]
    is_cut_short: bool


class _QuotaTrees(NamedTuple):
    """Holds what a simulation needs of some queues that share their quota."""

    queues: Mapping[QueueKey, Queue]
    state: ClusterState
    workloads: Mapping[str, WorkloadInfo]  # These two are by uid.
    names: Mapping[str, str]


def _read_trees(installation: Installation, targets: Collection[QueueKey]) -> _QuotaTrees:
    queues, in_queues = competing_queues_and_workloads(installation, targets)
    stored = {queue.key: queue for queue in queues}
    state = read_cluster_state(installation, stored.values(), in_queues)
    infos = read_workload_infos(installation, state.workloads, in_queues)
    workloads = Workload.objects.filter(in_queues, **installation.columns)
    names = dict(workloads.exclude(state__in=ENDED_STATES).values_list("uid", "name"))
    return _QuotaTrees(stored, state, {info.uid: info for info in infos}, names)


def _simulate(installation: Installation, trees: _QuotaTrees, change: ProposedChange) -> Forecast:
    forecast = installation.adapter.simulate(trees.state, list(trees.workloads.values()), change)
    forecast = forecast_during(installation.setup.stalls, forecast)
    missing = why_unknown(installation) if forecast.starts and trees.state.nodes else ""
    return replace(forecast, caveats=list(filter(None, [*forecast.caveats, missing])))


def _affected(
    access: Access, cluster: Cluster, trees: _QuotaTrees, uids: Iterable[str]
) -> AffectedWorkloads:
    named: list[AffectedWorkload] = []
    hidden: list[AffectedWorkload] = []
    for uid in uids:
        info, ran_for = trees.workloads[uid], None
        if cluster.polled_at and info.admitted_at:
            ran_for = max(timedelta(), cluster.polled_at - info.admitted_at)
        workload = AffectedWorkload(uid, info.group.namespace, trees.names[uid], ran_for)
        (named if access.sees(cluster, workload.namespace) else hidden).append(workload)
    return AffectedWorkloads(named, hidden)


class StopForecast(NamedTuple):
    """Says what follows if some running workloads stop."""

    starts: AffectedWorkloads
    unplaced: int
    evicted: int  # This leaves out those that stop.
    caveats: Sequence[str]
    is_cut_short: bool


def forecast_stopping(
    access: Access, installation: Installation, queue_by_uid: Mapping[str, str]
) -> StopForecast:
    """Simulate that these workloads stop. All users share that work for one data version."""
    targets = {QueueKey(Level.CLUSTER_QUEUE, name) for name in queue_by_uid.values()}
    # All workloads of one tree get the same keys, so that the tree is read once for them.
    keys = frozenset(competing_queue_keys(installation, targets) or queue_index(installation))
    forecast = _forecast_stopping(installation, keys, frozenset(queue_by_uid))
    return StopForecast(
        _affected(access, installation.cluster, _cached_trees(installation, keys), forecast.starts),
        unplaced=len(forecast.unplaced),
        evicted=len(set(forecast.evicts).difference(queue_by_uid)),
        caveats=forecast.caveats,
        is_cut_short=forecast.is_cut_short,
    )


@per_data_version
def _forecast_stopping(
    installation: Installation, targets: frozenset[QueueKey], uids: frozenset[str]
) -> Forecast:
    trees = _cached_trees(installation, targets)
    if not any(group.state in QUEUED_STATES for group in trees.state.workloads):
        return Forecast(stats={})
    change = ProposedChange(active=dict.fromkeys(sorted(uids), False))
    forecast = _simulate(installation, trees, change)
    return replace(forecast, stats={})  # Hundreds of these may be cached, and none needs stats.


_cached_trees = per_data_version(_read_trees)


def forecast_change(
    access: Access,
    installation: Installation,
    targets: Collection[QueueKey],
    newer: Collection[QueueRecord],
    change: ProposedChange,
) -> VisibleForecast:
    """Simulate a change to the target cohorts and cluster queues, with all that share their quota.

    `newer` records were read after the last poll, and replace the stored ones."""
    adapter, cluster = installation.adapter, installation.cluster
    with read_transaction():
        trees = _read_trees(installation, targets)
        cluster_wide = access.queues().filter(**installation.columns, namespace="")
        visible_pks = set(cluster_wide.values_list("pk", flat=True))
    stored, state = trees.queues, trees.state
    fresh = {record.key: record for record in newer if record.key in stored}
    state = replace(state, queues={**state.queues, **fresh})
    changed = {key: record for key, record in change.queues.items() if key in stored}
    forecast = _simulate(installation, trees._replace(state=state), replace(change, queues=changed))

    visible_keys = [key for key, queue in stored.items() if queue.pk in visible_pks]
    visible_keys.sort(key=lambda key: (key not in targets, key.level, key.name))
    is_current = all(record == stored[key].record for key, record in fresh.items())
    stored_stats = ((key, queue.stats) for key, queue in stored.items())
    stats = dict(stored_stats) if is_current else adapter.assess(state)
    node_totals = state.nodes.totals if state.queue_pods else None
    before = adapter.quota_rows(stats, visible_keys, state.setup, node_totals)
    after = adapter.quota_rows(forecast.stats, visible_keys, state.setup, forecast.node_totals)
    quota_changes: list[QuotaChange] = []
    for key in visible_keys:
        stored[key].cluster = cluster
        old_quotas = {quota.flavor_resource: quota for quota in before[key]}
        for new in after[key]:
            old = old_quotas.get(new.flavor_resource)
            if old is not None and _shown_amounts(old) != _shown_amounts(new):
                quota_changes.append(QuotaChange(stored[key], old, new))
    shown_queues = list(dict.fromkeys(quota.queue for quota in quota_changes))[:_MAX_QUEUES]
    affected = partial(_affected, access, cluster, trees)
    return VisibleForecast(
        starts=affected(forecast.starts),
        unplaced=affected(forecast.unplaced),
        evicts=affected(forecast.evicts),
        releases=affected(forecast.releases),
        stranded=affected(forecast.stranded),
        unwoken=affected(forecast.unwoken),
        quota_changes=[quota for quota in quota_changes if quota.queue in shown_queues],
        rows={key: after[key] for key in visible_keys if key in targets},
        caveats=forecast.caveats,
        is_cut_short=forecast.is_cut_short,
    )
