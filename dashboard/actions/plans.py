"""What an action would send, and whether it can be done. Nothing here changes anything."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from dashboard.actions import orders, recipes
from dashboard.actions.errors import ActionError, Changed, Conflict, Denied, Gone
from dashboard.actions.live import Call, Found, Live
from dashboard.actions.orders import Addressee, Order
from dashboard.actions.recipes import Part, Surroundings
from dashboard.domain.edits import Action, BadField, Subject
from dashboard.domain.forecasts import Alteration
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.models import AuditEntry, Queue, Step
from dashboard.models.audit import Target
from dashboard.queries.access import Access
from dashboard.schedulers.changes import Change, Request

# Of an action on many queues, the rest are read when their turn comes.
MOST_TRIED = 10


class Planned(NamedTuple):
    part: Part
    change: Change | None  # None for a wait.
    requests: list[Request]  # With those of a detour.

    @property
    def is_main(self) -> bool:
        """It does not merely put back what an earlier step of the action needed."""
        return self.change is not None and not isinstance(self.part.answers, int)


@dataclass
class Plan:
    order: Order
    addressee: Addressee
    around: Surroundings
    steps: list[Planned]
    # These are known only once the cluster has been asked.
    server: str | None = None
    identity: str | None = None
    found: dict[Target, Found] = field(default_factory=dict)
    managers: dict[Target, str] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @cached_property
    def changes(self) -> list[tuple[Target, Change]]:
        return [
            (each.part.target, each.change) for each in self.steps if each.change and each.is_main
        ]

    @property
    def change(self) -> Change:
        """The one that stands for all."""
        own = [change for target, change in self.changes if target == self.target]
        return own[-1] if own else self.changes[0][1]

    @property
    def target(self) -> Target | None:
        return self.addressee.target if isinstance(self.addressee, AuditEntry) else self.addressee

    @property
    def changes_nothing(self) -> bool:
        return all(change.is_in_force for _, change in self.changes)

    @property
    def expected(self) -> str:
        """Differs once an object has been replaced or a setting changed."""
        marks = [f"{target.record.uid}:{change.mark}" for target, change in self.changes]
        return marks[0] if len(marks) == 1 else sha256("\n".join(marks).encode()).hexdigest()

    @property
    def obstacle(self) -> ActionError | None:
        return orders.obstacle(self.addressee.cluster) or self.refusal

    @property
    def refusal(self) -> Conflict | None:
        refusals = (change.refusal for _, change in self.changes if not change.is_in_force)
        return next((Conflict(each) for each in refusals if each), None)

    @cached_property
    def alteration(self) -> Alteration:
        each = [change.alteration for _, change in self.changes if not change.is_in_force]
        return Alteration(
            {key: record for one in each for key, record in one.queues.items()},
            {uid: value for one in each for uid, value in one.priorities.items()},
            {uid: value for one in each for uid, value in one.active.items()},
        )

    @property
    def reaches(self) -> list[Queue]:
        """The other queues that change with it."""
        rows = (self.around.rows[key] for key in self.alteration.queues)
        return [row for row in rows if row != self.target]


def stored_plan(access: Access, addressee: Addressee, order: Order) -> Plan:
    """From our copy alone. Raises BadField too."""
    orders.require_right(access, addressee, order.action)
    orders.require_offered(addressee, order.action)
    orders.check_fields(order, addressee)
    plan = _plan(order, addressee, Surroundings(addressee.installation))
    if order.until and any(not (each.undo or each.is_in_force) for _, each in plan.changes):
        raise BadField("until", "This cannot be undone by itself, since an undo never drains.")
    return plan


def live_plan(plan: Plan, live: Live) -> Plan:
    """From the objects as they are now."""
    vital = dict.fromkeys(each.part.target for each in plan.steps if each.part.is_vital)
    found = {target: live.read(target, target.record.uid) for target in vital}
    for target in [each.part.target for each in plan.steps if each.part.target not in vital][
        :MOST_TRIED
    ]:
        with suppress(Gone):
            found[target] = live.read(target, target.record.uid)
    for target, each in found.items():
        plan.around.take(target, each.record)
    plan = _plan(plan.order, plan.addressee, plan.around)
    plan.server, plan.identity, plan.found = live.server, live.identity, found
    return plan


def require_as_expected(plan: Plan) -> None:
    if plan.order.expected not in (None, plan.expected):
        target, first = plan.changes[0]
        now = f": its {first.setting} is now {first.before}" * (len(plan.changes) == 1)
        raise Changed(
            f"{target if now else 'A queue of this action'} has changed since you looked{now}."
        )
    for part, change, _ in plan.steps:
        if (
            change
            and part.is_vital
            and isinstance(part.answers, Step)
            and change.mark != part.answers.left
        ):
            raise Conflict(changed_meanwhile(part.target, change))


def changed_meanwhile(target: Target | None, change: Change) -> str:
    return f"Someone has changed {change.setting} of {target} meanwhile. It is now {change.before}."


def try_out(plan: Plan, live: Live, send: Callable[[int, Call], None]) -> None:
    """`send` takes the place of a step, and one of its requests as a dry run."""
    if plan.refusal:
        raise plan.refusal
    for place, (part, change, requests) in enumerate(plan.steps):
        found = plan.found.get(part.target)
        if not (change and found and plan.steps[place].is_main):
            continue
        if change.prerequisite:
            judgement = live.find_out(change.prerequisite)
            if judgement.refusal:
                raise Conflict(judgement.refusal)
            plan.findings += judgement.warnings
        plan.managers[part.target] = live.written_to(change.request, found).manager
        if change.detour:
            plan.doubts.append("The edit cannot be tried out before the queue is marked Closed.")
        for request in (
            requests[:1] if change.detour else filter(None, [change.trial, change.request])
        ):
            try:
                send(place, live.prepare(request))
            except Denied:
                if not _takes_from_sibling(plan, place):
                    raise
                plan.doubts.append(
                    f"{part.target} can be raised only once its sibling has been lowered, so that "
                    "could not be tried out. If it is refused then, the sibling is put back."
                )
    if untried := len({each.part.target for each in plan.steps} - plan.found.keys()):
        plan.doubts.append(f"The requests for {untried} more queues have not been tried out.")


def _takes_from_sibling(plan: Plan, place: int) -> bool:
    """Their parent may have no room for it while the first step is only a dry run."""
    first, own = plan.steps[0].part, plan.steps[place].part
    is_second_half = place == 1 and first.edit.action == own.edit.action == Action.SET_QUOTA
    return is_second_half and getattr(first.target, "parent", "") == getattr(
        own.target, "parent", ""
    )


def dry_run(plan: Plan) -> Plan:
    """Where we only read, not even a dry run is sent."""
    if plan.obstacle:
        require_as_expected(plan)
        return plan
    with Live(plan.addressee.installation) as live:
        plan = live_plan(plan, live)
        require_as_expected(plan)
        try_out(plan, live, lambda _, call: live.send(call))
    return plan


def _plan(order: Order, addressee: Addressee, around: Surroundings) -> Plan:
    if not isinstance(addressee, AuditEntry):
        parts = recipes.parts_of(order, addressee, around)
    elif not (parts := recipes.reversal(addressee, order.reason)):
        raise Conflict(
            "There is nothing to undo: it changed nothing, is still under way, cannot be taken "
            "back, or its setting has been changed since."
        )
    return Plan(order, addressee, around, list(_in_turn(parts, around)))


def _in_turn(parts: list[Part], around: Surroundings) -> Iterator[Planned]:
    """Each is planned on what the earlier ones would leave."""
    actor, inventory = around.installation.adapter.actor, around.inventory
    altered: dict[QueueKey, QueueRecord] = {}
    inventory = replace(inventory, queues=ChainMap(altered, dict(inventory.queues)))
    needless: set[int] = set()
    for place, part in enumerate(parts):
        if part.edit.action == Action.WAIT or (
            isinstance(part.answers, int) and part.answers in needless
        ):
            yield Planned(part, None, [])
            continue
        record: Subject = around.record(part.target)
        if isinstance(part.target, Queue):
            record = altered.get(part.target.key, record)
        change = actor.plan(part.edit, record, inventory)
        requests = [change.request]
        if change.detour:
            first, *then = (
                actor.plan(each, record, inventory).request
                for each in (change.detour.first, *change.detour.then)
            )
            requests = [first, *requests, *then]
        if change.is_in_force:
            needless.add(place)
        altered |= change.alteration.queues
        yield Planned(part, change, requests)
