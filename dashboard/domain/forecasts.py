"""What a scheduler would do after a change, as far as the stored state tells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import WorkloadGroup


class WorkloadInfo(NamedTuple):
    """One unfinished workload."""

    uid: str
    group: WorkloadGroup  # Those that are like it, which share this object.
    sort_key: str
    priority: int
    created_at: datetime | None
    reserved_at: datetime | None
    admitted_at: datetime | None
    is_stopping: bool  # It has been evicted, and still holds its quota.


@dataclass(frozen=True)
class ProposedChange:
    """What an action changes. Workloads go by their uid."""

    queues: Mapping[QueueKey, QueueRecord] = field(default_factory=dict)  # As they would be.
    priorities: Mapping[str, int] = field(default_factory=dict)
    active: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Forecast:
    """Once the scheduler has come to rest, with no job submitted or finished meanwhile."""

    stats: Mapping[QueueKey, QueueStats]  # Of every cohort and cluster queue.
    starts: Sequence[str] = ()  # They gain quota, in this order.
    evicts: Sequence[str] = ()  # They were admitted, and are stopped.
    releases: Sequence[str] = ()  # They lose a reservation.
    stranded: Sequence[str] = ()  # They wait, and could have fitted some day, but now cannot.
    unwoken: Sequence[str] = ()  # They would fit, but the scheduler may not try them again.
    caveats: Sequence[str] = ()  # Where it is unsure. These name no workload and no namespace.
    is_cut_short: bool = False  # It stopped before the scheduler would have.
