"""Defines the actions that take queues out of service: a maintenance window and a drain."""

from collections.abc import Mapping

from msgspec.structs import replace

from dashboard.actions.catalog.base import Action, right_for
from dashboard.actions.catalog.fields import Names, QueueName, Time
from dashboard.actions.planner import PlanningContext, StepSpec
from dashboard.domain.edits import BadField, Operation
from dashboard.domain.intents import Hold
from dashboard.domain.queues import Hierarchy, Level
from dashboard.kube.kinds import Right
from dashboard.models import Queue
from dashboard.models.audit import Target
from dashboard.schedulers.changes import Availability, require_known


def _pausable_queues(queue: Queue, context: PlanningContext) -> dict[str, Queue]:
    """Return the queues that a maintenance window on this queue can include, by name."""
    rows = context.rows
    if queue.level != Level.COHORT:
        return {str(row): row for key, row in sorted(rows.items()) if key.level == queue.level}
    below = Hierarchy.of(rows).below([queue.key])
    return {key.name: rows[key] for key in sorted(below) if key.level == Level.CLUSTER_QUEUE}


def _queue_choices(queue: Queue, context: PlanningContext, _: object) -> dict[str, str]:
    pausable = _pausable_queues(queue, context).items()
    return {name: name for name, row in pausable if row != queue and context.is_visible(row)}


class Maintenance(Action):
    name, button, verb = "maintenance", "Maintenance window", "Plan a window for"
    icon = "wrench"
    intro = "The queues are paused for that time: they accept jobs, start none and evict none."
    success_message = "The window has begun."
    is_long_running = True

    queues = Names(
        "Queues",
        "It also pauses these. Where there are queues below, it pauses only these, or else all.",
        choices=_queue_choices,
        max_length=1000,
    )
    starts_at = Time("From", "Leave it empty to start now.")
    until = Time("Until", "Each queue is then resumed, unless something else still holds it.")

    @classmethod
    def availability(cls, obj: Queue, operations: Mapping[str, Availability]) -> Availability:
        return Availability(obj.level == Level.COHORT or not operations[Operation.PAUSE].why_not)

    @classmethod
    def needed_rights(cls, obj: Queue) -> list[tuple[Target, Right]]:
        record = obj.record
        if obj.level == Level.COHORT:  # The window may pause any cluster queue below it.
            record = replace(record, level=Level.CLUSTER_QUEUE, name="")
        return [(obj, right_for(Operation.PAUSE, obj, record))]

    def validate(self) -> None:
        super().validate()
        if self.starts_at and self.until and self.until <= self.starts_at:
            raise BadField("until", "It must end after it starts.")

    def validate_final(self) -> None:
        if not self.until:
            raise BadField("until", "Say when it ends.")

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        queue, choices = self.queue, _pausable_queues(self.queue, context)
        where = f" under {queue}" if queue.level == Level.COHORT else ""
        visible = [name for name, row in choices.items() if context.is_visible(row)]
        not_found = f"There is no queue {{}}{where}."
        names = [require_known("queues", name, visible, not_found) for name in self.queues]
        if queue.level != Level.COHORT:
            names = [str(queue), *names]
        elif not (names := names or list(choices)):
            raise BadField("queues", f"{queue} has no queues under it.")
        hold = Hold(Operation.PAUSE)
        return [StepSpec(choices[name], hold, is_required=False) for name in dict.fromkeys(names)]


class Drain(Action):
    name, button, verb = "drain", "Drain queue", "Drain"
    icon = "circle-arrow-down"
    evicts = True

    confirm = QueueName(
        "Type {name} to confirm", "The queue's name, as a guard against a slip.", is_previewed=False
    )

    @classmethod
    def explains_absence(cls, obj: Queue) -> bool:
        return obj.level != Level.COHORT

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return [StepSpec(self.queue, Hold(Operation.DRAIN))]
