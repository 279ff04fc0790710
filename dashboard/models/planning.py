"""Helps the query planners of SQLite and PostgreSQL to choose a short way to the rows."""

from typing import Any, TypeVar

from django.db import connections, models, transaction

M = TypeVar("M", bound=models.Model)

_MANY_ROWS = 1000  # With fewer, any plan is quick.
_WORKLOADS = "dashboard_workload"
# PostgreSQL would spend most of its time on the columns that no query selects by.
_SELECTED_BY = {
    _WORKLOADS: "cluster_id, scheduler, namespace, local_queue, cluster_queue, state, "
    "created_at, deleted_at, waiting_since, eviction_count, sort_key",
    "dashboard_queue": "cluster_id, scheduler, level, namespace, name, parent, state, deleted_at",
    "dashboard_pendingqueue": "cluster_id, scheduler, name",
}


class NewestFirst(models.Index):
    """Orders rows by a time, with unknown ones last, and then by the other fields.

    On SQLite it begins with the cluster, or the planner would prefer any other index that does.
    Only there does it have the `texts`: PostgreSQL refuses a row whose entry is too long."""

    def __init__(self, *, texts: tuple[str, ...], **options: Any) -> None:
        super().__init__(**options)
        self.texts = texts

    def deconstruct(self) -> Any:
        path, arguments, options = super().deconstruct()
        return path, arguments, {**options, "texts": self.texts}

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **options: Any) -> Any:
        time, *rest = self.fields
        if schema_editor.connection.vendor == "sqlite":
            fields = ("cluster", f"-{time}", *rest, *self.texts)
            index = models.Index(fields=fields, name=self.name)
        else:
            newest = models.F(time).desc(nulls_last=True)
            index = models.Index(newest, *rest, "cluster", name=self.name)
        return index.create_sql(model, schema_editor, using, **options)


def through_index(rows: models.QuerySet[M]) -> models.QuerySet[M]:
    """Select a few rows by columns that one index has. SQLite would rather read all wide rows."""
    return rows.model._default_manager.filter(pk__in=rows.values("pk"))


def refresh_statistics() -> None:
    """Run ANALYZE after the commit, if the workloads have doubled or halved since the last one.

    SQLite never gathers statistics by itself, and PostgreSQL only a while later."""
    transaction.on_commit(_analyze_if_due, robust=True)


def _analyze_if_due() -> None:
    """Run ANALYZE if the planner's count of workloads is off by more than a factor of two."""
    connection = connections["default"]
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT COUNT(*) FROM {_WORKLOADS}")
        (row_count,) = cursor.fetchone()
        if row_count < _MANY_ROWS:
            return
        if connection.vendor == "sqlite":
            cursor.execute("ANALYZE sqlite_master")  # This only creates sqlite_stat1.
            estimate_sql = "SELECT MAX(CAST(stat AS INTEGER)) FROM sqlite_stat1 WHERE tbl = %s"
        else:
            estimate_sql = "SELECT MAX(reltuples) FROM pg_class WHERE oid = %s::regclass"
        cursor.execute(estimate_sql, [_WORKLOADS])
        (estimate,) = cursor.fetchone()
    if row_count / 2 <= (estimate or 0) <= row_count * 2:
        return
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            for table in _SELECTED_BY:
                cursor.execute(f"ANALYZE {table}")
            return
        cursor.execute("SET LOCAL default_statistics_target = 10")  # Autovacuum does it in full.
        for table, columns in _SELECTED_BY.items():
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {table} ({columns})")
