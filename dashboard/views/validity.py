"""A page's ETag: a signature of all that the page was made from, which is cheap to check."""

import re
import time
from functools import cache
from importlib.metadata import version
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils.crypto import constant_time_compare, salted_hmac

from dashboard import settings as own_settings
from dashboard.models import Cluster
from dashboard.models.editions import CHANGING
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
