"""Computes borrowing and lending of one flavor and resource through a tree of cohorts.

The definitions and names are those of Kueue's `resource_node.go`."""

from collections import defaultdict
from collections.abc import Container, Mapping
from decimal import Decimal
from functools import cached_property

from msgspec.structs import replace

from dashboard.domain.quantity import ENDLESS, ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, Quota


class ResourceNode:
    """Holds the quota, limits and usage of one cluster queue or cohort.

    `local_quota` is the part of its quota that its lending limit keeps from its parent. So a
    cohort's `subtree_quota` and `usage` leave out what its members keep and use locally.
    `max_usage` is what its borrowing limit allows, and `potential_available` is what it could
    get if nothing ran anywhere."""

    def __init__(
        self, key: QueueKey, parent: "ResourceNode | None", total: Decimal, quota: Quota | None
    ) -> None:
        self.key, self.parent = key, parent
        self.subtree_quota, self.usage = total, ZERO
        self.local_quota = _local_quota(total, quota)
        limit = quota.borrowing_limit if quota and parent else None
        self.max_usage = ENDLESS if limit is None else total + limit
        self.potential_available: Decimal = (
            min(parent.potential_available + self.local_quota, self.max_usage) if parent else total
        )

    def add_usage(self, amount: Decimal) -> None:
        """Add usage, and charge the cohorts for what exceeds local quota. It may be negative."""
        node: ResourceNode | None = self
        while node and amount:
            before = node.usage
            node.usage = after = before + amount
            if local_quota := node.local_quota:
                amount = max(after, local_quota) - max(before, local_quota)
            node = node.parent

    def available(self, unlimited: Container[QueueKey] = ()) -> Decimal:
        """Return what this node could take now. That is negative if quota was cut below its usage.

        The queues in `unlimited` count as if they could borrow any amount, even the root."""
        node, local, most = self, ZERO, ENDLESS
        while node.parent:
            if node.max_usage is not ENDLESS and node.key not in unlimited:
                most = min(most, local + node.max_usage - node.usage)
            if node.local_quota > node.usage:
                local += node.local_quota - node.usage
            node = node.parent
        if node.key in unlimited:
            return most
        from_root = local + node.subtree_quota - node.usage
        return from_root if most is ENDLESS else min(most, from_root)

    @property
    def local_available(self) -> Decimal:
        """Return the unused quota that its lending limit keeps from its parent."""
        return self.local_quota - self.usage if self.local_quota > self.usage else ZERO


class QuotaTree:
    """Holds the `ResourceNode`s of one flavor and resource, and makes each on first use."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        quotas: Mapping[QueueKey, Quota],
        usage: Mapping[QueueKey, Decimal],
    ) -> None:
        """`usage` is that of the cluster queues at the start. The nodes track later changes."""
        self._hierarchy, self._quotas, self._initial_usage = hierarchy, quotas, usage
        self.nominal: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)  # Of whole subtrees.
        self._subtree_quota: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        self._nodes: dict[QueueKey, ResourceNode] = {}
        self._add_quotas()
        self._add_initial_usage()

    def node(self, key: QueueKey) -> ResourceNode:
        if key not in self._nodes:
            parent = None
            for path_key in reversed(self._hierarchy.path(key)):
                if path_key not in self._nodes:
                    total, quota = self._subtree_quota[path_key], self._quotas.get(path_key)
                    node = self._nodes[path_key] = ResourceNode(path_key, parent, total, quota)
                    node.usage = self._initial_usage.get(path_key, ZERO)
                parent = self._nodes[path_key]
        return self._nodes[key]

    def local_quota(self, key: QueueKey) -> Decimal:
        return _local_quota(self._subtree_quota[key], self._quotas.get(key))

    def available(self, top: QueueKey) -> Decimal:
        """Return what a whole subtree could still take, with its members' unused local quota."""
        shared, local = self.node(top).available(), ZERO
        reached = [(top, shared)]
        for key, available in reached:
            if self.nominal[key] == self._subtree_quota[key]:
                continue
            for child in map(self.node, self._hierarchy.children[key]):
                # If the cohort is over its quota, that counts against each of its members.
                usable = min(available, ZERO) + child.local_available
                usable = min(usable, child.max_usage - child.usage)
                local += max(ZERO, usable)
                reached.append((child.key, usable))
        return max(ZERO, shared) + local if local else shared

    def maximum(self, top: QueueKey) -> Decimal:
        """Return what a whole subtree could take if nothing ran anywhere."""
        return self.node(top).potential_available + self.nominal[top] - self._subtree_quota[top]

    @cached_property
    def without_lending_limits(self) -> "QuotaTree":
        """Return the tree, with its initial usage, as it would be if every queue lent all."""
        unlimited = {
            key: replace(quota, lending_limit=None)
            for key, quota in self._quotas.items()
            if quota.lending_limit is not None
        }
        if not unlimited:
            return self
        return QuotaTree(self._hierarchy, {**self._quotas, **unlimited}, self._initial_usage)

    def _add_quotas(self) -> None:
        """Compute each subtree's quota. Summing by cohort first saves walks up the tree."""
        nominal: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        shared: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        for key, quota in self._quotas.items():
            amount = quota.nominal
            if key.level == Level.CLUSTER_QUEUE and (cohort := self._hierarchy.parent.get(key)):
                self.nominal[key] = self._subtree_quota[key] = amount
                nominal[cohort] += amount
                shared[cohort] += amount - _local_quota(amount, quota)
            else:
                nominal[key] += amount
                shared[key] += amount
        for key, passed_up in shared.items():
            for path_key in self._hierarchy.path(key):
                self.nominal[path_key] += nominal[key]
                lent_before = self._subtree_quota[path_key] - self.local_quota(path_key)
                self._subtree_quota[path_key] += passed_up
                passed_up = self._subtree_quota[path_key] - self.local_quota(path_key) - lent_before

    def _add_initial_usage(self) -> None:
        by_cohort: defaultdict[QueueKey, Decimal] = defaultdict(Decimal)
        for key, amount in self._initial_usage.items():
            if cohort := self._hierarchy.parent.get(key):
                local_quota = self.local_quota(key)
                by_cohort[cohort] += max(ZERO, amount - local_quota) if local_quota else amount
        for cohort, amount in by_cohort.items():
            self.node(cohort).add_usage(amount)


QuotaTrees = Mapping[FlavorResource, QuotaTree]


def _local_quota(subtree_quota: Decimal, quota: Quota | None) -> Decimal:
    if quota is None or quota.lending_limit is None:
        return ZERO
    return max(ZERO, subtree_quota - quota.lending_limit)


def quota_trees(
    hierarchy: Hierarchy,
    quotas: Mapping[FlavorResource, Mapping[QueueKey, Quota]],
    usage: Mapping[FlavorResource, Mapping[QueueKey, Decimal]],
) -> QuotaTrees:
    """Return a tree for each flavor and resource. One that nobody lists gets an empty tree."""
    trees = {
        listed: QuotaTree(hierarchy, quotas.get(listed, {}), usage.get(listed, {}))
        for listed in dict.fromkeys((*quotas, *usage))
    }
    return defaultdict(lambda: QuotaTree(hierarchy, {}, {}), trees)
