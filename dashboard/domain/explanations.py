"""What stands between a workload and its start, and what would help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.queues import FlavorResource


class Who(StrEnum):
    USER = "user"
    ADMIN = "admin"


class Remedy(NamedTuple):
    who: Who
    text: str


@dataclass(frozen=True)
class Cause:
    """Its texts take the facts of an obstacle, in braces. Several may share a label."""

    label: str
    text: str
    user: str = ""  # What the job's owner can do.
    admin: str = ""
    refusal: str = ""  # What stands for its text if a new job would not even be accepted.
    blocks: bool = False
    leaves_line: bool = False
    is_pause: bool = False
    needs_room: bool = False  # It ends as other workloads do, and so can be estimated.

    def __call__(self, *, is_sure: bool = True, **facts: object) -> "Obstacle":
        return Obstacle(self, facts, is_sure)


class Obstacle(NamedTuple):
    cause: Cause
    facts: Mapping[str, object]
    is_sure: bool  # Else it may come from kinds that were read moments apart.

    @property
    def blocks(self) -> bool:
        return self.cause.blocks  # A template that went through `cause` would call it.

    @property
    def text(self) -> str:
        return self.cause.text.format_map(self.facts).strip()

    @property
    def remedies(self) -> list[Remedy]:
        texts = {Who.USER: self.cause.user, Who.ADMIN: self.cause.admin}
        return [Remedy(who, text.format_map(self.facts)) for who, text in texts.items() if text]


class ResourceFit(NamedTuple):
    """One resource of one pod set, on one flavor."""

    pod_set: str | None
    flavor: str | None
    resource: str
    needed: Decimal
    available: Decimal | None
    maximum: Decimal | None
    ruled_out: str = ""

    @property
    def is_too_big(self) -> bool:
        return self.maximum is not None and self.needed > self.maximum

    @property
    def is_short(self) -> bool:
        return self.available is not None and self.needed > self.available


class Bottleneck(NamedTuple):
    """The one resource that it has most to wait for."""

    resource: str
    flavors: tuple[str | None, ...]  # Those that suit it.
    available: Decimal  # Of those flavors together, as is the maximum.
    maximum: Decimal
    rivals: tuple[str, ...]  # The cluster queues whose workloads hold what it could get.
    counts_reserved: bool = True  # Whether one that has not started holds any of it.

    @property
    def flavor_resources(self) -> set[FlavorResource]:
        return {(flavor, self.resource) for flavor in self.flavors}


class FitDetails(NamedTuple):
    """The numbers behind the obstacles."""

    fits: Sequence[ResourceFit] = ()
    bottleneck: Bottleneck | None = None
    remedies: Sequence[Remedy] = ()
    notes: Sequence[str] = ()  # What the answer cannot take into account.


class AdmissionResult(NamedTuple):
    """How a new workload would get in at once."""

    flavors: Sequence[str] = ()
    preempts: bool = False
    victims: Sequence[str] = ()  # Their uids, where the state tells.
    notes: Sequence[str] = ()
