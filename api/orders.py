"""The body of a request for an action, made from the fields that the actions declare."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers
from rest_framework.serializers import CharField

from api.serializers import StrictSerializer
from dashboard.actions.catalog import ACTIONS, fields
from dashboard.actions.catalog.base import MOST_REASON, Action, ActionTarget

_OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}


class _Time(serializers.DateTimeField):
    def enforce_timezone(self, value: datetime) -> datetime:
        if value.tzinfo is None:
            raise serializers.ValidationError("Give its time zone, as in 2027-01-31T18:00:00Z.")
        return super().enforce_timezone(value)


def _serializer_field(declared: fields.Field[Any], help_text: str) -> Any:
    match declared:
        case fields.Time():
            return _Time(help_text=help_text, **_OPTIONAL)
        case fields.Names():
            child = CharField(max_length=fields.MOST_NAME)
            return serializers.ListField(
                child=child, required=False, max_length=declared.max_length, help_text=help_text
            )
        case fields.QuotaValues():
            return CharField(max_length=fields.MOST_QUANTITY, help_text=help_text, **_OPTIONAL)
    length = declared.max_length if isinstance(declared, fields.Text) else fields.MOST_NAME
    return CharField(allow_blank=True, max_length=length, help_text=help_text, **_OPTIONAL)


def _own_fields() -> dict[str, Any]:
    """Return the fields of all actions. One that several take is described for each."""
    declarations: dict[str, fields.Field[Any]] = {}
    users: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for action in ACTIONS.values():
        for declared in action.fields():
            for name in declared.names:
                declarations[name] = declared
                text = declared.help_text or f"{declared.label}."
                users[name].setdefault(text, []).append(f"`{action.name}`")
    return {
        name: _serializer_field(
            declared, " ".join(f"Of {', '.join(own)}: {text}" for text, own in users[name].items())
        )
        for name, declared in declarations.items()
    }


@extend_schema_serializer(component_name="Order")
class ActionRequestSerializer(StrictSerializer):
    action = CharField(
        max_length=fields.MOST_NAME, help_text=", ".join(f"`{name}`" for name in ACTIONS)
    )
    reason = CharField(
        default="",
        allow_blank=True,
        max_length=MOST_REASON,
        help_text="Required, except in a dry run.",
    )
    dry_run = serializers.BooleanField(default=False)
    expected = CharField(
        default=None,
        allow_null=True,
        help_text="From a dry run. Gives 409 if the action would no longer do what that showed.",
    )
    request_id = CharField(
        allow_blank=True,
        max_length=fields.MOST_NAME,
        help_text="Any text of your own. A second request with the same one is not carried out.",
        **_OPTIONAL,
    )

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | _own_fields()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        super().validate(attrs)
        if not (attrs["reason"] or attrs["dry_run"]):
            raise serializers.ValidationError({"reason": "Say why. It goes into the audit trail."})
        return attrs

    @property
    def is_dry(self) -> bool:
        return bool(self.validated_data["dry_run"])

    def as_action(self, action: type[Action], action_target: ActionTarget) -> Action:
        given = self.validated_data
        data = {name: value for name, value in given.items() if name not in self._declared_fields}
        request_id = given.get("request_id") or ""
        return action(action_target, data, given["reason"], given["expected"], request_id)
