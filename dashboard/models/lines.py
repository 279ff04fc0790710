from django.db import models

from dashboard.domain.lines import CauseTally, PendingQueueRecord, RequestRange
from dashboard.models.clusters import ClusterObject, unique_in_scheduler
from dashboard.models.fields import as_stored, record_field


class PendingQueue(ClusterObject):
    """The causes of all that waits for the cluster queue of this name, which need not exist.

    They are one row, so that a poll writes no more when thousands of them change."""

    record = record_field(PendingQueueRecord)
    tallies = record_field(list[CauseTally])
    is_unsettled = models.BooleanField(default=False)  # The next poll must look again.
    asks = record_field(tuple[RequestRange, ...], null=True)  # None if an earlier release wrote it.

    class Meta:
        constraints = (unique_in_scheduler("one_line_per_name", "name"),)

    @staticmethod
    def may_have_blocked_or(cause: str) -> models.Q:
        # A stored tally is [namespace, local queue, cause, is blocked, size].
        return models.Q(tallies__contains=",true,") | models.Q(tallies__contains=as_stored(cause))
