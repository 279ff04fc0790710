"""The weight and share of each member of a cohort, and so who gains and who loses next."""

from collections.abc import Mapping, Sequence
from math import ceil, inf

from dashboard.domain.queues import Hierarchy, QueueKey
from dashboard.domain.stats import CohortSharing, FairShare, QueueStats
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes
from dashboard.schedulers.kueue.configuration import shares_fairly
from dashboard.schedulers.kueue.flavors import Offer, nearest_fit
from dashboard.schedulers.kueue.policies import weight_of
from dashboard.schedulers.kueue.quota_rows import trees_of
from dashboard.schedulers.kueue.snapshot import Ledger, Member

# The causes of a wait that a larger part of the cohort's quota would end.
_COULD_GAIN = {
    each.label
    for each in (
        causes.QUOTA,
        causes.LENT,
        causes.LENDING_LIMIT,
        causes.PREEMPTING,
        causes.NOT_RETRIED,
    )
}

# For each step up from a cluster queue, with its next workload counted in. The least wins.
Ranks = dict[Member, tuple[bool, float, str]]

DESCRIPTION = (
    "A share is the largest part that a member borrows of any resource, in thousandths, "
    "divided by its weight. Free quota goes to the lowest share, with each member's next job "
    "counted in. Preemption takes from the highest, so one member can be next for both. A weight "
    "of 0 makes any borrowing infinite."
)


def sharing(
    cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats], cohort: QueueKey
) -> CohortSharing:
    hierarchy = Hierarchy.of(cluster_state.queues)
    keys, root = sorted(hierarchy.children[cohort]), hierarchy.path(cohort)[-1]
    is_on = shares_fairly(cluster_state)
    is_known = all(None not in (each.allocated, each.nominal) for each in stats[root].usage)
    if not (is_on and is_known) or cohort in hierarchy.under_cycle:
        return CohortSharing(
            is_on, [FairShare(key, weight_of(cluster_state.queues[key])) for key in keys]
        )
    trees = trees_of({key: stats[key] for key in hierarchy.below([root])}, hierarchy)
    ledger = Ledger(root, hierarchy, trees, cluster_state)
    heads = {
        member: _ranks(member, head, cluster_state)
        for head in cluster_state.workloads
        if (member := ledger.queues.get(head.cluster_queue))
        and not _COULD_GAIN.isdisjoint(stats[member.queue.key].causes or ())
    }
    winner = _tournament([ledger.members[key] for key in hierarchy.below([cohort])], heads)
    members = sorted((ledger.members[key] for key in keys), key=lambda each: each.share)
    # Nothing is preempted in a queue that is stopped or broken.
    exposed = {
        step
        for each in ledger.queues.values()
        if each.is_active and each.share
        for step in each.path
    }
    most = max((each.share for each in members if each in exposed), default=0)
    return CohortSharing(
        is_on,
        [
            _share(each)._replace(
                gains_next=each in winner, loses_next=each in exposed and each.share == most > 0
            )
            for each in members
        ],
    )


def _ranks(member: Member, head: WorkloadGroup, cluster_state: ClusterState) -> Ranks:
    needs = Offer(member.queue, cluster_state).needs(head.resources, smallest=False)
    amounts = nearest_fit(
        [need for need in needs if need.suiting],
        lambda flavor_resource: member.accounts[flavor_resource].room(),
        lambda flavor_resource: member.accounts[flavor_resource].maximum,
    )
    member.take(amounts)
    ranks = {step: (step.borrows(amounts), step.share, head.first) for step in member.path}
    member.give_back(amounts)
    return ranks


def _tournament(top_down: Sequence[Member], heads: Mapping[Member, Ranks]) -> Ranks:
    """Each cohort puts forward the best of what its members put forward."""
    best = {member: ((False, 0.0, ""), ranks) for member, ranks in heads.items()}
    for member in reversed(top_down[1:]):
        if member in best and member.parent:
            _, ranks = best[member]
            if member.parent not in best or ranks[member] < best[member.parent][0]:
                best[member.parent] = ranks[member], ranks
    return best[top_down[0]][1] if top_down[0] in best else {}


def _share(member: Member) -> FairShare:
    weight, parts = weight_of(member.queue), member.borrowed_parts()
    resource = max(sorted(parts), key=parts.__getitem__, default="")
    value = inf if parts and not weight else ceil(member.share)
    return FairShare(member.queue.key, weight, value, resource, parts.get(resource))
