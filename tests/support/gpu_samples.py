"""Builds jobs that hold GPUs and samples of their use, and reads what is stored of them."""

from dashboard.domain.gpu_use import GpuSample
from dashboard.domain.history.series import to_epoch
from dashboard.models import GpuChartDay, GpuUsageDay, GpuUse
from tests.support import builders as b
from tests.support.dumps import minute
from tests.support.history import job


def second(minutes):
    return to_epoch(minute(minutes))


def gpu_queues():
    quota = b.quota(100, b.GPU)
    return [b.flavor(), b.cluster_queue("a", quota), b.local_queue("ours", "main", "a")]


def gpu_job(name, gpus=1, resource=b.GPU, **times):
    return job(name, requests={resource: str(gpus)}, **{"admitted": 0} | times)


def samples(pod, utilization, start, end, *, device=None, namespace="ours", **more):
    """Return a pod's samples of one GPU for each step between these minutes."""
    numbers = {"mean": utilization, "peak": utilization} | more
    return [
        GpuSample(namespace, pod, device or f"GPU-{pod}", second(at), **numbers)
        for at in range(start + 5, end + 1, 5)
    ]


def latest_use():
    """Return each measured job's utilization, and whether it is idle."""
    rows = GpuUse.current().values_list("workload__job_name", "utilization", "is_idle")
    return {name: (round(utilization, 4), is_idle) for name, utilization, is_idle in rows}


def chart(job_name):
    """Return the job's utilization by the minute at which each known step begins."""
    days = GpuChartDay.objects.filter(workload__job_name=job_name)
    return {(at - second(0)) // 60: value for day in days for at, value in day.points()}


def gpu_minutes(resource=b.GPU):
    """Return all busy and all measured GPU-minutes."""
    rows = GpuUsageDay.objects.filter(resource=resource)
    return sum(row.busy for row in rows) / 60, sum(row.measured for row in rows) / 60
