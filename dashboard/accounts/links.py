"""One-time sign-in links."""

from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.urls import reverse

from dashboard.accounts.trail import COMMAND_LINE, What, note


class LinkTokens(PasswordResetTokenGenerator):
    """A token holds until the user next signs in, however soon that is."""

    key_salt = "queuedeck.sign-in-link"

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        return f"{user.pk} {user.password} {user.last_login} {timestamp}"


def sign_in_path(user: User, who: str = COMMAND_LINE) -> str:
    note(who, What.LINK_MADE, user)
    return reverse("sign-in-link", args=[user.pk, LinkTokens().make_token(user)])
