"""Serves the lists of clusters, queues, flavors and findings, and each row's own URL."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import fields
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, ChoiceField, IntegerField

from api import base, serializers
from api.base import Serializer, StrictSerializer, refuse_unknown
from api.fields import Amount, OptionalText, count, optional_input, optional_url, time
from dashboard.actions import silencing
from dashboard.actions.catalog.base import MAX_REASON_LENGTH
from dashboard.actions.errors import ActionError
from dashboard.domain.findings import Severity
from dashboard.domain.queues import Level
from dashboard.models import Cluster, Finding, Flavor, Queue
from dashboard.models.findings import FindingStatus
from dashboard.queries import filters, findings
from dashboard.queries.audit import acted_on_by_then, temporary_changes
from dashboard.queries.capacity import attach_node_limits
from dashboard.queries.consistency import read_transaction
from dashboard.queries.filters import FindingFilters
from dashboard.queries.queues.overview import most_allocated, summarise_clusters, total_counts
from dashboard.queries.queues.quotas import attach_quotas, attach_users, fair_shares_in
from dashboard.queries.stalls import visible_stalls


class ClustersViewSet(base.TimeTravelViewSet):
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
            row.stalls = visible_stalls(self.access, row)
            row.tightest = most_allocated(summary.tightest for summary in summaries)


class QueuesViewSet(base.TimeTravelViewSet):
    queryset = Queue.objects.none()
    level = Level.CLUSTER_QUEUE

    def visible_rows(self) -> QuerySet[Queue]:
        queues = self.access.queues().filter(level=self.level)
        return queues.order_by("cluster", "scheduler", "namespace", "name")

    def complete(self, rows: Sequence[Any]) -> None:
        attach_quotas(rows)
        attach_node_limits(self.access, rows)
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


class FlavorsViewSet(base.TimeTravelViewSet):
    """Lists resource flavors, and who uses them."""

    queryset = Flavor.objects.none()
    serializer_class = serializers.FlavorSerializer
    filterset_class = filters.FlavorFilters

    def visible_rows(self) -> QuerySet[Flavor]:
        return self.access.flavors().order_by("cluster", "scheduler", "name")

    def complete(self, rows: Sequence[Flavor]) -> None:
        attach_users(self.access, rows)


class MemberShareSerializer(serializers.QueueLinkSerializer):
    weight = fields.FloatField(source="share.weight")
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


class FindingSerializer(serializers.ObjectSerializer):
    rule = CharField()
    severity = ChoiceField([severity.value for severity in Severity])
    kind = CharField()
    namespace = OptionalText()
    name = CharField()
    object_url = optional_url("target", "Null if it is in none of the lists.")
    field = OptionalText()
    message = CharField(source="full_message", help_text="What goes wrong for users.")
    fix = CharField()
    status = ChoiceField(FindingStatus.values)
    first_seen_at = time()
    reopened_at = time(help_text="When it last came back after it had been resolved.")
    resolved_at = time()
    silenced_at = time()
    silenced_by = OptionalText()
    silence_reason = OptionalText(help_text="Null for a member.")


class SilencingSerializer(StrictSerializer):
    action = ChoiceField([action.value for action in silencing.SilenceAction])
    reason = optional_input("Required to silence.", MAX_REASON_LENGTH)
    dry_run = BooleanField(default=False)


class FindingsViewSet(base.VisibleRowsViewSet):
    """Lists faults in the configuration, worst first. Without `status`, it lists the open ones."""

    queryset = Finding.objects.none()
    serializer_class = FindingSerializer
    filterset_class = FindingFilters

    def visible_rows(self) -> QuerySet[Finding]:
        return findings.worst_first(self.access)

    def complete(self, rows: Sequence[Finding]) -> None:
        findings.attach_targets(self.access, rows)

    @extend_schema(request=SilencingSerializer)
    def act(self, request: Request, *_: Any, **__: Any) -> Response:
        """Silences a finding, or ends its silence."""
        finding = self.get_object()
        try:
            silencing.require_admin(self.access, finding)
            refuse_unknown(request)
            body = SilencingSerializer.from_request(request).validated_data
            action, reason, is_dry = map(body.get, ("action", "reason", "dry_run"))
            silencing.change_silence(self.access, finding, action, reason, is_dry=is_dry)
        except ActionError as error:
            return Response({"detail": str(error), "code": error.code}, error.status)
        self.complete([finding])
        return Response(self.get_serializer(finding).data)
