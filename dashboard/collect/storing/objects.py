"""Stores the objects that are known by their name: queues, flavors, and those that support them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from django.db.models import QuerySet
from msgspec.structs import replace

from dashboard.collect.bulk import BATCH_SIZE, batched, upsert
from dashboard.collect.history.revisions import revise_objects
from dashboard.collect.readings import Parsed, Reading, Scope
from dashboard.domain.figures import Figures
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.records import Unreadable
from dashboard.models import Flavor, Queue, SupportObject, UnreadableObject
from dashboard.models.clusters import ClusterObject

Row = TypeVar("Row", bound=ClusterObject)
Name = tuple[str, str]

_QUEUE_NAME = ("cluster_id", "scheduler", "level", "namespace", "name")


class QueueChanges(NamedTuple):
    touched: set[QueueKey]  # Those that changed or went, and their earlier parents.
    moved: set[QueueKey]  # New, gone, or under another parent.
    is_reconfigured: bool  # More has changed than what their statuses count.


def store_queues(scope: Scope, reading: Reading) -> QueueChanges:
    kind = reading.source.kind.name
    ever = _stored(scope.rows(Queue).filter(kind=kind).defer("figures"), reading)
    stored = {name: row for name, row in ever.items() if not row.deleted_at}
    # Its level may depend on its children, and is settled once all queues are stored.
    present = [
        replace(each, level=ever[_name(each)].record.level)
        if isinstance(each, QueueRecord) and _name(each) in ever
        else each
        for each in reading.changes.present
    ]
    changed: list[QueueRecord] = _changed(stored, present)
    gone = _gone(stored, reading)
    delete_queues(scope, gone)
    save_queues(scope, kind, changed)
    moved = {row.key for row in gone} | {
        record.key
        for record in changed
        if (row := stored.get(_name(record))) is None or row.parent != record.parent
    }
    earlier_parents = {row.record.parent_key for row in stored.values() if row.key in moved}
    touched = {*moved, *filter(None, earlier_parents), *(record.key for record in changed)}
    is_reconfigured = bool(moved) or any(
        record.uncounted != stored[_name(record)].record.uncounted for record in changed
    )
    return QueueChanges(touched, moved, is_reconfigured)


def save_queues(scope: Scope, kind: str, records: Iterable[QueueRecord]) -> None:
    """A queue that comes back under its old name gets its old row, and with it its history."""
    rows = [
        {
            **scope.columns,
            **record.key._asdict(),
            "kind": kind,
            "record": record,
            "parent": record.parent,
            "stop_policy": record.stop_policy,
            "deleted_at": None,
        }
        for record in records
    ]
    upsert(Queue, rows, unique=_QUEUE_NAME)


def save_figures(scope: Scope, figures: Mapping[Queue, Figures]) -> None:
    rows = [
        {
            **scope.columns,
            **queue.key._asdict(),
            "record": queue.record,
            "figures": each,
            "state": each.state,
            "lends_all": each.lends_all,
            **each.counts._asdict(),
        }
        for queue, each in figures.items()
    ]
    upsert(Queue, rows, unique=_QUEUE_NAME)


def delete_queues(scope: Scope, rows: Sequence[Queue]) -> None:
    for batch in batched(row.pk for row in rows):
        Queue.objects.filter(pk__in=batch).update(deleted_at=scope.at)


def store_plain(scope: Scope, reading: Reading, model: type[Flavor | SupportObject]) -> set[str]:
    """For objects with no history. Gives the names of those that came, changed or went."""
    kind = reading.source.kind.name
    stored = _stored(scope.rows(model).filter(kind=kind), reading)
    changed = _changed(stored, reading.changes.present)
    replaced = [stored[name] for name in map(_name, changed) if name in stored]
    new = [model(**scope.columns, kind=kind, name=each.name, record=each) for each in changed]
    old = _gone(stored, reading) + replaced
    _replace(model, old, new)
    revise_objects(
        scope, kind, dict.fromkeys(row.name for row in old) | {each.name: each for each in changed}
    )
    return {row.name for row in (*old, *new)}


def local_queues_in(scope: Scope, namespaces: Iterable[str]) -> set[QueueKey]:
    rows = scope.rows(Queue).filter(deleted_at=None).values_list("level", "name", "namespace")
    return {
        QueueKey(*row) for batch in batched(namespaces) for row in rows.filter(namespace__in=batch)
    }


def store_unreadable(scope: Scope, reading: Reading) -> bool:
    """Tells whether anything changed."""
    kind, changes = reading.source.kind.name, reading.changes
    stored = {_name(row): row for row in scope.rows(UnreadableObject).filter(kind=kind)}
    found = {_name(each): each.message for each in changes.present.of(Unreadable)}
    read = chain(changes.present, changes.gone) if stored and not changes.complete else ()
    seen = set(map(_name, read))
    outdated = [
        row
        for name, row in stored.items()
        if (changes.complete or name in seen) and found.get(name) != row.message
    ]
    new = [
        UnreadableObject(
            **scope.columns, kind=kind, namespace=name[0], name=name[1], message=message
        )
        for name, message in found.items()
        if name not in stored or stored[name].message != message
    ]
    _replace(UnreadableObject, outdated, new)
    return bool(outdated or new)


def _name(each: Parsed | ClusterObject) -> Name:
    return getattr(each, "namespace", ""), each.name


def _stored(rows: QuerySet[Row], reading: Reading) -> dict[Name, Row]:
    """The rows that the reading bears on."""
    changes = reading.changes
    names = set(map(_name, chain(changes.present, changes.gone)))
    if not changes.complete and len(names) <= BATCH_SIZE:
        rows = rows.filter(
            namespace__in={each for each, _ in names}, name__in={each for _, each in names}
        )
    return {_name(row): row for row in rows}


def _changed(stored: dict[Name, Any], present: Iterable[Parsed]) -> list[Any]:
    latest = {_name(each): each for each in present}
    return [
        record
        for name, record in latest.items()
        if not isinstance(record, Unreadable)
        and (name not in stored or stored[name].record != record)
    ]


def _gone(stored: dict[Name, Row], reading: Reading) -> list[Row]:
    changes = reading.changes
    suspects = set(stored) if changes.complete else set(map(_name, changes.gone))
    gone = suspects - set(map(_name, changes.present))
    return [row for name, row in stored.items() if name in gone]


def _replace(model: type[Row], old: Sequence[Row], new: Sequence[Row]) -> None:
    for batch in batched(row.pk for row in old):
        model._default_manager.filter(pk__in=batch).delete()
    model._default_manager.bulk_create(new, batch_size=BATCH_SIZE)
