"""API tokens. One has its user's rights of the moment, and is stored only as a digest."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha512

from django.conf import settings
from django.contrib.auth.models import User
from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from dashboard.accounts.trail import What, note
from dashboard.models import ApiToken

MOST_NAME = 100
_NOTE_USE_EVERY = timedelta(minutes=1)


class BadToken(Exception):
    pass


@transaction.atomic
def make(who: str, user: User, name: str, days: int | None, is_read_only: bool = False) -> str:
    secret = f"qd_{secrets.token_hex(32)}"
    expiry = timezone.now() + timedelta(days=days) if days else None
    user.tokens.create(
        name=name, digest=_digest(secret), expires_at=expiry, is_read_only=is_read_only
    )
    terms = [name, *["read-only"] * is_read_only, f"until {expiry:%F}" if expiry else "no expiry"]
    note(who, What.TOKEN_MADE, user, ", ".join(terms))
    return secret


@transaction.atomic
def revoke(who: str, token: ApiToken) -> None:
    if ApiToken.objects.filter(pk=token.pk).delete()[0]:
        note(who, What.TOKEN_REVOKED, token.user, token.name)


def presented(authorization: str) -> str | None:
    """The token in that header. None if it is of another scheme."""
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def use(secret: str) -> ApiToken:
    token = ApiToken.objects.select_related("user__identity").filter(digest=_digest(secret)).first()
    if token is None:
        raise BadToken("Invalid token.")
    if token.has_expired:
        raise BadToken(f"The token expired at {token.expires_at:%F %H:%M} UTC. Make a new one.")
    if not token.user.is_active:
        raise BadToken("The token's user is disabled.")
    if token.awaits_sign_in:
        raise BadToken(
            f"The token's user has not signed in for {settings.TOKEN_SIGN_IN_DAYS} days. "
            "Sign in to Queuedeck in a browser, and this token works again."
        )
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _NOTE_USE_EVERY:
        with if_writable():
            ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def _digest(secret: str) -> str:
    return sha512(secret.encode()).hexdigest()


@contextmanager
def if_writable() -> Iterator[None]:
    """A read must neither wait for a poll's commit nor fail on a full disk."""
    with connection.cursor() as cursor, suppress(DatabaseError):
        if connection.vendor != "sqlite":
            yield
            return
        (usual,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute("PRAGMA busy_timeout = 100")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual:d}")
