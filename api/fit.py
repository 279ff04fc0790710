"""`fit/`: what would become of a job. Nothing is sent to a cluster."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import (
    CharField,
    ChoiceField,
    DictField,
    IntegerField,
    ListField,
    ValidationError,
)

from api.base import access_of, refuse_unknown
from api.serializers import Amount, OptionalText, OwnUrl, Serializer, StrictSerializer, count
from api.waiting import (
    EstimateSerializer,
    ExplanationSerializer,
    NoEstimateSerializer,
    RivalsSerializer,
)
from dashboard.domain.edits import BadField
from dashboard.queries.consistency import one_moment
from dashboard.queries.fit import (
    MOST_BODY_BYTES,
    MOST_PODS,
    TOO_LARGE,
    FitOutcome,
    FitQuestion,
    check_fit,
)


def _name(help_text: str = "") -> CharField:
    return CharField(default="", allow_blank=True, max_length=300, help_text=help_text)


class FitRequestSerializer(StrictSerializer):
    cluster = _name("Needed where the queue's name is on several.")
    scheduler = _name()
    namespace = _name()
    local_queue = _name("Kueue's. It may also come from the manifest.")
    cluster_queue = _name("Volcano's queue.")
    priority = _name("A priority class, or a number.")
    requests = DictField(
        default=dict, child=CharField(max_length=100), help_text="Quantities, for each pod."
    )
    pods = IntegerField(
        default=None, allow_null=True, help_text="1 by default.", min_value=1, max_value=MOST_PODS
    )
    flavor = _name("It selects this flavor's nodes, and tolerates their taints.")
    manifest = CharField(
        default="",
        allow_blank=True,
        trim_whitespace=False,
        help_text="YAML or JSON, in place of `requests`.",
    )


class QueueReferenceSerializer(Serializer):
    url = OwnUrl()
    cluster = CharField(source="cluster.name")
    scheduler = CharField()
    namespace = OptionalText()
    name = CharField()


class FitAnswerSerializer(Serializer):
    outcome = ChoiceField([each.value for each in FitOutcome])
    text = CharField()
    cause = OptionalText()
    queue = QueueReferenceSerializer()
    priority = IntegerField()
    pods = IntegerField(source="resources.pods")
    requests = DictField(
        source="resources.requests", child=Amount(allow_null=False), help_text="Of all pods."
    )
    flavors = ListField(child=CharField(), help_text="Where it would start.")
    victims = RivalsSerializer(
        allow_null=True, help_text="Whom it would evict, where that is known."
    )
    resource = OptionalText(help_text="What the victims' amounts are of.")
    position = count()
    explanation = ExplanationSerializer(allow_null=True)
    estimate = EstimateSerializer(source="explanation.estimate", allow_null=True)
    no_estimate = NoEstimateSerializer(source="explanation.no_estimate", allow_null=True)
    other_queues = QueueReferenceSerializer(many=True, help_text="Yours that would start it now.")
    notes = ListField(child=CharField())


@extend_schema(request=FitRequestSerializer, responses=FitAnswerSerializer)
@api_view(["POST"])
@permission_classes([IsAuthenticated])
def fit(request: Request) -> Response:
    """Whether a job would start now, preempt, wait or never fit. Nothing is submitted."""
    refuse_unknown(request)
    if int(request.META.get("CONTENT_LENGTH") or 0) > MOST_BODY_BYTES:
        raise ValidationError({"manifest": [TOO_LARGE]})
    fields: dict[str, Any] = dict(FitRequestSerializer.of(request).validated_data)
    local, direct = fields.pop("local_queue"), fields.pop("cluster_queue")
    try:
        with one_moment():
            answer = check_fit(access_of(request), FitQuestion(queue=local or direct, **fields))
            return Response(FitAnswerSerializer(answer, context={"request": request}).data)
    except BadField as error:
        queue_field = "cluster_queue" if direct and not local else "local_queue"
        raise ValidationError(
            {queue_field if error.name == "queue" else error.name: [str(error)]}
        ) from error
