"""Serves the chart of a workload's GPU utilization."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from math import ceil
from statistics import fmean

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404

from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import ObservedTime, from_epoch, round_down, to_epoch
from dashboard.domain.quantity import format_duration
from dashboard.domain.workloads import WorkloadState
from dashboard.models import Retention, Workload, past
from dashboard.models.gpu_use import MAX_MEASUREMENT_AGE
from dashboard.queries.access import Access
from dashboard.queries.gpu_use.utilization import read_gpu_series
from dashboard.queries.history.series import MAX_POINTS, Grid
from dashboard.queries.routes import route_filter
from dashboard.queries.times import RangeParameters, TimeRange
from dashboard.views.base import historical_page
from dashboard.views.charts import Canvas, ChartSeries, plot


@historical_page
def gpu_chart(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    """Chart all that is kept of the workload, or the range between `from` and `to`."""
    workload = get_object_or_404(access.workloads(), **route_filter(parts))
    access.links.attach([workload])
    series, moment = read_gpu_series(workload), past.shown()
    start, end = _range(request, workload, series)
    step = STEP_SECONDS * ceil((end - start) / (STEP_SECONDS * MAX_POINTS))
    edges = range(round_down(start, step), end + step, step)
    shown = {at: value for at, value in series.items() if edges[0] <= at < end}
    known = ObservedTime((at, at + STEP_SECONDS) for at in shown)
    by_edge = defaultdict(list)
    for at, utilization in shown.items():
        by_edge[round_down(at, step)].append(100 * utilization)
    means = [fmean(by_edge[edge]) if edge in by_edge else None for edge in edges[:-1]]
    bounds = [start, *(second for span in known.spans for second in span), end]
    gaps = [
        TimeRange(from_epoch(since), from_epoch(until))
        for since, until in zip(bounds[::2], bounds[1::2], strict=True)
        if since < until
    ]
    grid = Grid(edges, known, step, 0, Retention.of(workload.cluster).detail_from)
    window = TimeRange(from_epoch(start), from_epoch(end))
    canvas = Canvas(grid, window, gaps, at=moment.at if moment else None)
    # An area alone would draw an idle stretch as nothing, as it does an unknown one.
    utilization_series = ChartSeries("Utilization", "own", means)
    figure = plot(canvas, [utilization_series], [utilization_series])
    figure["data"][1]["hoverinfo"] = "skip"
    figure["layout"]["showlegend"] = False
    figure["layout"]["yaxis"] = {"range": [-2, 102], "dtick": 25, "ticksuffix": "%"}
    note = f"Each point is the mean over its GPUs and {format_duration(timedelta(seconds=step))}."
    if gaps:
        note += " In shaded spans it did not run, or not all of its GPUs were measured."
    return JsonResponse({"gpu": figure, "note": note, "moments_from": 1000 * grid.detail_from})


def _range(
    request: HttpRequest, workload: Workload, series: Mapping[int, float]
) -> tuple[int, int]:
    """Return the Unix times to chart. They go up to now if a running job's series has stopped."""
    bounds, now = RangeParameters(request.GET).read(), past.now()
    end = max(series) + STEP_SECONDS if series else to_epoch(now)
    is_running = workload.state == WorkloadState.ADMITTED and not workload.cluster.is_dump
    if is_running and now - from_epoch(end) > MAX_MEASUREMENT_AGE:
        end = to_epoch(now)
    if bounds["to"]:
        end = min(to_epoch(bounds["to"]), max(end, to_epoch(now)))
    start = to_epoch(bounds["from"]) if bounds["from"] else min(series, default=end)
    return min(start, end - STEP_SECONDS), end
