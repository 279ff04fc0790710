"""The wait of a shrink, until a queue holds no more than its new quota."""

from decimal import Decimal
from typing import NamedTuple

from dashboard.actions.planner import PlanningContext
from dashboard.domain.edits import Edit
from dashboard.domain.queues import QueueRecord
from dashboard.domain.units import say_amount
from dashboard.models import ActionOutcome, Step


class ShrinkProgress(NamedTuple):
    resource: str
    allocated: Decimal | None
    limit: Decimal | None

    @property
    def excess(self) -> Decimal:
        return (
            max(Decimal(), self.allocated - self.limit)
            if self.allocated and self.limit is not None
            else Decimal()
        )

    @property
    def is_reached(self) -> bool:
        return self.limit is None or (self.allocated is not None and self.allocated <= self.limit)


def progress_of(step: Step, around: PlanningContext) -> ShrinkProgress | None:
    """None until a poll has shown the steps before it."""
    queue, cluster = step.queue, around.installation.cluster
    earlier = step.entry.steps.filter(position__lt=step.position).order_by("-changed_at").first()
    if not (queue and earlier and cluster.polled_at and earlier.changed_at < cluster.polled_at):
        return None
    if around.installation.polled_version(queue.record) < earlier.version:
        return None
    held = (
        each.allocated
        for each in queue.stats.usage
        if each.flavor_resource == step.edit.flavor_resource
    )
    return ShrinkProgress(
        step.edit.resource, next(held, Decimal()), _limit_of(step.edit, queue.record, around)
    )


def watch(step: Step, around: PlanningContext) -> bool:
    """Tells whether the wait is over."""
    if not (step.queue and (progress := progress_of(step, around))):
        return False
    if step.is_gone:
        step.end(ActionOutcome.FAILED, f"{step.queue} was deleted meanwhile.")
    elif progress.is_reached:
        held = say_amount(progress.resource, progress.allocated or Decimal())
        step.end(ActionOutcome.SUCCEEDED, f"It held {held}.")
    elif not step.entry.steps.filter(
        stands=True, answered_by__entry=step.entry_id, is_detour=False
    ).exists():
        step.end(
            ActionOutcome.CANCELLED,
            "Its pause was ended before its allocation had fallen that far.",
        )
    return step.outcome != ActionOutcome.SCHEDULED


def _limit_of(edit: Edit, queue: QueueRecord, around: PlanningContext) -> Decimal | None:
    """Return what a shrink waits for: the least of the fields that it has set, as they are now."""
    actor = around.installation.adapter.actor
    now = actor.quota_of(queue, around.cluster_state).get(edit.flavor_resource, {})
    limits = (now.get(name) for name in edit.values if name in actor.limit_fields)
    return min((limit for limit in limits if limit is not None), default=None)
