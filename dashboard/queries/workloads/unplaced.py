"""Explains why the pods of an admitted workload have no node."""

from dataclasses import replace

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.node_shortage import NodeFault, NodeShortage
from dashboard.models import Workload, past
from dashboard.models.nodes import why_unknown
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.workloads.estimates import PendingWorkload, estimate_start
from dashboard.queries.workloads.explanations import Explanation, SchedulerMessage, redacted_message
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers.unplaced import UnplacedFinder

_NO_NUMBERS = "It held quota, but pods that it needed had no node."


def explain_unplaced(access: Access, workload: Workload) -> Explanation | None:
    """Put the cause that the last poll has stored into numbers, or return None if it has none."""
    if not (stored := workload.pending_cause):
        return None
    installation, group = workload.installation, workload.group
    context = QueueContext(installation, [workload.cluster_queue])
    state = context.cluster_state
    pods = state.nodes.pods([workload.uid])
    unplaced = UnplacedFinder(workload.adapter, state).examine(group, workload.progress, pods)
    if not unplaced or (past.shown() and unplaced.obstacles[0].cause.label != stored.cause):
        cause = Cause(stored.cause, _NO_NUMBERS, blocks=stored.is_blocked, has_no_position=True)
        obstacles, message = [cause()], None
    else:
        refusal = redacted_message(access, workload, unplaced.refusal)
        obstacles = [_saying(refusal, obstacle) for obstacle in unplaced.obstacles]
        message = SchedulerMessage("Unschedulable", refusal, context.now) if refusal else None
    details = context.explainer.fit_details(group)
    if unplaced and (bottleneck := details.bottleneck):  # It has its quota. Only nodes are short.
        placed = max(0, group.resources.pods - unplaced.missing)
        details = details._replace(
            bottleneck=bottleneck._replace(available=bottleneck.maximum),
            node_shortage=NodeShortage(NodeFault.FULL, "", placed),
        )
    queue = StoredPendingQueue(installation, workload.cluster_queue)
    priority, since = workload.priority or 0, workload.unplaced_since
    waiting = PendingWorkload(group, priority, since, queue, obstacles, pk=workload.pk)
    return Explanation(
        title=workload.adapter.words.cause(obstacles[0].cause.label),
        obstacles=obstacles,
        remedies=list(dict.fromkeys(remedy for entry in obstacles for remedy in entry.remedies)),
        start=estimate_start(context, waiting, details),
        notes=list(filter(None, [why_unknown(installation)])),
        pod_message=message,
    )


def _saying(refusal: str, obstacle: Obstacle) -> Obstacle:
    cause = replace(obstacle.cause, has_no_position=True)
    return obstacle._replace(cause=cause, facts={**obstacle.facts, "refusal": refusal})
