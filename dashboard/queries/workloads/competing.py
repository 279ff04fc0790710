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

MAX_NAMED = 5


class WorkloadTotal(NamedTuple):
    workloads: int
    amount: Decimal | None  # Of the contested resource, if there is one.


class NamedWorkload(NamedTuple):
    workload: Workload
    amount: Decimal | None


class CompetingWorkloads(NamedTuple):
    named: Sequence[NamedWorkload]
    more: WorkloadTotal  # Those that the user may see, beyond the named.
    others: WorkloadTotal

    @property
    def total(self) -> int:
        return len(self.named) + self.more.workloads + self.others.workloads


def quota_holders(
    access: Access, context: QueueContext, bottleneck: Bottleneck
) -> CompetingWorkloads:
    """The largest first."""
    states = HOLDING_STATES if bottleneck.counts_reserved else [WorkloadState.ADMITTED]
    holding = context.workloads.filter(cluster_queue__in=bottleneck.rivals, state__in=states)
    rows = holding.values_list("namespace", "cluster_queue", "state", as_text("resources"))
    decode = cache(
        partial(json.decode, type=WorkloadResources)
    )  # Few differ, even among many queues.
    groups = (
        WorkloadGroup(namespace, "", queue, state, decode(resources), size)
        for (namespace, queue, state, resources), size in sorted(Counter(rows).items())
    )
    stakes = [
        (stake, each) for each in groups if (stake := context.explainer.stake(bottleneck, each))
    ]
    stakes.sort(key=lambda each: (-each[0], each[1].namespace, each[1].cluster_queue))
    cluster = context.installation.cluster
    own = [each for each in stakes if access.sees(cluster, each[1].namespace)]
    others = [each for each in stakes if not access.sees(cluster, each[1].namespace)]
    largest, found = Q(pk__in=[]), 0
    for _, group in own[:MAX_NAMED]:
        if found < MAX_NAMED:
            largest |= Q(
                namespace=group.namespace,
                cluster_queue=group.cluster_queue,
                resources=group.resources,
            )
            found += group.size
    shown = _named(
        context, bottleneck, list(holding.filter(largest).order_by("created_at", "pk")[:100])
    )
    shown = sorted(shown, key=lambda each: -(each.amount or ZERO))[:MAX_NAMED]
    return CompetingWorkloads(shown, _less(_share(own), shown), _share(others))


def workloads_ahead(
    access: Access,
    context: QueueContext,
    line: StoredPendingQueue,
    size: int,
    bottleneck: Bottleneck | None,
) -> CompetingWorkloads:
    """That many, from the front of the line."""
    cluster = context.installation.cluster
    by_hash = {group.scheduling_hash: group for group in context.cluster_state.workloads}
    scheduling_hashes = line.ordered.scheduling_hashes[:size]
    counted = Counter(scheduling_hashes)
    sees = {
        scheduling_hash: access.sees(cluster, line.local_queues[scheduling_hash][0])
        for scheduling_hash in counted
    }
    first = list(islice(compress(line.ordered.pks, map(sees.get, scheduling_hashes)), MAX_NAMED))
    rows = context.workloads.in_bulk(first)
    for each in rows.values():
        each.verdict = line.record.verdict(each.scheduling_hash, each.sort_key)
    shown = _named(context, bottleneck, [rows[pk] for pk in first])

    def share(is_seen: bool) -> WorkloadTotal:
        sizes = Counter(
            {
                scheduling_hash: n
                for scheduling_hash, n in counted.items()
                if sees[scheduling_hash] == is_seen
            }
        )
        if bottleneck is None:
            return WorkloadTotal(sizes.total(), None)
        stakes = (
            context.explainer.stake(bottleneck, by_hash[scheduling_hash]) * size
            for scheduling_hash, size in sizes.items()
        )
        return WorkloadTotal(sizes.total(), sum(stakes, ZERO))

    return CompetingWorkloads(shown, _less(share(True), shown), share(False))


def workloads_by_uid(
    access: Access, context: QueueContext, uids: Sequence[str], bottleneck: Bottleneck | None
) -> CompetingWorkloads:
    found = _named(context, bottleneck, list(context.workloads.filter(uid__in=uids).order_by("pk")))
    own = [
        each for each in found if access.sees(context.installation.cluster, each.workload.namespace)
    ]
    whole, of_own = (
        WorkloadTotal(
            len(some), sum((each.amount or ZERO for each in some), ZERO) if bottleneck else None
        )
        for some in (found, own)
    )
    return CompetingWorkloads(own[:MAX_NAMED], _less(of_own, own[:MAX_NAMED]), _less(whole, own))


def _named(
    context: QueueContext, bottleneck: Bottleneck | None, workloads: list[Workload]
) -> list[NamedWorkload]:
    for each in workloads:
        each.cluster = context.installation.cluster
    stake = context.explainer.stake
    return [
        NamedWorkload(each, stake(bottleneck, each.group) if bottleneck else None)
        for each in workloads
    ]


def _share(stakes: Sequence[tuple[Decimal, WorkloadGroup]]) -> WorkloadTotal:
    return WorkloadTotal(
        sum(group.size for _, group in stakes),
        sum((each * group.size for each, group in stakes), ZERO),
    )


def _less(share: WorkloadTotal, named: Sequence[NamedWorkload]) -> WorkloadTotal:
    taken = sum(each.amount or ZERO for each in named)
    return WorkloadTotal(
        share.workloads - len(named), None if share.amount is None else share.amount - taken
    )
