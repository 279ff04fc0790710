"""Tells a dump that leaves objects out from one of a cluster that really has none of them.

A file does not record which kinds kubectl was asked for, so the evidence is what its own objects
refer to, what its queues' status counts, and what is stored from earlier dumps.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from dashboard.collect.readings import Reading
from dashboard.domain.quantity import join_all, join_few
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import UnparsedObject
from dashboard.domain.workloads import COUNTED_STATES, WorkloadPart, WorkloadRecord
from dashboard.kube.errors import DumpError
from dashboard.models import Cluster, Installation, Queue, Workload
from dashboard.schedulers.base import Scheduler, Source, Table
from dashboard.schedulers.registry import SCHEDULERS

# kubectl lists one kind after another, and a controller writes a status some time after a change.
# So a whole dump may lack this many of the counted workloads, or this share of all if that is more.
_LAGGING_WORKLOADS = 3
_LAGGING_SHARE = 0.1


def checked_readings(cluster: Cluster, readings: Sequence[Reading]) -> list[Reading]:
    """Return the readings to store. Raise DumpError if the dump leaves out queues or workloads."""
    checked: list[Reading] = []
    for scheduler in SCHEDULERS.values():
        if any(reading.scheduler is scheduler for reading in readings):
            checked += _SchedulerDump(cluster, scheduler, readings).checked()
    return checked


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
        self.queues = {
            queue.key: queue
            for reading in readings
            if reading.source.table == Table.QUEUES
            for queue in reading.changes.present.of(QueueRecord)
        }
        self.namespaces = {key.namespace for key in self.queues if key.namespace}
        self.listed: Counter[QueueKey] = Counter()
        self.unplaced = 0  # Any queue's status may count these workloads.
        work = (reading for reading in readings if reading.source.is_work)
        (self.workloads,) = (reading for reading in work if reading.source.required)
        for record in self.workloads.changes.present:
            workload = record.workload if isinstance(record, WorkloadPart) else record
            if isinstance(workload, WorkloadRecord | UnparsedObject):
                self._count(workload)
        self.counted = {
            key: self._estimate(key) if count is None else count
            for key, count in scheduler.counted_workloads(self.queues.values()).items()
        }

    def _estimate(self, key: QueueKey) -> int:
        """Weigh a queue that is in use, but whose status has no count, by what it would lose."""
        if self.listed[key]:
            return 1
        return max(1, self.stored_workloads.filter(cluster_queue=key.name).count())

    def _count(self, workload: WorkloadRecord | UnparsedObject) -> None:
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
        """Return the readings to store, or raise DumpError."""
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
            and all(kind.namespaced for kind in kinds if not kind.is_built_in)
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
        return any(given.bears_on_stats for given in self.present)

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
            raise self._refusal(fault, [source for source in self.sources if source.is_work])

    def _check_other_namespaces(self) -> None:
        """Refuse one namespace's dump if it would delete what other namespaces still have."""
        if not self.workloads.changes.present and not any(key.namespace for key in self.counted):
            return  # Nothing shows that it is one namespace's, and it lacks all workloads.
        lacking = {
            key: count
            for key, count in self.counted.items()
            if key.level == Level.CLUSTER_QUEUE and count > self.listed[key] + self.unplaced
        }
        names = {key.name for key in lacking}
        others = self.stored_workloads.exclude(namespace__in=self.namespaces)
        lost = sum(name in names for name in others.values_list("cluster_queue", flat=True))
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
        present = [reading.source for reading in self.all_readings if reading.changes.present]
        whole = [source for source in present if source not in lacking]
        remedy = ": see `queuedeck load --help`"
        if len(self.namespaces) == 1 and any(
            rows.exclude(namespace__in=["", *self.namespaces]).exists()
            for rows in (self.stored_queues, self.stored_workloads)
        ):
            # To take its namespaced kinds as complete would delete the other namespaces' objects.
            whole = [source for source in whole if not source.kind.namespaced]
            remedy = ", or give this dump a --cluster name of its own"
        # These are the kinds that are taken as complete without the flag.
        every = [reading.source for reading in self.all_readings]
        sentences = [f"{fault}, so nothing was stored. Dump again with all kinds and -A{remedy}."]
        if kinds := _kinds_flag(whole):
            sentences.append(f"To keep what is stored of those it lacks, add `{kinds}`.")
        sentences.append(f"If they really are gone, add `{_kinds_flag(every)}`.")
        return DumpError(" ".join(sentences))


def _say_queues(queues: Mapping[QueueKey, int]) -> str:
    return join_few(sorted(f"{key.namespace}/{key.name}".removeprefix("/") for key in queues))


def _kinds_flag(sources: Sequence[Source]) -> str:
    plurals = dict.fromkeys(source.kind.plural for source in sources if not source.named_by)
    return f"--kinds {','.join(plurals)}" if plurals else ""
