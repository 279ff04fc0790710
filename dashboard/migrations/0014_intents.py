from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0013_assemble_again")]

    operations = [
        migrations.CreateModel(
            name="QueueIntents",
            fields=[
                (
                    "queue",
                    models.OneToOneField(
                        on_delete=models.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="dashboard.queue",
                    ),
                ),
                ("uid", models.TextField()),
                ("version", models.BigIntegerField(default=0)),
                ("settings", models.TextField()),
            ],
            options={"verbose_name_plural": "queue intents"},
        ),
        migrations.AddField(
            model_name="auditentry",
            name="evicted",
            field=models.TextField(default="[]"),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="auditentry",
            name="to_queue",
            field=models.ForeignKey(
                null=True, on_delete=models.PROTECT, related_name="+", to="dashboard.queue"
            ),
        ),
        migrations.AddField(
            model_name="step", name="ended_because", field=models.TextField(default="")
        ),
        migrations.AddField(model_name="step", name="intent", field=models.TextField(null=True)),
    ]
