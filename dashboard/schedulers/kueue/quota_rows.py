"""Builds quota trees from stored stats, and reads what is available, lent and the maximum."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, Quota
from dashboard.domain.quota_tree import QuotaTrees, quota_trees
from dashboard.domain.records import Setup
from dashboard.domain.stats import Headroom, QueueStats, QuotaRow, ResourceUsage, sum_root_usage

Stats = Mapping[QueueKey, QueueStats]


def totals(stats: Stats, setup: Setup) -> list[QuotaRow]:
    added = sum_root_usage(stats[root] for root in Hierarchy.of(stats).roots)
    return [QuotaRow.of(usage, Headroom(maximum=usage.nominal)) for usage in added]


def quota_rows(
    stats: Stats, wanted: Iterable[QueueKey], setup: Setup
) -> dict[QueueKey, list[QuotaRow]]:
    wanted = list(wanted)
    stats = merge_other_queues(stats, wanted)
    hierarchy = Hierarchy.of(stats)
    roots = {hierarchy.path(key)[-1] for key in wanted}
    trees = trees_from_stats({key: stats[key] for key in hierarchy.below(roots)}, hierarchy)

    @cache
    def by_flavor_resource(key: QueueKey) -> dict[FlavorResource, ResourceUsage]:
        return {usage.flavor_resource: usage for usage in stats[key].usage}

    def headroom(key: QueueKey, flavor_resource: FlavorResource) -> Headroom:
        if key.level == Level.LOCAL_QUEUE:
            parent = hierarchy.parent.get(key)
            return headroom(parent, flavor_resource)._replace(lent=None) if parent else Headroom()
        usage = by_flavor_resource(key).get(flavor_resource)
        if usage is None or (key.level == Level.CLUSTER_QUEUE and usage.own_nominal is None):
            return Headroom(ZERO, ZERO, ZERO)  # A queue gets nothing that it does not list.
        of_root = by_flavor_resource(hierarchy.path(key)[-1])[flavor_resource]
        if key in hierarchy.under_cycle or of_root.nominal is None:
            return Headroom()
        tree = trees[flavor_resource]
        if of_root.allocated is None:
            return Headroom(maximum=tree.maximum(key))
        available = max(ZERO, tree.available(key))
        lent = max(ZERO, tree.nominal[key] - (usage.allocated or ZERO) - available)
        return Headroom(available, tree.maximum(key), lent)

    return {
        key: [QuotaRow.of(row, headroom(key, row.flavor_resource)) for row in stats[key].usage]
        for key in wanted
    }


def is_usage_known(root: QueueKey, hierarchy: Hierarchy, stats: Stats) -> bool:
    """Tell whether the stats of a tree are complete enough to compute with."""
    amounts = ((usage.nominal, usage.allocated) for usage in stats[root].usage)
    return root not in hierarchy.under_cycle and all(None not in pair for pair in amounts)


def trees_from_stats(stats: Stats, hierarchy: Hierarchy) -> QuotaTrees:
    quotas: defaultdict[FlavorResource, dict[QueueKey, Quota]] = defaultdict(dict)
    allocated: defaultdict[FlavorResource, dict[QueueKey, Decimal]] = defaultdict(dict)
    for key, queue_stats in stats.items():
        is_cluster_queue = key.level == Level.CLUSTER_QUEUE
        for usage in queue_stats.usage:
            flavor_resource = usage.flavor, usage.resource
            if usage.own_nominal is not None:
                quotas[flavor_resource][key] = Quota(
                    *flavor_resource, usage.own_nominal, usage.borrowing_limit, usage.lending_limit
                )
            if is_cluster_queue and usage.allocated:
                allocated[flavor_resource][key] = usage.allocated
    return quota_trees(hierarchy, quotas, allocated)


def merge_other_queues(stats: Stats, wanted: Iterable[QueueKey]) -> Stats:
    """Replace each cohort's cluster queues that are not wanted and have no lending limit by one.

    That keeps the trees small, and changes nothing for the wanted queues."""
    needed = {step for key in wanted for step in (key, key.above(stats[key].parent))}
    kept = {
        key: queue_stats
        for key, queue_stats in stats.items()
        if key.level == Level.COHORT or key in needed or not queue_stats.lends_all
    }
    for cohort, members in Hierarchy.of(kept).children.items():
        if cohort.level == Level.COHORT:
            others = QueueKey(Level.CLUSTER_QUEUE, "", cohort.name)  # No real one has this key.
            usage = _remainder(kept[cohort], [kept[member] for member in members])
            kept[others] = QueueStats(parent=cohort.name, usage=usage)
    return kept


def _remainder(cohort: QueueStats, members: Iterable[QueueStats]) -> tuple[ResourceUsage, ...]:
    """Return what the cohort's sums hold beyond its own quota and these members."""
    rows = {row.flavor_resource: row for row in cohort.usage}
    nominal = {key: (row.nominal or ZERO) - (row.own_nominal or ZERO) for key, row in rows.items()}
    allocated = {key: row.allocated or ZERO for key, row in rows.items()}
    for member in members:
        for row in member.usage:
            if (key := row.flavor_resource) in rows:
                nominal[key] -= row.nominal or ZERO
                allocated[key] -= row.allocated or ZERO
    return tuple(ResourceUsage(*key, allocated[key], own_nominal=nominal[key]) for key in rows)
