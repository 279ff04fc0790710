"""Tells from a workload's pods, with their own times, how much a run has held and run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.history.run_sizes import (
    DOUBTS_OF_ADMISSION,
    TOGETHER_SECONDS,
    RunSizes,
    Shares,
    WorkloadStatus,
    on_no_flavor,
    rebased,
    without_last_moments,
)
from dashboard.domain.history.runs import (
    UNKNOWN_SHARE,
    RunFlag,
    RunSpec,
    SizeChange,
    held_shares,
    rounded_share,
)
from dashboard.domain.history.series import MICRO
from dashboard.domain.nodes import PODS, UNKNOWN_TIME
from dashboard.domain.quantity import ZERO, add_up, is_gpu
from dashboard.domain.queues import Allocation
from dashboard.domain.workloads import Gang

_Amounts = Mapping[str, Decimal]

# A pod that is created later than this after an admission may replace one that has gone.
_MAX_CREATION_DELAY = 300
_TOLERANCE = 1e-6  # Shares are rounded.


class PodSpan(NamedTuple):
    """Describes the life of a pod, with the times of `PodRecord`."""

    requests: _Amounts
    created_at: int
    bound_at: int | None
    started_at: int | None
    stopped_at: int | None
    released_at: int | None
    has_succeeded: bool = False

    @property
    def lacks_times(self) -> bool:
        return UNKNOWN_TIME in (self.bound_at, self.started_at, self.stopped_at, self.released_at)


class _PodSums(NamedTuple):
    """Sums a workload's pods, from one time on."""

    at: int
    on_nodes: _Amounts
    running: _Amounts
    succeeded: _Amounts  # These have succeeded since the first of the sums.


class PodFollower:
    """Adds to a run what its pods have done since the last poll, or since its admission."""

    def __init__(self, run: RunSizes, status: WorkloadStatus) -> None:
        self._run, self._times, self._status = run, run.times, status

    def follow(self, pods: Iterable[PodSpan]) -> bool:
        """Add what the workload's pods have done. Return False if the run has never had any."""
        own = [pod for pod in pods if self._may_own(pod)]
        if not (own or self._run.follows_pods):
            return False
        is_polled = self._times.flags & RunFlag.POLLED_ADMISSION.value
        if self._run.spec.holds_from_admission and (is_polled or not self._run.follows_pods):
            self._date_admission(own, self._status.progress.gang)
        if self._times.admitted_at is None:
            return False
        measure = _measure(self._run.spec, own)
        start = self._resume(own, measure) if self._run.follows_pods else self._begin(own)
        if start is not None:
            self._add_pods(own, measure, start)
        if self._times.ended_at is not None:
            self._run.changes = without_last_moments(self._run.changes, self._times)
        return True

    def _may_own(self, pod: PodSpan) -> bool:
        """Tell whether the pod is of this run, and not of an earlier or a later one."""
        times, start = self._times, self._times.since
        if times.admitted_at and not self._run.spec.holds_from_admission:
            start = times.admitted_at
        has_left = bool(pod.released_at and pod.released_at * MICRO <= start)
        return not has_left and (times.ended_at is None or pod.created_at * MICRO < times.ended_at)

    def _date_admission(self, pods: Sequence[PodSpan], gang: Gang | None) -> None:
        """Begin the run when its gang was bound to nodes, since its queue is charged from then."""
        times = self._times
        binds = sorted(pod.bound_at for pod in pods if pod.bound_at)
        needed = max(1, gang.needed) if gang else 1
        if len(binds) < needed or binds[0] < times.since // MICRO:
            return
        # If the gang lacked some of these pods when the first was bound, they replace others.
        last_bind = binds[needed - 1] if _count_created(pods, binds[0]) >= needed else binds[0]
        bound_at, latest = max(times.since, last_bind * MICRO), times.admitted_at
        if latest is None and times.flags & RunFlag.MAY_BEGIN_EARLIER.value:
            latest = times.ended_at
        # The scheduler calls a gang running a moment before it has bound all its pods.
        leeway = TOGETHER_SECONDS * MICRO if times.flags & RunFlag.POLLED_ADMISSION.value else 0
        if latest is None or bound_at > min(latest + leeway, times.ended_at or latest + leeway):
            return
        was_reserved = times.reserved_at or bound_at
        times.admitted_at, times.reserved_at = bound_at, min(was_reserved, bound_at)
        times.ready_at = times.ready_at and max(times.ready_at, bound_at)
        self._run.changes = rebased(self._run.changes, was_reserved, times.reserved_at)
        # A Deployment, for one, keeps its PodGroup while its pods are replaced.
        delay = min(pod.created_at for pod in pods) - times.since // MICRO
        may_be_replacements = self._lacks_pod_templates and delay > _MAX_CREATION_DELAY
        if may_be_replacements and times.flags & RunFlag.MAY_BEGIN_EARLIER.value:
            times.flags &= ~RunFlag.ONLY_COUNTED.value
            return
        times.flags &= ~DOUBTS_OF_ADMISSION
        times.waiting_since = times.waiting_since or times.since

    def _begin(self, pods: Sequence[PodSpan]) -> int | None:
        """Return from when the pods tell all of a run that has had none, or None if never."""
        has_all_pods = self._has_all_pods(pods)
        if not has_all_pods and self._times.ended_at is not None:
            return None
        is_unknown_so_far = self._run.default_running(self._run.admitted) == UNKNOWN_SHARE
        self._times.flags |= (RunFlag.FOLLOWS_PODS | RunFlag.KNOWS_PODS).value
        if has_all_pods:
            self._run.changes = ()
            if self._run.spec.holds_from_admission:
                self._times.flags &= ~RunFlag.ESTIMATED.value
            return self._run.admitted
        if is_unknown_so_far:
            self._run.mark_unknown_so_far()
        if self._run.spec.holds_from_admission:
            self._times.flags |= RunFlag.ESTIMATED.value
        return self._newest_creation(pods, max(self._run.admitted, self._run.last_changed))

    def _has_all_pods(self, pods: Sequence[PodSpan]) -> bool:
        """Tell whether no pod that the run has had seems to have gone."""
        if not self._run.spec.holds_from_admission and self._run.last.held != (1,):
            return False
        if self._lacks_first_pods(pods):
            return False
        early = sum(pod.created_at <= self._run.admitted + _MAX_CREATION_DELAY for pod in pods)
        if self._times.ended_at is not None:
            requested = add_up(pod.requests for pod in pods)
            minimum = self._status.resources.minimum or {}
            covers_minimum = all(requested.get(name, ZERO) >= minimum[name] for name in minimum)
            return early >= max(1, self._status.resources.pods) and covers_minimum
        poll, first_created = self._run.poll, min(pod.created_at for pod in pods)
        if not poll.follows_gap and first_created >= (poll.previous or 0) - TOGETHER_SECONDS:
            return True  # The polls so far would have seen any earlier pod.
        return early >= max(1, sum(pod.released_at is None for pod in pods))

    def _lacks_first_pods(self, pods: Sequence[PodSpan]) -> bool:
        """Tell whether too few of these pods are old enough to be those that the run began with."""
        if not self._run.spec.holds_from_admission:
            ready_at = self._times.ready_at
            return bool(ready_at and _count_created(pods, ready_at // MICRO) < self._pod_count)
        progress = self._status.progress
        needed = 1 if progress.has_spare_pods else self._pod_count
        if progress.gang:
            needed = progress.gang.needed
        return _count_created(pods, self._run.admitted) < needed

    def _resume(self, pods: Sequence[PodSpan], measure: Sequence[str]) -> int | None:
        """Return from when the pods tell what is new, or None if the run had ended by then."""
        start, follows_gap = self._run.last_observed, self._run.poll.follows_gap
        if self._times.ended_at is None and self._run.last.running == UNKNOWN_SHARE:
            start, follows_gap = max(self._run.admitted, self._run.last_changed), True
            held, self._run.changes = self._run.last.held, self._run.changes[:-1]
            self._run.add(start, held, self._run.running_share_at(start))
        if self._times.ended_at is not None and start >= self._run.end:
            return None
        if not follows_gap or self._has_same_pods(pods, measure, start):
            return start
        # Pods have gone in the gap, and have taken their times with them.
        held = self._run.last.held
        self._run.add(start, held, UNKNOWN_SHARE)
        if self._run.spec.holds_from_admission or self._run.held_by_status(self._status) != held:
            self._times.flags |= RunFlag.ESTIMATED.value
        return self._newest_creation(pods, start)

    def _has_same_pods(self, pods: Sequence[PodSpan], measure: Sequence[str], at: int) -> bool:
        """Tell whether these pods account for all that was seen to be held and running then."""
        sums, held = next(_sum_pods(pods, at, at)), self._weight_held(self._run.last.held, measure)
        has_lost_pods = _weight(sums.on_nodes, measure) < held * (1 - _TOLERANCE)
        if self._run.spec.holds_from_admission and has_lost_pods:
            return False
        running = self._share_running(sums, self._run.last.held, measure)
        return bool(pods) and running >= self._run.running_share_at(at) - _TOLERANCE

    def _newest_creation(self, pods: Sequence[PodSpan], start: int) -> int:
        """Return since when the run has had its present pods, which is after `start`."""
        newest = max((pod.created_at for pod in pods if pod.released_at is None), default=0)
        return min(newest, self._run.end) if newest > start else self._run.end

    def _add_pods(self, pods: Sequence[PodSpan], measure: Sequence[str], start: int) -> None:
        lacks_times = any(pod.lacks_times for pod in pods)
        if lacks_times and self._times.ready_at is None and not self._run.changes:
            self._run.mark_unknown_so_far()
        if lacks_times:
            start = self._run.end
        ready_at = self._times.ready_at and self._times.ready_at // MICRO
        steps = list(_sum_pods(pods, start, self._run.end, ready_at))
        if self._run.spec.holds_from_admission:
            self._cover(steps)
            holds = self._run.spec.holds or ()
            all_held = [held_shares(holds, on_no_flavor(step.on_nodes)) for step in steps]
        else:
            all_held = self._held_while_reclaiming(steps, measure)
        for step, held in zip(steps, all_held, strict=True):
            running = self._share_running(step, held, measure)
            if running == 1 and step.running and (not ready_at or step.at < ready_at):
                ready_at = step.at
                self._run.set_ready(step.at, is_exact=not lacks_times)
            self._run.add(step.at, held, running)
        if not self._run.spec.holds_from_admission:
            self._run.follow_reclaimed_quota(self._status)

    def _cover(self, steps: Sequence[_PodSums]) -> None:
        """Give the run its pods' size, if its own is unknown or lacks a resource of theirs."""
        holds = self._run.spec.holds or ()
        names = {name for step in steps for name in step.on_nodes}
        known = {held.resource: held.amount for held in holds}
        if not names or (names <= known.keys() and not self._lacks_pod_templates):
            return
        most = {name: max(step.on_nodes.get(name, ZERO) for step in steps) for name in names}
        amounts = known | most if self._lacks_pod_templates else most | known
        new = tuple(Allocation(None, name, amount) for name, amount in sorted(amounts.items()))
        earlier = self._run.changes
        if steps[0].at > self._run.admitted and not (earlier and earlier[0].after == 0):
            earlier = SizeChange(0), *earlier
        self._run.changes = tuple(
            replace(change, held=held_shares(new, on_no_flavor(self._amounts(change.held))))
            for change in earlier
        )
        self._run.spec = replace(self._run.spec, holds=new, is_minimum=False)

    def _held_while_reclaiming(
        self, steps: Sequence[_PodSums], measure: Sequence[str]
    ) -> list[Shares]:
        """Date the quota that the scheduler has taken back by the last pods that succeeded."""
        before, progress = self._run.last.held, self._status.progress
        if not progress.succeeded_pods:
            return [before] * len(steps)
        after, least = self._run.held_by_status(self._status), 0.0
        if self._times.outcome == "succeeded":
            # Its status no longer has amounts, and its last pod's quota goes only with its end.
            after, least = (0,), 1 - progress.succeeded_pods / self._status.resources.pods
        freed = self._weight_held(before, measure) - self._weight_held(after, measure)
        succeeded = _weight(steps[-1].succeeded, measure)
        if freed <= 0 or succeeded < freed * (1 - _TOLERANCE):
            was_unobserved = self._run.poll.follows_gap and self._times.ended_at is not None
            left = 1 - progress.succeeded_pods / max(1, self._status.resources.pods)
            if was_unobserved and min(before) > left + _TOLERANCE:
                self._times.flags |= RunFlag.ESTIMATED.value
            return [before] * len(steps)
        is_behind = self._times.ended_at is None and succeeded > freed * (1 + _TOLERANCE)
        if is_behind and self._run.poll.follows_gap:  # It is unknown which pods' quota has gone.
            self._times.flags |= RunFlag.ESTIMATED.value
        if least and not progress.evictions and steps[0].at == self._run.admitted:
            self._times.flags &= ~RunFlag.ESTIMATED.value
        parts = ((succeeded - _weight(step.succeeded, measure)) / freed for step in steps)
        return [_between(after, before, min(1, round(part, 9)), least) for part in parts]

    def _share_running(self, sums: _PodSums, held: Shares, measure: Sequence[str]) -> float:
        if self._run.spec.holds_from_admission:
            whole = _weight(sums.on_nodes, measure)
            has_all = bool(sums.running) and sums.running == sums.on_nodes
        else:
            whole = self._weight_held(held, measure)
            has_all = sums.running.get(PODS, 0) >= max(1, self._pod_count)
        if has_all or not whole:
            return float(has_all)
        return min(1.0, round(_weight(sums.running, measure) / whole, 6))

    def _amounts(self, held: Shares) -> _Amounts:
        change = SizeChange(0, held)
        return add_up(
            {allocation.resource: allocation.amount * Decimal(str(change.held_share(index)))}
            for index, allocation in enumerate(self._run.spec.holds or ())
        )

    def _weight_held(self, held: Shares, measure: Sequence[str]) -> float:
        change, weight = SizeChange(0, held), 0.0
        if PODS in measure and not self._run.spec.holds_from_admission:
            return self._pod_count * max(held)  # A queue need not have quota for pods.
        for index, allocation in enumerate(self._run.spec.holds or ()):
            if allocation.resource in measure:
                weight += float(allocation.amount) * change.held_share(index)
        return weight

    @cached_property
    def _pod_count(self) -> int:
        return sum(pod_set.count for pod_set in self._run.spec.pod_sets)

    @property
    def _lacks_pod_templates(self) -> bool:
        return self._run.spec.is_minimum or self._run.spec.holds is None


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
            total[PODS] = total.get(PODS, ZERO) + sign
            for name, amount in requests.items():
                total[name] = total.get(name, ZERO) + sign * amount
        yield _PodSums(at, _nonzero(on_nodes), _nonzero(running), dict(succeeded))


def _count_created(pods: Iterable[PodSpan], at: int) -> int:
    return sum(pod.created_at <= at + TOGETHER_SECONDS for pod in pods)


def _measure(spec: RunSpec, pods: Sequence[PodSpan]) -> list[str]:
    """Return the resources that weigh a pod: GPUs, or else cores, or else only its number."""
    requested = {name for pod in pods for name in pod.requests}
    held = {allocation.resource for allocation in spec.holds or ()}
    if spec.holds_from_admission:
        return list(filter(is_gpu, requested or held)) or ["cpu" if "cpu" in requested else PODS]
    if len(pods) < sum(pod_set.count for pod_set in spec.pod_sets):
        requested |= set(filter(is_gpu, held))  # The pods that it lacks may have them.
    if any(map(is_gpu, held)) and any(map(is_gpu, requested)):
        return list(filter(is_gpu, held | requested))
    return ["cpu" if "cpu" in held & requested else PODS]


def _weight(amounts: _Amounts, measure: Iterable[str]) -> float:
    return float(sum([amounts[name] for name in measure if name in amounts]))


def _between(low: Shares, high: Shares, part: float, least: float) -> Shares:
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
