"""Builds clusters in which some jobs leave their GPUs idle. All are read at minute 180."""

from datetime import timedelta

from dashboard.collect.gpu_use.storing import store_gpu_use
from dashboard.domain.history.series import DAY, round_down, to_epoch
from dashboard.models import Cluster, GpuChartDay, GpuCollection, GpuUse, Run
from dashboard.models.data_versions import renew_data_version
from dashboard.models.gpu_use import UNKNOWN_DAY
from tests.support import builders as b
from tests.support.dumps import load, minute
from tests.support.gpu_samples import samples, second

NOW = 180
_POD_SUFFIXES = [f"bcdf{letter}" for letter in "ghjklmnp"]


def running(name, gpus, namespace="ours", queue="research", on="a100"):
    return b.workload(name, namespace, "main", {b.GPU: str(gpus)}, admitted_in=queue, on=on)


def waiting(name, gpus, namespace="ours", **spec):
    return b.workload(name, namespace, "main", {b.GPU: str(gpus)}, **spec)


def job_samples(name, gpus, utilization, start=0, end=NOW, namespace="ours"):
    """Return the samples of a Job that has one pod for each GPU."""
    pods = (f"{name}-{suffix}" for suffix in _POD_SUFFIXES[:gpus])
    return [
        sample
        for pod in pods
        for sample in samples(pod, utilization, start, end, namespace=namespace)
    ]


def measure(found, cluster="prod", now=NOW):
    store_gpu_use(Cluster.objects.get(name=cluster), found, second(now))


def mark_idle(workload, now):
    """Store that a workload has left one GPU idle for two hours, whatever it holds."""
    cluster, day = workload.cluster, round_down(to_epoch(now), DAY)
    GpuCollection.objects.update_or_create(cluster=cluster, defaults={"measured_at": now})
    GpuUse.objects.create(
        cluster=cluster,
        workload=workload,
        run=Run.objects.filter(uid=workload.uid, dimension__cluster=cluster).latest("since"),
        resource=b.GPU,
        busy=0,
        measured=1,
        measured_at=now,
        utilization=0,
        is_idle=True,
        idle_since=now - timedelta(hours=2),
    )
    steps = b"\0" + UNKNOWN_DAY[1:]
    GpuChartDay.objects.create(workload=workload, day=day, steps=steps, known_until=day)
    renew_data_version(cluster)


def full_cohort():
    """Build a cohort whose 14 A100 and 1 T4 are all held, and three jobs that wait for A100."""
    return [
        b.flavor("a100"),
        b.flavor("t4"),
        b.cohort("root"),
        b.cluster_queue("research", b.quota(8, b.GPU, "a100"), cohort="root"),
        b.cluster_queue("secret-queue", b.quota(6, b.GPU, "a100"), cohort="root"),
        b.cluster_queue("small", b.quota(1, b.GPU, "t4")),
        b.local_queue("ours", "main", "research"),
        b.local_queue("secret-space", "main", "secret-queue"),
        b.local_queue("lab", "main", "small"),
        running("notebook", 2),
        running("train", 4),
        running("unmeasured", 2),
        running("secret-idle", 4, "secret-space", "secret-queue"),
        running("secret-resting", 2, "secret-space", "secret-queue"),
        running("forgotten", 1, "lab", "small", "t4"),
        waiting("next", 1),
        waiting("secret-next", 1, "secret-space"),
        waiting("large", 4, priority=-1),
    ]


def full_cohort_samples():
    """`notebook` is idle for 3 h, `secret-idle` for 2 h, and `forgotten` for 3 h."""
    theirs = {"namespace": "secret-space"}
    return [
        *job_samples("notebook", 2, 0),
        *job_samples("train", 4, 0.75, end=60),
        *job_samples("train", 4, 0.5, start=90),
        *job_samples("secret-idle", 4, 0.9, end=60, **theirs),
        *job_samples("secret-idle", 4, 0, start=60, **theirs),
        *job_samples("secret-resting", 2, 0.9, end=150, **theirs),
        *job_samples("secret-resting", 2, 0, start=150, **theirs),
        *job_samples("forgotten", 1, 0, namespace="lab"),
    ]


def load_full_cohort():
    load(*full_cohort(), at=minute(NOW))
    measure(full_cohort_samples())
