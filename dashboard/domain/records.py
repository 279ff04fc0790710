"""Defines a scheduler's configuration and releases, and the records of the smaller kinds."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct

from dashboard.domain.autoscaling import Autoscaling
from dashboard.domain.devices import DeviceRecord
from dashboard.domain.dispatch import DispatchSetup
from dashboard.domain.due_changes import DueChange
from dashboard.domain.nodes import NodeRecord, PodRecord
from dashboard.domain.placement import Taint, Toleration
from dashboard.domain.queues import QueueRecord
from dashboard.domain.stalls import Stall
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord

Version = tuple[int, int, int]

_TAG = re.compile(r"v?(\d)\.(\d{1,3})(?:\.(\d{1,3}))?([-_+].*|\.\D.*)?", re.ASCII)
_PRE_RELEASE = re.compile(r"-(alpha|beta|rc|devel)")


class Priorities(Struct, frozen=True):
    """Describes the values of a cluster's priority classes."""

    by_class: dict[str, int]
    default: int  # The priority of a workload that names no class.


class DeploymentStatus(Struct, frozen=True, omit_defaults=True):
    """Tells whether the Deployment that runs a scheduler has an available replica."""

    name: str  # NAMESPACE/NAME
    is_available: bool
    is_scaled_to_zero: bool = False
    unavailable_since: datetime | None = None


class Setup(Struct, frozen=True, omit_defaults=True):
    """Describes how a scheduler is configured on a cluster. A field that is None is unknown."""

    options: dict[str, str] = {}  # The options that Queuedeck's own settings give.
    release: str | None = None  # The tag of the scheduler's image.
    api_versions: dict[str, str] = {}  # The version at which polls read each of its kinds.
    policy: str | None = None  # The label of the way in which it shares resources among queues.
    policy_fault: str = ""  # Why the policy is unknown.
    capacity: dict[str, Decimal] | None = None  # The sum over all nodes.
    listed_at_zero: tuple[str, ...] = ()  # The resources that nodes list, but only as 0.
    priorities: Priorities | None = None
    tuning: dict[str, str] = {}  # The scheduler's own settings, as far as they are known.
    facts: dict[str, str] = {}  # What pages show of the configuration, by title.
    configuration: str = ""  # What is used of the scheduler's configuration, as JSON, if known.
    configuration_fault: str = ""  # Why the configuration is unknown, and how to make it readable.
    due_changes: tuple[DueChange, ...] = ()  # The edits that Queuedeck is due to make, in order.
    dispatch: DispatchSetup = DispatchSetup()
    # While it is unknown, these are the resources that the scheduler was seen to ignore and to add.
    ignored_resources: tuple[str, ...] = ()
    added_resources: tuple[str, ...] = ()
    unchanged_resources: tuple[str, ...] = ()  # It adds some, but was seen to add none for these.
    deployment: DeploymentStatus | None = None
    autoscaling: Autoscaling = Autoscaling()
    stalls: tuple[Stall, ...] = ()  # Polls find these, and `set_up` leaves them out.


@dataclass(frozen=True)
class Releases:
    """Describes the range of releases from `first` up to, but not including, `end`."""

    first: Version = (0, 0, 0)
    end: Version = (10, 0, 0)

    def __and__(self, other: "Releases") -> "Releases":
        return Releases(max(self.first, other.first), min(self.end, other.end))

    def __bool__(self) -> bool:
        return self.first < self.end

    def is_within(self, other: "Releases") -> bool:
        """Tell whether every release of this range is also in the other."""
        return self & other == self


def since(major: int, minor: int, patch: int = 0) -> Releases:
    return Releases(first=(major, minor, patch))


def before(major: int, minor: int, patch: int = 0) -> Releases:
    return Releases(end=(major, minor, patch))


def releases_for_tag(tag: str | None) -> Releases | None:
    """Return the releases that an image's tag stands for, or None if it names none."""
    if not (match := _TAG.fullmatch(tag or "")):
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
    was_edited: bool = False  # Its spec has changed since it was created.
    topology_levels: tuple[str, ...] = ()  # These are not stored. `capacity.with_facts` sets them.


class SupportRecord(Struct, frozen=True, omit_defaults=True):
    """Holds an object that queues and workloads refer to, such as a namespace or priority class."""

    name: str
    facts: dict[str, Any] = {}  # The values that the scheduler's parser took from it.


class UnparsedObject(Struct, frozen=True):
    """Describes an object that exists, but that could not be parsed."""

    name: str
    namespace: str
    uid: str
    message: str


Record = (
    QueueRecord
    | WorkloadRecord
    | WorkloadPart
    | FlavorRecord
    | SupportRecord
    | NodeRecord
    | PodRecord
    | DeviceRecord
)


def storable(text: str, most: int | None = None) -> str:
    """Cut a text to `most` characters and remove NUL, which PostgreSQL cannot store."""
    return text[:most].replace("\x00", "")
