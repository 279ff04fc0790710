"""Tells whether a queue's pods depend on the nodes that its cluster has now."""

from collections.abc import Iterable

from dashboard.domain.queues import QueueRecord
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds

_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_PROVISIONING_REQUEST = "kueue.x-k8s.io/provisioning-request"


def runs_elsewhere(queue: QueueRecord, state: ClusterState) -> bool:
    """Tell whether MultiKueue may run the queue's jobs on other clusters.

    An admission check that could not be read may be MultiKueue's."""
    checks = queue.admission.checks if queue.admission else ()
    known = state.support.get(kinds.ADMISSION_CHECK.name, {})
    return state.setup.dispatch.dispatches(checks) or any(
        name not in known or known[name].facts.get("controller") == _MULTIKUEUE for name in checks
    )


def provisions_nodes(queue: QueueRecord, flavor: str | None, state: ClusterState) -> bool:
    """Tell whether a job on this flavor has an autoscaler asked for its nodes before it starts."""
    checks = queue.admission.checks_on([flavor]) if queue.admission else ()
    return has_provisioning_check(checks, state)


def has_provisioning_check(checks: Iterable[str], state: ClusterState) -> bool:
    known = state.support.get(kinds.ADMISSION_CHECK.name, {})
    controllers = (known[name].facts.get("controller") for name in checks if name in known)
    return _PROVISIONING_REQUEST in controllers
