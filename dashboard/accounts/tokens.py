"""Manages API tokens. A token has its user's current rights, and only its digest is stored."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha512

from django.conf import settings
from django.contrib.auth.models import User
from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from dashboard.accounts.audit import AccessEvent, record_access_change
from dashboard.models import ApiToken

MAX_NAME_LENGTH = 100
_LAST_USED_INTERVAL = timedelta(minutes=1)


class InvalidToken(Exception):
    """The token does not authenticate anyone. The message says why."""


@transaction.atomic
def create_token(
    who: str, user: User, name: str, days: int | None, is_read_only: bool = False
) -> str:
    secret = f"qd_{secrets.token_hex(32)}"
    expiry = timezone.now() + timedelta(days=days) if days else None
    digest = _digest(secret)
    user.tokens.create(name=name, digest=digest, expires_at=expiry, is_read_only=is_read_only)
    label = f"{name}, read-only" if is_read_only else name
    lifetime = f"until {expiry:%F}" if expiry else "no expiry"
    record_access_change(who, AccessEvent.TOKEN_MADE, user, f"{label}, {lifetime}")
    return secret


@transaction.atomic
def revoke(who: str, token: ApiToken) -> None:
    if ApiToken.objects.filter(pk=token.pk).delete()[0]:
        record_access_change(who, AccessEvent.TOKEN_REVOKED, token.user, token.name)


def bearer_token(authorization: str) -> str | None:
    """Return the token in an Authorization header, or None if its scheme is not Bearer."""
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def authenticate(secret: str) -> ApiToken:
    """Return the token with this secret and record its use, or raise InvalidToken."""
    token = ApiToken.objects.select_related("user__identity").filter(digest=_digest(secret)).first()
    if token is None:
        raise InvalidToken("Invalid token.")
    if token.has_expired:
        raise InvalidToken(f"The token expired at {token.expires_at:%F %H:%M} UTC. Make a new one.")
    if not token.user.is_active:
        raise InvalidToken("The token's user is disabled.")
    if token.awaits_sign_in:
        problem = f"The token's user has not signed in for {settings.TOKEN_SIGN_IN_DAYS} days."
        advice = "Sign in to Queuedeck in a browser, and this token works again."
        raise InvalidToken(f"{problem} {advice}")
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _LAST_USED_INTERVAL:
        with best_effort_write():
            ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def _digest(secret: str) -> str:
    return sha512(secret.encode()).hexdigest()


@contextmanager
def best_effort_write() -> Iterator[None]:
    """Give up on a write, so that a request neither waits for a poll nor fails on a full disk."""
    with connection.cursor() as cursor, suppress(DatabaseError):
        if connection.vendor != "sqlite":
            yield
            return
        (usual_timeout,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute("PRAGMA busy_timeout = 100")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual_timeout:d}")
