"""Plans Volcano's actions. Those on a queue are in `closing` and `quota`; a job's is here."""

from collections.abc import Mapping
from dataclasses import replace

from dashboard.domain.edits import BadField, Edit, Operation, TargetRecord
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.intents import CLOSED, PAUSED, SettingKey
from dashboard.domain.quantity import as_quantity
from dashboard.domain.queues import QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.workloads import UNSTARTED_STATES, WorkloadRecord, WorkloadState
from dashboard.kube.kinds import Right
from dashboard.schedulers import changes
from dashboard.schedulers.base import Actor, Options
from dashboard.schedulers.changes import NONE, Availability, BodyType, ObjectRef, PlannedChange
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.actions import closing, quota
from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES
from dashboard.schedulers.volcano.kinds import COMMAND, JOB, POD_GROUP, QUEUE
from dashboard.schedulers.volcano.submissions import priority_classes

_NEVER_INACTIVE = Availability(why_not="Volcano cannot set a job aside and keep its place in line.")
_PRIORITY_EFFECT = (
    "It moves among the Pending jobs or among the Inqueue ones. "
    "A Pending job does not displace an Inqueue one."
)


class VolcanoActor(Actor):
    quota_fields: Mapping[str, str] = quota.TITLES
    queue_fields: Mapping[str, str] = {quota.WEIGHT: "Weight"}
    limit_fields: tuple[str, ...] = ("capability", "deserved")
    zero_fields: tuple[str, ...] = ("deserved", "guarantee")
    movable_fields = quota.TITLES

    editable_quota = staticmethod(quota.editable_quota)
    refuses_jobs = staticmethod(closing.is_closed)

    def ref(self, target: TargetRecord) -> ObjectRef:
        if isinstance(target, QueueRecord):
            return ObjectRef(QUEUE, name=target.name)
        # A patch of a vcjob's PodGroup would be undone at the job's next sync.
        is_vcjob = (target.job_group, target.job_kind) == (JOB.group, JOB.name)
        return ObjectRef(JOB if is_vcjob else POD_GROUP, target.namespace, target.name)

    def operations_for(self, target: TargetRecord, setup: Setup) -> dict[str, Availability]:
        if isinstance(target, QueueRecord):
            offers = quota.pause_offers(target) | closing.operations_for(target)
            return offers | quota.quota_offers(target)
        return {
            Operation.SET_PRIORITY: Availability(target.state in UNSTARTED_STATES),
            Operation.DEACTIVATE: _NEVER_INACTIVE,
            Operation.REACTIVATE: _NEVER_INACTIVE,
        }

    def check(self, edit: Edit, target: TargetRecord, state: ClusterState) -> Edit:
        if isinstance(target, QueueRecord):
            sets_quota = edit.action == Operation.SET_QUOTA
            return quota.validate_edit(edit, target, state) if sets_quota else edit
        if (priorities := state.setup.priorities) is None:
            raise BadField("priority_class", "PriorityClasses cannot be read.")
        # Volcano would accept an unknown class, and could then make no pods.
        message = "There is no PriorityClass {}."
        changes.require_known("priority_class", edit.priority_class, priorities.by_class, message)
        return edit

    def plan(self, edit: Edit, target: TargetRecord, state: ClusterState) -> PlannedChange:
        if not isinstance(target, QueueRecord):
            return self._plan_priority(edit.priority_class, target, state)
        if edit.action in closing.ACTIONS:
            return closing.plan(edit, target, state)
        change = quota.PLANNERS[edit.action](edit, target, state)
        if target.reported.state != closing.CLOSING:
            return change
        effects = (*change.effects, closing.WORKAROUND_EFFECT)
        return replace(change, workaround=closing.WORKAROUND, effects=effects)

    def _plan_priority(self, name: str, job: WorkloadRecord, state: ClusterState) -> PlannedChange:
        """Patch only the name of the class, since Volcano refuses the job's whole manifest."""
        patch = {"spec": {"priorityClassName": name or None}}
        patched, classes = self.ref(job), priority_classes(state)
        priorities = {job.uid: classes[name]} if name in classes else {}
        warnings = []
        if job.state == WorkloadState.RESERVED or patched.kind == POD_GROUP:
            warnings.append("Pods that already exist keep their old priority.")
        if job.job_group not in ("", "apps", "batch", JOB.group, POD_GROUP.group):
            controller = f"The controller of its {job.job_kind}"
            warnings.append(f"{controller} owns the PodGroup, and may put it back.")
        return PlannedChange(
            setting="spec.priorityClassName",
            before=job.priority_class or NONE,
            after=name or NONE,
            is_in_force=job.priority_class == name,
            result=f"of the class {name}" if name else "without a class",
            request=changes.WriteRequest(BodyType.MERGE_PATCH, patched, patch),
            proposed_change=ProposedChange(priorities=priorities),
            undo=Edit(Operation.SET_PRIORITY, priority_class=job.priority_class),
            effects=(_PRIORITY_EFFECT,),
            warnings=tuple(warnings),
            refusal="" if job.state in UNSTARTED_STATES else "It is no longer waiting.",
            manifest=patch if patched.kind == JOB else None,
        )

    def value_of(self, queue: QueueRecord, key: SettingKey) -> str | None:
        """Return the queue's present value of a setting: its pause, state, weight or a quota."""
        if key == PAUSED:
            return (Operation.PAUSE if queue.is_paused else Operation.RESUME).value
        if key == CLOSED:
            is_closed = closing.is_closed(queue) and not queue.follows_parent
            return (Operation.CLOSE if is_closed else Operation.OPEN).value
        if key.name == quota.WEIGHT:
            return str(queue.weight)
        by_field = self.editable_quota(queue, ClusterState({})).get((None, key.resource), {})
        amount = by_field.get(key.name)
        return None if amount is None else as_quantity(key.resource, amount)

    def field_to_move(self, setup: Setup) -> str:
        return "deserved" if setup.policy in CAPACITY_POLICIES else "capability"

    def right_for(self, operation: str, target: TargetRecord, options: Options) -> Right:
        if operation in (Operation.CLOSE, Operation.OPEN):
            return Right("create", COMMAND, options[closing.COMMAND_NAMESPACE.name])
        return Right("patch", *self.ref(target))

    def rights(self, options: Options) -> dict[Right, str]:
        namespace = options[closing.COMMAND_NAMESPACE.name]
        return {
            Right("get", QUEUE): "every action on a Queue",
            Right("create", COMMAND, namespace): "closing and opening a Queue",
            Right("patch", QUEUE): "pausing a Queue, and setting its quota",
            Right("patch", QUEUE, subresource="status"): "editing a Queue that is Closing",
            Right("get", JOB): "setting the priority of a vcjob",
            Right("patch", JOB): "setting the priority of a vcjob",
            Right("get", POD_GROUP): "setting the priority of other jobs",
            Right("patch", POD_GROUP): "setting the priority of other jobs",
        }
