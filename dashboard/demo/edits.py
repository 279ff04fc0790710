"""Replays the edits that admins made to the simulated queues last week, outside Queuedeck."""

from copy import deepcopy
from datetime import datetime, timedelta
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from dashboard.demo.objects import GPU
from dashboard.demo.owners import written_by
from dashboard.demo.store import Store

_GPUS = ("resourceGroups", 0, "flavors", 0, "resources", 0)


class PastEdit(NamedTuple):
    """For a while, one field of a spec was not what it is today."""

    kind: str
    name: str
    path: tuple[str | int, ...]
    value: Any
    from_hours_ago: int
    until_hours_ago: int
    manager: str = "kubectl-edit"  # The field manager that made the edit.


EDITS = (
    PastEdit("ClusterQueue", "vision", (*_GPUS, "nominalQuota"), "16", 999, 110),
    PastEdit("ClusterQueue", "vision", ("stopPolicy",), "Hold", 86, 78, "kubectl-patch"),
    PastEdit(
        "ClusterQueue", "search", (*_GPUS, "nominalQuota"), "24", 999, 110, "argocd-controller"
    ),
    PastEdit("ClusterQueue", "pretraining", (*_GPUS, "nominalQuota"), "80", 136, 100),
    PastEdit("ClusterQueue", "alignment", (*_GPUS, "nominalQuota"), "8", 136, 100),
    PastEdit("ClusterQueue", "evals", ("cohortName",), "research", 999, 124, "helm"),
    PastEdit("ClusterQueue", "etl", ("stopPolicy",), "HoldAndDrain", 20, 17, "kubectl-patch"),
    PastEdit("ClusterQueue", "ads", ("preemption", "withinClusterQueue"), "LowerPriority", 150, 96),
    PastEdit("Queue", "perception", ("capability", GPU), "28", 999, 104),
    PastEdit("Queue", "molecules", ("deserved", GPU), "12", 140, 90, "kustomize-controller"),
    PastEdit("Queue", "climate", ("reclaimable",), False, 130, 70),
)


class Editor:
    """Makes each past edit when its time comes, and reverts it when its time is over."""

    def __init__(self, store: Store, today: datetime) -> None:
        self._store, self._today = store, today
        self._originals: dict[PastEdit, Any] = {}  # The value that each edit in force has replaced.

    def edit_until(self, time: datetime) -> None:
        hours_ago = (self._today - time) / timedelta(hours=1)
        for edit in EDITS:
            is_due = edit.until_hours_ago < hours_ago <= edit.from_hours_ago
            old = self._store.get(edit.kind, "", edit.name)
            if old and is_due != (edit in self._originals):
                new = deepcopy(old)
                *parent_path, field = edit.path
                parent = reduce(getitem, parent_path, new["spec"])
                if is_due:
                    self._originals[edit], parent[field] = parent[field], edit.value
                else:
                    parent[field] = self._originals.pop(edit)
                self._store.replace(written_by(edit.manager, old, new, time))
