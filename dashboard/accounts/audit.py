"""Writes the audit trail of access and of prices."""

import logging
from enum import StrEnum
from functools import partial

from django.contrib.auth.models import Group, User
from django.db import transaction

from dashboard.models import AccessChange, Price

logger = logging.getLogger(__name__)

# These stand for the author of a change that no person made. No user's name has a space.
COMMAND_LINE = "the command line"
PROVIDER = "the sign-in provider"
PROXY = "the sign-in proxy"


class AccessEvent(StrEnum):
    CREATED = "created"
    CORRECTED = "corrected"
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
    who: str, what: AccessEvent, subject: User | Group | Price, detail: str = "", cluster: str = ""
) -> None:
    """Record that `who` changed a user, group or price. Call it in the change's transaction."""
    name = subject.subject if isinstance(subject, Price) else str(subject)
    subject_columns = {"kind": subject._meta.model_name, "name": name, "cluster": cluster}
    row = AccessChange.objects.create(who=who, what=what, detail=detail, **subject_columns)
    if who != COMMAND_LINE:  # A command's own output says it.
        transaction.on_commit(partial(logger.info, "Access changed by %s", row))
