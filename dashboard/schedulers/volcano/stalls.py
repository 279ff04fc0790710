"""Finds what stalls Volcano: its scheduler, a broken tree, or quota that is held for ever."""

import dataclasses
from collections.abc import Iterator, Sequence
from datetime import timedelta

from msgspec.structs import replace

from dashboard.domain.stalls import MAX_STORED_WORKLOADS, Stall, StallingWorkload, StallReason
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.kube.kinds import RESOURCE_QUOTA
from dashboard.schedulers import stalls
from dashboard.schedulers.stalls import StallContext
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.hierarchy_check import certain_stall
from dashboard.schedulers.volcano.holders import StuckQuota
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.leftovers import WITHOUT_PODS, WITHOUT_PODS_AFTER
from dashboard.schedulers.volcano.limits import JobLimits
from dashboard.schedulers.volcano.quota import hierarchy_of
from dashboard.schedulers.volcano.snapshot import Snapshot

_NEXT_POLL = timedelta(microseconds=1)
_EFFECT = "New jobs are accepted, and wait."
_CANNOT_START = "Jobs behind it cannot start, even once every running job has ended."
# Each has a title, a text, a fix, and the heading of the jobs that hold the quota.
_HELD_QUOTA_TEXTS = {
    StallReason.LEFTOVER_POD_GROUP: (
        "A leftover PodGroup stalls a queue",
        "A PodGroup reserves quota for a job that seems to have ended or to be suspended. "
        f"{_CANNOT_START}",
        "Check that its job has ended or is suspended, and delete the PodGroup.",
        "Left over",
    ),
    StallReason.NAMESPACE_QUOTA: (
        "A ResourceQuota stalls a queue",
        "An Inqueue job reserves quota, but its namespace's ResourceQuota will never allow its "
        f"pods. {_CANNOT_START}",
        "Raise that ResourceQuota, or delete the job.",
        "Stopped by a ResourceQuota",
    ),
    StallReason.DEADLOCK: (
        "Running jobs block each other",
        "Their first pods, such as Spark's drivers, leave no room for their other pods. So none "
        "of them is likely to end, and to free quota for the jobs behind them.",
        "Delete some of those jobs, or give their queue more room.",
        "Waiting for their other pods",
    ),
}


def find_stalls(context: StallContext) -> list[Stall]:
    """Return Volcano's stalls. The context has every queue and workload."""
    deployment = stalls.current_deployment(context.cluster_state)
    found = stalls.controller_down("Volcano", deployment, _EFFECT), _broken_hierarchy(context)
    return [*filter(None, found), *_held_quota(context)]


def _held_quota(context: StallContext) -> Iterator[Stall]:
    """Yield a stall for each deadlock, and for each kind of Inqueue job that blocks another."""
    cluster_state = context.cluster_state
    if not any(
        group.scheduling_status.pods_state
        or (
            group.state == WorkloadState.RESERVED
            and cluster_state.in_namespace(RESOURCE_QUOTA, group.namespace)
        )
        for group in cluster_state.workloads
    ):
        return  # This spares most polls a second snapshot.
    recent = tuple(_recently_without_pods(context))
    yield from recent
    setup = replace(cluster_state.setup, stalls=recent)
    cluster_state = dataclasses.replace(cluster_state, setup=setup)
    snapshot = Snapshot(cluster_state)
    stuck = StuckQuota(cluster_state, snapshot, JobLimits(cluster_state, snapshot))
    holders = stuck.holders_in_the_way()
    deadlocks = (deadlock for deadlock in stuck.deadlocks if deadlock.is_certain)
    groups_by_reason = {
        StallReason.LEFTOVER_POD_GROUP: [holder.group for holder in holders if holder.is_leftover],
        StallReason.NAMESPACE_QUOTA: [
            holder.group for holder in holders if holder.is_over_namespace_quota
        ],
        StallReason.DEADLOCK: [group for deadlock in deadlocks for group in deadlock.groups],
    }
    for reason, groups in groups_by_reason.items():
        if groups:
            yield _stall_of(context, reason, groups)


def _recently_without_pods(context: StallContext) -> Iterator[Stall]:
    """Yield a brief stall with the Inqueue PodGroups whose pods may be about to be created."""
    workloads, reason = context.cluster_state.workloads, StallReason.LEFTOVER_POD_GROUP
    groups = [group for group in workloads if group.scheduling_status.pods_state in WITHOUT_PODS]
    recent, times = {}, []
    for member in context.members_of(groups):
        since = member.last_event_at
        if since and (time := stalls.counts_from(since, WITHOUT_PODS_AFTER, context.now)):
            recent[member.group.scheduling_hash] = member.group
            times.append(time)
    if recent:
        title, text, fix, _ = _HELD_QUOTA_TEXTS[reason]
        stall = Stall(reason, title, text, fix, is_modelled=True, witnesses=(ROOT,))
        yield replace(stall, counts_from=min(times), holders=tuple(recent.values()))


def _stall_of(context: StallContext, reason: StallReason, groups: Sequence[WorkloadGroup]) -> Stall:
    title, text, fix, heading = _HELD_QUOTA_TEXTS[reason]
    members = context.members_of(groups)
    return Stall(
        reason,
        title,
        text,
        fix,
        blocks=True,
        is_modelled=True,
        counts_from=None if _is_seen_again(context, reason) else context.now + _NEXT_POLL,
        workloads=tuple(
            StallingWorkload(member.uid, member.group.namespace, member.name, member.job_name)
            for member in members[:MAX_STORED_WORKLOADS]
        ),
        workload_count=len(members),
        workloads_heading=heading,
        witnesses=(ROOT,),
    )


def _is_seen_again(context: StallContext, reason: StallReason) -> bool:
    """Tell whether the last poll saw it too. Kinds are read moments apart, except in a dump."""
    return context.is_dump or any(
        stall.reason == reason for stall in context.cluster_state.setup.stalls
    )


def _broken_hierarchy(context: StallContext) -> Stall | None:
    cluster_state, setup = context.cluster_state, context.cluster_state.setup
    if setup.policy not in (Policy.CAPACITY_TREE, None):
        return None
    if not (obstacle := certain_stall(cluster_state, hierarchy_of(cluster_state.queues))):
        return None
    # Queues are read one change at a time, so a missing parent must be seen by a second poll.
    is_confirmed = obstacle.is_sure or _is_seen_again(context, StallReason.BROKEN_HIERARCHY)
    title, text = "Volcano has stopped scheduling", obstacle.text
    if setup.policy is None:
        title = "Volcano may have stopped scheduling"
        text = f"If it runs the capacity plugin with hierarchy, {text}"
    return Stall(
        StallReason.BROKEN_HIERARCHY,
        title,
        text,
        " ".join(remedy.text for remedy in obstacle.remedies),
        is_certain=setup.policy is not None,
        is_modelled=True,
        counts_from=None if is_confirmed else context.now + _NEXT_POLL,
        witnesses=(ROOT,),
    )
