"""The steps that each action is made of."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.actions.errors import Conflict
from dashboard.actions.orders import Order
from dashboard.domain.edits import Action, BadField, Edit, Subject
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.quantity import as_quantity, parse_quantity
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.units import say_all, say_amount
from dashboard.models import AuditEntry, Installation, Queue, Step
from dashboard.models.audit import Target
from dashboard.models.inventory import read_inventory
from dashboard.queries.audit import undoable
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.quota_edits import read_amount, require_known


class Part(NamedTuple):
    """A step to be."""

    target: Target
    edit: Edit
    is_vital: bool = True
    answers: Step | int | None = None  # Of an earlier action, or its place in this one.


@dataclass
class Surroundings:
    """A scheduler's queues as stored, and as last read for those that have been."""

    installation: Installation
    read: dict[Target, Subject] = field(default_factory=dict)

    @cached_property
    def rows(self) -> dict[QueueKey, Queue]:
        found = list(Queue.objects.filter(**self.installation.columns, deleted_at=None))
        for each in found:
            each.cluster = self.installation.cluster
        return {each.key: each for each in found}

    @cached_property
    def inventory(self) -> Inventory:
        installation = self.installation
        stored = read_inventory(installation, self.rows.values())
        setup = replace(stored.setup, options=installation.cluster.options(installation.adapter))
        return dataclasses.replace(stored, setup=setup)

    def record(self, target: Target) -> Subject:
        return self.read.get(target) or target.record

    def take(self, target: Target, record: Subject) -> Subject:
        """An object alone does not tell its level."""
        if isinstance(target, Queue) and isinstance(record, QueueRecord):
            record = replace(record, level=target.record.level)
        self.read[target] = record
        return record

    def queue(self, row: Queue) -> QueueRecord:
        record = self.record(row)
        return record if isinstance(record, QueueRecord) else row.record


def parts_of(order: Order, target: Target, around: Surroundings) -> list[Part]:
    """Raises BadField."""
    if isinstance(target, Queue) and order.action in _RECIPES:
        return _RECIPES[order.action](order, target, around)
    edit = _checked(order, order.action, target, around)
    parts = [Part(target, edit)]
    if isinstance(target, Queue):
        followers = target.adapter.actor.followers(edit, around.queue(target), around.inventory)
        parts += (Part(around.rows[key], each, is_vital=False) for key, each in followers)
    return parts


def reversal(entry: AuditEntry, reason: str) -> list[Part]:
    return [
        Part(step.target, _noted(step.undo, reason), step.is_vital, step)
        for step in undoable(entry)
        if step.target and step.undo
    ]


def limit_of(edit: Edit, queue: QueueRecord, around: Surroundings) -> Decimal | None:
    """What a shrink waits for: the least of the fields that it has set, as they are now."""
    actor = around.installation.adapter.actor
    now = actor.quota_of(queue, around.inventory).get(edit.slot, {})
    limits = (now.get(name) for name in edit.values if name in actor.limit_fields)
    return min((each for each in limits if each is not None), default=None)


def _checked(order: Order, action: str, target: Target, around: Surroundings) -> Edit:
    edit = Edit(action, order.flavor, order.resource, dict(order.values), order.priority_class)
    return target.adapter.actor.check(
        _noted(edit, order.reason), around.record(target), around.inventory
    )


def _noted(edit: Edit, reason: str) -> Edit:
    return replace(edit, note=reason) if edit.action == Action.CLOSE else edit


def _shrink(order: Order, queue: Queue, around: Surroundings) -> list[Part]:
    actor, edit = queue.adapter.actor, _checked(order, Action.SET_QUOTA, queue, around)
    now = actor.quota_of(around.queue(queue), around.inventory).get(edit.slot, {})
    given = {name: text for name in actor.limit_fields if (text := edit.values.get(name))}
    if not given:
        raise BadField(actor.limit_fields[0], "Give the amount to shrink to.")
    for name, text in given.items():
        if (old := now.get(name)) is not None and parse_quantity(text) >= old:
            raise BadField(
                name, f"That is not below the {as_quantity(edit.resource, old)} that it has."
            )
    for outer, inner in pairwise(actor.limit_fields):
        if (
            outer in given
            and inner not in edit.values
            and (now.get(inner) or 0) > parse_quantity(given[outer])
        ):
            raise BadField(inner, f"Lower this too. It cannot stay above the {outer}.")
    if any(each.slot == edit.slot and each.allocated is None for each in queue.figures.usage):
        raise Conflict(f"What {queue} holds is unknown, so it cannot be watched as it falls.")
    return [
        Part(queue, Edit(Action.PAUSE, is_part=True)),
        Part(queue, edit),
        Part(queue, replace(edit, action=Action.WAIT), is_vital=False),
        Part(queue, Edit(Action.RESUME), is_vital=False, answers=0),
    ]


def takers(giver: Queue, around: Surroundings) -> dict[str, Queue]:
    """By name, which means the cluster queue where a cohort has the same."""
    return {
        key.name: row
        for key, row in sorted(around.rows.items(), reverse=True)
        if row != giver
        and not giver.adapter.actor.offers(row.record, around.installation.setup)[
            Action.SET_QUOTA
        ].why_not
    }


def _move(order: Order, giver: Queue, around: Surroundings) -> list[Part]:
    actor, others = giver.adapter.actor, takers(giver, around)
    taker = others[require_known("to", order.to, others, "No other queue with quota is named {}.")]
    name = order.setting or actor.share_field(around.inventory.setup)
    if name not in actor.quota_fields:
        raise BadField("setting", f"It can be {say_all(actor.quota_fields, 'or')}.")

    def checked(queue: Queue, flavor: str | None, amount: Decimal, field: str) -> Edit:
        edit = Edit(
            Action.SET_QUOTA, flavor, order.resource, {name: as_quantity(order.resource, amount)}
        )
        try:
            return actor.check(edit, around.record(queue), around.inventory)
        except BadField as error:
            is_of_slot = error.name in ("flavor", "resource")
            raise BadField(
                error.name if is_of_slot and queue == giver else field, str(error)
            ) from None

    slot = _slot(order, giver, around)
    if not (amount := read_amount("amount", order.resource, order.amount)):
        raise BadField("amount", "Give more than nothing.")
    has, gets = (
        actor.quota_of(around.queue(each), around.inventory).get(slot, {}).get(name)
        for each in (giver, taker)
    )
    title = actor.quota_fields[name].lower()
    if has is None or has < amount:
        held = f"a {title} of only {say_amount(order.resource, has)}" if has else f"no {title}"
        raise BadField("amount", f"{giver} has {held}.")
    if gets is None and name not in actor.zero_fields:
        raise BadField("to", f"{taker} has no {title} of {order.resource} that could be raised.")
    return [
        Part(giver, checked(giver, slot[0], has - amount, "amount")),
        Part(taker, checked(taker, slot[0], (gets or 0) + amount, "to")),
    ]


def _slot(order: Order, queue: Queue, around: Surroundings) -> tuple[str | None, str]:
    slots = queue.adapter.actor.quota_of(around.queue(queue), around.inventory)
    resources = {resource for _, resource in slots}
    require_known("resource", order.resource, resources, f"{queue} has no quota of {{}}.")
    flavors = [flavor for flavor, resource in slots if resource == order.resource]
    if not order.flavor and len(flavors) == 1:
        return flavors[0], order.resource
    named = list(filter(None, flavors))
    return require_known(
        "flavor", order.flavor, named, f"{queue} has none of it on {{}}."
    ), order.resource


def pausable(queue: Queue, around: Surroundings) -> dict[str, Queue]:
    """The queues that a window on this one can take, by name."""
    rows = around.rows
    if queue.level != Level.COHORT:
        return {str(row): row for key, row in sorted(rows.items()) if key.level == queue.level}
    below = Hierarchy.of(rows).below([queue.key])
    return {key.name: rows[key] for key in sorted(below) if key.level == Level.CLUSTER_QUEUE}


def _maintenance(order: Order, queue: Queue, around: Surroundings) -> list[Part]:
    choices = pausable(queue, around)
    where = f" under {queue}" if queue.level == Level.COHORT else ""
    names = [
        require_known("queues", name, choices, f"There is no queue {{}}{where}.")
        for name in order.queues
    ]
    names = (names or list(choices)) if queue.level == Level.COHORT else [str(queue), *names]
    if not names:
        raise BadField("queues", f"{queue} has no queues under it.")
    edit = Edit(Action.PAUSE, is_part=True)
    return [Part(choices[name], edit, is_vital=False) for name in dict.fromkeys(names)]


_RECIPES: Mapping[str, Callable[[Order, Queue, Surroundings], list[Part]]] = {
    Action.SHRINK: _shrink,
    Action.MOVE: _move,
    Action.MAINTENANCE: _maintenance,
}
