"""What all of Kueue's objects share on the wire. A field that no struct names is never decoded."""

from collections.abc import Iterable
from decimal import ROUND_CEILING, Decimal
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from dashboard.domain.quantity import LARGEST, ZERO, parse_quantity
from dashboard.kube.kinds import Name, Time

Quantity = str | int | float
Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Wire(Struct, rename="camel", frozen=True):
    pass


class Metadata(Wire, frozen=True):
    name: Name
    namespace: Name = ""
    uid: Name = ""
    generation: int = 1
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None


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


def grain(resource: str) -> Decimal:
    """Kueue counts cpu in thousandths, and everything else in whole units."""
    return Decimal("0.001") if resource == "cpu" else Decimal(1)


@lru_cache(maxsize=4096)
def counted(resource: str, amount: Decimal) -> Decimal:
    """An amount as Kueue counts it: rounded up to its grain, and never negative."""
    return max(ZERO, min(amount, LARGEST)).quantize(grain(resource), ROUND_CEILING)


def amount_of(resource: str, quantity: Quantity) -> Decimal:
    return counted(resource, parse_quantity(quantity))
