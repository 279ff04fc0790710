"""`jobs/NAMESPACE/NAME/`: a job's workload, or why it has none."""

from http import HTTPStatus
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField
from rest_framework.views import APIView

from api.base import access_of, refuse_unknown
from api.fields import OptionalText
from api.live import LiveEventsSerializer
from api.serializers import Serializer, WorkloadSerializer
from dashboard.queries.lookups.jobs import Unqueued, find_job
from dashboard.queries.workloads.lines import attach_lines


class NoWorkloadReasonSerializer(Serializer):
    scheduler = CharField()
    reason = CharField(help_text="Such as no-queue-label or priority-class-missing.")
    text = CharField()
    remedy = CharField()


class FoundJobSerializer(Serializer):
    cluster = CharField()
    namespace = CharField()
    group = OptionalText()
    kind = CharField()
    name = CharField(help_text="The job's, also where a pod's or a workload's was asked for.")
    workload = WorkloadSerializer(allow_null=True)
    reasons = NoWorkloadReasonSerializer(many=True, help_text="Why it has no workload.")
    events = LiveEventsSerializer(allow_null=True, help_text="Null if it has a workload.")


class UnaskedClusterSerializer(Serializer):
    cluster = CharField()
    code = CharField()
    message = CharField()


class NoSuchJobSerializer(Serializer):
    detail = CharField()
    unasked = UnaskedClusterSerializer(many=True, help_text="The job may be in one of these.")


class Jobs(APIView):
    """Takes the name of a job, workload or pod. Asks the clusters if nothing stored has it."""

    @extend_schema(
        parameters=[OpenApiParameter("cluster", description="Look only in this one.")],
        responses={200: FoundJobSerializer, 404: NoSuchJobSerializer},
    )
    def get(self, request: Request, namespace: str, name: str) -> Response:
        refuse_unknown(request, "cluster")
        access = access_of(request)
        search = find_job(access, namespace, name, request.query_params.get("cluster", ""))
        if workload := search.workload:
            attach_lines([workload], locally=True)
            found = {
                "cluster": workload.cluster.name,
                "namespace": workload.namespace,
                "group": workload.job_group,
                "kind": workload.job_kind,
                "name": workload.job_name,
                "workload": workload,
                "reasons": [],
                "events": None,
            }
        elif search.unqueued:
            found = _without_workload(search.unqueued)
        else:
            unasked = [{"cluster": each.name, **why._asdict()} for each, why in search.unasked]
            return Response({"detail": "Not found.", "unasked": unasked}, HTTPStatus.NOT_FOUND)
        context = {"request": request, "access": access}
        return Response(FoundJobSerializer(found, context=context).data)


def _without_workload(job: Unqueued) -> dict[str, Any]:
    reasons = [
        {"scheduler": adapter.name, "reason": why.label, "text": why.text, "remedy": why.remedy}
        for adapter, why in job.reasons
    ]
    return job._asdict() | {"cluster": job.cluster.name, "workload": None, "reasons": reasons}
