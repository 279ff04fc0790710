"""What every page shares: the user's rights, one moment's data, and that data's age."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import wraps
from html import escape, unescape
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.conf import settings
from django.contrib.auth.models import User
from django.core.paginator import Page, Paginator
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import Resolver404, get_script_prefix, resolve
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts.users import active_admins
from dashboard.domain.quantity import say_some
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.consistency import one_moment
from dashboard.queries.filters import MOST_SEARCH
from dashboard.queries.history.moments import Moment, travelling
from dashboard.queries.times import BadParameters, MomentParameters
from dashboard.views.navigation import SECTIONS, section_of
from dashboard.views.refreshes import answer_refresh, new_tag

TIME_PARAMETERS = ("at", "tz")

_LINK = re.compile(r'(<a [^>]*?href=")([/?][^"]*)("[^>]*>)')
_STEPS = {"1 day": timedelta(days=1), "1 h": timedelta(hours=1), "10 min": timedelta(minutes=10)}
View = Callable[..., HttpResponse]

PAGE_SIZE = 50
_LISTS_OF_ANY_CLUSTER = ("workloads", "flavors", "findings", "changes", "audit")


class Picker(NamedTuple):
    now: str  # The link back to it.
    earlier: list[tuple[str, str]]  # Each a label and a link.
    later: list[tuple[str, str]]


def in_url(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def picker(request: HttpRequest, at: datetime | None) -> Picker:
    now = timezone.now().replace(microsecond=0)

    def link(time: datetime | None) -> str:
        query = request.GET.copy()
        for name in ("page", "at") if time else ("page", *TIME_PARAMETERS, "from", "to"):
            query.pop(name, None)
        if time:
            query["at"] = in_url(time)
        return f"{request.path}?{query.urlencode(safe=':')}" if query else request.path

    start = at or now
    return Picker(
        link(None),
        [(label, link(start - step)) for label, step in _STEPS.items()],
        [
            (label, link(start + step))
            for label, step in reversed(_STEPS.items())
            if start + step < now
        ],
    )


def with_time(link: str, at: datetime) -> str:
    """Unchanged if its page cannot show the past."""
    url = urlsplit(link)
    if url.path and not _travels(url.path):
        return link
    query = [each for each in parse_qsl(url.query) if each[0] != "at"]
    return url._replace(query=urlencode([*query, ("at", in_url(at))], safe=":")).geturl()


def keeping_time(html: str, at: datetime) -> str:
    """In each link that is not marked `data-own-time`."""

    def timed(match: re.Match[str]) -> str:
        before, target, after = match.groups()
        if "data-own-time" in after:
            return match[0]
        return before + escape(with_time(unescape(target), at)) + after

    return _LINK.sub(timed, html)


def _travels(path: str) -> bool:
    try:
        return hasattr(resolve("/" + path.removeprefix(get_script_prefix())).func, "travels")
    except Resolver404:
        return False


def access_of(request: HttpRequest) -> Access:
    """The same one all through a request."""
    return cast(Access, vars(request).setdefault("access", Access(cast(User, request.user))))


def page(view: View) -> View:
    """For a view that only reads. It gets the user's `Access` after the request."""

    @wraps(view)
    @require_safe
    @never_cache
    def reading(request: HttpRequest, **parts: str) -> HttpResponse:
        access = access_of(request)
        vars(request)["is_page"] = True
        try:
            with one_moment():
                if "HX-Request" in request.headers:
                    return answer_refresh(request, access, lambda: view(request, access, **parts))
                return view(request, access, **parts)
        except BadParameters as error:
            if request.path.endswith("/charts/"):
                return JsonResponse(error.problems, status=400)
            return render_page(
                request, "errors/bad_request.html", [], {"problems": error.problems}, 400
            )

    return reading


def page_in_time(view: View) -> View:
    """For one that can also show the past moment that `at` names."""

    @page
    @wraps(view)
    def travel(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
        at = MomentParameters(request.GET).read()["at"]
        with travelling(access, at) as (then, moment):
            vars(request).update(access=then, moment=moment, picker=picker(request, at))
            try:
                response = view(request, then, **parts)
            except Http404:
                if moment is None:
                    raise
                named = [
                    each for each in then.visible_clusters if each.name == parts.get("cluster")
                ]
                response = render_page(request, "errors/not_then.html", named, {}, 404)
        if at and not isinstance(response, JsonResponse):
            response.content = keeping_time(response.text, at)
        return response

    vars(travel)["travels"] = True
    return travel


def render_page(
    request: HttpRequest,
    template: str,
    clusters: Sequence[Cluster],
    context: dict[str, Any],
    status: int = 200,
    *,
    lasts: bool = True,
) -> HttpResponse:
    """`clusters` are those whose data the page shows. The header gives the age of the oldest.

    A page `lasts` unless even a poll that finds no change would alter it."""
    polled = [cluster for cluster in clusters if cluster.polled_at]
    oldest = min(polled, key=lambda cluster: (cluster.is_dump, cluster.polled_at), default=None)
    access = access_of(request)
    if not access.grants:
        if "HX-Request" in request.headers:  # Or the page would go on showing old data.
            return HttpResponseClientRefresh()
        return render(request, "errors/no_role.html", _whom_to_ask(), status=status)
    current = clusters[0] if len(clusters) == 1 else None
    several = _several_clusters(access)
    moment: Moment | None = vars(request).get("moment")
    has_tag = lasts and status == 200 and not moment and "is_page" in vars(request)
    tag = new_tag(request, access, current) if has_tag else ""
    frame = {
        "etag": tag,
        "moment": moment,
        "knowledge": moment.of(clusters) if moment else [],
        "picker": vars(request).get("picker"),
        **_health(access, clusters, is_past=bool(moment)),
        "oldest": oldest,
        "current_cluster": current,
        "same_cluster": f"?{urlencode({'cluster': current.name})}" if current and several else "",
    }
    response = render(request, template, context | frame, status=status)
    if tag:
        response["ETag"] = tag
    return response


def _health(access: Access, clusters: Sequence[Cluster], is_past: bool) -> dict[str, Any]:
    errors = ((each, access.poll_error(each)) for each in clusters)
    troubled = [(each, error) for each, error in errors if error or (each.is_stale and not is_past)]
    return {
        "health": [(each, access.poll_warnings(each)) for each in clusters],
        "troubled": troubled,
        "troubled_names": say_some(str(each) for each, _ in troubled),
    }


def _several_clusters(access: Access) -> list[Cluster]:
    return access.visible_clusters if len(access.visible_clusters) > 1 else []


def _whom_to_ask() -> dict[str, Any]:
    latest = active_admins().exclude(last_login=None).order_by("-last_login")
    return {"contact": settings.ACCESS_CONTACT, "admins": latest[:5]}


def asked_clusters(request: HttpRequest, access: Access) -> list[Cluster]:
    """The one that the URL names, or all."""
    name = request.GET.get("cluster")
    return [each for each in access.visible_clusters if name in (None, "", each.name)]


def one_cluster(request: HttpRequest, access: Access) -> Cluster | None:
    """The one that the URL names, or else one that is alive and has something to show."""
    candidates = asked_clusters(request, access)
    if request.GET.get("cluster") and not candidates:
        raise Http404
    return min(
        candidates, key=lambda each: (not each.polled_at, each.is_stale, each.is_dump), default=None
    )


def typed_words(request: HttpRequest) -> str:
    return request.GET.get("search", "").replace("\x00", "").strip()[:MOST_SEARCH]


def asked_page(request: HttpRequest, rows: Any, size: int = PAGE_SIZE) -> Page[Any]:
    return Paginator(rows, size).get_page(request.GET.get("page"))


def site_context(request: HttpRequest) -> dict[str, Any]:
    access = access_of(request)
    return {
        "rights": access,
        # The template calls this, and only for someone who is signed in.
        "several_clusters": lambda: _several_clusters(access),
        "nav_sections": SECTIONS,
        "nav_section": section_of(request.path_info),
        "lists_of_any_cluster": _LISTS_OF_ANY_CLUSTER,
        "is_demo": settings.DEMO,
        "is_signed_in_by_proxy": "is_signed_in_by_proxy" in vars(request),
        "proxy_sign_out_url": settings.PROXY_SIGN_OUT_URL,
        "refresh_seconds": min(settings.POLL_SECONDS, 30),
        # A refresh takes only the parts marked live, so the others need not be rendered.
        "is_refresh": "HX-Request" in request.headers,
    }
