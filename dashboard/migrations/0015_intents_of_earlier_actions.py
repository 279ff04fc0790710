"""Replays the audit trail to find the holds, timed values and loans that are still in force.

The first release kept only each step's edit, with the values before and after it. Today a queue
also has intents: for each setting, a stack of values and the loans on top. Playing the steps in
order builds those. So changes that overlap all come back, though that release skipped some.

This writes the JSON of `dashboard.domain.intents` by hand, so that it does not depend on that. It
uses today's code only for quantities, which must be spelt as polls spell them to compare equal."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from django.db import migrations

from dashboard.domain.quantity import as_quantity, format_amount, parse_quantity

Json = dict[str, Any]
Key = tuple[str, str | None, str]  # A setting's name, flavor and resource.
_Settings = dict[tuple[int, Key], "_Setting"]  # By queue and key.

_OPEN = ("scheduled", "running", "unknown", "pending")
_DONE = ("succeeded", "unchanged")
_HOLDS = ("pause", "drain", "close")
_PAUSED: Key = ("paused", None, "")
_CLOSED: Key = ("closed", None, "")
# The states that a step's `before` may name. Any other is resumed, or open.
_STATES = {
    _PAUSED: {"Hold": "pause", "paused": "pause", "HoldAndDrain": "drain"},
    _CLOSED: {"true": "close", "Closing": "close", "Closed": "close"},
}


@dataclass(eq=False)
class _Step:
    """Wraps a step's row, with its links to the steps that it undoes and that undo it."""

    row: Any
    edit: Json
    reverts: "_Step | None" = None
    reverted_by: list["_Step"] = field(default_factory=list)
    is_cancelled: bool = False  # Its action was cancelled, or the undo of that was.
    ended_by: "_Step | None" = None  # The later step that has overridden it.

    @property
    def origin(self) -> "_Step":
        """Return the step that began the chain of undos which this one is in."""
        return self.reverts.origin if self.reverts else self

    @property
    def withdraws(self) -> bool:
        """Tell whether it takes its origin back. The undo of an undo does not."""
        return self.reverts is not None and not self.reverts.withdraws

    @property
    def is_transfer(self) -> bool:
        return bool(self.origin.row.entry.what == "move")

    @property
    def is_temporary(self) -> bool:
        entry = self.row.entry
        has_end = entry.until or (entry.what == "shrink" and self.edit["action"] == "pause")
        return bool(has_end) and not self.reverts and not self.is_cancelled

    @property
    def is_still_to_end(self) -> bool:
        is_ending = any(step.row.outcome in _OPEN for step in self.reverted_by)
        return self.row.entry.awaits_undo or is_ending

    @property
    def amount(self) -> Decimal:
        """Return how much quota its origin added to the queue, which is negative for a lender."""
        ((_, before, after),) = self.origin.values()
        return parse_quantity(after or "0") - parse_quantity(before or "0")

    def values(self) -> Iterator[tuple[Key, str | None, str | None]]:
        """Yield each setting that it changes, with the value before and after."""
        action, before = self.edit["action"], self.row.before
        if action != "set-quota":
            key = _CLOSED if action in ("close", "open") else _PAUSED
            old = _STATES[key].get(before, "open" if key == _CLOSED else "resume")
            # A window or a shrink left a drain as it was.
            yield key, old, "drain" if old == "drain" and self.edit.get("is_part") else action
            return
        values = self.edit["values"]
        texts = [part.rpartition(" ")[2] for part in before.split(", ")]
        for (name, new), old in zip(values.items(), texts + ["none"] * len(values), strict=False):
            flavor_resource = self.edit.get("flavor"), self.edit.get("resource", "")
            key = (name, None, "") if name == "weight" else (name, *flavor_resource)
            was = None if old in ("none", "listed") else old
            yield key, _as_polls_spell(key, was), _as_polls_spell(key, new)

    def intent(self) -> Json:
        """Return what its origin meant, as the column `ActionStep.intent` has it."""
        edit = self.origin.edit
        action = edit["action"]
        if self.is_transfer:
            return {"type": "Transfer", "key": next(self.values())[0], "amount": str(self.amount)}
        if action == "set-quota":
            return {
                "type": "SetValues",
                "flavor": edit.get("flavor"),
                "resource": edit.get("resource", ""),
                "values": edit["values"],
                "queue_fields": [name for name in edit["values"] if name == "weight"],
            }
        if action in _HOLDS:
            ends_drain = action == "pause" and not edit.get("is_part")
            return {"type": "Hold", "operation": action, "ends_drain": ends_drain}
        return {"type": "Release", "operation": action}


@dataclass
class _Layer:
    """Holds a value that a step gave to a setting. A final one hides all layers below it."""

    value: str | None
    step: _Step | None = None
    is_final: bool = True
    offset: Decimal = Decimal()  # What moves of quota add to the value, apart from open loans.


@dataclass
class _Setting:
    """Follows one setting of one queue through the steps. `written` is its last value."""

    key: Key
    written: str | None
    layers: list[_Layer]
    loans: list[_Step] = field(default_factory=list)
    moves: list[_Step] = field(default_factory=list)

    @property
    def top(self) -> list[_Layer]:
        """Return the last final layer, and the temporary ones above it."""
        last_final = max(index for index, layer in enumerate(self.layers) if layer.is_final)
        return self.layers[last_final:]

    @property
    def in_force(self) -> list[_Step]:
        return [*(layer.step for layer in self.top if layer.step), *self.loans, *self.moves]

    def play(self, step: _Step, before: str | None, after: str | None) -> None:
        """Apply a step that took the setting from `before` to `after`."""
        self.written, origin = after, step.origin
        offset = -sum((loan.amount for loan in self.loans), Decimal())
        if step.is_transfer:
            self._play_transfer(step)
        elif step.withdraws and any(layer.step is origin for layer in self.top):
            self.layers = [layer for layer in self.layers if layer.step is not origin]
        elif step.is_temporary or (after in _HOLDS and not step.reverts):
            value = "pause" if step.edit["action"] == "pause" else after
            self.layers.append(_Layer(value, step, False, offset))
        else:
            owner = None if step.reverts else step
            for layer in self.top:
                if layer.step:
                    layer.step.ended_by = step
            self.layers = [_Layer(before, offset=offset), _Layer(after, owner, offset=offset)]
            self.moves = []
        if self.key in _STATES:
            for layer in self.layers:
                if layer.value == "drain" and after != "drain":
                    layer.value = "pause"
            if after not in _HOLDS and any(layer.value in _HOLDS for layer in self.top):
                self.layers = [_Layer(after)]

    def _play_transfer(self, step: _Step) -> None:
        origin = step.origin
        if step.withdraws and origin in self.loans:
            self.loans.remove(origin)
        elif step.is_temporary:
            self.loans.append(step)
        else:
            self._shift(-step.amount if step.withdraws else step.amount)
            self.moves = [move for move in self.moves if move is not origin]
            if not step.reverts:
                self.moves.append(step)

    def _shift(self, amount: Decimal) -> None:
        for layer in self.layers:
            layer.offset += amount

    def keep_loan(self, loan: _Step) -> None:
        """Make a loan permanent."""
        self.loans.remove(loan)
        self._shift(loan.amount)

    def drop_what_is_over(self) -> None:
        """Stop tracking loans and timed values that no timer or open step will put back."""
        for loan in [loan for loan in self.loans if not loan.is_still_to_end]:
            self.keep_loan(loan)
        last = self.layers[-1]
        for layer in self.top[1:]:
            if layer.step and layer.step.is_temporary and not layer.step.is_still_to_end:
                if layer is last and self.key not in _STATES:
                    layer.step, layer.is_final = None, True
                else:
                    self.layers = [other for other in self.layers if other is not layer]
        if self.written in _HOLDS and all(layer.value != self.written for layer in self.top):
            self.layers = [_Layer(self.written), *self.top[1:]]

    def as_json(self) -> Json:
        return {
            "key": self.key,
            "written": self.written,
            "layers": [
                {
                    "value": layer.value,
                    "step": layer.step.row.pk if layer.step else 0,
                    "is_final": layer.is_final,
                    "offset": str(layer.offset),
                }
                for layer in self.layers
            ],
            "loans": {loan.row.pk: str(loan.amount) for loan in self.loans},
            "moves": [move.row.pk for move in self.moves],
            "is_zero_if_unset": self.key[0] in ("deserved", "guarantee"),
        }


def _as_polls_spell(key: Key, text: str | None) -> str | None:
    return None if text is None else as_quantity(key[2], parse_quantity(text))


def _read_steps(apps: Any) -> list[_Step]:
    """Return the steps on queues that get an intent of their own, in the order they were taken."""
    entries = apps.get_model("dashboard", "AuditEntry").objects
    rows = apps.get_model("dashboard", "ActionStep").objects
    cancels = entries.filter(what="cancel", outcome="succeeded")
    cancelled = set().union(*cancels.values_list("concerns", "concerns__concerns"))
    steps: dict[int, _Step] = {}
    on_queues = rows.filter(queue__isnull=False, is_workaround=False).defer("requests")
    for row in on_queues.select_related("entry", "queue").order_by("pk"):
        edit = json.loads(row.edit)
        if edit["action"] in ("close", "open") and edit.get("is_part"):
            intent = json.dumps({"type": "Reconcile", "key": _CLOSED})
            rows.filter(pk=row.pk).update(intent=intent, undo=None, reverts=None, stands=False)
        elif edit["action"] != "wait":
            step = _Step(row, edit, steps.get(row.reverts_id), [], row.entry_id in cancelled)
            steps[row.pk] = step
            if step.reverts:
                step.reverts.reverted_by.append(step)
    return sorted(steps.values(), key=lambda step: (step.row.changed_at, step.row.pk))


def _replay(steps: list[_Step]) -> _Settings:
    """Play the steps in order, and return the queue settings on which one is still in force."""
    settings: _Settings = {}
    in_force = set()
    for step in steps:
        row = step.row
        is_of_this_object = row.uid == json.loads(row.queue.record).get("uid")
        if row.queue.deleted_at or not is_of_this_object:
            continue
        for key, before, after in step.values() if row.outcome in _DONE or row.is_watched else ():
            queue_and_key = row.queue_id, key
            if queue_and_key not in settings or settings[queue_and_key].written != before:
                settings[queue_and_key] = _Setting(key, before, [_Layer(before)])
            if row.outcome in _DONE:
                settings[queue_and_key].play(step, before, after)
            if row.stands or row.is_watched:  # If none does, a poll has seen someone else's edit.
                in_force.add(queue_and_key)
    # An edit of one field ended the undo of an earlier edit of several.
    for step in steps:
        changed = {(step.row.queue_id, key) for key, *_ in step.values()}
        if step.row.outcome in _DONE and changed & in_force:
            in_force |= changed
    for setting in settings.values():
        setting.drop_what_is_over()
    return {claimed: setting for claimed, setting in settings.items() if claimed in in_force}


def _explain_lost_changes(
    steps: list[_Step], in_force: set[_Step], borrowers: dict[int, Any]
) -> tuple[dict[_Step, str], dict[int, str]]:
    """Say why temporary changes will not come back: by step, and for loans by audit entry."""
    reasons: dict[_Step, str] = {}
    lost_loans: dict[int, str] = {}
    for step in steps:
        row = step.row
        is_put_back = any(other.row.outcome in _DONE for other in step.reverted_by)
        is_lost = row.outcome in _DONE and step not in in_force and not is_put_back
        if is_lost and step.is_temporary and step.is_still_to_end:
            reasons[step] = f"Someone has changed {row.setting} of {row.queue.name} meanwhile."
            if step.ended_by:
                later = step.ended_by.row.entry
                reasons[step] = f"The {later.what} by {later.who} ended it on {row.queue.name}."
            if step.is_transfer and row.entry_id in borrowers:
                owed = format_amount(step.edit["resource"], abs(step.amount))
                debt = f"{borrowers[row.entry_id].name} still owes {row.entry.name} {owed}."
                lost_loans[row.entry_id] = f"{reasons[step]} {debt}"
    return reasons, lost_loans


def find_intents(apps: Any, schema_editor: Any) -> None:
    """Derive each queue's intents from the audit trail, and mark which steps are in force."""
    entries = apps.get_model("dashboard", "AuditEntry").objects
    rows = apps.get_model("dashboard", "ActionStep").objects
    steps = _read_steps(apps)
    settings = _replay(steps)
    in_force = {step for setting in settings.values() for step in setting.in_force}
    borrowers = {
        step.row.entry_id: step.row.queue
        for step in steps
        if step.is_transfer and not step.reverts and step.row.queue_id != step.row.entry.queue_id
    }
    reasons, lost_loans = _explain_lost_changes(steps, in_force, borrowers)
    for setting in settings.values():  # A loan returns whole or not at all.
        for loan in [loan for loan in setting.loans if loan.row.entry_id in lost_loans]:
            setting.keep_loan(loan)
            in_force.remove(loan)

    for step in steps:
        row = step.row
        is_undo = step.withdraws and step.reverts and step.reverts.row.entry_id != row.entry_id
        rows.filter(pk=row.pk).update(
            intent=json.dumps(step.intent()),
            undo=None,
            stands=step in in_force or bool(is_undo and row.stands),
            ended_because=lost_loans.get(row.entry_id) or reasons.get(step, ""),
        )
    for pk, borrower in borrowers.items():
        for related in ("pk", "concerns", "concerns__concerns"):
            entries.filter(**{related: pk}).update(to_queue=borrower)
    _store_intents(apps.get_model("dashboard", "QueueIntents").objects, steps, settings)


def _store_intents(intents: Any, steps: list[_Step], settings: _Settings) -> None:
    by_queue = defaultdict(list)
    for (queue, _), setting in settings.items():
        by_queue[queue].append(setting.as_json())
    latest = {step.row.queue_id: step.row for step in steps if step.row.version}
    uids = {step.row.queue_id: json.loads(step.row.queue.record).get("uid") for step in steps}
    for queue, stored in by_queue.items():
        version = latest[queue].version if queue in latest else 0
        text = json.dumps(stored)
        intents.create(queue_id=queue, uid=uids[queue], version=version, settings=text)


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0014_tables_after_first_release")]

    operations = [migrations.RunPython(find_intents, migrations.RunPython.noop)]
