"""What Kueue would do after a change: its admission, played out on the stored state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dashboard.domain.forecasts import Alteration, Contender, Forecast
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.kueue.quota.figures import assess
from dashboard.schedulers.kueue.quota.states import DRAIN
from dashboard.schedulers.kueue.simulation import doubts
from dashboard.schedulers.kueue.simulation.outcome import Census, stranded
from dashboard.schedulers.kueue.simulation.stop_policies import Routes
from dashboard.schedulers.kueue.simulation.tree_run import TreeRun, is_edited


def simulate(inventory: Inventory, work: Sequence[Contender], alteration: Alteration) -> Forecast:
    after = replace(inventory, queues={**inventory.queues, **alteration.queues})
    hierarchy = Hierarchy.of({key: each for key, each in after.queues.items() if not key.namespace})
    roots = {
        key.name: hierarchy.path(key)[-1]
        for key in hierarchy.top_down
        if key.level == Level.CLUSTER_QUEUE
    }
    by_root: defaultdict[QueueKey | None, list[Contender]] = defaultdict(list)
    for each in work:
        by_root[roots.get(each.group.cluster_queue)].append(each)
    touched = {
        hierarchy.path(key)[-1] for key in _touched(inventory, work, alteration) if key in hierarchy
    }
    census = Census(alteration)
    starts: list[str] = []
    stopped: list[Contender] = []
    too_big: list[str] = []
    unwoken: list[str] = []
    unsure = list(doubts.of_inventory(inventory)) if touched else []
    is_cut_short = False
    for root in sorted(touched):
        run = TreeRun(root, hierarchy, inventory, after, by_root.pop(root, []), alteration)
        run.settle()
        started = dict(run.cycles.started)
        waiting = census.add(run.work.values(), started, run.requeued)
        starts += started
        stopped += (run.work[uid] for uid in run.stopped)
        too_big += stranded(waiting, run.backlogs, hierarchy, inventory)
        unsure += doubts.of_run(run, inventory)
        is_cut_short |= run.is_cut_short
        if run.needs_waking:
            run.wake()
            run.settle()
            unwoken += (uid for uid in run.cycles.started if uid not in started)
    for rest in by_root.values():
        census.add(rest, {}, {})
    stopped += _stopped_outside_trees(inventory, by_root[None], alteration)
    figures = assess(replace(after, workloads=census.groups()))
    return Forecast(
        figures={key: each for key, each in figures.items() if not key.namespace},
        starts=starts,
        evicts=[each.uid for each in stopped if each.group.state == WorkloadState.ADMITTED],
        releases=[each.uid for each in stopped if each.group.state == WorkloadState.RESERVED],
        stranded=too_big,
        unwoken=unwoken,
        doubts=list(dict.fromkeys(unsure)),
        is_cut_short=is_cut_short,
    )


def _stopped_outside_trees(
    inventory: Inventory, work: Sequence[Contender], alteration: Alteration
) -> Iterator[Contender]:
    """Their cluster queue has gone, or cannot be read."""
    routes = Routes(inventory.queues, alteration, {})
    for each in work:
        policy = "" if each.is_stopping else routes.new_stop(each.group)
        is_released = policy and each.group.state == WorkloadState.RESERVED
        if alteration.active.get(each.uid) is False or policy == DRAIN or is_released:
            yield each


def _touched(
    inventory: Inventory, work: Sequence[Contender], alteration: Alteration
) -> Iterator[QueueKey]:
    """The cohorts and cluster queues in which the scheduler would notice something."""
    for key, queue in alteration.queues.items():
        if is_edited(inventory.queues[key], queue):
            yield QueueKey(Level.CLUSTER_QUEUE, queue.parent) if key.namespace else key
    for each in work:
        if each.uid in alteration.priorities or each.uid in alteration.active:
            yield QueueKey(Level.CLUSTER_QUEUE, each.group.cluster_queue)
