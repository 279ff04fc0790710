from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0011_indexes_for_reading")]

    operations = [
        migrations.AddField(model_name="line", name="asks", field=models.TextField(null=True)),
    ]
