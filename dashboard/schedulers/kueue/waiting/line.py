"""The line of one cluster queue: its order, and what stops each kind of workload in it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from dashboard.domain.explanations import Obstacle
from dashboard.domain.pending_queues import QueueOrder, RequestRange
from dashboard.domain.quantity import say_all
from dashboard.domain.queues import FlavorResource, QueueRecord
from dashboard.domain.workloads import WAITING_STATES, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.parsing.conditions import MessageHint
from dashboard.schedulers.kueue.quota.cohort_pool import Pool
from dashboard.schedulers.kueue.quota.flavor_fit import Need, Offer, first_fit
from dashboard.schedulers.kueue.waiting import causes, faults
from dashboard.schedulers.kueue.waiting.intake import QueueRules
from dashboard.schedulers.kueue.waiting.shortage import Budget


def own_faults(group: WorkloadGroup, cluster_state: ClusterState) -> list[Obstacle]:
    return [*faults.of_workload(group.scheduling_status), *faults.of_route(group, cluster_state)]


class Line(QueueRules):
    def __init__(
        self,
        queue: QueueRecord,
        groups: Sequence[WorkloadGroup],
        pool: Pool,
        cluster_state: ClusterState,
        offer: Offer,
    ) -> None:
        super().__init__(queue, groups, cluster_state, offer)
        self.budget = Budget(queue, pool) if pool.is_known else None
        self._faults = list(
            faults.of_queue(queue, cluster_state, queue.key in pool.hierarchy.under_cycle)
        )
        self._awaits_pods = any(
            each.scheduling_status.hint == MessageHint.UNREADY_PODS for each in groups
        )

    def needs(self, group: WorkloadGroup) -> list[Need]:
        return self.offer.least_needs(self.resources_of(group))

    def asks(self) -> tuple[RequestRange, ...]:
        waiting = (each for each in self._groups if each.state in WAITING_STATES)
        return tuple(sorted({ask for each in waiting for ask in _asks(self.needs(each))}))

    @cached_property
    def order(self) -> QueueOrder:
        turns = self.turns()
        rule = ("strict" if self.is_strict else "best-effort") + "-by-usage" * bool(turns)
        if self.is_strict:
            return QueueOrder(rule, turns=turns, head=self._head.first if self._head else "")
        preempting = (
            each.first
            for each in self._groups
            if each.scheduling_status.hint == MessageHint.PREEMPTING
        )
        return QueueOrder(rule, turns=turns, front=min(preempting, default=""))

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
        return [*self._before_quota(group), *self._faults, *self._of_requests(group)]

    def _before_quota(self, group: WorkloadGroup) -> list[Obstacle]:
        unselected = self.of_namespace(group.namespace)
        return [*own_faults(group, self._cluster_state), *filter(None, [unselected])]

    def _of_requests(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        if uncovered := self.uncovered(self.resources_of(group)):
            yield causes.NOT_COVERED(names=say_all(sorted(uncovered)))
        needs = self.needs(group)
        if unsuited := [need for need in needs if not need.suiting]:
            yield _unsuited(unsuited)
            needs = [need for need in needs if need.suiting]
        if self.budget is None:
            if not self._faults:
                yield causes.UNREAD(what="what its cohort has cannot be read")
            return
        shortage = self.budget.obstacles(needs)
        yield from shortage
        hint = group.scheduling_status.hint
        if hint == MessageHint.PREEMPTING and (shortage or self._has_topology(needs)):
            yield causes.PREEMPTING()
        elif hint == MessageHint.TOPOLOGY or (not shortage and group.resources in self.unplaceable):
            yield causes.NO_DOMAIN()

    def _has_topology(self, needs: Sequence[Need]) -> bool:
        taken = first_fit(needs, self.budget.available) if self.budget else None
        return any(self.offer.topology(flavor or "") for flavor, _ in taken or ())

    def _despite_room(self, group: WorkloadGroup) -> Obstacle:
        if self._awaits_pods:
            return causes.UNREADY_PODS()
        if not self._cluster_state.flavors.keys() >= set(self.offer.flavors):
            return causes.UNREAD(what="there is quota, but the queue's flavors cannot be read")
        if not group.scheduling_status.hint and self._has_topology(self.needs(group)):
            return causes.UNREAD(what="there is quota, but only Kueue knows if nodes are free")
        return causes.NOT_RETRIED(is_sure=False)

    def _takes_turn(self, group: WorkloadGroup) -> bool:
        """Even a strict line passes over a namespace that it does not select."""
        return bool(group.first) and not any(
            each.cause.leaves_line or each.cause.label == causes.NOT_SELECTED.label
            for each in self._before_quota(group)
        )

    @cached_property
    def _head(self) -> WorkloadGroup | None:
        rank = QueueOrder(turns=self.turns()).rank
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


def _asks(needs: Sequence[Need]) -> Iterable[RequestRange]:
    asks: dict[FlavorResource, RequestRange] = {}
    for way in (need.on(flavor) for need in needs for flavor in need.suiting):
        for flavor_resource, amount in way.items():
            if amount and (ask := asks.get(flavor_resource)):
                asks[flavor_resource] = RequestRange(
                    flavor_resource, min(ask.least, amount), ask.most + amount
                )
            elif amount:
                asks[flavor_resource] = RequestRange(flavor_resource, amount, amount)
    return asks.values()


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
