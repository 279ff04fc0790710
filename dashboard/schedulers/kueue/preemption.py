"""Finds the workloads that Kueue would preempt for another, with and without fair sharing.

It follows Kueue's package `preemption`, and leaves the snapshot as it was."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from itertools import chain
from math import inf

from dashboard.domain.quantity import ZERO
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.snapshot import (
    INITIAL_SHARE,
    AdmittedWorkload,
    ClusterQueueSnapshot,
    CohortMember,
    CohortSnapshot,
    FlavorResources,
    IncomingWorkload,
    by_eviction_order,
)
from dashboard.schedulers.kueue.topology.placement import TopologyPods

Candidates = Iterator[AdmittedWorkload]
Targets = list[AdmittedWorkload]
Queues = list[ClusterQueueSnapshot]

_FAILURES_KEPT = 8


def find_targets(
    workload: IncomingWorkload,
    usage: Amounts,
    lacking: FlavorResources,
    pods: Sequence[TopologyPods] = (),
) -> Targets:
    """Return whom to evict so that `usage` and `pods` fit, or nobody if no allowed choice helps.

    `lacking` names the flavors and resources of which too little is available."""
    snapshot, queued_at = workload.queue.snapshot, workload.queued_at
    if snapshot.is_out_of_effort:
        return []
    # A search must fail if one has failed for less, with no lower priority and no less age.
    search = workload.queue, lacking, *(pod_set.identity for pod_set in pods)
    failures = snapshot.failed_preemptions.setdefault(search, [])
    for failed, sought in failures:
        is_no_stronger = (workload.priority, failed.queued_at) <= (failed.priority, queued_at)
        if is_no_stronger and all(usage.get(key, ZERO) >= sought[key] for key in sought):
            return []
    if not (targets := _Preemptor(workload, usage, lacking, pods).targets()):
        failures.insert(0, (workload, usage))
        del failures[_FAILURES_KEPT:]
    return targets


class _Preemptor:
    """Makes one search for targets."""

    def __init__(
        self,
        job: IncomingWorkload,
        usage: Amounts,
        lacking: FlavorResources,
        pods: Sequence[TopologyPods],
    ) -> None:
        self._workload, self._lacking, self._pods = job, lacking, pods
        self._queue, self._snapshot = job.queue, job.queue.snapshot
        self._usage = {key: amount for key, amount in usage.items() if amount}
        self._reclaims_for_cohort = releases.RECLAIMS_FOR_COHORT in self._snapshot.behaviors
        self._same_queue_candidates = list(self._candidates(self._queue))

    def targets(self) -> Targets:
        """Return the workloads to preempt in the preemptor's queue and in queues that borrow."""
        queue, snapshot = self._queue, self._snapshot
        snapshot.effort += 4 + len(self._same_queue_candidates) // 2
        if not self._could_stay_within_limit(may_borrow=True):
            return []
        borrowers = snapshot.borrowers(self._lacking) if queue.reclaim_policy != "Never" else []
        snapshot.effort += len(borrowers) // 8
        max_priority = inf if queue.reclaim_policy == "Any" else self._workload.priority
        rivals = [
            borrower
            for borrower in borrowers
            if ((first := borrower.workloads[0]).priority <= max_priority or first.is_evicted)
            and borrower is not queue
        ]
        if not (rivals or self._same_queue_candidates):
            return []
        if snapshot.has_fair_sharing:
            # Shares are compared with the workload counted in, so it then needs nothing more.
            queue.add_usage(self._usage)
            nothing_more = dict.fromkeys(self._usage, ZERO)
            targets = self._minimal_targets(self._fair_candidates(rivals), nothing_more, True)
            queue.remove_usage(self._usage)
            return targets
        return self._classical_targets(rivals)

    def _candidates(self, queue: ClusterQueueSnapshot) -> Candidates:
        """Yield the queue's workloads that the policy allows and that would help, in order."""
        policy = self._queue.within_policy if queue is self._queue else self._queue.reclaim_policy
        if policy == "Never":
            return
        priority, queued_at = self._workload.priority, self._workload.queued_at
        for candidate in queue.workloads:
            if policy != "Any" and candidate.priority >= priority:
                ties = policy == "LowerOrNewerEqualPriority" and candidate.priority == priority
                if not (ties or candidate.is_evicted):
                    return  # The rest have no lower priority.
                if not (ties and candidate.queued_at > queued_at):
                    continue
            if not candidate.usage.keys().isdisjoint(self._lacking):
                yield candidate

    def _has_candidates(self, queues: Queues) -> bool:
        return any(any(self._candidates(queue)) for queue in queues)

    def _could_stay_within_limit(self, may_borrow: bool) -> bool:
        """Tell whether the request fits the queue's limit once its own candidates are evicted."""
        for key, amount in self._usage.items():
            node = self._queue.nodes[key]
            limit = node.max_usage if may_borrow else node.subtree_quota
            excess = node.usage + amount - limit
            freed = (candidate.usage.get(key, ZERO) for candidate in self._same_queue_candidates)
            if excess > 0 and excess > sum(freed):
                return False
        return True

    def _minimal_targets(self, candidates: Candidates, usage: Amounts, may_borrow: bool) -> Targets:
        """Remove candidates until the workload fits, and then put back those that need not go."""
        topologies = self._snapshot.topologies if self._pods else None
        requested = [(self._queue.nodes[key], amount) for key, amount in usage.items()]

        def fits() -> bool:
            for node, amount in requested:
                if amount > node.available():
                    return False
                if not may_borrow and node.usage + amount > node.subtree_quota:
                    return False
            if topologies:
                self._snapshot.effort += 5
                return topologies.now.fit(self._pods)
            return True

        removed, has_room = [], False
        for candidate in candidates:
            candidate.remove_usage()
            removed.append(candidate)
            if has_room := fits():
                break
        self._snapshot.effort += len(removed) * 5
        if has_room:
            for index in reversed(range(len(removed) - 1)):
                candidate = removed[index]
                candidate.add_usage()
                if fits():
                    del removed[index]
                else:
                    candidate.remove_usage()
        for candidate in removed:
            candidate.add_usage()
        return removed if has_room else []

    def _classical_targets(self, rivals: Queues) -> Targets:
        """Search without fair sharing: in distant queues, then in near ones, then in its own."""
        queue, nodes = self._queue, self._queue.nodes
        # At any priority, a workload may reclaim from outside the subtree whose quota it fits.
        subtree = self._lowest_subtree_that_fits()
        outside = [rival for rival in rivals if subtree and subtree not in rival.path]
        inside = [rival for rival in rivals if not subtree or subtree in rival.path]
        is_under_nominal = all(nodes[key].usage < nodes[key].subtree_quota for key in self._lacking)
        if not (queue.preempts_to_borrow or is_under_nominal):
            borrowing_options = [True]
        elif queue.preempts_to_borrow or self._has_candidates(outside):
            borrowing_options = [True, False]
        else:
            borrowing_options = [False, True] if self._has_candidates(inside) else [True]
        for may_borrow in borrowing_options:
            if not (may_borrow or self._could_stay_within_limit(may_borrow)):
                continue
            allowed_inside = inside if queue.preempts_to_borrow or not may_borrow else []
            max_priority = self._max_priority_when_borrowing() if may_borrow else inf
            candidates = chain.from_iterable(
                chain(
                    self._reclaimable(outside, is_evicted, inf),
                    self._reclaimable(allowed_inside, is_evicted, max_priority),
                    [own for own in self._same_queue_candidates if own.is_evicted == is_evicted],
                )
                for is_evicted in (True, False)
            )
            if targets := self._minimal_targets(candidates, self._usage, may_borrow):
                return targets
        return []

    def _lowest_subtree_that_fits(self) -> CohortMember | None:
        """Return the queue or its lowest cohort whose own quota has room for the workload."""
        need = self._usage
        for member in self._queue.path:
            nodes = member.nodes
            if all(nodes[key].usage + need[key] <= nodes[key].subtree_quota for key in need):
                return member
            if not self._reclaims_for_cohort:
                break
            need = {key: max(ZERO, need[key] - nodes[key].local_available) for key in need}
        return None

    def _max_priority_when_borrowing(self) -> float:
        policies = self._queue.record.policies
        written = policies.get("preemption.borrowWithinCohort.maxPriorityThreshold", "")
        threshold = int(written) if written.removeprefix("-").isdecimal() else inf
        return min(self._workload.priority - 1, threshold)

    def _reclaimable(self, queues: Queues, is_evicted: bool, max_priority: float) -> Candidates:
        """Yield the candidates of these queues in order, while their branches still borrow."""

        def candidates_in(queue: ClusterQueueSnapshot) -> Candidates:
            for candidate in self._candidates(queue):
                if candidate.is_evicted == is_evicted:
                    if candidate.priority > max_priority or not self._is_branch_borrowing(queue):
                        return
                    yield candidate
                elif is_evicted:
                    return  # Those that are already evicted come first.

        if is_evicted:
            queues = [queue for queue in queues if queue.workloads[0].is_evicted]
        self._snapshot.effort += len(queues) * 2
        merged = merge(*map(candidates_in, queues), key=by_eviction_order)
        return (candidate for candidate in merged if self._is_branch_borrowing(candidate.queue))

    def _is_branch_borrowing(self, queue: ClusterQueueSnapshot) -> bool:
        """Tell whether the queue and its cohorts all borrow, below any that the preemptor is in."""
        for member in queue.path if self._reclaims_for_cohort else [queue]:
            if member in self._queue.path:
                break
            if not member.is_borrowing(self._lacking):
                return False
        return True

    def _fair_candidates(self, rivals: Queues) -> Candidates:
        """Yield candidates by fair sharing's strategies.

        The caller has counted the workload in, and removes each candidate before the next."""
        own_queue = self._queue
        is_within_nominal = not own_queue.is_borrowing(self._lacking)
        is_entitled = (
            is_within_nominal and releases.RECLAIMS_AT_ANY_SHARE in self._snapshot.behaviors
        )
        needs_lower_share = not (is_entitled or self._same_queue_candidates)
        if needs_lower_share and self._has_highest_share(rivals):
            return
        candidates = {rival: self._candidates(rival) for rival in rivals}
        if self._same_queue_candidates:
            candidates[own_queue] = iter(self._same_queue_candidates)
        first_strategy, *second_strategy = self._snapshot.preemption_strategies
        spared: dict[ClusterQueueSnapshot, AdmittedWorkload] = {}
        ordering = _TargetOrdering(own_queue, candidates)
        while first := ordering.next_candidate():
            queue = first.queue
            if queue is own_queue or is_entitled:
                yield first
                ordering.advance(queue)
                continue
            ours, theirs = _compared_members(own_queue, queue)
            if ours.share > theirs.share:
                spared.setdefault(queue, first)
                ordering.drop(queue)
                continue
            if first_strategy == INITIAL_SHARE:
                target = first if ours.share < theirs.share else None
            else:
                target = self._first_fair_target(chain([first], candidates[queue]), ours, theirs)
            if target is not first:
                spared.setdefault(queue, first)
            if target:
                yield target
            ordering.advance(queue)
        if not second_strategy:
            return
        # That can only be LessThanInitialShare. It tries each queue's first spared candidate.
        ordering = _TargetOrdering(own_queue, {queue: iter([spared[queue]]) for queue in spared})
        while first := ordering.next_candidate():
            ours, theirs = _compared_members(own_queue, first.queue)
            if ours.share < theirs.share:
                yield first
            ordering.drop(first.queue)

    def _has_highest_share(self, rivals: Queues) -> bool:
        self._snapshot.effort += len(rivals) // 2
        pairs = (_compared_members(self._queue, rival) for rival in rivals)
        return all(ours.share > theirs.share for ours, theirs in pairs)

    def _first_fair_target(
        self, candidates: Candidates, ours: CohortMember, theirs: CohortMember
    ) -> AdmittedWorkload | None:
        """Return the first candidate whose eviction leaves `theirs` a share no lower than ours."""
        borrowed = [key for key, node in theirs.nodes.items() if node.usage > node.subtree_quota]
        unfair_sizes = set()
        for candidate in candidates:
            self._snapshot.effort += 1
            if (size := tuple(map(candidate.usage.get, borrowed))) in unfair_sizes:
                continue
            self._snapshot.effort += 4
            candidate.queue.remove_usage(candidate.usage)
            is_fair = ours.share <= theirs.share
            candidate.queue.add_usage(candidate.usage)
            if is_fair:
                return candidate
            unfair_sizes.add(size)
        return None


def _compared_members(ours: CohortMember, theirs: CohortMember) -> tuple[CohortMember, ...]:
    """Return, for each of two queues, its side's child of the lowest cohort that they share."""
    if ours.parent is theirs.parent:
        return ours, theirs
    pairs = zip(reversed(ours.path), reversed(theirs.path), strict=False)
    return next((mine, other) for mine, other in pairs if mine is not other)


class _TargetOrdering:
    """Picks, from the root down, the borrower with the highest share that has a candidate left."""

    def __init__(
        self, preemptor: ClusterQueueSnapshot, candidates: Mapping[ClusterQueueSnapshot, Candidates]
    ) -> None:
        self._preemptor, self._candidates = preemptor, candidates
        self._next: dict[CohortMember, AdmittedWorkload] = {
            queue: first for queue, rest in candidates.items() if (first := next(rest, None))
        }
        preemptor.snapshot.effort += len(candidates) * 2
        # These are each cohort's children that have candidates, with the highest share last.
        self._children: defaultdict[CohortMember, list[CohortMember]] = defaultdict(list)
        for queue in self._next:
            for member in queue.path:
                if not member.parent:
                    break
                is_parent_listed = member.parent in self._children
                self._children[member.parent].append(member)
                if is_parent_listed:
                    break
        for children in self._children.values():
            children.sort(key=self._rank, reverse=True)

    def next_candidate(self) -> AdmittedWorkload | None:
        """Descend to the queue with the highest share, and return its next candidate."""
        member = self._preemptor.path[-1]
        self._preemptor.snapshot.effort += 2
        while isinstance(member, CohortSnapshot):
            if not (children := self._children[member]):
                if not member.parent:
                    return None
                member = member.parent
                self._children[member].pop()
            elif children[-1].share or children[-1] in self._preemptor.path:
                member = children[-1]
            else:
                children.pop()  # It has a share of 0, so it borrows nothing.
        return self._next.get(member)

    def advance(self, queue: ClusterQueueSnapshot) -> None:
        """Move on to the next candidate of the queue that was just picked."""
        if following := next(self._candidates[queue], None):
            self._next[queue] = following
            self._sort_again(queue.path)
        else:
            self.drop(queue)

    def drop(self, queue: ClusterQueueSnapshot) -> None:
        """Take no more candidates from the queue that was just picked."""
        del self._next[queue]
        if queue.parent:
            self._children[queue.parent].pop()
            self._sort_again(queue.parent.path)

    def _sort_again(self, path: list[CohortMember]) -> None:
        """Move each member of `path` from the end of its siblings to its place by share."""
        for member in path:
            if member.parent:
                siblings = self._children[member.parent]
                rank, index = self._rank(siblings.pop()), len(siblings)
                while index and self._rank(siblings[index - 1]) < rank:
                    index -= 1
                self._preemptor.snapshot.effort += (len(siblings) - index) // 2
                siblings.insert(index, member)

    def _rank(self, member: CohortMember) -> tuple[object, ...]:
        """Rank by share. A cohort wins a tie, and between queues their next candidates decide."""
        if isinstance(member, CohortSnapshot):
            return (-member.share,)
        is_running, *_ = order = self._next[member].eviction_order
        return -member.share, is_running, member is self._preemptor, order
