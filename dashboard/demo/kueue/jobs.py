"""Makes up the jobs that the simulated teams submit."""

import math
import uuid
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from itertools import count
from random import Random

from dashboard.demo import relay
from dashboard.demo.kueue.organisation import CORES_PER_UNIT, PRIORITIES, TEAMS, Team
from dashboard.demo.objects import GIB, GPU, stable_uid
from dashboard.domain.queues import FlavorResource

_GIB_PER_CORE = 6
_QUICK_JOBS_PER_HOUR = 20
_QUICK_JOBS_SINCE = timedelta(minutes=75)  # Earlier history is stored too coarsely to show them.
_FINISHED_JOBS_STAY = timedelta(minutes=20)
_PATIENCE = timedelta(hours=20)  # Then its owner deletes a job that still waits.
_MAX_WAITING, _MAX_QUICK_WAITING = 7, 1  # A team with that many pending submits no more.


class Flaw(Enum):
    """Names a mistake of its owner's, which keeps a job from running."""

    TOO_BIG = auto()
    QUEUE_TYPO = auto()
    WRONG_POOL = auto()
    BAD_IMAGE = auto()


@dataclass(eq=False)
class Job:
    team: Team
    local_queue: str
    name: str
    uid: str
    units: int
    accelerator: str
    priority_class: str
    created_at: datetime
    runtime: timedelta
    fails: bool = False
    is_quick: bool = False
    held: dict[FlavorResource, Decimal] = field(default_factory=dict)
    reserved_at: datetime | None = None
    admitted_at: datetime | None = None
    finished_at: datetime | None = None
    evicted: tuple[datetime, str] | None = None  # When, and Kueue's reason.
    evictions: Counter[str] = field(default_factory=Counter)
    preemptor: "Job | None" = None  # Of its last eviction.
    message: str = ""
    flaw: Flaw | None = None
    is_active: bool = True
    is_relay: bool = False
    put_back_at: datetime | None = None  # When someone last sent it back to its queue.

    @property
    def owner_uid(self) -> str:
        return self.uid[::-1]

    @property
    def kind(self) -> str:
        return "Job" if self.is_quick else self.team.job_kind

    @property
    def workload_name(self) -> str:
        return f"{self.kind.lower()}-{self.name}-{self.uid[-5:]}"

    @property
    def priority(self) -> int:
        return PRIORITIES[self.priority_class]

    @property
    def ends_at(self) -> datetime | None:
        return self.admitted_at + self.runtime if self.admitted_at else None

    @property
    def is_waiting(self) -> bool:
        """Tell whether its owner expects it to start."""
        return self.is_active and not (self.reserved_at or self.flaw)

    def is_deleted_by(self, time: datetime) -> bool:
        if self.finished_at:
            return time - self.finished_at >= _FINISHED_JOBS_STAY
        return self.is_waiting and time - (self.put_back_at or self.created_at) > _PATIENCE

    @property
    def pods(self) -> int:
        return math.ceil(self.units / 8) if self.accelerator else self.units

    @property
    def requests(self) -> dict[str, int]:
        cores = self.units * CORES_PER_UNIT
        gpus = {GPU: self.units} if self.accelerator else {}
        return {"cpu": cores, "memory": cores * _GIB_PER_CORE * GIB, **gpus}


class JobOwners:
    """Decides which jobs the teams submit, in the same way at every start of the demo."""

    def __init__(self, today: datetime) -> None:
        self._today, self._showcase = today, _showcase_jobs(today)
        self._random, self._relay_numbers = Random(24), count(1)

    def new_jobs(self, start: datetime, end: datetime, existing: Collection[Job]) -> list[Job]:
        """Return the jobs that are submitted in that period."""
        jobs = [job for job in self._showcase if start <= job.created_at < end]
        waiting = Counter((job.team.name, job.is_quick) for job in existing if job.is_waiting)
        is_recent = end > self._today - _QUICK_JOBS_SINCE
        for team in TEAMS:
            for quick in (False, True) if is_recent else (False,):
                most = _MAX_QUICK_WAITING if quick else _MAX_WAITING
                wanted = list(
                    _random_jobs(team, start, end, self._today, self._random, quick=quick)
                )
                jobs += wanted[: max(0, most - waiting[team.name, quick])]
            if team.share.relay_gpus and is_recent:
                ends = (job.ends_at for job in existing if job.is_relay)
                unfinished = sum(ends_at is None or ends_at > end for ends_at in ends)
                for _ in range(relay.RUNNERS - unfinished):
                    jobs.append(_relay_job(team, next(self._relay_numbers), end))
        return jobs


def _showcase_jobs(today: datetime) -> list[Job]:
    """Return a job for each common reason to wait."""
    teams = {team.name: team for team in TEAMS}

    def job(queue: str, name: str, gpus: int, hours_ago: float, flaw: Flaw | None = None) -> Job:
        team, local_queue = queue.split("/")
        return Job(
            team=teams[team],
            local_queue=local_queue,
            name=name,
            uid=stable_uid(name),
            units=gpus,
            accelerator=next(iter(teams[team].share.gpus)),
            priority_class="standard",
            created_at=today - timedelta(hours=hours_ago),
            runtime=timedelta(days=3650 if flaw is Flaw.BAD_IMAGE else 4),
            flaw=flaw,
        )

    scavenger = job("robotics/simulation", "terrain-sweep", 8, 60)
    lender = job("evals/nightly", "release-benchmark", 16, 0.7)
    scavenger.priority_class = lender.priority_class = "batch"
    switched_off = job("ads/models", "bid-forecast-q3", 2, 12)
    switched_off.is_active = False
    return [
        job("vision/training", "video-encoder-xl", 48, 9, Flaw.TOO_BIG),
        job("vision/trainig", "detector-retry", 4, 2, Flaw.QUEUE_TYPO),
        job("vision/notebooks", "label-studio", 1, 19, Flaw.BAD_IMAGE),
        job("speech/training", "vocoder-h200", 8, 4, Flaw.WRONG_POOL),
        switched_off,
        job("vision/training", "segmentation-full", 32, 1.5),
        lender,
        job("robotics/simulation", "world-model", 48, 0.6),
        job("robotics/simulation", "grasp-check", 2, 0.4),
        scavenger,
    ]


def _relay_job(team: Team, number: int, at: datetime) -> Job:
    name = f"keyword-spotter-{number}"
    return Job(
        team=team,
        local_queue=team.local_queues[-1],
        name=name,
        uid=stable_uid(name),
        units=2,
        accelerator=next(iter(team.share.relay_gpus)),
        priority_class="standard",
        created_at=at,
        runtime=timedelta(),  # It is set when the job starts.
        is_quick=True,
        is_relay=True,
    )


def _random_jobs(
    team: Team, start: datetime, end: datetime, today: datetime, random: Random, *, quick: bool
) -> Iterator[Job]:
    """Yield long jobs, which fill the quota, or quick ones, which keep the pages moving."""
    per_hour = _QUICK_JOBS_PER_HOUR if quick else team.jobs_per_hour * _rhythm(team, start - today)
    at = start
    while (at := at + timedelta(hours=random.expovariate(per_hour))) < end:
        gpus = team.share.gpus
        purpose = random.choice(("-debug", "-smoke", "-eval")) if quick else ""
        accelerator = random.choices(list(gpus), list(gpus.values()))[0] if gpus else ""
        largest = gpus[accelerator] // 2 if gpus else max(team.sizes)
        uid = str(uuid.UUID(int=random.getrandbits(128), version=4))
        yield Job(
            team=team,
            local_queue=team.local_queues[-1]
            if quick
            else random.choice((team.local_queues[0], *team.local_queues)),
            name=f"{random.choice(team.jobs)}{purpose}-{uid[:4]}",
            uid=uid,
            units=1 if quick else min(random.choice(team.sizes), largest),
            accelerator=accelerator,
            priority_class="standard" if quick else random.choices(list(PRIORITIES), (3, 6, 1))[0],
            created_at=at,
            runtime=timedelta(seconds=random.uniform(30, 200))
            if quick
            else timedelta(hours=team.hours * random.uniform(0.3, 1.7)),
            fails=random.random() < 0.08,
            is_quick=quick,
        )


def _rhythm(team: Team, since_today: timedelta) -> float:
    """Return how busy a team is: more by day, and before a deadline every few days."""
    days = since_today / timedelta(days=1)
    return (1 + 0.4 * math.cos(math.tau * days)) * (
        1 + 0.45 * math.sin(math.tau * days / 3.3 + len(team.name))
    )
