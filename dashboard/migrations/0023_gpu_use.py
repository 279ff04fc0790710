"""Adds the tables of GPU utilization."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0022_prices"),
    ]

    operations = [
        migrations.CreateModel(
            name="GpuCollection",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=models.CASCADE,
                        primary_key=True,
                        related_name="gpu_collection",
                        serialize=False,
                        to="dashboard.cluster",
                    ),
                ),
                ("collected_until", models.BigIntegerField(default=0)),
                ("measured_at", models.DateTimeField(null=True)),
                ("attempted_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
                ("lease_holder", models.TextField(default="")),
                ("lease_ends_at", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="GpuUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("flavor", models.TextField(null=True)),
                ("resource", models.TextField()),
                ("busy", models.FloatField()),
                ("measured", models.FloatField()),
                ("measured_at", models.DateTimeField()),
                ("utilization", models.FloatField()),
                ("idle_since", models.DateTimeField(null=True)),
                ("is_idle", models.BooleanField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=models.CASCADE, related_name="+", to="dashboard.cluster"
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        on_delete=models.CASCADE, related_name="+", to="dashboard.workload"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="GpuChartDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.BigIntegerField()),
                ("steps", models.BinaryField()),
                ("known_until", models.BigIntegerField()),
                ("idle_since", models.BigIntegerField(null=True)),
                (
                    "workload",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=models.CASCADE,
                        related_name="+",
                        to="dashboard.workload",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["day"], name="gpu_chart_days_by_age")],
                "constraints": [
                    models.UniqueConstraint(fields=("workload", "day"), name="one_gpu_chart_day")
                ],
            },
        ),
        migrations.CreateModel(
            name="GpuUsageDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.BigIntegerField()),
                ("flavor", models.TextField()),
                ("resource", models.TextField()),
                ("busy", models.BigIntegerField()),
                ("measured", models.BigIntegerField()),
                ("quarters", models.BinaryField()),
                (
                    "dimension",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=models.CASCADE,
                        related_name="+",
                        to="dashboard.usagedimension",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("dimension", "day", "flavor", "resource"), name="one_gpu_usage_day"
                    )
                ],
            },
        ),
    ]
