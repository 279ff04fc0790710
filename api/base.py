"""What the endpoints share: rights, known parameters, and one state of the database."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, cast

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django_filters import FilterSet, MultipleChoiceFilter
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, DateTimeField
from rest_framework.utils.urls import replace_query_param
from rest_framework.viewsets import ReadOnlyModelViewSet

from api import pagination
from api.serializers import OptionalText, Serializer, time
from dashboard.queries.access import Access
from dashboard.queries.addresses import lookup
from dashboard.queries.consistency import one_moment
from dashboard.queries.history.moments import Coverage, travelling
from dashboard.queries.times import MomentParameters, Parameters


def openapi_parameters(form: type[Parameters]) -> list[OpenApiParameter]:
    return [
        OpenApiParameter(
            name,
            description=str(field.help_text),
            enum=[value for value, _ in getattr(field, "choices", ())] or None,
        )
        for name, field in form().fields.items()
    ]


class KnowledgeSerializer(Serializer):
    cluster = CharField(source="cluster.name")
    coverage = CharField(help_text=", ".join(Coverage))
    polled_at = time(help_text="Its rows were current then. Null if it has none.")
    message = OptionalText()


class MomentSerializer(Serializer):
    at = DateTimeField()
    clusters = KnowledgeSerializer(many=True)


def access_for(request: Request) -> Access:
    """Leave it where the pages do, for the middleware."""
    access = vars(request._request)["access"] = Access(cast(User, request.user))
    return access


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


class VisibleRowsViewSet(ReadOnlyModelViewSet[Any]):
    """`queryset` only names the model for the schema: rows come from `visible_rows`."""

    filterset_class: type[FilterSet]
    extra_parameters: tuple[str, ...] = ()

    @cached_property
    def access(self) -> Access:
        return access_for(self.request)

    def visible_rows(self) -> QuerySet[Any]:
        raise NotImplementedError

    def complete(self, rows: Sequence[Any]) -> None:
        """Adds what is not stored."""

    def get_queryset(self) -> QuerySet[Any]:
        return (
            super().get_queryset()
            if getattr(self, "swagger_fake_view", False)
            else self.visible_rows()
        )

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "access": self.access}

    def get_object(self) -> Any:
        found = self.visible_rows().filter(**lookup(self.kwargs)).first()
        if found is None:
            raise NotFound
        return found

    @one_moment()
    def list(self, request: Request, *_: Any, **__: Any) -> Response:
        known = self.filterset_class.base_filters
        choices = [name for name, each in known.items() if isinstance(each, MultipleChoiceFilter)]
        refuse_unknown(
            request, *known, *self.extra_parameters, *pagination.PARAMETERS, repeatable=choices
        )
        rows = self.paginate_queryset(self.filter_queryset(self.visible_rows())) or []
        self.complete(rows)
        return self.get_paginated_response(self.get_serializer(rows, many=True).data)

    @one_moment()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        refuse_unknown(request, *self.extra_parameters)
        row = self.get_object()
        self.complete([row])
        return Response(self.get_serializer(row).data)


@extend_schema_view(
    list=extend_schema(parameters=openapi_parameters(MomentParameters)),
    retrieve=extend_schema(parameters=openapi_parameters(MomentParameters)),
)
class TimeTravelViewSet(VisibleRowsViewSet):
    """With `at`, the answer is of that moment, and `moment` says what is known of it."""

    extra_parameters = ("at", "tz")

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
