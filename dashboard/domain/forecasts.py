"""Defines the input and the result of simulating a scheduler after a change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from dashboard.domain.nodes import NodeTotals
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import WorkloadGroup


class WorkloadInfo(NamedTuple):
    """Describes an unfinished workload, with what a simulation needs to order and preempt it."""

    uid: str
    group: WorkloadGroup  # All equivalent workloads share this object.
    sort_key: str
    priority: int
    created_at: datetime | None
    reserved_at: datetime | None
    admitted_at: datetime | None
    is_stopping: bool  # It has been evicted, and still holds its quota.


@dataclass(frozen=True)
class ProposedChange:
    """Describes what an action would change. `priorities` and `active` are by workload uid."""

    queues: Mapping[QueueKey, QueueRecord] = field(default_factory=dict)  # The new records.
    priorities: Mapping[str, int] = field(default_factory=dict)
    active: Mapping[str, bool] = field(default_factory=dict)

    @property
    def stopped(self) -> list[str]:
        """Return the workloads that are deactivated or, if the scheduler cannot, deleted."""
        return [uid for uid, is_active in self.active.items() if not is_active]


@dataclass(frozen=True)
class Forecast:
    """Describes the state once the scheduler has settled, if no job is submitted or finishes.

    Workloads are given by their uids."""

    stats: Mapping[QueueKey, QueueStats]  # Of every cohort and cluster queue.
    starts: Sequence[str] = ()  # These workloads gain quota, in this order.
    unplaced: Sequence[str] = ()  # These gain quota too, but not all of their pods find a node.
    evicts: Sequence[str] = ()  # These were admitted, and are evicted.
    releases: Sequence[str] = ()  # These were not yet admitted, and lose their reservation.
    stranded: Sequence[str] = ()  # These could have fitted some day, but now never can.
    unwoken: Sequence[str] = ()  # These would fit, but the scheduler may not requeue them.
    caveats: Sequence[str] = ()  # What is uncertain. These texts name no workload or namespace.
    is_cut_short: bool = False  # The simulation stopped before the scheduler would have.
    node_totals: NodeTotals | None = None  # They are set where available quota depends on them.
