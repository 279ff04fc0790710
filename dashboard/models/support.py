"""Defines the tables of flavors, of other objects that queues refer to, and of unreadable ones."""

from django.db import models

from dashboard.domain.records import FlavorRecord, SupportRecord
from dashboard.models.clusters import Cluster, ClusterObject, unique_in_scheduler
from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel
from dashboard.models.queues import Queue


class Flavor(ClusterObject):
    record = record_field(FlavorRecord)

    # These are not stored. `queries.queues.quotas` sets them.
    used_by: list[Queue]
    if_deleted: str

    class Meta:
        constraints = (unique_in_scheduler("one_flavor_per_name", "name"),)


class SupportObject(ClusterObject):
    """Holds a namespace, a priority class, an admission check or the like."""

    record = record_field(SupportRecord)

    class Meta:
        constraints = (unique_in_scheduler("one_support_object_per_name", "kind", "name"),)


class DeletedNamespace(TimeAwareModel):
    """Records a namespace's end. What it held does not belong to a new one of the same name."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    name = models.TextField()
    uid = models.TextField(default="")  # Empty if it is not known.
    deleted_at = models.DateTimeField()  # The poll that found it gone.
    replaced_at = models.DateTimeField(null=True)  # When the next one was made, by the cluster.

    class Meta:
        indexes = (models.Index(fields=("cluster", "name"), name="deleted_namespaces"),)


class UnreadableObject(ClusterObject):
    """Records why an object cannot be parsed. What was stored of it earlier stays as it was."""

    message = models.TextField()

    class Meta:
        constraints = (unique_in_scheduler("one_fault_per_object", "kind", "namespace", "name"),)
