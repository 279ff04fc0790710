"""Tells in words how an action meets the holds, loans and timed values that are in force."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dashboard.actions.planner import PlannedStep
from dashboard.actions.plans import Plan
from dashboard.domain.intents import NO_STEP, Hold, SettingKey, SetValues
from dashboard.domain.quantity import say_all, say_amount, say_some, say_time
from dashboard.models import AuditEntry, Step
from dashboard.queries.audit import say_action

_MOST_NAMED = 6
_MOST_EXPIRIES = 10

Sentence = tuple[str, str]  # The words before a queue's name, and those after it.


def describe_overlaps(plan: Plan) -> Iterator[str]:
    if plan.action.start:
        return
    main = [step for step in plan.steps if step.is_main]
    settings = [one[key] for step in main for key in step.keys for one in (step.before, step.after)]
    known = {pk for setting in settings for pk in setting.steps_in_force}
    others = Step.objects.select_related("entry").in_bulk(known)
    # A window may say the same of many queues.
    queues: defaultdict[Sentence, list[str]] = defaultdict(list)
    for step in main:
        for sentence in _sentences(plan, step, others):
            queues[sentence].append(str(step.part.target))
    for (start, end), names in queues.items():
        yield f"{start}{say_some(names, _MOST_NAMED)}{end}"
    yield from _of_expiries(plan)


def _sentences(plan: Plan, step: PlannedStep, others: Mapping[int, Step]) -> Iterator[Sentence]:
    for pk in step.ended:
        if pk != NO_STEP:
            entry = others[pk].entry
            yield "On ", f", this ends {say_action(entry)}: “{entry.why}”"
            if entry.is_under_way and not entry.until:
                yield "", " may still be above its new quota, so its jobs can then be reclaimed."
        elif len(step.ended) > 1:
            yield "On ", ", this also ends a hold that was made outside Queuedeck."
    origin = step.origin
    restored = others.get(origin.step) if origin.is_restored else None
    if restored and restored.entry.until and not origin.is_timed:
        yield "On ", ", the change then has no end, and will not be put back by itself."
    for key in step.keys:
        if not key.is_quota:
            yield from _of_holds(plan, step, key, others)
        elif isinstance(step.part.work, SetValues) and not origin.is_withdrawn:
            yield from _of_loans(step, key)


def _of_loans(step: PlannedStep, key: SettingKey) -> Iterator[Sentence]:
    setting = step.after[key]
    if not setting.net_loans:
        return
    verb = "lent" if setting.net_loans < 0 else "borrowed"
    balance = " on balance" if len(setting.loans) > 1 else ""
    has = f" has {verb} {say_amount(key.resource, abs(setting.net_loans))}{balance}"
    if step.origin.is_timed:
        yield "", f"{has}. That counts on top of a timed value, so it now gets {setting.value}."
    else:
        yield "", f"{has}. This sets today's value, and the loans still return."


def _of_holds(
    plan: Plan, step: PlannedStep, key: SettingKey, others: Mapping[int, Step]
) -> Iterator[Sentence]:
    holders = [layer.step for layer in step.after[key].holds if layer.step != step.origin.step]
    if not holders:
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
        end = "That lasts until the last hold has ended."
        if plan.action.end and not have_ends:
            end = "That has no end, so nothing will be undone at your time."
        yield "", f" would be {key.name} anyway, because of {held_by}. {end}"


def _of_expiries(plan: Plan) -> Iterator[str]:
    """Tell what becomes of the settings that it changes, if other timers change them too."""
    own = {(step.part.target, key) for step in plan.steps for key in step.keys}
    later = [
        (expiry.timer, changed)
        for expiry in plan.expiries
        if not expiry.problem
        and (
            changed := [
                f"{key.title} of {step.part.target} is {step.after[key].value or 'not set'}"
                for step in expiry.steps
                for key in step.keys
                if (step.part.target, key) in own
            ]
        )
    ]
    if any(timer.entry for timer, _ in later):
        for timer, changed in later[:_MOST_EXPIRIES]:
            what = _say_timer(timer.entry)
            yield f"At {say_time(timer.at)}, {what} ends. Then {say_all(changed)}."


def _say_timer(entry: AuditEntry | None) -> str:
    if entry is None:
        return "this"
    if entry.to_queue:
        return f"the loan from {entry.name} to {entry.to_queue}"
    return f"the {entry.noun} by {entry.who}"
