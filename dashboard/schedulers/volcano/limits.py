"""Tells what would stop a job even if nothing else ran, and words the numbers of a failed check."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import Any

from dashboard.domain.explanations import Obstacle
from dashboard.domain.quantity import format_amount, format_number
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes, releases
from dashboard.schedulers.volcano.admission import ResourceCheck, allocate_checks
from dashboard.schedulers.volcano.model import Resources, from_volcano_units
from dashboard.schedulers.volcano.nodegroups import AllowedNodes, allowed_nodes
from dashboard.schedulers.volcano.nodes import EmptyNodes, stored_nodes
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.snapshot import Snapshot

_BEFORE_NODES_ARE_TRIED = ("", MessageHint.NOT_TRIED, MessageHint.UNSUBMITTED)


class JobLimits:
    """Compares jobs with their queues' real capabilities, and with empty nodes."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot) -> None:
        self._cluster_state, self._snapshot = cluster_state, snapshot

    def obstacles(self, group: WorkloadGroup) -> list[Obstacle]:
        """Return why the job's gang can never start. Its queue must exist."""
        by_resource = defaultdict(list)
        for check in allocate_checks(self._snapshot, self._snapshot.job_like(group)):
            if check.needed > check.maximum:
                by_resource[check.resource].append(check)
        obstacles = []
        for exceeded in by_resource.values():
            check = min(exceeded, key=lambda check: (check.queue is not None, check.maximum))
            cause = causes.EXCEEDS_CAPABILITY if check.queue else causes.EXCEEDS_CLUSTER
            obstacles.append(cause(**facts_of(check)))
        if obstacles:
            return obstacles
        on_nodes = self._empty_nodes.obstacle(group) or self._node_group_obstacle(group)
        return [on_nodes] if on_nodes else []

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
            fitting = min([self._empty_nodes.count_fitting_pods(pod_set), *by_resource])
            room.add(requests, -fitting)
            count += fitting
        return count

    def pod_set_that_never_starts(self, group: WorkloadGroup) -> PodSet | None:
        """Return a pod set of which not even one pod fits in its queue, or on any node."""
        for pod_set in group.resources.pod_sets:
            requests = dict(self._snapshot.pod_requests(pod_set))
            is_above_cap = Resources(requests).exceeds(Resources(self._most(group, requests)))
            if pod_set.count and (
                is_above_cap or not self._empty_nodes.count_fitting_pods(pod_set)
            ):
                return pod_set
        return None

    def _most(self, group: WorkloadGroup, requests: Mapping[str, float]) -> dict[str, float]:
        """Return the most that the job's queue can get of each of these resources."""
        path = self._snapshot.queues[group.cluster_queue].path
        limits = [self._snapshot.total, *(queue.real_capability for queue in path)]
        return {resource: min(limit[resource] for limit in limits) for resource in requests}

    def _node_group_obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        """Tell that the nodegroup plugin will refuse every node, before Volcano has said so."""
        name, hint = group.cluster_queue, group.scheduling_status.message_hint
        if hint not in _BEFORE_NODES_ARE_TRIED or name not in self._queues_without_nodes:
            return None
        if releases.NODEGROUP_HAS_OPTIONS.applies(self._cluster_state):
            return causes.NO_NODE_GROUP(name=name)
        # Older releases do not apply the plugin to every kind of job.
        is_new = hint == MessageHint.UNSUBMITTED
        doubt = causes.UNKNOWN(what="Volcano's nodegroup plugin may give its queue no node")
        return doubt if is_new else None

    @cached_property
    def _queues_without_nodes(self) -> set[str]:
        nodes = stored_nodes(self._cluster_state)

        def has_node(allowed: AllowedNodes) -> bool:
            return (
                any(allowed.allows(node.labels) for node in nodes)
                if nodes
                else allowed.allows(None)
            )

        by_queue = allowed_nodes(self._cluster_state, releases.NODEGROUP_HAS_OPTIONS.span)
        without_node = {allowed for allowed in set(by_queue.values()) if not has_node(allowed)}
        return {name for name, allowed in by_queue.items() if allowed in without_node}

    @cached_property
    def _empty_nodes(self) -> EmptyNodes:
        return EmptyNodes(self._cluster_state)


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
