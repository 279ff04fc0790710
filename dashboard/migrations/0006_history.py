import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0005_findings"),
    ]

    operations = [
        migrations.CreateModel(
            name="ChartDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.TextField()),
                ("day", models.BigIntegerField()),
                ("hours", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Ending",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.BigIntegerField()),
                ("is_eviction", models.BooleanField()),
                ("reason", models.TextField()),
                ("lost", models.TextField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="LineRevision",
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
                ("record", models.TextField()),
                ("tallies", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="ObjectRevision",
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
                ("record", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Place",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scheduler", models.TextField()),
                ("site", models.TextField()),
                ("digest", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="QueueChange",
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
                ("at", models.DateTimeField()),
                ("not_before", models.DateTimeField()),
                ("topic", models.TextField()),
                ("field", models.TextField()),
                ("before", models.TextField()),
                ("after", models.TextField()),
                ("manager", models.TextField(default="")),
                ("is_private", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="QueueRevision",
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
                ("row_id", models.BigIntegerField(db_index=True)),
                ("level", models.TextField()),
                ("parent", models.TextField()),
                ("stop_policy", models.TextField()),
                ("record", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Retention",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="dashboard.cluster",
                    ),
                ),
                ("folded_until", models.BigIntegerField(default=0)),
                ("detail_from", models.BigIntegerField(default=0)),
                ("hours_from", models.BigIntegerField(default=0)),
                ("work_from", models.BigIntegerField(default=0)),
                ("is_swept", models.BooleanField(default=True)),
                ("lease_holder", models.TextField(default="")),
                ("lease_ends_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="UsageDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.BigIntegerField()),
                ("totals", models.TextField()),
                ("quarters", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Wait",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("since", models.BigIntegerField()),
                ("until", models.BigIntegerField()),
                ("cell", models.BigIntegerField()),
                ("has_started", models.BooleanField()),
                ("priority", models.IntegerField(null=True)),
                ("has_gpus", models.BooleanField()),
                ("size", models.IntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="WorkloadRevision",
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
                ("job_group", models.TextField(default="")),
                ("job_kind", models.TextField()),
                ("job_name", models.TextField()),
                ("local_queue", models.TextField()),
                ("cluster_queue", models.TextField()),
                ("state", models.TextField()),
                ("priority", models.IntegerField(null=True)),
                ("priority_class", models.TextField()),
                ("created_at", models.DateTimeField(null=True)),
                ("reserved_at", models.DateTimeField(null=True)),
                ("admitted_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
                ("claim", models.TextField()),
                ("progress", models.TextField()),
                ("occupies_queue", models.BooleanField(default=False)),
                ("standing", models.TextField()),
                ("shape", models.BigIntegerField(default=0)),
                ("line_key", models.TextField(default="")),
                ("timeline", models.TextField()),
                ("other_names", models.TextField(default="")),
                ("waiting_since", models.DateTimeField(null=True)),
                ("eviction_count", models.IntegerField(default=0)),
                ("digest", models.TextField()),
                ("changed_at", models.DateTimeField()),
                ("since", models.BigIntegerField()),
                ("until", models.BigIntegerField()),
                ("cell", models.BigIntegerField()),
                ("row_id", models.BigIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="workload",
            name="unchanged_since",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                fields=["deleted_at", "cluster", "state", "scheduler", "unchanged_since"],
                name="workloads_by_deletion",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                fields=["cluster", "created_at"], name="workloads_of_cluster_by_age"
            ),
        ),
        migrations.AddField(
            model_name="chartday",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddField(
            model_name="linerevision",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddField(
            model_name="objectrevision",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddField(
            model_name="place",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddField(
            model_name="ending",
            name="place",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.place",
            ),
        ),
        migrations.AddField(
            model_name="queuechange",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddField(
            model_name="queuechange",
            name="queue",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="dashboard.queue"
            ),
        ),
        migrations.AddField(
            model_name="queuerevision",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddField(
            model_name="usageday",
            name="place",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.place",
            ),
        ),
        migrations.AddField(
            model_name="wait",
            name="place",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.place",
            ),
        ),
        migrations.AddField(
            model_name="workloadrevision",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="dashboard.cluster",
            ),
        ),
        migrations.AddIndex(
            model_name="chartday",
            index=models.Index(fields=["cluster", "day"], name="chart_days_by_age"),
        ),
        migrations.AddConstraint(
            model_name="chartday",
            constraint=models.UniqueConstraint(
                fields=("cluster", "subject", "day"), name="one_chart_day"
            ),
        ),
        migrations.AddIndex(
            model_name="linerevision",
            index=models.Index(fields=["cell", "name", "until", "since"], name="lines_by_time"),
        ),
        migrations.AddIndex(
            model_name="objectrevision",
            index=models.Index(
                fields=["cell", "kind", "name", "until", "since"], name="objects_by_time"
            ),
        ),
        migrations.AddConstraint(
            model_name="place",
            constraint=models.UniqueConstraint(fields=("cluster", "digest"), name="one_place"),
        ),
        migrations.AddIndex(
            model_name="ending",
            index=models.Index(
                fields=["place", "is_eviction", "at", "reason"], name="endings_of_place"
            ),
        ),
        migrations.AddIndex(
            model_name="queuechange",
            index=models.Index(fields=["cluster", "at"], name="changes_by_time"),
        ),
        migrations.AddIndex(
            model_name="queuerevision",
            index=models.Index(fields=["cell", "until", "since"], name="queues_by_time"),
        ),
        migrations.AddConstraint(
            model_name="usageday",
            constraint=models.UniqueConstraint(fields=("place", "day"), name="one_usage_day"),
        ),
        migrations.AddIndex(
            model_name="wait",
            index=models.Index(
                fields=["place", "until", "since", "has_started", "priority", "has_gpus", "size"],
                name="waits_of_place",
            ),
        ),
        migrations.AddIndex(
            model_name="wait",
            index=models.Index(fields=["cell", "until", "since"], name="waits_by_time"),
        ),
        migrations.AddIndex(
            model_name="workloadrevision",
            index=models.Index(fields=["cell", "until", "since"], name="workloads_by_time"),
        ),
    ]
