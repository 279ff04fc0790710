"""Serves charts for Plotly. Where a point stands for many, areas are means and lines peaks."""

import gzip
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from html import escape
from importlib.metadata import version
from importlib.resources import files
from typing import Any, NamedTuple

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

from dashboard.domain.capacity import FIGURES
from dashboard.domain.history import series as timeseries
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.history.series import CAUSE_PREFIX, LIMIT, WAITING, Numbers, SeriesSummary
from dashboard.domain.quantity import format_duration, pluralize, unit_for
from dashboard.domain.queues import Level, QueueState
from dashboard.domain.stats import QuotaRow, WorkloadCounts
from dashboard.models import Capacity, Cluster, Flavor, Queue, QueueChange, past
from dashboard.queries.access import Access
from dashboard.queries.history import series as history
from dashboard.queries.history.changes import ChartMarks, queue_marks, quota_marks
from dashboard.queries.history.series import MAX_NAMED, MAX_POINTS, Grid, MemberUsage, Series
from dashboard.queries.queues.quotas import flavor_holders
from dashboard.queries.routes import object_url, route_filter
from dashboard.queries.times import EPOCH, RangeParameters, TimeRange, clip_start, latest_time
from dashboard.schedulers.words import Words
from dashboard.views.base import historical_page
from dashboard.views.quotas import choose_quota_row, quota_choices

Figure = dict[str, Any]
Trace = dict[str, Any]
_Named = Sequence[tuple[str, SeriesSummary]]

# A line this far above all use, such as a quota written for "unlimited", would flatten the rest.
_OFF_THE_SCALE = 20
_MAX_TOOLTIP_LINES = 5
_LONE_POLLS_ACROSS = 300  # A segment shorter than 1/300 of the range gets a dot.
_COUNT_COLOURS = ("pending", "reserved", "own")
PLOTLY_PATH = f"static/plotly-{version('plotly')}.min.js"
RANGES = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=30),
    "year": timedelta(days=365),
}
_MIN_WINDOW = timedelta(minutes=1)


class ChartSeries(NamedTuple):
    name: str
    colour: str  # The name of a colour in the style sheet, which the browser resolves.
    values: Numbers
    dash: str = "solid"
    is_reference: bool = False  # A reference line is hidden at first if it is off the scale.


class MarkSet(NamedTuple):
    """Holds the time and text of each event of one kind that is marked along the time axis."""

    name: str
    colour: str
    symbol: str
    marks: Sequence[tuple[datetime, str]]


class Canvas(NamedTuple):
    """Holds what all the charts of one response share."""

    grid: Grid
    window: TimeRange
    gaps: Sequence[TimeRange]
    marks: Sequence[MarkSet] = ()
    at: datetime | None = None  # The past moment that the page shows.


def plot(
    canvas: Canvas, stack: Sequence[ChartSeries], lines: Sequence[ChartSeries], resource: str = ""
) -> Figure:
    """Build a figure of stacked areas and lines, with the canvas's gaps and marks."""
    peaks = [(line, max(filter(None, line.values), default=0)) for line in lines]
    usage_peak = max((peak for line, peak in peaks if not line.is_reference), default=0)
    off_scale = [line for line, peak in peaks if 0 < _OFF_THE_SCALE * usage_peak < peak]
    y_max = max((peak for line, peak in peaks if line not in off_scale), default=0)
    unit, segments = unit_for(resource, Decimal(y_max)), _observed_segments(canvas.grid)
    traces = [_area_trace(area, segments, unit.size) for area in stack]
    for line in lines:
        trace = _line_trace(line, segments, unit.size, canvas.window)
        traces.append(trace | {"visible": "legendonly" if line in off_scale else True})
    traces += (_marker_trace(mark_set) for mark_set in canvas.marks if mark_set.marks)
    xaxis = {"type": "date", "range": list(map(_ms, canvas.window))}
    suffix = f" {unit.plural}" if unit.is_bytes else ""
    yaxis: dict[str, Any] = {"rangemode": "tozero", "ticksuffix": suffix}
    if y_max < 5 and not resource:
        yaxis["dtick"] = 1
    shapes = [_shape("rect", *gap) for gap in _merge_gaps(canvas.gaps, canvas.window)]
    if canvas.at:
        shapes.append(_shape("line", canvas.at, canvas.at))
    return {"data": traces, "layout": {"xaxis": xaxis, "yaxis": yaxis, "shapes": shapes}}


class _Segment(NamedTuple):
    """Holds consecutive intervals of the grid with no gap in polling between them."""

    points: list[tuple[int, int]]  # Each is a time in milliseconds and an index into the series.
    end: int


def _observed_segments(grid: Grid) -> list[_Segment]:
    segments: list[_Segment] = []
    previous_end = None
    for index, (start, end) in grid.observed:
        points = segments.pop().points if start == previous_end else []
        points.append((start * 1000, index))
        segments.append(_Segment(points, (end - 1) * 1000))
        previous_end = end
    return segments


def _area_trace(area: ChartSeries, segments: Sequence[_Segment], unit_size: int) -> Trace:
    """Build one area of a stack. Plotly needs the same times in each, and draws None as nothing."""
    x, y = [], []
    for points, end in segments:
        x += [*(at for at, _ in points), end + 1]
        y += [*(_scaled(area.values[index], unit_size) for _, index in points), None]
    return _trace(area, x, y) | {"line": {"shape": "hv", "width": 0}, "stackgroup": "one"}


def _line_trace(line: ChartSeries, segments: list[_Segment], size: int, window: TimeRange) -> Trace:
    """Build a stepped line, with a dot where a polled span is too short to be seen."""
    steps = [step for segment in segments for step in _steps(line.values, segment, size)]
    trace = _trace(line, [at for at, _ in steps], [value for _, value in steps])
    trace["line"] = {"shape": "hv", "width": 1.5, "dash": line.dash}
    min_visible_ms = (_ms(window.end) - _ms(window.start)) / _LONE_POLLS_ACROSS
    if dot_times := {start for ((start, _), *_), end in segments if end - start < min_visible_ms}:
        trace["mode"] = "lines+markers"
        trace["marker"] = {"size": [6 if at in dot_times else 0 for at, _ in steps], "opacity": 1}
    return trace


def _steps(values: Numbers, segment: _Segment, size: int) -> Iterator[tuple[int, float | None]]:
    """Yield a line's times and values. A value lasts up to the next None, which breaks the line."""
    previous = None
    for at, amount in [*((at, values[index]) for at, index in segment.points), (segment.end, None)]:
        if amount is None and previous is not None:
            yield at, previous
        previous = _scaled(amount, size)
        yield at, previous


def _trace(line: ChartSeries, x: list[int], y: Numbers) -> Trace:
    name = escape(line.name)
    return {"type": "scatter", "mode": "lines", "name": name, "meta": line.colour, "x": x, "y": y}


def _scaled(amount: float | None, size: int) -> float | None:
    return None if amount is None else round(amount / size, 3)


def _marker_trace(mark_set: MarkSet) -> Trace:
    """Build one marker for each time, whose tooltip lists the first events of that time."""
    tooltips: defaultdict[int, list[str]] = defaultdict(list)
    for at, text in sorted(mark_set.marks):
        tooltips[_ms(at)].append(escape(text))
    for at_ms, lines in tooltips.items():
        if len(lines) > _MAX_TOOLTIP_LINES:
            tooltips[at_ms] = [*lines[:_MAX_TOOLTIP_LINES], "…"]
    return {
        "type": "scatter",
        "name": mark_set.name,
        "x": list(tooltips),
        "y": [0.5] * len(tooltips),
        "yaxis": "y2",
        "text": ["<br>".join(lines) for lines in tooltips.values()],
        "hovertemplate": "%{text}<extra></extra>",
        "mode": "markers",
        "marker": {"symbol": mark_set.symbol, "size": 8},
        "meta": mark_set.colour,
    }


def _merge_gaps(gaps: Sequence[TimeRange], window: TimeRange) -> list[TimeRange]:
    """Merge the gaps that have less than one point of the chart between them."""
    point_width, merged = (window.end - window.start) / MAX_POINTS, list[TimeRange]()
    for gap in gaps:
        is_near = merged and gap.start - merged[-1].end < point_width
        merged.append(TimeRange(merged.pop().start, gap.end) if is_near else gap)
    return merged


def _shape(kind: str, start: datetime, end: datetime) -> dict[str, Any]:
    across = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below" if kind == "rect" else "above"}
    return {"type": kind, "x0": _ms(start), "x1": _ms(end), **across}


def _ms(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def quota_figure(
    canvas: Canvas, words: Words, quota_id: str, series: Series, parent: Series | None = None
) -> Figure:
    """Chart usage against quota. For a local queue, `parent` has its cluster queue's series."""
    allocated = _summary(series, "allocated", quota_id)
    borrowed = _summary(series, "borrowed", quota_id)
    within_quota = _subtract(allocated.means, [borrowed.means])
    stack = [ChartSeries("Own use" if _is_known(borrowed) else "In use", "own", within_quota)]
    if _is_known(borrowed):
        stack.append(ChartSeries("Borrowed", "borrowed", borrowed.means))
    prefix, limit = "Cluster queue: " if parent else "", words.quota_columns.get("capability")
    lines = [_total_line(canvas, "Allocated", allocated)]
    for metric, title, colour in (
        ("nominal", words.quota_columns["nominal"].title, "nominal"),
        (LIMIT, limit.title if limit else "Limit", "bad"),
    ):
        if _is_known(quota := _summary(parent or series, metric, quota_id)):
            name = prefix + title
            lines.append(ChartSeries(name, colour, quota.peaks, "dash", is_reference=True))
    if demand := series.get(timeseries.series_name("demand", quota_id)):
        lines.append(ChartSeries("Demand", "pending", demand.peaks, is_reference=True))
    return plot(canvas, stack, lines, quota_id.partition(":")[2])


def counts_figure(canvas: Canvas, words: Words, series: Series) -> Figure:
    lines = [
        ChartSeries(words.state(state), colour, timeseries.get_summary(series, state).peaks)
        for state, colour in zip(WorkloadCounts._fields, _COUNT_COLOURS, strict=True)
    ]
    return plot(canvas, [], lines)


def causes_figure(canvas: Canvas, words: Words, series: Series) -> Figure:
    """Chart the pending workloads, stacked by their most common causes."""
    cause_totals = {
        name: cause_total
        for name, summary in series.items()
        if name.startswith(CAUSE_PREFIX) and (cause_total := sum(filter(None, summary.means)))
    }
    largest = sorted(cause_totals, key=lambda name: (-cause_totals[name], name))[:MAX_NAMED]
    labels = [name.removeprefix(CAUSE_PREFIX) for name in largest]
    named = [(words.cause(label), series[CAUSE_PREFIX + label]) for label in labels]
    total = timeseries.get_summary(series, WAITING)
    stack = _stacked_series(named, total, "Other causes" if len(cause_totals) > len(named) else "")
    for index, colour in enumerate(_stable_colours(labels, list(words.causes))):
        stack[index] = stack[index]._replace(colour=f"part-{colour + 1}")
    return plot(canvas, stack, [_total_line(canvas, "Waiting", total)])


def members_figure(canvas: Canvas, words: Words, quota_id: str, use: MemberUsage) -> Figure:
    """Chart a cohort's usage, stacked by its members."""
    total = _summary(use.whole, "allocated", quota_id)
    named = [(name, summary) for name, summary in use.members if any(summary.means)]
    lines = [_total_line(canvas, "Allocated", total)]
    if _is_known(nominal := _summary(use.whole, "nominal", quota_id)):
        title = words.quota_columns["nominal"].title
        lines.append(ChartSeries(title, "nominal", nominal.peaks, "dash", is_reference=True))
    stack = _stacked_series(named, total, "Others" if use.has_others else "")
    return plot(canvas, stack, lines, quota_id.partition(":")[2])


def capacity_figure(canvas: Canvas, row: Capacity, series: Series) -> Figure:
    """Chart what is requested and free on a flavor's nodes, against its quota."""
    figures = {name: _summary(series, name, row.name) for name in FIGURES}
    outside = figures["outside_queues"].means
    free_title = "Free at most" if row.record.on_nodes.is_upper_bound else "Free"
    areas = [
        ChartSeries("In queues", "own", _subtract(figures["requested"].means, [outside])),
        ChartSeries("Outside queues", "lent", outside),
        ChartSeries(free_title, "good", figures["free"].means),
    ]
    lines = [
        ChartSeries("Allocated", "own", figures["allocated"].peaks, "dot"),
        ChartSeries("Usable", "good", figures["usable"].peaks),
        ChartSeries("Installed", "total", figures["installed"].peaks),
        ChartSeries("Quota", "nominal", figures["quota"].peaks, "dash", is_reference=True),
    ]
    known_areas, known_lines = (
        [part for part in parts if any(value is not None for value in part.values)]
        for parts in (areas, lines)
    )
    return plot(canvas, known_areas, known_lines, row.resource)


def mark_sets(marks: ChartMarks, own_queue: int | None = None) -> list[MarkSet]:
    """Group a chart's marks by kind. A change of any queue but `own_queue` names its queue."""

    def describe(change: QueueChange) -> str:
        whose = "" if change.queue_id == own_queue else f"{change}: "
        if change.topic == SettingTopic.STATE:
            is_resumed = (change.before, change.after) == (QueueState.PAUSED, QueueState.OPEN)
            return whose + ("Resumed" if is_resumed else change.after.capitalize())
        return f"{whose}{change.field}: {change.before or 'not set'} → {change.after or 'not set'}"

    preemptions = [(at, pluralize(size, "preemption")) for at, size in marks.preemptions]
    quotas = [(change.at, describe(change)) for change in marks.quotas]
    states = [(change.at, describe(change)) for change in marks.states]
    return [
        MarkSet("Preemption", "bad", "x-thin-open", preemptions),
        MarkSet("Quota change", "text", "diamond", quotas),
        MarkSet("Pause or state", "pending", "square", states),
    ]


def _stable_colours(labels: Sequence[str], all_labels: list[str]) -> list[int]:
    """Give each cause the same colour in every range, unless an earlier label has taken it."""
    taken: list[int] = []
    for label in labels:
        preferred = all_labels.index(label) if label in all_labels else 0
        candidates = ((preferred + offset) % MAX_NAMED for offset in range(MAX_NAMED))
        taken.append(next(colour for colour in candidates if colour not in taken))
    return taken


def _summary(series: Series, metric: str, quota_id: str) -> SeriesSummary:
    return timeseries.get_summary(series, timeseries.series_name(metric, quota_id))


def _is_known(summary: SeriesSummary) -> bool:
    return any(peak is not None for peak in summary.peaks)


def _total_line(canvas: Canvas, name: str, summary: SeriesSummary) -> ChartSeries:
    return ChartSeries("Peak" if canvas.grid.step else name, "total", summary.peaks)


def _stacked_series(named: _Named, total: SeriesSummary, rest_name: str) -> list[ChartSeries]:
    """Return an area for each named series and, if `rest_name` is given, one for the rest."""
    areas = [ChartSeries(name, f"part-{n}", part.means) for n, (name, part) in enumerate(named, 1)]
    rest = _subtract(total.means, [area.values for area in areas])
    return [*areas, ChartSeries(rest_name, "lent", rest)] if rest_name else areas


def _subtract(totals: Numbers, parts: Sequence[Numbers]) -> Numbers:
    return [
        None if total is None else max(0, total - sum(filter(None, values)))
        for total, *values in zip(totals, *parts, strict=True)
    ]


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
    choices, chosen = quota_choices(rows), timeseries.flavor_resource_id(row) if row else ""
    return {
        "chart_url": object_url(subject, suffix="-charts"),
        "chart_ranges": RANGES,
        "chart_range": _range_name(request),
        "chart_quotas": choices,
        "chart_quota": chosen,
        "chart_quota_name": choices.get(chosen, ""),
        "chart_level": subject.level if isinstance(subject, Queue) else "",
    }


def capacity_chart_context(request: HttpRequest, rows: Sequence[Capacity]) -> dict[str, Any]:
    """Return the template context of a chart that offers these rows, with the first as default."""
    RangeParameters(request.GET).read()
    if not rows:
        return {}
    choices = {row.name: " · ".join(filter(None, (row.flavor, row.resource))) for row in rows}
    chosen = asked if (asked := request.GET.get("quota", "")) in choices else rows[0].name
    return {
        "chart_url": object_url(rows[0], suffix="-charts"),
        "chart_ranges": RANGES,
        "chart_range": _range_name(request),
        "chart_quotas": choices,
        "chart_quota": chosen,
        "chart_quota_name": choices[chosen],
        "chart_level": "",
        "is_capacity": True,
    }


@historical_page
def capacity_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    """Chart a capacity row or, with `quota`, the row of that name on the same cluster."""
    row, at = get_object_or_404(access.capacity(), **route_filter(parts)), _shown_moment()
    if (name := request.GET.get("quota", "").replace("\x00", "")) not in ("", row.name):
        row = access.capacity().filter(cluster=row.cluster, name=name).first() or row
    with past.showing(None):
        cluster = Cluster.objects.get(pk=row.cluster_id)
        window = _window(request, cluster, at)
        grid, (series,) = history.read_series(cluster, window, [history.capacity_source(row)])
        canvas = Canvas(grid, window, history.unobserved_ranges(cluster, window), (), at)
    return _json_response(canvas, quota=capacity_figure(canvas, row, series))


@historical_page
def queue_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **route_filter(parts))
    quota_id, words, at = request.GET.get("quota", ""), queue.adapter.words, _shown_moment()
    subjects = [history.queue_source(queue.pk, quota_id, _is_charted(quota_id))]
    if queue.namespace and (key := queue.key.above(queue.parent)):
        # A local queue has no quota of its own, so its chart shows that of its cluster queue.
        names = {timeseries.series_name(metric, quota_id) for metric in ("nominal", LIMIT)}
        parents = access.queues().filter(**queue.installation.columns, **key._asdict())
        for parent in parents:
            subjects.append(history.queue_source(parent.pk, quota_id, names.__contains__))
    with past.showing(None):  # The charts of a past moment go on beyond it.
        queue.cluster = Cluster.objects.get(pk=queue.cluster_id)
        start = access.history_start(queue.cluster, queue.namespace)
        window = clip_start(_window(request, queue.cluster, at), start)
        marks = mark_sets(queue_marks(access, queue, window), queue.pk)
        gaps = history.unobserved_ranges(queue.cluster, window)
        if queue.level == Level.COHORT and request.GET.get("chart") == "members":
            use = history.usage_by_member(access, queue, quota_id, window)
            canvas = Canvas(use.grid, window, gaps, marks, at)
            return _json_response(canvas, members=members_figure(canvas, words, quota_id, use))
        grid, (series, *parent_series) = history.read_series(queue.cluster, window, subjects)
    canvas = Canvas(grid, window, gaps, marks, at)
    quota = quota_figure(canvas, words, quota_id, series, *parent_series)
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
        marks = mark_sets(quota_marks(access, holders, window, flavor.name))
        canvas = Canvas(grid, window, history.unobserved_ranges(cluster, window), marks, at)
    quota = quota_figure(canvas, words, quota_id, series)
    return _json_response(canvas, quota=quota, counts=counts_figure(canvas, words, series))


def _is_charted(quota_id: str) -> Callable[[str], bool]:
    """Return a test for whether the charts of this flavor and resource draw a series."""
    metrics = ("allocated", "borrowed", "nominal", "demand", LIMIT)
    names = {timeseries.series_name(metric, quota_id) for metric in metrics}
    names.update(WorkloadCounts._fields, [WAITING])
    return lambda name: name in names or name.startswith(CAUSE_PREFIX)


def _json_response(canvas: Canvas, **charts: Figure) -> HttpResponse:
    """Return the charts as JSON, with a note on gaps, retention and thinning of the data."""
    grid, notes = canvas.grid, []
    if not (grid.observed or grid.kept_from):
        notes.append("Nothing was polled in this range.")
    if grid.observed and canvas.gaps:
        notes.append("Shaded spans were not polled.")
    if grid.kept_from:
        notes.append(f"History is kept from {timeseries.from_epoch(grid.kept_from):%Y-%m-%d}.")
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
