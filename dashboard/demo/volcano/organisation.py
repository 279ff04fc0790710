"""Defines the simulated queues and teams, and makes up the jobs that they submit."""

import math
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from random import Random
from statistics import fmean

from dashboard.demo.objects import GPU, Amounts, cores, gpus, stable_uid
from dashboard.demo.volcano.nodes import A100, L4, RACK_THAT_IS_DOWN, RACK_WITHOUT_CPU

ROOT = "root"
PRIORITIES = {"batch-low": 100, "batch-normal": 1000, "batch-high": 10_000}
_QUICK_JOBS_PER_HOUR = 12
_FOR_GOOD = timedelta(days=3650)


@dataclass(frozen=True)
class DemoQueue:
    parent: str
    deserved: Amounts = field(default_factory=dict)
    capability: Amounts = field(default_factory=dict)
    guarantee: Amounts = field(default_factory=dict)
    is_in_git: bool = False  # Flux manages it.


QUEUES = {
    ROOT: DemoQueue(""),
    "default": DemoQueue(ROOT),
    "autonomy": DemoQueue(ROOT, gpus(44), gpus(64), gpus(8)),
    "perception": DemoQueue("autonomy", gpus(24), gpus(40), gpus(8)),
    "planning": DemoQueue("autonomy", gpus(12), gpus(16)),
    "mapping": DemoQueue("autonomy", gpus(8), gpus(12)),
    "science": DemoQueue(ROOT, gpus(40), gpus(56), gpus(8)),
    "climate": DemoQueue("science", gpus(16), gpus(32), gpus(8)),
    "molecules": DemoQueue("science", gpus(16), gpus(24), is_in_git=True),
    "astronomy": DemoQueue("science", gpus(8), gpus(16)),
    "platform": DemoQueue(ROOT, gpus(12), gpus(24), gpus(4)),
    "inference": DemoQueue("platform", gpus(8), guarantee=gpus(4)),
    "sandbox": DemoQueue("platform", gpus(4), gpus(8)),
}
# An admin closed these queues that long before today.
CLOSED_AGO = {"astronomy": timedelta(days=3), "mapping": timedelta(hours=5)}


def path(name: str) -> list[str]:
    """Return the queue and its ancestors."""
    return [name, *path(QUEUES[name].parent)] if name else []


def children(name: str) -> list[str]:
    return [child for child, queue in QUEUES.items() if queue.parent == name]


@dataclass(frozen=True)
class Team:
    """Describes what one namespace submits to one queue."""

    namespace: str
    queue: str
    jobs: tuple[str, ...]
    gangs: tuple[tuple[int, int], ...]  # The pods that a job needs, and that it has.
    mean_gpus: int  # The GPUs that it asks for on average.
    gpus_per_pod: int = 1
    hours: float = 8


TEAMS = (
    Team("vision", "perception", ("lane-detector", "depth-net"), ((4, 8), (4, 8), (4, 4)), 26),
    Team("driving", "perception", ("lidar-fusion", "tracker"), ((2, 4), (4, 4)), 16, 2),
    Team("driving", "planning", ("route-policy", "scenario-replay"), ((2, 2), (4, 6)), 10),
    Team("maps", "mapping", ("tile-align", "road-graph"), ((2, 2), (4, 4)), 7),
    Team("weather", "climate", ("ocean-model", "downscale"), ((4, 4), (3, 6)), 28, 2, hours=10),
    Team("chemistry", "molecules", ("docking", "free-energy"), ((4, 4), (5, 8)), 14),
    Team("telescope", "astronomy", ("sky-survey", "lensing"), ((2, 2), (4, 4)), 6),
    Team("vision", "sandbox", ("augment-test", "label-check"), ((1, 1), (2, 2)), 2, hours=5),
)


class PodGroupOwner(Enum):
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
    is_kept: bool = False  # Its owner never deletes it, however long it waits.
    node_selector: Mapping[str, str] = field(default_factory=dict)
    placed: int = 0
    bindings: dict[int, tuple[str, datetime]] = field(default_factory=dict)  # By pod: where, when.
    enqueued_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    refusal: str = ""  # Why no node took its pods, if the nodes were tried.

    @property
    def phase(self) -> str:
        """Return the phase of its PodGroup."""
        if self.started_at:
            return "Completed" if self.finished_at else "Running"
        return "Inqueue" if self.enqueued_at else "Pending"

    @property
    def has_pod_group(self) -> bool:
        return not (self.finished_at and self.owner is PodGroupOwner.VCJOB)

    def requests(self, pods: int) -> Amounts:
        return {resource: amount * pods for resource, amount in self.pod.items()}


def showcase_jobs(start: datetime, today: datetime) -> list[DemoJob]:
    """Return a service, a forgotten shell, a hung job, one too big, and three in `mapping`."""

    def job(namespace: str, queue: str, name: str, at: datetime, pod: Amounts) -> DemoJob:
        selector = A100 if GPU in pod else {}
        uid = stable_uid(name)
        return DemoJob(namespace, queue, name, uid, at, _FOR_GOOD, pod, node_selector=selector)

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
    hung = job("weather", "climate", "forecast-tuning", today - timedelta(hours=28), gpus(1, 8))
    hung.min_available = hung.replicas = 4
    hung.priority_class, hung.is_kept = "batch-high", True
    return [service, shell, plot, rebuild, too_big, shut_out, hung]


def jobs_that_lack_nodes(today: datetime) -> list[DemoJob]:
    """Return a job for each way in which the nodes fall short."""

    def job(queue: str, name: str, size: int, nodes: Mapping[str, str], hours_ago: int) -> DemoJob:
        namespace = next(team.namespace for team in TEAMS if team.queue == queue)
        at, pod = today - timedelta(hours=hours_ago), gpus(size, 8)
        new = DemoJob(namespace, queue, name, stable_uid(name), at, _FOR_GOOD, pod)
        new.node_selector, new.priority_class, new.is_kept = nodes, "batch-high", True
        return new

    return [
        job("sandbox", "pose-estimator", 4, L4, 16),
        job("molecules", "ligand-replay", 2, RACK_THAT_IS_DOWN, 11),
        job("planning", "scenario-index", 1, RACK_WITHOUT_CPU, 6),
        job("climate", "storm-single-node", 12, A100, 2),
    ]


def relay_job(number: int, at: datetime) -> DemoJob:
    """Return a short job of the relay. Its runtime is set when it starts."""
    name, pod = f"caption-batch-{number}", cores(4)
    uid = stable_uid(name)
    return DemoJob("serving", "inference", name, uid, at, timedelta(), pod, is_relay=True)


def submissions(
    team: Team, start: datetime, end: datetime, today: datetime, random: Random, *, quick: bool
) -> Iterator[DemoJob]:
    """Yield a team's new jobs. Long ones fill the GPUs, and quick ones keep the pages moving."""
    mean_job_gpus = fmean(replicas for _, replicas in team.gangs) * team.gpus_per_pod
    mean_per_hour = team.mean_gpus / (mean_job_gpus * team.hours)
    per_hour = _QUICK_JOBS_PER_HOUR if quick else mean_per_hour * _load_factor(team, start - today)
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
            node_selector={} if quick else A100,
        )


def _load_factor(team: Team, since_today: timedelta) -> float:
    """Vary the load in waves that count from today, so that the demo always opens equally busy."""
    days = since_today / timedelta(days=1)
    daily = 1 + 0.4 * math.cos(math.tau * days)
    return daily * (1 + 0.4 * math.sin(math.tau * days / 3.7 + len(team.namespace)))
