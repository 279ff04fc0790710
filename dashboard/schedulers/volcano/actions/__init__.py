"""Volcano's actions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal

from dashboard.domain.edits import Edit, Operation, TargetRecord
from dashboard.domain.intents import CLOSED, PAUSED, SettingKey
from dashboard.domain.quantity import as_quantity
from dashboard.domain.queues import FlavorResource, QueueKey, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.kinds import Right
from dashboard.schedulers.base import Options
from dashboard.schedulers.changes import Availability, ObjectRef, PlannedChange
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.actions import closing, pausing, priority, quota
from dashboard.schedulers.volcano.configuration import CAPACITY
from dashboard.schedulers.volcano.kinds import COMMAND, JOB, POD_GROUP, QUEUE, SHUT_STATES

# These edit a Queue's spec, which takes a detour while it is Closing.
_SPEC_PLANS: dict[str, Callable[[Edit, QueueRecord, ClusterState], PlannedChange]] = {
    Operation.PAUSE: pausing.plan,
    Operation.RESUME: pausing.plan,
    Operation.SET_QUOTA: quota.plan,
}
_WORKLOAD_PLANS: dict[str, Callable[[Edit, WorkloadRecord, ClusterState], PlannedChange]] = {
    Operation.SET_PRIORITY: priority.plan,
}


class VolcanoActor:
    quota_fields: Mapping[str, str] = quota.TITLES
    queue_fields: Mapping[str, str] = {quota.WEIGHT: "Weight"}
    limit_fields: tuple[str, ...] = ("capability", "deserved")
    zero_fields: tuple[str, ...] = ("deserved", "guarantee")

    def place(self, subject: TargetRecord) -> ObjectRef:
        if isinstance(subject, QueueRecord):
            return ObjectRef(QUEUE, name=subject.name)
        return priority.place(subject)

    def offers(self, subject: TargetRecord, setup: Setup) -> dict[str, Availability]:
        if not isinstance(subject, QueueRecord):
            return priority.offers(subject)
        return pausing.offers(subject) | closing.offers(subject) | quota.offers(subject)

    def check(self, edit: Edit, subject: TargetRecord, around: ClusterState) -> Edit:
        if not isinstance(subject, QueueRecord):
            return priority.check(edit, around)
        return quota.check(edit, subject, around) if edit.action == Operation.SET_QUOTA else edit

    def plan(self, edit: Edit, subject: TargetRecord, around: ClusterState) -> PlannedChange:
        if not isinstance(subject, QueueRecord):
            return _WORKLOAD_PLANS[edit.action](edit, subject, around)
        if edit.action in closing.ACTIONS:
            return closing.plan(edit, subject, around)
        change = _SPEC_PLANS[edit.action](edit, subject, around)
        if subject.reported.state != closing.CLOSING:
            return change
        return replace(change, detour=closing.DETOUR, effects=(*change.effects, closing.OF_DETOUR))

    def followers(self, queue: QueueRecord, around: ClusterState) -> list[QueueKey]:
        return []  # Its controller takes the children along.

    def quota_of(
        self, queue: QueueRecord, around: ClusterState
    ) -> dict[FlavorResource, dict[str, Decimal | None]]:
        return quota.of(queue, around)

    def value_of(self, queue: QueueRecord, key: SettingKey) -> str | None:
        if key == PAUSED:
            return (Operation.PAUSE if queue.is_paused else Operation.RESUME).value
        if key == CLOSED:
            is_closed = self.refuses_jobs(queue) and not queue.follows_parent
            return (Operation.CLOSE if is_closed else Operation.OPEN).value
        if key.name == quota.WEIGHT:
            return str(queue.weight)
        amount = quota.of(queue, ClusterState({})).get((None, key.resource), {}).get(key.name)
        return None if amount is None else as_quantity(key.resource, amount)

    def refuses_jobs(self, queue: QueueRecord) -> bool:
        return queue.reported.state in SHUT_STATES

    def share_field(self, setup: Setup) -> str:
        return "deserved" if setup.policy in CAPACITY else "capability"

    def right_for(self, operation: str, subject: TargetRecord, options: Options) -> Right:
        if operation in (Operation.CLOSE, Operation.OPEN):
            return Right("create", COMMAND, options[closing.COMMAND_NAMESPACE.name])
        return Right("patch", *self.place(subject))

    def rights(self, options: Options) -> dict[Right, str]:
        namespace = options[closing.COMMAND_NAMESPACE.name]
        return {
            Right("get", QUEUE): "every action on a Queue",
            Right("create", COMMAND, namespace): "closing and opening a Queue",
            Right("patch", QUEUE): "pausing a Queue, and setting its quota",
            Right("patch", QUEUE, subresource="status"): "editing a Queue that is Closing",
        } | {
            Right(verb, kind): f"setting the priority of {what}"
            for kind, what in ((JOB, "a vcjob"), (POD_GROUP, "other jobs"))
            for verb in ("get", "patch")
        }
