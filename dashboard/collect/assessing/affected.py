"""Which queues a poll must work out again, given those that changed."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q

from dashboard.collect.bulk import BATCH_SIZE
from dashboard.collect.readings import PollScope
from dashboard.domain.figures import QueueStats
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WAITING_STATES
from dashboard.models import PendingQueue, Queue, Workload
from dashboard.models.inventory import queue_places

_MOST_NAMED = 20 * BATCH_SIZE  # In one query.


class AffectedQueues(NamedTuple):
    queues: list[Queue]
    lines: set[str] | None  # By cluster queue. None is all.
    settled: dict[QueueKey, QueueStats]  # The other cluster queues of their trees.

    @classmethod
    def whole(cls, scope: PollScope) -> "AffectedQueues":
        return cls(list(scope.rows(Queue).filter(deleted_at=None)), None, {})

    @property
    def work(self) -> Q:
        return Q() if self.lines is None else Q(cluster_queue__in=self.lines)


class Forest:
    """The queues of one scheduler, as they are stored."""

    def __init__(self, scope: PollScope) -> None:
        self._scope = scope
        places = queue_places(scope)
        self._pks = {key: pk for key, (pk, _) in places.items()}
        self._parents = {key: above for key, (_, above) in places.items() if not key.namespace}
        self._hierarchy = Hierarchy(self._parents)
        self._leads_to = {
            key: above.name if above else "" for key, (_, above) in places.items() if key.namespace
        }

    def trees_of(self, touched: set[QueueKey]) -> AffectedQueues:
        """The whole of each."""
        lines, trees = self._around(touched)
        return self._affected(lines | _names(trees), trees)

    def lines_of(self, touched: set[QueueKey]) -> AffectedQueues:
        """With the cohorts of their trees. For a change of workloads alone."""
        return self._affected(*self._around(touched))

    def _around(self, touched: set[QueueKey]) -> tuple[set[str], list[QueueKey]]:
        local = [key for key in touched if key.level == Level.LOCAL_QUEUE]
        lines = _names(touched) | {self._leads_to[key] for key in local if key in self._leads_to}
        if local and self._has_strays():
            lines.add("")
        changed = touched | {QueueKey(Level.CLUSTER_QUEUE, name) for name in lines}
        # By its parent too, which may be gone.
        found = (key for key, above in self._parents.items() if key in changed or above in changed)
        return lines, self._hierarchy.below({self._hierarchy.path(key)[-1] for key in found})

    def _has_strays(self) -> bool:
        """Work whose local queue has gone waits in the line with no name."""
        strays = self._scope.rows(Workload).filter(cluster_queue="", state__in=WAITING_STATES)
        return strays.exists() or self._scope.rows(PendingQueue).filter(name="").exists()

    def _affected(self, lines: set[str], trees: list[QueueKey]) -> AffectedQueues:
        local = [key for key, name in self._leads_to.items() if name in lines]
        # The members of a cycle are roots, and one of them alone would not show the cycle.
        has_cycle = not self._hierarchy.under_cycle.isdisjoint(trees)
        if has_cycle or len(trees) + len(local) + len(lines) > _MOST_NAMED:
            return AffectedQueues.whole(self._scope)
        upper = {key for key in trees if key.level == Level.COHORT or key.name in lines}
        queues = Queue.objects.filter(pk__in=[self._pks[key] for key in (*upper, *local)])
        others = {self._pks[key]: key for key in trees if key not in upper}
        settled = Queue.objects.filter(pk__in=others).values_list("pk", "stats")
        return AffectedQueues(list(queues), lines, {others[pk]: stats for pk, stats in settled})


def _names(keys: Iterable[QueueKey]) -> set[str]:
    return {key.name for key in keys if key.level == Level.CLUSTER_QUEUE}
