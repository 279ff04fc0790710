"""The SQL that gives each table's rows at a past moment."""

from collections.abc import Collection
from datetime import datetime

from django.db import connections
from django.db.models import Model

from dashboard.domain.history.series import micros
from dashboard.models.audit import AuditEntry
from dashboard.models.findings import Finding
from dashboard.models.history import QueueChange
from dashboard.models.past import Select
from dashboard.models.queues import PendingQueue, Queue, QueueSnapshot
from dashboard.models.revisions import (
    CLUSTER,
    WORKLOAD_COLUMNS,
    ObjectRevision,
    PendingQueueRevision,
    QueueRevision,
    WorkloadRevision,
)
from dashboard.models.spans import cells
from dashboard.models.support import Flavor, SupportObject, UnreadableObject
from dashboard.models.workloads import Workload
from dashboard.schedulers.base import Table
from dashboard.schedulers.registry import SCHEDULERS

_NAMES = "cluster_id, scheduler, kind, namespace, name"
_FLAVOR_KINDS = [
    source.kind.name
    for scheduler in SCHEDULERS.values()
    for source in scheduler.sources
    if source.table == Table.FLAVORS
]


def tables_at(
    at: datetime, clusters: Collection[int], with_work: Collection[int]
) -> dict[str, Select]:
    """Of these clusters. Workloads are only those that existed then."""
    time = connections["default"].ops.adapt_datetimefield_value(at)

    def then(model: type[Model], of: Collection[int] = clusters) -> str:
        moment = micros(at)
        return (
            f"{_table(model)} WHERE cell IN ({cells(of, moment, moment)}) "
            f"AND since <= {moment} AND until > {moment}"
        )

    objects = f"SELECT id, {_NAMES}, record FROM {then(ObjectRevision)} AND kind"
    flavors = ", ".join(["%s"] * len(_FLAVOR_KINDS))
    selects: dict[type[Model], Select] = {
        Queue: (_queues(then(QueueRevision)), [time]),
        Workload: (
            f"SELECT id, unchanged_since, {WORKLOAD_COLUMNS} FROM {_table(Workload)} "
            f"WHERE deleted_at IS NULL AND cluster_id IN ({', '.join(map(str, with_work or [0]))}) "
            f"AND unchanged_since <= {micros(at)} UNION ALL "
            f"SELECT row_id, since, {WORKLOAD_COLUMNS} FROM {then(WorkloadRevision, with_work)}",
            [],
        ),
        PendingQueue: (
            f"SELECT id, {_NAMES}, record, tallies, 1 = 0 AS is_unsettled, NULL AS asks "
            f"FROM {then(PendingQueueRevision, with_work)}",
            [],
        ),
        Flavor: (f"{objects} IN ({flavors})", _FLAVOR_KINDS),
        SupportObject: (f"{objects} NOT IN (%s, {flavors})", [CLUSTER, *_FLAVOR_KINDS]),
        AuditEntry: (f'SELECT * FROM {_table(AuditEntry)} WHERE "when" <= %s', [time]),
        QueueChange: (f"SELECT * FROM {_table(QueueChange)} WHERE at <= %s", [time]),
        Finding: (f"SELECT * FROM {_table(Finding)} WHERE 1 = 0", []),
        UnreadableObject: (f"SELECT * FROM {_table(UnreadableObject)} WHERE 1 = 0", []),
    }
    return {_table(model): select for model, select in selects.items()}


def _queues(revisions: str) -> str:
    counts = ", ".join(
        f"CAST({_figure('counts', place)} AS INTEGER) AS {name}"
        for place, name in enumerate(("pending", "reserved", "admitted"))
    )
    return (
        f"SELECT row_id AS id, {_NAMES}, level, record, stop_policy, stats, NULL AS deleted_at, "
        f"COALESCE({_figure('parent')}, '') AS parent, "
        f"COALESCE({_figure('state')}, 'unknown') AS state, {counts}, 1 = 0 AS lends_all "
        f"FROM (SELECT *, (SELECT id FROM {_table(QueueSnapshot)} "
        f"WHERE queue_id = row_id AND at <= %s "
        f"ORDER BY at DESC LIMIT 1) AS snapshot_id FROM {revisions}) AS revision "
        f"JOIN {_table(QueueSnapshot)} AS snapshot ON snapshot.id = snapshot_id "
        "WHERE stats IS NOT NULL"
    )


def _figure(name: str, place: int | None = None) -> str:
    if connections["default"].vendor == "sqlite":
        return f"JSON_EXTRACT(stats, '$.{name}{'' if place is None else [place]}')"
    # PostgreSQL refuses all of a document that has a NUL in any string.
    path = name if place is None else f"{name},{place}"
    return rf"(CAST(REPLACE(stats, '\u0000', '\u0020') AS json) #>> '{{{path}}}')"


def _table(model: type[Model]) -> str:
    return model._meta.db_table
