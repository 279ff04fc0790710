from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.pending_queues import seconds_in
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.queues import Hierarchy, QueueKey, QueueRecord, held_by_flavor_resource
from dashboard.domain.quota_tree import quota_trees
from dashboard.domain.workloads import (
    HOLDING_STATES,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes
from dashboard.schedulers.kueue.cycles import Backlog, Cycles, Waiter
from dashboard.schedulers.kueue.eligibility import QueueRules
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.parsing.conditions import MessageHint, PendingReason
from dashboard.schedulers.kueue.snapshot import Ledger, Tenant
from dashboard.schedulers.kueue.stats import DRAIN, STOPPED

MOST_EFFORT = 90_000
_MOST_EVICTIONS = 3  # Of one workload. Kueue's preemptions can go round without end.


class Routes:
    """Queues go by namespace and name here; a cluster queue has no namespace."""

    def __init__(
        self,
        before: Mapping[QueueKey, QueueRecord],
        proposed_change: ProposedChange,
        backlogs: Mapping[str, Backlog],
    ) -> None:
        self._backlogs = backlogs
        self._local = {
            (key.namespace, key.name): proposed_change.queues.get(key, each)
            for key, each in before.items()
            if key.namespace
        }
        self._were_stopped = {
            (key.namespace, key.name) for key, each in before.items() if each.stop_policy in STOPPED
        }
        self._switched = {
            (key.namespace, key.name)
            for key, each in proposed_change.queues.items()
            if each.stop_policy != before[key].stop_policy
        }

    def backlog(self, group: WorkloadGroup) -> Backlog | None:
        """Kueue forgets a stopped local queue, and with it the way to the cluster queue."""
        local = self._local.get((group.namespace, group.local_queue))
        is_open = local and local.stop_policy not in STOPPED
        return self._backlogs.get(local.parent) if local and is_open else None

    def new_stop(self, group: WorkloadGroup) -> str:
        """So the drain of a cluster queue misses the work of a held or deleted local queue."""
        local = group.namespace, group.local_queue
        if local not in self._switched and ("", group.cluster_queue) not in self._switched:
            return ""
        if backlog := self.backlog(group):
            policy = backlog.member.queue.stop_policy
        else:
            policy = self._local[local].stop_policy if local in self._switched else ""
        return policy if policy in STOPPED else ""

    def local_was_stopped(self, group: WorkloadGroup) -> bool:
        return (group.namespace, group.local_queue) in self._were_stopped

    def cluster_was_stopped(self, group: WorkloadGroup) -> bool:
        return ("", group.cluster_queue) in self._were_stopped


class TreeRun:
    """`cluster_state` has the queues as they would be, and `before` as they are."""

    def __init__(
        self,
        root: QueueKey,
        hierarchy: Hierarchy,
        before: ClusterState,
        cluster_state: ClusterState,
        work: Sequence[WorkloadInfo],
        proposed_change: ProposedChange,
    ) -> None:
        self._cluster_state, self._proposed_change = cluster_state, proposed_change
        keys = hierarchy.below([root])
        quotas = ((key, each) for key in keys for each in cluster_state.queues[key].quotas)
        self.ledger = Ledger(
            root, hierarchy, quota_trees(hierarchy, quotas), cluster_state, MOST_EFFORT
        )
        groups: defaultdict[str, dict[int, WorkloadGroup]] = defaultdict(dict)
        for each in work:
            groups[each.group.cluster_queue][id(each.group)] = each.group
        self.backlogs = {
            name: Backlog(
                member, QueueRules(member.queue, list(groups[name].values()), cluster_state)
            )
            for name, member in self.ledger.queues.items()
        }
        self.cycles = Cycles(self.ledger, self.backlogs)
        self.work = {each.uid: each for each in work}
        self.stopped: dict[str, None] = {}  # Those that held quota, and lose it by the change.
        self.requeued: dict[str, WorkloadGroup] = {}  # All that held quota, as they then wait.
        self.goes_round = False
        self.guesses_flavors = False  # For one that was evicted, and has a choice of them.
        self.may_drain_late = False
        self.returning: list[str] = []  # Those that come back one by one, in no set order.
        self.needs_waking = False  # The change may have left work beside quota that it could use.
        self._as_waiting: dict[int, WorkloadGroup] = {}
        self._evictions: Counter[str] = Counter()
        self._routes = Routes(before.queues, proposed_change, self.backlogs)
        self._waking_is_due = any(
            is_edited(before.queues[k], cluster_state.queues[k]) for k in keys
        )
        self._lay_out(work)

    def settle(self) -> None:
        """Kueue wakes a tree a second after the cause, and pods take longer than that to stop."""
        has_woken = False
        while True:
            for backlog in self.backlogs.values():
                backlog.is_stuck, backlog.may_place = False, bool(self.requeued)
            self.cycles.run()
            is_thrifty = self.ledger.effort > MOST_EFFORT // 3
            self._waking_is_due |= self.cycles.has_stirred and not is_thrifty
            # Waking between every two preemptions is the first thing to be saved on.
            can_wait = self.ledger.is_spent or (has_woken and is_thrifty)
            if self._waking_is_due and not (can_wait and self.cycles.stopping):
                self.wake()
                has_woken = True
            elif self.cycles.stopping:
                stopping, self.cycles.stopping = self.cycles.stopping, []
                for tenant in stopping:
                    self._release(tenant)
            else:
                return

    @property
    def is_cut_short(self) -> bool:
        preempts = any(each.preempts for each in self.ledger.queues.values())
        return self.ledger.is_spent and preempts and not self.goes_round

    def wake(self) -> None:
        self._waking_is_due = self.needs_waking = False
        for backlog in self.backlogs.values():
            backlog.wake()

    def _lay_out(self, work: Sequence[WorkloadInfo]) -> None:
        held: dict[int, Amounts] = {}
        tenants, moved = [], []
        for each in work:
            group = each.group
            if group.state in HOLDING_STATES:
                if (amounts := held.get(id(group))) is None:
                    amounts = held[id(group)] = held_by_flavor_resource(group.resources.held)
                tenants.append(self._seat(each, amounts))
            elif waiter := self._in_line(each):
                backlog = self.backlogs[waiter.bid.member.queue.name]
                if group.scheduling_status.hint == MessageHint.PREEMPTING and not backlog.is_strict:
                    backlog.front = each.uid
                if self._was_set_aside(each, backlog):
                    backlog.set_aside(waiter)
                else:
                    moved.append((backlog, waiter))
        for backlog, waiter in moved:
            self._enter(waiter, backlog)
        for tenant in tenants:
            self._apply_to(tenant)

    def _enter(self, waiter: Waiter, backlog: Backlog) -> None:
        uid, group, member = waiter.uid, waiter.group, backlog.member
        is_changed = uid in self._proposed_change.priorities or uid in self._proposed_change.active
        backlog.push(waiter, afresh=not is_changed)
        self.needs_waking |= backlog.would_pass_over(waiter)
        # These two change the count of pending work in the cluster queue's status.
        if self._routes.local_was_stopped(group) or group.state == WorkloadState.INACTIVE:
            self._waking_is_due |= member.stirs_tree
        is_resumed = member.is_active and self._routes.cluster_was_stopped(group)
        if is_resumed and group.scheduling_status.hold == PendingReason.DRAINED:
            self.returning.append(uid)

    def _seat(self, each: WorkloadInfo, held: Amounts) -> Tenant:
        member = self.ledger.queues[each.group.cluster_queue]
        priority = self._proposed_change.priorities.get(each.uid, each.priority)
        times = _seconds(each.created_at), _seconds(each.reserved_at)
        tenant = Tenant(each.uid, member, priority, *times, held, each.is_stopping)
        self.ledger.add(tenant)
        return tenant

    def _in_line(self, each: WorkloadInfo) -> Waiter | None:
        group, active = each.group, self._proposed_change.active.get(each.uid)
        backlog = self._routes.backlog(group)
        if active is False:
            self._waking_is_due |= (
                bool(backlog) and group.scheduling_status.hold != PendingReason.DEACTIVATED
            )
            return None
        if group.state == WorkloadState.INACTIVE:
            takes_turn = bool(active) and group.scheduling_status.hold != PendingReason.NOT_WAITING
        else:
            takes_turn = group.scheduling_status.hold in ("", PendingReason.DRAINED)
        return self._waiter(each, group) if takes_turn else None

    def _waiter(self, each: WorkloadInfo, group: WorkloadGroup) -> Waiter | None:
        if not (backlog := self._routes.backlog(group)):
            return None
        refusal = backlog.intake.of_namespace(group.namespace)
        if refusal and refusal.cause is not causes.UNREAD:
            return None
        priority = self._proposed_change.priorities.get(each.uid, each.priority)
        since = seconds_in(each.sort_key) if each.sort_key else _seconds(each.created_at)
        return backlog.waiter(each.uid, group, priority, since)

    def _was_set_aside(self, each: WorkloadInfo, backlog: Backlog) -> bool:
        """At rest, an open best-effort queue has tried all its work and will not do so again."""
        group = each.group
        return not (
            backlog.is_strict
            or each.uid == backlog.front
            or group.state == WorkloadState.INACTIVE
            or self._proposed_change.priorities.get(each.uid, each.priority) != each.priority
            or self._routes.local_was_stopped(group)
            or self._routes.cluster_was_stopped(group)
        )

    def _apply_to(self, tenant: Tenant) -> None:
        group = self.work[tenant.uid].group
        if self._proposed_change.active.get(tenant.uid) is False:
            self._release(tenant)  # Its quota is free at once, whatever its pods do.
        elif tenant.is_stopping:
            self.cycles.stopping.append(tenant)
        elif policy := self._routes.new_stop(group):
            if group.state == WorkloadState.RESERVED:
                self._release(tenant)
            elif policy == DRAIN:
                self.cycles.evict(tenant)
                # One of Kueue's controllers looks at the workload while another is still putting
                # its resumed local queue back, and the drain reaches it only if that came first.
                was_stopped = self._routes.local_was_stopped(group)
                self.may_drain_late |= was_stopped and self._routes.backlog(group) is not None

    def _release(self, tenant: Tenant) -> None:
        uid, each = tenant.uid, self.work[tenant.uid]
        self.ledger.remove(tenant)
        self.cycles.started.pop(uid, None)
        if each.group.state in HOLDING_STATES and uid not in self.requeued:
            if id(each.group) not in self._as_waiting:
                self._as_waiting[id(each.group)] = _as_waiting(each.group, self._cluster_state)
            self.requeued[uid] = self._as_waiting[id(each.group)]
            if not each.is_stopping:
                self.stopped[uid] = None
        self._evictions[uid] += 1
        if self._evictions[uid] > _MOST_EVICTIONS:
            self.goes_round, self.ledger.most_effort = True, 0
        self.needs_waking = True
        self._waking_is_due |= bool(self._routes.backlog(each.group)) or tenant.member.stirs_tree
        is_active = self._proposed_change.active.get(uid, True)
        if is_active and (waiter := self._waiter(each, self.requeued.get(uid, each.group))):
            backlog = self.backlogs[waiter.bid.member.queue.name]
            backlog.push(waiter)
            if backlog.member.is_active and uid in self.requeued:
                self.guesses_flavors |= any(
                    each[1:] for each in backlog.intake.offer.groups.values()
                )


def _as_waiting(group: WorkloadGroup, cluster_state: ClusterState) -> WorkloadGroup:
    """Where its placement is not stored, it must at least tolerate the flavors that it had."""
    flavors = (cluster_state.flavors.get(each.flavor or "") for each in group.resources.held)
    taints = dict.fromkeys(taint for each in flavors if each for taint in each.taints)
    guess = Placement(tolerations=tuple(Toleration(each.key, "Exists") for each in taints))
    pod_sets = tuple(
        replace(each, placement=guess) if each.placement == Placement() else each
        for each in group.resources.pod_sets
    )
    return replace(group, state=WorkloadState.PENDING, resources=WorkloadResources(pod_sets))


def is_edited(before: QueueRecord, after: QueueRecord) -> bool:
    """In its spec. For a cluster queue or cohort, that wakes the whole tree."""
    return (before.stop_policy, before.quotas) != (after.stop_policy, after.quotas)


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
