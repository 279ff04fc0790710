"""What Kueue would do after a change: its admission, played out on the stored state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.quota.figures import assess
from dashboard.schedulers.kueue.quota.states import DRAIN
from dashboard.schedulers.kueue.simulation import doubts
from dashboard.schedulers.kueue.simulation.outcome import Census, stranded
from dashboard.schedulers.kueue.simulation.stop_policies import Routes
from dashboard.schedulers.kueue.simulation.tree_run import TreeRun, is_edited


def simulate(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Forecast:
    after = replace(cluster_state, queues={**cluster_state.queues, **proposed_change.queues})
    hierarchy = Hierarchy.of({key: each for key, each in after.queues.items() if not key.namespace})
    roots = {
        key.name: hierarchy.path(key)[-1]
        for key in hierarchy.top_down
        if key.level == Level.CLUSTER_QUEUE
    }
    by_root: defaultdict[QueueKey | None, list[WorkloadInfo]] = defaultdict(list)
    for each in work:
        by_root[roots.get(each.group.cluster_queue)].append(each)
    touched = {
        hierarchy.path(key)[-1]
        for key in _touched(cluster_state, work, proposed_change)
        if key in hierarchy
    }
    census = Census(proposed_change)
    starts: list[str] = []
    stopped: list[WorkloadInfo] = []
    too_big: list[str] = []
    unwoken: list[str] = []
    unsure = list(doubts.of_cluster_state(cluster_state)) if touched else []
    is_cut_short = False
    for root in sorted(touched):
        run = TreeRun(root, hierarchy, cluster_state, after, by_root.pop(root, []), proposed_change)
        run.settle()
        started = dict(run.cycles.started)
        waiting = census.add(run.work.values(), started, run.requeued)
        starts += started
        stopped += (run.work[uid] for uid in run.stopped)
        too_big += stranded(waiting, run.backlogs, hierarchy, cluster_state)
        unsure += doubts.of_run(run, cluster_state)
        is_cut_short |= run.is_cut_short
        if run.needs_waking:
            run.wake()
            run.settle()
            unwoken += (uid for uid in run.cycles.started if uid not in started)
    for rest in by_root.values():
        census.add(rest, {}, {})
    stopped += _stopped_outside_trees(cluster_state, by_root[None], proposed_change)
    stats = assess(replace(after, workloads=census.groups()))
    return Forecast(
        stats={key: each for key, each in stats.items() if not key.namespace},
        starts=starts,
        evicts=[each.uid for each in stopped if each.group.state == WorkloadState.ADMITTED],
        releases=[each.uid for each in stopped if each.group.state == WorkloadState.RESERVED],
        stranded=too_big,
        unwoken=unwoken,
        caveats=list(dict.fromkeys(unsure)),
        is_cut_short=is_cut_short,
    )


def _stopped_outside_trees(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Iterator[WorkloadInfo]:
    """Their cluster queue has gone, or cannot be read."""
    routes = Routes(cluster_state.queues, proposed_change, {})
    for each in work:
        policy = "" if each.is_stopping else routes.new_stop(each.group)
        is_released = policy and each.group.state == WorkloadState.RESERVED
        if proposed_change.active.get(each.uid) is False or policy == DRAIN or is_released:
            yield each


def _touched(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Iterator[QueueKey]:
    """The cohorts and cluster queues in which the scheduler would notice something."""
    for key, queue in proposed_change.queues.items():
        if is_edited(cluster_state.queues[key], queue):
            yield QueueKey(Level.CLUSTER_QUEUE, queue.parent) if key.namespace else key
    for each in work:
        if each.uid in proposed_change.priorities or each.uid in proposed_change.active:
            yield QueueKey(Level.CLUSTER_QUEUE, each.group.cluster_queue)
