"""Serves the three reports, as JSON or CSV."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, DictField, FloatField, IntegerField
from rest_framework.views import APIView

from api.base import Serializer, access_for, openapi_parameters, refuse_unknown
from api.fields import Amount, OptionalText, count, texts
from api.serializers import FlavorResourceSerializer
from dashboard.domain.history.series import from_epoch
from dashboard.queries.consistency import read_transaction
from dashboard.queries.reports.base import Report, ReportParameters, ReportPeriod, resolve_request
from dashboard.queries.reports.outcomes import outcome_report
from dashboard.queries.reports.usage import usage_report
from dashboard.queries.reports.waits import BREAKDOWNS, wait_report

_FORMULA_SIGNS = ("=", "+", "-", "@")
_PERIOD_COLUMNS = ("start", "end", "observed")
Row = dict[str, Any]


class RoundedAmount(Amount):
    def to_representation(self, value: Decimal) -> float:  # type: ignore[override]
        return super().to_representation(Decimal(f"{value:.6f}"))


class _RowSerializer(Serializer):
    cluster = serializers.SerializerMethodField()
    scheduler = CharField()
    group = OptionalText(help_text="Null for what is in none, and in totals.")

    def get_cluster(self, _: object) -> str:
        return str(self.context["cluster"])


class UsageRowSerializer(_RowSerializer):
    flavor = OptionalText()
    resource = CharField()
    hours = RoundedAmount(help_text="Allocated, in base units times hours.")
    borrowed_hours = RoundedAmount(help_text="The part of that which was borrowed.")
    quota_hours = RoundedAmount(help_text="Nominal, of the queues that this group alone used.")
    of_quota = RoundedAmount(help_text="hours / quota_hours. Null if it also used a shared queue.")
    idle_hours = RoundedAmount(
        help_text="Quota that nobody used while another queue waited for its like."
    )
    incomplete = BooleanField(source="is_partial", help_text="Some use or quota was unknown.")


class WaitRowSerializer(_RowSerializer):
    priority = count(help_text="Null if unknown, or not split by.")
    size = OptionalText()
    started = IntegerField()
    withdrawn = IntegerField(help_text="Deleted, deactivated or failed while it waited.")
    still_waiting = IntegerField(help_text="At the end of the period. They count in the times.")
    median_seconds = FloatField(source="median")
    p90_seconds = IntegerField(source="p90")
    longest_seconds = IntegerField(source="longest")
    longest_still_waiting_seconds = count(source="longest_still_waiting")


class LostSerializer(FlavorResourceSerializer):
    hours = RoundedAmount(source="amount", allow_null=False)


class OutcomeRowSerializer(_RowSerializer):
    outcomes = DictField(child=IntegerField())
    evictions = DictField(child=IntegerField(), help_text="By the scheduler's reason.")
    lost_to_preemption = LostSerializer(
        many=True, allow_null=True, help_text="Null where preemption cannot be told apart."
    )
    lost_to_evictions = LostSerializer(many=True, help_text="For any reason.")


class PeriodSerializer(Serializer):
    cluster = CharField(source="cluster.name")
    start = serializers.SerializerMethodField()
    end = serializers.SerializerMethodField(help_text="Not included.")
    observed = FloatField(help_text="The share of the period that was polled, from 0 to 1.")
    observed_seconds = IntegerField()
    notes = texts()

    def get_start(self, period: ReportPeriod) -> str:
        return period.local_start.isoformat()

    def get_end(self, period: ReportPeriod) -> str:
        return period.local_end.isoformat()


class _ReportSerializer(Serializer):
    next = serializers.URLField(allow_null=True, help_text="Always null: a report is whole.")
    observed = FloatField(allow_null=True, help_text="The least of the periods' shares.")
    periods = PeriodSerializer(many=True, help_text="One for each cluster.")


@extend_schema_serializer(many=False)
class UsageReportSerializer(_ReportSerializer):
    results = UsageRowSerializer(many=True)
    totals = UsageRowSerializer(many=True)


@extend_schema_serializer(many=False)
class WaitReportSerializer(_ReportSerializer):
    results = WaitRowSerializer(many=True)
    totals = WaitRowSerializer(many=True)
    by_priority = WaitRowSerializer(many=True)
    by_size = WaitRowSerializer(many=True)


@extend_schema_serializer(many=False)
class OutcomeReportSerializer(_ReportSerializer):
    results = OutcomeRowSerializer(many=True)
    totals = OutcomeRowSerializer(many=True)


class CsvRenderer(JSONRenderer):
    """Makes DRF accept `format=csv`. The view writes the file, so this renders only errors."""

    media_type = "text/csv"
    format = "csv"

    def render(self, data: Any, _: Any = None, renderer_context: Any = None) -> bytes:
        renderer_context["response"]["Content-Type"] = JSONRenderer.media_type
        return super().render(data)


def csv_file(name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = str(content_disposition_header(True, name))
    writer = csv.writer(response)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return response


def _cell(value: object) -> str:
    """Format a CSV cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text


def _report_schema(answer: type[Serializer]) -> Any:
    responses: Any = {(200, "application/json"): answer, (200, "text/csv"): OpenApiTypes.STR}
    get = extend_schema(parameters=openapi_parameters(ReportParameters), responses=responses)
    return extend_schema_view(get=get)


class _ReportView(APIView):
    renderer_classes = (JSONRenderer, CsvRenderer)
    title: str
    row_serializer: type[Serializer]
    build_report: Callable[[ReportPeriod], Report[Any]]
    breakdowns: tuple[str, ...] = ()

    def csv_columns(self) -> list[str]:
        return list(self.row_serializer().fields)

    def csv_rows(self, row: Row) -> Iterator[Row]:
        yield row

    @read_transaction()
    def get(self, request: Request) -> HttpResponse:
        form, access = ReportParameters(request.query_params), access_for(request)
        refuse_unknown(request, *form.fields)
        parameters = form.read()
        wanted = parameters["cluster"]
        clusters = [cluster for cluster in access.visible_clusters if wanted in ("", cluster.name)]
        if wanted and not clusters:
            raise NotFound("No such cluster.")
        question = resolve_request(parameters, clusters)
        report_periods = (
            ReportPeriod(access, cluster, question, is_alone=bool(wanted)) for cluster in clusters
        )
        reports = [self.build_report(period) for period in report_periods]
        periods = PeriodSerializer([report.period for report in reports], many=True).data
        if isinstance(request.accepted_renderer, CsvRenderer):
            csv_rows = (
                csv_row | {name: period[name] for name in _PERIOD_COLUMNS}
                for report, period in zip(reports, periods, strict=True)
                for row in self._serialize(report, report.rows)
                for csv_row in self.csv_rows(row)
            )
            first_day = from_epoch(question.start).astimezone(question.zone)
            file_name = f"{self.title}-by-{question.grouping}-from-{first_day:%Y-%m-%d}.csv"
            return csv_file(file_name, [*self.csv_columns(), *_PERIOD_COLUMNS], csv_rows)
        lists: dict[str, list[Row]] = {name: [] for name in ("results", "totals", *self.breakdowns)}
        for report in reports:
            tables = {"results": report.rows, "totals": report.totals, **report.breakdowns}
            for name, rows in tables.items():
                lists[name] += self._serialize(report, rows)
        observed = min((report.period.observed for report in reports), default=None)
        return Response({"next": None, "observed": observed, "periods": periods, **lists})

    def _serialize(self, report: Report[Any], rows: list[Any]) -> list[Row]:
        context = {"cluster": report.period.cluster}
        return list(self.row_serializer(rows, many=True, context=context).data)


@_report_schema(UsageReportSerializer)
class UsageView(_ReportView):
    """Reports resource-hours by flavor, how many were borrowed, and quota used and idle."""

    title, row_serializer = "usage", UsageRowSerializer
    build_report = staticmethod(usage_report)


@_report_schema(WaitReportSerializer)
class WaitsView(_ReportView):
    """Reports the waits that ended in the period, and those still open at its end."""

    title, row_serializer, breakdowns = "waits", WaitRowSerializer, tuple(BREAKDOWNS)
    build_report = staticmethod(wait_report)


@_report_schema(OutcomeReportSerializer)
class OutcomesView(_ReportView):
    """Reports how workloads ended, evictions by reason, and the resource-hours lost to those."""

    title, row_serializer = "outcomes", OutcomeRowSerializer
    build_report = staticmethod(outcome_report)

    def csv_columns(self) -> list[str]:
        grouping = ["cluster", "scheduler", "group"]
        return [*grouping, "measure", "reason", "count", "flavor", "resource", "hours"]

    def csv_rows(self, row: Row) -> Iterator[Row]:
        """Flatten the row into one CSV row for each count, and one for each lost resource."""
        for measure in ("outcomes", "evictions"):
            for reason, size in sorted(row[measure].items()):
                yield row | {"measure": measure, "reason": reason, "count": size}
        for measure in ("lost_to_preemption", "lost_to_evictions"):
            yield from (row | {"measure": measure} | loss for loss in row[measure] or ())
