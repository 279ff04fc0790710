"""The lists of clusters, queues, workloads and flavors, and each row's own URL."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet

from api import serializers
from api.base import RowsInTime
from api.waiting import WorkloadDetailSerializer
from dashboard.domain.queues import Level
from dashboard.models import Cluster, Flavor, Queue, Workload
from dashboard.queries import filters
from dashboard.queries.queues.clusters import fullest, summaries, total_counts
from dashboard.queries.queues.first_workloads import whole_workloads
from dashboard.queries.queues.flavors import attach_users
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.temporary import temporary_changes, unknown_in_the_past
from dashboard.queries.workloads.explanations import explain
from dashboard.queries.workloads.lines import attach_lines
from dashboard.queries.workloads.messages import message_of
from dashboard.queries.workloads.timelines import timeline


class Clusters(RowsInTime):
    """Each cluster, with the age and health of its data."""

    queryset = Cluster.objects.none()
    serializer_class = serializers.ClusterSerializer
    filterset_class = filters.ClusterFilters

    def visible(self) -> QuerySet[Cluster]:
        return self.access.clusters().order_by("name")

    def complete(self, rows: Sequence[Any]) -> None:
        for row, parts in zip(rows, summaries(self.access, rows).values(), strict=True):
            row.counts = total_counts(parts)
            row.tightest = fullest(each.tightest for each in parts)


class Queues(RowsInTime):
    queryset = Queue.objects.none()
    level = Level.CLUSTER_QUEUE

    def visible(self) -> QuerySet[Queue]:
        return (
            self.access.queues()
            .filter(level=self.level)
            .order_by("cluster", "scheduler", "namespace", "name")
        )

    def complete(self, rows: Sequence[Any]) -> None:
        attach_quotas(rows)
        temporary, unknown = temporary_changes(self.access, rows), unknown_in_the_past(rows)
        for row in rows:
            row.temporary = None if row.pk in unknown else temporary.of(row)


class Cohorts(Queues):
    """Cohorts, with the figures of their whole subtree."""

    level = Level.COHORT
    serializer_class = serializers.CohortSerializer
    filterset_class = filters.CohortFilters


class ClusterQueues(Queues):
    """Cluster queues, with counts and quotas."""

    level = Level.CLUSTER_QUEUE
    serializer_class = serializers.ClusterQueueSerializer
    filterset_class = filters.ClusterQueueFilters


class LocalQueues(Queues):
    """Local queues. Available and maximum are their cluster queue's."""

    level = Level.LOCAL_QUEUE
    serializer_class = serializers.LocalQueueSerializer
    filterset_class = filters.LocalQueueFilters


class Workloads(RowsInTime):
    """Workloads in the order first seen, finished and deleted ones included."""

    queryset = Workload.objects.none()
    filterset_class = filters.WorkloadFilters

    def visible(self) -> QuerySet[Workload]:
        return self.access.workloads().order_by("pk")

    def paginate_queryset(self, queryset: Any) -> Any:
        found = super().paginate_queryset(queryset.only("cluster"))
        return whole_workloads(self.access, [each.pk for each in found or ()])

    def get_serializer_class(self) -> type[serializers.Serializer]:
        is_one = self.action == "retrieve"
        return WorkloadDetailSerializer if is_one else serializers.WorkloadSerializer

    def complete(self, rows: Sequence[Any]) -> None:
        if self.action != "retrieve":
            return attach_lines(rows, locally=True)
        for row in rows:
            row.explanation, row.stages = explain(self.access, row), timeline(self.access, row)
            row.message = message_of(self.access, row)
        return None


class Flavors(RowsInTime):
    """Resource flavors, and who uses them."""

    queryset = Flavor.objects.none()
    serializer_class = serializers.FlavorSerializer
    filterset_class = filters.FlavorFilters

    def visible(self) -> QuerySet[Flavor]:
        return self.access.flavors().order_by("cluster", "scheduler", "name")

    def complete(self, rows: Sequence[Flavor]) -> None:
        attach_users(self.access, rows)
