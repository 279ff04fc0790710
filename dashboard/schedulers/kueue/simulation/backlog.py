"""The waiting work of one cluster queue: what Kueue will try, and what it has set aside."""

from heapq import heappop, heappush

from msgspec import json

from dashboard.domain.workloads import WorkloadGroup, WorkloadResources
from dashboard.schedulers.kueue.parsing.conditions import MessageHint
from dashboard.schedulers.kueue.simulation.assignment import (
    REFUSED,
    Assignment,
    Progress,
    Request,
    nominate,
)
from dashboard.schedulers.kueue.simulation.ledger import Bid, Member
from dashboard.schedulers.kueue.waiting.intake import QueueRules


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
