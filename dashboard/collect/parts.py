"""Workloads that are made of several objects, which come and go at their own times."""

from collections import defaultdict
from collections.abc import Iterable

from dashboard.collect.readings import Reading, Scope
from dashboard.collect.workloads import digest_of, save_workloads
from dashboard.collect.writing import batched, upsert
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import Unreadable
from dashboard.domain.workloads import WorkloadPart
from dashboard.models import WorkloadObject
from dashboard.schedulers.protocol import Part

_ASSEMBLED = ""  # The kind of a workload that is no one object.


def store_parts(scope: Scope, reading: Reading) -> set[str]:
    """Gives the uids of the workloads that must be assembled anew."""
    kind, changes = reading.source.kind.name, reading.changes
    rows = scope.rows(WorkloadObject)
    gone = {each.uid for each in changes.gone if isinstance(each, WorkloadPart | Unreadable)}
    if changes.complete:
        gone.update(rows.filter(kind=kind, is_gone=False).values_list("uid", flat=True))
    gone -= {each.uid for each in changes.present if isinstance(each, WorkloadPart | Unreadable)}
    parts = {
        each.uid: each
        for each in (*changes.gone, *changes.present)
        if isinstance(each, WorkloadPart)
    }
    affected: set[str] = set()
    for batch in batched(parts.values()):
        affected |= _save(scope, kind, batch)
    for uids in batched(gone):
        affected.update(rows.filter(uid__in=uids).values_list("workload_uid", flat=True))
        rows.filter(uid__in=uids).update(is_gone=True, digest="")
    return affected


def all_assembled(scope: Scope) -> set[str]:
    return set(scope.rows(WorkloadObject).values_list("workload_uid", flat=True))


def assemble(scope: Scope, uids: Iterable[str]) -> set[QueueKey]:
    """Gives the queues that gained or lost something."""
    touched: set[QueueKey] = set()
    for batch in batched(sorted(uids)):
        rows = WorkloadObject.objects.filter(cluster=scope.cluster, workload_uid__in=batch)
        parts: defaultdict[str, list[Part]] = defaultdict(list)
        for part in rows.order_by("pk").values_list("kind", "record", "is_gone"):
            parts[part[1].uid].append(Part(*part))
        gone = {uid for uid in batch if all(part.is_gone for part in parts.get(uid, ()))}
        records = [scope.rules.assemble(each, scope.setup) for each in parts.values()]
        touched |= save_workloads(scope, _ASSEMBLED, records, gone)
        rows.filter(workload_uid__in=gone).delete()
    return touched


def _save(scope: Scope, kind: str, parts: list[WorkloadPart]) -> set[str]:
    rows = scope.rows(WorkloadObject)
    digests = {part.uid: digest_of(part.workload) for part in parts}
    stored = {
        uid: (digest, workload_uid)
        for uid, digest, workload_uid in rows.filter(uid__in=digests).values_list(
            "uid", "digest", "workload_uid"
        )
    }
    changed = [
        part for part in parts if stored.get(part.uid) != (digests[part.uid], part.workload.uid)
    ]
    new = [
        {
            **scope.columns,
            "kind": kind,
            "namespace": part.namespace,
            "name": part.name,
            "uid": part.uid,
            "workload_uid": part.workload.uid,
            "record": part.workload,
            "digest": digests[part.uid],
            "is_gone": False,
        }
        for part in changed
    ]
    upsert(WorkloadObject, new, unique=("cluster_id", "scheduler", "uid"))
    # One that has lost its owner leaves that workload.
    left = {stored[part.uid][1] for part in changed if part.uid in stored}
    return left | {part.workload.uid for part in changed}
