"""Defines the smaller records, and how a scheduler is set up on a cluster."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct

from dashboard.domain.placement import Taint, Toleration
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord

Number = tuple[int, int, int]

_TAG = re.compile(r"v?(\d)\.(\d{1,3})(?:\.(\d{1,3}))?([-_+].*|\.\D.*)?", re.ASCII)
_PRE_RELEASE = re.compile(r"-(alpha|beta|rc|devel)")


class Priorities(Struct, frozen=True):
    by_class: dict[str, int]
    default: int


class Setup(Struct, frozen=True, omit_defaults=True):
    """None is unknown."""

    options: dict[str, str] = {}  # From our own settings.
    release: str | None = None  # As the tag of the scheduler's image has it.
    api_versions: dict[str, str] = {}  # By kind, as polls read the scheduler's own.
    policy: str | None = None  # The scheduler's label for how it shares.
    policy_fault: str = ""  # Why that is unknown.
    capacity: dict[str, Decimal] | None = None  # Of all nodes together.
    listed_at_zero: tuple[str, ...] = ()  # The resources that nodes list, but only as 0.
    priorities: Priorities | None = None
    tuning: dict[str, str] = {}  # The scheduler's own settings, as far as they are known.
    facts: dict[str, str] = {}  # For people, by title.


@dataclass(frozen=True)
class Releases:
    """These are all releases from `first` up to `end`, which is not one of them."""

    first: Number = (0, 0, 0)
    end: Number = (10, 0, 0)

    def __and__(self, other: "Releases") -> "Releases":
        return Releases(max(self.first, other.first), min(self.end, other.end))

    def __bool__(self) -> bool:
        return self.first < self.end

    def are_all(self, other: "Releases") -> bool:
        return self & other == self


def since(major: int, minor: int, patch: int = 0) -> Releases:
    return Releases(first=(major, minor, patch))


def before(major: int, minor: int, patch: int = 0) -> Releases:
    return Releases(end=(major, minor, patch))


def tagged(tag: str | None) -> Releases | None:
    """Return the releases that an image's tag stands for, or None if it names none."""
    match = _TAG.fullmatch(tag or "")
    if not match:
        return None
    major, minor = int(match[1]), int(match[2])
    if match[3] is None:
        return since(major, minor) & before(major, minor + 1)
    patch = int(match[3])
    if not patch and _PRE_RELEASE.match(match[4] or ""):
        # It was cut at some point after the minor release before it.
        return since(major, max(0, minor - 1)) & before(major, minor, 1)
    return since(major, minor, patch) & before(major, minor, patch + 1)


class FlavorRecord(Struct, frozen=True, omit_defaults=True):
    name: str
    created_at: datetime | None = None
    terminating: bool = False
    node_labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""


class SupportRecord(Struct, frozen=True, omit_defaults=True):
    """An object that queues and workloads refer to, such as a namespace or a priority class."""

    name: str
    facts: dict[str, Any] = {}
    labels: dict[str, str] | None = None  # A node's.


class Unreadable(Struct, frozen=True):
    """An object that exists, but that makes no sense to us."""

    name: str
    namespace: str
    uid: str
    message: str


Record = QueueRecord | WorkloadRecord | WorkloadPart | FlavorRecord | SupportRecord


def storable(text: str, most: int | None = None) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text[:most].replace("\x00", "")
