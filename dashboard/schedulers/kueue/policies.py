"""Reads a queue's policies, with Kueue's defaults."""

from contextlib import suppress

from dashboard.domain.quantity import parse_quantity
from dashboard.domain.queues import QueueRecord

DRAIN = "HoldAndDrain"  # This is the stop policy that evicts.


def within_policy(queue: QueueRecord) -> str:
    return queue.policies.get("preemption.withinClusterQueue", "Never")


def reclaim_policy(queue: QueueRecord) -> str:
    return queue.policies.get("preemption.reclaimWithinCohort", "Never")


def borrow_policy(queue: QueueRecord) -> str:
    return queue.policies.get("preemption.borrowWithinCohort.policy", "Never")


def weight_of(queue: QueueRecord) -> float:
    with suppress(ValueError):
        return max(0.0, float(parse_quantity(queue.policies.get("fairSharing.weight", "1"))))
    return 1.0
