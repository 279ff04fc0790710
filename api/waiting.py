"""What a workload's own URL adds: why it waits, when it will start, and its timeline."""

from typing import Any

from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DateTimeField,
    FloatField,
    IntegerField,
    ListField,
    SerializerMethodField,
)

from api.serializers import (
    Amount,
    JobSerializer,
    OptionalText,
    OwnUrl,
    Serializer,
    WorkloadSerializer,
    count,
)
from dashboard.domain.explanations import Obstacle, Who
from dashboard.domain.pending_queues import NO_CAUSES
from dashboard.domain.timeline import TimelineEvent
from dashboard.queries.addresses import address
from dashboard.queries.workloads.explanations import as_plain_text


class ReferenceSerializer(Serializer):
    url = OwnUrl()
    namespace = CharField()
    name = CharField()
    job = JobSerializer(source="*")
    cluster_queue = OptionalText()


class NamedSerializer(Serializer):
    workload = ReferenceSerializer()
    amount = Amount()


class ShareSerializer(Serializer):
    workloads = IntegerField()
    amount = Amount()


class RivalsSerializer(Serializer):
    total = IntegerField()
    named = NamedSerializer(many=True)
    more = ShareSerializer(help_text="Further ones that you may see.")
    others = ShareSerializer(help_text="Those of other teams.")


class ObstacleSerializer(Serializer):
    cause = SerializerMethodField()
    text = CharField()
    blocks = BooleanField(source="cause.blocks")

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
    who = ChoiceField([each.value for each in Who])
    text = CharField()


class ExplanationSerializer(Serializer):
    title = CharField()
    text = CharField()
    obstacles = ObstacleSerializer(many=True, help_text="The first is the cause.")
    flavors = FlavorFitSerializer(source="fits", many=True)
    resource = OptionalText(
        source="bottleneck.resource", help_text="What the amounts in `holders` and `ahead` are of."
    )
    holders = RivalsSerializer(allow_null=True)
    ahead = RivalsSerializer(allow_null=True)
    line_length = count(help_text="Null where only one namespace is read.")
    order = OptionalText(help_text="How the line is ordered, and whether jobs start in that order.")
    remedies = RemedySerializer(many=True)
    notes = ListField(child=CharField())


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
    event = ChoiceField([each.value for each in TimelineEvent], source="step.event")
    at = DateTimeField(source="step.at")
    exact = BooleanField(source="step.is_exact", help_text="If false, it had happened by then.")
    seconds = FloatField(allow_null=True, help_text="Until the next, or the last poll.")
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
        link = self.context["request"].build_absolute_uri(address(workload))
        return workload.explanation and as_plain_text(workload, workload.explanation, link)
