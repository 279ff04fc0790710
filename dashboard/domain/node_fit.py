"""Counts the pods that nodes have room for, as the filters of kube-scheduler decide it."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, Decimal
from heapq import heapify, heappop, heappush

from msgspec import Struct, json
from msgspec.structs import replace

from dashboard.domain.nodes import PODS, ClusterNodes
from dashboard.domain.placement import Placement, Unmodelled
from dashboard.domain.quantity import MAX_QUANTITY, ZERO, devices_first

_Amounts = Mapping[str, Decimal]
_MILLI = Decimal("0.001")
_MAX_PLACEMENTS = 100  # The cache starts afresh at this size.
_SCORED = "cpu", "memory"  # By default, kube-scheduler looks at nothing else to choose a node.


class PodsToPlace(Struct, frozen=True):
    """Describes a number of equal pods."""

    count: int
    requests: dict[str, Decimal]  # Of one pod.
    placement: Placement = Placement()  # It includes what a flavor adds.


def as_scheduler_counts(requests: _Amounts) -> dict[str, Decimal]:
    """Round a pod's requests up, cpu to thousandths and the rest to whole units, and drop zeros."""
    return {
        name: min(amount, MAX_QUANTITY).quantize(_MILLI if name == "cpu" else 1, ROUND_CEILING)
        for name, amount in requests.items()
        if amount > 0 and name != PODS
    }


def as_countable(pods: PodsToPlace, nodes: ClusterNodes) -> PodsToPlace:
    """Leave out the requests that DRA may serve unseen, and note that the pods have claims."""
    if len(requests := nodes.countable(pods.requests)) == len(pods.requests):
        return pods
    unmodelled = tuple(dict.fromkeys([*pods.placement.unmodelled, Unmodelled.RESOURCE_CLAIMS]))
    return PodsToPlace(pods.count, requests, replace(pods.placement, unmodelled=unmodelled))


def pods_that_fit(room: _Amounts, requests: _Amounts, most: int) -> int:
    """Count how many pods with these requests fit in the room of one node, up to `most`."""
    count = min(most, int(room.get(PODS, most)))
    for name, amount in requests.items():
        if amount > 0:
            count = min(count, int(room.get(name, ZERO) / amount))
    return max(0, count)


class NodeRoom:
    """Keeps what is free on each node, while pods are placed and removed."""

    def __init__(self, nodes: ClusterNodes) -> None:
        self.nodes = nodes
        self._free: dict[str, dict[str, Decimal]] = {}  # Only of the nodes that were asked about.
        self._open: dict[bytes, tuple[list[str], frozenset[str]]] = {}  # In order, and as a set.
        # For each kind of pod, this is a heap of the nodes that may have room, the emptiest first.
        self._heaps: dict[bytes, list[tuple[float, str]]] = {}

    def open_to(self, placement: Placement) -> frozenset[str]:
        """Return the names of the nodes that take such a pod, if they have room."""
        return self._open_nodes(placement)[1]

    def _open_nodes(self, placement: Placement) -> tuple[list[str], frozenset[str]]:
        if (key := json.encode(placement)) not in self._open:
            if len(self._open) >= _MAX_PLACEMENTS:
                self._open.clear()
            names = [node.name for node in self.nodes.open_to(placement)]
            self._open[key] = names, frozenset(names)
        return self._open[key]

    def free(self, node: str) -> dict[str, Decimal]:
        """Return what is free on a node. An amount is negative if its pods request too much."""
        if node not in self._free:
            info = self.nodes.by_name[node]
            requested = info.usage.requested
            self._free[node] = {
                name: amount - requested.get(name, ZERO)
                for name, amount in info.record.allocatable.items()
            }
        return self._free[node]

    def add(self, node: str, requests: _Amounts, count: int = 1) -> None:
        """Put pods on a node or, with a negative count, take them off."""
        free = self.free(node)
        if count < 0:
            self._heaps.clear()
        for name, amount in (*requests.items(), (PODS, Decimal(1))):
            if name in free:
                free[name] -= amount * count

    def find(self, pods: PodsToPlace) -> dict[str, int]:
        """Return how many of the pods each node would take. This changes nothing."""
        by_node, left = {}, pods.count
        for node in self._open_nodes(pods.placement)[0] if left else ():
            if count := pods_that_fit(self.free(node), pods.requests, left):
                by_node[node] = count
                if not (left := left - count):
                    break
        return by_node

    def place(self, pods: PodsToPlace) -> dict[str, int]:
        """Put as many of the pods on nodes as fit, and return how many each node took."""
        by_node = self.find(pods)
        for node, count in by_node.items():
            self.add(node, pods.requests, count)
        return by_node

    def add_all(self, by_node: Mapping[str, int], requests: _Amounts, sign: int = 1) -> None:
        """Put equal pods on several nodes or, with a negative sign, take them off."""
        for node, count in by_node.items():
            self.add(node, requests, sign * count)

    def pack(self, pod_sets: Sequence[PodsToPlace]) -> list[tuple[PodsToPlace, dict[str, int]]]:
        """Find nodes for as many of a job's pods as fit together. This changes nothing.

        It tries the largest pods first, and then those that may use the fewest nodes."""
        by_size = hardest_first(pod_sets)
        by_choice = sorted(by_size, key=lambda pods: len(self.open_to(pods.placement)))
        attempts = []
        for order in [by_size] if by_size == by_choice else [by_size, by_choice]:
            attempts.append([(pods, self.place(pods)) for pods in order])
            for pods, by_node in attempts[-1]:
                self.add_all(by_node, pods.requests, -1)
        return max(attempts, key=lambda packed: sum(sum(nodes.values()) for _, nodes in packed))

    def spread(self, pods: PodsToPlace) -> int:
        """Put each pod on the emptiest node, as kube-scheduler does, and count those that fit."""
        if (key := json.encode((pods.requests, pods.placement))) not in self._heaps:
            self._heaps[key] = [(self._load(node), node) for node in self.open_to(pods.placement)]
            heapify(self._heaps[key])
        heap, left = self._heaps[key], pods.count
        while left and heap:
            earlier_load, node = heappop(heap)
            # Where there are many more pods than nodes, a node takes its share in one step.
            share = max(1, left // (len(heap) + 1))
            if count := pods_that_fit(self.free(node), pods.requests, share):
                if self._load(node) == earlier_load:
                    self.add(node, pods.requests, count)
                    left -= count
                heappush(heap, (self._load(node), node))
        return pods.count - left

    def _load(self, node: str) -> float:
        """Add up the fractions of a node's cpu and memory that are requested."""
        free, size = self.free(node), self.nodes.by_name[node].record.allocatable
        return sum(1 - float(free[name] / size[name]) for name in _SCORED if size.get(name))


def hardest_first(pod_sets: Iterable[PodsToPlace]) -> list[PodsToPlace]:
    """Order pod sets so that small pods do not take the room that only large ones need."""

    def size(pods: PodsToPlace) -> tuple[Decimal, ...]:
        requests = pods.requests
        devices = sum((requests[name] for name in requests if not devices_first(name)[0]), ZERO)
        return devices, requests.get("cpu", ZERO), requests.get("memory", ZERO)

    return sorted(pod_sets, key=size, reverse=True)


def placeable_pods(nodes: ClusterNodes, pod_sets: Sequence[PodsToPlace]) -> int | None:
    """Count how many of a job's pods the nodes have room for now, or return None if unknown."""
    if not nodes:
        return None
    pod_sets = [as_countable(pods, nodes) for pods in pod_sets]
    count = sum(sum(by_node.values()) for _, by_node in NodeRoom(nodes).pack(pod_sets))
    return count_if_known(count, nodes, pod_sets)


def count_if_known(count: int, nodes: ClusterNodes, pod_sets: Iterable[PodsToPlace]) -> int | None:
    """Return a count of placeable pods, or None if unread pods or devices could make it less."""
    has_claims = any(Unmodelled.RESOURCE_CLAIMS in pods.placement.unmodelled for pods in pod_sets)
    return count if not count or (nodes.knows_pods and not has_claims) else None
