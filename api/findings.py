"""Serves the findings, and lets admins silence them."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, ChoiceField

from api.base import StrictSerializer, VisibleRowsViewSet, refuse_unknown
from api.fields import OptionalText, optional_input, optional_url, time
from api.serializers import ObjectSerializer
from dashboard.actions import silencing
from dashboard.actions.catalog.base import MAX_REASON_LENGTH
from dashboard.actions.errors import ActionError
from dashboard.domain.findings import Severity
from dashboard.models import Finding
from dashboard.models.findings import FindingStatus
from dashboard.queries import findings
from dashboard.queries.filters import FindingFilters


class FindingSerializer(ObjectSerializer):
    rule = CharField()
    severity = ChoiceField([severity.value for severity in Severity])
    kind = CharField()
    namespace = OptionalText()
    name = CharField()
    object_url = optional_url("target", "Null if it is in none of the lists.")
    field = OptionalText()
    message = CharField(source="full_message", help_text="What goes wrong for users.")
    fix = CharField()
    status = ChoiceField(FindingStatus.values)
    first_seen_at = time()
    reopened_at = time(help_text="When it last came back after it had been resolved.")
    resolved_at = time()
    silenced_at = time()
    silenced_by = OptionalText()
    silence_reason = OptionalText(help_text="Null for a member.")


class SilencingSerializer(StrictSerializer):
    action = ChoiceField([action.value for action in silencing.SilenceAction])
    reason = optional_input("Required to silence.", MAX_REASON_LENGTH)
    dry_run = BooleanField(default=False)


class FindingsViewSet(VisibleRowsViewSet):
    """Lists faults in the configuration, worst first. Without `status`, it lists the open ones."""

    queryset = Finding.objects.none()
    serializer_class = FindingSerializer
    filterset_class = FindingFilters

    def visible_rows(self) -> QuerySet[Finding]:
        return findings.worst_first(self.access)

    def complete(self, rows: Sequence[Finding]) -> None:
        findings.attach_targets(self.access, rows)

    @extend_schema(request=SilencingSerializer)
    def act(self, request: Request, *_: Any, **__: Any) -> Response:
        """Silences a finding, or ends its silence."""
        finding = self.get_object()
        try:
            silencing.require_admin(self.access, finding)
            refuse_unknown(request)
            body = SilencingSerializer.from_request(request).validated_data
            action, reason, is_dry = map(body.get, ("action", "reason", "dry_run"))
            silencing.change_silence(self.access, finding, action, reason, is_dry=is_dry)
        except ActionError as error:
            return Response({"detail": str(error), "code": error.code}, error.status)
        self.complete([finding])
        return Response(self.get_serializer(finding).data)
