"""The actions that pause, drain or close queues, and those that end that."""

from collections.abc import Mapping

from msgspec.structs import replace

from dashboard.actions.catalog.base import Action, right_for
from dashboard.actions.catalog.fields import Names, QueueName, Time, undo_time
from dashboard.actions.planner import PlanningContext, StepSpec
from dashboard.domain.edits import BadField, Operation
from dashboard.domain.intents import CLOSED, PAUSED, Hold, Reconcile, Release
from dashboard.domain.queues import Hierarchy, Level
from dashboard.kube.kinds import Right
from dashboard.models import Queue
from dashboard.models.audit import Target
from dashboard.schedulers.changes import Availability, require_known


class Pause(Action):
    name, button, verb = "pause", "Pause queue", "Pause"

    until = undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        state = self.queue.adapter.actor.value_of(context.queue(self.queue), PAUSED)
        if self.until and state == Operation.DRAIN:
            raise BadField(
                "until",
                "A pause ends the drain, which its undo would not bring back. "
                "A maintenance window adds a hold, and leaves the drain as it is.",
            )
        return [StepSpec(self.queue, Hold(Operation.PAUSE, ends_drain=True))]


class Resume(Action):
    name, button, verb = "resume", "Resume queue", "Resume"

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return [StepSpec(self.queue, Release(Operation.RESUME))]


class Drain(Action):
    name, button, verb = "drain", "Drain queue", "Drain"
    evicts = True

    confirm = QueueName(
        "Type {name} to confirm", "The queue's name, as a guard against a slip.", is_previewed=False
    )

    @classmethod
    def explains_absence(cls, obj: Queue) -> bool:
        return obj.level != Level.COHORT

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return [StepSpec(self.queue, Hold(Operation.DRAIN))]


class Close(Action):
    name, button, verb = "close", "Close queue", "Close"

    until = undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        own = StepSpec(self.queue, Hold(Operation.CLOSE))
        return [own, *follower_steps(self.queue, context, closes=True)]


class Open(Action):
    name, button, verb = "open", "Open queue", "Open"

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        own = StepSpec(self.queue, Release(Operation.OPEN))
        return [own, *follower_steps(self.queue, context, closes=False)]


def follower_steps(queue: Queue, context: PlanningContext, *, closes: bool) -> list[StepSpec]:
    """Return a step for each queue below that may follow. One with a close of its own does not."""
    records = context.records
    return [
        StepSpec(context.rows[key], Reconcile(CLOSED), is_vital=False)
        for key in queue.adapter.actor.followers(context.queue(queue), context.cluster_state)
        if records[key].follows_parent or records[key].is_closed != closes
    ]


def _pausable(queue: Queue, context: PlanningContext) -> dict[str, Queue]:
    """Return the queues that a window on this one can take, by name."""
    rows = context.rows
    if queue.level != Level.COHORT:
        return {str(row): row for key, row in sorted(rows.items()) if key.level == queue.level}
    below = Hierarchy.of(rows).below([queue.key])
    return {key.name: rows[key] for key in sorted(below) if key.level == Level.CLUSTER_QUEUE}


def _other_queues(queue: Queue, context: PlanningContext, _: object) -> dict[str, str]:
    pausable = _pausable(queue, context)
    return {
        name: name for name, row in pausable.items() if row != queue and context.is_visible(row)
    }


class Maintenance(Action):
    name, button, verb = "maintenance", "Maintenance window", "Plan a window for"
    intro = "The queues are paused for that time: they accept jobs, start none and evict none."
    success_message = "The window has begun."
    is_long_running = True

    queues = Names(
        "Queues",
        "It also pauses these. Where there are queues below, it pauses only these, or else all.",
        choices=_other_queues,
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
        if obj.level == Level.COHORT:  # It may take any of the queues below.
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
        queue, choices = self.queue, _pausable(self.queue, context)
        where = f" under {queue}" if queue.level == Level.COHORT else ""
        seen = [name for name, row in choices.items() if context.is_visible(row)]
        names = [
            require_known("queues", name, seen, f"There is no queue {{}}{where}.")
            for name in self.queues
        ]
        names = (names or list(choices)) if queue.level == Level.COHORT else [str(queue), *names]
        if not names:
            raise BadField("queues", f"{queue} has no queues under it.")
        hold = Hold(Operation.PAUSE)
        return [StepSpec(choices[name], hold, is_vital=False) for name in dict.fromkeys(names)]
