"""`actions/` under a queue, a workload or an audit entry."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from api import lists
from api.audit import Audit
from api.base import VisibleRows
from api.errors import refusing_deep_bodies
from api.orders import ActionRequestSerializer
from api.previews import AnswerSerializer, PreviewSerializer, answer_of
from dashboard.actions import catalog, plans
from dashboard.actions.apply import Result, apply
from dashboard.actions.catalog.base import Action, ActionTarget
from dashboard.actions.errors import ActionError, Changed, told_to
from dashboard.actions.previews import preview
from dashboard.domain.edits import BadField
from dashboard.models import ActionOutcome
from dashboard.models.audit import UNDER_WAY

_ERROR = inline_serializer(
    "Error",
    {
        "detail": serializers.CharField(),
        "code": serializers.CharField(),
        "expected": serializers.CharField(required=False, help_text="With the code `changed`."),
        "preview": PreviewSerializer(required=False, help_text="A fresh one, likewise."),
    },
)


class _Acting(VisibleRows):
    def get_serializer_class(self) -> type[ActionRequestSerializer]:
        return ActionRequestSerializer  # What OPTIONS describes.

    @extend_schema(
        request=ActionRequestSerializer,
        responses={
            200: AnswerSerializer,
            202: AnswerSerializer,
            403: _ERROR,
            409: _ERROR,
            502: _ERROR,
        },
    )
    def act(self, request: Request, *_: Any, **__: Any) -> Response:
        action_target, action = self.get_object(), None
        try:
            self._require_right(request, action_target)
            asked = ActionRequestSerializer.of(request)
            if request.query_params:
                raise ActionError("An action takes its fields in the body, not in the URL.")
            action_class = catalog.find(self.access, action_target, asked.validated_data["action"])
            action = asked.as_action(action_class, action_target)
            result = self._dry_run(action) if asked.is_dry else apply(self.access, action)
        except ActionError as error:
            body = {
                "detail": told_to(error, self.access, action_target.cluster),
                "code": error.code,
            }
            if isinstance(error, Changed) and action:
                body |= self._fresh(action)
            return Response(body, error.status)
        is_open = result.entry and result.entry.outcome in (*UNDER_WAY, ActionOutcome.PENDING)
        return Response(self._as_data(result), HTTPStatus.ACCEPTED if is_open else HTTPStatus.OK)

    @refusing_deep_bodies()
    def _require_right(self, request: Request, action_target: ActionTarget) -> None:
        """The body is read only for those whom some action may be open to."""
        access = self.access
        has_role = any(
            catalog.has_role_for(access, action_target, name) for name in catalog.ACTIONS
        )
        if not (has_role or action_target.cluster in access.rbac_clusters):
            catalog.require_right(self.access, action_target, None)
        if isinstance(request.data, Mapping):
            catalog.require_right(self.access, action_target, request.data.get("action"))

    def _dry_run(self, action: Action) -> Result:
        if not action.has_preview:
            raise BadField("dry_run", "A cancellation has no preview.")
        plan = plans.dry_run(plans.stored_plan(self.access, action))
        return Result(None, plan, preview(self.access, plan))

    def _fresh(self, action: Action) -> dict[str, Any]:
        with suppress(ActionError, BadField):
            anew = replace(action, action_target=self.get_object(), expected=None)
            data = self._as_data(self._dry_run(anew))
            return {name: data[name] for name in ("expected", "preview")}
        return {}

    def _as_data(self, result: Result) -> Mapping[str, Any]:
        context = self.get_serializer_context()
        return AnswerSerializer(answer_of(self.access, result), context=context).data


class QueueActions(_Acting, lists.Queues):
    """Previews or changes a queue. 202: it is scheduled, under way, or not yet carried out."""


class WorkloadActions(_Acting, lists.Workloads):
    """Previews or changes a workload. 202: the scheduler has not yet followed."""


class AuditActions(_Acting, Audit):
    """Undoes an action, or cancels what it has still to do."""
