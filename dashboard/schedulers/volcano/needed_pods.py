"""Tells which pods a job needs on nodes once it is Inqueue or runs: those of its gang."""

from dashboard.domain.node_fit import PodsToPlace, as_countable, as_scheduler_counts
from dashboard.domain.workloads import (
    WAITING_FOR_PODS,
    WorkloadGroup,
    WorkloadProgress,
    WorkloadState,
)
from dashboard.schedulers.base import NeededPods
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.parsing.messages import (
    UNPLACEABLE_HINTS,
    MessageHint,
    read_message,
)

_REFUSED_BY_NODES = (*UNPLACEABLE_HINTS, MessageHint.NODES_FULL, MessageHint.PARTLY_PLACED)


def needed_pods(
    group: WorkloadGroup, progress: WorkloadProgress, state: ClusterState
) -> NeededPods | None:
    if not (gang := progress.gang):
        return None
    status, hint = group.scheduling_status, ""
    if group.state == WorkloadState.RESERVED and not status.pods_state:
        hint = status.message_hint
    elif progress.detail == WAITING_FOR_PODS:
        hint = read_message(progress.message, gang.needed).hint
    # Only a vcjob gives its gang a size, and has templates of its pods.
    tasks = {}
    for task in group.resources.pod_sets if gang.size else ():
        pods = PodsToPlace(task.count, as_scheduler_counts(task.per_pod_requests), task.placement)
        tasks[task.name] = as_countable(pods, state.nodes)
    return NeededPods(
        tasks,
        gang.needed,
        refusal=progress.message if hint in _REFUSED_BY_NODES else "",
        # Volcano calls a job running only if its gang had nodes, or says that it has lost them.
        needs_all=hint != "" and gang.needed >= (gang.size or 0) and not progress.succeeded_pods,
    )
