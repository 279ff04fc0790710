"""Adds the times from which runs learn when their pods ran. The next poll fills them."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0023_gpu_use")]

    operations = [
        migrations.AddField("pod", name, models.BigIntegerField(null=True))
        for name in ("bound_at", "started_at", "stopped_at", "released_at")
    ]
