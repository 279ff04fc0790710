"""Updates the size and the running share of the runs whose workload or pods a poll has changed."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from copy import copy
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import json

from dashboard.collect.bulk import Writer, batched
from dashboard.collect.history.dimensions import template_ids
from dashboard.collect.history.runs import fold_again
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.history.held_periods import differences_in_holding
from dashboard.domain.history.run_pods import PodFollower, PodSpan
from dashboard.domain.history.run_sizes import PollTimes, RunSizes, WorkloadStatus
from dashboard.domain.history.run_status import follow_status
from dashboard.domain.history.runs import RunFlag, RunSpec
from dashboard.domain.history.series import micros, to_epoch
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    WAITING_FOR_PODS,
    SchedulingStatus,
    WorkloadProgress,
    WorkloadResources,
    WorkloadState,
)
from dashboard.models import Run, RunTemplate, Workload
from dashboard.models.fields import as_stored, as_text
from dashboard.models.nodes import knows_pods, pods_of_workloads
from dashboard.schedulers import node_causes
from dashboard.schedulers.nodes import POD_SOURCE

_Amounts = dict[str, Decimal]
_POD_TIMES = "bound_at", "started_at", "stopped_at", "released_at"
_RECORDS = "resources", "progress", "scheduling_status", "timeline"
_WRITTEN = "waiting_since", "reserved_at", "admitted_at", "ready_at", "flags"
_READINESS_EVENTS = TimelineEvent.PODS_READY, TimelineEvent.PODS_LOST
# With these causes, no node can hold a pod of one of the workload's pod sets.
_CAUSES_OF_NO_NODE = node_causes.POD_TOO_LARGE.label, node_causes.NO_NODE_MATCHES.label


def store_run_sizes(scope: PollScope, changes: ChangeSet) -> ChangeSet:
    """Update the runs that these changes concern. Workloads, pods and node causes come first."""
    uids = changes.workloads_with_new_pods | changes.workloads_with_new_node_causes
    uids.update(changes.ended_pods)
    admitted = scope.rows(Workload).filter(deleted_at=None, state=WorkloadState.ADMITTED)
    if POD_SOURCE in changes.readability or changes.reparsed:
        uids.update(admitted.values_list("uid", flat=True))
    elif changes.workload_queues:
        written = admitted.filter(unchanged_since=micros(scope.at))
        uids.update(written.values_list("uid", flat=True))
    follower, updated = _RunFollower(scope, changes), ChangeSet()
    for batch in batched(uids):
        updated.resized_runs.update(follower.update(batch))
    return updated


class _RunFollower:
    """Reads workloads with their runs and pods, and writes the runs that then differ."""

    def __init__(self, scope: PollScope, changes: ChangeSet) -> None:
        self._scope, self._ended_pods, cluster = scope, changes.ended_pods, scope.cluster
        previous = to_epoch(cluster.polled_at) if cluster.polled_at else None
        follows_gap = not previous or cluster.has_gap_before(scope.at)
        self._poll = PollTimes(to_epoch(scope.at), previous, follows_gap)
        # Pods that were not read at the last poll were not observed since some earlier time.
        self._poll_of_pods = self._poll._replace(
            follows_gap=follows_gap or POD_SOURCE in changes.readability
        )
        self._has_new_parser = any(source.is_workload for source in changes.reparsed)
        # Many workloads and pods are alike.
        self._decode = lru_cache(maxsize=1000)(_decode)
        self._specs: dict[int, RunSpec] = {}

    def update(self, uids: Collection[str]) -> list[int]:
        """Update these workloads' runs, and return the primary keys of those that have changed."""
        columns = "uid", "state", "occupies_queue", "node_cause", "unchanged_since"
        rows = Workload.objects.filter(cluster=self._scope.cluster, uid__in=uids)
        workloads = {
            row[0]: row[1:]
            for scheduler, *row in rows.values_list("scheduler", *columns, *map(as_text, _RECORDS))
            if scheduler == self._scope.adapter.name
        }
        runs = self._runs_with_quota(workloads)
        pods = self._pods_of({run.uid for run in runs}) if knows_pods(self._scope) else None
        changed = []
        for run in runs:
            state, occupies_queue, *facts = workloads[run.uid]
            times, status = run.times, self._status(*facts)
            before = copy(times), self._specs[run.template_id], run.size_changes or ()
            sizes = RunSizes(times, *before[1:], self._poll if pods is None else self._poll_of_pods)
            if self._lacks_pod_group(sizes, state, occupies_queue):
                if times.flags & RunFlag.KNOWS_PODS.value:  # Else it may be unread, and not gone.
                    sizes.hold_nothing()
            elif pods is None or self._runs_elsewhere(status):
                follow_status(sizes, status)
            else:
                has_had_pods = PodFollower(sizes, status).follow(pods[run.uid])
                if not has_had_pods:  # They may be among those that lead to no workload.
                    follow_status(sizes, status)
            if (sizes.times, sizes.spec, sizes.changes) != before:
                changed.append((run, sizes))
        self._write(changed)
        return [run.pk for run, _ in changed]

    def _lacks_pod_group(self, sizes: RunSizes, state: str, occupies_queue: bool) -> bool:
        """Tell whether a running job lacks the object through which its queue is charged."""
        is_running = state == WorkloadState.ADMITTED and sizes.times.ended_at is None
        return is_running and sizes.spec.holds_from_admission and not occupies_queue

    def _runs_elsewhere(self, status: WorkloadStatus) -> bool:
        progress = status.progress
        is_dispatched = self._scope.setup.dispatch.dispatches(progress.checks)
        return not progress.origin and bool(is_dispatched or progress.worker_cluster)

    def _runs_with_quota(self, uids: Collection[str]) -> list[Run]:
        """Read the workloads' runs that have had quota, and the specs of those."""
        runs = list(Run.objects.filter(uid__in=uids, reserved_at__isnull=False))
        unread = {run.template_id for run in runs} - self._specs.keys()
        templates = RunTemplate.objects.filter(pk__in=unread)
        for pk, cluster_id, spec in templates.values_list("pk", "cluster_id", "spec"):
            if cluster_id == self._scope.cluster.pk:  # Another cluster may have the same uids.
                self._specs[pk] = spec
        return [run for run in runs if run.template_id in self._specs]

    def _pods_of(self, uids: Collection[str]) -> defaultdict[str, list[PodSpan]]:
        """Return the workloads' stored pods, and those that this poll has found ended."""
        spans: defaultdict[str, list[PodSpan]] = defaultdict(list)
        for uid in uids:
            spans[uid].extend(self._ended_pods.get(uid, ()))
        links = "workload_uid", "second_workload_uid"
        rows = pods_of_workloads([self._scope.cluster.pk], uids)
        columns = *links, as_text("requests"), "created_at", *_POD_TIMES
        for first, second, requests, created_at, *times in rows.values_list(*columns):
            amounts = self._decode(requests, _Amounts)
            span = PodSpan(amounts, to_epoch(created_at) if created_at else 0, *times)
            spans[first if first in uids else second].append(span)
        return spans

    def _status(self, node_cause: str, written_at: int, *records: str) -> WorkloadStatus:
        resources: WorkloadResources = self._decode(records[0], WorkloadResources)
        progress: WorkloadProgress = self._decode(records[1], WorkloadProgress)
        gang = self._decode(records[2], SchedulingStatus).gang
        changed_at = progress.recovering_since
        if not changed_at and (progress.has_ready_pods or progress.detail == WAITING_FOR_PODS):
            changed_at = max(_changes_of_readiness(records[3]), default=None)
        return WorkloadStatus(
            resources,
            progress,
            is_new=self._has_new_parser or written_at == micros(self._scope.at),
            placed=gang[0] if gang else 0,
            has_no_nodes=node_cause in _CAUSES_OF_NO_NODE and len(resources.pod_sets) == 1,
            readiness_changed_at=to_epoch(changed_at) if changed_at else None,
        )

    def _write(self, changed: Collection[tuple[Run, RunSizes]]) -> None:
        new_specs = {
            run.pk: as_stored(sizes.spec)
            for run, sizes in changed
            if sizes.spec is not self._specs[run.template_id]
        }
        templates = template_ids(self._scope, new_specs.values())
        revised_seconds = []
        for run, sizes in changed:
            before, after = (run.times, run.size_changes or ()), (sizes.times, sizes.changes)
            revised_seconds += differences_in_holding(
                before, after, has_new_spec=run.pk in new_specs
            )
            for name in _WRITTEN:
                setattr(run, name, getattr(sizes.times, name))
            run.size_changes = sizes.changes or None  # type: ignore[assignment]  # It is nullable.
            if run.pk in new_specs:
                run.template_id = templates[new_specs[run.pk]]
        writer = Writer(Run, (column.attname for column in Run._meta.concrete_fields))
        values_of = attrgetter(*writer.columns)
        writer.upsert([writer.row(values_of(run)) for run, _ in changed], unique=("id",))
        fold_again(self._scope, revised_seconds)


def _changes_of_readiness(timeline: str) -> Iterator[datetime]:
    steps = json.decode(timeline, type=tuple[TimelineEntry, ...])
    return (step.at for step in steps if step.event in _READINESS_EVENTS)


def _decode(text: str, record_type: type) -> Any:
    return json.decode(text, type=record_type)
