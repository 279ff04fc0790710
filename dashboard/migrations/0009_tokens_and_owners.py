"""Tokens leave django-rest-knox's table, and actions get the user whose name they bear."""

from datetime import UTC
from typing import Any

from django.core.management import call_command
from django.db import migrations
from django.db.models import OuterRef, Subquery

KNOX = "knox_authtoken"


def move_tokens(apps: Any, editor: Any) -> None:
    if KNOX not in editor.connection.introspection.table_names():
        return
    token = apps.get_model("dashboard", "ApiToken")
    with editor.connection.cursor() as cursor:
        cursor.execute(f"SELECT user_id, digest, created, expiry FROM {KNOX} ORDER BY created")
        rows = cursor.fetchall()
    for user, digest, *times in rows:
        # SQLite gives them with no zone.
        made, expiry = (each and each.replace(tzinfo=each.tzinfo or UTC) for each in times)
        token.objects.create(
            user_id=user, name="Command line", digest=digest, created_at=made, expires_at=expiry
        )
    editor.execute(f"DROP TABLE {KNOX}")


def find_owners(apps: Any, _: Any) -> None:
    named = apps.get_model("auth", "User").objects.filter(username=OuterRef("who"))
    apps.get_model("dashboard", "AuditEntry").objects.update(user=Subquery(named.values("pk")))


def make_cache_table(*_: Any) -> None:
    call_command("createcachetable", "dashboard_cache", verbosity=0)


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0008_access_and_health")]

    operations = [
        migrations.RunPython(make_cache_table),
        migrations.RunPython(move_tokens),
        migrations.RunPython(find_owners),
    ]
