"""Estimates when a workload will start, from its queue's history and its pending workloads."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from msgspec import json

from dashboard.domain.estimate import HISTORY_SIZE, MIN_WAITS, JobTimes, estimate
from dashboard.domain.explanations import Bottleneck, Obstacle
from dashboard.domain.quantity import format_wait_range, pluralize
from dashboard.domain.timeline import find_attempts
from dashboard.domain.workloads import ENDED_STATES, WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.models import past
from dashboard.models.fields import Epoch, as_text
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.workloads.pending_queues import StoredPendingQueue

_MAX_WAIT_SECONDS = timedelta(days=3650).total_seconds()


class StartEstimate(NamedTuple):
    as_of: datetime
    waits: tuple[timedelta, ...]  # The 10th, 50th and 90th percentile.
    basis: str

    @property
    def earliest(self) -> datetime:
        return self.as_of + self.waits[0]

    @property
    def likely(self) -> datetime:
        return self.as_of + self.waits[1]

    @property
    def latest(self) -> datetime:
        return self.as_of + self.waits[2]

    @property
    def range(self) -> str:
        return format_wait_range(self.waits[0], self.waits[-1])

    @property
    def likely_wait(self) -> str:
        return format_wait_range(self.waits[1], self.waits[1])

    @property
    def text(self) -> str:
        return f"{self.range}; {self.basis}"


class NoEstimate(NamedTuple):
    reason: str
    text: str


_PAUSED = NoEstimate("paused", "Its queue starts nothing for now.")
_BLOCKED = NoEstimate("blocked", "Waiting alone will not start it.")
_NOT_FOR_CAPACITY = NoEstimate(
    "not-waiting-for-room", "Only a wait for quota or nodes can be estimated."
)
_UNKNOWN = NoEstimate("cause-unknown", "What it waits for is not known.")
_PAST = NoEstimate("past", "None is made for a past moment.")
_NO_HISTORY = NoEstimate("too-little-history", "Too few jobs like it have been seen in this queue.")


class PendingWorkload(NamedTuple):
    """Describes a stored workload that waits or, with no `pk`, one that a fit check imagines."""

    group: WorkloadGroup
    priority: int
    since: datetime | None
    pk: int | None = None


def estimate_start(
    context: QueueContext,
    queue: StoredPendingQueue,
    pending: PendingWorkload,
    obstacles: Sequence[Obstacle],
    bottleneck: Bottleneck | None,
    position: int | None,
) -> StartEstimate | NoEstimate:
    """Return the estimate, or the reason why there is none."""
    if past.shown():
        return _PAST
    causes = [obstacle.cause for obstacle in obstacles]
    if blocking := [cause for cause in causes if cause.blocks]:
        return _PAUSED if blocking[0].is_pause else _BLOCKED
    if not (causes and causes[0].label in context.installation.adapter.words.causes):
        return _UNKNOWN
    if not causes[0].waits_for_capacity:
        return _NOT_FOR_CAPACITY
    if bottleneck is None:
        return _UNKNOWN
    now, group = context.now, pending.group
    fractions = _QuotaFractions(context, bottleneck)
    submitted, size = min(pending.since or now, now).timestamp(), fractions.needed_by(group)
    rank = (position or len(queue.ordered.pks) + 1) - 0.5  # It goes before the one now there.
    limit = group.resources.time_limit
    job = JobTimes(submitted, None, None, size, pending.priority, limit, group.namespace, rank)
    others = list(_past_runs(context, queue, fractions))
    if len(others) < MIN_WAITS:  # This saves reading the pending workloads, which may be many.
        return _NO_HISTORY
    others += _pending_jobs(context, queue, fractions, pending.pk)
    is_strict = bool(queue.record.order.head)
    result = estimate(job, others, now.timestamp(), free=fractions.free, strict=is_strict)
    if result is None:
        return _NO_HISTORY
    seconds = result.earliest, result.likely, result.latest
    waits = (timedelta(seconds=round(min(wait, _MAX_WAIT_SECONDS))) for wait in seconds)
    basis = pluralize(result.evidence, "similar job")
    if result.simulated:
        basis = f"the line now, and the run times of {pluralize(result.evidence, 'job')}"
    return StartEstimate(now, tuple(waits), f"from {basis} in this queue")


class _QuotaFractions:
    """Measures amounts as fractions of the most that the queue can get of the scarce resource."""

    def __init__(self, context: QueueContext, bottleneck: Bottleneck) -> None:
        self._explainer, self._bottleneck = context.explainer, bottleneck
        self.free = self._fraction(bottleneck.available)

    def needed_by(self, group: WorkloadGroup) -> float:
        return self._fraction(self._explainer.stake(self._bottleneck, group))

    def _fraction(self, amount: Decimal) -> float:
        return min(1.0, float(amount / self._bottleneck.maximum))


def _pending_jobs(
    context: QueueContext, queue: StoredPendingQueue, fractions: _QuotaFractions, skip: int | None
) -> Iterator[JobTimes]:
    """Yield the pending workloads, except the one whose primary key is `skip`.

    A blocked workload is left out: it competes for nothing, and its wait predicts no other."""
    record = queue.record
    sizes_and_limits = {
        group.scheduling_hash: (size, group.resources.time_limit)
        for group in context.cluster_state.workloads
        if group.cluster_queue == queue.cluster_queue
        and group.first
        and not record.verdict(group.scheduling_hash, group.first).is_blocked
        if (size := fractions.needed_by(group)) or record.order.head
    }
    rows = queue.queued.values_list("pk", "priority", Epoch("waiting_since"))
    by_pk = {row[0]: row for row in rows}
    for position, (pk, scheduling_hash) in enumerate(zip(*queue.ordered, strict=True), 1):
        _, priority, since = by_pk[pk]
        if scheduling_hash in sizes_and_limits and since is not None and pk != skip:
            size, limit = sizes_and_limits[scheduling_hash]
            namespace, _ = queue.local_queues[scheduling_hash]
            yield JobTimes(since, None, None, size, priority or 0, limit, namespace, position)


def _past_runs(
    context: QueueContext, queue: StoredPendingQueue, fractions: _QuotaFractions
) -> Iterator[JobTimes]:
    """Yield each attempt of the queue's workloads that has started or ended."""
    workloads = context.workloads.filter(cluster_queue=queue.cluster_queue)
    newest = workloads.filter(state__in=ENDED_STATES).order_by("-pk")
    pending_again = workloads.filter(state=WorkloadState.PENDING, eviction_count__gt=0)

    @cache
    def measure(stored_resources: str) -> tuple[float, int | None]:
        resources = json.decode(stored_resources, type=WorkloadResources)
        group = WorkloadGroup("", "", queue.cluster_queue, WorkloadState.FINISHED, resources, 1)
        return fractions.needed_by(group), resources.time_limit

    columns = "namespace", "state", "priority", as_text("resources"), "timeline"
    admitted = workloads.filter(state=WorkloadState.ADMITTED)
    for selected in (admitted, newest[:HISTORY_SIZE], pending_again[:HISTORY_SIZE]):
        rows = selected.values_list(*columns, Epoch("deleted_at"))
        for namespace, state, priority, resources, steps, deleted in rows:
            size, limit = measure(resources)
            for submitted, started, ended in find_attempts(steps) if size else ():
                start = started.timestamp() if started else None
                end = ended.timestamp() if ended else deleted
                if end or (start and state == WorkloadState.ADMITTED):
                    since = submitted.timestamp()
                    yield JobTimes(since, start, end, size, priority or 0, limit, namespace)
