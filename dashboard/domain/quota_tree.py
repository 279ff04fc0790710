"""Borrowing and lending of one flavor and resource through a tree of cohorts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from decimal import Decimal

from dashboard.domain.quantity import ENDLESS, ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, Quota


class ResourceNode:
    """One queue's place in a tree, without what the queues below keep back and use of that."""

    __slots__ = ("ceiling", "drawn", "kept", "maximum", "parent", "pool")

    def __init__(self, parent: "ResourceNode | None", pool: Decimal, quota: Quota | None) -> None:
        self.parent, self.pool, self.drawn = parent, pool, ZERO
        self.kept = _kept(pool, quota)
        limit = quota.borrowing_limit if quota and parent else None
        self.ceiling = ENDLESS if limit is None else pool + limit
        self.maximum: Decimal = min(parent.maximum + self.kept, self.ceiling) if parent else pool

    def draw(self, amount: Decimal) -> None:
        """A negative amount gives back."""
        step: ResourceNode | None = self
        while step and amount:
            before = step.drawn
            step.drawn = after = before + amount
            if kept := step.kept:
                amount = max(after, kept) - max(before, kept)
            step = step.parent

    def room(self) -> Decimal:
        return self.room_given(self.parent.room()) if self.parent else self.pool - self.drawn

    def room_given(self, of_parent: Decimal) -> Decimal:
        if self.kept > self.drawn:
            of_parent += self.kept - self.drawn
        return of_parent if self.ceiling is ENDLESS else min(of_parent, self.ceiling - self.drawn)

    @property
    def unlent(self) -> Decimal:
        """The idle quota that its lending limit keeps back."""
        return self.kept - self.drawn if self.kept > self.drawn else ZERO


class QuotaTree:
    """Each queue keeps back what its lending limit says, and pools the rest with its parent."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        quotas: Mapping[QueueKey, Quota],
        held: Mapping[QueueKey, Decimal],
    ) -> None:
        """Only cluster queues hold anything."""
        self._hierarchy = hierarchy
        self._quotas = quotas
        # Of the whole subtree.
        self.nominal: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        self.allocated: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        # Nominal, less what the queues below keep back.
        self.pool: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        self._accounts: dict[QueueKey, ResourceNode] = {}
        self._add_quotas()
        self._add_holdings(held)

    def account(self, key: QueueKey) -> ResourceNode:
        if key not in self._accounts:
            above = None
            for step in reversed(self._hierarchy.path(key)):
                if step not in self._accounts:
                    self._accounts[step] = ResourceNode(
                        above, self.pool[step], self._quotas.get(step)
                    )
                    if step.level == Level.CLUSTER_QUEUE:
                        self._accounts[step].drawn = self.allocated[step]
                above = self._accounts[step]
        return self._accounts[key]

    def kept(self, key: QueueKey) -> Decimal:
        """What its lending limit keeps back, idle or not."""
        return _kept(self.pool[key], self._quotas.get(key))

    def allocate(self, key: QueueKey, amount: Decimal) -> None:
        """A negative amount gives back."""
        self.account(key).draw(amount)
        for step in self._hierarchy.path(key):
            self.allocated[step] += amount

    def borrowed(self, key: QueueKey) -> Decimal:
        """What the subtree holds above its nominal. A root has nobody to borrow from."""
        if key not in self._hierarchy.parent:
            return ZERO
        return max(ZERO, self.allocated[key] - self.nominal[key])

    def available(self, key: QueueKey) -> Decimal:
        """What the subtree could still take. Negative after quota was cut below its use."""
        amount = self.room(key)
        spare = self._spare_below(key, amount)
        return max(ZERO, amount) + spare if spare else amount

    def room(self, key: QueueKey, lifted: Container[QueueKey] = ()) -> Decimal:
        """For a cluster queue, if those in `lifted` could borrow without limit: a root too."""
        root, *rest = reversed(self._hierarchy.path(key))
        amount = ENDLESS if root in lifted else self.account(root).room()
        for step in rest:
            account = self.account(step)
            amount = amount + account.unlent if step in lifted else account.room_given(amount)
        return amount

    def maximum(self, key: QueueKey) -> Decimal:
        """What the subtree could take if nothing ran anywhere."""
        return self.account(key).maximum + self.nominal[key] - self.pool[key]

    def _spare_below(self, top: QueueKey, room: Decimal) -> Decimal:
        """Kept-back quota that its keepers can still use. An overdrawn pool counts against each."""
        spare = ZERO
        reached = [(top, room)]
        for key, room in reached:
            if self.nominal[key] == self.pool[key]:
                continue
            for child in self._hierarchy.children[key]:
                own = self.account(child).room_given(min(room, ZERO))
                spare += max(ZERO, own)
                reached.append((child, own))
        return spare

    def _add_quotas(self) -> None:
        """The cluster queues of a cohort are added up first, so that few walk the tree."""
        nominal: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        pooled: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        for key, quota in self._quotas.items():
            amount = quota.nominal
            if key.level == Level.CLUSTER_QUEUE and (cohort := self._hierarchy.parent.get(key)):
                self.nominal[key] = self.pool[key] = amount
                nominal[cohort] += amount
                pooled[cohort] += amount - _kept(amount, quota)
            else:
                nominal[key] += amount
                pooled[key] += amount
        for key, passed_up in pooled.items():
            for step in self._hierarchy.path(key):
                self.nominal[step] += nominal[key]
                before = self.pool[step] - self.kept(step)
                self.pool[step] += passed_up
                passed_up = self.pool[step] - self.kept(step) - before

    def _add_holdings(self, held: Mapping[QueueKey, Decimal]) -> None:
        allocated: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        drawn: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        self.allocated.update(held)
        for key, amount in held.items():
            if cohort := self._hierarchy.parent.get(key):
                allocated[cohort] += amount
                drawn[cohort] += max(ZERO, amount - kept) if (kept := self.kept(key)) else amount
        for cohort, amount in drawn.items():
            self.account(cohort).draw(amount)
            for step in self._hierarchy.path(cohort):
                self.allocated[step] += allocated[cohort]


def _kept(pool: Decimal, quota: Quota | None) -> Decimal:
    if quota is None or quota.lending_limit is None:
        return ZERO
    return max(ZERO, pool - quota.lending_limit)


def quota_trees(
    hierarchy: Hierarchy,
    quotas: Iterable[tuple[QueueKey, Quota]],
    holdings: Iterable[tuple[QueueKey, FlavorResource, Decimal]] = (),
) -> defaultdict[FlavorResource, QuotaTree]:
    """One tree for each flavor and resource. `holdings` are those of cluster queues."""
    by_flavor_resource: defaultdict[FlavorResource, dict[QueueKey, Quota]] = defaultdict(dict)
    for key, quota in quotas:
        by_flavor_resource[quota.flavor, quota.resource][key] = quota
    held: defaultdict[FlavorResource, dict[QueueKey, Decimal]] = defaultdict(dict)
    for key, flavor_resource, amount in holdings:
        held[flavor_resource][key] = held[flavor_resource].get(key, ZERO) + amount
    return trees_by_flavor_resource(hierarchy, by_flavor_resource, held)


def trees_by_flavor_resource(
    hierarchy: Hierarchy,
    quotas: Mapping[FlavorResource, Mapping[QueueKey, Quota]],
    held: Mapping[FlavorResource, Mapping[QueueKey, Decimal]],
) -> defaultdict[FlavorResource, QuotaTree]:
    trees: defaultdict[FlavorResource, QuotaTree] = defaultdict(
        lambda: QuotaTree(hierarchy, {}, {})
    )
    for flavor_resource in dict.fromkeys((*quotas, *held)):
        trees[flavor_resource] = QuotaTree(
            hierarchy, quotas.get(flavor_resource, {}), held.get(flavor_resource, {})
        )
    return trees
