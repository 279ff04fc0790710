"""Serves the audit trails: `audit/` for actions, and `access-changes/` for access."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet, prefetch_related_objects
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.serializers import BooleanField, CharField, ChoiceField, DateTimeField

from api.base import Serializer, VisibleRowsViewSet
from api.fields import ObjectUrl, OptionalText, time
from api.serializers import ObjectSerializer
from dashboard.accounts.audit import AccessEvent
from dashboard.models import AccessChange, ActionOutcome, AuditEntry
from dashboard.queries import audit
from dashboard.queries.filters import AccessChangeFilters, AuditFilters
from dashboard.queries.routes import object_url

OUTCOMES = ActionOutcome.values


class AccessChangeSerializer(Serializer):
    url = ObjectUrl()
    when = DateTimeField()
    who = CharField()
    what = CharField(help_text=", ".join(AccessEvent))
    kind = CharField(help_text="user or group.")
    name = CharField()
    detail = OptionalText()
    cluster = OptionalText(help_text="Of a grant on one cluster.")


class AccessChangesViewSet(VisibleRowsViewSet):
    """Lists changes to users, groups, grants and tokens, newest first. Only admins get rows."""

    queryset = AccessChange.objects.none()
    serializer_class = AccessChangeSerializer
    filterset_class = AccessChangeFilters

    def visible_rows(self) -> QuerySet[AccessChange]:
        return self.access.access_changes().order_by("-pk")


class SentSerializer(Serializer):
    method = CharField()
    path = CharField()
    body = serializers.JSONField()
    at = DateTimeField()
    dry_run = BooleanField()
    outcome = CharField(help_text="succeeded, failed or unknown.")
    message = OptionalText()


class StepSerializer(Serializer):
    action = CharField(source="edit.action")
    kind = OptionalText(source="target.kind")
    namespace = OptionalText(source="target.namespace")
    name = OptionalText(source="target.name")
    setting = CharField()
    before = CharField()
    after = CharField()
    outcome = ChoiceField(OUTCOMES)
    at = DateTimeField(source="changed_at")
    message = OptionalText()
    requests = SentSerializer(many=True, help_text="Empty for a member.")


class AuditEntrySerializer(ObjectSerializer):
    kind = CharField()
    namespace = OptionalText()
    name = CharField()
    to = OptionalText(source="to_name", help_text="The queue that a move gave to, if you see it.")
    who = CharField()
    when = DateTimeField()
    what = CharField()
    why = CharField()
    identity = OptionalText(help_text="Who the cluster took Queuedeck for.")
    kubernetes_user = OptionalText(help_text="Whose RBAC rights allowed it, if no grant did.")
    setting = CharField()
    before = CharField()
    after = CharField(help_text="What was asked for or, once that came about, what it became.")
    outcome = ChoiceField(OUTCOMES)
    message = OptionalText(help_text="Why it failed. This and `identity` are null for a member.")
    starts_at = time()
    until = time()
    upcoming = BooleanField(
        source="is_upcoming", help_text="It has steps left, or an undo to come."
    )
    concerns = serializers.SerializerMethodField(help_text="The entry that it undoes or cancels.")
    evicted = serializers.SerializerMethodField(help_text="By a drain. Each is NAMESPACE/NAME.")
    evicted_others = serializers.SerializerMethodField(help_text="How many more you may not see.")
    steps = serializers.SerializerMethodField()

    def get_evicted(self, entry: AuditEntry) -> list[str]:
        return audit.visible_evictions(self.context["access"], entry).named

    def get_evicted_others(self, entry: AuditEntry) -> int:
        return audit.visible_evictions(self.context["access"], entry).others

    def get_concerns(self, entry: AuditEntry) -> str | None:
        if entry.concerns_id is None:
            return None
        path = object_url(AuditEntry(pk=entry.concerns_id), "api:")
        return str(self.context["request"].build_absolute_uri(path))

    @extend_schema_field(StepSerializer(many=True))
    def get_steps(self, entry: AuditEntry) -> Any:
        return StepSerializer(audit.visible_steps(self.context["access"], entry), many=True).data

    def to_representation(self, entry: AuditEntry) -> dict[str, Any]:
        row = super().to_representation(entry)
        sees_all = self.context["access"].sees_all(entry.cluster)
        return row if sees_all else row | {"identity": None, "message": None}


class AuditViewSet(VisibleRowsViewSet):
    """Lists every attempt to change a queue or workload, newest first."""

    queryset = AuditEntry.objects.none()
    serializer_class = AuditEntrySerializer
    filterset_class = AuditFilters

    def visible_rows(self) -> QuerySet[AuditEntry]:
        return audit.annotate_upcoming(self.access.audit()).order_by("-pk")

    def complete(self, rows: Sequence[AuditEntry]) -> None:
        prefetch_related_objects(rows, audit.steps_prefetch())
