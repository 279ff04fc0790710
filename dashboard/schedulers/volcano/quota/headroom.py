"""Maximum, available and lent, from the stored figures of all queues and the nodes' total."""

from collections.abc import Container, Iterable, Mapping
from decimal import Decimal
from functools import cache

from dashboard.domain.quantity import ENDLESS, ZERO
from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.records import Setup
from dashboard.domain.stats import Headroom, QueueStats, QuotaRow, ResourceUsage, add_usage
from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.kinds import ROOT

Amounts = dict[QueueKey, Decimal]

_ROOT = QueueKey(Level.COHORT, ROOT)


def totals(stats: Mapping[QueueKey, QueueStats], setup: Setup) -> list[QuotaRow]:
    added = add_usage(stats[top] for top in _tops(hierarchy_of(stats)))
    offered = setup.capacity or {}
    return [QuotaRow.of(each, Headroom(maximum=offered.get(each.resource))) for each in added]


def quota_rows(
    stats: Mapping[QueueKey, QueueStats], wanted: Iterable[QueueKey], setup: Setup
) -> dict[QueueKey, list[QuotaRow]]:
    hierarchy = hierarchy_of(stats)
    usages = {key: {each.resource: each for each in stats[key].usage} for key in stats}
    paused = {key for key, each in stats.items() if any(row.is_saved for row in each.usage)}

    @cache
    def shares(resource: str) -> _Shares | None:
        absent = ResourceUsage(None, resource, ZERO)
        usage = {key: rows.get(resource, absent) for key, rows in usages.items()}
        total = (setup.capacity or {}).get(resource)
        # Devices from DRA, for one, are in no node's allocatable.
        is_elsewhere = "deviceclass/" in resource or any(each.allocated for each in usage.values())
        if total is None and (setup.capacity is None or is_elsewhere):
            return None
        return _Shares(hierarchy, usage, total or ZERO, setup.policy, paused)

    def row(key: QueueKey, usage: ResourceUsage) -> QuotaRow:
        known = shares(usage.resource)
        return QuotaRow.of(usage, known.headroom(key) if known else Headroom())

    return {key: [row(key, usage) for usage in stats[key].usage] for key in wanted}


def hierarchy_of(stats: Mapping[QueueKey, QueueStats]) -> Hierarchy:
    parents = {key: key.above(each.parent) for key, each in stats.items()}
    if _ROOT in parents:  # The scheduler takes an empty parent for the root.
        parents = {key: None if key == _ROOT else above or _ROOT for key, above in parents.items()}
    return Hierarchy(parents)


def _tops(hierarchy: Hierarchy) -> list[QueueKey]:
    """The queues whose allocations add up to all.

    The root's still includes a queue that is cut off: the scheduler cannot update it meanwhile."""
    if _ROOT in hierarchy:
        return [_ROOT]
    return [] if hierarchy.under_cycle else hierarchy.roots


class _Shares:
    """Of one resource."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        usage: Mapping[QueueKey, ResourceUsage],
        total: Decimal,
        policy: str | None,
        paused: Container[QueueKey],
    ) -> None:
        self._paused = paused
        self._hierarchy = hierarchy
        self._usage = usage
        self._total = total
        self._is_tree = policy == Policy.CAPACITY_TREE and _ROOT in hierarchy
        self._caps = self._real_caps(policy)
        self._room = self._rooms() if policy in CAPACITY else {}

    def headroom(self, key: QueueKey) -> Headroom:
        usage, available = self._usage[key], self._room.get(key)
        if available is None or usage.nominal is None or usage.allocated is None:
            return Headroom(available, self._caps.get(key))
        return Headroom(
            available, self._caps[key], max(ZERO, usage.nominal - usage.allocated - available)
        )

    def _real_caps(self, policy: str | None) -> Amounts:
        if policy == Policy.NEITHER:
            return dict.fromkeys(self._usage, self._total)
        if self._is_tree:
            return self._tree_caps()
        flat = self._flat_caps()
        if policy or _ROOT not in self._hierarchy:
            return flat
        # With the plugin unknown, a cap is known where either would give it.
        return {key: cap for key, cap in self._tree_caps().items() if cap == flat[key]}

    def _flat_caps(self) -> Amounts:
        """Each queue stands alone, and a parent's capability limits nothing."""
        spare = self._unguaranteed(self._total, self._usage)
        caps: Amounts = {}
        for key in reversed(self._hierarchy.top_down):
            children = self._hierarchy.children[key]
            cap = sum(map(caps.__getitem__, children), ZERO) if children else self._cap(key, spare)
            caps[key] = min(cap, self._total)
        return caps

    def _tree_caps(self) -> Amounts:
        # Up to v1.14.1 the root has the nodes' total, and says so in its deserved. Later it is
        # unlimited, so that guarantees at the top take nothing from their siblings.
        is_bounded = self._usage[_ROOT].own_nominal is not None
        caps = {_ROOT: min(self._cap(_ROOT, ENDLESS), self._total if is_bounded else ENDLESS)}
        for key in self._hierarchy.below([_ROOT]):
            children = self._hierarchy.children[key]
            spare = self._unguaranteed(caps[key], children)
            caps |= {child: min(self._cap(child, spare), caps[key]) for child in children}
        return {key: min(cap, self._total) for key, cap in caps.items()}

    def _cap(self, key: QueueKey, spare: Decimal) -> Decimal:
        usage = self._usage[key]
        own = usage.guarantee or ZERO
        # A paused queue's guarantee takes nothing from others. Its own cap is that after a resume.
        cap = max(spare, own) if key in self._paused else spare + own
        return cap if usage.capability is None else min(cap, usage.capability)

    def _unguaranteed(self, amount: Decimal, among: Iterable[QueueKey]) -> Decimal:
        in_force = (self._usage[key].guarantee or ZERO for key in among if key not in self._paused)
        return max(ZERO, amount - sum(in_force))

    def _rooms(self) -> Amounts:
        """What is left under a queue's cap, under each cap above it, and on the nodes."""
        hierarchy = self._hierarchy
        tops = [self._usage[key].allocated for key in _tops(hierarchy)]
        if all(amount is None for amount in tops):
            return {}
        free = self._total - sum(filter(None, tops))
        rooms: Amounts = {}
        for key in hierarchy.top_down:
            allocated = self._usage[key].allocated
            if key in self._caps and allocated is not None:
                above = rooms.get(hierarchy.parent.get(key, key), free) if self._is_tree else free
                cap = ZERO if self._usage[key].is_saved else self._caps[key]
                rooms[key] = max(ZERO, min(cap - allocated, above))
        return rooms
