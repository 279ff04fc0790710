"""Defines the table of what the rules have found wrong in a cluster's configuration."""

from django.db import models

from dashboard.models.clusters import ClusterObject, unique_in_scheduler
from dashboard.models.queues import Queue
from dashboard.models.support import Flavor
from dashboard.models.workloads import Workload
from dashboard.schedulers.readers import RULES


class FindingStatus(models.TextChoices):
    OPEN = "open"
    SILENCED = "silenced"
    RESOLVED = "resolved"


class Finding(ClusterObject):
    """Records a finding about the object of this kind and name. If it recurs, the row reopens."""

    digest = models.TextField()  # Of its rule, object and topic.
    rule = models.TextField()
    severity = models.TextField()
    field = models.TextField()
    message = models.TextField()
    aside = models.TextField()  # More of the message, for those who see the whole cluster.
    fix = models.TextField()
    queue = models.TextField()  # Where the workloads are that it rests on, if any.
    suspected_at = models.DateTimeField(null=True)  # One poll has seen it; the next must agree.
    first_seen_at = models.DateTimeField(null=True)  # Until then, it does not count.
    reopened_at = models.DateTimeField(null=True)
    resolved_at = models.DateTimeField(null=True)
    silenced_at = models.DateTimeField(null=True)
    silenced_by = models.TextField(default="")
    silence_reason = models.TextField(default="")

    target: Queue | Flavor | Workload | None = None  # Not stored: see `queries.findings`.

    class Meta:
        constraints = (unique_in_scheduler("one_finding_per_digest", "digest"),)

    @staticmethod
    def has_status(status: str) -> models.Q:
        if status == FindingStatus.RESOLVED:
            return models.Q(resolved_at__isnull=False)
        return models.Q(resolved_at=None, silenced_at__isnull=status == FindingStatus.OPEN)

    @property
    def status(self) -> FindingStatus:
        if self.resolved_at:
            return FindingStatus.RESOLVED
        return FindingStatus.SILENCED if self.silenced_at else FindingStatus.OPEN

    @property
    def full_message(self) -> str:
        return f"{self.message} {self.aside}".rstrip()

    @property
    def title(self) -> str:
        return RULES[self.rule].title if self.rule in RULES else self.rule


UNSILENCED: dict[str, object] = {"silenced_at": None, "silenced_by": "", "silence_reason": ""}
