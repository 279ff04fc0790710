"""Why each Workload waits, and in which order, from the state and not from Kueue's message."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import inf

from dashboard.domain.explanations import Cause, Contest, Holder, Obstacle, Prospect, Survey
from dashboard.domain.figures import Figures
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.lines import Ask, Order
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueKey, QueueRecord, Slot
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.kueue.parsing.conditions import Hold
from dashboard.schedulers.kueue.quota.cohort_pool import Pool, stirred
from dashboard.schedulers.kueue.quota.flavor_fit import Offer
from dashboard.schedulers.kueue.waiting import causes, faults
from dashboard.schedulers.kueue.waiting.line import Line, own_faults
from dashboard.schedulers.kueue.waiting.new_job import prospect

_PRECEDENCE = {label: place for place, label in enumerate(causes.TITLES)}
_MOST_LINES_KEPT = 200  # A poll goes through thousands, one after another.


class KueueExaminer:
    def __init__(self, inventory: Inventory, figures: Mapping[QueueKey, Figures]) -> None:
        self._inventory, self._figures = inventory, figures
        self._hierarchy = Hierarchy(
            {key: each.parent_key for key, each in inventory.queues.items() if not key.namespace}
            | {key: key.above(each.parent) for key, each in inventory.settled.items()}
        )
        self._groups: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
        for group in inventory.workloads:
            self._groups[group.cluster_queue].append(group)
        self._pools: dict[QueueKey, Pool] = {}
        self._offers: dict[tuple[Slot, ...], Offer] = {}
        self._lines: dict[str, Line] = {}

    def order(self, cluster_queue: str) -> Order:
        line = self._line(cluster_queue)
        return line.order if line else Order(is_known=False)

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        if group.state == WorkloadState.ADMITTED or group.standing.hold == Hold.NOT_WAITING:
            return []
        if group.state == WorkloadState.RESERVED:
            return list(faults.of_workload(group.standing))
        line = self._line(group.cluster_queue)
        found = line.obstacles(group, key) if line else own_faults(group, self._inventory)
        return sorted(
            found or [causes.UNPLACED(what="its queues have changed since it was read")],
            key=lambda each: _precedence(each.cause),
        )

    def asks(self, cluster_queue: str) -> tuple[Ask, ...]:
        line = self._line(cluster_queue)
        return line.asks() if line else ()

    def stirred(
        self, earlier: Mapping[QueueKey, Figures], asks: Mapping[str, Sequence[Ask]]
    ) -> set[str]:
        by_root: defaultdict[QueueKey, dict[QueueKey, Sequence[Ask]]] = defaultdict(dict)
        for name, own in asks.items():
            key = QueueKey(Level.CLUSTER_QUEUE, name)
            by_root[self._hierarchy.path(key)[-1]][key] = own
        found: set[str] = set()
        for root, lines in by_root.items():
            before = Pool(root, self._hierarchy, earlier, self._inventory.settled)
            found.update(stirred(before, self._pool(root), lines))
        return found

    def survey(self, group: WorkloadGroup) -> Survey:
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or group.state == WorkloadState.RESERVED:
            return Survey()
        least = [
            each for each in group.claim.pod_sets if (each.min_count or each.count) < each.count
        ]
        notes = ["It would start with fewer pods, so these figures are for the fewest."] * bool(
            least
        )
        return line.budget.survey(line.needs(group))._replace(notes=notes)

    def stake(self, contest: Contest, group: WorkloadGroup) -> Decimal:
        claim, slots = group.claim, contest.slots
        if claim.held:
            return sum(
                (each.amount for each in claim.held if (each.flavor, each.resource) in slots), ZERO
            )
        if claim.ran_on:
            is_rival = not set(claim.ran_on).isdisjoint(contest.flavors)
            return claim.requests.get(contest.resource, ZERO) if is_rival else ZERO
        line = self._line(group.cluster_queue)
        return line.offer.asked_of(line.claim_of(group), contest) if line else ZERO

    def prospect(
        self, group: WorkloadGroup, priority: int, holders: Sequence[Holder]
    ) -> Prospect | None:
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or line.is_behind(group, group.first):
            return None
        return prospect(
            line.claim_of(group), priority, line.offer, line.budget, holders, self._inventory
        )

    def _offer(self, queue: QueueRecord) -> Offer:
        """Queues with the same flavors and resources share one, and what it has worked out."""
        slots = tuple((each.flavor, each.resource) for each in queue.quotas)
        if slots not in self._offers:
            self._offers[slots] = Offer(queue, self._inventory)
        return self._offers[slots]

    def _pool(self, root: QueueKey) -> Pool:
        if root not in self._pools:
            self._pools[root] = Pool(root, self._hierarchy, self._figures, self._inventory.settled)
        return self._pools[root]

    def _line(self, name: str) -> Line | None:
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        if name not in self._lines and key in self._inventory.queues:
            queue, pool = self._inventory.queues[key], self._pool(self._hierarchy.path(key)[-1])
            if len(self._lines) == _MOST_LINES_KEPT:
                self._lines.clear()
            offer = self._offer(queue)
            self._lines[name] = Line(queue, self._groups[name], pool, self._inventory, offer)
        return self._lines.get(name)


def _precedence(cause: Cause) -> float:
    """One with no label comes after the queue's faults if it stops all else, and otherwise last."""
    is_decisive = cause.blocks or cause.leaves_line
    return _PRECEDENCE.get(cause.label, _PRECEDENCE[causes.CYCLE.label] if is_decisive else inf)
