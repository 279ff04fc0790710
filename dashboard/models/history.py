"""The tables that outlive the details: changes, waits, endings, and folded days."""

from django.db import models

from dashboard.domain.history.usage import Site
from dashboard.domain.queues import Allocation
from dashboard.models.audit import AuditEntry
from dashboard.models.clusters import Cluster, ClusterObject
from dashboard.models.fields import as_stored, record_field
from dashboard.models.queues import Queue
from dashboard.models.spans import Spanned


class Retention(models.Model):
    """How far a cluster's history reaches. A poll never writes this row."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    # In seconds. Folding runs ahead of forgetting, so recent hours exist in both forms.
    folded_until = models.BigIntegerField(default=0)
    detail_from = models.BigIntegerField(default=0)
    hours_from = models.BigIntegerField(default=0)
    work_from = models.BigIntegerField(default=0)  # Before it, a release kept snapshots alone.
    is_swept = models.BooleanField(default=True)  # Nothing is left from before those times.
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return str(self.cluster)

    @classmethod
    def of(cls, cluster: Cluster) -> "Retention":
        return cls.objects.filter(cluster=cluster).first() or cls(cluster=cluster)


class QueueChange(ClusterObject):
    queue = models.ForeignKey(Queue, models.CASCADE, related_name="+")
    at = models.DateTimeField()  # The poll that found it.
    not_before = models.DateTimeField()  # The good poll before that.
    topic = models.TextField()
    field = models.TextField()
    before = models.TextField()
    after = models.TextField()
    manager = models.TextField(default="")
    is_private = models.BooleanField(default=False)  # It may name other teams.

    action: AuditEntry | None = None  # Not stored: see `queries.history.changes`.

    class Meta:
        indexes = (models.Index(fields=("cluster", "at"), name="changes_by_time"),)


class UsageDimension(models.Model):
    """A `Site` of one scheduler."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    scheduler = models.TextField()
    site = record_field(Site)
    digest = models.TextField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=("cluster", "digest"), name="one_place"),)

    def __str__(self) -> str:
        return "/".join(self.site[:4])

    @staticmethod
    def mentions(name: str) -> models.Q:
        return models.Q(site__contains=as_stored(name))


class Wait(Spanned):
    """One that has ended."""

    place = models.ForeignKey(UsageDimension, models.CASCADE, related_name="+", db_index=False)
    has_started = models.BooleanField()
    priority = models.IntegerField(null=True)
    has_gpus = models.BooleanField()
    size = models.IntegerField()  # With `has_gpus`, a `Size`.

    class Meta:
        indexes = (
            # With every column, a report reads no row.
            models.Index(
                fields=("place", "until", "since", "has_started", "priority", "has_gpus", "size"),
                name="waits_of_place",
            ),
            models.Index(fields=("cell", "until", "since"), name="waits_by_time"),
        )

    def __str__(self) -> str:
        return f"{self.since} to {self.until}"


class Ending(models.Model):
    """Of a workload, or by an eviction of one of its runs."""

    place = models.ForeignKey(UsageDimension, models.CASCADE, related_name="+", db_index=False)
    at = models.BigIntegerField()  # In microseconds.
    is_eviction = models.BooleanField()
    reason = models.TextField()
    lost = record_field(tuple[Allocation, ...], null=True)  # What the run had held, times seconds.

    class Meta:
        indexes = (
            models.Index(fields=("place", "is_eviction", "at", "reason"), name="endings_of_place"),
        )

    def __str__(self) -> str:
        return self.reason

    @staticmethod
    def are_evictions(*wanted: bool) -> models.Q:
        # SQLite takes no index for a bare boolean column.
        return models.Q(is_eviction__in=wanted)


class ChartDay(models.Model):
    """The hourly mean and peak of each series of a queue or flavor, on one UTC day."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    subject = models.TextField()
    day = models.BigIntegerField()  # Its first second.
    hours = models.BinaryField()  # See `days.py`.

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("cluster", "subject", "day"), name="one_chart_day"),
        )
        indexes = (models.Index(fields=("cluster", "day"), name="chart_days_by_age"),)

    def __str__(self) -> str:
        return f"{self.subject} on {self.day}"


class UsageDay(models.Model):
    """The `Sums` of each flavor and resource at one place, on one UTC day."""

    place = models.ForeignKey(UsageDimension, models.CASCADE, related_name="+", db_index=False)
    day = models.BigIntegerField()
    totals = record_field(list[tuple[str | None, str, list[int]]])
    quarters = models.BinaryField()  # See `days.py`.

    class Meta:
        constraints = (models.UniqueConstraint(fields=("place", "day"), name="one_usage_day"),)

    def __str__(self) -> str:
        return f"{self.place} on {self.day}"
