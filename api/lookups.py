"""Serves the endpoints that ask a cluster directly: `jobs/NAMESPACE/NAME/` and `live/`."""

from http import HTTPStatus
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, DateTimeField, IntegerField
from rest_framework.views import APIView

from api.base import Serializer, access_for, refuse_unknown
from api.fields import OptionalText, count, texts, time
from api.lists import WorkloadsViewSet
from api.serializers import WorkloadSerializer
from dashboard.queries.lookups.faults import FAULTS
from dashboard.queries.lookups.jobs import find_job
from dashboard.queries.lookups.panel import live_panel
from dashboard.queries.workloads.pending_queues import attach_causes_and_positions


class ProblemSerializer(Serializer):
    code = CharField(
        help_text="dump, not-served, busy, timeout, forbidden, too-large, failed or gone."
    )
    message = CharField()


def _problem(help_text: str = "Why this part could not be read.") -> ProblemSerializer:
    return ProblemSerializer(source="problem", allow_null=True, help_text=help_text)


class PodFaultSerializer(Serializer):
    fault = CharField(source="label", help_text=", ".join(FAULTS))
    title = CharField()
    advice = CharField()
    reason = OptionalText()
    message = OptionalText()
    container = OptionalText()
    pods = texts("The first few that have it.")
    pod_count = IntegerField()
    seen_at = time(help_text="Set where an event told it, and not the pods as they are now.")


class LivePodsSerializer(Serializer):
    error = _problem()
    total = count()
    phases = serializers.DictField(
        source="stages", child=IntegerField(), help_text="Also Gated, Terminating."
    )
    faults = PodFaultSerializer(many=True)
    truncated = serializers.BooleanField(source="is_cut")


class LiveEventSerializer(Serializer):
    type = CharField()
    reason = CharField()
    message = CharField()
    kind = CharField(help_text="Of the object that it is about.")
    name = CharField()
    count = IntegerField(source="times")
    first_at = time()
    last_at = time()


class LiveEventsSerializer(Serializer):
    error = _problem("Why some or all could not be read.")
    results = LiveEventSerializer(source="items", many=True, help_text="The newest first.")
    truncated = serializers.BooleanField(source="is_cut")


class ManifestSerializer(Serializer):
    kind = CharField()
    name = CharField()
    error = _problem()
    yaml = OptionalText(help_text="Values that may be secret read `(hidden)`.")


class LivePanelSerializer(Serializer):
    read_at = DateTimeField()
    error = _problem("Set when no part could be read, all for this reason.")
    pods = LivePodsSerializer()
    events = LiveEventsSerializer()
    manifests = ManifestSerializer(many=True)


class LiveViewSet(WorkloadsViewSet):
    """Asks the cluster for the workload's pods, events and YAML. Each part has its own error."""

    @extend_schema(responses=LivePanelSerializer)
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        refuse_unknown(request)
        return Response(LivePanelSerializer(live_panel(self.access, self.get_object())).data)


class NoWorkloadReasonSerializer(Serializer):
    scheduler = CharField(source="adapter.name")
    reason = CharField(
        source="why.label", help_text="Such as no-queue-label or priority-class-missing."
    )
    text = CharField(source="why.text")
    remedy = CharField(source="why.remedy")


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


class JobsView(APIView):
    """Finds a job, workload or pod by name. It asks the clusters if nothing stored matches."""

    @extend_schema(
        parameters=[OpenApiParameter("cluster", description="Look only in this one.")],
        responses={200: FoundJobSerializer, 404: NoSuchJobSerializer},
    )
    def get(self, request: Request, namespace: str, name: str) -> Response:
        refuse_unknown(request, "cluster")
        access = access_for(request)
        search = find_job(access, namespace, name, request.query_params.get("cluster", ""))
        if workload := search.workload:
            attach_causes_and_positions([workload], local_too=True)
            job = {
                "cluster": workload.cluster.name,
                "namespace": workload.namespace,
                "group": workload.job_group,
                "kind": workload.job_kind,
                "name": workload.job_name,
                "workload": workload,
                "reasons": [],
                "events": None,
            }
        elif unqueued := search.unqueued:
            job = unqueued._asdict() | {"cluster": unqueued.cluster.name, "workload": None}
            job["reasons"] = [{"adapter": adapter, "why": why} for adapter, why in unqueued.reasons]
        else:
            problems = search.unasked
            unasked = [{"cluster": cluster.name, **why._asdict()} for cluster, why in problems]
            return Response({"detail": "Not found.", "unasked": unasked}, HTTPStatus.NOT_FOUND)
        context = {"request": request, "access": access}
        return Response(FoundJobSerializer(job, context=context).data)
