"""What each chart draws. Where a point stands for many, areas are means and lines are peaks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from html import escape
from typing import Any, NamedTuple

from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.history.series import (
    CAUSE,
    LIMIT,
    WAITING,
    Numbers,
    SeriesSummary,
    pick,
    series_name,
)
from dashboard.domain.quantity import say_count, unit_for
from dashboard.domain.queues import QueueState
from dashboard.domain.stats import WorkloadCounts
from dashboard.models import QueueChange
from dashboard.queries.history.changes import ChartMarks
from dashboard.queries.history.series import MOST_NAMED, MOST_POINTS, Grid, MemberUse, Series
from dashboard.queries.times import Span
from dashboard.schedulers.words import Words

Figure = dict[str, Any]

# A line this far above all use, such as a quota written for "unlimited", would flatten the rest.
_OFF_THE_SCALE = 20
_MOST_LINES_OF_A_MARK = 5
_LONE_POLLS_ACROSS = 300  # A span shorter than this part of the range gets a dot.
_COUNT_COLOURS = ("pending", "reserved", "own")


class ChartSeries(NamedTuple):
    name: str
    colour: str  # The name of a colour in the style sheet, which the browser resolves.
    values: Numbers
    dash: str = "solid"
    is_context: bool = False  # It is hidden at first if it is off the scale.


class MarkSet(NamedTuple):
    name: str
    colour: str
    symbol: str
    marks: Sequence[tuple[datetime, str]]


class Canvas(NamedTuple):
    """What all charts of one answer share."""

    grid: Grid
    window: Span
    gaps: Sequence[Span]
    marks: Sequence[MarkSet] = ()
    at: datetime | None = None


def plot(
    canvas: Canvas, stack: Sequence[ChartSeries], lines: Sequence[ChartSeries], resource: str = ""
) -> Figure:
    peaks = [max(filter(None, each.values), default=0) for each in lines]
    use = max(
        (peak for each, peak in zip(lines, peaks, strict=True) if not each.is_context), default=0
    )
    hidden = [
        each.is_context and 0 < _OFF_THE_SCALE * use < peak
        for each, peak in zip(lines, peaks, strict=True)
    ]
    top = max((peak for peak, is_off in zip(peaks, hidden, strict=True) if not is_off), default=0)
    unit = unit_for(resource, Decimal(top))
    runs = _runs(canvas.grid)
    return {
        "data": [
            *(_area(each, runs, unit.size) for each in stack),
            *(
                _stroke(each, runs, unit.size, canvas.window)
                | {"visible": "legendonly" if is_off else True}
                for each, is_off in zip(lines, hidden, strict=True)
            ),
            *(_marks(each) for each in canvas.marks if each.marks),
        ],
        "layout": {
            "xaxis": {"type": "date", "range": list(map(_ms, canvas.window))},
            "yaxis": {
                "rangemode": "tozero",
                "ticksuffix": f" {unit.plural}" if unit.is_bytes else "",
                **({"dtick": 1} if top < 5 and not resource else {}),
            },
            "shapes": [
                *(_shape("rect", *each) for each in _visible(canvas.gaps, canvas.window)),
                *([_shape("line", canvas.at, canvas.at)] if canvas.at else []),
            ],
        },
    }


class _Run(NamedTuple):
    """Stretches with no outage between them."""

    points: list[tuple[int, int]]  # Each a time in milliseconds, and a place in the series.
    end: int


def _runs(grid: Grid) -> list[_Run]:
    runs: list[_Run] = []
    last = None
    for place, (start, end) in grid.observed:
        points = runs.pop().points if start == last else []
        points.append((start * 1000, place))
        runs.append(_Run(points, (end - 1) * 1000))
        last = end
    return runs


def _area(line: ChartSeries, runs: Sequence[_Run], size: int) -> dict[str, Any]:
    """All of a stack have the same times. Plotly draws a None there as nothing."""
    x, y = [], []
    for points, end in runs:
        x += [*(at for at, _ in points), end + 1]
        y += [*(_scaled(line.values[place], size) for _, place in points), None]
    return _trace(line, x, y) | {"line": {"shape": "hv", "width": 0}, "stackgroup": "one"}


def _stroke(line: ChartSeries, runs: Sequence[_Run], size: int, window: Span) -> dict[str, Any]:
    steps = [step for run in runs for step in _steps(line.values, run, size)]
    trace = _trace(line, [at for at, _ in steps], [value for _, value in steps])
    trace["line"] = {"shape": "hv", "width": 1.5, "dash": line.dash}
    brief = (_ms(window.end) - _ms(window.start)) / _LONE_POLLS_ACROSS
    if lone := {points[0][0] for points, end in runs if end - points[0][0] < brief}:
        trace["mode"] = "lines+markers"
        trace["marker"] = {"size": [6 * (at in lone) for at, _ in steps], "opacity": 1}
    return trace


def _steps(values: Numbers, run: _Run, size: int) -> Iterator[tuple[int, float | None]]:
    """A None breaks the line, which first holds its last value up to there."""
    last = None
    for at, amount in [*((at, values[place]) for at, place in run.points), (run.end, None)]:
        if amount is None and last is not None:
            yield at, last
        last = _scaled(amount, size)
        yield at, last


def _trace(line: ChartSeries, x: list[int], y: Numbers) -> dict[str, Any]:
    name = escape(line.name)
    return {"type": "scatter", "mode": "lines", "name": name, "meta": line.colour, "x": x, "y": y}


def _scaled(amount: float | None, size: int) -> float | None:
    return None if amount is None else round(amount / size, 3)


def _marks(own: MarkSet) -> dict[str, Any]:
    texts: defaultdict[int, list[str]] = defaultdict(list)
    for at, words in sorted(own.marks):
        texts[_ms(at)].append(escape(words))
    return {
        "type": "scatter",
        "name": own.name,
        "x": list(texts),
        "y": [0.5] * len(texts),
        "yaxis": "y2",
        "text": [
            "<br>".join(each[:_MOST_LINES_OF_A_MARK] + ["…"] * bool(each[_MOST_LINES_OF_A_MARK:]))
            for each in texts.values()
        ],
        "hovertemplate": "%{text}<extra></extra>",
        "mode": "markers",
        "marker": {"symbol": own.symbol, "size": 8},
        "meta": own.colour,
    }


def _visible(gaps: Sequence[Span], window: Span) -> list[Span]:
    """Those with less than a point between them are one."""
    point, joined = (window.end - window.start) / MOST_POINTS, list[Span]()
    for gap in gaps:
        is_near = joined and gap.start - joined[-1].end < point
        joined.append(Span(joined.pop().start, gap.end) if is_near else gap)
    return joined


def _shape(kind: str, start: datetime, end: datetime) -> dict[str, Any]:
    across = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below" if kind == "rect" else "above"}
    return {"type": kind, "x0": _ms(start), "x1": _ms(end), **across}


def _ms(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def quota_figure(
    canvas: Canvas, words: Words, flavor_resource: str, own: Series, shared: Series | None = None
) -> Figure:
    """`shared` is the cluster queue's, for a local queue, which has no quota of its own."""
    allocated, borrowed = (
        _of(own, figure, flavor_resource) for figure in ("allocated", "borrowed")
    )
    stack = [ChartSeries("Own use", "own", _less(allocated.means, [borrowed.means]))]
    if _is_known(borrowed):
        stack.append(ChartSeries("Borrowed", "borrowed", borrowed.means))
    else:
        stack = [stack[0]._replace(name="In use")]
    prefix, limit = "Cluster queue: " * bool(shared), words.quota_columns.get("capability")
    context = [
        (
            prefix + words.quota_columns["nominal"].title,
            "nominal",
            _of(shared or own, "nominal", flavor_resource),
            "dash",
        ),
        (
            prefix + (limit.title if limit else "Limit"),
            "bad",
            _of(shared or own, LIMIT, flavor_resource),
            "dash",
        ),
    ]
    lines = [_total(canvas, "Allocated", allocated)]
    lines += (
        ChartSeries(name, colour, summary.peaks, dash, is_context=True)
        for name, colour, summary, dash in context
        if _is_known(summary)
    )
    if series_name("demand", flavor_resource) in own:
        lines.append(
            ChartSeries(
                "Demand", "pending", _of(own, "demand", flavor_resource).peaks, is_context=True
            )
        )
    return plot(canvas, stack, lines, flavor_resource.partition(":")[2])


def counts_figure(canvas: Canvas, words: Words, series: Series) -> Figure:
    lines = [
        ChartSeries(words.state(state), colour, pick(series, state).peaks)
        for state, colour in zip(WorkloadCounts._fields, _COUNT_COLOURS, strict=True)
    ]
    return plot(canvas, [], lines)


def causes_figure(canvas: Canvas, words: Words, series: Series) -> Figure:
    sizes = {
        name: size
        for name, summary in series.items()
        if name.startswith(CAUSE) and (size := sum(filter(None, summary.means)))
    }
    largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:MOST_NAMED]
    labels = [name.removeprefix(CAUSE) for name in largest]
    named = [(words.cause(label), series[CAUSE + label]) for label in labels]
    whole = pick(series, WAITING)
    stack = _parts(named, whole, "Other causes" * (len(sizes) > len(named)))
    for place, colour in enumerate(_steady_colours(labels, list(words.causes))):
        stack[place] = stack[place]._replace(colour=f"part-{colour + 1}")
    return plot(canvas, stack, [_total(canvas, "Waiting", whole)])


def members_figure(canvas: Canvas, words: Words, flavor_resource: str, use: MemberUse) -> Figure:
    whole, nominal = (
        _of(use.whole, figure, flavor_resource) for figure in ("allocated", "nominal")
    )
    named = [(name, summary) for name, summary in use.members if any(summary.means)]
    lines = [_total(canvas, "Allocated", whole)]
    if _is_known(nominal):
        lines.append(
            ChartSeries(
                words.quota_columns["nominal"].title, "nominal", nominal.peaks, "dash", True
            )
        )
    stack = _parts(named, whole, "Others" * use.has_others)
    return plot(canvas, stack, lines, flavor_resource.partition(":")[2])


def mark_sets(marks: ChartMarks, own_queue: int | None = None) -> list[MarkSet]:
    def words(change: QueueChange) -> str:
        whose = "" if change.queue_id == own_queue else f"{change}: "
        if change.topic == SettingTopic.STATE:
            is_resumed = (change.before, change.after) == (QueueState.PAUSED, QueueState.OPEN)
            return whose + ("Resumed" if is_resumed else change.after.capitalize())
        return f"{whose}{change.field}: {change.before or 'not set'} → {change.after or 'not set'}"

    preemptions = [(at, say_count(size, "preemption")) for at, size in marks.preemptions]
    return [
        MarkSet("Preemption", "bad", "x-thin-open", preemptions),
        MarkSet(
            "Quota change", "text", "diamond", [(each.at, words(each)) for each in marks.quotas]
        ),
        MarkSet(
            "Pause or state", "pending", "square", [(each.at, words(each)) for each in marks.states]
        ),
    ]


def _steady_colours(labels: Sequence[str], every: list[str]) -> list[int]:
    """Each keeps its own from range to range, unless a larger one has that."""
    taken: list[int] = []
    for label in labels:
        own = every.index(label) if label in every else 0
        free = (each % MOST_NAMED for each in range(own, own + MOST_NAMED))
        taken.append(next(each for each in free if each not in taken))
    return taken


def _of(series: Series, figure: str, flavor_resource: str) -> SeriesSummary:
    return pick(series, series_name(figure, flavor_resource))


def _is_known(summary: SeriesSummary) -> bool:
    return any(each is not None for each in summary.peaks)


def _total(canvas: Canvas, name: str, summary: SeriesSummary) -> ChartSeries:
    return ChartSeries("Peak" if canvas.grid.step else name, "total", summary.peaks)


def _parts(
    named: Sequence[tuple[str, SeriesSummary]], whole: SeriesSummary, rest: str
) -> list[ChartSeries]:
    lines = [
        ChartSeries(name, f"part-{n}", summary.means) for n, (name, summary) in enumerate(named, 1)
    ]
    others = _less(whole.means, [each.values for each in lines])
    return [*lines, ChartSeries(rest, "lent", others)] if rest else lines


def _less(whole: Numbers, parts: Sequence[Numbers]) -> Numbers:
    return [
        None if total is None else max(0, total - sum(filter(None, own)))
        for total, *own in zip(whole, *parts, strict=True)
    ]
