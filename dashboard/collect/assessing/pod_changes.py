"""Works out what pods have changed for a scheduler whose queues are charged for pods."""

from dataclasses import replace

from dashboard.collect.assessing.queues import write_stats
from dashboard.collect.bulk import batched
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.quantity import ZERO
from dashboard.domain.stats import QueuePods, QueueStats
from dashboard.domain.workloads import WorkloadState
from dashboard.models import PendingQueue, Queue, Workload
from dashboard.models.cluster_state import read_cluster_state
from dashboard.models.nodes import cluster_nodes
from dashboard.models.queue_pods import counts_pods, read_queue_pods


def outdate_causes(scope: PollScope, changes: ChangeSet) -> bool:
    """Tell whether some waiting job may have another cause, although only pods have changed."""
    return counts_pods(scope) and (
        _has_left_usage_range(scope, changes) or _concerns_job_without_message(scope, changes)
    )


def _concerns_job_without_message(scope: PollScope, changes: ChangeSet) -> bool:
    """Tell whether pods have changed for a reserved workload of which the scheduler names none."""
    reserved = scope.rows(Workload).filter(state=WorkloadState.RESERVED)
    return any(
        status.pods_state or not status.message_hint
        for uids in batched(changes.workloads_with_new_pods)
        for status in reserved.filter(uid__in=uids).values_list("scheduling_status", flat=True)
    )


def _has_left_usage_range(scope: PollScope, changes: ChangeSet) -> bool:
    """Tell whether the pods on the nodes now leave room for other waiting jobs than they did."""
    if not changes.nodes_with_new_usage:
        return False
    stored = scope.rows(PendingQueue).values_list("request_ranges", flat=True)
    ranges = [usage_range for queue_ranges in stored for usage_range in queue_ranges]
    if not (ranges and (totals := cluster_nodes(scope).totals)):
        return False
    for usage_range in ranges:
        _, resource = usage_range.flavor_resource
        if not usage_range.least <= totals.requested.get(resource, ZERO) <= usage_range.most:
            return True
    return False


def refresh_usage(scope: PollScope, changes: ChangeSet) -> ChangeSet:
    """Sum again the pods of the queues in which one has changed, and store what follows from that.

    It explains no workload, and reads no other queue's pods. If the sums are as they were, as when
    a pod has only become ready, it reads no other queue at all."""
    follow_pods = scope.adapter.follow_pods
    if not (follow_pods and changes.workloads_with_new_pods and counts_pods(scope)):
        return ChangeSet()
    owners = Workload.objects.filter(cluster=scope.cluster).values_list(
        "scheduler", "cluster_queue"
    )
    names = {
        name
        for uids in batched(changes.workloads_with_new_pods)
        for scheduler, name in owners.filter(uid__in=uids)
        if scheduler == scope.adapter.name
    }
    queues, new_sums = scope.rows(Queue).filter(deleted_at=None), {}
    for batch in batched(names):
        sums = read_queue_pods(scope, batch)
        for name, stats in queues.filter(name__in=batch).values_list("name", "stats"):
            if stats.pods and stats.pods != (pods := sums.get(name, QueuePods())):
                new_sums[name] = pods
    if not new_sums:
        return ChangeSet()
    rows = list(queues)
    all_sums = {row.name: row.stats.pods for row in rows if row.stats.pods} | new_sums
    cluster_state = replace(read_cluster_state(scope, rows), queue_pods=lambda: all_sums)
    new_stats = follow_pods(cluster_state, {row.key: row.stats for row in rows})
    changed: dict[Queue, QueueStats | None] = {
        row: new_stats[row.key] for row in rows if new_stats[row.key] != row.stats
    }
    write_stats(scope, changed)
    return ChangeSet(reassessed_queues={row.key for row in changed})
