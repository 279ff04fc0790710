"""Lists the jobs whose GPUs have been at zero for an hour, with what that has cost."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from dashboard.domain.history.series import HOUR, to_epoch
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import Allocation
from dashboard.models import Cluster, GpuUse, Installation, Price, Workload
from dashboard.models.prices import PriceList
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.gpu_use.collection import has_current_use
from dashboard.queries.queues.first_workloads import load_workloads


class IdleRun(NamedTuple):
    """Describes an idle workload on the cluster where its pods are."""

    workload_id: int
    uid: str
    namespace: str
    cluster_queue: str
    job_kind: str
    job_name: str
    origin: str
    idle_since: datetime
    measured_at: datetime
    held: Sequence[Allocation]


@dataclass
class IdleJob:
    """Describes an idle job for one request."""

    installation: Installation  # This is where it runs.
    run: IdleRun
    workload_id: int  # It is listed as this workload, which may be its MultiKueue manager's.
    # `rank_idle_jobs` sets these three.
    cost: Decimal | None = None
    currency: str = ""
    priced_hours: Decimal = ZERO  # The cost is that of so many of its GPU-hours.
    workload: Workload | None = None  # `attach_workloads` sets it.

    @property
    def amounts(self) -> dict[str, Decimal]:
        return add_up({held.resource: held.amount} for held in self.run.held)

    @property
    def gpus(self) -> Decimal:
        return sum((held.amount for held in self.run.held), ZERO)

    @property
    def idle_seconds(self) -> int:
        return to_epoch(self.run.measured_at) - to_epoch(self.run.idle_since)

    @property
    def idle_for(self) -> timedelta:
        return timedelta(seconds=self.idle_seconds)

    @property
    def gpu_hours(self) -> Decimal:
        return round(self.gpus * self.idle_seconds / HOUR, 3)

    @property
    def is_partly_priced(self) -> bool:
        return self.cost is not None and self.priced_hours < self.gpu_hours

    @property
    def could_start_query(self) -> dict[str, str]:
        """Return the parameters that ask who could start in its place."""
        return {"cluster": self.installation.cluster.name, "workload": self.run.uid}


class IdleTotal(NamedTuple):
    jobs: int
    gpus: Decimal
    gpu_hours: Decimal
    cost: Decimal | None
    currency: str
    is_partly_priced: bool

    @classmethod
    def of(cls, jobs: Sequence[IdleJob]) -> "IdleTotal":
        costs = [job.cost for job in jobs if job.cost is not None]
        return cls(
            len(jobs),
            sum((job.gpus for job in jobs), ZERO),
            sum((job.gpu_hours for job in jobs), ZERO),
            sum(costs, ZERO) if costs else None,
            max((job.currency for job in jobs), default=""),
            bool(costs) and any(job.priced_hours < job.gpu_hours for job in jobs),
        )


@per_data_version
def _idle_runs(installation: Installation) -> Sequence[IdleRun]:
    rows = GpuUse.current().filter(
        cluster=installation.cluster, workload__scheduler=installation.adapter.name, is_idle=True
    )
    names = "uid", "namespace", "cluster_queue", "job_kind", "job_name", "origin"
    columns = "workload", *(f"workload__{name}" for name in names), "idle_since", "measured_at"
    held = defaultdict(list)
    for flavor, resource, gpus, *run in rows.values_list(
        "flavor", "resource", "measured", *columns
    ):
        held[tuple(run)].append(Allocation(flavor, resource, Decimal(f"{gpus:.3f}")))
    return [IdleRun._make((*run, allocations)) for run, allocations in held.items()]


def find_idle_jobs(access: Access, installations: Sequence[Installation]) -> list[IdleJob]:
    """Return the idle jobs that the user sees, of those that run or are managed there."""
    wanted = {(entry.cluster.pk, entry.adapter.name) for entry in installations}
    may_dispatch = any(not entry.setup.dispatch.is_known_not_to_dispatch for entry in installations)
    found = []
    for cluster in filter(has_current_use, access.visible_clusters):
        for installation in cluster.installations:
            is_wanted = (cluster.pk, installation.adapter.name) in wanted
            for run in _idle_runs(installation) if is_wanted or may_dispatch else ():
                if (is_wanted or run.origin) and access.sees(cluster, run.namespace):
                    found.append((installation, run, is_wanted))
    copy_ids = [run.workload_id for _, run, _ in found if run.origin and may_dispatch]
    copies = load_workloads(access, copy_ids)
    access.links.attach(copies)
    managers = {
        copy.pk: copy.manager.pk
        for copy in copies
        if copy.manager and (copy.manager.cluster_id, copy.manager.scheduler) in wanted
    }
    jobs = {}  # A worker that is read under two names has the same job twice.
    for installation, run, is_wanted in found:
        if is_wanted or run.workload_id in managers:
            listed_as = managers.get(run.workload_id, run.workload_id)
            jobs[listed_as] = IdleJob(installation, run, listed_as)
    return list(jobs.values())


def rank_idle_jobs(access: Access, clusters: Sequence[Cluster]) -> list[IdleJob]:
    """Return the clusters' idle jobs with their costs, the costliest first.

    For the order alone, GPU-hours without a price count at the mean price of those with one."""
    installations = [entry for cluster in clusters for entry in cluster.installations]
    jobs = list(_once_each(find_idle_jobs(access, installations)))
    price_lists = _price_lists({job.installation.cluster.pk for job in jobs})
    for job in jobs:
        if prices := price_lists.get(job.installation.cluster.pk):
            _set_cost(job, prices)
    total_cost = sum(job.cost or ZERO for job in jobs)
    mean_price = total_cost / sum(job.priced_hours for job in jobs) if total_cost else ZERO

    def costliest_first(job: IdleJob) -> tuple[Decimal, Decimal, int]:
        estimate = (job.cost or ZERO) + (job.gpu_hours - job.priced_hours) * mean_price
        return -estimate, -job.gpu_hours, job.workload_id

    return sorted(jobs, key=costliest_first)


def _once_each(jobs: Sequence[IdleJob]) -> Iterator[IdleJob]:
    """Leave out the second workload of a job that both schedulers queue."""
    first_scheduler: dict[tuple[int, str, str, str], str] = {}
    for job in jobs:
        key = job.installation.cluster.pk, job.run.namespace, job.run.job_kind, job.run.job_name
        scheduler = job.installation.adapter.name
        if first_scheduler.setdefault(key, scheduler) == scheduler:
            yield job


def _price_lists(cluster_ids: set[int]) -> Mapping[int, PriceList]:
    by_cluster = defaultdict(list)
    for price in Price.objects.filter(cluster__in=cluster_ids):
        by_cluster[price.cluster_id].append(price)
    return {cluster_id: PriceList(prices) for cluster_id, prices in by_cluster.items()}


def _set_cost(job: IdleJob, prices: PriceList) -> None:
    """Charge each part of the idle time at the price that was in force then."""
    since, until = to_epoch(job.run.idle_since), to_epoch(job.run.measured_at)
    cost = priced_seconds = ZERO
    for start, end in pairwise([since, *prices.changes(since, until), until]):
        for held in job.run.held:
            if (rate := prices.rate(held.flavor, held.resource, start)) is not None:
                priced_seconds += held.amount * (end - start)
                cost += rate * held.amount * (end - start) / HOUR
    if priced_seconds:
        job.cost, job.currency = round(cost, 2), prices.currency
        job.priced_hours = round(priced_seconds / HOUR, 3)


def attach_workloads(access: Access, jobs: Sequence[IdleJob]) -> None:
    workloads = load_workloads(access, [job.workload_id for job in jobs])
    for job, workload in zip(jobs, workloads, strict=True):
        job.workload = workload
