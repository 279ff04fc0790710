"""Explains why the pods of an admitted workload have no node."""

from dataclasses import replace

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.node_shortage import NodeFault, NodeShortage
from dashboard.models import Workload, past
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.lookups.redaction import Redactor
from dashboard.queries.workloads.estimates import PendingWorkload, estimate_start
from dashboard.queries.workloads.explanations import Explanation, SchedulerMessage
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers.unplaced import UnplacedFinder

_NO_NUMBERS = "It held quota, but pods that it needed had no node. Pods of the past are not kept."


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
        obstacles, message = [Cause(stored.cause, _NO_NUMBERS, blocks=stored.is_blocked)()], None
    else:
        redactor = Redactor(access, workload.cluster, workload.namespace)
        refusal = redactor.without_nodes(redactor.redact(unplaced.refusal, [workload.uid]))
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
    first_in_line = PendingWorkload(group, priority, since, queue, obstacles, 1, workload.pk)
    return Explanation(
        title=workload.adapter.words.cause(obstacles[0].cause.label),
        obstacles=obstacles,
        remedies=list(dict.fromkeys(remedy for entry in obstacles for remedy in entry.remedies)),
        start=estimate_start(context, first_in_line, details),
        pod_message=message,
    )


def _saying(refusal: str, obstacle: Obstacle) -> Obstacle:
    cause = replace(obstacle.cause, has_no_position=True)
    return obstacle._replace(cause=cause, facts={**obstacle.facts, "refusal": refusal})
