"""Plotly figures as plain dicts. Plotly reads labels as markup, so no cluster's text goes in."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.units import Unit, unit_for
from dashboard.queries.history import Point, Series, Span

Figure = dict[str, Any]

# A quota this far above all use, such as one written for "unlimited", would flatten the rest.
_OFF_THE_SCALE = 50
_BRIEF = timedelta(minutes=1)


class Line(NamedTuple):
    name: str
    colour: str  # The name of a colour in the style sheet, which the browser resolves.
    is_filled: bool = False
    is_quota: bool = False
    starts_hidden: bool = False


def plot(
    lines: Sequence[tuple[Line, Series, int]],
    window: Span,
    gaps: Sequence[Span],
    resource: str = "",
    marks: Sequence[tuple[datetime, str]] = (),
) -> Figure:
    """Each line draws one column of a series. Each mark has a few words of our own."""
    peaks = {line: _peak(series, column) for line, series, column in lines}
    use = max(
        (peak for line, peak in peaks.items() if not (line.is_quota or line.starts_hidden)),
        default=ZERO,
    )
    hidden = {
        line
        for line, peak in peaks.items()
        if line.starts_hidden or (line.is_quota and use and peak > _OFF_THE_SCALE * use)
    }
    top = max((peak for line, peak in peaks.items() if line not in hidden), default=ZERO)
    unit = unit_for(resource, top)
    return {
        "data": [
            trace
            for line, series, column in lines
            for trace in _traces(line, series, column, unit, line in hidden)
        ]
        + [_marks(marks)] * bool(marks),
        "layout": {
            "xaxis": {"type": "date", "range": [_ms(window.start), _ms(window.end)]},
            "yaxis": {
                "rangemode": "tozero",
                "ticksuffix": f" {unit.plural}" if unit.is_bytes else "",
                **({"dtick": 1} if top < 5 and not resource else {}),
            },
            "shapes": [
                {
                    "type": "rect",
                    "yref": "paper",
                    "x0": _ms(start),
                    "x1": _ms(end),
                    "y0": 0,
                    "y1": 1,
                    "layer": "below",
                }
                for start, end in gaps
            ],
        },
    }


def _marks(marks: Sequence[tuple[datetime, str]]) -> dict[str, Any]:
    return {
        "type": "scatter",
        "name": "Actions",
        "x": [_ms(at) for at, _ in marks],
        "y": [0] * len(marks),
        "text": [words for _, words in marks],
        "hovertemplate": "%{text}<extra></extra>",
        "mode": "markers",
        "marker": {"symbol": "triangle-up", "size": 11},
        "meta": "text",
    }


def _traces(
    line: Line, series: Series, column: int, unit: Unit, is_hidden: bool
) -> list[dict[str, Any]]:
    steps = [step for run in series.runs for step in _steps(run, column, unit)]
    shared = {
        "type": "scatter",
        "x": [at for at, _ in steps],
        "meta": line.colour,
        "legendgroup": line.name,
        "visible": "legendonly" if is_hidden else True,
    }
    stroke: dict[str, Any] = {
        **shared,
        "name": line.name,
        "y": [value for _, value in steps],
        "mode": "lines",
        "line": {"shape": "hv", "width": 1.5, "dash": "dash" if line.is_quota else "solid"},
    }
    # A line cannot show a lone poll, such as a dump.
    if lone := {_ms(run[0].at) for run in series.runs if run[-1].at - run[0].at < _BRIEF}:
        stroke |= {
            "mode": "lines+markers",
            "marker": {"size": [7 * (at in lone) for at, _ in steps], "opacity": 1},
        }
    if not line.is_filled:
        return [stroke]
    # Plotly's fill would bridge a gap, so it is a trace of its own that drops to zero there.
    fill = {
        **shared,
        "y": [value or 0 for _, value in steps],
        "mode": "lines",
        "line": {"shape": "hv", "width": 0},
        "fill": "tozeroy",
        "hoverinfo": "skip",
        "showlegend": False,
    }
    return [fill, stroke]


def _steps(run: list[Point], column: int, unit: Unit) -> Iterator[tuple[int, float | None]]:
    """A None breaks the line, which first holds its last value up to there."""
    last = None
    for at, values in [*run, Point(run[-1].at, None)]:
        amount = values[column] if values else None
        if amount is None and last is not None:
            yield _ms(at), last
        last = None if amount is None else round(float(amount / unit.size), 4)
        yield _ms(at), last


def _peak(series: Series, column: int) -> Decimal:
    return max(
        (values[column] or ZERO for run in series.runs for _, values in run if values), default=ZERO
    )


def _ms(time: datetime) -> int:
    return int(time.timestamp() * 1000)
