"""When a workload will start, from its queue's past and its line now; or why that is not said."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from msgspec import json

from dashboard.domain.estimate import HISTORY, MIN_WAITS, JobTimes, estimate
from dashboard.domain.explanations import Bottleneck, Obstacle
from dashboard.domain.quantity import say_count, say_range
from dashboard.domain.timeline import rounds
from dashboard.domain.workloads import ENDED_STATES, WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.models import past
from dashboard.models.fields import Epoch, as_text
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.workloads.pending_queues import StoredPendingQueue

_LONGEST = timedelta(days=3650)


class StartEstimate(NamedTuple):
    """The 10th, 50th and 90th percentile."""

    as_of: datetime
    waits: tuple[timedelta, ...]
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
        return say_range(self.waits[0], self.waits[-1])

    @property
    def likely_wait(self) -> str:
        return say_range(self.waits[1], self.waits[1])

    @property
    def text(self) -> str:
        return f"{self.range}; {self.basis}"


class NoEstimate(NamedTuple):
    reason: str
    text: str


_PAUSED = NoEstimate("paused", "Its queue starts nothing for now.")
_BLOCKED = NoEstimate("blocked", "Waiting alone will not start it.")
_NOT_FOR_ROOM = NoEstimate(
    "not-waiting-for-room", "Only a wait for quota or nodes can be estimated."
)
_UNKNOWN = NoEstimate("cause-unknown", "What it waits for is not known.")
_PAST = NoEstimate("past", "None is made for a past moment.")
_NO_HISTORY = NoEstimate("too-little-history", "Too few jobs like it have been seen in this queue.")


class PendingWorkload(NamedTuple):
    group: WorkloadGroup
    priority: int
    since: datetime | None
    pk: int | None = None


def estimate_start(
    context: QueueContext,
    line: StoredPendingQueue,
    waiter: PendingWorkload,
    obstacles: Sequence[Obstacle],
    bottleneck: Bottleneck | None,
    position: int | None,
) -> StartEstimate | NoEstimate:
    if past.shown():
        return _PAST
    causes = [each.cause for each in obstacles]
    if blocking := [each for each in causes if each.blocks]:
        return _PAUSED if blocking[0].is_pause else _BLOCKED
    if not (causes and causes[0].label in context.installation.adapter.words.causes):
        return _UNKNOWN
    if not causes[0].needs_room:
        return _NOT_FOR_ROOM
    if bottleneck is None:
        return _UNKNOWN
    now, group = context.now, waiter.group
    share = _QuotaFractions(context, bottleneck)
    job = JobTimes(
        min(waiter.since or now, now).timestamp(),
        None,
        None,
        share.of(group),
        waiter.priority,
        group.resources.time_limit,
        group.namespace,
        (position or len(line.ordered.pks) + 1) - 0.5,
    )
    others = list(_past(context, line, share))
    if len(others) < MIN_WAITS:  # Then the line, which may be long, need not be read.
        return _NO_HISTORY
    others += _waiting(context, line, share, waiter.pk)
    is_strict = bool(line.record.order.head)
    found = estimate(job, others, now.timestamp(), free=share.free, strict=is_strict)
    if found is None:
        return _NO_HISTORY
    seconds = (
        min(each, _LONGEST.total_seconds()) for each in (found.earliest, found.likely, found.latest)
    )
    jobs = say_count(found.evidence, "job" if found.simulated else "similar job")
    basis = f"from {'the line now, and the run times of ' * found.simulated}{jobs} in this queue"
    return StartEstimate(now, tuple(timedelta(seconds=round(each)) for each in seconds), basis)


class _QuotaFractions:
    """Of the most that the queue could get of the contested resource."""

    def __init__(self, context: QueueContext, bottleneck: Bottleneck) -> None:
        self._explainer, self._bottleneck = context.explainer, bottleneck
        self.free = self._share(bottleneck.available)

    def of(self, group: WorkloadGroup) -> float:
        return self._share(self._explainer.stake(self._bottleneck, group))

    def _share(self, amount: Decimal) -> float:
        return min(1.0, float(amount / self._bottleneck.maximum))


def _waiting(
    context: QueueContext, line: StoredPendingQueue, share: _QuotaFractions, but: int | None
) -> Iterator[JobTimes]:
    """What is blocked competes for nothing, and its wait says nothing of others'."""
    record = line.record
    alike = {
        each.scheduling_hash: (size, each.resources.time_limit)
        for each in context.cluster_state.workloads
        if each.cluster_queue == line.cluster_queue
        and each.first
        and not record.verdict(each.scheduling_hash, each.first).is_blocked
        if (size := share.of(each)) or record.order.head
    }
    rows = line.queued.values_list("pk", "priority", Epoch("waiting_since"))
    by_pk, local_queues = {row[0]: row for row in rows}, line.local_queues
    for place, (pk, scheduling_hash) in enumerate(zip(*line.ordered, strict=True), 1):
        _, priority, since = by_pk[pk]
        if scheduling_hash in alike and since is not None and pk != but:
            size, limit = alike[scheduling_hash]
            yield JobTimes(
                since,
                None,
                None,
                size,
                priority or 0,
                limit,
                local_queues[scheduling_hash][0],
                place,
            )


def _past(
    context: QueueContext, line: StoredPendingQueue, share: _QuotaFractions
) -> Iterator[JobTimes]:
    """Each round that has started or ended."""
    own = context.workloads.filter(cluster_queue=line.cluster_queue)
    newest = own.filter(state__in=ENDED_STATES).order_by("-pk")
    pending_again = own.filter(state=WorkloadState.PENDING, eviction_count__gt=0)

    @cache
    def measure(stored_resources: str) -> tuple[float, int | None]:
        resources = json.decode(stored_resources, type=WorkloadResources)
        group = WorkloadGroup("", "", line.cluster_queue, WorkloadState.FINISHED, resources, 1)
        return share.of(group), resources.time_limit

    fields = (
        "namespace",
        "state",
        "priority",
        as_text("resources"),
        "timeline",
        Epoch("deleted_at"),
    )
    for rows in (
        own.filter(state=WorkloadState.ADMITTED),
        newest[:HISTORY],
        pending_again[:HISTORY],
    ):
        for namespace, state, priority, resources, steps, deleted in rows.values_list(*fields):
            size, limit = measure(resources)
            for submitted, started, ended in rounds(steps) if size else ():
                start = started.timestamp() if started else None
                end = ended.timestamp() if ended else deleted
                if end or (start and state == WorkloadState.ADMITTED):
                    yield JobTimes(
                        submitted.timestamp(), start, end, size, priority or 0, limit, namespace
                    )
