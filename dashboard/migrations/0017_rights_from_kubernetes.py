import json
from typing import Any

from django.db import migrations, models


def list_namespaces_again(apps: Any, schema_editor: Any) -> None:
    """Their UIDs are now stored. A cursor for another path is not resumed."""
    for cluster in apps.get_model("dashboard", "Cluster").objects.all():
        kinds = json.loads(cluster.kinds)
        for name, state in kinds.items():
            if name.endswith("/Namespace") and state.get("cursor"):
                state["cursor"]["path"] = ""
        cluster.kinds = json.dumps(kinds)
        cluster.save(update_fields=["kinds"])


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0016_sign_in_link_salts")]

    operations = [
        migrations.AddField(
            model_name="auditentry",
            name="kubernetes_user",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="identity",
            name="username_claims",
            field=models.TextField(default="{}"),
            preserve_default=False,
        ),
        migrations.CreateModel(
            name="DeletedNamespace",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("uid", models.TextField(default="")),
                ("deleted_at", models.DateTimeField()),
                ("replaced_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=models.CASCADE,
                        related_name="+",
                        to="dashboard.cluster",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["cluster", "name"], name="deleted_namespaces")],
            },
        ),
        migrations.RunPython(list_namespaces_again, migrations.RunPython.noop),
    ]
