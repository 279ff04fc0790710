"""`history/` under a cohort or queue."""

import re
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from api.fields import Amount, OptionalText, count, time
from api.lists import Queues, refuse_unknown
from api.pagination import PARAMETERS, Pagination, Paging
from api.serializers import QUEUE_STATES, Serializer, UsageSerializer
from dashboard.domain.figures import Figures
from dashboard.models import Queue
from dashboard.queries import history
from dashboard.queries.consistency import one_moment

_BEGINNING = datetime.fromtimestamp(0, UTC)


class _Time(serializers.DateTimeField):
    def to_internal_value(self, value: Any) -> datetime:
        # A URL turns the + of an offset into a space.
        return super().to_internal_value(re.sub(r"(T[\d:.]+) (?=\d)", r"\1+", value))


class WindowSerializer(Serializer):
    def get_fields(self) -> dict[str, Any]:
        return {
            "from": _Time(
                default=_BEGINNING,
                help_text="ISO 8601, in UTC unless it says. Default: the beginning.",
            ),
            "to": _Time(required=False, help_text="Default: now."),
        }

    def validate(self, attrs: dict[str, datetime]) -> dict[str, datetime]:
        if "to" in attrs and attrs["from"] > attrs["to"]:
            raise serializers.ValidationError({"from": ["Must not be after `to`."]})
        return attrs


class GapSerializer(Serializer):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()


class SnapshotSerializer(Serializer):
    at = serializers.DateTimeField(help_text="It holds from then until the next one.")
    deleted = serializers.BooleanField(help_text="The queue did not exist.")
    parent = OptionalText(source="figures.parent")  # type: ignore[assignment]
    state = serializers.ChoiceField(QUEUE_STATES, source="figures.state")
    pending = count(source="figures.counts.pending")
    reserved = count(source="figures.counts.reserved")
    admitted = count(source="figures.counts.admitted")
    causes = serializers.DictField(source="figures.causes", child=count(), allow_null=True)
    demand = serializers.DictField(source="figures.demand", child=Amount(), allow_null=True)
    quotas = UsageSerializer(source="figures.usage", many=True)


@extend_schema_serializer(many=False)
class HistorySerializer(Serializer):
    next = serializers.URLField(allow_null=True)
    results = SnapshotSerializer(many=True)
    gaps = GapSerializer(many=True, help_text="Spans with no good poll, in which nothing is known.")
    polled_at = time(help_text="The last snapshot is known to hold until then.")


class History(Queues):
    """The snapshots up to `to`, oldest first, beginning with the one in force at `from`."""

    @extend_schema(parameters=[WindowSerializer, Paging], responses=HistorySerializer)
    @one_moment()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        queue: Queue = self.get_object()
        refuse_unknown(request, "from", "to", *PARAMETERS)
        asked = WindowSerializer(data=request.query_params)
        asked.is_valid(raise_exception=True)
        latest = max(filter(None, [timezone.now(), queue.cluster.polled_at]))
        window = history.Span(asked.validated_data["from"], asked.validated_data.get("to", latest))
        paging = Pagination()
        rows = paging.paginate_queryset(
            history.snapshots(Queue.objects.filter(pk=queue.pk), window), request
        )
        answer = {
            "next": paging.next,
            "results": [
                {"at": row.at, "deleted": not row.figures, "figures": row.figures or Figures()}
                for row in rows
            ],
            "gaps": history.gaps(
                queue.cluster, history.Span(window.start, min(window.end, latest))
            ),
            "polled_at": queue.cluster.polled_at,
        }
        return Response(HistorySerializer(answer).data)
