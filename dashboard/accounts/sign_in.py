"""Supports signing in: one-time links, the page to go to afterwards, and rate limits."""

import secrets
import time
from hashlib import sha256
from typing import Any
from urllib.parse import unquote, urlsplit

from allauth.account.adapter import DefaultAccountAdapter
from django.conf import settings
from django.contrib.auth import REDIRECT_FIELD_NAME
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.core.cache import caches
from django.db import transaction
from django.http import HttpRequest
from django.urls import get_script_prefix, is_valid_path, reverse
from django.utils.http import url_has_allowed_host_and_scheme

from dashboard.accounts.audit import COMMAND_LINE, AccessEvent, record_access_change
from dashboard.models import SignInLinkSalt


class LinkTokens(PasswordResetTokenGenerator):
    """A token holds until the user next signs in, however soon that is, or it is withdrawn."""

    key_salt = "queuedeck.sign-in-link"

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        salt = SignInLinkSalt.objects.filter(user=user).values_list("value", flat=True).first()
        return f"{user.pk} {user.password} {user.last_login} {timestamp}{salt or ''}"


@transaction.atomic
def sign_in_path(user: User, who: str = COMMAND_LINE) -> str:
    """Make a one-time sign-in link, which replaces the user's earlier one, and return its path."""
    withdraw_links(user)
    record_access_change(who, AccessEvent.LINK_MADE, user)
    return reverse("sign-in-link", args=[user.pk, LinkTokens().make_token(user)])


def withdraw_links(user: User) -> None:
    SignInLinkSalt.objects.update_or_create(user=user, defaults={"value": secrets.token_hex(16)})


def next_page(request: HttpRequest) -> str:
    """Return the URL that was asked for if it is a page of ours, and otherwise an empty string.

    Our host is not enough, because under a path prefix other applications share it."""
    url = request.POST.get(REDIRECT_FIELD_NAME, request.GET.get(REDIRECT_FIELD_NAME, ""))
    if not url_has_allowed_host_and_scheme(url, request.get_host(), request.is_secure()):
        return ""
    path, prefix = unquote(urlsplit(url).path), get_script_prefix()
    # A browser takes a backslash for a slash.
    if not path.startswith(prefix) or ".." in path.replace("\\", "/").split("/"):
        return ""
    return url if is_valid_path(f"/{path.removeprefix(prefix)}") else ""


def seconds_to_wait(request: HttpRequest) -> int:
    """Count the request in this process. Return 0 unless it is over this minute's limit."""
    user = request.user
    who = f"user-{user.pk}" if user.is_authenticated else _client_key(request)
    minute, second = divmod(int(time.time()), 60)
    counts, key = caches["requests"], f"{minute}-{who}"
    counts.add(key, 0, timeout=120)
    return 60 - second if counts.incr(key) > settings.REQUESTS_PER_MINUTE else 0


class SignInLimits(DefaultAccountAdapter):
    """Tells allauth which failed sign-ins are those of one client."""

    def get_client_ip(self, request: HttpRequest) -> str:
        # Where clients cannot be told apart, only the limit for each name is left.
        return _client_key(request) or sha256(request.POST.get("username", "").encode()).hexdigest()


def _client_key(request: HttpRequest) -> str:
    """Return what `ProxyMiddleware` has found to tell this client from others."""
    return str(request.META["queuedeck.client"])
