"""Stores `kubectl get` output as one poll of a read-only cluster.

A file does not record which kinds kubectl was asked for. So whether it leaves objects out is told
from what its objects refer to, what its queues' status counts, and what earlier dumps stored."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from msgspec import json

from dashboard.collect.commit import commit
from dashboard.collect.dumped_pods import PodSigns, only_namespace_of_pods, with_all_pods_or_none
from dashboard.collect.readings import Parsed, Reading
from dashboard.domain.quantity import join_all, join_few
from dashboard.domain.queues import Level, QueueKey, QueueRecord, ReportedStatus
from dashboard.domain.records import SupportRecord, UnparsedObject
from dashboard.domain.workloads import COUNTED_STATES, HOLDING_STATES, WorkloadPart, WorkloadRecord
from dashboard.kube.documents import DumpedObject, read_dump
from dashboard.kube.errors import DumpError, one_line
from dashboard.kube.kinds import DRA_GROUP, NAMESPACE, POD, RESOURCE_CLAIM, Kind
from dashboard.kube.packed_list import PackedList
from dashboard.kube.sync import KindChanges
from dashboard.models import (
    Cluster,
    DeviceObject,
    Installation,
    Node,
    Queue,
    SupportObject,
    Workload,
)
from dashboard.schedulers.base import Scheduler, Source, Table
from dashboard.schedulers.readers import TITLES, parse_object
from dashboard.schedulers.registry import SCHEDULERS

# kubectl lists one kind after another, and a controller writes a status some time after a change.
# So a whole dump may lack this many of the counted workloads, or this share of all if that is more.
_LAGGING_WORKLOADS = 3
_LAGGING_SHARE = 0.1
_Seen = dict[tuple[str, ...], int]  # The hash of each object's record, by its name.


class Dump(NamedTuple):
    readings: list[Reading]
    ignored: Counter[str]  # By kind.
    cluster_uids: set[str]
    pod_signs: PodSigns


def read_dumps(
    paths: Sequence[Path], complete_kinds: Iterable[str] | None = None, cluster: str = ""
) -> Dump:
    """Parse the files. What they lack of `complete_kinds` counts as gone.

    By default that is every kind, except for the optional ones of which they have nothing."""
    readings: list[Reading] = []
    shared: defaultdict[Kind, KindChanges[Parsed]] = defaultdict(KindChanges)
    for scheduler in SCHEDULERS.values():
        for source in scheduler.sources:
            changes = shared[source.kind] if source.is_shared else KindChanges()
            readings.append(Reading(scheduler, source, changes))
    named = {_kind_named(name, readings) for name in complete_kinds or ()}
    ignored: Counter[str] = Counter()
    seen: _Seen = {}
    uids: set[str] = set()
    signs = PodSigns()
    for path in paths:
        try:
            ignored += _read_file(path, readings, seen, uids, signs, Cluster(name=cluster))
        except DumpError as error:
            raise DumpError(f"{path} {error}.") from error
    ignored += _drop_teams_copies(readings, Cluster(name=cluster))
    # Built-in kinds such as namespaces are no sign of a scheduler.
    own = (reading for reading in readings if not reading.source.kind.is_generic)
    given = (reading for reading in own if reading.changes.present or reading.source.kind in named)
    schedulers = {reading.scheduler.name for reading in given}
    if not schedulers:
        files = ", ".join(map(str, paths))
        raise DumpError(f"{files}: no {TITLES} objects found. Dump them with {dump_commands()}.")
    kept = [reading for reading in readings if reading.scheduler.name in schedulers]
    kept_kinds = {reading.source.kind for reading in kept}
    for reading in kept:
        source, changes = reading.source, reading.changes
        if source.named_by:
            changes.complete = bool(changes.present)
        elif complete_kinds is None:
            changes.complete |= bool(changes.present) or not source.is_optional_in_dumps
        else:
            changes.complete = source.kind in named
    for reading in readings:
        if reading.source.kind not in kept_kinds:
            ignored += Counter({reading.source.kind.name: len(reading.changes.present)})
    return Dump([reading for reading in kept if reading.changes], ignored, uids, signs)


def _drop_teams_copies(readings: Sequence[Reading], cluster: Cluster) -> Counter[str]:
    """Drop, and count by kind, what only looks like the scheduler's ConfigMap or Deployment.

    A namespace with local queues is a team's, which may put anything there. An object in such a
    namespace counts only if a setting names it."""
    queues = (queue for reading in readings for queue in reading.changes.present.of(QueueRecord))
    team_namespaces = {queue.namespace for queue in queues}
    dropped: Counter[str] = Counter()
    for reading in readings:
        if not reading.source.recognizes:
            continue
        named = reading.source.only_object(cluster.options(reading.scheduler))
        records, reading.changes.present = reading.changes.present, PackedList()
        for record in records:
            namespace, _, name = record.name.rpartition("/")
            if namespace and namespace in team_namespaces and (namespace, name) != named:
                dropped[reading.source.kind.name] += 1
            else:
                reading.changes.present.append(record)
    return dropped


def refuse_if_unreadable(dump: Dump) -> None:
    """Raise DumpError if no object is readable. Namespaces and the like make up for nothing."""
    present = [reading for reading in dump.readings if reading.changes.present]
    given = [reading for reading in present if not reading.source.kind.is_generic] or present
    faults = [
        f"{reading.source.kind.name} {record.name!r}: {record.message}"
        for reading in given
        for record in reading.changes.present.of(UnparsedObject)
    ]
    if faults and len(faults) == sum(len(reading.changes.present) for reading in given):
        raise DumpError(
            f"None of the dump's {TITLES} objects can be read, so nothing was stored. "
            f"The first is the {one_line(faults[0])}"
        )


def dump_commands() -> str:
    """Return the kubectl commands that make a complete dump, for use in a sentence."""
    commands = []
    for scheduler in SCHEDULERS.values():
        listed = (source.kind for source in scheduler.sources if not source.named_by)
        # kubectl fails on a kind that the cluster does not serve.
        kinds = (kind for kind in listed if kind.group != DRA_GROUP and not kind.is_add_on)
        typed = ",".join(kind.plural if kind.is_built_in else kind.full_plural for kind in kinds)
        commands.append(f"`kubectl get {typed} -A -o json`")
    return " or ".join(commands)


def _read_file(
    path: Path,
    readings: Sequence[Reading],
    seen: _Seen,
    uids: set[str],
    signs: PodSigns,
    cluster: Cluster,
) -> Counter[str]:
    """Add a file's objects to the readings and its cluster to `uids`. Count the ignored kinds."""
    ignored: Counter[str] = Counter()
    has_known_kind = False
    broken_end = None
    for dumped in read_dump(path):
        broken_end = None
        if (dumped.group, dumped.kind, dumped.name) == ("", NAMESPACE.name, "kube-system"):
            uids.update(filter(str.isprintable, [dumped.uid]))
        matching = [reading for reading in readings if _wants(reading, dumped, cluster)]
        signs.notice(dumped)
        is_shared = any(reading.source.is_shared for reading in matching)
        for reading in matching[:1] if is_shared else matching:  # Those have one list of records.
            record = _add_object(reading, dumped, seen)
            has_known_kind = True
            if isinstance(record, UnparsedObject) and not dumped.is_whole:
                broken_end = f"{dumped.kind} {record.name!r}: {record.message}"
        if not matching:
            ignored[dumped.kind[:60]] += 1
    if broken_end:
        raise DumpError(f"is cut short, or ends in an object that cannot be read ({broken_end})")
    if ignored and not has_known_kind:
        hint = _hint_at_option(ignored, readings)
        raise DumpError(f"has no {TITLES} objects, only the kind {min(ignored)!r}{hint}")
    return ignored


def _hint_at_option(ignored: Counter[str], readings: Sequence[Reading]) -> str:
    return "".join(
        f". If that is {reading.scheduler.title}'s, give its NAMESPACE/NAME in "
        f"{option.variable(reading.scheduler.name)}"
        for reading in readings
        if (option := reading.source.named_by) and reading.source.kind.name in ignored
    )


def _wants(reading: Reading, dumped: DumpedObject, cluster: Cluster) -> bool:
    source = reading.source
    if (source.kind.group, source.kind.real_name or source.kind.name) != (
        dumped.group,
        dumped.kind,
    ):
        return False
    if not (option := source.named_by):
        return True
    options = cluster.options(reading.scheduler)
    if source.only_object(options) == (dumped.namespace, dumped.name):
        return True
    if not source.recognizes or options[option.name] != option.default:
        return False
    record = parse_object(reading.scheduler, source.kind, dumped.json)
    return isinstance(record, SupportRecord) and source.recognizes(record)


def _add_object(reading: Reading, dumped: DumpedObject, seen: _Seen) -> Parsed:
    """Parse an object into the reading. Raise DumpError if it came before in another state."""
    kind = reading.source.kind
    if dumped.version not in kind.versions:
        version = f"in version {dumped.version!r}"
        raise DumpError(f"has a {kind.name} {version}, which Queuedeck cannot read")
    record = parse_object(reading.scheduler, kind, dumped.json, settings.SUBMITTER_KEYS)
    name = (reading.scheduler.name, kind.name, getattr(record, "namespace", ""), record.name)
    record_hash = hash(json.encode(record, order="deterministic"))
    if name not in seen:
        seen[name] = record_hash
        reading.changes.present.append(record)
    elif seen[name] != record_hash:
        raise DumpError(
            f"has the {kind.name} {record.name!r} again, in another state. "
            "Load dumps of different moments one by one, each with its --at"
        )
    return record


def _kind_named(name: str, readings: Sequence[Reading]) -> Kind:
    kinds = dict.fromkeys(reading.source.kind for reading in readings)
    for kind in kinds:
        if name.strip().lower() in (kind.name.lower(), kind.plural, kind.full_plural):
            return kind
    raise DumpError(f"--kinds: {name!r} is not one of {', '.join(kind.plural for kind in kinds)}.")


@transaction.atomic
def store_dump(
    name: str, dump: Dump, at: datetime, *, may_be_partial: bool = False, is_dated: bool = True
) -> Cluster:
    """Store a dump. With `may_be_partial`, first check that it lacks no queues or workloads.

    `is_dated` says that the dump is known to have been made at that time."""
    cluster, _ = Cluster.objects.select_for_update().get_or_create(name=name)
    if not cluster.is_dump:
        raise DumpError(f"The cluster {name} is polled. Give the dump another name with --cluster.")
    if cluster.polled_at and at < cluster.polled_at:
        raise DumpError(
            f"The time {at.isoformat()} is before the last poll of {name}, at "
            f"{cluster.polled_at.isoformat()}. Load dumps from the oldest to the newest."
        )
    readings = []
    for scheduler in SCHEDULERS.values():
        its_readings = [reading for reading in dump.readings if reading.scheduler is scheduler]
        if its_readings and may_be_partial:
            its_readings = _SchedulerDump(cluster, scheduler, dump.readings).checked()
        readings += its_readings
    pods_namespace = only_namespace_of_pods(dump.readings, dump.pod_signs) if may_be_partial else ""
    readings = with_all_pods_or_none(readings, dump.pod_signs, bool(pods_namespace))
    if mixes_clusters := len({*dump.cluster_uids, cluster.uid} - {""}) > 1:
        # Single objects that the dump lacks, such as a ConfigMap, were the other cluster's.
        given = {reading.source for reading in readings}
        for scheduler in {reading.scheduler for reading in readings}:
            for source in scheduler.sources:
                if source.named_by and source not in given:
                    readings.append(Reading(scheduler, source, KindChanges(complete=True)))
    cluster.uid = max(dump.cluster_uids, default=cluster.uid)
    commit(cluster, readings, at, is_dated=is_dated)
    if mixes_clusters:
        cluster.warnings.append(
            "These dumps are of different clusters: their kube-system namespaces have different "
            "UIDs. Their history is now mixed. Give each cluster a --cluster name of its own."
        )
    if pods_namespace:
        complete = [reading.source for reading in dump.readings if reading.changes.complete]
        cluster.warnings.append(
            "The dump's pods are all of one namespace, though others seem to have some too, so "
            "pods stay unknown. Dump them with -A. If there really are no others, load it again "
            f"with `{_kinds_flag(complete)}`."
        )
    if names := _queues_that_lack_their_workloads(cluster, readings):
        cluster.warnings.append(
            f"The status of {join_few(names)} shows admitted workloads, but the dump has none of "
            "them, so figures may be too low. Was it made without -A, or without workloads?"
        )
    cluster.save(update_fields=["warnings"])
    return cluster


def kept_from_earlier(cluster: Cluster, dump: Dump) -> str:
    """Say which optional kinds the dump lacks although an earlier one had them, if any."""
    given = {(reading.scheduler, reading.source) for reading in dump.readings}
    kept = [
        source
        for scheduler in dict.fromkeys(reading.scheduler for reading in dump.readings)
        for source in scheduler.sources
        if source.is_optional_in_dumps and (scheduler, source) not in given
        if _has_stored(Installation(cluster, scheduler), source)
    ]
    if not kept:
        return ""
    names = join_all(dict.fromkeys(source.kind.plural for source in kept), "or")
    complete = [reading.source for reading in dump.readings if reading.changes.complete]
    return (
        f"The dump has no {names}, so those of an earlier dump still count. "
        f"If they are gone, load it again with `{_kinds_flag([*complete, *kept])}`."
    )


def _has_stored(installation: Installation, source: Source) -> bool:
    cluster, kind = installation.cluster, source.kind
    if kind in (POD, RESOURCE_CLAIM):
        return False  # Those of an earlier dump never count.
    if source.table == Table.NODES:
        return Node.objects.filter(cluster=cluster).exists()
    if source.table == Table.DEVICES:
        return DeviceObject.objects.filter(cluster=cluster, kind=kind.name).exists()
    return SupportObject.objects.filter(**installation.columns, kind=kind.name).exists()


def _queues_that_lack_their_workloads(cluster: Cluster, readings: Sequence[Reading]) -> list[str]:
    complete = {reading.source for reading in readings if reading.changes.complete}
    names: list[str] = []
    for installation in cluster.installations:
        # Unless all these kinds are complete, statuses and workloads may be of different times.
        sources = installation.adapter.sources
        if not complete >= {source for source in sources if source.affects_stats}:
            continue
        holding = Workload.objects.filter(**installation.columns, state__in=HOLDING_STATES)
        queues = Queue.objects.filter(**installation.columns, level=Level.CLUSTER_QUEUE)
        empty = queues.filter(deleted_at=None).exclude(name__in=holding.values("cluster_queue"))
        names += (queue.name for queue in empty if _seems_busy(queue.record.reported))
    return sorted(names)


def _seems_busy(reported: ReportedStatus) -> bool:
    if reported.admitted is None:
        return any(allocation.amount for allocation in reported.allocated or ())
    return reported.admitted > 0


class _SchedulerDump:
    """Holds what a dump has of one scheduler."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler, every: Sequence[Reading]) -> None:
        readings = [reading for reading in every if reading.scheduler is scheduler]
        self.cluster, self.readings, self.all_readings = cluster, readings, every
        self.sources = [reading.source for reading in readings]
        self.present = [reading.source for reading in readings if reading.changes.present]
        columns = Installation(cluster, scheduler).columns
        self.stored_queues = Queue.objects.filter(**columns, deleted_at=None)
        self.stored_workloads = Workload.objects.filter(**columns, state__in=COUNTED_STATES)
        of_queues = (reading for reading in readings if reading.source.table == Table.QUEUES)
        records = (queue for read in of_queues for queue in read.changes.present.of(QueueRecord))
        self.queues = {queue.key: queue for queue in records}
        self.namespaces = {key.namespace for key in self.queues if key.namespace}
        self.listed: Counter[QueueKey] = Counter()  # How many workloads the dump has of each queue.
        self.unplaced = 0  # Any queue's status may count these workloads.
        of_workloads = (reading for reading in readings if reading.source.is_workload)
        (self.workloads,) = (reading for reading in of_workloads if reading.source.required)
        for record in self.workloads.changes.present:
            workload = record.workload if isinstance(record, WorkloadPart) else record
            if isinstance(workload, WorkloadRecord | UnparsedObject):
                self._count(workload)
        self.counted = {
            key: self._estimate(key) if count is None else count
            for key, count in scheduler.counted_workloads(self.queues.values()).items()
        }

    def _estimate(self, key: QueueKey) -> int:
        """Guess the workload count of a queue in use whose status has none. It is at least 1."""
        if self.listed[key]:
            return 1
        return max(1, self.stored_workloads.filter(cluster_queue=key.name).count())

    def _count(self, workload: WorkloadRecord | UnparsedObject) -> None:
        """Count a dumped workload under its local and cluster queue, or else as unplaced."""
        self.namespaces.add(workload.namespace)
        if isinstance(workload, UnparsedObject):
            self.unplaced += 1
            return
        local_key = QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace)
        local_queue = self.queues.get(local_key)
        self.listed[local_key] += 1
        if name := workload.cluster_queue or (local_queue and local_queue.parent):
            self.listed[QueueKey(Level.CLUSTER_QUEUE, name)] += 1
        else:
            self.unplaced += 1

    def checked(self) -> list[Reading]:
        """Return the readings to store. Raise DumpError if the dump lacks queues or workloads."""
        if self._has_only_a_namespaces_own_objects():
            self._check_workloads(Level.LOCAL_QUEUE)
            kept = {*self.present, *(source for source in self.sources if source.kind.namespaced)}
            return [reading for reading in self.readings if reading.source in kept]
        self._check_queues()
        for level in self._levels_to_compare():
            self._check_workloads(level)
        return self.readings

    def _has_only_a_namespaces_own_objects(self) -> bool:
        """Tell whether this is all that someone with one namespace's rights can dump.

        Such a dump says nothing about cluster queues, so it cannot follow one that had more."""
        kinds = [source.kind for source in self.present]
        return (
            len(self.namespaces) == 1
            and bool(self.queues)
            and all(kind.namespaced for kind in kinds if not kind.is_generic)
            and not self.stored_queues.exclude(namespace__in=self.namespaces).exists()
        )

    def _check_queues(self) -> None:
        queues = (source for source in self.sources if source.table == Table.QUEUES)
        lacking = [source for source in queues if source.required and source not in self.present]
        if any(map(self._must_have, lacking)):
            names = join_all((source.kind.plural for source in lacking), "or")
            raise self._refusal(f"The dump has no {names}", lacking)

    def _must_have(self, source: Source) -> bool:
        """Tell whether anything shows that the cluster has queues of this kind."""
        if self.stored_queues.filter(kind=source.kind.name).exists():
            return True
        if source.kind.namespaced:
            return any(self.counted.values())
        return any(given.affects_stats for given in self.present)

    def _levels_to_compare(self) -> list[Level]:
        """Return the levels whose status can be held against the workloads.

        A cluster queue's status also counts the namespaces that one namespace's dump leaves out."""
        if len(self.namespaces) != 1:
            return [Level.CLUSTER_QUEUE, Level.LOCAL_QUEUE]
        self._check_other_namespaces()
        if any(key.level == Level.LOCAL_QUEUE for key in self.counted):
            return [Level.LOCAL_QUEUE]
        return [] if self.workloads.changes.present else [Level.CLUSTER_QUEUE]

    def _check_workloads(self, level: Level) -> None:
        """Refuse the dump if it has far fewer workloads than the statuses at this level count."""
        counted = {key: count for key, count in self.counted.items() if key.level == level}
        # A queue that has most of its workloads only lags.
        short = [key for key, count in counted.items() if self.listed[key] < count / 2]
        lacking = {key: counted[key] - self.listed[key] for key in short}
        listed = len(self.workloads.changes.present)
        allowed = max(_LAGGING_WORKLOADS, _LAGGING_SHARE * listed) if listed else 0
        if sum(lacking.values()) - self.unplaced > allowed:
            plural = self.workloads.source.kind.plural
            fault = f"The dump lacks {plural} that the status of {_say_queues(lacking)} counts"
            raise self._refusal(fault, [source for source in self.sources if source.is_workload])

    def _check_other_namespaces(self) -> None:
        """Refuse one namespace's dump if it would delete what other namespaces still have."""
        if not self.workloads.changes.present and not any(key.namespace for key in self.counted):
            return  # Nothing shows that it is one namespace's, and it lacks all workloads.
        shared = (key for key in self.counted if key.level == Level.CLUSTER_QUEUE)
        lacking = [key for key in shared if self.counted[key] > self.listed[key] + self.unplaced]
        names = {key.name for key in lacking}
        elsewhere = self.stored_workloads.exclude(namespace__in=self.namespaces)
        lost = sum(name in names for name in elsewhere.values_list("cluster_queue", flat=True))
        local_queues = self.stored_queues.filter(level=Level.LOCAL_QUEUE)
        loses_local_queues = local_queues.exclude(namespace__in=self.namespaces).exists()
        if lost > _LAGGING_WORKLOADS or (lost and loses_local_queues):
            raise self._refusal(
                f"The dump has only the namespace {min(self.namespaces)}, but {self.cluster} "
                f"holds other namespaces' {self.workloads.source.kind.plural}, which the status of "
                f"{_say_queues(lacking)} still counts",
                [source for source in self.sources if source.kind.namespaced],
            )

    def _refusal(self, fault: str, lacking: Collection[Source]) -> DumpError:
        """Build the error for a partial dump, with the `--kinds` flags that would load it."""
        present = [reading.source for reading in self.all_readings if reading.changes.present]
        complete = [source for source in present if source not in lacking]
        remedy = ": see `queuedeck load --help`"
        if len(self.namespaces) == 1 and any(
            rows.exclude(namespace__in=["", *self.namespaces]).exists()
            for rows in (self.stored_queues, self.stored_workloads)
        ):
            # To take its namespaced kinds as complete would delete the other namespaces' objects.
            complete = [source for source in complete if not source.kind.namespaced]
            remedy = ", or give this dump a --cluster name of its own"
        # These are the kinds that are taken as complete without the flag.
        all_sources = [reading.source for reading in self.all_readings]
        sentences = [f"{fault}, so nothing was stored. Dump again with all kinds and -A{remedy}."]
        if kinds := _kinds_flag(complete):
            sentences.append(f"To keep what is stored of those it lacks, add `{kinds}`.")
        sentences.append(f"If they really are gone, add `{_kinds_flag(all_sources)}`.")
        return DumpError(" ".join(sentences))


def _say_queues(queues: Iterable[QueueKey]) -> str:
    return join_few(sorted(f"{key.namespace}/{key.name}".removeprefix("/") for key in queues))


def _kinds_flag(sources: Sequence[Source]) -> str:
    plurals = dict.fromkeys(source.kind.plural for source in sources if not source.named_by)
    return f"--kinds {','.join(plurals)}" if plurals else ""
