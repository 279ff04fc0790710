"""The order in which fair sharing offers victims, under its two default strategies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from dashboard.domain.queues import FlavorResource
from dashboard.schedulers.kueue.simulation.ledger import Member, Tenant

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
