"""Available, maximum and lent, from the stored figures of a queue and its neighbours."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey, Quota
from dashboard.domain.quota_tree import QuotaTree, trees_by_flavor_resource
from dashboard.domain.records import Setup
from dashboard.domain.stats import Headroom, QueueStats, QuotaRow, ResourceUsage, add_usage


def totals(stats: Mapping[QueueKey, QueueStats], setup: Setup) -> list[QuotaRow]:
    added = add_usage(stats[root] for root in Hierarchy.of(stats).roots)
    return [QuotaRow.of(each, Headroom(maximum=each.nominal)) for each in added]


def quota_rows(
    stats: Mapping[QueueKey, QueueStats], wanted: Iterable[QueueKey], setup: Setup
) -> dict[QueueKey, list[QuotaRow]]:
    wanted = list(wanted)
    stats = with_others_as_one(stats, wanted)
    hierarchy = Hierarchy.of(stats)
    roots = {hierarchy.path(key)[-1] for key in wanted}
    trees = trees_of({key: stats[key] for key in hierarchy.below(roots)}, hierarchy)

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
        whole = by_flavor_resource(hierarchy.path(key)[-1])[flavor_resource]
        if key in hierarchy.under_cycle or whole.nominal is None:
            return Headroom()
        tree = trees[flavor_resource]
        if whole.allocated is None:
            return Headroom(maximum=tree.maximum(key))
        available = max(ZERO, tree.available(key))
        lent = max(ZERO, tree.nominal[key] - tree.allocated[key] - available)
        return Headroom(available, tree.maximum(key), lent)

    return {
        key: [
            QuotaRow.of(usage, headroom(key, usage.flavor_resource)) for usage in stats[key].usage
        ]
        for key in wanted
    }


def trees_of(
    stats: Mapping[QueueKey, QueueStats], hierarchy: Hierarchy, *, lends_all: bool = False
) -> defaultdict[FlavorResource, QuotaTree]:
    """`lends_all` leaves the lending limits out."""
    quotas: defaultdict[FlavorResource, dict[QueueKey, Quota]] = defaultdict(dict)
    held: defaultdict[FlavorResource, dict[QueueKey, Decimal]] = defaultdict(dict)
    for key, each in stats.items():
        holds = key.level == Level.CLUSTER_QUEUE
        for usage in each.usage:
            flavor_resource = usage.flavor, usage.resource
            if usage.own_nominal is not None:
                lending = None if lends_all else usage.lending_limit
                quotas[flavor_resource][key] = Quota(
                    *flavor_resource, usage.own_nominal, usage.borrowing_limit, lending
                )
            if holds and usage.allocated:
                held[flavor_resource][key] = usage.allocated
    return trees_by_flavor_resource(hierarchy, quotas, held)


def with_others_as_one(
    stats: Mapping[QueueKey, QueueStats], wanted: Iterable[QueueKey]
) -> dict[QueueKey, QueueStats]:
    """One cluster queue in each cohort stands for all that lend all and are not asked about."""
    asked = {step for key in wanted for step in (key, key.above(stats[key].parent))}
    kept = {
        key: each
        for key, each in stats.items()
        if key.level == Level.COHORT or key in asked or not each.lends_all
    }
    for cohort, members in Hierarchy.of(kept).children.items():
        if cohort.level == Level.COHORT:
            others = QueueKey(Level.CLUSTER_QUEUE, "", cohort.name)  # No real one has this key.
            usage = _remainder(kept[cohort], [kept[each] for each in members])
            kept[others] = QueueStats(parent=cohort.name, usage=usage)
    return kept


def _remainder(cohort: QueueStats, members: Iterable[QueueStats]) -> tuple[ResourceUsage, ...]:
    """What the cohort's sums hold beyond its own quota and these members."""
    nominal = {
        each.flavor_resource: (each.nominal or ZERO) - (each.own_nominal or ZERO)
        for each in cohort.usage
    }
    allocated = {each.flavor_resource: each.allocated or ZERO for each in cohort.usage}
    for member in members:
        for each in member.usage:
            if (flavor_resource := each.flavor_resource) in nominal:
                nominal[flavor_resource] -= each.nominal or ZERO
                allocated[flavor_resource] -= each.allocated or ZERO
    return tuple(
        ResourceUsage(
            *flavor_resource, allocated[flavor_resource], own_nominal=nominal[flavor_resource]
        )
        for flavor_resource in nominal
    )
