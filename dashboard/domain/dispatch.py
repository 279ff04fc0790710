"""Defines how a manager cluster dispatches workloads to worker clusters, as MultiKueue does."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct

from dashboard.domain.workloads import WorkloadProgress

MAX_CLOCK_DIFFERENCE = timedelta(minutes=5)  # Between a manager and its workers.
# This stands for the worker of a workload that none has taken yet. No object can have this name.
NO_WORKER_YET = "?"


class WorkerStatus(NamedTuple):
    """Describes the manager's connection to one worker cluster."""

    name: str
    is_connected: bool | None = None  # None is unknown.
    reason: str = ""  # The manager's reason why it is not connected.


class DispatchSetup(Struct, frozen=True, omit_defaults=True):
    """Describes what a cluster's own objects say of its worker clusters."""

    # The manager puts this value in the origin label of its copies. None is unknown.
    origin: str | None = None
    # These are the admission checks that dispatch, each with its workers or, if unknown, None.
    workers_by_check: dict[str, tuple[str, ...] | None] = {}
    other_checks: tuple[str, ...] = ()
    workers: dict[str, WorkerStatus] = {}

    @property
    def is_known_not_to_dispatch(self) -> bool:
        return bool(self.other_checks) and not self.workers_by_check

    def dispatches(self, checks: Iterable[str]) -> bool:
        """Tell whether one of these admission checks is known to dispatch to workers."""
        return any(check in self.workers_by_check for check in checks)

    def workers_behind(self, checks: Iterable[str]) -> list[str]:
        """Return the workers to which these admission checks are known to dispatch."""
        return sorted({name for check in checks for name in self.workers_by_check.get(check) or ()})

    def may_dispatch(self, progress: WorkloadProgress) -> bool:
        """Tell whether a workload may be a manager's, of which workers have copies."""
        if progress.origin:
            return False
        if progress.worker_cluster or progress.nominated_workers:
            return True
        return any(check not in self.other_checks for check in progress.checks)

    def workers_for(self, progress: WorkloadProgress) -> list[str]:
        """Return the worker that has taken a workload or, until one has, all that could."""
        if progress.worker_cluster:
            return [progress.worker_cluster]
        return sorted({*self.workers_behind(progress.checks), *progress.nominated_workers})

    def statuses(self, names: Iterable[str]) -> list[WorkerStatus]:
        return [self.workers.get(name) or WorkerStatus(name) for name in names]
