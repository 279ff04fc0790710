"""Serves the lists of clusters, queues, workloads and flavors, and each row's own URL."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, FloatField, IntegerField

from api import serializers
from api.base import Serializer, TimeTravelViewSet, refuse_unknown
from api.explanations import WorkloadDetailSerializer
from api.fields import Amount, OptionalText, count
from api.serializers import QueueLinkSerializer
from dashboard.domain.queues import Level
from dashboard.models import Cluster, Flavor, Queue, Workload
from dashboard.queries import filters
from dashboard.queries.consistency import read_transaction
from dashboard.queries.queues.first_workloads import load_workloads
from dashboard.queries.queues.overview import most_allocated, summarise_clusters, total_counts
from dashboard.queries.queues.quotas import attach_quotas, attach_users, fair_shares_in
from dashboard.queries.temporary import acted_on_by_then, temporary_changes
from dashboard.queries.workloads.explanations import explain, scheduler_message, timeline
from dashboard.queries.workloads.pending_queues import attach_causes_and_positions


class ClustersViewSet(TimeTravelViewSet):
    """Lists the clusters, each with the age and health of its data."""

    queryset = Cluster.objects.none()
    serializer_class = serializers.ClusterSerializer
    filterset_class = filters.ClusterFilters

    def visible_rows(self) -> QuerySet[Cluster]:
        return self.access.clusters().order_by("name")

    def complete(self, rows: Sequence[Any]) -> None:
        by_cluster = summarise_clusters(self.access, rows)
        for row, summaries in zip(rows, by_cluster.values(), strict=True):
            row.counts = total_counts(summaries)
            row.tightest = most_allocated(summary.tightest for summary in summaries)


class QueuesViewSet(TimeTravelViewSet):
    queryset = Queue.objects.none()
    level = Level.CLUSTER_QUEUE

    def visible_rows(self) -> QuerySet[Queue]:
        queues = self.access.queues().filter(level=self.level)
        return queues.order_by("cluster", "scheduler", "namespace", "name")

    def complete(self, rows: Sequence[Any]) -> None:
        attach_quotas(rows)
        temporary, unknown = temporary_changes(self.access, rows), acted_on_by_then(rows)
        for row in rows:
            row.temporary = None if row.pk in unknown else temporary.of(row)


class CohortsViewSet(QueuesViewSet):
    """Lists cohorts, with the totals of their whole subtree."""

    level = Level.COHORT
    serializer_class = serializers.CohortSerializer
    filterset_class = filters.CohortFilters


class ClusterQueuesViewSet(QueuesViewSet):
    """Lists cluster queues, with counts and quotas."""

    level = Level.CLUSTER_QUEUE
    serializer_class = serializers.ClusterQueueSerializer
    filterset_class = filters.ClusterQueueFilters


class LocalQueuesViewSet(QueuesViewSet):
    """Lists local queues. Available and maximum are their cluster queue's."""

    level = Level.LOCAL_QUEUE
    serializer_class = serializers.LocalQueueSerializer
    filterset_class = filters.LocalQueueFilters


class WorkloadsViewSet(TimeTravelViewSet):
    """Lists workloads in the order first seen, finished and deleted ones included."""

    queryset = Workload.objects.none()
    filterset_class = filters.WorkloadFilters

    def visible_rows(self) -> QuerySet[Workload]:
        return self.access.workloads().order_by("pk")

    def paginate_queryset(self, queryset: Any) -> Any:
        """Sort and page narrow rows, and only then load the page's workloads in full."""
        page = super().paginate_queryset(queryset.only("cluster"))
        return load_workloads(self.access, [row.pk for row in page or ()])

    def get_serializer_class(self) -> type[Serializer]:
        is_detail = self.action == "retrieve"
        return WorkloadDetailSerializer if is_detail else serializers.WorkloadSerializer

    def complete(self, rows: Sequence[Any]) -> None:
        if self.action == "retrieve":
            for row in rows:
                row.explanation, row.stages = explain(self.access, row), timeline(self.access, row)
                row.message = scheduler_message(self.access, row)
        else:
            attach_causes_and_positions(rows, local_too=True)


class FlavorsViewSet(TimeTravelViewSet):
    """Lists resource flavors, and who uses them."""

    queryset = Flavor.objects.none()
    serializer_class = serializers.FlavorSerializer
    filterset_class = filters.FlavorFilters

    def visible_rows(self) -> QuerySet[Flavor]:
        return self.access.flavors().order_by("cluster", "scheduler", "name")

    def complete(self, rows: Sequence[Flavor]) -> None:
        attach_users(self.access, rows)


class MemberShareSerializer(QueueLinkSerializer):
    weight = FloatField(source="share.weight")
    share = count(source="finite_share", help_text="Kueue's weightedShare.")
    share_is_infinite = BooleanField(help_text="It borrows with a weight of 0.")
    resource = OptionalText(source="share.resource", help_text="Of which it borrows most.")
    borrowed_part = Amount(source="share.part", help_text="Of all that the cohort could give.")
    gains_next = BooleanField(source="share.gains_next")
    loses_next = BooleanField(source="share.loses_next")


class SharesSerializer(Serializer):
    fair_sharing = BooleanField(source="is_on", allow_null=True)
    members = MemberShareSerializer(many=True, help_text="From the lowest share.")
    hidden = IntegerField(help_text="Members that you may not see.")


class SharesViewSet(CohortsViewSet):
    """Gives each member's weight and share in a Kueue cohort, and who gains and loses next."""

    @extend_schema(responses=SharesSerializer)
    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        cohort = self.get_object()
        refuse_unknown(request)
        if not (shares := fair_shares_in(self.access, cohort)):
            raise NotFound(f"{cohort.adapter.title} has no fair sharing of this kind.")
        return Response(SharesSerializer(shares, context=self.get_serializer_context()).data)
