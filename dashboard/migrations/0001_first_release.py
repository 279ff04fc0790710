"""Creates the tables as the first release, commit ac88c69, has them.

That release made them in thirteen migrations. A database that lists all thirteen counts as having
this one. One that lists only some is refused: see `dashboard.database.write_guard`.
"""

from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import migrations, models
from django.utils import timezone

from dashboard.models.planning import NewestFirst

_USER = settings.AUTH_USER_MODEL
_CLUSTER: Any = models.ForeignKey("dashboard.cluster", models.CASCADE, "+", db_index=False)
_CLUSTER_AS_KEY: Any = models.OneToOneField(
    "dashboard.cluster", models.CASCADE, primary_key=True, related_name="+", serialize=False
)
_PLACE: Any = models.ForeignKey("dashboard.place", models.CASCADE, "+", db_index=False)
_WORKLOAD: Any = models.ForeignKey("dashboard.workload", models.SET_NULL, "+", null=True)
_OPEN = ("scheduled", "running", "unknown", "pending")
_ENDED = ("succeeded", "unchanged", "skipped", "cancelled", "partial", "failed")
_OUTCOMES = [(outcome, outcome.title()) for outcome in (*_OPEN, *_ENDED)]
_CLUSTER_OBJECT: dict[str, Any] = {
    "scheduler": models.TextField(),
    "kind": models.TextField(),
    "namespace": models.TextField(default=""),
    "name": models.TextField(),
    "cluster": _CLUSTER,
}
_WORKLOAD_FACTS: dict[str, Any] = {
    "uid": models.TextField(),
    "job_kind": models.TextField(),
    "job_name": models.TextField(),
    "local_queue": models.TextField(),
    "cluster_queue": models.TextField(),
    "state": models.TextField(),
    "priority": models.IntegerField(null=True),
    "priority_class": models.TextField(),
    "created_at": models.DateTimeField(null=True),
    "reserved_at": models.DateTimeField(null=True),
    "admitted_at": models.DateTimeField(null=True),
    "finished_at": models.DateTimeField(null=True),
    "deleted_at": models.DateTimeField(null=True),
    "claim": models.TextField(),
    "progress": models.TextField(),
    "digest": models.TextField(),
    "changed_at": models.DateTimeField(),
    "job_group": models.TextField(default=""),
    "occupies_queue": models.BooleanField(default=False),
    "standing": models.TextField(),
    "timeline": models.TextField(),
    "shape": models.BigIntegerField(default=0),
    "line_key": models.TextField(default=""),
    "other_names": models.TextField(default=""),
    "waiting_since": models.DateTimeField(null=True),
    "eviction_count": models.IntegerField(default=0),
}
_SPAN: dict[str, Any] = {
    "since": models.BigIntegerField(),
    "until": models.BigIntegerField(),
    "cell": models.BigIntegerField(),
}


def _model(name: str, /, *rules: Any, options: Any = None, **fields: Any) -> migrations.CreateModel:
    """Describe a model, whose `rules` are its indexes and constraints.

    It gets Django's usual `id` unless it has another primary key."""
    if not any(field.primary_key for field in fields.values()):
        key = models.BigAutoField(
            auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
        )
        fields = {"id": key, **fields}
    columns = [(column, field.clone()) for column, field in fields.items()]
    indexes = [rule for rule in rules if isinstance(rule, models.Index)]
    constraints = [rule for rule in rules if rule not in indexes]
    meta = {"indexes": indexes, "constraints": constraints, **(options or {})}
    return migrations.CreateModel(name, columns, meta)


def _index(name: str, *fields: str, condition: models.Q | None = None) -> models.Index:
    return models.Index(fields=fields, name=name, condition=condition)


def _unique(name: str, *fields: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(fields=fields, name=name)


def create_cache_table(*_: Any) -> None:
    call_command("createcachetable", "dashboard_cache", verbosity=0)


class Migration(migrations.Migration):
    initial = True

    replaces = [
        ("dashboard", "0001_initial"),
        ("dashboard", "0002_volcano_and_clusters"),
        ("dashboard", "0003_lines_and_timelines"),
        ("dashboard", "0004_steps_and_timers"),
        ("dashboard", "0005_findings"),
        ("dashboard", "0006_history"),
        ("dashboard", "0007_first_revisions"),
        ("dashboard", "0008_access_and_health"),
        ("dashboard", "0009_tokens_and_owners"),
        ("dashboard", "0010_editions"),
        ("dashboard", "0011_indexes_for_reading"),
        ("dashboard", "0012_asks_of_lines"),
        ("dashboard", "0013_assemble_again"),
    ]
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(_USER),
    ]

    operations = [
        _model(
            "Cluster",
            name=models.TextField(unique=True),
            context=models.TextField(default=""),
            schedulers=models.TextField(),
            kinds=models.TextField(),
            first_polled_at=models.DateTimeField(null=True),
            polled_at=models.DateTimeField(null=True),
            attempted_at=models.DateTimeField(null=True),
            error=models.TextField(default=""),
            warnings=models.TextField(),
            is_interrupted=models.BooleanField(default=False),
            has_unconfirmed=models.BooleanField(default=False),
            lease_holder=models.TextField(default=""),
            lease_ends_at=models.DateTimeField(null=True),
            setups=models.TextField(),
            uid=models.TextField(default=""),
            reviewed=models.TextField(),
            failed_polls=models.BigIntegerField(default=0),
            namespace=models.TextField(default=""),
            poll_seconds=models.FloatField(null=True),
            polls=models.BigIntegerField(default=0),
            positions=models.TextField(),
        ),
        _model(
            "Gap",
            start=models.DateTimeField(),
            end=models.DateTimeField(),
            cluster=models.ForeignKey("dashboard.cluster", models.CASCADE, related_name="gaps"),
        ),
        _model(
            "Queue",
            _unique("one_queue_per_name", "cluster", "scheduler", "level", "namespace", "name"),
            _index(
                "queues_by_parent",
                *("cluster", "scheduler", "deleted_at", "level"),
                *("parent", "lends_all", "state", "namespace", "name"),
            ),
            **_CLUSTER_OBJECT,
            level=models.TextField(),
            record=models.TextField(),
            figures=models.TextField(),
            deleted_at=models.DateTimeField(null=True),
            parent=models.TextField(default=""),
            stop_policy=models.TextField(default=""),
            state=models.TextField(default="unknown"),
            pending=models.IntegerField(null=True),
            reserved=models.IntegerField(null=True),
            admitted=models.IntegerField(null=True),
            lends_all=models.BooleanField(default=False),
        ),
        _model(
            "Workload",
            _unique("one_workload_per_uid", "cluster", "uid"),
            _index("workloads_of_cluster_queue", "cluster", "cluster_queue", "state", "scheduler"),
            _index(
                "workloads_of_local_queue",
                "cluster",
                "namespace",
                "local_queue",
                "state",
                "scheduler",
            ),
            NewestFirst(
                fields=["created_at", "id", "state", "priority"],
                name="workloads_newest_first",
                texts=(
                    *("job_name", "name", "job_group", "job_kind", "namespace"),
                    *("local_queue", "cluster_queue", "other_names"),
                ),
            ),
            _index(
                "workloads_by_deletion",
                *("deleted_at", "cluster", "state", "scheduler"),
                *("waiting_since", "shape", "unchanged_since"),
            ),
            _index(
                "workloads_in_line",
                *("cluster", "scheduler", "cluster_queue", "line_key"),
                *("state", "shape", "id", "priority", "waiting_since"),
                condition=models.Q(line_key__gt=""),
            ),
            _index(
                "workloads_evicted",
                "cluster",
                "state",
                "scheduler",
                "eviction_count",
                condition=models.Q(eviction_count__gt=0),
            ),
            **_CLUSTER_OBJECT,
            **_WORKLOAD_FACTS,
            unchanged_since=models.BigIntegerField(default=0),
        ),
        _model(
            "AuditEntry",
            **_CLUSTER_OBJECT,
            who=models.TextField(),
            when=models.DateTimeField(default=timezone.now),
            what=models.TextField(),
            why=models.TextField(),
            identity=models.TextField(default=""),
            setting=models.TextField(),
            before=models.TextField(),
            after=models.TextField(),
            outcome=models.TextField(choices=_OUTCOMES, db_index=True, default="running"),
            message=models.TextField(default=""),
            queue=models.ForeignKey("dashboard.queue", models.PROTECT, null=True, related_name="+"),
            workload=_WORKLOAD,
            starts_at=models.DateTimeField(null=True),
            until=models.DateTimeField(null=True),
            awaits_undo=models.BooleanField(db_index=True, default=False),
            concerns=models.ForeignKey(
                "dashboard.auditentry", models.SET_NULL, null=True, related_name="sequels"
            ),
            request_id=models.TextField(default=""),
            user=models.ForeignKey(_USER, models.SET_NULL, null=True, related_name="+"),
            options={"verbose_name_plural": "audit entries"},
        ),
        _model(
            "Snapshot",
            _unique("one_snapshot_at_a_time", "queue", "at"),
            at=models.DateTimeField(),
            figures=models.TextField(null=True),
            queue=models.ForeignKey(
                "dashboard.queue", models.CASCADE, db_index=False, related_name="snapshots"
            ),
        ),
        _model(
            "SupportObject",
            _unique("one_support_object_per_name", "cluster", "scheduler", "kind", "name"),
            **_CLUSTER_OBJECT,
            record=models.TextField(),
        ),
        _model(
            "UnreadableObject",
            _unique("one_fault_per_object", "cluster", "scheduler", "kind", "namespace", "name"),
            **_CLUSTER_OBJECT,
            message=models.TextField(),
        ),
        _model(
            "Flavor",
            _unique("one_flavor_per_name", "cluster", "scheduler", "name"),
            **_CLUSTER_OBJECT,
            record=models.TextField(),
        ),
        _model(
            "Grant",
            models.CheckConstraint(
                condition=models.Q(user__isnull=True) ^ models.Q(group__isnull=True),
                name="user_or_group",
            ),
            role=models.TextField(
                choices=[("admin", "Admin"), ("viewer", "Viewer"), ("member", "Member")]
            ),
            cluster=models.TextField(default=""),
            namespaces=models.TextField(),
            group=models.ForeignKey("auth.group", models.CASCADE, null=True, related_name="grants"),
            user=models.ForeignKey(_USER, models.CASCADE, null=True, related_name="grants"),
            labels=models.TextField(),
        ),
        _model(
            "WorkloadObject",
            _unique("one_part_per_uid", "cluster", "scheduler", "uid"),
            _index("parts_of_workload", "cluster", "workload_uid"),
            **_CLUSTER_OBJECT,
            uid=models.TextField(),
            workload_uid=models.TextField(),
            record=models.TextField(),
            digest=models.TextField(),
            is_gone=models.BooleanField(default=False),
        ),
        _model(
            "Line",
            _unique("one_line_per_name", "cluster", "scheduler", "name"),
            **_CLUSTER_OBJECT,
            record=models.TextField(),
            tallies=models.TextField(),
            is_unsettled=models.BooleanField(default=False),
            asks=models.TextField(null=True),
        ),
        _model(
            "ActionLease",
            cluster=_CLUSTER_AS_KEY,
            lease_holder=models.TextField(default=""),
            lease_ends_at=models.DateTimeField(null=True),
        ),
        _model(
            "Step",
            entry=models.ForeignKey("dashboard.auditentry", models.CASCADE, related_name="steps"),
            position=models.IntegerField(),
            queue=models.ForeignKey("dashboard.queue", models.PROTECT, null=True, related_name="+"),
            workload=_WORKLOAD,
            uid=models.TextField(),
            edit=models.TextField(),
            setting=models.TextField(),
            before=models.TextField(),
            after=models.TextField(),
            requests=models.TextField(),
            message=models.TextField(default=""),
            is_vital=models.BooleanField(default=True),
            is_detour=models.BooleanField(default=False),
            answers=models.ForeignKey(
                "dashboard.step", models.SET_NULL, null=True, related_name="answered_by"
            ),
            expected=models.TextField(null=True),
            outcome=models.TextField(choices=_OUTCOMES, default="scheduled"),
            changed_at=models.DateTimeField(default=timezone.now),
            is_watched=models.BooleanField(db_index=True, default=False),
            undo=models.TextField(null=True),
            left=models.TextField(default=""),
            version=models.BigIntegerField(default=0),
            stands=models.BooleanField(db_index=True, default=False),
        ),
        _model(
            "Finding",
            _unique("one_finding_per_digest", "cluster", "scheduler", "digest"),
            **_CLUSTER_OBJECT,
            digest=models.TextField(),
            rule=models.TextField(),
            severity=models.TextField(),
            field=models.TextField(),
            message=models.TextField(),
            aside=models.TextField(),
            fix=models.TextField(),
            queue=models.TextField(),
            silenced_by=models.TextField(default=""),
            silence_reason=models.TextField(default=""),
            suspected_at=models.DateTimeField(null=True),
            first_seen_at=models.DateTimeField(null=True),
            reopened_at=models.DateTimeField(null=True),
            resolved_at=models.DateTimeField(null=True),
            silenced_at=models.DateTimeField(null=True),
        ),
        _model(
            "ChartDay",
            _unique("one_chart_day", "cluster", "subject", "day"),
            _index("chart_days_by_age", "cluster", "day"),
            subject=models.TextField(),
            day=models.BigIntegerField(),
            hours=models.BinaryField(),
            cluster=_CLUSTER,
        ),
        _model(
            "Place",
            _unique("one_place", "cluster", "digest"),
            scheduler=models.TextField(),
            site=models.TextField(),
            digest=models.TextField(),
            cluster=_CLUSTER,
        ),
        _model(
            "Ending",
            _index("endings_of_place", "place", "is_eviction", "at", "reason"),
            at=models.BigIntegerField(),
            is_eviction=models.BooleanField(),
            reason=models.TextField(),
            lost=models.TextField(null=True),
            place=_PLACE,
        ),
        _model(
            "LineRevision",
            _index("lines_by_time", "cell", "name", "until", "since"),
            **_CLUSTER_OBJECT,
            **_SPAN,
            record=models.TextField(),
            tallies=models.TextField(),
        ),
        _model(
            "ObjectRevision",
            _index("objects_by_time", "cell", "kind", "name", "until", "since"),
            **_CLUSTER_OBJECT,
            **_SPAN,
            record=models.TextField(),
        ),
        _model(
            "QueueChange",
            _index("changes_by_time", "cluster", "at"),
            **_CLUSTER_OBJECT,
            at=models.DateTimeField(),
            not_before=models.DateTimeField(),
            topic=models.TextField(),
            field=models.TextField(),
            before=models.TextField(),
            after=models.TextField(),
            manager=models.TextField(default=""),
            is_private=models.BooleanField(default=False),
            queue=models.ForeignKey("dashboard.queue", models.CASCADE, related_name="+"),
        ),
        _model(
            "QueueRevision",
            _index("queues_by_time", "cell", "until", "since"),
            **_CLUSTER_OBJECT,
            **_SPAN,
            row_id=models.BigIntegerField(db_index=True),
            level=models.TextField(),
            parent=models.TextField(),
            stop_policy=models.TextField(),
            record=models.TextField(),
        ),
        _model(
            "Retention",
            cluster=_CLUSTER_AS_KEY,
            folded_until=models.BigIntegerField(default=0),
            detail_from=models.BigIntegerField(default=0),
            hours_from=models.BigIntegerField(default=0),
            work_from=models.BigIntegerField(default=0),
            is_swept=models.BooleanField(default=True),
            lease_holder=models.TextField(default=""),
            lease_ends_at=models.DateTimeField(null=True),
        ),
        _model(
            "UsageDay",
            _unique("one_usage_day", "place", "day"),
            day=models.BigIntegerField(),
            totals=models.TextField(),
            quarters=models.BinaryField(),
            place=_PLACE,
        ),
        _model(
            "Wait",
            _index(
                "waits_of_place",
                *("place", "until", "since", "has_started"),
                *("priority", "has_gpus", "size"),
            ),
            _index("waits_by_time", "cell", "until", "since"),
            **_SPAN,
            has_started=models.BooleanField(),
            priority=models.IntegerField(null=True),
            has_gpus=models.BooleanField(),
            size=models.IntegerField(),
            place=_PLACE,
        ),
        _model(
            "WorkloadRevision",
            _index("workloads_by_time", "cell", "until", "since"),
            **_CLUSTER_OBJECT,
            **_WORKLOAD_FACTS,
            **_SPAN,
            row_id=models.BigIntegerField(),
        ),
        _model(
            "AccessChange",
            when=models.DateTimeField(default=timezone.now),
            who=models.TextField(),
            what=models.TextField(),
            kind=models.TextField(),
            name=models.TextField(),
            detail=models.TextField(default=""),
            cluster=models.TextField(default=""),
        ),
        _model(
            "ApiToken",
            name=models.TextField(),
            digest=models.TextField(unique=True),
            is_read_only=models.BooleanField(default=False),
            created_at=models.DateTimeField(default=timezone.now),
            expires_at=models.DateTimeField(null=True),
            last_used_at=models.DateTimeField(null=True),
            user=models.ForeignKey(_USER, models.CASCADE, related_name="tokens"),
        ),
        _model(
            "Identity",
            _unique("one_user_per_subject", "issuer", "subject"),
            issuer=models.TextField(),
            subject=models.TextField(),
            user=models.OneToOneField(_USER, models.CASCADE, related_name="identity"),
        ),
        _model(
            "Edition",
            cluster=models.OneToOneField(
                "dashboard.cluster", models.CASCADE, primary_key=True, serialize=False
            ),
            mark=models.TextField(),
        ),
        migrations.RunPython(create_cache_table),
    ]
