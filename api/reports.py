"""Serves the three reports, as JSON or CSV."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.http import HttpResponse
from django.urls import reverse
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
from api.csv_files import CsvRenderer, csv_file
from api.fields import OptionalText, RoundedAmount, count, texts
from api.serializers import FlavorResourceSerializer
from dashboard.domain.history.series import from_epoch
from dashboard.queries.consistency import read_transaction
from dashboard.queries.reports.base import (
    Report,
    ReportParameters,
    ReportPeriod,
    report_periods,
    resolve_request,
)
from dashboard.queries.reports.outcomes import outcome_report
from dashboard.queries.reports.run_links import RunLinks
from dashboard.queries.reports.usage import COST_TABLES, usage_report
from dashboard.queries.reports.usage_rows import UsageRow
from dashboard.queries.reports.waits import BREAKDOWNS, wait_report

_PERIOD_COLUMNS = ("start", "end", "observed")
_TOTAL = "(total)"  # No queue, namespace, label value or resource can have this name.
Row = dict[str, Any]


class _RowSerializer(Serializer):
    cluster = serializers.SerializerMethodField(help_text="Null if it adds up several.")
    scheduler = CharField(help_text="`all` if it adds up several.")
    group = OptionalText(help_text="Null for what is in none, and in totals.")

    runs = serializers.SerializerMethodField(
        help_text="The URL of the runs that it counts. Null if it is of no namespace."
    )

    def get_runs(self, row: Any) -> str | None:
        links: RunLinks = self.context["links"]
        return links.to(row, self.context["table"])

    def get_cluster(self, _: object) -> str | None:
        first, *others = self.context["periods"]
        return None if others else str(first.cluster)


class UsageRowSerializer(_RowSerializer):
    flavor = OptionalText()
    resource = CharField()
    hours = RoundedAmount(help_text="Quota held, in base units times hours.")
    borrowed_hours = RoundedAmount(help_text="The part of that which was borrowed.")
    quota_hours = RoundedAmount(help_text="Nominal, of the queues that this group alone used.")
    of_quota = RoundedAmount(
        help_text="hours / quota_hours, over the time for which the quota is known. "
        "Null if it also used a shared queue."
    )
    idle_hours = RoundedAmount(
        help_text="Quota that nobody used while another queue waited for its like."
    )
    incomplete = BooleanField(source="is_partial", help_text="Some use or quota was unknown.")
    estimated = BooleanField(
        source="is_estimated", help_text="The length or size of some run is inferred."
    )
    admitted_hours = RoundedAmount(help_text="The part of `hours` after admission.")
    running_hours = RoundedAmount(help_text="The part of that in which pods are known to have run.")
    running_unknown_hours = RoundedAmount(
        allow_null=False, help_text="The part of `hours` for which nothing tells whether pods ran."
    )
    carried_quota_hours = RoundedAmount(
        help_text="The part of `quota_hours` that no poll observed, and is taken from the nearest."
    )
    peak = RoundedAmount(help_text="The most that was held at once, in base units.")
    p95 = RoundedAmount(help_text="What was held stayed within this for 95% of the time.")
    peak_demand = RoundedAmount(help_text="The most that pending workloads requested at once.")
    p95_demand = RoundedAmount()
    cost = RoundedAmount(help_text="Of the hours that have a price. Null if none has.")
    currency = OptionalText()
    unpriced_hours = RoundedAmount(help_text="The part of `hours` with no price, if any are set.")
    measured_hours = RoundedAmount(
        help_text="The part of `hours` whose GPU utilization is known. Null if none is."
    )
    busy_hours = RoundedAmount(help_text="`measured_hours` times their mean utilization.")
    admitted_unknown_hours = RoundedAmount(
        allow_null=False, help_text="The part of `hours` that may or may not have been admitted."
    )
    flavor_unknown = BooleanField(
        source="lacks_flavor", help_text="It has the runs whose flavor is unknown."
    )
    peak_incomplete = BooleanField(
        source="is_peak_partial", help_text="`peak` and `p95` are lower bounds."
    )
    cost_incomplete = serializers.SerializerMethodField(help_text="`cost` is a lower bound.")

    def get_cost_incomplete(self, row: UsageRow) -> bool:
        return bool(row.currency) and row.is_cost_partial


class CostRowSerializer(_RowSerializer):
    cost = RoundedAmount(help_text="Of all flavors and resources. Null if no hour has a price.")
    currency = CharField()
    cost_incomplete = BooleanField(source="is_cost_partial", help_text="It is a lower bound.")
    unpriced_resources = texts("Some hours of these have no price.")
    incomplete = BooleanField(source="is_partial", help_text="Some use was unknown.")
    estimated = BooleanField(source="is_estimated")


class WaitRowSerializer(_RowSerializer):
    priority = count(help_text="Null if unknown, or not split by.")
    size = OptionalText()
    started = IntegerField()
    withdrawn = IntegerField(help_text="Deleted, deactivated or failed while it waited.")
    still_waiting = IntegerField(help_text="At the end of the period. They count in the times.")
    median_seconds = FloatField(source="median", allow_null=True)
    p90_seconds = count(source="p90")
    longest_seconds = count(source="longest")
    longest_still_waiting_seconds = count(source="longest_still_waiting")
    unmeasured = IntegerField(help_text="Further waits that started, but whose length is unknown.")
    incomplete = BooleanField(source="is_partial", help_text="Some wait is unmeasured.")


class LostSerializer(FlavorResourceSerializer):
    hours = RoundedAmount(source="amount", allow_null=False)


class OutcomeRowSerializer(_RowSerializer):
    outcomes = DictField(child=IntegerField())
    evictions = DictField(child=IntegerField(), help_text="By the scheduler's reason.")
    lost_to_preemption = LostSerializer(
        many=True,
        allow_null=True,
        help_text="Null where preemption cannot be told apart, or none of the loss is known.",
    )
    lost_to_evictions = LostSerializer(many=True, allow_null=True, help_text="For any reason.")
    unmeasured_preemptions = count(help_text="So many have lost more than is shown, or may have.")
    unmeasured_evictions = IntegerField(help_text="The same, for any reason.")
    incomplete = BooleanField(source="is_partial", help_text="Either of those is above 0.")
    estimated = BooleanField(
        source="is_estimated", help_text="The length or size of some evicted run is inferred."
    )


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
    costs = CostRowSerializer(many=True, help_text="One for each group, if there are prices.")
    total_costs = CostRowSerializer(many=True)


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


def _period_cells(periods: Sequence[ReportPeriod]) -> Row:
    """Return the span that covers all these periods, and the least of their observed shares."""
    start = min(period.local_start for period in periods).isoformat()
    end = max(period.local_end for period in periods).isoformat()
    observed = min(period.observed for period in periods)
    return dict(zip(_PERIOD_COLUMNS, (start, end, observed), strict=True))


def _report_schema(answer: type[Serializer]) -> Any:
    responses: Any = {(200, "application/json"): answer, (200, "text/csv"): OpenApiTypes.STR}
    get = extend_schema(parameters=openapi_parameters(ReportParameters), responses=responses)
    return extend_schema_view(get=get)


class _ReportView(APIView):
    renderer_classes = (JSONRenderer, CsvRenderer)
    title: str
    row_serializer: type[Serializer]
    build_report: Callable[[Sequence[ReportPeriod]], Report[Any]]
    breakdowns: tuple[str, ...] = ()
    # In a CSV the period follows this column. New ones go last, so that no column ever moves.
    last_before_period: str

    def csv_columns(self) -> list[str]:
        return [name for name in map(str, self.row_serializer().fields) if name != "runs"]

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
        by_report = report_periods(access, clusters, question, is_alone=bool(wanted))
        reports = list(map(self.build_report, by_report))
        if isinstance(request.accepted_renderer, CsvRenderer):
            has_totals = parameters["totals"] == "true"
            csv_rows = (row for report in reports for row in self._as_csv(report, has_totals))
            first_day = from_epoch(question.start).astimezone(question.zone)
            file_name = f"{self.title}-by-{question.grouping}-from-{first_day:%Y-%m-%d}.csv"
            columns = self.csv_columns()
            index = columns.index(self.last_before_period) + 1
            columns[index:index] = _PERIOD_COLUMNS
            columns += ["total"] if has_totals else []
            return csv_file(file_name, columns, csv_rows)
        lists: dict[str, list[Row]] = {name: [] for name in ("results", "totals", *self.breakdowns)}
        for report in reports:
            tables = {"results": report.rows, "totals": report.totals, **report.breakdowns}
            for name, rows in tables.items():
                lists[name] += self._serialize(report, name, rows)
        all_periods = [period for report in reports for period in report.periods]
        observed = min((period.observed for period in all_periods), default=None)
        periods = PeriodSerializer(all_periods, many=True).data
        return Response({"next": None, "observed": observed, "periods": periods, **lists})

    def _serialize(self, report: Report[Any], table: str, rows: list[Any]) -> list[Row]:
        links = RunLinks(report.periods, self.request.build_absolute_uri(reverse("api:runs")))
        context = {"periods": report.periods, "links": links, "table": table}
        serializer = CostRowSerializer if table in COST_TABLES else self.row_serializer
        return list(serializer(rows, many=True, context=context).data)

    def _as_csv(self, report: Report[Any], has_totals: bool) -> Iterator[Row]:
        """Yield the report's rows and then its totals, which say what they add up."""
        tables: list[tuple[str, list[Any], Row]] = [("results", report.rows, {})]
        if has_totals:
            costs, total_costs = (report.breakdowns.get(name, []) for name in COST_TABLES)
            tables += [
                ("totals", report.totals, {"group": _TOTAL}),
                ("costs", costs, {"resource": _TOTAL}),
                ("total_costs", total_costs, {"group": _TOTAL, "resource": _TOTAL}),
            ]
        period_cells = _period_cells(report.periods)
        for table, rows, marks in tables:
            for row in self._serialize(report, table, rows):
                yield from self.csv_rows(row | marks | period_cells | {"total": bool(marks)})


@_report_schema(UsageReportSerializer)
class UsageView(_ReportView):
    """Reports resource-hours by flavor, how many were borrowed, and quota used and idle."""

    title, row_serializer, breakdowns = "usage", UsageRowSerializer, COST_TABLES
    build_report = staticmethod(usage_report)
    last_before_period = "incomplete"


@_report_schema(WaitReportSerializer)
class WaitsView(_ReportView):
    """Reports the waits that ended in the period, and those still open at its end."""

    title, row_serializer, breakdowns = "waits", WaitRowSerializer, tuple(BREAKDOWNS)
    build_report = staticmethod(wait_report)
    last_before_period = "longest_still_waiting_seconds"


@_report_schema(OutcomeReportSerializer)
class OutcomesView(_ReportView):
    """Reports how workloads ended, evictions by reason, and the resource-hours lost to those."""

    title, row_serializer = "outcomes", OutcomeRowSerializer
    build_report = staticmethod(outcome_report)
    last_before_period = "hours"

    def csv_columns(self) -> list[str]:
        grouping = ["cluster", "scheduler", "group"]
        return [
            *grouping,
            "measure",
            "reason",
            "count",
            "flavor",
            "resource",
            "hours",
            "incomplete",
            "estimated",
        ]

    def csv_rows(self, row: Row) -> Iterator[Row]:
        """Flatten the row into one CSV row for each count, and one for each lost resource.

        A loss of which nothing is known has a row with no hours."""
        for measure in ("outcomes", "evictions"):
            for reason, size in sorted(row[measure].items()):
                yield row | {
                    "measure": measure,
                    "reason": reason,
                    "count": size,
                    "incomplete": False,
                    "estimated": False,
                }
        for measure, unmeasured in (
            ("lost_to_preemption", row["unmeasured_preemptions"]),
            ("lost_to_evictions", row["unmeasured_evictions"]),
        ):
            is_unknown = row[measure] is None
            marks = {"measure": measure, "incomplete": is_unknown or bool(unmeasured)}
            for loss in [{}] if is_unknown else row[measure]:
                yield row | marks | loss
