"""Fills the table of runs from the stored history, and drops the tables of waits and endings.

Each stored workload gets its runs, and the waits and endings that those stand for are deleted. The
rest have outlived their workloads. Each becomes a run with no uid, which has only what the reports
of waits and outcomes need. Daily sums stay only where the details behind them have expired."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, groupby, repeat
from operator import eq, itemgetter
from typing import Any, NamedTuple

from django.db import migrations, models
from msgspec import json
from msgspec.structs import replace

from dashboard.collect.bulk import Writer, batched, larger_page_cache
from dashboard.collect.history.dimensions import dimension_digest, template_digest
from dashboard.domain.history.run_times import RunTimes
from dashboard.domain.history.runs import EVICTED, RunFlag, RunSpec
from dashboard.domain.history.series import DAY, MICRO, QUARTER_HOUR, micros, to_epoch
from dashboard.domain.history.usage import UsageScope
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation, Level, QueueRecord, Quota
from dashboard.domain.records import FlavorRecord, Setup, storable
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    PodSet,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
    WorkloadState,
)
from dashboard.migrations._stored_runs import StoredRun, StoredWorkload, WorkloadVersion
from dashboard.models.clusters import Installation
from dashboard.models.fields import as_stored
from dashboard.models.flavor_choices import FlavorChoices
from dashboard.models.runs import TEMPLATE_PERIOD
from dashboard.models.spans import FOREVER, span_columns
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.registry import SCHEDULERS

_MAX_CACHED = 10_000
_ROWS_AT_ONCE = 5000
_MAX_REASON = 200
_MAX_UNSEEN_EVICTIONS = 100  # Between two that were seen.
_RUN_COLUMNS = (
    *("dimension_id", "template_id", "since", "until", "cell", "waiting_since", "reserved_at"),
    *("admitted_at", "ready_at", "flags", "outcome", "reason"),
    *("submitted_at", "uid", "name", "job_name", "size_changes"),
)
_NO_WORKLOAD = None, "", "", "", None  # These are the last columns.
_PLAIN_FIELDS = (
    *("uid", "namespace", "name", "job_group", "job_kind", "job_name", "local_queue"),
    *("cluster_queue", "priority", "priority_class", "created_at", "submitter"),
)
_VERSION_COLUMNS = ("state", "resources", "progress", "timeline", *_PLAIN_FIELDS)
_REVISIONS_BY_WORKLOAD = models.Index(fields=["row_id", "since"], name="revisions_of_workload")

_decode_timeline = json.Decoder(tuple[TimelineEntry, ...]).decode
_decode_lost = json.Decoder(tuple[Allocation, ...] | None).decode
_decode_progress = json.Decoder(WorkloadProgress).decode
_decode_resources = lru_cache(1000)(json.Decoder(WorkloadResources).decode)


class _ClusterTables:
    """Writes one cluster's runs, with their dimensions and templates."""

    def __init__(self, apps: Any, cluster: Any) -> None:
        self._apps, self.cluster = apps, cluster
        self._writer = Writer(self.model("Run"), _RUN_COLUMNS)
        self.dimension_id = lru_cache(_MAX_CACHED)(self._dimension_id)
        self.template_id = lru_cache(_MAX_CACHED)(self._template_id)

    def model(self, name: str) -> Any:
        return self._apps.get_model("dashboard", name)

    def rows(self, name: str, **columns: Any) -> Any:
        return self.model(name).objects.filter(cluster=self.cluster, **columns)

    def row(self, dimension: int, template: int, times: RunTimes, *workload: Any) -> list[Any]:
        until = FOREVER if times.ended_at is None else times.ended_at
        return [
            *(dimension, template, *span_columns(self.cluster.pk, times.since, until).values()),
            *(times.waiting_since, times.reserved_at, times.admitted_at, times.ready_at),
            *(times.flags, times.outcome, storable(times.reason, _MAX_REASON)),
            *(workload or _NO_WORKLOAD),
        ]

    def insert(self, rows: Sequence[list[Any]]) -> None:
        self._writer.insert(rows)

    def _dimension_id(self, scheduler: str, scope: UsageScope) -> int:
        namespace = storable(scope.namespace)
        columns = {"scheduler": scheduler, "scope": as_stored(scope), "namespace": namespace}
        return self._find_or_add(
            "UsageDimension", columns, digest=dimension_digest(scheduler, scope)
        )

    def _template_id(self, spec: str) -> int:
        period = (
            to_epoch(self.cluster.polled_at) // TEMPLATE_PERIOD if self.cluster.polled_at else 0
        )
        key = {"period": period, "digest": template_digest(spec)}
        return self._find_or_add("RunTemplate", {"spec": spec}, **key)

    def _find_or_add(self, model: str, columns: dict[str, str], **key: Any) -> int:
        rows = self.model(model).objects
        return int(rows.get_or_create(cluster=self.cluster, **key, defaults=columns)[0].pk)


class _GivenFlavorChoices(FlavorChoices):
    """Chooses among the quotas that it is given, and so reads none of today's tables."""

    def __init__(
        self, installation: Installation, quotas: dict[str, tuple[Quota, ...]], state: ClusterState
    ) -> None:
        super().__init__(installation)
        self._quotas, self._state = quotas, state


class _Event(NamedTuple):
    """Describes a wait or an ending, by which a run and a row of the old tables are paired."""

    kind: tuple[str, bool]  # The table, and `has_started` or `is_eviction`.
    at: int  # When it ended.
    details: tuple[object, ...]  # These tell apart the events of one moment.


class _SchedulerHistory:
    """Gives the stored workloads of one scheduler on one cluster their runs."""

    def __init__(self, tables: _ClusterTables, scheduler: str) -> None:
        self._tables, self._scheduler = tables, scheduler
        self._installation = Installation(tables.cluster, SCHEDULERS[scheduler])
        setups = json.decode(tables.cluster.setups, type=dict[str, Setup])
        self._dispatch = setups.get(scheduler, Setup()).dispatch
        gaps = tables.rows("Gap").order_by("start").values_list("start", "end")
        self._gaps = [(micros(start), micros(end)) for start, end in gaps]
        queues = self._rows("Queue", level=Level.CLUSTER_QUEUE.value).values_list("name", "record")
        self._quotas = {name: json.decode(text, type=QueueRecord).quotas for name, text in queues}
        flavors = self._rows("Flavor").values_list("name", "record")
        records = {name: json.decode(text, type=FlavorRecord) for name, text in flavors}
        self._state = ClusterState({}, flavors=records)

    def _rows(self, model: str, **columns: Any) -> Any:
        return self._tables.rows(model, scheduler=self._scheduler, **columns)

    def fill(self) -> None:
        """Go by namespace, which is the one name that a workload's old rows all have."""
        dimensions: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for pk, text in self._rows("UsageDimension").values_list("pk", "scope"):
            scope = json.decode(text, type=UsageScope)
            dimensions[scope.namespace][pk] = scope.cluster_queue
        for namespace in sorted(
            self._rows("Workload").values_list("namespace", flat=True).distinct()
        ):
            keys = self._rows("Workload", namespace=namespace).values_list("pk", flat=True)
            for batch in batched(sorted(keys)):
                self._fill_batch(batch, dimensions[namespace])

    def _fill_batch(self, keys: list[int], queues_by_dimension: dict[int, str]) -> None:
        rows, events = [], list[_Event]()
        for workload in self._workloads(keys):
            record = workload.record
            runs = [self._with_flavors(run, queues_by_dimension) for run in workload.runs()]
            for run in runs:
                scope = run.owner.usage_scope(self._dispatch)
                rows.append(
                    self._tables.row(
                        self._tables.dimension_id(self._scheduler, scope),
                        self._tables.template_id(as_stored(run.spec)),
                        run.times,
                        record.created_at and micros(record.created_at),
                        *(record.uid, record.name, record.job_name),
                        as_stored(run.size_changes) if run.size_changes else None,
                    )
                )
            events += _events(workload, runs)
        self._tables.insert(rows)
        _delete_old_rows(self._tables, events, queues_by_dimension)

    def _workloads(self, keys: list[int]) -> Iterator[StoredWorkload]:
        """Yield these workloads. Only one's revisions are held at a time."""
        rows = self._tables.model("Workload").objects.filter(pk__in=keys).order_by("pk")
        current = rows.values_list("pk", "deleted_at", "unchanged_since", *_VERSION_COLUMNS)
        revisions = self._tables.model("WorkloadRevision").objects.filter(row_id__in=keys)
        columns = revisions.order_by("row_id", "since").values_list
        groups = groupby(columns("row_id", "since", *_VERSION_COLUMNS).iterator(), itemgetter(0))
        row_id, earlier = next(groups, (None, ()))
        for pk, deleted_at, *latest in list(current):
            versions = []
            if row_id == pk:
                versions = [_version(*revision[1:]) for revision in earlier]
                row_id, earlier = next(groups, (None, ()))
            yield StoredWorkload([*versions, _version(*latest)], deleted_at, self._gaps)

    def _with_flavors(self, run: StoredRun, dimensions: Collection[int]) -> StoredRun:
        """Name the flavors of a run whose admission is not stored, as far as those can be told."""
        has_flavors = self._installation.adapter.flavor_matcher is not None
        if not has_flavors or all(held.flavor for held in run.spec.holds or ()):
            return run
        if holds := self._held_until_eviction(run, dimensions):
            return run._replace(spec=replace(run.spec, holds=holds))
        queue = run.owner.route.cluster_queue
        quotas = {queue: self._quotas[queue]} if queue in self._quotas else {}
        if quotas and run.final_flavors:
            quotas[queue] = tuple(row for row in quotas[queue] if row.flavor in run.final_flavors)
        choices = _GivenFlavorChoices(self._installation, quotas, self._state)
        if holds := choices.likely_holds(queue, run.spec):
            return run._replace(spec=replace(run.spec, holds=holds))
        return run

    def _held_until_eviction(
        self, run: StoredRun, dimensions: Collection[int]
    ) -> tuple[Allocation, ...]:
        """Return what a run held by its eviction's row, which outlives the revisions."""
        start, evicted_at = run.times.reserved_at, run.evicted_at
        if not (start and evicted_at and (seconds := evicted_at // MICRO - start // MICRO)):
            return ()
        endings = self._tables.model("Ending").objects.exclude(lost=None).order_by("pk")
        rows = endings.filter(dimension__in=dimensions, is_eviction__in=[True], at=evicted_at)
        requests = run.spec.requests or {}
        for text in rows.values_list("lost", flat=True):
            lost = _decode_lost(text) or ()
            holds = tuple(
                Allocation(part.flavor, part.resource, part.amount / seconds)
                for part in lost
                if part.amount
            )
            totals = add_up({part.resource: part.amount} for part in holds)
            is_own = all(totals.get(name, amount) == amount for name, amount in requests.items())
            if is_own and totals.keys() & requests and all(part.flavor for part in holds):
                return holds
        return ()


def _version(
    polled_at: int, state: str, resources: str, progress: str, timeline: str, *plain: Any
) -> WorkloadVersion:
    record = WorkloadRecord(
        **dict(zip(_PLAIN_FIELDS, plain, strict=True)),
        state=WorkloadState(state),
        resources=_decode_resources(resources),
        progress=_decode_progress(progress),
        timeline=_decode_timeline(timeline),
    )
    return WorkloadVersion(polled_at, record)


def _events(workload: StoredWorkload, runs: Sequence[StoredRun]) -> Iterator[_Event]:
    """Yield the waits and endings that these runs stand for, with the times that they had.

    An eviction was dated by its step, even if the workload kept its quota for longer."""
    if not runs:
        return
    for times, owner, spec, *_ in runs:
        details = times.waiting_since, owner.route.cluster_queue, spec.priority, *spec.size
        if times.waiting_since is not None and times.admitted_at is not None:
            yield _Event(("Wait", True), times.admitted_at, details)
        elif times.flags & RunFlag.WITHDRAWN and times.ended_at is not None:
            yield _Event(("Wait", False), times.ended_at, details)
    last, timeline = runs[-1], workload.record.timeline
    evicted: Iterable[StoredRun] = (run for run in runs if run.times.outcome == EVICTED)
    if last.times.ended_at is None:  # It may be stopping, and will then end with its eviction.
        evicted = chain(evicted, repeat(last))
    evictions = list(_eviction_times(timeline))
    if workload.lacks_early_steps:
        evictions = [at for at in evictions if at > runs[0].times.since]
    for at, run in zip(evictions, evicted, strict=False):
        seconds = at // MICRO - (run.times.reserved_at or at) // MICRO
        lost = _comparable(run.spec.holds, seconds)
        yield _Event(("Ending", True), at, (run.times.reason, run.owner.route.cluster_queue, lost))
    ends = [step.at for step in timeline if step.event == TimelineEvent.FINISHED]
    is_finished = workload.record.state == WorkloadState.FINISHED
    if ended_at := (ends[-1] if ends else None) if is_finished else workload.deleted_at:
        outcome = last.times.outcome, last.owner.route.cluster_queue, frozenset[object]()
        yield _Event(("Ending", False), micros(ended_at), outcome)


def _comparable(amounts: Iterable[Allocation] | None, factor: int = 1) -> frozenset[object]:
    scaled = ((part.flavor, part.resource, part.amount * factor) for part in amounts or ())
    return frozenset(part for part in scaled if part[-1])


def _eviction_times(timeline: Iterable[TimelineEntry]) -> Iterator[int]:
    """Yield a time for each eviction. Those that were only counted have that of the next."""
    counted = 0
    for step in timeline:
        if step.event == TimelineEvent.EVICTED:
            unseen = min(_MAX_UNSEEN_EVICTIONS, max(0, step.eviction - counted - 1))
            yield from [micros(step.at)] * (unseen + 1)
            counted = max(counted, step.eviction)


def _delete_old_rows(
    tables: _ClusterTables, events: Iterable[_Event], queues_by_dimension: dict[int, str]
) -> None:
    """Delete for each event one row of the same time, and of those the one that is most like it."""
    by_kind = defaultdict(list)
    for event in events:
        by_kind[event.kind].append(event)
    for (model, flag), of_kind in by_kind.items():
        rows = tables.model(model).objects
        columns: tuple[str, ...]
        if model == "Wait":
            time, kind, columns = "until", "has_started", ("since", "priority", "has_gpus", "size")
        else:
            time, kind, columns = "at", "is_eviction", ("reason", "lost")
        # SQLite takes no index for a bare boolean column.
        alike = rows.filter(dimension__in=queues_by_dimension, **{f"{kind}__in": [flag]})
        found: defaultdict[int, dict[tuple[object, ...], list[int]]] = defaultdict(dict)
        for times in batched({event.at for event in of_kind}):
            at_times = alike.filter(**{f"{time}__in": times})
            for pk, at, dimension, first, *rest in sorted(
                at_times.values_list("pk", time, "dimension", *columns)
            ):
                if model == "Ending":
                    rest = [_comparable(_decode_lost(rest[0] or "null"))]
                details = first, queues_by_dimension[dimension], *rest
                found[at].setdefault(details, []).append(pk)
        for keys in batched(_paired(of_kind, found)):
            rows.filter(pk__in=keys).delete()


def _paired(
    events: Sequence[_Event], found: dict[int, dict[tuple[object, ...], list[int]]]
) -> Iterator[int]:
    """Yield the key of each event's row. The events that have an equal row choose first."""
    others = []
    for event in events:
        if keys := found[event.at].get(event.details):
            yield keys.pop()
        elif event.kind != ("Wait", False) or _has_start(found[event.at], event):
            others.append(event)
    for event in others:
        left = [details for details, keys in found[event.at].items() if keys]
        if left:
            best = max(left, key=lambda details: list(map(eq, details, event.details)))
            yield found[event.at][best].pop()


def _has_start(rows: Iterable[tuple[object, ...]], event: _Event) -> bool:
    """Tell whether a wait began with this one. A withdrawn wait that no poll saw has no row."""
    return any(details[0] == event.details[0] for details in rows)


def _keep_waits(tables: _ClusterTables) -> None:
    """Make a run of each wait that is left. It has no outcome, since that is a row of its own."""

    @lru_cache(_MAX_CACHED)
    def template(priority: int | None, has_gpus: bool, size: int) -> int:
        requests = {"gpu" if has_gpus else "cpu": Decimal(size)}
        pod_sets = (PodSet("", 1, requests),) if size else ()
        spec = RunSpec(pod_sets, priority=priority, knows_requests=bool(size))
        return tables.template_id(as_stored(spec))

    def row(dimension: int, since: int, until: int, has_started: bool, *size: Any) -> list[Any]:
        times = RunTimes(min(since, until), waiting_since=since, ended_at=until)
        if has_started:
            times.admitted_at = until
        else:
            times.flags = RunFlag.WITHDRAWN.value
        return tables.row(dimension, template(*size), times)

    columns = "dimension", "since", "until", "has_started", "priority", "has_gpus", "size"
    for waits in _taken(tables, "Wait", columns):
        tables.insert([row(*wait) for wait in waits])


def _keep_endings(tables: _ClusterTables) -> None:
    """Make a run of each ending that is left. What an eviction lost is held for one second."""
    no_requests = RunSpec(knows_requests=False)
    holds_nothing = as_stored(no_requests)

    def row(dimension: int, at: int, is_eviction: bool, reason: str, lost: str | None) -> list[Any]:
        if not is_eviction:
            times = RunTimes(at, ended_at=at, outcome=reason)
            return tables.row(dimension, tables.template_id(holds_nothing), times)
        # With no span and no admission, it is no wait.
        times = RunTimes(at, reserved_at=at - MICRO, ended_at=at, outcome=EVICTED, reason=reason)
        holds = _decode_lost(lost or "null")
        template = tables.template_id(as_stored(replace(no_requests, holds=holds)))
        return tables.row(dimension, template, times)

    for endings in _taken(tables, "Ending", ("dimension", "at", "is_eviction", "reason", "lost")):
        tables.insert([row(*ending) for ending in endings])


def _taken(tables: _ClusterTables, model: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Yield the cluster's rows in batches, and delete them, so that runs can take their room."""
    dimensions = set(tables.rows("UsageDimension").values_list("pk", flat=True))
    rows, last = tables.model(model).objects.order_by("pk"), 0
    # A filter by dimension would have the database sort all rows again for each batch.
    while batch := list(rows.filter(pk__gt=last).values_list(*columns, "pk")[:_ROWS_AT_ONCE]):
        first, last = batch[0][-1], batch[-1][-1]
        if own := [row[:-1] for row in batch if row[0] in dimensions]:
            of_cluster = tables.rows("UsageDimension").values("pk")
            rows.filter(pk__range=(first, last), dimension__in=of_cluster).delete()
            yield own


def _unfold_usage(tables: _ClusterTables) -> None:
    """Discard the daily sums that can be made again from runs and snapshots."""
    retention, first_polled_at = tables.rows("Retention").first(), tables.cluster.first_polled_at
    if retention and first_polled_at and to_epoch(first_polled_at) < retention.detail_from:
        retention.runs_from = retention.detail_from
    start = retention.runs_from if retention else 0
    days = tables.model("UsageDay").objects.filter(dimension__cluster=tables.cluster)
    days.filter(day__gte=start).delete()
    kept = start % DAY // QUARTER_HOUR
    for keys in batched(list(days.filter(day__gt=start - DAY).values_list("pk", flat=True))):
        for day in days.filter(pk__in=keys):
            quarters = json.decode(zlib.decompress(day.quarters))
            for *_, sums in quarters:
                for amounts in sums:
                    amounts[kept:] = [0] * (len(amounts) - kept)
            day.quarters = zlib.compress(json.encode(quarters))
            day.totals = as_stored([(*key, list(map(sum, sums))) for *key, sums in quarters])
            day.save()
    if retention:
        retention.folded_until = min(retention.folded_until, start)
        retention.save()


def _for_each_cluster(step: Callable[[_ClusterTables], None]) -> migrations.RunPython:
    def run(apps: Any, schema_editor: Any) -> None:
        with larger_page_cache():
            for cluster in apps.get_model("dashboard", "Cluster").objects.order_by("pk"):
                step(_ClusterTables(apps, cluster))
        if schema_editor.connection.vendor == "postgresql":
            # It alters no table whose foreign keys are still to be checked.
            schema_editor.connection.check_constraints()

    return migrations.RunPython(run)


def _fill_runs(tables: _ClusterTables) -> None:
    for scheduler in sorted(tables.rows("Workload").values_list("scheduler", flat=True).distinct()):
        _SchedulerHistory(tables, scheduler).fill()


class Migration(migrations.Migration):
    dependencies = (("dashboard", "0025_search_by_submitter"),)

    # What frees room comes first, since an SQLite file never shrinks.
    operations = (
        migrations.RemoveIndex("wait", "waits_by_time"),
        _for_each_cluster(_unfold_usage),
        migrations.AddIndex("workloadrevision", _REVISIONS_BY_WORKLOAD),
        _for_each_cluster(_fill_runs),
        migrations.RemoveIndex("workloadrevision", _REVISIONS_BY_WORKLOAD.name),
        migrations.RemoveIndex("wait", "waits_of_dimension"),
        migrations.RemoveIndex("ending", "endings_of_dimension"),
        _for_each_cluster(_keep_waits),
        migrations.DeleteModel("Wait"),
        _for_each_cluster(_keep_endings),
        migrations.DeleteModel("Ending"),
        migrations.AddIndex(
            "run",
            models.Index(
                condition=models.Q(outcome="evicted"),
                fields=["dimension", "until", "reason"],
                name="runs_evicted",
            ),
        ),
    )
