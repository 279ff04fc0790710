"""Adds the table that keeps which cluster a MultiKueue manager's name for a worker stands for."""

from typing import Any

from django.db import migrations, models


def _cluster_key() -> Any:
    return models.ForeignKey("dashboard.cluster", models.CASCADE, related_name="+", db_index=False)


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0016_workloads_on_workers"),)

    operations = (
        migrations.CreateModel(
            "WorkerLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("manager", _cluster_key()),
                ("worker", _cluster_key()),
                ("origin", models.TextField()),
                ("name", models.TextField()),
                ("jobs", models.IntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("manager", "worker", "origin", "name"), name="one_worker_link"
                    )
                ]
            },
        ),
    )
