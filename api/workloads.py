"""Serves workloads: their list, why one waits, the fit check, and live look-ups in a cluster."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from django.db.models import QuerySet
from django_filters.utils import translate_validation
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, DateTimeField, IntegerField, SerializerMethodField
from rest_framework.views import APIView

from api.base import Serializer, StrictSerializer, TimeTravelViewSet, access_for, refuse_unknown
from api.fields import Amount, ObjectUrl, OptionalText, count, optional_input, texts, time
from api.serializers import JobSerializer, ObjectSerializer, WorkloadSerializer
from dashboard.domain.edits import BadField
from dashboard.domain.explanations import Obstacle, Who
from dashboard.domain.pending_queues import NO_CAUSES
from dashboard.domain.timeline import TimelineEvent
from dashboard.models import Workload
from dashboard.queries.consistency import read_transaction
from dashboard.queries.filters import WorkloadFilters
from dashboard.queries.fit import answers, questions
from dashboard.queries.gpu_use.utilization import attach_gpu_readings
from dashboard.queries.lookups.faults import FAULTS
from dashboard.queries.lookups.jobs import find_job
from dashboard.queries.lookups.panel import live_panel
from dashboard.queries.queues.first_workloads import load_workloads
from dashboard.queries.routes import object_url
from dashboard.queries.workloads import explanations
from dashboard.queries.workloads.holdings import attach_holdings
from dashboard.queries.workloads.pending_queues import attach_causes_and_positions
from dashboard.queries.workloads.pod_counts import attach_pod_counts
from dashboard.queries.workloads.worker_explanations import (
    disconnection_warning,
    explain_with_workers,
)


class ReferenceSerializer(Serializer):
    url = ObjectUrl()
    namespace = CharField()
    name = CharField()
    job = JobSerializer(source="*")
    cluster_queue = OptionalText()


@extend_schema_serializer(component_name="Named")
class WorkloadAmountSerializer(Serializer):
    workload = ReferenceSerializer()
    amount = Amount()


class ShareSerializer(Serializer):
    workloads = IntegerField()
    amount = Amount()


@extend_schema_serializer(component_name="Rivals")
class CompetingWorkloadsSerializer(Serializer):
    total = IntegerField()
    named = WorkloadAmountSerializer(many=True)
    more = ShareSerializer(help_text="Further ones that you may see.")
    others = ShareSerializer(help_text="Those of other teams.")


class ObstacleSerializer(Serializer):
    cause = SerializerMethodField()
    text = CharField()
    blocks = serializers.BooleanField(source="cause.blocks")
    ends_at = DateTimeField(
        source="ends.at", allow_null=True, help_text="When a timed change is due to end it."
    )

    def get_cause(self, obstacle: Obstacle) -> str | None:
        return None if obstacle.cause.label in NO_CAUSES else obstacle.cause.label


class FlavorFitSerializer(Serializer):
    pod_set = OptionalText(help_text="Null unless it has several.")
    flavor = OptionalText()
    resource = CharField()
    needed = Amount(allow_null=False)
    available = Amount()
    maximum = Amount()
    ruled_out = OptionalText(help_text="Why the flavor does not suit it.")


class RemedySerializer(Serializer):
    who = serializers.ChoiceField([who.value for who in Who])
    text = CharField()


class ExplanationSerializer(Serializer):
    title = CharField()
    text = CharField()
    obstacles = ObstacleSerializer(many=True, help_text="The first is the cause.")
    flavors = FlavorFitSerializer(source="fits", many=True)
    resource = OptionalText(
        source="bottleneck.resource", help_text="What the amounts in `holders` and `ahead` are of."
    )
    holders = CompetingWorkloadsSerializer(allow_null=True)
    ahead = CompetingWorkloadsSerializer(allow_null=True)
    line_length = count(help_text="Null where only one namespace is read.")
    order = OptionalText(help_text="How the line is ordered, and whether jobs start in that order.")
    remedies = RemedySerializer(many=True)
    notes = texts()


class EstimateSerializer(Serializer):
    earliest = DateTimeField(help_text="The 10th percentile of its start.")
    likely = DateTimeField(help_text="The 50th.")
    latest = DateTimeField(help_text="The 90th.")
    basis = CharField()
    as_of = DateTimeField(help_text="The poll that it is counted from.")
    text = CharField()


class NoEstimateSerializer(Serializer):
    reason = CharField(
        help_text="blocked, paused, stalled, too-little-history, not-waiting-for-room, "
        "cause-unknown, past."
    )
    text = CharField()


class StageSerializer(Serializer):
    event = serializers.ChoiceField([event.value for event in TimelineEvent], source="step.event")
    at = DateTimeField(source="step.at")
    exact = serializers.BooleanField(
        source="step.is_exact", help_text="If false, it had happened by then."
    )
    seconds = serializers.FloatField(allow_null=True, help_text="Until the next, or the last poll.")
    reason = OptionalText(source="step.reason", help_text="The scheduler's.")
    preemptor = ReferenceSerializer(allow_null=True)
    preemptor_note = OptionalText(help_text="Stands in for one that cannot be named.")


class MessageSerializer(Serializer):
    reason = OptionalText()
    text = CharField()
    read_at = DateTimeField()


class WorkloadDetailSerializer(WorkloadSerializer):
    explanation = ExplanationSerializer(
        allow_null=True, help_text="Null unless it waits, or its pods have no node."
    )
    plain_text = SerializerMethodField(help_text="The explanation, to paste into a chat.")
    estimate = EstimateSerializer(source="explanation.estimate", allow_null=True)
    no_estimate = NoEstimateSerializer(source="explanation.no_estimate", allow_null=True)
    message = MessageSerializer(allow_null=True, help_text="The scheduler's own.")
    check_eta = DateTimeField(
        source="progress.expected_at",
        allow_null=True,
        help_text="When its pending admission check expects to pass, if that says so.",
    )
    timeline = StageSerializer(source="stages", many=True)
    worker_warning = SerializerMethodField(help_text="Which of its workers are disconnected.")

    def get_worker_warning(self, workload: Workload) -> str | None:
        return disconnection_warning(workload) or None

    def get_plain_text(self, workload: Any) -> str | None:
        link = self.context["request"].build_absolute_uri(object_url(workload))
        explanation = workload.explanation
        return explanation and explanations.as_plain_text(workload, explanation, link)


class WorkloadsViewSet(TimeTravelViewSet):
    """Lists workloads in the order first seen, finished and deleted ones included."""

    queryset = Workload.objects.none()
    filterset_class = WorkloadFilters

    def visible_rows(self) -> QuerySet[Workload]:
        return self.access.workloads().order_by("pk")

    def filter_queryset(self, _: Any) -> Any:
        """Filter with the user's rights, which decide whose copies and causes count."""
        filters = WorkloadFilters(self.request.query_params, self.access)
        if not filters.is_valid():
            raise translate_validation(filters.errors)
        return filters.qs

    def paginate_queryset(self, queryset: Any) -> Any:
        """Sort and page narrow rows, and only then load the page's workloads in full."""
        page = super().paginate_queryset(queryset.only("cluster"))
        return load_workloads(self.access, [row.pk for row in page or ()])

    def get_serializer_class(self) -> type[Serializer]:
        return WorkloadDetailSerializer if self.action == "retrieve" else WorkloadSerializer

    def complete(self, rows: Sequence[Any]) -> None:
        if self.action == "retrieve":
            for row in rows:
                row.explanation = explain_with_workers(self.access, row)
                row.stages = explanations.timeline(self.access, row)
                of_pods = row.explanation and row.explanation.pod_message
                row.message = of_pods or explanations.scheduler_message(self.access, row)
        else:
            attach_causes_and_positions(rows, local_too=True)
            self.access.links.attach(rows)
        attach_pod_counts(rows)
        attach_holdings(rows)
        attach_gpu_readings(rows)


class FitRequestSerializer(StrictSerializer):
    cluster = optional_input("Needed where the queue's name is on several.")
    scheduler = optional_input()
    namespace = optional_input()
    local_queue = optional_input("Kueue's. It may also come from the manifest.")
    cluster_queue = optional_input("Volcano's queue.")
    priority = optional_input("A priority class, or a number.")
    requests = serializers.DictField(
        default=dict, child=CharField(max_length=100), help_text="Quantities, for each pod."
    )
    pods = IntegerField(
        default=None,
        allow_null=True,
        help_text="1 by default.",
        min_value=1,
        max_value=questions.MAX_PODS,
    )
    flavor = optional_input("It selects this flavor's nodes, and tolerates their taints.")
    manifest = CharField(
        default="",
        allow_blank=True,
        trim_whitespace=False,
        help_text="YAML or JSON, in place of `requests`.",
    )


class QueueReferenceSerializer(ObjectSerializer):
    namespace = OptionalText()
    name = CharField()


class FitAnswerSerializer(Serializer):
    outcome = serializers.ChoiceField([outcome.value for outcome in answers.FitOutcome])
    text = CharField()
    cause = OptionalText()
    queue = QueueReferenceSerializer()
    priority = IntegerField()
    pods = IntegerField()
    pods_now = IntegerField(allow_null=True, help_text="How many of its pods would start at once.")
    placeable_pods = IntegerField(
        allow_null=True, help_text="How many the nodes have room for now, whatever the quota."
    )
    pods_ever = IntegerField(
        allow_null=True, help_text="How many could run together if nothing else ran."
    )
    requests = serializers.DictField(child=Amount(allow_null=False), help_text="Of all pods.")
    counted_requests = serializers.DictField(
        child=Amount(allow_null=False),
        allow_null=True,
        help_text="What the queue is charged, after defaults, exclusions and transformations.",
    )
    flavors = texts("Where it would start.")
    victims = CompetingWorkloadsSerializer(
        allow_null=True, help_text="Whom it would evict, where that is known."
    )
    resource = OptionalText(help_text="What the victims' amounts are of.")
    position = count()
    explanation = ExplanationSerializer(allow_null=True)
    estimate = EstimateSerializer(source="explanation.estimate", allow_null=True)
    no_estimate = NoEstimateSerializer(source="explanation.no_estimate", allow_null=True)
    other_queues = QueueReferenceSerializer(many=True, help_text="Yours that would start it now.")
    notes = texts()
    warnings = texts("Why the manifest, as it is written, would not reach the queue.")
    assumptions = texts("What the answer takes for granted.")


@extend_schema(request=FitRequestSerializer, responses=FitAnswerSerializer)
@api_view(["POST"])
@permission_classes([IsAuthenticated])
def fit_view(request: Request) -> Response:
    """Tells whether a job would start now, preempt, wait or never fit. Nothing is submitted."""
    refuse_unknown(request)
    if int(request.META.get("CONTENT_LENGTH") or 0) > questions.MAX_BODY_BYTES:
        raise serializers.ValidationError({"manifest": [questions.TOO_LARGE]})
    fields: dict[str, Any] = dict(FitRequestSerializer.from_request(request).validated_data)
    local_queue, cluster_queue = fields.pop("local_queue"), fields.pop("cluster_queue")
    question = questions.FitQuestion(queue=local_queue or cluster_queue, **fields)
    try:
        with read_transaction():
            answer = answers.check_fit(access_for(request), question)
            return Response(FitAnswerSerializer(answer, context={"request": request}).data)
    except BadField as error:
        queue_field = "cluster_queue" if cluster_queue and not local_queue else "local_queue"
        field = queue_field if error.name == "queue" else error.name
        raise serializers.ValidationError({field: [str(error)]}) from error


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
            access.links.attach([workload])
            attach_pod_counts([workload])
            attach_holdings([workload])
            attach_gpu_readings([workload])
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
