"""Keeps what is idle on each node, and chooses nodes for pods as Volcano's plugins score them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial
from itertools import islice
from math import inf
from random import Random

from msgspec import json

from dashboard.domain.nodes import NodeInfo, NodeRecord
from dashboard.domain.placement import Placement
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import releases
from dashboard.schedulers.volcano.model import PODS, Resources, TaskInfo, TaskSpec, to_volcano_units
from dashboard.schedulers.volcano.pod_placements import PodPlacements, is_out_of_service

_MAX_REMEMBERED = 500  # A cache starts afresh at this size, so that a long replay does not grow.
_MAX_FEASIBLE = 100  # Volcano scores at least this many of the nodes that have room for a pod.
_MAX_SCORES = 30_000  # After scoring this many nodes, a pod takes the first that has room.
_SCORED = ("cpu", "memory")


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

    def first_fit(self, task: TaskSpec, among: int | None = None) -> int | None:
        return next(self.with_room(task, among), None)

    def with_room(self, task: TaskSpec, among: int | None = None) -> Iterator[int]:
        """Yield the nodes with room for the pod, of those in `among` or else those open to it."""
        if len(self._lacking) > _MAX_REMEMBERED:
            self._lacking.clear()
        if self._freed:
            self._lacking = {key: nodes & ~self._freed for key, nodes in self._lacking.items()}
            self._freed = 0
        lacking, candidates = self._lacking, task.open_nodes if among is None else among
        for request in task.node_requests:
            candidates &= ~lacking.get(request, 0)
        for node in nodes_in(candidates):
            for request in task.node_requests:
                resource, amount = request
                if amount >= self.idle[node][resource] + Resources.TOLERANCE:
                    lacking[request] = lacking.get(request, 0) | 1 << node
                    break
            else:
                yield node

    def scarcest_resource(self, task: TaskSpec) -> str:
        """Return the resource that the most nodes lack for a pod."""
        self.first_fit(task)  # This fills `_lacking`.
        return max(task.node_requests, key=lambda need: self._lacking.get(need, 0).bit_count())[0]


class SessionNodes(IdleResources):
    """Keeps the pods of each node, and chooses a node for another pod.

    It starts with the room that all known pods leave, whoever scheduled them."""

    def __init__(
        self,
        state: ClusterState,
        random: Random | None = None,
        noise: float = 0,
        *,
        keeps_order: bool = False,
    ) -> None:
        """Without `random`, a pod takes the first node that has room.

        With it, a pod takes the node with the best score. Up to `noise` points are added to each
        score, for the pods that have come and gone since. With `keeps_order`, Volcano is taken to
        list the nodes by name, as it does after a restart."""
        nodes = state.nodes.all if state.setup.capacity else ()
        nodes = nodes or [NodeInfo(NodeRecord("", state.setup.capacity or {}))]
        self.records = [node.record for node in nodes]
        self.numbers = {record.name: number for number, record in enumerate(self.records)}
        self._allocatable = [
            Resources({PODS: inf} | _in_volcano_units(record.allocatable))
            for record in self.records
        ]
        super().__init__(self._allocatable)
        self.requested = Resources()  # By the known pods that have not been taken off again.
        for node, idle in zip(nodes, self.idle, strict=True):
            requested = _in_volcano_units(node.usage.requested).items()
            idle.add(requested, -1)
            self.requested.add(requested)
        self.tasks: list[dict[TaskInfo, None]] = [{} for _ in nodes]
        self.releasing = 0  # The nodes on which some room is free only once a pod has stopped.
        # To binpack, an evicted pod is still there in this cycle, and the one it made room for not.
        self.idle_before_evictions: dict[int, Resources] = {}
        self.placements = PodPlacements(state)
        self.random, self._noise, self.keeps_order = random, noise, keeps_order
        self._scores_left = _MAX_SCORES
        self._unseen = 0  # Volcano does not try these nodes, whatever a pod tolerates.
        unready = _bits([not record.is_ready for record in self.records])
        if unready and releases.SKIPS_UNREADY_NODES.applies(state):
            self._unseen = unready
        self._binpacks = "binpack" in state.setup.tuning.get("plugins", "binpack").split()
        self._selections: dict[bytes, tuple[int, int]] = {}

    @cached_property
    def out_of_service(self) -> int:
        return _bits([is_out_of_service(record) for record in self.records])

    def has_releasing(self, nodes: Iterable[int]) -> bool:
        return any(self.releasing >> node & 1 for node in nodes)

    def nodes_for(self, placement: Placement) -> tuple[int, int]:
        """Return the nodes that a pod selects, and those of them whose taints it tolerates."""
        if len(self._selections) > _MAX_REMEMBERED:
            self._selections.clear()
        if (key := json.encode(placement)) not in self._selections:
            selected = _bits([record.is_selected_by(placement) for record in self.records])
            repelling = [bool(record.untolerated_taints(placement)) for record in self.records]
            self._selections[key] = selected, selected & ~(_bits(repelling) | self._unseen)
        return self._selections[key]

    def add_task(self, node: int, task: TaskInfo) -> None:
        self.tasks[node][task] = None
        self.idle[node].add(task.spec.node_requests, -1)

    def remove_task(self, node: int, task: TaskInfo) -> None:
        del self.tasks[node][task]
        self.idle[node].add(task.spec.node_requests)
        self._freed |= 1 << node

    def take_off(self, node: int, task: TaskSpec) -> None:
        """Free the room of a pod that was in the node's usage from the start."""
        self.idle[node].add(task.node_requests)
        self.requested.add(task.requests, -1)
        self._freed |= 1 << node

    def choose(self, task: TaskSpec, among: int | None = None) -> int | None:
        """Return the best node with room, of those in `among` or else those open to the pod."""
        if self.random is None or self._scores_left < 0:
            return self.first_fit(task, among)
        feasible = list(islice(self.with_room(task, among), _MAX_FEASIBLE))
        return self.best_first(task, feasible)[0] if feasible else None

    def best_first(self, task: TaskSpec, nodes: list[int]) -> list[int]:
        if (random := self.random) is None or len(nodes) < 2 or self._scores_left < 0:
            return nodes
        self._scores_left -= len(nodes)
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
        idle = self.idle_before_evictions.get(node, idle)
        requested = (name for name in _SCORED if name in requests)
        packed = [1 - (idle[name] - requests[name]) / offered[name] for name in requested]
        if self._binpacks and packed and max(packed) <= 1:
            score += 100 * sum(packed) / len(packed)
        return score


def _bits(flags: Sequence[bool]) -> int:
    return sum(1 << node for node, flag in enumerate(flags) if flag)


def _in_volcano_units(amounts: Mapping[str, Decimal]) -> dict[str, float]:
    return {name: to_volcano_units(name, amount) for name, amount in amounts.items()}


def _balance_score(used_parts: Mapping[str, float]) -> int:
    return int((1 - abs(min(1, used_parts["cpu"]) - min(1, used_parts["memory"])) / 2) * 100)
