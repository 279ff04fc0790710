"""Whether a queue admits work, and if not, why."""

from typing import NamedTuple

from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord, QueueState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds

DRAIN = "HoldAndDrain"
_ACCEPTS = "New workloads are accepted and wait."
STOPPED = {
    "Hold": f"{_ACCEPTS} Running ones carry on.",
    DRAIN: "It is drained: running workloads are evicted, and all wait.",
}
# These follow from stop policies, which we read ourselves; Kueue's word lags a change.
_ECHOES = ("Stopped", "ClusterQueueIsInactive", "ClusterQueueDoesNotExist")


class QueueCondition(NamedTuple):
    state: QueueState
    reason: str = ""
    unconfirmed: bool = False
    is_inherited: bool = False


def queue_states(
    cluster_state: ClusterState, hierarchy: Hierarchy
) -> dict[QueueKey, QueueCondition]:
    states: dict[QueueKey, QueueCondition] = {}
    for key in hierarchy.top_down:
        queue = cluster_state.queues[key]
        if queue.terminating:
            status = QueueCondition(
                QueueState.TERMINATING, "It is being deleted, and admits nothing more."
            )
        elif queue.stop_policy in STOPPED:
            status = QueueCondition(QueueState.PAUSED, STOPPED[queue.stop_policy])
            if queue.level == Level.LOCAL_QUEUE and key not in hierarchy.parent:
                status = status._replace(
                    reason=f"{status.reason} {_orphaned(queue, cluster_state).reason}".rstrip()
                )
        elif queue.level == Level.LOCAL_QUEUE:
            parent = hierarchy.parent.get(key)
            status = (
                _inherited(queue, states[parent]) if parent else _orphaned(queue, cluster_state)
            )
        elif key in hierarchy.under_cycle:
            # Kueue still calls such a queue active.
            status = QueueCondition(
                QueueState.BROKEN, "Its cohorts form a cycle, so nothing is admitted."
            )
        else:
            status = (
                QueueCondition(QueueState.OPEN) if queue.level == Level.COHORT else _reported(queue)
            )
        states[key] = status
    # Closing stops no waiting work, so the queues below do not inherit it.
    return {key: _with_closing(cluster_state.queues[key], status) for key, status in states.items()}


def _with_closing(queue: QueueRecord, status: QueueCondition) -> QueueCondition:
    if not queue.is_closed:
        return status
    if status.state not in (QueueState.OPEN, QueueState.UNKNOWN):
        reason = status.reason.replace(_ACCEPTS, "No waiting workload starts.")
        return status._replace(reason=f"{reason} It is also closed, and refuses new jobs.")
    reason = "It refuses new jobs. Waiting ones still start, and running ones carry on."
    reason += f" It was closed with its cluster queue {queue.parent}." * queue.follows_parent
    return QueueCondition(QueueState.CLOSED, reason, is_inherited=queue.follows_parent)


def _reported(queue: QueueRecord) -> QueueCondition:
    reported = queue.reported
    if reported.active is None:
        return QueueCondition(
            QueueState.UNKNOWN, "Kueue has not reported on it. Is its controller running?"
        )
    if reported.active or reported.reason in _ECHOES:
        return QueueCondition(QueueState.OPEN)
    return QueueCondition(QueueState.BROKEN, reported.message or reported.reason)


def _inherited(queue: QueueRecord, parent: QueueCondition) -> QueueCondition:
    if parent.state in (QueueState.OPEN, QueueState.UNKNOWN):
        own = _reported(queue)
        return own._replace(is_inherited=own.state == parent.state != QueueState.OPEN)
    state = QueueState.PAUSED if parent.state == QueueState.PAUSED else QueueState.BROKEN
    return QueueCondition(
        state, f"Its cluster queue {queue.parent} is {parent.state}.", is_inherited=True
    )


def _orphaned(queue: QueueRecord, cluster_state: ClusterState) -> QueueCondition:
    reason = (
        f"Its cluster queue {queue.parent} does not exist."
        if queue.parent
        else "It names no cluster queue."
    )
    if not queue.parent or queue.reported.reason == "ClusterQueueDoesNotExist":
        return QueueCondition(QueueState.BROKEN, reason)
    if kinds.CLUSTER_QUEUE in cluster_state.outdated:
        if queue.reported.active:
            return QueueCondition(QueueState.OPEN)
        is_inactive = queue.reported.reason == "ClusterQueueIsInactive"
        told = f" Kueue says that {queue.parent} is paused or broken." * is_inactive
        return QueueCondition(QueueState.UNKNOWN, f"Cluster queues cannot be read.{told}")
    return QueueCondition(QueueState.BROKEN, reason, unconfirmed=True)
