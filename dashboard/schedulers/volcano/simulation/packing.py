"""What is free on each node. Sets of nodes are bits, so that full ones are passed over at once."""

from collections.abc import Iterator, Sequence

from dashboard.schedulers.volcano.simulation.entities import SLACK, Pod, Vector, add


def members(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class Room:
    def __init__(self, free: Sequence[Vector]) -> None:
        self.free = [list(each) for each in free]
        self._short: dict[tuple[int, float], int] = {}  # The nodes found to lack that much.
        self._freed = 0

    def take(self, node: int, pod: Pod) -> None:
        add(self.free[node], pod.takes, -1)

    def give(self, node: int, pod: Pod) -> None:
        add(self.free[node], pod.takes)
        self._freed |= 1 << node

    def has(self, node: int, pod: Pod) -> bool:
        free = self.free[node]
        return all(amount < free[resource] + SLACK for resource, amount in pod.takes)

    def first(self, pod: Pod, among: int = -1) -> int | None:
        short = self._short
        if self._freed:
            short = self._short = {key: nodes & ~self._freed for key, nodes in short.items()}
            self._freed = 0
        left = pod.nodes & among
        for each in pod.takes:
            left &= ~short.get(each, 0)
        while left:
            lowest = left & -left
            free = self.free[node := lowest.bit_length() - 1]
            for each in pod.takes:
                if each[1] >= free[each[0]] + SLACK:
                    short[each] = short.get(each, 0) | lowest
                    left ^= lowest
                    break
            else:
                return node
        return None
