"""An action's list of steps: adding to it, calling it off, and what is worth another try."""

from collections.abc import Sequence
from itertools import takewhile

from django.db import transaction
from django.db.models import F

from dashboard.actions.errors import (
    ActionError,
    Busy,
    Changed,
    Conflict,
    Gone,
    PutBack,
    Unavailable,
)
from dashboard.actions.planner import PlannedStep
from dashboard.collect import intents
from dashboard.domain.edits import Edit
from dashboard.models import ActionOutcome, AuditEntry, Step
from dashboard.schedulers.changes import PlannedChange

_MOST_DETOUR_STEPS = 30


def words_of(change: PlannedChange | None) -> dict[str, str]:
    return {name: getattr(change, name, "") for name in ("setting", "before", "after")}


@transaction.atomic
def add_planned(entry: AuditEntry, plan: Sequence[PlannedStep]) -> list[Step]:
    steps: list[Step] = []
    for place, planned in enumerate(plan):
        target, work, is_vital, answers = planned.part
        change = planned.change
        is_seen = planned.is_main and is_vital and not entry.starts_at
        steps.append(
            entry.add_step(
                place,
                target,
                planned.edit,
                intent=None if isinstance(work, Edit) else work,
                is_vital=is_vital,
                answers=steps[answers] if isinstance(answers, int) else answers,
                expected=change.mark if change and is_seen else None,
                **words_of(change),
            )
        )
    return steps


def make_room(step: Step, before: int, after: int) -> int:
    """Free so many positions around the step, and return the first of them."""
    later = Step.objects.filter(entry=step.entry_id, position__gt=step.position)
    later.update(position=F("position") + before + after)
    step.position += before
    step.save()
    return step.position - before


@transaction.atomic
def leave_detour(step: Step) -> None:
    """Put the step after those that end its detour, so that a later try takes a new one."""
    later = step.entry.steps.filter(position__gt=step.position).order_by("position")
    closing = [one.pk for one in takewhile(lambda one: one.is_detour and one.answers_id, later)]
    later.filter(pk__in=closing).update(position=F("position") - 1)
    step.position += len(closing)
    step.save()
    # It may be tried for days.
    detours = step.entry.steps.filter(is_detour=True, uid=step.uid).order_by("-position")
    detours.filter(pk__in=list(detours.values_list("pk", flat=True)[_MOST_DETOUR_STEPS:])).delete()


def call_off(entry: AuditEntry, message: str) -> str:
    """Drop the steps that are left and the undo. Return what that was, in words."""
    steps = _to_cancel(entry)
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


def _to_cancel(entry: AuditEntry) -> list[int]:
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
    is_not_ours = isinstance(error, Changed | PutBack) or (isinstance(error, Gone) and step.is_gone)
    return (step.tidies_up or step.entry.is_timed_undo) and not is_not_ours
