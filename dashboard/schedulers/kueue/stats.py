"""Computes each queue's state, counts and usage from its workloads, and its headroom from those."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from msgspec import structs

from dashboard.domain.nodes import NodeTotals
from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import (
    FlavorResource,
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
    QueueState,
    Quota,
    held_by_flavor_resource,
)
from dashboard.domain.quota_tree import QuotaTrees, quota_trees
from dashboard.domain.records import Setup
from dashboard.domain.stats import (
    Headroom,
    QueueStats,
    QuotaRow,
    ResourceUsage,
    WorkloadCounts,
    sum_root_usage,
)
from dashboard.domain.workloads import COUNTED_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.adjustments import ClusterCounting
from dashboard.schedulers.kueue.coverage import ResourceCoverage
from dashboard.schedulers.kueue.flavors import Amounts, ResourceGroups, with_pod_count
from dashboard.schedulers.kueue.policies import DRAIN, quotas_in_force
from dashboard.schedulers.kueue.releases import assumed_behaviors

_ACCEPTS = "New workloads are accepted and wait."
_STOP_POLICIES = {
    "Hold": f"{_ACCEPTS} Running ones carry on.",
    DRAIN: "It is drained: running workloads are evicted, and all wait.",
}
# These reasons follow from objects that we read ourselves, and Kueue's status lags behind those.
_DERIVED_REASONS = ("Stopped", "ClusterQueueIsInactive", "ClusterQueueDoesNotExist")
Stats = Mapping[QueueKey, QueueStats]


def assess(cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
    behaviors = assumed_behaviors(cluster_state.setup)
    rewritten = {
        key: structs.replace(queue, quotas=quotas)
        for key, queue in cluster_state.queues.items()
        if (quotas := quotas_in_force(queue, behaviors)) is not queue.quotas
    }
    if rewritten:
        cluster_state = replace(cluster_state, queues={**cluster_state.queues, **rewritten})
    assessment = _Assessment(cluster_state)
    return {key: assessment.stats(key) for key in cluster_state.queues}


class _Assessment:
    """Turns the queues' totals into stats, in which all that could not be read is None."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self.queues, self.unread = cluster_state.queues, cluster_state.unread
        self.unchanged = cluster_state.unchanged
        self.hierarchy = Hierarchy.of(self.queues)
        self.conditions = _conditions(cluster_state, self.hierarchy)
        self.totals = _add_up(cluster_state, self.hierarchy)
        self.allocation_unknown: set[QueueKey] = set()
        self.knows_workloads = kinds.WORKLOAD not in self.unread
        # Only its local queue tells which cluster queue a pending workload waits for.
        self.knows_local_queues = kinds.LOCAL_QUEUE not in self.unread
        self.knows_flavors = kinds.FLAVOR not in self.unread
        if not self.knows_workloads:
            self._use_reported_allocation()
        self.rows = self._rows()

    def stats(self, key: QueueKey) -> QueueStats:
        totals, condition = self.totals[key], _with_closing(self.queues[key], self.conditions[key])
        is_counted = self.knows_workloads and not self._lacks_members(key)
        knows_pending = is_counted and self.knows_local_queues
        counts = WorkloadCounts(*totals.counts.values()) if is_counted else WorkloadCounts()
        return QueueStats(
            parent=self.queues[key].parent,
            state=condition.state,
            state_reason=condition.reason,
            is_inherited=condition.is_inherited,
            unconfirmed=condition.unconfirmed,
            counts=counts if knows_pending else counts._replace(pending=None),
            usage=tuple(self._usage(key, knows_demand=knows_pending and self.knows_flavors)),
            demand=dict(sorted(totals.demand_by_resource.items())) if knows_pending else None,
        )

    def _usage(self, key: QueueKey, *, knows_demand: bool) -> Iterator[ResourceUsage]:
        totals, is_cohort = self.totals[key], key.level == Level.COHORT
        quotas = {(quota.flavor, quota.resource): quota for quota in self.queues[key].quotas}
        knows_allocated = key not in self.allocation_unknown and not self._lacks_members(key)
        knows_nominal = not (is_cohort and self.unread & {kinds.COHORT, kinds.CLUSTER_QUEUE})
        in_cycle = is_cohort and key in self.hierarchy.under_cycle
        can_borrow = key in self.hierarchy.parent  # A root has nobody to borrow from.
        for row in self.rows[key]:
            allocated = totals.allocated.get(row, ZERO) if knows_allocated else None
            demand = totals.demand.get(row, ZERO) if knows_demand else None
            if key.level == Level.LOCAL_QUEUE:
                yield ResourceUsage(*row, allocated, demand)
                continue
            nominal = totals.nominal.get(row, ZERO) if knows_nominal else None
            borrowed = None
            if allocated is not None and nominal is not None and not in_cycle:
                borrowed = max(ZERO, allocated - nominal) if can_borrow else ZERO
            quota = quotas.get(row)
            spec = (quota.borrowing_limit, quota.lending_limit, quota.nominal) if quota else ()
            yield ResourceUsage(*row, allocated, demand, nominal, borrowed, *spec)

    def _lacks_members(self, key: QueueKey) -> bool:
        return key.level == Level.COHORT and kinds.CLUSTER_QUEUE in self.unread

    def _use_reported_allocation(self) -> None:
        """Fall back on the queues' own status, as there are no workloads to add up."""
        for key in self.queues:
            self.totals[key].allocated = {}
        for key, queue in self.queues.items():
            if key.level == Level.COHORT:
                continue
            counted_in = [key] if key.level == Level.LOCAL_QUEUE else self.hierarchy.path(key)
            if queue.reported.allocated is None:
                self.allocation_unknown.update(counted_in)
            held = held_by_flavor_resource(queue.reported.allocated or ())
            for step in counted_in:
                add_into(self.totals[step].allocated, held)

    def _rows(self) -> dict[QueueKey, dict[FlavorResource, None]]:
        """Return the flavors and resources that each queue lists, inherits or holds, in order."""
        rows: dict[QueueKey, dict[FlavorResource, None]] = {}
        for key, queue in self.queues.items():
            rows[key] = dict.fromkeys((quota.flavor, quota.resource) for quota in queue.quotas)
        for key, parent in self.hierarchy.parent.items():
            if key.level == Level.LOCAL_QUEUE:
                rows[key] |= rows[parent]
        members = {key: list(children) for key, children in self.hierarchy.children.items()}
        for key, stats in self.unchanged.items():
            rows[key] = {(usage.flavor, usage.resource): None for usage in stats.usage}
            members[QueueKey(Level.COHORT, stats.parent)].append(key)
        for key in reversed(self.hierarchy.top_down):
            for member in sorted(members[key]) if key.level == Level.COHORT else ():
                rows[key] |= rows[member]
            held = [row for row, amount in self.totals[key].allocated.items() if amount]
            rows[key] |= dict.fromkeys(sorted(held, key=str))
        return rows


@dataclass(slots=True)
class _QueueTotals:
    """Adds up the quota and the workloads of a queue, or of a cohort's whole subtree."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTED_STATES, 0))
    nominal: Amounts = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)
    demand: Amounts = field(default_factory=dict)
    demand_by_resource: dict[str, Decimal] = field(default_factory=dict)

    def add(self, other: "_QueueTotals") -> None:
        for state, count in other.counts.items():
            self.counts[state] += count
        add_into(self.nominal, other.nominal)
        add_into(self.allocated, other.allocated)
        add_into(self.demand, other.demand)
        add_into(self.demand_by_resource, other.demand_by_resource)

    def add_stats(self, stats: QueueStats) -> None:
        """Add an unchanged cluster queue. What is unknown of it is unknown of its cohort too."""
        for state, count in zip(COUNTED_STATES, stats.counts, strict=True):
            self.counts[state] += count or 0
        for usage in stats.usage:
            row = usage.flavor_resource
            self.nominal[row] = self.nominal.get(row, ZERO) + (usage.nominal or ZERO)
            self.allocated[row] = self.allocated.get(row, ZERO) + (usage.allocated or ZERO)
            self.demand[row] = self.demand.get(row, ZERO) + (usage.demand or ZERO)
        add_into(self.demand_by_resource, stats.demand or {})

    def add_group(
        self, group: WorkloadGroup, coverage: ResourceCoverage, resource_groups: ResourceGroups
    ) -> None:
        """Add equal workloads. Pending ones are demand on every flavor that matches them."""
        size = group.size
        self.counts[group.state] += size
        if group.state != WorkloadState.PENDING:
            held = held_by_flavor_resource(group.resources.held)
            add_into(self.allocated, {key: amount * size for key, amount in held.items()})
            return
        quotas, covers_pods = coverage.counter.quotas, "pods" in coverage.covered
        for pod_set in coverage.demand(group):
            requests = with_pod_count(pod_set) if covers_pods else pod_set.requests
            total = {resource: amount * size for resource, amount in requests.items()}
            add_into(self.demand_by_resource, total)
            keys = [(quota.flavor, quota.resource) for quota in quotas if quota.resource in total]
            matching = {
                flavor
                for flavor, resource in dict(keys).items()
                if resource_groups.suits(flavor, resource, pod_set.placement)
            }
            matching.difference_update(pod_set.refused_flavors)
            demand = {(flavor, name): total[name] for flavor, name in keys if flavor in matching}
            add_into(self.demand, demand)


def _add_up(cluster_state: ClusterState, hierarchy: Hierarchy) -> dict[QueueKey, _QueueTotals]:
    """Sum the workloads and nominal quota of each queue, and then of each cohort's subtree."""
    totals: defaultdict[QueueKey, _QueueTotals] = defaultdict(_QueueTotals)
    by_route: defaultdict[tuple[str, str, str, bool], list[WorkloadGroup]] = defaultdict(list)
    by_queue: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
    for group in cluster_state.counted:
        by_queue[group.cluster_queue].append(group)
        is_pending = group.state == WorkloadState.PENDING
        by_route[group.cluster_queue, group.namespace, group.local_queue, is_pending].append(group)
    counting, coverages, resource_groups = ClusterCounting(cluster_state), {}, {}
    behaviors = assumed_behaviors(cluster_state.setup)
    for name, groups in by_queue.items():
        queue = cluster_state.queues.get(QueueKey(Level.CLUSTER_QUEUE, name))
        quotas = queue.quotas if queue else ()
        coverages[name] = ResourceCoverage(quotas, groups, counting)
        resource_groups[name] = ResourceGroups(quotas, cluster_state, behaviors)
    for (name, namespace, local_name, is_pending), groups in by_route.items():
        key, subtotal = QueueKey(Level.CLUSTER_QUEUE, name), _QueueTotals()
        for group in groups:
            subtotal.add_group(group, coverages[name], resource_groups[name])
        # The two count apart, as a workload keeps its quota when its local queue is deleted.
        totals[key].add(subtotal)
        local_key = QueueKey(Level.LOCAL_QUEUE, local_name, namespace)
        # A local queue recreated for another cluster queue does not count what runs in the old.
        if (local := cluster_state.queues.get(local_key)) and (is_pending or local.parent == name):
            totals[local_key].add(subtotal)
    for key, queue in cluster_state.queues.items():
        for quota in queue.quotas:
            totals[key].nominal[quota.flavor, quota.resource] = quota.nominal
    for stats in cluster_state.unchanged.values():
        totals[QueueKey(Level.COHORT, stats.parent)].add_stats(stats)
    for key in reversed(hierarchy.top_down):
        if key.level != Level.LOCAL_QUEUE and key in hierarchy.parent:
            totals[hierarchy.parent[key]].add(totals[key])
    return totals


class _Condition(NamedTuple):
    """Says whether a queue admits workloads, and if not, why."""

    state: QueueState
    reason: str = ""
    unconfirmed: bool = False
    is_inherited: bool = False


def _conditions(cluster_state: ClusterState, hierarchy: Hierarchy) -> dict[QueueKey, _Condition]:
    """Return each queue's condition apart from closing, which stops no pending workload."""
    conditions: dict[QueueKey, _Condition] = {}
    for key in hierarchy.top_down:
        queue, parent = cluster_state.queues[key], hierarchy.parent.get(key)
        is_orphan = queue.level == Level.LOCAL_QUEUE and not parent
        if queue.terminating:
            reason = "It is being deleted, and admits nothing more."
            conditions[key] = _Condition(QueueState.TERMINATING, reason)
        elif reason := _STOP_POLICIES.get(queue.stop_policy, ""):
            if is_orphan:
                reason = f"{reason} {_orphan_condition(queue, cluster_state).reason}".rstrip()
            conditions[key] = _Condition(QueueState.PAUSED, reason)
        elif is_orphan:
            conditions[key] = _orphan_condition(queue, cluster_state)
        elif queue.level == Level.LOCAL_QUEUE and parent:
            conditions[key] = _inherited_condition(queue, conditions[parent].state)
        elif key in hierarchy.under_cycle:  # Only the newest Kueue calls such a queue inactive.
            reason = "Its cohorts form a cycle, so nothing is admitted."
            conditions[key] = _Condition(QueueState.BROKEN, reason)
        elif queue.level == Level.COHORT:
            conditions[key] = _Condition(QueueState.OPEN)
        else:
            conditions[key] = _reported_condition(queue)
    return conditions


def _with_closing(queue: QueueRecord, condition: _Condition) -> _Condition:
    if not queue.is_closed:
        return condition
    if condition.state not in (QueueState.OPEN, QueueState.UNKNOWN):
        reason = condition.reason.replace(_ACCEPTS, "No waiting workload starts.")
        return condition._replace(reason=f"{reason} It is also closed, and refuses new jobs.")
    reason = "It refuses new jobs. Waiting ones still start, and running ones carry on."
    if queue.follows_parent:
        reason += f" It was closed with its cluster queue {queue.parent}."
    return _Condition(QueueState.CLOSED, reason, is_inherited=queue.follows_parent)


def _reported_condition(queue: QueueRecord) -> _Condition:
    reported = queue.reported
    if reported.active is None:
        reason = "Kueue has not reported on it. Is its controller running?"
        return _Condition(QueueState.UNKNOWN, reason)
    if reported.active or reported.reason in _DERIVED_REASONS:
        return _Condition(QueueState.OPEN)
    return _Condition(QueueState.BROKEN, reported.message or reported.reason)


def _inherited_condition(queue: QueueRecord, parent: QueueState) -> _Condition:
    """Return the condition of a local queue, given the state of its cluster queue."""
    if parent in (QueueState.OPEN, QueueState.UNKNOWN):
        reported = _reported_condition(queue)
        return reported._replace(is_inherited=reported.state == parent != QueueState.OPEN)
    state = QueueState.PAUSED if parent == QueueState.PAUSED else QueueState.BROKEN
    return _Condition(state, f"Its cluster queue {queue.parent} is {parent}.", is_inherited=True)


def _orphan_condition(queue: QueueRecord, cluster_state: ClusterState) -> _Condition:
    """Return the condition of a local queue whose cluster queue we do not have."""
    if not queue.parent:
        return _Condition(QueueState.BROKEN, "It names no cluster queue.")
    is_confirmed = queue.reported.reason == "ClusterQueueDoesNotExist"
    if is_confirmed or kinds.CLUSTER_QUEUE not in cluster_state.outdated:
        reason = f"Its cluster queue {queue.parent} does not exist."
        return _Condition(QueueState.BROKEN, reason, unconfirmed=not is_confirmed)
    if queue.reported.active:
        return _Condition(QueueState.OPEN)
    reason = "Cluster queues cannot be read."
    if queue.reported.reason == "ClusterQueueIsInactive":
        reason += f" Kueue says that {queue.parent} is paused or broken."
    return _Condition(QueueState.UNKNOWN, reason)


def totals(stats: Stats, setup: Setup) -> list[QuotaRow]:
    added = sum_root_usage(stats[root] for root in Hierarchy.of(stats).roots)
    return [QuotaRow.of(usage, Headroom(maximum=usage.nominal)) for usage in added]


def quota_rows(
    stats: Stats, wanted: Iterable[QueueKey], setup: Setup, nodes: NodeTotals | None = None
) -> dict[QueueKey, list[QuotaRow]]:
    """Add to the usage of the wanted queues what is available, what is lent, and the maximum."""
    wanted = list(wanted)
    stats = merge_siblings(stats, wanted)
    hierarchy = Hierarchy.of(stats)
    roots = {hierarchy.path(key)[-1] for key in wanted}
    trees = build_trees({key: stats[key] for key in hierarchy.below(roots)}, hierarchy)

    @cache
    def by_flavor_resource(key: QueueKey) -> dict[FlavorResource, ResourceUsage]:
        return {usage.flavor_resource: usage for usage in stats[key].usage}

    def headroom(key: QueueKey, flavor_resource: FlavorResource) -> Headroom:
        if key.level == Level.LOCAL_QUEUE:
            parent = hierarchy.parent.get(key)
            return headroom(parent, flavor_resource)._replace(lent=None) if parent else Headroom()
        usage = by_flavor_resource(key).get(flavor_resource)
        if usage is None or (key.level == Level.CLUSTER_QUEUE and usage.own_nominal is None):
            return Headroom(ZERO, ZERO, ZERO)  # A queue gets nothing that it does not list.
        of_root = by_flavor_resource(hierarchy.path(key)[-1])[flavor_resource]
        if key in hierarchy.under_cycle or of_root.nominal is None:
            return Headroom()
        tree = trees[flavor_resource]
        if of_root.allocated is None:
            return Headroom(maximum=tree.maximum(key))
        available = max(ZERO, tree.available(key))
        lent = max(ZERO, tree.nominal[key] - (usage.allocated or ZERO) - available)
        return Headroom(available, tree.maximum(key), lent)

    return {
        key: [QuotaRow.of(row, headroom(key, row.flavor_resource)) for row in stats[key].usage]
        for key in wanted
    }


def is_usage_known(root: QueueKey, hierarchy: Hierarchy, stats: Stats) -> bool:
    """Tell whether the stats of a tree are complete enough to compute with."""
    amounts = ((usage.nominal, usage.allocated) for usage in stats[root].usage)
    return root not in hierarchy.under_cycle and all(None not in pair for pair in amounts)


def build_trees(stats: Stats, hierarchy: Hierarchy) -> QuotaTrees:
    quotas: defaultdict[FlavorResource, dict[QueueKey, Quota]] = defaultdict(dict)
    allocated: defaultdict[FlavorResource, dict[QueueKey, Decimal]] = defaultdict(dict)
    for key, queue_stats in stats.items():
        is_cluster_queue = key.level == Level.CLUSTER_QUEUE
        for usage in queue_stats.usage:
            flavor_resource = usage.flavor, usage.resource
            if usage.own_nominal is not None:
                limits = usage.borrowing_limit, usage.lending_limit
                quotas[flavor_resource][key] = Quota(*flavor_resource, usage.own_nominal, *limits)
            if is_cluster_queue and usage.allocated:
                allocated[flavor_resource][key] = usage.allocated
    return quota_trees(hierarchy, quotas, allocated)


def merge_siblings(stats: Stats, wanted: Iterable[QueueKey]) -> Stats:
    """Merge into one a cohort's cluster queues that are unwanted and have no lending limit.

    That keeps the trees small, and changes nothing for the wanted queues."""
    needed = {step for key in wanted for step in (key, key.above(stats[key].parent))}
    needed.update(key for key in stats if key.level == Level.COHORT)
    kept = {key: row for key, row in stats.items() if key in needed or not row.lends_all}
    for cohort, members in Hierarchy.of(kept).children.items():
        if cohort.level == Level.COHORT:
            merged_key = QueueKey(Level.CLUSTER_QUEUE, "", cohort.name)  # No real queue's key.
            usage = _remainder(kept[cohort], [kept[member] for member in members])
            kept[merged_key] = QueueStats(parent=cohort.name, usage=usage)
    return kept


def _remainder(cohort: QueueStats, members: Iterable[QueueStats]) -> tuple[ResourceUsage, ...]:
    """Return what the cohort's sums hold beyond its own quota and these members."""
    rows = {row.flavor_resource: row for row in cohort.usage}
    nominal = {key: (row.nominal or ZERO) - (row.own_nominal or ZERO) for key, row in rows.items()}
    allocated = {key: row.allocated or ZERO for key, row in rows.items()}
    for member in members:
        for row in member.usage:
            if (key := row.flavor_resource) in rows:
                nominal[key] -= row.nominal or ZERO
                allocated[key] -= row.allocated or ZERO
    return tuple(ResourceUsage(*key, allocated[key], own_nominal=nominal[key]) for key in rows)
