"""Pages lists by keyset, so that changes between two requests make no row be skipped."""

from collections.abc import Iterable
from typing import Any

from django.core import signing
from django.db.models import F, OrderBy, Q
from rest_framework import serializers
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from dashboard.queries.workloads.pending_queues import page_with_positions

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
PARAMETERS = ("cursor", "page_size")


class PagingSerializer(serializers.Serializer[Any]):
    cursor = serializers.CharField(default="", help_text="As it stands in `next`.")
    page_size = serializers.IntegerField(
        min_value=1,
        default=DEFAULT_PAGE_SIZE,
        help_text=f"More than {MAX_PAGE_SIZE} counts as {MAX_PAGE_SIZE}.",
    )


class Pagination(BasePagination):
    """Pages a queryset whose order has no ties and puts nulls last. The cursor is signed."""

    next: str | None = None

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        order = dict(map(_field_and_direction, queryset.query.order_by))
        size, last_values = self.read_request(request, order)
        queryset, _ = page_with_positions(queryset, 0, size + 1, last_values)
        if last_values:
            queryset = queryset.filter(_sorts_after(order, last_values))
        keys = {f"key_{index}": F(field) for index, field in enumerate(order)}
        rows = list(queryset.annotate(**keys)[: size + 1])
        if len(rows) > size:
            self.continue_after(getattr(rows[size - 1], key) for key in keys)
        return rows[:size]

    def read_request(self, request: Request, order: object) -> tuple[int, list[str | None] | None]:
        """Return the page's size, and the sort values of the row before it, if there is one."""
        paging = PagingSerializer(data=request.query_params)
        paging.is_valid(raise_exception=True)
        size = min(paging.validated_data["page_size"], MAX_PAGE_SIZE)
        self._url = request.build_absolute_uri()
        self._signer = signing.Signer(salt=f"{request.path} {order}")
        if not (cursor := paging.validated_data["cursor"]):
            return size, None
        try:
            return size, self._signer.unsign_object(cursor)
        except signing.BadSignature as error:
            message = "Not from this list in this order. Follow `next`."
            raise serializers.ValidationError({"cursor": [message]}) from error

    def continue_after(self, sort_values: Iterable[object]) -> None:
        """Make `next` lead to the rows that follow the one with these values."""
        texts = [None if value is None else str(value) for value in sort_values]
        self.next = replace_query_param(self._url, "cursor", self._signer.sign_object(texts))

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"next": self.next, "results": data})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        link = {"type": "string", "format": "uri", "nullable": True}
        properties = {"next": link, "results": schema}
        return {"type": "object", "required": list(properties), "properties": properties}

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        schemas = {"cursor": {"type": "string"}, "page_size": {"type": "integer", "minimum": 1}}
        return [
            {"name": name, "in": "query", "description": field.help_text, "schema": schemas[name]}
            for name, field in PagingSerializer().fields.items()
        ]


def _field_and_direction(term: str | OrderBy) -> tuple[str, bool]:
    if isinstance(term, str):
        return term.removeprefix("-"), term.startswith("-")
    return term.expression.name, term.descending  # type: ignore[union-attr]


def _sorts_after(order: dict[str, bool], last_values: list[str | None]) -> Q:
    """Match the rows that sort after these values. `order` tells which fields are descending."""
    later, tied_so_far = Q(pk__in=[]), Q()
    for (field, is_descending), value in zip(order.items(), last_values, strict=True):
        if value is not None:
            beyond = Q(**{f"{field}__{'lt' if is_descending else 'gt'}": value})
            later |= tied_so_far & (beyond if field == "pk" else beyond | Q(**{field: None}))
        tied_so_far &= Q(**{field: value})
    return later
