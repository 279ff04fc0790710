"""Settles the actions that the cluster had taken, but not yet carried out."""

from datetime import timedelta

from dashboard.collect.readings import Scope
from dashboard.models import AuditEntry, Outcome, UnreadableObject
from dashboard.schedulers.protocol import Inventory

# Controllers give up sooner. A change that comes later is more likely someone else's.
_PATIENCE_MINUTES = 10


def settle_outcomes(scope: Scope) -> None:
    waiting = AuditEntry.objects.filter(
        queue__cluster=scope.cluster,
        queue__scheduler=scope.rules.name,
        outcome=Outcome.PENDING,
        when__lt=scope.at,
    )
    for entry in waiting.select_related("queue"):
        change = scope.rules.plan(entry.what, entry.queue.record, Inventory({}))
        if scope.at - entry.when > timedelta(minutes=_PATIENCE_MINUTES):
            entry.outcome = Outcome.UNKNOWN
            entry.message = f"No poll found the change within {_PATIENCE_MINUTES} minutes."
        elif change.is_in_force and _is_as_found(scope, entry):
            entry.outcome, entry.after = Outcome.SUCCEEDED, change.before
            entry.message = f"The poll at {scope.at:%H:%M:%S} UTC found the change."
        else:
            continue
        entry.save()


def _is_as_found(scope: Scope, entry: AuditEntry) -> bool:
    """Whether this poll has read the very queue that was acted on."""
    queue = entry.queue
    unreadable = scope.rows(UnreadableObject).filter(
        kind=queue.kind, namespace=queue.namespace, name=queue.name
    )
    return (
        scope.knows_named_queues
        and not queue.deleted_at
        and (queue.record.created_at or entry.when) <= entry.when
        and not unreadable.exists()
    )
