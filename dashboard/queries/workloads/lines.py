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

from dashboard.domain.lines import PendingCause, PendingQueueRecord, ReportedPosition
from dashboard.domain.workloads import (
    QUEUED_STATES,
    UNSTARTED_STATES,
    WorkloadState,
)
from dashboard.models import Installation, PendingQueue, Workload

# A cluster's id, a scheduler and a cluster queue.
LineName = tuple[int, str, str]
Home = tuple[str, str]  # A namespace and a local queue.

CROWD = 1000  # From this many workloads in one place, a further query pays that reads fewer.
_MOST_NAMED = 500  # For more lines it is quicker to read them all.


class Lineup(NamedTuple):
    """The workloads in one line, of every team, in order. Those of one shape have one home."""

    pks: Sequence[int] = ()
    scheduling_hashes: Sequence[int] = ()


def read_lines(names: Iterable[LineName]) -> dict[LineName, PendingQueueRecord]:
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


def queued_in(scope: tuple[int, str], queues: Iterable[str] | None) -> QuerySet[Workload]:
    """Those that could be in these lines of one cluster and scheduler, or in any."""
    named = Q() if queues is None else Q(cluster_queue__in=list(queues))
    return Workload.objects.filter(
        named, cluster=scope[0], scheduler=scope[1], state__in=QUEUED_STATES, sort_key__gt=""
    )


def read_lineups(
    lines: Mapping[LineName, PendingQueueRecord], up_to: str = ""
) -> dict[LineName, Lineup]:
    """It reads an index alone, and as little of that as it can: a line may be very long.

    With `up_to`, a line may end after the last of its workloads whose key is not above that."""
    lineups = dict.fromkeys(lines, Lineup())
    for scope in {name[:2] for name in lines}:
        own = {name[2]: line for name, line in lines.items() if name[:2] == scope}
        columns: list[Any] = ["pk", "scheduling_hash", "cluster_queue"]
        if keys := {key for each in own.values() for key in each.order.marked}:
            columns.append(
                Case(When(sort_key__in=keys, then="sort_key"), default=Value("", TextField()))
            )
        rows = queued_in(scope, own if len(own) < _MOST_NAMED else None)
        rows = rows.order_by("cluster_queue", "sort_key")
        if up_to and not any(each.order.turns for each in own.values()):
            rows = rows.filter(
                sort_key__lte=max([up_to, *(each.order.front for each in own.values())])
            )
        for queue, found in groupby(rows.values_list(*columns), itemgetter(2)):
            if queue in own:
                lineups[*scope, queue] = _lineup(own[queue], list(found))
    turns = {name: line.order.turns for name, line in lines.items() if line.order.turns}
    homes = homes_in(lineups[name] for name in turns)
    for name, of_home in turns.items():
        turn = {
            scheduling_hash: of_home.get("/".join(homes[scheduling_hash]), 0)
            for scheduling_hash in {*lineups[name].scheduling_hashes}
        }
        ranked = sorted(zip(*lineups[name], strict=True), key=lambda each: turn[each[1]])
        lineups[name] = Lineup(*zip(*ranked, strict=True))
    return lineups


def _lineup(line: PendingQueueRecord, rows: list[Any]) -> Lineup:
    scheduling_hashes, head, front = line.hashes_in_line, line.order.head, line.order.front
    rows = [row for row in rows if row[1] in scheduling_hashes or (head and row[3] == head)]
    if front:
        rows.sort(key=lambda row: row[3] != front)
    return Lineup([row[0] for row in rows], [row[1] for row in rows])


def homes_in(lineups: Iterable[Lineup]) -> dict[int, Home]:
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
    lines = read_lines(map(line_name, waiting))
    lineups = read_lineups(lines, max((each.sort_key for each in waiting), default=""))
    place_in(waiting, lines, lineups, homes_in(lineups.values()) if locally else {})


def place_in(
    workloads: Sequence[Workload],
    lines: Mapping[LineName, PendingQueueRecord],
    lineups: Mapping[LineName, Lineup],
    homes: Mapping[int, Home],
) -> None:
    """With no `homes`, it works out no local positions."""
    by_pk = {each.pk: each for each in workloads}
    for each in workloads:
        record = lines.get(line_name(each), PendingQueueRecord())
        is_judged = (
            each.scheduling_hash in record.verdicts or each.sort_key == record.order.head != ""
        )
        # One that was stored by an earlier release waits too, until it has been read again.
        if is_judged or each.state != WorkloadState.INACTIVE:
            each.verdict = record.verdict(each.scheduling_hash, each.sort_key)
        if told := told_position(each):
            each.position, each.local_position = told
    for name, (pks, scheduling_hashes) in lineups.items():
        if not lines[name].order.is_known:
            continue
        local_lines: defaultdict[Home, list[int]] = defaultdict(list)
        for place, scheduling_hash in enumerate(scheduling_hashes if homes else (), 1):
            local_lines[homes[scheduling_hash]].append(place)
        for place, each in [(at, by_pk[pk]) for at, pk in enumerate(pks, 1) if pk in by_pk]:
            each.position = place
            if homes and each.local_queue:
                each.local_position = bisect(local_lines[each.namespace, each.local_queue], place)


def told_position(workload: Workload) -> ReportedPosition | None:
    is_pending = workload.state == WorkloadState.PENDING and workload.adapter.positions_api
    return workload.cluster.positions.get(workload.name) if is_pending else None


def line_name(workload: Workload) -> LineName:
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
    up_to: str = ""  # See `read_lineups`.

    @property
    def name(self) -> LineName:
        return self.installation.cluster.pk, self.installation.adapter.name, self.cluster_queue

    @cached_property
    def record(self) -> PendingQueueRecord:
        return read_lines([self.name]).get(self.name, PendingQueueRecord())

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
