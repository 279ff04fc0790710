"""Serves actions with their previews, and the audit trails of actions and of access."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from typing import Any

from django.db.models import QuerySet, prefetch_related_objects
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, IntegerField, ListField

from api import lists
from api.base import Serializer, StrictSerializer, VisibleRowsViewSet, refusing_deep_bodies
from api.fields import ObjectUrl, OptionalText, count, optional_input, texts, time
from api.serializers import ObjectSerializer, QuotaSerializer
from api.workloads import WorkloadsViewSet
from dashboard.accounts.audit import AccessEvent
from dashboard.actions import catalog, plans
from dashboard.actions.apply import ActionResult, apply
from dashboard.actions.catalog import ACTIONS, fields
from dashboard.actions.catalog.base import MAX_REASON_LENGTH, Action, Actionable
from dashboard.actions.catalog.fields import MAX_NAME_LENGTH
from dashboard.actions.errors import ActionError, Changed, message_for
from dashboard.actions.previews import Preview, preview
from dashboard.actions.steps import change_columns
from dashboard.domain.edits import BadField
from dashboard.models import AccessChange, ActionOutcome, AuditEntry
from dashboard.models.audit import UNDER_WAY
from dashboard.queries import audit
from dashboard.queries.access import Access
from dashboard.queries.filters import AccessChangeFilters, AuditFilters
from dashboard.queries.routes import object_url

OUTCOMES = ActionOutcome.values
_ACTION_NAMES = ", ".join(f"`{name}`" for name in ACTIONS)


class AccessChangeSerializer(Serializer):
    url = ObjectUrl()
    when = serializers.DateTimeField()
    who = CharField()
    what = CharField(help_text=", ".join(AccessEvent))
    kind = CharField(help_text="user, group or price.")
    name = CharField()
    detail = OptionalText()
    cluster = OptionalText(help_text="Of a price, or of a grant on one cluster.")


class AccessChangesViewSet(VisibleRowsViewSet):
    """Lists changes to users, groups, grants, tokens and prices, newest first, for admins only."""

    queryset = AccessChange.objects.none()
    serializer_class = AccessChangeSerializer
    filterset_class = AccessChangeFilters

    def visible_rows(self) -> QuerySet[AccessChange]:
        return self.access.access_changes().order_by("-pk")


class SentSerializer(Serializer):
    method = CharField()
    path = CharField()
    body = serializers.JSONField()
    at = serializers.DateTimeField()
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
    outcome = serializers.ChoiceField(OUTCOMES)
    at = serializers.DateTimeField(source="changed_at")
    message = OptionalText()
    requests = SentSerializer(many=True, help_text="Empty for a member.")


class AuditEntrySerializer(ObjectSerializer):
    kind = CharField()
    namespace = OptionalText()
    name = CharField()
    to = OptionalText(source="to_name", help_text="The queue that a move gave to, if you see it.")
    who = CharField()
    when = serializers.DateTimeField()
    what = CharField()
    why = CharField()
    identity = OptionalText(help_text="Who the cluster took Queuedeck for.")
    kubernetes_user = OptionalText(help_text="Whose RBAC rights allowed it, if no grant did.")
    setting = CharField()
    before = CharField()
    after = CharField(help_text="What was asked for or, once that came about, what it became.")
    outcome = serializers.ChoiceField(OUTCOMES)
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


class _AwareDateTimeField(serializers.DateTimeField):
    def enforce_timezone(self, value: datetime) -> datetime:
        if value.tzinfo is None:
            raise serializers.ValidationError("Give its time zone, as in 2027-01-31T18:00:00Z.")
        return super().enforce_timezone(value)


def _serializer_field(declared: fields.Field[Any], help_text: str) -> Any:
    options: dict[str, Any] = {"help_text": help_text, "required": False}
    match declared:
        case fields.Time():
            return _AwareDateTimeField(allow_null=True, **options)
        case fields.Names():
            child = CharField(max_length=MAX_NAME_LENGTH)
            return ListField(child=child, max_length=declared.max_length, **options)
        case fields.QuotaValues():
            return CharField(allow_null=True, max_length=fields.MAX_QUANTITY_LENGTH, **options)
    length = declared.max_length if isinstance(declared, fields.Text) else MAX_NAME_LENGTH
    return CharField(allow_null=True, allow_blank=True, max_length=length, **options)


def _action_fields() -> dict[str, Any]:
    """Return the fields of all actions. A field's help text names the actions that take it."""
    actions_by_help: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    declarations: dict[str, fields.Field[Any]] = {}
    for action in ACTIONS.values():
        for declared in action.fields():
            for name in declared.names:
                declarations[name] = declared
                text = declared.help_text or f"{declared.label}."
                actions_by_help[name].setdefault(text, []).append(f"`{action.name}`")
    serializer_fields = {}
    for name, declared in declarations.items():
        parts = (f"Of {', '.join(users)}: {text}" for text, users in actions_by_help[name].items())
        serializer_fields[name] = _serializer_field(declared, " ".join(parts))
    return serializer_fields


@extend_schema_serializer(component_name="Order")
class ActionRequestSerializer(StrictSerializer):
    action = CharField(max_length=MAX_NAME_LENGTH, help_text=_ACTION_NAMES)
    reason = optional_input("Required, except in a dry run.", MAX_REASON_LENGTH)
    dry_run = BooleanField(default=False)
    expected = CharField(
        default=None,
        allow_null=True,
        help_text="From a dry run. Gives 409 if the action would no longer do what that showed.",
    )
    request_id = CharField(
        required=False,
        allow_null=True,
        allow_blank=True,
        max_length=MAX_NAME_LENGTH,
        help_text="Any text of your own. A second request with the same one is not carried out.",
    )

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | _action_fields()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        super().validate(attrs)
        if not (attrs["reason"] or attrs["dry_run"]):
            raise serializers.ValidationError({"reason": "Say why. It goes into the audit trail."})
        return attrs

    def as_action(self, action: type[Action], obj: Actionable) -> Action:
        given = self.validated_data
        data = {name: value for name, value in given.items() if name not in self._declared_fields}
        request_id = given.get("request_id") or ""
        return action(obj, data, given["reason"], given["expected"], request_id)


class LossSerializer(Serializer):
    workload = CharField(source="*")
    seconds = count(source="seconds_run", help_text="For how long it has run.")


class OthersSerializer(Serializer):
    starts = IntegerField(source="starts.others")
    unplaced = IntegerField(source="unplaced.others")
    evicts = IntegerField(source="evicts.others")
    releases = IntegerField(source="releases.others")


@extend_schema_serializer(component_name="Shift")
class QuotaChangeSerializer(Serializer):
    level = CharField(source="queue.level")
    name = CharField(source="queue.name")
    before = QuotaSerializer()
    after = QuotaSerializer()


class NewFindingSerializer(Serializer):
    rule = CharField()
    severity = CharField()
    kind = CharField(source="about.kind")
    namespace = OptionalText(source="about.namespace")
    name = CharField(source="about.name")
    field = CharField()
    message = CharField(source="full_message")
    fix = CharField()


class PreviewSerializer(Serializer):
    starts = texts("Each is NAMESPACE/NAME. These gain quota.", source="forecast.starts.named")
    unplaced = texts("These gain quota, but lack nodes.", source="forecast.unplaced.named")
    evicts = texts("These were admitted, and are stopped.", source="forecast.evicts.named")
    releases = texts("These lose a reservation.", source="forecast.releases.named")
    stranded = texts("These would no longer ever fit.", source="forecast.stranded.named")
    unwoken = texts("These would fit, but may not be woken.", source="forecast.unwoken.named")
    others = OthersSerializer(source="forecast", help_text="How many more, that you may not see.")
    lost = LossSerializer(source="forecast.evicts.named", many=True, help_text="Running time.")
    quotas = QuotaChangeSerializer(
        source="forecast.quota_changes", many=True, help_text="Those that change."
    )
    findings = NewFindingSerializer(many=True, help_text="Those that the change would bring about.")
    warnings = texts("What may surprise, those findings included.", source="all_warnings")
    doubts = texts("Where the simulation is unsure.", source="caveats")
    as_of = time(help_text="The poll that it rests on.")
    age_seconds = serializers.SerializerMethodField()
    kubectl = texts("The same, as commands.", source="commands")
    manifest = OptionalText(help_text="YAML to commit, where a tool would put the change back.")

    def get_age_seconds(self, preview: Preview) -> int | None:
        return int((timezone.now() - preview.as_of).total_seconds()) if preview.as_of else None


class AnswerSerializer(Serializer):
    action = CharField()
    dry_run = BooleanField()
    cluster = CharField()
    identity = OptionalText(help_text="Null if the cluster was not asked, and for a member.")
    setting = CharField()
    before = CharField()
    after = CharField()
    effects = texts("The warnings, and what the action means.")
    reaches = texts("The queues that change with it.")
    expected = OptionalText()
    obstacle = CharField(allow_null=True, help_text="Why it cannot be applied.")
    preview = PreviewSerializer(allow_null=True, help_text="Null where nothing was planned.")
    polled = BooleanField(help_text="The lists show the result.")
    audit = AuditEntrySerializer(allow_null=True, help_text="Null for a dry run.")


def _answer(access: Access, result: ActionResult) -> dict[str, Any]:
    """Return the data for `AnswerSerializer`. If nothing was planned, it comes from the entry."""
    entry, plan, preview, is_polled = result
    answer: dict[str, Any] = {"audit": entry, "preview": preview, "polled": is_polled}
    answer["dry_run"] = entry is None
    if plan and preview:
        return answer | {
            "action": plan.action.name,
            "cluster": plan.cluster.name,
            "identity": plan.identity if access.sees_all(plan.cluster) else None,
            **change_columns(plan.change),
            "effects": [*preview.all_warnings, *preview.effects],
            "reaches": list(map(str, plan.affected_queues)),
            "expected": preview.expected,
            "obstacle": plan.obstacle,
        }
    assert entry is not None
    answer |= {"action": entry.what, "cluster": entry.cluster.name, "effects": [], "reaches": []}
    answer |= {"setting": entry.setting, "before": entry.before, "after": entry.after}
    return answer | {"identity": None, "expected": None, "obstacle": None}


class ErrorSerializer(Serializer):
    detail = CharField()
    code = CharField()
    expected = CharField(required=False, help_text="With the code `changed`.")
    preview = PreviewSerializer(required=False, help_text="A fresh one, likewise.")


_RESPONSES = dict.fromkeys((200, 202), AnswerSerializer)
_ERRORS = dict.fromkeys((403, 409, 502), ErrorSerializer)


class _ActionsViewSet(VisibleRowsViewSet):
    def get_serializer_class(self) -> type[ActionRequestSerializer]:
        return ActionRequestSerializer  # DRF describes this one in its answer to OPTIONS.

    @extend_schema(request=ActionRequestSerializer, responses=_RESPONSES | _ERRORS)
    def act(self, request: Request, *_: Any, **__: Any) -> Response:
        obj, action = self.get_object(), None
        try:
            self._require_permission(request, obj)
            serializer = ActionRequestSerializer.from_request(request)
            if request.query_params:
                raise ActionError("An action takes its fields in the body, not in the URL.")
            name, is_dry = serializer.validated_data["action"], serializer.validated_data["dry_run"]
            action = serializer.as_action(catalog.find_action(self.access, obj, name), obj)
            result = self._dry_run(action) if is_dry else apply(self.access, action)
        except ActionError as error:
            body = {"detail": message_for(error, self.access, obj.cluster), "code": error.code}
            if isinstance(error, Changed) and action:
                body |= self._fresh_preview(action)
            return Response(body, error.status)
        is_unfinished = result.entry and result.entry.outcome in (*UNDER_WAY, ActionOutcome.PENDING)
        status = HTTPStatus.ACCEPTED if is_unfinished else HTTPStatus.OK
        return Response(self._as_data(result), status)

    @refusing_deep_bodies()
    def _require_permission(self, request: Request, obj: Actionable) -> None:
        """Check the permission before validation. Refuse a user with no rights before parsing."""
        access = self.access
        has_role = any(catalog.has_role_for(access, obj, name) for name in catalog.ACTIONS)
        if not (has_role or obj.cluster in access.rbac_clusters):
            catalog.require_permission(access, obj, None)
        if isinstance(request.data, Mapping):
            catalog.require_permission(access, obj, request.data.get("action"))

    def _dry_run(self, action: Action) -> ActionResult:
        if not action.has_preview:
            raise BadField("dry_run", "A cancellation has no preview.")
        plan = plans.dry_run(plans.plan_from_database(self.access, action))
        return ActionResult(None, plan, preview(self.access, plan))

    def _fresh_preview(self, action: Action) -> dict[str, Any]:
        """Return a new `preview` and `expected` after a conflict, or nothing if that fails too."""
        with suppress(ActionError, BadField):
            unconfirmed = replace(action, obj=self.get_object(), expected=None)
            data = self._as_data(self._dry_run(unconfirmed))
            return {name: data[name] for name in ("expected", "preview")}
        return {}

    def _as_data(self, result: ActionResult) -> Mapping[str, Any]:
        context = self.get_serializer_context()
        return AnswerSerializer(_answer(self.access, result), context=context).data


class QueueActionsViewSet(_ActionsViewSet, lists.QueuesViewSet):
    """Previews or changes a queue. 202 means that it is scheduled, under way, or not yet done."""


class WorkloadActionsViewSet(_ActionsViewSet, WorkloadsViewSet):
    """Previews or changes a workload. 202 means that the scheduler has not yet followed."""


class AuditActionsViewSet(_ActionsViewSet, AuditViewSet):
    """Undoes an action, or cancels what it has still to do."""
