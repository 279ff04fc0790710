"""Builds an action's form from the fields that its class declares."""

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
from dashboard.actions.catalog.base import MAX_REASON_LENGTH, Action, Actionable
from dashboard.actions.planner import PlanningContext
from dashboard.domain.edits import BadField
from dashboard.domain.quantity import as_quantity, devices_first
from dashboard.domain.queues import FlavorResource
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.schedulers.changes import NONE


class QuotaChoice(NamedTuple):
    id: str
    label: str
    is_selected: bool


class ActionForm(forms.Form):
    """Every field is optional here, because the action itself reports what is missing."""

    def __init__(
        self, access: Access, obj: Actionable, action: type[Action], data: QueryDict
    ) -> None:
        super().__init__(data)
        self.obj, self.action = obj, action
        self.flavor_resource: FlavorResource | None = None
        self.flavor_resources: list[QuotaChoice] = []
        self.halving = ""  # The query string that previews half of each amount.
        self._context = PlanningContext(obj.installation, access)
        self._declared: dict[str, fields.Field[Any]] = {}
        for declared in action.fields():
            for name, field in self._form_fields(declared):
                self.fields[name], self._declared[name] = field, declared
        self.fields["reason"] = forms.CharField(
            max_length=MAX_REASON_LENGTH,
            help_text="Required. It goes into the audit trail, and the queue's users can read it.",
        )
        self.fields["expected"] = forms.CharField(widget=forms.HiddenInput)
        for name in ("previewed", "request_id", "zone"):
            self.fields[name] = forms.CharField(widget=forms.HiddenInput, max_length=1000)
        for name, field in self.fields.items():
            field.required = False
            field.widget.attrs["autocomplete"] = "off"
            if name == "reason" or isinstance(self._declared.get(name), fields.QueueName):
                field.widget.attrs["required"] = True

    @property
    def fields_above_preview(self) -> list[forms.BoundField]:
        return [self[name] for name, declared in self._declared.items() if declared.is_previewed]

    @property
    def fields_below_preview(self) -> list[forms.BoundField]:
        """Return these fields in order: the typed confirmation comes last, after the reason."""
        names = [name for name, declared in self._declared.items() if not declared.is_previewed]
        names.append("reason")
        names.sort(key=lambda name: isinstance(self._declared.get(name), fields.QueueName))
        return [self[name] for name in names]

    @property
    def has_input(self) -> bool:
        """Tell whether there is anything to preview yet."""
        typed_kinds = fields.Text | fields.QuotaValues
        names = (field.name for field in self.fields_above_preview)
        inputs = [name for name in names if isinstance(self._declared[name], typed_kinds)]
        return not inputs or "preview" in self.data or any(self.data.get(name) for name in inputs)

    @property
    def digest(self) -> str:
        """Return a digest of the input that the preview depends on."""
        if not (above := self.fields_above_preview):
            return ""
        untimed = (field for field in above if not isinstance(field.field, forms.DateTimeField))
        values = [field.value() or "" for field in untimed]
        return sha256(json.dumps([self.flavor_resource, values]).encode()).hexdigest()

    def full_clean(self) -> None:
        """Read the times in the browser's time zone."""
        try:
            zone = ZoneInfo(self.data.get("zone") or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            super().full_clean()
            return self.add_error(None, "Your browser's time zone is not known here.")
        with timezone.override(zone):
            super().full_clean()
        self._as_cleaned = dict(self.cleaned_data)  # `add_error` removes from `cleaned_data`.
        return None

    def add_field_error(self, error: BadField) -> None:
        """Show the error at its field, or above the form if that field is not shown."""
        name = error.name if error.name in self.fields and not self[error.name].is_hidden else None
        self.add_error(name, str(error))

    def as_action(self, is_final: bool) -> Action:
        """Build the action. A preview is not final, and ignores the typed name and `expected`."""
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
        """Yield the form fields, with their names, that stand for one field of the action."""
        obj, name = self.obj, declared.name
        label = declared.label.format(name=obj.name)
        texts: dict[str, Any] = {"label": label, "help_text": declared.help_text}
        match declared:
            case fields.FlavorAndResource() if isinstance(obj, Queue):
                self._choose_flavor_resource(obj)
            case fields.QuotaValues() if isinstance(obj, Queue) and self.flavor_resource:
                yield from self._quota_fields(declared, obj, self.flavor_resource)
            case fields.Time():
                widget = forms.DateTimeInput({"type": "datetime-local"})
                yield name, forms.DateTimeField(widget=widget, **texts)
            case fields.Names():
                choices = list(declared.choices(obj, self._context, self.flavor_resource).items())
                checkboxes = forms.CheckboxSelectMultiple
                yield name, forms.MultipleChoiceField(choices=choices, widget=checkboxes, **texts)
            case fields.Text() if declared.choices:
                choices = list(declared.choices(obj, self._context, self.flavor_resource).items())
                if choices:
                    yield name, forms.ChoiceField(choices=choices, **texts)
            case fields.Text():
                yield name, forms.CharField(max_length=declared.max_length, **texts)

    def _choose_flavor_resource(self, queue: Queue) -> None:
        """List the queue's quotas, and select the requested one, or else the scarcest resource."""
        ordered = sorted(self._context.quota(queue), key=lambda pair: devices_first(pair[1])[0])
        by_id = {f"{flavor or ''}:{resource}": (flavor, resource) for flavor, resource in ordered}
        self.flavor_resource = by_id.get(self.data.get("quota", ""), next(iter(ordered), None))
        self.flavor_resources = [
            QuotaChoice(id_, " · ".join(filter(None, pair)), pair == self.flavor_resource)
            for id_, pair in by_id.items()
        ]

    def _quota_fields(
        self, declared: fields.QuotaValues, queue: Queue, flavor_resource: FlavorResource
    ) -> Iterator[tuple[str, forms.Field]]:
        """Yield an input for each of the scheduler's quota fields, with its value as the hint."""
        actor, (_, resource) = queue.adapter.actor, flavor_resource
        amounts = self._context.quota(queue)[flavor_resource]
        titles, current = dict(actor.quota_fields), {}
        for name, amount in amounts.items():
            current[name] = NONE if amount is None else as_quantity(resource, amount)
        if declared.with_queue_fields:
            titles |= actor.queue_fields
            current |= {name: queue.record.policies.get(name, NONE) for name in actor.queue_fields}
        if declared.suggests_half and (halves := _halves(resource, amounts)):
            shown = next(choice.id for choice in self.flavor_resources if choice.is_selected)
            self.halving = urlencode({"action": self.action.name, "quota": shown, **halves})
        for name, title in titles.items():
            hint, max_length = f"Now: {current[name]}", fields.MAX_QUANTITY_LENGTH
            yield name, forms.CharField(label=title, max_length=max_length, help_text=hint)


def _halves(resource: str, amounts: Mapping[str, Decimal | None]) -> dict[str, str]:
    """Halve each amount, rounding up to whole units. Omit what is unset or cannot get smaller."""
    halves = {name: ceil(amount / 2) for name, amount in amounts.items() if amount and amount >= 2}
    return {name: as_quantity(resource, Decimal(half)) for name, half in halves.items()}
