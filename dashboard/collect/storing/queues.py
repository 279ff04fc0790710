"""Stores cohorts and queues. A queue's row outlives its object."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import PollScope, Reading
from dashboard.collect.storing.by_name import changed_records, gone_rows, name_of, stored_rows
from dashboard.domain.figures import QueueStats
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.models import Queue

_QUEUE_NAME = ("cluster_id", "scheduler", "level", "namespace", "name")


class ChangedQueues(NamedTuple):
    touched: set[QueueKey]  # Those that changed or went, and their earlier parents.
    moved: set[QueueKey]  # New, gone, or under another parent.
    is_reconfigured: bool  # More has changed than what their statuses count.


def store_queues(scope: PollScope, reading: Reading) -> ChangedQueues:
    kind = reading.source.kind.name
    ever = stored_rows(scope.rows(Queue).filter(kind=kind).defer("stats"), reading)
    stored = {name: row for name, row in ever.items() if not row.deleted_at}
    # Its level may depend on its children, and is settled once all queues are stored.
    present = [
        replace(each, level=ever[name_of(each)].record.level)
        if isinstance(each, QueueRecord) and name_of(each) in ever
        else each
        for each in reading.changes.present
    ]
    changed: list[QueueRecord] = changed_records(stored, present)
    gone = gone_rows(stored, reading)
    delete_queues(scope, gone)
    save_queues(scope, kind, changed)
    moved = {row.key for row in gone} | {
        record.key
        for record in changed
        if (row := stored.get(name_of(record))) is None or row.parent != record.parent
    }
    earlier_parents = {row.record.parent_key for row in stored.values() if row.key in moved}
    touched = {*moved, *filter(None, earlier_parents), *(record.key for record in changed)}
    is_reconfigured = bool(moved) or any(
        record.uncounted != stored[name_of(record)].record.uncounted for record in changed
    )
    return ChangedQueues(touched, moved, is_reconfigured)


def save_queues(scope: PollScope, kind: str, records: Iterable[QueueRecord]) -> None:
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


def save_stats(scope: PollScope, stats: Mapping[Queue, QueueStats]) -> None:
    rows = [
        {
            **scope.columns,
            **queue.key._asdict(),
            "record": queue.record,
            "stats": each,
            "state": each.state,
            "lends_all": each.lends_all,
            **each.counts._asdict(),
        }
        for queue, each in stats.items()
    ]
    upsert(Queue, rows, unique=_QUEUE_NAME)


def delete_queues(scope: PollScope, rows: Sequence[Queue]) -> None:
    for batch in batched(row.pk for row in rows):
        Queue.objects.filter(pk__in=batch).update(deleted_at=scope.at)


def local_queues_in(scope: PollScope, namespaces: Iterable[str]) -> set[QueueKey]:
    rows = scope.rows(Queue).filter(deleted_at=None).values_list("level", "name", "namespace")
    return {
        QueueKey(*row) for batch in batched(namespaces) for row in rows.filter(namespace__in=batch)
    }
