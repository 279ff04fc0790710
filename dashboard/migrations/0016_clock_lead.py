from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0015_intents_of_earlier_actions"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="clock_lead_seconds",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
    ]
