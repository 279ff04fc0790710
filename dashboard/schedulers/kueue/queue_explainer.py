"""Finds the obstacles of the pending workloads in one cluster queue, and their order.

The state gives the cause, since Kueue's message is often absent or stale. The message outranks it
where it tells of an obstacle that the state does not show."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from dashboard.domain.explanations import (
    Cause,
    HoldingJobs,
    Obstacle,
)
from dashboard.domain.pending_queues import QueueOrder, RequestRange
from dashboard.domain.quantity import join_all
from dashboard.domain.queues import held_by_flavor_resource
from dashboard.domain.quota_tree import QuotaTrees
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.kueue import causes, eligibility
from dashboard.schedulers.kueue.admission import (
    Assignment,
    Attempts,
    try_admit,
)
from dashboard.schedulers.kueue.flavors import Amounts, FlavorRequest, optional_pods, smallest
from dashboard.schedulers.kueue.limits import (
    LimitKind,
    QueueLimits,
    QuotaLimit,
    could_fit,
    request_ranges,
)
from dashboard.schedulers.kueue.parsing.messages import TOPOLOGY_HINTS, MessageHint
from dashboard.schedulers.kueue.shortage import QuotaShortage
from dashboard.schedulers.kueue.snapshot import (
    ClusterQueueSnapshot,
    IncomingWorkload,
)
from dashboard.schedulers.kueue.topology.outlook import HINTS_ON_NODES, TopologyOutlook

_LASTING_TOPOLOGY_CAUSES: dict[str, Cause] = {
    MessageHint.NO_DOMAINS: causes.NO_DOMAINS,
    MessageHint.NO_NODE_MATCHES: causes.NO_NODE_MATCHES,
    MessageHint.BAD_TOPOLOGY_REQUEST: causes.BAD_TOPOLOGY_REQUEST,
}


class StuckQuota(NamedTuple):
    """Describes the evicted workloads of one tree that do not free their quota."""

    holders: Sequence[WorkloadGroup]
    trees: QuotaTrees  # Nothing else holds quota in these.


def needs_topology(queue: ClusterQueueSnapshot, assignment: Assignment) -> bool:
    return any(queue.resource_groups.has_topology(flavor) for flavor, _ in assignment.usage)


class QueueExplainer:
    """Explains the pending workloads of one cluster queue."""

    def __init__(
        self,
        queue: ClusterQueueSnapshot,
        rules: eligibility.QueueRules,
        groups: Sequence[WorkloadGroup],
        knows_usage: bool,
        stuck: StuckQuota | None,
    ) -> None:
        self._stuck = stuck
        self.queue, self._groups, self.knows_usage = queue, groups, knows_usage
        snapshot = queue.snapshot
        self._cluster_state = state = snapshot.cluster_state
        self.rules, self.counter, self.coverage = rules, rules.counter, rules.coverage
        obstacles = eligibility.cluster_queue_obstacles(queue.record, state, snapshot.hierarchy)
        self._queue_obstacles = list(obstacles)
        # These are the flavors on whose nodes' free room a cause that was asked for depends.
        self._awaited_flavors: set[str] = set()
        self._hints = {group.scheduling_status.message_hint for group in groups}

    def smallest_requests(self, group: WorkloadGroup) -> list[FlavorRequest]:
        return self.queue.resource_groups.smallest_requests(self.counter.resources(group))

    def topology_outlook(self, group: WorkloadGroup) -> TopologyOutlook | None:
        if not self.queue.snapshot.topologies:
            return None
        return TopologyOutlook.of(self.queue, group, self.counter.resources(group).pod_sets)

    def watched_nodes(self) -> list[RequestRange]:
        """Name the flavors on whose nodes a change can alter the causes that were worked out."""
        return [RequestRange.for_nodes_of(flavor) for flavor in self._awaited_flavors]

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
        fault = self._placement_fault(group)
        topology = None if fault else self.topology_outlook(group)
        if lasting := topology and topology.lasting_obstacle():
            yield lasting
        assignment = self._try_admit(
            group, requests, checks_topology=bool(topology and not lasting)
        )
        hint, topology_hint = group.scheduling_status.message_hint, self.rules.topology_hint(group)
        if (limit := assignment.limit) and limit.kind is not LimitKind.TOPOLOGY:
            if holders := self._stuck_holders_in_the_way(requests):
                cause = causes.BEHIND_STUCK_EVICTION
                if hint == MessageHint.PREEMPTING:
                    cause = dataclasses.replace(cause, label=causes.PREEMPTING.label)
                yield cause(holders=HoldingJobs(holders))
                return
            yield from self._quota_obstacles(group, requests, limit)
        elif topology and not lasting:
            self._awaited_flavors |= topology.flavors
        # The message is about one flavor. On another, the nodes may only be busy.
        has_choice = any(len(request.options) > 1 for request in requests)
        by_message = None if has_choice else _LASTING_TOPOLOGY_CAUSES.get(topology_hint)
        if fault:
            yield causes.NO_TOPOLOGY_FLAVOR(fault=fault)
        elif topology_hint == MessageHint.UNPLACEABLE:
            yield causes.BAD_TOPOLOGY_REQUEST()
        elif hint == MessageHint.PREEMPTING and (limit or needs_topology(self.queue, assignment)):
            yield causes.PREEMPTING()
        elif topology and topology_hint in ("", *HINTS_ON_NODES):
            if lasting:
                # The nodes alone do not tell whether a taint is meant to stay.
                if by_message and not (lasting.blocks or topology.may_get_nodes):
                    yield by_message()
            elif limit and limit.kind is LimitKind.TOPOLOGY:
                yield topology.present_obstacle()
            elif topology_hint and not limit:
                yield from _refusal_despite_room(group, topology, topology_hint, by_message)
        elif hint in TOPOLOGY_HINTS or (topology_hint and not limit):
            yield (by_message or causes.NO_DOMAIN)()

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
        counted, coverage = self.counter.count(group), self.coverage.uncovered(group)
        if outside_limits := self.rules.limit_range_obstacle(group):
            yield outside_limits
        if counted.device_fault:
            yield causes.DEVICES_REFUSED(fault=counted.device_fault)
        if coverage.refused:
            added, requests = self.coverage.added_resources(group), counted.resources.requests
            has_empty_pod_set = not all(pods.count for pods in counted.resources.pod_sets)
            names_by_cause = defaultdict(list)
            for name in coverage.refused:
                if name in added and self.counter.may_forget_default(group, name):
                    names_by_cause[causes.REFUSED_AT_FIRST].append(name)
                elif name in added:
                    names_by_cause[causes.ADDITION_NOT_COVERED].append(name)
                elif requests.get(name) == 0 and not has_empty_pod_set:
                    names_by_cause[causes.ZERO_NOT_COVERED].append(name)
                elif {"cpu", "memory"}.issuperset(coverage.refused):  # Nothing is misspelt.
                    names_by_cause[causes.STANDARD_NOT_COVERED].append(name)
                else:
                    names_by_cause[causes.NOT_COVERED].append(name)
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
            if obstacle.blocks and not self.coverage.is_counted_for_sure(group, resource):
                fault = self._cluster_state.setup.configuration_fault
                yield causes.MAYBE_TOO_BIG(resource=resource, fault=fault)
            elif obstacle.blocks and self.counter.may_forget_default(group, resource):
                yield causes.REFUSED_AT_FIRST(names=resource)
            else:
                yield obstacle

    def _try_admit(
        self,
        group: WorkloadGroup,
        matched: Sequence[FlavorRequest],
        *,
        checks_topology: bool = False,
    ) -> Assignment:
        """Try the workload, given those of its smallest requests that match a flavor."""
        pod_sets = self._shrinkable_pod_sets(group)
        workload = IncomingWorkload(self.queue, matched)
        if checks_topology:
            pod_sets = self.counter.resources(group).pod_sets
            if not self._shrinkable_pod_sets(group):
                pod_sets = smallest(pod_sets)
            requests = self.queue.resource_groups.requests(pod_sets)
            workload = IncomingWorkload(
                self.queue, requests, pod_sets=pod_sets, namespace=group.namespace
            )
        elif pod_sets and len(matched) == len(self.smallest_requests(group)):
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
        if unknown := self.rules.reason_for_doubt(group):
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
        topology = self.topology_outlook(group)
        is_unchecked = not topology or (group.scheduling_hash and topology.assumptions())
        if (
            is_untried
            and is_unchecked
            and needs_topology(self.queue, self._try_admit(group, requests))
        ):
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


def _refusal_despite_room(
    group: WorkloadGroup, topology: TopologyOutlook, hint: str, by_message: Cause | None
) -> Iterator[Obstacle]:
    """Yield the cause of a workload that our model would place, and that Kueue could not."""
    if not topology.outranks(hint):
        yield (by_message or causes.NO_DOMAIN)()
    elif group.scheduling_hash:  # A new job has none, and is tried anew.
        yield causes.FOUND_NO_DOMAIN_BEFORE()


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
