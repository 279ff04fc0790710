from typing import Any

from rest_framework import serializers
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

DEFAULT_PAGE_SIZE = 100
MOST_PAGE_SIZE = 1000


class Paging(serializers.Serializer[Any]):
    page = serializers.IntegerField(min_value=1, max_value=10**9, default=1, help_text="From 1.")
    page_size = serializers.IntegerField(
        min_value=1,
        default=DEFAULT_PAGE_SIZE,
        help_text=f"More than {MOST_PAGE_SIZE} counts as {MOST_PAGE_SIZE}.",
    )


class Pagination(BasePagination):
    """Reads one row too many in place of counting them all."""

    next: str | None = None

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        paging = Paging(data=request.query_params)
        paging.is_valid(raise_exception=True)
        page, size = (
            paging.validated_data["page"],
            min(paging.validated_data["page_size"], MOST_PAGE_SIZE),
        )
        rows = list(queryset[(page - 1) * size : page * size + 1])
        if len(rows) > size:
            self.next = replace_query_param(request.build_absolute_uri(), "page", page + 1)
        return rows[:size]

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"next": self.next, "results": data})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        link = {"type": "string", "format": "uri", "nullable": True}
        return {
            "type": "object",
            "required": ["next", "results"],
            "properties": {"next": link, "results": schema},
        }

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "in": "query",
                "description": field.help_text,
                "schema": {"type": "integer", "minimum": 1},
            }
            for name, field in Paging().fields.items()
        ]
