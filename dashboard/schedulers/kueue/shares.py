"""The weight and share of each member of a cohort, and so who gains and who loses next."""

from collections.abc import Mapping
from math import ceil, inf

from dashboard.domain.figures import Figures
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.lines import NOT_RETRIED
from dashboard.domain.queues import QueueKey
from dashboard.domain.shares import Share, Sharing
from dashboard.schedulers.kueue.headroom import trees_of
from dashboard.schedulers.kueue.ledger import Ledger, Member
from dashboard.schedulers.kueue.sharing import shares_fairly, weight_of
from dashboard.schedulers.protocol import Inventory

# The causes of a wait that a larger part of the cohort's quota would end.
_COULD_GAIN = {
    *("quota-exhausted", "lent-to-cohort", "lending-limit"),
    *("waiting-for-preemption", NOT_RETRIED),
}


def sharing(inventory: Inventory, figures: Mapping[QueueKey, Figures], cohort: QueueKey) -> Sharing:
    hierarchy = Hierarchy({key: queue.parent_key for key, queue in inventory.queues.items()})
    keys, root = sorted(hierarchy.children[cohort]), hierarchy.path(cohort)[-1]
    is_on = shares_fairly(inventory)
    is_known = all(None not in (each.allocated, each.nominal) for each in figures[root].usage)
    if not (is_on and is_known) or cohort in hierarchy.under_cycle:
        return Sharing(is_on, [Share(key, weight_of(inventory.queues[key])) for key in keys])
    trees = trees_of({key: figures[key] for key in hierarchy.below([root])}, hierarchy)
    everyone = Ledger(root, hierarchy, trees, inventory).members
    members = sorted((everyone[key] for key in keys), key=lambda each: each.share)
    asking = {key for key in keys if not _COULD_GAIN.isdisjoint(figures[key].causes or ())}
    least = min((each.share for each in members if each.queue.key in asking), default=None)
    most = max((each.share for each in members), default=0)
    return Sharing(
        is_on,
        [
            _share(each)._replace(
                gains_next=each.queue.key in asking and each.share == least,
                loses_next=each.share == most > 0,
            )
            for each in members
        ],
    )


def _share(member: Member) -> Share:
    weight, parts = weight_of(member.queue), member.borrowed_parts()
    resource = max(sorted(parts), key=parts.__getitem__, default="")
    value = inf if parts and not weight else ceil(member.share)
    return Share(member.queue.key, weight, value, resource, parts.get(resource))
