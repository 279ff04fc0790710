"""The waiting jobs that a change leaves too big for their queue."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.quantity import ENDLESS
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.kube.kinds import NODE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.quota.ledger import Ledger, minimum_of
from dashboard.schedulers.volcano.stats import assess
from dashboard.schedulers.volcano.waiting.nodes import Nodes


def stranded(before: ClusterState, after: ClusterState, work: Sequence[WorkloadInfo]) -> list[str]:
    fitted, fits = _size_check(before), _size_check(after)
    nodes = Nodes(before.support.get(NODE.name, {}).values() if before.setup.capacity else ())
    lost = {
        id(group)
        for group in before.counted
        if group.state != WorkloadState.ADMITTED
        and not fits(group)
        and fitted(group)
        and not nodes.obstacle(group)
    }
    return [each.uid for each in work if id(each.group) in lost]


def _size_check(cluster_state: ClusterState) -> Callable[[WorkloadGroup], bool]:
    """A paused queue goes by its saved quota."""
    idle = replace(cluster_state, workloads=())
    ledger = Ledger(idle, assess(idle))

    @cache
    def most(queue: str, resource: str) -> Decimal:
        limits = ledger.to_place(ledger.keys[queue], resource) if queue in ledger.keys else ()
        return min((each.maximum for each in limits), default=ENDLESS)

    return lambda group: all(
        amount <= most(group.cluster_queue, name) for name, amount in minimum_of(group).items()
    )
