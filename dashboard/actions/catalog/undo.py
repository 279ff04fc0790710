"""Defines the actions on an audit entry: undoing it, and cancelling what it has still to do."""

from collections.abc import Mapping

from dashboard.actions.catalog.base import Action, right_for
from dashboard.actions.catalog.queues import follower_steps
from dashboard.actions.errors import Conflict
from dashboard.actions.planner import Planner, PlanningContext, StepSpec
from dashboard.collect.intents import settings_if_kept
from dashboard.domain.intents import CLOSED, Hold, Transfer
from dashboard.kube.kinds import Right
from dashboard.models import ActionOutcome, AuditEntry, Queue
from dashboard.models.audit import Target
from dashboard.queries.audit import load_steps, undoable_steps
from dashboard.schedulers.changes import Availability


class _EntryAction(Action):
    applies_to = AuditEntry

    @classmethod
    def object_names(cls, obj: AuditEntry) -> tuple[str, str]:
        return f"the {obj.noun}", f"the {obj.noun} of {obj.subject}"

    @classmethod
    def needed_rights(cls, obj: AuditEntry) -> list[tuple[Target, Right]]:
        """Require the same rights as the original action did."""
        return [
            (step.target, right_for(step.edit.action, obj, step.target.record))
            for step in load_steps(obj)
            if step.target and not (step.edit.is_wait or step.is_workaround)
        ]

    @property
    def entry(self) -> AuditEntry:
        assert isinstance(self.obj, AuditEntry)
        return self.obj

    def to_queue(self, context: PlanningContext) -> Queue | None:
        return self.entry.to_queue


class Undo(_EntryAction):
    name, button, verb = "undo", "Undo", "Undo"
    icon = "undo-2"

    @classmethod
    def availability(cls, obj: AuditEntry, operations: Mapping[str, Availability]) -> Availability:
        return Availability(bool(undoable_steps(obj)))

    @classmethod
    def label(cls, obj: AuditEntry) -> str:
        return "Undo now" if obj.awaits_undo else cls.button

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        """Revert each step that can still be undone. Children follow a parent's close or open."""
        specs = []
        for step in undoable_steps(AuditEntry.objects.get(pk=self.entry.pk)):  # Reload its steps.
            # A queue's step has an intent, to be withdrawn. A workload's has an opposite edit.
            if not (step.target and (desired := step.intent or step.undo)):
                continue
            specs.append(StepSpec(step.target, desired, step.is_required, step))
            if step.queue and step.intent and CLOSED in step.intent.keys:
                had_closed = isinstance(step.intent, Hold) != step.origin.is_withdrawn
                specs += follower_steps(step.queue, context, closes=not had_closed)
        if not specs:
            ended = self.entry.steps.exclude(ended_because="")
            raise Conflict(
                ended.values_list("ended_because", flat=True).first()
                or "There is nothing to undo: it changed nothing, is still under way, cannot be "
                "taken back, or its setting has been changed since."
            )
        return specs


class Cancel(_EntryAction):
    name, button, verb = "cancel", "Cancel", "Cancel"
    icon = "x"
    has_preview = False

    @classmethod
    def availability(cls, obj: AuditEntry, operations: Mapping[str, Availability]) -> Availability:
        return Availability(getattr(obj, "is_upcoming", False))  # See `annotate_upcoming`.

    @classmethod
    def label(cls, obj: AuditEntry) -> str:
        return cls.button if obj.is_under_way else "Cancel the undo"

    @classmethod
    def object_names(cls, obj: AuditEntry) -> tuple[str, str]:
        short, full = super().object_names(obj)
        return (short, full) if obj.is_under_way else ("the undo", f"the undo of {full}")

    @property
    def consequence(self) -> str:
        """Say what cancelling does. The form shows this in place of a preview."""
        entry = self.entry
        if not entry.is_under_way or (entry.is_timed_undo and not entry.has_changed_something):
            return "The change will stay as it is, with no end, until someone changes it."
        if entry.outcome == ActionOutcome.SCHEDULED:
            return "It will not start, and nothing is paused."
        steps = list(entry.steps.all())
        if any(step.edit.is_wait for step in steps):
            return (
                "Its remaining steps are dropped. The queue stays paused, with the lower quota: "
                "resumed now, its jobs could be evicted. You can then undo the shrink, or resume "
                "the queue, each with a preview."
            )
        if any(isinstance(step.intent, Transfer) for step in steps):
            return "Its remaining steps are dropped, and half a move is put back."
        return "Its remaining steps are dropped. What it has changed stays."

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return []

    def prepare(self, planner: Planner) -> None:
        """Plan the timed change as a permanent one, since its undo is cancelled."""
        entry = self.entry
        if entry.is_timed_undo or entry.is_under_way:
            return
        for step in entry.steps.filter(stands=True).select_related("queue"):
            if step.queue:
                current = planner.settings_of(step.queue, [])
                planner.settings[step.queue] = settings_if_kept(step, current)
