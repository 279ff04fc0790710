"""Defines the actions on a queue: those that stop or start it, and those that change its quota."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import pairwise

from msgspec.structs import replace

from dashboard.actions.catalog import fields
from dashboard.actions.catalog.base import Action, right_for
from dashboard.actions.catalog.fields import MAX_QUANTITY_LENGTH, Names, QueueName, Text, Time
from dashboard.actions.errors import Conflict
from dashboard.actions.planner import PlanningContext, StepSpec
from dashboard.domain import quantity
from dashboard.domain.edits import WAIT, BadField, Edit, Operation
from dashboard.domain.intents import (
    CLOSED,
    PAUSED,
    Hold,
    Reconcile,
    Release,
    SettingKey,
    SetValues,
    Transfer,
)
from dashboard.domain.quantity import as_quantity, format_amount, join_all, pluralize
from dashboard.domain.queues import FlavorResource, Hierarchy, Level
from dashboard.kube.kinds import Right
from dashboard.models import Queue
from dashboard.models.audit import Target
from dashboard.queries.forecasts import VisibleForecast
from dashboard.schedulers.changes import Availability, read_amount, require_known
from dashboard.schedulers.cluster_state import ClusterState


class Pause(Action):
    name, button, verb = "pause", "Pause queue", "Pause"
    icon = "pause"

    until = fields.undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        state = self.queue.adapter.actor.value_of(context.queue(self.queue), PAUSED)
        if self.until and state == Operation.DRAIN:
            raise BadField(
                "until",
                "A pause ends the drain, which its undo would not bring back. "
                "A maintenance window adds a hold, and leaves the drain as it is.",
            )
        return [StepSpec(self.queue, Hold(Operation.PAUSE, ends_drain=True))]


class Resume(Action):
    name, button, verb = "resume", "Resume queue", "Resume"
    icon = "play"

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return [StepSpec(self.queue, Release(Operation.RESUME))]


class Close(Action):
    name, button, verb = "close", "Close queue", "Close"
    icon = "circle-slash"

    until = fields.undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        close = StepSpec(self.queue, Hold(Operation.CLOSE))
        return [close, *follower_steps(self.queue, context, closes=True)]


class Open(Action):
    name, button, verb = "open", "Open queue", "Open"
    icon = "circle-check"

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        release = StepSpec(self.queue, Release(Operation.OPEN))
        return [release, *follower_steps(self.queue, context, closes=False)]


def follower_steps(queue: Queue, context: PlanningContext, *, closes: bool) -> list[StepSpec]:
    """Return a step for each descendant that closes or opens along with `queue`.

    A descendant that was closed on its own stays closed."""
    if not (closing_with := queue.adapter.actor.closing_with):
        return []
    records = context.records
    return [
        StepSpec(context.rows[key], Reconcile(CLOSED), is_required=False)
        for key in closing_with(context.queue(queue), context.cluster_state)
        if records[key].follows_parent or records[key].is_closed != closes
    ]


def _as_intent(queue: Queue, edit: Edit) -> SetValues:
    queue_fields = tuple(name for name in edit.values if name in queue.adapter.actor.queue_fields)
    return SetValues(edit.flavor, edit.resource, edit.values, queue_fields)


class SetQuota(Action):
    name, button, verb = "set-quota", "Set quota", "Set the quota of"
    icon = "sliders-horizontal"
    intro = "An empty field stays as it is. Write `none` to remove a limit."

    flavor_resource = fields.FlavorAndResource()
    values = fields.QuotaValues(with_queue_fields=True)
    until = fields.undo_time()

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        edit = Edit(Operation.SET_QUOTA.value, *self.flavor_resource, self.values)
        return [StepSpec(self.queue, _as_intent(self.queue, context.check(self.queue, edit)))]


class Shrink(Action):
    name, button, verb = "shrink", "Shrink safely", "Shrink"
    icon = "minimize-2"
    operation = Operation.SET_QUOTA
    intro = (
        "It is paused and given the lower quota. Once enough jobs have ended for it to fit in "
        "that, it is resumed by itself. None of its running jobs is evicted."
    )
    caveat = "This shows the queue as it is paused. What starts at the resume is not known yet."
    success_message = "It fits in its new quota already."
    is_long_running = True

    flavor_resource = fields.FlavorAndResource()
    values = fields.QuotaValues(suggests_half=True)

    @classmethod
    def availability(cls, obj: Queue, operations: Mapping[str, Availability]) -> Availability:
        why_not = operations[Operation.SET_QUOTA].why_not
        if not why_not and operations[Operation.PAUSE].why_not:
            why_not = "Only a queue that can be paused can be shrunk safely."
        return Availability(not why_not, why_not)

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        queue = self.queue
        typed = Edit(Operation.SET_QUOTA.value, *self.flavor_resource, self.values)
        edit = context.check(queue, typed)
        self._require_lower(edit, context.quota(queue).get(edit.flavor_resource, {}))
        for usage in queue.stats.usage:
            if usage.flavor_resource == edit.flavor_resource and usage.allocated is None:
                message = f"What {queue} holds is unknown, so it cannot be watched as it falls."
                raise Conflict(message)
        hold = Hold(Operation.PAUSE)
        return [
            StepSpec(queue, hold),
            StepSpec(queue, _as_intent(queue, edit)),
            StepSpec(queue, replace(edit, action=WAIT), is_required=False),
            StepSpec(queue, hold, is_required=False, reverts=0),  # This ends the pause.
        ]

    def _require_lower(self, edit: Edit, current: Mapping[str, Decimal | None]) -> None:
        """Raise BadField unless the edit lowers a limit, and keeps the limits in their order."""
        limits = self.queue.adapter.actor.limit_fields
        typed = {name: edit.values.get(name) for name in limits}
        new = {name: quantity.parse_quantity(text) for name, text in typed.items() if text}
        if not new:
            raise BadField(limits[0], "Give the amount to shrink to.")
        for name, amount in new.items():
            if (old := current.get(name)) is not None and amount >= old:
                old_text = as_quantity(edit.resource, old)
                raise BadField(name, f"That is not below the {old_text} that it has.")
        for upper, lower in pairwise(limits):
            if upper in new and lower not in edit.values and (current.get(lower) or 0) > new[upper]:
                raise BadField(lower, f"Lower this too. It cannot stay above the {upper}.")

    def objection(self, forecast: VisibleForecast) -> str:
        if not forecast.evicts.size:
            return ""
        return (
            f"This would get {pluralize(forecast.evicts.size, 'running workload')} evicted, which "
            "a shrink never does. Set the quota instead, if that is what you want."
        )


def _recipients(giver: Queue, context: PlanningContext) -> dict[str, Queue]:
    """Return the other queues with quota. A cluster queue hides a cohort of the same name."""
    actor, setup = giver.adapter.actor, context.installation.setup
    return {
        key.name: row
        for key, row in sorted(context.rows.items(), reverse=True)
        if row != giver
        and context.is_visible(row)
        and not actor.operations_for(row.record, setup)[Operation.SET_QUOTA].why_not
    }


def _recipient_choices(
    giver: Queue, context: PlanningContext, flavor_resource: FlavorResource | None
) -> dict[str, str]:
    """Offer the queues that can receive quota. With a flavor, only those that list it count."""
    actor = giver.adapter.actor
    has_flavor = flavor_resource is not None and flavor_resource[0] is not None
    names = {
        name: name
        for name, row in sorted(_recipients(giver, context).items())
        if not has_flavor or flavor_resource in actor.editable_quota(row.record, ClusterState({}))
    }
    return {"": "Choose…" if names else "You see no other queue that has this quota"} | names


def _setting_choices(giver: Queue, context: PlanningContext, _: object) -> dict[str, str]:
    """Offer the quota fields that can be moved, if there is a choice, with the usual one first."""
    actor = giver.adapter.actor
    usual = actor.field_to_move(context.cluster_state.setup)
    titles = actor.movable_fields
    return {usual: titles[usual], **titles} if titles else {}


class Move(Action):
    name, button, verb = "move", "Lend or move quota", "Move quota from"
    icon = "arrow-right-left"
    operation = Operation.SET_QUOTA
    intro = (
        "Give another queue some of this one's quota, for good or until a set time. This one is "
        "lowered first, and the other then raised. If that fails, it is put back."
    )
    success_message = "The quota is moved."

    flavor_resource = fields.FlavorAndResource()
    amount = Text("Amount", "Such as 4, 500m, 64Gi or 2 TiB.", max_length=MAX_QUANTITY_LENGTH)
    to = Text("To", "The queue that gains it.", choices=_recipient_choices)
    setting = Text("Of", "The field to lower and raise.", choices=_setting_choices)
    until = Time("Lend it until", "Optional. The amount then returns, whatever other loans exist.")

    def to_queue(self, context: PlanningContext) -> Queue:
        recipients = _recipients(self.queue, context)
        if self.to == self.queue.name and self.to not in recipients:
            raise BadField("to", "That is the queue that gives. Name another one.")
        name = require_known("to", self.to, recipients, "No other queue with quota is named {}.")
        return recipients[name]

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        """Check that both queues can take the change, then lower one and raise the other."""
        giver, recipient, actor = self.queue, self.to_queue(context), self.queue.adapter.actor
        setting = self.setting or actor.field_to_move(context.cluster_state.setup)
        if setting not in actor.quota_fields:
            raise BadField("setting", f"It can be {join_all(actor.quota_fields, 'or')}.")
        flavor, resource = self._known_flavor_resource(context)
        if not (amount := read_amount("amount", resource, self.amount)):
            raise BadField("amount", "Give more than nothing.")
        giver_has = context.quota(giver).get((flavor, resource), {}).get(setting)
        recipient_has = context.quota(recipient).get((flavor, resource), {}).get(setting)
        title = actor.quota_fields[setting].lower()
        if not giver_has:
            raise BadField("amount", f"{giver} has no {title}.")
        if giver_has < amount:
            only = format_amount(resource, giver_has)
            raise BadField("amount", f"{giver} has a {title} of only {only}.")
        if recipient_has is None and setting not in actor.zero_fields:
            raise BadField("to", f"{recipient} has no {title} of {resource} that could be raised.")
        for queue, new_amount, field_to_blame in (
            (giver, giver_has - amount, "amount"),
            (recipient, (recipient_has or Decimal()) + amount, "to"),
        ):
            values: dict[str, str | None] = {setting: as_quantity(resource, new_amount)}
            try:
                context.check(queue, Edit(Operation.SET_QUOTA.value, flavor, resource, values))
            except BadField as error:
                if queue == giver and error.name in ("flavor", "resource"):
                    raise
                raise BadField(field_to_blame, str(error)) from None
        key = SettingKey(setting, flavor, resource)
        return [StepSpec(giver, Transfer(key, -amount)), StepSpec(recipient, Transfer(key, amount))]

    def _known_flavor_resource(self, context: PlanningContext) -> FlavorResource:
        """Check that the giver has this quota. The flavor may be omitted if there is only one."""
        queue, (flavor, resource) = self.queue, self.flavor_resource
        quota = context.quota(queue)
        resources = {name for _, name in quota}
        require_known("resource", resource, resources, f"{queue} has no quota of {{}}.")
        flavors = [candidate for candidate, name in quota if name == resource]
        if not flavor and len(flavors) == 1:
            return flavors[0], resource
        named = list(filter(None, flavors))
        return require_known("flavor", flavor, named, f"{queue} has none of it on {{}}."), resource


def _pausable_queues(queue: Queue, context: PlanningContext) -> dict[str, Queue]:
    """Return the queues that a maintenance window on this queue can include, by name."""
    rows = context.rows
    if queue.level != Level.COHORT:
        return {str(row): row for key, row in sorted(rows.items()) if key.level == queue.level}
    below = Hierarchy.of(rows).below([queue.key])
    return {key.name: rows[key] for key in sorted(below) if key.level == Level.CLUSTER_QUEUE}


def _queue_choices(queue: Queue, context: PlanningContext, _: object) -> dict[str, str]:
    pausable = _pausable_queues(queue, context).items()
    return {name: name for name, row in pausable if row != queue and context.is_visible(row)}


class Maintenance(Action):
    name, button, verb = "maintenance", "Maintenance window", "Plan a window for"
    icon = "wrench"
    intro = "The queues are paused for that time: they accept jobs, start none and evict none."
    success_message = "The window has begun."
    is_long_running = True

    queues = Names(
        "Queues",
        "It also pauses these. Where there are queues below, it pauses only these, or else all.",
        choices=_queue_choices,
        max_length=1000,
    )
    starts_at = Time("From", "Leave it empty to start now.")
    until = Time("Until", "Each queue is then resumed, unless something else still holds it.")

    @classmethod
    def availability(cls, obj: Queue, operations: Mapping[str, Availability]) -> Availability:
        return Availability(obj.level == Level.COHORT or not operations[Operation.PAUSE].why_not)

    @classmethod
    def needed_rights(cls, obj: Queue) -> list[tuple[Target, Right]]:
        record = obj.record
        if obj.level == Level.COHORT:  # The window may pause any cluster queue below it.
            record = replace(record, level=Level.CLUSTER_QUEUE, name="")
        return [(obj, right_for(Operation.PAUSE, obj, record))]

    def validate(self) -> None:
        super().validate()
        if self.starts_at and self.until and self.until <= self.starts_at:
            raise BadField("until", "It must end after it starts.")

    def validate_final(self) -> None:
        if not self.until:
            raise BadField("until", "Say when it ends.")

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        """Pause this queue and the chosen ones. A cohort with none chosen pauses all below it."""
        queue, choices = self.queue, _pausable_queues(self.queue, context)
        where = f" under {queue}" if queue.level == Level.COHORT else ""
        visible = [name for name, row in choices.items() if context.is_visible(row)]
        not_found = f"There is no queue {{}}{where}."
        names = [require_known("queues", name, visible, not_found) for name in self.queues]
        if queue.level != Level.COHORT:
            names = [str(queue), *names]
        elif not (names := names or list(choices)):
            raise BadField("queues", f"{queue} has no queues under it.")
        hold = Hold(Operation.PAUSE)
        return [StepSpec(choices[name], hold, is_required=False) for name in dict.fromkeys(names)]


class Drain(Action):
    name, button, verb = "drain", "Drain queue", "Drain"
    icon = "circle-arrow-down"
    evicts = True

    confirm = QueueName(
        "Type {name} to confirm", "The queue's name, as a guard against a slip.", is_previewed=False
    )

    @classmethod
    def explains_absence(cls, obj: Queue) -> bool:
        return obj.level != Level.COHORT

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        return [StepSpec(self.queue, Hold(Operation.DRAIN))]
