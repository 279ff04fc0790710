"""Ties a workload's latest GPU use to the run that was measured."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0028_submitters_of_pods"),)

    operations = (
        migrations.AddField(
            model_name="gpuuse",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=models.DO_NOTHING,
                related_name="+",
                to="dashboard.run",
            ),
        ),
    )
