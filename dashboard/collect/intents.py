"""Keeps each queue's stored intents, and the steps that stand for them, true to the cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Q, QuerySet
from msgspec.structs import replace

from dashboard.domain.intents import IntendedSetting, QueueSettings, Reconcile, SettingKey, Transfer
from dashboard.domain.quantity import format_amount
from dashboard.domain.queues import QueueRecord
from dashboard.models import ActionLease, ActionStep, AuditEntry, Queue, QueueIntents
from dashboard.models.audit import OPEN
from dashboard.schedulers.changes import NONE


@contextmanager
def locked(cluster_id: int) -> Iterator[None]:
    """Open a transaction in which no poll or action of another process changes the intents."""
    with transaction.atomic():
        list(ActionLease.objects.filter(cluster=cluster_id).select_for_update())
        yield


def changed_outside(queue: Queue, record: QueueRecord | None, row: QueueIntents) -> set[SettingKey]:
    """Return the settings that are no longer as Queuedeck left them. No record means it is gone."""
    if record is None or record.uid != row.uid:
        return set(row.by_key)
    value_of = queue.adapter.actor.value_of
    return {key for key, setting in row.by_key.items() if value_of(record, key) != setting.written}


def current_settings(
    queue: Queue, record: QueueRecord, stored: QueueIntents | None, keys: Iterable[SettingKey] = ()
) -> QueueSettings:
    """Return the stored settings that still hold. Other `keys` start from the record's value."""
    actor = queue.adapter.actor
    fresh = {}
    for key in keys:
        value = actor.value_of(record, key)
        fresh[key] = IntendedSetting.from_cluster(key, value, key.name in actor.zero_fields)
    if stored is None:
        return fresh
    changed = changed_outside(queue, record, stored)
    return fresh | {key: setting for key, setting in stored.by_key.items() if key not in changed}


def notice_outside_changes(
    queue: Queue, record: QueueRecord | None, version: int, keys: Iterable[SettingKey] = ()
) -> None:
    """Drop the intents for settings that someone else changed, even if they later change back.

    Also start to track the settings of `keys`, which a step is about to change."""
    stored = _read_intents(queue)
    changed = changed_outside(queue, record, stored)
    settings = current_settings(queue, record, stored, keys) if record else {}
    is_restored = version < stored.version  # A cluster that was restored counts from a lower one.
    if not (changed or is_restored) and settings == stored.by_key:
        return
    is_gone = record is None or record.uid != stored.uid
    earlier, lost = stored.by_key, dict[int, str]()
    for key in changed:
        new_value = None if record is None else queue.adapter.actor.value_of(record, key)
        reason = f"{queue} was deleted." if is_gone else _say_change(queue, earlier[key], new_value)
        lost |= dict.fromkeys(earlier[key].steps_in_force, reason)
    stored.uid, stored.version = record.uid if record else stored.uid, version
    _save_intents(stored, settings, lost)
    _end_undos(ActionStep.objects.filter(queue=queue), changed)
    for step in ActionStep.objects.filter(pk__in=lost):
        if isinstance(step.intent, Transfer) and step.pk in earlier[step.intent.key].loans:
            _write_off_loan(step, step.intent, lost[step.pk])


def record_step(step: ActionStep, queue: Queue, record: QueueRecord, version: int) -> None:
    """Apply the intent of a step that has come about. `record` is the object as it has become."""
    if (intent := step.intent) is None:
        return
    stored, origin, actor = _read_intents(queue), step.origin, queue.adapter.actor
    earlier = stored.by_key if stored.uid == record.uid else {}
    fresh = current_settings(queue, record, None, intent.keys)
    settings = dict(intent.apply({**fresh, **earlier}, origin))
    if step.ended_because:  # Someone edited the lender before the borrower was raised.
        settings = dict(_without_step(settings_if_kept(step, settings), step))
    for key in intent.keys:
        settings[key] = replace(settings[key], written=actor.value_of(record, key))
    overridden = _steps_in_force(earlier) - _steps_in_force(settings) - {origin.step}
    reason = f"The {step.entry.noun} by {step.entry.who} ended it on {queue}."
    stored.uid, stored.version = record.uid, version
    _save_intents(stored, settings, dict.fromkeys(overridden, reason))
    # An undo that is half done must still be able to go back.
    is_over = ~Q(entry__outcome__in=OPEN) | Q(pk=step.reverts_id)
    _end_undos(ActionStep.objects.filter(is_over, queue=queue), intent.keys)
    is_undo = origin.is_withdrawn and not step.tidies_up
    step.stands = is_undo or step.pk in _steps_in_force(settings)
    for key in intent.keys:
        # Volcano can carry a Command out after another action has changed the intents.
        is_outdated = not key.is_quota and settings[key].value != settings[key].written
        if is_outdated and not isinstance(intent, Reconcile):
            columns = {"intent": Reconcile(key), "setting": step.setting}
            step.entry.append_step(queue, step.edit, is_required=False, **columns)


def settings_if_kept(step: ActionStep, settings: QueueSettings) -> QueueSettings:
    """Return the settings as they are if this step's change becomes permanent."""
    if (intent := step.intent) is None:
        return settings
    keys = (key for key in intent.keys if key in settings)
    return {**settings, **{key: intent.keep(settings[key], step.pk) for key in keys}}


def keep(entry: AuditEntry) -> None:
    """Make the action's remaining loans and timed values permanent."""
    with locked(entry.cluster_id):
        forget_overridden(entry)
        for step in entry.steps.filter(stands=True, reverts=None).select_related("queue"):
            if step.queue:
                stored = _read_intents(step.queue)
                settings = settings_if_kept(step, stored.by_key)
                overridden = _steps_in_force(stored.by_key) - _steps_in_force(settings)
                reason = f"The {entry.noun} by {entry.who} was kept, and ended it on {step.queue}."
                _save_intents(stored, settings, dict.fromkeys(overridden, reason))


def forget_overridden(entry: AuditEntry) -> None:
    """Drop an expired action's overridden changes, so that undoing a later one revives none."""
    for step in entry.steps.filter(stands=False).exclude(ended_because="").select_related("queue"):
        if step.queue:
            stored = _read_intents(step.queue)
            _save_intents(stored, _without_step(stored.by_key, step), {})


def _without_step(settings: QueueSettings, step: ActionStep) -> QueueSettings:
    return {key: setting.without(step.pk) for key, setting in settings.items()}


def _read_intents(queue: Queue) -> QueueIntents:
    return QueueIntents.objects.filter(queue=queue).first() or QueueIntents(queue=queue)


def _steps_in_force(settings: QueueSettings) -> set[int]:
    return {step for setting in settings.values() for step in setting.steps_in_force}


def _save_intents(stored: QueueIntents, settings: QueueSettings, reasons: dict[int, str]) -> None:
    """Save the settings, and mark which steps are in force. `reasons` says why others ended."""
    before, after = _steps_in_force(stored.by_key), _steps_in_force(settings)
    stored.settings = list(settings.values())
    stored.save()
    ActionStep.objects.filter(pk__in=before - after).update(stands=False)
    revived = ActionStep.objects.filter(pk__in=after - before)
    for step in revived.exclude(ended_because=""):
        _note_why_ended(step, "")
    revived.update(stands=True)
    for step in ActionStep.objects.filter(pk__in=reasons).select_related("entry"):
        if step.is_temporary:
            _note_why_ended(step, reasons[step.pk])


def _note_why_ended(step: ActionStep, reason: str) -> None:
    ActionStep.objects.filter(pk=step.pk).update(ended_because=reason)
    if step.entry.outcome not in OPEN:
        step.entry.sum_up()


def _end_undos(steps: QuerySet[ActionStep], keys: Iterable[SettingKey]) -> None:
    """Make the undos of these settings final. One can be undone only until its setting changes."""
    changed = set(keys)
    for step in steps.filter(stands=True, reverts__isnull=False):
        if step.intent and not changed.isdisjoint(step.intent.keys):
            ActionStep.objects.filter(pk=step.pk).update(stands=False)


def _write_off_loan(step: ActionStep, lost: Transfer, reason: str) -> None:
    """Make a loan permanent on both sides, since it returns whole or not at all."""
    entry, owed = step.entry, format_amount(lost.key.resource, abs(lost.amount))
    debt = f"{entry.to_queue} still owes {entry.queue} {owed}."
    if entry.to_queue and entry.to_queue.deleted_at:
        debt = f"{entry.queue} is still owed {owed}. Set its quota to give that back."
    for side in entry.steps.filter(reverts=None, is_workaround=False).select_related("queue"):
        if side.queue and side.stands:
            stored = _read_intents(side.queue)
            _save_intents(stored, _without_step(settings_if_kept(side, stored.by_key), side), {})
        _note_why_ended(side, f"{reason} {debt}")


def _say_change(queue: Queue, setting: IntendedSetting, now: str | None) -> str:
    key = setting.key
    change = f"whether {queue} is {key.name}"
    if key.is_quota:
        change = f"{key.title} of {queue} from {setting.written or NONE} to {now or NONE}"
    reason = f"Someone has changed {change} outside Queuedeck, so that is left as it is."
    if key.is_quota and setting.timed_layers:
        return f"{reason} It was to go back to {setting.lasting_value or NONE}."
    return reason
