"""Bounds the room on nodes by what admitted workloads request, while pods are unknown."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from math import ceil

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.node_fit import NodeRoom, PodsToPlace, hardest_first, pods_that_fit
from dashboard.domain.node_shortage import NodeFault, NodeShortage, scarcest_first
from dashboard.domain.nodes import PODS, ClusterNodes
from dashboard.domain.quantity import ZERO, add_into, add_up, format_amount
from dashboard.schedulers.pool_taints import marks_a_fault

_Sizes = Counter[tuple[str, Decimal]]


class RoomWithoutPods:
    """Tells the most that can be free on a set of nodes, in all and on one of them.

    Only the admitted pods that can run nowhere else count, and only as many as could fit."""

    def __init__(self, nodes: ClusterNodes, admitted: Sequence[PodsToPlace]) -> None:
        self._empty, self._admitted = NodeRoom(nodes), hardest_first(admitted)
        self._left: dict[frozenset[str], dict[str, Decimal]] = {}  # Before any pod was taken.
        self._taken: dict[frozenset[str], dict[str, Decimal]] = {}  # By the nodes of those pods.
        # These have the same keys, and count the pods by the amount that each has of a resource.
        self._admitted_sizes: defaultdict[frozenset[str], _Sizes] = defaultdict(Counter)
        self._taken_sizes: defaultdict[frozenset[str], _Sizes] = defaultdict(Counter)
        self._fitting: dict[bytes, int] = {}
        self._largest: dict[tuple[frozenset[str], str], Decimal] = {}

    def left_for(self, pods: PodsToPlace) -> dict[str, Decimal]:
        open_to = self._empty.open_to
        if (nodes := open_to(pods.placement)) not in self._left:
            room = NodeRoom(self._empty.nodes)
            for others in self._admitted:
                if open_to(others.placement) <= nodes:
                    rest = others.count - _place_on_broken_nodes(room, others)
                    count = sum(room.place(replace(others, count=rest)).values())
                    self._admitted_sizes[nodes].update(
                        dict.fromkeys(others.requests.items(), count)
                    )
            self._left[nodes] = add_up(map(room.free, nodes))
        taken = add_up(amounts for its_nodes, amounts in self._taken.items() if its_nodes <= nodes)
        left = self._left[nodes].items()
        return {name: amount - taken.get(name, ZERO) for name, amount in left if name != PODS}

    def fitting(self, pods: PodsToPlace) -> int:
        count = pods_that_fit(self.left_for(pods), pods.requests, pods.count)
        if not (count and pods.requests):
            return count
        name = min(pods.requests, key=scarcest_first)
        on_each = int(self._largest_node(name, pods) / pods.requests[name])
        return min(count, self._nodes_left(name, pods) * on_each)

    def most_in_one_pod(self, resource: str, pods: PodsToPlace) -> Decimal:
        """Return the most that one pod could get of a resource in place of these."""
        most = self.left_for(pods).get(resource, ZERO)
        sizes = self._too_large_to_share(resource, pods)
        is_too_large = pods.requests[resource] > self._largest_node(resource, pods)
        if is_too_large or not sizes or self._nodes_left(resource, pods):
            return most
        return min(most, self._largest_node(resource, pods) - min(sizes))

    def _nodes_left(self, resource: str, pods: PodsToPlace) -> int:
        """Count the nodes that can have room for one of the pods, however well all are packed."""
        largest = self._largest_node(resource, pods)
        sizes = self._too_large_to_share(resource, pods).items()
        alone = sum(count for amount, count in sizes if 2 * amount > largest)
        packed = ceil(sum(amount * count for amount, count in sizes) / largest) if largest else 0
        return max(0, len(self._empty.open_to(pods.placement)) - max(alone, packed))

    def _too_large_to_share(self, resource: str, pods: PodsToPlace) -> Counter[Decimal]:
        """Count by size the pods on their nodes that leave no room for one of these pods."""
        nodes = self._empty.open_to(pods.placement)
        beside = self._largest_node(resource, pods) - pods.requests[resource]
        taken = (sizes for its_nodes, sizes in self._taken_sizes.items() if its_nodes <= nodes)
        large: Counter[Decimal] = Counter()
        for sizes in (self._admitted_sizes[nodes], *taken):
            for (name, amount), count in sizes.items():
                if count and name == resource and amount > beside:
                    large[amount] += count
        return large

    def _largest_node(self, resource: str, pods: PodsToPlace) -> Decimal:
        nodes = self._empty.open_to(pods.placement)
        if (nodes, resource) not in self._largest:
            amounts = (self._empty.free(node).get(resource, ZERO) for node in nodes)
            self._largest[nodes, resource] = max(amounts, default=ZERO)
        return self._largest[nodes, resource]

    def fitting_if_empty(self, pods: PodsToPlace) -> int:
        if (key := json.encode(pods)) not in self._fitting:
            self._fitting[key] = sum(self._empty.find(pods).values())
        return self._fitting[key]

    def take(self, pods: PodsToPlace, count: int) -> None:
        """Count so many of the pods as running or, with a negative count, no longer."""
        nodes = self._empty.open_to(pods.placement)
        self._taken_sizes[nodes].update(dict.fromkeys(pods.requests.items(), count))
        taken = self._taken.setdefault(nodes, {})
        add_into(taken, {name: amount * count for name, amount in pods.requests.items()})

    def shortage(self, pods: PodsToPlace) -> NodeShortage:
        """Say which resource runs out, for pods of which `fitting` is not all."""
        left, requests = self.left_for(pods), pods.requests
        short = [name for name in requests if left.get(name, ZERO) < requests[name] * pods.count]
        if not short:
            name = min(requests, key=scarcest_first)
            nodes = self._nodes_left(name, pods)
            which = f"all but {nodes:,}" if nodes else "each"
            amount = format_amount(name, requests[name])
            text = f"admitted jobs leave less than {amount} on {which} of its nodes"
            return NodeShortage(NodeFault.FULL, text, self.fitting(pods))
        name = min(short, key=scarcest_first)
        usable = add_up(map(self._empty.free, self._empty.open_to(pods.placement)))[name]
        rest = f"at most {format_amount(name, left[name])}" if left[name] > 0 else "none"
        text = f"admitted jobs leave {rest} of the {format_amount(name, usable)} on its nodes"
        return NodeShortage(NodeFault.FULL, text, self.fitting(pods))


def _place_on_broken_nodes(room: NodeRoom, pods: PodsToPlace) -> int:
    """Put pods on those of their nodes that are out of service, and return how many fit there.

    A pod stays on a node that is cordoned or fails, and so may take nothing from the sound ones."""
    placed, sound = 0, room.open_to(pods.placement)
    for node in room.nodes.selected_by(pods.placement):
        if node.name in sound:
            continue
        if all(map(marks_a_fault, node.record.untolerated_taints(pods.placement))):
            count = pods_that_fit(room.free(node.name), pods.requests, pods.count - placed)
            room.add(node.name, pods.requests, count)
            placed += count
    return placed
