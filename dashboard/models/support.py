from django.db import models

from dashboard.domain.records import FlavorRecord, SupportRecord
from dashboard.models.clusters import Cluster, ClusterObject, unique_in_scheduler
from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel
from dashboard.models.queues import Queue


class Flavor(ClusterObject):
    record = record_field(FlavorRecord)

    # Not stored: see `queries.queues.flavors`.
    used_by: list[Queue]
    if_deleted: str

    class Meta:
        constraints = (unique_in_scheduler("one_flavor_per_name", "name"),)


class SupportObject(ClusterObject):
    record = record_field(SupportRecord)

    class Meta:
        constraints = (unique_in_scheduler("one_support_object_per_name", "kind", "name"),)


class DeletedNamespace(TimeAwareModel):
    """What was stored under its name until then does not belong to a new namespace of that name."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    name = models.TextField()
    uid = models.TextField(default="")  # Empty if it is not known.
    deleted_at = models.DateTimeField()  # The poll that found it gone.
    replaced_at = models.DateTimeField(null=True)  # When the next one was made, by the cluster.

    class Meta:
        indexes = (models.Index(fields=("cluster", "name"), name="deleted_namespaces"),)

    def __str__(self) -> str:
        return self.name


class UnreadableObject(ClusterObject):
    """What was stored of it earlier stays as it was."""

    message = models.TextField()

    class Meta:
        constraints = (unique_in_scheduler("one_fault_per_object", "kind", "namespace", "name"),)
