"""Who holds what a workload waits for, and who is ahead. Other teams are only counted."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, partial
from itertools import compress, islice
from typing import NamedTuple

from django.db.models import Q
from msgspec import json

from dashboard.domain.explanations import Bottleneck
from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import (
    HOLDING_STATES,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.models import Workload
from dashboard.models.fields import as_text
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.workloads.pending_queues import StoredPendingQueue

MOST_NAMED = 5


class RivalTotal(NamedTuple):
    workloads: int
    amount: Decimal | None  # Of the contested resource, if there is one.


class Named(NamedTuple):
    workload: Workload
    amount: Decimal | None


class Rivals(NamedTuple):
    named: Sequence[Named]
    more: RivalTotal  # Those that the user may see, beyond the named.
    others: RivalTotal

    @property
    def total(self) -> int:
        return len(self.named) + self.more.workloads + self.others.workloads


def holders(access: Access, situation: QueueContext, bottleneck: Bottleneck) -> Rivals:
    """The largest first."""
    states = HOLDING_STATES if bottleneck.counts_reserved else [WorkloadState.ADMITTED]
    holding = situation.workloads.filter(cluster_queue__in=bottleneck.rivals, state__in=states)
    rows = holding.values_list("namespace", "cluster_queue", "state", as_text("resources"))
    decode = cache(
        partial(json.decode, type=WorkloadResources)
    )  # Few differ, even among many queues.
    groups = (
        WorkloadGroup(namespace, "", queue, state, decode(resources), size)
        for (namespace, queue, state, resources), size in sorted(Counter(rows).items())
    )
    stakes = [
        (stake, each) for each in groups if (stake := situation.explainer.stake(bottleneck, each))
    ]
    stakes.sort(key=lambda each: (-each[0], each[1].namespace, each[1].cluster_queue))
    cluster = situation.installation.cluster
    own = [each for each in stakes if access.sees(cluster, each[1].namespace)]
    others = [each for each in stakes if not access.sees(cluster, each[1].namespace)]
    largest, found = Q(pk__in=[]), 0
    for _, group in own[:MOST_NAMED]:
        if found < MOST_NAMED:
            largest |= Q(
                namespace=group.namespace,
                cluster_queue=group.cluster_queue,
                resources=group.resources,
            )
            found += group.size
    shown = _named(
        situation, bottleneck, list(holding.filter(largest).order_by("created_at", "pk")[:100])
    )
    shown = sorted(shown, key=lambda each: -(each.amount or ZERO))[:MOST_NAMED]
    return Rivals(shown, _less(_share(own), shown), _share(others))


def ahead(
    access: Access,
    situation: QueueContext,
    line: StoredPendingQueue,
    size: int,
    bottleneck: Bottleneck | None,
) -> Rivals:
    """That many, from the front of the line."""
    cluster = situation.installation.cluster
    by_hash = {group.scheduling_hash: group for group in situation.cluster_state.workloads}
    scheduling_hashes = line.lineup.scheduling_hashes[:size]
    counted = Counter(scheduling_hashes)
    sees = {
        scheduling_hash: access.sees(cluster, line.homes[scheduling_hash][0])
        for scheduling_hash in counted
    }
    first = list(islice(compress(line.lineup.pks, map(sees.get, scheduling_hashes)), MOST_NAMED))
    rows = situation.workloads.in_bulk(first)
    for each in rows.values():
        each.verdict = line.record.verdict(each.scheduling_hash, each.sort_key)
    shown = _named(situation, bottleneck, [rows[pk] for pk in first])

    def share(is_seen: bool) -> RivalTotal:
        sizes = Counter(
            {
                scheduling_hash: n
                for scheduling_hash, n in counted.items()
                if sees[scheduling_hash] == is_seen
            }
        )
        if bottleneck is None:
            return RivalTotal(sizes.total(), None)
        stakes = (
            situation.explainer.stake(bottleneck, by_hash[scheduling_hash]) * size
            for scheduling_hash, size in sizes.items()
        )
        return RivalTotal(sizes.total(), sum(stakes, ZERO))

    return Rivals(shown, _less(share(True), shown), share(False))


def among(
    access: Access, situation: QueueContext, uids: Sequence[str], bottleneck: Bottleneck | None
) -> Rivals:
    found = _named(
        situation, bottleneck, list(situation.workloads.filter(uid__in=uids).order_by("pk"))
    )
    own = [
        each
        for each in found
        if access.sees(situation.installation.cluster, each.workload.namespace)
    ]
    whole, of_own = (
        RivalTotal(
            len(some), sum((each.amount or ZERO for each in some), ZERO) if bottleneck else None
        )
        for some in (found, own)
    )
    return Rivals(own[:MOST_NAMED], _less(of_own, own[:MOST_NAMED]), _less(whole, own))


def _named(
    situation: QueueContext, bottleneck: Bottleneck | None, workloads: list[Workload]
) -> list[Named]:
    for each in workloads:
        each.cluster = situation.installation.cluster
    stake = situation.explainer.stake
    return [
        Named(each, stake(bottleneck, each.group) if bottleneck else None) for each in workloads
    ]


def _share(stakes: Sequence[tuple[Decimal, WorkloadGroup]]) -> RivalTotal:
    return RivalTotal(
        sum(group.size for _, group in stakes),
        sum((each * group.size for each, group in stakes), ZERO),
    )


def _less(share: RivalTotal, named: Sequence[Named]) -> RivalTotal:
    taken = sum(each.amount or ZERO for each in named)
    return RivalTotal(
        share.workloads - len(named), None if share.amount is None else share.amount - taken
    )
