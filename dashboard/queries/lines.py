"""Adds to workloads their cause and their place in line, and selects them by those."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Case, Expression, IntegerField, Q, QuerySet, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import NullIf

from dashboard.domain.lines import LineRecord, ToldPosition, Verdict
from dashboard.domain.workloads import QUEUED_STATES, UNSTARTED_STATES, WorkloadState
from dashboard.models import Line, Workload
from dashboard.models.fields import Epoch

# A cluster's id, a scheduler and a cluster queue.
LineName = tuple[int, str, str]
_LINE_NAME = ("cluster", "scheduler", "cluster_queue")


class Entry(NamedTuple):
    """A workload in line."""

    pk: int
    namespace: str
    local_queue: str
    shape: int
    key: str
    priority: int | None
    since: int | None  # When its wait began, in seconds.


def read_lines(names: Iterable[LineName]) -> dict[LineName, LineRecord]:
    rows = Line.objects.filter(_among(names, "name"))
    return {
        (cluster, scheduler, name): record
        for cluster, scheduler, name, record in rows.values_list(
            "cluster", "scheduler", "name", "record"
        )
    }


def read_entries(lines: Mapping[LineName, LineRecord]) -> dict[LineName, list[Entry]]:
    """Of every team, each line in its order."""
    entries: dict[LineName, list[Entry]] = {name: [] for name in lines}
    fields = (
        "pk",
        "namespace",
        "local_queue",
        "shape",
        "line_key",
        "priority",
        Epoch("waiting_since"),
    )
    for scope in {name[:2] for name in lines}:
        own = {
            name[2]: (entries[name], _shapes_in(record))
            for name, record in lines.items()
            if name[:2] == scope
        }
        rows = Workload.objects.filter(
            _among(((*scope, name) for name in own), "cluster_queue"), state__in=QUEUED_STATES
        )
        for row in rows.values_list(*fields, "cluster_queue"):
            line, shapes = own[row[7]]
            if row[3] in shapes or row[4] == lines[*scope, row[7]].order.head != "":
                line.append(Entry._make(row[:7]))
    for name, line in entries.items():
        order = lines[name].order
        line.sort(key=attrgetter("key"))
        if order.turns or order.front:
            line.sort(key=lambda each: order.rank(each.namespace, each.local_queue, each.key))
    return entries


def _shapes_in(line: LineRecord) -> set[int]:
    return {shape for shape, verdict in line.verdicts.items() if verdict.is_in_line}


def attach_lines(workloads: Iterable[Workload]) -> None:
    """Sets `verdict`, `position` and `local_position`."""
    waiting = [each for each in workloads if each.state in UNSTARTED_STATES]
    lines = read_lines(map(line_name, waiting))
    place_in(waiting, lines, read_entries(lines))


def place_in(
    workloads: Sequence[Workload],
    lines: Mapping[LineName, LineRecord],
    entries: Mapping[LineName, list[Entry]],
) -> None:
    for each in workloads:
        record = lines.get(line_name(each), LineRecord())
        is_judged = each.shape in record.verdicts or each.line_key == record.order.head != ""
        # One that was stored by an earlier release waits too, until it has been read again.
        if is_judged or each.state != WorkloadState.INACTIVE:
            each.verdict = record.verdict(each.shape, each.line_key)
        if told := _told(each):
            each.position, each.local_position = told
    for name, line in entries.items():
        if not (line and lines[name].order.is_known):
            continue
        places = {each.pk: place for place, each in enumerate(line, 1)}
        local_lines: dict[tuple[str, str], list[int]] = {}
        for each in (each for each in workloads if each.pk in places):
            each.position = places[each.pk]
            if each.local_queue:
                local = each.namespace, each.local_queue
                if local not in local_lines:
                    local_lines[local] = [places[one.pk] for one in line if one[1:3] == local]
                each.local_position = bisect(local_lines[local], each.position)


def _told(workload: Workload) -> ToldPosition | None:
    is_pending = workload.state == WorkloadState.PENDING and workload.rules.teller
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
        as_shaped = Q(shape__in=_listed(wanted)) & ~Q(line_key__in=list(own))
        as_head = Q(line_key__in=[key for key in own if own[key]])
        found |= Q(as_shaped | as_head, cluster=cluster, scheduler=scheduler)
    return found & Q(state__in=UNSTARTED_STATES)


def positions_among(workloads: QuerySet[Workload]) -> dict[int, int]:
    """By row, in every line that has one of these."""
    waiting = workloads.filter(state__in=UNSTARTED_STATES).order_by()
    lines = read_lines(waiting.values_list(*_LINE_NAME).distinct())
    told = (
        waiting.exclude(cluster__namespace="").prefetch_related("cluster")
        if any(not each.order.is_known for each in lines.values())
        else ()
    )
    return {each.pk: found.position for each in told if (found := _told(each))} | {
        entry.pk: place
        for name, own in read_entries(lines).items()
        if lines[name].order.is_known
        for place, entry in enumerate(own, 1)
    }


def at_position(workloads: QuerySet[Workload], wanted: int) -> Q:
    return Q(
        pk__in=_listed(pk for pk, place in positions_among(workloads).items() if place == wanted)
    )


def position_column(workloads: QuerySet[Workload]) -> Expression:
    """For sorting. One test for each bit of the number takes far less than one for each row."""
    positions = positions_among(workloads)
    total: Any = Value(0)
    for bit in (1 << each for each in range(max(positions.values(), default=0).bit_length())):
        rows = _listed(pk for pk, place in positions.items() if place & bit)
        total += Case(When(pk__in=rows, then=bit), default=0)
    return NullIf(total, Value(0), output_field=IntegerField())


def _listed(numbers: Iterable[int]) -> RawSQL | list[int]:
    """Written out, since SQLite takes only so many parameters."""
    text = ",".join(f"{number:d}" for number in numbers)
    return RawSQL(text, ()) if text else []


def _among(names: Iterable[LineName], field: str) -> Q:
    by_scope: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for cluster, scheduler, name in names:
        by_scope[cluster, scheduler].add(name)
    found = Q(pk__in=[])
    for (cluster, scheduler), own in by_scope.items():
        found |= Q(cluster=cluster, scheduler=scheduler, **{f"{field}__in": own})
    return found
