"""Answers an open page's periodic refresh: with 304, with a cached copy, or by rendering it."""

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

# An ETag expires after this long, since waits, estimates and deadlines change with time alone.
LIFE_SECONDS = 60

_ALL_CLUSTERS = 0
_ETAG = re.compile(r'W/"([0-9]{1,12})-([0-9]{1,19})-[0-9a-f]+"')
_UPPERCASE_NAMES = {name for name in vars(own_settings) if re.fullmatch("[A-Z][A-Z_]*", name)}
# SCHEDULERS is only imported by the settings, and its repr differs from process to process.
_SETTINGS = sorted(_UPPERCASE_NAMES - {"SCHEDULERS"})
# Every other column of a cluster goes into the ETag, so a new one cannot be forgotten.
_CHANGED_BY_EVERY_POLL = {
    *("polled_at", "attempted_at", "polls", "failed_polls", "poll_seconds"),
    *("lease_holder", "lease_ends_at", "kinds"),
}
_FIELDS = Cluster._meta.concrete_fields
_COLUMNS = [field.attname for field in _FIELDS if field.name not in _CHANGED_BY_EVERY_POLL]
_MAX_CACHED_BYTES = 64 << 10  # The size after compression.
_LONGEST_WAIT_SECONDS = 1  # One slow page must not hold up all others.

_Render = Callable[[], HttpResponse]
_rendering = Lock()


def _request_key(request: HttpRequest, access: Access) -> str:
    """Return a key that is equal for two requests only if their URL and their rights are."""
    grants = access.grants
    rights = {repr((grant.role, grant.cluster, grant.namespaces, grant.labels)) for grant in grants}
    # RBAC decides which actions a page offers, and that may differ from one user to the next.
    by_rbac = [access.kubernetes_user(cluster) for cluster in access.rbac_clusters]
    # The filter `mine` gives users with the same rights different rows.
    user_id = access.user.pk if "mine" in request.GET else None
    url = request.build_absolute_uri()
    return _sign(url, sorted(rights), by_rbac, access.has_failed_review, user_id)


def new_etag(request: HttpRequest, access: Access, cluster: Cluster | None) -> str:
    """Return the ETag of a page about one cluster or about all, or "" while its data changes."""
    cluster_id = cluster.pk if cluster and not access.links.spans_clusters else _ALL_CLUSTERS
    return _etag(request, access, int(time.time()), cluster_id)


def _is_fresh(etag: str, request: HttpRequest, access: Access) -> bool:
    if not (parts := _ETAG.fullmatch(etag)):
        return False
    made_at, cluster_id = map(int, parts.groups())
    is_young = abs(time.time() - made_at) < LIFE_SECONDS  # Processes' clocks differ.
    return is_young and constant_time_compare(etag, _etag(request, access, made_at, cluster_id))


def _etag(request: HttpRequest, access: Access, made_at: int, cluster_id: int) -> str:
    """Sign all that a page depends on into an ETag, or return "" while its data is changing."""
    clusters = access.visible_clusters
    shown = [cluster for cluster in clusters if cluster_id in (_ALL_CLUSTERS, cluster.pk)]
    data_versions = [vars(cluster)["mark"] for cluster in shown]
    if CHANGING in data_versions:
        return ""
    program = _release(), [getattr(settings, name) for name in _SETTINGS]
    data = data_versions, [_cluster_state(cluster) for cluster in clusters]
    signature = _sign(made_at, cluster_id, _request_key(request, access), program, data)
    return f'W/"{made_at}-{cluster_id}-{signature}"'


def _cluster_state(cluster: Cluster) -> list[Any]:
    kinds = {
        name: (kind.was_read, kind.refused_since, kind.is_forbidden)
        for name, kind in cluster.kinds.items()
    }
    dumped_at = cluster.is_dump and cluster.polled_at
    return [[getattr(cluster, name) for name in _COLUMNS], kinds, cluster.is_stale, dumped_at]


def _sign(*values: object) -> str:
    return salted_hmac(__name__, repr(values), algorithm="sha256").hexdigest()[:32]


@cache
def _release() -> str:
    return version("queuedeck")


def answer_refresh(request: HttpRequest, access: Access, render: _Render) -> HttpResponse:
    """Answer with 304 if the browser's ETag is fresh, or else with a cached or rendered page."""
    etag = request.headers.get("If-None-Match", "")
    if _is_fresh(etag, request, access):
        response: HttpResponse = HttpResponseNotModified(headers={"ETag": etag})
    else:
        response = _cached_response(request, access) or _render_and_cache(request, access, render)
    if response.has_header("ETag"):
        # From the server's time and the poll times, the browser updates the ages on the page.
        poll_times = ((cluster.pk, cluster.polled_at) for cluster in access.visible_clusters)
        polled = {pk: int(polled_at.timestamp()) for pk, polled_at in poll_times if polled_at}
        times = {"now": int(time.time()), "polled": polled}
        response["Queuedeck-Times"] = json.dumps(times, separators=(",", ":"))
    return response


def _cached_response(request: HttpRequest, access: Access) -> HttpResponse | None:
    """Return what was just rendered for the same URL and the same rights, if it is still fresh."""
    etag, compressed = caches["refreshes"].get(_request_key(request, access), ("", b""))
    if not _is_fresh(etag, request, access):
        return None
    return HttpResponse(zlib.decompress(compressed), headers={"ETag": etag})


def _render_and_cache(request: HttpRequest, access: Access, render: _Render) -> HttpResponse:
    with _render_lock():
        if response := _cached_response(request, access):
            return response
        response = render()
        # A page with its user's CSRF token, for which Django sets this key, must not be shared.
        if response.has_header("ETag") and not request.META.get("CSRF_COOKIE_NEEDS_UPDATE"):
            compressed = zlib.compress(response.content, 1)
            if len(compressed) <= _MAX_CACHED_BYTES:
                key = _request_key(request, access)
                caches["refreshes"].set(key, (response["ETag"], compressed))
    return response


@contextmanager
def _render_lock() -> Iterator[None]:
    """Let one thread render at a time. Several would trade the GIL at each row, and end later."""
    is_acquired = _rendering.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        yield
    finally:
        if is_acquired:
            _rendering.release()
