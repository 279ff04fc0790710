"""Tells in words how an action meets the holds, loans and timed values that are in force."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dashboard.actions.planner import Planned
from dashboard.actions.plans import Plan
from dashboard.domain.intents import NO_STEP, Hold, SettingKey, SetValues
from dashboard.domain.units import say_amount, say_some
from dashboard.models import Step
from dashboard.queries.audit import say_action

_MOST_NAMED = 6
_MOST_EXPIRIES = 10


def describe_overlaps(plan: Plan) -> Iterator[str]:
    if plan.action.start:
        return
    main = [step for step in plan.steps if step.is_main]
    known = {pk for step in main for key in step.keys for pk in step.before[key].steps_in_force}
    others = Step.objects.select_related("entry").in_bulk(known)
    # A window may say the same of many queues.
    queues: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for step in main:
        for sentence in _sentences(plan, step, others):
            queues[sentence].append(str(step.part.target))
    for (start, end), names in queues.items():
        yield f"{start}{say_some(names, _MOST_NAMED)}{end}"
    yield from _of_expiries(plan)


def _sentences(plan: Plan, step: Planned, others: Mapping[int, Step]) -> Iterator[tuple[str, str]]:
    """Yield each sentence as the words before the queue's name, and those after it."""
    for pk in step.ended:
        if pk == NO_STEP:
            if len(step.ended) > 1:
                yield "On ", ", this also ends a hold that was made outside Queuedeck."
            continue
        entry = others[pk].entry
        yield "On ", f", this ends {say_action(entry)}: “{entry.why}”"
        if entry.is_under_way:
            yield "", " is still above its new quota, so its jobs can then be reclaimed."
    for key in step.keys:
        if not key.is_quota:
            yield from _of_holds(plan, step, key, others)
        elif isinstance(step.part.work, SetValues) and (net := step.after[key].net_loans):
            verb = "lent" if net < 0 else "borrowed"
            has = f" has {verb} {say_amount(key.resource, abs(net))}"
            if step.origin.is_timed and not step.origin.is_withdrawn:
                yield (
                    "",
                    f"{has}. That is counted on top of a timed value, so it now gets "
                    f"{step.after[key].value}.",
                )
            elif not step.origin.is_withdrawn:
                yield "", f"{has}. This sets today's value, and the loans still return."


def _of_holds(
    plan: Plan, step: Planned, key: SettingKey, others: Mapping[int, Step]
) -> Iterator[tuple[str, str]]:
    holders = [layer.step for layer in step.after[key].holds if layer.step != step.origin.step]
    if not holders:
        if step.origin.is_restored and not step.origin.is_timed and step.after[key].holds:
            yield "", f" then stays {key.name} with no end."
        return
    entries = [others[pk].entry for pk in holders if pk in others]
    named = [say_action(entry) for entry in entries]
    if NO_STEP in holders:
        named.append("a change that was made outside Queuedeck")
    held_by = say_some(named, _MOST_NAMED)
    if step.origin.is_withdrawn:
        yield "", f" will be {key.name} afterwards, because of {held_by}."
    elif isinstance(step.part.work, Hold):
        have_ends = NO_STEP not in holders and all(
            entry.awaits_undo or entry.is_under_way for entry in entries
        )
        end = "It stays so until the last of these holds ends."
        if plan.action.end and not have_ends:
            end = "That has no end, so nothing will be undone at your time."
        yield "", f" is already {key.name}, because of {held_by}. {end}"


def _of_expiries(plan: Plan) -> Iterator[str]:
    """Tell what becomes of the settings that it changes, if other timers change them too."""
    own = {(step.part.target, key) for step in plan.steps for key in step.keys}
    later = [
        (expiry.timer, step)
        for expiry in plan.expiries
        for step in expiry.steps
        if not expiry.problem and any((step.part.target, key) in own for key in step.keys)
    ]
    if all(timer.entry is None for timer, _ in later):
        return
    for timer, step in later[:_MOST_EXPIRIES]:
        assert step.change is not None
        what = f"the {timer.entry.noun} by {timer.entry.who}" if timer.entry else "this"
        verb = "stays" if step.change.is_in_force else "becomes"
        yield (
            f"When {what} ends at {timer.at:%Y-%m-%d %H:%M} UTC, {step.change.setting} of "
            f"{step.part.target} {verb} {step.change.after}."
        )
