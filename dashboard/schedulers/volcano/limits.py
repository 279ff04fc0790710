"""Tells what would stop a job even if nothing else ran, and words the numbers of a failed check."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any

from dashboard.domain.explanations import Obstacle
from dashboard.domain.quantity import format_amount, format_number
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes, releases
from dashboard.schedulers.volcano.admission import ResourceCheck, allocate_checks, enqueue_checks
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.model import (
    JobInfo,
    QueueAttr,
    Resources,
    from_volcano_units,
    to_volcano_units,
)
from dashboard.schedulers.volcano.node_obstacles import NodeObstacles
from dashboard.schedulers.volcano.nodegroups import AllowedNodes, allowed_nodes
from dashboard.schedulers.volcano.nodes import stored_nodes
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.snapshot import Snapshot

_BEFORE_NODES_ARE_TRIED = ("", MessageHint.NOT_TRIED, MessageHint.UNSUBMITTED)


class JobLimits:
    """Compares jobs with their queues' real capabilities, and with empty nodes."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot) -> None:
        self._cluster_state, self._snapshot = cluster_state, snapshot
        self.nodes = NodeObstacles(cluster_state, snapshot)

    def obstacles(self, group: WorkloadGroup) -> list[Obstacle]:
        """Return why the job's gang could not start if nothing else ran. Its queue must exist.

        Such an obstacle blocks, unless an autoscaler or a repair of nodes may end it."""
        job, by_resource = self._snapshot.job_like(group), defaultdict(list)
        for check in allocate_checks(self._snapshot, job):
            if check.needed > check.maximum:
                by_resource[check.resource].append(check)
        exceeded = [
            min(checks, key=lambda check: (check.queue is not None, check.maximum))
            for checks in by_resource.values()
        ]
        over_caps = [
            causes.EXCEEDS_CAPABILITY(**facts_of(check)) for check in exceeded if check.queue
        ]
        if group.cluster_queue in self._queues_without_nodes:
            if (refusal := self._node_group_obstacle(group)) and not exceeded:
                return [refusal]
            on_nodes = None
        else:
            on_nodes = self.nodes.lasting(group)
        over_nodes = [self._over_all_nodes(group, check) for check in exceeded if not check.queue]
        hardware = over_nodes or ([on_nodes] if on_nodes else [])
        if not hardware:
            return over_caps
        hardware = [self.with_autoscaler(obstacle, group) for obstacle in hardware]
        if any(obstacle.blocks for obstacle in hardware):
            return hardware  # More quota would not help.
        return [*self._over_own_caps(job), *hardware]

    def with_autoscaler(self, obstacle: Obstacle, group: WorkloadGroup) -> Obstacle:
        """Return an obstacle about nodes as it is where an autoscaler could add such nodes.

        An autoscaler reacts only to unschedulable pods, which a job has once it is Inqueue."""
        if not obstacle.blocks or obstacle.cause in (causes.NO_DEVICE, causes.NO_NODE_GROUP):
            return obstacle
        if not (autoscaler := self.nodes.autoscaler(group)):
            return obstacle
        cause = causes.AWAITS_AUTOSCALER
        if self._stays_pending(group):
            cause = replace(obstacle.cause, text=causes.UNSEEN_BY_AUTOSCALER)
        cause = replace(cause, quotes_message=obstacle.cause.quotes_message)
        facts = {**obstacle.facts, "obstacle": obstacle.text, "autoscaler": autoscaler}
        return obstacle._replace(cause=cause, facts=facts)

    def _stays_pending(self, group: WorkloadGroup) -> bool:
        """Tell whether the enqueue action would refuse the job even if nothing else ran."""
        if group.state != WorkloadState.PENDING or "enqueue" not in self._snapshot.actions:
            return False
        checks = enqueue_checks(self._snapshot, self._snapshot.job_like(group))
        return any(check.needed > check.maximum for check in checks)

    def _over_all_nodes(self, group: WorkloadGroup, check: ResourceCheck) -> Obstacle:
        needed = from_volcano_units(check.resource, check.needed)
        if self.nodes.may_come_back(check.resource, needed) and not self.nodes.lasting(group):
            return causes.DEVICES_DOWN(**facts_of(check))
        return causes.EXCEEDS_CLUSTER(**facts_of(check))

    def _over_own_caps(self, job: JobInfo) -> Iterator[Obstacle]:
        """Yield an obstacle for each resource of which the job needs more than any nodes allow."""
        for resource, needed in job.gang.minimum:
            if needed > (cap := self._written_cap(job.queue, resource)):
                check = ResourceCheck(resource, needed, cap, 0, queue=job.queue.key)
                yield causes.EXCEEDS_CAPABILITY(**facts_of(check))

    def _written_cap(self, queue: QueueAttr, resource: str) -> float:
        """Return the least `capability` of a queue and its parents, which nodes do not change."""
        caps = (
            to_volcano_units(resource, bounds.capability)
            for ancestor in queue.path
            for bounds in self._snapshot.records[ancestor.key].bounds
            if bounds.resource == resource and bounds.capability is not None
        )
        return min(caps, default=inf) if self._snapshot.policy != Policy.NEITHER else inf

    def pods_ever(self, group: WorkloadGroup) -> int:
        """Count how many of the job's pods, taken in their order, could run if nothing else did."""
        room, count = Resources(), 0
        for pod_set in group.resources.pod_sets:
            requests = self._snapshot.pod_requests(pod_set)
            room = Resources(self._most(group, dict(requests)) | room)
            by_resource = (
                int(room[resource] // amount)
                for resource, amount in requests
                if room[resource] < inf
            )
            fitting = min([self._pods_on_nodes(group, pod_set), *by_resource])
            room.add(requests, -fitting)
            count += fitting
        return count

    def pod_set_that_never_starts(self, group: WorkloadGroup) -> PodSet | None:
        """Return a pod set of which not even one pod fits in its queue, or on any node."""
        for pod_set in group.resources.pod_sets:
            requests = dict(self._snapshot.pod_requests(pod_set))
            is_above_cap = Resources(requests).exceeds(Resources(self._most(group, requests)))
            if pod_set.count and (is_above_cap or not self._pods_on_nodes(group, pod_set)):
                return pod_set
        return None

    def _pods_on_nodes(self, group: WorkloadGroup, pod_set: PodSet) -> int:
        if self.nodes.autoscaler(group):
            return pod_set.count
        return self.nodes.pods_ever(group, pod_set)

    def _most(self, group: WorkloadGroup, requests: Mapping[str, float]) -> dict[str, float]:
        """Return the most that the job's queue can get of each of these resources."""
        queue, most = self._snapshot.queues[group.cluster_queue], {}
        limits = [self._snapshot.total, *(ancestor.real_capability for ancestor in queue.path)]
        may_grow = bool(self.nodes.autoscaler(group))
        for resource, amount in requests.items():
            most[resource] = min(limit[resource] for limit in limits)
            needed = from_volcano_units(resource, amount)
            is_missing = amount > self._snapshot.total[resource]
            if may_grow or (is_missing and self.nodes.may_come_back(resource, needed)):
                most[resource] = self._written_cap(queue, resource)
        return most

    def _node_group_obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        """Tell that the nodegroup plugin will refuse every node, before Volcano has said so."""
        name, hint = group.cluster_queue, group.scheduling_status.message_hint
        if hint not in _BEFORE_NODES_ARE_TRIED:
            return None
        if releases.NODEGROUP_HAS_OPTIONS.applies(self._cluster_state):
            return causes.NO_NODE_GROUP(name=name)
        # Older releases do not apply the plugin to every kind of job.
        is_new = hint == MessageHint.UNSUBMITTED
        doubt = causes.UNKNOWN(what="Volcano's nodegroup plugin may give its queue no node")
        return doubt if is_new else None

    @cached_property
    def _queues_without_nodes(self) -> set[str]:
        def has_node(allowed: AllowedNodes) -> bool:
            nodes = stored_nodes(self._cluster_state)
            return (
                any(allowed.allows(node.labels) for node in nodes)
                if nodes
                else allowed.allows(None)
            )

        by_queue = allowed_nodes(self._cluster_state, releases.NODEGROUP_HAS_OPTIONS.span)
        without_node = {allowed for allowed in set(by_queue.values()) if not has_node(allowed)}
        return {name for name, allowed in by_queue.items() if allowed in without_node}


def facts_of(check: ResourceCheck) -> dict[str, Any]:
    """Return the names and amounts that a cause's text takes."""
    resource = check.resource
    amounts = check.needed, check.maximum, check.used, check.inqueue
    needed, maximum, used, inqueue = (from_volcano_units(resource, amount) for amount in amounts)
    if check.queue is None and resource != "cpu":  # Overcommit gives parts of a device.
        maximum //= 1
    available = maximum - used - inqueue
    return {
        "name": check.queue.name if check.queue else "",
        "resource": resource,
        "needed": format_amount(resource, needed),
        "available": format_number(resource, available) if available > 0 else "none",
        "missing": format_number(resource, needed - available),
        "booked": format_number(resource, used + inqueue),
        "reserved": format_number(resource, inqueue),
        "maximum": format_number(resource, maximum),
    }
