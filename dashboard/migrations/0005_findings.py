import json
from typing import Any

from django.db import migrations, models


def list_queues_again(apps: Any, schema_editor: Any) -> None:
    """Their records lack some of what the rules read."""
    for cluster in apps.get_model("dashboard", "Cluster").objects.all():
        kinds = json.loads(cluster.kinds)
        for name, state in kinds.items():
            if state.get("cursor") and name.endswith(("Queue", "Cohort", "ConfigMap")):
                state["cursor"]["path"] = ""
        cluster.kinds = json.dumps(kinds)
        cluster.save(update_fields=["kinds"])


TEXTS = ("scheduler", "kind", "name", "digest", "rule", "severity", "field", "message", "aside")
TIMES = ("suspected_at", "first_seen_at", "reopened_at", "resolved_at", "silenced_at")


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0004_steps_and_timers"),
    ]

    operations = [
        migrations.AddField(
            "cluster", "reviewed", models.TextField(default="[]"), preserve_default=False
        ),
        migrations.CreateModel(
            "Finding",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        "dashboard.cluster", models.CASCADE, db_index=False, related_name="+"
                    ),
                ),
                *((name, models.TextField()) for name in (*TEXTS, "fix", "queue")),
                *(
                    (name, models.TextField(default=""))
                    for name in ("namespace", "silenced_by", "silence_reason")
                ),
                *((name, models.DateTimeField(null=True)) for name in TIMES),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "digest"), name="one_finding_per_digest"
                    )
                ]
            },
        ),
        migrations.RunPython(list_queues_again, migrations.RunPython.noop),
    ]
