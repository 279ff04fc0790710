"""Simulates Kueue's controllers: who is queued, requeued, admitted and evicted, and when.

Previews and the demo both run on `SimulatedKueue`. Pods stop at once here, so an evicted workload
frees its quota within the same call of `schedule`."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from heapq import heappop, heappush
from math import inf

from msgspec import structs

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.pending_queues import key_timestamp
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.queues import (
    Allocation,
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
    held_by_flavor_resource,
)
from dashboard.domain.records import Setup
from dashboard.domain.workloads import (
    HOLDING_STATES,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes
from dashboard.schedulers.kueue.adjustments import ClusterCounting
from dashboard.schedulers.kueue.admission import Assignment
from dashboard.schedulers.kueue.cycles import PendingWorkloads, QueuedWorkload, SchedulingCycles
from dashboard.schedulers.kueue.eligibility import QueueRules, pending_reason_in_force
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.policies import DRAIN
from dashboard.schedulers.kueue.snapshot import AdmittedWorkload, ClusterQueueSnapshot, Snapshot
from dashboard.schedulers.kueue.topology.rooms import TopologyRooms
from dashboard.schedulers.kueue.topology.usage import DomainUsage, held_domains
from dashboard.schedulers.simulation import SimulatedScheduler, Transition

PENDING, RESERVED, ADMITTED = WorkloadState.PENDING, WorkloadState.RESERVED, WorkloadState.ADMITTED
INACTIVE = WorkloadState.INACTIVE

AFTER_ALL_STORED = datetime(9000, 1, 1, tzinfo=UTC)  # This is so by any clock.
_MAX_EVICTIONS = 3  # Of one workload at one moment. Kueue's preemptions can loop without end.
_ROUND_SECONDS = 0.001  # What is admitted in a later round of one moment counts as that much newer.


class SimulatedWorkload:
    """Holds the changing state of one workload. Times are in seconds."""

    def __init__(self, info: WorkloadInfo, setup: Setup) -> None:
        self.info = info  # This is the workload as it was given.
        self.group, self.state, self.priority = info.group, info.group.state, info.priority
        held = self.group.resources.held if self.state in HOLDING_STATES else ()
        self.usage = held_by_flavor_resource(held)
        self.domains: Sequence[DomainUsage] = ()  # This is the room that it takes in topologies.
        self.assignment: Assignment | None = None  # How the simulation has last admitted it.
        self.reserved_at = _seconds(info.reserved_at)
        self.is_active, self.is_partial = self.state != INACTIVE, False
        # Nothing in its own status, such as a backoff, keeps it out of its queue.
        pending_reason = pending_reason_in_force(self.group.scheduling_status, setup)
        self.is_queueable = pending_reason in ("", PendingReason.DRAINED)
        self.is_evicted = info.is_stopping  # It still holds its quota.
        # It was evicted long ago, and is taken never to free that quota.
        self.is_stuck = info.is_stopping and any(
            info.group in stall.holders for stall in setup.stalls
        )
        self.eviction = "", ""  # The reason, and the uid of its preemptor.
        self.is_new = False  # Kueue has not tried it since it came, or since its queue was resumed.
        self.is_edited = False  # Kueue has not tried it since it was edited.


class SimulatedKueue(SimulatedScheduler):
    """Starts from a Kueue at rest, which has tried all the pending workloads that it is given."""

    def __init__(self, cluster_state: ClusterState, workloads: Iterable[WorkloadInfo]) -> None:
        self.max_effort = inf  # It bounds the work in each tree, for each call of `schedule`.
        setup = cluster_state.setup
        self.workloads = {info.uid: SimulatedWorkload(info, setup) for info in workloads}
        self.trees: dict[QueueKey, SimulatedTree] = {}  # By root. Each is made on first use.
        self.clock, self.counting = 0.0, ClusterCounting(cluster_state)
        self._set_queues(cluster_state)
        groups = (
            structs.replace(held.group, size=1) for held in self.workloads.values() if held.usage
        )
        self.topologies = TopologyRooms.of(cluster_state, groups)
        for workload in self.workloads.values() if self.topologies else ():
            workload.domains = list(held_domains(workload.group, cluster_state))
        self._changed_roots: set[QueueKey] = set()
        self._transitions: list[Transition] = []  # They get their time when they are taken.
        self._check_ends: list[tuple[datetime, str, float]] = []  # With uid and reservation time.
        self._started_checks = [held for held in self.workloads.values() if held.state == RESERVED]

    def submit(self, workload: WorkloadInfo) -> None:
        """Add a workload. Its admission checks take from its `reserved_at` to its `admitted_at`."""
        group = workload.group
        if local_queue := self.cluster_state.queues.get(local_queue_key(group)):
            group = structs.replace(group, cluster_queue=local_queue.parent)
        tree = self._tree(group.cluster_queue)
        added = SimulatedWorkload(workload._replace(group=group), self.cluster_state.setup)
        self.workloads[workload.uid] = added
        added.is_new = True
        if tree:
            tree.enqueue(added)

    def remove(self, uid: str) -> None:
        if workload := self.workloads.get(uid):
            if tree := self._tree(workload.group.cluster_queue):
                tree.remove(workload)
            del self.workloads[uid]

    def apply(self, change: ProposedChange) -> None:
        """Apply edits to queues and workloads, and requeue or evict as Kueue would in response."""
        before = self.cluster_state.queues
        self._set_queues(replace(self.cluster_state, queues={**before, **change.queues}))
        touched: list[QueueKey | None] = []
        requeued: list[QueueKey | None] = []
        switched: dict[QueueKey, QueueRecord] = {}  # Old records of queues with a new stop policy.
        for key, queue in change.queues.items():
            old = before.get(key, queue)
            if key in before and not _is_edited(old, queue):
                continue
            touched += old.parent_key, queue.parent_key
            if key.level != Level.LOCAL_QUEUE:
                requeued += key, old.parent_key  # A tree that it leaves is requeued too.
            if old.stop_policy != queue.stop_policy:
                switched[key] = old
        for uid in {*change.priorities, *change.active} & self.workloads.keys():
            workload = self.workloads[uid]
            touched.append(_cluster_key(workload.group.cluster_queue))
            if (priority := change.priorities.get(uid, workload.priority)) != workload.priority:
                workload.priority, workload.is_edited = priority, True
        were_stopped = [old for old in switched.values() if old.is_stopped]
        for workload in self._workloads_behind(were_stopped):
            workload.is_new = workload.state == PENDING
        self._rebuild(self._roots([*touched, *requeued]), self._roots(requeued))
        for queue in were_stopped:
            if queue.level == Level.LOCAL_QUEUE and (tree := self._tree(queue.parent)):
                tree.status_changed(queue.parent)
        for uid, is_active in change.active.items():
            if uid in self.workloads:
                self._set_active(self.workloads[uid], is_active)
        for workload in self._workloads_behind(switched.values()):
            if reason := self._stop_reason(workload, switched):
                self._stop(workload, reason)

    def schedule(self, now: datetime) -> list[Transition]:
        """Pass the admission checks that are due, run the changed trees, and return the events."""
        self.clock = now.timestamp()
        while self._check_ends and self._check_ends[0][0] <= now:
            _, uid, reserved_at = heappop(self._check_ends)
            workload = self.workloads.get(uid)
            if workload and (workload.state, workload.reserved_at) == (RESERVED, reserved_at):
                self.set_state(workload, ADMITTED)
        for root in sorted(self._changed_roots):
            self.trees[root].schedule()
        self._changed_roots.clear()
        for workload in self._started_checks:
            start, end = workload.info.reserved_at, workload.info.admitted_at
            passes_at = now + (end - start) if start and end else now
            heappush(self._check_ends, (passes_at, workload.info.uid, workload.reserved_at))
        self._started_checks.clear()
        return self.take_transitions(now)

    def take_transitions(self, now: datetime) -> list[Transition]:
        """Return and forget all that has happened since the last call."""
        transitions, self._transitions = self._transitions, []
        return [transition._replace(at=now) for transition in transitions]

    def next_deadline(self) -> datetime | None:
        return self._check_ends[0][0] if self._check_ends else None

    def cluster_queue_for(self, group: WorkloadGroup) -> QueueRecord | None:
        """Return the group's cluster queue, or None if its local queue is stopped or missing."""
        local_queue = self.cluster_state.queues.get(local_queue_key(group))
        if local_queue is None or local_queue.is_stopped:
            return None
        return self.cluster_state.queues.get(_cluster_key(local_queue.parent))

    def workloads_in(self, names: Container[str]) -> list[SimulatedWorkload]:
        """Return the workloads of the named cluster queues."""
        workloads = self.workloads.values()
        return [workload for workload in workloads if workload.group.cluster_queue in names]

    def set_state(self, workload: SimulatedWorkload, state: WorkloadState) -> None:
        held = tuple(Allocation(*key, amount) for key, amount in workload.usage.items())
        domains = tuple((usage.pod_set, usage.pods) for usage in workload.domains)
        change = workload.info.uid, state, held, *workload.eviction
        self._transitions.append(Transition(AFTER_ALL_STORED, *change, domains=domains))
        workload.state, workload.eviction = state, ("", "")
        if state == RESERVED:
            self._started_checks.append(workload)

    def release(self, workload: SimulatedWorkload) -> None:
        """Take away a workload's quota, after which it waits again unless it is deactivated."""
        if workload.group.resources.held:
            workload.group = _as_pending(workload.group, self.cluster_state)
        workload.usage, workload.is_evicted, workload.is_queueable = {}, False, True
        workload.domains = ()
        self.set_state(workload, PENDING if workload.is_active else INACTIVE)

    def _set_queues(self, cluster_state: ClusterState) -> None:
        self.cluster_state, queues = cluster_state, cluster_state.queues
        self.counting.cluster_state = cluster_state
        self.hierarchy = Hierarchy.of({key: queues[key] for key in queues if not key.namespace})

    def _roots(self, keys: Iterable[QueueKey | None]) -> set[QueueKey]:
        return {self.hierarchy.path(key)[-1] for key in keys if key and key in self.hierarchy}

    def _tree(self, cluster_queue: str) -> "SimulatedTree | None":
        """Return a cluster queue's tree, which the next call of `schedule` then runs."""
        if (key := _cluster_key(cluster_queue)) not in self.hierarchy:
            return None
        if (root := self.hierarchy.path(key)[-1]) not in self.trees:
            self.trees[root] = SimulatedTree(root, self)
        self._changed_roots.add(root)
        return self.trees[root]

    def _rebuild(self, roots: set[QueueKey], requeued: set[QueueKey]) -> None:
        """Rebuild the trees of `roots`, and have those in `requeued` retry their workloads."""
        already_due = self._roots(root for root, tree in self.trees.items() if tree.must_requeue)
        live_roots = set(self.hierarchy.roots)
        self.trees = {root: tree for root, tree in self.trees.items() if root in live_roots}
        self._changed_roots = (self._changed_roots & live_roots) | roots
        for root in roots:
            self.trees[root] = SimulatedTree(root, self)
            self.trees[root].must_requeue = root in requeued or root in already_due

    def _workloads_behind(self, queues: Iterable[QueueRecord]) -> list[SimulatedWorkload]:
        """Return the workloads of these local queues and cluster queues."""
        names = {(queue.namespace, queue.name) for queue in queues}
        return [
            workload
            for workload in (self.workloads.values() if names else ())
            if (workload.group.namespace, workload.group.local_queue) in names
            or ("", workload.group.cluster_queue) in names
        ]

    def _stop_reason(self, workload: SimulatedWorkload, switched: Container[QueueKey]) -> str:
        """Return the reason for which a new stop policy takes the workload's quota, if it does.

        The drain of a cluster queue misses the workloads of a stopped or deleted local queue."""
        if workload.state not in HOLDING_STATES or workload.is_evicted:
            return ""
        if queue := self.cluster_queue_for(workload.group):
            reason = "ClusterQueueStopped"
        elif (key := local_queue_key(workload.group)) in switched:
            queue, reason = self.cluster_state.queues[key], "LocalQueueStopped"
        else:
            return ""
        takes_quota = queue.is_stopped if workload.state == RESERVED else queue.stop_policy == DRAIN
        return reason if takes_quota else ""

    def _stop(self, workload: SimulatedWorkload, reason: str) -> None:
        """Evict a workload or release its reservation, for a stop policy or a deactivation."""
        if workload.state == ADMITTED:  # The loss of a mere reservation is no eviction.
            workload.eviction = reason, ""
        if not (tree := self._tree(workload.group.cluster_queue)):
            if self.topologies:
                self.topologies.now.add(workload.domains, -1)
            self.release(workload)
        elif workload.state == ADMITTED and workload.is_active:
            tree.evict(workload)
        else:
            tree.release(workload)  # Its quota is free at once, whatever its pods do.

    def _set_active(self, workload: SimulatedWorkload, is_active: bool) -> None:
        """Set `spec.active`: a deactivated workload loses its quota or its place in the queue."""
        is_on_hold = workload.group.scheduling_status.pending_reason == PendingReason.NOT_WAITING
        if is_active == workload.is_active or is_on_hold:
            return
        workload.is_active = is_active
        if workload.state in HOLDING_STATES:
            self._stop(workload, "Deactivated")
            return
        tree = self._tree(workload.group.cluster_queue)
        self.set_state(workload, PENDING if is_active else INACTIVE)
        if is_active:
            workload.is_queueable = workload.is_edited = True
        if tree and is_active:
            tree.enqueue(workload)
            tree.status_changed(workload.group.cluster_queue)
        elif tree:
            tree.remove(workload)


class SimulatedTree:
    """Holds the snapshot and the pending workloads of one tree of cohorts."""

    def __init__(self, root: QueueKey, kueue: SimulatedKueue) -> None:
        self.kueue, cluster_state = kueue, kueue.cluster_state
        self.snapshot = Snapshot.empty(root, kueue.hierarchy, cluster_state)
        self.snapshot.topologies = kueue.topologies
        queues = self.snapshot.cluster_queues
        workloads = kueue.workloads_in(queues)
        groups: defaultdict[str, dict[int, WorkloadGroup]] = defaultdict(dict)
        for workload in workloads:
            groups[workload.group.cluster_queue][id(workload.group)] = workload.group
        self.pending: dict[str, PendingWorkloads] = {}
        for name, queue in queues.items():
            rules = QueueRules(queue.record, list(groups[name].values()), kueue.counting)
            self.pending[name] = PendingWorkloads(queue, rules)
        self.cycles = SchedulingCycles(self.snapshot, self.pending, self._admit, self._preempt)
        self.must_requeue = False  # Kueue is about to retry the inadmissible workloads.
        self.may_have_missed = False  # An inadmissible workload may fit, with no requeue to come.
        self.has_preemption_loop = False
        self._admitted: dict[str, AdmittedWorkload] = {}
        self._queued: dict[str, tuple[PendingWorkloads, QueuedWorkload]] = {}
        self._stopping: dict[str, SimulatedWorkload] = {}
        self._routes: dict[tuple[str, str], PendingWorkloads | None] = {}
        self._new_or_edited: list[SimulatedWorkload] = []
        self._evictions: Counter[str] = Counter()
        # The inadmissible workloads go in first, as they decide which of the others are skipped.
        untried = []
        for workload in workloads:
            if workload.state in HOLDING_STATES:
                self._hold_quota(workload, queues[workload.group.cluster_queue])
            elif workload.is_new or workload.is_edited:
                untried.append(workload)
            else:
                self.enqueue(workload, was_tried=True)
        for workload in untried:
            self.enqueue(workload)

    def pending_for(self, group: WorkloadGroup) -> PendingWorkloads | None:
        """Return the pending workloads that the group's local queue leads to, if it is open."""
        if (route := (group.namespace, group.local_queue)) not in self._routes:
            queue = self.kueue.cluster_queue_for(group)
            self._routes[route] = self.pending.get(queue.name) if queue else None
        return self._routes[route]

    def enqueue(self, workload: SimulatedWorkload, *, was_tried: bool = False) -> None:
        """Put a workload among the pending ones of its cluster queue, if it can get there."""
        group, info = workload.group, workload.info
        pending = self.pending_for(group)
        if not (pending and workload.is_active and workload.is_queueable):
            return
        refusal = pending.rules.namespace_obstacle(group.namespace)
        if refusal and refusal.cause is not causes.UNREAD:
            return
        queued_at = key_timestamp(info.sort_key) if info.sort_key else _seconds(info.created_at)
        queued = pending.prepare(info.uid, group, workload.priority, queued_at)
        self._queued[info.uid] = pending, queued
        is_strict = pending.rules.is_strict
        if group.scheduling_status.message_hint == MessageHint.PREEMPTING and not is_strict:
            pending.preemptor = info.uid
        was_skipped = group.scheduling_status.message_hint == MessageHint.SKIPPED
        if was_tried and not (is_strict or was_skipped or pending.preemptor == info.uid):
            pending.mark_inadmissible(queued)
        else:
            pending.push(queued, is_new=workload.is_new and not workload.is_edited)
            self.may_have_missed |= pending.would_skip(queued)
            self._new_or_edited.append(workload)

    def remove(self, workload: SimulatedWorkload) -> None:
        """Take a workload out of the snapshot or out of its queue."""
        uid = workload.info.uid
        self._stopping.pop(uid, None)
        if admitted := self._admitted.pop(uid, None):
            self.snapshot.remove_workload(admitted)
            self.may_have_missed = True
            self.status_changed(admitted.queue.record.name)
            for pending in self.pending.values():
                pending.nodes_were_freed = True
        elif uid in self._queued:
            self._dequeue(uid)
        # Kueue finds the queues to requeue through the workload's local queue.
        self.must_requeue |= self.kueue.cluster_queue_for(workload.group) is not None

    def evict(self, workload: SimulatedWorkload) -> None:
        """Evict a workload, which keeps its quota until the cycles have come to rest."""
        workload.is_evicted = True
        self.snapshot.mark_evicted(self._admitted[workload.info.uid])
        self._stopping[workload.info.uid] = workload

    def release(self, workload: SimulatedWorkload) -> None:
        self.remove(workload)
        self.kueue.release(workload)
        self._evictions[workload.info.uid] += 1
        if self._evictions[workload.info.uid] > _MAX_EVICTIONS:
            self.has_preemption_loop, self.snapshot.max_effort = True, 0
        self.enqueue(workload)

    def status_changed(self, cluster_queue: str) -> None:
        """Note a change in a queue's status. Each cohort above it but the root then requeues."""
        self.must_requeue |= len(self.snapshot.cluster_queues[cluster_queue].path) > 2

    def schedule(self) -> None:
        """Reset what is counted for one moment, and run scheduling cycles until nothing changes."""
        self.snapshot.effort, self.snapshot.max_effort = 0, self.kueue.max_effort
        self.has_preemption_loop = False
        self._evictions.clear()
        if self.snapshot.topologies:  # Another tree may have freed nodes since the last failures.
            self.snapshot.next_generation()
        self.cycles.lost_ties.clear()
        self.run_until_idle()
        for workload in self._new_or_edited:
            workload.is_new = workload.is_edited = False
        self._new_or_edited.clear()

    def run_until_idle(self) -> None:
        """Alternate cycles with requeues and releases.

        Kueue requeues a second after the cause, and pods take longer than that to stop."""
        has_requeued = False
        while True:
            self.kueue.clock += _ROUND_SECONDS
            for pending in self.pending.values():
                pending.is_blocked = False
            if not (self._stopping and self.snapshot.is_out_of_effort):
                self.cycles.run()
            # When effort runs low, one requeue after all evictions replaces one after each.
            may_defer = self.snapshot.is_out_of_effort or (has_requeued and self._saves_effort)
            if self.must_requeue and not (may_defer and self._stopping):
                self.must_requeue = self.may_have_missed = False
                has_requeued = True
                for pending in self.pending.values():
                    pending.requeue_inadmissible()
            elif self._stopping:
                for workload in list(self._stopping.values()):
                    self.release(workload)
            else:
                return

    @property
    def _saves_effort(self) -> bool:
        return self.snapshot.effort > self.kueue.max_effort / 3

    def _dequeue(self, uid: str) -> None:
        pending, queued = self._queued.pop(uid)
        pending.discard(queued)

    def _hold_quota(self, workload: SimulatedWorkload, queue: ClusterQueueSnapshot) -> None:
        """Count a workload's quota. Its domains are already counted, since all trees share them."""
        uid, times = workload.info.uid, (_seconds(workload.info.created_at), workload.reserved_at)
        self._admitted[uid] = AdmittedWorkload(
            uid,
            queue,
            workload.priority,
            *times,
            workload.usage,
            workload.is_evicted,
            workload.domains,
        )
        queue.add_usage(workload.usage)
        self.snapshot.add_candidate(self._admitted[uid])
        workload.is_new = workload.is_edited = False
        if workload.is_evicted and not workload.is_stuck:
            self._stopping[uid] = workload

    def _admit(self, uid: str, queue: ClusterQueueSnapshot, assignment: Assignment) -> None:
        workload = self.kueue.workloads[uid]
        self._dequeue(uid)
        workload.usage, workload.is_partial = assignment.usage, assignment.is_partial
        workload.assignment, workload.reserved_at = assignment, self.kueue.clock
        workload.domains = assignment.domains
        self.snapshot.add_to_domains(workload.domains)
        self._hold_quota(workload, queue)
        checks = queue.admission.checks_on(flavor for flavor, _ in assignment.usage)
        self.kueue.set_state(workload, RESERVED if checks else ADMITTED)
        if not self._saves_effort:
            self.status_changed(queue.record.name)

    def _preempt(self, target: AdmittedWorkload, preemptor: str) -> None:
        workload = self.kueue.workloads[target.uid]
        workload.eviction = "Preempted", preemptor
        self.evict(workload)


def _as_pending(group: WorkloadGroup, cluster_state: ClusterState) -> WorkloadGroup:
    """Drop what a workload held. If its placement is not stored, it tolerates its last flavors."""
    flavors = (cluster_state.flavors.get(held.flavor or "") for held in group.resources.held)
    taints = dict.fromkeys(taint for flavor in flavors if flavor for taint in flavor.taints)
    guess = Placement(tolerations=tuple(Toleration(taint.key, "Exists") for taint in taints))
    pod_sets = tuple(
        structs.replace(pod_set, placement=guess) if pod_set.placement == Placement() else pod_set
        for pod_set in group.resources.pod_sets
    )
    return structs.replace(group, state=PENDING, resources=WorkloadResources(pod_sets))


def _is_edited(before: QueueRecord, after: QueueRecord) -> bool:
    """Tell whether the spec has changed in a way that the scheduler notices."""
    fields = "stop_policy", "quotas", "parent", "policies", "admission"
    return any(getattr(before, name) != getattr(after, name) for name in fields)


def local_queue_key(group: WorkloadGroup) -> QueueKey:
    return QueueKey(Level.LOCAL_QUEUE, group.local_queue, group.namespace)


def _cluster_key(name: str) -> QueueKey:
    return QueueKey(Level.CLUSTER_QUEUE, name)


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
