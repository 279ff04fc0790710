"""Counts the pods that workloads want, and those that have a node or are ready."""

from collections.abc import Sequence
from operator import add

from django.db.models import Count, Q

from dashboard.domain.workloads import ENDED_STATES, PodCounts, WorkloadState
from dashboard.models import Workload
from dashboard.models.nodes import knows_pods, pods_of_workloads


def attach_pod_counts(workloads: Sequence[Workload]) -> None:
    """Set each workload's `pod_counts` with one query. Their copies must be linked first."""
    owners = {workload: _owner_of_pods(workload) for workload in workloads}
    known = [owner for owner in owners.values() if owner]
    clusters, uids = {owner.cluster_id for owner in known}, {owner.uid for owner in known}
    pods = pods_of_workloads(clusters, uids).filter(is_terminating=False)
    rows = pods.values_list("cluster", "workload_uid", "second_workload_uid").annotate(
        existing=Count("*"),
        placed=Count("pk", filter=~Q(node="")),
        ready=Count("pk", filter=Q(is_ready=True)),
    )
    stored: dict[tuple[int, str], list[int]] = {}
    for cluster_id, first_uid, second_uid, *found in rows:
        for key in ((cluster_id, first_uid), (cluster_id, second_uid)):
            stored[key] = list(map(add, stored.get(key, (0, 0, 0)), found))
    for workload, owner in owners.items():
        wanted = workload.resources.pods
        if workload.state not in ENDED_STATES:
            wanted = max(0, wanted - workload.progress.succeeded_pods)
        workload.pod_counts = PodCounts(wanted)
        if owner and (counts := stored.get((owner.cluster_id, owner.uid))):
            existing, placed, ready = counts
            # A PodGroup tells only its minimum, and may have more pods.
            workload.pod_counts = PodCounts(max(wanted, existing), placed, ready)
        elif owner and not owner.progress.reports_running_pods:
            # If pods run and none was found, they do not tell whose they are.
            workload.pod_counts = PodCounts(wanted, 0, 0)


def _owner_of_pods(workload: Workload) -> Workload | None:
    """Return the workload, or the worker's copy that has its pods, or None if those are unknown."""
    if workload.state in ENDED_STATES:
        return None  # Pods that have ended are not kept.
    owner: Workload | None = workload
    if workload.worker_cluster or workload.dispatch_setup.dispatches(workload.progress.checks):
        running = (copy for copy in workload.copies if copy.state == WorkloadState.ADMITTED)
        owner = next(running, None)
    return owner if owner and knows_pods(owner.installation) else None
