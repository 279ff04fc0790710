"""Who is above whom. Safe with cycles and missing parents, which clusters accept."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from dashboard.domain.queues import QueueKey


class _Child(Protocol):
    @property
    def parent(self) -> str: ...


class Hierarchy:
    """A forest: a queue whose parent is missing is a root, and so is each member of a cycle."""

    def __init__(self, parents: Mapping[QueueKey, QueueKey | None]) -> None:
        links = {key: parent for key, parent in parents.items() if parent and parent in parents}
        self.cycles = cycles = _cycle_members(links)
        self.parent = {key: parent for key, parent in links.items() if key not in cycles}
        self.children: dict[QueueKey, list[QueueKey]] = {key: [] for key in parents}
        for key, parent in self.parent.items():
            self.children[parent].append(key)
        self.roots = [key for key in parents if key not in self.parent]
        self.top_down = self.below(self.roots)
        self.under_cycle = set(self.below(cycles))

    @classmethod
    def of(cls, queues: Mapping[QueueKey, _Child]) -> "Hierarchy":
        """From records, figures or rows."""
        return cls({key: key.above(each.parent) for key, each in queues.items()})

    def __contains__(self, key: object) -> bool:
        return key in self.children

    def path(self, key: QueueKey) -> list[QueueKey]:
        """From the queue up to its root."""
        path = [key]
        while parent := self.parent.get(path[-1]):
            path.append(parent)
        return path

    def below(self, tops: Iterable[QueueKey]) -> list[QueueKey]:
        """These queues and all under them, each after its parent."""
        found = list(tops)
        for key in found:
            found.extend(self.children[key])
        return found

    def above(self, bottoms: Iterable[QueueKey]) -> set[QueueKey]:
        """Those of these queues that exist, and all over them."""
        found: set[QueueKey] = set()
        for bottom in bottoms:
            key = bottom if bottom in self else None
            while key and key not in found:
                found.add(key)
                key = self.parent.get(key)
        return found


def _cycle_members(parent: Mapping[QueueKey, QueueKey]) -> set[QueueKey]:
    members: set[QueueKey] = set()
    reached_from: dict[QueueKey, QueueKey] = {}
    for start in parent:
        key = start
        while key in parent and key not in reached_from:
            reached_from[key] = start
            key = parent[key]
        if reached_from.get(key) == start:
            while key not in members:
                members.add(key)
                key = parent[key]
    return members
