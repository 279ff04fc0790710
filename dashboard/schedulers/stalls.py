"""Holds what both schedulers share in finding a stall, and in telling what waits for one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

import msgspec

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.forecasts import Forecast
from dashboard.domain.pending_queues import NOT_RETRIED, UNKNOWN
from dashboard.domain.quantity import format_time, join_all, pluralize
from dashboard.domain.records import DeploymentStatus
from dashboard.domain.stalls import Stall, StallingWorkload, StallReason, lasting
from dashboard.domain.workloads import (
    QUEUED_STATES,
    GroupMember,
    WorkloadGroup,
    WorkloadProgress,
    WorkloadState,
)
from dashboard.kube.kinds import DEPLOYMENT
from dashboard.schedulers.cluster_state import ClusterState

MAX_NAMED = 5
STALLED = Cause("scheduler-stalled", "{text}", admin="{fix}")
# Kueue waits for each job's pods in turn, which is normal for a short while.
AWAITS_READY_PODS = Cause("waiting-for-pods-ready", "{text}")
TITLES = {
    STALLED.label: "All scheduling has stopped",
    AWAITS_READY_PODS.label: "Waiting for other jobs' pods",
}
_Visibility = Callable[[str], bool]  # It tells whether the reader may see a namespace.


class QuotaHolder(NamedTuple):
    """Describes a workload that holds quota."""

    uid: str
    namespace: str
    name: str
    job_name: str
    cluster_queue: str
    reserved_at: datetime | None
    admitted_at: datetime | None
    progress: WorkloadProgress


class StallContext(Protocol):
    """Gives what a search for stalls can look at. Each method reads the whole cluster."""

    # This has the queues that the poll assesses, which include the witnesses of earlier stalls.
    cluster_state: ClusterState
    now: datetime
    is_dump: bool
    is_dated: bool  # If False, `now` is only when a dump was loaded, and it may be much older.

    def quota_holders(self) -> Sequence[QuotaHolder]:
        """Return the workloads that hold quota, in every queue."""

    def members_of(self, groups: Sequence[WorkloadGroup]) -> Sequence[GroupMember]:
        """Name the workloads of these groups of `cluster_state`."""

    def last_sign_of_life(self) -> datetime | None:
        """Return when a workload last got quota, or a queue that has a status was last created."""


def counts_from(since: datetime, grace: timedelta, now: datetime) -> datetime | None:
    """Return when a stall that began at `since` will count, or None if it does already."""
    return since + grace if since + grace > now else None


def current_deployment(cluster_state: ClusterState) -> DeploymentStatus | None:
    """Return the state of the scheduler's Deployment, unless the last poll could not read it."""
    return None if DEPLOYMENT in cluster_state.outdated else cluster_state.setup.deployment


def controller_down(title: str, deployment: DeploymentStatus | None, effect: str) -> Stall | None:
    """Return the stall of a scheduler whose Deployment has no available replica."""
    if deployment is None or deployment.is_available:
        return None
    if deployment.is_scaled_to_zero:
        why, fix = "is scaled to zero", f"Scale the Deployment {deployment.name} up."
    else:
        why = "has no available replica"
        fix = f"Look at the pods and the events of the Deployment {deployment.name}."
    return Stall(
        StallReason.CONTROLLER_DOWN,
        f"{title} is down",
        f"{title} starts nothing in any queue, because its Deployment {why}. {effect}",
        fix,
        since=deployment.unavailable_since,
        blocks=deployment.is_scaled_to_zero,
    )


class VisibleWorkloads(NamedTuple):
    """Describes the workloads behind a stall, as far as one reader may know them."""

    named: Sequence[StallingWorkload]
    others: int  # Those of other teams, and those that are too many to name.
    first_eviction: datetime | None  # When the scheduler's timeout evicts the first named one.


def visible_workloads(stall: Stall, sees: _Visibility) -> VisibleWorkloads:
    named = [workload for workload in stall.workloads if sees(workload.namespace)][:MAX_NAMED]
    evictions = [workload.evicts_at for workload in named if workload.evicts_at]
    return VisibleWorkloads(named, stall.workload_count - len(named), min(evictions, default=None))


def describe(stall: Stall, sees: _Visibility) -> str:
    """Return the stall's text, followed by the workloads behind it."""
    named, others, first_eviction = visible_workloads(stall, sees)
    names = [f"{workload.namespace}/{workload.job_name}" for workload in named]
    if others and named:
        names.append(pluralize(others, "other job"))
    elif others:
        names.append(f"{pluralize(others, 'job')} of other teams")
    sentences = [stall.text]
    if names:
        sentences.append(f"{stall.workloads_heading}: {join_all(names)}.")
    if first_eviction:
        sentences.append(f"An eviction by timeout is due at {format_time(first_eviction)}.")
    return " ".join(sentences)


def _stall_obstacles(stalls: Sequence[Stall], sees: _Visibility) -> Iterator[Obstacle]:
    """Yield an obstacle for each stall that the scheduler's own model knows nothing of."""
    for stall in stalls:
        if stall.is_modelled or (stall.is_brief and not stall.is_certain):
            continue
        cause = AWAITS_READY_PODS if stall.is_brief else replace(STALLED, blocks=stall.blocks)
        yield cause(text=describe(stall, sees), fix=stall.fix)


def with_stalls(
    obstacles: Sequence[Obstacle],
    group: WorkloadGroup,
    stalls: Sequence[Stall],
    sees: _Visibility = lambda namespace: False,
) -> list[Obstacle]:
    """Add the stalls that a workload waits for to its own obstacles.

    A stall follows what is known to stop the workload anyway, such as a lack of quota, and takes
    the place of a guess at why it waits although it fits."""
    if group.state != WorkloadState.PENDING:  # Unready pods hold up only new reservations.
        stalls = [stall for stall in stalls if stall.reason != StallReason.UNREADY_WORKLOADS]
    added = list(_stall_obstacles(stalls, sees))
    if not (added and obstacles and group.state in QUEUED_STATES):
        return list(obstacles)
    known, unknown = [], []
    for obstacle in obstacles:
        cause = obstacle.cause
        if cause.label not in (UNKNOWN, NOT_RETRIED) or cause.blocks or cause.has_no_position:
            known.append(obstacle)
        elif cause.label == UNKNOWN and obstacle.is_sure:
            unknown.append(obstacle)
    if known:  # A brief wait would only come and go beside the real cause.
        added = [obstacle for obstacle in added if obstacle.cause != AWAITS_READY_PODS]
    return [*known, *added, *unknown]


def obstacles_to_new_job(
    obstacles: Sequence[Obstacle],
    group: WorkloadGroup,
    stalls: Sequence[Stall],
    sees: _Visibility,
) -> list[Obstacle]:
    """Add the stalls to the obstacles of an unsubmitted job, which has none if there is room.

    No stall means that the job can never start, and a suspicion only casts doubt on a start."""
    passing = [msgspec.structs.replace(stall, blocks=False) for stall in stalls]
    certain = [stall for stall in passing if stall.is_certain]
    if obstacles:
        return with_stalls(obstacles, group, certain, sees)
    return list(_stall_obstacles(certain, sees)) or [
        obstacle._replace(cause=replace(obstacle.cause, label=UNKNOWN))
        for obstacle in _stall_obstacles(passing, sees)
    ]


def forecast_during(stalls: Sequence[Stall], forecast: Forecast) -> Forecast:
    """Take the starts out of a forecast while a stall lasts, unless the change ends the stall."""
    lose_quota = {*forecast.evicts, *forecast.releases}
    caveats, starts, unplaced = [], forecast.starts, forecast.unplaced
    for stall in lasting(stalls):
        stopped = [workload for workload in stall.workloads if workload.uid in lose_quota]
        if stall.is_modelled or (stopped and len(stopped) == stall.workload_count):
            continue
        caveats.append(stall.text)
        if stall.is_certain:
            starts = unplaced = ()
    if len(starts) < len(forecast.starts):
        later = pluralize(len(forecast.starts), "workload")
        caveats.append(f"After that, {later} would start. The figures here are for then.")
    caveats += forecast.caveats
    return replace(forecast, starts=starts, unplaced=unplaced, caveats=caveats)
