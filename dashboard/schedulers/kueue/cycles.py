"""Runs Kueue's scheduling cycles in one tree of cohorts, as its `scheduler.go` does."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import itemgetter
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import WorkloadGroup, WorkloadResources
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.admission import NO_FIT, Assignment, Attempts, FitMode, try_admit
from dashboard.schedulers.kueue.eligibility import QueueRules, shape_of
from dashboard.schedulers.kueue.fair_sharing import Rank, fair_order
from dashboard.schedulers.kueue.flavors import Amounts, FlavorRequest
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.snapshot import (
    AdmittedWorkload,
    ClusterQueueSnapshot,
    IncomingWorkload,
    Snapshot,
)
from dashboard.schedulers.kueue.topology.outlook import TopologyOutlook
from dashboard.schedulers.kueue.topology.usage import DomainUsage

_MAX_IDLE_CYCLES = 50
_MIN_DEPARTURES = 200  # A queue's heaps and caches are compacted after no fewer.

# Workloads with the same requests and priority are equivalent: if one fails, all of them do.
SchedulingHash = tuple[bytes, int]


@dataclass(slots=True, eq=False)
class QueuedWorkload:
    uid: str
    namespace: str
    resources: WorkloadResources
    priority: int
    queued_at: float  # In seconds.
    turn: int  # That of its local queue, under admission fair sharing.
    scheduling_hash: SchedulingHash
    is_refused: bool  # It breaks a LimitRange, or requests what the queue cannot count or cover.
    lacks_nodes: bool  # Kueue has found no topology domain for it, and our model cannot tell why.
    next_flavors: tuple[int, ...] = ()
    is_removed: bool = False  # It is dropped when it reaches the top of a heap.


_Heap = list[tuple[int, bool, int, float, str, int, QueuedWorkload]]


class PendingWorkloads:
    """Holds the workloads that Kueue will try in one cluster queue, and the inadmissible ones.

    A requeue returns only the first of equivalent workloads to the heap. The next follows unless
    that one fails. So its cost does not grow with the length of the queue."""

    def __init__(self, queue: ClusterQueueSnapshot, rules: QueueRules) -> None:
        self.queue, self.rules, self.turns = queue, rules, rules.local_queue_turns()
        self.preemptor = ""  # The uid of a workload that has preempted, and so stays ahead.
        self.is_blocked = False  # Its StrictFIFO head cannot go before some quota is freed.
        self.nodes_were_freed = False  # Those that found no topology domain may now find one.
        self._heap: _Heap = []
        self._inadmissible: defaultdict[SchedulingHash, _Heap] = defaultdict(list)
        self._failed: set[SchedulingHash] = set()  # Since the last requeue.
        self._requeued: set[SchedulingHash] = set()
        self._last_popped: SchedulingHash | None = None
        self._requests: dict[bytes, list[FlavorRequest] | None] = {}
        self._outranked_hints: dict[bytes, bool] = {}  # By the shape of a workload.
        self._size = self._departures = 0  # The latter are counted since the last compaction.
        # A StrictFIFO head is tried in every cycle, and mostly nothing has changed meanwhile.
        self._last_failure: tuple[object, Assignment] = None, NO_FIT

    def prepare(self, uid: str, group: WorkloadGroup, priority: int, at: float) -> QueuedWorkload:
        """Count a workload that was queued at time `at`, and return its entry for the heaps."""
        resources = self.rules.counter.resources(group)
        topology_hint = self.rules.topology_hint(group)
        if topology_hint and self._is_model_surer(group, resources, topology_hint):
            topology_hint = ""
        is_refused = (
            self.rules.is_refused(group)
            or topology_hint not in ("", MessageHint.TOPOLOGY)
            or bool(self.queue.resource_groups.placement_fault(resources.pod_sets))
        )
        scheduling_hash = (b"!" if is_refused else b"") + shape_of(resources), priority
        turn = self.turns.get(f"{group.namespace}/{group.local_queue}", 0) if self.turns else 0
        self._size += 1
        verdicts = is_refused, bool(topology_hint)
        return QueuedWorkload(
            uid, group.namespace, resources, priority, at, turn, scheduling_hash, *verdicts
        )

    def _is_model_surer(
        self, group: WorkloadGroup, resources: WorkloadResources, hint: str
    ) -> bool:
        if (shape := shape_of(resources)) not in self._outranked_hints:
            outlook = TopologyOutlook.of(self.queue, group, resources.pod_sets)
            self._outranked_hints[shape] = bool(outlook and outlook.outranks(hint))
        return self._outranked_hints[shape]

    def discard(self, workload: QueuedWorkload) -> None:
        """Mark a workload as gone. After many have gone, purge them from heaps and caches."""
        workload.is_removed = True
        self._size, self._departures = self._size - 1, self._departures + 1
        if self._departures < max(self._size, _MIN_DEPARTURES):
            return
        self._departures = 0
        self._requests.clear()
        for heap in (self._heap, *self._inadmissible.values()):
            heap[:] = sorted(entry for entry in heap if not entry[-1].is_removed)  # Still a heap.
        for scheduling_hash in [key for key, heap in self._inadmissible.items() if not heap]:
            del self._inadmissible[scheduling_hash]

    def push(self, workload: QueuedWorkload, *, is_new: bool = False) -> None:
        """Queue a workload. Only a new one is tried although an equivalent one has failed."""
        if is_new:
            self._failed.discard(workload.scheduling_hash)
        self._push_onto(self._heap, workload)
        self.is_blocked = False

    def would_skip(self, workload: QueuedWorkload) -> bool:
        return workload.scheduling_hash in self._failed

    def mark_inadmissible(self, workload: QueuedWorkload) -> None:
        self._push_onto(self._inadmissible[workload.scheduling_hash], workload)
        self._failed.add(workload.scheduling_hash)
        self._requeued.discard(workload.scheduling_hash)

    def requeue_inadmissible(self) -> None:
        self.queue.snapshot.effort += sum(map(len, self._inadmissible.values()))
        self._failed.clear()
        self._requeued = set(self._inadmissible)
        for scheduling_hash in self._requeued:
            self._requeue_next(scheduling_hash)

    def pop(self) -> QueuedWorkload | None:
        """Take the next workload to try, skipping those whose equivalent has already failed."""
        while not self.is_blocked:
            if self._last_popped and self._last_popped in self._requeued:
                self._requeue_next(self._last_popped)
            if not self._heap:
                break
            *_, workload = heappop(self._heap)
            self._last_popped = workload.scheduling_hash
            if workload.is_removed:
                continue
            if not self.would_skip(workload):
                return workload
            self.mark_inadmissible(workload)
        return None

    def nominate(self, workload: QueuedWorkload) -> Assignment:
        """Make this cycle's attempt to admit a workload."""
        attempt = workload, workload.next_flavors, self.queue.snapshot.generation
        failed_attempt, failed_assignment = self._last_failure
        if attempt == failed_attempt:
            return failed_assignment
        resources, (spec, _priority) = workload.resources, workload.scheduling_hash
        if self.queue.snapshot.is_out_of_effort and self._plainly_lacks_quota(resources):
            return NO_FIT
        if spec not in self._requests:
            groups, is_refused = self.queue.resource_groups, workload.is_refused
            self._requests[spec] = None if is_refused else groups.requests(resources.pod_sets)
        lacks_nodes = not self.nodes_were_freed and workload.lacks_nodes
        if (requests := self._requests[spec]) is None or lacks_nodes:
            return NO_FIT
        order, pod_sets = (workload.priority, workload.queued_at), resources.pod_sets
        incoming = IncomingWorkload(
            self.queue, requests, *order, pod_sets, workload.next_flavors, workload.namespace
        )
        if not (assignment := try_admit(incoming, Attempts.ONE_CYCLE)).is_admissible:
            self._last_failure = attempt, assignment
        return assignment

    def _plainly_lacks_quota(self, resources: WorkloadResources) -> bool:
        """Tell quickly whether a pod set needs more of a resource than any flavor has available."""
        covered, nodes = self.queue.resource_groups.covered, self.queue.nodes
        for pod_set in resources.pod_sets:
            for name, amount in pod_set.requests.items() if pod_set.min_count is None else ():
                available = [nodes[flavor, name].available() for flavor in covered.get(name, ())]
                if amount and available and amount > max(available):
                    return True
        return False

    def _push_onto(self, heap: _Heap, workload: QueuedWorkload) -> None:
        uid = workload.uid
        order = workload.turn, uid != self.preemptor, -workload.priority, workload.queued_at, uid
        # The id tells a workload from an entry of its own that was removed but is still there.
        heappush(heap, (*order, id(workload), workload))

    def _requeue_next(self, scheduling_hash: SchedulingHash) -> None:
        if equivalents := self._inadmissible.get(scheduling_hash):
            heappush(self._heap, heappop(equivalents))
            if not equivalents:
                del self._inadmissible[scheduling_hash]


class Nomination(NamedTuple):
    """Holds the head of one cluster queue, with what it would get in this cycle."""

    pending: PendingWorkloads
    workload: QueuedWorkload
    assignment: Assignment

    @property
    def seniority(self) -> Rank:
        if releases.PRIORITY_BETWEEN_QUEUES not in self.pending.queue.snapshot.behaviors:
            return (self.workload.queued_at,)
        return -self.workload.priority, self.workload.queued_at


class SchedulingCycles:
    """Admits the heads of the queues, and preempts for them, one cycle after another."""

    def __init__(
        self,
        snapshot: Snapshot,
        pending: Mapping[str, PendingWorkloads],
        admit: Callable[[str, ClusterQueueSnapshot, Assignment], None],
        preempt: Callable[[AdmittedWorkload, str], None],
    ) -> None:
        """`admit` and `preempt` update the snapshot. Both take the incoming workload's uid."""
        self._snapshot, self._admit, self._preempt = snapshot, admit, preempt
        self._active = [waiting for waiting in pending.values() if waiting.queue.is_active]
        self.lost_ties: set[str] = set()  # The uids of those that only chance has put second.

    def run(self) -> None:
        """Run until a cycle changes nothing, even if StrictFIFO heads go on rotating flavors."""
        queues = self._active
        idle_states: list[object] = []
        while len(idle_states) < _MAX_IDLE_CYCLES:
            heads = [(queue, head) for queue in queues if (head := queue.pop())]
            queues = [queue for queue, _ in heads]
            nominations = [Nomination(queue, head, queue.nominate(head)) for queue, head in heads]
            if self._cycle(nominations):
                idle_states.clear()
            elif (state := [(head, head.next_flavors) for _, head in heads]) in idle_states:
                for _, head in heads:
                    head.next_flavors = ()  # Kueue's scan starts over once quota has been freed.
                return
            else:
                idle_states.append(state)

    def _cycle(self, nominations: list[Nomination]) -> bool:
        """Admit the heads that fit, requeue or set aside the rest, and tell if anything changed."""
        self._snapshot.effort += len(nominations) * 4
        has_changed, contenders = False, []
        for nomination in nominations:
            pending, workload, assignment = nomination
            has_tried_all = not (workload.next_flavors or assignment.next_flavors)
            workload.next_flavors = assignment.next_flavors
            if assignment.is_admissible:
                contenders.append(nomination)
                continue
            is_hopeless = assignment.mode is FitMode.NO_FIT or self._snapshot.is_out_of_effort
            # A head that could not reclaim its quota later reserves that quota for this cycle.
            if not is_hopeless and not self._lends_while_waiting(pending.queue):
                contenders.append(nomination)
            if pending.rules.is_strict or workload.next_flavors:
                pending.push(workload)
                pending.is_blocked = has_tried_all and is_hopeless
            else:
                pending.mark_inadmissible(workload)
                has_changed = True
        return self._admit_in_order(contenders) or has_changed

    def _lends_while_waiting(self, queue: ClusterQueueSnapshot) -> bool:
        can_reclaim = queue.reclaim_policy == "Any"
        return can_reclaim and releases.LENDS_WHILE_WAITING in self._snapshot.behaviors

    def _admit_in_order(self, nominations: list[Nomination]) -> bool:
        """Admit or preempt for each head that still fits, and tell whether anything changed."""
        if not (to_admit := sum(entry.assignment.is_admissible for entry in nominations)):
            return False
        self._snapshot.effort += len(nominations) * (8 if self._snapshot.has_fair_sharing else 3)
        set_aside: list[tuple[ClusterQueueSnapshot, Amounts]] = []  # Until the cycle ends.
        kept_domains: list[DomainUsage] = []  # Likewise.
        targets: dict[AdmittedWorkload, str] = {}  # Each has its preemptor's uid.
        winning_ranks: set[Rank] = set()
        has_changed = False
        for rank, nomination in self._ordered(nominations):
            pending, workload, assignment = nomination
            queue = pending.queue
            if not assignment.is_admissible:
                set_aside.append((queue, usage := _usage_to_set_aside(queue, assignment)))
                queue.add_usage(usage)
                kept_domains += assignment.domains
                self._snapshot.add_to_domains(assignment.domains)
                continue
            if not (claimed := _claim(nomination, targets)):
                if rank in winning_ranks:
                    self.lost_ties.add(workload.uid)
                if _has_lost_its_last_domains(nomination):
                    pending.mark_inadmissible(workload)
                    has_changed = True
                else:
                    pending.push(workload)
            elif assignment.targets:
                winning_ranks.add(rank)
                kept_domains += claimed.domains
                self._snapshot.add_to_domains(claimed.domains)
                set_aside.append((queue, assignment.usage))
                queue.add_usage(assignment.usage)
                workload.next_flavors = ()
                stays_first = releases.PREEMPTOR_STAYS_FIRST in self._snapshot.behaviors
                is_ahead = stays_first and not pending.rules.is_strict
                pending.preemptor = workload.uid if is_ahead else ""
                pending.push(workload)
            else:
                winning_ranks.add(rank)
                if pending.preemptor == workload.uid:
                    pending.preemptor = ""
                self._admit(workload.uid, queue, claimed)
                has_changed = True
            if not (to_admit := to_admit - 1):
                break
        for queue, usage in set_aside:
            queue.remove_usage(usage)
        self._snapshot.add_to_domains(kept_domains, -1)
        for target, preemptor in targets.items():
            target.add_usage()  # It holds its quota until its pods have gone.
            if not target.is_evicted:
                self._preempt(target, preemptor)
                has_changed = True
        return has_changed

    def _ordered(self, nominations: list[Nomination]) -> Iterator[tuple[Rank, Nomination]]:
        """Order the heads by their share or by how far they borrow, then by priority and age."""
        if not self._snapshot.has_fair_sharing or len(nominations) == 1:
            ranks = ((head.assignment.borrowing, *head.seniority) for head in nominations)
            return iter(sorted(zip(ranks, nominations, strict=True), key=itemgetter(0)))
        by_queue = {head.pending.queue: head for head in nominations}
        heads = {queue: (head.assignment.usage, head.seniority) for queue, head in by_queue.items()}
        root = nominations[0].pending.queue.path[-1]
        return ((rank, by_queue[queue]) for rank, queue in fair_order(root, heads))


def _claim(nomination: Nomination, claimed: dict[AdmittedWorkload, str]) -> Assignment | None:
    """Claim a head's targets and free their usage, if none is claimed and the head then fits.

    Return its assignment, which has other domains if an earlier head has taken its own."""
    queue, targets = nomination.pending.queue, nomination.assignment.targets
    if any(target in claimed for target in targets):
        return None
    for target in targets:
        target.remove_usage()
    if queue.fits(nomination.assignment.usage) and (placed := _with_free_domains(nomination)):
        claimed.update(dict.fromkeys(targets, nomination.workload.uid))
        return placed
    for target in targets:
        target.add_usage()
    return None


def _with_free_domains(nomination: Nomination) -> Assignment | None:
    assignment, snapshot = nomination.assignment, nomination.pending.queue.snapshot
    topologies = snapshot.topologies
    if not (assignment.domains and topologies) or topologies.now.are_free(assignment.domains):
        return assignment
    if releases.PLACES_AGAIN_IN_CYCLE not in snapshot.behaviors:
        return None
    domains = topologies.now.place(assignment.topology_pods)
    return assignment._replace(domains=domains) if domains else None


def _has_lost_its_last_domains(nomination: Nomination) -> bool:
    """Tell whether Kueue sets a head aside, as it has quota but its second search finds no room."""
    pending, workload, assignment = nomination
    queue = pending.queue
    if not assignment.domains or releases.PLACES_AGAIN_IN_CYCLE not in queue.snapshot.behaviors:
        return False
    is_tried_again = queue.preempts or pending.rules.is_strict or workload.next_flavors
    return not is_tried_again and queue.fits(assignment.usage)


def _usage_to_set_aside(queue: ClusterQueueSnapshot, assignment: Assignment) -> Amounts:
    """Return what a head that must wait keeps from others: its usage, up to the queue's limit."""
    usage = {}
    for flavor_resource, amount in assignment.usage.items():
        node = queue.nodes[flavor_resource]
        limit = node.max_usage if assignment.borrowing else node.subtree_quota
        usage[flavor_resource] = max(ZERO, min(amount, limit - node.usage))
    return usage
