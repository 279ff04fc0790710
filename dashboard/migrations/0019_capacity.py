"""Adds the tables of each flavor's capacity. The next poll or load fills them."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0018_nodes_and_pods"),
    ]

    operations = [
        migrations.CreateModel(
            name="Capacity",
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
                ("flavor", models.TextField()),
                ("resource", models.TextField()),
                ("record", models.TextField()),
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
                "verbose_name_plural": "capacities",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "name"), name="one_capacity_per_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="CapacityRevision",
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
                ("since", models.BigIntegerField()),
                ("until", models.BigIntegerField()),
                ("cell", models.BigIntegerField()),
                ("flavor", models.TextField()),
                ("resource", models.TextField()),
                ("record", models.TextField()),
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
                "indexes": [
                    models.Index(
                        fields=["cell", "name", "until", "since"], name="capacity_by_time"
                    ),
                    models.Index(fields=["cluster", "name", "until"], name="revisions_of_capacity"),
                ],
            },
        ),
    ]
