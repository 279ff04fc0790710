"""Provides what every page shares: view decorators, the header's context, and the time picker."""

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
from dashboard.domain.quantity import join_few
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.queries.consistency import read_transaction
from dashboard.queries.filters import MAX_SEARCH_LENGTH
from dashboard.queries.gpu_use.collection import collection_of
from dashboard.queries.history.moments import Moment, reading_at
from dashboard.queries.stalls import visible_stalls
from dashboard.queries.times import BadParameters, MomentParameters
from dashboard.views.refreshes import answer_refresh, new_etag

TIME_PARAMETERS = ("at", "tz")

_LINK = re.compile(r'(<a [^>]*?href=")([/?][^"]*)("[^>]*>)')
_PICKER_STEPS = {
    "1 day": timedelta(days=1),
    "1 h": timedelta(hours=1),
    "10 min": timedelta(minutes=10),
}
View = Callable[..., HttpResponse]
PAGE_SIZE = 50
_LISTS_OF_ANY_CLUSTER = (
    "idle-gpus",
    "runs",
    "workloads",
    "flavors",
    "nodes",
    "findings",
    "changes",
    "audit",
)


class HeaderLink(NamedTuple):
    title: str
    route: str
    paths: tuple[str, ...]  # The first segments of its pages' paths.


_IDLE_GPUS = HeaderLink("Idle GPUs", "idle-gpus", ("idle-gpus",))
_SECTIONS = (
    HeaderLink("Cascade", "cascade", ("", "cohorts", "cluster-queues", "local-queues", "flavors")),
    HeaderLink("Workloads", "workloads", ("workloads", "jobs")),
    HeaderLink("Capacity", "capacity", ("capacity", "nodes")),
    _IDLE_GPUS,
    HeaderLink("Will it fit?", "fit", ("fit",)),
    HeaderLink("Findings", "findings", ("findings",)),
    HeaderLink("Reports", "reports", ("reports", "runs")),
    HeaderLink("Activity", "changes", ("changes", "audit")),
)


class TimePicker(NamedTuple):
    """Holds the links that move a page through time."""

    now: str
    earlier: list[tuple[str, str]]  # Each is a label and a link, as in `later`.
    later: list[tuple[str, str]]


def url_timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _time_picker(request: HttpRequest, at: datetime | None) -> TimePicker:
    now = timezone.now().replace(microsecond=0)

    def link(time: datetime | None) -> str:
        query = request.GET.copy()
        for name in ("page", "at") if time else ("page", *TIME_PARAMETERS, "from", "to"):
            query.pop(name, None)
        if time:
            query["at"] = url_timestamp(time)
        return f"{request.path}?{query.urlencode(safe=':')}" if query else request.path

    start = at or now
    earlier = [(label, link(start - step)) for label, step in _PICKER_STEPS.items()]
    steps = reversed(_PICKER_STEPS.items())
    later = [(label, link(start + step)) for label, step in steps if start + step < now]
    return TimePicker(link(None), earlier, later)


def add_time_to_link(link: str, at: datetime) -> str:
    """Add `at` to a link, unless the page that it leads to cannot show the past."""
    url = urlsplit(link)
    if url.path and not _is_historical(url.path):
        return link
    query = [(name, value) for name, value in parse_qsl(url.query) if name != "at"]
    return url._replace(query=urlencode([*query, ("at", url_timestamp(at))], safe=":")).geturl()


def add_time_to_links(html: str, at: datetime) -> str:
    """Add `at` to each link in the HTML that is not marked `data-own-time`."""

    def rewrite(match: re.Match[str]) -> str:
        before, target, after = match.groups()
        if "data-own-time" in after:
            return match[0]
        return before + escape(add_time_to_link(unescape(target), at)) + after

    return _LINK.sub(rewrite, html)


def _is_historical(path: str) -> bool:
    try:
        return hasattr(resolve("/" + path.removeprefix(get_script_prefix())).func, "is_historical")
    except Resolver404:
        return False


def get_access(request: HttpRequest) -> Access:
    """Return the user's `Access`, which is the same object throughout a request."""
    return cast(Access, vars(request).setdefault("access", Access(cast(User, request.user))))


def page(view: View) -> View:
    """Decorate a view that only reads, so that it sees one consistent snapshot of the database.

    The view gets the user's `Access` after the request. Bad parameters give status 400."""

    @wraps(view)
    @require_safe
    @never_cache
    def read_only_view(request: HttpRequest, **parts: str) -> HttpResponse:
        access = get_access(request)
        vars(request)["is_page"] = True
        try:
            with read_transaction():
                if "HX-Request" in request.headers:
                    return answer_refresh(request, access, lambda: view(request, access, **parts))
                return view(request, access, **parts)
        except BadParameters as error:
            if request.path.endswith("/charts/"):
                return JsonResponse(error.problems, status=400)
            context = {"problems": error.problems}
            return render_page(request, "errors/bad_request.html", [], context, 400)

    return read_only_view


def historical_page(view: View) -> View:
    """Decorate a read-only view that can also show the past moment in the parameter `at`."""

    @page
    @wraps(view)
    def historical_view(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
        at = MomentParameters(request.GET).read()["at"]
        with reading_at(access, at) as (then, moment):
            vars(request).update(access=then, moment=moment, picker=_time_picker(request, at))
            try:
                response = view(request, then, **parts)
            except Http404:
                if moment is None:
                    raise
                name = parts.get("cluster")
                named = [cluster for cluster in then.visible_clusters if cluster.name == name]
                response = render_page(request, "errors/not_then.html", named, {}, 404)
        if at and not isinstance(response, JsonResponse):
            response.content = add_time_to_links(response.text, at)
        return response

    vars(historical_view)["is_historical"] = True
    return historical_view


def render_page(
    request: HttpRequest,
    template: str,
    clusters: Sequence[Cluster],
    context: dict[str, Any],
    status: int = 200,
    *,
    is_cacheable: bool = True,
) -> HttpResponse:
    """Render a page with its header, and give it an ETag if it can be reused.

    `clusters` are those whose data the page shows, and the header gives the age of the oldest. A
    page is not cacheable if even a poll that finds no change would alter it."""
    polled = [cluster for cluster in clusters if cluster.polled_at]
    oldest = min(polled, key=lambda cluster: (cluster.is_dump, cluster.polled_at), default=None)
    access = get_access(request)
    if not access.grants:
        if "HX-Request" in request.headers:  # Otherwise the page would keep its old data.
            return HttpResponseClientRefresh()
        admins = active_admins().exclude(last_login=None).order_by("-last_login")
        contacts = {"contact": settings.ACCESS_CONTACT, "admins": admins[:5]}
        return render(request, "errors/no_role.html", contacts, status=status)
    current = clusters[0] if len(clusters) == 1 else None
    several = _several_clusters(access)
    moment: Moment | None = vars(request).get("moment")
    has_etag = is_cacheable and status == 200 and not moment and "is_page" in vars(request)
    etag = new_etag(request, access, current) if has_etag else ""
    troubled = []  # These are the clusters whose polls fail or are late.
    for cluster in clusters:
        if (error := access.poll_error(cluster)) or (cluster.is_stale and not moment):
            troubled.append((cluster, error))
    frame = {
        "etag": etag,
        "moment": moment,
        "knowledge": moment.of(clusters) if moment else [],
        "picker": vars(request).get("picker"),
        "health": [(cluster, access.poll_warnings(cluster)) for cluster in clusters],
        "stalls": [stall for cluster in clusters for stall in visible_stalls(access, cluster)],
        "troubled": troubled,
        "troubled_names": join_few(str(cluster) for cluster, _ in troubled),
        "oldest": oldest,
        "names_cluster": len(clusters) > 1,
        "sees_all": all(map(access.sees_all, clusters)),
        "current_cluster": current,
        "same_cluster": f"?{urlencode({'cluster': current.name})}" if current and several else "",
    }
    response = render(request, template, context | frame, status=status)
    if etag:
        response["ETag"] = etag
    return response


def _several_clusters(access: Access) -> list[Cluster]:
    return access.visible_clusters if len(access.visible_clusters) > 1 else []


def _nav_sections(access: Access) -> list[HeaderLink]:
    measures_gpus = any(map(collection_of, access.visible_clusters))
    return [link for link in _SECTIONS if link != _IDLE_GPUS or measures_gpus]


def requested_clusters(request: HttpRequest, access: Access) -> list[Cluster]:
    """Return the visible cluster that the URL names, or all of them if it names none."""
    name = request.GET.get("cluster")
    return [cluster for cluster in access.visible_clusters if name in (None, "", cluster.name)]


def selected_cluster(request: HttpRequest, access: Access) -> Cluster | None:
    """Return the cluster that the URL names, or else prefer one that is live and has data."""
    candidates = requested_clusters(request, access)
    if request.GET.get("cluster") and not candidates:
        raise Http404
    candidates.sort(key=lambda cluster: (not cluster.polled_at, cluster.is_stale, cluster.is_dump))
    return candidates[0] if candidates else None


def search_text(request: HttpRequest) -> str:
    return request.GET.get("search", "").replace("\x00", "").strip()[:MAX_SEARCH_LENGTH]


def paginate(request: HttpRequest, rows: Any, size: int = PAGE_SIZE) -> Page[Any]:
    return Paginator(rows, size).get_page(request.GET.get("page"))


def site_context(request: HttpRequest) -> dict[str, Any]:
    """Return the context that every template gets."""
    access, segment = get_access(request), request.path_info.split("/")[1]
    return {
        "rights": access,
        # The template calls these two, and only for someone who is signed in.
        "several_clusters": lambda: _several_clusters(access),
        "nav_sections": lambda: _nav_sections(access),
        "nav_section": next((link for link in _SECTIONS if segment in link.paths), None),
        "lists_of_any_cluster": _LISTS_OF_ANY_CLUSTER,
        "is_demo": settings.DEMO,
        "is_signed_in_by_proxy": "is_signed_in_by_proxy" in vars(request),
        "proxy_sign_out_url": settings.PROXY_SIGN_OUT_URL,
        "refresh_seconds": min(settings.POLL_SECONDS, 30),
        # A refresh takes only the parts marked live, so the others need not be rendered.
        "is_refresh": "HX-Request" in request.headers,
    }
