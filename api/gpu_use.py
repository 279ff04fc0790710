"""Serves a workload's GPU utilization, the idle jobs, and who could start in their place."""

from typing import Any

from django.core import signing
from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_serializer
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.fields import (
    BooleanField,
    CharField,
    DateTimeField,
    FloatField,
    IntegerField,
    SerializerMethodField,
    URLField,
)
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from api import pagination
from api.base import Serializer, access_for, openapi_parameters, refuse_unknown
from api.fields import Amount, ObjectUrl, OptionalText, texts
from api.serializers import HoldingSerializer, JobSerializer
from api.workloads import ReferenceSerializer, WorkloadsViewSet
from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import from_epoch, to_epoch
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.consistency import read_transaction
from dashboard.queries.gpu_use.collection import has_current_use
from dashboard.queries.gpu_use.could_start import (
    MAX_NAMED,
    CouldStart,
    forecast_starts,
    select_idle_jobs,
)
from dashboard.queries.gpu_use.idle import IdleJob, attach_workloads, rank_idle_jobs
from dashboard.queries.gpu_use.utilization import read_gpu_series
from dashboard.queries.times import RangeParameters

_CLUSTER = OpenApiParameter("cluster", description="Only jobs that run or are managed there.")
_WORKLOAD = OpenApiParameter("workload", description="An idle job's uid. Default: all idle jobs.")


class GpuStepSerializer(Serializer):
    at = DateTimeField(help_text="Its start.")
    utilization = FloatField(help_text="The mean over its GPUs, from 0 to 1.")


@extend_schema_serializer(many=False)
class GpuSeriesSerializer(Serializer):
    step_seconds = IntegerField()
    results = GpuStepSerializer(many=True)


class GpuSeriesViewSet(WorkloadsViewSet):
    """Lists the workload's GPU utilization, oldest first. A step that is unknown is left out."""

    @extend_schema(parameters=openapi_parameters(RangeParameters), responses=GpuSeriesSerializer)
    @read_transaction()
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        workload = self.get_object()
        refuse_unknown(request, "from", "to", "tz")
        bounds = RangeParameters(request.query_params).read()
        self.access.links.attach([workload])
        steps = [
            {"at": from_epoch(start), "utilization": utilization}
            for start, utilization in read_gpu_series(workload).items()
            if not (bounds["from"] and start + STEP_SECONDS <= to_epoch(bounds["from"]))
            and not (bounds["to"] and start >= to_epoch(bounds["to"]))
        ]
        return Response(GpuSeriesSerializer({"step_seconds": STEP_SECONDS, "results": steps}).data)


class IdleJobSerializer(Serializer):
    url = ObjectUrl(source="workload", help_text="Its workload's.")
    cluster = CharField(source="workload.cluster.name")
    scheduler = CharField(source="workload.scheduler")
    namespace = CharField(source="workload.namespace")
    name = CharField(source="workload.name")
    uid = CharField(source="workload.uid")
    job = JobSerializer(source="workload")
    cluster_queue = OptionalText(source="workload.cluster_queue")
    submitter = OptionalText(source="workload.submitter")
    gpus = Amount(allow_null=False, help_text="A MIG device counts as one.")
    holds = HoldingSerializer(source="run.held", many=True, help_text="Those GPUs.")
    idle_since = DateTimeField(source="run.idle_since")
    measured_at = DateTimeField(source="run.measured_at", help_text="The next three end then.")
    idle_seconds = IntegerField()
    gpu_hours = Amount(allow_null=False)
    cost = Amount(help_text="Null if none of those hours has a price.")
    cost_is_lower_bound = BooleanField(source="is_partly_priced", help_text="Some have none.")
    currency = OptionalText()
    could_start_url = SerializerMethodField(help_text="Who could start if it gave them up.")

    def get_could_start_url(self, job: IdleJob) -> str:
        link = reverse("api:could-start", query=job.could_start_query)
        return str(self.context["request"].build_absolute_uri(link))


class IdleJobsSerializer(Serializer):
    next = URLField(allow_null=True)
    unmeasured_clusters = texts("They have no recent measurement, so their idle jobs are unknown.")
    results = IdleJobSerializer(many=True)


def _requested_clusters(request: Request, access: Access) -> list[Cluster]:
    name = request.query_params.get("cluster")
    return [cluster for cluster in access.visible_clusters if name in (None, "", cluster.name)]


class IdleJobsView(APIView):
    """Lists the jobs whose GPUs have all been at zero for an hour, the costliest first."""

    @extend_schema(parameters=[_CLUSTER, pagination.PagingSerializer], responses=IdleJobsSerializer)
    @read_transaction()
    def get(self, request: Request) -> Response:
        refuse_unknown(request, "cluster", *pagination.PARAMETERS)
        paging = pagination.PagingSerializer(data=request.query_params)
        paging.is_valid(raise_exception=True)
        # Each measurement changes the costs, so the cursor can only count rows.
        signer, cursor = signing.Signer(salt=request.path), paging.validated_data["cursor"]
        try:
            start = signer.unsign_object(cursor) if cursor else 0
        except signing.BadSignature as error:
            raise ValidationError({"cursor": ["Not from this list. Follow `next`."]}) from error
        end = start + min(paging.validated_data["page_size"], pagination.MAX_PAGE_SIZE)
        access = access_for(request)
        clusters = _requested_clusters(request, access)
        jobs = rank_idle_jobs(access, clusters)
        attach_workloads(access, jobs[start:end])
        link = replace_query_param(request.build_absolute_uri(), "cursor", signer.sign_object(end))
        answer = {
            "next": link if end < len(jobs) else None,
            "unmeasured_clusters": [row.name for row in clusters if not has_current_use(row)],
            "results": jobs[start:end],
        }
        return Response(IdleJobsSerializer(answer, context={"request": request}).data)


class CouldStartSerializer(Serializer):
    total = SerializerMethodField(help_text="Null where only one namespace is read.")
    named = ReferenceSerializer(many=True, help_text=f"The first {MAX_NAMED} that you may see.")
    others = IntegerField(help_text="How many are other teams'.")
    unplaced = IntegerField(help_text="How many more would get quota, but too few nodes.")
    evicted = IntegerField(help_text="How many running workloads those would preempt.")
    caveats = texts()

    def get_total(self, answer: CouldStart) -> int | None:
        return answer.size if answer.is_known else None


class CouldStartView(APIView):
    """Tells which waiting workloads could start if idle jobs stopped. Nothing is stopped."""

    @extend_schema(parameters=[_CLUSTER, _WORKLOAD], responses=CouldStartSerializer)
    @read_transaction()
    def get(self, request: Request) -> Response:
        refuse_unknown(request, "cluster", "workload")
        access, uid = access_for(request), request.query_params.get("workload", "")
        jobs = select_idle_jobs(access, _requested_clusters(request, access), uid)
        if jobs is None:
            raise NotFound("No idle job has that uid.")
        (answer,) = forecast_starts(access, [jobs])
        return Response(CouldStartSerializer(answer, context={"request": request}).data)
