"""The actions that set, shrink, move and lend quota."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import pairwise

from msgspec.structs import replace

from dashboard.actions.catalog.base import Action
from dashboard.actions.catalog.fields import (
    MAX_QUANTITY_LENGTH,
    FlavorAndResource,
    QuotaValues,
    Text,
    Time,
    undo_time,
)
from dashboard.actions.errors import Conflict
from dashboard.actions.planner import PlanningContext, StepSpec
from dashboard.domain.edits import WAIT, BadField, Edit, Operation
from dashboard.domain.intents import Hold, SettingKey, SetValues, Transfer
from dashboard.domain.quantity import as_quantity, parse_quantity, say_all, say_amount, say_count
from dashboard.domain.queues import FlavorResource
from dashboard.models import Queue
from dashboard.queries.forecasts import VisibleForecast
from dashboard.schedulers.changes import Availability, read_amount, require_known
from dashboard.schedulers.cluster_state import ClusterState


def _checked(
    queue: Queue,
    context: PlanningContext,
    flavor_resource: FlavorResource,
    values: dict[str, str | None],
) -> Edit:
    edit = Edit(Operation.SET_QUOTA.value, *flavor_resource, values)
    return queue.adapter.actor.check(edit, context.record(queue), context.cluster_state)


def _as_intent(queue: Queue, edit: Edit) -> SetValues:
    own = tuple(name for name in edit.values if name in queue.adapter.actor.queue_fields)
    return SetValues(edit.flavor, edit.resource, edit.values, own)


class SetQuota(Action):
    name, button, verb = "set-quota", "Set quota", "Set the quota of"
    intro = "An empty field stays as it is. Write `none` to remove a limit."

    flavor_resource = FlavorAndResource()
    values = QuotaValues(with_queue_fields=True)
    until = undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        edit = _checked(self.queue, context, self.flavor_resource, self.values)
        return [StepSpec(self.queue, _as_intent(self.queue, edit))]


class Shrink(Action):
    name, button, verb = "shrink", "Shrink safely", "Shrink"
    operation = Operation.SET_QUOTA
    intro = (
        "It is paused and given the lower quota. Once enough jobs have ended for it to fit in "
        "that, it is resumed by itself. Nothing that runs is killed."
    )
    caveat = "This shows the queue as it is paused. What starts at the resume is not known yet."
    success_message = "It fits in its new quota already."
    is_long_running = True

    flavor_resource = FlavorAndResource()
    values = QuotaValues(suggests_half=True)

    @classmethod
    def availability(cls, obj: Queue, operations: Mapping[str, Availability]) -> Availability:
        why_not = operations[Operation.SET_QUOTA].why_not
        if not why_not and operations[Operation.PAUSE].why_not:
            why_not = "Only a queue that can be paused can be shrunk safely."
        return Availability(not why_not, why_not)

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        queue, actor = self.queue, self.queue.adapter.actor
        edit = _checked(queue, context, self.flavor_resource, self.values)
        now = actor.quota_of(context.queue(queue), context.cluster_state).get(
            edit.flavor_resource, {}
        )
        given = {name: text for name in actor.limit_fields if (text := edit.values.get(name))}
        if not given:
            raise BadField(actor.limit_fields[0], "Give the amount to shrink to.")
        for name, text in given.items():
            if (old := now.get(name)) is not None and parse_quantity(text) >= old:
                has = as_quantity(edit.resource, old)
                raise BadField(name, f"That is not below the {has} that it has.")
        for outer, inner in pairwise(actor.limit_fields):
            if (
                outer in given
                and inner not in edit.values
                and (now.get(inner) or 0) > parse_quantity(given[outer])
            ):
                raise BadField(inner, f"Lower this too. It cannot stay above the {outer}.")
        if any(
            use.flavor_resource == edit.flavor_resource and use.allocated is None
            for use in queue.stats.usage
        ):
            raise Conflict(f"What {queue} holds is unknown, so it cannot be watched as it falls.")
        hold = Hold(Operation.PAUSE)
        return [
            StepSpec(queue, hold),
            StepSpec(queue, _as_intent(queue, edit)),
            StepSpec(queue, replace(edit, action=WAIT), is_vital=False),
            StepSpec(queue, hold, is_vital=False, answers=0),
        ]

    def objection(self, forecast: VisibleForecast) -> str:
        if not forecast.evicts.size:
            return ""
        return (
            f"This would get {say_count(forecast.evicts.size, 'running workload')} evicted, which "
            "a shrink never does. Set the quota instead, if that is what you want."
        )


def _takers(giver: Queue, context: PlanningContext) -> dict[str, Queue]:
    """Return the other queues with quota. A cluster queue hides a cohort of the same name."""
    actor, setup = giver.adapter.actor, context.installation.setup
    return {
        key.name: row
        for key, row in sorted(context.rows.items(), reverse=True)
        if row != giver
        and context.is_visible(row)
        and not actor.offers(row.record, setup)[Operation.SET_QUOTA].why_not
    }


def _taker_choices(
    giver: Queue, context: PlanningContext, flavor_resource: FlavorResource | None
) -> dict[str, str]:
    actor = giver.adapter.actor
    has_flavor = flavor_resource is not None and flavor_resource[0] is not None
    names = {
        name: name
        for name, row in sorted(_takers(giver, context).items())
        if not has_flavor or flavor_resource in actor.quota_of(row.record, ClusterState({}))
    }
    return {"": "Choose…" if names else "You see no other queue that has this quota"} | names


def _setting_choices(giver: Queue, context: PlanningContext, _: object) -> dict[str, str]:
    """The usual field comes first. Where the others are only limits, the form offers no choice."""
    actor = giver.adapter.actor
    usual = actor.share_field(context.cluster_state.setup)
    return {usual: actor.quota_fields[usual], **actor.quota_fields} if actor.zero_fields else {}


class Move(Action):
    name, button, verb = "move", "Lend or move quota", "Move quota from"
    operation = Operation.SET_QUOTA
    intro = (
        "Give another queue some of this one's quota, for good or until a set time. This one is "
        "lowered first, and the other then raised. If that fails, it is put back."
    )
    success_message = "The quota is moved."

    flavor_resource = FlavorAndResource()
    amount = Text("Amount", "Such as 4, 500m, 64Gi or 2 TiB.", max_length=MAX_QUANTITY_LENGTH)
    to = Text("To", "The queue that gains it.", choices=_taker_choices)
    setting = Text("Of", "The field to lower and raise.", choices=_setting_choices)
    until = Time("Lend it until", "Optional. The amount then returns, whatever other loans exist.")

    @classmethod
    def availability(cls, obj: Queue, operations: Mapping[str, Availability]) -> Availability:
        return operations[Operation.SET_QUOTA]

    def to_queue(self, context: PlanningContext) -> Queue:
        others = _takers(self.queue, context)
        if self.to == self.queue.name and self.to not in others:
            raise BadField("to", "That is the queue that gives. Name another one.")
        return others[
            require_known("to", self.to, others, "No other queue with quota is named {}.")
        ]

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        giver, taker, actor = self.queue, self.to_queue(context), self.queue.adapter.actor
        name = self.setting or actor.share_field(context.cluster_state.setup)
        if name not in actor.quota_fields:
            raise BadField("setting", f"It can be {say_all(actor.quota_fields, 'or')}.")
        flavor_resource = flavor, resource = self._known_flavor_resource(context)
        if not (amount := read_amount("amount", resource, self.amount)):
            raise BadField("amount", "Give more than nothing.")
        has, gets = (
            actor.quota_of(context.queue(queue), context.cluster_state)
            .get(flavor_resource, {})
            .get(name)
            for queue in (giver, taker)
        )
        title = actor.quota_fields[name].lower()
        if has is None or has < amount:
            held = f"a {title} of only {say_amount(resource, has)}" if has else f"no {title}"
            raise BadField("amount", f"{giver} has {held}.")
        if gets is None and name not in actor.zero_fields:
            raise BadField("to", f"{taker} has no {title} of {resource} that could be raised.")
        results = (giver, has - amount, "amount"), (taker, (gets or Decimal()) + amount, "to")
        for queue, result, field in results:
            try:
                _checked(queue, context, flavor_resource, {name: as_quantity(resource, result)})
            except BadField as error:
                is_of_flavor_resource = queue == giver and error.name in ("flavor", "resource")
                raise BadField(error.name if is_of_flavor_resource else field, str(error)) from None
        key = SettingKey(name, flavor, resource)
        return [StepSpec(giver, Transfer(key, -amount)), StepSpec(taker, Transfer(key, amount))]

    def _known_flavor_resource(self, context: PlanningContext) -> FlavorResource:
        queue, (flavor, resource) = self.queue, self.flavor_resource
        flavor_resources = queue.adapter.actor.quota_of(context.queue(queue), context.cluster_state)
        resources = {name for _, name in flavor_resources}
        require_known("resource", resource, resources, f"{queue} has no quota of {{}}.")
        flavors = [one for one, name in flavor_resources if name == resource]
        if not flavor and len(flavors) == 1:
            return flavors[0], resource
        named = list(filter(None, flavors))
        return require_known("flavor", flavor, named, f"{queue} has none of it on {{}}."), resource
