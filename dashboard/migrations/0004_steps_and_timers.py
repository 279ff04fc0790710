import json
from itertools import groupby
from typing import Any

from django.db import migrations, models
from django.db.models import CASCADE, PROTECT, SET_NULL
from django.utils import timezone

OUTCOMES = [
    (name, name.capitalize())
    for name in (
        "scheduled",
        "running",
        "unknown",
        "pending",
        "succeeded",
        "unchanged",
        "skipped",
        "cancelled",
        "partial",
        "failed",
    )
]
UNDOS = {"pause": "resume", "resume": "pause", "close": "open", "open": "close"}
PLAIN = ("None", "Hold", "Open", "Closing", "Closed")  # The states that those lead back to.


def give_entries_steps(apps: Any, schema_editor: Any) -> None:
    steps = apps.get_model("dashboard", "Step").objects
    for entry in apps.get_model("dashboard", "AuditEntry").objects.order_by("pk"):
        queue = entry.queue
        for name in ("cluster_id", "scheduler", "kind", "namespace", "name"):
            setattr(entry, name, getattr(queue, name))
        entry.save()
        has_succeeded = entry.outcome == "succeeded"
        if has_succeeded:
            steps.filter(queue=queue).update(stands=False)
        steps.create(
            entry=entry,
            position=0,
            queue=queue,
            uid=json.loads(queue.record).get("uid", ""),
            edit=json.dumps({"action": entry.what}),
            undo=json.dumps({"action": UNDOS[entry.what]}) if entry.before in PLAIN else None,
            requests="[]",
            changed_at=entry.when,
            is_watched=entry.outcome == "pending",
            left="Closed" if entry.after == "Closing" else entry.after,
            stands=has_succeeded and not was_lifted(entry),
            **{
                name: getattr(entry, name)
                for name in ("setting", "before", "after", "outcome", "message")
            },
        )
    # PostgreSQL alters no table whose constraints are still to be checked.
    schema_editor.connection.check_constraints(["dashboard_auditentry", "dashboard_step"])


def was_lifted(entry: Any) -> bool:
    later = entry.queue.snapshots.filter(at__gte=entry.when).order_by("at")
    is_open = models.Q(figures__contains='"state":"open"')
    first = later.exclude(is_open).first()
    return bool(first and later.filter(is_open, at__gt=first.at).exists())


def add_written_forms(apps: Any, schema_editor: Any) -> None:
    """A polled cluster is listed again, which makes them exact. A dump has only these."""
    queues = apps.get_model("dashboard", "Queue").objects
    for pk, scheduler, text in queues.values_list("pk", "scheduler", "record"):
        record = json.loads(text)
        if scheduler == "volcano":
            record |= volcano_form(record.get("policies", {}))
        elif record.get("quotas"):
            record["written"] = {"layout": kueue_layout(record["quotas"])}
        queues.filter(pk=pk).update(record=json.dumps(record))
    for cluster in apps.get_model("dashboard", "Cluster").objects.all():
        kinds = json.loads(cluster.kinds)
        for state in kinds.values():
            if state.get("cursor"):
                state["cursor"]["path"] = ""
        cluster.kinds = json.dumps(kinds)
        cluster.save(update_fields=["kinds"])


def kueue_layout(quotas: list[list[str]]) -> list[list[int]]:
    """The flavors of a resource group all have the same resources, which no other group has."""
    flavors = [[each[1] for each in own] for _, own in groupby(quotas, lambda each: each[0])]
    return [list(map(len, group)) for _, group in groupby(flavors, set)]


def volcano_form(policies: dict[str, str]) -> dict[str, Any]:
    def amounts(field: str) -> dict[str, str] | None:
        pairs = (each.rpartition(" ") for each in policies.get(field, "").split(", ") if each)
        return {name: quantity for name, _, quantity in pairs} or None

    caps = amounts("capability") or {}
    quota = {
        "capability": caps or None,
        "deserved": amounts("deserved"),
        "guarantee": {"resource": kept} if (kept := amounts("guarantee")) else None,
        "reclaimable": json.loads(policies.get("reclaimable", "null")),
    }
    is_paused = (caps.get("cpu"), caps.get("memory")) == ("1m", "1")
    return {"is_paused": is_paused, "written": {"quota": quota}}


def text(**options: Any) -> Any:
    return models.TextField(**options)


def flag(default: bool = False, **options: Any) -> Any:
    return models.BooleanField(default=default, **options)


def link(to: str, on_delete: Any, related_name: str = "+", **options: Any) -> Any:
    return models.ForeignKey(f"dashboard.{to}", on_delete, related_name=related_name, **options)


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0003_lines_and_timelines"),
    ]

    operations = [
        migrations.CreateModel(
            "ActionLease",
            [
                (
                    "cluster",
                    models.OneToOneField(
                        "dashboard.cluster",
                        CASCADE,
                        primary_key=True,
                        serialize=False,
                        related_name="+",
                    ),
                ),
                ("lease_holder", text(default="")),
                ("lease_ends_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AddField(
            "auditentry", "cluster", link("cluster", CASCADE, db_index=False, null=True)
        ),
        *(
            migrations.AddField("auditentry", name, text(default=""), preserve_default=False)
            for name in ("scheduler", "kind", "name")
        ),
        migrations.AddField("auditentry", "namespace", text(default="")),
        migrations.AddField("auditentry", "workload", link("workload", SET_NULL, null=True)),
        migrations.AddField("auditentry", "starts_at", models.DateTimeField(null=True)),
        migrations.AddField("auditentry", "until", models.DateTimeField(null=True)),
        migrations.AddField("auditentry", "awaits_undo", flag(db_index=True)),
        migrations.AddField(
            "auditentry", "concerns", link("auditentry", SET_NULL, "sequels", null=True)
        ),
        migrations.AddField("auditentry", "request_id", text(default="")),
        migrations.AlterField("auditentry", "queue", link("queue", PROTECT, null=True)),
        migrations.AlterField(
            "auditentry", "outcome", text(choices=OUTCOMES, default="running", db_index=True)
        ),
        migrations.CreateModel(
            "Step",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("entry", link("auditentry", CASCADE, "steps")),
                ("position", models.IntegerField()),
                ("queue", link("queue", PROTECT, null=True)),
                ("workload", link("workload", SET_NULL, null=True)),
                *(
                    (name, text())
                    for name in ("uid", "edit", "setting", "before", "after", "requests")
                ),
                ("message", text(default="")),
                ("is_vital", flag(True)),
                ("is_detour", flag()),
                ("answers", link("step", SET_NULL, "answered_by", null=True)),
                ("expected", text(null=True)),
                ("outcome", text(choices=OUTCOMES, default="scheduled")),
                ("changed_at", models.DateTimeField(default=timezone.now)),
                ("is_watched", flag(db_index=True)),
                ("undo", text(null=True)),
                ("left", text(default="")),
                ("version", models.BigIntegerField(default=0)),
                ("stands", flag(db_index=True)),
            ],
        ),
        migrations.RunPython(give_entries_steps, migrations.RunPython.noop),
        migrations.AlterField("auditentry", "cluster", link("cluster", CASCADE, db_index=False)),
        migrations.RunPython(add_written_forms, migrations.RunPython.noop),
    ]
