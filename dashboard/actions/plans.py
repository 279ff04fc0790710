"""What an action would do, and whether it can be done. Nothing here changes anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.conf import settings
from msgspec.structs import replace

from dashboard.actions.errors import ActionError, Conflict, NotAllowed
from dashboard.actions.live import LiveQueue, open_live
from dashboard.domain.queues import QueueRecord
from dashboard.models import AuditEntry, Outcome, Queue
from dashboard.queries.access import Access
from dashboard.schedulers.protocol import Change, Inventory


@dataclass(frozen=True)
class Plan:
    action: str
    queue: Queue
    change: Change
    around: Inventory
    warnings: Sequence[str]
    # Known only if the cluster was asked, and has then accepted the change as a dry run.
    server: str | None = None
    identity: str | None = None
    obstacle: ActionError | None = None  # Why it cannot be applied.

    @property
    def expected(self) -> str:
        """Differs once the object has been replaced or the setting changed."""
        return f"{self.queue.record.uid}:{self.change.before}"

    @property
    def changes_nothing(self) -> bool:
        return self.change.is_in_force

    @property
    def effects(self) -> list[str]:
        return [*self.warnings, *self.change.effects]

    def change_from(self, record: QueueRecord) -> Change:
        return self.queue.rules.plan(self.action, record, self.around)


def require_right_to_act(access: Access, queue: Queue) -> None:
    if not access.may_act(queue.cluster):
        raise NotAllowed(f"Only an admin of {queue.cluster} may change its queues.")


def stored_plan(access: Access, queue: Queue, action: str) -> Plan:
    """From our copy alone."""
    require_right_to_act(access, queue)
    offered = queue.rules.actions(queue.record)
    if action not in offered:
        choices = f"only {' and '.join(offered)}" if offered else "no actions"
        raise ActionError(f"A {queue.noun} has {choices}.")
    around = _surroundings(queue)
    change = queue.rules.plan(action, queue.record, around)
    refusal = Conflict(change.refusal) if change.refusal else None
    return Plan(
        action, queue, change, around, _warnings(queue), obstacle=_obstacle(queue) or refusal
    )


def live_plan(plan: Plan, live: LiveQueue, expected: str | None) -> tuple[Plan, int]:
    """From the object as it is now, with that object's version."""
    record, version = live.read()
    change = plan.change_from(record)
    plan = Plan(
        plan.action, plan.queue, change, plan.around, plan.warnings, live.server, live.identity
    )
    if expected is not None and expected != plan.expected:
        raise Conflict(
            f"{plan.queue} has changed since you looked: "
            f"its {change.setting} is now {change.before}."
        )
    if change.refusal:
        raise Conflict(change.refusal)
    return plan, version


def dry_run(access: Access, queue: Queue, action: str, expected: str | None = None) -> Plan:
    """Where we only read, not even a dry run is sent."""
    plan = stored_plan(access, queue, action)
    if plan.obstacle:
        return plan
    with open_live(queue, plan.change.kind) as live:
        plan, _ = live_plan(plan, live, expected)
        live.try_out(plan.change)
    return plan


def _surroundings(queue: Queue) -> Inventory:
    installation = queue.installation
    shared = Queue.objects.filter(**installation.columns, namespace="", deleted_at=None)
    return Inventory(
        {record.key: record for record in shared.values_list("record", flat=True)},
        setup=replace(installation.setup, options=queue.cluster.options(queue.rules)),
    )


def _warnings(queue: Queue) -> list[str]:
    waiting = AuditEntry.objects.filter(queue=queue, outcome=Outcome.PENDING)
    return [
        f"The {each.what} that {each.who} asked for at {each.when:%H:%M} UTC has not taken "
        "effect yet, and still can."
        for each in waiting.order_by("-when")[:1]
    ]


def _obstacle(queue: Queue) -> ActionError | None:
    if queue.cluster.is_dump:
        return Conflict(f"{queue.cluster} was loaded from a dump, so it cannot be changed.")
    if not settings.ALLOW_ACTIONS:
        return NotAllowed(
            "Queuedeck only reads. To let it change queues, start it with "
            "`queuedeck serve --allow-actions`, or set QUEUEDECK_ALLOW_ACTIONS=true."
        )
    if queue.cluster.context not in settings.SERVED_CONTEXTS:
        return NotAllowed(
            f"Queuedeck was not started for {queue.cluster}, so it only shows what is stored. "
            "To change its queues, name its context in `--context` or QUEUEDECK_CONTEXTS."
        )
    return None
