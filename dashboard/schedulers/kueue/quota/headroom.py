"""Available, maximum and lent, from the stored figures of a queue and its neighbours."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache

from dashboard.domain.figures import Figures, Headroom, QuotaRow, Usage, add_usage
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueKey, Quota, Slot
from dashboard.domain.quota_tree import QuotaTree, trees_by_slot
from dashboard.domain.setup import Setup


def totals(figures: Mapping[QueueKey, Figures], setup: Setup) -> list[QuotaRow]:
    added = add_usage(figures[root] for root in Hierarchy.of(figures).roots)
    return [QuotaRow.of(each, Headroom(maximum=each.nominal)) for each in added]


def quota_rows(
    figures: Mapping[QueueKey, Figures], wanted: Iterable[QueueKey], setup: Setup
) -> dict[QueueKey, list[QuotaRow]]:
    wanted = list(wanted)
    figures = with_others_as_one(figures, wanted)
    hierarchy = Hierarchy.of(figures)
    roots = {hierarchy.path(key)[-1] for key in wanted}
    trees = trees_of({key: figures[key] for key in hierarchy.below(roots)}, hierarchy)

    @cache
    def by_slot(key: QueueKey) -> dict[Slot, Usage]:
        return {usage.slot: usage for usage in figures[key].usage}

    def headroom(key: QueueKey, slot: Slot) -> Headroom:
        if key.level == Level.LOCAL_QUEUE:
            parent = hierarchy.parent.get(key)
            return headroom(parent, slot)._replace(lent=None) if parent else Headroom()
        usage = by_slot(key).get(slot)
        if usage is None or (key.level == Level.CLUSTER_QUEUE and usage.own_nominal is None):
            return Headroom(ZERO, ZERO, ZERO)  # A queue gets nothing that it does not list.
        whole = by_slot(hierarchy.path(key)[-1])[slot]
        if key in hierarchy.under_cycle or whole.nominal is None:
            return Headroom()
        tree = trees[slot]
        if whole.allocated is None:
            return Headroom(maximum=tree.maximum(key))
        available = max(ZERO, tree.available(key))
        lent = max(ZERO, tree.nominal[key] - tree.allocated[key] - available)
        return Headroom(available, tree.maximum(key), lent)

    return {
        key: [QuotaRow.of(usage, headroom(key, usage.slot)) for usage in figures[key].usage]
        for key in wanted
    }


def trees_of(
    figures: Mapping[QueueKey, Figures], hierarchy: Hierarchy, *, lends_all: bool = False
) -> defaultdict[Slot, QuotaTree]:
    """`lends_all` leaves the lending limits out."""
    quotas: defaultdict[Slot, dict[QueueKey, Quota]] = defaultdict(dict)
    held: defaultdict[Slot, dict[QueueKey, Decimal]] = defaultdict(dict)
    for key, each in figures.items():
        holds = key.level == Level.CLUSTER_QUEUE
        for usage in each.usage:
            slot = usage.flavor, usage.resource
            if usage.own_nominal is not None:
                lending = None if lends_all else usage.lending_limit
                quotas[slot][key] = Quota(*slot, usage.own_nominal, usage.borrowing_limit, lending)
            if holds and usage.allocated:
                held[slot][key] = usage.allocated
    return trees_by_slot(hierarchy, quotas, held)


def with_others_as_one(
    figures: Mapping[QueueKey, Figures], wanted: Iterable[QueueKey]
) -> dict[QueueKey, Figures]:
    """One cluster queue in each cohort stands for all that lend all and are not asked about."""
    asked = {step for key in wanted for step in (key, key.above(figures[key].parent))}
    kept = {
        key: each
        for key, each in figures.items()
        if key.level == Level.COHORT or key in asked or not each.lends_all
    }
    for cohort, members in Hierarchy.of(kept).children.items():
        if cohort.level == Level.COHORT:
            others = QueueKey(Level.CLUSTER_QUEUE, "", cohort.name)  # No real one has this key.
            usage = _remainder(kept[cohort], [kept[each] for each in members])
            kept[others] = Figures(parent=cohort.name, usage=usage)
    return kept


def _remainder(cohort: Figures, members: Iterable[Figures]) -> tuple[Usage, ...]:
    """What the cohort's sums hold beyond its own quota and these members."""
    nominal = {
        each.slot: (each.nominal or ZERO) - (each.own_nominal or ZERO) for each in cohort.usage
    }
    allocated = {each.slot: each.allocated or ZERO for each in cohort.usage}
    for member in members:
        for each in member.usage:
            if (slot := each.slot) in nominal:
                nominal[slot] -= each.nominal or ZERO
                allocated[slot] -= each.allocated or ZERO
    return tuple(Usage(*slot, allocated[slot], own_nominal=nominal[slot]) for slot in nominal)
