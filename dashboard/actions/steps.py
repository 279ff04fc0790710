"""An action's list of steps: adding to it, calling it off, and what is worth another try."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import takewhile
from typing import NamedTuple

from django.db import transaction
from django.db.models import F

from dashboard.actions.errors import (
    ActionError,
    Busy,
    Changed,
    Conflict,
    Gone,
    Reverted,
    Unavailable,
)
from dashboard.actions.planner import PlannedStep, PlanningContext
from dashboard.collect import intents
from dashboard.domain.edits import Edit
from dashboard.domain.quantity import say_amount
from dashboard.domain.queues import QueueRecord
from dashboard.models import ActionOutcome, AuditEntry, Step
from dashboard.schedulers.changes import PlannedChange

_MAX_WORKAROUND_STEPS = 30


class ShrinkProgress(NamedTuple):
    resource: str
    allocated: Decimal | None
    limit: Decimal | None

    @property
    def excess(self) -> Decimal:
        return (
            max(Decimal(), self.allocated - self.limit)
            if self.allocated and self.limit is not None
            else Decimal()
        )

    @property
    def is_reached(self) -> bool:
        return self.limit is None or (self.allocated is not None and self.allocated <= self.limit)


def shrink_progress(step: Step, context: PlanningContext) -> ShrinkProgress | None:
    """None until a poll has shown the steps before it."""
    queue, cluster = step.queue, context.installation.cluster
    earlier = step.entry.steps.filter(position__lt=step.position).order_by("-changed_at").first()
    if not (queue and earlier and cluster.polled_at and earlier.changed_at < cluster.polled_at):
        return None
    if context.installation.polled_version(queue.record) < earlier.version:
        return None
    held = (
        each.allocated
        for each in queue.stats.usage
        if each.flavor_resource == step.edit.flavor_resource
    )
    return ShrinkProgress(
        step.edit.resource, next(held, Decimal()), _shrink_limit(step.edit, queue.record, context)
    )


def check_wait(step: Step, context: PlanningContext) -> bool:
    """Tells whether the wait is over."""
    if not (step.queue and (progress := shrink_progress(step, context))):
        return False
    if step.is_gone:
        step.end(ActionOutcome.FAILED, f"{step.queue} was deleted meanwhile.")
    elif progress.is_reached:
        held = say_amount(progress.resource, progress.allocated or Decimal())
        step.end(ActionOutcome.SUCCEEDED, f"It held {held}.")
    elif not step.entry.steps.filter(
        stands=True, answered_by__entry=step.entry_id, is_detour=False
    ).exists():
        step.end(
            ActionOutcome.CANCELLED,
            "Its pause was ended before its allocation had fallen that far.",
        )
    return step.outcome != ActionOutcome.SCHEDULED


def _shrink_limit(edit: Edit, queue: QueueRecord, context: PlanningContext) -> Decimal | None:
    """Return what a shrink waits for: the least of the fields that it has set, as they are now."""
    actor = context.installation.adapter.actor
    now = actor.quota_of(queue, context.cluster_state).get(edit.flavor_resource, {})
    limits = (now.get(name) for name in edit.values if name in actor.limit_fields)
    return min((limit for limit in limits if limit is not None), default=None)


def change_columns(change: PlannedChange | None) -> dict[str, str]:
    return {name: getattr(change, name, "") for name in ("setting", "before", "after")}


@transaction.atomic
def save_planned_steps(entry: AuditEntry, plan: Sequence[PlannedStep]) -> list[Step]:
    steps: list[Step] = []
    for place, planned in enumerate(plan):
        target, desired, is_vital, answers = planned.spec
        change = planned.change
        is_visible = planned.is_main and is_vital and not entry.starts_at
        steps.append(
            entry.add_step(
                place,
                target,
                planned.edit,
                intent=None if isinstance(desired, Edit) else desired,
                is_vital=is_vital,
                answers=steps[answers] if isinstance(answers, int) else answers,
                expected=change.mark if change and is_visible else None,
                **change_columns(change),
            )
        )
    return steps


def free_positions(step: Step, before: int, after: int) -> int:
    """Free so many positions around the step, and return the first of them."""
    later = Step.objects.filter(entry=step.entry_id, position__gt=step.position)
    later.update(position=F("position") + before + after)
    step.position += before
    step.save()
    return step.position - before


@transaction.atomic
def move_after_workaround(step: Step) -> None:
    """Put the step after those that end its detour, so that a later try takes a new one."""
    later = step.entry.steps.filter(position__gt=step.position).order_by("position")
    closing = [one.pk for one in takewhile(lambda one: one.is_detour and one.answers_id, later)]
    later.filter(pk__in=closing).update(position=F("position") - 1)
    step.position += len(closing)
    step.save()
    # It may be tried for days.
    detours = step.entry.steps.filter(is_detour=True, uid=step.uid).order_by("-position")
    detours.filter(
        pk__in=list(detours.values_list("pk", flat=True)[_MAX_WORKAROUND_STEPS:])
    ).delete()


def cancel_remaining(entry: AuditEntry, message: str) -> str:
    """Drop the steps that are left and the undo. Return what that was, in words."""
    steps = _steps_to_cancel(entry)
    if not (steps or entry.awaits_undo):
        raise Conflict(
            "Half a move is being put back, and would be lost without that. To end it, set the "
            "queue's quota."
        )
    with intents.locked(entry.cluster_id):
        for pk in steps:
            if step := Step.objects.filter(pk=pk, outcome=ActionOutcome.SCHEDULED).first():
                step.give_up(ActionOutcome.CANCELLED, message)
        entry.awaits_undo = False
        entry.save()
        entry.sum_up()
        intents.keep(entry.concerns if entry.concerns and entry.is_timed_undo else entry)
    return f"the rest of the {entry.noun}" if steps else f"the undo of the {entry.noun}"


def _steps_to_cancel(entry: AuditEntry) -> list[int]:
    """What an action must put back on its way is dropped only where nothing else is left."""
    left = entry.steps.filter(outcome=ActionOutcome.SCHEDULED).order_by("position")
    steps = [step for step in left if not step.rolls_back_a_move]
    # A shrink does not resume its queue: above its quota, its jobs could be reclaimed.
    is_shrink = any(step.edit.is_wait for step in steps)
    own = [step for step in steps if not (step.is_detour if is_shrink else step.tidies_up)]
    return [step.pk for step in own or steps]


def is_worth_retrying(step: Step, error: ActionError) -> bool:
    """What is to be put back with nobody watching is not given up while it is still ours."""
    if isinstance(error, Unavailable | Busy):
        return step.entry.has_begun
    is_not_ours = isinstance(error, Changed | Reverted) or (
        isinstance(error, Gone) and step.is_gone
    )
    return (step.tidies_up or step.entry.is_timed_undo) and not is_not_ours
