"""Which flavors Kueue gives a workload when its turn comes, and at whose cost."""

from collections.abc import Sequence
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import AdmissionPolicy, FlavorResource
from dashboard.domain.workloads import WorkloadResources
from dashboard.schedulers.kueue.flavors import Amounts, Need, Offer, resized
from dashboard.schedulers.kueue.preemption import victims_for
from dashboard.schedulers.kueue.snapshot import Bid, Tenant

# For each need, the flavor at which the next try begins. Empty if all begin again.
Progress = tuple[int, ...]


class Mode(IntEnum):
    """From worst to best."""

    NO_FIT = 0
    NO_VICTIMS = 1
    PREEMPTS = 2
    RECLAIMS = 3
    FITS = 4


_NO_FIT, _NO_VICTIMS, _PREEMPTS, _RECLAIMS, _FITS = Mode  # Quicker to reach than its members.


class Assignment(NamedTuple):
    mode: Mode
    taken: Amounts
    borrows: int = 0  # The height of the cohort that it borrows from.
    progress: Progress = ()
    victims: Sequence[Tenant] = ()
    is_partial: bool = False

    @property
    def can_go(self) -> bool:
        return self.mode is _FITS or bool(self.victims)


REFUSED = Assignment(_NO_FIT, {})


class Request:
    """What workloads of one shape ask of one cluster queue."""

    def __init__(self, resources: WorkloadResources, offer: Offer) -> None:
        self._resources, self._offer = resources, offer
        self.needs = offer.needs(resources, smallest=False)
        self._spare = [
            0 if each.min_count is None else max(0, each.count - each.min_count)
            for each in resources.pod_sets
        ]
        self.spare_pods = sum(self._spare)

    def without(self, pods: int) -> list[Need]:
        """Each pod set gives up its part of them."""
        pod_sets = tuple(
            resized(each, each.count - spare * pods // self.spare_pods)
            for each, spare in zip(self._resources.pod_sets, self._spare, strict=True)
        )
        return self._offer.needs(WorkloadResources(pod_sets), smallest=False)


def nominate(bid: Bid, request: Request, progress: Progress) -> Assignment:
    """With all its pods if it can, and else with the most that a binary search finds room for."""
    best = _assign(bid, request.needs, progress)
    if not request.spare_pods or best.can_go:
        return best
    low, high = 0, request.spare_pods + 1
    while low < high:
        middle = (low + high) // 2
        bid.member.ledger.effort += 8
        if (found := _assign(bid, request.without(middle), progress)).can_go:
            best, high = found._replace(is_partial=True), middle
        else:
            low = middle + 1
    return best


_Rank = tuple[Mode, int]  # With the height of the cohort that it borrows from, negated.


def _is_better(one: _Rank, other: _Rank, admission: AdmissionPolicy) -> bool:
    if admission.prefers_preempting and (one[0] is _NO_VICTIMS) == (other[0] is _NO_VICTIMS):
        return one[::-1] > other[::-1]
    return one > other


class _Way(NamedTuple):
    """One flavor for one need, as good as its worst resource."""

    rank: _Rank
    mode: Mode
    borrows: int
    totals: Amounts  # With what earlier pod sets take there.
    short: list[FlavorResource]


def _assign(bid: Bid, needs: Sequence[Need], progress: Progress) -> Assignment:
    taken: Amounts = {}
    short: list[FlavorResource] = []
    reached: list[int] = []
    mode, borrows = _FITS, 0
    for place, need in enumerate(needs):
        way, resumes_at = _choose(bid, need, taken, progress[place] if progress[place:] else 0)
        if way is None:
            # Only the pod sets before this one go on to their next flavors.
            earlier = reached[: [each.pod_set for each in needs].index(need.pod_set)]
            return Assignment(_NO_FIT, {}, 0, tuple(earlier)) if any(earlier) else REFUSED
        taken |= way.totals
        short += way.short
        reached.append(resumes_at)
        mode, borrows = min(mode, way.mode), max(borrows, way.borrows)
    victims: Sequence[Tenant] = ()
    if short and (mode is not _NO_VICTIMS or len(short) > 1):
        victims = victims_for(bid, taken, tuple(dict.fromkeys(short)))
    return Assignment(mode, taken, borrows, tuple(reached) if any(reached) else (), victims)


def _choose(bid: Bid, need: Need, taken: Amounts, start: int) -> tuple[_Way | None, int]:
    admission, best = bid.member.admission, None
    for place, (flavor, refusal) in enumerate(need.flavors.items()):
        if place < start or refusal or not (way := _try(bid, flavor, need, taken)):
            continue
        mode, lowness = way.rank
        is_enough = mode is _FITS or (admission.preempts_first and mode is not _NO_VICTIMS)
        if is_enough and not (lowness and admission.avoids_borrowing):
            return way, (place + 1) % len(need.flavors)
        if best is None or _is_better(way.rank, best.rank, admission):
            best = way
    return best, 0


def _try(bid: Bid, flavor: str, need: Need, taken: Amounts) -> _Way | None:
    member = bid.member
    totals: Amounts = {}
    short: list[FlavorResource] = []
    worst, least, borrows = (_FITS, 0), _FITS, 0
    for resource, amount in need.amounts.items():
        member.ledger.effort += 2
        flavor_resource = flavor, resource
        totals[flavor_resource] = amount = (
            amount + taken[flavor_resource] if flavor_resource in taken else amount
        )
        account = member.accounts[flavor_resource]
        if amount > account.maximum:
            return None
        lender = member.lender(flavor_resource, amount)
        if amount <= account.room() or not amount:
            mode, height = _FITS, lender.height
        elif amount <= account.pool or lender.parent or _preempts_to_borrow(bid):
            mode, height = _by_preempting(bid, flavor_resource, amount, lender.height)
            short.append(flavor_resource)
        else:
            return None
        if height or mode is not _FITS:
            if _is_better(worst, (mode, -height), member.admission):
                worst = mode, -height
            least, borrows = min(least, mode), max(borrows, height)
    return _Way(worst, least, borrows, totals, short)


def _preempts_to_borrow(bid: Bid) -> bool:
    member = bid.member
    return member.preempts_to_borrow or (member.ledger.is_fair and member.reclaims != "Never")


def _by_preempting(
    bid: Bid, flavor_resource: FlavorResource, amount: Decimal, height: int
) -> tuple[Mode, int]:
    """Kueue judges a flavor by each resource on its own."""
    if not (victims := victims_for(bid, {flavor_resource: amount}, (flavor_resource,))):
        return _NO_VICTIMS, height
    for each in victims:
        each.member.accounts[flavor_resource].draw(-each.held.get(flavor_resource, ZERO))
    height = bid.member.lender(flavor_resource, amount).height
    for each in victims:
        each.member.accounts[flavor_resource].draw(each.held.get(flavor_resource, ZERO))
    hurts_own = any(each.member is bid.member for each in victims)
    return _PREEMPTS if hurts_own else _RECLAIMS, height
