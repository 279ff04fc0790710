"""Computes each queue's state, counts and usage, and its maximum, available and lent quota."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.nodes import PODS, NodeTotals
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
    QueuePods,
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
from dashboard.schedulers.volcano.proportion import ProportionShares, is_shared_by_weight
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
    stats: Mapping[QueueKey, QueueStats],
    wanted: Iterable[QueueKey],
    setup: Setup,
    nodes: NodeTotals | None = None,
) -> dict[QueueKey, list[QuotaRow]]:
    """Return each wanted queue's usage by resource, with its maximum, available and lent."""
    quotas = _QuotasByResource(stats, setup, nodes)
    return {
        key: [QuotaRow.of(usage, quotas.headroom(key, usage)) for usage in stats[key].usage]
        for key in wanted
    }


class _ResourceQuotas(NamedTuple):
    """Holds what all queues have and may have of one resource."""

    maximums: AmountByQueue
    unused: AmountByQueue  # What is left under the maximums, if other queues' pods were all.
    shares: ProportionShares | None


class _QuotasByResource:
    """Computes the figures that depend on all queues, once for each resource."""

    def __init__(
        self, stats: Mapping[QueueKey, QueueStats], setup: Setup, nodes: NodeTotals | None
    ) -> None:
        self._stats, self._setup, self._nodes = stats, setup, nodes
        self._hierarchy = hierarchy_of(stats)
        self._usages = {key: {usage.resource: usage for usage in stats[key].usage} for key in stats}
        self._paused = {
            key for key in stats if any(usage.is_capped_by_pause for usage in stats[key].usage)
        }
        self._has_shares = setup.policy == Policy.PROPORTION and all(
            queue.pods for queue in stats.values()
        )
        self._quotas: dict[str, _ResourceQuotas] = {}

    def headroom(self, key: QueueKey, usage: ResourceUsage) -> Headroom:
        maximums, unused, shares = self.of(usage.resource)
        if (available := unused.get(key)) is None or usage.allocated is None:
            return Headroom(maximum=maximums.get(key))
        if available and shares and key.level == Level.CLUSTER_QUEUE:
            available = min(available, max(ZERO, shares.most(key) - usage.allocated))
        lent = None
        if usage.nominal is not None:  # What it lacks for other reasons than queues is not lent.
            lent = max(ZERO, usage.nominal - usage.allocated - available)
        if self._nodes:
            available = min(available, self._nodes.free.get(usage.resource, ZERO))
        return Headroom(available, maximums.get(key), lent)

    def of(self, resource: str) -> _ResourceQuotas:
        if resource not in self._quotas:
            self._quotas[resource] = self._compute(resource)
        return self._quotas[resource]

    def _compute(self, resource: str) -> _ResourceQuotas:
        hierarchy, policy = self._hierarchy, self._setup.policy
        absent = ResourceUsage(None, resource, ZERO)
        usage = {key: listed.get(resource, absent) for key, listed in self._usages.items()}
        total = nodes_total(self._setup, resource, any(row.allocated for row in usage.values()))
        is_uncounted = all(row.allocated is None for row in usage.values() if row is not absent)
        if total is None or (resource in releases.VGPU_RESOURCES and is_uncounted):
            return _ResourceQuotas({}, {}, None)
        bounds = {
            key: ResourceBounds(resource, row.own_nominal, row.capability, row.guarantee or ZERO)
            for key, row in usage.items()
        }
        maximums = _maximums(hierarchy, bounds, self._paused, total, policy)
        if policy not in CAPACITY_POLICIES and not self._has_shares:
            return _ResourceQuotas(maximums, {}, None)
        is_shared = self._has_shares and is_shared_by_weight(resource)
        shares = self._shares(resource, bounds, total) if is_shared else None
        return _ResourceQuotas(maximums, _unused(hierarchy, usage, maximums, total, policy), shares)

    def _shares(
        self, resource: str, bounds: Mapping[QueueKey, ResourceBounds], total: Decimal
    ) -> ProportionShares:
        """Divide the nodes that Volcano counts by the proportion plugin's rules."""
        possible = releases.by_tag_or_root(self._setup, has_root=_ROOT in self._hierarchy)
        if self._nodes and releases.SKIPS_UNREADY_NODES.applies_in(possible):
            total -= self._nodes.not_ready.get(resource, ZERO)
        capabilities = real_capabilities(
            self._hierarchy, bounds, self._paused, total, Policy.PROPORTION
        )
        drops_unlisted = releases.CAPS_UNLISTED_DEVICES.applies_in(possible)
        for key, listed in self._usages.items():
            is_paused = resource in listed and listed[resource].is_capped_by_pause
            if is_paused or (drops_unlisted and _is_left_out_of_capability(resource, listed)):
                capabilities[key] = ZERO
        guarantees = {key: bounds[key].guarantee for key in bounds if key not in self._paused}
        return ProportionShares(resource, total, self._stats, capabilities, guarantees)


def _is_left_out_of_capability(resource: str, usages: Mapping[str, ResourceUsage]) -> bool:
    """Tell whether a capability lists some resource besides cpu and memory, but not this one."""
    capped = {name for name, usage in usages.items() if usage.capability is not None}
    return resource not in (*specs.ALWAYS_LISTED, *capped) and bool(capped - {*specs.ALWAYS_LISTED})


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


def _unused(
    hierarchy: Hierarchy,
    usage: Mapping[QueueKey, ResourceUsage],
    maximums: AmountByQueue,
    total: Decimal,
    policy: str | None,
) -> AmountByQueue:
    """Return what is left under each queue's maximum, under its ancestors', and on the nodes."""
    in_top_queues = [usage[key].allocated for key in top_queues(hierarchy)]
    if all(amount is None for amount in in_top_queues):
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


def assess(cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
    """Return each queue's state, job counts, usage and pending demand."""
    queues = cluster_state.queues
    hierarchy = Hierarchy.of(queues)
    counts, demands = _counts_and_demands(cluster_state, hierarchy)
    is_counted = POD_GROUP not in cluster_state.unread
    stats = {}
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
            demand=demand and {name: demand[name] for name in demand if name != PODS},
        )
    return _with_usage(cluster_state, stats, demands if is_counted else {})


def follow_pods(
    cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]
) -> dict[QueueKey, QueueStats]:
    """Return the stats as they are once pods have changed, and no PodGroup or Queue has."""
    demands = {}
    for key, queue in stats.items():
        # A row that only its pods gave the queue must go with them.
        rows = (row for row in queue.usage if row.resource in (PODS, *(queue.demand or ())))
        demands[key] = {row.resource: row.demand or ZERO for row in rows}
    return _with_usage(cluster_state, stats, demands)


def _with_usage(
    cluster_state: ClusterState,
    stats: Mapping[QueueKey, QueueStats],
    demands: Mapping[QueueKey, Amounts],
) -> dict[QueueKey, QueueStats]:
    """Give each queue its usage, the sums of its pods and, under proportion, its deserved share."""
    setup, queues = cluster_state.setup, cluster_state.queues
    ignored = releases.ignored_resources(cluster_state)
    pods: dict[QueueKey, QueuePods] = {}
    if cluster_state.queue_pods and POD_GROUP not in cluster_state.unread:
        by_name = cluster_state.queue_pods()
        pods = {key: by_name.get(key.name, QueuePods()) for key in queues}
    on_nodes = _allocated_in_subtrees(hierarchy_of(queues), pods) if pods else {}
    shares_by_weight = bool(pods) and setup.policy == Policy.PROPORTION
    with_usage = {}
    for key, queue in queues.items():
        usage = _usage(queue, demands.get(key), on_nodes.get(key), setup, ignored)
        weight = max(1, queue.weight or 1) if shares_by_weight else 1
        with_usage[key] = replace(stats[key], usage=tuple(usage), pods=pods.get(key), weight=weight)
    return _with_shares(with_usage, cluster_state) if shares_by_weight else with_usage


def _allocated_in_subtrees(
    hierarchy: Hierarchy, pods: Mapping[QueueKey, QueuePods]
) -> dict[QueueKey, dict[str, Decimal]]:
    allocated = {key: dict(sums.allocated) for key, sums in pods.items()}
    for key in reversed(hierarchy.top_down):
        if parent := hierarchy.parent.get(key):
            add_into(allocated[parent], allocated[key])
    return allocated


def _with_shares(
    stats: Mapping[QueueKey, QueueStats], cluster_state: ClusterState
) -> dict[QueueKey, QueueStats]:
    """Set what each queue deserves under proportion, and has borrowed. A parent has no share."""
    quotas = _QuotasByResource(stats, cluster_state.setup, cluster_state.nodes.totals)

    def with_share(key: QueueKey, usage: ResourceUsage) -> ResourceUsage:
        if not (shares := quotas.of(usage.resource).shares) or usage.allocated is None:
            return usage
        deserved = shares.deserved(key)
        return replace(usage, nominal=deserved, borrowed=max(ZERO, usage.allocated - deserved))

    return {
        key: replace(queue, usage=tuple(with_share(key, usage) for usage in queue.usage))
        if key.level == Level.CLUSTER_QUEUE
        else queue
        for key, queue in stats.items()
    }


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
    queue: QueueRecord,
    demand: Amounts | None,
    on_nodes: Amounts | None,
    setup: Setup,
    ignored: Container[str],
) -> Iterator[ResourceUsage]:
    """Yield the queue's quota and allocation for each resource that matters to it.

    `on_nodes` is the sum of its bound pods, which the Queue's status may not have yet."""
    listed = {bounds.resource: bounds for bounds in queue.bounds}
    held = {entry.resource: entry.amount for entry in queue.reported.allocated or ()}
    devices = (name for name in setup.capacity or () if "/" in name)
    of_pods = {*(demand or ()), *(on_nodes or ())} - {PODS}
    resources = {"cpu", "memory", *listed, *held, *devices, *of_pods}
    for resource, amount in (on_nodes or {}).items():
        held[resource] = max(amount, held.get(resource, ZERO))
    knows_allocated = queue.reported.allocated is not None or on_nodes is not None
    shows_saved_quota = specs.shows_saved_quota(queue)
    for resource in sorted(resources, key=lambda name: (name == "pods", name)):
        bounds = listed.get(resource, ResourceBounds(resource))
        is_known = knows_allocated and resource not in ignored
        allocated = held.get(resource, ZERO) if is_known else None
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
