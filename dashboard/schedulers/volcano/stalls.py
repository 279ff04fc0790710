"""Finds the faults in the tree of queues at which the capacity plugin stops all scheduling."""

from dashboard.domain.explanations import Obstacle
from dashboard.domain.queues import Hierarchy, Level
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes, hierarchy_check

# Members read these, so they name no queue.
_ABOVE_PARENT = "a queue's quota is above its parent's, or above what the nodes have"
_LOWER_IT = "Correct the quota that the finding `scheduler-stalled` names."


def certain_stall(cluster_state: ClusterState, hierarchy: Hierarchy) -> Obstacle | None:
    """Return what stops Volcano, provided that it runs the capacity plugin with hierarchy."""
    queues, is_plugin_known = cluster_state.queues, bool(cluster_state.setup.policy)
    parents = {key.name for key in queues if key.level == Level.COHORT}
    if any(
        group.cluster_queue in parents
        and group.scheduling_status.gang
        and (is_plugin_known or group.state == WorkloadState.PENDING)
        for group in cluster_state.workloads
    ):
        return causes.STALLED(
            why="a job has been put in a queue that has queues below it",
            cure="Delete the PodGroup that is in a parent queue. The cascade lists it.",
        )
    is_orphaned = any(queue.parent and queue.parent not in parents for queue in queues.values())
    if is_plugin_known and (is_orphaned or hierarchy.under_cycle):
        return causes.STALLED(
            why="a queue's parent is missing, or parents form a cycle",
            cure="Repair the queue that the cascade shows as broken.",
            is_sure=False,
        )
    result = hierarchy_check.check_hierarchy(cluster_state)
    if result.excesses and not result.caveat:
        return causes.STALLED(why=_ABOVE_PARENT, cure=_LOWER_IT)
    return None


def possible_stall(cluster_state: ClusterState) -> Obstacle | None:
    """Return a stall that depends on something unknown, such as the release."""
    if caveat := hierarchy_check.check_hierarchy(cluster_state).caveat:
        return causes.MAY_BE_STALLED(
            why=_ABOVE_PARENT, caveat=caveat, cure=_LOWER_IT, is_sure=False
        )
    return None
