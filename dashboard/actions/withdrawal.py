"""Cancels what is still to be done in the name of someone who may no longer do it."""

from datetime import timedelta
from functools import cache

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard.actions import orders, running
from dashboard.actions.steps import call_off, own_steps_left
from dashboard.domain.edits import Action
from dashboard.models import AuditEntry, Cluster, Outcome
from dashboard.models.audit import UNDER_WAY, target_columns
from dashboard.queries.access import Access
from dashboard.queries.audit import is_upcoming


def unbacked(entries: QuerySet[AuditEntry]) -> list[AuditEntry]:
    """What an action has changed only on its way is still put back, and so does not count."""

    @cache
    def access_of(user: User) -> Access:
        return Access(user)

    unfinished = entries.filter(Q(outcome__in=UNDER_WAY) | Q(awaits_undo=True))
    return [
        entry
        for entry in unfinished.filter(is_upcoming()).select_related("user", "cluster", "concerns")
        if not (
            entry.user
            and orders.may_ask(access_of(entry.user), entry.concerns or entry, Action.UNDO)
        )
        and (entry.awaits_undo or own_steps_left(entry).exists())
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
    setting = call_off(entry, own_steps_left(entry), why)
    AuditEntry.objects.create(
        **entry.naming_columns,
        **target_columns(entry.target),
        who="Queuedeck itself",
        what=Action.CANCEL,
        why=why,
        setting=setting,
        before="planned",
        after="cancelled",
        outcome=Outcome.SUCCEEDED,
        concerns=entry,
    )
