"""The two charts of a page: counts, and one flavor and resource, over time."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone

from dashboard.domain.figures import Figures, QuotaRow, Usage
from dashboard.domain.quantity import ZERO, Values
from dashboard.domain.queues import Level
from dashboard.models import Cluster, Flavor, Queue
from dashboard.queries import audit, history
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.quotas import own_share, quota_holders
from dashboard.views.action_words import WORDS
from dashboard.views.bars import chosen_row, slot_choices, slot_id
from dashboard.views.frame import page
from dashboard.views.plots import Line, plot

RANGES = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}

_COUNT_COLOURS = {"pending": "pending", "reserved": "reserved", "admitted": "own"}
_ALLOCATED = Line("Allocated", "own", is_filled=True)
_BORROWED = Line("Borrowed", "borrowed", is_filled=True)
_NOMINAL = Line("Nominal", "nominal", is_quota=True)
_CAPABILITY = Line("Capability", "bad", is_quota=True)
_DEMAND = Line("Demand", "pending", starts_hidden=True)

Lines = list[tuple[Line, history.Series, int]]


def chart_context(
    request: HttpRequest, of: Queue | Flavor, rows: Sequence[QuotaRow]
) -> dict[str, Any]:
    row = chosen_row(rows, request.GET.get("quota", "")) or chosen_row(rows, "")
    return {
        "chart_url": address(of, suffix="-charts"),
        "chart_ranges": RANGES,
        "chart_range": _range(request),
        "chart_quotas": slot_choices(rows),
        "chart_quota": slot_id(row) if row else "",
    }


@page
def queue_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **lookup(parts))
    chosen, window = request.GET.get("quota", ""), _window(request, queue.cluster)

    def amounts(_: Queue, figures: Figures) -> Values:
        if usage := _usage(figures, chosen):
            return usage.allocated, usage.borrowed, usage.nominal, usage.demand, usage.capability
        # A flavor that it does not list gives it nothing. With no flavor, that does not follow.
        none = None if chosen.startswith(":") else ZERO
        return ZERO, none, none, ZERO, None

    counts, quota = history.series(
        queue.cluster, access.queues().filter(pk=queue.pk), window, [_counts, amounts]
    )
    nominal = _NOMINAL._replace(name=queue.rules.words.figures["nominal"].title)
    optional = {1: _BORROWED, 2: nominal, 4: _CAPABILITY}
    lines: Lines = [(_ALLOCATED, quota, 0)]
    lines += ((line, quota, column) for column, line in optional.items() if quota.knows(column))
    if queue.level == Level.LOCAL_QUEUE:  # It has no quota of its own.
        above = access.queues().filter(
            cluster=queue.cluster_id,
            scheduler=queue.scheduler,
            level=Level.CLUSTER_QUEUE,
            name=queue.parent,
        )
        (shared,) = history.series(queue.cluster, above, window, [amounts])
        lines[1:] = [
            (Line("Cluster queue: borrowed", "borrowed"), shared, 1),
            (_NOMINAL._replace(name="Cluster queue: nominal"), shared, 2),
        ]
    return _answer(queue, window, chosen, counts, [*lines, (_DEMAND, quota, 3)])


@page
def flavor_charts(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **lookup(parts))
    chosen, window = request.GET.get("quota", ""), _window(request, flavor.cluster)

    def counts_if_user(queue: Queue, figures: Figures) -> Values | None:
        uses_it = queue.level == Level.CLUSTER_QUEUE and any(
            each.flavor == flavor.name for each in figures.usage
        )
        return _counts(queue, figures) if uses_it else None

    def share(queue: Queue, figures: Figures) -> Values | None:
        usage = _usage(figures, chosen)
        return own_share(queue, usage) if usage and usage.flavor == flavor.name else None

    holders = quota_holders(access, access.queues_ever()).filter(
        cluster=flavor.cluster_id, scheduler=flavor.scheduler
    )
    queues = history.narrow_to_flavor(holders, window, flavor.name)
    counts, quota = history.series(flavor.cluster, queues, window, [counts_if_user, share])
    lines = [(_ALLOCATED, quota, 0), (_BORROWED, quota, 1), (_NOMINAL, quota, 2)]
    return _answer(flavor, window, chosen, counts, lines)


def _answer(
    of: Queue | Flavor, window: history.Span, chosen: str, counts: history.Series, quota: Lines
) -> HttpResponse:
    gaps = history.gaps(of.cluster, window)
    states = [Line(of.rules.words.state(state), colour) for state, colour in _COUNT_COLOURS.items()]
    done = audit.marks(of, window) if isinstance(of, Queue) else []
    marks = [(at, WORDS[action].done + amounts) for at, action, amounts in done]
    notes = {
        "Nothing was polled in this range.": not counts.runs,
        "Shaded spans were not polled.": counts.runs and gaps,
        "Thinned to fit, so brief peaks may be missing.": counts.is_sampled,
    }
    return JsonResponse(
        {
            "counts": plot(
                [(line, counts, column) for column, line in enumerate(states)],
                window,
                gaps,
                marks=marks,
            ),
            "quota": plot(quota, window, gaps, chosen.rpartition(":")[2], marks),
            "note": " ".join(note for note, applies in notes.items() if applies),
        }
    )


def _counts(_: Queue, figures: Figures) -> Values:
    return tuple(None if count is None else Decimal(count) for count in figures.counts)


def _usage(figures: Figures, chosen: str) -> Usage | None:
    return next((usage for usage in figures.usage if slot_id(usage) == chosen), None)


def _range(request: HttpRequest) -> str:
    chosen = request.GET.get("range", "")
    return chosen if chosen in RANGES else "day"


def _window(request: HttpRequest, cluster: Cluster) -> history.Span:
    """Dumps may be old, so their charts end with the last one."""
    end = cluster.polled_at if cluster.is_dump and cluster.polled_at else timezone.now()
    return history.Span(end - RANGES[_range(request)], end)
