"""Defines the types of an action's fields, from which the API and the form build their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from django.utils import timezone

from dashboard.actions.planner import PlanningContext
from dashboard.domain.edits import BadField
from dashboard.domain.queues import FlavorResource
from dashboard.schedulers.registry import SCHEDULERS

if TYPE_CHECKING:
    from dashboard.actions.catalog.base import Action

T = TypeVar("T")
# This function returns labels by value. It takes the queue or workload, the context, and the
# flavor and resource that the form shows.
Choices = Callable[[Any, PlanningContext, FlavorResource | None], Mapping[str, str]]

MAX_NAME_LENGTH = 600
MAX_QUANTITY_LENGTH = 100
_MAX_TIME_AHEAD = timedelta(days=366)


@dataclass
class Field(Generic[T]):
    """A field is a descriptor: read on an action, it returns the value that the user sent."""

    label: str
    help_text: str = ""
    is_previewed: bool = True  # If false, it cannot affect the preview, and is shown below it.
    name: str = field(init=False)
    empty: ClassVar[Any] = None  # The value of a field that was not sent, or was sent empty.

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, action: "Action", owner: type) -> T:
        return self.value_in(action.data)

    @property
    def names(self) -> Sequence[str]:
        """Return the keys that the field has in a request."""
        return [self.name]

    def value_in(self, data: Mapping[str, Any]) -> T:
        return cast(T, data.get(self.name) or self.empty)

    def validate(self, action: "Action") -> None:
        """Raise BadField for the errors that do not depend on the cluster's state."""


@dataclass
class Text(Field[str]):
    max_length: int = MAX_NAME_LENGTH
    choices: Choices | None = None  # If it returns no choice, the form omits the field.
    empty = ""


@dataclass
class QueueName(Text):
    """The user types the queue's name here to confirm. In the API, that is optional."""

    def validate(self, action: "Action") -> None:
        if action.data.get(self.name) not in (None, action.obj.name):
            raise BadField(self.name, f"Type the queue's name, {action.obj.name}.")


@dataclass(kw_only=True)
class Names(Field[Sequence[str]]):
    choices: Choices
    max_length: int
    empty = ()


@dataclass
class Time(Field[datetime | None]):
    def validate(self, action: "Action") -> None:
        time, now = self.value_in(action.data), timezone.now()
        if time and time <= now:
            raise BadField(self.name, "That time is in the past.")
        if time and time > now + _MAX_TIME_AHEAD:
            raise BadField(self.name, "That is more than a year from now.")


@dataclass
class FlavorAndResource(Field[FlavorResource]):
    label: str = "Flavor and resource"
    help_text: str = (
        "The resource is one such as cpu or nvidia.com/gpu. "
        "The flavor is needed where several have it."
    )

    @property
    def names(self) -> Sequence[str]:
        return ["flavor", "resource"]

    def value_in(self, data: Mapping[str, Any]) -> FlavorResource:
        return data.get("flavor") or None, data.get("resource") or ""


@dataclass
class QuotaValues(Field[dict[str, str | None]]):
    """Stands for the quota fields of each scheduler."""

    label: str = "Quota"
    help_text: str = (
        "A quantity, such as 15, 64Gi or 2 TiB. Null removes a limit. "
        "On Volcano, `nominal` stands for `deserved`."
    )
    with_queue_fields: bool = False  # The form also has the fields that belong to no resource.
    suggests_half: bool = False  # The form has a button that previews half of each amount.

    @property
    def names(self) -> Sequence[str]:
        actors = (scheduler.actor for scheduler in SCHEDULERS.values())
        return [name for actor in actors for name in (*actor.quota_fields, *actor.queue_fields)]

    def value_in(self, data: Mapping[str, Any]) -> dict[str, str | None]:
        return {name: data[name] for name in self.names if name in data}


def undo_time() -> Time:
    help_text = "Optional. It is left alone if someone changes it outside Queuedeck meanwhile."
    return Time("Undo it at", help_text, is_previewed=False)
