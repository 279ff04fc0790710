"""Kueue's actions."""

from collections.abc import Callable, Mapping
from decimal import Decimal

from dashboard.domain.edits import Edit, Operation, TargetRecord
from dashboard.domain.intents import CLOSED, PAUSED, SettingKey
from dashboard.domain.quantity import as_quantity
from dashboard.domain.queues import FlavorResource, Level, QueueKey, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import Right
from dashboard.schedulers.base import Options
from dashboard.schedulers.changes import Availability, ObjectRef, PlannedChange
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import configuration, kinds
from dashboard.schedulers.kueue.actions import closing, closing_policies, quota, stopping, workloads
from dashboard.schedulers.kueue.actions.workloads import JOB_KINDS, place

_QUEUE_PLANS: dict[str, Callable[[Edit, QueueRecord, ClusterState], PlannedChange]] = {
    Operation.PAUSE: stopping.plan,
    Operation.DRAIN: stopping.plan,
    Operation.RESUME: stopping.plan,
    Operation.CLOSE: closing.plan,
    Operation.OPEN: closing.plan,
    Operation.SET_QUOTA: quota.plan,
}
_WORKLOAD_PLANS: dict[str, Callable[[Edit, WorkloadRecord, ClusterState], PlannedChange]] = {
    Operation.SET_PRIORITY: workloads.plan_priority,
    Operation.DEACTIVATE: workloads.plan_activity,
    Operation.REACTIVATE: workloads.plan_activity,
}


class KueueActor:
    quota_fields: Mapping[str, str] = quota.TITLES
    queue_fields: Mapping[str, str] = {}
    limit_fields: tuple[str, ...] = ("nominal",)
    zero_fields: tuple[str, ...] = ()

    def place(self, subject: TargetRecord) -> ObjectRef:
        return place(subject)

    def offers(self, subject: TargetRecord, setup: Setup) -> dict[str, Availability]:
        if isinstance(subject, QueueRecord):
            offers = stopping.offers(subject) | closing.offers(subject) | quota.offers(subject)
        else:
            offers = workloads.offers(subject)
        reasons = configuration.unsupported(subject, setup)
        return offers | {operation: Availability(why_not=why) for operation, why in reasons.items()}

    def check(self, edit: Edit, subject: TargetRecord, around: ClusterState) -> Edit:
        if not isinstance(subject, QueueRecord):
            return workloads.check(edit, around)
        return quota.check(edit, subject) if edit.action == Operation.SET_QUOTA else edit

    def plan(self, edit: Edit, subject: TargetRecord, around: ClusterState) -> PlannedChange:
        if isinstance(subject, QueueRecord):
            return _QUEUE_PLANS[edit.action](edit, subject, around)
        return _WORKLOAD_PLANS[edit.action](edit, subject, around)

    def followers(self, queue: QueueRecord, around: ClusterState) -> list[QueueKey]:
        return closing.followers(queue, around) if queue.level == Level.CLUSTER_QUEUE else []

    def quota_of(
        self, queue: QueueRecord, around: ClusterState
    ) -> dict[FlavorResource, dict[str, Decimal | None]]:
        return quota.of(queue)

    def value_of(self, queue: QueueRecord, key: SettingKey) -> str | None:
        if key == PAUSED:
            return stopping.state_of(queue)
        if key == CLOSED:
            is_closed = queue.is_closed and not queue.follows_parent
            return (Operation.CLOSE if is_closed else Operation.OPEN).value
        amount = quota.of(queue).get((key.flavor, key.resource), {}).get(key.name)
        return None if amount is None else as_quantity(key.resource, amount)

    def refuses_jobs(self, queue: QueueRecord) -> bool:
        return queue.is_closed

    def share_field(self, setup: Setup) -> str:
        return "nominal"

    def right_for(self, operation: str, subject: TargetRecord, options: Options) -> Right:
        if operation == Operation.SET_PRIORITY and isinstance(subject, WorkloadRecord):
            return Right("patch", *workloads.job_place(subject))
        return Right("patch", *place(subject))

    def rights(self, options: Options) -> dict[Right, str]:
        purposes = {
            kinds.CLUSTER_QUEUE: "every action on a ClusterQueue",
            kinds.LOCAL_QUEUE: "every action on a LocalQueue",
            kinds.COHORT: "setting a Cohort's quota",
            kinds.WORKLOAD: "every action on a Workload",
        } | {kind: f"setting the priority of a {kind.name}" for kind in JOB_KINDS}
        return {
            Right(verb, kind): purpose
            for kind, purpose in purposes.items()
            for verb in ("get", "patch")
        } | {Right("list", kind): "closing a queue" for kind in closing_policies.IN_FORCE.lists}
