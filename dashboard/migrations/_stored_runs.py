"""Works out the runs of a workload that was stored before there were runs. It uses no database.

The times come from the timeline, as they do in a poll, so that later polls continue these runs.
The workload's revisions tell what each run held, and where. All times are in microseconds."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain, pairwise
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.history.runs import RunOwner, end_at_last_poll, is_better_known, run_spec
from dashboard.domain.history import run_sizes
from dashboard.domain.history.run_status import follow_status
from dashboard.domain.history.run_times import RunTimes, run_times
from dashboard.domain.history.runs import EVICTED, RunFlag, RunSpec, SizeChange
from dashboard.domain.history.series import MICRO, from_epoch, micros, to_epoch
from dashboard.domain.timeline import MAX_TIMELINE_ENTRIES, TimelineEntry, TimelineEvent
from dashboard.domain.workloads import HOLDING_STATES, STOPPING, WorkloadRecord, WorkloadState

Gaps = Sequence[tuple[int, int]]  # Each has its start and its end. They are in order.


class WorkloadVersion(NamedTuple):
    """Holds a revision of a workload, or its row, with the time of the poll that stored it."""

    polled_at: int
    record: WorkloadRecord


class StoredRun(NamedTuple):
    times: RunTimes
    owner: RunOwner
    spec: RunSpec
    size_changes: tuple[SizeChange, ...] = ()
    final_flavors: tuple[str, ...] = ()  # If there are any, it held quota only on these.
    evicted_at: int | None = None  # This is set only if no version has the run's admission.


class StoredWorkload:
    """Reads the runs of one workload from its versions, of which the oldest comes first."""

    def __init__(
        self, versions: Sequence[WorkloadVersion], deleted_at: datetime | None, gaps: Gaps
    ) -> None:
        self._versions, self._gaps, self.deleted_at = versions, gaps, deleted_at
        record = versions[-1].record
        if record.state == WorkloadState.DELETED and len(versions) > 1:
            record = replace(record, state=versions[-2].record.state)
        self.lacks_early_steps = len(versions[0].record.timeline) >= MAX_TIMELINE_ENTRIES
        self._polled_releases: set[int] = set()
        self.record = replace(record, timeline=self._with_releases(self._whole_timeline()))

    def runs(self) -> list[StoredRun]:
        """Return the runs, the oldest first."""
        runs = run_times(self.record, self.deleted_at)
        if self.lacks_early_steps:
            cut = micros(self._versions[0].record.timeline[MAX_TIMELINE_ENTRIES // 2].at)
            runs = [times for times in runs if times.since > cut]
        holders = self._holders(runs)
        return [self._run(times, holders[index]) for index, times in enumerate(runs)]

    def _whole_timeline(self) -> tuple[TimelineEntry, ...]:
        """Return the timeline, with the early steps that only revisions still have."""
        steps = self._versions[-1].record.timeline
        if len(steps) < MAX_TIMELINE_ENTRIES:
            return steps
        for version in reversed(self._versions[:-1]):
            earlier = version.record.timeline
            if steps[1] in earlier:
                steps = earlier[: earlier.index(steps[1])] + steps[1:]
        return steps

    def _with_releases(self, steps: tuple[TimelineEntry, ...]) -> tuple[TimelineEntry, ...]:
        """Add to each eviction the time at which the workload gave up its quota, if that shows."""
        evictions = [step for step in steps if step.event == TimelineEvent.EVICTED]
        if not evictions:
            return steps
        requeues = {
            step.eviction: step.at
            for step in steps
            if step.event == TimelineEvent.REQUEUED and step.is_exact and step.eviction
        }
        reservations = [step.at for step in steps if step.event == TimelineEvent.RESERVED]
        seen_released = self._polls_after_stopping()
        completed = {}
        for step in evictions:
            # A preempted workload is requeued as it gives up its quota. Any other may back off.
            if step.reason == "Preempted" and step.eviction in requeues:
                completed[step] = replace(step, released_at=requeues[step.eviction])
            elif polled_at := seen_released.get(step.at):
                later = (at for at in reservations if at > step.at)
                released_at = min(polled_at, requeues.get(step.eviction, polled_at), *later)
                self._polled_releases.add(micros(released_at))
                completed[step] = replace(step, released_at=released_at)
        return tuple(completed.get(step, step) for step in steps)

    def _polls_after_stopping(self) -> dict[datetime, datetime]:
        """Return by an eviction's time the first poll at which the workload had stopped."""
        polls = {}
        for (_, record), following in pairwise(self._versions):
            if record.progress.detail == STOPPING:
                steps = reversed(record.timeline)
                times = (step.at for step in steps if step.event == TimelineEvent.EVICTED)
                if evicted_at := next(times, None):
                    polls[evicted_at] = from_epoch(0) + timedelta(microseconds=following.polled_at)
        return polls

    def _holders(self, runs: Sequence[RunTimes]) -> defaultdict[int, list[WorkloadVersion]]:
        """Return by each run's index the versions that have the admission of that run."""
        holders = defaultdict(list)
        starts = {run.reserved_at: index for index, run in enumerate(runs) if run.reserved_at}
        for version in self._versions:
            record = version.record
            if record.state == WorkloadState.FINISHED:
                if self.record.state == record.state and runs and runs[-1].reserved_at:
                    holders[len(runs) - 1].append(version)
            elif record.state in HOLDING_STATES:
                own = runs if len(runs) == 1 else run_times(record)
                start = (own[-1].reserved_at or own[-1].since) if own else 0
                if earlier := [index for at, index in starts.items() if at <= start]:
                    holders[max(earlier)].append(version)
        return holders

    def _run(self, times: RunTimes, holders: Sequence[WorkloadVersion]) -> StoredRun:
        self._mark_polled_end(times)
        if not holders:
            end = times.ended_at
            in_time = (record for at, record in reversed(self._versions) if not end or at <= end)
            record = next(in_time, self._versions[0].record)
            spec = run_spec(record, times, False)
            return StoredRun(times, RunOwner.of(record), spec, evicted_at=self._evicted_at(times))
        spec, first = self._admission(times, holders)
        records = [version.record for version in holders]
        placed = (record for record in reversed(records) if record.progress.worker_cluster)
        routed = (record for record in reversed(records) if record.cluster_queue)
        owner = RunOwner.of(next(chain(placed, routed), records[-1]))
        size_changes = self._size_changes(times, spec, holders[first:])
        return StoredRun(times, owner, spec, size_changes, records[-1].resources.final_flavors)

    def _evicted_at(self, times: RunTimes) -> int | None:
        if times.outcome != EVICTED:
            return None
        steps = (step for step in self.record.timeline if step.event == TimelineEvent.EVICTED)
        later = (micros(step.at) for step in steps if micros(step.at) > (times.reserved_at or 0))
        return next(later, None)

    def _mark_polled_end(self, times: RunTimes) -> None:
        """Count a run whose end no object dates only for as long as polls saw it."""
        if times.ended_at in self._polled_releases and times.outcome == EVICTED:
            times.flags |= RunFlag.POLLED_END.value
        gap_start = self._gap_start(times.ended_at)
        if gap_start is not None and self._versions[0].polled_at <= gap_start:
            end_at_last_poll(times, gap_start)

    @staticmethod
    def _admission(times: RunTimes, holders: Sequence[WorkloadVersion]) -> tuple[RunSpec, int]:
        """Return what the run was admitted with, and the index of the version that has this."""
        spec, first = run_spec(holders[0].record, times, True), 0
        for index, (earlier, version) in enumerate(pairwise(holders), 1):
            record = version.record
            later = run_spec(record, times, True)
            was_reserved = earlier.record.state == WorkloadState.RESERVED
            if (was_reserved and record.state in HOLDING_STATES) or is_better_known(later, spec):
                spec, first = later, index
        return spec, first

    def _size_changes(
        self, times: RunTimes, spec: RunSpec, holders: Sequence[WorkloadVersion]
    ) -> tuple[SizeChange, ...]:
        """Follow the run's size and pods as the polls would have done, and complete its times."""
        then = replace(times, ready_at=None, ended_at=None)
        changes: tuple[SizeChange, ...] = ()
        is_first = True
        for polled_at, record in holders:
            if record.state != WorkloadState.ADMITTED:
                continue
            if times.ready_at is not None and times.ready_at <= polled_at:
                then.ready_at = times.ready_at
            gap_start = self._gap_start(polled_at)
            previous = None if is_first else (gap_start or polled_at) // MICRO
            poll = run_sizes.PollTimes(polled_at // MICRO, previous, gap_start is not None)
            run_sizes.note_unready_pods(then, record.progress, was_unobserved=poll.follows_gap)
            sizes = run_sizes.RunSizes(then, spec, changes, poll)
            follow_status(sizes, _status(record))
            changes, is_first = sizes.changes, False
        run_sizes.keep_what_pods_told(then, times)
        in_gap = bool(times.flags & RunFlag.MAY_END_LATER or self._gap_start(times.ended_at))
        run_sizes.note_unready_pods(times, holders[-1].record.progress, was_unobserved=in_gap)
        return run_sizes.kept_changes(changes, times, times)

    def _gap_start(self, time: int | None) -> int | None:
        """Return the start of the gap that this time is in, or that the poll of this time ended."""
        if time is None:
            return None
        index = bisect_left(self._gaps, time, key=itemgetter(1))
        is_in_gap = index < len(self._gaps) and self._gaps[index][0] < time
        return self._gaps[index][0] if is_in_gap else None


def _status(record: WorkloadRecord) -> run_sizes.WorkloadStatus:
    """Return what a version says of its pods, with the facts that the first release left out."""
    progress, changed_at = record.progress, None
    if record.resources.knows_held:  # What it holds then follows its pods, if any have succeeded.
        progress = replace(progress, succeeded_pods=max(1, progress.succeeded_pods))
    last = record.timeline[-1] if record.timeline else None
    if last and last.event in (TimelineEvent.PODS_READY, TimelineEvent.PODS_LOST):
        progress = replace(progress, has_ready_pods=last.event == TimelineEvent.PODS_READY)
        changed_at = to_epoch(last.at)
    return run_sizes.WorkloadStatus(
        record.resources, progress, is_new=True, readiness_changed_at=changed_at
    )
