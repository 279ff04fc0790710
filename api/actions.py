"""`actions/` under a queue."""

from typing import Any

from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from api.fields import OptionalText
from api.lists import Queues
from api.serializers import AuditEntrySerializer, Serializer
from dashboard.actions import plans
from dashboard.actions.apply import MOST_REASON, apply
from dashboard.actions.errors import ActionError

_ERROR = inline_serializer("Error", {"detail": serializers.CharField()})


class ActionRequestSerializer(Serializer):
    action = serializers.CharField(help_text="`pause` or `resume`.")
    reason = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=MOST_REASON,
        help_text="Required, except in a dry run.",
    )
    dry_run = serializers.BooleanField(default=False)
    expected = serializers.CharField(
        default=None,
        allow_null=True,
        help_text="From a dry run. Gives 409 if the setting has changed since.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        # A misspelt `dry_run` must not apply the action.
        if unknown := sorted(set(self.initial_data) - set(self.fields)):
            raise serializers.ValidationError(dict.fromkeys(unknown, "No such field."))
        if not (attrs["reason"] or attrs["dry_run"]):
            raise serializers.ValidationError({"reason": "Say why. It goes into the audit trail."})
        return attrs


class ActionAnswerSerializer(Serializer):
    action = serializers.CharField(source="plan.action")
    dry_run = serializers.BooleanField()
    cluster = serializers.CharField(source="plan.queue.cluster.name")
    identity = OptionalText(source="plan.identity", help_text="Null if the cluster was not asked.")
    setting = serializers.CharField(source="plan.change.setting")
    before = serializers.CharField(source="plan.change.before")
    after = serializers.CharField(source="plan.change.after")
    effects = serializers.ListField(source="plan.change.effects", child=serializers.CharField())
    expected = serializers.CharField(source="plan.expected")
    obstacle = serializers.CharField(
        source="plan.obstacle", allow_null=True, help_text="Why it cannot be applied."
    )
    audit = AuditEntrySerializer(allow_null=True, help_text="Null for a dry run.")


class Actions(Queues):
    """Pauses or resumes the queue. Pausing evicts nothing."""

    @extend_schema(
        request=ActionRequestSerializer,
        responses={200: ActionAnswerSerializer, 403: _ERROR, 409: _ERROR, 502: _ERROR},
    )
    def act(self, request: Request, *_: Any, **__: Any) -> Response:
        queue = self.get_object()
        try:
            plans.require_right_to_act(self.access, queue)
            asked = ActionRequestSerializer(data=request.data)
            asked.is_valid(raise_exception=True)
            if request.query_params:
                raise ActionError("An action takes its fields in the body, not in the URL.")
            action, reason, is_dry, expected = (asked.validated_data[name] for name in asked.fields)
            if is_dry:
                plan, entry = plans.dry_run(self.access, queue, action, expected), None
            else:
                plan, entry, _polled = apply(self.access, queue, action, reason, expected)
        except ActionError as error:
            return Response({"detail": str(error)}, error.status)
        answer = {"plan": plan, "dry_run": is_dry, "audit": entry}
        return Response(ActionAnswerSerializer(answer, context={"request": request}).data)
