"""The stored state in the scheduler's terms, as far as every guess at its pods' nodes shares it."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import inf

from msgspec import json

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.placement import Placement
from dashboard.domain.queues import Hierarchy
from dashboard.domain.records import before
from dashboard.domain.workloads import COUNTED_STATES, PodSet, WorkloadGroup, WorkloadResources
from dashboard.kube.kinds import NODE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import versions
from dashboard.schedulers.volcano.configuration import DEFAULT_OVERCOMMIT, Policy
from dashboard.schedulers.volcano.simulation.entities import Asks, Pod, Shape, Vector

PODS = "pods"
_MOST_PODS = 10_000  # Of one task. Any more are left out.
_AS_INSTALLED = {
    "actions": "enqueue, allocate, backfill",
    "overcommit": DEFAULT_OVERCOMMIT,
    "priority": "on",
    "plugins": "priority gang conformance overcommit drf predicates nodeorder binpack",
    "preempt": "priority conformance",
    "reclaim": "gang conformance, proportion capacity",
}


class Scene:
    def __init__(
        self, cluster_state: ClusterState, work: Sequence[WorkloadInfo], hierarchy: Hierarchy
    ) -> None:
        setup = cluster_state.setup
        self.cluster_state, self.hierarchy = cluster_state, hierarchy
        self.keys = {key.name: key for key in cluster_state.queues}
        self.tuning = _AS_INSTALLED | setup.tuning
        self.actions = self.tuning["actions"].split(", ")
        self.policy = setup.policy or _likely_policy(cluster_state)
        self.heeds_closing = not versions.possible(cluster_state).are_all(before(1, 12))
        groups = {id(each): each for each in cluster_state.workloads if self._takes_part(each)}
        self.work = [each for each in work if id(each.group) in groups]
        claims = {
            key: json.encode((each.resources, each.scheduling_status.gang))
            for key, each in groups.items()
        }
        distinct = {claims[key]: each for key, each in groups.items()}

        asked = {name for each in distinct.values() for name in _resources(each.resources)}
        listed = {each.resource for queue in cluster_state.queues.values() for each in queue.bounds}
        self.resources = ["cpu", "memory", *sorted((asked | listed) - {"cpu", "memory", PODS})]
        self._positions = {name: position for position, name in enumerate(self.resources)}
        self._read_nodes()
        self._selections: dict[bytes, int] = {}
        shapes = {resources: self._shape(each) for resources, each in distinct.items()}
        self._shapes = {key: shapes[resources] for key, resources in claims.items()}

    def shape_of(self, group: WorkloadGroup) -> Shape:
        return self._shapes[id(group)]

    def zeroes(self) -> Vector:
        return [0.0] * len(self.resources)

    def asks(self, amounts: Mapping[str, Decimal]) -> Asks:
        return tuple(
            (self._positions[name], _scaled(name, amount))
            for name, amount in amounts.items()
            if amount and name in self._positions
        )

    def vector(self, amounts: Mapping[str, Decimal], absent: float = 0) -> Vector:
        return [
            _scaled(name, amounts[name]) if name in amounts else absent for name in self.resources
        ]

    def _takes_part(self, group: WorkloadGroup) -> bool:
        has_pod_group = group.scheduling_status.gang is not None
        return has_pod_group and group.state in COUNTED_STATES and group.cluster_queue in self.keys

    def _read_nodes(self) -> None:
        """What is in use though no node offers it, such as a device from DRA, has no limit."""
        cluster_state, offered = self.cluster_state, self.cluster_state.setup.capacity
        nodes = sorted(cluster_state.support.get(NODE.name, {}).items()) if offered else []
        held = {
            each.resource
            for queue in cluster_state.queues.values()
            for each in queue.reported.allocated or ()
            if each.amount
        }
        endless = {
            name: Decimal(inf)
            for name in self.resources
            if not offered or (name not in offered and (name in held or "deviceclass/" in name))
        }
        self.total = self.vector((offered or {}) | endless)
        self.has_choice = len(nodes) > 1 and not endless.keys() & {"cpu", "memory"}
        self._labels = [node.labels for _, node in nodes] or [None]
        self.nodes = [
            [
                *self.vector({name: Decimal(each) for name, each in node.facts.items()} | endless),
                float(node.facts.get(PODS, inf)),
            ]
            for _, node in nodes
        ] or [[*self.total, inf]]

    def _shape(self, group: WorkloadGroup) -> Shape:
        resources = group.resources
        sets = [(self._pod(each), min(each.count, _MOST_PODS)) for each in _pod_sets(resources)]
        # Pods go by their number within their task.
        pods = tuple(
            pod
            for number in range(max((count for _, count in sets), default=0))
            for pod, count in sets
            if number < count and (pod.asks or not resources.knows_requests)
        )
        weightless = sum(count for _, count in sets) - len(pods)
        needed = (
            max(1, group.scheduling_status.gang[1] if group.scheduling_status.gang else 0)
            - weightless
        )
        minimum = None if resources.booked is None else self.asks(resources.booked)
        return Shape(pods, max(0, min(needed, len(pods))), minimum)

    def _pod(self, pod_set: PodSet) -> Pod:
        amounts = pod_set.each
        # Whole units add up exactly, also where a PodGroup gives only its pods' sum.
        asks = tuple((resource, amount // 1 or 1.0) for resource, amount in self.asks(amounts))
        takes = (*asks[::-1], (len(self.resources), 1.0))
        return Pod(amounts | {PODS: Decimal(1)}, asks, takes, self._selected(pod_set.placement))

    def _selected(self, placement: Placement) -> int:
        if (key := json.encode((placement.node_selector, placement.affinity))) not in (
            known := self._selections
        ):
            known[key] = sum(
                1 << node
                for node, labels in enumerate(self._labels)
                if labels is None or placement.selects(labels)
            )
        return known[key]


def _scaled(resource: str, amount: Decimal) -> float:
    return float(amount if resource == "memory" else amount * 1000)


def _resources(resources: WorkloadResources) -> set[str]:
    return {
        *(resources.minimum or ()),
        *(name for each in resources.pod_sets for name in each.requests),
    }


def _pod_sets(resources: WorkloadResources) -> Sequence[PodSet]:
    """A PodGroup may leave out `minMember`."""
    if resources.pods:
        return resources.pod_sets
    return [PodSet("minimum", 1, resources.minimum or {})]


def _likely_policy(cluster_state: ClusterState) -> str:
    """Only the capacity plugin reads `deserved`."""
    deserves = any(
        each.deserved for queue in cluster_state.queues.values() for each in queue.bounds
    )
    return Policy.CAPACITY_TREE if deserves else Policy.PROPORTION
