from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush, merge
from operator import itemgetter
from typing import NamedTuple

from msgspec import json

from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import WorkloadGroup, WorkloadResources
from dashboard.schedulers.kueue.admission import (
    REFUSED,
    Assignment,
    Mode,
    Progress,
    Request,
    nominate,
)
from dashboard.schedulers.kueue.eligibility import QueueRules
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.parsing.conditions import MessageHint
from dashboard.schedulers.kueue.snapshot import Bid, Ledger, Member, Tenant

_SOON = 1e12  # In seconds: later than anything that has happened.
_MOST_IDLE_CYCLES = 50

Rank = tuple[float, ...]


class Waiter:
    __slots__ = ("bid", "group", "likeness", "progress", "resources", "uid")

    def __init__(
        self,
        uid: str,
        group: WorkloadGroup,
        bid: Bid,
        scheduling_hash: tuple[WorkloadResources, bytes],
    ):
        self.uid, self.group, self.bid, self.resources = uid, group, bid, scheduling_hash[0]
        self.likeness = (
            scheduling_hash[1],
            bid.priority,
        )  # When one fails, all like it are set aside.
        self.progress: Progress = ()


class Backlog:
    def __init__(self, member: Member, intake: QueueRules) -> None:
        self.member, self.intake, self.is_strict = member, intake, intake.is_strict
        self.turns = intake.turns()
        self.front = ""  # The uid of one that has preempted, and so stays ahead.
        self.is_stuck = False  # Its strict head cannot go before some quota is freed.
        self.may_place = False  # Whether nodes have been freed for those that found none.
        self._heap: list[tuple[int, bool, int, float, str, Waiter]] = []
        self._aside: list[Waiter] = []
        self._failed: set[tuple[bytes, int]] = set()
        self._shapes: dict[int, tuple[WorkloadResources, bytes]] = {}
        self._requests: dict[bytes, Request | None] = {}

    def waiter(self, uid: str, group: WorkloadGroup, priority: int, queued_at: float) -> Waiter:
        if (scheduling_hash := self._shapes.get(id(group))) is None:
            resources = self.intake.resources_of(group)
            is_invalid = group.scheduling_status.hint == MessageHint.LIMIT_RANGE
            scheduling_hash = self._shapes[id(group)] = (
                resources,
                json.encode((resources.pod_sets, is_invalid)),
            )
        return Waiter(uid, group, Bid(self.member, priority, queued_at), scheduling_hash)

    def push(self, waiter: Waiter, *, afresh: bool = False) -> None:
        """Unless `afresh`, it is not tried if one like it has failed since the last waking."""
        if afresh:
            self._failed.discard(waiter.likeness)
        group, (_, priority, queued_at), uid = waiter.group, waiter.bid, waiter.uid
        turn = self.turns.get(f"{group.namespace}/{group.local_queue}", 0) if self.turns else 0
        heappush(self._heap, (turn, uid != self.front, -priority, queued_at, uid, waiter))
        self.is_stuck = False

    def would_pass_over(self, waiter: Waiter) -> bool:
        return waiter.likeness in self._failed

    def set_aside(self, waiter: Waiter) -> None:
        self._aside.append(waiter)
        self._failed.add(waiter.likeness)

    def wake(self) -> None:
        self.member.ledger.effort += len(self._aside)
        for waiter in self._aside:
            self.push(waiter)
        self._aside.clear()
        self._failed.clear()

    def pop(self) -> Waiter | None:
        while self._heap and not self.is_stuck:
            waiter = heappop(self._heap)[-1]
            if waiter.likeness not in self._failed:
                return waiter
            self._aside.append(waiter)
        return None

    def nominate(self, waiter: Waiter) -> Assignment:
        scheduling_hash, resources = waiter.likeness[0], waiter.resources
        if self.member.ledger.is_spent and self._lacks_quota(resources):
            return REFUSED
        if scheduling_hash not in self._requests:
            is_barred = waiter.group.scheduling_status.hint == MessageHint.LIMIT_RANGE
            is_barred = is_barred or bool(self.intake.uncovered(resources))
            self._requests[scheduling_hash] = (
                None if is_barred else Request(resources, self.intake.offer)
            )
        request = self._requests[scheduling_hash]
        if request is None or (not self.may_place and resources in self.intake.unplaceable):
            return REFUSED
        return nominate(waiter.bid, request, waiter.progress)

    def _lacks_quota(self, resources: WorkloadResources) -> bool:
        """A quick test, for when it does not matter how near it comes."""
        groups, accounts = self.intake.offer.groups, self.member.accounts
        for pod_set in resources.pod_sets:
            for name, amount in pod_set.requests.items() if pod_set.min_count is None else ():
                for flavor in groups.get(name, ()):
                    if amount <= accounts[flavor, name].room():
                        break
                else:
                    if amount and name in groups:
                        return True
        return False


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
