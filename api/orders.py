"""The body of a request for an action."""

from datetime import datetime
from typing import Any

from rest_framework import serializers
from rest_framework.serializers import CharField

from api.serializers import StrictSerializer
from dashboard.actions.orders import MOST_QUEUES, MOST_REASON, Order
from dashboard.domain.edits import Action
from dashboard.schedulers.registry import SCHEDULERS

_VALUES = {
    name
    for each in SCHEDULERS.values()
    for name in (*each.actor.quota_fields, *each.actor.queue_fields)
}
_MOST_NAME = 600


class _Time(serializers.DateTimeField):
    def enforce_timezone(self, value: datetime) -> datetime:
        if value.tzinfo is None:
            raise serializers.ValidationError("Give its time zone, as in 2027-01-31T18:00:00Z.")
        return super().enforce_timezone(value)


def _name(help_text: str) -> CharField:
    return CharField(
        required=False,
        allow_null=True,
        allow_blank=True,
        max_length=_MOST_NAME,
        help_text=help_text,
    )


def _value(help_text: str) -> CharField:
    return CharField(required=False, allow_null=True, max_length=100, help_text=help_text)


class OrderSerializer(StrictSerializer):
    action = CharField(
        max_length=_MOST_NAME,
        help_text=", ".join(f"`{each}`" for each in Action if each != Action.WAIT),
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
        help_text="From a dry run. Gives 409 if the setting has changed since.",
    )
    request_id = _name(
        "Any text of your own. A second request with the same one is not carried out."
    )
    until = _Time(required=False, allow_null=True, help_text="When to undo it.")
    starts_at = _Time(required=False, allow_null=True, help_text="Of a window. Else it starts now.")
    queues = serializers.ListField(
        child=CharField(max_length=_MOST_NAME),
        required=False,
        max_length=MOST_QUEUES,
        help_text="Of a window: further queues or, on a cohort, the only ones.",
    )
    confirm = _name("Of a drain. If given, it must be the queue's name.")
    flavor = _name("Needed where several have the resource.")
    resource = _name("Such as cpu or nvidia.com/gpu.")
    nominal = _value("A quantity, such as 15 or 64Gi. On Volcano it stands for `deserved`.")
    borrowing_limit = _value("Kueue's. Null removes it.")
    lending_limit = _value("Kueue's. Null removes it.")
    capability = _value("Volcano's. Null removes it.")
    deserved = _value("Volcano's. Null removes it.")
    guarantee = _value("Volcano's. Null removes it.")
    weight = _value("Volcano's.")
    to = _name("Of a move: the queue that gains.")
    amount = _value("Of a move.")
    setting = _name("Of a move: the field, if not nominal, deserved or capability as is usual.")
    priority_class = _name("Of set-priority.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        super().validate(attrs)
        if not (attrs["reason"] or attrs["dry_run"]):
            raise serializers.ValidationError({"reason": "Say why. It goes into the audit trail."})
        return attrs

    @property
    def is_dry(self) -> bool:
        return bool(self.validated_data["dry_run"])

    @property
    def order(self) -> Order:
        given = self.validated_data.items()
        return Order(
            values={name: value for name, value in given if name in _VALUES},
            **{
                name: value
                for name, value in given
                if name not in (*_VALUES, "dry_run") and value is not None
            },
        )
