"""Defines why a workload is pending, and what would help it to start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.due_changes import DueTime
from dashboard.domain.node_fit import PodsToPlace
from dashboard.domain.node_shortage import NodeShortage
from dashboard.domain.quantity import ZERO, pluralize
from dashboard.domain.queues import FlavorResource
from dashboard.domain.workloads import WorkloadGroup


class Who(StrEnum):
    """Describes the person who can carry out a remedy."""

    USER = "user"
    ADMIN = "admin"


class Remedy(NamedTuple):
    who: Who
    text: str


@dataclass(frozen=True)
class Cause:
    """Describes a reason for a workload to be pending. Calling it gives an `Obstacle`.

    Its texts are format strings, which take the obstacle's facts. Causes may share a label."""

    label: str  # The name that the API and the filters use.
    text: str
    user: str = ""  # What the job's owner can do about it.
    admin: str = ""  # What an admin can do about it.
    refusal: str = ""  # It replaces `text` if a new job would be rejected on submission.
    if_new: str = ""  # It replaces `text` for a job that has not been submitted.
    if_no_room: str = ""  # It replaces a `text` that speaks of room, if the nodes have none.
    for_now: str = ""  # It replaces a `text` that says "never", if the cause is due to end.
    blocks: bool = False  # The workload cannot start until someone changes something.
    has_no_position: bool = False  # The scheduler does not try it, so it has no queue position.
    is_pause: bool = False  # A queue has been stopped, and resuming it removes the cause.
    waits_for_capacity: bool = False  # It ends as others finish, so the wait can be estimated.
    quotes_message: bool = False  # The workload's page adds the scheduler's message to the text.
    is_about_quota: bool = False  # Its remedies are no use while the nodes have no room.
    # It lasts until nodes are added or repaired, however much quota is free and whatever ends.
    needs_other_nodes: bool = False
    is_admitted_anyway: bool = False  # It stops only the pods, so the workload competes for quota.

    def __call__(self, *, is_sure: bool = True, **facts: object) -> "Obstacle":
        return Obstacle(self, facts, is_sure)


class Obstacle(NamedTuple):
    """Describes a cause that applies to one workload, with the values for its texts."""

    cause: Cause
    facts: Mapping[str, object]
    is_sure: bool  # If False, it may only come from kinds that were listed moments apart.
    ends: DueTime | None = None  # It would block, but Queuedeck is due to end it then.

    def ending(self, time: DueTime) -> "Obstacle":
        """Return this obstacle as one that does not block, and that says when it ends."""
        cause, end = self.cause, f"That ends {time}, when a planned change of quota is made."
        if cause.refusal or cause.is_pause:
            end = f"It {'opens' if cause.refusal else 'resumes'} {time}."
        text = f"{cause.for_now or cause.text} {end}"
        refusal = cause.refusal and f"{cause.refusal} {end}"
        cause = replace(cause, text=text, refusal=refusal, admin="", blocks=False)
        return self._replace(cause=cause, ends=time)

    def without_room(self) -> "Obstacle":
        """Return this obstacle as it is worded while the nodes have no room for the workload."""
        cause = self.cause
        return self._replace(cause=replace(cause, text=cause.if_no_room or cause.text))

    def for_new_job(self) -> "Obstacle":
        return self._replace(cause=replace(self.cause, text=self.cause.if_new or self.cause.text))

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


@dataclass(frozen=True)
class HoldingJobs:
    """Stands in an obstacle's facts for the jobs in the way. A page names those that it may."""

    groups: Sequence[WorkloadGroup]

    def __str__(self) -> str:
        return pluralize(sum(group.size for group in self.groups), "job")


class ResourceFit(NamedTuple):
    """Compares a pod set's request for one resource with the quota of one flavor."""

    pod_set: str | None
    flavor: str | None
    resource: str
    needed: Decimal
    available: Decimal | None  # What the queue could get now, including by borrowing.
    maximum: Decimal | None  # What the queue could get if nothing else held quota.
    ruled_out: str = ""  # Why the flavor does not suit the pod set. It is empty if it does.
    on_nodes: Decimal | None = None  # The part of `available` that a smaller job finds on nodes.

    @property
    def for_smaller_job(self) -> Decimal:
        return (self.available if self.on_nodes is None else self.on_nodes) or ZERO

    @property
    def is_too_big(self) -> bool:
        return self.maximum is not None and self.needed > self.maximum

    @property
    def is_short(self) -> bool:
        return self.available is not None and self.needed > self.available


class Bottleneck(NamedTuple):
    """Describes the one resource that a pending workload chiefly waits for."""

    resource: str
    flavors: tuple[str | None, ...]  # The flavors that suit the workload.
    available: Decimal  # The sum over those flavors, as is `maximum`.
    maximum: Decimal
    competing_queues: tuple[str, ...]  # The cluster queues that hold quota that it could get.
    counts_reserved: bool = True  # Whether workloads that are reserved but not admitted hold any.

    @property
    def flavor_resources(self) -> set[FlavorResource]:
        return {(flavor, self.resource) for flavor in self.flavors}


class FitDetails(NamedTuple):
    """Describes the numbers and the advice that go with a workload's obstacles."""

    fits: Sequence[ResourceFit] = ()
    bottleneck: Bottleneck | None = None
    remedies: Sequence[Remedy] = ()
    notes: Sequence[str] = ()  # What the answer cannot take into account.
    assumptions: Sequence[str] = ()  # What the answer rests on, and could not be read.
    # This many of a new job's pods could run together if nothing else ran. None stands for all.
    pods_ever: int | None = None
    # This is what the scheduler charges to the queue for one workload. None means unknown.
    counted_requests: dict[str, Decimal] | None = None
    uncovered: Sequence[tuple[str, Decimal]] = ()  # Its requests for what the queue has no quota.
    node_shortage: NodeShortage | None = None  # Why the nodes have no room for it now.
    autoscaler: str = ""  # This may end that shortage once the workload has quota, and so pods.
    # The nodes have room now for this many pods of all of a new job's workloads, whatever the
    # quota, and with nobody preempted. None means unknown.
    placeable_pods: int | None = None


class AdmissionResult(NamedTuple):
    """Describes how a new workload would be admitted at once."""

    flavors: Sequence[str] = ()
    preempts: bool = False
    victims: Sequence[str] = ()  # The uids of the workloads to preempt, where they are known.
    notes: Sequence[str] = ()
    pods_now: int | None = None  # How many of its pods start at once. None stands for all.
    assumptions: Sequence[str] = ()  # These add to those of `FitDetails`.
    placeable_pods: int | None = None  # If set, it replaces that of `FitDetails`, for `flavors`.
    # It gets its quota, but for this reason only `pods_now` of its pods then find a node.
    lack_of_nodes: Obstacle | None = None
    # These are the pods that `lack_of_nodes` is about, if it is kube-scheduler that places them.
    lacking_pods: PodsToPlace | None = None
