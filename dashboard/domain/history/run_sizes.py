"""Writes down how much of its size a run holds, and how much of that its running pods have.

`run_pods.py` learns this from pods and, where those are unknown, `run_status.py` from the workload.
The times here are in seconds, except for those of `RunTimes`."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.history.run_times import RunTimes
from dashboard.domain.history.runs import (
    INTERRUPTIONS,
    UNKNOWN_SHARE,
    RunFlag,
    RunSpec,
    SizeChange,
    held_shares,
    with_change,
)
from dashboard.domain.history.series import MICRO
from dashboard.domain.queues import held_by_flavor_resource
from dashboard.domain.workloads import (
    WAITING_FOR_PODS,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
)

_Amounts = Mapping[str, Decimal]
Shares = tuple[float, ...]

# Pods that start or end within so many seconds count as doing so together. Otherwise nearly every
# run would store a change for each of its pods.
TOGETHER_SECONDS = 30
# Pods that date a run's admission make these flags untrue.
DOUBTS_OF_ADMISSION = (
    RunFlag.POLLED_ADMISSION | RunFlag.MAY_BEGIN_EARLIER | RunFlag.ONLY_COUNTED | RunFlag.WITHDRAWN
).value
_FLAGS_OF_START = DOUBTS_OF_ADMISSION | RunFlag.POLLED_RESERVATION.value
_KEPT_FLAGS = (RunFlag.KNOWS_PODS | RunFlag.FOLLOWS_PODS | RunFlag.ESTIMATED).value


class PollTimes(NamedTuple):
    now: int
    previous: int | None
    follows_gap: bool  # The span since the previous poll was not observed, or there was none.


class WorkloadStatus(NamedTuple):
    """Holds what a workload's objects say of its pods."""

    resources: WorkloadResources
    progress: WorkloadProgress
    is_new: bool  # This poll has found it changed, or has read it with a new parser.
    placed: int = 0  # At least so many pods of its gang are on nodes.
    has_no_nodes: bool = False  # The nodes show that none of its pods can be on one.
    readiness_changed_at: int | None = None


class RunSizes:
    """Updates the `times`, `spec` and `changes` of a run that has been given quota."""

    def __init__(
        self, times: RunTimes, spec: RunSpec, changes: tuple[SizeChange, ...], poll: PollTimes
    ) -> None:
        self.times, self.spec, self.changes, self.poll = times, spec, changes, poll

    @property
    def follows_pods(self) -> bool:
        return bool(self.times.flags & RunFlag.FOLLOWS_PODS.value)

    def hold_nothing(self) -> None:
        """Note that the scheduler no longer counts the run's pods."""
        self.add(self.poll.now, (0,), self.running_share)

    def follow_reclaimed_quota(self, status: WorkloadStatus) -> None:
        """Follow the quota that the scheduler has taken back, where no pod tells since when."""
        held = self.held_by_status(status)
        if held != self.last.held:
            self.add(self.poll.now, held, self.running_share)
            if self.poll.follows_gap:
                self.times.flags |= RunFlag.ESTIMATED.value

    def held_by_status(self, status: WorkloadStatus) -> Shares:
        """Return what it holds now. Pods that succeed, or an elastic job's resizing, lessen it."""
        tells_amounts = status.resources.held or status.progress.succeeded_pods
        if self.times.ended_at is None and self.spec.holds and tells_amounts:
            return held_shares(self.spec.holds, held_by_flavor_resource(status.resources.held))
        return self.last.held

    def add(self, at: int, held: Shares, running: float) -> None:
        """Note what the run holds and runs from this time on. It is no earlier than the last."""
        after, ready_at = self._after(at), self.times.ready_at
        if not any(held):  # Any known share of nothing will do.
            running = max(0, self.running_share_at(at))
        is_default = running == self.default_running(at)
        if is_default and (ready_at is None or at < ready_at // MICRO + TOGETHER_SECONDS):
            self.changes = _without_start_up(self.changes, SizeChange(after, held))
        # Only changes that all have a share can be merged, so one that has is followed by such.
        last = self.last
        new = SizeChange(after, held, None if is_default and last.running is None else running)
        if (new.held, new.running) != (last.held, last.running):
            self.changes = with_change(self.changes, new, self.times.reserved_at or 0)

    def set_ready(self, at: int, *, is_exact: bool) -> None:
        times = self.times
        times.ready_at = max(at * MICRO, times.admitted_at or 0)
        follows_unknown = self.last.running == UNKNOWN_SHARE
        times.flags &= ~RunFlag.POLLED_READINESS.value
        if follows_unknown or not is_exact:
            times.flags |= RunFlag.POLLED_READINESS.value

    def mark_unknown_so_far(self) -> None:
        changes, after = self.changes, self._after(self.admitted)
        if not (changes and changes[0].after <= after):
            changes = SizeChange(after), *changes
        self.changes = tuple(
            replace(change, running=UNKNOWN_SHARE) if change.running is None else change
            for change in changes
        )

    def _after(self, at: int) -> int:
        if self.spec.holds_from_admission and at <= self.admitted:
            return 0  # It held nothing before, and its admission may still get an earlier time.
        return max(0, at - (self.times.reserved_at or 0) // MICRO)

    def default_running(self, at: int) -> float:
        """Return the share that runs where no change gives one."""
        if (ready_at := self.times.ready_at) is not None:
            return float(at >= ready_at // MICRO)
        return 0 if self.times.flags & RunFlag.KNOWS_PODS.value else UNKNOWN_SHARE

    def running_share_at(self, at: int) -> float:
        running = self.last.running
        return self.default_running(at) if running is None else running

    @property
    def running_share(self) -> float:
        return self.running_share_at(self.poll.now)

    @property
    def last(self) -> SizeChange:
        return self.changes[-1] if self.changes else SizeChange(0)

    @property
    def last_changed(self) -> int:
        return (self.times.reserved_at or 0) // MICRO + self.last.after

    @property
    def last_observed(self) -> int:
        """Return until when the stored changes stand."""
        seen = max(self.admitted, self.last_changed, self.poll.previous or 0)
        return min(seen, self.poll.now)

    @property
    def admitted(self) -> int:
        return (self.times.admitted_at or 0) // MICRO

    @property
    def end(self) -> int:
        ended_at = self.times.ended_at
        return max(self.admitted, self.poll.now if ended_at is None else ended_at // MICRO)


def keep_what_pods_told(stored: RunTimes, times: RunTimes) -> None:
    """Give the times from a run's timeline what earlier polls have learned from its pods."""
    times.flags |= stored.flags & _KEPT_FLAGS
    if stored.admitted_at is None:
        return
    is_dated = times.admitted_at is not None and not times.flags & RunFlag.POLLED_ADMISSION.value
    is_earlier = is_dated and (times.admitted_at or 0) < stored.admitted_at
    if stored.flags & RunFlag.FOLLOWS_PODS.value and times.reserved_at and not is_earlier:
        times.waiting_since, times.reserved_at = stored.waiting_since, stored.reserved_at
        times.admitted_at = stored.admitted_at
        times.flags = times.flags & ~_FLAGS_OF_START | stored.flags & _FLAGS_OF_START
        times.ended_at = times.ended_at and max(times.ended_at, stored.admitted_at)
    if stored.ready_at is None or times.admitted_at is None:
        return
    # The scheduler's own time replaces that of a poll, but not an earlier one of the pods.
    polled = stored.flags & RunFlag.POLLED_READINESS.value
    if times.ready_at is None or (stored.ready_at <= times.ready_at and not polled):
        ready_at = max(stored.ready_at, times.admitted_at)
        times.ready_at = min(ready_at, times.ended_at or ready_at)
        times.flags = times.flags & ~RunFlag.POLLED_READINESS.value | polled


def kept_changes(
    changes: Sequence[SizeChange] | None, stored: RunTimes, times: RunTimes
) -> tuple[SizeChange, ...]:
    """Return the stored changes of a run that now has these times."""
    kept = rebased(changes or (), stored.reserved_at or 0, times.reserved_at or 0)
    return kept if times.ended_at is None else without_last_moments(kept, times)


def note_unready_pods(times: RunTimes, progress: WorkloadProgress, *, was_unobserved: bool) -> None:
    """Note whether a run with no time of readiness is known to have had no running pods."""
    if times.ended_at is None:
        if progress.detail == WAITING_FOR_PODS and not progress.gang:
            times.flags |= RunFlag.KNOWS_PODS.value
        return
    may_have_run = was_unobserved or times.outcome == "succeeded"
    if may_have_run and times.ready_at is None and not times.flags & RunFlag.FOLLOWS_PODS.value:
        times.flags &= ~RunFlag.KNOWS_PODS.value


def note_unseen_sizes(
    times: RunTimes, record: WorkloadRecord, earlier: WorkloadProgress | None
) -> None:
    """Mark a run that has ended unobserved, if it may have held less for a part of that time."""
    if times.ended_at is None or times.admitted_at is None:
        return
    progress = record.progress
    if times.outcome in INTERRUPTIONS:
        # These are the pods that its present admission, if it has one, no longer counts.
        before = progress.reclaimed_pods - (progress.succeeded_pods if record.reserved_at else 0)
        if before > (earlier.reclaimed_pods if earlier else 0):
            times.flags |= RunFlag.ESTIMATED.value
    if times.flags & RunFlag.FOLLOWS_PODS.value:
        return  # Its pods may tell.
    has_more_succeeded = progress.succeeded_pods > (earlier.succeeded_pods if earlier else 0)
    is_last = record.finished_at is not None and times.outcome not in INTERRUPTIONS
    was_reclaimed = is_last and record.resources.knows_held and has_more_succeeded
    if was_reclaimed or progress.has_spare_pods or (is_last and progress.was_scaled_down):
        times.flags |= RunFlag.ESTIMATED.value


def without_last_moments(changes: Sequence[SizeChange], times: RunTimes) -> tuple[SizeChange, ...]:
    """Drop the changes of an ended run that only show its pods ending just before it."""
    reserved_at = (times.reserved_at or 0) // MICRO
    started = (times.ready_at or times.admitted_at or 0) // MICRO - reserved_at
    end = (times.ended_at or 0) // MICRO - reserved_at
    kept = [SizeChange(0), *(change for change in changes if change.after < end)]
    while kept[-1].after > max(started, end - TOGETHER_SECONDS, 0) and _is_decline(*kept[-2:]):
        kept.pop()
    return tuple(kept[1:])


def _is_decline(before: SizeChange, after: SizeChange) -> bool:
    """Tell whether a run that was ready holds and runs no more after a change than before it."""
    held_before, held_after = max(before.held), max(after.held)
    running_before = held_before * (1 if before.running is None else before.running)
    running_after = held_after * (1 if after.running is None else after.running)
    return held_after <= held_before and round(running_after - running_before, 4) <= 0


def rebased(changes: Sequence[SizeChange], old: int, new: int) -> tuple[SizeChange, ...]:
    """Keep the times of a run's changes, although its reservation moves from `old` to `new`."""
    shift = old // MICRO - new // MICRO
    moved = (
        replace(change, after=change.after and max(0, change.after + shift)) for change in changes
    )
    return tuple({change.after: change for change in moved}.values())


def _without_start_up(changes: tuple[SizeChange, ...], new: SizeChange) -> tuple[SizeChange, ...]:
    """Drop the changes of the last moments, if the run is back to what it was before them."""
    for index, change in enumerate(changes):
        before = changes[index - 1] if index else SizeChange(0)
        if change.after > new.after - TOGETHER_SECONDS and replace(before, after=new.after) == new:
            return changes[:index]
    return changes


def on_no_flavor(amounts: _Amounts) -> dict[tuple[str | None, str], Decimal]:
    return {(None, name): amount for name, amount in amounts.items()}
