"""Serves the list of runs, as JSON or CSV."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.exceptions import ValidationError
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.serializers import BooleanField, CharField, DictField, IntegerField

from api import pagination
from api.base import Serializer, VisibleRowsViewSet, openapi_parameters
from api.csv_files import CsvRenderer, streamed_csv_file
from api.fields import (
    Amount,
    ObjectUrl,
    OptionalText,
    RoundedAmount,
    count,
    optional_url,
    texts,
    time,
)
from api.serializers import (
    FlavorResourceSerializer,
    HoldingSerializer,
    JobSerializer,
    ObjectSerializer,
)
from dashboard.domain.quantity import ZERO, as_number
from dashboard.models import Run
from dashboard.queries.consistency import read_transaction
from dashboard.queries.reports.base import PERIODS
from dashboard.queries.runs.by_gpu_hours import run_id
from dashboard.queries.runs.filters import PERIOD_PARAMETERS, RunFilters, RunList
from dashboard.queries.runs.rows import (
    ListedRun,
    RunPeriod,
    WaitState,
    attach_workloads,
    by_resource,
    gpus_among,
    load_runs,
)
from dashboard.queries.times import RangeParameters

_CSV_BATCH = 1000
_TIMES = ("created_at", "waiting_since", "reserved_at", "admitted_at", "ready_at", "ended_at")
_CSV_COLUMNS = (
    *("cluster", "scheduler", "namespace", "name", "uid", "job_kind", "job_name", "submitter"),
    *("local_queue", "cluster_queue", "worker_cluster", "priority", "priority_class", "flavors"),
    *("pods", "gpus", *_TIMES, "outcome", "reason", "polled_times", "incomplete", "estimated"),
    *("wait", "wait_seconds", "held_seconds", "gpu_hours"),
)
_HOURS = RoundedAmount()


class RunPodSetSerializer(Serializer):
    name = CharField()
    count = IntegerField()
    requests = DictField(child=Amount(allow_null=False), help_text="Of all its pods together.")


class ResourceHoursSerializer(FlavorResourceSerializer):
    hours = RoundedAmount(source="amount", allow_null=False, help_text="In base units times hours.")


class RunSerializer(ObjectSerializer):
    url = ObjectUrl("address")
    workload_url = optional_url("workload", "Null once the workload's row is no longer kept.")
    name = CharField(source="row.name")
    namespace = CharField(source="scope.namespace")
    uid = CharField(source="row.uid", help_text="The workload's.")
    job = JobSerializer(source="*")
    job_group = OptionalText(source="spec.job_group")
    local_queue = OptionalText(source="scope.local_queue")
    cluster_queue = OptionalText(source="scope.cluster_queue")
    submitter = OptionalText(source="scope.submitter")
    worker_cluster = OptionalText(help_text="MultiKueue's name for the worker that took it.")
    priority = count(source="spec.priority")
    priority_class = OptionalText(source="spec.priority_class")
    size = CharField(source="spec.size", help_text="Its class in the waits report.")
    pod_sets = RunPodSetSerializer(source="spec.pod_sets", many=True)
    requests = DictField(source="spec.requests", child=Amount(allow_null=False), allow_null=True)
    flavors = texts()
    holds = HoldingSerializer(
        source="spec.holds", many=True, allow_null=True, help_text="Before any of its pods ended."
    )
    created_at = time(help_text="When the workload was submitted.")
    waiting_since = time(help_text="Its submission, reactivation or last eviction.")
    reserved_at = time()
    admitted_at = time()
    ready_at = time()
    ended_at = time()
    outcome = OptionalText(help_text="Such as succeeded or preempted. Null until it has ended.")
    reason = OptionalText(source="row.reason", help_text="The scheduler's, for an eviction.")
    wait = OptionalText(source="row.wait", help_text=f"{', '.join(WaitState)}.")
    wait_seconds = count(source="row.wait_seconds", help_text="Until its admission.")
    held_seconds = count(help_text="For so long it held quota, within the period.")
    resource_hours = ResourceHoursSerializer(many=True, allow_null=True, help_text="Likewise.")
    gpu_hours = RoundedAmount(help_text="The sum of those that are of GPUs.")
    polled_times = texts("The names of those of its times that are only known from a poll.")
    incomplete = BooleanField(source="is_incomplete", help_text="It may have held more, or longer.")
    estimated = BooleanField(source="is_estimated", help_text="Its length or size is inferred.")


class RunsViewSet(VisibleRowsViewSet):
    """Lists each time that a workload held quota, the oldest first."""

    queryset = Run.objects.none()
    serializer_class = RunSerializer
    filterset_class = RunFilters

    def get_renderers(self) -> list[BaseRenderer]:
        return [JSONRenderer(), CsvRenderer()] if self.action == "list" else [JSONRenderer()]

    def visible_rows(self) -> QuerySet[Run]:
        return self.access.runs(self.access.visible_clusters).exclude(uid="")

    def get_object(self) -> ListedRun:
        return load_runs(self.access, [super().get_object().pk], RunPeriod())[0]

    def complete(self, rows: Sequence[ListedRun]) -> None:
        attach_workloads(self.access, rows)

    @extend_schema(
        parameters=[
            *openapi_parameters(RangeParameters),
            OpenApiParameter("period", description="In place of `from` and `to`.", enum=[*PERIODS]),
        ],
        responses={
            (200, "application/json"): RunSerializer(many=True),
            (200, "text/csv"): OpenApiTypes.STR,
        },
    )
    @read_transaction()
    def list(self, request: Request, *_: Any, **__: Any) -> Any:
        if "at" in request.query_params:
            raise ValidationError({"at": ["Runs have their own times. Give `from` and `to`."]})
        is_csv = isinstance(request.accepted_renderer, CsvRenderer)
        paging = () if is_csv else pagination.PARAMETERS
        self.refuse_unknown_filters(*PERIOD_PARAMETERS, *paging)
        runs = RunList(request.query_params, self.access, newest_first=False)
        if is_csv:
            resources = runs.resources()
            columns = [*_CSV_COLUMNS, *(f"{resource}_hours" for resource in resources)]
            rows = _csv_rows(runs, runs.all_ids(), resources)
            return streamed_csv_file("runs.csv", list(dict.fromkeys(columns)), rows)
        page = load_runs(self.access, self._page_ids(runs), runs.period)
        self.complete(page)
        return self.get_paginated_response(self.get_serializer(page, many=True).data)

    def _page_ids(self, runs: RunList) -> Sequence[int]:
        if not (order := runs.gpu_hours_order):
            rows = self.paginate_queryset(runs.sorted_by_columns().only("pk"))
            return [row.pk for row in rows or ()]
        paginator: Any = self.paginator
        size, last_values = paginator.read_request(self.request, runs.order)
        places = order.first(size + 1, int(last_values[0]) if last_values else None)
        if len(places) > size:
            paginator.continue_after([places[size - 1]])
        return [run_id(place) for place in places[:size]]


def _csv_rows(
    runs: RunList, ids: Sequence[int], resources: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Read the runs in short transactions, so that a slow download holds up nothing."""
    for start in range(0, len(ids), _CSV_BATCH):
        with read_transaction():
            batch = load_runs(runs.access, ids[start : start + _CSV_BATCH], runs.period)
        for run in batch:
            yield _csv_row(run, runs.zone, resources)


def _csv_row(run: ListedRun, zone: ZoneInfo, resources: Sequence[str]) -> dict[str, Any]:
    row, scope, spec = run.row, run.scope, run.spec
    hours = {}
    if run.resource_hours is not None:
        amounts = by_resource(run.resource_hours)
        hours = {f"{name}_hours": amounts.get(name, ZERO) for name in resources}
        hours["gpu_hours"] = gpus_among(run.resource_hours)
    return {
        "cluster": run.cluster.name,
        "scheduler": run.scheduler,
        "namespace": scope.namespace,
        "name": row.name,
        "uid": row.uid,
        "job_kind": run.job_kind,
        "job_name": run.job_name,
        "submitter": scope.submitter,
        "local_queue": scope.local_queue,
        "cluster_queue": scope.cluster_queue,
        "worker_cluster": run.worker_cluster,
        "priority": spec.priority,
        "priority_class": spec.priority_class,
        "flavors": " ".join(run.flavors),
        "pods": sum(pod_set.count for pod_set in spec.pod_sets),
        "gpus": None if spec.holds is None else as_number(gpus_among(spec.holds)),
        **{name: _in_zone(getattr(run, name), zone) for name in _TIMES},
        "outcome": run.outcome,
        "reason": row.reason,
        "polled_times": " ".join(run.polled_times),
        "incomplete": run.is_incomplete,
        "estimated": run.is_estimated,
        "wait": row.wait,
        "wait_seconds": row.wait_seconds,
        "held_seconds": run.held_seconds,
        **{column: _HOURS.to_representation(amount) for column, amount in hours.items()},
    }


def _in_zone(moment: datetime | None, zone: ZoneInfo) -> str:
    return moment.astimezone(zone).isoformat(timespec="seconds") if moment else ""
