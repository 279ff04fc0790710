"""Tells what the nodes lack for a workload's pods, on flavors that have no topology.

Kueue looks at no node there, so none of this keeps it from admitting the workload."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import islice, product

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.explanations import Obstacle
from dashboard.domain.node_fit import PodsToPlace
from dashboard.domain.node_shortage import NodeShortages
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadProgress, WorkloadState
from dashboard.kube.kinds import LIMIT_RANGE
from dashboard.schedulers import node_causes
from dashboard.schedulers.base import NeededPods
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import node_scope
from dashboard.schedulers.kueue.flavors import FlavorRequest, smallest
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.snapshot import ClusterQueueSnapshot
from dashboard.schedulers.kueue.workload_pods import held_pods_by_name, pods_to_place

_MAX_CHOICES = 64  # Of flavors for one pod set. With more, nothing is claimed.
_MAX_CACHED = 5000
_LEAD = "Even with quota, it would find no node"
_Choice = tuple[tuple[str, ...], bool]  # Some flavors, and whether a check provisions their nodes.


def needed_pods(
    group: WorkloadGroup, progress: WorkloadProgress, state: ClusterState
) -> NeededPods | None:
    """Return the pods of an admitted workload. It holds quota for each, and so needs them all."""
    if group.state != WorkloadState.ADMITTED or not (state.nodes.knows_pods or state.nodes):
        return None
    return NeededPods(
        held_pods_by_name(group, state),
        may_run_elsewhere=state.setup.dispatch.may_dispatch(progress),
        is_provisioned=node_scope.has_provisioning_check(progress.checks, state),
    )


class PendingNodeChecks:
    """Compares the pods of pending workloads with the nodes of every flavor that they could get."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._shortages = state, NodeShortages(state.nodes)
        self._obstacles: dict[bytes, Obstacle | None] = {}

    def obstacle(
        self, queue: ClusterQueueSnapshot, group: WorkloadGroup, requests: Sequence[FlavorRequest]
    ) -> Obstacle | None:
        """Return why not one pod of some pod set could have a node, even if all were idle.

        This does not depend on what runs, so no pod's change outdates a stored cause."""
        found = []
        for pod_set, choices in self._choices(queue, group, requests):
            has_defaults = self._state.in_namespace(LIMIT_RANGE, group.namespace)
            key = json.encode((pod_set, choices, group.namespace if has_defaults else ""))
            if key not in self._obstacles:
                if len(self._obstacles) >= _MAX_CACHED:
                    self._obstacles.clear()
                self._obstacles[key] = self._mildest_obstacle(pod_set, choices, group.namespace)
            found.append(self._obstacles[key])
        worst = max(filter(None, found), key=_severity, default=None)
        # A message that we do not know tells of the cause, unless something worse is certain.
        is_unrecognised = group.scheduling_status.message_hint == MessageHint.UNRECOGNISED
        return None if worst and is_unrecognised and not worst.blocks else worst

    def _mildest_obstacle(
        self, pod_set: PodSet, choices: Sequence[_Choice], namespace: str
    ) -> Obstacle | None:
        found = []
        for flavors, is_provisioned in choices:
            pod = replace(self._pods(pod_set, flavors, namespace), count=1)
            if not (shortage := self._shortages.if_idle(pod)):
                return None
            lead = f"{_LEAD} on any flavor. On {', '.join(flavors)}" if len(choices) > 1 else _LEAD
            autoscaler = node_causes.autoscaler_for(pod, self._state, is_provisioned)
            found.append((node_causes.node_obstacle(shortage, lead, autoscaler), shortage.fault))
        mildest, _ = min(found, key=lambda entry: (_severity(entry[0]), -entry[1].value))
        return mildest._replace(cause=dataclasses.replace(mildest.cause, is_admitted_anyway=True))

    def _pods(self, pod_set: PodSet, flavors: Sequence[str], namespace: str) -> PodsToPlace:
        pods = pods_to_place(pod_set, flavors, namespace, self._state)
        # Only pods show that the toleration is not added, and a stored cause cannot follow them.
        return node_causes.with_device_tolerations(pods, pods.requests)

    def _choices(
        self, queue: ClusterQueueSnapshot, group: WorkloadGroup, requests: Sequence[FlavorRequest]
    ) -> Iterator[tuple[PodSet, list[_Choice]]]:
        """Yield each pod set that can be judged by these nodes, with the flavors it could get."""
        state, record = self._state, queue.record
        if not state.nodes or node_scope.runs_elsewhere(record, state):
            return
        for pod_set in smallest(group.resources.pod_sets):
            owner = pod_set.group or pod_set.name
            options = [request.options for request in requests if request.pod_set == owner]
            flavors = {flavor for by_flavor in options for flavor in by_flavor}
            has_topology = any(map(queue.resource_groups.has_topology, flavors))
            if has_topology or not (pod_set.count and flavors <= state.flavors.keys()):
                continue
            provisioned = {
                flavor for flavor in flavors if node_scope.provisions_nodes(record, flavor, state)
            }
            combinations = list(islice(product(*options), _MAX_CHOICES + 1))
            if 0 < len(combinations) <= _MAX_CHOICES:
                yield (
                    pod_set,
                    [(names, not provisioned.isdisjoint(names)) for names in combinations],
                )


def _severity(obstacle: Obstacle) -> tuple[bool, bool]:
    return obstacle.blocks, obstacle.cause.needs_other_nodes
