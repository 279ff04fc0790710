"""Adds to workloads their cause and their place in line, and selects them by those."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import Case, Expression, IntegerField, Q, QuerySet, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import NullIf

from dashboard.domain.lines import LineRecord, Verdict
from dashboard.domain.workloads import UNSTARTED_STATES, WorkloadState
from dashboard.models import Line, Workload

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


def read_lines(names: Iterable[LineName]) -> dict[LineName, LineRecord]:
    rows = Line.objects.filter(_among(names, "name"))
    return {
        (cluster, scheduler, name): record
        for cluster, scheduler, name, record in rows.values_list(
            "cluster", "scheduler", "name", "record"
        )
    }


def read_entries(lines: Mapping[LineName, LineRecord]) -> defaultdict[LineName, list[Entry]]:
    """Of every team, each line in its order."""
    entries: defaultdict[LineName, list[Entry]] = defaultdict(list)
    queued = (WorkloadState.PENDING, WorkloadState.RESERVED)
    rows = Workload.objects.filter(_among(lines, "cluster_queue"), state__in=queued)
    for row in rows.values_list(*_LINE_NAME, "pk", "namespace", "local_queue", "shape", "line_key"):
        if lines[row[:3]].verdict(row[6], row[7]).is_in_line:
            entries[row[:3]].append(Entry._make(row[3:]))
    for name, own in entries.items():
        rank = lines[name].order.rank
        own.sort(key=lambda each: rank(each.namespace, each.local_queue, each.key))
    return entries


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
    by_pk = {each.pk: each for each in workloads}
    for name, own in entries.items():
        sizes: Counter[tuple[str, str]] = Counter()
        for place, entry in enumerate(own if lines[name].order.is_known else (), 1):
            sizes[entry[1:3]] += 1
            if workload := by_pk.get(entry.pk):
                workload.position = place
                workload.local_position = sizes[entry[1:3]] if entry.local_queue else None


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
    return {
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
