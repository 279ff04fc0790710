"""Cancels the changes that have not begun, of someone who may no longer make them."""

from datetime import timedelta
from functools import cache

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from dashboard.actions import rights, running
from dashboard.actions.catalog.undo import Cancel
from dashboard.actions.steps import call_off
from dashboard.models import ActionOutcome, AuditEntry, Cluster
from dashboard.models.audit import target_columns
from dashboard.queries.access import Access


def unbacked(entries: QuerySet[AuditEntry]) -> list[AuditEntry]:
    """What has begun is finished and put back whoever asked for it, and so does not count."""

    @cache
    def access_of(user: User) -> Access:
        return Access(user)

    def is_backed(entry: AuditEntry) -> bool:
        if entry.user is None:
            return False
        access = access_of(entry.user)
        if access.may_act(entry.cluster):
            return True
        if not entry.kubernetes_user:
            return False
        needed = (right for _, right in Cancel.needed_rights(entry))  # Those of all its steps.
        return not rights.is_refused(access, entry.cluster, needed)

    not_begun = entries.filter(outcome=ActionOutcome.SCHEDULED, concerns=None)
    return [
        entry
        for entry in not_begun.select_related("user", "cluster")
        if not is_backed(entry) and not entry.steps.filter(is_watched=True).exists()
    ]


def withdraw(cluster: Cluster) -> bool:
    """False if another action has the cluster, and so some are left for the next poll."""
    entries = AuditEntry.objects.filter(cluster=cluster)
    if not unbacked(entries):
        return True
    with running.turn(cluster, timedelta()) as lease:
        for entry in unbacked(entries) if lease else ():
            _cancel(entry)
        return lease is not None


@transaction.atomic
def _cancel(entry: AuditEntry) -> None:
    why = f"{entry.who} no longer has the right to do it."
    AuditEntry.objects.create(
        **entry.naming_columns,
        **target_columns(entry.target),
        who="Queuedeck itself",
        what=Cancel.name,
        why=why,
        setting=call_off(entry, why),
        before="planned",
        after="cancelled",
        outcome=ActionOutcome.SUCCEEDED,
        concerns=entry,
    )
