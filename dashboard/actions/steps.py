"""An action's list of steps: adding to it, and taking back what a failure leaves half done."""

from datetime import datetime

from django.db import transaction
from django.db.models import F, Max, Q, QuerySet

from dashboard.actions.errors import ActionError, Busy, Changed, Gone, PutBack, Unavailable
from dashboard.actions.plans import Plan
from dashboard.domain.edits import Action, Edit
from dashboard.models import AuditEntry, Outcome, Step
from dashboard.models.audit import Target, target_columns
from dashboard.schedulers.changes import Change

_TAKE_OVER = (Action.PAUSE, Action.CLOSE, Action.SET_QUOTA, Action.MAINTENANCE)


def add_step(
    entry: AuditEntry, position: int, target: Target, edit: Edit, **columns: object
) -> Step:
    return Step.objects.create(
        entry=entry,
        position=position,
        edit=edit,
        **{"uid": target.record.uid, **target_columns(target), **columns},
    )


def words_of(change: Change | None) -> dict[str, str]:
    return {name: getattr(change, name, "") for name in ("setting", "before", "after")}


@transaction.atomic
def add_planned(entry: AuditEntry, plan: Plan) -> list[Step]:
    # From here on, a change is no sign that an earlier request has arrived after all.
    lost = Step.objects.filter(
        is_watched=True, outcome=Outcome.FAILED, entry__cluster=entry.cluster
    )
    uids = {each.part.target.record.uid for each in plan.steps}
    lost.filter(pk__in=[pk for pk, uid in lost.values_list("pk", "uid") if uid in uids]).update(
        is_watched=False
    )
    steps: list[Step] = []
    for place, planned in enumerate(plan.steps):
        target, edit, is_vital, answers = planned.part
        change = planned.change
        is_seen = planned.is_main and is_vital and not entry.starts_at
        steps.append(
            add_step(
                entry,
                place,
                target,
                edit,
                is_vital=is_vital,
                answers=steps[answers] if isinstance(answers, int) else answers,
                expected=change.mark if change and is_seen else None,
                **words_of(change),
            )
        )
    return steps


def add_reversal(entry: AuditEntry, position: int, of: Step) -> Step | None:
    if not (of.target and of.undo):
        return None
    return add_step(
        entry,
        position,
        of.target,
        of.undo,
        uid=of.uid,
        is_vital=of.is_vital and entry != of.entry,
        answers=of,
        setting=of.setting,
        before=of.after,
        after=of.before,
    )


def make_room(step: Step, before: int, after: int) -> int:
    """For so many steps around it. Gives the first of their positions."""
    later = Step.objects.filter(entry=step.entry_id, position__gt=step.position)
    later.update(position=F("position") + before + after)
    step.position += before
    step.save()
    return step.position - before


@transaction.atomic
def give_up(step: Step, outcome: Outcome, message: str) -> None:
    """Without a vital step, the later ones are dropped and the earlier ones taken back."""
    step.end(outcome, message)
    if not step.is_vital:
        return
    entry, steps = step.entry, Step.objects.filter(entry=step.entry_id)
    steps.filter(outcome=Outcome.SCHEDULED).exclude(answers__entry=entry).update(
        outcome=Outcome.SKIPPED
    )
    position = steps.aggregate(last=Max("position"))["last"]
    standing = steps.filter(is_vital=True, stands=True).exclude(answered_by__entry=entry)
    for offset, earlier in enumerate(standing.order_by("-position"), 1):
        add_reversal(entry, position + offset, earlier)


def own_steps_left(entry: AuditEntry) -> QuerySet[Step]:
    """Without those that only put back what it has changed on its way."""
    left = entry.steps.filter(outcome=Outcome.SCHEDULED)
    # A queue that is resumed while above its quota can have its jobs reclaimed.
    is_shrink = entry.what == Action.SHRINK
    return left.filter(is_detour=False) if is_shrink else left.exclude(answers__entry=entry)


def call_off(entry: AuditEntry, steps: QuerySet[Step], message: str) -> str:
    """Drops these steps and the undo. Gives what that was, in words."""
    what = f"the rest of the {entry.what}" if steps.exists() else f"the undo of the {entry.what}"
    while step := steps.order_by("position").first():
        give_up(step, Outcome.CANCELLED, message)
    entry.awaits_undo = False
    entry.save()
    entry.sum_up()
    return what


def is_worth_retrying(step: Step, error: ActionError) -> bool:
    """What is to be put back with nobody watching is not given up while it is still ours."""
    entry = step.entry
    if isinstance(error, Unavailable | Busy):
        return entry.has_begun
    is_not_ours = isinstance(error, Changed | PutBack) or (isinstance(error, Gone) and step.is_gone)
    puts_back = step.tidies_up or bool(step.answers and entry.starts_at)
    is_half_done = step.is_vital and entry.steps.filter(is_vital=True, stands=True).exists()
    # A detour is ended first, and would be taken anew at each try.
    is_held_open = step.is_in_detour and not step.is_detour
    return puts_back and not (is_not_ours or is_half_done or is_held_open)


def _ends_sooner(until: datetime | None) -> Q:
    is_timed = Q(entry__awaits_undo=True) & (Q(entry__until__lt=until) if until else Q())
    return is_timed | Q(answered_by__outcome=Outcome.SCHEDULED)


@transaction.atomic
def take_over(step: Step) -> None:
    """For a step that finds its edit in force. Pausing again for longer keeps a queue paused."""
    earlier = (
        step.rivals()
        .exclude(entry__what=Action.MOVE)
        .filter(_ends_sooner(step.entry.until))
        .first()
    )
    if earlier is None or step.is_detour or step.entry.what not in _TAKE_OVER:
        return step.end(Outcome.UNCHANGED, step.message)
    step.undo, step.left, step.version, step.stands = (
        earlier.undo,
        earlier.left,
        earlier.version,
        True,
    )
    earlier.undo, earlier.stands = None, False
    earlier.save()
    return step.end(
        Outcome.UNCHANGED, f"It takes over from the {earlier.entry.what} by {earlier.entry.who}."
    )


def left_alone(step: Step) -> str:
    return f"Someone has changed {step.setting} meanwhile, so it is left as it is."
