"""Serves the data of a page's charts as JSON, for any range of time."""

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
    CAUSE_PREFIX,
    LIMIT,
    WAITING,
    flavor_resource_id,
    from_epoch,
    series_name,
)
from dashboard.domain.quantity import format_duration
from dashboard.domain.queues import Level
from dashboard.domain.stats import QuotaRow, WorkloadCounts
from dashboard.models import Cluster, Flavor, Queue, past
from dashboard.queries.access import Access
from dashboard.queries.history import series as history
from dashboard.queries.history.changes import queue_marks, quota_marks
from dashboard.queries.queues.quotas import flavor_holders
from dashboard.queries.routes import object_url, route_filter
from dashboard.queries.times import EPOCH, RangeParameters, TimeRange, clip_start, latest_time
from dashboard.views.base import historical_page
from dashboard.views.charts import figures
from dashboard.views.charts.figures import Canvas, Figure, causes_figure, counts_figure
from dashboard.views.quotas import choose_quota_row, quota_choices

PLOTLY_PATH = f"static/plotly-{version('plotly')}.min.js"
RANGES = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=30),
    "year": timedelta(days=365),
}
_MIN_WINDOW = timedelta(minutes=1)


@login_not_required
@require_safe
@cache_control(public=True, max_age=365 * 24 * 3600, immutable=True)
@vary_on_headers("Accept-Encoding")
def plotly_script(request: HttpRequest) -> HttpResponse:
    """Serve the plotly package's script. It is compressed only once, as that takes a second."""
    script = _compressed_plotly()
    if "gzip" not in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(gzip.decompress(script), content_type="text/javascript")
    headers = {"Content-Encoding": "gzip"}
    return HttpResponse(script, headers=headers, content_type="text/javascript")


@cache
def _compressed_plotly() -> bytes:
    return gzip.compress((files("plotly") / "package_data" / "plotly.min.js").read_bytes(), 6)


def chart_context(
    request: HttpRequest, subject: Queue | Flavor, rows: Sequence[QuotaRow]
) -> dict[str, Any]:
    """Return the template context of a page's charts, which offer these rows of quota."""
    RangeParameters(request.GET).read()  # This refuses a bad range before the page is shown.
    row = choose_quota_row(rows, request.GET.get("quota", "")) or choose_quota_row(rows, "")
    choices, chosen = quota_choices(rows), flavor_resource_id(row) if row else ""
    return {
        "chart_url": object_url(subject, suffix="-charts"),
        "chart_ranges": RANGES,
        "chart_range": _range_name(request),
        "chart_quotas": choices,
        "chart_quota": chosen,
        "chart_quota_name": choices.get(chosen, ""),
        "chart_level": subject.level if isinstance(subject, Queue) else "",
    }


@historical_page
def queue_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **route_filter(parts))
    quota_id, words, at = request.GET.get("quota", ""), queue.adapter.words, _shown_moment()
    subjects = [history.queue_source(queue.pk, quota_id, _is_charted(quota_id))]
    if queue.namespace and (key := queue.key.above(queue.parent)):
        # A local queue has no quota of its own, so its chart shows that of its cluster queue.
        names = {series_name(metric, quota_id) for metric in ("nominal", LIMIT)}
        parents = access.queues().filter(**queue.installation.columns, **key._asdict())
        for parent in parents:
            subjects.append(history.queue_source(parent.pk, quota_id, names.__contains__))
    with past.showing(None):  # The charts of a past moment go on beyond it.
        queue.cluster = Cluster.objects.get(pk=queue.cluster_id)
        start = access.history_start(queue.cluster, queue.namespace)
        window = clip_start(_window(request, queue.cluster, at), start)
        marks = figures.mark_sets(queue_marks(access, queue, window), queue.pk)
        gaps = history.unobserved_ranges(queue.cluster, window)
        if queue.level == Level.COHORT and request.GET.get("chart") == "members":
            use = history.usage_by_member(access, queue, quota_id, window)
            canvas = Canvas(use.grid, window, gaps, marks, at)
            members = figures.members_figure(canvas, words, quota_id, use)
            return _json_response(canvas, members=members)
        grid, (series, *parent_series) = history.read_series(queue.cluster, window, subjects)
    canvas = Canvas(grid, window, gaps, marks, at)
    quota = figures.quota_figure(canvas, words, quota_id, series, *parent_series)
    causes, counts = causes_figure(canvas, words, series), counts_figure(canvas, words, series)
    return _json_response(canvas, quota=quota, causes=causes, counts=counts)


@historical_page
def flavor_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **route_filter(parts))
    quota_id, words, at = request.GET.get("quota", ""), flavor.adapter.words, _shown_moment()
    with past.showing(None):
        cluster = Cluster.objects.get(pk=flavor.cluster_id)
        window, holders = _window(request, cluster, at), flavor_holders(access, flavor)
        sees_all, is_charted = access.sees_all(cluster), _is_charted(quota_id)
        subject = history.flavor_source(flavor, holders, sees_all, quota_id, is_charted)
        grid, (series,) = history.read_series(cluster, window, [subject])
        marks = figures.mark_sets(quota_marks(access, holders, window, flavor.name))
        canvas = Canvas(grid, window, history.unobserved_ranges(cluster, window), marks, at)
    quota = figures.quota_figure(canvas, words, quota_id, series)
    return _json_response(canvas, quota=quota, counts=counts_figure(canvas, words, series))


def _is_charted(quota_id: str) -> Callable[[str], bool]:
    """Return a test for whether the charts of this flavor and resource draw a series."""
    metrics = ("allocated", "borrowed", "nominal", "demand", LIMIT)
    names = {series_name(metric, quota_id) for metric in metrics}
    names.update(WorkloadCounts._fields, [WAITING])
    return lambda name: name in names or name.startswith(CAUSE_PREFIX)


def _json_response(canvas: Canvas, **charts: Figure) -> HttpResponse:
    grid, notes = canvas.grid, []
    if not (grid.observed or grid.kept_from):
        notes.append("Nothing was polled in this range.")
    if grid.observed and canvas.gaps:
        notes.append("Shaded spans were not polled.")
    if grid.kept_from:
        notes.append(f"History is kept from {from_epoch(grid.kept_from):%Y-%m-%d}.")
    if grid.step and grid.observed:
        step = format_duration(timedelta(seconds=grid.step))
        meaning = "areas are its mean, and lines its peak"
        notes.append(f"Thinned to one point for each {step}: {meaning}.")
    note = " ".join(notes)
    return JsonResponse({**charts, "note": note, "moments_from": 1000 * grid.detail_from})


def _shown_moment() -> datetime | None:
    return shown.at if (shown := past.shown()) else None


def _range_name(request: HttpRequest) -> str:
    chosen = request.GET.get("range", "")
    return chosen if chosen in RANGES else "day"


def _window(request: HttpRequest, cluster: Cluster, at: datetime | None) -> TimeRange:
    """Return the time range to chart. A dump may be old, so its charts end with its last load."""
    bounds, length = RangeParameters(request.GET).read(), RANGES[_range_name(request)]
    end = cluster.polled_at if cluster.is_dump and cluster.polled_at else timezone.now()
    if bounds["to"]:
        end = min(bounds["to"], latest_time(cluster))
    elif at and not bounds["from"]:
        end = max(at, min(end, at + length / 4))
    start = bounds["from"] or max(EPOCH, end - length)
    return TimeRange(start, max(end, start + _MIN_WINDOW))
