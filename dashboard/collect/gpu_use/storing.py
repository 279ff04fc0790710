"""Stores samples of GPU utilization as each workload's latest use and chart, and as daily sums."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.db import transaction

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.gpu_use.attribution import GpuRun, PodAttribution, read_gpu_runs
from dashboard.collect.lease import Lease
from dashboard.domain.gpu_use import (
    IDLE_SECONDS,
    STEP_SECONDS,
    GpuSample,
    is_complete,
    measure,
    utilization_of,
)
from dashboard.domain.history.series import DAY, QUARTER_HOUR, from_epoch, round_down
from dashboard.models import Cluster, GpuChartDay, GpuCollection, GpuUsageDay, GpuUse
from dashboard.models.data_versions import renew_data_version
from dashboard.models.gpu_use import FULLY_BUSY, UNKNOWN_DAY, pack_gpu_quarters, unpack_gpu_quarters
from dashboard.models.history import QUARTERS

_Row = dict[str, Any]
_UsageKey = tuple[int, int, str, str]  # A dimension, a day, a flavor and a resource.
_USAGE_KEY = "dimension_id", "day", "flavor", "resource"


def store_gpu_use(
    cluster: Cluster,
    samples: Iterable[GpuSample],
    now: int | None = None,
    *,
    until: int = 0,
    lease: Lease | None = None,
) -> None:
    """Add the steps that are not stored yet. The runs of that time must be stored already.

    A sample whose time is a multiple of `STEP_SECONDS` is a step. If `now` is given, the samples of
    that Unix time, which may be any, replace the workloads' latest use. The steps up to `until`
    count as stored even if they have no samples."""
    by_time: defaultdict[int, list[GpuSample]] = defaultdict(list)
    for sample in samples:
        by_time[sample.at].append(sample)
    collection, _ = GpuCollection.objects.get_or_create(cluster=cluster)
    steps = sorted(
        at for at in by_time if at % STEP_SECONDS == 0 and at > collection.collected_until
    )
    times = steps if now is None else [*steps, now]
    runs = read_gpu_runs(cluster, min(times) - STEP_SECONDS, max(times)) if times else []
    attribution = PodAttribution(cluster, runs)
    charts = _Charts({run.workload_id for run in runs}, min(times, default=0) - 2 * STEP_SECONDS)
    usage = _UsageSums()
    for at in steps:
        for run, of_run in attribution.divide(by_time[at], at).items():
            _add_step(run, of_run, at, charts, usage)
    columns: _Row = {"collected_until": max([collection.collected_until, until, *steps])}
    latest: list[_Row] = []
    if now is not None:
        columns["measured_at"] = from_epoch(now)
        for run, of_run in attribution.divide(by_time[now], now).items():
            latest += _latest_rows(cluster, run, of_run, now, charts)
    chart_rows, usage_rows = list(charts.rows()), list(usage.rows())
    with transaction.atomic():
        if lease:
            lease.renew()
        GpuCollection.objects.filter(cluster=cluster).update(**columns)
        upsert(GpuChartDay, chart_rows, unique=("workload_id", "day"))
        upsert(GpuUsageDay, usage_rows, unique=_USAGE_KEY)
        deleted = 0 if now is None else GpuUse.objects.filter(cluster=cluster).delete()[0]
        upsert(GpuUse, latest)
        is_first = now is not None and not collection.measured_at
        if chart_rows or usage_rows or latest or deleted or is_first:
            renew_data_version(cluster)


def _add_step(
    run: GpuRun, samples: Sequence[GpuSample], at: int, charts: "_Charts", usage: "_UsageSums"
) -> None:
    share = run.share_of_step(at)
    held = {key: gpus * share for key, gpus in run.held(at).items()}
    measured = measure(samples, held, by_coverage=True)
    start = at - STEP_SECONDS
    # Reports count a run only from the time at which it is known to have been admitted.
    if seconds := STEP_SECONDS * run.share_of_step(at, since=run.admitted_at) / share:
        for (flavor, resource), gpus in measured.items():
            key = run.dimension_id, round_down(start, DAY), flavor or "", resource
            usage.add(key, start, gpus.busy * seconds, gpus.measured * seconds)
    if is_complete(measured, held):
        is_zero = all(sample.is_zero for sample in samples)
        idle_since = (charts.idle_since(run, start) or max(start, run.start)) if is_zero else None
        charts.add(run.workload_id, start, utilization_of(measured), idle_since)


def _latest_rows(
    cluster: Cluster, run: GpuRun, samples: Sequence[GpuSample], now: int, charts: "_Charts"
) -> Iterator[_Row]:
    """Yield the run's rows of `GpuUse`, if it still runs and all its GPUs are measured."""
    held = run.held(now)
    measured = measure(samples, held, by_coverage=False)
    if run.end <= now or not is_complete(measured, held):
        return
    idle_since = None
    is_unbroken = is_complete(measure(samples, held, by_coverage=True), held)
    if is_unbroken and all(sample.is_zero for sample in samples):
        idle_since = charts.idle_since(run, now - STEP_SECONDS)
    for (flavor, resource), gpus in measured.items():
        yield {
            "cluster_id": cluster.pk,
            "workload_id": run.workload_id,
            "run_id": run.pk,
            "flavor": flavor,
            "resource": resource,
            "busy": gpus.busy,
            "measured": gpus.measured,
            "measured_at": from_epoch(now),
            "utilization": utilization_of(measured),
            "idle_since": idle_since and from_epoch(idle_since),
            "is_idle": idle_since is not None and now - idle_since >= IDLE_SECONDS,
        }


class _Charts:
    """Holds the workloads' rows of `GpuChartDay` from one Unix time on, while steps are added."""

    def __init__(self, workload_ids: Iterable[int], since: int) -> None:
        self._days: dict[tuple[int, int], GpuChartDay] = {}
        self._last: dict[int, GpuChartDay] = {}
        self._changed: set[tuple[int, int]] = set()
        for batch in batched(workload_ids):
            rows = GpuChartDay.objects.filter(workload__in=batch, day__gte=round_down(since, DAY))
            for row in sorted(rows, key=lambda row: row.day):
                self._days[row.workload_id, row.day] = self._last[row.workload_id] = row

    def idle_since(self, run: GpuRun, second: int) -> int | None:
        """Return since when the run's GPUs are known to have been at zero, up to this time."""
        last = self._last.get(run.workload_id)
        if last is None or last.idle_since is None or last.known_until < second:
            return None
        return max(last.idle_since, run.start)

    def add(self, workload_id: int, start: int, utilization: float, idle_since: int | None) -> None:
        key = workload_id, round_down(start, DAY)
        if key not in self._days:
            self._days[key] = GpuChartDay(workload_id=workload_id, day=key[1], steps=UNKNOWN_DAY)
        row = self._last[workload_id] = self._days[key]
        steps = bytearray(row.steps)
        steps[start % DAY // STEP_SECONDS] = round(utilization * FULLY_BUSY)
        row.steps, row.known_until, row.idle_since = bytes(steps), start + STEP_SECONDS, idle_since
        self._changed.add(key)

    def rows(self) -> Iterator[_Row]:
        columns = "workload_id", "day", "steps", "known_until", "idle_since"
        for key in self._changed:
            yield {column: getattr(self._days[key], column) for column in columns}


class _UsageSums:
    """Adds up busy and measured GPU-seconds by quarter of an hour, on top of those stored."""

    def __init__(self) -> None:
        self._added: defaultdict[_UsageKey, tuple[list[float], list[float]]] = defaultdict(
            lambda: ([0.0] * QUARTERS, [0.0] * QUARTERS)
        )

    def add(self, key: _UsageKey, second: int, busy: float, measured: float) -> None:
        for quarters, seconds in zip(self._added[key], (busy, measured), strict=True):
            quarters[second % DAY // QUARTER_HOUR] += seconds

    def rows(self) -> Iterator[_Row]:
        stored = self._stored()
        for key, added in self._added.items():
            earlier = unpack_gpu_quarters(stored[key]) if key in stored else ([0] * QUARTERS,) * 2
            busy, measured = (
                [old + round(new) for old, new in zip(before, more, strict=True)]
                for before, more in zip(earlier, added, strict=True)
            )
            sums = {"busy": sum(busy), "measured": sum(measured)}
            packed = {"quarters": pack_gpu_quarters(busy, measured)}
            yield dict(zip(_USAGE_KEY, key, strict=True)) | sums | packed

    def _stored(self) -> Mapping[tuple[Any, ...], bytes | memoryview]:
        days = {day for _, day, _, _ in self._added}
        return {
            row[:-1]: row[-1]
            for batch in batched({dimension for dimension, *_ in self._added})
            for row in GpuUsageDay.objects.filter(dimension__in=batch, day__in=days).values_list(
                *_USAGE_KEY, "quarters"
            )
        }
