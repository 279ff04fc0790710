"""Defines a stall, which is something that keeps a scheduler from starting work in its queues."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from dashboard.domain.workloads import WorkloadGroup

MAX_STORED_WORKLOADS = 100  # A stall names this many of the workloads behind it.


class StallReason(StrEnum):
    """Names the kind of a stall, in the API and in metrics."""

    CONTROLLER_DOWN = "controller-down"
    CONTROLLER_UNRESPONSIVE = "controller-unresponsive"
    UNREADY_WORKLOADS = "unready-workloads"
    STUCK_EVICTION = "stuck-eviction"
    BROKEN_HIERARCHY = "broken-hierarchy"
    LEFTOVER_POD_GROUP = "leftover-pod-group"
    NAMESPACE_QUOTA = "namespace-quota"
    DEADLOCK = "deadlock"


class StallingWorkload(Struct, frozen=True, array_like=True):
    """Identifies a workload that others wait for during a stall."""

    uid: str
    namespace: str
    name: str
    job_name: str
    evicts_at: datetime | None = None  # When the scheduler's own timeout evicts it, if known.


class Stall(Struct, frozen=True, omit_defaults=True):
    """Describes one stall. Members read its texts, so they name no queue, namespace or job."""

    reason: str  # This is a `StallReason`.
    title: str
    text: str
    fix: str  # What an admin can do about it.
    since: datetime | None = None
    is_certain: bool = True  # If False, it is only a suspicion.
    blocks: bool = False  # It cannot end until someone changes something.
    # The scheduler's own model has it already, so causes, fit checks and previews need no more.
    is_modelled: bool = False
    # While this is set, it is too short to be told from normal work. It counts from that time on.
    counts_from: datetime | None = None
    workloads: tuple[StallingWorkload, ...] = ()  # The first of the workloads behind it.
    workload_count: int = 0  # How many those are in all.
    workloads_heading: str = ""  # This introduces their names.
    # These cluster queues show it, so each poll that looks for stalls must read them again.
    witnesses: tuple[str, ...] = ()
    # Once it counts, the model takes the quota of these workloads as never freed. A poll may not
    # read their queues.
    holders: tuple[WorkloadGroup, ...] = ()

    @property
    def is_brief(self) -> bool:
        return self.counts_from is not None


def lasting(stalls: Iterable[Stall]) -> tuple[Stall, ...]:
    """Return the stalls that are reported, and that history keeps."""
    return tuple(stall for stall in stalls if not stall.is_brief)
