"""`live/` under a workload."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import (
    BooleanField,
    CharField,
    DateTimeField,
    DictField,
    IntegerField,
    ListField,
)

from api.base import refuse_unknown
from api.fields import OptionalText, count, time
from api.lists import Workloads
from api.serializers import Serializer
from dashboard.queries.lookups.faults import FAULTS
from dashboard.queries.lookups.panel import live_panel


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
    pods = ListField(child=CharField(), help_text="The first few that have it.")
    pod_count = IntegerField()
    seen_at = time(help_text="Set where an event told it, and not the pods as they are now.")


class LivePodsSerializer(Serializer):
    error = _problem()
    total = count()
    phases = DictField(source="stages", child=IntegerField(), help_text="Also Gated, Terminating.")
    faults = PodFaultSerializer(many=True)
    truncated = BooleanField(source="is_cut")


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
    truncated = BooleanField(source="is_cut")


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


class Live(Workloads):
    """Asks the cluster for the workload's pods, events and YAML. Each part has its own error."""

    @extend_schema(responses=LivePanelSerializer)
    def retrieve(self, request: Request, *_: Any, **__: Any) -> Response:
        refuse_unknown(request)
        return Response(LivePanelSerializer(live_panel(self.access, self.get_object())).data)
