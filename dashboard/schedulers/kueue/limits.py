"""The quota of one tree of cohorts, and which of its lines a change in its use can reach."""

from collections.abc import Container, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cache, cached_property

from dashboard.domain.pending_queues import RequestRange
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey
from dashboard.domain.quota_tree import QuotaTree
from dashboard.domain.stats import QueueStats
from dashboard.schedulers.kueue.quota_rows import trees_of, with_others_as_one

Trees = Mapping[FlavorResource, QuotaTree]


class Pool:
    def __init__(
        self,
        root: QueueKey,
        hierarchy: Hierarchy,
        stats: Mapping[QueueKey, QueueStats],
        settled: Container[QueueKey],
    ) -> None:
        """It tells the room of all but the `settled` cluster queues."""
        self.hierarchy, self._settled = hierarchy, settled
        self._stats = {key: stats[key] for key in hierarchy.below([root])}
        self.members = tuple(key.name for key in self._stats if key.level == Level.CLUSTER_QUEUE)
        self.is_known = root not in hierarchy.under_cycle and all(
            None not in (each.nominal, each.allocated) for each in stats[root].usage
        )

    @cached_property
    def trees(self) -> Trees:
        return trees_of(*self._reduced)

    @cached_property
    def lending_all(self) -> Trees:
        if all(each.lends_all for each in self._reduced[0].values()):
            return self.trees
        return trees_of(*self._reduced, lends_all=True)

    @cached_property
    def _reduced(self) -> tuple[Mapping[QueueKey, QueueStats], Hierarchy]:
        if not self._settled:
            return self._stats, self.hierarchy
        wanted = (key for key in self._stats if key not in self._settled)
        stats = with_others_as_one(self._stats, wanted)
        return stats, Hierarchy.of(stats)

    def rooms(self, cohort: QueueKey, flavor_resource: FlavorResource) -> list[Decimal]:
        """All that the `Budget` of a queue in this cohort can tell of other queues' use."""
        tree, path = self.trees[flavor_resource], self.hierarchy.path(cohort)
        return [
            tree.room(cohort),
            self.lending_all[flavor_resource].room(cohort),
            *(tree.room(cohort, {step}) for step in path[:-1]),
            *(tree.room(cohort, set(path) - {step}) for step in path[:-1]),
        ]


def invalidated(
    before: Pool, after: Pool, asks: Mapping[QueueKey, Iterable[RequestRange]]
) -> Iterator[str]:
    """Of these unchanged cluster queues, those where a request may have come to fit or ceased to.

    A queue's room is one of its cohort's, plus at most what it keeps back from lending."""

    @cache
    def moves(cohort: QueueKey, flavor_resource: FlavorResource) -> list[list[Decimal]]:
        pairs = zip(
            before.rooms(cohort, flavor_resource), after.rooms(cohort, flavor_resource), strict=True
        )
        return [sorted(pair) for pair in pairs if pair[0] != pair[1]]

    for key, own in asks.items():
        if any(
            low < ask.most and high + after.trees[ask.flavor_resource].kept(key) >= ask.least
            for ask in own
            for low, high in moves(after.hierarchy.parent[key], ask.flavor_resource)
        ):
            yield key.name
