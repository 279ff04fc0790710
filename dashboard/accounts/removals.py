"""Takes access away, and with it the timed actions that rested on it."""

from collections.abc import Callable

from django.db import transaction

from dashboard.accounts.people import admins
from dashboard.actions import withdrawal
from dashboard.models import AuditEntry


class LastAdmin(Exception):
    """Nobody would be left to manage access."""


def remove(change: Callable[[], None], *, is_dry: bool) -> list[AuditEntry]:
    """Gives the actions that are cancelled by it."""
    with transaction.atomic():
        had_admin = admins().exists()
        change()
        if had_admin and not admins().exists():
            raise LastAdmin("That would leave no admin of all clusters. Make another one first.")
        lost = withdrawal.unbacked(AuditEntry.objects.all())
        transaction.set_rollback(is_dry)
    for cluster in () if is_dry else {each.cluster for each in lost}:
        withdrawal.withdraw(cluster)
    return lost
