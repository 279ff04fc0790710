"""Open, Closing and Closed, as Volcano's queue controller keeps them."""

from collections.abc import Set

from dashboard.demo.volcano.organisation import QUEUES, ROOT, children


class QueueStates:
    """A state is kept, not derived: one written to the status stands until something moves it."""

    def __init__(self) -> None:
        self.of = dict.fromkeys(QUEUES, "Open")
        self.closed_by_parent: dict[str, bool] = {}  # Of the queues that have the annotation.
        self._told_to_close: set[str] = set()

    def is_open(self, name: str) -> bool:
        return self.of[name] == "Open"

    def close(self, name: str) -> None:
        self._told_to_close.add(name)
        if name == ROOT or not self.is_open(name):
            return
        self.of[name] = "Closing"
        for child in filter(self.is_open, children(name)):
            self.closed_by_parent[child] = True
            self.close(child)

    def open(self, name: str) -> None:
        if name == ROOT or self.is_open(name) or not self.is_open(QUEUES[name].parent):
            return
        self.of[name] = "Open"
        self.closed_by_parent[name] = False
        for child in children(name):
            if self.closed_by_parent.get(child):
                self.open(child)

    def settle(self, with_changed_jobs: Set[str], with_pod_groups: Set[str]) -> None:
        """Only its own PodGroups count, so a parent is Closed while its children still run."""
        for name in (with_changed_jobs | self._told_to_close) - with_pod_groups:
            if self.of[name] == "Closing":
                self.of[name] = "Closed"
        self._told_to_close.clear()
