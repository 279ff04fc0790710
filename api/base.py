"""Holds what the endpoints share: errors, access, checks of input, and consistent reads."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self, cast

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django_filters import FilterSet, MultipleChoiceFilter
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import exceptions, serializers
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, DateTimeField
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import exception_handler
from rest_framework.viewsets import ReadOnlyModelViewSet

from api import pagination
from api.fields import OptionalText, time
from dashboard.accounts.sign_in import seconds_to_wait
from dashboard.domain.edits import BadField
from dashboard.queries.access import Access
from dashboard.queries.consistency import read_transaction
from dashboard.queries.history.moments import Coverage, reading_at
from dashboard.queries.routes import route_filter
from dashboard.queries.times import BadParameters, MomentParameters, Parameters

_UNAUTHENTICATED = (exceptions.NotAuthenticated, exceptions.AuthenticationFailed)
_PROPERTIES = {"detail": {"type": "string"}, "code": {"type": "string"}}
_REFUSAL = {"type": "object", "required": ["detail"], "properties": _PROPERTIES}
_BAD_REQUEST = {"type": "object", "description": "Messages by parameter or field, or a `detail`."}
_STATUSES = {
    "400": "A bad or unknown parameter or field.",
    "401": "No valid token or session.",
    "403": "Not yours to do.",
    "404": "No such object, or not yours to see.",
    "429": "Over the limit of requests. See `Retry-After`.",
    "503": "The database is down, busy or full.",
}
_STATUSES_WITH_BODY = {"415": "A body of a type that this endpoint does not take."}
Serializer = serializers.Serializer[Any]


def add_refusals(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Add the common error responses to each operation. This is a hook of drf-spectacular."""
    result["components"]["schemas"] |= {"Refusal": _REFUSAL, "BadRequest": _BAD_REQUEST}
    for path in result["paths"].values():
        for operation in path.values():
            statuses = _STATUSES | (_STATUSES_WITH_BODY if "requestBody" in operation else {})
            for status, description in statuses.items():
                name = "BadRequest" if status == "400" else "Refusal"
                body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
                response = {"description": description, "content": body}
                operation["responses"].setdefault(status, response)
    return result


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turn our own exceptions into DRF's, and let DRF build the response."""
    if isinstance(error, BadParameters):
        error = exceptions.ValidationError(error.problems)
    elif isinstance(error, BadField):
        error = exceptions.ValidationError({error.name: [str(error)]})
    # DRF refuses an unauthenticated request before it checks the throttles.
    elif isinstance(error, _UNAUTHENTICATED) and (wait := seconds_to_wait(context["request"])):
        error = exceptions.Throttled(wait)
    return exception_handler(error, context)


@contextmanager
def refusing_deep_bodies() -> Iterator[None]:
    """Answer 400 if parsing the request's body within this block exceeds the recursion limit."""
    try:
        yield
    except RecursionError as error:
        raise exceptions.ValidationError({"detail": "The body is nested too deeply."}) from error


class StrictSerializer(Serializer):
    """Refuses an unknown field, since a misspelt one would otherwise count as not given."""

    @classmethod
    def from_request(cls, request: Request) -> Self:
        """Parse and validate the request's body. Raise ValidationError if it is bad."""
        with refusing_deep_bodies():
            serializer = cls(data=request.data)
            serializer.is_valid(raise_exception=True)
        return serializer

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if unknown := sorted(set(self.initial_data) - set(self.fields)):
            raise ValidationError({ascii(name)[1:-1]: "No such field." for name in unknown})
        return attrs


def openapi_parameters(form: type[Parameters]) -> list[OpenApiParameter]:
    parameters = []
    for name, field in form().fields.items():
        enum = [value for value, _ in getattr(field, "choices", ())] or None
        parameters.append(OpenApiParameter(name, description=str(field.help_text), enum=enum))
    return parameters


class KnowledgeSerializer(Serializer):
    # It tells how much is known of one cluster at a past moment. The schema fixes its name.
    cluster = CharField(source="cluster.name")
    coverage = CharField(help_text=", ".join(Coverage))
    polled_at = time(help_text="Its rows were current then. Null if it has none.")
    message = OptionalText()


class MomentSerializer(Serializer):
    at = DateTimeField()
    clusters = KnowledgeSerializer(many=True)


def access_for(request: Request) -> Access:
    """Return the user's access, and put it on Django's request, where the middleware reads it."""
    access = vars(request._request)["access"] = Access(cast(User, request.user))
    return access


def refuse_unknown(request: Request, *known: str, repeatable: Collection[str] = ()) -> None:
    """Refuse an unknown or repeated parameter, as ignoring it would answer another question."""
    problems = {}
    for name, values in request.query_params.lists():
        if name not in (*known, "format"):
            problems[name] = ["No such parameter."]
        elif len(values) > 1 and name not in repeatable:
            problems[name] = ["Give it only once."]
    if problems:
        raise ValidationError(problems)


class VisibleRowsViewSet(ReadOnlyModelViewSet[Any]):
    """Serves the rows of `visible_rows`. `queryset` only names the model for the schema."""

    filterset_class: type[FilterSet]
    extra_parameters: tuple[str, ...] = ()

    @cached_property
    def access(self) -> Access:
        return access_for(self.request)

    def visible_rows(self) -> QuerySet[Any]:
        """Return the rows that the user may see, in the list's default order."""
        raise NotImplementedError

    def complete(self, rows: Sequence[Any]) -> None:
        """Attach to the rows of one page what their serializer needs and the database lacks."""

    def get_queryset(self) -> QuerySet[Any]:
        is_for_schema = getattr(self, "swagger_fake_view", False)
        return super().get_queryset() if is_for_schema else self.visible_rows()

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "access": self.access}

    def get_object(self) -> Any:
        row = self.visible_rows().filter(**route_filter(self.kwargs)).first()
        if row is None:
            raise NotFound
        return row

    def refuse_unknown_filters(self, *also_known: str) -> None:
        known = self.filterset_class.base_filters
        repeatable = [name for name in known if isinstance(known[name], MultipleChoiceFilter)]
        refuse_unknown(self.request, *known, *also_known, repeatable=repeatable)

    @read_transaction()
    def list(self, request: Request, *_: Any, **__: Any) -> Response:
        self.refuse_unknown_filters(*self.extra_parameters, *pagination.PARAMETERS)
        rows = self.paginate_queryset(self.filter_queryset(self.visible_rows())) or []
        self.complete(rows)
        return self.get_paginated_response(self.get_serializer(rows, many=True).data)

    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        refuse_unknown(request, *self.extra_parameters)
        row = self.get_object()
        self.complete([row])
        return Response(self.get_serializer(row).data)


_MOMENT_SCHEMA = extend_schema(parameters=openapi_parameters(MomentParameters))


@extend_schema_view(list=_MOMENT_SCHEMA, retrieve=_MOMENT_SCHEMA)
class TimeTravelViewSet(VisibleRowsViewSet):
    """With `at`, the answer is of that moment, and `moment` says what is known of it."""

    extra_parameters = ("at", "tz")

    def list(self, request: Request, *_: Any, **__: Any) -> Response:
        return self._at_moment(super().list, request.query_params.get("cluster"))

    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        return self._at_moment(super().retrieve, self.kwargs.get("cluster") or self.kwargs["name"])

    @read_transaction()
    def _at_moment(self, respond: Callable[[Request], Response], cluster: str | None) -> Response:
        """Call `respond` on the state at the time `at`, if that is given."""
        at = MomentParameters(self.request.query_params).read()["at"]
        with reading_at(self.access, at) as (self.access, moment):
            if moment is None:
                return respond(self.request)
            known = [info for info in moment.clusters if cluster in (None, "", info.cluster.name)]
            try:
                response = respond(self.request)
            except NotFound as error:
                reasons = (info.message for info in known if not info.polled_at)
                raise NotFound(next(reasons, "Not found at that time.")) from error
        response.data["moment"] = MomentSerializer(moment._replace(clusters=known)).data
        if link := response.data.get("next"):  # A relative time would drift between pages.
            response.data["next"] = replace_query_param(link, "at", moment.at.isoformat())
        return response
