"""One tree of cohorts as Kueue's scheduler sees it: who holds what, and each queue's share."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import (
    AdmissionPolicy,
    FlavorResource,
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
)
from dashboard.domain.quota_tree import QuotaTree, ResourceNode
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import eligibility
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.policies import (
    borrow_policy,
    reclaim_policy,
    weight_of,
    within_policy,
)

_NO_WEIGHT = 1e-60  # A borrower of weight 0 has a greater share than any other.
by_turn = attrgetter("turn")


class Tenant:
    """A workload that holds quota. Times are in seconds."""

    __slots__ = ("held", "is_stopping", "member", "priority", "queued_at", "turn", "uid")

    def __init__(
        self,
        uid: str,
        member: "Member",
        priority: int,
        queued_at: float,
        reserved_at: float,
        held: Amounts,
        is_stopping: bool = False,
    ) -> None:
        self.uid, self.member, self.priority, self.queued_at = uid, member, priority, queued_at
        self.held, self.is_stopping = held, is_stopping
        self.turn = (not is_stopping, priority, -reserved_at, uid)  # The least is evicted first.


class Bid(NamedTuple):
    """Who asks for quota."""

    member: "Member"
    priority: int
    queued_at: float


class _Accounts(dict[FlavorResource, ResourceNode]):
    def __init__(self, key: QueueKey, trees: Mapping[FlavorResource, QuotaTree]) -> None:
        self._key, self._trees = key, trees

    def __missing__(self, flavor_resource: FlavorResource) -> ResourceNode:
        return self.setdefault(flavor_resource, self._trees[flavor_resource].account(self._key))


class Member:
    """A cluster queue or a cohort."""

    def __init__(
        self, queue: QueueRecord, parent: "Member | None", ledger: "Ledger", is_active: bool
    ) -> None:
        self.queue, self.parent, self.ledger = queue, parent, ledger
        self.is_active = is_active  # If not, it still lends, but nothing is preempted in it.
        self.is_cohort = queue.level == Level.COHORT
        self.path: list[Member] = [self, *(parent.path if parent else ())]
        self.height = 0
        self.accounts = _Accounts(queue.key, ledger.trees)
        self.tenants: list[Tenant] = []  # By turn.
        self.admission = queue.admission or AdmissionPolicy()
        self.within, self.reclaims = within_policy(queue), reclaim_policy(queue)
        self.preempts_to_borrow = borrow_policy(queue) != "Never"
        self._share: float | None = None

    @property
    def preempts(self) -> bool:
        return self.within != "Never" or self.reclaims != "Never"

    @property
    def stirs_tree(self) -> bool:
        """Any change to its status has the cohorts above it, bar the root, wake the whole tree."""
        return len(self.path) > 2

    def seat(self, tenant: Tenant) -> None:
        insort(self.tenants, tenant, key=by_turn)

    def unseat(self, tenant: Tenant) -> None:
        del self.tenants[bisect_left(self.tenants, tenant.turn, key=by_turn)]

    def take(self, amounts: Amounts) -> None:
        for flavor_resource, amount in amounts.items():
            self.accounts[flavor_resource].draw(amount)
        for step in self.path:
            step._share = None

    def give_back(self, amounts: Amounts) -> None:
        for flavor_resource, amount in amounts.items():
            self.accounts[flavor_resource].draw(-amount)
        for step in self.path:
            step._share = None

    def has_room(self, amounts: Amounts) -> bool:
        for flavor_resource, amount in amounts.items():
            if amount and amount > self.accounts[flavor_resource].room():
                return False
        return True

    def borrows(self, flavor_resources: Iterable[FlavorResource]) -> bool:
        for flavor_resource in flavor_resources:
            account = self.accounts[flavor_resource]
            if account.drawn > account.pool:
                return True
        return False

    def borrowed_flavor_resources(self) -> list[FlavorResource]:
        return [
            flavor_resource
            for flavor_resource, each in self.accounts.items()
            if each.drawn > each.pool
        ]

    def lender(self, flavor_resource: FlavorResource, amount: Decimal) -> "Member":
        """The lowest on its path that could hold this without borrowing; else the root."""
        for step in self.path:
            account = step.accounts[flavor_resource]
            if account.drawn + amount <= account.pool:
                break
            if account.kept:
                amount -= account.unlent
        return step

    @property
    def share(self) -> float:
        """The largest part that it borrows of what its parent could give, over its weight."""
        if self._share is None:
            most = ZERO
            for _, lendable, accounts in self._stakes:
                borrowed = ZERO
                for each in accounts:
                    if each.drawn > each.pool:
                        borrowed += each.drawn - each.pool
                if borrowed:
                    most = max(most, borrowed / lendable)
            self._share = float(most * 1000) / self._weight if most else 0.0
        return self._share

    def borrowed_parts(self) -> dict[str, Decimal]:
        """By resource, of what its parent could give."""
        return {
            resource: borrowed / lendable
            for resource, lendable, accounts in self._stakes
            if (borrowed := sum(max(ZERO, each.drawn - each.pool) for each in accounts))
        }

    @cached_property
    def _weight(self) -> float:
        return weight_of(self.queue) or _NO_WEIGHT

    @cached_property
    def _stakes(self) -> list[tuple[str, Decimal, list[ResourceNode]]]:
        listed = ((each.flavor, each.resource) for each in self.queue.quotas)
        accounts = defaultdict(list)
        for flavor_resource in list(self.ledger.trees if self.is_cohort else listed):
            accounts[flavor_resource[1]].append(self.accounts[flavor_resource])
        lendable = self.parent._lendable if self.parent else {}
        return [
            (name, lendable[name], each) for name, each in accounts.items() if lendable.get(name)
        ]

    @cached_property
    def _lendable(self) -> dict[str, Decimal]:
        total: defaultdict[str, Decimal] = defaultdict(Decimal)
        for flavor_resource in self.ledger.trees:
            total[flavor_resource[1]] += self.accounts[flavor_resource].maximum
        return total


class Ledger:
    def __init__(
        self,
        root: QueueKey,
        hierarchy: Hierarchy,
        trees: Mapping[FlavorResource, QuotaTree],
        cluster_state: ClusterState,
        most_effort: float = inf,
    ) -> None:
        self.trees = trees
        self.effort = 0  # Steps taken, each of about the same cost.
        self.most_effort = most_effort
        members: dict[QueueKey | None, Member] = {}
        for key in hierarchy.below([root]):
            queue, parent = cluster_state.queues[key], members.get(hierarchy.parent.get(key))
            is_faulty = any(
                eligibility.of_queue(queue, cluster_state, key in hierarchy.under_cycle)
            )
            members[key] = Member(queue, parent, self, not is_faulty)
        for member in reversed(members.values()):
            if member.parent:
                member.parent.height = max(member.parent.height, member.height + 1)
        self.members, self.root = members, members[root]
        self.queues = {each.queue.name: each for each in members.values() if not each.is_cohort}
        self.is_fair = any(each.queue.reported.shares_fairly for each in self.queues.values())
        # These hold until a tenant comes or goes.
        self.hopeless: dict[
            tuple[Member, tuple[FlavorResource, ...]], list[tuple[Bid, Amounts]]
        ] = {}
        self._borrowers: dict[tuple[FlavorResource, ...], list[Member]] = {}

    @property
    def is_spent(self) -> bool:
        """From then on, only free quota is given out."""
        return self.effort > self.most_effort

    def borrowers(self, flavor_resources: tuple[FlavorResource, ...]) -> list[Member]:
        """The cluster queues from which any of these might be taken back."""
        if flavor_resources not in self._borrowers:
            self.effort += len(self.queues) // 4
            self._borrowers[flavor_resources] = [
                each
                for each in self.queues.values()
                if each.tenants and each.is_active and each.borrows(flavor_resources)
            ]
        return self._borrowers[flavor_resources]

    def add(self, tenant: Tenant) -> None:
        tenant.member.seat(tenant)
        tenant.member.take(tenant.held)
        self._forget()

    def remove(self, tenant: Tenant) -> None:
        tenant.member.unseat(tenant)
        tenant.member.give_back(tenant.held)
        self._forget()

    def stop(self, tenant: Tenant) -> None:
        """It keeps its quota until its pods have gone."""
        tenant.member.unseat(tenant)
        tenant.is_stopping, tenant.turn = True, (False, *tenant.turn[1:])
        tenant.member.seat(tenant)
        self._forget()

    def _forget(self) -> None:
        self.hopeless.clear()
        self._borrowers.clear()
