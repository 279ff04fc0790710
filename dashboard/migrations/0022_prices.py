"""Adds the table of prices."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0021_runs"),
    ]

    operations = [
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("flavor", models.TextField()),
                ("resource", models.TextField()),
                ("amount", models.TextField(null=True)),
                ("currency", models.TextField()),
                ("starts_at", models.DateTimeField()),
                ("time_zone", models.TextField()),
                ("entered_at", models.DateTimeField()),
                ("entered_by", models.TextField()),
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
                        fields=("cluster", "flavor", "resource", "starts_at"),
                        name="one_price_at_a_time",
                    )
                ],
            },
        ),
    ]
