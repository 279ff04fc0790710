"""Lists the workloads that compete with a pending one. Those of other teams are only counted."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, partial
from itertools import compress, islice
from operator import itemgetter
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
from dashboard.queries.workloads.estimates import PendingWorkload

MAX_NAMED = 5


class WorkloadTotal(NamedTuple):
    workloads: int
    amount: Decimal | None  # Of the bottleneck's resource, if there is a bottleneck.


class NamedWorkload(NamedTuple):
    workload: Workload
    amount: Decimal | None


class CompetingWorkloads(NamedTuple):
    named: Sequence[NamedWorkload]
    more: WorkloadTotal  # Those that the user may see, but that are not named.
    others: WorkloadTotal  # Those of other teams.

    @property
    def total(self) -> int:
        return len(self.named) + self.more.workloads + self.others.workloads


def quota_holders(
    access: Access, context: QueueContext, bottleneck: Bottleneck
) -> CompetingWorkloads:
    """Return the workloads that hold the bottleneck's quota, the largest first."""
    states = HOLDING_STATES if bottleneck.counts_reserved else [WorkloadState.ADMITTED]
    holding = context.workloads.filter(cluster_queue__in=bottleneck.rivals, state__in=states)
    rows = holding.values_list("namespace", "cluster_queue", "state", as_text("resources"))
    decode = cache(partial(json.decode, type=WorkloadResources))  # Few values are distinct.
    visible: list[tuple[Decimal, WorkloadGroup]] = []
    hidden: list[tuple[Decimal, WorkloadGroup]] = []
    for (namespace, queue, state, resources), size in sorted(Counter(rows).items()):
        group = WorkloadGroup(namespace, "", queue, state, decode(resources), size)
        if amount := context.explainer.stake(bottleneck, group):
            is_visible = access.sees(context.installation.cluster, namespace)
            (visible if is_visible else hidden).append((amount, group))
    visible.sort(key=itemgetter(0), reverse=True)
    largest, selected = Q(pk__in=[]), 0
    for _, group in visible[:MAX_NAMED]:
        if selected < MAX_NAMED:
            in_queue = Q(namespace=group.namespace, cluster_queue=group.cluster_queue)
            largest |= in_queue & Q(resources=group.resources)
            selected += group.size
    oldest = holding.filter(largest).order_by("created_at", "pk")[:100]
    named = _with_amounts(context, bottleneck, list(oldest))
    named = sorted(named, key=lambda holder: -(holder.amount or ZERO))[:MAX_NAMED]
    return CompetingWorkloads(named, _subtract(_total(visible), named), _total(hidden))


def workloads_ahead(
    access: Access, context: QueueContext, pending: PendingWorkload, bottleneck: Bottleneck | None
) -> CompetingWorkloads:
    """Return the workloads that come before this one in its pending queue."""
    cluster, queue = context.installation.cluster, pending.queue
    groups = {group.scheduling_hash: group for group in context.cluster_state.workloads}
    hashes = queue.ordered.scheduling_hashes[: (pending.position or 1) - 1]
    sizes = Counter(hashes)
    visible = {key for key in sizes if access.sees(cluster, queue.local_queues[key][0])}
    first = list(islice(compress(queue.ordered.pks, map(visible.__contains__, hashes)), MAX_NAMED))
    rows = context.workloads.in_bulk(first)
    for workload in rows.values():
        workload.verdict = queue.record.verdict(workload.scheduling_hash, workload.sort_key)
    named = _with_amounts(context, bottleneck, [rows[pk] for pk in first])

    def total(keys: set[int]) -> WorkloadTotal:
        workloads = sum(sizes[key] for key in keys)
        if bottleneck is None:
            return WorkloadTotal(workloads, None)
        amounts = (context.explainer.stake(bottleneck, groups[key]) * sizes[key] for key in keys)
        return WorkloadTotal(workloads, sum(amounts, ZERO))

    return CompetingWorkloads(named, _subtract(total(visible), named), total(set(sizes) - visible))


def workloads_by_uid(
    access: Access, context: QueueContext, uids: Sequence[str], bottleneck: Bottleneck | None
) -> CompetingWorkloads:
    def total(entries: Sequence[NamedWorkload]) -> WorkloadTotal:
        amount = sum((entry.amount or ZERO for entry in entries), ZERO)
        return WorkloadTotal(len(entries), amount if bottleneck else None)

    cluster, rows = context.installation.cluster, context.workloads.filter(uid__in=uids)
    entries = _with_amounts(context, bottleneck, list(rows.order_by("pk")))
    visible = [entry for entry in entries if access.sees(cluster, entry.workload.namespace)]
    named, others = visible[:MAX_NAMED], _subtract(total(entries), visible)
    return CompetingWorkloads(named, _subtract(total(visible), named), others)


def _with_amounts(
    context: QueueContext, bottleneck: Bottleneck | None, workloads: list[Workload]
) -> list[NamedWorkload]:
    """Pair each workload with the amount of the bottleneck's resource that it holds or asks for."""
    named = []
    for workload in workloads:
        workload.cluster = context.installation.cluster
        amount = context.explainer.stake(bottleneck, workload.group) if bottleneck else None
        named.append(NamedWorkload(workload, amount))
    return named


def _total(amounts: Sequence[tuple[Decimal, WorkloadGroup]]) -> WorkloadTotal:
    """Add up groups, each of which comes with the amount of one of its workloads."""
    workloads = sum(group.size for _, group in amounts)
    return WorkloadTotal(workloads, sum((amount * group.size for amount, group in amounts), ZERO))


def _subtract(total: WorkloadTotal, named: Sequence[NamedWorkload]) -> WorkloadTotal:
    named_amount = sum(entry.amount or ZERO for entry in named)
    rest = None if total.amount is None else total.amount - named_amount
    return WorkloadTotal(total.workloads - len(named), rest)
