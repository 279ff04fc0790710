"""Finds nodes for pods, by their selectors and resources.

Taints are left out: a pod can gain tolerations as it is created, which its job does not show."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from math import inf
from random import Random

from msgspec import json

from dashboard.domain.explanations import Obstacle
from dashboard.domain.nodes import NodeRecord
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO, format_amounts, join_all
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes, releases
from dashboard.schedulers.volcano.model import PODS, Resources, TaskInfo, TaskSpec, to_volcano_units

_MAX_REMEMBERED = 500  # A cache starts afresh at this size, so that a long replay does not grow.
_SCORED = ("cpu", "memory")
# Each item has what a node offers, and the number of nodes that offer just that.
_NodeSizes = list[tuple[Mapping[str, Decimal], int]]


def stored_nodes(cluster_state: ClusterState) -> list[NodeRecord]:
    return [node.record for node in cluster_state.nodes.all] if cluster_state.setup.capacity else []


def nodes_in(bits: int) -> Iterator[int]:
    """Yield the numbers in a set of nodes, which has a bit for each so that it is quick."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class IdleResources:
    """Keeps what is idle on each node, and finds the first node that has enough for a pod."""

    def __init__(self, idle: Sequence[Resources]) -> None:
        self.idle = [Resources(amounts) for amounts in idle]
        self._lacking: dict[tuple[str, float], int] = {}  # The nodes known to lack that amount.
        self._freed = 0  # The nodes for which `_lacking` is out of date.

    def has_room(self, node: int, task: TaskSpec) -> bool:
        idle = self.idle[node]
        return all(amount < idle[name] + idle.TOLERANCE for name, amount in task.node_requests)

    def first_fit(self, task: TaskSpec, among: int = -1) -> int | None:
        """Return the first node with room for the pod. `among` has a bit for each node to try."""
        if len(self._lacking) > _MAX_REMEMBERED:
            self._lacking.clear()
        if self._freed:
            self._lacking = {key: nodes & ~self._freed for key, nodes in self._lacking.items()}
            self._freed = 0
        lacking, candidates = self._lacking, task.selected_nodes & among
        for request in task.node_requests:
            candidates &= ~lacking.get(request, 0)
        for node in nodes_in(candidates):
            for request in task.node_requests:
                resource, amount = request
                if amount >= self.idle[node][resource] + Resources.TOLERANCE:
                    lacking[request] = lacking.get(request, 0) | 1 << node
                    break
            else:
                return node
        return None

    def scarcest_resource(self, task: TaskSpec) -> str:
        """Return the resource that the most nodes lack for a pod."""
        self.first_fit(task)  # This fills `_lacking`.
        return max(task.node_requests, key=lambda need: self._lacking.get(need, 0).bit_count())[0]


class NodePool(IdleResources):
    """Keeps the pods of each node, and chooses a node for another pod."""

    def __init__(self, state: ClusterState, random: Random | None = None, noise: float = 0) -> None:
        """Without `random`, a pod takes the first node that has room.

        With it, a pod takes the node with the best score. Up to `noise` points are added to each
        score, for the pods that have come and gone since."""
        self._records = stored_nodes(state) or [NodeRecord("", state.setup.capacity or {})]
        self._allocatable = [Resources({PODS: inf}) for _ in self._records]
        for record, allocatable in zip(self._records, self._allocatable, strict=True):
            for resource, amount in record.allocatable.items():
                allocatable[resource] = to_volcano_units(resource, amount)
        super().__init__(self._allocatable)
        self.tasks: list[dict[TaskInfo, None]] = [{} for _ in self._records]
        self.random, self._noise = random, noise
        self._binpacks = "binpack" in state.setup.tuning.get("plugins", "binpack").split()
        self._selections: dict[bytes, int] = {}

    def selected_by(self, placement: Placement) -> int:
        """Return a bit for each node that a pod's node selector and affinity allow."""
        if len(self._selections) > _MAX_REMEMBERED:
            self._selections.clear()
        key = json.encode((placement.node_selector, placement.affinity))
        if key not in self._selections:
            matches = [record.is_selected_by(placement) for record in self._records]
            self._selections[key] = sum(1 << node for node in range(len(matches)) if matches[node])
        return self._selections[key]

    def add_task(self, node: int, task: TaskInfo) -> None:
        self.tasks[node][task] = None
        self.idle[node].add(task.spec.node_requests, -1)

    def remove_task(self, node: int, task: TaskInfo) -> None:
        del self.tasks[node][task]
        self.idle[node].add(task.spec.node_requests)
        self._freed |= 1 << node

    def choose(self, task: TaskSpec) -> int | None:
        if self.random is None:
            return self.first_fit(task)
        feasible = [node for node in nodes_in(task.selected_nodes) if self.has_room(node, task)]
        return self.best_first(task, feasible)[0] if feasible else None

    def best_first(self, task: TaskSpec, nodes: list[int]) -> list[int]:
        if (random := self.random) is None or len(nodes) < 2:
            return nodes
        score = partial(self._score, dict(task.requests))
        return sorted(nodes, key=lambda node: -score(node) - random.random() * self._noise)

    def _score(self, requests: Mapping[str, float], node: int) -> float:
        """Add up the scores of the nodeorder and binpack plugins, with their default weights.

        Spreading and packing nearly cancel out, so their rounding often decides."""
        offered, idle = self._allocatable[node], self.idle[node]
        if not (offered["cpu"] and offered["memory"]):
            return 0
        left = {name: idle[name] - requests.get(name, 0) for name in _SCORED}
        used_before = {name: 1 - idle[name] / offered[name] for name in _SCORED}
        used_after = {name: 1 - left[name] / offered[name] for name in _SCORED}
        score = sum(max(0, left[name]) * 100 // offered[name] for name in _SCORED) // 2
        score += (50 + _balance_score(used_after) - _balance_score(used_before)) // 2
        packed = [used_after[name] for name in _SCORED if name in requests]
        if self._binpacks and packed and min(left.values()) >= 0:
            score += 100 * sum(packed) / len(packed)
        return score


def _balance_score(used_parts: Mapping[str, float]) -> int:
    return int((1 - abs(min(1, used_parts["cpu"]) - min(1, used_parts["memory"])) / 2) * 100)


class EmptyNodes:
    """Tells whether a gang would fit on the nodes that it selects if nothing else ran there."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._nodes = stored_nodes(cluster_state)
        ignored = releases.ignored_resources(cluster_state)
        self._offered = set(cluster_state.setup.capacity or ()) - ignored
        self._sizes: dict[bytes, _NodeSizes] = {}
        self._fitting_pods: dict[bytes, int] = {}

    def obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        """Return why the gang can never be placed, or None if it can."""
        resources, gang = group.resources, group.scheduling_status.gang
        _, needed = gang or (0, resources.pods)
        pod_sets = [pod_set for pod_set in resources.pod_sets if pod_set.count]
        if not (self._nodes and pod_sets) or resources.covers_later_pods:
            return None
        fitting = [self.count_fitting_pods(pod_set) for pod_set in pod_sets]
        # A PodGroup gives only its pods' sum. If their mean fits nowhere, the largest does not.
        if sum(fitting) >= (1 if resources.is_minimum else min(needed, resources.pods)):
            return self._device_obstacle(group, pod_sets)
        if all(fitting):
            return causes.GANG_TOO_LARGE(needed=needed, most=sum(fitting))
        pod_set = pod_sets[fitting.index(0)]
        placement, requests = pod_set.placement, self._pod_requests(pod_set)
        if not (sizes := self._selected_sizes(placement)):
            selector = ", ".join(map("=".join, placement.node_selector.items()))
            return causes.NO_LABEL(wanted="node affinity" if placement.affinity else selector)
        largest = {name: max(size.get(name, ZERO) for size, _ in sizes) for name in requests}
        too_large = {name: amount for name, amount in requests.items() if amount > largest[name]}
        most = join_all(format_amounts({name: largest[name] for name in too_large}))
        pod = join_all(format_amounts(too_large or requests))
        return causes.POD_TOO_LARGE(needed=pod, most=f" The most is {most}." if most else "")

    def _device_obstacle(self, group: WorkloadGroup, pod_sets: Sequence[PodSet]) -> Obstacle | None:
        """Tell that the nodes which lack room now are just those that are always too small.

        Volcano tries a node's resources first, so the nodes that it rules out are large enough."""
        if not (ruled_out := group.scheduling_status.ruled_out_nodes):
            return None
        for pod_set in pod_sets:
            requests, sizes = self._pod_requests(pod_set).items(), self._selected_sizes(Placement())
            large_enough = (
                nodes
                for size, nodes in sizes
                if all(amount <= size.get(name, ZERO) for name, amount in requests)
            )
            if sum(large_enough) > ruled_out:
                return None
        return causes.NO_DEVICE()

    def _pod_requests(self, pod_set: PodSet) -> dict[str, Decimal]:
        requests = pod_set.per_pod_requests
        return {name: amount for name, amount in requests.items() if name in self._offered}

    def _selected_sizes(self, placement: Placement) -> _NodeSizes:
        if (key := json.encode(placement)) not in self._sizes:
            selected = (node for node in self._nodes if node.is_selected_by(placement))
            sizes = Counter(tuple(node.allocatable.items()) for node in selected)
            self._sizes[key] = [(dict(size), count) for size, count in sizes.items()]
        return self._sizes[key]

    def count_fitting_pods(self, pod_set: PodSet) -> int:
        """Count how many pods of the pod set would fit on the selected nodes, all empty."""
        if not self._nodes:
            return pod_set.count
        if (key := json.encode(pod_set)) not in self._fitting_pods:
            requests, count = self._pod_requests(pod_set).items(), 0
            for size, nodes in self._selected_sizes(pod_set.placement):
                by_resource = (int(size.get(name, 0) / amount) for name, amount in requests)
                count += nodes * min(by_resource, default=pod_set.count)
            self._fitting_pods[key] = min(pod_set.count, count)
        return self._fitting_pods[key]
