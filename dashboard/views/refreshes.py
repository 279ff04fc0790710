"""Answers an open page's refresh with as little work as is still right."""

import json
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from threading import Lock
from typing import Any

from django.conf import settings
from django.core.cache import caches
from django.http import HttpRequest, HttpResponse, HttpResponseNotModified
from django.utils.crypto import constant_time_compare, salted_hmac

from dashboard import settings as own_settings
from dashboard.models import Cluster
from dashboard.models.data_versions import CHANGING
from dashboard.queries.access import Access

# Waits, estimates and deadlines move with the clock alone.
LIFE_SECONDS = 60

_ALL_CLUSTERS = 0
_TAG = re.compile(r'W/"([0-9]{1,12})-([0-9]{1,19})-[0-9a-f]+"')
# The registry is only imported there, and its text differs from process to process.
_SETTINGS = sorted(
    {name for name in vars(own_settings) if re.fullmatch("[A-Z][A-Z_]*", name)} - {"SCHEDULERS"}
)
# Every other column of a cluster counts, so a new one cannot be forgotten.
_MOVED_BY_ANY_POLL = {
    *("polled_at", "attempted_at", "polls", "failed_polls", "poll_seconds"),
    *("lease_holder", "lease_ends_at", "kinds"),
}
_COLUMNS = [
    each.attname for each in Cluster._meta.concrete_fields if each.name not in _MOVED_BY_ANY_POLL
]
_MOST_SHARED_BYTES = 64 << 10  # Compressed.
_LONGEST_WAIT_SECONDS = 1  # One slow page must not hold up all others.

_rendering = Lock()


def question(request: HttpRequest, access: Access) -> str:
    """The same for two requests only if their URL and their rights are."""
    rights = {
        repr((each.role, each.cluster, each.namespaces, each.labels)) for each in access.grants
    }
    # RBAC decides which actions a page offers, and that may differ from one user to the next.
    by_rbac = [access.kubernetes_user(cluster) for cluster in access.rbac_clusters]
    return _signed(request.build_absolute_uri(), sorted(rights), by_rbac, access.has_failed_review)


def new_tag(request: HttpRequest, access: Access, only: Cluster | None) -> str:
    """Of a page that shows the data of one cluster, or of any. Empty if it can have none."""
    return _tag(request, access, int(time.time()), only.pk if only else _ALL_CLUSTERS)


def still_holds(tag: str, request: HttpRequest, access: Access) -> bool:
    if not (parts := _TAG.fullmatch(tag)):
        return False
    made_at, only = map(int, parts.groups())
    is_young = abs(time.time() - made_at) < LIFE_SECONDS  # Processes' clocks differ.
    return is_young and constant_time_compare(tag, _tag(request, access, made_at, only))


def _tag(request: HttpRequest, access: Access, made_at: int, only: int) -> str:
    clusters = access.visible_clusters
    marks = [vars(each)["mark"] for each in clusters if only in (_ALL_CLUSTERS, each.pk)]
    if CHANGING in marks:
        return ""
    program = _release(), [getattr(settings, name) for name in _SETTINGS]
    data = marks, [_facts(each) for each in clusters]
    signature = _signed(made_at, only, question(request, access), program, data)
    return f'W/"{made_at}-{only}-{signature}"'


def _facts(cluster: Cluster) -> list[Any]:
    kinds = {
        name: (each.was_read, each.refused_since, each.is_forbidden)
        for name, each in cluster.kinds.items()
    }
    dumped_at = cluster.is_dump and cluster.polled_at
    return [[getattr(cluster, name) for name in _COLUMNS], kinds, cluster.is_stale, dumped_at]


def _signed(*values: object) -> str:
    return salted_hmac(__name__, repr(values), algorithm="sha256").hexdigest()[:32]


@cache
def _release() -> str:
    return version("queuedeck")


def answer_refresh(
    request: HttpRequest, access: Access, render: Callable[[], HttpResponse]
) -> HttpResponse:
    tag = request.headers.get("If-None-Match", "")
    if still_holds(tag, request, access):
        response: HttpResponse = HttpResponseNotModified(headers={"ETag": tag})
    else:
        response = _shared(request, access) or _render_in_turn(request, access, render)
    if response.has_header("ETag"):
        response["Queuedeck-Times"] = _times(access)
    return response


def _shared(request: HttpRequest, access: Access) -> HttpResponse | None:
    """What was just rendered for the same URL and the same rights, if it still holds."""
    tag, packed = caches["refreshes"].get(question(request, access), ("", b""))
    if not still_holds(tag, request, access):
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
                key = question(request, access)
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
