"""Who holds what a workload waits for, and who is ahead. Other teams are only counted."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, partial
from itertools import compress, islice
from typing import NamedTuple

from django.db.models import Q
from msgspec import json

from dashboard.domain.explanations import Contest
from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import HOLDING_STATES, Claim, WorkloadGroup, WorkloadState
from dashboard.models import Workload
from dashboard.models.fields import as_text
from dashboard.queries.access import Access
from dashboard.queries.inventory import Situation
from dashboard.queries.workloads.lines import StoredLine

MOST_NAMED = 5


class Share(NamedTuple):
    workloads: int
    amount: Decimal | None  # Of the contested resource, if there is one.


class Named(NamedTuple):
    workload: Workload
    amount: Decimal | None


class Rivals(NamedTuple):
    named: Sequence[Named]
    more: Share  # Those that the user may see, beyond the named.
    others: Share

    @property
    def total(self) -> int:
        return len(self.named) + self.more.workloads + self.others.workloads


def holders(access: Access, situation: Situation, contest: Contest) -> Rivals:
    """The largest first."""
    states = HOLDING_STATES if contest.counts_reserved else [WorkloadState.ADMITTED]
    holding = situation.workloads.filter(cluster_queue__in=contest.rivals, state__in=states)
    rows = holding.values_list("namespace", "cluster_queue", "state", as_text("claim"))
    decode = cache(partial(json.decode, type=Claim))  # Few differ, even among many queues.
    groups = (
        WorkloadGroup(namespace, "", queue, state, decode(claim), size)
        for (namespace, queue, state, claim), size in sorted(Counter(rows).items())
    )
    stakes = [
        (stake, each) for each in groups if (stake := situation.examiner.stake(contest, each))
    ]
    stakes.sort(key=lambda each: (-each[0], each[1].namespace, each[1].cluster_queue))
    cluster = situation.installation.cluster
    own = [each for each in stakes if access.sees(cluster, each[1].namespace)]
    others = [each for each in stakes if not access.sees(cluster, each[1].namespace)]
    largest, found = Q(pk__in=[]), 0
    for _, group in own[:MOST_NAMED]:
        if found < MOST_NAMED:
            largest |= Q(
                namespace=group.namespace, cluster_queue=group.cluster_queue, claim=group.claim
            )
            found += group.size
    shown = _named(
        situation, contest, list(holding.filter(largest).order_by("created_at", "pk")[:100])
    )
    shown = sorted(shown, key=lambda each: -(each.amount or ZERO))[:MOST_NAMED]
    return Rivals(shown, _less(_share(own), shown), _share(others))


def ahead(
    access: Access, situation: Situation, line: StoredLine, size: int, contest: Contest | None
) -> Rivals:
    """That many, from the front of the line."""
    cluster = situation.installation.cluster
    by_shape = {group.shape: group for group in situation.inventory.workloads}
    shapes = line.lineup.shapes[:size]
    counted = Counter(shapes)
    sees = {shape: access.sees(cluster, line.homes[shape][0]) for shape in counted}
    first = list(islice(compress(line.lineup.pks, map(sees.get, shapes)), MOST_NAMED))
    rows = situation.workloads.in_bulk(first)
    for each in rows.values():
        each.verdict = line.record.verdict(each.shape, each.line_key)
    shown = _named(situation, contest, [rows[pk] for pk in first])

    def share(is_seen: bool) -> Share:
        sizes = Counter({shape: n for shape, n in counted.items() if sees[shape] == is_seen})
        if contest is None:
            return Share(sizes.total(), None)
        stakes = (
            situation.examiner.stake(contest, by_shape[shape]) * size
            for shape, size in sizes.items()
        )
        return Share(sizes.total(), sum(stakes, ZERO))

    return Rivals(shown, _less(share(True), shown), share(False))


def among(
    access: Access, situation: Situation, uids: Sequence[str], contest: Contest | None
) -> Rivals:
    found = _named(
        situation, contest, list(situation.workloads.filter(uid__in=uids).order_by("pk"))
    )
    own = [
        each
        for each in found
        if access.sees(situation.installation.cluster, each.workload.namespace)
    ]
    whole, of_own = (
        Share(len(some), sum((each.amount or ZERO for each in some), ZERO) if contest else None)
        for some in (found, own)
    )
    return Rivals(own[:MOST_NAMED], _less(of_own, own[:MOST_NAMED]), _less(whole, own))


def _named(situation: Situation, contest: Contest | None, workloads: list[Workload]) -> list[Named]:
    for each in workloads:
        each.cluster = situation.installation.cluster
    stake = situation.examiner.stake
    return [Named(each, stake(contest, each.group) if contest else None) for each in workloads]


def _share(stakes: Sequence[tuple[Decimal, WorkloadGroup]]) -> Share:
    return Share(
        sum(group.size for _, group in stakes),
        sum((each * group.size for each, group in stakes), ZERO),
    )


def _less(share: Share, named: Sequence[Named]) -> Share:
    taken = sum(each.amount or ZERO for each in named)
    return Share(
        share.workloads - len(named), None if share.amount is None else share.amount - taken
    )
