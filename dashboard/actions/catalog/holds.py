"""Defines the actions that pause, resume, close and open a queue."""

from dashboard.actions.catalog.base import Action
from dashboard.actions.catalog.fields import undo_time
from dashboard.actions.planner import PlanningContext, StepSpec
from dashboard.domain.edits import BadField, Operation
from dashboard.domain.intents import CLOSED, PAUSED, Hold, Reconcile, Release
from dashboard.models import Queue


class Pause(Action):
    name, button, verb = "pause", "Pause queue", "Pause"
    icon = "pause"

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
    icon = "play"

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return [StepSpec(self.queue, Release(Operation.RESUME))]


class Close(Action):
    name, button, verb = "close", "Close queue", "Close"
    icon = "circle-slash"

    until = undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        close = StepSpec(self.queue, Hold(Operation.CLOSE))
        return [close, *follower_steps(self.queue, context, closes=True)]


class Open(Action):
    name, button, verb = "open", "Open queue", "Open"
    icon = "circle-check"

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        release = StepSpec(self.queue, Release(Operation.OPEN))
        return [release, *follower_steps(self.queue, context, closes=False)]


def follower_steps(queue: Queue, context: PlanningContext, *, closes: bool) -> list[StepSpec]:
    """Return a step for each queue below that closes or opens with this one.

    A queue that was closed by itself stays closed."""
    records = context.records
    return [
        StepSpec(context.rows[key], Reconcile(CLOSED), is_required=False)
        for key in queue.adapter.actor.followers(context.queue(queue), context.cluster_state)
        if records[key].follows_parent or records[key].is_closed != closes
    ]
