"""Why each Workload waits, and in which order, from the state and not from Kueue's message."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import inf

from dashboard.domain.explanations import (
    AdmissionResult,
    Bottleneck,
    Cause,
    FitDetails,
    Obstacle,
)
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import QueueOrder, RequestRange
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, QueueRecord
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.parsing.conditions import PendingReason
from dashboard.schedulers.kueue.quota.cohort_pool import Pool, invalidated
from dashboard.schedulers.kueue.quota.flavor_fit import Offer
from dashboard.schedulers.kueue.waiting import causes, faults
from dashboard.schedulers.kueue.waiting.line import Line, own_faults
from dashboard.schedulers.kueue.waiting.new_job import admission_result

_PRECEDENCE = {label: place for place, label in enumerate(causes.TITLES)}
_MOST_LINES_KEPT = 200  # A poll goes through thousands, one after another.


class KueueExplainer(PendingExplainer):
    def __init__(self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]) -> None:
        self._cluster_state, self._stats = cluster_state, stats
        self._hierarchy = Hierarchy(
            {
                key: each.parent_key
                for key, each in cluster_state.queues.items()
                if not key.namespace
            }
            | {key: key.above(each.parent) for key, each in cluster_state.settled.items()}
        )
        self._groups: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
        for group in cluster_state.workloads:
            self._groups[group.cluster_queue].append(group)
        self._pools: dict[QueueKey, Pool] = {}
        self._offers: dict[tuple[FlavorResource, ...], Offer] = {}
        self._lines: dict[str, Line] = {}
        self.invalidation = self

    def order(self, cluster_queue: str) -> QueueOrder:
        line = self._line(cluster_queue)
        return line.order if line else QueueOrder(is_known=False)

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        if (
            group.state == WorkloadState.ADMITTED
            or group.scheduling_status.hold == PendingReason.NOT_WAITING
        ):
            return []
        if group.state == WorkloadState.RESERVED:
            return list(faults.of_workload(group.scheduling_status))
        line = self._line(group.cluster_queue)
        found = line.obstacles(group, key) if line else own_faults(group, self._cluster_state)
        return sorted(
            found or [causes.UNPLACED(what="its queues have changed since it was read")],
            key=lambda each: _precedence(each.cause),
        )

    def request_ranges(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        line = self._line(cluster_queue)
        return line.asks() if line else ()

    def invalidated(
        self, earlier: Mapping[QueueKey, QueueStats], asks: Mapping[str, Sequence[RequestRange]]
    ) -> set[str]:
        by_root: defaultdict[QueueKey, dict[QueueKey, Sequence[RequestRange]]] = defaultdict(dict)
        for name, own in asks.items():
            key = QueueKey(Level.CLUSTER_QUEUE, name)
            by_root[self._hierarchy.path(key)[-1]][key] = own
        found: set[str] = set()
        for root, lines in by_root.items():
            before = Pool(root, self._hierarchy, earlier, self._cluster_state.settled)
            found.update(invalidated(before, self._pool(root), lines))
        return found

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or group.state == WorkloadState.RESERVED:
            return FitDetails()
        least = [
            each for each in group.resources.pod_sets if (each.min_count or each.count) < each.count
        ]
        notes = ["It would start with fewer pods, so these figures are for the fewest."] * bool(
            least
        )
        return line.budget.fit_details(line.needs(group))._replace(notes=notes)

    def stake(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        resources, flavor_resources = group.resources, bottleneck.flavor_resources
        if resources.held:
            return sum(
                (
                    each.amount
                    for each in resources.held
                    if (each.flavor, each.resource) in flavor_resources
                ),
                ZERO,
            )
        if resources.ran_on:
            is_rival = not set(resources.ran_on).isdisjoint(bottleneck.flavors)
            return resources.requests.get(bottleneck.resource, ZERO) if is_rival else ZERO
        line = self._line(group.cluster_queue)
        return line.offer.asked_of(line.resources_of(group), bottleneck) if line else ZERO

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | None:
        group = workload.group
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or line.is_behind(group, group.first):
            return None
        return admission_result(
            line.resources_of(group),
            workload.priority,
            line.offer,
            line.budget,
            holders or (),
            self._cluster_state,
        )

    def _offer(self, queue: QueueRecord) -> Offer:
        """Queues with the same flavors and resources share one, and what it has worked out."""
        flavor_resources = tuple((each.flavor, each.resource) for each in queue.quotas)
        if flavor_resources not in self._offers:
            self._offers[flavor_resources] = Offer(queue, self._cluster_state)
        return self._offers[flavor_resources]

    def _pool(self, root: QueueKey) -> Pool:
        if root not in self._pools:
            self._pools[root] = Pool(
                root, self._hierarchy, self._stats, self._cluster_state.settled
            )
        return self._pools[root]

    def _line(self, name: str) -> Line | None:
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        if name not in self._lines and key in self._cluster_state.queues:
            queue, pool = self._cluster_state.queues[key], self._pool(self._hierarchy.path(key)[-1])
            if len(self._lines) == _MOST_LINES_KEPT:
                self._lines.clear()
            offer = self._offer(queue)
            self._lines[name] = Line(queue, self._groups[name], pool, self._cluster_state, offer)
        return self._lines.get(name)


def _precedence(cause: Cause) -> float:
    """One with no label comes after the queue's faults if it stops all else, and otherwise last."""
    is_decisive = cause.blocks or cause.leaves_line
    return _PRECEDENCE.get(cause.label, _PRECEDENCE[causes.CYCLE.label] if is_decisive else inf)
