"""What is stored becomes the first revision of itself."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import migrations

FOREVER = 2**62
COUNTED = ("pending", "reserved", "admitted", "allocated", "recent_use")


def micros(time: datetime) -> int:
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta.resolution


def span(cluster: int, ended: datetime | None = None) -> dict[str, int]:
    width = 38 if ended else 63
    until = micros(ended) if ended else FOREVER
    return {"cluster_id": cluster, "since": 0, "until": until, "cell": cluster << 40 | width << 32}


def uncounted(stored: str) -> str:
    record = json.loads(stored)
    for name in COUNTED:
        record.get("reported", {}).pop(name, None)
    return json.dumps(record)


def copy_rows(apps: Any, source: str, target: str, *columns: str) -> None:
    revision = apps.get_model("dashboard", target)
    names = ("scheduler", "kind", "name", "record", *columns)
    revision.objects.bulk_create(
        revision(**span(row.pop("cluster")), **row)
        for row in apps.get_model("dashboard", source).objects.values("cluster", *names)
    )


def forwards(apps: Any, _: Any) -> None:
    copy_rows(apps, "Flavor", "ObjectRevision")
    copy_rows(apps, "SupportObject", "ObjectRevision")
    copy_rows(apps, "Line", "LineRevision", "tallies")
    revision = apps.get_model("dashboard", "QueueRevision")
    copied = ("scheduler", "kind", "namespace", "name", "level", "parent", "stop_policy")
    revision.objects.bulk_create(
        revision(
            **span(queue.cluster_id, queue.deleted_at),
            **{name: getattr(queue, name) for name in copied},
            row_id=queue.pk,
            record=uncounted(queue.record),
        )
        for queue in apps.get_model("dashboard", "Queue").objects.all()
    )
    for cluster in apps.get_model("dashboard", "Cluster").objects.all():
        facts = {
            name: json.loads(getattr(cluster, name)) for name in ("schedulers", "setups", "kinds")
        }
        apps.get_model("dashboard", "ObjectRevision").objects.create(
            **span(cluster.pk), scheduler="", kind="", name="", record=json.dumps(facts)
        )
        if cluster.polled_at:
            apps.get_model("dashboard", "Retention").objects.create(
                cluster=cluster, work_from=micros(cluster.polled_at) // 10**6
            )


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0006_history")]

    operations = [migrations.RunPython(forwards)]
