"""Answers the questions of polls, pages and fit checks about a cluster's pending workloads.

It builds the snapshot of each tree of cohorts, and leaves the causes to `queue_explainer.py`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from math import inf

from msgspec.structs import replace

from dashboard.domain.explanations import (
    AdmissionResult,
    Bottleneck,
    FitDetails,
    Obstacle,
)
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import QueueOrder, RequestRange, key_priority
from dashboard.domain.quantity import ZERO, add_up, join_all, pluralize
from dashboard.domain.queues import Hierarchy, Level, QueueKey, held_by_flavor_resource
from dashboard.domain.quota_tree import QuotaTrees
from dashboard.domain.workloads import WAITING_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes, eligibility, kinds, routing
from dashboard.schedulers.kueue.adjustments import ClusterCounting
from dashboard.schedulers.kueue.admission import (
    Assignment,
    Attempts,
    release_assumptions,
    try_admit,
)
from dashboard.schedulers.kueue.flavors import ResourceGroups, optional_pods
from dashboard.schedulers.kueue.limits import (
    invalidated_queues,
)
from dashboard.schedulers.kueue.node_obstacles import PendingNodeChecks
from dashboard.schedulers.kueue.node_outlook import NodeOutlook
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.pod_placer import PodPlacer
from dashboard.schedulers.kueue.queue_explainer import QueueExplainer, StuckQuota, needs_topology
from dashboard.schedulers.kueue.replicas import admit_replicas
from dashboard.schedulers.kueue.shortage import QuotaShortage
from dashboard.schedulers.kueue.simulate import AFTER_ALL_STORED, SimulatedKueue, SimulatedWorkload
from dashboard.schedulers.kueue.snapshot import (
    AdmittedWorkload,
    ClusterQueueSnapshot,
    FlavorResources,
    IncomingWorkload,
    Snapshot,
)
from dashboard.schedulers.kueue.stats import Stats, build_trees, is_usage_known, merge_siblings
from dashboard.schedulers.kueue.stuck_evictions import trees_with_only
from dashboard.schedulers.kueue.topology.rooms import TopologyRooms
from dashboard.schedulers.kueue.topology.usage import held_domains

_PRECEDENCE = {label: index for index, label in enumerate(causes.TITLES)}
_MAX_QUEUES_KEPT = 200  # A poll goes through thousands, one after another.


class KueueExplainer(PendingExplainer):
    def __init__(self, cluster_state: ClusterState, stats: Stats) -> None:
        self._cluster_state, self._stats = cluster_state, stats
        queues, unchanged = cluster_state.queues, cluster_state.unchanged
        parents = {key: queue.parent_key for key, queue in queues.items() if not key.namespace}
        parents |= {key: key.above(unchanged[key].parent) for key in unchanged}
        self._hierarchy = Hierarchy(parents)
        self._groups: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
        for group in cluster_state.workloads:
            self._groups[group.cluster_queue].append(group)
        self._snapshots: dict[QueueKey, Snapshot] = {}
        self._stuck_by_root: dict[QueueKey, StuckQuota | None] = {}
        self._explainers: dict[str, QueueExplainer] = {}
        self._resource_groups: dict[FlavorResources, ResourceGroups] = {}  # All trees share them.
        self._counting = ClusterCounting(cluster_state)
        self._placer = PodPlacer(cluster_state)
        self._topologies = TopologyRooms.of(cluster_state, cluster_state.workloads)
        self._node_checks = PendingNodeChecks(cluster_state)
        self.invalidation = self

    def order(self, cluster_queue: str) -> QueueOrder:
        explainer = self._explainer(cluster_queue)
        return explainer.order if explainer else QueueOrder(is_known=False)

    def obstacles(self, group: WorkloadGroup, sort_key: str) -> list[Obstacle]:
        status = group.scheduling_status
        is_on_hold = status.pending_reason == PendingReason.NOT_WAITING
        if group.state == WorkloadState.ADMITTED or is_on_hold:
            return []
        if group.state == WorkloadState.RESERVED:
            return list(eligibility.reservation_obstacles(status, self._cluster_state))
        if explainer := self._explainer(group.cluster_queue):
            obstacles = explainer.obstacles(group, sort_key)
            requests = explainer.smallest_requests(group)
            if on_nodes := self._node_checks.obstacle(explainer.queue, group, requests):
                obstacles.append(on_nodes)
            return sorted(obstacles, key=_precedence)
        obstacles = list(eligibility.queueing_obstacles(group, self._cluster_state))
        unplaced = causes.UNPLACED(what="its queues have changed since it was read")
        return sorted(obstacles, key=_precedence) or [unplaced]

    def request_ranges(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        if not (explainer := self._explainer(cluster_queue)):
            return ()
        waiting = (group for group in self._groups[cluster_queue] if group.state in WAITING_STATES)
        sizes = {size for group in waiting for size in explainer.request_ranges(group)}
        return tuple(sorted([*sizes, *explainer.watched_nodes()]))

    def invalidated(self, earlier: Stats, ranges: Mapping[str, Sequence[RequestRange]]) -> set[str]:
        """Return the cluster queues where a request may have begun or ceased to fit."""
        by_root: defaultdict[QueueKey, dict[QueueKey, Sequence[RequestRange]]] = defaultdict(dict)
        for name, sizes in ranges.items():
            key = QueueKey(Level.CLUSTER_QUEUE, name)
            of_quota = [size for size in sizes if not size.is_for_nodes]
            by_root[self._hierarchy.path(key)[-1]][key] = of_quota
        names: set[str] = set()
        for root, by_queue in by_root.items():
            before, after = self._trees(root, earlier), self._snapshot(root).trees
            names.update(invalidated_queues(self._hierarchy, before, after, by_queue))
        return names

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        explainer = self._explainer(group.cluster_queue)
        if not explainer or group.state == WorkloadState.RESERVED:
            return FitDetails()
        pod_sets = explainer.counter.resources(group).pod_sets
        nodes = NodeOutlook(explainer.queue, group, pod_sets, self._placer)
        details = FitDetails()
        if explainer.knows_usage:
            details = self._quota_details(explainer, group, nodes)
        if topology := explainer.topology_outlook(group):
            details = topology.added_to(details)
        if group.state == WorkloadState.PENDING and not details.node_shortage:
            details = nodes.with_shortage(details)
        is_new = group.state == WorkloadState.PENDING and not group.scheduling_hash
        return nodes.with_counts(details) if is_new else details

    def _quota_details(
        self, explainer: QueueExplainer, group: WorkloadGroup, nodes: NodeOutlook
    ) -> FitDetails:
        shortage = QuotaShortage(explainer.queue, explainer.smallest_requests(group))
        details, pod_sets = shortage.fit_details(nodes), explainer.counter.resources(group).pod_sets
        incoming = IncomingWorkload(explainer.queue, (), pod_sets=pod_sets)
        assumptions = list(explainer.counter.assumptions(group))
        assumptions += release_assumptions(incoming, Attempts.WITHOUT_PREEMPTION)
        assumptions += filter(
            None, [routing.namespace_assumption(group.namespace, self._cluster_state)]
        )
        requests = explainer.counter.resources(group).requests
        uncovered = [
            (name, requests[name])
            for name in explainer.coverage.uncovered(group).refused
            if name in requests
        ]
        details = details._replace(assumptions=assumptions, uncovered=uncovered)
        if not explainer.counter.count(group).unknown:
            counted = add_up(pod_set.requests for pod_set in explainer.coverage.demand(group))
            details = details._replace(counted_requests=counted)
        may_start_in_part = group.size > 1 or any(optional_pods(pod_sets))
        if may_start_in_part and not group.scheduling_hash:  # Only a new job has no hash.
            details = details._replace(pods_ever=self._pods_in_empty_cohort(explainer, group))
        if explainer.counter.count(group).whole:
            note = "It grows a job that runs, so it needs only what that does not hold yet."
            return details._replace(notes=[note])
        if any(optional_pods(group.resources.pod_sets)):
            note = "It would start with fewer pods, so these figures are for the fewest."
            return details._replace(notes=[note])
        return details

    def _pods_in_empty_cohort(self, explainer: QueueExplainer, group: WorkloadGroup) -> int:
        root = explainer.queue.path[-1].record.key
        empty = Snapshot.empty(root, self._hierarchy, self._cluster_state)
        queue = empty.cluster_queues[group.cluster_queue]
        pod_sets = explainer.counter.resources(group).pod_sets
        incoming = IncomingWorkload(
            queue, queue.resource_groups.requests(pod_sets), 0, pod_sets=pod_sets
        )
        if pods := try_admit(incoming, Attempts.WITHOUT_PREEMPTION).pods:
            return pods
        replicas = admit_replicas(incoming, group.size, Attempts.WITHOUT_PREEMPTION)
        return replicas.number * group.resources.pods

    def amount_of(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        """Return how much of the scarce resource a workload holds, held, or asks for."""
        resources = group.resources
        if held := held_by_flavor_resource(resources.held):
            return sum((held.get(key, ZERO) for key in bottleneck.flavor_resources), ZERO)
        if resources.final_flavors:
            competed = not set(resources.final_flavors).isdisjoint(bottleneck.flavors)
            return resources.requests.get(bottleneck.resource, ZERO) if competed else ZERO
        if not (explainer := self._explainer(group.cluster_queue)):
            return ZERO
        resources = explainer.counter.resources(group)
        return explainer.queue.resource_groups.demand_for(bottleneck, resources)

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | Obstacle | None:
        """Tell how a new job would start, or why it waits despite room; None if neither is sure."""
        group = workload.group
        explainer = self._explainer(group.cluster_queue)
        if not (explainer and explainer.knows_usage) or explainer.is_behind(group, group.sort_key):
            return None
        hint, topology = explainer.rules.topology_hint(group), explainer.topology_outlook(group)
        if hint and not (topology and topology.outranks(hint)):
            return None
        queue = self._with_candidates(explainer.queue, holders) if holders else explainer.queue
        pod_sets = explainer.counter.resources(group).pod_sets
        requests = queue.resource_groups.requests(pod_sets)
        incoming = IncomingWorkload(
            queue, requests, workload.priority, pod_sets=pod_sets, namespace=group.namespace
        )
        attempts = Attempts.ALL if holders else Attempts.WITHOUT_PREEMPTION
        assignment = try_admit(incoming, attempts)
        victims = [target.uid for target in assignment.targets if not target.is_evicted]
        if not (assignment.is_admissible or victims):
            return None
        if doubt := explainer.rules.reason_for_doubt(group):
            return causes.UNREAD(what=f"it may preempt other jobs, but {doubt}")
        strict = self._other_strict_queues(queue)
        if holders is None and any(other.head_may_reserve(assignment.usage) for other in strict):
            return None  # Only whole cycles tell who goes first, so this is no sure start.
        if holders is not None and (heads := [other.head for other in strict if other.head]):
            heads += filter(explainer.is_queued, explainer.with_hint(MessageHint.SKIPPED))
            victims, job = self._run_cycles(workload, heads, holders)
            if job.state == WorkloadState.PENDING:
                return _why_it_still_waits(assignment, victims)
            assignment = (job.assignment or assignment)._replace(targets=assignment.targets)
        elif not assignment.is_admissible:
            return _why_it_still_waits(assignment, victims)
        flavors = list(dict.fromkeys(flavor or "" for flavor, _ in assignment.usage))
        pods_now, batches = assignment.pods, [(assignment, 1)]
        if group.size > 1 and (replicas := admit_replicas(incoming, group.size, attempts)).number:
            flavors, victims = replicas.flavors, list(dict.fromkeys(victims + replicas.victims))
            pods_now, batches = replicas.number * group.resources.pods, replicas.batches
        if checks := queue.admission.checks_on(flavors):
            return self._wait_for_checks(checks, victims)
        notes, assumptions = list(_notes(assignment)), list(_topology_assumption(queue, assignment))
        if victims:  # `fit_details` lists the assumptions that do not depend on preemption.
            assumptions += release_assumptions(incoming, Attempts.ALL)
        result = AdmissionResult(flavors, bool(victims), victims, notes, pods_now, assumptions)
        placer = self._placer if holders is None else PodPlacer(self._cluster_state, holders)
        leaving = [*victims, *(target.uid for target in assignment.targets if target.is_evicted)]
        afterwards = PodPlacer(self._cluster_state, holders, leaving) if leaving else placer
        return NodeOutlook(queue, group, pod_sets, placer).placed(result, batches, afterwards)

    def _wait_for_checks(self, names: Sequence[str], victims: Sequence[str]) -> Obstacle:
        """Say what a new job would wait for once it has its quota."""
        known, checks = self._cluster_state.support.get(kinds.ADMISSION_CHECK.name, {}), []
        for name in names:
            controller = known[name].facts.get("controller", "") if name in known else ""
            purpose = causes.CHECK_PURPOSES.get(controller)
            checks.append(f"{purpose} (the check {name})" if purpose else f"the check {name}")
        by_evicting = f" by evicting {pluralize(len(victims), 'running job')}" if victims else ""
        return causes.WOULD_WAIT_FOR_CHECKS(
            checks=join_all(checks), by_evicting=by_evicting, victim_uids=list(victims)
        )

    def _other_strict_queues(self, queue: ClusterQueueSnapshot) -> list[QueueExplainer]:
        """Return the tree's other StrictFIFO queues. Kueue tries their heads in every cycle."""
        names = (key.name for key in queue.snapshot.queue_keys if key != queue.record.key)
        others = (self._explainer(name) for name in names if self._groups.get(name))
        return [other for other in others if other and other.rules.is_strict]

    def _run_cycles(
        self, job: WorkloadInfo, heads: Sequence[WorkloadGroup], holders: Sequence[WorkloadInfo]
    ) -> tuple[list[str], SimulatedWorkload]:
        """Schedule a new job beside the first of each of `heads`. Return the evicted and the job.

        The other workloads lose their local queue, so that none of them is tried. The pending
        ones still show which resources Kueue ignores or adds."""
        groups = self._cluster_state.workloads
        pending = (group for group in groups if group.sort_key and not group.resources.held)
        bystanders = [*holders, *map(_first_member, pending)]
        idle = [info._replace(group=replace(info.group, local_queue="")) for info in bystanders]
        kueue = SimulatedKueue(self._cluster_state, [*idle, *map(_first_member, heads)])
        kueue.submit(job._replace(uid=job.sort_key))
        running = {holder.uid for holder in holders if not holder.is_stopping}
        changed = (transition.uid for transition in kueue.schedule(AFTER_ALL_STORED))
        return [uid for uid in changed if uid in running], kueue.workloads[job.sort_key]

    def _with_candidates(
        self, queue: ClusterQueueSnapshot, holders: Sequence[WorkloadInfo]
    ) -> ClusterQueueSnapshot:
        """Return the same queue in a new snapshot, which also lists who holds the quota."""
        root = queue.path[-1].record.key
        snapshot = Snapshot(root, self._hierarchy, self._cluster_state, queue.snapshot.trees)
        snapshot.topologies = self._topologies
        for holder in holders:
            if its_queue := snapshot.cluster_queues.get(holder.group.cluster_queue):
                usage = held_by_flavor_resource(holder.group.resources.held)
                reserved_at = holder.reserved_at.timestamp() if holder.reserved_at else inf
                candidate = holder.uid, its_queue, holder.priority, 0, reserved_at, usage
                domains = (
                    list(held_domains(holder.group, self._cluster_state))
                    if self._topologies
                    else ()
                )
                snapshot.add_candidate(AdmittedWorkload(*candidate, holder.is_stopping, domains))
        return snapshot.cluster_queues[queue.record.name]

    def _trees(self, root: QueueKey, stats: Stats) -> QuotaTrees:
        """Build the quota trees below a root. They need not tell the unchanged queues apart."""
        stats = {key: stats[key] for key in self._hierarchy.below([root])}
        if not (unchanged := self._cluster_state.unchanged):
            return build_trees(stats, self._hierarchy)
        stats = merge_siblings(stats, (key for key in stats if key not in unchanged))
        return build_trees(stats, Hierarchy.of(stats))

    def _snapshot(self, root: QueueKey) -> Snapshot:
        if root not in self._snapshots:
            trees = self._trees(root, self._stats)
            self._snapshots[root] = Snapshot(root, self._hierarchy, self._cluster_state, trees)
            self._snapshots[root].resource_groups = self._resource_groups
            self._snapshots[root].topologies = self._topologies
        return self._snapshots[root]

    def _stuck_quota(self, root: QueueKey) -> StuckQuota | None:
        stalls = self._cluster_state.setup.stalls
        if root not in self._stuck_by_root and any(stall.holders for stall in stalls):
            stats = {key: self._stats[key] for key in self._hierarchy.below([root])}
            holders = [
                group
                for stall in stalls
                for group in stall.holders
                if QueueKey(Level.CLUSTER_QUEUE, group.cluster_queue) in stats
            ]
            stuck = StuckQuota(holders, trees_with_only(holders, stats)) if holders else None
            self._stuck_by_root[root] = stuck
        return self._stuck_by_root.get(root)

    def _explainer(self, name: str) -> QueueExplainer | None:
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        if name not in self._explainers and (record := self._cluster_state.queues.get(key)):
            if len(self._explainers) == _MAX_QUEUES_KEPT:
                self._explainers.clear()
            root = self._hierarchy.path(key)[-1]
            queue = ClusterQueueSnapshot(record, self._snapshot(root))
            knows_usage = is_usage_known(root, self._hierarchy, self._stats)
            rules = eligibility.QueueRules(record, self._groups[name], self._counting)
            self._explainers[name] = QueueExplainer(
                queue, rules, self._groups[name], knows_usage, self._stuck_quota(root)
            )
        return self._explainers.get(name)


def _precedence(obstacle: Obstacle) -> float:
    """Rank a cause. One with no label follows the queue's faults if it is decisive, or is last."""
    cause = obstacle.cause
    if cause.needs_other_nodes and cause.label == causes.NO_DOMAIN.label:
        # No quota would help, so this comes before every lack of quota.
        return _PRECEDENCE[causes.TOO_BIG.label] + (-0.5 if cause.blocks else 0.5)
    is_decisive = cause.blocks or cause.has_no_position
    return _PRECEDENCE.get(cause.label, _PRECEDENCE[causes.CYCLE.label] if is_decisive else inf)


def _first_member(group: WorkloadGroup) -> WorkloadInfo:
    """Return the first of a group's pending workloads. Its sort key stands in for its uid."""
    key = group.sort_key
    return WorkloadInfo(key, group, key, key_priority(key), None, None, None, False)


def _why_it_still_waits(assignment: Assignment, victims: Sequence[str]) -> Obstacle:
    """Blame the choice of flavors if that fails by itself, and else another queue's head."""
    cause = causes.PREEMPTS_FOR_HEAD if assignment.is_admissible else causes.PREEMPTS_IN_VAIN
    return cause(victims=pluralize(len(victims), "running job")) if victims else causes.HELD_BACK()


def _notes(assignment: Assignment) -> Iterator[str]:
    if assignment.is_partial:
        yield "It would start with fewer pods than it asks for."
    if any(target.is_evicted for target in assignment.targets):
        yield "It would first wait for the pods of jobs that are already being evicted."


def _topology_assumption(queue: ClusterQueueSnapshot, assignment: Assignment) -> Iterator[str]:
    if needs_topology(queue, assignment) and not assignment.domains:
        yield (
            "Its flavor has free nodes that are close enough together. Only Kueue knows that, and "
            "it admits the job only then."
        )
