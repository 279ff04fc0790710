"""Declares how each table is read for a past moment. To read one that is not named here raises."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db import connections
from django.db.models import Model

from dashboard import models
from dashboard.domain.history.series import micros
from dashboard.kube.kinds import NODE
from dashboard.models.past import Past, Select
from dashboard.models.revisions import CLUSTER, WORKLOAD_COLUMNS
from dashboard.models.spans import cells
from dashboard.schedulers.base import Table
from dashboard.schedulers.registry import SCHEDULERS

_READ_AS_THEY_ARE: tuple[type[Model], ...] = (
    # Rights are today's, even over the past.
    *(models.Grant, models.Identity, models.DeletedNamespace),
    # These describe the stored data itself.
    *(models.DataVersion, models.Retention, models.WorkerLink),
    # Each price has the time from which it holds.
    models.Price,
    # These are history, in which each row has its own time.
    *(models.WorkloadRevision, models.QueueRevision, models.PendingQueueRevision),
    *(models.ObjectRevision, models.Gap),
    *(models.Run, models.RunTemplate),
    *(models.GpuChartDay, models.GpuUsageDay, models.GpuCollection),
    *(models.UsageDimension, models.UsageDay, models.ChartDay, models.CapacityRevision),
)
# The columns of a cluster whose values differ in the past, with those of one that is not known.
_UNKNOWN_CLUSTER: dict[str, Any] = {
    "schedulers": [],
    "setups": {},
    "kinds": {},
    "polled_at": None,
    "is_interrupted": False,
    "positions": {},
    "error": "",
    "warnings": [],
}
_NAMES = "cluster_id, scheduler, kind, namespace, name"
_SOURCES = [source for scheduler in SCHEDULERS.values() for source in scheduler.sources]
_FLAVOR_KINDS = [source.kind.name for source in _SOURCES if source.table == Table.FLAVORS]


def past_at(at: datetime, clusters: Mapping[int, Mapping[str, Any]]) -> Past:
    """Return the SELECT that gives each table's rows at that time.

    `clusters` has the keys of those whose history reaches that far, each with the values that its
    columns had. Queues and workloads are only those that existed then."""
    time, moment = connections["default"].ops.adapt_datetimefield_value(at), micros(at)
    cell_list = cells(clusters, moment, moment)
    of_clusters = f"cluster_id IN ({', '.join(map(str, clusters or [0]))})"

    def in_force(model: type[Model]) -> str:
        span = f"since <= {moment} AND until > {moment}"
        return f"{_table(model)} WHERE cell IN ({cell_list}) AND {span}"

    def rows(model: type[Model], condition: str, *parameters: Any) -> Select:
        return f"SELECT * FROM {_table(model)} WHERE {condition}", list(parameters)

    objects = f"SELECT id, {_NAMES}, record FROM {in_force(models.ObjectRevision)} AND kind"
    queues = _queues(in_force(models.QueueRevision))
    flavors = ", ".join("%s" for _ in _FLAVOR_KINDS)
    entries = f'SELECT id FROM {_table(models.AuditEntry)} WHERE "when" <= %s'
    selects: dict[type[Model], Select | None] = {
        **dict.fromkeys(_READ_AS_THEY_ARE),
        models.Cluster: _clusters(clusters),
        models.Queue: (f"{queues} WHERE stats IS NOT NULL", [time]),
        models.Workload: (
            f"SELECT id, unchanged_since, {WORKLOAD_COLUMNS} FROM {_table(models.Workload)} "
            f"WHERE deleted_at IS NULL AND {of_clusters} AND unchanged_since <= {moment} UNION ALL "
            f"SELECT row_id, since, {WORKLOAD_COLUMNS} FROM {in_force(models.WorkloadRevision)}",
            [],
        ),
        # Only polls use the last two columns.
        models.PendingQueue: (
            f"SELECT id, {_NAMES}, record, tallies, needs_attention, 1 = 0 AS has_unconfirmed, "
            f"'[]' AS request_ranges FROM {in_force(models.PendingQueueRevision)}",
            [],
        ),
        models.Flavor: (f"{objects} IN ({flavors})", _FLAVOR_KINDS),
        models.SupportObject: (
            f"{objects} NOT IN (%s, %s, {flavors})",
            [CLUSTER, NODE.name, *_FLAVOR_KINDS],
        ),
        models.Node: (
            "SELECT id, cluster_id, name, record, '{}' AS usage "
            f"FROM {in_force(models.ObjectRevision)} AND kind = %s",
            [NODE.name],
        ),
        models.Capacity: (
            f"SELECT id, {_NAMES}, flavor, resource, record "
            f"FROM {in_force(models.CapacityRevision)}",
            [],
        ),
        models.QueueSnapshot: rows(models.QueueSnapshot, "at <= %s", time),
        models.QueueChange: rows(models.QueueChange, "at <= %s", time),
        # The audit trail has the actions that had begun by then, each with how it has ended.
        models.AuditEntry: rows(models.AuditEntry, '"when" <= %s', time),
        models.ActionStep: rows(models.ActionStep, f"entry_id IN ({entries})", time),
        # Pages say that these are of the present alone.
        models.Pod: rows(models.Pod, "1 = 0"),
        models.GpuUse: rows(models.GpuUse, "1 = 0"),
        models.DeviceObject: rows(models.DeviceObject, "1 = 0"),
        models.Finding: rows(models.Finding, "1 = 0"),
        models.UnreadableObject: rows(models.UnreadableObject, "1 = 0"),
    }
    # An action or a change may name a queue that had been deleted by then. A join finds that too.
    revisions = _table(models.QueueRevision)
    last_ids = f"SELECT MAX(id) FROM {revisions} WHERE {of_clusters} AND since <= {moment}"
    queues_with_deleted = _queues(f"{revisions} WHERE id IN ({last_ids} GROUP BY row_id)")
    tables = {_table(model): select for model, select in selects.items()}
    return Past(at, tables, {_table(models.Queue): (queues_with_deleted, [time])})


def _clusters(values: Mapping[int, Mapping[str, Any]]) -> Select:
    """Build a SELECT of the clusters in which `values`, by pk, replace the columns that change."""
    columns, parameters = [], []
    for field in models.Cluster._meta.concrete_fields:
        if field.name not in _UNKNOWN_CLUSTER:
            columns.append(f'"{field.column}"')
            continue
        known = {pk: row[field.name] for pk, row in values.items() if field.name in row}
        # No id is NULL. That case only gives the result its column's type.
        cases = "".join(f"WHEN {pk:d} THEN %s " for pk in known)
        column = field.column
        columns.append(f"CASE id WHEN NULL THEN {column} {cases}ELSE %s END AS {column}")
        for value in (*known.values(), _UNKNOWN_CLUSTER[field.name]):
            parameters.append(field.get_db_prep_value(value, connections["default"]))
    return f"SELECT {', '.join(columns)} FROM {_table(models.Cluster)}", parameters


def _queues(revisions: str) -> str:
    """Join each queue's revision, which has its record, to the last snapshot of its stats."""
    snapshots = _table(models.QueueSnapshot)
    counts = ", ".join(
        f"CAST({_from_stats('counts', index)} AS INTEGER) AS {name}"
        for index, name in enumerate(("pending", "reserved", "admitted"))
    )
    return (
        f"SELECT row_id AS id, {_NAMES}, level, record, stop_policy, reports_fair_sharing, "
        "COALESCE(stats, '{}') AS stats, CASE WHEN stats IS NULL THEN at END AS deleted_at, "
        f"COALESCE({_from_stats('parent')}, '') AS parent, "
        f"COALESCE({_from_stats('state')}, 'unknown') AS state, {counts}, 1 = 0 AS lends_all "
        f"FROM (SELECT *, (SELECT id FROM {snapshots} WHERE queue_id = row_id AND at <= %s "
        f"ORDER BY at DESC LIMIT 1) AS snapshot_id FROM {revisions}) AS revision "
        f"JOIN {snapshots} AS snapshot ON snapshot.id = snapshot_id"
    )


def _from_stats(name: str, index: int | None = None) -> str:
    """Return the SQL that parses a snapshot's stats, and takes one field or an element of it."""
    if connections["default"].vendor == "sqlite":
        return f"JSON_EXTRACT(stats, '$.{name}{'' if index is None else [index]}')"
    # PostgreSQL refuses all of a document that has a NUL in any string.
    path = name if index is None else f"{name},{index}"
    return rf"(CAST(REPLACE(stats, '\u0000', '\u0020') AS json) #>> '{{{path}}}')"


def _table(model: type[Model]) -> str:
    return model._meta.db_table
