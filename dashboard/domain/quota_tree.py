"""Borrowing and lending of one flavor and resource through a tree of cohorts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from decimal import Decimal

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.quantity import ENDLESS, ZERO
from dashboard.domain.queues import QueueKey, Quota, Slot


class QuotaTree:
    """Each queue keeps back what its lending limit says, and pools the rest with its parent."""

    def __init__(self, hierarchy: Hierarchy, quotas: Mapping[QueueKey, Quota]) -> None:
        self._hierarchy = hierarchy
        self._quotas = quotas
        # Of the whole subtree.
        self.nominal: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        self.allocated: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        # The same, less what the queues below keep back, and less their use of that.
        self.pool: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        self._drawn: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        for key, quota in quotas.items():
            self._add_quota(key, quota.nominal)

    def allocate(self, key: QueueKey, amount: Decimal) -> None:
        """A negative amount gives back."""
        passed_up = amount
        for step in self._hierarchy.path(key):
            self.allocated[step] += amount
            before = self._drawn_from_parent(step)
            self._drawn[step] += passed_up
            passed_up = self._drawn_from_parent(step) - before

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
        amount = ENDLESS if root in lifted else self.pool[root] - self._drawn[root]
        for step in rest:
            amount = amount + self.unlent(step) if step in lifted else self._room(step, amount)
        return amount

    def excess(self, key: QueueKey) -> Decimal:
        """Its use less its quota, both without what those below keep back."""
        return self._drawn[key] - self.pool[key]

    def unlent(self, key: QueueKey) -> Decimal:
        """The idle quota that its lending limit keeps back."""
        return max(ZERO, self._kept(key) - self._drawn[key])

    def maximum(self, key: QueueKey) -> Decimal:
        """What the subtree could take if nothing ran anywhere."""
        root, *rest = reversed(self._hierarchy.path(key))
        amount = self.pool[root]
        for step in rest:
            amount += self._kept(step)
            if (ceiling := self._ceiling(step)) is not None:
                amount = min(amount, ceiling)
        return amount + self.nominal[key] - self.pool[key]

    def _room(self, key: QueueKey, of_parent: Decimal) -> Decimal:
        amount = of_parent + self.unlent(key)
        ceiling = self._ceiling(key)
        return amount if ceiling is None else min(amount, ceiling - self._drawn[key])

    def _spare_below(self, top: QueueKey, room: Decimal) -> Decimal:
        """Kept-back quota that its keepers can still use. An overdrawn pool counts against each."""
        spare = ZERO
        reached = [(top, room)]
        for key, room in reached:
            if self.nominal[key] == self.pool[key]:
                continue
            for child in self._hierarchy.children[key]:
                own = self._room(child, min(room, ZERO))
                spare += max(ZERO, own)
                reached.append((child, own))
        return spare

    def _add_quota(self, key: QueueKey, amount: Decimal) -> None:
        passed_up = amount
        for step in self._hierarchy.path(key):
            self.nominal[step] += amount
            before = self._pooled_with_parent(step)
            self.pool[step] += passed_up
            passed_up = self._pooled_with_parent(step) - before

    def _pooled_with_parent(self, key: QueueKey) -> Decimal:
        return self.pool[key] - self._kept(key)

    def _drawn_from_parent(self, key: QueueKey) -> Decimal:
        return max(ZERO, self._drawn[key] - self._kept(key))

    def _kept(self, key: QueueKey) -> Decimal:
        quota = self._quotas.get(key)
        if quota is None or quota.lending_limit is None:
            return ZERO
        return max(ZERO, self.pool[key] - quota.lending_limit)

    def _ceiling(self, key: QueueKey) -> Decimal | None:
        quota = self._quotas.get(key)
        if quota is None or quota.borrowing_limit is None:
            return None
        return self.pool[key] + quota.borrowing_limit


def quota_trees(
    hierarchy: Hierarchy,
    quotas: Iterable[tuple[QueueKey, Quota]],
    holdings: Iterable[tuple[QueueKey, Slot, Decimal]] = (),
) -> defaultdict[Slot, QuotaTree]:
    """One tree for each flavor and resource. `holdings` are those of cluster queues."""
    by_slot: defaultdict[Slot, dict[QueueKey, Quota]] = defaultdict(dict)
    for key, quota in quotas:
        by_slot[quota.flavor, quota.resource][key] = quota
    trees: defaultdict[Slot, QuotaTree] = defaultdict(lambda: QuotaTree(hierarchy, {}))
    trees.update({slot: QuotaTree(hierarchy, lines) for slot, lines in by_slot.items()})
    for key, slot, amount in holdings:
        if amount:
            trees[slot].allocate(key, amount)
    return trees
