"""What Volcano would do after a change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from random import Random

from msgspec import structs

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import Allocation, QueueRecord
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.quota.headroom import hierarchy_of
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.cycles import hold_back
from dashboard.schedulers.volcano.simulation.doubts import caveats
from dashboard.schedulers.volcano.simulation.evictions import EVICTORS
from dashboard.schedulers.volcano.simulation.outcome import NOTHING, Outcome, play
from dashboard.schedulers.volcano.simulation.pod_placement import guess
from dashboard.schedulers.volcano.simulation.scene import Scene
from dashboard.schedulers.volcano.simulation.shares import set_quotas
from dashboard.schedulers.volcano.simulation.stranding import stranded
from dashboard.schedulers.volcano.stats import assess
from dashboard.schedulers.volcano.waiting.stalls import possible_stall, stall

_MOST_GUESSES = 32
_NOISES = (0.001, 0.001, 0.001, 20)  # In points of a node's score.
_BUDGET = 20_000  # For all guesses together, in pods times nodes.


def simulate(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Forecast:
    altered = replace(cluster_state, queues={**cluster_state.queues, **proposed_change.queues})
    stats = assess(replace(cluster_state, workloads=()))
    scene = Scene(cluster_state, work, hierarchy_of(stats))
    is_tree = scene.policy == Policy.CAPACITY_TREE
    if is_tree and (fault := stall(altered, scene.hierarchy)):
        outcome, unsure = NOTHING, [fault.text]
    else:
        guesses = _best_guesses(scene, is_tree and bool(stall(cluster_state, scene.hierarchy)))
        outcomes = [play(cluster, proposed_change) for cluster, _ in guesses]
        outcome = _most_typical(outcomes)
        held = set.intersection(*(each for _, each in guesses))
        unsure = caveats(scene, proposed_change, outcome, outcomes, held)
        if feared := possible_stall(altered):
            unsure.append(feared.text)
        elif possible_stall(cluster_state):
            unsure.append("If a quota has stalled Volcano, this repairs it, and more may start.")
    after = replace(
        altered,
        queues={
            key: _with_gain(each, outcome.gains.get(key)) for key, each in altered.queues.items()
        },
        workloads=_regrouped(cluster_state.workloads, work, outcome.states),
    )
    return Forecast(
        assess(after),
        starts=outcome.starts,
        evicts=outcome.evicts,
        stranded=stranded(cluster_state, altered, work) if proposed_change.queues else (),
        caveats=unsure,
        is_cut_short=outcome.is_cut_short,
    )


def _best_guesses(scene: Scene, is_stalled: bool) -> list[tuple[Cluster, set[str]]]:
    """Those that best explain why nothing moves now, each with the jobs that it does not."""
    pods = sum(len(scene.shape_of(each.group).pods) + 1 for each in scene.work)
    size = (pods + len(scene.keys)) * (len(scene.nodes) + 5)
    # On one node too, Volcano goes through the pods that it might evict in no set order.
    has_draw = len(scene.nodes) == 1 and not EVICTORS.keys().isdisjoint(scene.actions)
    count = min(_MOST_GUESSES, _BUDGET // max(1, size)) if scene.has_choice or has_draw else 0
    likely = [guess(scene, Random(seed), _NOISES[seed % len(_NOISES)]) for seed in range(count)]
    guesses = []
    for cluster in (*likely, guess(scene)):
        set_quotas(scene, cluster.queues, scene.cluster_state.queues)
        held = set() if is_stalled else {job.uid for job in hold_back(cluster)}
        cluster.misfits += len(held)
        guesses.append((cluster, held))
    fewest = min(cluster.misfits for cluster, _ in guesses)
    return [each for each in guesses if each[0].misfits == fewest]


def _most_typical(outcomes: Sequence[Outcome]) -> Outcome:
    votes = Counter(uid for each in outcomes for uid in each.events)
    return max(
        outcomes, key=lambda each: sum(2 * votes[uid] - len(outcomes) for uid in each.events)
    )


def _with_gain(queue: QueueRecord, gain: Mapping[str, Decimal] | None) -> QueueRecord:
    if not gain or queue.reported.allocated is None:
        return queue
    amounts = add_up([{each.resource: each.amount for each in queue.reported.allocated}, gain])
    allocated = tuple(
        Allocation(None, name, max(ZERO, amount)) for name, amount in sorted(amounts.items())
    )
    return structs.replace(queue, reported=structs.replace(queue.reported, allocated=allocated))


def _regrouped(
    groups: Sequence[WorkloadGroup], work: Sequence[WorkloadInfo], states: Mapping[str, str]
) -> list[WorkloadGroup]:
    moves = Counter((id(each.group), states[each.uid]) for each in work if each.uid in states)
    found = {id(each): each for each in groups}
    arrived = []
    for (key, state), count in moves.items():
        group = found[key]
        found[key] = structs.replace(group, size=group.size - count)
        arrived.append(structs.replace(group, state=state, size=count))
    return [each for each in (*found.values(), *arrived) if each.size]
