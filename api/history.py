"""`history/` under a cohort or queue."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from api.base import refuse_unknown
from api.fields import Amount, OptionalText, count, time
from api.lists import Queues
from api.moments import documented
from api.pagination import PARAMETERS, Pagination, Paging
from api.serializers import QUEUE_STATES, Serializer, UsageSerializer
from dashboard.domain.figures import QueueStats
from dashboard.domain.history.clock import time_at
from dashboard.models import Queue, Retention
from dashboard.queries.consistency import one_moment
from dashboard.queries.history import snapshots
from dashboard.queries.times import BEGINNING, RangeParameters, Span, latest, not_before


class GapSerializer(Serializer):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()


class SnapshotSerializer(Serializer):
    at = serializers.DateTimeField(help_text="It holds from then until the next one.")
    deleted = serializers.BooleanField(help_text="The queue did not exist.")
    parent = OptionalText(source="stats.parent")  # type: ignore[assignment]
    state = serializers.ChoiceField(QUEUE_STATES, source="stats.state")
    pending = count(source="stats.counts.pending")
    reserved = count(source="stats.counts.reserved")
    admitted = count(source="stats.counts.admitted")
    causes = serializers.DictField(source="stats.causes", child=count(), allow_null=True)
    demand = serializers.DictField(source="stats.demand", child=Amount(), allow_null=True)
    quotas = UsageSerializer(source="stats.usage", many=True)


@extend_schema_serializer(many=False)
class HistorySerializer(Serializer):
    next = serializers.URLField(allow_null=True)
    results = SnapshotSerializer(many=True)
    gaps = GapSerializer(many=True, help_text="Spans with no good poll, in which nothing is known.")
    polled_at = time(help_text="The last snapshot is known to hold until then.")
    kept_from = time(help_text="Earlier snapshots are folded: see `hours/`. Null if none is.")


class OfQueue(Queues):
    """A queue's history outlives it."""

    def visible(self) -> QuerySet[Queue]:
        return self.access.queues_ever().filter(level=self.level)

    def window(self, queue: Queue, *also: str) -> Span:
        refuse_unknown(self.request, "from", "to", "tz", *also)
        asked = RangeParameters(self.request.query_params).read()
        last = latest(queue.cluster)
        window = Span(asked["from"] or BEGINNING, min(asked["to"] or last, last))
        return not_before(window, self.access.history_start(queue.cluster, queue.namespace))


class History(OfQueue):
    """The snapshots up to `to`, oldest first, beginning with the one in force at `from`."""

    @extend_schema(parameters=[*documented(RangeParameters), Paging], responses=HistorySerializer)
    @one_moment()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        queue: Queue = self.get_object()
        window, paging = self.window(queue, *PARAMETERS), Pagination()
        kept_from = time_at(Retention.of(queue.cluster).detail_from)
        rows = snapshots.snapshots(queue, Span(max(window.start, kept_from), window.end))
        shown = paging.paginate_queryset(rows if window.end >= kept_from else rows.none(), request)
        is_cut = kept_from > (queue.cluster.first_polled_at or kept_from)
        answer = {
            "next": paging.next,
            "results": [
                {"at": row.at, "deleted": not row.stats, "stats": row.stats or QueueStats()}
                for row in shown
            ],
            "gaps": snapshots.gaps(queue.cluster, window),
            "polled_at": queue.cluster.polled_at,
            "kept_from": kept_from if is_cut else None,
        }
        return Response(HistorySerializer(answer).data)
