"""Turns edits of Kueue's queues and workloads into requests."""

from dashboard.domain.edits import Edit, Operation, TargetRecord
from dashboard.domain.intents import CLOSED, PAUSED, SettingKey
from dashboard.domain.quantity import as_quantity
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Setup, before, since
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import Right
from dashboard.schedulers.base import Actor, Options
from dashboard.schedulers.changes import Availability, ObjectRef, PlannedChange, QuotaAmounts
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.actions import closing_policies, queues, workloads
from dashboard.schedulers.kueue.configuration import possible_releases

# These releases follow the job's label only if the Workload already has a WorkloadPriorityClass.
_IGNORING_A_FIRST_CLASS = (since(0, 13, 7) & before(0, 14), since(0, 14, 2) & before(0, 15, 3))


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
    releases = possible_releases(setup)
    if isinstance(target, QueueRecord):
        minor = {Level.LOCAL_QUEUE: 8, Level.CLUSTER_QUEUE: 6}.get(target.level)
        if minor and releases.is_within(before(0, minor)):
            kind = kinds.BY_LEVEL[target.level].name
            reason = f"A {kind} has no stop policy before Kueue v0.{minor}."
            return dict.fromkeys(queues.STOP_POLICIES, reason)
        return {}
    reasons: dict[str, str] = {}
    if releases.is_within(before(0, 6)):
        reason = "A Workload cannot be deactivated before Kueue v0.6."
        reasons[Operation.DEACTIVATE] = reasons[Operation.REACTIVATE] = reason
    if releases.is_within(before(0, 12)):
        reason = "Before v0.12, Kueue refuses any change of a job's priority class."
        reasons[Operation.SET_PRIORITY] = reason
    elif not target.priority_class and any(map(releases.is_within, _IGNORING_A_FIRST_CLASS)):
        reasons[Operation.SET_PRIORITY] = (
            "It has no priority class, and this release of Kueue ignores one that is added. "
            "That works from v0.15.3."
        )
    return reasons
