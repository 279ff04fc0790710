"""Writes the audit trail of access."""

import logging
from enum import StrEnum
from functools import partial

from django.contrib.auth.models import Group, User
from django.db import transaction

from dashboard.models import AccessChange

logger = logging.getLogger(__name__)

# These stand for the author of a change that no person made. No user's name has a space.
COMMAND_LINE = "the command line"
PROVIDER = "the sign-in provider"
PROXY = "the sign-in proxy"


class AccessEvent(StrEnum):
    CREATED = "created"
    DELETED = "deleted"
    DISABLED = "disabled"
    ENABLED = "enabled"
    GRANTED = "granted"
    REVOKED = "revoked"
    JOINED = "joined"
    LEFT = "left"
    TOKEN_MADE = "token-made"
    TOKEN_REVOKED = "token-revoked"
    LINK_MADE = "link-made"
    PASSWORD_SET = "password-set"


def record_access_change(
    who: str, what: AccessEvent, subject: User | Group, detail: str = "", cluster: str = ""
) -> None:
    """Record that `who` changed a user or group. Call it in the transaction of the change."""
    kind = "user" if isinstance(subject, User) else "group"
    subject_columns = {"kind": kind, "name": str(subject), "cluster": cluster}
    row = AccessChange.objects.create(who=who, what=what, detail=detail, **subject_columns)
    if who != COMMAND_LINE:  # A command's own output says it.
        transaction.on_commit(partial(logger.info, "Access changed by %s", row))
