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

_CLUSTER_OBJECT: dict[str, Any] = {
    "scheduler": models.TextField(),
    "kind": models.TextField(),
    "namespace": models.TextField(default=""),
    "name": models.TextField(),
    "cluster": models.ForeignKey(
        "dashboard.cluster", models.CASCADE, db_index=False, related_name="+"
    ),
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


def _model(name: str, /, *, options: Any = None, **fields: Any) -> migrations.CreateModel:
    """Describe a model, which gets Django's usual `id` unless it has another primary key."""
    if not any(field.primary_key for field in fields.values()):
        key = models.BigAutoField(
            auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
        )
        fields = {"id": key, **fields}
    columns = [(column, field.clone()) for column, field in fields.items()]
    return migrations.CreateModel(name, columns, options)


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
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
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
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "level", "namespace", "name"),
                        name="one_queue_per_name",
                    )
                ],
                "indexes": [
                    models.Index(
                        fields=[
                            "cluster",
                            "scheduler",
                            "deleted_at",
                            "level",
                            "parent",
                            "lends_all",
                            "state",
                            "namespace",
                            "name",
                        ],
                        name="queues_by_parent",
                    )
                ],
            },
        ),
        _model(
            "Workload",
            **_CLUSTER_OBJECT,
            **_WORKLOAD_FACTS,
            unchanged_since=models.BigIntegerField(default=0),
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "uid"), name="one_workload_per_uid")
                ],
                "indexes": [
                    models.Index(
                        fields=["cluster", "cluster_queue", "state", "scheduler"],
                        name="workloads_of_cluster_queue",
                    ),
                    models.Index(
                        fields=["cluster", "namespace", "local_queue", "state", "scheduler"],
                        name="workloads_of_local_queue",
                    ),
                    NewestFirst(
                        fields=["created_at", "id", "state", "priority"],
                        name="workloads_newest_first",
                        texts=(
                            "job_name",
                            "name",
                            "job_group",
                            "job_kind",
                            "namespace",
                            "local_queue",
                            "cluster_queue",
                            "other_names",
                        ),
                    ),
                    models.Index(
                        fields=[
                            "deleted_at",
                            "cluster",
                            "state",
                            "scheduler",
                            "waiting_since",
                            "shape",
                            "unchanged_since",
                        ],
                        name="workloads_by_deletion",
                    ),
                    models.Index(
                        condition=models.Q(("line_key__gt", "")),
                        fields=[
                            "cluster",
                            "scheduler",
                            "cluster_queue",
                            "line_key",
                            "state",
                            "shape",
                            "id",
                            "priority",
                            "waiting_since",
                        ],
                        name="workloads_in_line",
                    ),
                    models.Index(
                        condition=models.Q(("eviction_count__gt", 0)),
                        fields=["cluster", "state", "scheduler", "eviction_count"],
                        name="workloads_evicted",
                    ),
                ],
            },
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
            outcome=models.TextField(
                choices=[
                    ("scheduled", "Scheduled"),
                    ("running", "Running"),
                    ("unknown", "Unknown"),
                    ("pending", "Pending"),
                    ("succeeded", "Succeeded"),
                    ("unchanged", "Unchanged"),
                    ("skipped", "Skipped"),
                    ("cancelled", "Cancelled"),
                    ("partial", "Partial"),
                    ("failed", "Failed"),
                ],
                db_index=True,
                default="running",
            ),
            message=models.TextField(default=""),
            queue=models.ForeignKey("dashboard.queue", models.PROTECT, null=True, related_name="+"),
            workload=models.ForeignKey(
                "dashboard.workload", models.SET_NULL, null=True, related_name="+"
            ),
            starts_at=models.DateTimeField(null=True),
            until=models.DateTimeField(null=True),
            awaits_undo=models.BooleanField(db_index=True, default=False),
            concerns=models.ForeignKey(
                "dashboard.auditentry", models.SET_NULL, null=True, related_name="sequels"
            ),
            request_id=models.TextField(default=""),
            user=models.ForeignKey(
                settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
            ),
            options={"verbose_name_plural": "audit entries"},
        ),
        _model(
            "Snapshot",
            at=models.DateTimeField(),
            figures=models.TextField(null=True),
            queue=models.ForeignKey(
                "dashboard.queue", models.CASCADE, db_index=False, related_name="snapshots"
            ),
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("queue", "at"), name="one_snapshot_at_a_time")
                ]
            },
        ),
        _model(
            "SupportObject",
            **_CLUSTER_OBJECT,
            record=models.TextField(),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "kind", "name"),
                        name="one_support_object_per_name",
                    )
                ]
            },
        ),
        _model(
            "UnreadableObject",
            **_CLUSTER_OBJECT,
            message=models.TextField(),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "kind", "namespace", "name"),
                        name="one_fault_per_object",
                    )
                ]
            },
        ),
        _model(
            "Flavor",
            **_CLUSTER_OBJECT,
            record=models.TextField(),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "name"), name="one_flavor_per_name"
                    )
                ]
            },
        ),
        _model(
            "Grant",
            role=models.TextField(
                choices=[("admin", "Admin"), ("viewer", "Viewer"), ("member", "Member")]
            ),
            cluster=models.TextField(default=""),
            namespaces=models.TextField(),
            group=models.ForeignKey("auth.group", models.CASCADE, null=True, related_name="grants"),
            user=models.ForeignKey(
                settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="grants"
            ),
            labels=models.TextField(),
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("user__isnull", True), ("group__isnull", True), _connector="XOR"
                        ),
                        name="user_or_group",
                    )
                ]
            },
        ),
        _model(
            "WorkloadObject",
            **_CLUSTER_OBJECT,
            uid=models.TextField(),
            workload_uid=models.TextField(),
            record=models.TextField(),
            digest=models.TextField(),
            is_gone=models.BooleanField(default=False),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "uid"), name="one_part_per_uid"
                    )
                ],
                "indexes": [
                    models.Index(fields=["cluster", "workload_uid"], name="parts_of_workload")
                ],
            },
        ),
        _model(
            "Line",
            **_CLUSTER_OBJECT,
            record=models.TextField(),
            tallies=models.TextField(),
            is_unsettled=models.BooleanField(default=False),
            asks=models.TextField(null=True),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "name"), name="one_line_per_name"
                    )
                ]
            },
        ),
        _model(
            "ActionLease",
            cluster=models.OneToOneField(
                "dashboard.cluster",
                models.CASCADE,
                primary_key=True,
                related_name="+",
                serialize=False,
            ),
            lease_holder=models.TextField(default=""),
            lease_ends_at=models.DateTimeField(null=True),
        ),
        _model(
            "Step",
            entry=models.ForeignKey("dashboard.auditentry", models.CASCADE, related_name="steps"),
            position=models.IntegerField(),
            queue=models.ForeignKey("dashboard.queue", models.PROTECT, null=True, related_name="+"),
            workload=models.ForeignKey(
                "dashboard.workload", models.SET_NULL, null=True, related_name="+"
            ),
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
            outcome=models.TextField(
                choices=[
                    ("scheduled", "Scheduled"),
                    ("running", "Running"),
                    ("unknown", "Unknown"),
                    ("pending", "Pending"),
                    ("succeeded", "Succeeded"),
                    ("unchanged", "Unchanged"),
                    ("skipped", "Skipped"),
                    ("cancelled", "Cancelled"),
                    ("partial", "Partial"),
                    ("failed", "Failed"),
                ],
                default="scheduled",
            ),
            changed_at=models.DateTimeField(default=timezone.now),
            is_watched=models.BooleanField(db_index=True, default=False),
            undo=models.TextField(null=True),
            left=models.TextField(default=""),
            version=models.BigIntegerField(default=0),
            stands=models.BooleanField(db_index=True, default=False),
        ),
        _model(
            "Finding",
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
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "scheduler", "digest"), name="one_finding_per_digest"
                    )
                ]
            },
        ),
        _model(
            "ChartDay",
            subject=models.TextField(),
            day=models.BigIntegerField(),
            hours=models.BinaryField(),
            cluster=models.ForeignKey(
                "dashboard.cluster", models.CASCADE, db_index=False, related_name="+"
            ),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "subject", "day"), name="one_chart_day"
                    )
                ],
                "indexes": [models.Index(fields=["cluster", "day"], name="chart_days_by_age")],
            },
        ),
        _model(
            "Place",
            scheduler=models.TextField(),
            site=models.TextField(),
            digest=models.TextField(),
            cluster=models.ForeignKey(
                "dashboard.cluster", models.CASCADE, db_index=False, related_name="+"
            ),
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "digest"), name="one_place")
                ]
            },
        ),
        _model(
            "Ending",
            at=models.BigIntegerField(),
            is_eviction=models.BooleanField(),
            reason=models.TextField(),
            lost=models.TextField(null=True),
            place=models.ForeignKey(
                "dashboard.place", models.CASCADE, db_index=False, related_name="+"
            ),
            options={
                "indexes": [
                    models.Index(
                        fields=["place", "is_eviction", "at", "reason"], name="endings_of_place"
                    )
                ]
            },
        ),
        _model(
            "LineRevision",
            **_CLUSTER_OBJECT,
            **_SPAN,
            record=models.TextField(),
            tallies=models.TextField(),
            options={
                "indexes": [
                    models.Index(fields=["cell", "name", "until", "since"], name="lines_by_time")
                ]
            },
        ),
        _model(
            "ObjectRevision",
            **_CLUSTER_OBJECT,
            **_SPAN,
            record=models.TextField(),
            options={
                "indexes": [
                    models.Index(
                        fields=["cell", "kind", "name", "until", "since"], name="objects_by_time"
                    )
                ]
            },
        ),
        _model(
            "QueueChange",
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
            options={"indexes": [models.Index(fields=["cluster", "at"], name="changes_by_time")]},
        ),
        _model(
            "QueueRevision",
            **_CLUSTER_OBJECT,
            **_SPAN,
            row_id=models.BigIntegerField(db_index=True),
            level=models.TextField(),
            parent=models.TextField(),
            stop_policy=models.TextField(),
            record=models.TextField(),
            options={
                "indexes": [models.Index(fields=["cell", "until", "since"], name="queues_by_time")]
            },
        ),
        _model(
            "Retention",
            cluster=models.OneToOneField(
                "dashboard.cluster",
                models.CASCADE,
                primary_key=True,
                related_name="+",
                serialize=False,
            ),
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
            day=models.BigIntegerField(),
            totals=models.TextField(),
            quarters=models.BinaryField(),
            place=models.ForeignKey(
                "dashboard.place", models.CASCADE, db_index=False, related_name="+"
            ),
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("place", "day"), name="one_usage_day")
                ]
            },
        ),
        _model(
            "Wait",
            **_SPAN,
            has_started=models.BooleanField(),
            priority=models.IntegerField(null=True),
            has_gpus=models.BooleanField(),
            size=models.IntegerField(),
            place=models.ForeignKey(
                "dashboard.place", models.CASCADE, db_index=False, related_name="+"
            ),
            options={
                "indexes": [
                    models.Index(
                        fields=[
                            "place",
                            "until",
                            "since",
                            "has_started",
                            "priority",
                            "has_gpus",
                            "size",
                        ],
                        name="waits_of_place",
                    ),
                    models.Index(fields=["cell", "until", "since"], name="waits_by_time"),
                ]
            },
        ),
        _model(
            "WorkloadRevision",
            **_CLUSTER_OBJECT,
            **_WORKLOAD_FACTS,
            **_SPAN,
            row_id=models.BigIntegerField(),
            options={
                "indexes": [
                    models.Index(fields=["cell", "until", "since"], name="workloads_by_time")
                ]
            },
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
            user=models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens"),
        ),
        _model(
            "Identity",
            issuer=models.TextField(),
            subject=models.TextField(),
            user=models.OneToOneField(
                settings.AUTH_USER_MODEL, models.CASCADE, related_name="identity"
            ),
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("issuer", "subject"), name="one_user_per_subject"
                    )
                ]
            },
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
