"""Steps a scheduler's model through time, while workloads arrive and complete."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple, Protocol

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.queues import Allocation
from dashboard.domain.workloads import WorkloadState


class Transition(NamedTuple):
    """Records that a workload has entered another state, or holds or lacks something else."""

    at: datetime
    uid: str
    state: WorkloadState
    held: tuple[Allocation, ...] = ()  # This is the quota that it holds from then on.
    eviction_reason: str = ""  # This is the scheduler's own word, if it was evicted.
    preemptor: str = ""  # This is the uid of the workload that it was evicted for, if any.
    lacking_resource: str = ""  # This is what the nodes lack, if it has quota and waits for them.
    # Under topology-aware scheduling, each has a pod set's name and its pods by domain.
    domains: Sequence[tuple[str, Mapping[str, int]]] = ()


class SimulatedScheduler(Protocol):
    """Keeps a `Snapshot`, and loops over its `try_admit` as the scheduler's cycles do."""

    def submit(self, workload: WorkloadInfo) -> None:
        """Add a pending workload."""

    def remove(self, uid: str) -> None:
        """Drop a workload that has finished or was deleted, and free what it held."""

    def apply(self, change: ProposedChange) -> None:
        """Edit queues or workloads. The next call of `schedule` tells what follows."""

    def schedule(self, now: datetime) -> list[Transition]:
        """Run scheduling cycles until nothing more happens, and return what did happen."""

    def next_deadline(self) -> datetime | None:
        """Return when it will next act by itself, as when a check passes. This is optional."""
        return None

    def pod_nodes(self, uid: str) -> Mapping[int, str]:
        """Return the node of each of a workload's pods by index, if this scheduler binds pods."""
        return {}


class _Due(NamedTuple):
    at: datetime
    sequence: int  # This keeps events of one moment in the order in which they were planned.
    uid: str
    arrival: WorkloadInfo | None  # None stands for the end of a run.


class Simulation:
    """Feeds a simulated scheduler with arrivals, and ends runs. An evicted run starts over."""

    def __init__(self, scheduler: SimulatedScheduler, start: datetime) -> None:
        self.scheduler, self.now = scheduler, start
        self._due: list[_Due] = []
        self._sequence = count()
        self._run_times: dict[str, timedelta | None] = {}
        self._run_ends: dict[str, int] = {}  # By uid, the sequence number of its run's end.

    def submit(self, workload: WorkloadInfo, run_time: timedelta | None) -> None:
        """Let a workload arrive at its creation time. With no run time, it runs until deleted."""
        self._run_times[workload.uid] = run_time
        at = max(self.now, workload.created_at or self.now)
        heappush(self._due, _Due(at, next(self._sequence), workload.uid, workload))

    def end_at(self, uid: str, at: datetime) -> None:
        """Set when a running workload finishes, such as one that ran before the start."""
        self._run_ends[uid] = sequence = next(self._sequence)
        heappush(self._due, _Due(max(at, self.now), sequence, uid, None))

    def delete(self, uid: str) -> None:
        """Remove a workload. If it has not arrived yet, it never will."""
        self._run_times.pop(uid, None)
        self._run_ends.pop(uid, None)
        self.scheduler.remove(uid)

    def run_until(self, end: datetime) -> Iterator[Transition]:
        """Advance the clock to `end`, inclusive, and yield the workloads' transitions in order."""
        while True:
            while self._due and self._due[0].at <= self.now:
                due = heappop(self._due)
                if due.arrival and due.uid in self._run_times:
                    self.scheduler.submit(due.arrival)
                elif self._run_ends.get(due.uid) == due.sequence:
                    self.delete(due.uid)
                    yield Transition(self.now, due.uid, WorkloadState.FINISHED)
            for transition in self.scheduler.schedule(self.now):
                self._plan_end(transition)
                yield transition
            upcoming = (self._due[0].at if self._due else None, self.scheduler.next_deadline())
            next_time = min(filter(None, upcoming), default=None)
            if next_time is None or next_time > end:
                self.now = max(self.now, end)
                return
            self.now = next_time

    def _plan_end(self, transition: Transition) -> None:
        """Start the clock of a run. A run that only gains or loses pods keeps its end."""
        run_time = self._run_times.get(transition.uid)
        if transition.state != WorkloadState.ADMITTED:
            self._run_ends.pop(transition.uid, None)
        elif run_time is not None and transition.uid not in self._run_ends:
            self.end_at(transition.uid, transition.at + run_time)
