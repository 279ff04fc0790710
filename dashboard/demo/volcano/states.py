"""Open, Closing and Closed, as Volcano's queue controller keeps them."""

from collections.abc import Container

from dashboard.demo.volcano.organisation import QUEUES, ROOT, children


class QueueStates:
    def __init__(self) -> None:
        self.shut: set[str] = set()
        self.closed_by_parent: dict[str, bool] = {}  # Of the queues that have the annotation.

    def close(self, name: str) -> None:
        if name == ROOT or name in self.shut:
            return
        self.shut.add(name)
        for child in children(name):
            if child not in self.shut:
                self.closed_by_parent[child] = True
                self.close(child)

    def open(self, name: str) -> None:
        if name not in self.shut or QUEUES[name].parent in self.shut:
            return
        self.shut.remove(name)
        self.closed_by_parent[name] = False
        for child in children(name):
            if self.closed_by_parent.get(child):
                self.open(child)

    def state(self, name: str, with_pod_groups: Container[str]) -> str:
        """Only its own PodGroups count, so a parent is Closed while its children still run."""
        if name not in self.shut:
            return "Open"
        return "Closing" if name in with_pod_groups else "Closed"
