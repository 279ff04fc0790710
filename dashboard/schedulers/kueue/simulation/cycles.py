"""Kueue's scheduling cycles in one tree of cohorts, until they change nothing more."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import merge
from operator import itemgetter
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.schedulers.kueue.quota.flavor_fit import Amounts
from dashboard.schedulers.kueue.simulation.assignment import Assignment, Mode
from dashboard.schedulers.kueue.simulation.backlog import Backlog, Waiter
from dashboard.schedulers.kueue.simulation.ledger import Ledger, Member, Tenant

_SOON = 1e12  # In seconds: later than anything that has happened.
_MOST_IDLE_CYCLES = 50

Rank = tuple[float, ...]


class Entry(NamedTuple):
    """The head of one cluster queue."""

    backlog: Backlog
    waiter: Waiter
    assignment: Assignment


class Cycles:
    def __init__(self, ledger: Ledger, backlogs: Mapping[str, Backlog]) -> None:
        self._ledger = ledger
        self._backlogs = [each for each in backlogs.values() if each.member.is_active]
        self._now = _SOON
        self.started: dict[str, Tenant] = {}  # In order.
        self.stopping: list[Tenant] = []
        self.has_stirred = False  # Whether a start has had the tree woken, in the last run.
        self.lost_ties: set[str] = set()
        self.is_partial: set[str] = set()

    def run(self) -> None:
        """Heads that are tried without end may take turns at their flavors, to no effect."""
        self._now += 1
        self.has_stirred = False
        busy = self._backlogs
        idle: list[list[object]] = []
        while len(idle) < _MOST_IDLE_CYCLES:
            if self.stopping and self._ledger.is_spent:
                return
            heads = [(each, waiter) for each in busy if (waiter := each.pop())]
            busy = [each for each, _ in heads]
            if self._cycle([Entry(each, waiter, each.nominate(waiter)) for each, waiter in heads]):
                idle.clear()
            elif (state := [(waiter, waiter.progress) for _, waiter in heads]) in idle:
                return
            else:
                idle.append([*state])

    def _cycle(self, entries: list[Entry]) -> bool:
        """Whether anything changed."""
        self._ledger.effort += len(entries) * 4
        has_changed = False
        contending = []
        for entry in entries:
            backlog, waiter, assignment = entry
            has_tried_all = not (waiter.progress or assignment.progress)
            waiter.progress = assignment.progress
            if assignment.can_go or self._holds_back(entry):
                contending.append(entry)
            if assignment.can_go:
                continue
            if backlog.is_strict or waiter.progress:
                backlog.push(waiter)
                backlog.is_stuck = has_tried_all and (
                    assignment.mode is Mode.NO_FIT or self._ledger.is_spent
                )
            else:
                backlog.set_aside(waiter)
                has_changed = True
        return self._admit(contending) or has_changed

    def _holds_back(self, entry: Entry) -> bool:
        """One that could not take its quota back later keeps others from it for this cycle."""
        return (
            entry.assignment.mode is not Mode.NO_FIT
            and entry.backlog.member.reclaims != "Any"
            and not self._ledger.is_spent
        )

    def _admit(self, entries: list[Entry]) -> bool:
        if not (left := sum(each.assignment.can_go for each in entries)):
            return False
        self._ledger.effort += len(entries) * (8 if self._ledger.is_fair else 3)
        promised: list[tuple[Member, Amounts]] = []
        doomed: dict[Tenant, None] = {}
        winners: set[Rank] = set()
        started = len(self.started)
        for rank, entry in self._in_order(entries):
            backlog, waiter, assignment = entry
            member, taken = backlog.member, assignment.taken
            if not assignment.can_go:
                promised.append((member, kept := _kept_for(member, assignment)))
                member.take(kept)
                continue
            if not _make_room(entry, doomed):
                if rank in winners:
                    self.lost_ties.add(waiter.uid)
                backlog.push(waiter)
            elif assignment.victims:
                winners.add(rank)
                promised.append((member, taken))
                member.take(taken)
                waiter.progress = ()
                backlog.front = "" if backlog.is_strict else waiter.uid
                backlog.push(waiter)
            else:
                winners.add(rank)
                self._start(entry)
            if not (left := left - 1):
                break
        for member, amounts in promised:
            member.give_back(amounts)
        evicted = [each for each in doomed if not each.is_stopping]
        for each in doomed:
            each.member.take(each.held)
        for each in evicted:
            self.evict(each)
        return bool(evicted) or len(self.started) > started

    def evict(self, tenant: Tenant) -> None:
        self._ledger.stop(tenant)
        self.stopping.append(tenant)

    def _start(self, entry: Entry) -> None:
        backlog, waiter, assignment = entry
        tenant = Tenant(waiter.uid, *waiter.bid, self._now, assignment.taken)
        self._ledger.add(tenant)
        self.started[waiter.uid] = tenant
        self.has_stirred |= backlog.member.stirs_tree
        if assignment.is_partial:
            self.is_partial.add(waiter.uid)
        if backlog.front == waiter.uid:
            backlog.front = ""

    def _in_order(self, entries: list[Entry]) -> Iterator[tuple[Rank, Entry]]:
        if not self._ledger.is_fair or len(entries) == 1:
            ranked = (((each.assignment.borrows, *_seniority(each)), each) for each in entries)
            return iter(sorted(ranked, key=itemgetter(0)))
        below: defaultdict[Member | None, dict[Member, Entry]] = defaultdict(dict)
        for entry in entries:
            for step in entry.backlog.member.path:
                below[step.parent][step] = entry
        return _tournament(self._ledger.root, below)


def _seniority(entry: Entry) -> Rank:
    return -entry.waiter.bid.priority, entry.waiter.bid.queued_at


def _tournament(
    cohort: Member, below: Mapping[Member | None, Mapping[Member, Entry]]
) -> Iterator[tuple[Rank, Entry]]:
    """Lazily: a cohort's next entry is ranked once the one before has had its effect."""

    def ranked(child: Member, entry: Entry) -> tuple[Rank, Entry]:
        member, taken = entry.backlog.member, entry.assignment.taken
        member.take(taken)
        borrows = child.borrows(
            flavor_resource for flavor_resource, amount in taken.items() if amount
        )
        rank = (borrows, child.share, *_seniority(entry))
        member.give_back(taken)
        return rank, entry

    def winners(child: Member) -> Iterator[tuple[Rank, Entry]]:
        return (ranked(child, entry) for _, entry in _tournament(child, below))

    queues = [ranked(child, entry) for child, entry in below[cohort].items() if not child.is_cohort]
    cohorts = [winners(child) for child in below[cohort] if child.is_cohort]
    return iter(merge(*cohorts, sorted(queues, key=itemgetter(0)), key=itemgetter(0)))


def _make_room(entry: Entry, doomed: dict[Tenant, None]) -> bool:
    """It counts on the victims of those before it, but may share none with them."""
    victims = entry.assignment.victims
    if any(each in doomed for each in victims):
        return False
    for each in victims:
        each.member.give_back(each.held)
    if entry.backlog.member.has_room(entry.assignment.taken):
        doomed.update(dict.fromkeys(victims))
        return True
    for each in victims:
        each.member.take(each.held)
    return False


def _kept_for(member: Member, assignment: Assignment) -> Amounts:
    kept = {}
    for flavor_resource, amount in assignment.taken.items():
        account = member.accounts[flavor_resource]
        limit = account.ceiling if assignment.borrows else account.pool
        kept[flavor_resource] = max(ZERO, min(amount, limit - account.drawn))
    return kept
