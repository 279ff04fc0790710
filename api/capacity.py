"""Serves each flavor's capacity with its history, and the nodes."""

from collections.abc import Sequence
from typing import Any

from django.db.models import F, QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import fields
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, DictField, SerializerMethodField

from api import base, history, serializers
from api.base import Serializer
from api.fields import Amount, ObjectUrl, OptionalText, count, optional_url, texts, time
from api.pagination import PARAMETERS, PagingSerializer
from dashboard.domain.capacity import FIGURES
from dashboard.domain.history.series import micros, series_name
from dashboard.domain.nodes import NodeState
from dashboard.models import Capacity, CapacityRevision, Node
from dashboard.queries import capacity, filters
from dashboard.queries.consistency import read_transaction
from dashboard.queries.gpu_use.busy import attach_busy_to_capacity
from dashboard.queries.history.series import Series, capacity_revisions, capacity_source
from dashboard.queries.times import MomentParameters, RangeParameters, TimeRange

NODE_STATES = [state.value for state in NodeState]


def _on_nodes(name: str, help_text: str) -> Amount:
    return Amount(source=f"record.on_nodes.{name}", help_text=help_text)


def _amounts(source: str | None, help_text: str) -> DictField:
    child = Amount(allow_null=False)
    return DictField(source=source, child=child, allow_null=True, help_text=help_text)


class CapacityFiguresSerializer(Serializer):
    quota = Amount(source="record.quota", help_text="All nominal quota, or all that is deserved.")
    allocated = Amount(source="record.allocated", help_text="The quota that workloads hold.")
    installed = _on_nodes("installed", "Allocatable on all the flavor's nodes.")
    usable = _on_nodes("usable", "Allocatable on those that take its new pods.")
    requested = _on_nodes("requested", "By the bound, unfinished pods on all its nodes.")
    outside_queues = _on_nodes("outside_queues", "The part of that from pods of no workload.")
    free = _on_nodes("free", "On the usable nodes.")
    largest_free = _on_nodes("largest_free", "The most that is free on one usable node.")
    stranded = _on_nodes("stranded", "Free GPUs that lack a core or 1 GiB on their node.")
    free_is_upper_bound = BooleanField(
        source="record.on_nodes.is_upper_bound",
        help_text="Pods are unknown, so `free`, `largest_free` and `largest_pod` mean at most.",
    )


class CapacitySerializer(
    serializers.ObjectSerializer, serializers.FlavorResourceSerializer, CapacityFiguresSerializer
):
    largest_pod = _amounts("record.on_nodes.largest_pod", "The largest pod that still fits.")
    busy = Amount(help_text="Allocated GPUs times their utilization. Null if unknown.")
    measured = Amount(help_text="If that is less than `allocated`, `busy` means at least.")
    nodes = count(source="record.flavor.nodes")
    usable_nodes = count(source="record.flavor.usable_nodes")
    shares_nodes_with = texts("Flavors that select some of its nodes too. Never add their rows.")
    dispatches = BooleanField(
        source="record.flavor.dispatches", help_text="Some of its quota is for worker clusters."
    )


class CapacityViewSet(base.TimeTravelViewSet):
    """Lists, for each flavor and resource, the quota beside what the nodes have."""

    queryset = Capacity.objects.none()
    serializer_class = CapacitySerializer
    filterset_class = filters.CapacityFilters

    def visible_rows(self) -> QuerySet[Capacity]:
        return self.access.capacity().order_by("cluster", "scheduler", "flavor", "resource")

    def complete(self, rows: Sequence[Capacity]) -> None:
        capacity.attach_sharers(self.access, rows)
        attach_busy_to_capacity(rows)


class CapacitySnapshotSerializer(CapacityFiguresSerializer):
    at = fields.DateTimeField(help_text="It holds from then until `until`.")
    until = time(source="ended_at", help_text="Null if it still holds.")


@extend_schema_serializer(many=False)
class CapacityHistorySerializer(history.HistorySerializer):
    results = CapacitySnapshotSerializer(many=True)  # type: ignore[assignment]


class CapacityHistoryViewSet(CapacityViewSet):
    """Lists the row's figures up to `to`, oldest first, beginning with those in force at `from`."""

    @extend_schema(
        parameters=[*base.openapi_parameters(RangeParameters), PagingSerializer],
        responses=CapacityHistorySerializer,
    )
    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        row: Capacity = self.get_object()

        def in_force(window: TimeRange) -> QuerySet[CapacityRevision]:
            start, end = map(micros, window)
            rows = capacity_revisions(row).filter(until__gt=start, since__lte=end)
            return rows.filter(since__lt=F("until")).order_by("since")

        window = history.requested_window(request, row.cluster, *PARAMETERS)
        answer = history.snapshots_page(request, row.cluster, window, in_force)
        return Response(CapacityHistorySerializer(answer).data)


class CapacityHourSerializer(Serializer):
    at = fields.DateTimeField(help_text="Its start.")
    observed_seconds = fields.IntegerField()

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {name: history.MeanAndPeakSerializer() for name in FIGURES}


@extend_schema_serializer(many=False)
class CapacityHoursSerializer(Serializer):
    next = fields.URLField(allow_null=True)
    results = CapacityHourSerializer(many=True)


class CapacityHoursViewSet(CapacityViewSet):
    """Lists the mean and peak of each observed hour, oldest first, 31 days to a page."""

    @extend_schema(
        parameters=base.openapi_parameters(RangeParameters), responses=CapacityHoursSerializer
    )
    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        row: Capacity = self.get_object()

        def describe(summaries: Series, index: int) -> dict[str, Any]:
            return {
                name: history.mean_and_peak_at(summaries, index, series_name(name, row.name))
                for name in FIGURES
            }

        window = history.requested_window(request, row.cluster)
        answer = history.hours_page(request, row.cluster, window, capacity_source(row), describe)
        return Response(CapacityHoursSerializer(answer).data)


class TaintSerializer(Serializer):
    key = CharField()
    value = OptionalText()
    effect = CharField()


class NodeSerializer(Serializer):
    url = ObjectUrl()
    cluster = CharField(source="cluster.name")
    name = CharField()
    scheduler = SerializerMethodField(help_text="Null where several schedulers share the nodes.")
    state = fields.ChoiceField(NODE_STATES, source="record.state")
    flavors = texts("The flavors that select it.")
    allocatable = DictField(source="record.allocatable", child=Amount(allow_null=False))
    requested = _amounts(None, "By its unfinished pods. Null while pods are unknown.")
    outside_queues = _amounts(None, "The part of that from pods of no workload.")
    free = _amounts("info.free", "Allocatable less requested, whatever its state.")
    unhealthy = _amounts("record.unhealthy", "Devices that it has, but that are not allocatable.")
    labels = DictField(source="record.labels", child=CharField(), allow_null=True)
    taints = TaintSerializer(source="record.taints", many=True)

    def get_scheduler(self, node: Node) -> str | None:
        names = node.cluster.schedulers
        return names[0] if len(names) == 1 else None


class NodePodSerializer(Serializer):
    namespace = CharField(source="pod.namespace")
    name = CharField(source="pod.name")
    phase = CharField(source="pod.phase")
    requests = DictField(source="pod.requests", child=Amount(allow_null=False))
    workload_url = optional_url("workload", "Null for a pod outside any queue.")


class NodeDetailSerializer(NodeSerializer):
    pods = NodePodSerializer(many=True, allow_null=True, help_text="Null while they are unknown.")


@extend_schema_view(
    retrieve=extend_schema(
        parameters=base.openapi_parameters(MomentParameters), responses=NodeDetailSerializer
    )
)
class NodesViewSet(base.TimeTravelViewSet):
    """Lists the nodes of the clusters of which you see everything."""

    queryset = Node.objects.none()
    filterset_class = filters.NodeFilters

    def get_serializer_class(self) -> Any:
        return NodeDetailSerializer if self.action == "retrieve" else NodeSerializer

    def visible_rows(self) -> QuerySet[Node]:
        return self.access.nodes().order_by("cluster", "name")

    def complete(self, rows: Sequence[Node]) -> None:
        capacity.attach_flavors(rows)
        if self.action == "retrieve":
            capacity.attach_pods(self.access, rows[0])
