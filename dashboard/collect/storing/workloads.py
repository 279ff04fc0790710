"""Stores workloads, and the objects that some are made of. Only what has changed is written."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Coalesce
from msgspec.structs import astuple, replace

from dashboard.collect.bulk import BATCH_SIZE, Row, Writer, batched, larger_page_cache, upsert
from dashboard.collect.history import runs
from dashboard.collect.history.revisions import revise_workloads
from dashboard.collect.readings import ChangeSet, PollScope, Reading
from dashboard.domain import workloads
from dashboard.domain.history.series import micros
from dashboard.domain.pending_queues import sort_key
from dashboard.domain.queues import Level, QueueKey, QueuePath
from dashboard.domain.records import Priorities, Setup, UnparsedObject
from dashboard.domain.timeline import TimelineEntry, TimelineEvent, merge_timelines
from dashboard.domain.workloads import (
    COUNTED_STATES,
    WAITING_FOR_PODS,
    WAITING_STATES,
    WorkloadPart,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.kube.packed_list import PACKED_TOGETHER
from dashboard.models import Cluster, Flavor, Queue, Workload, WorkloadObject
from dashboard.models.fields import name_list
from dashboard.schedulers.base import Source, StoredPart, Table

_EVENT_BY_NEW_STATE = {
    WorkloadState.PENDING: TimelineEvent.REQUEUED,
    WorkloadState.RESERVED: TimelineEvent.RESERVED,
    WorkloadState.ADMITTED: TimelineEvent.ADMITTED,
    WorkloadState.INACTIVE: TimelineEvent.DEACTIVATED,
    WorkloadState.FINISHED: TimelineEvent.FINISHED,
}
_MAX_UNSEEN = timedelta(minutes=5)  # After a longer time with no poll, an event's time is vague.
_MAX_TIME_MOVED = timedelta(minutes=1)  # A time that may have moved further than this is vague.
_STARTS_OF_WAITS = (TimelineEvent.SUBMITTED, TimelineEvent.REQUEUED, TimelineEvent.EVICTED)
_COLUMNS = (
    *WorkloadRecord.__struct_fields__,
    *("waiting_since", "eviction_count", "digest"),
    *("scheduling_hash", "held_flavors", "is_stopping"),
    *("origin", "worker_cluster", "has_admission_checks"),
)
_CLUSTER_QUEUE = _COLUMNS.index("cluster_queue")
_encode = msgspec.json.Encoder(order="deterministic").encode
_Timeline = tuple[TimelineEntry, ...]
R = TypeVar("R", bound=WorkloadRecord | workloads.WorkloadPart)
_ASSEMBLED = ""  # The kind of a workload that is no one object.


def _extend_timeline(
    record: WorkloadRecord, earlier: Workload | None, scope: PollScope
) -> tuple[_Timeline, datetime | None, int]:
    """Return the workload's whole timeline, since when it waits, and how often it was evicted."""
    known = earlier.timeline if earlier else ()
    reported = _without_doubt_if_seen_soon(record.timeline, scope.cluster.polled_at)
    if known:
        steps = merge_timelines(known, reported)
    else:
        steps = tuple(sorted(reported, key=attrgetter("at")))
    event = _implied_event(record, earlier)
    if event and _is_missing_from_timeline(event, record, known, steps):
        steps = merge_timelines(steps, [_observed(event, record, steps, scope)])
    evictions = [step.event for step in steps].count(TimelineEvent.EVICTED)
    counted = min(sum(record.progress.evictions.values()), 2**31 - 1)
    return steps, _waiting_since(record, steps, earlier, scope.at), max(evictions, counted)


def _without_doubt_if_seen_soon(reported: _Timeline, last_poll: datetime | None) -> _Timeline:
    """Trust a time that the scheduler may have moved, if a poll came shortly before it."""
    return tuple(
        replace(step, is_vague=False)
        if step.time_may_move and last_poll and step.at - last_poll <= _MAX_TIME_MOVED
        else step
        for step in reported
    )


def _observed(
    event: TimelineEvent, record: WorkloadRecord, steps: _Timeline, scope: PollScope
) -> TimelineEntry:
    """Return the step for an event that no object dates, at the time by which it had happened."""
    last_poll, counted_at = scope.cluster.polled_at, record.progress.counted_at
    at, is_unbounded = scope.at, last_poll is None
    if event == TimelineEvent.ADMITTED and counted_at:
        at, is_unbounded = min(at, max([counted_at, *(step.at for step in steps)])), False
    last_seen = max(filter(None, [last_poll, record.created_at]), default=at)
    is_vague = is_unbounded or at - last_seen > _MAX_UNSEEN
    return TimelineEntry(event, at, is_exact=False, is_vague=is_vague)


def _admission_time(record: WorkloadRecord, steps: _Timeline) -> datetime | None:
    """Return a workload's last admission time. If the scheduler moves that, the first counts."""
    admissions = (step for step in steps if step.event == TimelineEvent.ADMITTED)
    starts = [step.at for step in admissions if step.time_may_move]
    return record.admitted_at and (starts[-1] if starts else record.admitted_at)


def _implied_event(record: WorkloadRecord, earlier: Workload | None) -> TimelineEvent | None:
    """Return the event that a workload's change of state implies, since not all are reported."""
    if earlier is None:
        return None if record.state in WAITING_STATES else _EVENT_BY_NEW_STATE[record.state]
    if earlier.state == WorkloadState.DELETED:
        return None
    if record.state != earlier.state:
        return _EVENT_BY_NEW_STATE.get(record.state)
    lacks_pods = record.progress.detail == WAITING_FOR_PODS
    if record.progress.gang and lacks_pods != (earlier.progress.detail == WAITING_FOR_PODS):
        return TimelineEvent.PODS_LOST if lacks_pods else TimelineEvent.PODS_READY
    return None


def _is_missing_from_timeline(
    event: TimelineEvent, record: WorkloadRecord, known: _Timeline, steps: _Timeline
) -> bool:
    """Tell whether `event` must be added: no step that is new since `known` accounts for it."""
    reported = {step.event for step in set(steps).difference(known)}
    follows_eviction = event in (TimelineEvent.REQUEUED, TimelineEvent.DEACTIVATED)
    if follows_eviction and TimelineEvent.EVICTED in reported:
        return False
    if event == TimelineEvent.RESERVED and known and TimelineEvent.ADMITTED in reported:
        return False  # One of its objects lags behind another.
    if event == TimelineEvent.REQUEUED and record.scheduling_status.pending_reason:
        return False
    return event not in reported and not (steps and steps[-1].event == event)


def _waiting_since(
    record: WorkloadRecord, steps: _Timeline, earlier: Workload | None, at: datetime
) -> datetime | None:
    """Return since when the workload has waited to start or, once admitted, for its pods."""
    if record.state in workloads.UNSTARTED_STATES:
        return next((step.at for step in reversed(steps) if step.event in _STARTS_OF_WAITS), None)
    if record.state == WorkloadState.ADMITTED and record.progress.detail == WAITING_FOR_PODS:
        if steps and steps[-1].event in (TimelineEvent.ADMITTED, TimelineEvent.PODS_LOST):
            return steps[-1].at
        return (earlier and earlier.waiting_since) or at
    return None


class Draft(msgspec.Struct, gc=False):
    """Holds all that is written of one workload, except for where its local queue leads."""

    route: QueuePath
    row: Row
    run_drafts: list[runs.RunDraft]  # Only a new workload has these.


class Drafter:
    """Makes and writes the rows of one kind's workloads, with their runs."""

    def __init__(self, scope: PollScope, kind: str) -> None:
        self._scope = scope
        self._run_log = runs.RunLog(scope)
        times = {"changed_at": scope.at, "deleted_at": None, "unchanged_since": micros(scope.at)}
        self._writer = Writer(Workload, _COLUMNS, **scope.columns, kind=kind, **times)

    def draft(self, record: WorkloadRecord, digest: str, earlier: Workload | None) -> Draft:
        """Make a workload's new row. If it has no earlier one, this uses no database."""
        if earlier:
            record = _with_kept_submitter(_with_lost_admission(record, earlier), earlier)
        timeline, *wait_and_evictions = _extend_timeline(record, earlier, self._scope)
        record = replace(record, timeline=timeline, admitted_at=_admission_time(record, timeline))
        held = record.resources.held
        flavors = name_list(allocation.flavor for allocation in held) if held else ""
        derived = _scheduling_hash(record), flavors, record.progress.detail == workloads.STOPPING
        dispatch = _dispatch_columns(record.progress)
        row = self._writer.row((*astuple(record), *wait_and_evictions, digest, *derived, *dispatch))
        if earlier:
            self._run_log.note_change(earlier, record)
        run_drafts = [] if earlier else self._run_log.drafts_for_new(record)
        return Draft(record.queue_path, row, run_drafts)

    def write(self, drafts: Sequence[Draft], *, are_new: bool) -> set[QueuePath]:
        """Write the drafts, and return their full routes. Local queues must be stored first."""
        routes = self._completed({draft.route for draft in drafts})
        for draft in drafts:
            draft.row[_CLUSTER_QUEUE] = routes[draft.route].cluster_queue
        rows = [draft.row for draft in drafts]
        if are_new:
            self._writer.insert(rows)
        else:
            self._writer.upsert(rows, unique=("cluster_id", "uid"))
        self._run_log.write((run for draft in drafts for run in draft.run_drafts), routes)
        return set(routes.values())

    def _completed(self, routes: set[QueuePath]) -> dict[QueuePath, QueuePath]:
        """Add its local queue's cluster queue to each route that has no admission to name one."""
        namespaces = {route.namespace for route in routes if not route.cluster_queue}
        leads_to = _routes(_local_queues(self._scope).filter(namespace__in=namespaces))
        return {route: leads_to.get(route, route) for route in routes}


def first_drafters(cluster: Cluster, at: datetime) -> dict[Source, Drafter]:
    """Return a drafter for each kind that was never listed, if no workload is stored yet."""
    unread = {}
    for scheduler in cluster.wanted:
        scope = PollScope(cluster, scheduler, at)
        for source in scheduler.sources:
            if source.table == Table.WORKLOADS and not scope.state_of(source.kind).was_read:
                unread[source] = scope
    if not unread or Workload.objects.filter(cluster=cluster).exists():
        return {}
    return {source: Drafter(scope, source.kind.name) for source, scope in unread.items()}


def digest_of(record: WorkloadRecord) -> str:
    """Return a digest of the record, without what a scheduler may write anew without end."""
    progress = replace(record.progress, message="", read_at=None, counted_at=None)
    steady = replace(record, progress=progress)
    # Digests that were stored before there were submitters must still match.
    encoded = _encode(steady).replace(b',"submitter":"","submitter_key":""', b"")
    return blake2b(encoded, digest_size=12).hexdigest()


def _with_lost_admission(record: WorkloadRecord, earlier: Workload) -> WorkloadRecord:
    """Restore the admission, which some builds of a scheduler drop when a workload finishes."""
    if record.cluster_queue or record.state != WorkloadState.FINISHED or not earlier.reserved_at:
        return record
    flavors = tuple(earlier.flavors) or earlier.resources.final_flavors
    return replace(
        record,
        cluster_queue=earlier.cluster_queue,
        reserved_at=record.reserved_at or earlier.reserved_at,
        admitted_at=record.admitted_at or earlier.admitted_at,
        resources=replace(earlier.resources, held=(), final_flavors=flavors),
    )


def _with_kept_submitter(record: WorkloadRecord, earlier: Workload) -> WorkloadRecord:
    """Restore a submitter that came from a pod or a PodGroup, unless the record names one."""
    if record.submitter or not earlier.submitter_key:
        return record
    return replace(record, submitter=earlier.submitter, submitter_key=earlier.submitter_key)


def _dispatch_columns(progress: workloads.WorkloadProgress) -> tuple[str, str, bool]:
    """Return the origin, the worker, and whether there are checks, which any worker implies."""
    has_checks = bool(progress.checks or progress.worker_cluster or progress.nominated_workers)
    return progress.origin, progress.worker_cluster, has_checks


def _scheduling_hash(record: WorkloadRecord) -> int:
    """Return a hash of all that its pending cause depends on, or 0 if it does not wait."""
    if record.state not in workloads.UNSTARTED_STATES:
        return 0
    # Where a local queue leads can change without the workload.
    is_routed = record.local_queue and record.state in WAITING_STATES
    queues = record.namespace, record.local_queue, "" if is_routed else record.cluster_queue
    facts = _encode((queues, record.state, record.resources, record.scheduling_status))
    return int.from_bytes(blake2b(facts, digest_size=7).digest()) + 1


def store_workloads(scope: PollScope, reading: Reading) -> ChangeSet:
    """Store the workloads of one kind. Local queues must be stored first."""
    kind = reading.source.kind.name
    stored = scope.rows(Workload).filter(kind=kind, deleted_at=None)
    with larger_page_cache():
        changes = save_workloads(scope, kind, *seen_and_gone(reading, WorkloadRecord, stored))
        for drafts in batched(reading.changes.present.of(Draft), PACKED_TOGETHER):
            changes.workload_queues |= _queue_keys(Drafter(scope, kind).write(drafts, are_new=True))
    return changes


def seen_and_gone(
    reading: Reading, readable: type[R], stored: QuerySet[Any]
) -> tuple[Iterable[R], set[str]]:
    """Return the records to store, and the uids of the objects that have gone.

    What came and went between two polls is in both. `stored` selects the rows not yet gone."""
    changes = reading.changes
    gone = {record.uid for record in changes.gone if isinstance(record, (readable, UnparsedObject))}
    if changes.complete:
        gone.update(stored.values_list("uid", flat=True).iterator())
    if gone:
        gone.difference_update(record.uid for record in changes.present.of(readable))
        gone.difference_update(record.uid for record in changes.present.of(UnparsedObject))
    deleted = (record for record in changes.gone if isinstance(record, readable))
    last_seen = [record for record in deleted if record.uid in gone]
    return chain(last_seen, changes.present.of(readable)), gone


def save_workloads(
    scope: PollScope, kind: str, records: Iterable[WorkloadRecord], gone: Iterable[str]
) -> ChangeSet:
    """Store the records, and mark the `gone` uids as deleted."""
    changes = ChangeSet()
    for batch in batched(records):
        changes |= _save_changed(scope, kind, batch)
    for uids in batched(gone):
        changes |= _mark_gone(scope, uids)
    return changes


def follow_local_queues(scope: PollScope, moved: Iterable[QueueKey]) -> None:
    """Point waiting workloads at where their local queue now leads, if it still exists."""
    in_namespace = _local_queues(scope).filter(namespace=OuterRef("namespace"))
    named = in_namespace.filter(name=OuterRef("local_queue"))
    cluster_queue = Coalesce(Subquery(named.values("parent")), Value(""), output_field=TextField())
    for namespaces in batched({key.namespace for key in moved if key.level == Level.LOCAL_QUEUE}):
        waiting = scope.rows(Workload).filter(namespace__in=namespaces, state__in=WAITING_STATES)
        astray = waiting.filter(~Q(cluster_queue=cluster_queue))
        revise_workloads(scope, astray.values_list("pk", "unchanged_since"))
        runs.follow_local_queues(scope, dict(astray.values_list("uid", cluster_queue)))
        astray.update(cluster_queue=cluster_queue, unchanged_since=micros(scope.at))


def follow_requeuing_order(scope: PollScope, changes: ChangeSet, earlier: Setup) -> ChangeSet:
    """Give the workloads that were evicted for unready pods the sort key that the setup calls for.

    A parser cannot do that, as the setup may be read after the workload, or change without it."""
    if not (requeues_by_creation := scope.adapter.requeues_by_creation):
        return ChangeSet()
    by_creation, now = requeues_by_creation(scope.setup), micros(scope.at)
    rows = scope.rows(Workload).filter(state=WorkloadState.PENDING, eviction_count__gt=0)
    if by_creation == requeues_by_creation(earlier):
        if not (by_creation and changes.workload_queues):
            return ChangeSet()
        rows = rows.filter(unchanged_since=now)  # Only these have just got the parser's key.
    moved = []
    for row in rows:
        if row.sort_key and (timed_out_at := row.progress.timed_out_at):
            queued_at = row.created_at if by_creation else timed_out_at
            if (key := sort_key(row.priority or 0, queued_at, row.uid)) != row.sort_key:
                row.sort_key = key
                moved.append(row)
    revise_workloads(scope, [(row.pk, row.unchanged_since) for row in moved])
    for row in moved:
        row.unchanged_since = now
    Workload.objects.bulk_update(moved, ["sort_key", "unchanged_since"], batch_size=BATCH_SIZE)
    return ChangeSet(workload_queues=_queue_keys({row.queue_path for row in moved}))


def queues_with_unstarted(scope: PollScope, namespaces: Iterable[str]) -> set[QueueKey]:
    """Return the queues in which workloads of these namespaces have yet to start."""
    unstarted = scope.rows(Workload).filter(state__in=workloads.UNSTARTED_STATES)
    rows = unstarted.values_list("cluster_queue", "namespace", "local_queue").distinct()
    batches = (rows.filter(namespace__in=batch) for batch in batched(namespaces))
    return _queue_keys({QueuePath(*row) for row in chain.from_iterable(batches)})


def _local_queues(scope: PollScope) -> QuerySet[Queue]:
    return scope.rows(Queue).filter(level=Level.LOCAL_QUEUE, deleted_at=None)


def _save_changed(scope: PollScope, kind: str, batch: list[WorkloadRecord]) -> ChangeSet:
    """Write the workloads whose digest differs. Their old and new queues have changed."""
    records = {record.uid: record for record in batch}
    rows = Workload.objects.filter(cluster=scope.cluster)
    digests = {uid: digest_of(record) for uid, record in records.items()}
    stored = dict(rows.filter(uid__in=digests).values_list("uid", "digest"))
    changed = [uid for uid, digest in digests.items() if stored.get(uid) != digest]
    if not changed:
        return ChangeSet()
    earlier = {row.uid: row for row in rows.filter(uid__in=stored.keys() & changed)}
    for uid in _only_flapped(scope, records, earlier):
        changed.remove(uid)
        del earlier[uid]
    if not changed:
        return ChangeSet()
    existing = (row for row in earlier.values() if not row.deleted_at)
    revise_workloads(scope, [(row.pk, row.unchanged_since) for row in existing])
    drafter = Drafter(scope, kind)
    drafts = [drafter.draft(records[uid], digests[uid], earlier.get(uid)) for uid in changed]
    routes = drafter.write(drafts, are_new=not earlier) | {
        row.queue_path for row in earlier.values()
    }
    flavors = (
        name for uid in changed for name in _reassigned_flavors(earlier.get(uid), records[uid])
    )
    removed_submitters = {
        (uid, row.submitter)
        for uid, row in earlier.items()
        if row.submitter and not (row.submitter_key or records[uid].submitter)
    }
    return ChangeSet(
        workload_queues=_queue_keys(routes),
        flavors_with_new_assignments=set(flavors),
        removed_submitters=removed_submitters,
    )


def _reassigned_flavors(earlier: Workload | None, record: WorkloadRecord | None) -> set[str]:
    """Return the flavors of a workload's old and new topology assignments, if those differ."""
    holding = [
        version.resources
        for version in (earlier, record)
        if version
        and version.state in workloads.HOLDING_STATES
        and any(pod_set.topology_assignment for pod_set in version.resources.pod_sets)
    ]
    if len(holding) == 2 and holding[0].pod_sets == holding[1].pod_sets:
        return set()
    return {allocation.flavor or "" for resources in holding for allocation in resources.held}


def _only_flapped(
    scope: PollScope, records: dict[str, WorkloadRecord], earlier: dict[str, Workload]
) -> list[str]:
    """Return the uids of the workloads whose new message names other obstacles, but no new ones."""
    candidates = [
        (records[uid], row)
        for uid, row in earlier.items()
        if row.state == records[uid].state == WorkloadState.PENDING
        and row.scheduling_status.message_hint == records[uid].scheduling_status.message_hint
        and row.scheduling_status != records[uid].scheduling_status
    ]
    if not (candidates and (steadied := scope.adapter.steadied)):
        return []
    flavors = dict(scope.rows(Flavor).values_list("name", "record"))
    return [
        row.uid
        for record, row in candidates
        if digest_of(steadied(record, row.scheduling_status, flavors, scope.setup)) == row.digest
    ]


def _mark_gone(scope: PollScope, uids: list[str]) -> ChangeSet:
    """Mark the workloads as deleted, and keep their history."""
    rows = Workload.objects.filter(cluster=scope.cluster, uid__in=uids)
    # SQLite would take the index for `deleted_at`, and look at every workload.
    gone = [row for row in rows if not row.deleted_at]
    revise_workloads(scope, [(row.pk, row.unchanged_since) for row in gone])
    run_log = runs.RunLog(scope)
    for row in gone:
        run_log.note_deletion(row)
    run_log.write((), _routes_just_deleted(scope, gone))
    # With no digest, it is written again if a restore brings it back.
    Workload.objects.filter(pk__in=[row.pk for row in gone]).update(deleted_at=scope.at, digest="")
    unfinished = [row.pk for row in gone if row.state != WorkloadState.FINISHED]
    Workload.objects.filter(pk__in=unfinished).update(state=WorkloadState.DELETED.value)
    return ChangeSet(
        workload_queues=_queue_keys({row.queue_path for row in gone}),
        flavors_with_new_assignments={
            name for row in gone for name in _reassigned_flavors(row, None)
        },
    )


def _routes_just_deleted(scope: PollScope, gone: list[Workload]) -> dict[QueuePath, QueuePath]:
    """Return where the local queues led that have gone in one poll with their workloads."""
    namespaces = {row.namespace for row in gone if not row.cluster_queue}
    rows = scope.rows(Queue).filter(level=Level.LOCAL_QUEUE, deleted_at=scope.at)
    return _routes(rows.filter(namespace__in=namespaces))


def _routes(local_queues: QuerySet[Queue]) -> dict[QueuePath, QueuePath]:
    """Return the full route of each local queue, by the route that has no cluster queue."""
    return {
        QueuePath("", namespace, name): QueuePath(parent, namespace, name)
        for parent, namespace, name in local_queues.values_list("parent", "namespace", "name")
    }


def _queue_keys(routes: set[QueuePath]) -> set[QueueKey]:
    keys = {QueueKey(Level.LOCAL_QUEUE, route.local_queue, route.namespace) for route in routes}
    for level in Level.CLUSTER_QUEUE, Level.COHORT:  # A workload may name a cohort.
        keys.update(QueueKey(level, route.cluster_queue) for route in routes)
    return keys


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
    current = scope.setup.priorities
    if current == earlier:
        return set()
    rows = scope.rows(Workload).filter(kind=_ASSEMBLED, deleted_at=None)
    if current and earlier and current.default == earlier.default:
        changed = {name for name, _ in current.by_class.items() ^ earlier.by_class.items()}
        rows = rows.filter(priority_class__in=changed)
    return set(rows.values_list("uid", flat=True))


def assemble(scope: PollScope, changes: ChangeSet, earlier: Priorities | None) -> ChangeSet:
    """Join the parts of each workload that these changes, or new priorities, can have affected."""
    if not (join_parts := scope.adapter.assemble):
        return ChangeSet()
    uids = changes.workloads_with_new_parts | _with_another_priority(scope, earlier)
    if changes.reparsed or any(source.is_extra_part for source in changes.readability):
        uids.update(scope.rows(WorkloadObject).values_list("workload_uid", flat=True))
    saved = ChangeSet()
    extra_kinds = (source.kind for source in scope.adapter.sources if source.is_extra_part)
    outdated = {kind.name for kind in extra_kinds if not scope.state_of(kind).is_current}
    for batch in batched(sorted(uids)):
        rows = WorkloadObject.objects.filter(cluster=scope.cluster, workload_uid__in=batch)
        parts: defaultdict[str, list[StoredPart]] = defaultdict(list)
        for kind, record, is_gone in rows.order_by("pk").values_list("kind", "record", "is_gone"):
            parts[record.uid].append(StoredPart(kind, record, is_gone))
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
        saved |= save_workloads(scope, _ASSEMBLED, records, gone | lost)
        # A deleted part is kept only until it is replaced, or its whole workload has gone.
        same = {"workload_uid": OuterRef("workload_uid"), "kind": OuterRef("kind")}
        successors = WorkloadObject.objects.filter(cluster=scope.cluster, is_gone=False, **same)
        rows.filter(Q(workload_uid__in=gone) | Exists(successors), is_gone=True).delete()
    return saved


def _save_parts(scope: PollScope, kind: str, parts: Collection[WorkloadPart]) -> set[str]:
    """Write the parts that differ, and return the uids of their old and new workloads."""
    digests = {part.uid: digest_of(part.workload) for part in parts}
    rows = scope.rows(WorkloadObject).filter(uid__in=digests)
    columns = rows.values_list("uid", "digest", "workload_uid")
    stored = {uid: (digest, workload_uid) for uid, digest, workload_uid in columns}
    latest = {part.uid: (digests[part.uid], part.workload.uid) for part in parts}
    changed = [part for part in parts if stored.get(part.uid) != latest[part.uid]]
    new, shared = [], scope.columns | {"kind": kind, "is_gone": False}
    for part in changed:
        names = {"namespace": part.namespace, "name": part.name, "uid": part.uid}
        # The workload's row also changes with other parts, so it cannot date the message.
        progress = part.workload.progress
        progress = replace(progress, read_at=scope.at if progress.message else None)
        facts = {"record": replace(part.workload, progress=progress), "digest": digests[part.uid]}
        new.append({**shared, **names, **facts, "workload_uid": part.workload.uid})
    upsert(WorkloadObject, new, unique=("cluster_id", "scheduler", "uid"))
    # A part that has lost its owner leaves that owner's workload.
    former_workloads = {stored[part.uid][1] for part in changed if part.uid in stored}
    return former_workloads | {part.workload.uid for part in changed}
