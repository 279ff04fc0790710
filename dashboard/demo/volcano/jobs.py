"""Makes up the jobs that are submitted: vcjobs at random, and a few that the docs name."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from random import Random
from statistics import fmean

from dashboard.demo.objects import stable_uid
from dashboard.demo.volcano.organisation import PRIORITIES, Amounts, Team, cores, gpus

_QUICK_JOBS_PER_HOUR = 12
_FOR_GOOD = timedelta(days=3650)


class PodGroupOwner(Enum):
    """Tells what a PodGroup was made for."""

    VCJOB = auto()
    POD = auto()
    DEPLOYMENT = auto()


@dataclass(eq=False)
class DemoJob:
    namespace: str
    queue: str
    name: str
    uid: str
    created_at: datetime
    runtime: timedelta
    pod: Amounts  # What each pod requests.
    min_available: int = 1
    replicas: int = 1
    owner: PodGroupOwner = PodGroupOwner.VCJOB
    priority_class: str = "batch-normal"
    fails: bool = False
    is_quick: bool = False
    is_relay: bool = False
    placed: int = 0
    enqueued_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    lacking_resource: str = ""  # The resource that the nodes were short of, if they were tried.

    @property
    def phase(self) -> str:
        """The phase of its PodGroup."""
        if self.started_at:
            return "Completed" if self.finished_at else "Running"
        return "Inqueue" if self.enqueued_at else "Pending"

    @property
    def has_pod_group(self) -> bool:
        return not (self.finished_at and self.owner is PodGroupOwner.VCJOB)

    def requests(self, pods: int) -> Amounts:
        return {resource: amount * pods for resource, amount in self.pod.items()}


def showcase_jobs(start: datetime, today: datetime) -> list[DemoJob]:
    """Return a service, a forgotten shell, a job that is too big, and three in `mapping`."""

    def job(namespace: str, queue: str, name: str, at: datetime, pod: Amounts) -> DemoJob:
        return DemoJob(namespace, queue, name, stable_uid(name), at, _FOR_GOOD, pod)

    service = job("serving", "inference", "caption-api", start, gpus(1, 8))
    service.owner, service.replicas = PodGroupOwner.DEPLOYMENT, 6
    shell = job("vision", "sandbox", "debug-shell", today - timedelta(hours=30), cores(2))
    plot = job("maps", "mapping", "coverage-plot", today - timedelta(hours=26), cores(4))
    shell.owner = plot.owner = PodGroupOwner.POD
    plot.runtime = timedelta(hours=3)
    rebuild = job("maps", "mapping", "planet-rebuild", today - timedelta(days=2), gpus(1, 8))
    rebuild.min_available = rebuild.replicas = 4
    rebuild.runtime = timedelta(days=4)
    too_big = job("vision", "sandbox", "depth-net-full", today - timedelta(hours=3), gpus(2, 8))
    too_big.min_available = too_big.replicas = 6
    shut_out = job("maps", "mapping", "lane-import", today - timedelta(hours=7), gpus(2, 8))
    shut_out.min_available = shut_out.replicas = 5
    return [service, shell, plot, rebuild, too_big, shut_out]


def relay_job(number: int, at: datetime) -> DemoJob:
    """Return a short job of the relay. Its runtime is set when it starts."""
    name = f"caption-batch-{number}"
    return DemoJob(
        "serving", "inference", name, stable_uid(name), at, timedelta(), cores(4), is_relay=True
    )


def submissions(
    team: Team, start: datetime, end: datetime, today: datetime, random: Random, *, quick: bool
) -> Iterator[DemoJob]:
    """Yield a team's new jobs. Long ones fill the GPUs, and quick ones keep the pages moving."""
    size = fmean(replicas for _, replicas in team.gangs) * team.gpus_per_pod
    steady = team.mean_gpus / (size * team.hours)
    per_hour = _QUICK_JOBS_PER_HOUR if quick else steady * _load_factor(team, start - today)
    at = start
    while (at := at + timedelta(hours=random.expovariate(per_hour))) < end:
        uid = str(uuid.UUID(int=random.getrandbits(128), version=4))
        min_available, replicas = (2, 2) if quick else random.choice(team.gangs)
        yield DemoJob(
            namespace=team.namespace,
            queue=team.queue,
            name=f"{random.choice(team.jobs)}{'-prepare' if quick else ''}-{uid[:4]}",
            uid=uid,
            created_at=at,
            runtime=timedelta(seconds=random.uniform(30, 200))
            if quick
            else timedelta(hours=team.hours * random.uniform(0.4, 1.6)),
            pod=cores(4) if quick else gpus(team.gpus_per_pod, 8),
            min_available=min_available,
            replicas=replicas,
            priority_class=random.choices(list(PRIORITIES), (3, 6, 1))[0],
            fails=random.random() < 0.08,
            is_quick=quick,
        )


def _load_factor(team: Team, since_today: timedelta) -> float:
    """Vary the load in waves that count from today, so that the demo always opens equally busy."""
    days = since_today / timedelta(days=1)
    return (1 + 0.4 * math.cos(math.tau * days)) * (
        1 + 0.4 * math.sin(math.tau * days / 3.7 + len(team.namespace))
    )
