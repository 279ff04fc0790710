"""Adds the submitter of a pod, and the key under which a workload has taken that."""

from importlib import import_module

from django.db import migrations, models

_add_column = import_module("dashboard.migrations.0016_workloads_on_workers")._add_column


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0027_runs_by_reservation"),)

    operations = tuple(
        _add_column(model, name, models.TextField(db_default="", default=""), "text DEFAULT ''")
        for model, name in (
            ("pod", "submitter"),
            ("pod", "submitter_key"),
            ("workload", "submitter_key"),
            ("workloadrevision", "submitter_key"),
        )
    )
