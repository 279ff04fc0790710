"""Computes each queue's state, counts and usage, from its jobs and its status."""

from collections import Counter, defaultdict
from decimal import Decimal

from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import (
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
    QueueState,
    ResourceBounds,
)
from dashboard.domain.records import Setup
from dashboard.domain.stats import QueueStats, ResourceUsage, WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import kinds, specs
from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.words import WORDS

_SHUT_STATES = {
    "Closing": (
        QueueState.CLOSING,
        "It refuses new jobs and, from Volcano v1.12, starts no waiting one. "
        "Running ones carry on. It is Closed once its last PodGroup has gone.",
    ),
    "Closed": (QueueState.CLOSED, "It refuses new jobs."),
}
_PAUSED = "It accepts jobs and starts none. Running ones carry on."


def assess(cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
    queues = cluster_state.queues
    hierarchy = Hierarchy.of(queues)
    counts, demands = _counts_and_demands(cluster_state, hierarchy)
    is_counted = kinds.POD_GROUP not in cluster_state.unread
    stats = {}
    for key, queue in queues.items():
        state, reason = _state(queue, hierarchy)
        demand = dict(sorted(demands[key].items())) if is_counted else None
        stats[key] = QueueStats(
            parent=queue.parent,
            state=state,
            state_reason=reason,
            is_inherited=state == QueueState.CLOSED and queue.follows_parent,
            counts=WorkloadCounts(
                *(counts[key][counted] for counted in COUNTED_STATES if is_counted)
            ),
            usage=_usage(queue, demand, cluster_state.setup),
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
    queue: QueueRecord, demand: dict[str, Decimal] | None, setup: Setup
) -> tuple[ResourceUsage, ...]:
    listed = {bounds.resource: bounds for bounds in queue.bounds}
    held = {entry.resource: entry.amount for entry in queue.reported.allocated or ()}
    devices = (name for name in setup.capacity or () if "/" in name)
    resources = {"cpu", "memory", *listed, *held, *devices, *(set(demand or ()) - {"pods"})}
    rows = []
    for resource in sorted(resources, key=lambda name: (name == "pods", name)):
        bounds = listed.get(resource, ResourceBounds(resource))
        allocated = None if queue.reported.allocated is None else held.get(resource, ZERO)
        nominal = _nominal(queue, bounds, setup.policy)
        rows.append(
            ResourceUsage(
                None,
                resource,
                allocated,
                demand=None if demand is None else demand.get(resource, ZERO),
                nominal=nominal,
                borrowed=None
                if nominal is None or allocated is None
                else max(ZERO, allocated - nominal),
                own_nominal=bounds.deserved,
                capability=bounds.capability,
                guarantee=bounds.guarantee,
                is_capped_by_pause=specs.shows_saved_quota(queue)
                and specs.is_capped_by_pause(queue, resource),
            )
        )
    return tuple(rows)


def _nominal(queue: QueueRecord, bounds: ResourceBounds, policy: str | None) -> Decimal | None:
    """Return what the queue deserves under the capacity plugin, or None if that is unknown."""
    if policy not in CAPACITY or (queue.level == Level.COHORT and policy != Policy.CAPACITY_TREE):
        return None
    if bounds.deserved is not None or bounds.guarantee:
        return max(bounds.deserved or ZERO, bounds.guarantee)
    # A resource that `deserved` leaves out is not compared. With none listed, all is reclaimable.
    deserves_any = any(other.deserved or other.guarantee for other in queue.bounds)
    return None if deserves_any or queue.name == kinds.ROOT or bounds.resource == "pods" else ZERO
