"""Indexes for large clusters, and which queues their neighbours need not read."""

import json
from typing import Any

from django.db import migrations, models

from dashboard.models.planning import NewestFirst

LENDING_LIMIT = 7  # Its place in a row of usage.


def catch_up(apps: Any, schema_editor: Any) -> None:
    """Polls do both from here on."""
    queues = apps.get_model("dashboard", "Queue").objects
    for pk, figures in list(queues.values_list("pk", "figures")):
        usage = json.loads(figures).get("usage", [])
        if all(row[LENDING_LIMIT] is None for row in usage):
            queues.filter(pk=pk).update(lends_all=True)
    # Statistics of a nearly empty table would mislead once it has filled.
    if apps.get_model("dashboard", "Workload").objects.count() >= 1000:
        for table in ("workload", "queue", "line"):
            schema_editor.execute(f"ANALYZE dashboard_{table}")


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0010_editions"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="workload",
            name="workloads_by_age",
        ),
        migrations.RemoveIndex(
            model_name="workload",
            name="workloads_by_deletion",
        ),
        migrations.RemoveIndex(
            model_name="workload",
            name="workloads_of_cluster_by_age",
        ),
        migrations.AddField(
            model_name="queue",
            name="lends_all",
            field=models.BooleanField(default=False),
        ),
        migrations.AddIndex(
            model_name="queue",
            index=models.Index(
                fields=[
                    "cluster",
                    "scheduler",
                    "deleted_at",
                    "level",
                    "parent",
                    "lends_all",
                    "state",
                    "namespace",
                    "name",
                ],
                name="queues_by_parent",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=NewestFirst(
                fields=["created_at", "id", "state", "priority"],
                name="workloads_newest_first",
                texts=(
                    "job_name",
                    "name",
                    "job_group",
                    "job_kind",
                    "namespace",
                    "local_queue",
                    "cluster_queue",
                    "other_names",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                fields=[
                    "deleted_at",
                    "cluster",
                    "state",
                    "scheduler",
                    "waiting_since",
                    "shape",
                    "unchanged_since",
                ],
                name="workloads_by_deletion",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("line_key__gt", "")),
                fields=[
                    "cluster",
                    "scheduler",
                    "cluster_queue",
                    "line_key",
                    "state",
                    "shape",
                    "id",
                    "priority",
                    "waiting_since",
                ],
                name="workloads_in_line",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("eviction_count__gt", 0)),
                fields=["cluster", "state", "scheduler", "eviction_count"],
                name="workloads_evicted",
            ),
        ),
        migrations.RunPython(catch_up, migrations.RunPython.noop),
    ]
