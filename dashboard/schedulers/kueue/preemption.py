"""Whom Kueue would evict for a new workload. It leaves the quota trees as it found them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from math import inf

from dashboard.domain.explanations import Holder
from dashboard.domain.quantity import ZERO, parse_quantity
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.schedulers.kueue.fitting import Amounts, has_room
from dashboard.schedulers.kueue.shortage import Pool

Share = tuple[bool, float]  # A borrower of weight 0 has more than any other.


def weight_of(queue: QueueRecord) -> float:
    with suppress(ValueError):
        return max(0.0, float(parse_quantity(queue.policies.get("fairSharing.weight", "1"))))
    return 1.0


class Preemption:
    def __init__(
        self,
        queue: QueueRecord,
        priority: int,
        asked: Amounts,
        pool: Pool,
        queues: Mapping[QueueKey, QueueRecord],
    ) -> None:
        self._queue, self._priority, self._asked, self._queues = queue, priority, asked, queues
        self._trees, self._hierarchy = pool.trees, pool.hierarchy
        self._path = pool.hierarchy.path(queue.key)
        self._short = {
            slot
            for slot, each in asked.items()
            if each > self._trees[slot].room(queue.key) and each
        }
        self._gone: dict[str, Holder] = {}
        self._known_shares: dict[QueueKey, Share] = {}

    def victims(self, holders: Sequence[Holder]) -> list[Holder]:
        """Empty if no allowed choice makes room."""
        if not self._may_try():
            return []
        candidates = sorted(filter(self._is_candidate, holders), key=self._turn)
        if self._queue.reported.shares_fairly:
            return self._settle(self._by_share(candidates), may_borrow=True)
        candidates = [each for each in candidates if self._is_own(each) or self._borrows(each)]
        others = [each for each in candidates if not self._is_own(each)]
        entitled = {each.uid for each in others if self._has_claim_on(each)}
        candidates.sort(key=lambda each: (not each.is_stopping, each.uid not in entitled))
        is_under_nominal = all(
            self._trees[slot].excess(self._queue.key) < 0 for slot in self._short
        )
        if not others or not (self._preempts_to_borrow or is_under_nominal):
            attempts = [True]
        else:
            attempts = [True, False] if entitled or self._preempts_to_borrow else [False, True]
        for may_borrow in attempts:
            allowed = (
                each
                for each in candidates
                if self._is_own(each)
                or (
                    (not may_borrow or each.uid in entitled or self._yields_to_borrower(each))
                    and self._borrows(each)
                )
            )
            if found := self._settle(allowed, may_borrow):
                return found
        return []

    def reach(self, victims: Sequence[Holder]) -> int:
        """How many levels up it would have to borrow, once these have gone."""
        for holder in victims:
            self._move(holder, -1)
        within = (
            level for level, step in enumerate(self._path) if self._is_within(step, self._asked)
        )
        level = next(within, len(self._path) - 1)
        for holder in victims:
            self._move(holder, +1)
        return level

    def _policy(self, name: str) -> str:
        return self._queue.policies.get(f"preemption.{name}", "Never")

    @property
    def _preempts_to_borrow(self) -> bool:
        return self._policy("borrowWithinCohort.policy") != "Never"

    def _may_try(self) -> bool:
        if self._preempts_to_borrow or (
            self._queue.reported.shares_fairly and self._policy("reclaimWithinCohort") != "Never"
        ):
            return True
        return all(
            self._asked[slot] <= self._trees[slot].nominal[self._queue.key]
            or any(self._is_within(step, {slot: self._asked[slot]}) for step in self._path[:-1])
            for slot in self._short
        )

    def _is_within(self, top: QueueKey, asked: Amounts) -> bool:
        """Whether this queue or cohort could hold the request without borrowing."""
        below = self._path[: self._path.index(top)]
        return all(
            self._trees[slot].excess(top)
            + max(ZERO, amount - sum(map(self._trees[slot].unlent, below)))
            <= 0
            for slot, amount in asked.items()
        )

    def _is_own(self, holder: Holder) -> bool:
        return holder.cluster_queue == self._queue.name

    def _is_candidate(self, holder: Holder) -> bool:
        if self._short.isdisjoint((each.flavor, each.resource) for each in holder.held):
            return False
        policy = self._policy(
            "withinClusterQueue" if self._is_own(holder) else "reclaimWithinCohort"
        )
        # Nothing is newer than a new workload, so LowerOrNewerEqualPriority adds nobody.
        return policy == "Any" or (policy != "Never" and holder.priority < self._priority)

    def _turn(self, holder: Holder) -> tuple[bool, bool, int, float, str]:
        age = -holder.since.timestamp() if holder.since else -inf
        return not holder.is_stopping, self._is_own(holder), holder.priority, age, holder.uid

    def _branches(self, holder: Holder) -> tuple[list[QueueKey], list[QueueKey]]:
        """Our path and the holder's, each up to just below the cohort that they share."""
        theirs = self._hierarchy.path(_key(holder))
        return (
            [step for step in self._path if step not in theirs],
            [step for step in theirs if step not in self._path],
        )

    def _has_claim_on(self, holder: Holder) -> bool:
        return any(self._is_within(step, self._asked) for step in self._branches(holder)[0])

    def _borrows(self, holder: Holder) -> bool:
        return all(map(self._is_over, self._branches(holder)[1]))

    def _is_over(self, key: QueueKey) -> bool:
        return any(self._trees[slot].excess(key) > 0 for slot in self._short)

    def _yields_to_borrower(self, holder: Holder) -> bool:
        most = self._queue.policies.get("preemption.borrowWithinCohort.maxPriorityThreshold", "")
        is_low = not most.removeprefix("-").isdecimal() or holder.priority <= int(most)
        return self._preempts_to_borrow and holder.priority < self._priority and is_low

    def _settle(self, chosen: Iterator[Holder], may_borrow: bool) -> list[Holder]:
        """Evicts until there is room, then spares those whose going was not needed."""
        for holder in chosen:
            self._move(holder, -1)
            if self._fits(may_borrow):
                break
        makes_room = bool(self._gone) and self._fits(may_borrow)
        for holder in list(self._gone.values())[-2::-1] if makes_room else ():
            self._move(holder, +1)
            if not self._fits(may_borrow):
                self._move(holder, -1)
        victims = list(self._gone.values())
        for holder in victims:
            self._move(holder, +1)
        return victims if makes_room else []

    def _move(self, holder: Holder, sign: int) -> None:
        if sign < 0:
            self._gone[holder.uid] = holder
        else:
            del self._gone[holder.uid]
        for step in self._hierarchy.path(_key(holder)):
            self._known_shares.pop(step, None)
        for each in holder.held:
            self._trees[each.flavor, each.resource].allocate(_key(holder), sign * each.amount)

    def _fits(self, may_borrow: bool) -> bool:
        key = self._queue.key
        has_quota = has_room(self._asked, {}, lambda slot: self._trees[slot].room(key))
        return has_quota and (may_borrow or self._is_within(key, self._asked))

    def _by_share(self, candidates: list[Holder]) -> Iterator[Holder]:
        """With fair sharing, under its two default strategies."""
        by_queue: defaultdict[QueueKey, list[Holder]] = defaultdict(list)
        for each in reversed(candidates):
            if self._is_own(each) or self._is_over(_key(each)):
                by_queue[_key(each)].append(each)
        is_entitled = self._is_within(
            self._queue.key, {slot: self._asked[slot] for slot in self._short}
        )
        spared: defaultdict[QueueKey, list[Holder]] = defaultdict(list)
        while key := self._richest(by_queue, self._path[-1]):
            holder = by_queue[key].pop()
            if self._is_own(holder) or is_entitled:
                yield holder
                continue
            self._move(holder, -1)
            ours, theirs = self._shares(holder)
            self._move(holder, +1)
            if ours <= theirs:
                yield holder
            else:
                spared[key].insert(0, holder)
        while key := self._richest(spared, self._path[-1]):
            holder = spared.pop(key)[-1]
            ours, theirs = self._shares(holder)
            if ours < theirs:
                yield holder

    def _richest(self, by_queue: Mapping[QueueKey, list[Holder]], top: QueueKey) -> QueueKey | None:
        """From the root down, the borrower with the highest share that has a candidate left."""
        if top.level == Level.CLUSTER_QUEUE:
            return top if by_queue.get(top) else None
        left = self._hierarchy.above(key for key, holders in by_queue.items() if holders)
        shares = {key: self._share(key) for key in self._hierarchy.children[top] if key in left}
        for key in sorted(
            shares, key=lambda each: (shares[each], each.level == Level.COHORT), reverse=True
        ):
            if (shares[key][1] or key in self._path) and (found := self._richest(by_queue, key)):
                return found
        return None

    def _shares(self, holder: Holder) -> tuple[Share, Share]:
        ours, theirs = self._branches(holder)
        return self._share(ours[-1]), self._share(theirs[-1])

    def _share(self, key: QueueKey) -> Share:
        if key not in self._known_shares:
            self._known_shares[key] = self._work_out_share(key)
        return self._known_shares[key]

    def _work_out_share(self, key: QueueKey) -> Share:
        """With the new workload counted in."""
        borrowed: defaultdict[str, Decimal] = defaultdict(Decimal)
        lendable: defaultdict[str, Decimal] = defaultdict(Decimal)
        parent = self._hierarchy.parent[key]
        for slot, tree in self._trees.items():
            amount = self._asked.get(slot, ZERO)
            tree.allocate(self._queue.key, amount)
            borrowed[slot[1]] += max(ZERO, tree.excess(key))
            tree.allocate(self._queue.key, -amount)
            lendable[slot[1]] += tree.maximum(parent) - tree.nominal[parent] + tree.pool[parent]
        ratio = max(
            (float(each / lendable[name]) for name, each in borrowed.items() if lendable[name]),
            default=0.0,
        )
        weight = weight_of(self._queues[key])
        return (False, ratio / weight) if weight else (ratio > 0, ratio)


def _key(holder: Holder) -> QueueKey:
    return QueueKey(Level.CLUSTER_QUEUE, holder.cluster_queue)
