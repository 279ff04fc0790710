"""An action's list of steps: adding to it, calling it off, and what is worth another try."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import F, QuerySet

from dashboard.actions.errors import ActionError, Busy, Changed, Gone, PutBack, Unavailable
from dashboard.actions.planner import Planned
from dashboard.collect import intents
from dashboard.domain.edits import Edit
from dashboard.models import AuditEntry, Outcome, Step
from dashboard.schedulers.changes import Change


def words_of(change: Change | None) -> dict[str, str]:
    return {name: getattr(change, name, "") for name in ("setting", "before", "after")}


@transaction.atomic
def add_planned(entry: AuditEntry, plan: Sequence[Planned]) -> list[Step]:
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


def call_off(entry: AuditEntry, message: str) -> str:
    """Drop the steps that are left and the undo. Return what that was, in words."""
    steps = _to_cancel(entry)
    what = f"the rest of the {entry.what}" if steps.exists() else f"the undo of the {entry.what}"
    with intents.locked(entry.cluster_id):
        for pk in list(steps.order_by("position").values_list("pk", flat=True)):
            if step := steps.filter(pk=pk).first():
                step.give_up(Outcome.CANCELLED, message)
        entry.awaits_undo = False
        entry.save()
        entry.sum_up()
        intents.keep(entry.concerns if entry.concerns and entry.is_timed_undo else entry)
    return what


def _to_cancel(entry: AuditEntry) -> QuerySet[Step]:
    """What an action must put back on its way is dropped only where nothing else is left."""
    left = entry.steps.filter(outcome=Outcome.SCHEDULED)
    # A shrink does not resume its queue: above its quota, its jobs could be reclaimed.
    is_shrink = any(step.edit.is_wait for step in left)
    own = left.filter(is_detour=False) if is_shrink else left.exclude(answers__entry=entry)
    return own if own.exists() else left


def is_worth_retrying(step: Step, error: ActionError) -> bool:
    """What is to be put back with nobody watching is not given up while it is still ours."""
    if isinstance(error, Unavailable | Busy):
        return step.entry.has_begun
    is_not_ours = isinstance(error, Changed | PutBack) or (isinstance(error, Gone) and step.is_gone)
    # A detour is ended first, and would be taken anew at each try.
    is_held_open = step.is_in_detour and not step.is_detour
    return (step.tidies_up or step.entry.is_timed_undo) and not (is_not_ours or is_held_open)
