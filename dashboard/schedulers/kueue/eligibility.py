"""Finds what stops a workload before quota matters: its own status, and that of its queues."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from msgspec import json

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.workloads import SchedulingStatus, WorkloadGroup, WorkloadResources
from dashboard.kube.kinds import LIMIT_RANGE, NAMESPACE, Kind
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes, kinds, releases
from dashboard.schedulers.kueue.adjustments import ClusterCounting
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.coverage import ResourceCoverage
from dashboard.schedulers.kueue.parsing.messages import TOPOLOGY_HINTS, MessageHint
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.policies import weight_of

_CAUSE_BY_PENDING_REASON: dict[str, Cause] = {
    PendingReason.REJECTED: causes.REJECTED,
    PendingReason.DEACTIVATED: causes.DEACTIVATED,
    PendingReason.RETRY: causes.RETRY,
    PendingReason.CHECKS: causes.CHECKS,
    PendingReason.SECOND_PASS: causes.SECOND_PASS,
    PendingReason.RESERVED: causes.RESERVED,
    PendingReason.GATED: causes.GATED,
    PendingReason.BACKOFF: causes.BACKOFF,
    PendingReason.SET_ASIDE: causes.SET_ASIDE,
    PendingReason.LACKS_PODS: causes.LACKS_PODS,
}


def pending_reason_in_force(status: SchedulingStatus, setup: Setup) -> str:
    """Return the workload's `PendingReason`, unless this release of Kueue takes no notice of it."""
    if status.pending_reason == PendingReason.TRIED_WITHOUT_PODS:
        # That suggests an old release. But a new one too may try a group once as it is evicted.
        is_kept_out = releases.WAITS_FOR_REPLACEMENT_PODS.applies(setup)
        return PendingReason.LACKS_PODS if is_kept_out else ""
    lacks_pods = status.pending_reason == PendingReason.LACKS_PODS
    if lacks_pods and not releases.WAITS_FOR_REPLACEMENT_PODS.is_assumed(setup):
        return ""
    return status.pending_reason


def reservation_obstacles(status: SchedulingStatus, state: ClusterState) -> Iterator[Obstacle]:
    """Yield what a workload that has its quota waits for, and the checks that cannot pass."""
    yield from _status_obstacles(status, state.setup)
    if status.pending_reason != PendingReason.CHECKS:
        return
    checks = state.support.get(kinds.ADMISSION_CHECK.name, {})
    facts = {name: checks[name].facts for name in status.subject.split(", ") if name in checks}
    inactive = [name for name in facts if facts[name].get("is_told") and not facts[name]["active"]]
    if inactive:
        yield causes.CHECK_CANNOT_PASS(names=", ".join(inactive))


def _status_obstacles(status: SchedulingStatus, setup: Setup) -> Iterator[Obstacle]:
    """Yield what the Workload's own status shows to hold it back."""
    if cause := _CAUSE_BY_PENDING_REASON.get(pending_reason_in_force(status, setup)):
        names = status.subject
        why = causes.WHY_DEACTIVATED.get(names, "")
        messages = status.check_messages.items()
        said = " ".join(f"The check {check} says: “{message}”" for check, message in messages)
        yield cause(names=names, in_brackets=f" ({names})" if names else "", why=why, said=said)


def queueing_obstacles(group: WorkloadGroup, cluster_state: ClusterState) -> Iterator[Obstacle]:
    """Yield what stops a workload on its way through its local queue to its cluster queue."""
    yield from _status_obstacles(group.scheduling_status, cluster_state.setup)
    name, namespace = group.local_queue, group.namespace
    if not name:
        yield causes.NO_QUEUE_NAME()
        return
    local_queue = cluster_state.queues.get(QueueKey(Level.LOCAL_QUEUE, name, namespace))
    is_confirmed = group.scheduling_status.message_hint == MessageHint.NO_QUEUE
    if local_queue is None:
        if cluster_state.may_hide(kinds.LOCAL_QUEUE, name, namespace):
            yield causes.UNPLACED(what="its local queue cannot be read")
        else:
            yield causes.NO_LOCAL_QUEUE(name=name, namespace=namespace, is_sure=is_confirmed)
        return
    if local_queue.is_stopped:
        yield causes.LOCAL_QUEUE_STOPPED(name=name)
    if local_queue.parent_key in cluster_state.queues:
        return
    reason = local_queue.reported.reason
    if reason == "ClusterQueueDoesNotExist":
        yield causes.NO_CLUSTER_QUEUE(name=local_queue.parent)
    elif cluster_state.may_hide(kinds.CLUSTER_QUEUE, local_queue.parent):
        what = "its cluster queue cannot be read"
        if reason == "ClusterQueueIsInactive":
            what += ", though Kueue says that it is paused or broken"
        yield causes.UNREAD(what=what)
    else:
        yield causes.NO_CLUSTER_QUEUE(name=local_queue.parent, is_sure=is_confirmed)


def cluster_queue_obstacles(
    queue: QueueRecord, cluster_state: ClusterState, hierarchy: Hierarchy
) -> Iterator[Obstacle]:
    """Yield all that keeps a cluster queue from admitting anything."""
    if queue.terminating:
        yield causes.TERMINATING(name=queue.name)
    elif queue.is_stopped:
        yield causes.CLUSTER_QUEUE_STOPPED(name=queue.name)
    if queue.key in hierarchy.under_cycle:
        yield causes.CYCLE()
    is_active, reason = queue.reported.active, queue.reported.reason
    if is_active:
        return
    # The reason of the Active condition names only the first fault, and none if it is stopped.
    broken = _broken_references(queue, cluster_state)
    for its_reason, (cause, names) in broken.items():
        if names or its_reason == reason:
            in_brackets = f" ({', '.join(names)})" if names else ""
            yield cause(names=in_brackets, is_sure=is_active is not None)
    explained = (*broken, "Stopped", "Terminating")
    if queue.key in hierarchy.under_cycle:
        explained += ("CohortCycleDetected",)
    if is_active is False and reason not in explained:
        said = f" It says: “{queue.reported.message}”" if queue.reported.message else ""
        yield causes.INACTIVE(reason=reason, said=said)


def _broken_references(
    queue: QueueRecord, cluster_state: ClusterState
) -> dict[str, tuple[Cause, list[str]]]:
    """Return, by the reason that Kueue would give, the cause and the objects that are at fault."""

    def missing(kind: Kind, names: Iterable[str], present: Iterable[str]) -> list[str]:
        absent = set(names).difference(present, [""])
        return sorted(name for name in absent if not cluster_state.may_hide(kind, name))

    flavors, listed = cluster_state.flavors, {quota.flavor or "" for quota in queue.quotas}
    checks = cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    topologies = cluster_state.support.get(kinds.TOPOLOGY.name, {})
    needed = queue.admission.checks if queue.admission else ()
    inactive = [name for name in needed if name in checks and not checks[name].facts["active"]]
    in_use = [flavors[name].topology for name in listed if name in flavors]
    if any(in_use) and not releases.TOPOLOGY_AWARE_SCHEDULING.is_assumed(cluster_state.setup):
        in_use = []
    return {
        "FlavorNotFound": (causes.NO_FLAVOR, missing(kinds.FLAVOR, listed, flavors)),
        "AdmissionCheckNotFound": (causes.NO_CHECK, missing(kinds.ADMISSION_CHECK, needed, checks)),
        "AdmissionCheckInactive": (causes.INACTIVE_CHECK, inactive),
        "TopologyNotFound": (causes.NO_TOPOLOGY, missing(kinds.TOPOLOGY, in_use, topologies)),
    }


class QueueRules:
    """Tells how a cluster queue treats the workloads that are sent to it, whatever quota is free.

    Some of that is not in any object that we read, and is inferred from the queue's workloads."""

    def __init__(
        self, queue: QueueRecord, groups: Sequence[WorkloadGroup], counting: ClusterCounting
    ) -> None:
        self._queue, self._groups, self._cluster_state = queue, groups, counting.cluster_state
        self.is_strict = queue.policies.get("queueingStrategy") == "StrictFIFO"
        self._counting, self.coverage = counting, ResourceCoverage(queue.quotas, groups, counting)
        self.counter = self.coverage.counter
        # Kueue tries the first of several equal workloads, and leaves the rest without a message.
        failed = (
            group for group in groups if group.scheduling_status.message_hint in TOPOLOGY_HINTS
        )
        self._topology_hints = {
            shape_of(self.counter.resources(group)): group.scheduling_status.message_hint
            for group in sorted(failed, key=lambda group: group.sort_key, reverse=True)
        }
        self._refused_for_unknown_reasons = {
            shape_of(self.counter.resources(group))
            for group in groups
            if group.scheduling_status.message_hint == MessageHint.UNRECOGNISED
        }
        self._namespace_obstacles: dict[str, Obstacle | None] = {}

    def namespace_obstacle(self, name: str) -> Obstacle | None:
        """Return the obstacle if the queue does not select the namespace, or that is unknown."""
        if name not in self._namespace_obstacles:
            self._namespace_obstacles[name] = self._check_namespace(name)
        return self._namespace_obstacles[name]

    def _check_namespace(self, name: str) -> Obstacle | None:
        namespace = self._cluster_state.support.get(NAMESPACE.name, {}).get(name)
        selector = self._queue.admission.namespaces if self._queue.admission else None
        if self._queue.admission and not selector:
            return causes.NO_SELECTOR() if selector is None else None
        if selector and namespace:
            labels = {"kubernetes.io/metadata.name": name} | namespace.facts["labels"]
            is_selected = all(requirement.matches(labels) for requirement in selector)
            return None if is_selected else causes.NOT_SELECTED(namespace=name)
        # The namespace cannot be read, but what Kueue did with its other workloads may tell.
        groups = [group for group in self._groups if group.namespace == name]
        if any(group.scheduling_status.message_hint == MessageHint.NAMESPACE for group in groups):
            return causes.NOT_SELECTED(namespace=name)
        if any(group.resources.held for group in groups):
            return None
        return causes.UNREAD(what="whether its queue takes jobs from its namespace cannot be read")

    def is_refused(self, group: WorkloadGroup) -> bool:
        """Tell whether Kueue refuses the workload's requests, however much quota is free."""
        is_invalid = self.limit_range_obstacle(group) or self.counter.count(group).device_fault
        return bool(is_invalid or self.coverage.uncovered(group).refused)

    def limit_range_obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        """Return the obstacle if the workload breaks a LimitRange, or did when Kueue last tried it.

        Kueue does not try it again merely because a bound was relaxed or deleted."""
        status = group.scheduling_status
        if status.message_hint != MessageHint.LIMIT_RANGE:
            violation = self.counter.count(group).violation
            return causes.OUTSIDE_LIMIT_RANGE(violation=violation) if violation else None
        limits = self._counting.limits_in(group.namespace)
        still_breaks = any(
            limits.violation(limits.with_defaults(pod, limits_first=limits_first))
            for pod in status.invalid_pods
            for limits_first in (False, True)
        )
        if still_breaks or not status.invalid_pods or self._may_hide_limits(group.namespace):
            return causes.LIMIT_RANGE()
        if limits.has_limit_ranges:
            what = "it is within its namespace's LimitRanges, but was not when Kueue last tried it"
            return causes.UNREAD(what=what)
        return None

    def _may_hide_limits(self, namespace: str) -> bool:
        state = self._cluster_state
        unparsed = {(kind, its_namespace) for kind, its_namespace, _ in state.unreadable}
        return LIMIT_RANGE in state.outdated or (LIMIT_RANGE.name, namespace) in unparsed

    def reason_for_doubt(self, group: WorkloadGroup) -> str:
        """Say why Kueue may refuse the workload although our model finds no obstacle, if so."""
        counted, refused = self.counter.count(group), self._refused_for_unknown_reasons
        if refused and shape_of(counted.resources) in refused:
            return "Kueue has refused a job like it, for a reason that Queuedeck does not know"
        return counted.unknown

    def topology_hint(self, group: WorkloadGroup) -> str:
        """Return why Kueue has found no nodes for this workload or an equal one, if it has not."""
        if not self._topology_hints:
            return ""
        return self._topology_hints.get(shape_of(self.counter.resources(group)), "")

    def local_queue_turns(self) -> dict[str, int]:
        """Return each local queue's turn under admission fair sharing, by NAMESPACE/NAME."""
        if not (self._queue.admission and self._queue.admission.uses_admission_fair_sharing):
            return {}
        queues, name = self._cluster_state.queues.values(), self._queue.name
        members = [queue for queue in queues if queue.namespace and queue.parent == name]
        if all(queue.reported.recent_use is None for queue in members):
            return {}  # Local queues report their usage only while that feature is on.
        configuration = configuration_of(self._cluster_state.setup) or Configuration()
        weights = configuration.resource_weights or {}
        usage = {
            f"{queue.namespace}/{queue.name}": _weighted_usage(queue, weights) for queue in members
        }
        turns = {amount: turn for turn, amount in enumerate(sorted(set(usage.values())))}
        return {member: turns[amount] for member, amount in usage.items()}


def shape_of(resources: WorkloadResources) -> bytes:
    """Return a key that is equal for workloads that the scheduler cannot tell apart."""
    return json.encode(
        [
            (
                pods.count,
                pods.min_count,
                pods.requests,
                pods.placement,
                pods.topology,
                pods.topology_request,
                pods.group,
                pods.refused_flavors,
            )
            for pods in resources.pod_sets
        ]
    )


def _weighted_usage(queue: QueueRecord, resource_weights: dict[str, float]) -> float:
    """Weigh each resource, by 1 unless it has a weight, and divide by the queue's own weight."""
    usage = queue.reported.recent_use or 0
    if consumed := queue.reported.recent_use_by_resource:
        usage = sum(resource_weights.get(name, 1) * amount for name, amount in consumed.items())
    return usage / weight if (weight := weight_of(queue)) else inf
