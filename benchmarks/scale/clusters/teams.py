"""Makes up teams and their jobs, for either scheduler. Each team has a queue and a namespace."""

import random
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import ClassVar, NamedTuple, Protocol

from benchmarks.servers.control_plane import Json
from dashboard.demo.objects import GPU, namespace
from dashboard.demo.store import timestamp

COHORTS = 10
JOBS_PER_TEAM = 50
FINISHED_SHARE = 0.3
NODE_LABELS = {"example.com/accelerator": "a100"}
_NOMINAL = 40
# The most pods that a queue runs, by its place in its cohort. A lender comes before each borrower,
# so a cohort of any size stays within its quota.
_CEILINGS = (20, 60, 40, 40)
_OLDEST = timedelta(hours=4)


class Size(NamedTuple):
    priority: int
    pods: int
    share: int


SIZES = {"small": Size(50, 2, 35), "medium": Size(100, 10, 11), "large": Size(200, 40, 4)}


def resources(pods: int) -> dict[str, str]:
    """Every pod is the same, so quota is counted in pods."""
    return {"cpu": str(8 * pods), "memory": f"{32 * pods}Gi", GPU: str(pods)}


@dataclass(eq=False)
class Job:
    name: str
    uid: str
    size: str  # Also its priority class.
    created_at: datetime
    admitted_at: datetime | None = None
    finished_at: datetime | None = None
    is_from_fill: bool = False
    nodes: Sequence[str] = ()  # One for each of its pods, if they are bound.

    @property
    def pods(self) -> int:
        return SIZES[self.size].pods

    @property
    def state(self) -> str:
        return "finished" if self.finished_at else "admitted" if self.admitted_at else "pending"


def new_job(rng: random.Random, size: str, created_at: datetime) -> Job:
    uid = str(uuid.UUID(int=rng.getrandbits(128), version=4))
    name = f"{rng.choice(('train', 'tune', 'eval', 'embed'))}-{uid[-12:]}"
    return Job(name, uid, size, created_at)


class QueueLoad(NamedTuple):
    """Holds the counts that a queue's status reports."""

    pending: int
    admitted: int
    pods: int


@dataclass
class Team:
    """Holds a team's jobs, oldest first."""

    index: int
    nominal: int = _NOMINAL
    pending: list[Job] = field(default_factory=list)
    admitted: list[Job] = field(default_factory=list)
    finished: list[Job] = field(default_factory=list)

    @property
    def queue(self) -> str:
        return f"cq-{self.index:04}"

    @property
    def namespace(self) -> str:
        return f"team-{self.index:04}"

    @property
    def cohort(self) -> str:
        return f"cohort-{self.index % COHORTS}"

    @property
    def jobs(self) -> list[Job]:
        return self.finished + self.admitted + self.pending

    @property
    def load(self) -> QueueLoad:
        return QueueLoad(
            len(self.pending), len(self.admitted), sum(job.pods for job in self.admitted)
        )

    @property
    def free_pods(self) -> int:
        """Return how many more pods the team may run now."""
        ceiling = _CEILINGS[self.index // COHORTS % len(_CEILINGS)] * self.nominal // _NOMINAL
        return ceiling - self.load.pods

    def add(self, job: Job) -> None:
        getattr(self, job.state).append(job)


def busy_team(index: int, jobs: int = JOBS_PER_TEAM) -> Team:
    team = Team(index)
    for job in _past_jobs(index, jobs, round(jobs * FINISHED_SHARE)):
        _submit(team, job)
    return team


def team_with_backlog(pending: int) -> Team:
    """Make a team with so many pending jobs, and enough others for 500 changes to 500 jobs."""
    team = Team(0, nominal=2000)
    for job in _past_jobs(0, pending + 650, 150):
        if len(team.pending) < pending:
            _submit(team, job)
    return team


def _past_jobs(seed: int, jobs: int, finished: int) -> Iterator[Job]:
    rng, now = random.Random(seed), datetime.now(UTC)
    sizes = rng.choices(list(SIZES), [size.share for size in SIZES.values()], k=jobs)
    for index, size in enumerate(sizes):
        job = new_job(rng, size, now - _OLDEST * (1 - (index + rng.random()) / jobs))
        job.is_from_fill = True
        if index < finished:
            job.admitted_at = job.created_at + timedelta(minutes=rng.uniform(0, 20))
            job.finished_at = job.admitted_at + timedelta(minutes=rng.uniform(5, 60))
        yield job


def _submit(team: Team, job: Job) -> None:
    if not job.finished_at and job.pods <= team.free_pods:
        job.admitted_at = job.created_at
    team.add(job)


class Manifests(Protocol):
    """Turns teams into one scheduler's objects."""

    scheduler: ClassVar[str]
    tables: ClassVar[dict[str, list[str]]]  # Our tables, with the kinds that have rows in them.

    def shared(self, teams: Sequence[Team]) -> Iterator[Json]: ...

    def queues(self, team: Team) -> list[Json]: ...

    def job_objects(self, team: Team, job: Job) -> list[Json]:
        """Return the objects of a job. The first has the job's UID."""

    def pod_template(self, job: Job, template: Json) -> Json:
        """Return the template with what the job's controller and the scheduler add to its pods."""


def all_objects(
    manifests: Manifests, teams: Sequence[Team], hardware: Iterable[Json] = ()
) -> Iterator[Json]:
    """Yield the cluster's objects as an API server would have stored them."""
    for document in chain(_as_written(manifests, teams), hardware):
        metadata = document["metadata"]
        metadata.setdefault("uid", str(uuid.uuid4()))
        metadata.setdefault("creationTimestamp", timestamp(datetime.now(UTC)))
        metadata["generation"] = 1
        yield document


def _as_written(manifests: Manifests, teams: Sequence[Team]) -> Iterator[Json]:
    yield from manifests.shared(teams)
    for team in teams:
        yield namespace(team.namespace, team=team.namespace)
        yield from manifests.queues(team)
        for job in team.jobs:
            yield from manifests.job_objects(team, job)


def identity(job: Job) -> Json:
    return {"uid": job.uid, "creationTimestamp": timestamp(job.created_at)}


def owned_by(api_version: str, kind: str, name: str, uid: str) -> Json:
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}
    return {"ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]}


def slim_template(job: Job) -> Json:
    return {"spec": {"containers": [{"name": "trainer", "resources": {"requests": resources(1)}}]}}


def usual_template(job: Job) -> Json:
    """Return a job's pod template, which is most of its bytes."""
    rng = random.Random(job.uid)
    container = {
        "name": "trainer",
        "image": f"example.com/ml/trainer:1.{rng.randrange(40)}.{rng.randrange(10)}",
        "command": ["python", "-m", "trainer.main"],
        "args": [f"--seed={rng.getrandbits(32)}", f"--output=/data/runs/{job.name}"],
        "env": [
            {"name": f"HYPERPARAMETER_{number}", "value": f"{rng.random():.8f}"}
            for number in range(rng.randint(4, 30))
        ],
        "resources": {"requests": resources(1), "limits": resources(1)},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    zones = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["west-1", "west-2"]}
    nodes = {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}
    return {
        "metadata": {
            "labels": {"batch.kubernetes.io/job-name": job.name},
            "annotations": {
                "example.com/submitted-by": f"user-{rng.randrange(500)}@example.com",
                "example.com/commit": f"{rng.getrandbits(160):040x}",
            },
        },
        "spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}},
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "datasets"}}],
            "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
            "restartPolicy": "Never",
            "dnsPolicy": "ClusterFirst",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "terminationGracePeriodSeconds": 30,
        },
    }
