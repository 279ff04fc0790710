"""How often one user, or one address with no user, may ask. Each process counts for itself."""

import time

from django.conf import settings
from django.core.cache import caches
from django.http import HttpRequest


def seconds_to_wait(request: HttpRequest) -> int:
    """Counts the request. 0 unless it is over this minute's limit."""
    user = request.user
    who = f"user-{user.pk}" if user.is_authenticated else request.META.get("REMOTE_ADDR")
    minute, second = divmod(int(time.time()), 60)
    counts, key = caches["requests"], f"{minute}-{who}"
    counts.add(key, 0, timeout=120)
    return 60 - second if counts.incr(key) > settings.REQUESTS_PER_MINUTE else 0
