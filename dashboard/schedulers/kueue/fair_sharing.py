"""Orders the heads of cluster queues by fair sharing, and tells who gains and loses quota next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import merge
from math import ceil, inf
from operator import itemgetter

from dashboard.domain.queues import Hierarchy, QueueKey
from dashboard.domain.stats import CohortSharing, FairShare
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes, releases
from dashboard.schedulers.kueue.admission import Attempts, try_admit
from dashboard.schedulers.kueue.configuration import shares_fairly
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.policies import weight_of
from dashboard.schedulers.kueue.snapshot import (
    ClusterQueueSnapshot,
    CohortMember,
    IncomingWorkload,
    Snapshot,
)
from dashboard.schedulers.kueue.stats import Stats, build_trees, is_usage_known

DESCRIPTION = (
    "A share is the largest part that a member borrows of any resource, in thousandths, "
    "divided by its weight. Free quota goes to the lowest share, with each member's next job "
    "counted in. Preemption takes from the highest, so one member can be next for both. A weight "
    "of 0 makes any borrowing infinite."
)
# A larger part of the cohort's quota would end a wait with one of these causes.
_LACKS_QUOTA = causes.QUOTA, causes.LENT, causes.LENDING_LIMIT, causes.PREEMPTING
_COULD_GAIN = {cause.label for cause in (*_LACKS_QUOTA, causes.NOT_RETRIED)}

Rank = tuple[object, ...]  # The least goes first.
_Ranked = tuple[Rank, ClusterQueueSnapshot]
# This gives what the head of each cluster queue would use, and what breaks a tie between shares.
Heads = Mapping[ClusterQueueSnapshot, tuple[Amounts, Rank]]


def fair_order(top: CohortMember, heads: Heads) -> Iterator[_Ranked]:
    """Yield the queues below a cohort in the order in which their heads get quota.

    This is Kueue's tournament, in which each cohort puts forward the best of its children. It is
    lazy, so a cohort's next head is ranked after the caller has admitted the one before."""
    children: defaultdict[CohortMember | None, dict[CohortMember, None]] = defaultdict(dict)
    nominal_goes_first = releases.NOMINAL_BEFORE_SHARE in top.snapshot.behaviors
    for queue in heads:
        for member in queue.path:
            children[member.parent][member] = None

    def ranked(child: CohortMember, queue: ClusterQueueSnapshot) -> _Ranked:
        usage, tie_break = heads[queue]
        queue.add_usage(usage)
        borrows = child.is_borrowing(key for key in usage if usage[key])
        rank = borrows and nominal_goes_first, child.share, *tie_break
        queue.remove_usage(usage)
        return rank, queue

    def put_forward(child: CohortMember) -> Iterator[_Ranked]:
        return (ranked(child, queue) for _, queue in tournament(child))

    def tournament(cohort: CohortMember) -> Iterator[_Ranked]:
        members = children[cohort]
        leaves = (member for member in members if isinstance(member, ClusterQueueSnapshot))
        queues = [ranked(queue, queue) for queue in leaves]
        cohorts = [put_forward(member) for member in members if member not in heads]
        return iter(merge(*cohorts, sorted(queues, key=itemgetter(0)), key=itemgetter(0)))

    return tournament(top)


def cohort_shares(cluster_state: ClusterState, stats: Stats, cohort: QueueKey) -> CohortSharing:
    """Return the weight and share of each member of a cohort, from the lowest share."""
    hierarchy, records = Hierarchy.of(cluster_state.queues), cluster_state.queues
    keys, root = sorted(hierarchy.children[cohort]), hierarchy.path(cohort)[-1]
    is_on = shares_fairly(cluster_state)
    if not (is_on and is_usage_known(root, hierarchy, stats)):
        return CohortSharing(is_on, [FairShare(key, weight_of(records[key])) for key in keys])
    trees = build_trees({key: stats[key] for key in hierarchy.below([root])}, hierarchy)
    snapshot = Snapshot(root, hierarchy, cluster_state, trees)
    queues = snapshot.cluster_queues
    heads = {}
    for head in cluster_state.workloads:
        queue = queues.get(head.cluster_queue)
        if queue and not _COULD_GAIN.isdisjoint(stats[queue.record.key].causes or ()):
            requests = queue.resource_groups.requests(head.resources.pod_sets)
            usage = try_admit(IncomingWorkload(queue, requests), Attempts.WITHOUT_PREEMPTION).usage
            usage = usage or queue.limits.nearest_fit(requests, queue.limits.available)
            heads[queue] = usage, (head.sort_key,)
    gaining = next((queue.path for _, queue in fair_order(snapshot.cohorts[cohort], heads)), [])
    # Nothing is preempted in a queue that is stopped or broken.
    borrowers = (queue for queue in queues.values() if queue.is_active and queue.share)
    preemptible = {member for queue in borrowers for member in queue.path}
    members = [snapshot.cohorts.get(key) or queues[key.name] for key in keys]
    highest = max((member.share for member in members if member in preemptible), default=0)
    shares = []
    for member in sorted(members, key=lambda member: member.share):
        weight, fractions = weight_of(member.record), member.borrowed_fractions()
        dominant = max(sorted(fractions), key=fractions.__getitem__, default="")
        value = inf if fractions and not weight else ceil(member.share)
        share = FairShare(member.record.key, weight, value, dominant, fractions.get(dominant))
        loses_next = member in preemptible and member.share == highest > 0
        shares.append(share._replace(gains_next=member in gaining, loses_next=loses_next))
    return CohortSharing(is_on, shares)
