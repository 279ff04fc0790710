"""Works out the times of a workload's runs from its timeline."""

from datetime import datetime

from msgspec import Struct

from dashboard.domain.history.runs import DEACTIVATED, EVICTED, REQUEUED, RunFlag
from dashboard.domain.history.series import MICRO, from_epoch, micros
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    HOLDING_STATES,
    STOPPING,
    VARIANT,
    WorkloadRecord,
    WorkloadState,
)

_MAX_UNSEEN_RUNS = 100  # The most runs that are assumed between two that were seen.
_ROUNDING_SECONDS = 2  # The scheduler's times and its sum of them may differ by so much.
_DOUBTS_OF_END = (RunFlag.ESTIMATED | RunFlag.POLLED_END).value


class RunTimes(Struct, gc=False):
    """Holds the times of one run, in microseconds, and how it ended."""

    since: int  # It has been pending since its submission, its reactivation or its last run's end.
    # Its wait counts from its submission or last eviction. It is None if that is not well known.
    waiting_since: int | None = None
    reserved_at: int | None = None
    admitted_at: int | None = None
    ready_at: int | None = None
    ended_at: int | None = None
    outcome: str = ""
    reason: str = ""  # The scheduler's reason for an eviction.
    flags: int = 0  # See `RunFlag`.


def run_times(record: WorkloadRecord, deleted_at: datetime | None = None) -> list[RunTimes]:
    """Return the runs of a workload whose record has its whole timeline, the oldest first."""
    if record.progress.detail == VARIANT:  # Its parent stands for it.
        return []
    reader = _TimelineReader(record)
    for step in record.timeline:
        reader.read(step)
    return reader.finish(deleted_at)


class _TimelineReader:
    """Follows a timeline step by step. Neither a lost reservation nor a requeue ends a wait."""

    def __init__(self, record: WorkloadRecord) -> None:
        self._record = record
        self._runs: list[RunTimes] = []
        self._open: RunTimes | None = None
        self._wait_start: TimelineEntry | None = None
        self._evictions = 0
        # After this eviction the open run has kept its quota, until a time that no step has told.
        self._stopping: TimelineEntry | None = None
        self._admitted_seconds = 0  # In all the runs that have ended.

    def read(self, step: TimelineEntry) -> None:
        # A workload that was restored from a backup has the conditions of the one before it.
        at = micros(max(step.at, self._record.created_at or step.at))
        match step.event:
            case TimelineEvent.SUBMITTED:
                if not self._open:
                    self._begin_waiting(at, step)
            case TimelineEvent.RESERVED:
                self._reserve(at, step)
            case TimelineEvent.ADMITTED:
                self._admit(at, step)
                if step.time_may_move:  # This is a vcjob's phase Running, for which its pods run.
                    self._note_readiness(at, step)
            case TimelineEvent.PODS_READY:
                self._note_readiness(at, step)
            case TimelineEvent.EVICTED:
                self._evict(at, step)
            case TimelineEvent.REQUEUED:
                self._requeue(at, step)
            case TimelineEvent.DEACTIVATED:
                if self._open:
                    self._end(at, DEACTIVATED, step, withdraws=True)
            case TimelineEvent.FINISHED:
                if self._record.state == WorkloadState.FINISHED and step is self._last_finish:
                    self._finish_workload(at, step)

    def finish(self, deleted_at: datetime | None) -> list[RunTimes]:
        """Return the runs, once the last step has been read."""
        state, run = self._record.state, self._open
        if run and state in HOLDING_STATES:
            self._take_last_admission(run)
        if run and run.reserved_at is None and state == WorkloadState.INACTIVE:
            self._runs.pop()  # It was never seen to be active, or did not return to its queue.
            self._open = None
        if deleted_at and state != WorkloadState.FINISHED:
            step = TimelineEntry(TimelineEvent.DELETED, deleted_at, is_exact=False)
            self._end_workload(micros(deleted_at), WorkloadState.DELETED.value, step)
        return self._runs

    def _take_last_admission(self, run: RunTimes) -> None:
        """Add an admission that the timeline took for an earlier one of the same second."""
        reserved_at, admitted_at = self._record.reserved_at, self._record.admitted_at
        if run.reserved_at is None and reserved_at and micros(reserved_at) >= run.since:
            run.reserved_at = micros(reserved_at)
            run.admitted_at = max(run.reserved_at, micros(admitted_at)) if admitted_at else None

    @property
    def _last_finish(self) -> TimelineEntry:
        steps = reversed(self._record.timeline)
        return next(step for step in steps if step.event == TimelineEvent.FINISHED)

    def _current(self, at: int) -> RunTimes:
        """Return the run that is open, and begin one if there is none."""
        if self._open is None:
            last_end = self._runs[-1].ended_at if self._runs else None
            self._open = RunTimes(at if last_end is None else max(at, last_end))
            self._runs.append(self._open)
        return self._open

    def _begin_waiting(self, at: int, step: TimelineEntry | None) -> None:
        self._wait_start = step
        is_known = step is not None and not step.is_vague
        self._current(at).waiting_since = micros(step.at) if step and is_known else None

    def _reserve(self, at: int, step: TimelineEntry) -> None:
        run = self._open
        if run and run.reserved_at is not None and run.admitted_at is None and not step.is_exact:
            return
        count = max(0, step.earlier_evictions - self._evictions) + bool(self._stopping)
        if count or step.admitted_seconds > self._admitted_seconds:  # Old releases have no count.
            unseen = TimelineEntry(TimelineEvent.EVICTED, step.at, False, is_vague=True)
            self._evictions = max(self._evictions, step.earlier_evictions)
            self._end_evicted_runs(at, unseen, max(1, count), step.admitted_seconds)
        elif run and run.reserved_at is not None:
            self._requeue(at, TimelineEntry(step.event, step.at, False, is_vague=step.is_vague))
        if step.earlier_evictions:  # Kueue sets its sum back when a time limit is reached.
            self._admitted_seconds = step.admitted_seconds
        run = self._current(at)
        run.reserved_at = max(at, run.since)
        run.flags |= 0 if step.is_exact else RunFlag.POLLED_RESERVATION.value

    def _admit(self, at: int, step: TimelineEntry) -> None:
        run = self._current(at)
        if run.admitted_at is not None:
            return
        if run.reserved_at is None:
            run.reserved_at = max(at, run.since)
            run.flags |= RunFlag.POLLED_RESERVATION.value
        run.admitted_at, self._wait_start = max(at, run.reserved_at), None
        run.flags |= 0 if step.is_exact else RunFlag.POLLED_ADMISSION.value
        if step.is_vague:
            run.waiting_since = None
            run.flags |= RunFlag.MAY_BEGIN_EARLIER.value

    def _note_readiness(self, at: int, step: TimelineEntry) -> None:
        if (run := self._open) and run.admitted_at is not None and run.ready_at is None:
            run.ready_at = max(at, run.admitted_at)
            if step.is_vague or not step.is_exact:
                run.flags |= RunFlag.POLLED_READINESS.value

    def _evict(self, at: int, step: TimelineEntry) -> None:
        new = step.eviction - self._evictions if step.eviction else 1
        if step.earlier_evictions:
            seen = sum(run.outcome in (EVICTED, DEACTIVATED) for run in self._runs)
            new += max(0, step.earlier_evictions - seen)
        self._evictions = max(self._evictions, step.eviction, 1)
        has_quota = self._open is not None and self._open.reserved_at is not None
        if step.deactivates and new <= 1 and self._runs and not self._open:
            # A poll has seen the deactivation before the scheduler acted on it.
            self._admitted_seconds = max(self._admitted_seconds, step.admitted_seconds)
            return
        if step.was_pending and new <= 1 and not has_quota:
            self._withdraw(at, step)
            return
        if has_quota and self._is_still_stopping(step):
            self._stopping = self._stopping or step
            return
        released_at = micros(step.released_at) if step.released_at else at
        count = max(1, new) + bool(self._stopping)
        if count == 1 and self._hides_a_run(step):
            count = 2
        self._end_evicted_runs(released_at, step, count, step.admitted_seconds)

    def _withdraw(self, at: int, step: TimelineEntry) -> None:
        """End the wait of a workload that was deactivated before it had quota."""
        if not step.is_exact:
            self._current(at).waiting_since = None
        self._end(at, DEACTIVATED, step, withdraws=True)

    def _is_still_stopping(self, step: TimelineEntry) -> bool:
        """Tell whether the workload was seen with its quota after this eviction, never without."""
        if step.keeps_quota:
            return not (step.released_at or step.deactivates)
        return self._record.progress.detail == STOPPING and self._is_last_change(step)

    def _hides_a_run(self, step: TimelineEntry) -> bool:
        """Tell whether the open run had ended before, under a release that counts no evictions."""
        admitted_at = self._open and self._open.admitted_at
        length = step.admitted_seconds - self._admitted_seconds
        if step.eviction or not (admitted_at and step.released_at and length > 0):
            return False
        return (micros(step.released_at) - admitted_at) // MICRO > length + _ROUNDING_SECONDS

    def _is_last_change(self, step: TimelineEntry) -> bool:
        """Tell whether the workload has had no new reservation since this step."""
        starts = TimelineEvent.RESERVED, TimelineEvent.ADMITTED, TimelineEvent.EVICTED
        steps = reversed(self._record.timeline)
        return step is next(later for later in steps if later.event in starts)

    def _end_evicted_runs(self, at: int, step: TimelineEntry, count: int, total: int) -> None:
        """End so many runs, of which only the first can have been seen.

        The last gave up its quota by `at`. The workload has then been admitted for `total` seconds
        in all, or else that is 0. How several runs shared this time is unknown, so one gets it."""
        run = self._current(at)
        length = max(0, total - self._admitted_seconds) * MICRO
        was_seen, is_timed = run.reserved_at is not None, step.is_exact or bool(step.released_at)
        reasons = [*[""] * (min(count, _MAX_UNSEEN_RUNS) - 1), step.reason]
        if self._stopping:
            reasons[0] = self._stopping.reason
            step = self._stopping if count == 1 else step
        if was_seen:
            self._end_seen_run(run, at, length, is_timed and count == 1, reasons.pop(0))
            run.flags |= RunFlag.ESTIMATED.value if length and count > 1 else 0
        # A run that lost its reservation before its admission hands its wait on to the next.
        wait_start = self._wait_start if (was_seen and count == 1) or step.was_unadmitted else None
        for index, reason in enumerate(reasons, 1):
            if was_seen or not length:
                self._end_counted_run(at, reason, is_measured=bool(length))
            elif index < len(reasons):
                self._end_counted_run(at - length, reason, is_measured=True)
            else:
                self._end_unseen_run(at, length, is_timed and count == 1, reason)
        last = self._runs[-1]
        self._admitted_seconds = max(self._admitted_seconds, total)
        if step.deactivates:
            # Kueue frees its quota at once, but its sum also has the time that the pods take.
            if last.reserved_at is not None and step.is_exact:
                last.ended_at = max(micros(step.at), last.admitted_at or last.reserved_at)
            elif length:
                last.flags |= RunFlag.ESTIMATED.value
            last.flags |= RunFlag.WITHDRAWN.value if wait_start else 0
            self._wait_start = None
            return
        is_known = count == 1 and not step.is_vague and not last.flags & _DOUBTS_OF_END
        if length and not is_timed and not (step.is_exact and is_known):
            # Its step has the time of its requeue, which may have been long after its end.
            ended_at = from_epoch((last.ended_at or at) // MICRO)
            step = TimelineEntry(step.event, ended_at, is_vague=not is_known)
        self._begin_waiting(last.ended_at or at, wait_start or step)

    def _end_seen_run(
        self, run: RunTimes, at: int, length: int, is_timed: bool, reason: str
    ) -> None:
        if run.admitted_at is not None and length and not is_timed:
            at = min(at, run.admitted_at + length)
            # With no count, this may be the sum of several runs. With no reason, it may be too
            # long, as after a deactivation.
            counts = self._record.progress.evictions
            if not counts or (not reason and "Deactivated" in counts):
                run.flags |= RunFlag.ESTIMATED.value
        elif not is_timed:
            run.flags |= (RunFlag.POLLED_END | RunFlag.MAY_END_LATER).value
            if length:  # It has been admitted since, so its wait does not go on.
                self._wait_start = None
        elif run.admitted_at is None and length:  # It was admitted after the last poll.
            run.admitted_at = max(run.reserved_at or run.since, at - length)
            self._wait_start = None
        self._close(at, EVICTED, reason)

    def _end_unseen_run(self, at: int, length: int, is_exact: bool, reason: str) -> None:
        run = self._current(at - length)
        run.reserved_at = run.admitted_at = max(run.since, at - length)
        if not is_exact:
            run.waiting_since = None
            run.flags |= RunFlag.ESTIMATED.value
        self._close(at, EVICTED, reason)

    def _end_counted_run(self, at: int, reason: str, *, is_measured: bool) -> None:
        """Add a run with no length. If it `is_measured`, another run has been given its time."""
        run = self._current(at)
        run.reserved_at, run.waiting_since = max(run.since, at), None
        unknown = RunFlag.ESTIMATED if is_measured else RunFlag.MAY_BEGIN_EARLIER
        run.flags |= (RunFlag.ONLY_COUNTED | unknown).value
        self._close(at, EVICTED, reason)

    def _requeue(self, at: int, step: TimelineEntry) -> None:
        run, wait_start = self._open, self._wait_start
        if self._stopping and step.eviction:
            return  # The next reservation tells better when it had stopped.
        if run and run.reserved_at is not None:
            self._end(at, REQUEUED, step, withdraws=False)
            self._begin_waiting(at, wait_start or step)
        elif not (run and wait_start and (wait_start.is_exact or _is_better(wait_start, step))):
            self._begin_waiting(at, step)

    def _finish_workload(self, at: int, step: TimelineEntry) -> None:
        run, progress = self._current(at), self._record.progress
        self._take_last_admission(run)
        start = self._wait_start
        was_evicted = start is not None and start.is_exact and start.released_at is not None
        has_run = progress.gang or (progress.detail == "succeeded" and not was_evicted)
        if run.admitted_at is None and has_run:
            # Its pods have run, but its objects do not say since when.
            run.waiting_since = None
            run.flags |= RunFlag.MAY_BEGIN_EARLIER.value
            if run.reserved_at is None:
                run.reserved_at = max(at, run.since)
                run.flags |= RunFlag.ONLY_COUNTED.value
        self._end_workload(at, progress.detail or "ended", step)

    def _end_workload(self, at: int, outcome: str, step: TimelineEntry) -> None:
        """End the last run. If its eviction has ended the workload, as of a pod, both count."""
        if self._stopping and outcome != "succeeded":
            run, reason = self._current(at), self._stopping.reason
            self._end(at, EVICTED, step, withdraws=True)
            run.reason = reason
        self._end(at, outcome, step, withdraws=True)

    def _end(self, at: int, outcome: str, step: TimelineEntry, *, withdraws: bool) -> None:
        run = self._current(at)
        run.flags |= 0 if step.is_exact else RunFlag.POLLED_END.value
        if step.is_vague and run.reserved_at is not None:
            run.flags |= RunFlag.MAY_END_LATER.value
        if withdraws:
            self._wait_start = None
            if run.admitted_at is None and run.waiting_since is not None:
                run.flags |= RunFlag.WITHDRAWN.value
        self._close(at, outcome)

    def _close(self, at: int, outcome: str, reason: str = "") -> None:
        run = self._current(at)
        run.ended_at = max(at, run.admitted_at or run.reserved_at or run.since)
        if run.ready_at is not None:
            run.ready_at = min(run.ready_at, run.ended_at)
        if run.admitted_at is not None:
            self._admitted_seconds += run.ended_at // MICRO - run.admitted_at // MICRO
        if outcome == EVICTED and not reason and len(self._record.progress.evictions) == 1:
            reason = min(self._record.progress.evictions)
        run.outcome, run.reason = outcome, reason
        self._open = self._stopping = None


def _is_better(wait_start: TimelineEntry, step: TimelineEntry) -> bool:
    """Tell whether a poll has dated a requeue of which this later step knows no time."""
    return step.is_vague and wait_start.event == TimelineEvent.REQUEUED and not wait_start.eviction
