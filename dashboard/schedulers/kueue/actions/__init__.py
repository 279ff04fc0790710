"""Turns edits of Kueue's queues and workloads into requests."""

from dashboard.domain.edits import Edit, Operation, TargetRecord
from dashboard.domain.intents import CLOSED, PAUSED, SettingKey
from dashboard.domain.quantity import as_quantity
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import Right
from dashboard.schedulers.base import Actor, Options
from dashboard.schedulers.changes import Availability, ObjectRef, PlannedChange, QuotaAmounts
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds, releases
from dashboard.schedulers.kueue.actions import closing_policies, queues, workloads


class KueueActor(Actor):
    quota_fields = {
        "nominal": "Nominal quota",
        "borrowing_limit": "Borrowing limit",
        "lending_limit": "Lending limit",
    }
    limit_fields = ("nominal",)
    closing_with = staticmethod(queues.local_queues)

    def ref(self, target: TargetRecord) -> ObjectRef:
        if isinstance(target, QueueRecord):
            return queues.queue_ref(target)
        return workloads.workload_ref(target)

    def operations_for(self, target: TargetRecord, setup: Setup) -> dict[str, Availability]:
        if isinstance(target, QueueRecord):
            operations = queues.availability(target)
        else:
            operations = workloads.availability(target)
        for operation, reason in _unsupported_operations(target, setup).items():
            operations[operation] = Availability(why_not=reason)
        return operations

    def check(self, edit: Edit, target: TargetRecord, state: ClusterState) -> Edit:
        if edit.action == Operation.SET_PRIORITY:
            workloads.check_priority_class(edit.priority_class, state)
        elif edit.action == Operation.SET_QUOTA and isinstance(target, QueueRecord):
            return queues.check_quota(edit, target)
        return edit

    def plan(self, edit: Edit, target: TargetRecord, state: ClusterState) -> PlannedChange:
        if isinstance(target, QueueRecord):
            return queues.PLANS[edit.action](edit, target, state)
        return workloads.PLANS[edit.action](edit, target, state)

    def editable_quota(self, queue: QueueRecord, state: ClusterState) -> QuotaAmounts:
        return queues.quota_amounts(queue)

    def value_of(self, queue: QueueRecord, key: SettingKey) -> str | None:
        if key == PAUSED:
            by_policy = {policy: name for name, (policy, _) in queues.STOP_POLICIES.items()}
            return str(by_policy.get(queue.stop_policy, Operation.RESUME))
        if key == CLOSED:
            is_closed = queue.is_closed and not queue.follows_parent
            return (Operation.CLOSE if is_closed else Operation.OPEN).value
        amount = queues.quota_amounts(queue).get((key.flavor, key.resource), {}).get(key.name)
        return None if amount is None else as_quantity(key.resource, amount)

    def refuses_jobs(self, queue: QueueRecord) -> bool:
        return queue.is_closed

    def field_to_move(self, setup: Setup) -> str:
        return "nominal"

    def right_for(self, operation: str, target: TargetRecord, options: Options) -> Right:
        if operation == Operation.SET_PRIORITY and isinstance(target, WorkloadRecord):
            return Right("patch", *workloads.job_ref(target))
        return Right("patch", *self.ref(target))

    def rights(self, options: Options) -> dict[Right, str]:
        purposes = {
            kinds.CLUSTER_QUEUE: "every action on a ClusterQueue",
            kinds.LOCAL_QUEUE: "every action on a LocalQueue",
            kinds.COHORT: "setting a Cohort's quota",
            kinds.WORKLOAD: "every action on a Workload",
        } | {kind: f"setting the priority of a {kind.name}" for kind in workloads.JOB_KINDS}
        verbs, policy_kinds = ("get", "patch"), closing_policies.IN_FORCE.lists
        rights = {Right(verb, kind): purposes[kind] for kind in purposes for verb in verbs}
        return rights | {Right("list", kind): "closing a queue" for kind in policy_kinds}


def _unsupported_operations(target: TargetRecord, setup: Setup) -> dict[str, str]:
    """Return the operations that no possible release of Kueue has, each with the reason."""
    if isinstance(target, QueueRecord):
        return _unsupported_on_queue(target, setup)
    reasons: dict[str, str] = {}
    if releases.DEACTIVATES_WORKLOADS.applies(setup) is False:
        reason = "A Workload cannot be deactivated before Kueue v0.6."
        reasons[Operation.DEACTIVATE] = reasons[Operation.REACTIVATE] = reason
    if releases.CHANGES_PRIORITY.applies(setup) is False:
        reason = "Before v0.12, Kueue refuses any change of a job's priority class."
        reasons[Operation.SET_PRIORITY] = reason
    elif not target.priority_class and releases.IGNORES_FIRST_PRIORITY_CLASS.applies(setup):
        reasons[Operation.SET_PRIORITY] = (
            "It has no priority class, and this release of Kueue ignores one that is added. "
            "That works from v0.15.3."
        )
    return reasons


def _unsupported_on_queue(queue: QueueRecord, setup: Setup) -> dict[str, str]:
    reasons: dict[str, str] = {}
    if queue.level == Level.CLUSTER_QUEUE and releases.STOPS_CLUSTER_QUEUES.applies(setup) is False:
        reason = "A ClusterQueue has no stop policy before Kueue v0.6."
        reasons = dict.fromkeys(queues.STOP_POLICIES, reason)
    if queue.level == Level.LOCAL_QUEUE and releases.STOPS_LOCAL_QUEUES.applies(setup) is False:
        reason = "A LocalQueue has no stop policy before Kueue v0.8."
        reasons = dict.fromkeys(queues.STOP_POLICIES, reason)
    if orchestrated := queues.describe_orchestration(queue, setup):
        reasons[Operation.SET_QUOTA] = orchestrated
    return reasons
