"""The work that is submitted: vcjobs at random, and a few things that stay."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from random import Random
from statistics import mean

from dashboard.demo.objects import uid_of
from dashboard.demo.volcano.organisation import PRIORITIES, Amounts, Team, cores, gpus

_QUICK_JOBS_PER_HOUR = 12
_FOR_GOOD = timedelta(days=3650)


class Owner(Enum):
    """What a PodGroup was made for."""

    VCJOB = auto()
    POD = auto()
    DEPLOYMENT = auto()


@dataclass(eq=False)
class Job:
    namespace: str
    queue: str
    name: str
    uid: str
    created_at: datetime
    runtime: timedelta
    pod: Amounts  # What each pod requests.
    needed: int = 1
    replicas: int = 1
    owner: Owner = Owner.VCJOB
    priority_class: str = "batch-normal"
    fails: bool = False
    is_quick: bool = False
    is_relay: bool = False
    placed: int = 0
    enqueued_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    lacks: str = ""  # The resource that the nodes were short of, if they were tried.

    @property
    def phase(self) -> str:
        """Its PodGroup's."""
        if self.started_at:
            return "Completed" if self.finished_at else "Running"
        return "Inqueue" if self.enqueued_at else "Pending"

    @property
    def has_pod_group(self) -> bool:
        return not (self.finished_at and self.owner is Owner.VCJOB)

    def requests(self, pods: int) -> Amounts:
        return {resource: amount * pods for resource, amount in self.pod.items()}


def fixtures(start: datetime, today: datetime) -> list[Job]:
    """A service, a forgotten shell, three jobs that keep `mapping` Closing, and one too big."""

    def job(namespace: str, queue: str, name: str, at: datetime, pod: Amounts) -> Job:
        return Job(namespace, queue, name, uid_of(name), at, _FOR_GOOD, pod)

    service = job("serving", "inference", "caption-api", start, gpus(1, 8))
    service.owner, service.replicas = Owner.DEPLOYMENT, 6
    shell = job("vision", "sandbox", "debug-shell", today - timedelta(hours=30), cores(2))
    plot = job("maps", "mapping", "coverage-plot", today - timedelta(hours=26), cores(4))
    shell.owner = plot.owner = Owner.POD
    plot.runtime = timedelta(hours=3)
    rebuild = job("maps", "mapping", "planet-rebuild", today - timedelta(days=2), gpus(1, 8))
    rebuild.needed = rebuild.replicas = 4
    rebuild.runtime = timedelta(days=4)
    too_big = job("vision", "sandbox", "depth-net-full", today - timedelta(hours=3), gpus(2, 8))
    too_big.needed = too_big.replicas = 6
    shut_out = job("maps", "mapping", "lane-import", today - timedelta(hours=7), gpus(2, 8))
    shut_out.needed = shut_out.replicas = 5
    return [service, shell, plot, rebuild, too_big, shut_out]


def relay_job(number: int, at: datetime) -> Job:
    """Its runtime is set when it starts."""
    name = f"caption-batch-{number}"
    return Job("serving", "inference", name, uid_of(name), at, timedelta(), cores(4), is_relay=True)


def submissions(
    team: Team, start: datetime, end: datetime, today: datetime, random: Random, *, quick: bool
) -> Iterator[Job]:
    """Long jobs fill the GPUs. Quick ones need none, and so keep the pages moving."""
    size = mean(replicas for _, replicas in team.gangs) * team.gpus_per_pod
    steady = team.appetite / (size * team.hours)
    per_hour = _QUICK_JOBS_PER_HOUR if quick else steady * _rhythm(team, start - today)
    at = start
    while (at := at + timedelta(hours=random.expovariate(per_hour))) < end:
        uid = str(uuid.UUID(int=random.getrandbits(128), version=4))
        needed, replicas = (2, 2) if quick else random.choice(team.gangs)
        yield Job(
            namespace=team.namespace,
            queue=team.queue,
            name=f"{random.choice(team.jobs)}{'-prepare' if quick else ''}-{uid[:4]}",
            uid=uid,
            created_at=at,
            runtime=timedelta(seconds=random.uniform(30, 200))
            if quick
            else timedelta(hours=team.hours * random.uniform(0.4, 1.6)),
            pod=cores(4) if quick else gpus(team.gpus_per_pod, 8),
            needed=needed,
            replicas=replicas,
            priority_class=random.choices(list(PRIORITIES), (3, 6, 1))[0],
            fails=random.random() < 0.08,
            is_quick=quick,
        )


def _rhythm(team: Team, since_today: timedelta) -> float:
    """Counted from today, so that the demo always opens at the same busy moment."""
    days = since_today / timedelta(days=1)
    return (1 + 0.4 * math.cos(math.tau * days)) * (
        1 + 0.4 * math.sin(math.tau * days / 3.7 + len(team.namespace))
    )
