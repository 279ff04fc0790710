from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0017_rights_from_kubernetes"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="clock_lead_seconds",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="cluster",
            name="clock_jumped_at",
            field=models.DateTimeField(null=True),
        ),
    ]
