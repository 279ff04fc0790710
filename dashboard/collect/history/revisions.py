"""Keeps what a poll replaces: revisions for `?at=`, and the feed of changes to queues."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connections

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import PollScope
from dashboard.domain.history.queue_settings import (
    EXISTENCE,
    STATE,
    Difference,
    differences,
    writer_of,
)
from dashboard.domain.history.series import micros
from dashboard.domain.queues import QueueRecord, QueueState
from dashboard.domain.records import storable
from dashboard.domain.stats import QueueStats
from dashboard.models import (
    Cluster,
    ObjectRevision,
    PendingQueueRevision,
    Queue,
    QueueChange,
    QueueRevision,
    Workload,
    WorkloadRevision,
)
from dashboard.models.fields import as_stored, name_list
from dashboard.models.revisions import CLUSTER, WORKLOAD_COLUMNS, ClusterFacts
from dashboard.models.spans import open_cell, span_columns

Revisions = type[QueueRevision | PendingQueueRevision | ObjectRevision]


class Revised(NamedTuple):
    queue: Queue
    before: QueueRecord | None  # None: it did not exist.
    after: QueueRecord | None


def keep_workloads(scope: PollScope, rows: Iterable[tuple[int, int]]) -> None:
    """Takes the pk and `unchanged_since` of rows that are about to change."""
    now = micros(scope.at)
    spans = (
        "({since:d}, {until:d}, {cell:d}, {pk:d})".format(
            **span_columns(scope.cluster.pk, since, now), pk=pk
        )
        for pk, since in rows
        if since < now
    )
    for batch in batched(spans):
        with connections["default"].cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {WorkloadRevision._meta.db_table} "
                f"(since, until, cell, row_id, {WORKLOAD_COLUMNS}) "
                f"WITH span (since, until, cell, row_id) AS (VALUES {', '.join(batch)}) "
                f"SELECT span.*, {WORKLOAD_COLUMNS} "
                f"FROM span JOIN {Workload._meta.db_table} ON id = row_id"
            )


def revise_queues(scope: PollScope) -> list[Revised]:
    """Gives those that came, went or changed."""
    current = QueueRevision.objects.filter(cell=open_cell(scope.cluster.pk), **scope.columns)
    earlier = {each.row_id: each for each in current}
    revised = []
    for queue in scope.rows(Queue).defer("stats"):
        before = earlier[queue.pk].record if queue.pk in earlier else None
        after = None if queue.deleted_at else queue.record.uncounted
        if before != after:
            revised.append(Revised(queue, before, after))
    ended = (earlier[each.queue.pk] for each in revised if each.before)
    copied = ("kind", "namespace", "name", "level", "parent", "stop_policy", "reports_fair_sharing")
    new = [
        {name: getattr(queue, name) for name in copied}
        | {
            "row_id": queue.pk,
            "record": record,
            "flavors": name_list(quota.flavor for quota in record.quotas),
        }
        for queue, _, record in revised
        if record
    ]
    _succeed(QueueRevision, scope.columns, scope.at, [(each.pk, each.since) for each in ended], new)
    return revised


def revise_pending_queues(
    scope: PollScope, changed: Sequence[Mapping[str, Any]], gone: Iterable[str]
) -> None:
    """Begin a revision of each changed row, given by its columns, and end those of `gone`."""
    new = {
        row["name"]: {
            "record": as_stored(row["record"]),
            "tallies": as_stored(row["tallies"]),
            "needs_attention": row["needs_attention"],
        }
        for row in changed
    }
    _revise(PendingQueueRevision, scope.columns | {"kind": ""}, scope.at, dict.fromkeys(gone) | new)


def revise_objects(scope: PollScope, kind: str, records: Mapping[str, object]) -> None:
    """By name, with None for one that has gone."""
    new = {name: {"record": as_stored(each)} if each else None for name, each in records.items()}
    _revise(ObjectRevision, scope.columns | {"kind": kind}, scope.at, new)


def revise_cluster(cluster: Cluster, facts: ClusterFacts, at: datetime) -> None:
    columns = {"cluster_id": cluster.pk, "scheduler": CLUSTER, "kind": CLUSTER}
    _revise(ObjectRevision, columns, at, {"": {"record": as_stored(facts)}})


def _revise(
    model: Revisions,
    shared: dict[str, Any],
    at: datetime,
    by_name: Mapping[str, dict[str, Any] | None],
) -> None:
    current = model.objects.filter(cell=open_cell(shared["cluster_id"]), **shared)
    for names in batched(by_name):
        ended = list(current.filter(name__in=names).values_list("pk", "since"))
        new = [{"name": name, **own} for name in names if (own := by_name[name])]
        _succeed(model, shared, at, ended, new)


def _succeed(
    model: Revisions,
    shared: dict[str, Any],
    at: datetime,
    ended: Sequence[tuple[int, int]],
    new: Sequence[dict[str, Any]],
) -> None:
    cluster, now = shared["cluster_id"], micros(at)
    table = model._meta.db_table
    if ended:
        with connections["default"].cursor() as cursor:
            cursor.executemany(
                f"UPDATE {table} SET since = %s, until = %s, cell = %s WHERE id = %s",
                [[*span_columns(cluster, since, now).values(), pk] for pk, since in ended],
            )
    upsert(model, [shared | each | span_columns(cluster, now) for each in new])


def note_settings(
    scope: PollScope, revised: Iterable[Revised], first_read: Collection[str]
) -> None:
    """What is found of the kinds that this poll was the first to read is no change."""
    rows = []
    for each in revised:
        writers = each.after.writers if each.after else {}
        for found in _differences(scope, each) if each.queue.kind not in first_read else ():
            rows.append(_row(scope, each.queue, found, writer_of(found.setting.path, writers)))
    upsert(QueueChange, rows)


def _differences(scope: PollScope, revised: Revised) -> Iterator[Difference]:
    _, before, after = revised
    was_there, is_there = (bool(each and not each.implicit) for each in (before, after))
    is_another = before and after and before.uid != after.uid
    if was_there and (is_another or not is_there):
        yield Difference(EXISTENCE, "exists", "")
    if is_there and (is_another or not was_there):
        yield Difference(EXISTENCE, "", "exists")
    if before and after:
        yield from differences(scope.adapter.settings_of(before), scope.adapter.settings_of(after))


def note_states(scope: PollScope, changed: Mapping[Queue, QueueStats | None]) -> None:
    """A queue that only follows the one above it has no change of its own."""
    rows = []
    for queue, new in changed.items():
        old = queue.stats
        if not new or new.unconfirmed or old == QueueStats():
            continue
        if old.unconfirmed and old.state == QueueState.UNKNOWN:
            earlier = queue.snapshots.order_by("-at").values_list("stats", flat=True)[1:2]
            old = next(filter(None, earlier), new)
        is_inherited = old.is_inherited if new.state == QueueState.OPEN else new.is_inherited
        if old.state != new.state and not is_inherited:
            rows.append(_row(scope, queue, Difference(STATE, old.state, new.state), ""))
    upsert(QueueChange, rows)


def _row(scope: PollScope, queue: Queue, difference: Difference, manager: str) -> dict[str, Any]:
    texts = {"field": difference.setting.title, "before": difference[1], "after": difference[2]}
    return {
        **scope.columns,
        **{name: getattr(queue, name) for name in ("kind", "namespace", "name")},
        **{name: storable(str(text)) for name, text in texts.items()},
        "queue_id": queue.pk,
        "at": scope.at,
        "not_before": scope.cluster.polled_at or scope.at,
        "topic": difference.setting.topic.value,
        "manager": manager,
        "is_private": difference.setting.is_private,
    }
