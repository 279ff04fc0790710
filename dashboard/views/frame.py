"""What every page shares: the user's rights, one moment's data, and that data's age."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, cast
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.consistency import one_moment

View = Callable[..., HttpResponse]


def access_of(request: HttpRequest) -> Access:
    """The same one all through a request."""
    return cast(Access, vars(request).setdefault("access", Access(cast(User, request.user))))


def page(view: View) -> View:
    """For a view that only reads. It gets the user's `Access` after the request."""

    @wraps(view)
    @require_safe
    @never_cache
    def reading(request: HttpRequest, **parts: str) -> HttpResponse:
        with one_moment():
            return view(request, access_of(request), **parts)

    return reading


def render_page(
    request: HttpRequest,
    template: str,
    clusters: Sequence[Cluster],
    context: dict[str, Any],
    status: int = 200,
) -> HttpResponse:
    """`clusters` are those whose data the page shows. The header gives the age of the oldest."""
    polled = [cluster for cluster in clusters if cluster.polled_at]
    oldest = min(polled, key=lambda cluster: (cluster.is_dump, cluster.polled_at), default=None)
    access = access_of(request)
    health = [(each, access.poll_error(each), access.poll_warnings(each)) for each in clusters]
    is_one_of_several = len(clusters) == 1 < len(access.visible_clusters)
    frame = {
        "health": health,
        "oldest": oldest,
        "same_cluster": f"?{urlencode({'cluster': clusters[0].name})}" if is_one_of_several else "",
    }
    return render(request, template, context | frame, status=status)


def site_context(request: HttpRequest) -> dict[str, Any]:
    return {
        "is_demo": settings.DEMO,
        "refresh_seconds": min(settings.POLL_SECONDS, 30),
        # A refresh takes only the parts marked live, so the others need not be rendered.
        "is_refresh": "HX-Request" in request.headers,
    }
