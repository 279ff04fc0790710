"""Computes each queue's state, counts and usage, and its maximum, available and lent quota."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache

from dashboard.domain.quantity import ENDLESS, ZERO, add_into
from dashboard.domain.queues import (
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
    QueueState,
    ResourceBounds,
)
from dashboard.domain.records import Setup
from dashboard.domain.stats import (
    Headroom,
    QueueStats,
    QuotaRow,
    ResourceUsage,
    WorkloadCounts,
    sum_root_usage,
)
from dashboard.domain.workloads import COUNTED_STATES, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import releases, specs
from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES, Policy
from dashboard.schedulers.volcano.kinds import POD_GROUP, ROOT
from dashboard.schedulers.volcano.specs import Amounts
from dashboard.schedulers.volcano.words import WORDS

AmountByQueue = dict[QueueKey, Decimal]
_ROOT = QueueKey(Level.COHORT, ROOT)
_SHUT_STATES = {
    "Closing": (
        QueueState.CLOSING,
        "It refuses new jobs and, from Volcano v1.12, starts no waiting one. "
        "Running ones carry on. It is Closed once its last PodGroup has gone.",
    ),
    "Closed": (QueueState.CLOSED, "It refuses new jobs."),
}
_PAUSED = "It accepts jobs and starts none. Running ones carry on."
_SAVED_QUOTA = "It is paused. This is its saved quota, which is in force again once it is resumed."
_QUOTA_LOST = "These caps of next to nothing are what pauses it. Its earlier quota was not saved."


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

    def divide(whole: Decimal, siblings: Collection[QueueKey]) -> AmountByQueue:
        kept = {key: ZERO if key in paused else bounds[key].guarantee for key in siblings}
        guaranteed, parts = sum(kept.values()), {}
        for key in siblings:
            spec, others = bounds[key], guaranteed - kept[key]
            parts[key] = specs.real_capability(whole, others, spec.guarantee, spec.capability)
        return parts

    if policy == Policy.NEITHER:
        return dict.fromkeys(bounds, ENDLESS)
    if policy != Policy.CAPACITY_TREE or _ROOT not in hierarchy:
        return divide(total, bounds)
    # Up to v1.14.1 the root has the nodes' total, and says so in its deserved. Later it is
    # unlimited, so that guarantees at the top take nothing from their siblings.
    whole = ENDLESS if bounds[_ROOT].deserved is None else total
    capabilities = {_ROOT: specs.real_capability(whole, ZERO, ZERO, bounds[_ROOT].capability)}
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


def total_deserved(stats: Mapping[QueueKey, QueueStats], setup: Setup) -> dict[str, Decimal]:
    """Add up what the queues deserve under the capacity plugin, of the resources that they list.

    The proportion plugin has no quota: it shares out whatever the nodes have."""
    total: dict[str, Decimal] = {}
    for key, queue in stats.items() if setup.policy in CAPACITY_POLICIES else ():
        is_in_parent = setup.policy == Policy.CAPACITY_TREE and queue.parent not in ("", ROOT)
        if key.name != ROOT and not is_in_parent:
            add_into(total, {row.resource: row.nominal for row in queue.usage if row.nominal})
    return total


def quota_rows(
    stats: Mapping[QueueKey, QueueStats], wanted: Iterable[QueueKey], setup: Setup
) -> dict[QueueKey, list[QuotaRow]]:
    """Return each wanted queue's usage by resource, with its maximum, available and lent."""
    hierarchy = hierarchy_of(stats)
    usages = {key: {usage.resource: usage for usage in stats[key].usage} for key in stats}
    paused = {key for key in stats if any(usage.is_capped_by_pause for usage in stats[key].usage)}

    @cache
    def maximum_and_available(resource: str) -> tuple[AmountByQueue, AmountByQueue]:
        absent = ResourceUsage(None, resource, ZERO)
        usage = {key: by_resource.get(resource, absent) for key, by_resource in usages.items()}
        total = nodes_total(setup, resource, any(row.allocated for row in usage.values()))
        is_uncounted = all(row.allocated is None for row in usage.values() if row is not absent)
        if total is None or (resource in releases.VGPU_RESOURCES and is_uncounted):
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
        flat = _maximums(hierarchy, bounds, paused, total, Policy.PROPORTION)
        tree = _maximums(hierarchy, bounds, paused, total, Policy.CAPACITY_TREE)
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
    if policy not in CAPACITY_POLICIES or all(amount is None for amount in in_top_queues):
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
        notes.append(_SAVED_QUOTA)
    if specs.PAUSED_CAPABILITY.items() <= {row.resource: row.capability for row in rows}.items():
        notes.append(_QUOTA_LOST)
    unreported = {row.resource for row in rows if row.allocated is None}
    if uncounted := unreported & releases.VGPU_RESOURCES:
        notes.append(
            f"Allocated and maximum are unknown for {', '.join(sorted(uncounted))}: Volcano v1.8 "
            "to v1.12 leaves vGPU memory and cores out of every sum, so no quota limits them."
        )
    if unreported - uncounted:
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
    elif policy in CAPACITY_POLICIES and undeserved:
        notes.append(
            f"Deserved, borrowed and lent are unknown for {undeserved}: Volcano compares only what "
            "`spec.deserved` lists."
        )
    if policy == Policy.CAPACITY_FLAT and key.name == ROOT:
        notes.append("The root has no share of its own.")
    counted = [row for row in rows if row.resource not in uncounted]
    unlimited = ", ".join(row.resource for row in counted if row.maximum is None)
    if setup.capacity is None:
        notes.append("Maximum, available and lent are unknown: no nodes could be read.")
    elif policy and unlimited:
        notes.append(
            f"Maximum, available and lent are unknown for {unlimited}: no node offers it, or the "
            "queue is cut off from the root."
        )
    return notes


def assess(cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
    """Return each queue's state, job counts, usage and pending demand."""
    queues = cluster_state.queues
    hierarchy = Hierarchy.of(queues)
    counts, demands = _counts_and_demands(cluster_state, hierarchy)
    is_counted = POD_GROUP not in cluster_state.unread
    ignored, stats = releases.ignored_resources(cluster_state), {}
    for key, queue in queues.items():
        state, reason = _state(queue, hierarchy)
        demand = dict(sorted(demands[key].items())) if is_counted else None
        numbers = [counts[key][counted] for counted in COUNTED_STATES if is_counted]
        stats[key] = QueueStats(
            parent=queue.parent,
            state=state,
            state_reason=reason,
            is_inherited=state == QueueState.CLOSED and queue.follows_parent,
            counts=WorkloadCounts(*numbers),
            usage=tuple(_usage(queue, demand, cluster_state.setup, ignored)),
            demand=demand and {name: demand[name] for name in demand if name != "pods"},
        )
    return stats


def _counts_and_demands(
    cluster_state: ClusterState, hierarchy: Hierarchy
) -> tuple[dict[QueueKey, Counter[str]], dict[QueueKey, dict[str, Decimal]]]:
    """Add up the jobs of each whole subtree. A PodGroup may also name a parent queue."""
    counts: defaultdict[QueueKey, Counter[str]] = defaultdict(Counter)
    demands: defaultdict[QueueKey, dict[str, Decimal]] = defaultdict(dict)
    by_name = {key.name: key for key in cluster_state.queues}
    for group in cluster_state.counted:
        if key := by_name.get(group.cluster_queue):
            counts[key][group.state] += group.size
            if group.state == WorkloadState.PENDING:
                asked = group.resources.requests | {"pods": Decimal(group.resources.pods)}
                add_into(demands[key], {name: asked[name] * group.size for name in asked})
    for key in reversed(hierarchy.top_down):
        if parent := hierarchy.parent.get(key):
            counts[parent] += counts[key]
            add_into(demands[parent], demands[key])
    return counts, demands


def _state(queue: QueueRecord, hierarchy: Hierarchy) -> tuple[QueueState, str]:
    """Return the state to show for a queue, and the sentences that give the reason."""
    reported = queue.reported.state
    fault = ""
    if queue.key in hierarchy.under_cycle:
        fault = f"Its parents form a cycle. {WORDS.broken_tree}"
    elif queue.parent and queue.key not in hierarchy.parent:
        fault = f"Its parent {queue.parent} does not exist. {WORDS.broken_tree}"
    if queue.terminating:
        state, reason = QueueState.TERMINATING, "It is being deleted."
    elif reported in _SHUT_STATES:
        state, reason = _SHUT_STATES[reported]
        if queue.follows_parent:
            reason += f" It was closed with its parent {queue.parent}."
    elif reported == "Open" and queue.is_paused and not fault:
        return QueueState.PAUSED, _PAUSED
    elif reported == "Open":
        state, reason = QueueState.BROKEN if fault else QueueState.OPEN, ""
    elif reported:
        state, reason = QueueState.UNKNOWN, f"Volcano gives its state as {reported}."
    else:
        state = QueueState.UNKNOWN
        reason = "Volcano has not given it a state. Is its controller running?"
    pause = "It is paused too." if queue.is_paused else ""
    return state, " ".join(filter(None, (reason, fault, pause)))


def _usage(
    queue: QueueRecord, demand: Amounts | None, setup: Setup, ignored: Container[str]
) -> Iterator[ResourceUsage]:
    """Yield the queue's quota and allocation for each resource that matters to it."""
    listed = {bounds.resource: bounds for bounds in queue.bounds}
    held = {entry.resource: entry.amount for entry in queue.reported.allocated or ()}
    devices = (name for name in setup.capacity or () if "/" in name)
    resources = {"cpu", "memory", *listed, *held, *devices, *(set(demand or ()) - {"pods"})}
    shows_saved_quota = specs.shows_saved_quota(queue)
    for resource in sorted(resources, key=lambda name: (name == "pods", name)):
        bounds = listed.get(resource, ResourceBounds(resource))
        is_reported = queue.reported.allocated is not None and resource not in ignored
        allocated = held.get(resource, ZERO) if is_reported else None
        nominal = _nominal(queue, bounds, setup.policy)
        borrowed = None if nominal is None or allocated is None else max(ZERO, allocated - nominal)
        yield ResourceUsage(
            None,
            resource,
            allocated,
            demand=None if demand is None else demand.get(resource, ZERO),
            nominal=nominal,
            borrowed=borrowed,
            own_nominal=bounds.deserved,
            capability=bounds.capability,
            guarantee=bounds.guarantee,
            is_capped_by_pause=shows_saved_quota and specs.is_capped_by_pause(queue, resource),
        )


def _nominal(queue: QueueRecord, bounds: ResourceBounds, policy: str | None) -> Decimal | None:
    """Return what the queue deserves under the capacity plugin, or None if that is unknown."""
    is_ignored_parent = queue.level == Level.COHORT and policy != Policy.CAPACITY_TREE
    if policy not in CAPACITY_POLICIES or is_ignored_parent:
        return None
    if bounds.deserved is not None or bounds.guarantee:
        return max(bounds.deserved or ZERO, bounds.guarantee)
    # A resource that `deserved` leaves out is not compared. With none listed, all is reclaimable.
    deserves_any = any(other.deserved or other.guarantee for other in queue.bounds)
    return None if deserves_any or queue.name == ROOT or bounds.resource == "pods" else ZERO
