"""Answers an open page's refresh with as little work as is still right."""

import json
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from django.core.cache import caches
from django.http import HttpRequest, HttpResponse, HttpResponseNotModified

from dashboard.queries.access import Access
from dashboard.views import validity

_MOST_SHARED_BYTES = 64 << 10  # Compressed.
_LONGEST_WAIT_SECONDS = 1  # One slow page must not hold up all others.

_rendering = Lock()


def answer_refresh(
    request: HttpRequest, access: Access, render: Callable[[], HttpResponse]
) -> HttpResponse:
    tag = request.headers.get("If-None-Match", "")
    if validity.still_holds(tag, request, access):
        response: HttpResponse = HttpResponseNotModified(headers={"ETag": tag})
    else:
        response = _shared(request, access) or _render_in_turn(request, access, render)
    if response.has_header("ETag"):
        response["Queuedeck-Times"] = _times(access)
    return response


def _shared(request: HttpRequest, access: Access) -> HttpResponse | None:
    """What was just rendered for the same URL and the same rights, if it still holds."""
    tag, packed = caches["refreshes"].get(validity.question(request, access), ("", b""))
    if not validity.still_holds(tag, request, access):
        return None
    return HttpResponse(zlib.decompress(packed), headers={"ETag": tag})


def _render_in_turn(
    request: HttpRequest, access: Access, render: Callable[[], HttpResponse]
) -> HttpResponse:
    with _turn():
        if response := _shared(request, access):
            return response
        response = render()
        # Django sets this once a page has asked for its user's CSRF token.
        if response.has_header("ETag") and not request.META.get("CSRF_COOKIE_NEEDS_UPDATE"):
            packed = zlib.compress(response.content, 1)
            if len(packed) <= _MOST_SHARED_BYTES:
                key = validity.question(request, access)
                caches["refreshes"].set(key, (response["ETag"], packed))
    return response


@contextmanager
def _turn() -> Iterator[None]:
    """Threads that render at once trade the GIL at every row they read, and all end later."""
    is_ours = _rendering.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        yield
    finally:
        if is_ours:
            _rendering.release()


def _times(access: Access) -> str:
    """From these, the browser keeps every age on the page moving."""
    polled = {
        each.pk: int(each.polled_at.timestamp())
        for each in access.visible_clusters
        if each.polled_at
    }
    return json.dumps({"now": int(time.time()), "polled": polled}, separators=(",", ":"))
