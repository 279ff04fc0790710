"""Selects and sorts workloads by their place in line, which no column holds."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from math import inf
from typing import Any, NamedTuple

from django.db.models import Case, Expression, F, IntegerField, OrderBy, Q, QuerySet, Value, When
from django.db.models.functions import NullIf

from dashboard.domain.workloads import UNSTARTED_STATES
from dashboard.models import Cluster, Installation, Workload
from dashboard.queries.consistency import per_data_version
from dashboard.queries.workloads.lines import listed, read_lines, read_lineups, told_position
from dashboard.schedulers.registry import SCHEDULERS

POSITION = "position"
Rows = QuerySet[Any]
Keys = Sequence[str | None] | None


def at_position(workloads: QuerySet[Workload], wanted: int) -> Q:
    return Q(pk__in=listed(pk for pk, place in _among(workloads).items() if place == wanted))


def for_page(rows: Rows, start: int, size: int, last: Keys = None) -> tuple[Rows, int]:
    """Rows that are ordered by position cannot be read without this. Others pass unchanged.

    Gives those near the page, with their positions, and the page's start among them. With `last`,
    it starts after a row that has these values in the fields of the order."""
    order: list[Any] = [each for each in rows.query.order_by if isinstance(each, OrderBy)]
    names = [each.expression.name for each in order]
    if POSITION not in names:
        return rows, start
    at = names.index(POSITION)
    page = _Page(-1 if order[at].descending else 1, at == len(order) - 1, start, size, last)
    if at == 0:
        return _around(rows, page)
    return _within_ties(_up_to(rows, order[0], start + size, last), names[:at], page), start


class _Page(NamedTuple):
    sign: int
    ties_go_by_row: bool  # Otherwise only the database can break them.
    start: int
    size: int
    last: Keys

    def near(self, places: Mapping[int, int]) -> tuple[dict[int, int], int, bool]:
        """Those that may be on it, its start among them, and whether it may reach beyond all."""
        sign, _, start, size, last = self
        ranks = sorted(sign * each for each in places.values())
        if last is None:
            low, end = ranks[start] if start < len(ranks) else inf, start + size
            start -= bisect_left(ranks, low)
        else:
            low = sign * int(last[0]) if last[0] else inf
            end = bisect_right(ranks, low) + size
        high = ranks[end] if end < len(ranks) else inf
        near = sorted((sign * at, pk) for pk, at in places.items() if low <= sign * at <= high)
        if self.ties_go_by_row:
            first = bisect_right(near, (low, int(last[-1] or 0))) if last else start
            near, start = near[first : first + size], max(0, start - len(near))
        return {pk: places[pk] for _, pk in near}, start, high == inf


def _around(rows: Rows, page: _Page) -> tuple[Rows, int]:
    places = _among(rows)
    if not page.start:  # Then it is enough that the filters keep those that are near.
        near, _, is_at_end = page.near(places)
        kept = rows.filter(pk__in=listed(near))
        if not is_at_end and kept.count() == len(near):
            return kept.alias(position=_column(near)), 0
    waiting = set(_waiting(rows).values_list("pk", flat=True))
    near, start, is_at_end = page.near({pk: at for pk, at in places.items() if pk in waiting})
    chosen = Q(pk__in=listed(near))
    if is_at_end:  # Those with no position follow.
        chosen |= ~Q(state__in=UNSTARTED_STATES) | Q(pk__in=listed(waiting - places.keys()))
    return rows.filter(chosen).alias(position=_column(near)), start


def _within_ties(rows: Rows, fields: list[str], page: _Page) -> Rows:
    """Of each run of rows that these earlier fields leave tied, only its front can be near."""
    places, unplaced = _among(rows), []
    runs: defaultdict[tuple[Any, ...], dict[int, int]] = defaultdict(dict)
    for row in _waiting(rows).values_list("pk", *fields):
        if row[0] in places:
            runs[row[1:]][row[0]] = places[row[0]]
        else:
            unplaced.append(row[0])
    near: dict[int, int] = {}
    last = list(page.last or ())
    for values, run in runs.items():
        is_begun = last[: len(fields)] == [None if each is None else str(each) for each in values]
        rest = last[len(fields) :] if is_begun else None
        near |= page._replace(start=0, size=page.start + page.size, last=rest).near(run)[0]
    chosen = Q(pk__in=listed([*near, *unplaced])) | ~Q(state__in=UNSTARTED_STATES)
    placed: Rows = rows.filter(chosen).alias(position=_column(near))
    return placed


def _up_to(rows: Rows, first: Any, end: int, last: Keys) -> Rows:
    """Without those that the first field alone puts before or behind the page."""
    name = first.expression.name
    later, earlier = ("lt", "gt") if first.descending else ("gt", "lt")
    beyond = rows
    if last and last[0] is None:
        return rows.filter(**{name: None})
    if last:
        rows = rows.exclude(**{f"{name}__{earlier}": last[0]})
        beyond = rows.filter(**{f"{name}__{later}": last[0]})
    bound = next(iter(beyond.order_by(first).values_list(F(name), flat=True)[end : end + 1]), None)
    return rows if bound is None else rows.filter(**{f"{name}__{earlier}e": bound})


def _waiting(workloads: QuerySet[Workload]) -> QuerySet[Workload]:
    return workloads.filter(state__in=UNSTARTED_STATES).order_by()


def _among(workloads: QuerySet[Workload]) -> dict[int, int]:
    """By row, in every line that has one of these."""
    waiting = _waiting(workloads)
    names: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for cluster, scheduler, name in waiting.values_list(
        "cluster", "scheduler", "cluster_queue"
    ).distinct():
        names[cluster, scheduler].add(name)
    clusters = Cluster.objects.in_bulk({cluster for cluster, _ in names})
    lines = [
        each
        for (cluster, scheduler), own in names.items()
        for each in _whole_lines(Installation(clusters[cluster], SCHEDULERS[scheduler]), own)
    ]
    positions: dict[int, int] = {}
    if None in lines:
        asked = waiting.exclude(cluster__namespace="")
        positions = {each.pk: told.position for each in asked if (told := told_position(each))}
    for pks in lines:
        positions.update(zip(pks or (), count(1)))
    return positions


def _whole_lines(installation: Installation, names: set[str]) -> list[Sequence[int] | None]:
    """The workloads of each in order, or None where that is unknown."""
    kept, scope = _kept_lines(installation), (installation.cluster.pk, installation.adapter.name)
    lines = read_lines((*scope, name) for name in names - set(kept))
    lineups = read_lineups({name: line for name, line in lines.items() if line.order.is_known})
    for line in lines:
        kept[line[2]] = array("q", lineups[line].pks) if line in lineups else None
    return [kept[name] for name in names if name in kept]


@per_data_version
def _kept_lines(_: Installation) -> dict[str, Sequence[int] | None]:
    """It fills as requests need them. Each page of a list needs the same ones."""
    return {}


def _column(positions: Mapping[int, int]) -> Expression:
    """One test for each bit of the number takes far less than one for each row."""
    total: Any = Value(0)
    for bit in (1 << each for each in range(max(positions.values(), default=0).bit_length())):
        rows = listed(pk for pk, place in positions.items() if place & bit)
        total += Case(When(pk__in=rows, then=bit), default=0)
    return NullIf(total, Value(0), output_field=IntegerField())
