"""Stores the objects that are known by their name: queues, flavors, namespaces and others."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, TypeVar

from django.db.models import Max, QuerySet
from msgspec.structs import replace

from dashboard import models
from dashboard.collect.bulk import BATCH_SIZE, batched, upsert
from dashboard.collect.history.revisions import revise_objects
from dashboard.collect.readings import ChangeSet, Parsed, PollScope, Reading
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.records import SupportRecord, UnparsedObject
from dashboard.domain.stats import QueueStats
from dashboard.kube.kinds import NAMESPACE
from dashboard.models import DeletedNamespace, Flavor, Queue, SupportObject, Workload
from dashboard.models.clusters import ClusterObject
from dashboard.models.queues import reports_fair_sharing

Row = TypeVar("Row", bound=ClusterObject)
Name = tuple[str, str]
_NamedModel = type[Flavor | SupportObject]
_QUEUE_NAME = ("cluster_id", "scheduler", "level", "namespace", "name")


def _full_name(named: Parsed | ClusterObject) -> Name:
    """Return the namespace and name. A `SupportRecord` has both in its name."""
    if isinstance(named, SupportRecord | SupportObject):
        namespace, _, name = named.name.rpartition("/")
        return namespace, name
    return getattr(named, "namespace", ""), named.name


def _stored_rows(rows: QuerySet[Row], reading: Reading) -> dict[Name, Row]:
    """Return the rows that the reading can bear on, by namespace and name."""
    changes = reading.changes
    names = set(map(_full_name, chain(changes.present, changes.gone)))
    if not changes.complete and len(names) <= BATCH_SIZE:
        stored_as = names
        if rows.model is SupportObject:
            stored_as = {("", "/".join(filter(None, name))) for name in names}
        rows = rows.filter(namespace__in={namespace for namespace, _ in stored_as})
        rows = rows.filter(name__in={name for _, name in stored_as})
    return {_full_name(row): row for row in rows}


def _changed_records(stored: dict[Name, Any], present: Iterable[Parsed]) -> list[Any]:
    latest = {_full_name(record): record for record in present}
    changed = (name for name in latest if name not in stored or stored[name].record != latest[name])
    return [latest[name] for name in changed if not isinstance(latest[name], UnparsedObject)]


def _gone_rows(stored: dict[Name, Row], reading: Reading) -> list[Row]:
    changes = reading.changes
    suspects = set(stored) if changes.complete else set(map(_full_name, changes.gone))
    gone = suspects - set(map(_full_name, changes.present))
    return [row for name, row in stored.items() if name in gone]


def store_queues(scope: PollScope, reading: Reading) -> ChangeSet:
    """Store one kind of queue, and report which were edited, reconfigured or moved."""
    kind = reading.source.kind.name
    with_deleted = _stored_rows(scope.rows(Queue).filter(kind=kind).defer("stats"), reading)
    stored = {name: row for name, row in with_deleted.items() if not row.deleted_at}
    # Keep the stored level. It may depend on children, and is decided once all queues are stored.
    present = [
        replace(record, level=with_deleted[_full_name(record)].record.level)
        if isinstance(record, QueueRecord) and _full_name(record) in with_deleted
        else record
        for record in reading.changes.present
    ]
    changed: list[QueueRecord] = _changed_records(stored, present)
    gone = _gone_rows(stored, reading)
    delete_queues(scope, gone)
    save_queues(scope, kind, changed)
    moved, reconfigured = {row.key for row in gone}, set()
    for record in changed:
        row = stored.get(_full_name(record))
        if row is None or row.parent != record.parent:
            moved.add(record.key)
        elif record.without_counts != row.record.without_counts:
            reconfigured.add(record.key)
    reconfigured |= moved
    earlier_parents = {row.record.parent_key for row in stored.values() if row.key in moved}
    touched = {*moved, *filter(None, earlier_parents), *(record.key for record in changed)}
    return ChangeSet(edited_queues=touched, reconfigured_queues=reconfigured, moved_queues=moved)


def save_queues(scope: PollScope, kind: str, records: Iterable[QueueRecord]) -> None:
    """Write the records. A queue that is made again gets its old row, and so its history."""
    rows, shared = [], scope.columns | {"kind": kind, "deleted_at": None}
    for record in records:
        copied = {"parent": record.parent, "stop_policy": record.stop_policy}
        derived = {"record": record, "reports_fair_sharing": reports_fair_sharing(record)}
        rows.append({**shared, **record.key._asdict(), **copied, **derived})
    upsert(Queue, rows, unique=_QUEUE_NAME)


def save_stats(scope: PollScope, stats: Mapping[Queue, QueueStats]) -> None:
    rows = []
    for queue, new in stats.items():
        copied = {"state": new.state, "lends_all": new.lends_all, **new.counts._asdict()}
        records = {"record": queue.record, "stats": new}
        rows.append({**scope.columns, **queue.key._asdict(), **records, **copied})
    upsert(Queue, rows, unique=_QUEUE_NAME)


def delete_queues(scope: PollScope, rows: Sequence[Queue]) -> None:
    for batch in batched(row.pk for row in rows):
        Queue.objects.filter(pk__in=batch).update(deleted_at=scope.at)


def local_queues_in(scope: PollScope, namespaces: Iterable[str]) -> set[QueueKey]:
    rows = scope.rows(Queue).filter(deleted_at=None).values_list("level", "name", "namespace")
    batches = (rows.filter(namespace__in=batch) for batch in batched(namespaces))
    return {QueueKey(*row) for row in chain.from_iterable(batches)}


def note_deleted_namespaces(scope: PollScope, reading: Reading) -> list[SupportRecord]:
    """Record the namespaces that a reading deletes, before it is stored. Return the new ones."""
    if reading.changes.complete and not reading.changes.present:
        return []  # Every cluster has namespaces. It is the scheduler that has gone.
    stored = _stored_rows(scope.rows(SupportObject).filter(kind=NAMESPACE.name), reading)
    uids = {row.name: _uid(row.record) for row in stored.values()}
    changed: list[SupportRecord] = _changed_records(stored, reading.changes.present)
    new = [record for record in changed if uids.get(record.name) != _uid(record)]
    gone = [row.name for row in _gone_rows(stored, reading)]
    gone += (record.name for record in new if uids.get(record.name) and _uid(record))
    for names in batched(gone):
        for name in _namespaces_with_rows(scope, names):
            DeletedNamespace.objects.get_or_create(
                cluster=scope.cluster, name=name, uid=uids[name], deleted_at=scope.at
            )
    return new


def note_recreated_namespaces(scope: PollScope, new: list[SupportRecord]) -> None:
    """Record which new namespaces replace deleted ones. Workloads must be stored first."""
    for batch in batched(new):
        records = {record.name: record for record in batch}
        deletions = list(DeletedNamespace.objects.filter(cluster=scope.cluster, name__in=records))
        for row in deletions:
            if row.uid and row.uid == _uid(records[row.name]):  # A dump had only left it out.
                row.delete()
            elif row.replaced_at is None:
                row.replaced_at = _created_at(records[row.name])
                row.save()
        # Deleted queues or workloads may reveal an earlier namespace that no poll saw go.
        unrecorded = list(records.keys() - {row.name for row in deletions})
        for name in _namespaces_with_rows(scope, unrecorded, deleted_at__isnull=False):
            _note_unseen_deletion(scope, records[name])


def _note_unseen_deletion(scope: PollScope, namespace: SupportRecord) -> None:
    """Infer an earlier namespace of this name from queues and workloads that are older than it.

    No poll saw it go if namespaces, or their UIDs, were not read then."""
    if not (created_at := _created_at(namespace)):
        return
    older = (
        scope.rows(Workload).filter(namespace=namespace.name, created_at__lt=created_at),
        scope.rows(Queue).filter(namespace=namespace.name, deleted_at__lt=created_at),
    )
    ends = (rows.aggregate(last=Max("deleted_at"))["last"] for rows in older)
    if last := max(filter(None, ends), default=None):
        times = {"deleted_at": last, "replaced_at": created_at}
        DeletedNamespace.objects.create(cluster=scope.cluster, name=namespace.name, **times)


def _namespaces_with_rows(scope: PollScope, names: list[str], **conditions: bool) -> set[str]:
    """Return those of the namespaces that have had a queue or workload meeting `conditions`."""
    namespaces: set[str] = set()
    for rows in (scope.rows(Queue), scope.rows(Workload)):
        inside = rows.filter(namespace__in=names, **conditions)
        namespaces.update(inside.values_list("namespace", flat=True).distinct())
    return namespaces


def _uid(namespace: SupportRecord) -> str:
    return str(namespace.facts.get("uid", ""))


def _created_at(namespace: SupportRecord) -> datetime | None:
    text = namespace.facts.get("created_at")
    return datetime.fromisoformat(text) if text else None


def store_by_name(scope: PollScope, reading: Reading, model: _NamedModel) -> ChangeSet:
    """Store objects whose rows go when they do. Only their revisions outlive them."""
    kind = reading.source.kind.name
    stored = _stored_rows(scope.rows(model).filter(kind=kind), reading)
    changed = {record.name: record for record in _changed_records(stored, reading.changes.present)}
    old = [*_gone_rows(stored, reading), *(row for row in stored.values() if row.name in changed)]
    new = [model(**scope.columns, kind=kind, name=name, record=changed[name]) for name in changed]
    _replace_rows(model, old, new)
    records = dict.fromkeys(row.name for row in old) | changed
    revise_objects(scope, kind, records)
    if reading.source.kind == NAMESPACE:
        return ChangeSet(namespaces=set(records))
    if reading.source.kind.namespaced and not reading.source.named_by:
        return ChangeSet(namespaces_with_new_limits={name.partition("/")[0] for name in records})
    return ChangeSet(shared_objects={f"{kind}/{name}" for name in records})


def store_unreadable(scope: PollScope, reading: Reading) -> ChangeSet:
    """Store why objects cannot be parsed, and forget those that now can be or are gone."""
    kind, changes = reading.source.kind.name, reading.changes
    rows = scope.rows(models.UnreadableObject).filter(kind=kind)
    stored = {_full_name(row): row for row in rows}
    errors = {_full_name(record): record.message for record in changes.present.of(UnparsedObject)}
    read = chain(changes.present, changes.gone) if stored and not changes.complete else ()
    seen = set(map(_full_name, read))
    covered = (name for name in stored if changes.complete or name in seen)
    outdated = [stored[name] for name in covered if errors.get(name) != stored[name].message]
    columns = scope.columns | {"kind": kind}
    new = [
        models.UnreadableObject(**columns, namespace=namespace, name=name, message=message)
        for (namespace, name), message in errors.items()
        if (namespace, name) not in stored or stored[namespace, name].message != message
    ]
    _replace_rows(models.UnreadableObject, outdated, new)
    return ChangeSet(parse_errors={reading.source} if outdated or new else set())


def _replace_rows(model: type[Row], old: Sequence[Row], new: Sequence[Row]) -> None:
    for batch in batched(row.pk for row in old):
        model._default_manager.filter(pk__in=batch).delete()
    model._default_manager.bulk_create(new, batch_size=BATCH_SIZE)
