"""What all objects share on the wire. A field that no struct names is never decoded."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct

from dashboard.domain.quantity import parse_quantity
from dashboard.kube.kinds import Name, Time

Quantity = str | int | float
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

MOST_MESSAGE = 2000
# For the types that a decoder's error names.
TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "nothing",
}


class Wire(Struct, rename="camel", frozen=True, gc=False):
    pass


class Metadata(Wire, frozen=True):
    name: Name
    namespace: Name = ""
    uid: Name = ""
    generation: int = 1
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None


class OwnerReference(Wire, frozen=True):
    kind: Name
    name: Name
    api_version: Name = ""
    uid: Name = ""
    controller: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class OwnedMetadata(Metadata, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()


class Condition(Wire, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: Time | None = None

    @property
    def holds(self) -> bool:
        return self.status == "True"


def find_condition(conditions: Iterable[Condition], name: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == name), None)


def in_utc(time: datetime | None) -> datetime | None:
    return time.astimezone(UTC) if time else None


def parse_amounts(quantities: Mapping[str, Quantity]) -> dict[str, Decimal]:
    return {name: parse_quantity(quantity) for name, quantity in quantities.items()}
