"""Plotly figures as plain dicts. Plotly reads labels as markup, so a cluster's text is escaped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from html import escape
from typing import Any, NamedTuple

from dashboard.domain.history.series import Numbers
from dashboard.domain.units import unit_for
from dashboard.queries.history.series import MOST_POINTS, Grid
from dashboard.queries.times import Span

Figure = dict[str, Any]

# A line this far above all use, such as a quota written for "unlimited", would flatten the rest.
_OFF_THE_SCALE = 20
_MOST_LINES_OF_A_MARK = 5
_LONE_POLLS_ACROSS = 300  # A span shorter than this part of the range gets a dot.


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
