"""Turns the obstacles that an explainer finds into the labels that are stored for a queue."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dashboard.domain import pending_queues
from dashboard.domain.pending_queues import CauseTally, PendingCause, PendingQueueRecord
from dashboard.domain.stalls import Stall
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.stalls import with_stalls


class QueueCauses(NamedTuple):
    record: PendingQueueRecord
    tallies: list[CauseTally]
    has_unconfirmed: bool
    request_ranges: tuple[pending_queues.RequestRange, ...]


def find_pending_causes(
    explainer: PendingExplainer,
    cluster_queue: str,
    groups: Sequence[WorkloadGroup],
    earlier: PendingQueueRecord | None,
    is_fresh: bool,
    stalls: Sequence[Stall],
) -> QueueCauses:
    """Work out why each group of a queue's workloads waits.

    An obstacle that is not sure counts only once a second poll has seen it. `earlier` is the last
    poll's record. With None, nothing needs a second poll. A poll that is not fresh has only the
    same data again, so it confirms nothing."""
    order = explainer.order(cluster_queue)
    causes_by_hash, head_cause, unconfirmed = {}, None, []
    counts: Counter[tuple[str, str, str, bool]] = Counter()

    def tally_cause(group: WorkloadGroup, sort_key: str, count: int) -> PendingCause | None:
        if not (obstacles := with_stalls(explainer.obstacles(group, sort_key), group, stalls)):
            return None
        # A missing reference stops the whole group. That a workload fits and yet waits is true only
        # of that workload, so the second poll must find the same one at the front.
        is_shared = all(obstacle.is_sure or obstacle.blocks for obstacle in obstacles)
        fingerprint = group.state if is_shared else group.sort_key or group.state
        last = earlier.cause_for(group.scheduling_hash, sort_key) if earlier else None
        is_repeated = last and last.fingerprint == fingerprint and (is_fresh or last.is_confirmed)
        sure = [obstacle for obstacle in obstacles if obstacle.is_sure]
        confirmed = obstacles if last is None or is_repeated else sure
        is_unordered = any(obstacle.cause.has_no_position for obstacle in obstacles)
        blocking = [obstacle.cause for obstacle in confirmed if obstacle.blocks]
        cause = PendingCause(
            cause=confirmed[0].cause.label if confirmed else pending_queues.UNCONFIRMED,
            is_blocked=bool(blocking),
            is_in_line=bool(group.sort_key) and not is_unordered,
            fingerprint="" if len(sure) == len(obstacles) else fingerprint,
            is_confirmed=len(confirmed) == len(obstacles),
            awaits_due_change=any(obstacle.ends for obstacle in confirmed),
            is_admitted_anyway=bool(blocking)
            and all(entry.is_admitted_anyway for entry in blocking),
        )
        counts[group.namespace, group.local_queue, cause.cause, cause.is_blocked] += count
        if not cause.is_confirmed:
            unconfirmed.append(cause)
        return cause

    for group in groups:
        count = group.size
        if order.head and group.sort_key == order.head:
            head_cause = tally_cause(group, order.head, 1)
            count -= 1
        if count > 0 and (cause := tally_cause(group, pending_queues.LAST_KEY, count)):
            causes_by_hash[group.scheduling_hash] = cause
    tallies = [CauseTally(*key, count) for key, count in sorted(counts.items())]
    ranges = explainer.invalidation.request_ranges(cluster_queue) if explainer.invalidation else ()
    record = PendingQueueRecord(order, causes_by_hash, head_cause)
    return QueueCauses(record, tallies, bool(unconfirmed), ranges)
