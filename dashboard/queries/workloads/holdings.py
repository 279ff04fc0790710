"""Reads what workloads hold, under a scheduler that charges queues for the pods on nodes."""

from collections import defaultdict
from collections.abc import Iterable

from dashboard.domain.nodes import PODS
from dashboard.domain.queues import Allocation
from dashboard.models import Workload
from dashboard.models.queue_pods import allocated_by_workload, counts_pods


def attach_holdings(workloads: Iterable[Workload]) -> None:
    """Set each workload's `held_by_pods` where that can be known, with one query for a cluster."""
    by_cluster: defaultdict[int, list[Workload]] = defaultdict(list)
    for workload in workloads:
        if workload.is_occupying and counts_pods(workload.installation):
            by_cluster[workload.cluster_id].append(workload)
    for cluster_id, rows in by_cluster.items():
        allocated = allocated_by_workload(cluster_id, [row.uid for row in rows])
        for row in rows:
            amounts = allocated.get(row.uid, {})
            # If its pods run and none was found, what they hold stays unknown.
            if amounts or not row.progress.reports_running_pods:
                held = (Allocation(None, name, amounts[name]) for name in amounts if name != PODS)
                row.held_by_pods = tuple(held)
