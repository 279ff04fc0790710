"""The read-only lists, and each row's own URL."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, cast

from django.contrib.auth.models import User
from django.db.models import QuerySet, prefetch_related_objects
from django_filters import FilterSet, MultipleChoiceFilter
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.viewsets import ReadOnlyModelViewSet

from api import pagination, serializers
from api.audit import AuditEntrySerializer
from api.moments import MomentSerializer, documented
from api.waiting import WorkloadDetailSerializer
from dashboard.domain.queues import Level
from dashboard.models import AuditEntry, Cluster, Flavor, Queue, Workload
from dashboard.queries import filters
from dashboard.queries.access import Access
from dashboard.queries.addresses import lookup
from dashboard.queries.audit import with_future, with_steps
from dashboard.queries.consistency import one_moment
from dashboard.queries.history.moments import travelling
from dashboard.queries.queues.clusters import fullest, summaries, total_counts
from dashboard.queries.queues.first_workloads import whole_workloads
from dashboard.queries.queues.quotas import attach_quotas, attach_users
from dashboard.queries.times import MomentParameters
from dashboard.queries.workloads.explanations import explain
from dashboard.queries.workloads.lines import attach_lines
from dashboard.queries.workloads.messages import message_of
from dashboard.queries.workloads.timelines import timeline


def refuse_unknown(request: Request, *known: str, repeatable: Collection[str] = ()) -> None:
    """Ignoring a misspelt or repeated filter would answer another question than the one asked."""
    problems = {}
    for name, values in request.query_params.lists():
        if name not in (*known, "format"):
            problems[name] = ["No such parameter."]
        elif len(values) > 1 and name not in repeatable:
            problems[name] = ["Give it only once."]
    if problems:
        raise ValidationError(problems)


class VisibleRows(ReadOnlyModelViewSet[Any]):
    """`queryset` only names the model for the schema: rows come from `visible`."""

    filterset_class: type[FilterSet]
    also_takes: tuple[str, ...] = ()

    @cached_property
    def access(self) -> Access:
        return Access(cast(User, self.request.user))

    def visible(self) -> QuerySet[Any]:
        raise NotImplementedError

    def complete(self, rows: Sequence[Any]) -> None:
        """Adds what is not stored."""

    def get_queryset(self) -> QuerySet[Any]:
        return (
            super().get_queryset() if getattr(self, "swagger_fake_view", False) else self.visible()
        )

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "access": self.access}

    def get_object(self) -> Any:
        found = self.visible().filter(**lookup(self.kwargs)).first()
        if found is None:
            raise NotFound
        return found

    @one_moment()
    def list(self, request: Request, *_: Any, **__: Any) -> Response:
        known = self.filterset_class.base_filters
        choices = [name for name, each in known.items() if isinstance(each, MultipleChoiceFilter)]
        refuse_unknown(
            request, *known, *self.also_takes, *pagination.PARAMETERS, repeatable=choices
        )
        rows = self.paginate_queryset(self.filter_queryset(self.visible())) or []
        self.complete(rows)
        return self.get_paginated_response(self.get_serializer(rows, many=True).data)

    @one_moment()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        refuse_unknown(request, *self.also_takes)
        row = self.get_object()
        self.complete([row])
        return Response(self.get_serializer(row).data)


@extend_schema_view(
    list=extend_schema(parameters=documented(MomentParameters)),
    retrieve=extend_schema(parameters=documented(MomentParameters)),
)
class RowsInTime(VisibleRows):
    """With `at`, the answer is of that moment, and `moment` says what is known of it."""

    also_takes = ("at", "tz")

    def list(self, request: Request, *_: Any, **__: Any) -> Response:
        return self._in_time(super().list, request.query_params.get("cluster"))

    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        return self._in_time(super().retrieve, self.kwargs.get("cluster") or self.kwargs["name"])

    @one_moment()
    def _in_time(self, answer: Callable[[Request], Response], cluster: str | None) -> Response:
        at = MomentParameters(self.request.query_params).read()["at"]
        with travelling(self.access, at) as (self.access, moment):
            if moment is None:
                return answer(self.request)
            known = [each for each in moment.clusters if cluster in (None, "", each.cluster.name)]
            try:
                response = answer(self.request)
            except NotFound as error:
                lacking = (each.message for each in known if not each.has_work)
                raise NotFound(next(lacking, "Not found at that time.")) from error
        response.data["moment"] = MomentSerializer(moment._replace(clusters=known)).data
        if link := response.data.get("next"):  # A time ago would move from page to page.
            response.data["next"] = replace_query_param(link, "at", moment.at.isoformat())
        return response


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

    def complete(self, rows: Sequence[Queue]) -> None:
        attach_quotas(rows)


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


class Audit(VisibleRows):
    """Every attempt to change a queue or workload, newest first."""

    queryset = AuditEntry.objects.none()
    serializer_class = AuditEntrySerializer
    filterset_class = filters.AuditFilters

    def visible(self) -> QuerySet[AuditEntry]:
        return with_future(self.access.audit()).order_by("-pk")

    def complete(self, rows: Sequence[AuditEntry]) -> None:
        prefetch_related_objects(rows, with_steps())
