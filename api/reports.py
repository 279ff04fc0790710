"""The three reports, as JSON or CSV."""

from collections.abc import Iterator
from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework.exceptions import NotFound
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from api import report_rows as shapes
from api.base import access_of, refuse_unknown
from api.moments import documented
from api.serializers import Serializer
from api.spreadsheets import CsvRenderer, csv_file
from dashboard.domain.history.clock import time_at
from dashboard.queries.consistency import one_moment
from dashboard.queries.reports.frame import Frame, Report
from dashboard.queries.reports.outcomes import outcome_report
from dashboard.queries.reports.question import ReportParameters, question_of
from dashboard.queries.reports.usage import usage_report
from dashboard.queries.reports.waits import BREAKDOWNS, wait_report

Row = dict[str, Any]

_PERIOD = ("start", "end", "observed")


def _described(answer: type[Serializer]) -> Any:
    responses: Any = {(200, "application/json"): answer, (200, "text/csv"): OpenApiTypes.STR}
    get = extend_schema(parameters=documented(ReportParameters), responses=responses)
    return extend_schema_view(get=get)


class _Report(APIView):
    renderer_classes = (JSONRenderer, CsvRenderer)
    title: str
    row: type[Serializer]
    breakdowns: tuple[str, ...] = ()

    def report(self, frame: Frame) -> Report[Any]:
        raise NotImplementedError

    def columns(self) -> list[str]:
        return list(self.row().fields)

    def lines(self, row: Row) -> Iterator[Row]:
        yield row

    @one_moment()
    def get(self, request: Request) -> HttpResponse:
        form, access = ReportParameters(request.query_params), access_of(request)
        refuse_unknown(request, *form.fields)
        asked = form.read()
        clusters = [each for each in access.visible_clusters if asked["cluster"] in ("", each.name)]
        if asked["cluster"] and not clusters:
            raise NotFound("No such cluster.")
        question = question_of(asked, clusters)
        reports = [self.report(Frame(access, each, question)) for each in clusters]
        periods = shapes.PeriodSerializer([each.frame for each in reports], many=True).data
        if isinstance(request.accepted_renderer, CsvRenderer):
            lines = (
                line | {name: period[name] for name in _PERIOD}
                for each, period in zip(reports, periods, strict=True)
                for row in self._rows(each, each.rows)
                for line in self.lines(row)
            )
            first = time_at(question.start).astimezone(question.zone)
            name = f"{self.title}-by-{question.grouping}-from-{first:%Y-%m-%d}.csv"
            return csv_file(name, [*self.columns(), *_PERIOD], lines)
        lists: dict[str, list[Row]] = {name: [] for name in ("results", "totals", *self.breakdowns)}
        for each in reports:
            for name, rows in {
                "results": each.rows,
                "totals": each.totals,
                **each.breakdowns,
            }.items():
                lists[name] += self._rows(each, rows)
        observed = min((each.frame.observed for each in reports), default=None)
        return Response({"next": None, "observed": observed, "periods": periods, **lists})

    def _rows(self, report: Report[Any], rows: list[Any]) -> list[Row]:
        return list(self.row(rows, many=True, context={"cluster": report.frame.cluster}).data)


@_described(shapes.UsageReportSerializer)
class Usage(_Report):
    """Resource-hours by flavor, what of them was borrowed, and quota used and idle."""

    title, row = "usage", shapes.UsageRowSerializer

    def report(self, frame: Frame) -> Report[Any]:
        return usage_report(frame)


@_described(shapes.WaitReportSerializer)
class Waits(_Report):
    """The waits that ended in the period, and those still open at its end."""

    title, row, breakdowns = "waits", shapes.WaitRowSerializer, tuple(BREAKDOWNS)

    def report(self, frame: Frame) -> Report[Any]:
        return wait_report(frame)


@_described(shapes.OutcomeReportSerializer)
class Outcomes(_Report):
    """How workloads ended, evictions by reason, and the resource-hours that those threw away."""

    title, row = "outcomes", shapes.OutcomeRowSerializer

    def report(self, frame: Frame) -> Report[Any]:
        return outcome_report(frame)

    def columns(self) -> list[str]:
        return [
            "cluster",
            "scheduler",
            "group",
            "measure",
            "reason",
            "count",
            "flavor",
            "resource",
            "hours",
        ]

    def lines(self, row: Row) -> Iterator[Row]:
        for measure in ("outcomes", "evictions"):
            for reason, size in sorted(row[measure].items()):
                yield row | {"measure": measure, "reason": reason, "count": size}
        for measure in ("lost_to_preemption", "lost_to_evictions"):
            yield from (row | {"measure": measure} | each for each in row[measure] or ())
