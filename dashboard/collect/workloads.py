"""Stores workloads, writing only those whose facts have changed."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
from django.db.models import Case, F, OuterRef, Q, QuerySet, Subquery, TextField, Value, When
from django.db.models.functions import Coalesce
from msgspec.structs import asdict, replace

from dashboard.collect.passages import note_deletions, note_progress
from dashboard.collect.readings import Reading, Scope
from dashboard.collect.revisions import keep_workloads
from dashboard.collect.timelines import followed
from dashboard.collect.writing import batched, upsert
from dashboard.domain.clock import micros
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.records import Unreadable
from dashboard.domain.workloads import (
    UNSTARTED_STATES,
    WAITING_STATES,
    WorkloadPart,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.models import Queue, Workload

R = TypeVar("R", bound=WorkloadRecord | WorkloadPart)


def store_workloads(scope: Scope, reading: Reading) -> set[QueueKey]:
    """Gives the queues that gained or lost something. Local queues must be stored first."""
    kind = reading.source.kind.name
    stored = scope.rows(Workload).filter(kind=kind, deleted_at=None)
    return save_workloads(scope, kind, *seen_and_gone(reading, WorkloadRecord, stored))


def seen_and_gone(
    reading: Reading, readable: type[R], stored: QuerySet[Any]
) -> tuple[Iterable[R], set[str]]:
    """What came and went between two polls is in both. `stored` has those not yet gone."""
    changes = reading.changes
    seen = {
        each.uid: each for each in (*changes.gone, *changes.present) if isinstance(each, readable)
    }
    gone = {each.uid for each in changes.gone if isinstance(each, (readable, Unreadable))}
    if changes.complete:
        gone.update(stored.values_list("uid", flat=True))
    gone -= {each.uid for each in changes.present if isinstance(each, (readable, Unreadable))}
    return seen.values(), gone


def save_workloads(
    scope: Scope, kind: str, records: Iterable[WorkloadRecord], gone: Iterable[str]
) -> set[QueueKey]:
    touched: set[QueueKey] = set()
    for batch in batched(records):
        touched |= _save(scope, kind, batch)
    for uids in batched(gone):
        touched |= _mark_gone(scope, uids)
    return touched


def follow_local_queues(scope: Scope, moved: Iterable[QueueKey]) -> None:
    """Points waiting workloads at where their local queue now leads, if it still exists."""
    leads_to = scope.rows(Queue).filter(
        level=Level.LOCAL_QUEUE,
        namespace=OuterRef("namespace"),
        name=OuterRef("local_queue"),
        deleted_at=None,
    )
    cluster_queue = Coalesce(
        Subquery(leads_to.values("parent")), Value(""), output_field=TextField()
    )
    for namespaces in batched({key.namespace for key in moved if key.level == Level.LOCAL_QUEUE}):
        waiting = scope.rows(Workload).filter(namespace__in=namespaces, state__in=WAITING_STATES)
        astray = waiting.filter(~Q(cluster_queue=cluster_queue))
        keep_workloads(scope, astray.values_list("pk", "unchanged_since"))
        astray.update(cluster_queue=cluster_queue, unchanged_since=micros(scope.at))


def _save(scope: Scope, kind: str, records: list[WorkloadRecord]) -> set[QueueKey]:
    rows = Workload.objects.filter(cluster=scope.cluster)
    digests = {record.uid: digest_of(record) for record in records}
    stored = dict(rows.filter(uid__in=digests).values_list("uid", "digest"))
    changed = [record for record in records if stored.get(record.uid) != digests[record.uid]]
    if not changed:
        return set()
    earlier = {
        row.uid: row
        for row in rows.filter(uid__in=[each.uid for each in changed if each.uid in stored])
    }
    leads_to = _cluster_queues(scope, {record.namespace for record in changed})
    new = [_completed(record, earlier.get(record.uid), leads_to) for record in changed]
    common = {**scope.columns, "kind": kind, "changed_at": scope.at, "deleted_at": None}
    columns = [
        asdict(record)
        | common
        | followed(record, earlier.get(record.uid), scope)
        | {"digest": digests[record.uid], "shape": _shape_of(record)}
        | {"unchanged_since": micros(scope.at)}
        for record in new
    ]
    keep_workloads(
        scope, [(row.pk, row.unchanged_since) for row in earlier.values() if not row.deleted_at]
    )
    upsert(Workload, columns, unique=("cluster_id", "uid"))
    note_progress(
        scope,
        (
            (earlier.get(record.uid), replace(record, timeline=own["timeline"]))
            for record, own in zip(new, columns, strict=True)
        ),
    )
    both: list[Workload | WorkloadRecord] = [*earlier.values(), *new]
    return _queues_of((each.namespace, each.local_queue, each.cluster_queue) for each in both)


def _mark_gone(scope: Scope, uids: list[str]) -> set[QueueKey]:
    rows = Workload.objects.filter(cluster=scope.cluster, uid__in=uids, deleted_at=None)
    gone = list(rows)
    touched = _queues_of((each.namespace, each.local_queue, each.cluster_queue) for each in gone)
    keep_workloads(scope, [(row.pk, row.unchanged_since) for row in gone])
    note_deletions(scope, gone)
    rows.update(
        state=Case(
            When(state=WorkloadState.FINISHED, then=F("state")),
            default=Value(WorkloadState.DELETED.value),
            output_field=TextField(),
        ),
        deleted_at=scope.at,
        digest="",  # So that it is written again if a restore brings it back.
    )
    return touched


def _completed(
    record: WorkloadRecord, earlier: Workload | None, leads_to: dict[tuple[str, str], str]
) -> WorkloadRecord:
    """Gives a cluster queue to a workload that has no admission to name one."""
    if record.cluster_queue:
        return record
    if record.state == WorkloadState.FINISHED and earlier and earlier.reserved_at:
        # Some builds of a scheduler drop the admission when a workload finishes.
        return replace(
            record,
            cluster_queue=earlier.cluster_queue,
            reserved_at=record.reserved_at or earlier.reserved_at,
            admitted_at=record.admitted_at or earlier.admitted_at,
            claim=replace(
                earlier.claim, held=(), ran_on=tuple(earlier.flavors) or earlier.claim.ran_on
            ),
        )
    return replace(record, cluster_queue=leads_to.get((record.namespace, record.local_queue), ""))


def digest_of(record: WorkloadRecord) -> str:
    steady = replace(record, progress=replace(record.progress, message="", read_at=None))
    return blake2b(msgspec.json.encode(steady, order="deterministic"), digest_size=12).hexdigest()


def _shape_of(record: WorkloadRecord) -> int:
    if record.state not in UNSTARTED_STATES:
        return 0
    # Where a local queue leads can change without the workload.
    is_routed = record.local_queue and record.state in WAITING_STATES
    place = record.namespace, record.local_queue, "" if is_routed else record.cluster_queue
    facts = msgspec.json.encode(
        (place, record.state, record.claim, record.standing), order="deterministic"
    )
    return int.from_bytes(blake2b(facts, digest_size=7).digest()) + 1


def _cluster_queues(scope: Scope, namespaces: set[str]) -> dict[tuple[str, str], str]:
    rows = scope.rows(Queue).filter(
        level=Level.LOCAL_QUEUE, namespace__in=namespaces, deleted_at=None
    )
    return {
        (space, name): parent
        for space, name, parent in rows.values_list("namespace", "name", "parent")
    }


def _queues_of(places: Iterable[tuple[str, str, str]]) -> set[QueueKey]:
    return {
        key
        for namespace, local_queue, cluster_queue in set(places)
        for key in (
            QueueKey(Level.LOCAL_QUEUE, local_queue, namespace),
            QueueKey(Level.CLUSTER_QUEUE, cluster_queue),
            QueueKey(Level.COHORT, cluster_queue),  # Where a workload can name one.
        )
    }
