"""Finds the quota that waiting does not free, and the jobs that wait behind it.

An Inqueue PodGroup reserves its `minResources` until it starts or is deleted, and no priority
displaces it. So one that can never start holds them for ever, as do the jobs of a deadlock."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from dashboard.domain.explanations import Cause, HoldingJobs, Obstacle
from dashboard.domain.quantity import format_number
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes
from dashboard.schedulers.volcano.admission import ResourceCheck, enqueue_checks
from dashboard.schedulers.volcano.deadlocks import Deadlock, find_deadlocks
from dashboard.schedulers.volcano.leftovers import LEFTOVER_CAUSES, Leftovers
from dashboard.schedulers.volcano.limits import JobLimits, facts_of
from dashboard.schedulers.volcano.model import Resources, from_volcano_units
from dashboard.schedulers.volcano.namespace_quotas import quota_obstacle
from dashboard.schedulers.volcano.parsing.messages import NO_NODE_HINTS, MessageHint
from dashboard.schedulers.volcano.snapshot import Snapshot

_DEADLOCKED = "they run, but their first pods leave no room for their others"
_Limit = tuple[QueueKey | None, str]  # A queue, or None for the cluster, and a resource.


def missing_class_obstacle(cluster_state: ClusterState, group: WorkloadGroup) -> Obstacle | None:
    status, priorities = group.scheduling_status, cluster_state.setup.priorities
    lacks_pods = status.message_hint in ("", MessageHint.FEW_PODS)
    if lacks_pods and priorities and status.subject not in ("", *priorities.by_class):
        return causes.NO_CLASS(name=status.subject, is_sure=False)
    return None


class StuckHolder(NamedTuple):
    group: WorkloadGroup
    obstacle: Obstacle | None  # Why it can never start. It is None for a job in a deadlock.

    @property
    def is_leftover(self) -> bool:
        return bool(self.obstacle and self.obstacle.cause in LEFTOVER_CAUSES.values())

    @property
    def is_over_namespace_quota(self) -> bool:
        return bool(self.obstacle and "excess" in self.obstacle.facts)


class _HeldQuota(NamedTuple):
    """Describes how much of one limit is held for ever, and by whom."""

    amount: float
    holders: Sequence[StuckHolder]
    jobs: HoldingJobs
    why: str


class StuckQuota:
    """Tells whether a failed check would still fail once every job that can end has ended."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot, limits: JobLimits) -> None:
        self._cluster_state, self._snapshot, self._limits = cluster_state, snapshot, limits
        self.leftovers = Leftovers(cluster_state)
        self._by_limit: dict[_Limit, _HeldQuota] = {}

    @cached_property
    def deadlocks(self) -> list[Deadlock]:
        return find_deadlocks(self._cluster_state, self._snapshot)

    def holders_in_the_way(self) -> list[StuckHolder]:
        """Return the stuck holders that some Pending job can never get past."""
        snapshot, in_the_way = self._snapshot, dict[_Limit, _HeldQuota]()
        if "enqueue" not in snapshot.actions or not self._holders_by_queue:
            return []
        for group in self._cluster_state.workloads:
            if group.state == WorkloadState.PENDING and snapshot.queue_of(group):
                for check in enqueue_checks(snapshot, snapshot.job_like(group)):
                    limit = check.queue, check.resource
                    held = limit not in in_the_way and self._held_against(check)
                    if held and not any(other.blocks for other in self._limits.obstacles(group)):
                        in_the_way[limit] = held
        holders = (holder for held in in_the_way.values() for holder in held.holders)
        return list({id(holder): holder for holder in holders}.values())

    def _held_against(self, check: ResourceCheck) -> _HeldQuota | None:
        """Return the held quota, if it keeps a check of the enqueue action from ever passing."""
        if check.queue is None and "overcommit" not in self._cluster_state.setup.tuning:
            return None  # The plugin may be off, or have a larger factor.
        held = self._held(check)
        return held if check.needed <= check.maximum < check.needed + held.amount else None

    def at_enqueue(self, check: ResourceCheck) -> Obstacle | None:
        """Return the obstacle of a Pending job that waits for quota which is never freed."""
        if not (held := self._held_against(check)):
            return None
        if not check.needed:
            cause = causes.STUCK_ELSEWHERE if check.queue else causes.OVERUSED_BY_STUCK_ELSEWHERE
        elif _DEADLOCKED in held.why:
            cause = causes.BEHIND_DEADLOCK if check.queue else causes.CLUSTER_DEADLOCKED
        else:
            cause = causes.BEHIND_STUCK if check.queue else causes.OVERUSED_BY_STUCK
        return _behind(cause, check, held.amount, held.jobs, held.why)

    def at_allocate(self, check: ResourceCheck) -> Obstacle | None:
        """Return the obstacle of an Inqueue job whose pods find no room beside a deadlock."""
        deadlock = self._certain_deadlocks.get((check.queue, check.resource))
        if not deadlock or self._snapshot.evicting_actions:
            return None
        cause = causes.BEHIND_DEADLOCK if check.queue else causes.NODES_DEADLOCKED
        return _behind(cause, check, deadlock.allocated, HoldingJobs(deadlock.groups), _DEADLOCKED)

    def _held(self, check: ResourceCheck) -> _HeldQuota:
        if (key := (check.queue, check.resource)) not in self._by_limit:
            total, holders = 0.0, []
            for holder in self._holders_by_queue.get(check.queue, ()):
                reserved = Resources(self._snapshot.gang_of(holder.group).min_resources or ())
                if amount := reserved[check.resource]:
                    total += amount * holder.group.size
                    holders.append(holder)
            jobs = HoldingJobs([holder.group for holder in holders])
            why = "; ".join(sorted(set(map(_why_stuck, holders))))
            self._by_limit[key] = _HeldQuota(total, holders, jobs, why)
        return self._by_limit[key]

    @cached_property
    def _certain_deadlocks(self) -> dict[_Limit, Deadlock]:
        return {(lock.queue, lock.resource): lock for lock in self.deadlocks if lock.is_certain}

    @cached_property
    def _holders_by_queue(self) -> dict[QueueKey | None, list[StuckHolder]]:
        """List the holders under each queue that counts them, and all of them under None."""
        deadlocks = self._certain_deadlocks.values()
        holders = [StuckHolder(group, None) for lock in deadlocks for group in lock.groups]
        for group in self._cluster_state.workloads:
            if self._snapshot.reserves_quota(group) and (obstacle := self._never_starts(group)):
                holders.append(StuckHolder(group, obstacle))
        by_queue: defaultdict[QueueKey | None, list[StuckHolder]] = defaultdict(list)
        for holder in holders:
            path = self._snapshot.queues[holder.group.cluster_queue].path
            for key in (None, *(queue.key for queue in path)):
                by_queue[key].append(holder)
        return by_queue

    def _never_starts(self, group: WorkloadGroup) -> Obstacle | None:
        if leftover := self.leftovers.obstacle(group):
            return leftover
        if group.state != WorkloadState.RESERVED:
            return None
        state, refusal = self._cluster_state, None
        if (hint := group.scheduling_status.message_hint) in NO_NODE_HINTS:
            by_message = causes.NODE_REFUSALS[hint](name=group.cluster_queue)
            refusal = self._limits.with_autoscaler(by_message, group)
        obstacles = refusal, missing_class_obstacle(state, group), quota_obstacle(state, group)
        candidates = (*obstacles, *self._limits.obstacles(group))
        return next((obstacle for obstacle in candidates if obstacle and obstacle.blocks), None)


def _behind(
    cause: Cause, check: ResourceCheck, amount: float, holders: HoldingJobs, why: str
) -> Obstacle:
    stuck = format_number(check.resource, from_volcano_units(check.resource, amount))
    return cause(**facts_of(check), stuck=stuck, holders=holders, why=why, is_sure=False)


def _why_stuck(holder: StuckHolder) -> str:
    """Word the reason so that it tells nothing of another team's job but its kind."""
    if holder.obstacle is None:
        return _DEADLOCKED
    if holder.is_leftover:
        return "left over from a job that seems to have ended or to be suspended"
    if holder.is_over_namespace_quota:
        return "a ResourceQuota refuses the pods"
    return causes.TITLES[holder.obstacle.cause.label].lower()
