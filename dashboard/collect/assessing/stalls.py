"""Looks for stalls of a whole scheduler during a poll, and keeps them in its `Setup`."""

from collections.abc import Sequence
from datetime import datetime

from django.db.models import Max
from msgspec.structs import replace

from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stalls import Stall, lasting
from dashboard.domain.workloads import HOLDING_STATES, GroupMember, WorkloadGroup
from dashboard.models import Queue, Workload
from dashboard.models.cluster_state import read_members
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.stalls import QuotaHolder, StallContext


class _PollStallContext(StallContext):
    def __init__(self, scope: PollScope, cluster_state: ClusterState) -> None:
        self._scope, self.cluster_state = scope, cluster_state
        self.now, self.is_dump = _time_of_data(scope), scope.cluster.is_dump
        self.is_dated = scope.is_dated

    def quota_holders(self) -> list[QuotaHolder]:
        rows = self._scope.rows(Workload).filter(deleted_at=None, state__in=HOLDING_STATES)
        return [QuotaHolder(*row) for row in rows.values_list(*QuotaHolder._fields)]

    def members_of(self, groups: Sequence[WorkloadGroup]) -> list[GroupMember]:
        return read_members(self._scope, groups)

    def last_sign_of_life(self) -> datetime | None:
        queues = self._scope.rows(Queue).filter(deleted_at=None).values_list("record", flat=True)
        times = [queue.created_at for queue in queues if queue.reported.active is not None]
        existing = self._scope.rows(Workload).filter(deleted_at=None)
        times += existing.aggregate(Max("reserved_at"), Max("finished_at")).values()
        return max(filter(None, times), default=None)


def _time_of_data(scope: PollScope) -> datetime:
    """Return when the workloads were current. A stall cannot be seen to last while they are old."""
    required = (source.kind for source in scope.adapter.sources if source.required)
    if all(scope.state_of(kind).is_current for kind in required):
        return scope.at
    return scope.cluster.polled_at or scope.at


def queues_to_read_again(scope: PollScope, has_changes: bool) -> set[QueueKey]:
    """Return the queues that show a stall, if it may have ended or come to count."""
    now = _time_of_data(scope)
    return {
        QueueKey(Level.CLUSTER_QUEUE, name)
        for stall in scope.setup.stalls
        if has_changes or (stall.counts_from and stall.counts_from <= now)
        for name in stall.witnesses
    }


def update(scope: PollScope, cluster_state: ClusterState) -> ChangeSet:
    """Store the scheduler's stalls, given the queues that the poll assesses."""
    earlier = scope.setup.stalls
    current = tuple(scope.adapter.find_stalls(_PollStallContext(scope, cluster_state)))
    if current == earlier:
        return ChangeSet()
    scope.cluster.setups[scope.adapter.name] = replace(scope.setup, stalls=current)
    before, after = lasting(earlier), lasting(current)
    changed = (stall for stall in before + after if (stall in before) != (stall in after))
    return ChangeSet(stalls={stall.reason for stall in changed})


def stuck_holders(stalls: Sequence[Stall]) -> list[WorkloadGroup]:
    """Return the workloads whose quota the scheduler's model takes as never freed."""
    return [group for stall in stalls for group in stall.holders]


def effect_on_causes(stalls: Sequence[Stall]) -> set[tuple[str, bool, bool]]:
    """Return all of the stalls that pending causes depend on, in whichever queue."""
    return {
        (stall.reason, stall.is_brief, stall.blocks)
        for stall in stalls
        if not stall.is_modelled and (stall.is_certain or not stall.is_brief)
    }
