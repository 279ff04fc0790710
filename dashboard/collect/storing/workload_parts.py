"""Stores workloads that are made of several objects, which come and go at their own times."""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q
from msgspec.structs import replace

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import ChangeSet, PollScope, Reading
from dashboard.collect.storing.workloads import digest_of, save_workloads, seen_and_gone
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import Priorities
from dashboard.domain.workloads import COUNTED_STATES, WorkloadPart, WorkloadRecord
from dashboard.models import Workload, WorkloadObject
from dashboard.schedulers.base import StoredPart

_ASSEMBLED = ""  # The kind of a workload that is no one object.


def store_parts(scope: PollScope, reading: Reading) -> ChangeSet:
    """Store the objects of one kind that are parts of workloads. `assemble` joins them later."""
    kind, rows = reading.source.kind.name, scope.rows(WorkloadObject)
    parts, gone = seen_and_gone(reading, WorkloadPart, rows.filter(kind=kind, is_gone=False))
    affected: set[str] = set()
    for batch in batched(parts):
        affected |= _save_parts(scope, kind, {part.uid: part for part in batch}.values())
    for uids in batched(gone):
        affected.update(rows.filter(uid__in=uids).values_list("workload_uid", flat=True))
        rows.filter(uid__in=uids).update(is_gone=True, digest="")
    return ChangeSet(workloads_with_new_parts=affected)


def _with_another_priority(scope: PollScope, earlier: Priorities | None) -> set[str]:
    """Return the uids of the workloads whose priority may differ since the classes have changed."""
    now = scope.setup.priorities
    if now == earlier:
        return set()
    rows = scope.rows(Workload).filter(kind=_ASSEMBLED, deleted_at=None)
    if now and earlier and now.default == earlier.default:
        changed = {name for name, _ in now.by_class.items() ^ earlier.by_class.items()}
        rows = rows.filter(priority_class__in=changed)
    return set(rows.values_list("uid", flat=True))


def assemble(scope: PollScope, changes: ChangeSet, earlier: Priorities | None) -> ChangeSet:
    """Join the parts of each workload that these changes, or new priorities, can have affected."""
    if not (join_parts := scope.adapter.assemble):
        return ChangeSet()
    uids = changes.workloads_with_new_parts | _with_another_priority(scope, earlier)
    if changes.reparsed or any(source.is_extra_part for source in changes.readability):
        uids.update(scope.rows(WorkloadObject).values_list("workload_uid", flat=True))
    touched: set[QueueKey] = set()
    extra_kinds = (source.kind for source in scope.adapter.sources if source.is_extra_part)
    outdated = {kind.name for kind in extra_kinds if not scope.state_of(kind).is_current}
    for batch in batched(sorted(uids)):
        rows = WorkloadObject.objects.filter(cluster=scope.cluster, workload_uid__in=batch)
        parts: defaultdict[str, list[StoredPart]] = defaultdict(list)
        for part in rows.order_by("pk").values_list("kind", "record", "is_gone"):
            parts[part[1].uid].append(StoredPart(*part))
        gone = {uid for uid in batch if all(part.is_gone for part in parts.get(uid, ()))}
        records, lost = [], set()
        for uid, its_parts in parts.items():
            current = [part for part in its_parts if part.kind not in outdated]
            is_seen = not all(part.is_gone for part in current)
            records.append(join_parts(current if is_seen else its_parts, scope.setup))
            # An outdated part can tell that it has ended, but not that it still waits or runs.
            if not is_seen and records[-1].state in COUNTED_STATES:
                lost.add(uid)
        # To store a lost workload again would move the time of its deletion.
        lost_rows = Workload.objects.filter(cluster=scope.cluster, uid__in=lost)
        deleted = set(lost_rows.exclude(deleted_at=None).values_list("uid", flat=True))
        records = [record for record in records if record.uid not in deleted]
        touched |= save_workloads(scope, _ASSEMBLED, records, gone | lost)
        same = {"workload_uid": OuterRef("workload_uid"), "kind": OuterRef("kind")}
        successors = WorkloadObject.objects.filter(cluster=scope.cluster, is_gone=False, **same)
        rows.filter(Q(workload_uid__in=gone) | Exists(successors), is_gone=True).delete()
    return ChangeSet(workload_queues=touched)


def _save_parts(scope: PollScope, kind: str, parts: Collection[WorkloadPart]) -> set[str]:
    """Write the parts that differ, and return the uids of their old and new workloads."""
    digests = {part.uid: digest_of(part.workload) for part in parts}
    rows = scope.rows(WorkloadObject).filter(uid__in=digests)
    columns = rows.values_list("uid", "digest", "workload_uid")
    stored = {uid: (digest, workload_uid) for uid, digest, workload_uid in columns}
    changed = [
        part for part in parts if stored.get(part.uid) != (digests[part.uid], part.workload.uid)
    ]
    new, shared = [], scope.columns | {"kind": kind, "is_gone": False}
    for part in changed:
        names = {"namespace": part.namespace, "name": part.name, "uid": part.uid}
        facts = {"record": _with_message_time(scope, part.workload), "digest": digests[part.uid]}
        new.append({**shared, **names, **facts, "workload_uid": part.workload.uid})
    upsert(WorkloadObject, new, unique=("cluster_id", "scheduler", "uid"))
    # One that has lost its owner leaves that workload.
    left = {stored[part.uid][1] for part in changed if part.uid in stored}
    return left | {part.workload.uid for part in changed}


def _with_message_time(scope: PollScope, record: WorkloadRecord) -> WorkloadRecord:
    """Note when the message was read, since the workload's row also changes with other parts."""
    read_at = scope.at if record.progress.message else None
    return replace(record, progress=replace(record.progress, read_at=read_at))
