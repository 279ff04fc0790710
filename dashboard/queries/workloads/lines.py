"""Adds to workloads their cause and their place in line, and selects them by those."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Case, Q, QuerySet, TextField, Value, When
from django.db.models.expressions import RawSQL

from dashboard.domain.lines import LineRecord, ToldPosition, Verdict
from dashboard.domain.workloads import (
    QUEUED_STATES,
    UNSTARTED_STATES,
    WorkloadState,
)
from dashboard.models import Installation, Line, Workload

# A cluster's id, a scheduler and a cluster queue.
LineName = tuple[int, str, str]
Home = tuple[str, str]  # A namespace and a local queue.

CROWD = 1000  # From this many workloads in one place, a further query pays that reads fewer.
_MOST_NAMED = 500  # For more lines it is quicker to read them all.


class Lineup(NamedTuple):
    """The workloads in one line, of every team, in order. Those of one shape have one home."""

    pks: Sequence[int] = ()
    shapes: Sequence[int] = ()


def read_lines(names: Iterable[LineName]) -> dict[LineName, LineRecord]:
    by_scope: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for cluster, scheduler, name in names:
        by_scope[cluster, scheduler].add(name)
    wanted = Q(pk__in=[])
    for (cluster, scheduler), own in by_scope.items():
        named = Q(name__in=own) if len(own) < _MOST_NAMED else Q()
        wanted |= Q(named, cluster=cluster, scheduler=scheduler)
    rows = Line.objects.filter(wanted)
    return {
        (cluster, scheduler, name): record
        for cluster, scheduler, name, record in rows.values_list(
            "cluster", "scheduler", "name", "record"
        )
        if name in by_scope[cluster, scheduler]
    }


def queued_in(scope: tuple[int, str], queues: Iterable[str] | None) -> QuerySet[Workload]:
    """Those that could be in these lines of one cluster and scheduler, or in any."""
    named = Q() if queues is None else Q(cluster_queue__in=list(queues))
    return Workload.objects.filter(
        named, cluster=scope[0], scheduler=scope[1], state__in=QUEUED_STATES, line_key__gt=""
    )


def read_lineups(lines: Mapping[LineName, LineRecord], up_to: str = "") -> dict[LineName, Lineup]:
    """It reads an index alone, and as little of that as it can: a line may be very long.

    With `up_to`, a line may end after the last of its workloads whose key is not above that."""
    lineups = dict.fromkeys(lines, Lineup())
    for scope in {name[:2] for name in lines}:
        own = {name[2]: line for name, line in lines.items() if name[:2] == scope}
        columns: list[Any] = ["pk", "shape", "cluster_queue"]
        if keys := {key for each in own.values() for key in each.order.marked}:
            columns.append(
                Case(When(line_key__in=keys, then="line_key"), default=Value("", TextField()))
            )
        rows = queued_in(scope, own if len(own) < _MOST_NAMED else None)
        rows = rows.order_by("cluster_queue", "line_key")
        if up_to and not any(each.order.turns for each in own.values()):
            rows = rows.filter(
                line_key__lte=max([up_to, *(each.order.front for each in own.values())])
            )
        for queue, found in groupby(rows.values_list(*columns), itemgetter(2)):
            if queue in own:
                lineups[*scope, queue] = _lineup(own[queue], list(found))
    turns = {name: line.order.turns for name, line in lines.items() if line.order.turns}
    homes = homes_in(lineups[name] for name in turns)
    for name, of_home in turns.items():
        turn = {shape: of_home.get("/".join(homes[shape]), 0) for shape in {*lineups[name].shapes}}
        ranked = sorted(zip(*lineups[name], strict=True), key=lambda each: turn[each[1]])
        lineups[name] = Lineup(*zip(*ranked, strict=True))
    return lineups


def _lineup(line: LineRecord, rows: list[Any]) -> Lineup:
    shapes, head, front = line.shapes_in_line, line.order.head, line.order.front
    rows = [row for row in rows if row[1] in shapes or (head and row[3] == head)]
    if front:
        rows.sort(key=lambda row: row[3] != front)
    return Lineup([row[0] for row in rows], [row[1] for row in rows])


def homes_in(lineups: Iterable[Lineup]) -> dict[int, Home]:
    """By shape."""
    samples: dict[int, int] = {}
    for each in lineups:
        samples.update(zip(each.shapes, each.pks, strict=True))
    rows = Workload.objects.filter(pk__in=listed(samples.values()))
    return {
        shape: (namespace, local_queue)
        for shape, namespace, local_queue in rows.values_list("shape", "namespace", "local_queue")
    }


def attach_lines(workloads: Iterable[Workload], *, locally: bool = False) -> None:
    """Sets `verdict` and `position`, and if asked `local_position`."""
    waiting = [each for each in workloads if each.state in UNSTARTED_STATES]
    lines = read_lines(map(line_name, waiting))
    lineups = read_lineups(lines, max((each.line_key for each in waiting), default=""))
    place_in(waiting, lines, lineups, homes_in(lineups.values()) if locally else {})


def place_in(
    workloads: Sequence[Workload],
    lines: Mapping[LineName, LineRecord],
    lineups: Mapping[LineName, Lineup],
    homes: Mapping[int, Home],
) -> None:
    """With no `homes`, it works out no local positions."""
    by_pk = {each.pk: each for each in workloads}
    for each in workloads:
        record = lines.get(line_name(each), LineRecord())
        is_judged = each.shape in record.verdicts or each.line_key == record.order.head != ""
        # One that was stored by an earlier release waits too, until it has been read again.
        if is_judged or each.state != WorkloadState.INACTIVE:
            each.verdict = record.verdict(each.shape, each.line_key)
        if told := told_position(each):
            each.position, each.local_position = told
    for name, (pks, shapes) in lineups.items():
        if not lines[name].order.is_known:
            continue
        local_lines: defaultdict[Home, list[int]] = defaultdict(list)
        for place, shape in enumerate(shapes if homes else (), 1):
            local_lines[homes[shape]].append(place)
        for place, each in [(at, by_pk[pk]) for at, pk in enumerate(pks, 1) if pk in by_pk]:
            each.position = place
            if homes and each.local_queue:
                each.local_position = bisect(local_lines[each.namespace, each.local_queue], place)


def told_position(workload: Workload) -> ToldPosition | None:
    is_pending = workload.state == WorkloadState.PENDING and workload.adapter.positions_api
    return workload.cluster.positions.get(workload.name) if is_pending else None


def line_name(workload: Workload) -> LineName:
    return workload.cluster_id, workload.scheduler, workload.cluster_queue


def judged(is_wanted: Callable[[Verdict], bool], lines: QuerySet[Line]) -> Q:
    """Selects the workloads of these lines by their verdict."""
    shapes: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
    heads: defaultdict[tuple[int, str], dict[str, bool]] = defaultdict(dict)
    for cluster, scheduler, record in lines.values_list("cluster", "scheduler", "record"):
        shapes[cluster, scheduler].update(
            shape for shape, verdict in record.verdicts.items() if is_wanted(verdict)
        )
        if record.of_head:
            heads[cluster, scheduler][record.order.head] = is_wanted(record.of_head)
    found = Q(pk__in=[])
    for (cluster, scheduler), wanted in shapes.items():
        own = heads[cluster, scheduler]
        as_shaped = Q(shape__in=listed(wanted)) & ~Q(line_key__in=list(own))
        as_head = Q(line_key__in=[key for key in own if own[key]])
        found |= Q(as_shaped | as_head, cluster=cluster, scheduler=scheduler)
    return found & Q(state__in=UNSTARTED_STATES)


def listed(numbers: Iterable[int]) -> RawSQL | list[int]:
    """Written out, since SQLite takes only so many parameters."""
    text = ",".join(map("{:d}".format, numbers))
    return RawSQL(text, ()) if text else []


@dataclass
class StoredLine:
    installation: Installation
    cluster_queue: str
    up_to: str = ""  # See `read_lineups`.

    @property
    def name(self) -> LineName:
        return self.installation.cluster.pk, self.installation.adapter.name, self.cluster_queue

    @cached_property
    def record(self) -> LineRecord:
        return read_lines([self.name]).get(self.name, LineRecord())

    @property
    def queued(self) -> QuerySet[Workload]:
        return queued_in(self.name[:2], [self.cluster_queue])

    @cached_property
    def lineup(self) -> Lineup:
        return read_lineups({self.name: self.record}, self.up_to)[self.name]

    @cached_property
    def homes(self) -> dict[int, Home]:
        return homes_in([self.lineup])

    def place(self, workloads: Sequence[Workload]) -> None:
        place_in(workloads, {self.name: self.record}, {self.name: self.lineup}, self.homes)
