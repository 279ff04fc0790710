"""What a live look-up must know of a scheduler. Every method is a pure function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from dashboard.kube.kinds import Kind
from dashboard.kube.selecting import Selection
from dashboard.schedulers.wire import OwnedMetadata, OwnerReference

_MOST_LABEL = 63


class MarkedMetadata(OwnedMetadata, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)

    def mark(self, key: str) -> str:
        """The label or, where a value is too long for one, the annotation."""
        return self.labels.get(key) or self.annotations.get(key, "")


class LiveObject(NamedTuple):
    kind: Kind
    metadata: MarkedMetadata
    body: dict[str, Any]  # All of it, secrets included.

    def at(self, *path: str) -> Any:
        """None where it has no such field."""
        node: Any = self.body
        for key in path:
            node = node.get(key) if isinstance(node, dict) else None
        return node


class WorkloadNames(NamedTuple):
    """What the database has of a workload's names."""

    uid: str
    name: str
    job_group: str
    job_kind: str
    job_name: str
    member_of: str


class WorkloadObjectRef(NamedTuple):
    """An object that is part of a workload."""

    kind: Kind
    name: str
    uid: str = ""  # Where it is known.


class PodSearch(NamedTuple):
    labels: str = ""
    name: str = ""
    keeps: Callable[[MarkedMetadata], bool] = lambda _: True


class NoWorkloadReason(NamedTuple):
    """Why a job has no workload."""

    label: str
    text: str
    remedy: str


Answers = Mapping[Selection, Sequence[LiveObject] | None]  # None where the cluster did not tell.


class JobKind(NamedTuple):
    kind: Kind
    pod_label: str = ""  # Its pods have its name there.
    # What follows its name and a dash in the names of what is made for it. The group `set`, if
    # it matches, is the name of one of its pod sets.
    suffix: str = ""


class Lookups(Protocol):
    job_kinds: Sequence[JobKind]  # Those that it queues. A name is tried on them in this order.
    asked_kinds: Mapping[Kind, str]  # What `questions` reads and no poll does, and what for.
    own_annotations: tuple[str, ...]  # The prefixes of those that hold no secret.

    def subjects(self, workload: WorkloadNames) -> list[WorkloadObjectRef]:
        """The first is the object whose UID the workload has."""

    def pod_searches(self, workload: WorkloadNames) -> list[PodSearch]:
        """Together they find its pods."""

    def tidy(self, message: str) -> str:
        """An event's message, less what is of no use to people."""

    def without_others(self, message: str) -> str:
        """Less what the scheduler says there of other workloads."""

    def is_addressed(self, job: LiveObject) -> bool:
        """Whether its author meant it for this scheduler."""

    def workload_name(self, job: LiveObject) -> str:
        """Of the workload that it says it belongs to, if it does."""

    def questions(self, job: LiveObject) -> list[Selection]:
        """What `why_none` needs to have read."""

    def why_none(
        self, job: LiveObject, answers: Answers, queues: Sequence[str]
    ) -> list[NoWorkloadReason]:
        """At least one. `queues` are the local queues of its namespace."""


def by_label(key: str, value: str) -> list[PodSearch]:
    """The API server refuses a value that no label could have."""
    return [PodSearch(f"{key}={value}")] if len(value) <= _MOST_LABEL else []
