"""Follows how much of its size a run holds, and how much of that its running pods have.

Pods tell this with their own times. Where they are unknown, the workload's status tells a part.
The times here are in seconds, except for those of `RunTimes`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    rounded_share,
    with_change,
)
from dashboard.domain.history.series import MICRO
from dashboard.domain.nodes import PODS, UNKNOWN_TIME
from dashboard.domain.quantity import ZERO, add_up, is_gpu
from dashboard.domain.queues import Allocation, held_by_flavor_resource
from dashboard.domain.workloads import (
    STOPPING,
    WAITING_FOR_PODS,
    Gang,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
)

_Amounts = Mapping[str, Decimal]
_Shares = tuple[float, ...]

# Pods that start or end within so many seconds count as doing so together. Otherwise nearly every
# run would store a change for each of its pods.
_TOGETHER = 45
# A pod that is created later than this after an admission may replace one that has gone.
_MAX_CREATION_DELAY = 300
_TOLERANCE = 1e-9
# Pods that date a run's admission make these flags untrue.
_DOUBTS_OF_ADMISSION = (
    RunFlag.POLLED_ADMISSION | RunFlag.MAY_BEGIN_EARLIER | RunFlag.ONLY_COUNTED | RunFlag.WITHDRAWN
).value
_FLAGS_OF_START = _DOUBTS_OF_ADMISSION | RunFlag.POLLED_RESERVATION.value
_KEPT_FLAGS = (RunFlag.KNOWS_PODS | RunFlag.FOLLOWS_PODS | RunFlag.ESTIMATED).value


class PodSpan(NamedTuple):
    """Describes the life of a pod, with the times of `PodRecord`."""

    requests: _Amounts
    created_at: int
    bound_at: int | None
    started_at: int | None
    stopped_at: int | None
    released_at: int | None
    has_succeeded: bool = False


class PollTimes(NamedTuple):
    now: int
    previous: int | None
    follows_gap: bool  # The span since the previous poll was not observed, or there was none.


class WorkloadStatus(NamedTuple):
    """Holds what a workload's objects say of its pods."""

    resources: WorkloadResources
    progress: WorkloadProgress
    is_new: bool  # This poll has read it.
    placed: int = 0  # At least so many pods of its gang are on nodes.
    has_no_nodes: bool = False  # The nodes show that none of its pods can be on one.
    readiness_changed_at: int | None = None


class _PodSums(NamedTuple):
    """Sums a workload's pods, from one time on."""

    at: int
    on_nodes: _Amounts
    running: _Amounts
    succeeded: _Amounts  # These have succeeded since the first of the sums.


class RunSizes:
    """Updates the `times`, `spec` and `changes` of a run that has been given quota."""

    def __init__(
        self, times: RunTimes, spec: RunSpec, changes: tuple[SizeChange, ...], poll: PollTimes
    ) -> None:
        self.times, self.spec, self.changes, self._poll = times, spec, changes, poll

    @property
    def follows_pods(self) -> bool:
        return bool(self.times.flags & RunFlag.FOLLOWS_PODS.value)

    def follow_pods(self, pods: Iterable[PodSpan], status: WorkloadStatus) -> bool:
        """Add what the workload's pods have done. Return False if the run has never had any."""
        own = [pod for pod in pods if self._may_own(pod)]
        if not (own or self.follows_pods):
            return False
        is_undated = not self.follows_pods or self.times.flags & RunFlag.POLLED_ADMISSION.value
        if self.spec.holds_from_admission and is_undated:
            self._date_admission(own, status.progress.gang)
        if self.times.admitted_at is None:
            return False
        measure = _measure(self.spec, own)
        start = self._resume(own, measure) if self.follows_pods else self._begin(own, status)
        if start is not None:
            self._add_pods(own, status, measure, start)
        if self.times.ended_at is not None:
            self.changes = _without_last_moments(self.changes, self.times)
        return True

    def follow_status(self, status: WorkloadStatus) -> None:
        """Add what the scheduler says of an open run whose pods are unknown."""
        if self.times.admitted_at is None or self.times.ended_at is not None:
            return
        if status.progress.gang:
            self._follow_gang(status.progress.gang, status)
        elif self.spec.holds_from_admission:
            if self.follows_pods:
                self._add(self._last_observed, self._last.held, UNKNOWN_SHARE)
        else:
            self._follow_readiness(status)
            self._follow_reclaimed_quota(status)

    def hold_nothing(self) -> None:
        """Note that the scheduler no longer counts the run's pods."""
        self._add(self._poll.now, (0,), self._running_share)

    # These steps follow the pods.

    def _may_own(self, pod: PodSpan) -> bool:
        """Tell whether the pod is of this run, and not of an earlier or a later one."""
        times = self.times
        start = times.since if self.spec.holds_from_admission else times.admitted_at or times.since
        has_left = bool(pod.released_at and pod.released_at * MICRO <= start)
        return not has_left and (times.ended_at is None or pod.created_at * MICRO < times.ended_at)

    def _date_admission(self, pods: Sequence[PodSpan], gang: Gang | None) -> None:
        """Begin the run when its gang was bound to nodes, since its queue is charged from then."""
        times = self.times
        binds = sorted(pod.bound_at for pod in pods if pod.bound_at)
        needed = max(1, gang.needed) if gang else 1
        if len(binds) < needed or binds[0] < times.since // MICRO:
            return
        bound_at, latest = max(times.since, binds[needed - 1] * MICRO), times.admitted_at
        if latest is None and times.flags & RunFlag.MAY_BEGIN_EARLIER.value:
            latest = times.ended_at
        # The scheduler calls a gang running a moment before it has bound all its pods.
        leeway = _TOGETHER * MICRO if times.flags & RunFlag.POLLED_ADMISSION.value else 0
        if latest is None or bound_at > min(latest + leeway, times.ended_at or latest + leeway):
            return
        was_reserved = times.reserved_at or bound_at
        times.admitted_at, times.reserved_at = bound_at, min(was_reserved, bound_at)
        times.ready_at = times.ready_at and max(times.ready_at, bound_at)
        self.changes = _rebased(self.changes, was_reserved, times.reserved_at)
        # A Deployment, for one, keeps its PodGroup while its pods are replaced.
        delay = min(pod.created_at for pod in pods) - times.since // MICRO
        may_be_replacements = self._lacks_pod_templates and delay > _MAX_CREATION_DELAY
        if may_be_replacements and times.flags & RunFlag.MAY_BEGIN_EARLIER.value:
            times.flags &= ~RunFlag.ONLY_COUNTED.value
            return
        times.flags &= ~_DOUBTS_OF_ADMISSION
        times.waiting_since = times.waiting_since or times.since

    def _begin(self, pods: Sequence[PodSpan], status: WorkloadStatus) -> int | None:
        """Return from when the pods tell all of a run that has had none, or None if never."""
        has_all_pods = self._has_all_pods(pods, status)
        if not has_all_pods and self.times.ended_at is not None:
            return None
        is_unknown_so_far = self._default_running(self._admitted) == UNKNOWN_SHARE
        self.times.flags |= (RunFlag.FOLLOWS_PODS | RunFlag.KNOWS_PODS).value
        if has_all_pods:
            self.changes = ()
            if self.spec.holds_from_admission:
                self.times.flags &= ~RunFlag.ESTIMATED.value
            return self._admitted
        if is_unknown_so_far:
            self._mark_unknown_so_far()
        if self.spec.holds_from_admission:
            self.times.flags |= RunFlag.ESTIMATED.value
        return self._newest_creation(pods, max(self._admitted, self._last_changed))

    def _has_all_pods(self, pods: Sequence[PodSpan], status: WorkloadStatus) -> bool:
        """Tell whether no pod that the run has had seems to have gone."""
        if not self.spec.holds_from_admission and self._last.held != (1,):
            return False
        early = sum(pod.created_at <= self._admitted + _MAX_CREATION_DELAY for pod in pods)
        if self.times.ended_at is not None:
            requested = add_up(pod.requests for pod in pods)
            minimum = status.resources.minimum or {}
            covers_minimum = all(requested.get(name, ZERO) >= minimum[name] for name in minimum)
            return bool(early) and len(pods) >= status.resources.pods and covers_minimum
        previous, first_created = self._poll.previous, min(pod.created_at for pod in pods)
        if not self._poll.follows_gap and previous and first_created >= previous - _TOGETHER:
            return True  # The polls so far would have seen any earlier pod.
        return early >= max(1, sum(pod.released_at is None for pod in pods))

    def _resume(self, pods: Sequence[PodSpan], measure: Sequence[str]) -> int | None:
        """Return from when the pods tell what is new, or None if the run had ended by then."""
        start, follows_gap = self._last_observed, self._poll.follows_gap
        if self.times.ended_at is None and self._last.running == UNKNOWN_SHARE:
            start, follows_gap = max(self._admitted, self._last_changed), True
            self.changes = self.changes[:-1]
        if self.times.ended_at is not None and start >= self._end:
            return None
        if not follows_gap or self._has_same_pods(pods, measure, start):
            return start
        # Pods have gone in the gap, and have taken their times with them.
        self._add(start, self._last.held, UNKNOWN_SHARE)
        if self.spec.holds_from_admission:
            self.times.flags |= RunFlag.ESTIMATED.value
        return self._newest_creation(pods, start)

    def _has_same_pods(self, pods: Sequence[PodSpan], measure: Sequence[str], at: int) -> bool:
        """Tell whether these pods account for all that was seen to be held and running then."""
        sums, held = next(_sum_pods(pods, at, at)), self._weight_held(self._last.held, measure)
        if self.spec.holds_from_admission and _weight(sums.on_nodes, measure) < held * 0.999:
            return False
        running = self._share_running(sums, self._last.held, measure)
        return bool(pods) and running >= self._running_share_at(at) - _TOLERANCE

    def _newest_creation(self, pods: Sequence[PodSpan], start: int) -> int:
        """Return since when the run has had its present pods, which is after `start`."""
        newest = max((pod.created_at for pod in pods if pod.released_at is None), default=0)
        return min(newest, self._end) if newest > start else self._end

    def _add_pods(
        self, pods: Sequence[PodSpan], status: WorkloadStatus, measure: Sequence[str], start: int
    ) -> None:
        lacks_times = any(UNKNOWN_TIME in pod[2:6] for pod in pods)
        if lacks_times and self.times.ready_at is None and not self.changes:
            self._mark_unknown_so_far()
        if lacks_times:
            start = self._end
        ready_at = self.times.ready_at and self.times.ready_at // MICRO
        steps = list(_sum_pods(pods, start, self._end, ready_at))
        if self.spec.holds_from_admission:
            self._cover(steps)
            holds = self.spec.holds or ()
            all_held = [held_shares(holds, _on_no_flavor(step.on_nodes)) for step in steps]
        else:
            all_held = self._held_while_reclaiming(steps, status, measure)
        for step, held in zip(steps, all_held, strict=True):
            running = self._share_running(step, held, measure)
            if running == 1 and step.running and (not ready_at or step.at < ready_at):
                ready_at = step.at
                self._set_ready(step.at, is_exact=not lacks_times)
            self._add(step.at, held, running)
        if not self.spec.holds_from_admission:
            self._follow_reclaimed_quota(status)

    def _cover(self, steps: Sequence[_PodSums]) -> None:
        """Give the run its pods' size, if its own is unknown or lacks a resource of theirs."""
        holds = self.spec.holds or ()
        names = {name for step in steps for name in step.on_nodes}
        known = {held.resource: held.amount for held in holds}
        if not names or (names <= known.keys() and not self._lacks_pod_templates):
            return
        most = {name: max(step.on_nodes.get(name, ZERO) for step in steps) for name in names}
        amounts = known | most if self._lacks_pod_templates else most | known
        new = tuple(Allocation(None, name, amount) for name, amount in sorted(amounts.items()))
        earlier = self.changes
        if steps[0].at > self._admitted and not (earlier and earlier[0].after == 0):
            earlier = SizeChange(0), *earlier
        self.changes = tuple(
            replace(change, held=held_shares(new, _on_no_flavor(self._amounts(change.held))))
            for change in earlier
        )
        self.spec = replace(self.spec, holds=new, is_minimum=False)

    def _held_while_reclaiming(
        self, steps: Sequence[_PodSums], status: WorkloadStatus, measure: Sequence[str]
    ) -> list[_Shares]:
        """Date the quota that the scheduler has taken back by the last pods that succeeded."""
        before, after = self._last.held, self._held_by_status(status)
        least, progress = 0.0, status.progress
        if self.times.outcome == "succeeded" and progress.succeeded_pods:
            # Its status no longer has amounts, and its last pod's quota goes only with its end.
            after, least = (0,), 1 - progress.succeeded_pods / status.resources.pods
        freed = self._weight_held(before, measure) - self._weight_held(after, measure)
        succeeded = _weight(steps[-1].succeeded, measure)
        if freed <= 0 or succeeded < freed * 0.999:
            was_unobserved = self._poll.follows_gap and self.times.ended_at is not None
            left = 1 - progress.succeeded_pods / max(1, status.resources.pods)
            if was_unobserved and min(before) > left + _TOLERANCE:
                self.times.flags |= RunFlag.ESTIMATED.value
            return [before] * len(steps)
        if least and not progress.evictions and steps[0].at == self._admitted:
            self.times.flags &= ~RunFlag.ESTIMATED.value
        parts = ((succeeded - _weight(step.succeeded, measure)) / freed for step in steps)
        return [_between(after, before, min(1, part), least) for part in parts]

    def _share_running(self, sums: _PodSums, held: _Shares, measure: Sequence[str]) -> float:
        if self.spec.holds_from_admission:
            whole = _weight(sums.on_nodes, measure)
            has_all = bool(sums.running) and sums.running == sums.on_nodes
        else:
            whole = self._weight_held(held, measure)
            has_all = sums.running.get(PODS, 0) >= max(1, self._pod_count)
        if has_all or not whole:
            return float(has_all)
        return min(1.0, round(_weight(sums.running, measure) / whole, 6))

    # These steps follow the workload's status.

    def _follow_gang(self, gang: Gang, status: WorkloadStatus) -> None:
        """Take the run's size from the number of its pods, as the scheduler counts them."""
        progress, times, held = status.progress, self.times, self._last.held
        running = gang.started - progress.succeeded_pods
        # Until its gang has run, some of the pods that it counts on may be still starting.
        placed = running if times.ready_at is not None else max(running, status.placed)
        at = self._last_observed
        if progress.counted_at and status.is_new:
            at = max(at, min(int(progress.counted_at.timestamp()), self._poll.now))
        if gang.started and status.is_new:
            is_first = not times.flags & RunFlag.KNOWS_PODS.value
            if is_first and at > self._admitted:  # The pods that have succeeded ran until then.
                self._add(self._admitted, self._held_by(gang.started, status), self._running_share)
            held = self._held_by(placed, status)
            is_undated = self._poll.follows_gap and held != self._last.held
            if is_undated and (at > self._admitted or progress.succeeded_pods):
                times.flags |= RunFlag.ESTIMATED.value
        elif not progress.counted_at and not times.ready_at:
            return  # Nothing shows that the scheduler has counted its pods.
        was_known = times.flags & RunFlag.KNOWS_PODS.value or times.ready_at is not None
        times.flags |= RunFlag.KNOWS_PODS.value
        if not was_known and gang.started and at > self._admitted:
            self._mark_unknown_so_far()
        if times.ready_at is None and gang.started >= max(1, gang.needed):
            self._set_ready(at, is_exact=False)
        if gang.started:
            self._add(at, held, rounded_share(running / placed) if placed else 0)

    def _held_by(self, pods: int, status: WorkloadStatus) -> _Shares:
        """Return what so many of a gang's pods hold, if each is of their mean size."""
        resources = status.resources
        if not resources.pods or not self.spec.holds:
            return self._last.held
        share = Decimal(pods) / resources.pods
        if resources.is_minimum:  # It may be the minimum for more pods than the gang has.
            share = min(share, Decimal(1))
        sizes = [pod_set.per_pod_requests for pod_set in resources.pod_sets if pod_set.count]
        may_differ = resources.is_minimum or any(size != sizes[0] for size in sizes)
        lacks_size = self.follows_pods and (resources.is_minimum or not resources.knows_requests)
        if pods and (lacks_size or (may_differ and share != 1)):
            self.times.flags |= RunFlag.ESTIMATED.value
        if pods and lacks_size:
            return self._last.held
        requests = resources.requests | {PODS: Decimal(resources.pods)}
        amounts = {name: amount * share for name, amount in requests.items()}
        return held_shares(self.spec.holds, _on_no_flavor(amounts))

    def _follow_readiness(self, status: WorkloadStatus) -> None:
        """Count a run as running while its scheduler says that all its pods are ready."""
        progress, at, last = status.progress, self._last_observed, self._last
        if progress.detail == STOPPING:
            return
        if status.readiness_changed_at is not None:
            at = max(self._admitted, self._last_changed, status.readiness_changed_at)
            at = min(max(at, self._last_observed if self.follows_pods else 0), self._poll.now)
        if progress.recovering_since and self.times.ready_at is None and not self.changes:
            self._mark_unknown_so_far()  # Its pods were ready once, but no poll saw since when.
        if progress.detail == WAITING_FOR_PODS or status.has_no_nodes:
            self._add(at, last.held, 0)
        elif progress.has_ready_pods:
            self._add(at, last.held, 1)
        elif self.follows_pods or last.running is not None:
            self._add(at, last.held, UNKNOWN_SHARE)

    def _follow_reclaimed_quota(self, status: WorkloadStatus) -> None:
        """Follow the quota that the scheduler has taken back, where no pod tells since when."""
        held = self._held_by_status(status)
        if held != self._last.held:
            self._add(self._poll.now, held, self._running_share)
            if self._poll.follows_gap:
                self.times.flags |= RunFlag.ESTIMATED.value

    def _held_by_status(self, status: WorkloadStatus) -> _Shares:
        if self.times.ended_at is None and self.spec.holds and status.progress.succeeded_pods:
            return held_shares(self.spec.holds, held_by_flavor_resource(status.resources.held))
        return self._last.held

    # These steps write the changes.

    def _add(self, at: int, held: _Shares, running: float) -> None:
        """Note what the run holds and runs from this time on. It is no earlier than the last."""
        after, ready_at = self._after(at), self.times.ready_at
        if not any(held):
            running = self._running_share_at(at)
        is_default = running == self._default_running(at)
        if is_default and (ready_at is None or at < ready_at // MICRO + _TOGETHER):
            self.changes = _without_start_up(self.changes, SizeChange(after, held))
        # Only changes that all have a share can be merged, so one that has is followed by such.
        last = self._last
        new = SizeChange(after, held, None if is_default and last.running is None else running)
        if (new.held, new.running) != (last.held, last.running):
            self.changes = with_change(self.changes, new, self.times.reserved_at or 0)

    def _set_ready(self, at: int, *, is_exact: bool) -> None:
        times = self.times
        times.ready_at = max(at * MICRO, times.admitted_at or 0)
        follows_unknown = self._last.running == UNKNOWN_SHARE
        times.flags &= ~RunFlag.POLLED_READINESS.value
        if follows_unknown or not is_exact:
            times.flags |= RunFlag.POLLED_READINESS.value

    def _mark_unknown_so_far(self) -> None:
        changes, after = self.changes, self._after(self._admitted)
        if not (changes and changes[0].after <= after):
            changes = SizeChange(after), *changes
        self.changes = tuple(
            replace(change, running=UNKNOWN_SHARE) if change.running is None else change
            for change in changes
        )

    def _after(self, at: int) -> int:
        if self.spec.holds_from_admission and at <= self._admitted:
            return 0  # It held nothing before, and its admission may still get an earlier time.
        return max(0, at - (self.times.reserved_at or 0) // MICRO)

    def _default_running(self, at: int) -> float:
        """Return the share that runs where no change gives one."""
        if (ready_at := self.times.ready_at) is not None:
            return float(at >= ready_at // MICRO)
        return 0 if self.times.flags & RunFlag.KNOWS_PODS.value else UNKNOWN_SHARE

    def _running_share_at(self, at: int) -> float:
        running = self._last.running
        return self._default_running(at) if running is None else running

    @property
    def _running_share(self) -> float:
        return self._running_share_at(self._poll.now)

    def _amounts(self, held: _Shares) -> _Amounts:
        change = SizeChange(0, held)
        return add_up(
            {allocation.resource: allocation.amount * Decimal(str(change.held_share(index)))}
            for index, allocation in enumerate(self.spec.holds or ())
        )

    def _weight_held(self, held: _Shares, measure: Sequence[str]) -> float:
        amounts = self._amounts(held)
        if PODS in measure and PODS not in amounts:
            return self._pod_count * max(held)
        return _weight(amounts, measure)

    @property
    def _last(self) -> SizeChange:
        return self.changes[-1] if self.changes else SizeChange(0)

    @property
    def _last_changed(self) -> int:
        return (self.times.reserved_at or 0) // MICRO + self._last.after

    @property
    def _last_observed(self) -> int:
        """Return until when the stored changes stand."""
        seen = max(self._admitted, self._last_changed, self._poll.previous or 0)
        return min(seen, self._poll.now)

    @property
    def _admitted(self) -> int:
        return (self.times.admitted_at or 0) // MICRO

    @property
    def _end(self) -> int:
        ended_at = self.times.ended_at
        return max(self._admitted, self._poll.now if ended_at is None else ended_at // MICRO)

    @property
    def _pod_count(self) -> int:
        return sum(pod_set.count for pod_set in self.spec.pod_sets)

    @property
    def _lacks_pod_templates(self) -> bool:
        return self.spec.is_minimum or self.spec.holds is None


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
    kept = _rebased(changes or (), stored.reserved_at or 0, times.reserved_at or 0)
    return kept if times.ended_at is None else _without_last_moments(kept, times)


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
    if times.flags & RunFlag.FOLLOWS_PODS.value:
        return  # Its pods may tell.
    progress = record.progress
    has_more_succeeded = progress.succeeded_pods > (earlier.succeeded_pods if earlier else 0)
    is_last = record.finished_at is not None and times.outcome not in INTERRUPTIONS
    was_reclaimed = is_last and record.resources.knows_held and has_more_succeeded
    if was_reclaimed or progress.has_spare_pods:
        times.flags |= RunFlag.ESTIMATED.value


def _without_last_moments(changes: Sequence[SizeChange], times: RunTimes) -> tuple[SizeChange, ...]:
    """Drop the changes of an ended run that only show its pods ending just before it."""
    reserved_at = (times.reserved_at or 0) // MICRO
    started = (times.ready_at or times.admitted_at or 0) // MICRO - reserved_at
    last = max(started, (times.ended_at or 0) // MICRO - reserved_at - _TOGETHER)
    return tuple(change for change in changes if change.after <= last)


def _rebased(changes: Sequence[SizeChange], old: int, new: int) -> tuple[SizeChange, ...]:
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
        if change.after > new.after - _TOGETHER and replace(before, after=new.after) == new:
            return changes[:index]
    return changes


def _sum_pods(
    pods: Iterable[PodSpan], start: int, end: int, also_at: int | None = None
) -> Iterator[_PodSums]:
    """Yield the sums at `start`, and at each time until `end` at which they change."""
    on_nodes: dict[str, Decimal] = {}
    running: dict[str, Decimal] = {}
    succeeded: dict[str, Decimal] = {}
    events: defaultdict[int, list[tuple[dict[str, Decimal], int, _Amounts]]] = defaultdict(list)
    for pod in pods:
        spans = (on_nodes, pod.bound_at, pod.released_at), (running, pod.started_at, pod.stopped_at)
        for total, since, until in spans:
            if since is not None and (until is None or until > max(start, since)):
                events[max(start, since)].append((total, 1, pod.requests))
                if until is not None:
                    events[until].append((total, -1, pod.requests))
        if pod.has_succeeded and pod.released_at is not None:
            events[max(start, pod.released_at)].append((succeeded, 1, pod.requests))
    for at in sorted({start, max(start, also_at or start), *events}):
        if at > end:
            return
        for total, sign, requests in events[at]:
            for name, amount in (*requests.items(), (PODS, Decimal(1))):
                total[name] = total.get(name, ZERO) + sign * amount
        yield _PodSums(at, _nonzero(on_nodes), _nonzero(running), dict(succeeded))


def _measure(spec: RunSpec, pods: Sequence[PodSpan]) -> list[str]:
    """Return the resources that weigh a pod: GPUs, or else cores, or else only its number."""
    requested = {name for pod in pods for name in pod.requests}
    held = {allocation.resource for allocation in spec.holds or ()}
    if spec.holds_from_admission:
        held = requested = requested or held
    elif len(pods) < sum(pod_set.count for pod_set in spec.pod_sets):
        requested |= set(filter(is_gpu, held))  # The pods that it lacks may have them.
    if any(map(is_gpu, held)) and any(map(is_gpu, requested)):
        return list(filter(is_gpu, held | requested))
    return ["cpu" if "cpu" in held & requested else PODS]


def _weight(amounts: _Amounts, measure: Iterable[str]) -> float:
    return float(sum(amounts.get(name, ZERO) for name in measure))


def _between(low: _Shares, high: _Shares, part: float, least: float) -> _Shares:
    """Return the shares that lie this part of the way from `low` to `high`."""
    lower, higher = SizeChange(0, low), SizeChange(0, high)
    shares = tuple(
        rounded_share(
            max(least, lower.held_share(index) * (1 - part) + higher.held_share(index) * part)
        )
        for index in range(max(len(low), len(high)))
    )
    return shares[:1] if len(set(shares)) == 1 else shares


def _nonzero(amounts: _Amounts) -> _Amounts:
    return {name: amount for name, amount in amounts.items() if amount}


def _on_no_flavor(amounts: _Amounts) -> dict[tuple[str | None, str], Decimal]:
    return {(None, name): amount for name, amount in amounts.items()}
