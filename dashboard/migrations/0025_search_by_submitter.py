"""Adds the submitter to the index that searches read."""

from django.db import migrations

from dashboard.models.planning import NewestFirst


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0024_pod_times"),)

    operations = (
        migrations.RemoveIndex("workload", "workloads_newest_first"),
        migrations.AddIndex(
            "workload",
            NewestFirst(
                fields=["created_at", "id", "state", "priority"],
                texts=(
                    *("job_name", "name", "job_group", "job_kind", "namespace"),
                    *("local_queue", "cluster_queue", "other_names", "submitter"),
                ),
                name="workloads_newest_first",
            ),
        ),
    )
