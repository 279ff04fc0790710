"""Adds the tables of nodes and pods, and moves the nodes that were stored for Volcano there."""

from typing import Any

from django.db import migrations, models


def _keys() -> list[tuple[str, Any]]:
    own = models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )
    cluster: Any = models.ForeignKey(
        "dashboard.cluster", models.CASCADE, related_name="+", db_index=False
    )
    return [("id", own), ("cluster", cluster)]


def move_nodes(apps: Any, schema_editor: Any) -> None:
    """Move the rows. A node's record reads as it is, and its revisions become the cluster's."""
    database = schema_editor.connection.alias
    node, support, revision = (
        apps.get_model("dashboard", name) for name in ("Node", "SupportObject", "ObjectRevision")
    )
    old = support.objects.using(database).filter(kind="Node")
    columns = old.values("cluster_id", "name", "record")
    node.objects.using(database).bulk_create(
        (node(**row, usage="{}") for row in columns), batch_size=500
    )
    old.delete()
    revision.objects.using(database).filter(kind="Node").update(scheduler="")


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0017_worker_links"),)

    operations = (
        migrations.CreateModel(
            "Node",
            fields=[
                *_keys(),
                ("name", models.TextField()),
                ("record", models.TextField()),
                ("usage", models.TextField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "name"), name="one_node_per_name")
                ]
            },
        ),
        migrations.CreateModel(
            "Pod",
            fields=[
                *_keys(),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("node", models.TextField()),
                ("requests", models.TextField()),
                ("phase", models.TextField()),
                ("is_ready", models.BooleanField()),
                ("is_terminating", models.BooleanField()),
                ("owners", models.TextField()),
                ("pod_set", models.TextField()),
                ("refusal", models.TextField()),
                ("refused_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(null=True)),
                ("priority", models.IntegerField()),
                ("is_preemptable", models.BooleanField()),
                ("workload_uid", models.TextField()),
                ("second_workload_uid", models.TextField()),
                ("claimed", models.TextField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["cluster", "node"], name="pods_of_node"),
                    models.Index(fields=["cluster", "workload_uid"], name="pods_of_workload"),
                    models.Index(
                        fields=["cluster", "second_workload_uid"], name="pods_of_second_workload"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "name", "namespace"), name="one_pod_per_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            "DeviceObject",
            fields=[
                *_keys(),
                ("kind", models.TextField()),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("pool", models.TextField()),
                ("node", models.TextField()),
                ("record", models.TextField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["cluster", "kind", "name"], name="devices_by_name"),
                    models.Index(fields=["cluster", "pool"], name="devices_of_pool"),
                    models.Index(fields=["cluster", "node", "kind"], name="devices_of_node"),
                ]
            },
        ),
        migrations.RunPython(move_nodes),
    )
