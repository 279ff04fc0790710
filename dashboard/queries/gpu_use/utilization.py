"""Reads the GPU utilization of workloads: the latest, and over time."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from django.db.models import QuerySet

from dashboard.domain.gpu_use import STEP_SECONDS, GpuReading, is_measurable
from dashboard.domain.history.series import DAY, from_epoch, round_down, to_epoch
from dashboard.domain.workloads import WorkloadState
from dashboard.models import GpuChartDay, GpuUse, Workload, past
from dashboard.queries.access import Access
from dashboard.queries.gpu_use.collection import collection_of, has_current_use, why_outdated
from dashboard.queries.workloads.pending_queues import sql_list


def attach_gpu_readings(workloads: Sequence[Workload]) -> None:
    """Set `gpu_reading` with at most one query. The workloads' copies must be linked first."""
    runners = {
        workload: runner
        for workload in workloads
        if workload.state == WorkloadState.ADMITTED
        and collection_of((runner := _runner_of(workload)).cluster)
    }
    if moment := past.shown():
        readings = _past_readings(list(runners.values()), moment.at)
    else:
        readings = _current_readings(list(runners.values()))
    for workload, runner in runners.items():
        workload.gpu_reading = readings.get(runner.pk)


def _runner_of(workload: Workload) -> Workload:
    """Return the worker's copy that has a MultiKueue workload's pods, or else the workload."""
    running = (copy for copy in workload.copies if copy.state == WorkloadState.ADMITTED)
    return next(running, workload)


def _current_readings(workloads: Sequence[Workload]) -> Mapping[int, GpuReading]:
    pks = sql_list(workload.pk for workload in workloads if has_current_use(workload.cluster))
    columns = "workload", "utilization", "measured_at", "idle_since", "is_idle"
    rows = GpuUse.current().filter(workload__in=pks).values_list(*columns)
    return {
        pk: GpuReading(round(utilization, 3), measured_at, idle_since if is_idle else None)
        for pk, utilization, measured_at, idle_since, is_idle in rows
    }


def _past_readings(workloads: Sequence[Workload], at: datetime) -> Mapping[int, GpuReading]:
    """Read the last step that had ended by that time, if it is of the same run."""
    start = round_down(to_epoch(at), STEP_SECONDS) - STEP_SECONDS
    end = from_epoch(start + STEP_SECONDS)
    pks = (row.pk for row in workloads if not row.admitted_at or row.admitted_at < end)
    days = GpuChartDay.objects.filter(workload__in=sql_list(pks), day=round_down(start, DAY))
    return {
        day.workload_id: GpuReading(utilization, end)
        for day in days
        if (utilization := dict(day.points()).get(start)) is not None
    }


def _chart_days(workload: Workload) -> QuerySet[GpuChartDay]:
    measured = [row.pk for row in (workload, *workload.copies) if collection_of(row.cluster)]
    return GpuChartDay.objects.filter(workload__in=measured)


def has_gpu_series(workload: Workload) -> bool:
    return _chart_days(workload).exists()


def read_gpu_series(workload: Workload) -> dict[int, float]:
    """Return the utilization in each known step by the Unix time of its start, the oldest first.

    The workload's copies must be linked first."""
    return dict(sorted(point for day in _chart_days(workload) for point in day.points()))


def why_unmeasured(access: Access, workload: Workload) -> str:
    """Say why a running workload has no `gpu_reading`, if its GPUs should have been measured."""
    runner = _runner_of(workload)
    collection = collection_of(runner.cluster)
    has_gpus = any(map(is_measurable, [*workload.held_amounts, *workload.resources.requests]))
    if past.shown() or workload.state != WorkloadState.ADMITTED or not (has_gpus and collection):
        return ""
    if runner.worker_cluster:
        return f"It runs on {runner.worker_cluster}, and is measured only on that cluster."
    if not has_current_use(runner.cluster):
        return why_outdated(access, runner.cluster)
    measured_at = collection.measured_at
    if runner.admitted_at and measured_at and runner.admitted_at > measured_at:
        return "It started after the last measurement. The next comes within a few minutes."
    if collection.error and access.sees_all(runner.cluster):
        return f"Not all of its GPUs are measured. {collection.error}"
    return (
        "Prometheus does not have a series for each of its GPUs. Its pods may not have started, a "
        "node's exporter may be missing, or the exporter cannot tell which pod uses a shared GPU."
    )
