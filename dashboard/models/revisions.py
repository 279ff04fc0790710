"""Defines the tables that keep what the rows of the other tables have been, for `?at=`."""

from typing import Any

from django.db import models
from msgspec import Struct
from msgspec.structs import replace

from dashboard.domain.pending_queues import CauseTally, PendingQueueRecord
from dashboard.domain.queues import QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.stalls import lasting
from dashboard.models.clusters import Cluster, ClusterObject, KindState
from dashboard.models.fields import JsonTextField, record_field
from dashboard.models.spans import TimeSpanModel
from dashboard.models.workloads import WorkloadFacts

CLUSTER = ""  # The kind, and the scheduler, of a cluster's own revisions.


class ClusterFacts(Struct, frozen=True):
    """Has the columns of a cluster that a past moment needs."""

    schedulers: list[str]
    setups: dict[str, Setup]
    kinds: dict[str, KindState]

    @classmethod
    def of(cls, cluster: Cluster) -> "ClusterFacts":
        blank = {"cursor": None, "parser_version": ""}  # These change, but no page shows them.
        kinds = {name: replace(state, **blank) for name, state in cluster.kinds.items()}
        # A brief stall can come and go with each admission, which would flood history.
        setups = {
            name: replace(setup, stalls=lasting(setup.stalls))
            for name, setup in cluster.setups.items()
        }
        return cls(list(cluster.schedulers), setups, kinds)


def _by_time(name: str, *first: str) -> tuple[Any, ...]:
    return (models.Index(fields=("cell", *first, "until", "since"), name=name),)


class WorkloadRevision(WorkloadFacts, TimeSpanModel):
    """Copies a workload's row as it was before a change. The row itself is the last revision."""

    row_id = models.BigIntegerField()

    class Meta:
        indexes = _by_time("workloads_by_time")


class QueueRevision(ClusterObject, TimeSpanModel):
    """Keeps a queue's record, without the counts in its status. Its stats are in its snapshots."""

    row_id = models.BigIntegerField(db_index=True)
    level = models.TextField()
    parent = models.TextField()
    stop_policy = models.TextField()
    reports_fair_sharing = models.BooleanField(null=True)
    flavors = models.TextField(default="")  # The `name_list` of those that its spec lists.
    record = record_field(QueueRecord)

    class Meta:
        indexes = _by_time("queues_by_time")


class PendingQueueRevision(ClusterObject, TimeSpanModel):
    record = record_field(PendingQueueRecord)
    tallies = record_field(list[CauseTally])
    needs_attention = models.BooleanField(default=False)

    class Meta:
        indexes = _by_time("lines_by_time", "name")


class ObjectRevision(ClusterObject, TimeSpanModel):
    """Keeps the record of a flavor or a support object, or a cluster's `ClusterFacts`."""

    record = JsonTextField()

    class Meta:
        indexes = (
            *_by_time("objects_by_time", "kind", "name"),
            models.Index(
                fields=("cluster", "since"),
                condition=models.Q(kind="Namespace"),
                name="namespaces_ever",
            ),
        )


WORKLOAD_COLUMNS = ", ".join(f'"{field.get_attname()}"' for field in WorkloadFacts._meta.fields)
