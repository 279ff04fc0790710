"""Estimates when a workload will start, from its queue's history and its pending workloads."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from msgspec import json

from dashboard.domain.due_changes import DueTime
from dashboard.domain.estimate import HISTORY_SIZE, MIN_WAITS, JobTimes, estimate
from dashboard.domain.explanations import FitDetails, Obstacle
from dashboard.domain.quantity import format_time, format_wait_range, pluralize
from dashboard.domain.timeline import find_attempts
from dashboard.domain.workloads import ENDED_STATES, WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.models import past
from dashboard.models.fields import Epoch, as_text
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers.node_causes import AWAITS_AUTOSCALER
from dashboard.schedulers.stalls import STALLED

_MAX_WAIT_SECONDS = timedelta(days=3650).total_seconds()
_Sizer = Callable[[WorkloadGroup], float]  # It returns the part of the quota that a job needs.


class StartEstimate(NamedTuple):
    as_of: datetime
    earliest: datetime  # This and the next two are the 10th, 50th and 90th percentile.
    likely: datetime
    latest: datetime
    basis: str

    @property
    def range(self) -> str:
        return format_wait_range(self.earliest - self.as_of, self.latest - self.as_of)

    @property
    def likely_wait(self) -> str:
        return format_wait_range(self.likely - self.as_of, self.likely - self.as_of)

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
_FOR_OTHER_NODES = _NOT_FOR_CAPACITY._replace(
    text="It waits for nodes to be repaired or added, and history does not tell when that will be."
)
_UNKNOWN = NoEstimate("cause-unknown", "What it waits for is not known.")
_STALLED = NoEstimate("stalled", "Nothing starts in any queue while the scheduler is stalled.")
_PAST = NoEstimate("past", "None is made for a past moment.")
_NO_HISTORY = NoEstimate("too-little-history", "Too few jobs like it have been seen in this queue.")


class PendingWorkload(NamedTuple):
    """Describes a stored workload that waits or, with no `pk`, one that a fit check imagines."""

    group: WorkloadGroup
    priority: int
    since: datetime | None
    queue: StoredPendingQueue
    obstacles: Sequence[Obstacle]  # The first is the cause.
    position: int | None = None
    pk: int | None = None


def due_time(obstacles: Sequence[Obstacle]) -> DueTime | None:
    """Return when the last of the obstacles that Queuedeck is due to end will have ended."""
    ends = [obstacle.ends for obstacle in obstacles if obstacle.ends]
    return DueTime.after(ends) if ends else None


def estimate_start(
    context: QueueContext, pending: PendingWorkload, details: FitDetails
) -> StartEstimate | NoEstimate:
    """Estimate when the pending workload starts, or return the reason why that is not possible."""
    if past.shown():
        return _PAST
    causes = [obstacle.cause for obstacle in pending.obstacles]
    if blocking := [cause for cause in causes if cause.blocks]:
        return _PAUSED if blocking[0].is_pause else _BLOCKED
    if due := due_time(pending.obstacles):
        events = [format_time(due.at)] if due.at else []
        if due.awaits_shrink:
            events.append("its queue has shrunk")
        reason = _PAUSED if any(cause.is_pause for cause in causes) else _NOT_FOR_CAPACITY
        return reason._replace(text=f"It cannot start before {', nor before '.join(events)}.")
    if any(cause.label == STALLED.label for cause in causes):
        return _STALLED
    if not (causes and causes[0].label in context.installation.adapter.words.causes):
        return _UNKNOWN
    awaits_new_nodes = causes[0].label == AWAITS_AUTOSCALER.label
    if awaits_new_nodes or any(cause.needs_other_nodes for cause in causes):
        return _FOR_OTHER_NODES
    if not causes[0].waits_for_capacity:
        return _NOT_FOR_CAPACITY
    if (bottleneck := details.bottleneck) is None:
        return _UNKNOWN

    def fraction(amount: Decimal) -> float:
        """Measure an amount against the most that the queue can get of the scarce resource."""
        return min(1.0, float(amount / bottleneck.maximum))

    def size_of(group: WorkloadGroup) -> float:
        return fraction(context.explainer.amount_of(bottleneck, group))

    now, group, queue, position = context.now, pending.group, pending.queue, pending.position
    submitted, size = min(pending.since or now, now).timestamp(), size_of(group)
    rank = (position or len(queue.ordered.pks) + 1) - 0.5  # Just ahead of that position.
    has_quota = causes[0].has_no_position  # It waits only for nodes, and so is ahead of all.
    if has_quota:
        rank = 0.5
    limit = group.resources.time_limit
    job = JobTimes(submitted, None, None, size, pending.priority, limit, group.namespace, rank)
    others = list(_past_runs(context, pending, size_of))
    if len(others) < MIN_WAITS:  # This saves reading the pending workloads, which may be many.
        return _NO_HISTORY
    others += _other_jobs(context, pending, size_of)
    free, is_strict = fraction(bottleneck.available), bool(queue.record.order.head)
    # Quota that it cannot use on nodes is not free for it.
    if (shortage := details.node_shortage) and (has_quota or not details.autoscaler):
        free = min(free, size * shortage.fitting / max(1, group.resources.pods))
    elif causes[0].is_admitted_anyway:  # There is room, but not on the flavor that it would get.
        free = 0
    result = estimate(job, others, now.timestamp(), free=free, strict=is_strict)
    if result is None:
        return _NO_HISTORY
    seconds = result.earliest, result.likely, result.latest
    waits = (timedelta(seconds=round(min(wait, _MAX_WAIT_SECONDS))) for wait in seconds)
    earliest, likely, latest = (now + wait for wait in waits)
    basis = pluralize(result.evidence, "similar job")
    if result.simulated:
        basis = f"the line now, and the run times of {pluralize(result.evidence, 'job')}"
    return StartEstimate(now, earliest, likely, latest, f"from {basis} in this queue")


def _other_jobs(
    context: QueueContext, pending: PendingWorkload, size_of: _Sizer
) -> Iterator[JobTimes]:
    """Yield the other pending workloads of the same queue.

    One that cannot start now is left out: it competes for nothing, and predicts no other wait."""
    queue, record = pending.queue, pending.queue.record
    sizes_and_limits = {
        group.scheduling_hash: (size, group.resources.time_limit)
        for group in context.cluster_state.workloads
        if group.cluster_queue == queue.cluster_queue
        and group.sort_key
        and record.cause_for(group.scheduling_hash, group.sort_key).could_start
        if (size := size_of(group)) or record.order.head
    }
    rows = queue.queued.values_list("pk", "priority", Epoch("waiting_since"))
    by_pk = {row[0]: row for row in rows}
    for position, (pk, scheduling_hash) in enumerate(zip(*queue.ordered, strict=True), 1):
        _, priority, since = by_pk[pk]
        if scheduling_hash in sizes_and_limits and since is not None and pk != pending.pk:
            size, limit = sizes_and_limits[scheduling_hash]
            namespace, _ = queue.local_queues[scheduling_hash]
            yield JobTimes(since, None, None, size, priority or 0, limit, namespace, position)


def _past_runs(
    context: QueueContext, pending: PendingWorkload, size_of: _Sizer
) -> Iterator[JobTimes]:
    """Yield each attempt of the queue's workloads that has started or ended."""
    cluster_queue = pending.queue.cluster_queue
    workloads = context.workloads.filter(cluster_queue=cluster_queue)
    newest = workloads.filter(state__in=ENDED_STATES).order_by("-pk")
    pending_again = workloads.filter(state=WorkloadState.PENDING, eviction_count__gt=0)

    @cache
    def measure(stored_resources: str) -> tuple[float, int | None]:
        resources = json.decode(stored_resources, type=WorkloadResources)
        group = WorkloadGroup("", "", cluster_queue, WorkloadState.FINISHED, resources, 1)
        return size_of(group), resources.time_limit

    columns = "namespace", "state", "priority", as_text("resources"), "timeline"
    admitted = workloads.filter(state=WorkloadState.ADMITTED)
    would_be_admitted = pending.obstacles[0].cause.is_admitted_anyway
    if pending.group.state == WorkloadState.ADMITTED or would_be_admitted:
        admitted = admitted.filter(node_cause="")  # Those without nodes will free none.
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
