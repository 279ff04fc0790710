"""What will happen as the loans and timed values end, and whether each can then be put back."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dashboard.actions.planner import PlannedStep, Planner, StepSpec
from dashboard.domain.edits import BadField
from dashboard.domain.intents import IntentOrigin, SetValues, Transfer
from dashboard.domain.quantity import say_time
from dashboard.models import AuditEntry, Queue, Step
from dashboard.queries.audit import say_action


class Timer(NamedTuple):
    at: datetime
    entry: AuditEntry | None  # None for the action that is being planned.
    parts: list[tuple[StepSpec, int]]  # Each comes with the step that it takes back.


class Expiry(NamedTuple):
    timer: Timer
    steps: list[PlannedStep]
    problem: str  # Why it could not be put back.


def stored_timers(planner: Planner) -> list[Timer]:
    """Return one for each action that has a loan or a timed value in force."""
    timed = {
        step
        for stored in planner.stored.values()
        for setting in stored.settings
        if setting.key.is_quota
        # An undo can bring back one that is overridden now.
        for step in (*setting.loans, *(one.step for one in setting.layers if not one.is_final))
    }
    rows = {row.pk: row for row in planner.around.rows.values()}
    timers: dict[int, Timer] = {}
    for step in Step.objects.filter(pk__in=timed).select_related("entry").order_by("-position"):
        entry = step.entry
        if entry.until and step.intent and step.queue_id in rows:
            timer = timers.setdefault(entry.pk, Timer(entry.until, entry, []))
            timer.parts.append((StepSpec(rows[step.queue_id], step.intent), step.pk))
    return list(timers.values())


def own_timer(steps: Sequence[PlannedStep], until: datetime | None) -> list[Timer]:
    """Return the timer that an action with these steps would set, if it has one for a quota."""
    parts = [
        (step.part, -1 - place)
        for place, step in enumerate(steps)
        if isinstance(step.part.work, SetValues | Transfer)
    ]
    return [Timer(until, None, parts[::-1])] if until and parts else []


def expiries(planner: Planner, timers: Sequence[Timer]) -> Iterator[Expiry]:
    """Play the timers in their order, from what the planner has planned."""
    for timer in sorted(timers, key=lambda timer: timer.at):
        if not any(_is_timed(planner, part, step) for part, step in timer.parts):
            continue
        trial = planner.copy()
        steps, problem = [], ""
        for part, step in timer.parts:
            steps.append(trial.plan(part, IntentOrigin(step, is_timed=True, is_withdrawn=True)))
            problem = problem or _problem(trial, steps[-1])
        yield Expiry(timer, steps, problem)
        planner = planner if problem else trial


def new_problem(before: Planner, after: Sequence[Expiry]) -> str:
    """Tell why an action would keep something from coming back that otherwise would."""
    failing = [expiry for expiry in after if expiry.problem]
    if not failing:
        return ""
    earlier = expiries(before, stored_timers(before))
    known = {expiry.timer.entry for expiry in earlier if expiry.problem}
    for (at, entry, _), _, problem in failing:
        if entry is None:
            return f"It could not be put back at {say_time(at)}. {problem}"
        if entry not in known:
            return (
                f"After that, {say_action(entry)} could not be put back. {problem} "
                "Undo or cancel that one first."
            )
    return ""


def _is_timed(planner: Planner, part: StepSpec, step: int) -> bool:
    assert isinstance(part.target, Queue)
    return any(
        step in setting.timed_steps for setting in planner.settings_of(part.target, []).values()
    )


def _problem(planner: Planner, step: PlannedStep) -> str:
    change, queue = step.change, step.part.target
    assert change is not None
    assert isinstance(queue, Queue)
    if change.is_in_force:
        return ""
    if problem := change.refusal or change.expected_denial:
        return problem
    if isinstance(step.part.work, Transfer):  # A sum can be a value that nobody may type.
        try:
            queue.adapter.actor.check(step.edit, planner.record(queue), planner.cluster_state)
        except BadField as error:
            return str(error)
    return ""
