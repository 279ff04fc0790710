"""Explains why each Workload waits, and in which order.

The state gives the cause, since Kueue's message is often absent or stale. The message outranks it
where it tells of an obstacle that the state does not show."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.explanations import (
    AdmissionResult,
    Bottleneck,
    Cause,
    FitDetails,
    HoldingJobs,
    Obstacle,
)
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import QueueOrder, RequestRange, key_priority
from dashboard.domain.quantity import ZERO, add_up, join_all, pluralize
from dashboard.domain.queues import Hierarchy, Level, QueueKey, held_by_flavor_resource
from dashboard.domain.quota_tree import QuotaTrees
from dashboard.domain.workloads import WAITING_STATES, PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes, eligibility, kinds, routing
from dashboard.schedulers.kueue.admission import (
    Assignment,
    Attempts,
    release_assumptions,
    try_admit,
)
from dashboard.schedulers.kueue.counting import ClusterCounting
from dashboard.schedulers.kueue.flavors import Amounts, FlavorRequest, ResourceGroups, optional_pods
from dashboard.schedulers.kueue.limits import (
    LimitKind,
    QueueLimits,
    QuotaLimit,
    could_fit,
    invalidated_queues,
    request_ranges,
)
from dashboard.schedulers.kueue.parsing.messages import TOPOLOGY_HINTS, MessageHint
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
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

_PRECEDENCE = {label: index for index, label in enumerate(causes.TITLES)}
_LASTING_TOPOLOGY_CAUSES: dict[str, Cause] = {
    MessageHint.NO_DOMAINS: causes.NO_DOMAINS,
    MessageHint.NO_NODE_MATCHES: causes.NO_NODE_MATCHES,
    MessageHint.BAD_TOPOLOGY_REQUEST: causes.BAD_TOPOLOGY_REQUEST,
}
_MAX_QUEUES_KEPT = 200  # A poll goes through thousands, one after another.


class _StuckQuota(NamedTuple):
    """Describes the evicted workloads of one tree that do not free their quota."""

    holders: Sequence[WorkloadGroup]
    trees: QuotaTrees  # Nothing else holds quota in these.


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
        self._stuck_by_root: dict[QueueKey, _StuckQuota | None] = {}
        self._explainers: dict[str, _QueueExplainer] = {}
        self._resource_groups: dict[FlavorResources, ResourceGroups] = {}  # All trees share them.
        self._counting = ClusterCounting(cluster_state)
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
            return sorted(explainer.obstacles(group, sort_key), key=_precedence)
        obstacles = eligibility.queueing_obstacles(group, self._cluster_state)
        unplaced = causes.UNPLACED(what="its queues have changed since it was read")
        return sorted(obstacles, key=_precedence) or [unplaced]

    def request_ranges(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        if not (explainer := self._explainer(cluster_queue)):
            return ()
        waiting = (group for group in self._groups[cluster_queue] if group.state in WAITING_STATES)
        sizes = {size for group in waiting for size in explainer.request_ranges(group)}
        return tuple(sorted(sizes))

    def invalidated(self, earlier: Stats, ranges: Mapping[str, Sequence[RequestRange]]) -> set[str]:
        """Return the cluster queues where a request may have begun or ceased to fit."""
        by_root: defaultdict[QueueKey, dict[QueueKey, Sequence[RequestRange]]] = defaultdict(dict)
        for name, sizes in ranges.items():
            key = QueueKey(Level.CLUSTER_QUEUE, name)
            by_root[self._hierarchy.path(key)[-1]][key] = sizes
        names: set[str] = set()
        for root, by_queue in by_root.items():
            before, after = self._trees(root, earlier), self._snapshot(root).trees
            names.update(invalidated_queues(self._hierarchy, before, after, by_queue))
        return names

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        explainer = self._explainer(group.cluster_queue)
        if not (explainer and explainer.knows_usage) or group.state == WorkloadState.RESERVED:
            return FitDetails()
        details = QuotaShortage(explainer.queue, explainer.smallest_requests(group)).fit_details()
        pod_sets = explainer.counter.resources(group).pod_sets
        incoming = IncomingWorkload(explainer.queue, (), pod_sets=pod_sets)
        assumptions = list(explainer.counter.assumptions(group))
        assumptions += release_assumptions(incoming, Attempts.WITHOUT_PREEMPTION)
        assumptions += filter(
            None, [routing.namespace_assumption(group.namespace, self._cluster_state)]
        )
        details = details._replace(assumptions=assumptions)
        if not explainer.counter.count(group).unknown:
            counted = add_up(pod_set.requests for pod_set in explainer.counter.demand(group))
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

    def _pods_in_empty_cohort(self, explainer: "_QueueExplainer", group: WorkloadGroup) -> int:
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
        if explainer.rules.topology_hint(group) or explainer.counter.count(group).unknown:
            return None
        queue = self._with_candidates(explainer.queue, holders) if holders else explainer.queue
        pod_sets = explainer.counter.resources(group).pod_sets
        requests = queue.resource_groups.requests(pod_sets)
        incoming = IncomingWorkload(queue, requests, workload.priority, pod_sets=pod_sets)
        attempts = Attempts.ALL if holders else Attempts.WITHOUT_PREEMPTION
        assignment = try_admit(incoming, attempts)
        victims = [target.uid for target in assignment.targets if not target.is_evicted]
        if not (assignment.is_admissible or victims):
            return None
        strict = self._other_strict_queues(queue)
        if holders is None and any(other.head_may_reserve(assignment.usage) for other in strict):
            return None  # Only whole cycles tell who goes first, so this is no sure start.
        if holders is not None and (heads := [other.head for other in strict if other.head]):
            heads += filter(explainer.is_queued, explainer.with_hint(MessageHint.SKIPPED))
            victims, job = self._run_cycles(workload, heads, holders)
            if job.state == WorkloadState.PENDING:
                return _why_it_still_waits(assignment, victims)
            assignment = assignment._replace(usage=job.usage, is_partial=job.is_partial)
        elif not assignment.is_admissible:
            return _why_it_still_waits(assignment, victims)
        flavors = list(dict.fromkeys(flavor or "" for flavor, _ in assignment.usage))
        pods_now = assignment.pods if assignment.is_partial else None
        if group.size > 1 and (replicas := admit_replicas(incoming, group.size, attempts)).number:
            flavors, victims = replicas.flavors, list(dict.fromkeys(victims + replicas.victims))
            pods_now = replicas.number * group.resources.pods
        if checks := queue.admission.checks_on(flavors):
            return self._wait_for_checks(checks, victims)
        notes, assumptions = list(_notes(assignment)), [_node_assumption(queue, assignment)]
        if victims:  # `fit_details` lists the assumptions that do not depend on preemption.
            assumptions += release_assumptions(incoming, Attempts.ALL)
        return AdmissionResult(flavors, bool(victims), victims, notes, pods_now, assumptions)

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

    def _other_strict_queues(self, queue: ClusterQueueSnapshot) -> list["_QueueExplainer"]:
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
        for holder in holders:
            if its_queue := snapshot.cluster_queues.get(holder.group.cluster_queue):
                usage = held_by_flavor_resource(holder.group.resources.held)
                reserved_at = holder.reserved_at.timestamp() if holder.reserved_at else inf
                candidate = holder.uid, its_queue, holder.priority, 0, reserved_at, usage
                snapshot.add_candidate(AdmittedWorkload(*candidate, holder.is_stopping))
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
        return self._snapshots[root]

    def _stuck_quota(self, root: QueueKey) -> _StuckQuota | None:
        stalls = self._cluster_state.setup.stalls
        if root not in self._stuck_by_root and any(stall.holders for stall in stalls):
            stats = {key: self._stats[key] for key in self._hierarchy.below([root])}
            holders = [
                group
                for stall in stalls
                for group in stall.holders
                if QueueKey(Level.CLUSTER_QUEUE, group.cluster_queue) in stats
            ]
            stuck = _StuckQuota(holders, trees_with_only(holders, stats)) if holders else None
            self._stuck_by_root[root] = stuck
        return self._stuck_by_root.get(root)

    def _explainer(self, name: str) -> "_QueueExplainer | None":
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        if name not in self._explainers and (record := self._cluster_state.queues.get(key)):
            if len(self._explainers) == _MAX_QUEUES_KEPT:
                self._explainers.clear()
            root = self._hierarchy.path(key)[-1]
            queue = ClusterQueueSnapshot(record, self._snapshot(root))
            knows_usage = is_usage_known(root, self._hierarchy, self._stats)
            rules = eligibility.QueueRules(record, self._groups[name], self._counting)
            self._explainers[name] = _QueueExplainer(
                queue, rules, self._groups[name], knows_usage, self._stuck_quota(root)
            )
        return self._explainers.get(name)


def _precedence(obstacle: Obstacle) -> float:
    """Rank a cause. One with no label follows the queue's faults if it is decisive, or is last."""
    cause = obstacle.cause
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


def _node_assumption(queue: ClusterQueueSnapshot, assignment: Assignment) -> str:
    if _needs_topology(queue, assignment):
        return (
            "Its flavor has free nodes that are close enough together. Only Kueue knows that, and "
            "it admits the job only then."
        )
    return "The nodes have room for its pods. Only quota is checked."


def _needs_topology(queue: ClusterQueueSnapshot, assignment: Assignment) -> bool:
    return any(queue.resource_groups.has_topology(flavor) for flavor, _ in assignment.usage)


class _QueueExplainer:
    """Explains the pending workloads of one cluster queue."""

    def __init__(
        self,
        queue: ClusterQueueSnapshot,
        rules: eligibility.QueueRules,
        groups: Sequence[WorkloadGroup],
        knows_usage: bool,
        stuck: _StuckQuota | None,
    ) -> None:
        self._stuck = stuck
        self.queue, self._groups, self.knows_usage = queue, groups, knows_usage
        snapshot = queue.snapshot
        self._cluster_state = state = snapshot.cluster_state
        self.rules, self.counter = rules, rules.counter
        obstacles = eligibility.cluster_queue_obstacles(queue.record, state, snapshot.hierarchy)
        self._queue_obstacles = list(obstacles)
        self._hints = {group.scheduling_status.message_hint for group in groups}

    def smallest_requests(self, group: WorkloadGroup) -> list[FlavorRequest]:
        return self.queue.resource_groups.smallest_requests(self.counter.resources(group))

    def request_ranges(self, group: WorkloadGroup) -> Iterable[RequestRange]:
        requests = self.smallest_requests(group)
        if pod_sets := self._shrinkable_pod_sets(group):
            requests = [*requests, *self.queue.resource_groups.requests(pod_sets)]
        return request_ranges(requests)

    @cached_property
    def order(self) -> QueueOrder:
        turns = self.rules.local_queue_turns()
        suffix = "-by-usage" if turns else ""
        if self.rules.is_strict:
            head = self.head.sort_key if self.head else ""
            return QueueOrder(f"strict{suffix}", turns=turns, head=head)
        preempting = (group.sort_key for group in self.with_hint(MessageHint.PREEMPTING))
        return QueueOrder(f"best-effort{suffix}", turns=turns, front=min(preempting, default=""))

    def head_may_reserve(self, usage: Amounts) -> bool:
        """Tell whether Kueue may reserve some of `usage` for the queue's head, which lacks quota.

        It does not if the queue could always reclaim its own quota later."""
        if self.queue.reclaim_policy == "Any" or not (self.head and self.queue.is_active):
            return False
        wants_some = any(size.flavor_resource in usage for size in self.request_ranges(self.head))
        return wants_some and not self._is_head_blocked

    def with_hint(self, hint: MessageHint) -> list[WorkloadGroup]:
        return [group for group in self._groups if group.scheduling_status.message_hint == hint]

    def is_behind(self, group: WorkloadGroup, sort_key: str) -> bool:
        """Tell whether a workload comes after the head of a StrictFIFO queue."""
        if not (self.order.head and self.head):
            return False
        head = self.order.rank(self.head.namespace, self.head.local_queue, self.head.sort_key)
        return self.order.rank(group.namespace, group.local_queue, sort_key) > head

    def obstacles(self, group: WorkloadGroup, sort_key: str) -> list[Obstacle]:
        obstacles = self._obstacles_at_head(group)
        if self.is_behind(group, sort_key) and self.is_queued(group):
            cause = causes.BEHIND_BLOCKED_HEAD if self._is_head_blocked else causes.BEHIND_HEAD
            obstacles.append(cause())
        return obstacles or [self._why_it_waits_despite_quota(group)]

    def _obstacles_at_head(self, group: WorkloadGroup) -> list[Obstacle]:
        """Return what would stop the workload even if it were first in its queue."""
        return [*self._entry_obstacles(group), *self._queue_obstacles, *self._fit_obstacles(group)]

    def _entry_obstacles(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        yield from eligibility.queueing_obstacles(group, self._cluster_state)
        if unselected := self.rules.namespace_obstacle(group.namespace):
            yield unselected

    def _fit_obstacles(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        """Yield what the queue's resources, flavors, quota and topology lack for the workload."""
        yield from self._request_obstacles(group)
        requests = self.smallest_requests(group)
        if unmatched := [request for request in requests if not request.options]:
            yield _no_matching_flavor(unmatched)
            requests = [request for request in requests if request.options]
        if not self.knows_usage:
            if not self._queue_obstacles:
                yield causes.UNREAD(what="what its cohort has cannot be read")
            return
        assignment = self._try_admit(group, requests)
        hint, topology_hint = group.scheduling_status.message_hint, self.rules.topology_hint(group)
        if limit := assignment.limit:
            if holders := self._stuck_holders_in_the_way(requests):
                cause = causes.BEHIND_STUCK_EVICTION
                if hint == MessageHint.PREEMPTING:
                    cause = dataclasses.replace(cause, label=causes.PREEMPTING.label)
                yield cause(holders=HoldingJobs(holders))
                return
            yield from self._quota_obstacles(group, requests, limit)
        if fault := self._placement_fault(group):
            yield causes.NO_TOPOLOGY_FLAVOR(fault=fault)
        elif topology_hint == MessageHint.UNPLACEABLE:
            yield causes.BAD_TOPOLOGY_REQUEST()
        elif hint == MessageHint.PREEMPTING and (limit or _needs_topology(self.queue, assignment)):
            yield causes.PREEMPTING()
        elif hint in TOPOLOGY_HINTS or (topology_hint and not limit):
            # The message is about one flavor. On another, the nodes may only be busy.
            has_choice = any(len(request.options) > 1 for request in requests)
            lasting = None if has_choice else _LASTING_TOPOLOGY_CAUSES.get(topology_hint)
            yield (lasting or causes.NO_DOMAIN)()

    def _stuck_holders_in_the_way(self, requests: Sequence[FlavorRequest]) -> list[WorkloadGroup]:
        """Return the evicted workloads without whose quota these requests can never fit."""
        if not (self._stuck and could_fit(requests, self.queue.limits.maximum)):
            return []
        path = self.queue.snapshot.hierarchy.path(self.queue.record.key)
        if could_fit(requests, QueueLimits(path, self._stuck.trees).available):
            return []
        wanted = {size.flavor_resource for size in request_ranges(requests)}
        return [
            group
            for group in self._stuck.holders
            if not wanted.isdisjoint(held_by_flavor_resource(group.resources.held))
        ]

    def _placement_fault(self, group: WorkloadGroup) -> str:
        """Say why a pod set gets no topology, unless Kueue may count other requests than we do."""
        counted = self.counter.count(group)
        if counted.unknown or counted.is_guessed:
            return ""
        return self.queue.resource_groups.placement_fault(counted.resources.pod_sets)

    def _request_obstacles(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        """Yield what is wrong with the workload's requests, however much quota is free."""
        counted, coverage = self.counter.count(group), self.counter.coverage(group)
        if counted.violation and group.scheduling_status.message_hint != MessageHint.LIMIT_RANGE:
            yield causes.OUTSIDE_LIMIT_RANGE(violation=counted.violation)
        if counted.device_fault:
            yield causes.DEVICES_REFUSED(fault=counted.device_fault)
        if coverage.refused:
            added, requests = self.counter.added_resources(group), counted.resources.requests
            names_by_cause = defaultdict(list)
            for name in coverage.refused:
                if name in added:
                    names_by_cause[causes.ADDITION_NOT_COVERED].append(name)
                elif requests[name] or not all(pods.count for pods in counted.resources.pod_sets):
                    names_by_cause[causes.NOT_COVERED].append(name)
                else:
                    names_by_cause[causes.ZERO_NOT_COVERED].append(name)
            yield from (cause(names=join_all(names)) for cause, names in names_by_cause.items())
        elif coverage.doubtful:
            fault = self._cluster_state.setup.configuration_fault
            yield causes.MAYBE_NOT_COVERED(names=join_all(coverage.doubtful), fault=fault)

    def _quota_obstacles(
        self, group: WorkloadGroup, requests: Sequence[FlavorRequest], limit: QuotaLimit
    ) -> Iterator[Obstacle]:
        """Word the limit that stops the workload, unless it rests on a guess at its requests."""
        if whole := self.counter.count(group).whole:
            # The slice that it replaces keeps its quota, so the queue must hold the two together.
            all_requests = self.queue.resource_groups.requests(whole.pod_sets)
            whole_limit = self.queue.limits.exceeded_by(all_requests)
            if whole_limit and whole_limit.kind is LimitKind.MAXIMUM:
                requests, limit = all_requests, whole_limit
        for obstacle in QuotaShortage(self.queue, requests).obstacles(limit):
            resource = str(obstacle.facts.get("resource"))
            if obstacle.blocks and not self.counter.is_counted_for_sure(group, resource):
                fault = self._cluster_state.setup.configuration_fault
                yield causes.MAYBE_TOO_BIG(resource=resource, fault=fault)
            else:
                yield obstacle

    def _try_admit(self, group: WorkloadGroup, matched: Sequence[FlavorRequest]) -> Assignment:
        """Try the workload, given those of its smallest requests that match a flavor."""
        pod_sets = self._shrinkable_pod_sets(group)
        workload = IncomingWorkload(self.queue, matched)
        if pod_sets and len(matched) == len(self.smallest_requests(group)):
            requests = self.queue.resource_groups.requests(pod_sets)
            workload = IncomingWorkload(self.queue, requests, pod_sets=pod_sets)
        return try_admit(workload, Attempts.WITHOUT_PREEMPTION)

    def _shrinkable_pod_sets(self, group: WorkloadGroup) -> Sequence[PodSet]:
        """Return the workload's pod sets if there are several and some can shrink.

        Any other workload is admitted exactly if it would be with its fewest pods."""
        pod_sets = group.resources.pod_sets
        if len(pod_sets) > 1 and any(optional_pods(pod_sets)):
            return self.counter.resources(group).pod_sets
        return ()

    def _why_it_waits_despite_quota(self, group: WorkloadGroup) -> Obstacle:
        """Return the likeliest cause for a workload that is pending although it would fit."""
        if group.scheduling_status.message_hint == MessageHint.UNRECOGNISED:
            return causes.UNRECOGNISED()
        if unknown := self.counter.count(group).unknown:
            return causes.UNREAD(what=f"there is quota for what it requests, but {unknown}")
        # A poll does not read the other queues' heads. A skipped workload stays the head of its
        # own queue, so Kueue's message on that one speaks for those behind it too.
        if MessageHint.SKIPPED in self._hints:
            return causes.HELD_BACK(is_sure=False)
        flavors = self.queue.resource_groups.flavors
        if not self._cluster_state.flavors.keys() >= flavors:
            return causes.UNREAD(what="there is quota, but the queue's flavors cannot be read")
        is_untried = not group.scheduling_status.message_hint
        requests = self.smallest_requests(group)
        if is_untried and _needs_topology(self.queue, self._try_admit(group, requests)):
            return causes.UNREAD(what="there is quota, but only Kueue knows if nodes are free")
        # Kueue may then pick a flavor on which it hopes to preempt, and find too few targets there.
        policy = self.queue.admission
        tries_preempting = policy.preempts_before_next_flavor or policy.prefers_preempting
        has_choice = any(len(request.options) > 1 for request in requests)
        if self.queue.preempts and tries_preempting and has_choice:
            what = "there is quota, but Kueue may prefer a flavor on which it cannot make room"
            return causes.UNREAD(what=what, is_sure=False)
        return causes.NOT_RETRIED(is_sure=False)

    def is_queued(self, group: WorkloadGroup) -> bool:
        """Tell whether Kueue tries the workload. Even StrictFIFO skips unselected namespaces."""
        return bool(group.sort_key) and not any(
            obstacle.cause.has_no_position or obstacle.cause.label == causes.NOT_SELECTED.label
            for obstacle in self._entry_obstacles(group)
        )

    @cached_property
    def head(self) -> WorkloadGroup | None:
        rank = QueueOrder(turns=self.rules.local_queue_turns()).rank
        return min(
            filter(self.is_queued, self._groups),
            key=lambda group: rank(group.namespace, group.local_queue, group.sort_key),
            default=None,
        )

    @cached_property
    def _is_head_blocked(self) -> bool:
        """Tell whether the head can never start, through a fault of its own."""
        obstacles = self._obstacles_at_head(self.head) if self.head else []
        blocking = (obstacle for obstacle in obstacles if obstacle.blocks)
        return any(obstacle not in self._queue_obstacles for obstacle in blocking)


def _no_matching_flavor(requests: Sequence[FlavorRequest]) -> Obstacle:
    """Blame a taint only if a toleration would give each of these requests a flavor."""
    taints = []
    for request in requests:
        mismatches = request.flavors.items()
        curable = [(name, why.taint) for name, why in mismatches if why and not why.reason]
        if not curable:
            reasons = " ".join(f"For {name}, {why}." for name, why in mismatches)
            return causes.MISMATCHED(resources=join_all(request.amounts), reasons=reasons)
        taints += curable
    flavor, taint = taints[0]
    return causes.TAINTED(resources=join_all(requests[0].amounts), flavor=flavor, taint=taint)
