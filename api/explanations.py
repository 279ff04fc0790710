"""Serializes why a workload waits and when it will start, and serves the fit check at `fit/`."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import api_view, permission_classes
from rest_framework.fields import CharField, DateTimeField, IntegerField, SerializerMethodField
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from api.base import Serializer, StrictSerializer, access_for, refuse_unknown
from api.fields import Amount, ObjectUrl, OptionalText, count, optional_input, texts
from api.serializers import JobSerializer, ObjectSerializer, WorkloadSerializer
from dashboard.domain.edits import BadField
from dashboard.domain.explanations import Obstacle, Who
from dashboard.domain.pending_queues import NO_CAUSES
from dashboard.domain.timeline import TimelineEvent
from dashboard.queries import fit
from dashboard.queries.consistency import read_transaction
from dashboard.queries.routes import object_url
from dashboard.queries.workloads.explanations import as_plain_text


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
        help_text="blocked, paused, too-little-history, not-waiting-for-room, cause-unknown, past."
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
    explanation = ExplanationSerializer(allow_null=True, help_text="Null unless it waits.")
    plain_text = SerializerMethodField(help_text="The explanation, to paste into a chat.")
    estimate = EstimateSerializer(source="explanation.estimate", allow_null=True)
    no_estimate = NoEstimateSerializer(source="explanation.no_estimate", allow_null=True)
    message = MessageSerializer(allow_null=True, help_text="The scheduler's own.")
    timeline = StageSerializer(source="stages", many=True)

    def get_plain_text(self, workload: Any) -> str | None:
        link = self.context["request"].build_absolute_uri(object_url(workload))
        return workload.explanation and as_plain_text(workload, workload.explanation, link)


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
        max_value=fit.MAX_PODS,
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
    outcome = serializers.ChoiceField([outcome.value for outcome in fit.FitOutcome])
    text = CharField()
    cause = OptionalText()
    queue = QueueReferenceSerializer()
    priority = IntegerField()
    pods = IntegerField(source="resources.pods")
    requests = serializers.DictField(
        source="resources.requests", child=Amount(allow_null=False), help_text="Of all pods."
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


@extend_schema(request=FitRequestSerializer, responses=FitAnswerSerializer)
@api_view(["POST"])
@permission_classes([IsAuthenticated])
def fit_view(request: Request) -> Response:
    """Tells whether a job would start now, preempt, wait or never fit. Nothing is submitted."""
    refuse_unknown(request)
    if int(request.META.get("CONTENT_LENGTH") or 0) > fit.MAX_BODY_BYTES:
        raise serializers.ValidationError({"manifest": [fit.TOO_LARGE]})
    fields: dict[str, Any] = dict(FitRequestSerializer.from_request(request).validated_data)
    local_queue, cluster_queue = fields.pop("local_queue"), fields.pop("cluster_queue")
    question = fit.FitQuestion(queue=local_queue or cluster_queue, **fields)
    try:
        with read_transaction():
            answer = fit.check_fit(access_for(request), question)
            return Response(FitAnswerSerializer(answer, context={"request": request}).data)
    except BadField as error:
        queue_field = "cluster_queue" if cluster_queue and not local_queue else "local_queue"
        field = queue_field if error.name == "queue" else error.name
        raise serializers.ValidationError({field: [str(error)]}) from error
