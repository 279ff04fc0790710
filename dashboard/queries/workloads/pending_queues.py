"""Gives workloads their pending cause and queue position, and filters and sorts by those."""

from array import array
from bisect import bisect, bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, groupby
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from django.db import models
from django.db.models import Case, Expression, F, OrderBy, Q, QuerySet, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import NullIf

from dashboard.domain.pending_queues import PendingCause, PendingQueueRecord, ReportedPosition
from dashboard.domain.workloads import QUEUED_STATES, UNSTARTED_STATES, WorkloadState
from dashboard.models import Cluster, Installation, PendingQueue, Workload
from dashboard.queries.consistency import per_data_version
from dashboard.schedulers.registry import SCHEDULERS

PendingQueueKey = tuple[int, str, str]  # A cluster's id, a scheduler and a cluster queue.
LocalQueueName = tuple[str, str]  # A namespace and a local queue.
_LocalQueues = dict[int, LocalQueueName]  # By scheduling hash.
_Records = Mapping[PendingQueueKey, PendingQueueRecord]

LARGE_QUEUE = 1000  # Above this many workloads in a queue, an extra query to read fewer pays off.
_MAX_NAMED = 500  # For more queues than this, it is quicker to read all than to name them.
_POSITION = "position"
Rows = QuerySet[Any]
Cursor = Sequence[str | None] | None  # The sort values of the last row of the previous page.


class _HasCause(Protocol):
    """Names the columns by which a workload's stored cause is found."""

    @property
    def cluster_id(self) -> int: ...
    @property
    def scheduler(self) -> str: ...
    @property
    def cluster_queue(self) -> str: ...
    @property
    def state(self) -> str: ...
    @property
    def scheduling_hash(self) -> int: ...
    @property
    def sort_key(self) -> str: ...

    pending_cause: PendingCause | None


class OrderedWorkloads(NamedTuple):
    """Lists every team's workloads in one pending queue, in the order of admission."""

    pks: Sequence[int] = ()
    scheduling_hashes: Sequence[int] = ()


_Ordered = Mapping[PendingQueueKey, OrderedWorkloads]


def _names_by_scope(keys: Iterable[PendingQueueKey]) -> dict[tuple[int, str], set[str]]:
    """Group the names of pending queues by their cluster and scheduler."""
    by_scope = defaultdict(set)
    for cluster, scheduler, name in keys:
        by_scope[cluster, scheduler].add(name)
    return by_scope


def _read_records(keys: Iterable[PendingQueueKey]) -> _Records:
    by_scope = _names_by_scope(keys)
    wanted = Q(pk__in=[])
    for (cluster, scheduler), names in by_scope.items():
        named = Q(name__in=names) if len(names) < _MAX_NAMED else Q()
        wanted |= Q(named, cluster=cluster, scheduler=scheduler)
    rows = PendingQueue.objects.filter(wanted).values_list("cluster", "scheduler", "name", "record")
    return {
        (cluster, scheduler, name): record
        for cluster, scheduler, name, record in rows
        if name in by_scope[cluster, scheduler]
    }


def _queued_workloads(scope: tuple[int, str], queues: Iterable[str] | None) -> QuerySet[Workload]:
    """Return the queued workloads of one cluster and scheduler, in these queues or else in any."""
    named = Q() if queues is None else Q(cluster_queue__in=list(queues))
    cluster, scheduler = scope
    rows = Workload.objects.filter(named, cluster=cluster, scheduler=scheduler)
    return rows.filter(state__in=QUEUED_STATES, sort_key__gt="")


def _read_in_order(records: _Records, last_sort_key: str = "") -> _Ordered:
    """Read the workloads of each pending queue in order, from an index alone: there may be many.

    With `last_sort_key`, the workloads that sort after it may be left out."""
    ordered = dict.fromkeys(records, OrderedWorkloads())
    for scope, names in _names_by_scope(records).items():
        by_name = {name: records[*scope, name] for name in names}
        orders = [record.order for record in by_name.values()]
        columns: list[Any] = ["pk", "scheduling_hash", "cluster_queue"]
        # Sort keys are long, so only those that an order refers to are read.
        if marked := {sort_key for order in orders for sort_key in order.marked}:
            if_marked = When(sort_key__in=marked, then="sort_key")
            columns.append(Case(if_marked, default=Value("", models.TextField())))
        rows = _queued_workloads(scope, by_name if len(by_name) < _MAX_NAMED else None)
        rows = rows.order_by("cluster_queue", "sort_key")
        if last_sort_key and not any(order.turns for order in orders):
            last_needed = max([last_sort_key, *(order.front for order in orders)])
            rows = rows.filter(sort_key__lte=last_needed)
        for name, queue_rows in groupby(rows.values_list(*columns), itemgetter(2)):
            if name in by_name:
                ordered[*scope, name] = _order_rows(by_name[name], list(queue_rows))
    # Where local queues take turns, the turn goes before the sort key.
    turns = {key: record.order.turns for key, record in records.items() if record.order.turns}
    local_queues = _local_queues_by_hash(ordered[key] for key in turns)
    for key, turn_by_local_queue in turns.items():
        turn = {
            scheduling_hash: turn_by_local_queue.get("/".join(local_queues[scheduling_hash]), 0)
            for scheduling_hash in {*ordered[key].scheduling_hashes}
        }
        ranked = sorted(zip(*ordered[key], strict=True), key=lambda row: turn[row[1]])
        ordered[key] = OrderedWorkloads(*zip(*ranked, strict=True))
    return ordered


def _order_rows(record: PendingQueueRecord, rows: list[Any]) -> OrderedWorkloads:
    """Keep the rows that compete for admission, and move the order's front workload first.

    A row has a primary key, a scheduling hash, a queue and, if the order marks any, a sort key."""
    scheduling_hashes, head, front = record.queued_hashes, record.order.head, record.order.front
    rows = [row for row in rows if row[1] in scheduling_hashes or (head and row[3] == head)]
    if front:
        rows.sort(key=lambda row: row[3] != front)
    return OrderedWorkloads([row[0] for row in rows], [row[1] for row in rows])


def _local_queues_by_hash(queues: Iterable[OrderedWorkloads]) -> _LocalQueues:
    """Read one workload for each scheduling hash, since all that share it share a local queue."""
    samples: dict[int, int] = {}
    for queue in queues:
        samples.update(zip(queue.scheduling_hashes, queue.pks, strict=True))
    workloads = Workload.objects.filter(pk__in=sql_list(samples.values()))
    rows = workloads.values_list("scheduling_hash", "namespace", "local_queue")
    return {scheduling_hash: (namespace, name) for scheduling_hash, namespace, name in rows}


def attach_causes_and_positions(workloads: Iterable[Workload], *, local_too: bool = False) -> None:
    """Set each workload's `pending_cause`, `position` and, with `local_too`, `local_position`."""
    waiting = [workload for workload in workloads if workload.state in UNSTARTED_STATES]
    records = _read_records(map(_pending_queue_key, waiting))
    ordered = _read_in_order(records, max((workload.sort_key for workload in waiting), default=""))
    local_queues = _local_queues_by_hash(ordered.values()) if local_too else {}
    _set_causes_and_positions(waiting, records, ordered, local_queues)


def attach_causes(workloads: Iterable[_HasCause]) -> None:
    """Set each workload's `pending_cause`, without reading the order of its queue."""
    waiting = [workload for workload in workloads if workload.state in UNSTARTED_STATES]
    _set_causes(waiting, _read_records(map(_pending_queue_key, waiting)))


def _set_causes(workloads: Iterable[_HasCause], records: _Records) -> None:
    no_record = PendingQueueRecord()
    for workload in workloads:
        record = records.get(_pending_queue_key(workload), no_record)
        is_head = workload.sort_key == record.order.head != ""
        has_cause = is_head or workload.scheduling_hash in record.causes_by_hash
        # An inactive workload waits only if the last poll gave it a cause.
        if has_cause or workload.state != WorkloadState.INACTIVE:
            workload.pending_cause = record.cause_for(workload.scheduling_hash, workload.sort_key)


def _set_causes_and_positions(
    workloads: Sequence[Workload], records: _Records, ordered: _Ordered, local_queues: _LocalQueues
) -> None:
    """Set causes and positions. Positions in local queues are counted only with `local_queues`."""
    by_pk = {workload.pk: workload for workload in workloads}
    _set_causes(workloads, records)
    for workload in workloads:
        if reported := _reported_position(workload):
            workload.position, workload.local_position = reported
    for key, (pks, scheduling_hashes) in ordered.items():
        if not records[key].order.is_known:
            continue
        by_local_queue: defaultdict[LocalQueueName, list[int]] = defaultdict(list)
        for position, scheduling_hash in enumerate(scheduling_hashes if local_queues else (), 1):
            by_local_queue[local_queues[scheduling_hash]].append(position)
        for position, workload in [(at, by_pk[pk]) for at, pk in enumerate(pks, 1) if pk in by_pk]:
            workload.position = position
            if local_queues and workload.local_queue:
                positions = by_local_queue[workload.namespace, workload.local_queue]
                workload.local_position = bisect(positions, position)


def _reported_position(workload: Workload) -> ReportedPosition | None:
    """Return the position that the scheduler's own API has reported, if any."""
    is_pending = workload.state == WorkloadState.PENDING and workload.adapter.positions_api
    return workload.cluster.positions.get(workload.name) if is_pending else None


def _pending_queue_key(workload: _HasCause) -> PendingQueueKey:
    return workload.cluster_id, workload.scheduler, workload.cluster_queue


def with_pending_cause(
    is_wanted: Callable[[PendingCause], bool], queues: QuerySet[PendingQueue]
) -> Q:
    """Select the workloads of these pending queues whose cause `is_wanted` accepts."""
    hashes: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
    # The head of a strict queue has a cause of its own, which goes before that of its hash.
    heads: defaultdict[tuple[int, str], dict[str, bool]] = defaultdict(dict)
    for cluster, scheduler, record in queues.values_list("cluster", "scheduler", "record"):
        causes = record.causes_by_hash.items()
        hashes[cluster, scheduler].update(key for key, cause in causes if is_wanted(cause))
        if record.head_cause:
            heads[cluster, scheduler][record.order.head] = is_wanted(record.head_cause)
    condition = Q(pk__in=[])
    for (cluster, scheduler), wanted in hashes.items():
        head_matches = heads[cluster, scheduler]
        by_hash = Q(scheduling_hash__in=sql_list(wanted)) & ~Q(sort_key__in=list(head_matches))
        as_head = Q(sort_key__in=[key for key, matches in head_matches.items() if matches])
        condition |= Q(by_hash | as_head, cluster=cluster, scheduler=scheduler)
    return condition & Q(state__in=UNSTARTED_STATES)


def sql_list(numbers: Iterable[int]) -> RawSQL | list[int]:
    """Write the numbers into the SQL of an `__in` lookup, as SQLite limits its parameters."""
    text = ",".join(map("{:d}".format, numbers))
    return RawSQL(text, ()) if text else []


@dataclass
class StoredPendingQueue:
    """Reads the pending workloads of one cluster queue, each part when it is first needed."""

    installation: Installation
    cluster_queue: str
    last_sort_key: str = ""  # See `_read_in_order`.

    @property
    def key(self) -> PendingQueueKey:
        return self.installation.cluster.pk, self.installation.adapter.name, self.cluster_queue

    @cached_property
    def record(self) -> PendingQueueRecord:
        return _read_records([self.key]).get(self.key, PendingQueueRecord())

    @property
    def queued(self) -> QuerySet[Workload]:
        return _queued_workloads(self.key[:2], [self.cluster_queue])

    @cached_property
    def ordered(self) -> OrderedWorkloads:
        return _read_in_order({self.key: self.record}, self.last_sort_key)[self.key]

    @cached_property
    def local_queues(self) -> _LocalQueues:
        return _local_queues_by_hash([self.ordered])

    def set_causes_and_positions(self, workloads: Sequence[Workload]) -> None:
        records, ordered = {self.key: self.record}, {self.key: self.ordered}
        _set_causes_and_positions(workloads, records, ordered, self.local_queues)


def at_position(workloads: QuerySet[Workload], wanted: int) -> Q:
    positions = _positions(workloads)
    return Q(pk__in=sql_list(pk for pk, position in positions.items() if position == wanted))


def page_with_positions(rows: Rows, start: int, size: int, last: Cursor = None) -> tuple[Rows, int]:
    """Make rows that are ordered by position readable, and return other rows unchanged.

    No column holds the position, so it is computed for the rows that may be on the page. Return
    those rows and the page's offset among them. With `last`, the page starts after that cursor."""
    order: list[Any] = [term for term in rows.query.order_by if isinstance(term, OrderBy)]
    names = [term.expression.name for term in order]
    if _POSITION not in names:
        return rows, start
    index = names.index(_POSITION)
    sign = -1 if order[index].descending else 1
    page = _PositionPage(sign, index == len(order) - 1, start, size, last)
    if index == 0:
        return _page_by_position(rows, page)
    trimmed = _trim_by_first_field(rows, order[0], start + size, last)
    return _page_within_ties(trimmed, names[:index], page), start


class _PositionPage(NamedTuple):
    """Describes a page of a list that is ordered by position."""

    sign: int  # 1 for ascending, and -1 for descending.
    breaks_ties_by_pk: bool  # Otherwise only the database can break them.
    start: int
    size: int
    last: Cursor

    def candidates(self, positions: Mapping[int, int]) -> tuple[dict[int, int], int, bool]:
        """Return the positions, by primary key, of the rows that may be on the page.

        Also return the page's offset among them, and whether it may pass the last position."""
        sign, _, start, size, last = self
        ranks = sorted(sign * position for position in positions.values())
        if last is None:
            low, end = ranks[start] if start < len(ranks) else inf, start + size
            start -= bisect_left(ranks, low)
        else:
            low = sign * int(last[0]) if last[0] else inf
            end = bisect_right(ranks, low) + size
        high = ranks[end] if end < len(ranks) else inf
        nearby = sorted((sign * at, pk) for pk, at in positions.items() if low <= sign * at <= high)
        if self.breaks_ties_by_pk:
            first = bisect_right(nearby, (low, int(last[-1] or 0))) if last else start
            nearby, start = nearby[first : first + size], max(0, start - len(nearby))
        return {pk: positions[pk] for _, pk in nearby}, start, high == inf


def _page_by_position(rows: Rows, page: _PositionPage) -> tuple[Rows, int]:
    """Return the rows for a page, and its offset, where position is the first sort field."""
    positions = _positions(rows)
    if not page.start:  # Then it is enough that the filters keep all candidates.
        candidates, _, is_at_end = page.candidates(positions)
        kept = rows.filter(pk__in=sql_list(candidates))
        if not is_at_end and kept.count() == len(candidates):
            return kept.alias(position=_position_sql(candidates)), 0
    waiting = set(_waiting(rows).values_list("pk", flat=True))
    filtered = {pk: position for pk, position in positions.items() if pk in waiting}
    candidates, start, is_at_end = page.candidates(filtered)
    chosen = Q(pk__in=sql_list(candidates))
    if is_at_end:  # The workloads with no position follow.
        chosen |= ~Q(state__in=UNSTARTED_STATES) | Q(pk__in=sql_list(waiting - positions.keys()))
    return rows.filter(chosen).alias(position=_position_sql(candidates)), start


def _page_within_ties(rows: Rows, fields: list[str], page: _PositionPage) -> Rows:
    """Return the rows for a page where position only breaks the ties of these earlier fields.

    Only the front of each run of tied rows can be on the page."""
    positions, without_position = _positions(rows), []
    runs: defaultdict[tuple[Any, ...], dict[int, int]] = defaultdict(dict)
    for row in _waiting(rows).values_list("pk", *fields):
        if row[0] in positions:
            runs[row[1:]][row[0]] = positions[row[0]]
        else:
            without_position.append(row[0])
    candidates: dict[int, int] = {}
    last = list(page.last or ())
    for values, run in runs.items():
        as_cursor = [None if value is None else str(value) for value in values]
        cursor = last[len(fields) :] if last[: len(fields)] == as_cursor else None
        front = page._replace(start=0, size=page.start + page.size, last=cursor)
        candidates |= front.candidates(run)[0]
    chosen = Q(pk__in=sql_list([*candidates, *without_position])) | ~Q(state__in=UNSTARTED_STATES)
    with_positions: Rows = rows.filter(chosen).alias(position=_position_sql(candidates))
    return with_positions


def _trim_by_first_field(rows: Rows, first: Any, end: int, last: Cursor) -> Rows:
    """Drop the rows that the first sort field alone puts before or after the page."""
    name = first.expression.name
    later, earlier = ("lt", "gt") if first.descending else ("gt", "lt")
    beyond = rows
    if last and last[0] is None:
        return rows.filter(**{name: None})
    if last:
        rows = rows.exclude(**{f"{name}__{earlier}": last[0]})
        beyond = rows.filter(**{f"{name}__{later}": last[0]})
    bound = next(iter(beyond.order_by(first).values_list(F(name), flat=True)[end : end + 1]), None)
    not_later = "gte" if first.descending else "lte"
    return rows if bound is None else rows.filter(**{f"{name}__{not_later}": bound})


def _waiting(workloads: QuerySet[Workload]) -> QuerySet[Workload]:
    return workloads.filter(state__in=UNSTARTED_STATES).order_by()


def _positions(workloads: QuerySet[Workload]) -> dict[int, int]:
    """Return positions by primary key, for every pending queue that has one of these workloads."""
    waiting = _waiting(workloads)
    keys = waiting.values_list("cluster", "scheduler", "cluster_queue").distinct()
    by_scope = _names_by_scope(keys)
    clusters = Cluster.objects.in_bulk({cluster for cluster, _ in by_scope})
    queues: list[Sequence[int] | None] = []
    for (cluster, scheduler), names in by_scope.items():
        queues += _ordered_pks(Installation(clusters[cluster], SCHEDULERS[scheduler]), names)
    positions: dict[int, int] = {}
    if None in queues:  # Where only one namespace is read, the scheduler reports the positions.
        for workload in waiting.exclude(cluster__namespace=""):
            if reported := _reported_position(workload):
                positions[workload.pk] = reported.position
    for pks in queues:
        positions.update(zip(pks or (), count(1)))
    return positions


def _ordered_pks(installation: Installation, names: set[str]) -> list[Sequence[int] | None]:
    """Return the workloads of each named queue in order, or None where the order is unknown."""
    cached, scope = _order_cache(installation), (installation.cluster.pk, installation.adapter.name)
    records = _read_records((*scope, name) for name in names - set(cached))
    known = {key: record for key, record in records.items() if record.order.is_known}
    ordered = _read_in_order(known)
    for key in records:
        cached[key[2]] = array("q", ordered[key].pks) if key in ordered else None
    return [cached[name] for name in names if name in cached]


@per_data_version
def _order_cache(_: Installation) -> dict[str, Sequence[int] | None]:
    """Return a cache that fills as requests need it. Each page of a list needs the same queues."""
    return {}


def _position_sql(positions: Mapping[int, int]) -> Expression:
    """Build the position as SQL. One test for each bit is far faster than one for each row."""
    total: Any = Value(0)
    for bit in (1 << shift for shift in range(max(positions.values(), default=0).bit_length())):
        rows = sql_list(pk for pk, position in positions.items() if position & bit)
        total += Case(When(pk__in=rows, then=bit), default=0)
    return NullIf(total, Value(0), output_field=models.IntegerField())
