import re
from datetime import datetime

from django.db import models

from dashboard.domain.queues import Holding
from dashboard.domain.workloads import HOLDING_STATES, Claim, Progress, WorkloadState
from dashboard.models.clusters import ClusterObject
from dashboard.models.fields import as_stored, record_field


class Workload(ClusterObject):
    """The row outlives its object."""

    uid = models.TextField()
    job_kind = models.TextField()
    job_name = models.TextField()
    local_queue = models.TextField()
    # Where it has or had quota; while it waits, where its local queue leads; else empty.
    cluster_queue = models.TextField()
    state = models.TextField()
    priority = models.IntegerField()
    priority_class = models.TextField()
    created_at = models.DateTimeField(null=True)
    reserved_at = models.DateTimeField(null=True)
    admitted_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)
    claim = record_field(Claim)
    progress = record_field(Progress)
    digest = models.TextField()  # Of its record less the message, which can flap without end.
    changed_at = models.DateTimeField()  # The poll that wrote this row, and so the message's age.

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("cluster", "uid"), name="one_workload_per_uid"),
        )
        indexes = (
            models.Index(
                fields=("cluster", "cluster_queue", "state"), name="workloads_of_cluster_queue"
            ),
            models.Index(
                fields=("cluster", "namespace", "local_queue", "state"),
                name="workloads_of_local_queue",
            ),
            models.Index(fields=("created_at",), name="workloads_by_age"),
        )

    @staticmethod
    def holds_quota_on(flavor: str) -> models.Q:
        # A stored claim ends with what it holds, each as [flavor, resource, amount].
        pattern = rf'"held":\[.*\[{re.escape(as_stored(flavor))},'
        return models.Q(state__in=HOLDING_STATES, claim__regex=pattern)

    @property
    def held(self) -> tuple[Holding, ...]:
        return self.claim.held if self.state in HOLDING_STATES else ()

    @property
    def flavors(self) -> list[str]:
        return sorted({each.flavor for each in self.held if each.flavor})

    @property
    def detail(self) -> str:
        """Of a deleted workload, the last one seen no longer holds."""
        return "" if self.state == WorkloadState.DELETED else self.progress.detail

    @property
    def detail_words(self) -> str:
        return self.rules.detail_words.get(self.detail, "")

    @property
    def evictions(self) -> dict[str, int]:
        words = self.rules.eviction_words
        return {
            words.get(reason, reason): count for reason, count in self.progress.evictions.items()
        }

    @property
    def since(self) -> datetime | None:
        """When it came to its state; for one that waits, when it was submitted."""
        return (
            self.finished_at
            or self.deleted_at
            or self.admitted_at
            or self.reserved_at
            or self.created_at
        )
