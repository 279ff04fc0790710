"""Where a forecast is unsure. No sentence names a workload or a namespace."""

from collections.abc import Iterator

from dashboard.domain.quantity import say_all
from dashboard.kube.kinds import NAMESPACE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing.conditions import MessageHint, PendingReason
from dashboard.schedulers.kueue.simulation.tree_run import TreeRun

_NEEDED = (kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE, kinds.WORKLOAD, kinds.COHORT, kinds.FLAVOR)

TOPOLOGY = "Some workloads also need free nodes close enough together, which only Kueue knows."
CHECKS = "Some that get quota must still pass admission checks before they run."
UNREADY_PODS = "Kueue admits nothing more until the pods of all admitted workloads are ready."
NAMESPACES = "Namespaces cannot be read, so a queue may not select some of those that would start."
TIES = "Workloads of the same priority and age compete, and Kueue picks among them by chance."
BY_USAGE = "Local queues take turns by their recent use, which changes with each start."
UNDER_WAY = "Some workloads are already being evicted. What follows from that is counted in."
RESTARTS = "Which other flavors would suit the evicted workloads is a guess."
RETURNING = "Drained workloads return to the line one by one, so a later one may get in first."
LATE_DRAIN = (
    "The cluster queue is drained, so Kueue evicts the work of a local queue that is resumed. "
    "It may do so at once, or only when each workload next changes."
)
BACKOFF = "Workloads that are backing off are left out. They may return first."
FEWER_PODS = "Some would start with fewer pods than they ask for."
GOES_ROUND = "Workloads would preempt each other again and again, so Kueue may not come to rest."


def of_cluster_state(cluster_state: ClusterState) -> Iterator[str]:
    unreadable = {kind for kind, _, _ in cluster_state.unreadable}
    lacking = [
        each for each in _NEEDED if each in cluster_state.outdated or each.name in unreadable
    ]
    if lacking:
        names = say_all(f"{each.name}s" for each in lacking)
        yield f"Not all {names} can be read, so the real outcome may differ."


def of_run(run: TreeRun, cluster_state: ClusterState) -> Iterator[str]:
    cycles, work = run.cycles, run.work.values()
    started = cycles.started.values()
    backlogs = [run.backlogs[name] for name in {each.member.queue.name for each in started}]
    flavors = {flavor or "" for each in started for flavor, _ in each.held}
    scheduling_statuses = {
        (each.group.scheduling_status.hold, each.group.scheduling_status.hint) for each in work
    }
    holds, hints = (
        {hold for hold, _ in scheduling_statuses},
        {hint for _, hint in scheduling_statuses},
    )
    applies = {
        TOPOLOGY: any(
            cluster_state.flavors[each].topology for each in flavors & {*cluster_state.flavors}
        ),
        CHECKS: any(each.member.admission.checks for each in backlogs),
        UNREADY_PODS: started and MessageHint.UNREADY_PODS in hints,
        NAMESPACES: NAMESPACE in cluster_state.outdated
        and any(each.member.admission.namespaces for each in backlogs),
        TIES: cycles.lost_ties - cycles.started.keys(),
        BY_USAGE: any(len(each.turns) > 1 for each in backlogs),
        UNDER_WAY: any(each.is_stopping for each in work),
        RESTARTS: run.guesses_flavors,
        RETURNING: started and not cycles.started.keys() >= set(run.returning),
        LATE_DRAIN: run.may_drain_late,
        BACKOFF: started and holds & {PendingReason.BACKOFF, PendingReason.RETRY},
        FEWER_PODS: cycles.is_partial & cycles.started.keys(),
        GOES_ROUND: run.goes_round,
    }
    return (text for text, holds_here in applies.items() if holds_here)
