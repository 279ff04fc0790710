"""Why each Workload waits, and in which order, from the state and not from Kueue's message."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from math import inf

from dashboard.domain.explanations import Contest, Holder, Obstacle, Prospect, Survey
from dashboard.domain.figures import Figures
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.lines import Order
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.units import say_all
from dashboard.domain.workloads import Claim, WorkloadGroup, WorkloadState
from dashboard.kube.kinds import NAMESPACE
from dashboard.schedulers.kueue import causes, faults
from dashboard.schedulers.kueue.fitting import Need, Offer, first_fit
from dashboard.schedulers.kueue.preemption import weight_of
from dashboard.schedulers.kueue.prospects import prospect
from dashboard.schedulers.kueue.shortage import Budget, Pool
from dashboard.schedulers.kueue.standing import Hint, Hold
from dashboard.schedulers.protocol import Inventory

_PRECEDENCE = {label: place for place, label in enumerate(causes.TITLES)}


class KueueExaminer:
    def __init__(self, inventory: Inventory, figures: Mapping[QueueKey, Figures]) -> None:
        self._inventory, self._figures = inventory, figures
        self._hierarchy = Hierarchy(
            {key: each.parent_key for key, each in inventory.queues.items() if not key.namespace}
        )
        self._groups: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
        for group in inventory.workloads:
            self._groups[group.cluster_queue].append(group)
        self._pools: dict[QueueKey, Pool] = {}
        self._lines: dict[str, _Line] = {}

    def order(self, cluster_queue: str) -> Order:
        return line.order if (line := self._line(cluster_queue)) else Order()

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        if group.state == WorkloadState.ADMITTED or group.standing.hold == Hold.NOT_WAITING:
            return []
        if group.state == WorkloadState.RESERVED:
            return list(faults.of_workload(group.standing))
        line = self._line(group.cluster_queue)
        found = line.obstacles(group, key) if line else _own_faults(group, self._inventory)
        return sorted(
            found or [causes.UNPLACED(what="its queues have changed since it was read")],
            key=lambda each: _PRECEDENCE.get(each.cause.label, 0 if each.cause.blocks else inf),
        )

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
        return line.budget.survey(line.needs(group.claim))._replace(notes=notes)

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
        return line.offer.asked_of(claim, contest) if line else ZERO

    def prospect(
        self, group: WorkloadGroup, priority: int, holders: Sequence[Holder]
    ) -> Prospect | None:
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or line.is_behind(group, group.first):
            return None
        return prospect(group.claim, priority, line.offer, line.budget, holders, self._inventory)

    def _line(self, name: str) -> "_Line | None":
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        if name not in self._lines and key in self._inventory.queues:
            root = self._hierarchy.path(key)[-1]
            if root not in self._pools:
                self._pools[root] = Pool(root, self._hierarchy, self._figures)
            queue = self._inventory.queues[key]
            self._lines[name] = _Line(queue, self._groups[name], self._pools[root], self._inventory)
        return self._lines.get(name)


def _own_faults(group: WorkloadGroup, inventory: Inventory) -> list[Obstacle]:
    return [*faults.of_workload(group.standing), *faults.of_route(group, inventory)]


class _Line:
    """Of one cluster queue."""

    def __init__(
        self, queue: QueueRecord, groups: Sequence[WorkloadGroup], pool: Pool, inventory: Inventory
    ) -> None:
        self._queue, self._groups, self._inventory = queue, groups, inventory
        self.offer = Offer(queue, inventory)
        self.budget = Budget(queue, pool) if pool.is_known else None
        self._faults = list(
            faults.of_queue(queue, inventory, queue.key in pool.hierarchy.under_cycle)
        )
        # Kueue's configuration can exempt resources. One workload that shows it speaks for all.
        self._uncounted = {name for group in groups for name in group.standing.uncounted}
        # Kueue tries one workload of a shape, and leaves the rest without a message.
        self._unplaceable = [each.claim for each in groups if each.standing.hint == Hint.TOPOLOGY]

    def needs(self, claim: Claim) -> list[Need]:
        return self.offer.needs(claim, smallest=True)

    @cached_property
    def order(self) -> Order:
        is_strict = self._queue.policies.get("queueingStrategy") == "StrictFIFO"
        turns = self._turns()
        rule = ("strict" if is_strict else "best-effort") + "-by-usage" * bool(turns)
        if is_strict:
            return Order(rule, turns=turns, head=self._head.first if self._head else "")
        preempting = (each.first for each in self._groups if each.standing.hint == Hint.PREEMPTING)
        return Order(rule, turns=turns, front=min(preempting, default=""))

    def is_behind(self, group: WorkloadGroup, key: str) -> bool:
        if not (self.order.head and self._head):
            return False
        head = self.order.rank(self._head.namespace, self._head.local_queue, self._head.first)
        return self.order.rank(group.namespace, group.local_queue, key) > head

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        found = self._at_the_head(group)
        if self._takes_turn(group) and self.is_behind(group, key):
            found.append(
                causes.BEHIND_BLOCKED_HEAD() if self._is_head_blocked else causes.BEHIND_HEAD()
            )
        return found or [self._despite_room(group)]

    def _at_the_head(self, group: WorkloadGroup) -> list[Obstacle]:
        return [*_own_faults(group, self._inventory), *self._faults, *self._of_requests(group)]

    def _of_requests(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        if uncovered := self.offer.uncovered(group.claim) - self._uncounted:
            yield causes.NOT_COVERED(names=say_all(sorted(uncovered)))
        needs = self.needs(group.claim)
        if unsuited := [need for need in needs if not need.suiting]:
            yield _unsuited(unsuited)
            needs = [need for need in needs if need.suiting]
        if self.budget is None:
            if not self._faults:
                yield causes.UNREAD(what="what its cohort has cannot be read")
            return
        if shortage := self.budget.obstacle(needs):
            yield shortage
        hint = group.standing.hint
        if hint == Hint.PREEMPTING and (shortage or self._has_topology(needs)):
            yield causes.PREEMPTING()
        elif hint == Hint.TOPOLOGY or (not shortage and group.claim in self._unplaceable):
            yield causes.NO_DOMAIN()

    def _has_topology(self, needs: Sequence[Need]) -> bool:
        taken = first_fit(needs, self.budget.available) if self.budget else None
        return any(self.offer.topology(flavor or "") for flavor, _ in taken or ())

    def _despite_room(self, group: WorkloadGroup) -> Obstacle:
        inventory, admission = self._inventory, self._queue.admission
        namespaces = inventory.support.get(NAMESPACE.name, {})
        if group.standing.hint == Hint.UNREADY_PODS:
            return causes.UNREADY_PODS()
        if not inventory.flavors.keys() >= set(self.offer.flavors):
            return causes.UNREAD(what="there is quota, but the queue's flavors cannot be read")
        if admission is None or (admission.namespaces and group.namespace not in namespaces):
            return causes.UNREAD(what="there is quota, but its namespace cannot be read")
        if not group.standing.hint and self._has_topology(self.needs(group.claim)):
            return causes.UNREAD(what="there is quota, but only Kueue knows if nodes are free")
        return causes.NOT_RETRIED(is_sure=False)

    def _takes_turn(self, group: WorkloadGroup) -> bool:
        """Even a strict line passes over a namespace that it does not select."""
        return bool(group.first) and not any(
            each.cause.leaves_line or each.cause.label == causes.NOT_SELECTED.label
            for each in _own_faults(group, self._inventory)
        )

    @cached_property
    def _head(self) -> WorkloadGroup | None:
        rank = Order(turns=self._turns()).rank
        return min(
            filter(self._takes_turn, self._groups),
            key=lambda each: rank(each.namespace, each.local_queue, each.first),
            default=None,
        )

    @cached_property
    def _is_head_blocked(self) -> bool:
        """By a fault of its own."""
        found = self._at_the_head(self._head) if self._head else []
        return any(each.cause.blocks and each not in self._faults for each in found)

    def _turns(self) -> dict[str, int]:
        """Local queues report their use only while admission fair sharing is on."""
        if not (self._queue.admission and self._queue.admission.goes_by_usage):
            return {}
        members = [
            each
            for each in self._inventory.queues.values()
            if each.namespace and each.parent == self._queue.name
        ]
        if all(each.reported.recent_use is None for each in members):
            return {}
        uses = {f"{each.namespace}/{each.name}": _weighted_use(each) for each in members}
        turns = {use: turn for turn, use in enumerate(sorted(set(uses.values())))}
        return {name: turns[use] for name, use in uses.items()}


def _weighted_use(queue: QueueRecord) -> float:
    return (queue.reported.recent_use or 0) / weight if (weight := weight_of(queue)) else inf


def _unsuited(needs: Sequence[Need]) -> Obstacle:
    """A toleration is the cure only if it is one for every pod set that has no flavor."""
    tainted = [
        [(name, each.taint) for name, each in need.flavors.items() if each and not each.mismatch]
        for need in needs
    ]
    if all(tainted):
        flavor, taint = tainted[0][0]
        return causes.TAINTED(resources=say_all(needs[0].amounts), flavor=flavor, taint=taint)
    need = needs[tainted.index([])]
    reasons = " ".join(f"For {name}, {refusal}." for name, refusal in need.flavors.items())
    return causes.MISMATCHED(resources=say_all(need.amounts), reasons=reasons)
