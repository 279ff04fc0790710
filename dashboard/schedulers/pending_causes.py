"""From an examiner's obstacles to what is stored of a line: labels, and no sentence."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dashboard.domain.explanations import Obstacle
from dashboard.domain.pending_queues import (
    LAST_KEY,
    UNCONFIRMED,
    CauseTally,
    PendingCause,
    PendingQueueRecord,
    RequestRange,
)
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.base import PendingExplainer


class Judged(NamedTuple):
    record: PendingQueueRecord
    tallies: list[CauseTally]
    is_unsettled: bool
    asks: tuple[RequestRange, ...]


def judge_line(
    explainer: PendingExplainer,
    name: str,
    groups: Sequence[WorkloadGroup],
    earlier: PendingQueueRecord | None,
    is_fresh: bool,
) -> Judged:
    """`earlier` is the last poll's record. With None, nothing needs a second poll.

    Unless this one `is_fresh`, it has only the same data, and confirms nothing."""
    order = explainer.order(name)
    causes_by_hash, head_cause, caveats = {}, None, []
    sizes: Counter[tuple[str, str, str, bool]] = Counter()

    def judge(group: WorkloadGroup, key: str, size: int) -> PendingCause | None:
        if not (obstacles := explainer.obstacles(group, key)):
            return None
        # A missing reference is the same for all. That one fits and waits is true of that one.
        is_shared = all(each.is_sure or each.blocks for each in obstacles)
        fingerprint = group.state if is_shared else group.first or group.state
        last = earlier.verdict(group.scheduling_hash, key) if earlier else None
        is_confirmed = last is None or (
            last.fingerprint == fingerprint and (is_fresh or last.is_confirmed)
        )
        verdict = _verdict(obstacles, fingerprint, is_confirmed, bool(group.first))
        caveats.append(not verdict.is_confirmed)
        sizes[group.namespace, group.local_queue, verdict.cause, verdict.is_blocked] += size
        return verdict

    for group in groups:
        has_head = bool(order.head) and group.first == order.head
        if has_head:
            head_cause = judge(group, order.head, 1)
        if group.size > has_head and (verdict := judge(group, LAST_KEY, group.size - has_head)):
            causes_by_hash[group.scheduling_hash] = verdict
    tallies = [CauseTally(*which, size) for which, size in sorted(sizes.items())]
    ranges = explainer.invalidation.request_ranges(name) if explainer.invalidation else ()
    return Judged(
        PendingQueueRecord(order, causes_by_hash, head_cause), tallies, any(caveats), ranges
    )


def _verdict(
    obstacles: list[Obstacle], fingerprint: str, is_confirmed: bool, has_key: bool
) -> PendingCause:
    counted = [each for each in obstacles if each.is_sure or is_confirmed]
    return PendingCause(
        cause=counted[0].cause.label if counted else UNCONFIRMED,
        is_blocked=any(each.blocks for each in counted),
        is_in_line=has_key and not any(each.cause.has_no_position for each in obstacles),
        fingerprint="" if all(each.is_sure for each in obstacles) else fingerprint,
        is_confirmed=len(counted) == len(obstacles),
    )
