"""Runs a scheduler's simulation on what is stored, and names the workloads in its answer."""

from django.db.models import Q

from dashboard.domain.forecasts import ProposedChange
from dashboard.models import Cluster, Queue, Workload
from dashboard.models.cluster_state import read_cluster_state, read_workload_infos


def simulate(queues=(), **changes):
    """`queues` are records, as they would be."""
    (installation,) = Cluster.objects.get().installations
    cluster_state = read_cluster_state(installation, Queue.objects.filter(deleted_at=None), Q())
    work = read_workload_infos(installation, cluster_state.workloads, Q())
    proposed_change = ProposedChange({queue.key: queue for queue in queues}, **changes)
    return installation.adapter.simulate(cluster_state, work, proposed_change)


def named(uids):
    return {str(workload) for workload in Workload.objects.filter(uid__in=uids)}
