"""Stores workloads, writing only those whose facts have changed."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, TypeVar

from django.db.models import OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Coalesce

from dashboard.collect.bulk import batched, room_for_indexes
from dashboard.collect.history.revisions import keep_workloads
from dashboard.collect.history.waits import WaitLog
from dashboard.collect.readings import PollScope, Reading
from dashboard.collect.storing.workload_rows import Draft, Drafter, digest_of
from dashboard.domain.history.clock import micros
from dashboard.domain.queues import Level, QueueKey, QueuePath
from dashboard.domain.records import Unreadable
from dashboard.domain.workloads import WAITING_STATES, WorkloadPart, WorkloadRecord, WorkloadState
from dashboard.kube.packed_list import PACKED_TOGETHER
from dashboard.models import Queue, Workload

R = TypeVar("R", bound=WorkloadRecord | WorkloadPart)


def store_workloads(scope: PollScope, reading: Reading) -> set[QueueKey]:
    """Gives the queues that gained or lost something. Local queues must be stored first."""
    kind = reading.source.kind.name
    stored = scope.rows(Workload).filter(kind=kind, deleted_at=None)
    with room_for_indexes():
        touched = save_workloads(scope, kind, *seen_and_gone(reading, WorkloadRecord, stored))
        for drafts in batched(reading.changes.present.of(Draft), PACKED_TOGETHER):
            touched |= _queues_of(Drafter(scope, kind).write(drafts, are_new=True))
    return touched


def seen_and_gone(
    reading: Reading, readable: type[R], stored: QuerySet[Any]
) -> tuple[Iterable[R], set[str]]:
    """What came and went between two polls is in both. `stored` has those not yet gone."""
    changes = reading.changes
    gone = {each.uid for each in changes.gone if isinstance(each, (readable, Unreadable))}
    if changes.complete:
        gone.update(stored.values_list("uid", flat=True).iterator())
    if gone:
        gone.difference_update(each.uid for each in changes.present.of(readable))
        gone.difference_update(each.uid for each in changes.present.of(Unreadable))
    last_seen = [each for each in changes.gone if isinstance(each, readable) and each.uid in gone]
    return chain(last_seen, changes.present.of(readable)), gone


def save_workloads(
    scope: PollScope, kind: str, records: Iterable[WorkloadRecord], gone: Iterable[str]
) -> set[QueueKey]:
    routes: set[QueuePath] = set()
    for batch in batched(records):
        routes |= _save(scope, kind, {record.uid: record for record in batch})
    for uids in batched(gone):
        routes |= _mark_gone(scope, uids)
    return _queues_of(routes)


def follow_local_queues(scope: PollScope, moved: Iterable[QueueKey]) -> None:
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


def _save(scope: PollScope, kind: str, records: dict[str, WorkloadRecord]) -> set[QueuePath]:
    rows = Workload.objects.filter(cluster=scope.cluster)
    digests = {uid: digest_of(record) for uid, record in records.items()}
    stored = dict(rows.filter(uid__in=digests).values_list("uid", "digest"))
    changed = [uid for uid, digest in digests.items() if stored.get(uid) != digest]
    if not changed:
        return set()
    earlier = {row.uid: row for row in rows.filter(uid__in=stored.keys() & changed)}
    keep_workloads(
        scope, [(row.pk, row.unchanged_since) for row in earlier.values() if not row.deleted_at]
    )
    drafter = Drafter(scope, kind)
    drafts = [drafter.draft(records[uid], digests[uid], earlier.get(uid)) for uid in changed]
    return drafter.write(drafts, are_new=not earlier) | {row.route for row in earlier.values()}


def _mark_gone(scope: PollScope, uids: list[str]) -> set[QueuePath]:
    found = Workload.objects.filter(cluster=scope.cluster, uid__in=uids)
    # SQLite would take the index for `deleted_at`, and look at every workload.
    gone = [row for row in found if not row.deleted_at]
    wait_log = WaitLog(scope)
    keep_workloads(scope, [(row.pk, row.unchanged_since) for row in gone])
    wait_log.write([note for row in gone for note in wait_log.of_deletion(row)], {})
    # With no digest, it is written again if a restore brings it back.
    Workload.objects.filter(pk__in=[row.pk for row in gone]).update(deleted_at=scope.at, digest="")
    unfinished = [row.pk for row in gone if row.state != WorkloadState.FINISHED]
    Workload.objects.filter(pk__in=unfinished).update(state=WorkloadState.DELETED.value)
    return {row.route for row in gone}


def _queues_of(routes: set[QueuePath]) -> set[QueueKey]:
    return {
        key
        for each in routes
        for key in (
            QueueKey(Level.LOCAL_QUEUE, each.local_queue, each.namespace),
            QueueKey(Level.CLUSTER_QUEUE, each.cluster_queue),
            QueueKey(Level.COHORT, each.cluster_queue),  # Where a workload can name one.
        )
    }
