"""Adds the columns by which a manager's workload and its copies on worker clusters are found."""

from typing import Any

from django.db import migrations, models


def _add_column(model: str, name: str, field: Any, definition: str) -> Any:
    """Add a column in place. For `AddField`, Django would copy the whole table on SQLite."""
    table = f"ALTER TABLE dashboard_{model}"
    add = f"{table} ADD COLUMN {name} {definition} NOT NULL"
    return migrations.SeparateDatabaseAndState(
        state_operations=[migrations.AddField(model, name, field)],
        database_operations=[migrations.RunSQL(add, f"{table} DROP COLUMN {name}")],
    )


def _add_columns(model: str) -> list[Any]:
    flag = models.BooleanField(db_default=False, default=False)
    return [
        *(
            _add_column(model, name, models.TextField(db_default="", default=""), "text DEFAULT ''")
            for name in ("origin", "worker_cluster")
        ),
        _add_column(model, "has_admission_checks", flag, "boolean DEFAULT false"),
    ]


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0015_intents_of_earlier_actions"),)

    operations = (
        *_add_columns("workload"),
        *_add_columns("workloadrevision"),
        migrations.AddIndex(
            "workload",
            models.Index(
                condition=models.Q(origin__gt=""),
                fields=["name", "namespace", "origin", "state"],
                name="workloads_copied",
            ),
        ),
        migrations.AddIndex(
            "workload",
            models.Index(
                condition=models.Q(has_admission_checks=True),
                fields=["name", "namespace", "origin", "cluster", "scheduler", "deleted_at"],
                name="workloads_with_checks",
            ),
        ),
        # A poll does not write a workload again whose record is the same as before.
        migrations.RunSQL(
            "UPDATE dashboard_workload SET has_admission_checks = true "
            """WHERE progress LIKE '%"checks":{"%'""",
            migrations.RunSQL.noop,
        ),
    )
