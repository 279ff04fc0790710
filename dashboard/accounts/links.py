"""One-time sign-in links."""

import secrets
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import transaction
from django.urls import reverse

from dashboard.accounts.trail import COMMAND_LINE, What, note
from dashboard.models import SignInLinkSalt


class LinkTokens(PasswordResetTokenGenerator):
    """A token holds until the user next signs in, however soon that is, or it is withdrawn."""

    key_salt = "queuedeck.sign-in-link"

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        salt = SignInLinkSalt.objects.filter(user=user).values_list("value", flat=True).first()
        return f"{user.pk} {user.password} {user.last_login} {timestamp}{salt or ''}"


@transaction.atomic
def sign_in_path(user: User, who: str = COMMAND_LINE) -> str:
    """Make a link, which takes the place of the user's earlier one."""
    withdraw_links(user)
    note(who, What.LINK_MADE, user)
    return reverse("sign-in-link", args=[user.pk, LinkTokens().make_token(user)])


def withdraw_links(user: User) -> None:
    SignInLinkSalt.objects.update_or_create(user=user, defaults={"value": secrets.token_hex(16)})
