"""`hours/` under a cohort or queue: the series that outlives its snapshots."""

from datetime import timedelta
from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import (
    CharField,
    DateTimeField,
    DictField,
    FloatField,
    IntegerField,
    URLField,
)
from rest_framework.utils.urls import replace_query_param

from api.fields import OptionalText
from api.history import OfQueue
from api.moments import documented
from api.serializers import Serializer
from dashboard.domain.figures import WorkloadCounts
from dashboard.domain.history.clock import HOUR, round_down, second_of, time_at
from dashboard.domain.history.series import CAUSE, LIMIT, pick, series_name
from dashboard.models import Queue, Retention
from dashboard.models.history_records import clock_of
from dashboard.queries.consistency import one_moment
from dashboard.queries.history.series import Series, of_queue, read_hours
from dashboard.queries.times import RangeParameters, Span

_HOURS_A_PAGE = 31 * 24
_STATS = ("allocated", "borrowed", "nominal", "demand", LIMIT)


class MeanAndPeakSerializer(Serializer):
    mean = FloatField(allow_null=True, help_text="Weighted by time.")
    peak = FloatField(allow_null=True)


class HourQuotaSerializer(Serializer):
    flavor = OptionalText()
    resource = CharField()
    allocated = MeanAndPeakSerializer()
    borrowed = MeanAndPeakSerializer()
    nominal = MeanAndPeakSerializer()
    demand = MeanAndPeakSerializer()
    limit = MeanAndPeakSerializer(help_text="Nominal plus the borrowing limit, or the capability.")


class HourSerializer(Serializer):
    at = DateTimeField(help_text="Its start.")
    observed_seconds = IntegerField()
    pending = MeanAndPeakSerializer()
    reserved = MeanAndPeakSerializer()
    admitted = MeanAndPeakSerializer()
    causes = DictField(child=MeanAndPeakSerializer())
    quotas = HourQuotaSerializer(many=True)


@extend_schema_serializer(many=False)
class HoursSerializer(Serializer):
    next = URLField(allow_null=True)
    results = HourSerializer(many=True)


class Hours(OfQueue):
    """The mean and peak of each hour that was observed, oldest first, 31 days to a page."""

    @extend_schema(parameters=documented(RangeParameters), responses=HoursSerializer)
    @one_moment()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        queue: Queue = self.get_object()
        cluster, (start, end) = queue.cluster, self.window(queue)
        kept_from = time_at(Retention.of(cluster).hours_from)
        start = max(start, kept_from, cluster.first_polled_at or end)
        end = min(end, cluster.polled_at or end)
        cut = time_at(round_down(second_of(start), HOUR) + _HOURS_A_PAGE * HOUR)
        page = Span(start, min(end, cut - timedelta(seconds=1)))
        grid, series = read_hours(cluster, page, of_queue(queue.pk, None, bool))
        clock = clock_of(cluster, grid.edges[0], grid.edges[-1])
        hours = [
            _hour(series, place)
            | {"at": time_at(grid.edges[place])}
            | {"observed_seconds": clock(seen[1]) - clock(seen[0])}
            for place, seen in (grid.observed if start <= end else ())
        ]
        link = replace_query_param(request.build_absolute_uri(), "from", cut.isoformat())
        return Response(
            HoursSerializer({"next": link if cut <= end else None, "results": hours}).data
        )


def _hour(series: Series, place: int) -> dict[str, Any]:
    def numbers(name: str) -> dict[str, float | None]:
        means, peaks = pick(series, name)
        return {"mean": means[place], "peak": peaks[place]}

    listed = series_name(_STATS[0], "")
    flavor_resources = sorted(
        name.removeprefix(listed) for name in series if name.startswith(listed)
    )
    return {
        **{name: numbers(name) for name in WorkloadCounts._fields},
        "causes": {
            name.removeprefix(CAUSE): numbers(name)
            for name in sorted(series)
            if name.startswith(CAUSE) and series[name].peaks[place]
        },
        "quotas": [
            dict(zip(("flavor", "resource"), flavor_resource.split(":", 1), strict=True))
            | {figure: numbers(series_name(figure, flavor_resource)) for figure in _STATS}
            for flavor_resource in flavor_resources
        ],
    }
