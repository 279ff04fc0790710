"""Manages an action's stored steps: adds, reorders and cancels them, and decides on retries.

A workaround is a sequence of extra steps around an edit that the scheduler would refuse in the
queue's current state. Its steps have `is_workaround` set."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import takewhile
from typing import NamedTuple

from django.db import transaction
from django.db.models import F

from dashboard.actions import errors
from dashboard.actions.planner import PlannedStep, PlanningContext
from dashboard.collect import intents
from dashboard.domain.edits import Edit
from dashboard.domain.quantity import format_amount
from dashboard.models import ActionOutcome, ActionStep, AuditEntry
from dashboard.schedulers.changes import PlannedChange

_MAX_WORKAROUND_STEPS = 30


class ShrinkProgress(NamedTuple):
    """Compares what a shrinking queue holds with its new limit. None means unknown or no limit."""

    resource: str
    allocated: Decimal | None
    limit: Decimal | None

    @property
    def excess(self) -> Decimal:
        if self.allocated is None or self.limit is None:
            return Decimal()
        return max(Decimal(), self.allocated - self.limit)

    @property
    def is_reached(self) -> bool:
        return self.limit is None or (self.allocated is not None and self.allocated <= self.limit)


def shrink_progress(step: ActionStep, context: PlanningContext) -> ShrinkProgress | None:
    """Compare a shrinking queue's usage with its limit. Return None until a poll shows the edit."""
    queue, edit, cluster = step.queue, step.edit, context.installation.cluster
    earlier = step.entry.steps.filter(position__lt=step.position).order_by("-changed_at").first()
    if not (queue and earlier and cluster.polled_at and earlier.changed_at < cluster.polled_at):
        return None
    if context.installation.polled_version(queue.record) < earlier.version:
        return None
    allocated = {usage.flavor_resource: usage.allocated for usage in queue.stats.usage}
    # The shrink waits for the lowest of the fields that it has set, at their current values.
    actor = context.installation.adapter.actor
    quota = actor.editable_quota(queue.record, context.cluster_state).get(edit.flavor_resource, {})
    limits = (quota.get(name) for name in edit.values if name in actor.limit_fields)
    lowest = min((limit for limit in limits if limit is not None), default=None)
    return ShrinkProgress(edit.resource, allocated.get(edit.flavor_resource, Decimal()), lowest)


def check_wait(step: ActionStep, context: PlanningContext) -> bool:
    """End a shrink's wait if the queue fits, is gone or was resumed. Tell whether it has ended."""
    if not (step.queue and (progress := shrink_progress(step, context))):
        return False
    steps_in_force = step.entry.steps.filter(stands=True, is_workaround=False)
    pause = steps_in_force.filter(reverted_by__entry=step.entry_id)
    if step.is_gone:
        step.end(ActionOutcome.FAILED, f"{step.queue} was deleted meanwhile.")
    elif progress.is_reached:
        held = format_amount(progress.resource, progress.allocated or Decimal())
        step.end(ActionOutcome.SUCCEEDED, f"It held {held}.")
    elif not pause.exists():
        message = "Its pause was ended before its allocation had fallen that far."
        step.end(ActionOutcome.CANCELLED, message)
    return step.outcome != ActionOutcome.SCHEDULED


def change_columns(change: PlannedChange | None) -> dict[str, str]:
    """Return the columns that describe the change in an audit entry or a step."""
    return {name: getattr(change, name, "") for name in ("setting", "before", "after")}


@transaction.atomic
def save_planned_steps(entry: AuditEntry, planned_steps: Sequence[PlannedStep]) -> list[ActionStep]:
    steps: list[ActionStep] = []
    for position, planned in enumerate(planned_steps):
        target, desired, is_required, reverts = planned.spec
        # A step that starts now must still find the value that the user saw in the preview.
        checks_value = planned.is_main and is_required and not entry.starts_at
        step = entry.add_step(
            position,
            target,
            planned.edit,
            intent=None if isinstance(desired, Edit) else desired,
            is_required=is_required,
            reverts=steps[reverts] if isinstance(reverts, int) else reverts,
            expected=planned.change.mark if planned.change and checks_value else None,
            **change_columns(planned.change),
        )
        steps.append(step)
    return steps


def free_positions(step: ActionStep, before: int, after: int) -> int:
    """Free this many positions before and after the step, and return the first of them."""
    later = ActionStep.objects.filter(entry=step.entry_id, position__gt=step.position)
    later.update(position=F("position") + before + after)
    step.position += before
    step.save()
    return step.position - before


@transaction.atomic
def move_after_workaround(step: ActionStep) -> None:
    """Move the step behind its workaround's clean-up, so that a retry starts a new workaround."""
    later = step.entry.steps.filter(position__gt=step.position).order_by("position")
    clean_up = list(takewhile(lambda other: other.is_workaround and other.reverts_id, later))
    later.filter(pk__in=[other.pk for other in clean_up]).update(position=F("position") - 1)
    step.position += len(clean_up)
    step.save()
    # The step may be retried for days, so only the latest workarounds are kept.
    workarounds = step.entry.steps.filter(is_workaround=True, uid=step.uid).order_by("-position")
    oldest = list(workarounds.values_list("pk", flat=True)[_MAX_WORKAROUND_STEPS:])
    workarounds.filter(pk__in=oldest).delete()


def cancel_remaining(entry: AuditEntry, message: str) -> dict[str, str]:
    """Cancel the remaining steps and the timed undo. Return the cancellation's audit columns."""
    step_pks = _steps_to_cancel(entry)
    if not (step_pks or entry.awaits_undo):
        raise errors.Conflict(
            "Half a move is being put back, and would be lost without that. To end it, set the "
            "queue's quota."
        )
    with intents.locked(entry.cluster_id):
        for pk in step_pks:
            if step := ActionStep.objects.filter(pk=pk, outcome=ActionOutcome.SCHEDULED).first():
                step.give_up(ActionOutcome.CANCELLED, message)
        entry.awaits_undo = False
        entry.save()
        entry.sum_up()
        intents.keep(entry.concerns if entry.concerns and entry.is_timed_undo else entry)
    what = f"the rest of the {entry.noun}" if step_pks else f"the undo of the {entry.noun}"
    outcome = ActionOutcome.SUCCEEDED
    return {"setting": what, "before": "planned", "after": "cancelled", "outcome": outcome}


def _steps_to_cancel(entry: AuditEntry) -> list[int]:
    """Return the steps to cancel. Clean-up steps are among them only if no others are left."""
    scheduled = entry.steps.filter(outcome=ActionOutcome.SCHEDULED).order_by("position")
    steps = [step for step in scheduled if not step.rolls_back_a_move]
    # A shrink does not resume its queue: above its quota, its jobs could be reclaimed.
    is_shrink = any(step.edit.is_wait for step in steps)
    main = [step for step in steps if not (step.is_workaround if is_shrink else step.tidies_up)]
    return [step.pk for step in main or steps]


def is_worth_retrying(step: ActionStep, error: errors.ActionError) -> bool:
    """Tell whether to try the step again after the next poll.

    A step that reverts a change in the background is retried until someone else changes the setting
    or deletes the object."""
    if isinstance(error, errors.Unavailable | errors.Busy):
        return step.entry.has_begun
    was_changed = isinstance(error, errors.Changed | errors.Reverted)
    was_deleted = isinstance(error, errors.Gone) and step.is_gone
    return (step.tidies_up or step.entry.is_timed_undo) and not (was_changed or was_deleted)
