"""What would follow from a change, as one user may see it. Other teams' workloads are counted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.stats import QuotaRow
from dashboard.domain.workloads import ENDED_STATES
from dashboard.models import Cluster, Installation, Queue, Workload
from dashboard.models.cluster_state import read_cluster_state, read_workload_infos
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import competing_queues_and_workloads
from dashboard.queries.consistency import one_moment

_MAX_QUEUES = 40
_SHOWN = ("allocated", "nominal", "borrowing_limit", "lending_limit", "capability", "guarantee")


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
        """Of the named, as far as that is known."""
        return sum((each.ran_for for each in self.named if each.ran_for), timedelta())


class QuotaChange(NamedTuple):
    queue: Queue
    before: QuotaRow
    after: QuotaRow


@dataclass(frozen=True)
class VisibleForecast:
    starts: AffectedWorkloads
    evicts: AffectedWorkloads
    releases: AffectedWorkloads
    stranded: AffectedWorkloads
    unwoken: AffectedWorkloads
    shifts: Sequence[QuotaChange]  # The altered queues' first.
    rows: Mapping[QueueKey, Sequence[QuotaRow]]  # Of each altered queue, afterwards.
    caveats: Sequence[str]
    is_cut_short: bool


def foresee(
    access: Access,
    installation: Installation,
    around: Collection[QueueKey],
    newer: Collection[QueueRecord],
    proposed_change: ProposedChange,
) -> VisibleForecast:
    """`around` are cohorts and cluster queues. `newer` have been read since the last poll."""
    adapter = installation.adapter
    with one_moment():
        queues, work = competing_queues_and_workloads(installation, around)
        rows = {row.key: row for row in queues}
        cluster_state = read_cluster_state(installation, rows.values(), work)
        workload_infos = read_workload_infos(installation, cluster_state.workloads, work)
        unfinished = Workload.objects.filter(work, **installation.columns).exclude(
            state__in=ENDED_STATES
        )
        names = dict(unfinished.values_list("uid", "name"))
        visible = set(
            access.queues()
            .filter(**installation.columns, namespace="")
            .values_list("pk", flat=True)
        )
    known = {each.key: each for each in newer if each.key in rows}
    cluster_state = replace(cluster_state, queues={**cluster_state.queues, **known})
    altered = {key: each for key, each in proposed_change.queues.items() if key in rows}
    forecast = adapter.simulate(
        cluster_state, workload_infos, replace(proposed_change, queues=altered)
    )
    shared = [key for key, row in rows.items() if row.pk in visible]
    shared.sort(key=lambda key: (key not in around, key.level, key.name))
    is_current = all(each == rows[key].record for key, each in known.items())
    stats = (
        {key: row.stats for key, row in rows.items()}
        if is_current
        else adapter.assess(cluster_state)
    )
    before, after = (
        adapter.quota_rows(each, shared, installation.setup) for each in (stats, forecast.stats)
    )
    shifts: list[QuotaChange] = []
    for key in shared:
        rows[key].cluster = installation.cluster
        old = {row.flavor_resource: row for row in before[key]}
        shifts += (
            QuotaChange(rows[key], old[row.flavor_resource], row)
            for row in after[key]
            if row.flavor_resource in old
            and any(
                getattr(row, name) != getattr(old[row.flavor_resource], name) for name in _SHOWN
            )
        )
    shown = list(dict.fromkeys(each.queue for each in shifts))[:_MAX_QUEUES]
    lists = forecast.starts, forecast.evicts, forecast.releases, forecast.stranded, forecast.unwoken
    by_uid = {each.uid: each for each in workload_infos}
    starts, evicts, releases, stranded, unwoken = (
        _crowd(access, installation.cluster, [by_uid[uid] for uid in uids], names) for uids in lists
    )
    return VisibleForecast(
        starts,
        evicts,
        releases,
        stranded,
        unwoken,
        shifts=[each for each in shifts if each.queue in shown],
        rows={key: after[key] for key in shared if key in around},
        caveats=forecast.caveats,
        is_cut_short=forecast.is_cut_short,
    )


def _crowd(
    access: Access, cluster: Cluster, members: Sequence[WorkloadInfo], names: Mapping[str, str]
) -> AffectedWorkloads:
    affected = [
        AffectedWorkload(
            each.uid,
            each.group.namespace,
            names[each.uid],
            max(timedelta(), cluster.polled_at - each.admitted_at)
            if cluster.polled_at and each.admitted_at
            else None,
        )
        for each in members
    ]
    return AffectedWorkloads(
        [workload for workload in affected if access.sees(cluster, workload.namespace)],
        [workload for workload in affected if not access.sees(cluster, workload.namespace)],
    )
