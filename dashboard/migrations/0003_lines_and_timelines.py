import json
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

EVENTS = {
    "created_at": "submitted",
    "reserved_at": "reserved",
    "admitted_at": "admitted",
    "finished_at": "finished",
}


def begin_timelines(apps: Any, schema_editor: Any) -> None:
    rows = apps.get_model("dashboard", "Workload").objects
    values = []
    for pk, *times in rows.values_list("pk", *EVENTS):
        steps = zip(EVENTS.values(), times, strict=True)
        timeline = [{"event": event, "at": at.isoformat()} for event, at in steps if at]
        values.append((json.dumps(timeline), pk))
    with schema_editor.connection.cursor() as cursor:
        cursor.executemany("UPDATE dashboard_workload SET timeline = %s WHERE id = %s", values)


def list_everything_again(apps: Any, schema_editor: Any) -> None:
    """Causes need fields that were not stored. A cursor for another path is not resumed."""
    for cluster in apps.get_model("dashboard", "Cluster").objects.all():
        kinds = json.loads(cluster.kinds)
        for state in kinds.values():
            if state.get("cursor"):
                state["cursor"]["path"] = ""
        cluster.kinds = json.dumps(kinds)
        cluster.save(update_fields=["kinds"])


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0002_volcano_and_clusters"),
    ]

    operations = [
        migrations.AddField(
            "workload", "standing", models.TextField(default="{}"), preserve_default=False
        ),
        migrations.AddField(
            "workload", "timeline", models.TextField(default="[]"), preserve_default=False
        ),
        migrations.AddField("workload", "shape", models.BigIntegerField(default=0)),
        migrations.AddField("workload", "line_key", models.TextField(default="")),
        migrations.AddField("workload", "other_names", models.TextField(default="")),
        migrations.AddField("workload", "waiting_since", models.DateTimeField(null=True)),
        migrations.AddField("workload", "eviction_count", models.IntegerField(default=0)),
        migrations.CreateModel(
            name="Line",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scheduler", models.TextField()),
                ("kind", models.TextField()),
                ("namespace", models.TextField(default="")),
                ("name", models.TextField()),
                ("record", models.TextField()),
                ("tallies", models.TextField()),
                ("is_unsettled", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.cluster",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "name"), name="one_line_per_name"
                    )
                ],
            },
        ),
        migrations.RunPython(begin_timelines, migrations.RunPython.noop),
        migrations.RunPython(list_everything_again, migrations.RunPython.noop),
    ]
