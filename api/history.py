"""Serves a queue's past: its snapshots, its hourly series and the changes to its settings."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import fields
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from api import serializers
from api.base import Serializer, VisibleRowsViewSet, openapi_parameters, refuse_unknown
from api.fields import Amount, OptionalText, count, optional_url, time
from api.lists import QueuesViewSet
from api.pagination import PARAMETERS, Pagination, PagingSerializer
from dashboard.domain.history import series
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.history.series import HOUR, from_epoch, round_down, to_epoch
from dashboard.domain.queues import Level
from dashboard.domain.stats import QueueStats, WorkloadCounts
from dashboard.models import Cluster, Queue, QueueChange, Retention
from dashboard.models.history_records import observed_clock
from dashboard.queries.consistency import read_transaction
from dashboard.queries.filters import ChangeFilters
from dashboard.queries.history import series as history
from dashboard.queries.history.changes import attach_actions, change_feed
from dashboard.queries.routes import route_filter
from dashboard.queries.times import EPOCH, RangeParameters, TimeRange, clip_start, latest_time

_HOURS_PER_PAGE = 31 * 24
_STATS = ("allocated", "borrowed", "nominal", "demand", series.LIMIT)


class GapSerializer(Serializer):
    start = fields.DateTimeField()
    end = fields.DateTimeField()


class SnapshotSerializer(Serializer):
    at = fields.DateTimeField(help_text="It holds from then until the next one.")
    deleted = fields.BooleanField(help_text="The queue did not exist.")
    parent = OptionalText(source="stats.parent")  # type: ignore[assignment]
    state = fields.ChoiceField(serializers.QUEUE_STATES, source="stats.state")
    pending = count(source="stats.counts.pending")
    reserved = count(source="stats.counts.reserved")
    admitted = count(source="stats.counts.admitted")
    causes = fields.DictField(source="stats.causes", child=count(), allow_null=True)
    demand = fields.DictField(source="stats.demand", child=Amount(), allow_null=True)
    quotas = serializers.UsageSerializer(source="stats.usage", many=True)


@extend_schema_serializer(many=False)
class HistorySerializer(Serializer):
    next = fields.URLField(allow_null=True)
    results = SnapshotSerializer(many=True)
    gaps = GapSerializer(many=True, help_text="Spans with no good poll, in which nothing is known.")
    polled_at = time(help_text="The last snapshot is known to hold until then.")
    kept_from = time(help_text="Earlier snapshots are folded: see `hours/`. Null if none is.")


def requested_window(request: Request, cluster: Cluster, *extra_parameters: str) -> TimeRange:
    """Return the requested range, cut to what has been polled."""
    refuse_unknown(request, "from", "to", "tz", *extra_parameters)
    requested, last = RangeParameters(request.query_params).read(), latest_time(cluster)
    return TimeRange(requested["from"] or EPOCH, min(requested["to"] or last, last))


def snapshots_page(
    request: Request,
    cluster: Cluster,
    window: TimeRange,
    select: Callable[[TimeRange], QuerySet[Any]],
) -> dict[str, Any]:
    """Return a page of the rows that `select` gives for the part of the window that is kept."""
    kept_from, paging = from_epoch(Retention.of(cluster).detail_from), Pagination()
    rows = select(TimeRange(max(window.start, kept_from), window.end))
    shown = paging.paginate_queryset(rows if window.end >= kept_from else rows.none(), request)
    is_truncated = kept_from > (cluster.first_polled_at or kept_from)
    return {
        "next": paging.next,
        "results": shown,
        "gaps": history.unobserved_ranges(cluster, window),
        "polled_at": cluster.polled_at,
        "kept_from": kept_from if is_truncated else None,
    }


def hours_page(
    request: Request,
    cluster: Cluster,
    window: TimeRange,
    source: history.SeriesSource,
    describe: Callable[[history.Series, int], dict[str, Any]],
) -> dict[str, Any]:
    """Return a page of observed hours. `describe` gives the figures at one index of the series."""
    kept_from = from_epoch(Retention.of(cluster).hours_from)
    start = max(window.start, kept_from, cluster.first_polled_at or window.end)
    end = min(window.end, cluster.polled_at or window.end)
    next_from = from_epoch(round_down(to_epoch(start), HOUR) + _HOURS_PER_PAGE * HOUR)
    page = TimeRange(start, min(end, next_from - timedelta(seconds=1)))
    grid, summaries = history.read_hours(cluster, page, source)
    observed_until = observed_clock(cluster, grid.edges[0], grid.edges[-1])
    hours = [
        describe(summaries, index)
        | {"at": from_epoch(grid.edges[index])}
        | {"observed_seconds": observed_until(last) - observed_until(first)}
        for index, (first, last) in (grid.observed if start <= end else ())
    ]
    link = None
    if next_from <= end:
        link = replace_query_param(request.build_absolute_uri(), "from", next_from.isoformat())
    return {"next": link, "results": hours}


def mean_and_peak_at(summaries: history.Series, index: int, name: str) -> dict[str, float | None]:
    means, peaks = series.get_summary(summaries, name)
    return {"mean": means[index], "peak": peaks[index]}


class _QueueHistoryViewSet(QueuesViewSet):
    """Also finds deleted queues, because a queue's history outlives it."""

    def visible_rows(self) -> QuerySet[Queue]:
        return self.access.queues_with_deleted().filter(level=self.level)

    def window(self, queue: Queue, *extra_parameters: str) -> TimeRange:
        """Return the requested range, cut to what has been polled and what the user may see."""
        window = requested_window(self.request, queue.cluster, *extra_parameters)
        return clip_start(window, self.access.history_start(queue.cluster, queue.namespace))


class HistoryViewSet(_QueueHistoryViewSet):
    """Lists the snapshots up to `to`, oldest first, beginning with the one in force at `from`."""

    @extend_schema(
        parameters=[*openapi_parameters(RangeParameters), PagingSerializer],
        responses=HistorySerializer,
    )
    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        queue: Queue = self.get_object()
        window, select = self.window(queue, *PARAMETERS), partial(history.queue_snapshots, queue)
        answer = snapshots_page(request, queue.cluster, window, select)
        answer["results"] = [
            {"at": row.at, "deleted": not row.stats, "stats": row.stats or QueueStats()}
            for row in answer["results"]
        ]
        return Response(HistorySerializer(answer).data)


class MeanAndPeakSerializer(Serializer):
    mean = fields.FloatField(allow_null=True, help_text="Weighted by time.")
    peak = fields.FloatField(allow_null=True)


class HourQuotaSerializer(serializers.FlavorResourceSerializer):
    allocated = MeanAndPeakSerializer()
    borrowed = MeanAndPeakSerializer()
    nominal = MeanAndPeakSerializer()
    demand = MeanAndPeakSerializer()
    limit = MeanAndPeakSerializer(help_text="Nominal plus the borrowing limit, or the capability.")


class HourSerializer(Serializer):
    at = fields.DateTimeField(help_text="Its start.")
    observed_seconds = fields.IntegerField()
    pending = MeanAndPeakSerializer()
    reserved = MeanAndPeakSerializer()
    admitted = MeanAndPeakSerializer()
    causes = fields.DictField(child=MeanAndPeakSerializer())
    quotas = HourQuotaSerializer(many=True)


@extend_schema_serializer(many=False)
class HoursSerializer(Serializer):
    next = fields.URLField(allow_null=True)
    results = HourSerializer(many=True)


class HoursViewSet(_QueueHistoryViewSet):
    """Lists the mean and peak of each observed hour, oldest first, 31 days to a page."""

    @extend_schema(parameters=openapi_parameters(RangeParameters), responses=HoursSerializer)
    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        queue: Queue = self.get_object()
        source = history.queue_source(queue.pk, None, bool)
        answer = hours_page(request, queue.cluster, self.window(queue), source, _hour)
        return Response(HoursSerializer(answer).data)


def _hour(summaries: history.Series, index: int) -> dict[str, Any]:
    """Return the means and peaks at this index of the series, in the shape of `HourSerializer`."""
    mean_and_peak = partial(mean_and_peak_at, summaries, index)
    prefix = series.series_name(_STATS[0], "")
    quota_ids = sorted(name.removeprefix(prefix) for name in summaries if name.startswith(prefix))
    return {
        **{name: mean_and_peak(name) for name in WorkloadCounts._fields},
        "causes": {
            name.removeprefix(series.CAUSE_PREFIX): mean_and_peak(name)
            for name in sorted(summaries)
            if name.startswith(series.CAUSE_PREFIX) and summaries[name].peaks[index]
        },
        "quotas": [
            dict(zip(("flavor", "resource"), quota_id.split(":", 1), strict=True))
            | {stat: mean_and_peak(series.series_name(stat, quota_id)) for stat in _STATS}
            for quota_id in quota_ids
        ],
    }


class ChangeSerializer(serializers.ObjectSerializer):
    kind = OptionalText()
    level = fields.CharField(source="queue.level")
    namespace = OptionalText()
    name = fields.CharField()
    at = fields.DateTimeField(help_text="The poll that found it.")
    not_before = fields.DateTimeField(help_text="The good poll before that.")
    topic = fields.CharField(help_text=", ".join(SettingTopic))
    field = fields.CharField()
    before = OptionalText(help_text="Null if it was not set.")
    after = OptionalText()
    manager = OptionalText(help_text="The field manager that wrote it, where known.")
    audit = optional_url("action", "The URL of the action in Queuedeck that made it.")


@extend_schema_view(list=extend_schema(parameters=openapi_parameters(RangeParameters)))
class ChangesViewSet(VisibleRowsViewSet):
    """Lists changes to quota, policy, state and cohort, whoever made them, newest first."""

    queryset = QueueChange.objects.none()
    serializer_class = ChangeSerializer
    filterset_class = ChangeFilters
    extra_parameters = ("from", "to", "tz")

    def visible_rows(self) -> QuerySet[QueueChange]:
        return change_feed(self.access)

    def complete(self, rows: Sequence[Any]) -> None:
        attach_actions(self.access, rows)


class QueueChangesViewSet(ChangesViewSet):
    """Lists the changes to this queue, newest first."""

    level = Level.CLUSTER_QUEUE

    def visible_rows(self) -> QuerySet[QueueChange]:
        queues = self.access.queues_with_deleted().filter(level=self.level)
        queue = queues.filter(**route_filter(self.kwargs)).first()
        if queue is None:
            raise NotFound
        return change_feed(self.access).filter(queue=queue)
