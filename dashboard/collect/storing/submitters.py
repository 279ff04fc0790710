"""Gives a workload that names no submitter the one that its pods name.

Kueue and Volcano make the workload of a plain pod or a StatefulSet without its labels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from django.conf import settings
from django.db.models.functions import Coalesce

from dashboard.collect.bulk import batched
from dashboard.collect.history.revisions import revise_workloads
from dashboard.collect.history.runs import follow_submitters
from dashboard.collect.readings import ChangeSet, PodSubmitter, PollScope
from dashboard.domain.history.series import micros, to_epoch
from dashboard.domain.nodes import PodRecord
from dashboard.models import Workload, WorkloadObject
from dashboard.models.nodes import pods_of_workloads, stored_pod_records

_NameAndKey = tuple[str, str]


class _StoredSubmitter(NamedTuple):
    """Holds the columns of a workload that choosing and writing its submitter needs."""

    pk: int
    uid: str
    submitter: str
    submitter_key: str
    unchanged_since: int
    deleted_at: datetime | None
    ended_at: datetime | None


def note_pod_submitter(changes: ChangeSet, pod: PodRecord, earlier: PodRecord | None) -> None:
    """Note whom a linked pod names, if that is news to its workloads. `earlier` is its old row."""
    if not (pod.submitter or (earlier and earlier.submitter)):
        return
    uids = _workloads_of(pod)
    if earlier and earlier.created_at == pod.created_at:
        if (earlier.submitter, earlier.submitter_key) == (pod.submitter, pod.submitter_key):
            uids -= _workloads_of(earlier)
        elif earlier.submitter:
            changes.removed_submitters.update((uid, earlier.submitter) for uid in uids)
    _keep_lowest(changes.pod_submitters, uids, pod)


def store_pod_submitters(scope: PollScope, changes: ChangeSet) -> ChangeSet:
    """Update the workloads whose pods name someone new, or whose submitter no longer holds."""
    removed = set(changes.removed_submitters)
    if changes.reparsed:  # The keys may have changed, also for workloads whose pods have gone.
        rows = scope.rows(Workload).filter(deleted_at=None)
        outdated = rows.exclude(submitter_key__in=("", *settings.SUBMITTER_KEYS))
        removed.update(outdated.values_list("uid", "submitter"))
    named = changes.pod_submitters
    uids_with_removals = {uid for uid, _ in removed}
    uids = named.keys() | uids_with_removals
    written = ChangeSet()
    # One UPDATE serves all of a batch that have the same submitter, so those are kept together.
    for batch in batched(sorted(uids, key=lambda uid: named[uid].name if uid in named else "")):
        workloads = _without_own_submitter(scope, batch)
        again = {
            row.uid
            for row in workloads
            if (row.uid, row.submitter) in removed
            or (not row.submitter and row.uid in uids_with_removals)
        }
        candidates = {uid: named[uid] for uid in batch if uid in named}
        if again:
            for pod in stored_pod_records(pods_of_workloads([scope.cluster.pk], again)):
                _keep_lowest(candidates, _workloads_of(pod) & again, pod)
        chosen = {
            row: choice
            for row in workloads
            if (choice := _choose(row, candidates.get(row.uid), may_keep=row.uid not in again))
            != (row.submitter, row.submitter_key)
        }
        named_by_part = _named_by_a_part(scope, [row.uid for row in chosen if row.submitter])
        chosen = {row: choice for row, choice in chosen.items() if row.uid not in named_by_part}
        _write(scope, chosen)
        written.workloads_with_new_submitters.update(row.uid for row in chosen)
    return written


def _workloads_of(pod: PodRecord) -> set[str]:
    return {pod.workload_uid, pod.second_workload_uid} - {""}


def _keep_lowest(by_uid: dict[str, PodSubmitter], uids: Iterable[str], pod: PodRecord) -> None:
    """Enter the pod's submitter for these workloads, unless another pod's comes before it."""
    if pod.submitter_key in settings.SUBMITTER_KEYS:
        created_at = to_epoch(pod.created_at) if pod.created_at else 0
        position = settings.SUBMITTER_KEYS.index(pod.submitter_key)
        candidate = PodSubmitter(position, created_at, pod.submitter)
        for uid in uids:
            by_uid[uid] = min(by_uid.get(uid, candidate), candidate)


def _without_own_submitter(scope: PollScope, uids: Collection[str]) -> list[_StoredSubmitter]:
    rows = Workload.objects.filter(cluster=scope.cluster, uid__in=uids)
    rows = rows.annotate(ended_at=Coalesce("finished_at", "deleted_at"))
    workloads = (
        _StoredSubmitter(*columns)
        for scheduler, *columns in rows.values_list("scheduler", *_StoredSubmitter._fields)
        if scheduler == scope.adapter.name  # In the query, this could mislead SQLite's planner.
    )
    return [row for row in workloads if row.submitter_key or not row.submitter]


def _choose(row: _StoredSubmitter, pods: PodSubmitter | None, *, may_keep: bool) -> _NameAndKey:
    """Choose between a workload's submitter and that of its pods, which needs an earlier key."""
    keys = settings.SUBMITTER_KEYS
    kept = (row.submitter, row.submitter_key) if may_keep else ("", "")
    # A pod that was made after the workload's end is of a later job with the same name.
    if pods is None or (row.ended_at and to_epoch(row.ended_at) < pods.created_at):
        return kept
    if may_keep and row.submitter_key in keys[: pods.key_position + 1]:
        return kept
    return pods.name, keys[pods.key_position]


def _named_by_a_part(scope: PollScope, uids: Collection[str]) -> set[str]:
    """Return the workloads whose PodGroup still names their submitter. That goes before pods."""
    parts = WorkloadObject.objects.filter(cluster=scope.cluster, workload_uid__in=uids)
    return {part.workload_uid for part in parts if part.record.submitter and not part.is_gone}


def _write(scope: PollScope, chosen: Mapping[_StoredSubmitter, _NameAndKey]) -> None:
    existing = [row for row in chosen if not row.deleted_at]
    revise_workloads(scope, [(row.pk, row.unchanged_since) for row in existing])
    now = micros(scope.at)
    revised = [row.pk for row in existing if row.unchanged_since != now]
    Workload.objects.filter(pk__in=revised).update(unchanged_since=now)
    pks_by_choice = defaultdict(list)
    for row, choice in chosen.items():
        pks_by_choice[choice].append(row.pk)
    for (name, key), pks in pks_by_choice.items():
        Workload.objects.filter(pk__in=pks).update(submitter=name, submitter_key=key)
    follow_submitters(scope, {row.uid: name for row, (name, _) in chosen.items()})
