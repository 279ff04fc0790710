"""What each chart draws. Where a point stands for many, areas are means and lines are peaks."""

from collections.abc import Sequence

from dashboard.domain.figures import WorkloadCounts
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
from dashboard.domain.queues import QueueState
from dashboard.domain.units import say_count
from dashboard.models import QueueChange
from dashboard.queries.history.chart_marks import ChartMarks
from dashboard.queries.history.member_use import MOST_NAMED, MemberUse
from dashboard.queries.history.series import Series
from dashboard.schedulers.words import Words
from dashboard.views.charts.plots import Canvas, ChartSeries, Figure, MarkSet, plot

_COUNT_COLOURS = ("pending", "reserved", "own")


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
