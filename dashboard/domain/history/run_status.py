"""Tells from a workload's status how much a run holds and runs, where its pods are unknown."""

from decimal import Decimal

from dashboard.domain.history.run_sizes import RunSizes, Shares, WorkloadStatus, on_no_flavor
from dashboard.domain.history.runs import UNKNOWN_SHARE, RunFlag, held_shares, rounded_share
from dashboard.domain.history.series import to_epoch
from dashboard.domain.nodes import PODS
from dashboard.domain.workloads import STOPPING, WAITING_FOR_PODS, Gang


def follow_status(run: RunSizes, status: WorkloadStatus) -> None:
    """Add to an open run what Kueue's PodsReady, or the counts of a PodGroup, say of its pods."""
    if run.times.admitted_at is None or run.times.ended_at is not None:
        return
    if not run.spec.holds_from_admission:
        _follow_readiness(run, status)
        run.follow_reclaimed_quota(status)
    elif status.progress.gang and status.is_new:
        _follow_gang(run, status, status.progress.gang)
    elif run.follows_pods:
        run.add(run.last_observed, run.last.held, UNKNOWN_SHARE)


def _follow_readiness(run: RunSizes, status: WorkloadStatus) -> None:
    """Count a run as running while its scheduler says that all its pods are ready."""
    progress, at, last = status.progress, run.last_observed, run.last
    if progress.detail == STOPPING:
        return
    changed_at = status.readiness_changed_at
    if changed_at is not None and not (run.changes and changed_at <= run.last_changed):
        at = min(max(at if run.follows_pods else run.admitted, changed_at), run.poll.now)
    if progress.recovering_since and run.times.ready_at is None and not run.changes:
        run.mark_unknown_so_far()  # Its pods were ready once, but no poll saw since when.
    if progress.detail == WAITING_FOR_PODS or status.has_no_nodes:
        run.add(at, last.held, 0)
    elif progress.has_ready_pods:
        run.add(at, last.held, 1)
    elif run.follows_pods or last.running is not None:
        run.add(at, last.held, UNKNOWN_SHARE)


def _follow_gang(run: RunSizes, status: WorkloadStatus, gang: Gang) -> None:
    """Take a run's size and running share from the number of its pods."""
    progress, times, at = status.progress, run.times, run.last_observed
    was_counted = bool(times.flags & RunFlag.KNOWS_PODS.value)
    if not gang.started and not (was_counted and times.ready_at):
        if progress.counted_at and times.ready_at is None:  # Its pods are yet to start.
            times.flags |= RunFlag.KNOWS_PODS.value
        if status.resources.covers_later_pods and not run.changes:
            run.add(at, (0,), 0)
        return
    if progress.counted_at:
        at = max(at, min(to_epoch(progress.counted_at), run.poll.now))
    if not (was_counted or run.changes) and at > run.admitted:
        # The pods that have succeeded are taken to have run until the counts last changed.
        run.add(run.admitted, _held_by(gang.started, run, status), run.running_share)
        if times.ready_at is None and run.poll.follows_gap:
            run.mark_unknown_so_far()
    times.flags |= RunFlag.KNOWS_PODS.value
    running = gang.started - progress.succeeded_pods
    # A PodGroup counts no pod that is starting. Its phase proves that only a whole gang is placed.
    placed = running if times.ready_at and gang.started else max(running, status.placed)
    held = _held_by(placed, run, status)
    may_have_changed_earlier = at > run.admitted or progress.succeeded_pods
    if run.poll.follows_gap and held != run.last.held and may_have_changed_earlier:
        times.flags |= RunFlag.ESTIMATED.value
    if times.ready_at is None and gang.started >= gang.needed:
        run.set_ready(at, is_exact=False)
    run.add(at, held, rounded_share(running / placed) if placed else 0)


def _held_by(pods: int, run: RunSizes, status: WorkloadStatus) -> Shares:
    """Return what so many of a gang's pods hold, if each is of their mean size."""
    resources = status.resources
    if not pods:
        return (0,)
    if not (resources.pods and run.spec.holds):
        return run.last.held
    if run.follows_pods and (resources.is_minimum or not resources.knows_requests):
        run.times.flags |= RunFlag.ESTIMATED.value  # Only its pods told its size.
        return run.last.held
    if resources.covers_later_pods:
        if pods == 1:  # A driver's size is unknown, so reports take it from what its queue has.
            return (0,)
        run.times.flags |= RunFlag.ESTIMATED.value  # It may not have all its executors.
    share = Decimal(pods) / resources.pods
    if resources.is_minimum:  # It may be the minimum for more pods than the gang has.
        share = min(share, Decimal(1))
    sizes = [pod_set.per_pod_requests for pod_set in resources.pod_sets if pod_set.count]
    if share != 1 and (resources.is_minimum or any(size != sizes[0] for size in sizes)):
        run.times.flags |= RunFlag.ESTIMATED.value
    requests = resources.requests | {PODS: Decimal(resources.pods)}
    amounts = {name: amount * share for name, amount in requests.items()}
    return held_shares(run.spec.holds, on_no_flavor(amounts))
