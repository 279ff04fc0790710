"""Whether Volcano would place a job that it has let in, as far as sums over all nodes tell."""

from collections.abc import Sequence

from dashboard.domain.explanations import AdmissionResult
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import QueueKey
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.quota.ledger import Amounts, Ledger
from dashboard.schedulers.volcano.specs import is_reclaimable

_SUMS_ONLY = (
    "That is by the sum over all nodes. Each pod also needs one that takes it and has room."
)
_BY_WEIGHT = "While other queues wait too, its queue's share by weight can still hold it back."
_WHO = "Volcano chooses the pods to evict, node by node."


def admission_result(
    needs: Amounts,
    priority: int,
    queue: QueueKey,
    ledger: Ledger,
    holders: Sequence[WorkloadInfo],
    cluster_state: ClusterState,
) -> AdmissionResult | None:
    lacks = [
        (limit, needed - limit.room)
        for resource, needed in needs.items()
        for limit in ledger.to_place(queue, resource)
        if needed > limit.room
    ]
    if not lacks:
        if cluster_state.setup.capacity is None:
            return AdmissionResult(
                notes=["Its queue has room. The nodes cannot be read, and may be full."]
            )
        return AdmissionResult(notes=[_SUMS_ONLY, *[_BY_WEIGHT] * ledger.goes_by_weight])
    actions = cluster_state.setup.tuning.get("actions", "")
    lower = add_up(
        {each.resource: each.amount for each in holder.group.resources.held}
        or holder.group.resources.minimum
        or {}
        for holder in holders
        if "preempt" in actions
        and holder.group.cluster_queue == queue.name
        and holder.priority < priority
    )
    borrowed = _reclaimable(needs, queue, ledger, cluster_state) if "reclaim" in actions else {}
    makes_room = all(
        lower.get(limit.resource, ZERO)
        + (ZERO if limit.queue else borrowed.get(limit.resource, ZERO))
        >= missing
        for limit, missing in lacks
    )
    return AdmissionResult(preempts=True, notes=[_WHO]) if makes_room else None


def _reclaimable(
    needs: Amounts, queue: QueueKey, ledger: Ledger, cluster_state: ClusterState
) -> Amounts:
    """What others have borrowed, if the job is within its queue's deserved share."""
    own = ledger.rows[queue]
    shares = [
        (own[name], each) for name, each in needs.items() if name in own and own[name].nominal
    ]
    if not shares or any(
        (row.allocated or ZERO) + each > (row.nominal or ZERO) for row, each in shares
    ):
        return {}
    return add_up(
        {name: row.borrowed or ZERO for name, row in rows.items()}
        for key, rows in ledger.rows.items()
        if key != queue
        and not ledger.hierarchy.children[key]
        and is_reclaimable(cluster_state.queues[key])
    )
