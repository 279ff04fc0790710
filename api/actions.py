"""`actions/` under a queue."""

from http import HTTPStatus
from typing import Any

from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from api.fields import OptionalText
from api.lists import Queues
from api.serializers import AuditEntrySerializer, Serializer, StrictSerializer
from dashboard.actions import plans
from dashboard.actions.apply import MOST_REASON, apply
from dashboard.actions.errors import ActionError
from dashboard.models import Outcome, Queue

_ERROR = inline_serializer("Error", {"detail": serializers.CharField()})


class ActionRequestSerializer(StrictSerializer):
    action = serializers.CharField(help_text="Kueue: `pause`, `resume`. Volcano: `close`, `open`.")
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
        super().validate(attrs)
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
    effects = serializers.ListField(source="plan.effects", child=serializers.CharField())
    reaches = serializers.SerializerMethodField(help_text="The queues that change with it.")
    expected = serializers.CharField(source="plan.expected")
    obstacle = serializers.CharField(
        source="plan.obstacle", allow_null=True, help_text="Why it cannot be applied."
    )
    polled = serializers.BooleanField(source="is_polled", help_text="The lists show the result.")
    audit = AuditEntrySerializer(source="entry", allow_null=True, help_text="Null for a dry run.")

    def get_reaches(self, answer: dict[str, Any]) -> list[str]:
        return [key.name for key in answer["plan"].change.reaches]


class Actions(Queues):
    """Changes the queue, and evicts nothing. 202: the scheduler has not yet acted on it."""

    @extend_schema(
        request=ActionRequestSerializer,
        responses={
            200: ActionAnswerSerializer,
            202: ActionAnswerSerializer,
            403: _ERROR,
            409: _ERROR,
            502: _ERROR,
        },
    )
    def act(self, request: Request, *_: Any, **__: Any) -> Response:
        queue = self.get_object()
        try:
            plans.require_right_to_act(self.access, queue)
            asked = ActionRequestSerializer(data=request.data)
            asked.is_valid(raise_exception=True)
            if request.query_params:
                raise ActionError("An action takes its fields in the body, not in the URL.")
            answer = self._answer(queue, **asked.validated_data)
        except RecursionError:
            return Response({"detail": "The body is nested too deeply."}, HTTPStatus.BAD_REQUEST)
        except ActionError as error:
            return Response({"detail": str(error)}, error.status)
        is_pending = answer["entry"] and answer["entry"].outcome == Outcome.PENDING
        return Response(
            ActionAnswerSerializer(answer, context=self.get_serializer_context()).data,
            HTTPStatus.ACCEPTED if is_pending else HTTPStatus.OK,
        )

    def _answer(
        self, queue: Queue, action: str, reason: str, dry_run: bool, expected: str | None
    ) -> dict[str, Any]:
        if dry_run:
            plan = plans.dry_run(self.access, queue, action, expected)
            return {"plan": plan, "dry_run": True, "entry": None, "is_polled": False}
        return apply(self.access, queue, action, reason, expected)._asdict() | {"dry_run": False}
