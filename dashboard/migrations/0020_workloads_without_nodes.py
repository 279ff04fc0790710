"""Adds the columns that say why a workload which holds quota has pods with no node."""

from importlib import import_module
from typing import Any

from django.db import migrations, models

_add_column = import_module("dashboard.migrations.0016_workloads_on_workers")._add_column


def _add_columns(model: str) -> list[Any]:
    label = models.TextField(db_default="", default="")
    flag = models.BooleanField(db_default=False, default=False)
    return [
        _add_column(model, "node_cause", label, "text DEFAULT ''"),
        _add_column(model, "node_cause_blocks", flag, "boolean DEFAULT false"),
        migrations.AddField(model, "unplaced_since", models.DateTimeField(null=True)),
    ]


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0019_capacity"),)

    operations = (
        *_add_columns("workload"),
        *_add_columns("workloadrevision"),
        migrations.AddIndex(
            "workload",
            models.Index(
                condition=models.Q(node_cause__gt=""),
                fields=["node_cause", "cluster", "scheduler", "unplaced_since"],
                name="workloads_without_nodes",
            ),
        ),
    )
