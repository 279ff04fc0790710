"""Takes the tables of the first release to today's, and fills the new columns from the records."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.db import migrations, models

_ID: Any = models.BigAutoField("ID", auto_created=True, primary_key=True, serialize=False)
_CLUSTER: Any = models.ForeignKey("dashboard.cluster", models.CASCADE, "+", db_index=False)
_HOUR = 3600
_WORKLOADS = ("workload", "workloadrevision")
_QUEUES = ("queue", "queuerevision")
_PENDING_QUEUES = ("pendingqueue", "pendingqueuerevision")
_RENAMED_IN_WORKLOADS = {
    "claim": "resources",
    "standing": "scheduling_status",
    "shape": "scheduling_hash",
    "line_key": "sort_key",
}
# These columns copy a part of a record, to a table and to its revisions.
_COPIES: list[tuple[tuple[str, ...], str, Any]] = [
    (_WORKLOADS, "held_flavors", models.TextField(default="")),
    (_WORKLOADS, "is_stopping", models.BooleanField(default=False)),
    (_QUEUES, "reports_fair_sharing", models.BooleanField(null=True)),
    (_PENDING_QUEUES, "needs_attention", models.BooleanField(default=False)),
    (("queuerevision",), "flavors", models.TextField(default="")),
    (("usagedimension",), "namespace", models.TextField(default="")),
]


def _spaced_flavors(key: str, record: dict[str, Any]) -> str:
    """List the flavors of the record's quotas or allocations, each of which begins with one."""
    names = " ".join(sorted({row[0] for row in record.get(key, ()) if row[0]})).replace("\x00", "")
    return f" {names} " if names else ""


def _reports_fair_sharing(queue: dict[str, Any]) -> bool | None:
    status = queue.get("reported", {})
    if status.get("shares_fairly"):
        return True
    return None if status.get("active") is None else False


def _needs_attention(tallies: list[list[Any]]) -> bool:
    return any(
        is_blocked or cause == "fits-but-not-retried" for *_, cause, is_blocked, _ in tallies
    )


def fill_columns(apps: Any, schema_editor: Any) -> None:
    def fill(model: str, column: str, record: str, derive: Callable[[Any], object]) -> None:
        table = apps.get_model("dashboard", model)
        keys_by_value = defaultdict(list)
        for key, text, current in table.objects.values_list("pk", record, column).iterator():
            if (value := derive(json.loads(text))) != current:
                keys_by_value[value].append(key)
        for value, keys in keys_by_value.items():
            for start in range(0, len(keys), 500):
                table.objects.filter(pk__in=keys[start : start + 500]).update(**{column: value})

    for model in _WORKLOADS:
        fill(model, "held_flavors", "resources", partial(_spaced_flavors, "held"))
        fill(model, "is_stopping", "progress", lambda status: status.get("detail") == "stopping")
    for model in _QUEUES:
        fill(model, "reports_fair_sharing", "record", _reports_fair_sharing)
    for model in _PENDING_QUEUES:
        fill(model, "needs_attention", "tallies", _needs_attention)
    fill("queuerevision", "flavors", "record", partial(_spaced_flavors, "quotas"))
    fill("usagedimension", "namespace", "site", lambda site: site[2].replace("\x00", ""))
    _run_deferred_checks(schema_editor)


def end_traces_of_earlier_builds(apps: Any, schema_editor: Any) -> None:
    """Deal with what a database has if it was begun by a build from before the release."""
    # The release sets `work_from` only in such a database. Before it no workloads were kept, so
    # pages treat that time as past retention. Its rows stay for as long as the settings say.
    for retention in apps.get_model("dashboard", "Retention").objects.filter(work_from__gt=0):
        next_hour = retention.work_from + -retention.work_from % _HOUR
        retention.detail_from = max(retention.detail_from, next_hour)
        retention.hours_from = max(retention.hours_from, next_hour)
        retention.save()
    unknown = apps.get_model("dashboard", "Line").objects.filter(asks=None)
    unknown.update(asks="[]", is_unsettled=True)  # The next poll works them out.
    _run_deferred_checks(schema_editor)


def save_last_ids(apps: Any, schema_editor: Any) -> None:
    """SQLite rebuilds a table to add a column, and would then give out deleted rows' ids again."""
    if schema_editor.connection.vendor == "sqlite":
        schema_editor.execute("CREATE TEMP TABLE last_ids AS SELECT * FROM sqlite_sequence")


def restore_last_ids(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "sqlite":
        run = schema_editor.execute
        run("DELETE FROM last_ids WHERE name NOT IN (SELECT name FROM sqlite_master)")
        run("DELETE FROM sqlite_sequence WHERE name IN (SELECT name FROM last_ids)")
        run("INSERT INTO sqlite_sequence SELECT * FROM last_ids")
        run("DROP TABLE last_ids")


def _run_deferred_checks(schema_editor: Any) -> None:
    """PostgreSQL alters no table whose foreign keys are still to be checked."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.connection.check_constraints()


def _add_record(model: str, column: str, default: str) -> migrations.AddField:
    return migrations.AddField(model, column, models.TextField(default=default), False)


def _one_for_each(model: str) -> "models.OneToOneField[Any]":
    return models.OneToOneField(
        model, models.CASCADE, primary_key=True, related_name="+", serialize=False
    )


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0001_first_release")]

    operations = [
        migrations.RunPython(save_last_ids),
        migrations.RunPython(end_traces_of_earlier_builds),
        migrations.RemoveField("retention", "work_from"),
        migrations.AlterField("line", "asks", models.TextField()),
        migrations.RemoveIndex("workload", "workloads_by_deletion"),
        migrations.RemoveIndex("workload", "workloads_in_line"),
        migrations.RenameModel("Snapshot", "QueueSnapshot"),
        migrations.RenameModel("Line", "PendingQueue"),
        migrations.RenameModel("LineRevision", "PendingQueueRevision"),
        migrations.RenameModel("Place", "UsageDimension"),
        migrations.RenameModel("Edition", "DataVersion"),
        migrations.RenameField("dataversion", "mark", "token"),
        migrations.RenameField("pendingqueue", "asks", "request_ranges"),
        migrations.RenameField("pendingqueue", "is_unsettled", "has_unconfirmed"),
        migrations.RenameField("queue", "figures", "stats"),
        migrations.RenameField("queuesnapshot", "figures", "stats"),
        *(
            migrations.RenameField(model, old, new)
            for model in _WORKLOADS
            for old, new in _RENAMED_IN_WORKLOADS.items()
        ),
        *(
            migrations.AddField(model, column, field.clone())
            for tables, column, field in _COPIES
            for model in tables
        ),
        migrations.RunPython(fill_columns),
        migrations.RenameField("usagedimension", "site", "scope"),
        migrations.RemoveIndex("wait", "waits_of_place"),
        migrations.RemoveIndex("ending", "endings_of_place"),
        migrations.RemoveConstraint("usageday", "one_usage_day"),
        *(
            migrations.RenameField(model, "place", "dimension")
            for model in ("wait", "ending", "usageday")
        ),
        migrations.AddIndex(
            "wait",
            models.Index(
                fields=[
                    *("dimension", "until", "since", "has_started"),
                    *("priority", "has_gpus", "size"),
                ],
                name="waits_of_dimension",
            ),
        ),
        migrations.AddIndex(
            "ending",
            models.Index(
                fields=["dimension", "is_eviction", "at", "reason"], name="endings_of_dimension"
            ),
        ),
        migrations.AddConstraint(
            "usageday", models.UniqueConstraint(fields=("dimension", "day"), name="one_usage_day")
        ),
        migrations.AddIndex(
            "workload",
            models.Index(
                fields=[
                    *("deleted_at", "cluster", "state", "scheduler"),
                    *("waiting_since", "scheduling_hash", "unchanged_since"),
                ],
                name="workloads_by_deletion",
            ),
        ),
        migrations.AddIndex(
            "workload",
            models.Index(
                fields=[
                    *("cluster", "scheduler", "cluster_queue", "sort_key"),
                    *("state", "scheduling_hash", "id", "priority", "waiting_since"),
                ],
                condition=models.Q(sort_key__gt=""),
                name="workloads_in_line",
            ),
        ),
        migrations.AddField(
            "cluster", "clock_lead_seconds", models.BigIntegerField(db_default=0, default=0)
        ),
        migrations.AddField("cluster", "clock_jumped_at", models.DateTimeField(null=True)),
        _add_record("identity", "username_claims", "{}"),
        _add_record("auditentry", "evicted", "[]"),
        migrations.AddField("auditentry", "kubernetes_user", models.TextField(default="")),
        migrations.AddField(
            "auditentry",
            "to_queue",
            models.ForeignKey("dashboard.queue", models.PROTECT, null=True, related_name="+"),
        ),
        migrations.AddField("step", "ended_because", models.TextField(default="")),
        migrations.AddField("step", "intent", models.TextField(null=True)),
        migrations.CreateModel(
            "QueueIntents",
            [
                ("queue", _one_for_each("dashboard.queue")),
                ("uid", models.TextField()),
                ("version", models.BigIntegerField(default=0)),
                ("settings", models.TextField()),
            ],
            {"verbose_name_plural": "queue intents"},
        ),
        migrations.CreateModel(
            "SignInLinkSalt",
            [("user", _one_for_each(settings.AUTH_USER_MODEL)), ("value", models.TextField())],
        ),
        migrations.CreateModel(
            "DeletedNamespace",
            [
                ("id", _ID),
                ("cluster", _CLUSTER),
                ("name", models.TextField()),
                ("uid", models.TextField(default="")),
                ("deleted_at", models.DateTimeField()),
                ("replaced_at", models.DateTimeField(null=True)),
            ],
            {"indexes": [models.Index(fields=["cluster", "name"], name="deleted_namespaces")]},
        ),
        migrations.RenameField("step", "is_vital", "is_required"),
        migrations.RenameField("step", "is_detour", "is_workaround"),
        migrations.RenameField("step", "answers", "reverts"),
        migrations.AlterField(
            "step",
            "reverts",
            models.ForeignKey("dashboard.step", models.SET_NULL, "reverted_by", null=True),
        ),
        migrations.RenameModel("Step", "ActionStep"),
        migrations.RunPython(restore_last_ids),
    ]
