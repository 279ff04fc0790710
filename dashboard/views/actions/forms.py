"""The form of an action, made from the fields that its class declares."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from hashlib import sha256
from math import ceil
from typing import Any, NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django import forms
from django.http import QueryDict
from django.utils import timezone

from dashboard.actions.catalog import fields
from dashboard.actions.catalog.base import MOST_REASON, Action, Actionable
from dashboard.actions.planner import PlanningContext
from dashboard.domain.edits import BadField
from dashboard.domain.quantity import as_quantity, scarce_first
from dashboard.domain.queues import FlavorResource
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.schedulers.changes import NONE


class Choice(NamedTuple):
    id: str
    label: str
    is_on: bool


class ActionForm(forms.Form):
    """Every field is optional here: the action itself says what it lacks."""

    def __init__(
        self, access: Access, obj: Actionable, action: type[Action], data: QueryDict
    ) -> None:
        super().__init__(data)
        self.obj, self.action = obj, action
        self.flavor_resource: FlavorResource | None = None
        self.flavor_resources: list[Choice] = []
        self.halving = ""  # The query that previews half of each amount.
        self._around = PlanningContext(obj.installation, access)
        self._declared: dict[str, fields.Field[Any]] = {}
        for declared in action.fields():
            for name, field in self._form_fields(declared):
                self.fields[name], self._declared[name] = field, declared
        self.fields["reason"] = forms.CharField(
            max_length=MOST_REASON,
            help_text="Required. It goes into the audit trail, and the queue's users can read it.",
        )
        self.fields["expected"] = forms.CharField(widget=forms.HiddenInput)
        self.fields |= {
            name: forms.CharField(widget=forms.HiddenInput, max_length=1000)
            for name in ("previewed", "request_id", "zone")
        }
        for name, field in self.fields.items():
            field.required = False
            field.widget.attrs["autocomplete"] = "off"
            if name == "reason" or isinstance(self._declared.get(name), fields.QueueName):
                field.widget.attrs["required"] = True

    @property
    def above(self) -> list[forms.BoundField]:
        return [self[name] for name, declared in self._declared.items() if declared.is_previewed]

    @property
    def below(self) -> list[forms.BoundField]:
        """Return the fields under the preview. A queue's name is typed last."""
        own = [name for name, declared in self._declared.items() if not declared.is_previewed]
        last = [name for name in own if isinstance(self._declared[name], fields.QueueName)]
        return [self[name] for name in (*(n for n in own if n not in last), "reason", *last)]

    @property
    def is_begun(self) -> bool:
        """Tell whether there is anything to preview yet."""
        asked = [
            field.name
            for field in self.above
            if isinstance(self._declared[field.name], fields.Text | fields.QuotaValues)
        ]
        return not asked or "preview" in self.data or any(self.data.get(name) for name in asked)

    @property
    def digest(self) -> str:
        """Return a digest of what the preview depends on."""
        values = [
            field.value() or ""
            for field in self.above
            if not isinstance(field.field, forms.DateTimeField)
        ]
        return (
            sha256(json.dumps([self.flavor_resource, values]).encode()).hexdigest()
            if self.above
            else ""
        )

    def full_clean(self) -> None:
        try:
            zone = ZoneInfo(self.data.get("zone") or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            super().full_clean()
            return self.add_error(None, "Your browser's time zone is not known here.")
        with timezone.override(zone):
            super().full_clean()
        self._as_cleaned = dict(self.cleaned_data)  # `add_error` drops a field from that.
        return None

    def refuse(self, error: BadField) -> None:
        name = error.name if error.name in self.fields and not self[error.name].is_hidden else None
        self.add_error(name, str(error))

    def as_action(self, is_final: bool) -> Action:
        cleaned, data = self._as_cleaned, {}
        for name, declared in self._declared.items():
            value = cleaned[name]
            if isinstance(declared, fields.QueueName):
                data[name] = value if is_final else None
            elif isinstance(declared, fields.QuotaValues) and value.lower() == NONE:
                data[name] = None
            elif value:
                data[name] = value
        if self.flavor_resource:
            data["flavor"], data["resource"] = self.flavor_resource
        expected = (cleaned["expected"] or None) if is_final else None
        return self.action(self.obj, data, cleaned["reason"], expected, cleaned["request_id"])

    def _form_fields(self, declared: fields.Field[Any]) -> Iterator[tuple[str, forms.Field]]:
        obj, name = self.obj, declared.name
        words: dict[str, Any] = {
            "label": declared.label.format(name=obj.name),
            "help_text": declared.help_text,
        }
        match declared:
            case fields.FlavorAndResource() if isinstance(obj, Queue):
                self._choose_flavor_resource(obj)
            case fields.QuotaValues() if isinstance(obj, Queue) and self.flavor_resource:
                yield from self._quota_fields(declared, obj, self.flavor_resource)
            case fields.Time():
                widget = forms.DateTimeInput({"type": "datetime-local"})
                yield name, forms.DateTimeField(widget=widget, **words)
            case fields.Names():
                choices = list(declared.choices(obj, self._around, self.flavor_resource).items())
                ticks = forms.CheckboxSelectMultiple
                yield name, forms.MultipleChoiceField(choices=choices, widget=ticks, **words)
            case fields.Text() if declared.choices:
                if choices := list(
                    declared.choices(obj, self._around, self.flavor_resource).items()
                ):
                    yield name, forms.ChoiceField(choices=choices, **words)
            case fields.Text():
                yield name, forms.CharField(max_length=declared.max_length, **words)

    def _choose_flavor_resource(self, queue: Queue) -> None:
        quota = queue.adapter.actor.quota_of(queue.record, self._around.cluster_state)
        ids = {
            f"{flavor or ''}:{resource}": (flavor, resource)
            for flavor, resource in sorted(
                quota, key=lambda flavor_resource: scarce_first(flavor_resource[1])[0]
            )
        }
        self.flavor_resource = ids.get(self.data.get("quota", "")) or next(iter(ids.values()), None)
        self.flavor_resources = [
            Choice(
                id_,
                " · ".join(filter(None, flavor_resource)),
                flavor_resource == self.flavor_resource,
            )
            for id_, flavor_resource in ids.items()
        ]

    def _quota_fields(
        self, declared: fields.QuotaValues, queue: Queue, flavor_resource: FlavorResource
    ) -> Iterator[tuple[str, forms.Field]]:
        actor = queue.adapter.actor
        amounts = actor.quota_of(queue.record, self._around.cluster_state)[flavor_resource]
        now = _as_text(flavor_resource[1], amounts) | {
            name: queue.record.policies.get(name, NONE) for name in actor.queue_fields
        }
        if declared.suggests_half and (halves := _halves(flavor_resource[1], amounts)):
            shown = next(choice.id for choice in self.flavor_resources if choice.is_on)
            self.halving = urlencode({"action": self.action.name, "quota": shown, **halves})
        titles = {
            **actor.quota_fields,
            **(actor.queue_fields if declared.with_queue_fields else {}),
        }
        for name, title in titles.items():
            hint = f"Now: {now[name]}"
            yield (
                name,
                forms.CharField(label=title, max_length=fields.MAX_QUANTITY_LENGTH, help_text=hint),
            )


def _as_text(resource: str, amounts: Mapping[str, Decimal | None]) -> dict[str, str]:
    return {
        name: NONE if amount is None else as_quantity(resource, amount)
        for name, amount in amounts.items()
    }


def _halves(resource: str, amounts: Mapping[str, Decimal | None]) -> dict[str, str]:
    """Round up to whole units. What is not set, or cannot get smaller, is left out."""
    halves = {
        name: Decimal(ceil(amount / 2))
        for name, amount in amounts.items()
        if amount and amount >= 2
    }
    return _as_text(resource, halves)
