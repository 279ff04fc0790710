"""The data of a page's charts, for any range."""

import gzip
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

from dashboard.domain.history.series import (
    CAUSE,
    LIMIT,
    WAITING,
    flavor_resource_id,
    series_name,
    time_at,
)
from dashboard.domain.quantity import say_duration
from dashboard.domain.queues import Level
from dashboard.domain.stats import QuotaRow, WorkloadCounts
from dashboard.models import Cluster, Flavor, Queue, past
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.history.changes import marks_of, quota_marks
from dashboard.queries.history.series import (
    Grid,
    gaps_in,
    of_flavor,
    of_queue,
    read_series,
    use_by_member,
)
from dashboard.queries.queues.quotas import flavor_holders
from dashboard.queries.times import BEGINNING, RangeParameters, Span, latest, not_before
from dashboard.views.charts import figures
from dashboard.views.charts.figures import Canvas, Figure
from dashboard.views.frame import page_in_time
from dashboard.views.quotas import chosen_row, flavor_resource_choices

PLOTLY_PATH = f"static/plotly-{version('plotly')}.min.js"
RANGES = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=30),
    "year": timedelta(days=365),
}
_SHORTEST = timedelta(minutes=1)


@login_not_required
@require_safe
@cache_control(public=True, max_age=365 * 24 * 3600, immutable=True)
@vary_on_headers("Accept-Encoding")
def plotly(request: HttpRequest) -> HttpResponse:
    """One file of the plotly package, compressed once: that takes a second."""
    if "gzip" not in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(gzip.decompress(_compressed_plotly()), content_type="text/javascript")
    return HttpResponse(
        _compressed_plotly(), content_type="text/javascript", headers={"Content-Encoding": "gzip"}
    )


@cache
def _compressed_plotly() -> bytes:
    return gzip.compress((files("plotly") / "package_data" / "plotly.min.js").read_bytes(), 6)


def chart_context(
    request: HttpRequest, of: Queue | Flavor, rows: Sequence[QuotaRow]
) -> dict[str, Any]:
    RangeParameters(request.GET).read()
    row = chosen_row(rows, request.GET.get("quota", "")) or chosen_row(rows, "")
    return {
        "chart_url": address(of, suffix="-charts"),
        "chart_ranges": RANGES,
        "chart_range": _range(request),
        "chart_quotas": flavor_resource_choices(rows),
        "chart_quota": flavor_resource_id(row) if row else "",
        "chart_quota_name": flavor_resource_choices([row])[flavor_resource_id(row)] if row else "",
        "chart_level": of.level if isinstance(of, Queue) else "",
    }


@page_in_time
def queue_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **lookup(parts))
    flavor_resource, words, at = request.GET.get("quota", ""), queue.adapter.words, _at()
    key = queue.key.above(queue.parent) if queue.namespace else None
    above = access.queues().filter(**queue.installation.columns, **key._asdict()) if key else []
    subjects = [
        of_queue(queue.pk, flavor_resource, _drawn(flavor_resource)),
        *(
            of_queue(
                each.pk,
                flavor_resource,
                {series_name(one, flavor_resource) for one in ("nominal", LIMIT)}.__contains__,
            )
            for each in above
        ),
    ]
    with past.showing(None):  # The charts of a past moment go on beyond it.
        queue.cluster = Cluster.objects.get(pk=queue.cluster_id)
        start = access.history_start(queue.cluster, queue.namespace)
        window = not_before(_window(request, queue.cluster, at), start)
        marks = figures.mark_sets(marks_of(access, queue, window), queue.pk)
        gaps = gaps_in(queue.cluster, window)
        if queue.level == Level.COHORT and request.GET.get("chart") == "members":
            use = use_by_member(access, queue, flavor_resource, window)
            canvas = Canvas(use.grid, window, gaps, marks, at)
            return _answer(
                canvas, members=figures.members_figure(canvas, words, flavor_resource, use)
            )
        grid, (own, *shared) = read_series(queue.cluster, window, subjects)
    canvas = Canvas(grid, window, gaps, marks, at)
    return _answer(
        canvas,
        quota=figures.quota_figure(canvas, words, flavor_resource, own, *shared),
        causes=figures.causes_figure(canvas, words, own),
        counts=figures.counts_figure(canvas, words, own),
    )


@page_in_time
def flavor_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **lookup(parts))
    flavor_resource, words, at = request.GET.get("quota", ""), flavor.adapter.words, _at()
    with past.showing(None):
        cluster = Cluster.objects.get(pk=flavor.cluster_id)
        window, holders = _window(request, cluster, at), flavor_holders(access, flavor)
        subject = of_flavor(
            flavor, holders, access.sees_all(cluster), flavor_resource, _drawn(flavor_resource)
        )
        grid, (series,) = read_series(cluster, window, [subject])
        marks = figures.mark_sets(quota_marks(access, holders, window, flavor.name))
        canvas = Canvas(grid, window, gaps_in(cluster, window), marks, at)
    return _answer(
        canvas,
        quota=figures.quota_figure(canvas, words, flavor_resource, series),
        counts=figures.counts_figure(canvas, words, series),
    )


def _drawn(flavor_resource: str) -> Callable[[str], bool]:
    amounts = ("allocated", "borrowed", "nominal", "demand", LIMIT)
    names = {
        *WorkloadCounts._fields,
        WAITING,
        *(series_name(each, flavor_resource) for each in amounts),
    }
    return lambda name: name in names or name.startswith(CAUSE)


def _answer(canvas: Canvas, **charts: Figure) -> HttpResponse:
    grid = canvas.grid
    notes = {
        "Nothing was polled in this range.": not (grid.observed or grid.kept_from),
        "Shaded spans were not polled.": grid.observed and canvas.gaps,
        f"History is kept from {time_at(grid.kept_from):%Y-%m-%d}.": grid.kept_from,
        _thinned(grid): grid.step and grid.observed,
    }
    note = " ".join(note for note, applies in notes.items() if applies)
    return JsonResponse({**charts, "note": note, "moments_from": 1000 * grid.detail_from})


def _thinned(grid: Grid) -> str:
    step = say_duration(timedelta(seconds=grid.step))
    return f"Thinned to one point for each {step}: areas are its mean, and lines its peak."


def _at() -> datetime | None:
    return shown.at if (shown := past.shown()) else None


def _range(request: HttpRequest) -> str:
    chosen = request.GET.get("range", "")
    return chosen if chosen in RANGES else "day"


def _window(request: HttpRequest, cluster: Cluster, at: datetime | None) -> Span:
    """Dumps may be old, so their charts end with the last one."""
    asked, length = RangeParameters(request.GET).read(), RANGES[_range(request)]
    end = cluster.polled_at if cluster.is_dump and cluster.polled_at else timezone.now()
    if asked["to"]:
        end = min(asked["to"], latest(cluster))
    elif at and not asked["from"]:
        end = max(at, min(end, at + length / 4))
    start = asked["from"] or max(BEGINNING, end - length)
    return Span(start, max(end, start + _SHORTEST))
