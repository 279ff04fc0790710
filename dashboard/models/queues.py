"""Defines the tables of queues: their state, snapshots, pending causes and intents."""

from django.db import models

from dashboard.domain import pending_queues
from dashboard.domain.capacity import NodeLimit
from dashboard.domain.dispatch import WorkerStatus
from dashboard.domain.intents import IntendedSetting, QueueSettings
from dashboard.domain.pending_queues import CauseTally, PendingQueueRecord, RequestRange
from dashboard.domain.queues import FlavorResource, QueueKey, QueueRecord, QueueState
from dashboard.domain.stats import QueueStats, QuotaRow
from dashboard.models.clusters import ClusterObject, unique_in_scheduler
from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel

# With these in an index, the hierarchy can be read without the wide rows.
_HIERARCHY_COLUMNS = (
    *("cluster", "scheduler", "deleted_at", "level", "parent"),
    *("lends_all", "state", "namespace", "name"),
)


def is_worrying(tally: CauseTally) -> bool:
    """Tell whether these workloads wait for something that time alone will not mend."""
    return tally.is_blocked or tally.cause == pending_queues.NOT_RETRIED


def reports_fair_sharing(queue: QueueRecord) -> bool | None:
    """Tell whether the queue's status shows fair sharing. Return None if it has no status."""
    if queue.reported.shares_fairly:
        return True
    return None if queue.reported.active is None else False


class PendingQueue(ClusterObject):
    """Holds why workloads wait for the cluster queue of this name, which need not exist.

    All their causes are one row, so that a poll writes no more when thousands of them change."""

    record = record_field(PendingQueueRecord)
    tallies = record_field(list[CauseTally])
    needs_attention = models.BooleanField(default=False)  # One of the tallies `is_worrying`.
    has_unconfirmed = models.BooleanField(default=False)  # The next poll must confirm a cause.
    request_ranges = record_field(tuple[RequestRange, ...])  # See the scheduler's `Invalidation`.

    class Meta:
        constraints = (unique_in_scheduler("one_line_per_name", "name"),)


class Queue(ClusterObject):
    """Holds a cohort, cluster queue or local queue. The row outlives its object, for history."""

    level = models.TextField()
    record = record_field(QueueRecord)
    stats = record_field(QueueStats, default=QueueStats)
    deleted_at = models.DateTimeField(null=True)

    # These are copied from the two records, for filtering and sorting.
    parent = models.TextField(default="")
    stop_policy = models.TextField(default="")
    state = models.TextField(default=QueueState.UNKNOWN.value)
    pending = models.IntegerField(null=True)
    reserved = models.IntegerField(null=True)
    admitted = models.IntegerField(null=True)
    lends_all = models.BooleanField(default=False)  # See `QueueStats`. False is always safe.
    reports_fair_sharing = models.BooleanField(null=True)

    # These are not stored. `queries.queues.quotas` sets them.
    quotas: list[QuotaRow]
    quota_notes: list[str]
    node_limits: dict[FlavorResource, NodeLimit]  # `queries.capacity` sets this one.

    class Meta:
        constraints = (unique_in_scheduler("one_queue_per_name", "level", "namespace", "name"),)
        indexes = (models.Index(fields=_HIERARCHY_COLUMNS, name="queues_by_parent"),)

    @property
    def is_named_by_jobs(self) -> bool:
        """Tell whether jobs name this queue themselves, with no other queue in between."""
        return self.level in self.adapter.named_levels

    @property
    def dispatches(self) -> bool:
        """Tell whether an admission check dispatches its workloads to worker clusters."""
        policy = self.record.admission
        return bool(policy and self.installation.setup.dispatch.dispatches(policy.checks))

    @property
    def workers(self) -> list[WorkerStatus]:
        dispatch, policy = self.installation.setup.dispatch, self.record.admission
        return dispatch.statuses(dispatch.workers_behind(policy.checks if policy else ()))

    @property
    def key(self) -> QueueKey:
        return QueueKey(self.level, self.name, self.namespace)

    @property
    def noun(self) -> str:
        return self.adapter.words.levels[self.level]


class QueueSnapshot(TimeAwareModel):
    """Holds a queue's stats from this time until its next snapshot."""

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="snapshots", db_index=False)
    at = models.DateTimeField()
    stats = record_field(QueueStats, null=True)  # None: the queue was deleted.

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("queue", "at"), name="one_snapshot_at_a_time"),
        )


class QueueIntents(TimeAwareModel):
    """Has the holds, timed values and loans of one queue. They change as a step takes effect."""

    queue = models.OneToOneField(Queue, models.CASCADE, primary_key=True, related_name="+")
    uid = models.TextField()  # They do not pass to another object of the same name.
    version = models.BigIntegerField(default=0)  # Its resourceVersion when they last changed.
    settings = record_field(list[IntendedSetting], default=list)

    class Meta:
        verbose_name_plural = "queue intents"

    @property
    def by_key(self) -> QueueSettings:
        return {setting.key: setting for setting in self.settings}
