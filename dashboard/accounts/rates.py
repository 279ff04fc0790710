"""How often one user, or one client with no user, may ask or fail to sign in."""

import time
from hashlib import sha256

from allauth.account.adapter import DefaultAccountAdapter
from django.conf import settings
from django.core.cache import caches
from django.http import HttpRequest


def seconds_to_wait(request: HttpRequest) -> int:
    """Count the request in this process. Return 0 unless it is over this minute's limit."""
    user = request.user
    who = f"user-{user.pk}" if user.is_authenticated else _client(request)
    minute, second = divmod(int(time.time()), 60)
    counts, key = caches["requests"], f"{minute}-{who}"
    counts.add(key, 0, timeout=120)
    return 60 - second if counts.incr(key) > settings.REQUESTS_PER_MINUTE else 0


class SignInLimits(DefaultAccountAdapter):
    """Tells allauth which failed sign-ins are those of one client."""

    def get_client_ip(self, request: HttpRequest) -> str:
        # Where clients cannot be told apart, only the limit for each name is left.
        return _client(request) or sha256(request.POST.get("username", "").encode()).hexdigest()


def _client(request: HttpRequest) -> str:
    """Return what `ProxyMiddleware` has found to tell this client from others."""
    return str(request.META["queuedeck.client"])
