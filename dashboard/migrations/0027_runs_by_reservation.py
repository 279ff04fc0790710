"""Adds the index by which the list of runs is sorted."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0026_runs_from_history"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("reserved_at__isnull", False)),
                fields=["reserved_at", "dimension"],
                name="runs_by_reservation",
            ),
        ),
    ]
