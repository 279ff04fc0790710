from django.db import models
from django.utils import timezone

from dashboard.models.queues import Queue


class Outcome(models.TextChoices):
    UNKNOWN = "unknown"  # Until the answer is in, and for good if none comes.
    PENDING = "pending"  # The cluster took the request, and has not yet acted on it.
    SUCCEEDED = "succeeded"
    UNCHANGED = "unchanged"
    FAILED = "failed"


class AuditEntry(models.Model):
    """One attempt to change a cluster. It is written before the first request that could."""

    queue = models.ForeignKey(Queue, models.PROTECT, related_name="audit")
    who = models.TextField()  # A name, so that the entry outlives the user.
    when = models.DateTimeField(default=timezone.now)
    what = models.TextField()
    why = models.TextField()
    identity = models.TextField(default="")  # Who the cluster took us for.
    setting = models.TextField()
    before = models.TextField()
    after = models.TextField()
    outcome = models.TextField(choices=Outcome, default=Outcome.UNKNOWN)
    message = models.TextField(default="")

    class Meta:
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.who}: {self.what} {self.queue}"
