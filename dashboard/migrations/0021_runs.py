"""Adds the tables of runs, and the column with a workload's submitter."""

from importlib import import_module
from typing import Any

from django.db import migrations, models

_add_column = import_module("dashboard.migrations.0016_workloads_on_workers")._add_column

_TIMES = ("submitted_at", "waiting_since", "reserved_at", "admitted_at", "ready_at")


def _primary_key() -> tuple[str, Any]:
    options: Any = {"auto_created": True, "serialize": False, "verbose_name": "ID"}
    return "id", models.BigAutoField(primary_key=True, **options)


def _foreign_key(model: str, on_delete: Any = models.CASCADE, **options: Any) -> Any:
    return models.ForeignKey(
        f"dashboard.{model}", on_delete, related_name="+", db_index=False, **options
    )


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0020_workloads_without_nodes"),)

    operations = (
        *(
            _add_column(
                model, "submitter", models.TextField(db_default="", default=""), "text DEFAULT ''"
            )
            for model in ("workload", "workloadrevision")
        ),
        migrations.AddField("retention", "runs_from", models.BigIntegerField(default=0)),
        migrations.AddIndex(
            "objectrevision",
            models.Index(
                condition=models.Q(kind="Namespace"),
                fields=["cluster", "since"],
                name="namespaces_ever",
            ),
        ),
        migrations.CreateModel(
            "RunTemplate",
            [
                _primary_key(),
                ("cluster", _foreign_key("cluster")),
                ("period", models.IntegerField()),
                ("digest", models.TextField()),
                ("spec", models.TextField()),
            ],
            {
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "period", "digest"), name="one_run_template"
                    )
                ]
            },
        ),
        migrations.CreateModel(
            "Run",
            [
                _primary_key(),
                *((name, models.BigIntegerField()) for name in ("since", "until", "cell")),
                ("dimension", _foreign_key("usagedimension")),
                ("template", _foreign_key("runtemplate", models.DO_NOTHING, db_constraint=False)),
                *((name, models.BigIntegerField(null=True)) for name in _TIMES),
                ("flags", models.IntegerField()),
                *((name, models.TextField()) for name in ("uid", "name", "job_name")),
                *((name, models.TextField()) for name in ("outcome", "reason")),
                ("size_changes", models.TextField(null=True)),
            ],
            {
                "indexes": [
                    models.Index(fields=["cell"], name="runs_by_time"),
                    models.Index(fields=["uid"], name="runs_of_workload"),
                ]
            },
        ),
    )
