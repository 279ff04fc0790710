"""The form of each action, and the order that it makes."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from hashlib import sha256
from math import ceil
from typing import NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django import forms
from django.http import QueryDict
from django.utils import timezone

from dashboard.actions.orders import FIELDS, MOST_REASON, Addressee, Order
from dashboard.actions.recipes import Surroundings, pausable, takers
from dashboard.domain.edits import Action, BadField
from dashboard.domain.quantity import as_quantity
from dashboard.domain.queues import Level, Slot
from dashboard.domain.units import scarce_first
from dashboard.models import Queue, Workload
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.quota_edits import NONE

_NOTHING = Inventory({})
_LAST = ("reason", "confirm")  # These stand below the preview, and do not change it.
_ABOUT_A_TIME = (Action.MAINTENANCE, Action.MOVE)  # Their `until` stands above it.


class Choice(NamedTuple):
    id: str
    label: str
    is_on: bool


class ActionForm(forms.Form):
    """Every field is optional here: the action itself says what it lacks."""

    def __init__(self, addressee: Addressee, action: str, data: QueryDict) -> None:
        super().__init__(data)
        self.addressee, self.action = addressee, action
        self.slot: Slot | None = None
        self.slots: list[Choice] = []
        self.halving = ""  # The query that previews half of each amount.
        self._values: list[str] = []
        self._around = Surroundings(addressee.installation)
        self.fields |= dict(self._own_fields(FIELDS.get(action, ())))
        self.fields["reason"] = forms.CharField(
            max_length=MOST_REASON,
            help_text="Required. It goes into the audit trail, and the queue's users can read it.",
        )
        self.fields |= {
            name: forms.CharField(widget=forms.HiddenInput, max_length=1000)
            for name in ("expected", "previewed", "request_id", "zone")
        }
        for name, each in self.fields.items():
            each.required = False
            each.widget.attrs |= {"autocomplete": "off"} | (
                {"required": True} if name in ("reason", "confirm") else {}
            )

    @property
    def above(self) -> list[forms.BoundField]:
        return [each for each in self.visible_fields() if each not in self.below]

    @property
    def below(self) -> list[forms.BoundField]:
        last = _LAST if self.action in _ABOUT_A_TIME else ("until", *_LAST)
        return [self[name] for name in last if name in self.fields]

    @property
    def is_begun(self) -> bool:
        """Whether there is anything to preview yet."""
        asks = self._values or [
            name for name in ("to", "amount", "priority_class") if name in self.fields
        ]
        return not asks or "preview" in self.data or any(self.data.get(name) for name in asks)

    @property
    def digest(self) -> str:
        """Of what the preview depends on."""
        values = [
            each.value() or ""
            for each in self.above
            if not isinstance(each.field, forms.DateTimeField)
        ]
        return sha256(json.dumps([self.slot, values]).encode()).hexdigest() if self.above else ""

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

    def order(self, is_final: bool) -> Order:
        data = self._as_cleaned
        own = {name: data[name] for name in FIELDS.get(self.action, ()) if data.get(name)}
        if self.slot:
            own |= {"flavor": self.slot[0], "resource": self.slot[1]}
        if "confirm" in self.fields:
            own["confirm"] = data["confirm"] if is_final else None
        values = {
            name: None if data[name].lower() == NONE else data[name]
            for name in self._values
            if data[name]
        }
        expected = (data["expected"] or None) if is_final else None
        return Order(
            self.action, data["reason"], expected, data["request_id"], values=values, **own
        )

    def _own_fields(self, wanted: tuple[str, ...]) -> Iterator[tuple[str, forms.Field]]:
        addressee = self.addressee
        if isinstance(addressee, Workload) and "priority_class" in wanted:
            classes = addressee.adapter.priority_classes(self._around.inventory)
            named = sorted(classes.keys() - {""}, key=lambda name: (-classes[name], name))
            field = _choice(
                "Priority class", {name: f"{name} ({classes[name]:,})" for name in named}
            )
            field.help_text = "" if named else "There is none, or they cannot be read."
            yield "priority_class", field
        if not isinstance(addressee, Queue):
            return
        if "resource" in wanted:
            yield from self._of_quota(addressee)
        if "queues" in wanted:
            is_cohort = addressee.level == Level.COHORT
            yield (
                "queues",
                forms.MultipleChoiceField(
                    label="Only these queues" if is_cohort else "These queues too",
                    help_text="With none ticked, it pauses them all." * is_cohort,
                    choices=[
                        (name, name)
                        for name, row in pausable(addressee, self._around).items()
                        if row != addressee
                    ],
                    widget=forms.CheckboxSelectMultiple,
                ),
            )
            yield "starts_at", _time("From", "Leave it empty to start now.")
            yield "until", _time("Until", "Only the queues that it has paused are resumed.")
        elif "until" in wanted:
            label = "Lend it until" if self.action == Action.MOVE else "Undo it at"
            hint = "Optional. It is left alone if someone changes it meanwhile."
            yield "until", _time(label, hint)
        if "confirm" in wanted:
            yield "confirm", forms.CharField(label=f"Type {addressee.name} to confirm")

    def _of_quota(self, queue: Queue) -> Iterator[tuple[str, forms.Field]]:
        actor = queue.adapter.actor
        quota = actor.quota_of(queue.record, self._around.inventory)
        ids = {
            f"{flavor or ''}:{resource}": (flavor, resource)
            for flavor, resource in sorted(quota, key=lambda slot: scarce_first(slot[1])[0])
        }
        self.slot = ids.get(self.data.get("quota", "")) or next(iter(ids.values()), None)
        if self.slot is None:
            return
        self.slots = [
            Choice(id_, " · ".join(filter(None, slot)), slot == self.slot)
            for id_, slot in ids.items()
        ]
        if self.action == Action.MOVE:
            others = takers(queue, self._around)
            yield (
                "amount",
                forms.CharField(
                    label="Amount", max_length=100, help_text="Such as 4, 500m or 64Gi."
                ),
            )
            yield (
                "to",
                _choice(
                    "To",
                    {
                        name: name
                        for name, row in sorted(others.items())
                        if self.slot in actor.quota_of(row.record, _NOTHING) or not self.slot[0]
                    },
                ),
            )
            if actor.zero_fields:
                usual = actor.share_field(self._around.inventory.setup)
                titles = sorted(actor.quota_fields.items(), key=lambda each: each[0] != usual)
                yield "setting", forms.ChoiceField(label="Of", choices=titles)
            return
        now = _as_text(self.slot[1], quota[self.slot]) | {
            name: queue.record.policies.get(name, NONE) for name in actor.queue_fields
        }
        titles_by_name = {
            **actor.quota_fields,
            **(actor.queue_fields if self.action == Action.SET_QUOTA else {}),
        }
        self._values = list(titles_by_name)
        if self.action == Action.SHRINK and (halves := _halves(self.slot[1], quota[self.slot])):
            slot = next(each.id for each in self.slots if each.is_on)
            self.halving = urlencode({"action": self.action, "quota": slot, **halves})
        for name, title in titles_by_name.items():
            yield name, forms.CharField(label=title, max_length=100, help_text=f"Now: {now[name]}")


def _as_text(resource: str, amounts: Mapping[str, Decimal | None]) -> dict[str, str]:
    return {
        name: NONE if each is None else as_quantity(resource, each)
        for name, each in amounts.items()
    }


def _halves(resource: str, amounts: Mapping[str, Decimal | None]) -> dict[str, str]:
    """Rounded up to whole units. What is not set, or cannot get smaller, is left out."""
    halves = {name: Decimal(ceil(each / 2)) for name, each in amounts.items() if each and each >= 2}
    return _as_text(resource, halves)


def _choice(label: str, choices: Mapping[str, str]) -> forms.Field:
    return forms.ChoiceField(label=label, choices=[("", "Choose…"), *choices.items()])


def _time(label: str, help_text: str) -> forms.Field:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return forms.DateTimeField(label=label, help_text=help_text, widget=widget)
