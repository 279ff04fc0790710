import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="setups",
            field=models.TextField(default="{}"),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="cluster",
            name="uid",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="job_group",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="occupies_queue",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="outcome",
            field=models.TextField(
                choices=[
                    ("unknown", "Unknown"),
                    ("pending", "Pending"),
                    ("succeeded", "Succeeded"),
                    ("unchanged", "Unchanged"),
                    ("failed", "Failed"),
                ],
                default="unknown",
            ),
        ),
        migrations.AlterField(
            model_name="workload",
            name="priority",
            field=models.IntegerField(null=True),
        ),
        migrations.RemoveIndex(model_name="workload", name="workloads_of_cluster_queue"),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                fields=["cluster", "cluster_queue", "state", "scheduler"],
                name="workloads_of_cluster_queue",
            ),
        ),
        migrations.RemoveIndex(model_name="workload", name="workloads_of_local_queue"),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                fields=["cluster", "namespace", "local_queue", "state", "scheduler"],
                name="workloads_of_local_queue",
            ),
        ),
        migrations.CreateModel(
            name="WorkloadObject",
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
                ("uid", models.TextField()),
                ("workload_uid", models.TextField()),
                ("record", models.TextField()),
                ("digest", models.TextField()),
                ("is_gone", models.BooleanField(default=False)),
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
                    models.Index(fields=["cluster", "workload_uid"], name="parts_of_workload")
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "uid"), name="one_part_per_uid"
                    )
                ],
            },
        ),
    ]
