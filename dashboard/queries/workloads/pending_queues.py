"""Gives workloads their pending cause and position in line, and filters and sorts by those."""

from array import array
from bisect import bisect, bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, groupby
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import (
    Case,
    Expression,
    F,
    IntegerField,
    OrderBy,
    Q,
    QuerySet,
    TextField,
    Value,
    When,
)
from django.db.models.expressions import RawSQL
from django.db.models.functions import NullIf

from dashboard.domain.pending_queues import PendingCause, PendingQueueRecord, ReportedPosition
from dashboard.domain.workloads import (
    QUEUED_STATES,
    UNSTARTED_STATES,
    WorkloadState,
)
from dashboard.models import Cluster, Installation, PendingQueue, Workload
from dashboard.queries.consistency import per_data_version
from dashboard.schedulers.registry import SCHEDULERS

# A cluster's id, a scheduler and a cluster queue.
PendingQueueKey = tuple[int, str, str]
LocalQueueName = tuple[str, str]  # A namespace and a local queue.

CROWD = 1000  # From this many workloads in one place, a further query pays that reads fewer.
_MOST_NAMED = 500  # For more lines it is quicker to read them all.
_POSITION = "position"
Rows = QuerySet[Any]
Keys = Sequence[str | None] | None


class OrderedWorkloads(NamedTuple):
    """The workloads in one line, of every team, in order. Those of one shape have one home."""

    pks: Sequence[int] = ()
    scheduling_hashes: Sequence[int] = ()


def _read_records(names: Iterable[PendingQueueKey]) -> dict[PendingQueueKey, PendingQueueRecord]:
    by_scope: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for cluster, scheduler, name in names:
        by_scope[cluster, scheduler].add(name)
    wanted = Q(pk__in=[])
    for (cluster, scheduler), own in by_scope.items():
        named = Q(name__in=own) if len(own) < _MOST_NAMED else Q()
        wanted |= Q(named, cluster=cluster, scheduler=scheduler)
    rows = PendingQueue.objects.filter(wanted)
    return {
        (cluster, scheduler, name): record
        for cluster, scheduler, name, record in rows.values_list(
            "cluster", "scheduler", "name", "record"
        )
        if name in by_scope[cluster, scheduler]
    }


def _queued_workloads(scope: tuple[int, str], queues: Iterable[str] | None) -> QuerySet[Workload]:
    """Those that could be in these lines of one cluster and scheduler, or in any."""
    named = Q() if queues is None else Q(cluster_queue__in=list(queues))
    return Workload.objects.filter(
        named, cluster=scope[0], scheduler=scope[1], state__in=QUEUED_STATES, sort_key__gt=""
    )


def _read_in_order(
    lines: Mapping[PendingQueueKey, PendingQueueRecord], up_to: str = ""
) -> dict[PendingQueueKey, OrderedWorkloads]:
    """It reads an index alone, and as little of that as it can: a line may be very long.

    With `up_to`, a line may end after the last of its workloads whose key is not above that."""
    lineups = dict.fromkeys(lines, OrderedWorkloads())
    for scope in {name[:2] for name in lines}:
        own = {name[2]: line for name, line in lines.items() if name[:2] == scope}
        columns: list[Any] = ["pk", "scheduling_hash", "cluster_queue"]
        if keys := {key for each in own.values() for key in each.order.marked}:
            columns.append(
                Case(When(sort_key__in=keys, then="sort_key"), default=Value("", TextField()))
            )
        rows = _queued_workloads(scope, own if len(own) < _MOST_NAMED else None)
        rows = rows.order_by("cluster_queue", "sort_key")
        if up_to and not any(each.order.turns for each in own.values()):
            rows = rows.filter(
                sort_key__lte=max([up_to, *(each.order.front for each in own.values())])
            )
        for queue, found in groupby(rows.values_list(*columns), itemgetter(2)):
            if queue in own:
                lineups[*scope, queue] = _lineup(own[queue], list(found))
    turns = {name: line.order.turns for name, line in lines.items() if line.order.turns}
    local_queues = _local_queues_by_hash(lineups[name] for name in turns)
    for name, of_home in turns.items():
        turn = {
            scheduling_hash: of_home.get("/".join(local_queues[scheduling_hash]), 0)
            for scheduling_hash in {*lineups[name].scheduling_hashes}
        }
        ranked = sorted(zip(*lineups[name], strict=True), key=lambda each: turn[each[1]])
        lineups[name] = OrderedWorkloads(*zip(*ranked, strict=True))
    return lineups


def _lineup(line: PendingQueueRecord, rows: list[Any]) -> OrderedWorkloads:
    scheduling_hashes, head, front = line.hashes_in_line, line.order.head, line.order.front
    rows = [row for row in rows if row[1] in scheduling_hashes or (head and row[3] == head)]
    if front:
        rows.sort(key=lambda row: row[3] != front)
    return OrderedWorkloads([row[0] for row in rows], [row[1] for row in rows])


def _local_queues_by_hash(lineups: Iterable[OrderedWorkloads]) -> dict[int, LocalQueueName]:
    """By shape."""
    samples: dict[int, int] = {}
    for each in lineups:
        samples.update(zip(each.scheduling_hashes, each.pks, strict=True))
    rows = Workload.objects.filter(pk__in=listed(samples.values()))
    return {
        scheduling_hash: (namespace, local_queue)
        for scheduling_hash, namespace, local_queue in rows.values_list(
            "scheduling_hash", "namespace", "local_queue"
        )
    }


def attach_lines(workloads: Iterable[Workload], *, locally: bool = False) -> None:
    """Sets `verdict` and `position`, and if asked `local_position`."""
    waiting = [each for each in workloads if each.state in UNSTARTED_STATES]
    lines = _read_records(map(_pending_queue_key, waiting))
    lineups = _read_in_order(lines, max((each.sort_key for each in waiting), default=""))
    _set_causes_and_positions(
        waiting, lines, lineups, _local_queues_by_hash(lineups.values()) if locally else {}
    )


def _set_causes_and_positions(
    workloads: Sequence[Workload],
    lines: Mapping[PendingQueueKey, PendingQueueRecord],
    lineups: Mapping[PendingQueueKey, OrderedWorkloads],
    local_queues: Mapping[int, LocalQueueName],
) -> None:
    """With no `local_queues`, it works out no local positions."""
    by_pk = {each.pk: each for each in workloads}
    for each in workloads:
        record = lines.get(_pending_queue_key(each), PendingQueueRecord())
        is_judged = (
            each.scheduling_hash in record.verdicts or each.sort_key == record.order.head != ""
        )
        # One that was stored by an earlier release waits too, until it has been read again.
        if is_judged or each.state != WorkloadState.INACTIVE:
            each.verdict = record.verdict(each.scheduling_hash, each.sort_key)
        if told := _reported_position(each):
            each.position, each.local_position = told
    for name, (pks, scheduling_hashes) in lineups.items():
        if not lines[name].order.is_known:
            continue
        local_lines: defaultdict[LocalQueueName, list[int]] = defaultdict(list)
        for place, scheduling_hash in enumerate(scheduling_hashes if local_queues else (), 1):
            local_lines[local_queues[scheduling_hash]].append(place)
        for place, each in [(at, by_pk[pk]) for at, pk in enumerate(pks, 1) if pk in by_pk]:
            each.position = place
            if local_queues and each.local_queue:
                each.local_position = bisect(local_lines[each.namespace, each.local_queue], place)


def _reported_position(workload: Workload) -> ReportedPosition | None:
    is_pending = workload.state == WorkloadState.PENDING and workload.adapter.positions_api
    return workload.cluster.positions.get(workload.name) if is_pending else None


def _pending_queue_key(workload: Workload) -> PendingQueueKey:
    return workload.cluster_id, workload.scheduler, workload.cluster_queue


def judged(is_wanted: Callable[[PendingCause], bool], lines: QuerySet[PendingQueue]) -> Q:
    """Selects the workloads of these lines by their verdict."""
    scheduling_hashes: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
    heads: defaultdict[tuple[int, str], dict[str, bool]] = defaultdict(dict)
    for cluster, scheduler, record in lines.values_list("cluster", "scheduler", "record"):
        scheduling_hashes[cluster, scheduler].update(
            scheduling_hash
            for scheduling_hash, verdict in record.verdicts.items()
            if is_wanted(verdict)
        )
        if record.of_head:
            heads[cluster, scheduler][record.order.head] = is_wanted(record.of_head)
    found = Q(pk__in=[])
    for (cluster, scheduler), wanted in scheduling_hashes.items():
        own = heads[cluster, scheduler]
        as_shaped = Q(scheduling_hash__in=listed(wanted)) & ~Q(sort_key__in=list(own))
        as_head = Q(sort_key__in=[key for key in own if own[key]])
        found |= Q(as_shaped | as_head, cluster=cluster, scheduler=scheduler)
    return found & Q(state__in=UNSTARTED_STATES)


def listed(numbers: Iterable[int]) -> RawSQL | list[int]:
    """Written out, since SQLite takes only so many parameters."""
    text = ",".join(map("{:d}".format, numbers))
    return RawSQL(text, ()) if text else []


@dataclass
class StoredPendingQueue:
    installation: Installation
    cluster_queue: str
    up_to: str = ""  # See `_read_in_order`.

    @property
    def name(self) -> PendingQueueKey:
        return self.installation.cluster.pk, self.installation.adapter.name, self.cluster_queue

    @cached_property
    def record(self) -> PendingQueueRecord:
        return _read_records([self.name]).get(self.name, PendingQueueRecord())

    @property
    def queued(self) -> QuerySet[Workload]:
        return _queued_workloads(self.name[:2], [self.cluster_queue])

    @cached_property
    def ordered(self) -> OrderedWorkloads:
        return _read_in_order({self.name: self.record}, self.up_to)[self.name]

    @cached_property
    def local_queues(self) -> dict[int, LocalQueueName]:
        return _local_queues_by_hash([self.ordered])

    def place(self, workloads: Sequence[Workload]) -> None:
        _set_causes_and_positions(
            workloads, {self.name: self.record}, {self.name: self.ordered}, self.local_queues
        )


def at_position(workloads: QuerySet[Workload], wanted: int) -> Q:
    return Q(pk__in=listed(pk for pk, place in _among(workloads).items() if place == wanted))


def for_page(rows: Rows, start: int, size: int, last: Keys = None) -> tuple[Rows, int]:
    """Rows that are ordered by position cannot be read without this. Others pass unchanged.

    Gives those near the page, with their positions, and the page's start among them. With `last`,
    it starts after a row that has these values in the fields of the order."""
    order: list[Any] = [each for each in rows.query.order_by if isinstance(each, OrderBy)]
    names = [each.expression.name for each in order]
    if _POSITION not in names:
        return rows, start
    at = names.index(_POSITION)
    page = _PositionPage(-1 if order[at].descending else 1, at == len(order) - 1, start, size, last)
    if at == 0:
        return _around(rows, page)
    return _within_ties(_up_to(rows, order[0], start + size, last), names[:at], page), start


class _PositionPage(NamedTuple):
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


def _around(rows: Rows, page: _PositionPage) -> tuple[Rows, int]:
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


def _within_ties(rows: Rows, fields: list[str], page: _PositionPage) -> Rows:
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
        positions = {each.pk: told.position for each in asked if (told := _reported_position(each))}
    for pks in lines:
        positions.update(zip(pks or (), count(1)))
    return positions


def _whole_lines(installation: Installation, names: set[str]) -> list[Sequence[int] | None]:
    """The workloads of each in order, or None where that is unknown."""
    kept, scope = _kept_lines(installation), (installation.cluster.pk, installation.adapter.name)
    lines = _read_records((*scope, name) for name in names - set(kept))
    lineups = _read_in_order({name: line for name, line in lines.items() if line.order.is_known})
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
