"""Stores the GPU utilization of the demo's history, as collections would have.

Two weeks have over a million samples, so only the latest use goes through `store_gpu_use`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any

import msgspec

from dashboard.collect.bulk import upsert
from dashboard.collect.gpu_use.attribution import GpuRun, read_gpu_runs
from dashboard.collect.gpu_use.exporters import read_series
from dashboard.collect.gpu_use.prometheus import PrometheusSeries
from dashboard.collect.gpu_use.storing import store_gpu_use
from dashboard.demo.gpu_use.profiles import profile_of
from dashboard.demo.gpu_use.prometheus import utilization_series
from dashboard.demo.store import Store
from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import DAY, QUARTER_HOUR, round_down, to_epoch
from dashboard.models import Cluster, GpuChartDay, GpuCollection, GpuUsageDay
from dashboard.models.gpu_use import FULLY_BUSY, UNKNOWN_DAY, pack_gpu_quarters
from dashboard.models.history import QUARTERS

_Row = dict[str, Any]
_USAGE_KEY = "dimension_id", "day", "flavor", "resource"


def store_past_gpu_use(cluster: Cluster, store: Store, start: datetime, today: datetime) -> None:
    """Store the charts and sums of the cluster's stored runs, and then their latest use."""
    now, past = to_epoch(today), _PastUse()
    last_step = round_down(now, STEP_SECONDS)
    for run in sorted(read_gpu_runs(cluster, to_epoch(start), now), key=lambda run: run.start):
        if run.ready_at is not None:
            past.add_run(run, range(run.ready_at, min(run.end, last_step)))
    upsert(GpuChartDay, past.chart_rows())
    upsert(GpuUsageDay, past.usage_rows())
    GpuCollection.objects.create(cluster=cluster, collected_until=last_step)
    answer = msgspec.convert(list(utilization_series(store, [now])), list[PrometheusSeries])
    samples = (sample for series in read_series(answer, [now]) for sample in series.samples)
    store_gpu_use(cluster, samples, now)


class _PastUse:
    """Collects the rows of `GpuChartDay` and `GpuUsageDay`. Runs are added in order of time."""

    def __init__(self) -> None:
        self._charts: dict[tuple[int, int], _Row] = {}  # By workload and day.
        self._usage: defaultdict[tuple[int, int, str, str], tuple[list[float], list[float]]]
        self._usage = defaultdict(lambda: ([0.0] * QUARTERS, [0.0] * QUARTERS))

    def add_run(self, run: GpuRun, running: range) -> None:
        """Add a run whose pods ran during this span of Unix times."""
        profile, idle_since = profile_of(run.job_name), None
        for since, until in _parts(run, running):
            day = round_down(since, DAY)
            steps = range(round_down(since, STEP_SECONDS), until, STEP_SECONDS)
            means = [profile.utilization(step + STEP_SECONDS, running.start) for step in steps]
            seconds = [STEP_SECONDS] * len(steps)
            seconds[0] -= since - steps[0]
            seconds[-1] -= steps[-1] + STEP_SECONDS - until
            for (flavor, resource), gpus in run.held(until).items():
                busy, measured = self._usage[run.dimension_id, day, flavor or "", resource]
                for step, mean, length in zip(steps, means, seconds, strict=True):
                    quarter = (step - day) // QUARTER_HOUR
                    busy[quarter] += mean * gpus * length
                    measured[quarter] += gpus * length
            for step, mean in zip(steps, means, strict=True):
                idle_since = None if mean else idle_since or max(step, running.start)
            self._add_to_chart(run.workload_id, steps, means, idle_since)

    def _add_to_chart(
        self, workload_id: int, steps: range, means: list[float], idle_since: int | None
    ) -> None:
        day, first = round_down(steps[0], DAY), steps[0] % DAY // STEP_SECONDS
        row = self._charts.setdefault((workload_id, day), {"steps": UNKNOWN_DAY})
        chart = bytearray(row["steps"])
        chart[first : first + len(steps)] = [round(mean * FULLY_BUSY) for mean in means]
        row.update(steps=bytes(chart), known_until=steps[-1] + STEP_SECONDS, idle_since=idle_since)

    def chart_rows(self) -> Iterator[_Row]:
        for (workload_id, day), row in self._charts.items():
            yield {"workload_id": workload_id, "day": day, **row}

    def usage_rows(self) -> Iterator[_Row]:
        for key, columns in self._usage.items():
            busy, measured = (list(map(round, column)) for column in columns)
            sums = {"busy": sum(busy), "measured": sum(measured)}
            packed = {"quarters": pack_gpu_quarters(busy, measured)}
            yield dict(zip(_USAGE_KEY, key, strict=True)) | sums | packed


def _parts(run: GpuRun, span: range) -> Iterator[tuple[int, int]]:
    """Split the span at each midnight in UTC, and wherever the run's size changes."""
    changes = (run.reserved_at + change.after for change in run.size_changes)
    midnights = range(round_down(span.start, DAY), span.stop, DAY)
    starts = {at for at in (span.start, *changes, *midnights) if at in span}
    return pairwise([*sorted(starts), span.stop])
