"""Makes up the jobs that the simulated teams submit."""

import math
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from itertools import count
from random import Random
from typing import NamedTuple

from dashboard.demo import relay
from dashboard.demo.kueue.nodes import RACK_THAT_IS_DOWN, RACK_WITHOUT_CPU
from dashboard.demo.kueue.organisation import CORES_PER_UNIT, JOB_NAMES, PRIORITIES, TEAMS, Team
from dashboard.demo.objects import GIB, GPU, Amounts, stable_uid
from dashboard.domain.queues import FlavorResource

_GIB_PER_CORE = 6
_QUICK_JOBS_PER_HOUR = 20
_QUICK_JOBS_SINCE = timedelta(minutes=75)  # Earlier history is stored too coarsely to show them.
# Old jobs are so many times longer and rarer, which keeps the load and shortens the demo's start.
_OLD_JOBS_BEFORE, _STRETCH_OF_OLD_JOBS = timedelta(days=3), 2
_FINISHED_JOBS_STAY = timedelta(minutes=20)
_FOR_GOOD = timedelta(days=3650)
_PATIENCE = timedelta(hours=20)  # Then its owner deletes a job that still waits.
_MAX_WAITING, _MAX_QUICK_WAITING = 7, 1  # A team with that many pending submits no more.


class Flaw(Enum):
    """Names a mistake of its owner's, which keeps a job from running."""

    TOO_BIG = auto()
    QUEUE_TYPO = auto()
    WRONG_POOL = auto()
    BAD_IMAGE = auto()


class Binding(NamedTuple):
    node: str
    at: datetime


@dataclass(eq=False)
class Job:
    team: Team
    local_queue: str
    name: str
    uid: str
    units: int
    accelerator: str
    created_at: datetime
    runtime: timedelta = timedelta()  # It counts from when all of its pods have a node.
    priority_class: str = "standard"
    fails: bool = False
    is_quick: bool = False
    held: dict[FlavorResource, Decimal] = field(default_factory=dict)
    reserved_at: datetime | None = None
    admitted_at: datetime | None = None
    finished_at: datetime | None = None
    evicted: tuple[datetime, str] | None = None  # When, and Kueue's reason.
    evictions: Counter[str] = field(default_factory=Counter)
    past_execution_time: timedelta = timedelta()  # It was admitted for this long in earlier runs.
    preemptor: "Job | None" = None  # Of its last eviction.
    message: str = ""
    flaw: Flaw | None = None
    is_active: bool = True
    is_relay: bool = False
    is_plain_job: bool = False  # It is a batch/v1 Job, whatever its team usually submits.
    check_takes: timedelta = timedelta(minutes=4)  # It counts only if its team has a check.
    put_back_at: datetime | None = None  # When someone last sent it back to its queue.
    is_kept: bool = False  # Its owner never deletes it, however long it waits.
    pod_count: int = 0  # Without one, it has the fewest pods that the usual nodes can take.
    rack: str = ""  # Its pods select this one.
    needs_one_rack: bool = False  # It requires that level of its flavor's topology.
    assigned_nodes: Mapping[str, int] = field(default_factory=dict)  # Its topology assignment.
    bindings: list[Binding] = field(default_factory=list)  # Of its first pods, in order.

    @property
    def owner_uid(self) -> str:
        return self.uid[::-1]

    @property
    def kind(self) -> str:
        return "Job" if self.is_quick or self.is_plain_job else self.team.jobs.kind

    @property
    def workload_name(self) -> str:
        return f"{self.kind.lower()}-{self.name}-{self.uid[-5:]}"

    @property
    def priority(self) -> int:
        return PRIORITIES[self.priority_class]

    @property
    def placed_at(self) -> datetime | None:
        """Return when the last of its pods got a node, if all have one."""
        return self.bindings[-1].at if len(self.bindings) == self.pods else None

    @property
    def ends_at(self) -> datetime | None:
        return self.placed_at + self.runtime if self.placed_at else None

    @property
    def is_waiting(self) -> bool:
        """Tell whether the job is pending and its owner expects it to start."""
        return self.is_active and not (self.reserved_at or self.flaw or self.is_kept)

    def is_deleted_by(self, time: datetime) -> bool:
        if self.finished_at:
            return time - self.finished_at >= _FINISHED_JOBS_STAY
        return self.is_waiting and time - (self.put_back_at or self.created_at) > _PATIENCE

    @property
    def pods(self) -> int:
        return self.pod_count or math.ceil(self.units / (8 if self.accelerator else 4))

    @property
    def pod_requests(self) -> Amounts:
        units = self.units // self.pods
        cores, gpus = units * CORES_PER_UNIT, {GPU: units} if self.accelerator else {}
        return {"cpu": cores, "memory": cores * _GIB_PER_CORE * GIB, **gpus}


class JobOwners:
    """Decides which jobs the teams submit, in the same way at every start of the demo."""

    def __init__(self, today: datetime) -> None:
        self._today, self._showcase = today, _showcase_jobs(today) + _jobs_that_lack_nodes(today)
        self._showcase += _idle_notebook_and_its_queue(today)
        self._random, self._relay_numbers = Random(26), count(1)

    def new_jobs(self, start: datetime, end: datetime, existing: Collection[Job]) -> list[Job]:
        """Return the jobs that teams submit from `start` to `end`, given those that exist."""
        jobs = [job for job in self._showcase if start <= job.created_at < end]
        waiting = Counter((job.team.name, job.is_quick) for job in existing if job.is_waiting)
        is_recent = end > self._today - _QUICK_JOBS_SINCE
        for team in TEAMS:
            for quick in (False, True) if is_recent else (False,):
                max_waiting = _MAX_QUICK_WAITING if quick else _MAX_WAITING
                candidates = list(self._random_jobs(team, start, end, quick=quick))
                jobs += candidates[: max(0, max_waiting - waiting[team.name, quick])]
            if team.share.relay_gpus and is_recent:
                ends = (job.ends_at for job in existing if job.is_relay)
                unfinished = sum(ends_at is None or ends_at > end for ends_at in ends)
                for _ in range(relay.RUNNERS - unfinished):
                    jobs.append(self._relay_job(team, end))
        return jobs

    def _random_jobs(
        self, team: Team, at: datetime, end: datetime, *, quick: bool
    ) -> Iterator[Job]:
        """Yield long jobs, which fill the quota, or quick ones, which keep the pages moving."""
        random, gpus, queues = self._random, team.share.gpus, team.local_queues
        stretch = _STRETCH_OF_OLD_JOBS if at < self._today - _OLD_JOBS_BEFORE else 1
        usual_rate = team.jobs_per_hour * self._rhythm(team, at) / stretch
        per_hour = _QUICK_JOBS_PER_HOUR if quick else usual_rate
        while (at := at + timedelta(hours=random.expovariate(per_hour))) < end:
            purpose = random.choice(("-debug", "-smoke", "-eval")) if quick else ""
            accelerator = random.choices(list(gpus), list(gpus.values()))[0] if gpus else ""
            uid = str(uuid.UUID(int=random.getrandbits(128), version=4))
            queue = queues[-1] if quick else random.choice((queues[0], *queues))
            name = f"{random.choice(JOB_NAMES[team.name])}{purpose}-{uid[:4]}"
            job = Job(team, queue, name, uid, 1, accelerator, at, is_quick=quick)
            if quick:
                job.runtime = timedelta(seconds=random.uniform(30, 200))
            else:
                size = random.choice(team.jobs.sizes)
                job.units = min(size, gpus[accelerator] // 2) if gpus else size
                job.priority_class = random.choices(list(PRIORITIES), (3, 6, 1))[0]
                job.runtime = timedelta(hours=team.jobs.hours * stretch * random.uniform(0.3, 1.7))
            job.fails = random.random() < 0.08
            yield job

    def _rhythm(self, team: Team, at: datetime) -> float:
        """Return how busy a team is: more by day, and before a deadline every few days."""
        angle = math.tau * ((at - self._today) / timedelta(days=1))
        return (1 + 0.4 * math.cos(angle)) * (1 + 0.45 * math.sin(angle / 3.3 + len(team.name)))

    def _relay_job(self, team: Team, at: datetime) -> Job:
        name, queue = f"keyword-spotter-{next(self._relay_numbers)}", team.local_queues[-1]
        flavor = next(iter(team.share.relay_gpus))
        return Job(team, queue, name, stable_uid(name), 2, flavor, at, is_quick=True, is_relay=True)


def _showcase_jobs(today: datetime) -> list[Job]:
    """Return a job for each common reason to wait."""
    teams = {team.name: team for team in TEAMS}

    def job(queue: str, name: str, gpus: int, hours_ago: float, flaw: Flaw | None = None) -> Job:
        namespace, local_queue = queue.split("/")
        team, at = teams[namespace], today - timedelta(hours=hours_ago)
        flavor = next(iter(team.share.gpus))
        runtime = _FOR_GOOD if flaw is Flaw.BAD_IMAGE else timedelta(days=4)
        return Job(team, local_queue, name, stable_uid(name), gpus, flavor, at, runtime, flaw=flaw)

    borrower = job("robotics/simulation", "terrain-sweep", 8, 60)
    lender = job("evals/nightly", "release-benchmark", 16, 0.7)
    borrower.priority_class = lender.priority_class = "batch"
    switched_off = job("ads/models", "bid-forecast-q3", 2, 12)
    switched_off.is_active = False
    awaits_nodes = job("pretraining/ablations", "long-context-pilot", 8, 14)
    awaits_nodes.priority_class, awaits_nodes.check_takes = "urgent", timedelta(hours=20)
    return [
        job("vision/training", "video-encoder-xl", 48, 9, Flaw.TOO_BIG),
        job("vision/trainig", "detector-retry", 4, 2, Flaw.QUEUE_TYPO),
        job("vision/notebooks", "label-studio", 1, 19, Flaw.BAD_IMAGE),
        job("speech/training", "vocoder-h200", 8, 4, Flaw.WRONG_POOL),
        switched_off,
        awaits_nodes,
        job("vision/training", "segmentation-full", 32, 1.5),
        lender,
        job("robotics/simulation", "world-model", 48, 0.6),
        job("robotics/simulation", "grasp-check", 2, 0.4),
        borrower,
    ]


def _idle_notebook_and_its_queue(today: datetime) -> list[Job]:
    """Return a notebook that holds most of a flavor for good, and two jobs that wait for it."""
    team = next(team for team in TEAMS if team.name == "vision")

    def job(queue: str, name: str, gpus: int, hours_ago: float, runtime: timedelta) -> Job:
        at = today - timedelta(hours=hours_ago)
        return Job(team, queue, name, stable_uid(name), gpus, "l40s", at, runtime, is_kept=True)

    notebook = job("notebooks", "jupyter-lab", 4, 10, _FOR_GOOD)
    notebook.is_plain_job, notebook.priority_class = True, "urgent"
    return [
        notebook,
        job("training", "render-scenes", 3, 4, timedelta(hours=3)),
        job("training", "depth-finetune", 3, 2.5, timedelta(hours=5)),
    ]


def _jobs_that_lack_nodes(today: datetime) -> list[Job]:
    """Return a job for each way in which the nodes fall short, and two that take up racks."""
    teams = {team.name: team for team in TEAMS}

    def job(queue: str, name: str, flavor: str, pods: int, gpus_each: int, hours_ago: int) -> Job:
        namespace, local_queue = queue.split("/")
        size, at = (pods * gpus_each, flavor), today - timedelta(hours=hours_ago)
        new = Job(teams[namespace], local_queue, name, stable_uid(name), *size, at, _FOR_GOOD)
        # With the highest priority, it is the last that its queue gives up to a reclaim.
        new.pod_count, new.priority_class, new.is_kept = pods, "urgent", True
        return new

    fragmented = job("vision/training", "pose-estimator", "l4", 1, 8, 16)
    on_broken_nodes = job("ads/models", "click-replay", "a100", 2, 2, 11)
    stranded = job("search/embeddings", "index-rebuild", "a100", 1, 2, 6)
    on_broken_nodes.rack, stranded.rack = RACK_THAT_IS_DOWN, RACK_WITHOUT_CPU
    gangs = [
        job("reasoning/training", "policy-base", "blackwell", 4, 4, 45),
        job("reasoning/training", "value-model", "blackwell", 4, 4, 40),
        job("reasoning/training", "self-play", "blackwell", 4, 4, 5),
        job("reasoning/training", "prover-xl", "blackwell", 6, 4, 3),
    ]
    for gang in gangs:
        gang.needs_one_rack = True
    pod_too_large = job("reasoning/training", "single-node-distill", "blackwell", 1, 8, 2)
    return [fragmented, on_broken_nodes, stranded, *gangs, pod_too_large]
