"""Pause, drain and resume, through `spec.stopPolicy`."""

from collections.abc import Iterator

from msgspec.structs import replace

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import Level, QueueRecord
from dashboard.schedulers.changes import Availability, Form, PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.actions.workloads import place
from dashboard.schedulers.kueue.policies import DRAIN, reclaim_policy

_RUNNING, _HOLD = "None", "Hold"
_POLICIES: dict[str, tuple[str, str]] = {
    Operation.PAUSE: (_HOLD, "paused"),
    Operation.DRAIN: (DRAIN, "drained"),
    Operation.RESUME: (_RUNNING, "resumed"),
}


def offers(queue: QueueRecord) -> dict[str, Availability]:
    if queue.level == Level.COHORT:
        why = "A cohort has no stop policy. A maintenance window pauses each of its queues."
        return dict.fromkeys(_POLICIES, Availability(why_not=why))
    return {
        Operation.PAUSE: Availability(queue.stop_policy == _RUNNING),
        Operation.RESUME: Availability(queue.stop_policy != _RUNNING),
        Operation.DRAIN: Availability(queue.stop_policy != DRAIN),
    }


def state_of(queue: QueueRecord) -> str:
    """Return the operation that leads to its stop policy."""
    by_policy = {policy: str(operation) for operation, (policy, _) in _POLICIES.items()}
    return by_policy.get(queue.stop_policy, Operation.RESUME.value)


def plan(edit: Edit, queue: QueueRecord, around: ClusterState) -> PlannedChange:
    policy, result = _POLICIES[edit.action]
    patch = {"spec": {"stopPolicy": policy}}
    return PlannedChange(
        setting="spec.stopPolicy",
        before=queue.stop_policy,
        after=policy,
        is_in_force=queue.stop_policy == policy,
        result=result,
        request=WriteRequest(Form.MERGE_PATCH, place(queue), patch),
        proposed_change=ProposedChange({queue.key: replace(queue, stop_policy=policy)}),
        effects=tuple(_effects(policy, queue)),
        warnings=tuple(_warnings(policy, queue, around)),
        manifest=patch,
    )


def _effects(policy: str, queue: QueueRecord) -> Iterator[str]:
    if policy == _RUNNING:
        above = " and its cluster queue" if queue.level == Level.LOCAL_QUEUE else ""
        yield f"Waiting workloads start in their old order, where quota{above} will let them."
        return
    if policy == DRAIN == queue.stop_policy:
        yield "It stays drained. New jobs are accepted, and wait."
        return
    if policy == DRAIN:
        yield "Every admitted workload is evicted at once. Kueue does not wait for it to finish."
        yield "The evicted keep their place in line, and start new pods after a resume."
    else:
        yield "Admitted workloads keep running. Nothing is evicted."
    yield "New jobs are accepted, and wait."
    yield "Workloads that hold quota but are not yet admitted lose that quota."
    if policy == _HOLD and queue.stop_policy == DRAIN:
        yield "The drain ends, but workloads that it has evicted go on waiting."


def _warnings(policy: str, queue: QueueRecord, around: ClusterState) -> Iterator[str]:
    lends = any(each.nominal and each.lending_limit != 0 for each in queue.quotas)
    if policy != _RUNNING and queue.level == Level.CLUSTER_QUEUE and queue.parent:
        if lends:
            yield "A paused queue still lends its idle quota to its cohort."
        if lends and reclaim_policy(queue) == "Never":
            yield "A queue that does not reclaim may have to wait for that after the resume."
        if policy == _HOLD and _borrows(queue):
            yield "Nothing can preempt a paused queue's jobs, so it keeps what it has borrowed."
    members = (each for each in around.queues.values() if each.parent_key == queue.key)
    if policy == DRAIN and any(each.stop_policy == _HOLD for each in members):
        yield "Kueue does not evict the work of a local queue that is paused. Drain that too."
    if policy == DRAIN and queue.level == Level.LOCAL_QUEUE:
        yield (
            "After a local queue is drained, waiting work that now fits may not be woken. "
            "An edit of the cluster queue's quota wakes it."
        )


def _borrows(queue: QueueRecord) -> bool:
    nominal = {(each.flavor, each.resource): each.nominal for each in queue.quotas}
    held = queue.reported.allocated or ()
    return any(each.amount > nominal.get((each.flavor, each.resource), 0) for each in held)
