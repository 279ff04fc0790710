"""Checks the worker clusters to which MultiKueue dispatches a queue's workloads."""

from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.queues import Level
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.rules.paths import check_paths, object_name
from dashboard.schedulers.rules import Rule, RuleContext


@Rule(
    "worker-disconnected",
    Severity.WARNING,
    "A queue's MultiKueue worker is disconnected",
    "No job is dispatched to that worker, and the manager learns nothing of those that run there. "
    "After `workerLostTimeout` it queues them again. Only a polled or loaded cluster tells this.",
    "Read the `Active` condition of the MultiKueueCluster. Check its kubeconfig, and that the "
    "manager can reach the worker's API server.",
    needs_once_read=(kinds.ADMISSION_CHECK, kinds.MULTIKUEUE_CLUSTER, kinds.MULTIKUEUE_CONFIG),
)
def worker_disconnected(context: RuleContext) -> Iterator[FindingRecord]:
    dispatch = context.cluster_state.setup.dispatch
    for queue in context.queues(Level.CLUSTER_QUEUE):
        for check, path in check_paths(queue).items():
            for worker in dispatch.statuses(dispatch.workers_behind([check])):
                if worker.is_connected is False:
                    reason = f" ({worker.reason})" if worker.reason else ""
                    message = (
                        f"Its worker cluster {worker.name} is disconnected{reason}, so no job is "
                        "dispatched there, and those that run there may be queued again."
                    )
                    yield FindingRecord(object_name(queue), path, message, topic=worker.name)
