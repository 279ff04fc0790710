"""Takes `kubectl get` output as one poll of a read-only cluster."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from django.db import transaction

from dashboard.collect.commit import commit
from dashboard.collect.readings import Parsed, Reading, parse_object
from dashboard.domain.queues import Level
from dashboard.domain.records import Unreadable
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.kube.dumps import DumpedObject, read_dump
from dashboard.kube.errors import DumpError
from dashboard.kube.kinds import Kind
from dashboard.models import Cluster, Queue, Workload
from dashboard.schedulers import SCHEDULERS

_TITLES = " or ".join(scheduler.title for scheduler in SCHEDULERS.values())


class Dump(NamedTuple):
    readings: list[Reading]
    ignored: Counter[str]  # By kind.


def read_dumps(paths: Sequence[Path], complete_kinds: Iterable[str] | None = None) -> Dump:
    """Of the complete kinds (by default all), whatever the files lack is gone."""
    readings = [
        Reading(scheduler, source)
        for scheduler in SCHEDULERS.values()
        for source in scheduler.sources
    ]
    named = None if complete_kinds is None else {_kind(name, readings) for name in complete_kinds}
    ignored: Counter[str] = Counter()
    seen: dict[tuple[str, ...], Parsed] = {}
    for path in paths:
        try:
            ignored += _read_file(path, readings, seen)
        except DumpError as error:
            raise DumpError(f"{path} {error}.") from error
    # Built-in kinds such as namespaces are no sign of a scheduler.
    found = {
        each.scheduler.name
        for each in readings
        if each.source.kind.group and (each.changes.present or each.source.kind in (named or ()))
    }
    if not found:
        files = ", ".join(map(str, paths))
        raise DumpError(f"{files}: no {_TITLES} objects found. Dump them with `{dump_command()}`.")
    for reading in readings:
        reading.changes.complete = named is None or reading.source.kind in named
    return Dump(
        [each for each in readings if each.scheduler.name in found and each.changes], ignored
    )


@transaction.atomic
def store_dump(name: str, readings: Sequence[Reading], at: datetime) -> Cluster:
    cluster, _ = Cluster.objects.select_for_update().get_or_create(name=name)
    if not cluster.is_dump:
        raise DumpError(f"The cluster {name} is polled. Give the dump another name with --cluster.")
    if cluster.polled_at and at < cluster.polled_at:
        raise DumpError(
            f"The time {at.isoformat()} is before the last poll of {name}, at "
            f"{cluster.polled_at.isoformat()}. Load dumps from the oldest to the newest."
        )
    commit(cluster, readings, at)
    if _give_all_figures(readings) and (names := _queues_that_lack_their_workloads(cluster)):
        some = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
        cluster.warnings.append(
            f"The status of {some} shows admitted workloads, but the dump has none of them, so "
            "figures may be too low. Was it made without -A, or without workloads?"
        )
        cluster.save(update_fields=["warnings"])
    return cluster


def dump_command() -> str:
    plurals = [
        source.kind.plural for scheduler in SCHEDULERS.values() for source in scheduler.sources
    ]
    return f"kubectl get {','.join(plurals)} -A -o json"


def _give_all_figures(readings: Sequence[Reading]) -> bool:
    """Otherwise statuses and workloads may be of different times."""
    needed = {each for one in readings for each in one.scheduler.sources if each.bears_on_figures}
    return needed <= {each.source for each in readings if each.changes.complete}


def _queues_that_lack_their_workloads(cluster: Cluster) -> list[str]:
    holding = Workload.objects.filter(cluster=cluster, state__in=HOLDING_STATES)
    with_work = holding.values("cluster_queue")
    idle = Queue.objects.filter(cluster=cluster, level=Level.CLUSTER_QUEUE, deleted_at=None)
    return sorted(
        queue.name for queue in idle.exclude(name__in=with_work) if queue.record.reported.admitted
    )


def _read_file(
    path: Path, readings: Sequence[Reading], seen: dict[tuple[str, ...], Parsed]
) -> Counter[str]:
    """Gives the kinds that it ignored."""
    ignored: Counter[str] = Counter()
    is_ours = False
    broken_end = None
    for dumped in read_dump(path):
        broken_end = None
        takers = [
            each
            for each in readings
            if (each.source.kind.group, each.source.kind.name) == (dumped.group, dumped.kind)
        ]
        for reading in takers:
            record = _take(reading, dumped, seen)
            is_ours = True
            if isinstance(record, Unreadable) and not dumped.is_closed:
                broken_end = f"{dumped.kind} {record.name!r}: {record.message}"
        if not takers:
            ignored[dumped.kind[:60]] += 1
    if broken_end:
        raise DumpError(f"is cut short, or ends in an object that cannot be read ({broken_end})")
    if ignored and not is_ours:
        raise DumpError(f"has no {_TITLES} objects, only the kind {min(ignored)!r}")
    return ignored


def _take(reading: Reading, dumped: DumpedObject, seen: dict[tuple[str, ...], Parsed]) -> Parsed:
    kind = reading.source.kind
    if dumped.version not in kind.versions:
        raise DumpError(
            f"has a {kind.name} in version {dumped.version!r}, which Queuedeck cannot read"
        )
    record = parse_object(reading.scheduler, kind, dumped.json)
    name = (reading.scheduler.name, kind.name, getattr(record, "namespace", ""), record.name)
    if name not in seen:
        seen[name] = record
        reading.changes.present.append(record)
    elif seen[name] != record:
        raise DumpError(
            f"has the {kind.name} {record.name!r} again, in another state. "
            "Load dumps of different moments one by one, each with its --at"
        )
    return record


def _kind(name: str, readings: Sequence[Reading]) -> Kind:
    kinds = [reading.source.kind for reading in readings]
    for kind in kinds:
        if name.strip().lower() in (kind.name.lower(), kind.plural, f"{kind.plural}.{kind.group}"):
            return kind
    raise DumpError(f"--kinds: {name!r} is not one of {', '.join(kind.plural for kind in kinds)}.")
