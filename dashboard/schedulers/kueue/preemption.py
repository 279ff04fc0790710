from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import chain
from math import inf

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.snapshot import Bid, Member, Tenant, by_turn

Candidates = Callable[[Member], Iterator[Tenant]]


def by_share(
    ours: Member, queues: list[Member], candidates: Candidates, short: tuple[FlavorResource, ...]
) -> Iterator[Tenant]:
    """The caller has counted the workload in, and takes each victim out before the next."""
    is_entitled = not ours.borrows(short)
    if not is_entitled and ours not in queues and not _has_richer(ours, queues):
        return
    spared: dict[Member, Tenant] = {}
    ranking = _Ranking(ours, queues, candidates)
    while tenant := ranking.richest():
        queue = tenant.member
        if queue is ours or is_entitled:
            yield tenant
            ranking.advance(queue)
            continue
        own, theirs = _rivals(ours, queue)
        if own.share > theirs.share:
            spared.setdefault(queue, tenant)
            ranking.drop(queue)
            continue
        # The first whose going leaves its side no poorer than ours.
        borrowed = theirs.borrowed_flavor_resources()
        too_dear = set()
        for each in chain([tenant], ranking.rest[queue]):
            ours.ledger.effort += 1
            if (loss := tuple(map(each.held.get, borrowed))) in too_dear:
                continue
            ours.ledger.effort += 4
            queue.give_back(each.held)
            is_fair = own.share <= theirs.share
            queue.take(each.held)
            if is_fair:
                yield each
                break
            too_dear.add(loss)
            spared.setdefault(queue, each)
        ranking.advance(queue)
    ranking = _Ranking(ours, spared, lambda queue: iter([spared[queue]]))
    while tenant := ranking.richest():
        own, theirs = _rivals(ours, tenant.member)
        if own.share < theirs.share:
            yield tenant
        ranking.drop(tenant.member)


def _has_richer(ours: Member, queues: list[Member]) -> bool:
    ours.ledger.effort += len(queues) // 2
    for queue in queues:
        own, theirs = (ours, queue) if queue.parent is ours.parent else _rivals(ours, queue)
        if own.share <= theirs.share:
            return True
    return False


def _rivals(ours: Member, theirs: Member) -> tuple[Member, Member]:
    """On each side, the child of the lowest cohort that they share."""
    for own, other in zip(reversed(ours.path), reversed(theirs.path), strict=False):
        if own is not other:
            break
    return own, other


class _Ranking:
    """From the root down, the borrower with the highest share that has a candidate left."""

    def __init__(self, ours: Member, queues: Iterable[Member], candidates: Candidates) -> None:
        self._ours = ours
        self.rest = {queue: candidates(queue) for queue in queues}
        self._next = {
            queue: first for queue, rest in self.rest.items() if (first := next(rest, None))
        }
        ours.ledger.effort += len(self.rest) * 2
        self._below: defaultdict[Member, list[Member]] = defaultdict(list)  # The richest last.
        for queue in self._next:
            for step in queue.path:
                if not step.parent:
                    break
                is_known = step.parent in self._below
                self._below[step.parent].append(step)
                if is_known:
                    break
        for children in self._below.values():
            children.sort(key=self._rank, reverse=True)

    def richest(self) -> Tenant | None:
        top = self._ours.ledger.root
        self._ours.ledger.effort += 2
        while top.is_cohort:
            if not (children := self._below[top]):
                if not top.parent:
                    return None
                top = top.parent
                self._below[top].pop()
            elif children[-1].share or children[-1] in self._ours.path:
                top = children[-1]
            else:
                children.pop()
        return self._next.get(top)

    def advance(self, queue: Member) -> None:
        if following := next(self.rest[queue], None):
            self._next[queue] = following
            self._place_again(queue.path)
        else:
            self.drop(queue)

    def drop(self, queue: Member) -> None:
        del self._next[queue]
        if queue.parent:
            self._below[queue.parent].pop()
            self._place_again(queue.parent.path)

    def _place_again(self, path: list[Member]) -> None:
        for step in path:
            if step.parent:
                siblings = self._below[step.parent]
                rank, place = self._rank(siblings.pop()), len(siblings)
                while place and self._rank(siblings[place - 1]) < rank:
                    place -= 1
                self._ours.ledger.effort += (len(siblings) - place) // 2
                siblings.insert(place, step)

    def _rank(self, member: Member) -> tuple[object, ...]:
        """A cohort wins a tie; between queues, it goes by their next candidates."""
        if member.is_cohort:
            return (-member.share,)
        turn = self._next[member].turn
        return -member.share, turn[0], member is self._ours, turn


def victims_for(bid: Bid, asked: Amounts, short: tuple[FlavorResource, ...]) -> list[Tenant]:
    """Empty if no allowed choice makes room. `short` is what it has no room for."""
    member, ledger = bid.member, bid.member.ledger
    if not member.preempts or ledger.is_spent:
        return []
    failures = ledger.hopeless.setdefault((member, short), [])
    for other, amounts in failures:
        is_no_stronger = (bid.priority, other.queued_at) <= (other.priority, bid.queued_at)
        if is_no_stronger and all(
            asked.get(flavor_resource, ZERO) >= each for flavor_resource, each in amounts.items()
        ):
            return []
    if not (found := _Search(bid, asked, short).victims()):
        failures.insert(0, (bid, asked))
        del failures[8:]
    return found


class _Search:
    def __init__(self, bid: Bid, asked: Amounts, short: tuple[FlavorResource, ...]) -> None:
        self._bid, self._member, self._ledger = bid, bid.member, bid.member.ledger
        self._asked, self._short = (
            {flavor_resource: each for flavor_resource, each in asked.items() if each},
            short,
        )
        self._own = list(self._candidates(bid.member, bid.member.within))

    def victims(self) -> list[Tenant]:
        member = self._member
        self._ledger.effort += 4 + len(self._own) // 2
        if not self._could_fit(may_borrow=True):
            return []
        borrowers = self._ledger.borrowers(self._short) if member.reclaims != "Never" else []
        self._ledger.effort += len(borrowers) // 8
        most = inf if member.reclaims == "Any" else self._bid.priority
        others = [
            each
            for each in borrowers
            if ((first := each.tenants[0]).priority <= most or first.is_stopping)
            and each is not member
        ]
        if not (others or self._own):
            return []
        if self._ledger.is_fair:
            return self._share_out(others)
        return self._reclaim(others)

    def _candidates(self, member: Member, policy: str) -> Iterator[Tenant]:
        if policy == "Never":
            return
        _, priority, queued_at = self._bid
        takes_newer = policy == "LowerOrNewerEqualPriority"
        for each in member.tenants:
            if policy != "Any" and each.priority >= priority:
                if not (each.is_stopping or (takes_newer and each.priority == priority)):
                    return
                if not (takes_newer and each.priority == priority and each.queued_at > queued_at):
                    continue
            if not each.held.keys().isdisjoint(self._short):
                yield each

    def _could_fit(self, may_borrow: bool) -> bool:
        """Under the queue's own limit, if all of its own that may go did."""
        for flavor_resource, amount in self._asked.items():
            account = self._member.accounts[flavor_resource]
            excess = account.drawn + amount - (account.ceiling if may_borrow else account.pool)
            if excess > 0 and excess > sum(
                each.held.get(flavor_resource, ZERO) for each in self._own
            ):
                return False
        return True

    def _share_out(self, others: list[Member]) -> list[Tenant]:
        member = self._member

        def candidates(of: Member) -> Iterator[Tenant]:
            return iter(self._own) if of is member else self._candidates(of, member.reclaims)

        # Shares are compared with the workload counted in, so room for nothing more is enough.
        member.take(self._asked)
        queues = [*others, member] if self._own else others
        chosen = by_share(member, queues, candidates, self._short)
        found = self._settle(chosen, dict.fromkeys(self._asked, ZERO), may_borrow=True)
        member.give_back(self._asked)
        return found

    def _reclaim(self, others: list[Member]) -> list[Tenant]:
        member = self._member
        is_under_nominal = all(
            member.accounts[flavor_resource].drawn < member.accounts[flavor_resource].pool
            for flavor_resource in self._short
        )
        within = self._lowest_within()
        # It has a claim on all that is borrowed outside the subtree whose quota would hold it.
        claimed = [each for each in others if within and within not in each.path]
        rest = [each for each in others if not within or within in each.path]
        if not (member.preempts_to_borrow or is_under_nominal):
            attempts = [True]
        elif member.preempts_to_borrow or any(
            next(self._candidates(each, member.reclaims), None) for each in claimed
        ):
            attempts = [True, False]
        else:
            has_others = any(next(self._candidates(each, member.reclaims), None) for each in rest)
            attempts = [False, True] if has_others else [True]
        for may_borrow in attempts:
            if not (may_borrow or self._could_fit(may_borrow)):
                continue
            allowed = rest if member.preempts_to_borrow or not may_borrow else []
            chosen = chain.from_iterable(
                chain(
                    self._borrowed(claimed, is_stopping, inf),
                    self._borrowed(allowed, is_stopping, self._threshold() if may_borrow else inf),
                    [each for each in self._own if each.is_stopping == is_stopping],
                )
                for is_stopping in (True, False)
            )
            if found := self._settle(chosen, self._asked, may_borrow):
                return found
        return []

    def _lowest_within(self) -> Member | None:
        left = self._asked
        for step in self._member.path:
            accounts = step.accounts
            if all(accounts[s].drawn + each <= accounts[s].pool for s, each in left.items()):
                return step
            left = {
                flavor_resource: max(ZERO, each - accounts[flavor_resource].unlent)
                for flavor_resource, each in left.items()
            }
        return None

    def _threshold(self) -> float:
        """The highest priority that yields to a workload that borrows."""
        policies = self._member.queue.policies
        most = policies.get("preemption.borrowWithinCohort.maxPriorityThreshold", "")
        return min(self._bid.priority - 1, int(most) if most.removeprefix("-").isdecimal() else inf)

    def _borrowed(self, queues: list[Member], is_stopping: bool, most: float) -> Iterator[Tenant]:
        """Each only while its whole branch, up to the cohort that we share, still borrows."""

        def of(queue: Member) -> Iterator[Tenant]:
            for each in self._candidates(queue, self._member.reclaims):
                if each.is_stopping == is_stopping:
                    if each.priority > most or not self._branch_borrows(queue):
                        return
                    yield each
                elif is_stopping:
                    return

        if is_stopping:
            queues = [each for each in queues if each.tenants[0].is_stopping]
        self._ledger.effort += len(queues) * 2
        merged = merge(*map(of, queues), key=by_turn)
        return (each for each in merged if self._branch_borrows(each.member))

    def _branch_borrows(self, queue: Member) -> bool:
        for step in queue.path:
            if step in self._member.path:
                break
            if not step.borrows(self._short):
                return False
        return True

    def _settle(self, chosen: Iterator[Tenant], asked: Amounts, may_borrow: bool) -> list[Tenant]:
        """Evicts until there is room, then spares those whose going was not needed."""
        accounts = [
            (self._member.accounts[flavor_resource], amount)
            for flavor_resource, amount in asked.items()
        ]

        def fits() -> bool:
            for account, amount in accounts:
                if amount > account.room():
                    return False
                if not may_borrow and account.drawn + amount > account.pool:
                    return False
            return True

        gone: list[Tenant] = []
        makes_room = False
        for each in chosen:
            each.member.give_back(each.held)
            gone.append(each)
            if makes_room := fits():
                break
        self._ledger.effort += len(gone) * 5
        victims = gone[-1:] if makes_room else gone
        for each in gone[-2::-1] if makes_room else ():
            each.member.take(each.held)
            if not fits():
                each.member.give_back(each.held)
                victims.append(each)
        for each in victims:
            each.member.take(each.held)
        return victims[::-1] if makes_room else []
