"""Stores workloads, writing only those whose facts have changed."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from django.db.models import OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Coalesce
from msgspec.structs import astuple, replace

from dashboard.collect.bulk import Row, Writer, batched, room_for_indexes
from dashboard.collect.history.revisions import keep_workloads
from dashboard.collect.history.waits import Note, WaitLog
from dashboard.collect.readings import ChangeSet, PollScope, Reading
from dashboard.domain.history.series import micros
from dashboard.domain.queues import Level, QueueKey, QueuePath
from dashboard.domain.records import Unreadable
from dashboard.domain.timeline import TimelineEntry, TimelineEvent, merged
from dashboard.domain.workloads import (
    LACKS_PODS,
    STOPPING,
    UNSTARTED_STATES,
    WAITING_STATES,
    WorkloadPart,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.kube.packed_list import PACKED_TOGETHER
from dashboard.models import Cluster, Queue, Workload
from dashboard.models.fields import name_list
from dashboard.schedulers.base import Source, Table

_ARRIVALS = {
    WorkloadState.PENDING: TimelineEvent.REQUEUED,
    WorkloadState.RESERVED: TimelineEvent.RESERVED,
    WorkloadState.ADMITTED: TimelineEvent.ADMITTED,
    WorkloadState.INACTIVE: TimelineEvent.DEACTIVATED,
    WorkloadState.FINISHED: TimelineEvent.FINISHED,
}
_MOST_UNSEEN = timedelta(minutes=5)
_BEGINNINGS = (TimelineEvent.SUBMITTED, TimelineEvent.REQUEUED, TimelineEvent.EVICTED)
_COLUMNS = (
    *WorkloadRecord.__struct_fields__,
    *("waiting_since", "eviction_count", "digest"),
    *("scheduling_hash", "held_flavors", "is_stopping"),
)
_CLUSTER_QUEUE = _COLUMNS.index("cluster_queue")
_encode = msgspec.json.Encoder(order="deterministic").encode
R = TypeVar("R", bound=WorkloadRecord | WorkloadPart)


def followed(
    record: WorkloadRecord, earlier: Workload | None, scope: PollScope
) -> tuple[tuple[TimelineEntry, ...], datetime | None, int]:
    """The whole timeline, since when it waits, and how often it was evicted."""
    known = earlier.timeline if earlier else ()
    steps = (
        merged(known, record.timeline)
        if known
        else tuple(sorted(record.timeline, key=attrgetter("at")))
    )
    event = _change(record, earlier)
    if event and _is_news(event, record, known, steps):
        unseen = scope.at - max(
            filter(None, [scope.cluster.polled_at, record.created_at]), default=scope.at
        )
        is_vague = unseen > _MOST_UNSEEN or not scope.cluster.polled_at
        steps = merged(steps, [TimelineEntry(event, scope.at, is_exact=False, is_vague=is_vague)])
    evictions = [step.event for step in steps].count(TimelineEvent.EVICTED)
    counted = min(sum(record.progress.evictions.values()), 2**31 - 1)
    return steps, _waiting_since(record, steps, earlier, scope.at), max(evictions, counted)


def last_start(record: WorkloadRecord, steps: Sequence[TimelineEntry]) -> datetime | None:
    """The timeline keeps the first time that was given for it."""
    starts = [step.at for step in steps if step.event == TimelineEvent.ADMITTED and step.drifts]
    return record.admitted_at and (starts[-1] if starts else record.admitted_at)


def _change(record: WorkloadRecord, earlier: Workload | None) -> TimelineEvent | None:
    """What its state shows to have happened. Not every scheduler says when."""
    if earlier is None:
        return None if record.state in WAITING_STATES else _ARRIVALS[record.state]
    if earlier.state == WorkloadState.DELETED:
        return None
    if record.state != earlier.state:
        return _ARRIVALS.get(record.state)
    lacks_pods = record.progress.detail == LACKS_PODS
    if record.progress.gang and lacks_pods != (earlier.progress.detail == LACKS_PODS):
        return TimelineEvent.PODS_LOST if lacks_pods else TimelineEvent.PODS_READY
    return None


def _is_news(
    event: TimelineEvent,
    record: WorkloadRecord,
    known: Sequence[TimelineEntry],
    steps: Sequence[TimelineEntry],
) -> bool:
    told = {step.event for step in set(steps).difference(known)}
    if (
        event in (TimelineEvent.REQUEUED, TimelineEvent.DEACTIVATED)
        and TimelineEvent.EVICTED in told
    ):
        return False
    if (
        event == TimelineEvent.RESERVED and known and TimelineEvent.ADMITTED in told
    ):  # One object lags another.
        return False
    if event == TimelineEvent.REQUEUED and record.scheduling_status.hold:
        return False
    return event not in told and not (steps and steps[-1].event == event)


def _waiting_since(
    record: WorkloadRecord, steps: Sequence[TimelineEntry], earlier: Workload | None, at: datetime
) -> datetime | None:
    if record.state in UNSTARTED_STATES:
        return next((step.at for step in reversed(steps) if step.event in _BEGINNINGS), None)
    if record.state == WorkloadState.ADMITTED and record.progress.detail == LACKS_PODS:
        is_told = steps and steps[-1].event in (TimelineEvent.ADMITTED, TimelineEvent.PODS_LOST)
        return steps[-1].at if is_told else (earlier and earlier.waiting_since) or at
    return None


class Draft(msgspec.Struct, gc=False):
    """All that is written of one workload, but for where its local queue leads."""

    route: QueuePath
    row: Row
    notes: list[Note]


class Drafter:
    def __init__(self, scope: PollScope, kind: str) -> None:
        self._scope = scope
        self._wait_log = WaitLog(scope)
        self._writer = Writer(
            Workload,
            _COLUMNS,
            **scope.columns,
            kind=kind,
            changed_at=scope.at,
            deleted_at=None,
            unchanged_since=micros(scope.at),
        )

    def draft(self, record: WorkloadRecord, digest: str, earlier: Workload | None) -> Draft:
        """With no earlier row, it uses no database."""
        if earlier:
            record = _with_lost_admission(record, earlier)
        timeline, *of_timeline = followed(record, earlier, self._scope)
        record = replace(record, timeline=timeline, admitted_at=last_start(record, timeline))
        held = record.resources.held
        flavors = name_list(allocation.flavor for allocation in held) if held else ""
        derived = _shape_of(record), flavors, record.progress.detail == STOPPING
        row = self._writer.row((*astuple(record), *of_timeline, digest, *derived))
        return Draft(record.route, row, self._wait_log.of_progress(earlier, record))

    def write(self, drafts: Sequence[Draft], *, are_new: bool) -> set[QueuePath]:
        """Gives the routes that they now have. Local queues must be stored first."""
        routes = self._completed({each.route for each in drafts})
        for each in drafts:
            each.row[_CLUSTER_QUEUE] = routes[each.route].cluster_queue
        rows = [each.row for each in drafts]
        if are_new:
            self._writer.insert(rows)
        else:
            self._writer.upsert(rows, unique=("cluster_id", "uid"))
        self._wait_log.write([note for each in drafts for note in each.notes], routes)
        return set(routes.values())

    def _completed(self, routes: set[QueuePath]) -> dict[QueuePath, QueuePath]:
        """Gives a cluster queue to each workload that has no admission to name one."""
        rows = self._scope.rows(Queue).filter(
            level=Level.LOCAL_QUEUE,
            namespace__in={each.namespace for each in routes if not each.cluster_queue},
            deleted_at=None,
        )
        leads_to = {
            QueuePath("", namespace, name): QueuePath(parent, namespace, name)
            for parent, namespace, name in rows.values_list("parent", "namespace", "name")
        }
        return {each: leads_to.get(each, each) for each in routes}


def first_drafters(cluster: Cluster, at: datetime) -> dict[Source, Drafter]:
    """For the kinds that are about to be listed, if all that they have must be new."""
    unread = {
        source: PollScope(cluster, scheduler, at)
        for scheduler in cluster.wanted
        for source in scheduler.sources
        if source.table == Table.WORKLOADS
        and not cluster.kind_state(scheduler, source.kind).was_read
    }
    if not unread or Workload.objects.filter(cluster=cluster).exists():
        return {}
    return {source: Drafter(scope, source.kind.name) for source, scope in unread.items()}


def digest_of(record: WorkloadRecord) -> str:
    steady = replace(record, progress=replace(record.progress, message="", read_at=None))
    return blake2b(_encode(steady), digest_size=12).hexdigest()


def _with_lost_admission(record: WorkloadRecord, earlier: Workload) -> WorkloadRecord:
    """Some builds of a scheduler drop the admission when a workload finishes."""
    if record.cluster_queue or record.state != WorkloadState.FINISHED or not earlier.reserved_at:
        return record
    return replace(
        record,
        cluster_queue=earlier.cluster_queue,
        reserved_at=record.reserved_at or earlier.reserved_at,
        admitted_at=record.admitted_at or earlier.admitted_at,
        resources=replace(
            earlier.resources, held=(), ran_on=tuple(earlier.flavors) or earlier.resources.ran_on
        ),
    )


def _shape_of(record: WorkloadRecord) -> int:
    if record.state not in UNSTARTED_STATES:
        return 0
    # Where a local queue leads can change without the workload.
    is_routed = record.local_queue and record.state in WAITING_STATES
    place = record.namespace, record.local_queue, "" if is_routed else record.cluster_queue
    facts = _encode((place, record.state, record.resources, record.scheduling_status))
    return int.from_bytes(blake2b(facts, digest_size=7).digest()) + 1


def store_workloads(scope: PollScope, reading: Reading) -> ChangeSet:
    """Gives the queues that gained or lost something. Local queues must be stored first."""
    kind = reading.source.kind.name
    stored = scope.rows(Workload).filter(kind=kind, deleted_at=None)
    with room_for_indexes():
        touched = save_workloads(scope, kind, *seen_and_gone(reading, WorkloadRecord, stored))
        for drafts in batched(reading.changes.present.of(Draft), PACKED_TOGETHER):
            touched |= _queues_of(Drafter(scope, kind).write(drafts, are_new=True))
    return ChangeSet(workload_queues=touched)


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
