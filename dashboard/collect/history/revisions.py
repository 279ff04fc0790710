"""Keeps what a poll replaces: revisions for `?at=`, and the feed of changes to queues."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connections

from dashboard import models
from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import PollScope
from dashboard.domain.history import queue_settings
from dashboard.domain.history.queue_settings import EXISTENCE, STATE, SettingChange
from dashboard.domain.history.series import micros
from dashboard.domain.queues import QueueRecord, QueueState
from dashboard.domain.records import storable
from dashboard.domain.stats import QueueStats
from dashboard.kube.kinds import NODE
from dashboard.models import Cluster, ObjectRevision, PendingQueueRevision, Queue, QueueRevision
from dashboard.models.fields import as_stored, name_list
from dashboard.models.revisions import CLUSTER, WORKLOAD_COLUMNS, ClusterFacts
from dashboard.models.spans import open_cell, span_columns

Revisions = type[QueueRevision | PendingQueueRevision | ObjectRevision | models.CapacityRevision]
_Columns = dict[str, Any]
_Starts = list[tuple[int, int]]  # Each revision's primary key, and when it began.
PENDING_COLUMNS = ("record", "tallies", "needs_attention")  # Those that a revision keeps.


class QueueEdit(NamedTuple):
    queue: Queue
    before: QueueRecord | None  # None: it did not exist.
    after: QueueRecord | None


def revise_workloads(scope: PollScope, rows: Iterable[tuple[int, int]]) -> None:
    """Save as revisions the workloads about to change, given as pk and `unchanged_since`."""
    now = micros(scope.at)
    template = "({since:d}, {until:d}, {cell:d}, {pk:d})"
    ended = ((pk, span_columns(scope.cluster.pk, since, now)) for pk, since in rows if since < now)
    spans = (template.format(**span, pk=pk) for pk, span in ended)
    for batch in batched(spans):
        with connections["default"].cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {models.WorkloadRevision._meta.db_table} "
                f"(since, until, cell, row_id, {WORKLOAD_COLUMNS}) "
                f"WITH span (since, until, cell, row_id) AS (VALUES {', '.join(batch)}) "
                f"SELECT span.*, {WORKLOAD_COLUMNS} "
                f"FROM span JOIN {models.Workload._meta.db_table} ON id = row_id"
            )


def revise_queues(scope: PollScope) -> list[QueueEdit]:
    """Begin or end a revision of each queue that came, changed or went, and return those."""
    current = QueueRevision.objects.filter(cell=open_cell(scope.cluster.pk), **scope.columns)
    earlier = {revision.row_id: revision for revision in current}
    revised = []
    for queue in scope.rows(Queue).defer("stats"):
        before = earlier[queue.pk].record if queue.pk in earlier else None
        after = None if queue.deleted_at else queue.record.without_counts
        if before != after:
            revised.append(QueueEdit(queue, before, after))
    ended = [earlier[edit.queue.pk] for edit in revised if edit.before]
    copied = ("kind", "namespace", "name", "level", "parent", "stop_policy", "reports_fair_sharing")
    new = []
    for queue, _, record in revised:
        if record:
            flavors = name_list(quota.flavor for quota in record.quotas)
            columns = {name: getattr(queue, name) for name in copied}
            new.append(columns | {"row_id": queue.pk, "record": record, "flavors": flavors})
    spans = [(old.pk, old.since) for old in ended]
    _replace_revisions(QueueRevision, scope.columns, scope.at, spans, new)
    return revised


def revise_pending_queues(scope: PollScope, changed: list[_Columns], gone: list[str]) -> None:
    """Begin a revision of each changed `PendingQueue`, and end those of the names in `gone`."""
    new = {row["name"]: {column: row[column] for column in PENDING_COLUMNS} for row in changed}
    shared = scope.columns | {"kind": ""}
    _revise_by_name(PendingQueueRevision, shared, scope.at, dict.fromkeys(gone) | new)


def revise_capacity(scope: PollScope, rows: Mapping[str, _Columns | None]) -> None:
    """Begin a revision of each capacity row, by its name. None ends that of a row that has gone."""
    _revise_by_name(models.CapacityRevision, scope.columns | {"kind": ""}, scope.at, rows)


def revise_objects(scope: PollScope, kind: str, records: Mapping[str, object]) -> None:
    """Begin a revision of each record, by its name. None ends that of an object that has gone."""
    _revise_records(scope.columns | {"kind": kind}, scope.at, records)


def revise_nodes(cluster: Cluster, records: Mapping[str, object], at: datetime) -> None:
    columns = {"cluster_id": cluster.pk, "scheduler": CLUSTER, "kind": NODE.name}
    _revise_records(columns, at, records)


def _revise_records(shared: _Columns, at: datetime, records: Mapping[str, object]) -> None:
    new = {name: {"record": as_stored(value)} if value else None for name, value in records.items()}
    _revise_by_name(ObjectRevision, shared, at, new)


def revise_cluster(cluster: Cluster, facts: ClusterFacts, at: datetime) -> None:
    columns = {"cluster_id": cluster.pk, "scheduler": CLUSTER, "kind": CLUSTER}
    _revise_by_name(ObjectRevision, columns, at, {"": {"record": as_stored(facts)}})


def _revise_by_name(
    model: Revisions, shared: _Columns, at: datetime, by_name: Mapping[str, _Columns | None]
) -> None:
    current = model.objects.filter(cell=open_cell(shared["cluster_id"]), **shared)
    for names in batched(by_name):
        ended = list(current.filter(name__in=names).values_list("pk", "since"))
        new = [{"name": name, **columns} for name in names if (columns := by_name[name])]
        _replace_revisions(model, shared, at, ended, new)


def _replace_revisions(
    model: Revisions, shared: _Columns, at: datetime, ended: _Starts, new: list[_Columns]
) -> None:
    """End the `ended` revisions, given as pk and start, and begin the `new` ones, both at `at`."""
    cluster, now = shared["cluster_id"], micros(at)
    if ended:
        sql = f"UPDATE {model._meta.db_table} SET since = %s, until = %s, cell = %s WHERE id = %s"
        spans = [[*span_columns(cluster, since, now).values(), pk] for pk, since in ended]
        with connections["default"].cursor() as cursor:
            cursor.executemany(sql, spans)
    upsert(model, [shared | columns | span_columns(cluster, now) for columns in new])


def note_settings(scope: PollScope, revised: list[QueueEdit], first_read: Collection[str]) -> None:
    """Record each changed queue setting, except for the kinds in `first_read`, which are new."""
    rows = []
    for edit in revised:
        if edit.queue.kind not in first_read:
            writers = edit.after.writers if edit.after else {}
            for difference in _differences(scope, edit):
                manager = queue_settings.field_manager_for(difference.setting.path, writers)
                rows.append(_change_row(scope, edit.queue, difference, manager))
    upsert(models.QueueChange, rows)


def _differences(scope: PollScope, revised: QueueEdit) -> Iterator[SettingChange]:
    _, before, after = revised
    was_there, is_there = (bool(record and not record.implicit) for record in (before, after))
    is_another = before and after and before.uid != after.uid
    if was_there and (is_another or not is_there):
        yield SettingChange(EXISTENCE, "exists", "")
    if is_there and (is_another or not was_there):
        yield SettingChange(EXISTENCE, "", "exists")
    if before and after:
        settings_of = scope.adapter.settings_of
        yield from queue_settings.changed_settings(settings_of(before), settings_of(after))


def note_states(scope: PollScope, changed: Mapping[Queue, QueueStats | None]) -> None:
    """Record queues' changes of state, except those inherited from the queue above."""
    rows = []
    for queue, new in changed.items():
        old = queue.stats
        if not new or new.unconfirmed or old == QueueStats():
            continue
        if old.unconfirmed and old.state == QueueState.UNKNOWN:
            earlier = queue.snapshots.order_by("-at").values_list("stats", flat=True)[1:2]
            old = next(filter(None, earlier), new)  # Compare with the state before the unknown one.
        is_inherited = old.is_inherited if new.state == QueueState.OPEN else new.is_inherited
        if old.state != new.state and not is_inherited:
            rows.append(_change_row(scope, queue, SettingChange(STATE, old.state, new.state), ""))
    upsert(models.QueueChange, rows)


def _change_row(scope: PollScope, queue: Queue, change: SettingChange, manager: str) -> _Columns:
    setting, before, after = change
    texts = {"field": setting.title, "before": before, "after": after}
    return {
        **scope.columns,
        **{name: getattr(queue, name) for name in ("kind", "namespace", "name")},
        **{name: storable(str(text)) for name, text in texts.items()},
        "queue_id": queue.pk,
        "at": scope.at,
        "not_before": scope.cluster.polled_at or scope.at,
        "topic": setting.topic.value,
        "manager": manager,
        "is_private": setting.is_private,
    }
