"""Computes each queue's real capability, and from it the maximum, available and lent quota."""

from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache

from dashboard.domain.quantity import ENDLESS, ZERO
from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord, ResourceBounds
from dashboard.domain.records import Setup
from dashboard.domain.stats import Headroom, QueueStats, QuotaRow, ResourceUsage, sum_root_usage
from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.specs import PAUSED_CAPABILITY

AmountByQueue = dict[QueueKey, Decimal]

_ROOT = QueueKey(Level.COHORT, ROOT)


def hierarchy_of(queues: Mapping[QueueKey, QueueStats | QueueRecord]) -> Hierarchy:
    parents = {key: key.above(queue.parent) for key, queue in queues.items()}
    if _ROOT in parents:  # The scheduler takes an empty parent for the root.
        parents = {key: None if key == _ROOT else above or _ROOT for key, above in parents.items()}
    return Hierarchy(parents)


def top_queues(hierarchy: Hierarchy) -> list[QueueKey]:
    """Return the queues whose allocations add up to the whole cluster's.

    The root's still includes a queue that is cut off: the scheduler cannot update it meanwhile."""
    if _ROOT in hierarchy:
        return [_ROOT]
    return [] if hierarchy.under_cycle else hierarchy.roots


def real_capabilities(
    hierarchy: Hierarchy,
    bounds: Mapping[QueueKey, ResourceBounds],
    paused: Container[QueueKey],
    total: Decimal,
    policy: str | None,
) -> AmountByQueue:
    """Return Volcano's `realCapability` of one resource, of which the nodes offer `total`.

    That is a queue's capability, within what the other queues' guarantees leave. A paused queue
    gets what it would have after a resume, and its guarantee takes nothing from the others. A
    queue that is cut off from the root of a tree is left out."""

    def divide(whole: Decimal, siblings: Iterable[QueueKey]) -> AmountByQueue:
        guarantees = {key: bounds[key].guarantee for key in siblings}
        guaranteed = sum(amount for key, amount in guarantees.items() if key not in paused)
        spare = max(ZERO, whole - guaranteed)
        return {
            key: capped(key, max(spare, guarantee) if key in paused else spare + guarantee)
            for key, guarantee in guarantees.items()
        }

    def capped(key: QueueKey, amount: Decimal) -> Decimal:
        capability = bounds[key].capability
        return amount if capability is None else min(amount, capability)

    if policy == Policy.NEITHER:
        return dict.fromkeys(bounds, ENDLESS)
    if policy != Policy.CAPACITY_TREE or _ROOT not in hierarchy:
        return divide(total, bounds)
    # Up to v1.14.1 the root has the nodes' total, and says so in its deserved. Later it is
    # unlimited, so that guarantees at the top take nothing from their siblings.
    capabilities = {_ROOT: capped(_ROOT, ENDLESS if bounds[_ROOT].deserved is None else total)}
    for parent in hierarchy.below([_ROOT]):
        if children := hierarchy.children[parent]:
            whole = capabilities[parent]
            capabilities |= {key: min(part, whole) for key, part in divide(whole, children).items()}
    return capabilities


def nodes_total(setup: Setup, resource: str, is_in_use: bool) -> Decimal | None:
    """Return what all nodes offer of a resource, or None if that is unknown.

    It is unknown for what is in use though no node offers it, such as a device from DRA."""
    if setup.capacity is None:
        return None
    return setup.capacity.get(resource, None if is_in_use or "deviceclass/" in resource else ZERO)


def totals(stats: Mapping[QueueKey, QueueStats], setup: Setup) -> list[QuotaRow]:
    usages = sum_root_usage(stats[top] for top in top_queues(hierarchy_of(stats)))
    offered = setup.capacity or {}
    return [QuotaRow.of(usage, Headroom(maximum=offered.get(usage.resource))) for usage in usages]


def quota_rows(
    stats: Mapping[QueueKey, QueueStats], wanted: Iterable[QueueKey], setup: Setup
) -> dict[QueueKey, list[QuotaRow]]:
    hierarchy = hierarchy_of(stats)
    usages = {key: {usage.resource: usage for usage in stats[key].usage} for key in stats}
    paused = {key for key in stats if any(usage.is_capped_by_pause for usage in stats[key].usage)}

    @cache
    def maximum_and_available(resource: str) -> tuple[AmountByQueue, AmountByQueue]:
        absent = ResourceUsage(None, resource, ZERO)
        usage = {key: by_resource.get(resource, absent) for key, by_resource in usages.items()}
        total = nodes_total(setup, resource, any(row.allocated for row in usage.values()))
        if total is None:
            return {}, {}
        bounds = {
            key: ResourceBounds(resource, row.own_nominal, row.capability, row.guarantee or ZERO)
            for key, row in usage.items()
        }
        maximums = _maximums(hierarchy, bounds, paused, total, setup.policy)
        return maximums, _available(hierarchy, usage, maximums, total, setup.policy)

    def quota_row(key: QueueKey, usage: ResourceUsage) -> QuotaRow:
        maximum, available = (amounts.get(key) for amounts in maximum_and_available(usage.resource))
        lent = None
        if available is not None and usage.nominal is not None and usage.allocated is not None:
            lent = max(ZERO, usage.nominal - usage.allocated - available)
        return QuotaRow.of(usage, Headroom(available, maximum, lent))

    return {key: [quota_row(key, usage) for usage in stats[key].usage] for key in wanted}


def _maximums(
    hierarchy: Hierarchy,
    bounds: Mapping[QueueKey, ResourceBounds],
    paused: Container[QueueKey],
    total: Decimal,
    policy: str | None,
) -> AmountByQueue:
    """Return the most that each queue can get, together with the queues below it."""
    if policy is None:  # A maximum is then known where either plugin would give the same.
        flat, tree = (
            _maximums(hierarchy, bounds, paused, total, possible)
            for possible in (Policy.PROPORTION, Policy.CAPACITY_TREE)
        )
        return {key: amount for key, amount in tree.items() if amount == flat[key]}
    maximums = real_capabilities(hierarchy, bounds, paused, total, policy)
    if policy != Policy.CAPACITY_TREE or _ROOT not in hierarchy:
        for key in reversed(hierarchy.top_down):  # A parent's own capability limits nothing.
            if children := hierarchy.children[key]:
                maximums[key] = sum((maximums[child] for child in children), ZERO)
    return {key: min(amount, total) for key, amount in maximums.items()}


def _available(
    hierarchy: Hierarchy,
    usage: Mapping[QueueKey, ResourceUsage],
    maximums: AmountByQueue,
    total: Decimal,
    policy: str | None,
) -> AmountByQueue:
    """Return what is left under each queue's maximum, under its ancestors', and on the nodes."""
    in_top_queues = [usage[key].allocated for key in top_queues(hierarchy)]
    if policy not in CAPACITY or all(amount is None for amount in in_top_queues):
        return {}
    idle = total - sum(filter(None, in_top_queues))
    is_tree = policy == Policy.CAPACITY_TREE and _ROOT in hierarchy
    available: AmountByQueue = {}
    for key in hierarchy.top_down:
        allocated = usage[key].allocated
        if key in maximums and allocated is not None:
            in_parent = available.get(hierarchy.parent.get(key, key), idle) if is_tree else idle
            maximum = ZERO if usage[key].is_capped_by_pause else maximums[key]
            available[key] = max(ZERO, min(maximum - allocated, in_parent))
    return available


def quota_notes(key: QueueKey, rows: Sequence[QuotaRow], setup: Setup) -> list[str]:
    """Say why numbers in a queue's quota table are unknown, or are not what they seem."""
    policy, notes = setup.policy, []
    if any(row.is_capped_by_pause for row in rows):
        notes.append(
            "It is paused. This is its saved quota, which is in force again once it is resumed."
        )
    if PAUSED_CAPABILITY.items() <= {row.resource: row.capability for row in rows}.items():
        notes.append(
            "These caps of next to nothing are what pauses it. Its earlier quota was not saved."
        )
    if any(row.allocated is None for row in rows):
        notes.append(
            "Allocated is unknown: Volcano reports it from v1.7, once its scheduler has seen the "
            "queue."
        )
    if policy is None:
        notes.append(
            "Deserved, borrowed, lent and available are unknown, and so is a maximum that depends "
            f"on the plugin. {setup.policy_fault}"
        )
    elif policy == Policy.PROPORTION:
        notes.append(
            "Deserved, borrowed, lent and available are unknown: the proportion plugin shares the "
            "nodes by weight and demand anew in every cycle, and writes the result to no object. "
            "It ignores `spec.deserved`."
        )
    elif policy == Policy.NEITHER:
        notes.append(
            "Deserved, borrowed, lent and available are unknown: with neither the proportion nor "
            "the capacity plugin, Volcano enforces no capability or guarantee."
        )
    undeserved = ", ".join(row.resource for row in rows if row.nominal is None)
    if key.level == Level.COHORT and policy in (Policy.PROPORTION, Policy.CAPACITY_FLAT):
        if key.name != ROOT:
            notes.append(
                "A parent's quota limits nothing here: only the capacity plugin, with hierarchy, "
                "enforces the tree."
            )
    elif policy in CAPACITY and undeserved:
        notes.append(
            f"Deserved, borrowed and lent are unknown for {undeserved}: Volcano compares only what "
            "`spec.deserved` lists."
        )
    if policy == Policy.CAPACITY_FLAT and key.name == ROOT:
        notes.append("The root has no share of its own.")
    unlimited = ", ".join(row.resource for row in rows if row.maximum is None)
    if setup.capacity is None:
        notes.append("Maximum, available and lent are unknown: no nodes could be read.")
    elif policy and unlimited:
        notes.append(
            f"Maximum, available and lent are unknown for {unlimited}: no node offers it, or the "
            "queue is cut off from the root."
        )
    return notes
