"""Counts the pods that nodes have room for, as the filters of kube-scheduler decide it."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, Decimal

from msgspec import Struct

from dashboard.domain.nodes import PODS, ClusterNodes
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import MAX_QUANTITY, ZERO, devices_first

_Amounts = Mapping[str, Decimal]
_MILLI = Decimal("0.001")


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
        for name, amount in (*requests.items(), (PODS, Decimal(1))):
            if name in free:
                free[name] -= amount * count

    def find(self, pods: PodsToPlace) -> dict[str, int]:
        """Return how many of the pods each node would take. This changes nothing."""
        by_node, left = {}, pods.count
        for node in self.nodes.open_to(pods.placement) if left else ():
            if count := pods_that_fit(self.free(node.name), pods.requests, left):
                by_node[node.name] = count
                if not (left := left - count):
                    break
        return by_node

    def place(self, pods: PodsToPlace) -> dict[str, int]:
        """Put as many of the pods on nodes as fit, and return how many each node took."""
        by_node = self.find(pods)
        for node, count in by_node.items():
            self.add(node, pods.requests, count)
        return by_node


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
    room = NodeRoom(nodes)
    count = sum(sum(room.place(pods).values()) for pods in hardest_first(pod_sets))
    return count if nodes.knows_pods or not count else None
