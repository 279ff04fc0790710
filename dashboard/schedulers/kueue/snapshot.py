"""Holds one tree of cohorts as Kueue's scheduler sees it: quota, usage, and who holds it."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, QueueRecord, Quota
from dashboard.domain.quota_tree import QuotaTrees, ResourceNode, quota_trees
from dashboard.domain.workloads import PodSet
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import policies
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.eligibility import cluster_queue_obstacles
from dashboard.schedulers.kueue.flavors import Amounts, FlavorRequest, ResourceGroups
from dashboard.schedulers.kueue.limits import QueueLimits
from dashboard.schedulers.kueue.releases import Behaviors, assumed_behaviors
from dashboard.schedulers.kueue.topology.rooms import TopologyRooms
from dashboard.schedulers.kueue.topology.usage import DomainUsage

FINAL_SHARE, INITIAL_SHARE = "LessThanOrEqualToFinalShare", "LessThanInitialShare"

FlavorResources = tuple[FlavorResource, ...]

_ZERO_WEIGHT = 1e-60  # A borrower of weight 0 has a greater share than any other.
by_eviction_order = attrgetter("eviction_order")


@dataclass(slots=True, eq=False)
class AdmittedWorkload:
    """Describes a workload that holds quota, perhaps as a reservation. Times are in seconds."""

    uid: str
    queue: ClusterQueueSnapshot
    priority: int
    queued_at: float
    reserved_at: float
    usage: Amounts
    is_evicted: bool = False  # It keeps its quota until its pods have gone.
    eviction_order: tuple[bool, int, float, str] = field(init=False)  # The least goes first.
    domains: Sequence[DomainUsage] = ()  # This is the room that it takes in topologies.

    def add_usage(self) -> None:
        self.queue.add_usage(self.usage)
        if self.domains:
            self.queue.snapshot.add_to_domains(self.domains)

    def remove_usage(self) -> None:
        self.queue.remove_usage(self.usage)
        if self.domains:
            self.queue.snapshot.add_to_domains(self.domains, -1)


class IncomingWorkload(NamedTuple):
    """Describes a workload that the scheduler tries to admit."""

    queue: ClusterQueueSnapshot
    requests: Sequence[FlavorRequest]
    priority: int = 0
    queued_at: float = inf  # In seconds. A job that has not been submitted is the newest of all.
    pod_sets: Sequence[PodSet] = ()  # Only partial admission and topologies need these.
    # For each request, this is the flavor at which the attempt begins. If empty, it is the first.
    next_flavors: tuple[int, ...] = ()
    namespace: str | None = None  # Without it, only quota is checked, and no topology.


_Failures = list[tuple[IncomingWorkload, Amounts]]  # Each has the usage that it searched for.


class _ResourceNodes(dict[FlavorResource, ResourceNode]):
    def __init__(self, key: QueueKey, trees: QuotaTrees) -> None:
        self._key, self._trees = key, trees

    def __missing__(self, flavor_resource: FlavorResource) -> ResourceNode:
        return self.setdefault(flavor_resource, self._trees[flavor_resource].node(self._key))


class CohortMember:
    """Has what the snapshots of cluster queues and of cohorts share: quota, usage and a share."""

    height = 0  # This is the number of levels below it.

    def __init__(self, record: QueueRecord, snapshot: Snapshot) -> None:
        self.record, self.snapshot, key = record, snapshot, record.key
        parent_key = snapshot.hierarchy.parent.get(key)
        self.parent = snapshot.cohorts[parent_key] if parent_key else None
        # The path leads from itself up to the root.
        self.path: list[CohortMember] = [self, *(self.parent.path if self.parent else ())]
        self.nodes = _ResourceNodes(key, snapshot.trees)
        self._share: float | None = None

    def is_borrowing(self, flavor_resources: Iterable[FlavorResource]) -> bool:
        for flavor_resource in flavor_resources:
            node = self.nodes[flavor_resource]
            if node.usage > node.subtree_quota:
                return True
        return False

    @property
    def share(self) -> float:
        """Return its dominant resource share, in thousandths and divided by its weight."""
        if self._share is None:
            dominant = max(self.borrowed_fractions().values(), default=ZERO)
            self._share = float(dominant * 1000) / self._weight if dominant else 0.0
        return self._share

    def borrowed_fractions(self) -> dict[str, Decimal]:
        """Return, for each resource that it borrows, its fraction of what its parent could lend."""
        fractions = {}
        for resource, lendable, nodes in self._borrowable:
            borrowed = ZERO
            for node in nodes:
                if node.usage > node.subtree_quota:
                    borrowed += node.usage - node.subtree_quota
            if borrowed:
                fractions[resource] = borrowed / lendable
        return fractions

    @property
    def flavor_resources(self) -> FlavorResources:
        return tuple((quota.flavor, quota.resource) for quota in self.record.quotas)

    @cached_property
    def _weight(self) -> float:
        return policies.weight_of(self.record) or _ZERO_WEIGHT

    @cached_property
    def _borrowable(self) -> list[tuple[str, Decimal, list[ResourceNode]]]:
        """Return (resource, amount that the parent can lend, own quota nodes by flavor) tuples."""
        by_resource = defaultdict(list)
        for flavor, resource in self.snapshot.trees if self.height else self.flavor_resources:
            by_resource[resource].append(self.nodes[flavor, resource])
        lendable = self.parent.lendable if self.parent else {}
        lent = (name for name in by_resource if lendable.get(name))
        return [(name, lendable[name], by_resource[name]) for name in lent]


class CohortSnapshot(CohortMember):
    @cached_property
    def lendable(self) -> dict[str, Decimal]:
        """Return the most that its members could get of each resource, over all flavors."""
        total: defaultdict[str, Decimal] = defaultdict(Decimal)
        for flavor, resource in self.snapshot.trees:
            total[resource] += self.nodes[flavor, resource].potential_available
        return total


class ClusterQueueSnapshot(CohortMember):
    def __init__(self, record: QueueRecord, snapshot: Snapshot) -> None:
        super().__init__(record, snapshot)
        self.workloads: list[AdmittedWorkload] = []  # They are sorted by eviction order.
        self.admission = policies.admission_in_force(record, snapshot.behaviors)
        self.within_policy = policies.within_policy(record)
        self.reclaim_policy = policies.reclaim_policy(record)
        self.preempts = self.within_policy != "Never" or self.reclaim_policy != "Never"
        self.preempts_to_borrow = policies.borrow_policy(record) != "Never"

    @cached_property
    def is_active(self) -> bool:
        """Tell whether the queue admits. If not, it lends, but nothing in it is preempted."""
        state, hierarchy = self.snapshot.cluster_state, self.snapshot.hierarchy
        return not any(cluster_queue_obstacles(self.record, state, hierarchy))

    @cached_property
    def resource_groups(self) -> ResourceGroups:
        cache, listed = self.snapshot.resource_groups, self.flavor_resources
        if listed not in cache:
            state, behaviors = self.snapshot.cluster_state, self.snapshot.behaviors
            cache[listed] = ResourceGroups(self.record.quotas, state, behaviors)
        return cache[listed]

    @cached_property
    def limits(self) -> QueueLimits:
        return QueueLimits(self.snapshot.hierarchy.path(self.record.key), self.snapshot.trees)

    def add_usage(self, usage: Amounts) -> None:
        for flavor_resource, amount in usage.items():
            self.nodes[flavor_resource].add_usage(amount)
        for member in self.path:
            member._share = None

    def remove_usage(self, usage: Amounts) -> None:
        for flavor_resource, amount in usage.items():
            self.nodes[flavor_resource].add_usage(-amount)
        for member in self.path:
            member._share = None

    def fits(self, usage: Amounts) -> bool:
        return all(amount <= self.nodes[key].available() for key, amount in usage.items() if amount)

    def lender(self, flavor_resource: FlavorResource, amount: Decimal) -> CohortMember:
        """Return the queue or its lowest cohort that has `amount` unborrowed, or else the root."""
        for member in self.path:
            node = member.nodes[flavor_resource]
            if node.usage + amount <= node.subtree_quota:
                break
            if node.local_quota:
                amount -= node.local_available
        return member


class Snapshot:
    """Holds one tree of cohorts, or one cluster queue that has no cohort.

    A poll knows usage only from stats, and makes a `ClusterQueueSnapshot` of each queue that it
    explains. Preemption also needs all the `cluster_queues`, with their workloads."""

    def __init__(
        self, root: QueueKey, hierarchy: Hierarchy, cluster_state: ClusterState, trees: QuotaTrees
    ) -> None:
        self.topologies: TopologyRooms | None = None  # The snapshots of all trees share them.
        self.hierarchy, self.cluster_state, self.trees = hierarchy, cluster_state, trees
        self.behaviors = assumed_behaviors(cluster_state.setup)
        keys = hierarchy.below([root])
        self.queue_keys = [key for key in keys if key.level == Level.CLUSTER_QUEUE]
        self.cohorts: dict[QueueKey, CohortSnapshot] = {}  # Each comes after its parent.
        for key in keys:
            if key.level == Level.COHORT:
                self.cohorts[key] = CohortSnapshot(cluster_state.queues[key], self)
        for key, cohort in reversed(self.cohorts.items()):
            if hierarchy.children[key]:
                cohort.height = max(cohort.height, 1)
            if cohort.parent:
                cohort.parent.height = max(cohort.parent.height, cohort.height + 1)
        self.effort, self.max_effort = 0, inf  # A preview counts steps of like cost, to bound time.
        # Queues that list the same flavors and resources share their groups, and so the caches.
        self.resource_groups: dict[FlavorResources, ResourceGroups] = {}
        self.generation = 0  # It grows when a workload is added, evicted or removed.
        # The next two caches hold for one generation.
        self.failed_preemptions: dict[tuple[object, ...], _Failures] = {}
        self._borrowers: dict[FlavorResources, list[ClusterQueueSnapshot]] = {}

    @classmethod
    def empty(cls, root: QueueKey, hierarchy: Hierarchy, cluster_state: ClusterState) -> Snapshot:
        """Return a snapshot with the quota of the queues' specs, in which nothing runs yet."""
        quotas: defaultdict[FlavorResource, dict[QueueKey, Quota]] = defaultdict(dict)
        behaviors = assumed_behaviors(cluster_state.setup)
        for key in hierarchy.below([root]):
            for quota in policies.quotas_in_force(cluster_state.queues[key], behaviors):
                quotas[quota.flavor, quota.resource][key] = quota
        return cls(root, hierarchy, cluster_state, quota_trees(hierarchy, quotas, {}))

    @cached_property
    def cluster_queues(self) -> dict[str, ClusterQueueSnapshot]:
        records = self.cluster_state.queues
        return {key.name: ClusterQueueSnapshot(records[key], self) for key in self.queue_keys}

    @cached_property
    def has_fair_sharing(self) -> bool:
        """Go by the queues' status if they have any, as Kueue reads its ConfigMap only at start."""
        records = map(self.cluster_state.queues.get, self.queue_keys)
        statuses = [record.reported for record in records if record]
        if any(status.shares_fairly for status in statuses):
            return True
        if any(status.active is not None for status in statuses):
            return False
        configuration = configuration_of(self.cluster_state.setup)
        return configuration is not None and configuration.shares_fairly

    @cached_property
    def preemption_strategies(self) -> tuple[str, ...]:
        """Return the strategies by which fair sharing preempts, in the order that it tries them."""
        configuration = configuration_of(self.cluster_state.setup) or Configuration()
        return configuration.preemption_strategies or (FINAL_SHARE, INITIAL_SHARE)

    @property
    def is_out_of_effort(self) -> bool:
        """Tell whether the effort has run out. From then on, only unused quota is given out."""
        return self.effort > self.max_effort

    def borrowers(self, flavor_resources: FlavorResources) -> list[ClusterQueueSnapshot]:
        """Return the active cluster queues that borrow any of these flavors and resources."""
        if flavor_resources not in self._borrowers:
            self.effort += len(self.cluster_queues) // 4
            self._borrowers[flavor_resources] = [
                queue
                for queue in self.cluster_queues.values()
                if queue.workloads and queue.is_active and queue.is_borrowing(flavor_resources)
            ]
        return self._borrowers[flavor_resources]

    @contextmanager
    def assuming(self, behaviors: Behaviors, queue: ClusterQueueSnapshot) -> Iterator[None]:
        """Have one queue admit as another release would, until the block ends."""
        saved = self.behaviors, queue.admission, queue.resource_groups
        self.behaviors = behaviors
        queue.admission = policies.admission_in_force(queue.record, behaviors)
        queue.resource_groups = ResourceGroups(queue.record.quotas, self.cluster_state, behaviors)
        self.failed_preemptions.clear()
        try:
            yield
        finally:
            self.behaviors, queue.admission, queue.resource_groups = saved
            self.failed_preemptions.clear()

    def add_to_domains(self, domains: Sequence[DomainUsage], times: int = 1) -> None:
        if self.topologies and domains:
            self.topologies.now.add(domains, times)

    def add_workload(self, workload: AdmittedWorkload) -> None:
        workload.add_usage()
        self.add_candidate(workload)

    def add_candidate(self, workload: AdmittedWorkload) -> None:
        """List a workload whose usage is already counted, so that it can be preempted."""
        is_running = not workload.is_evicted
        workload.eviction_order = is_running, workload.priority, -workload.reserved_at, workload.uid
        insort(workload.queue.workloads, workload, key=by_eviction_order)
        self.next_generation()

    def remove_workload(self, workload: AdmittedWorkload) -> None:
        workloads = workload.queue.workloads
        del workloads[bisect_left(workloads, workload.eviction_order, key=by_eviction_order)]
        workload.remove_usage()
        self.next_generation()

    def mark_evicted(self, workload: AdmittedWorkload) -> None:
        self.remove_workload(workload)
        workload.is_evicted = True
        self.add_workload(workload)

    def next_generation(self) -> None:
        self.generation += 1
        self.failed_preemptions.clear()
        self._borrowers.clear()
