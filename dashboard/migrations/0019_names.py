from django.db import migrations, models

_RENAMED_IN_WORKLOADS = {
    "claim": "resources",
    "standing": "scheduling_status",
    "shape": "scheduling_hash",
    "line_key": "sort_key",
}


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0018_clock_lead")]

    operations = [
        migrations.RemoveIndex("workload", "workloads_by_deletion"),
        migrations.RemoveIndex("workload", "workloads_in_line"),
        migrations.RenameModel("Snapshot", "QueueSnapshot"),
        migrations.RenameModel("Line", "PendingQueue"),
        migrations.RenameModel("LineRevision", "PendingQueueRevision"),
        migrations.RenameModel("Place", "UsageDimension"),
        migrations.RenameModel("Edition", "DataVersion"),
        migrations.RenameField("queue", "figures", "stats"),
        migrations.RenameField("queuesnapshot", "figures", "stats"),
        *(
            migrations.RenameField(model, old, new)
            for model in ("workload", "workloadrevision")
            for old, new in _RENAMED_IN_WORKLOADS.items()
        ),
        migrations.AddIndex(
            "workload",
            models.Index(
                fields=[
                    "deleted_at",
                    "cluster",
                    "state",
                    "scheduler",
                    "waiting_since",
                    "scheduling_hash",
                    "unchanged_since",
                ],
                name="workloads_by_deletion",
            ),
        ),
        migrations.AddIndex(
            "workload",
            models.Index(
                condition=models.Q(("sort_key__gt", "")),
                fields=[
                    "cluster",
                    "scheduler",
                    "cluster_queue",
                    "sort_key",
                    "state",
                    "scheduling_hash",
                    "id",
                    "priority",
                    "waiting_since",
                ],
                name="workloads_in_line",
            ),
        ),
    ]
