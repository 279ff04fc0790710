"""The jobs that the simulated teams submit."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random
from statistics import mean

from dashboard.demo.kueue.organisation import PRIORITIES, Team
from dashboard.demo.objects import GIB, GPU
from dashboard.domain.queues import Slot

_CORES_PER_UNIT = 8  # A unit is a GPU, or for a team with none, a pod.
_GIB_PER_CORE = 6
_QUICK_JOBS_PER_HOUR = 20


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
    fails: bool
    is_quick: bool
    held: dict[Slot, Decimal] = field(default_factory=dict)
    reserved_at: datetime | None = None
    admitted_at: datetime | None = None
    finished_at: datetime | None = None
    evicted: tuple[datetime, str] | None = None  # When, and Kueue's reason.
    evictions: dict[str, int] = field(default_factory=dict)
    message: str = ""

    @property
    def priority(self) -> int:
        return PRIORITIES[self.priority_class]

    @property
    def pods(self) -> int:
        return math.ceil(self.units / 8) if self.accelerator else self.units

    @property
    def requests(self) -> dict[str, int]:
        cores = self.units * _CORES_PER_UNIT
        gpus = {GPU: self.units} if self.accelerator else {}
        return {"cpu": cores, "memory": cores * _GIB_PER_CORE * GIB, **gpus}


def submissions(
    team: Team, start: datetime, end: datetime, random: Random, *, quick: bool
) -> Iterator[Job]:
    """Long jobs fill the quota. Quick ones, of a few minutes, keep the pages moving."""
    quota = sum(team.share.gpus.values()) or sum(team.share.cores.values()) / _CORES_PER_UNIT
    steady = team.appetite * quota / (mean(team.sizes) * team.hours)
    per_hour = _QUICK_JOBS_PER_HOUR if quick else steady * _rhythm(team, start)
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


def _rhythm(team: Team, at: datetime) -> float:
    """Busier by day, and with a deadline of its own every few days."""
    days = at.timestamp() / 86400
    return (1 - 0.4 * math.cos(math.tau * days)) * (
        1 + 0.45 * math.sin(math.tau * days / 3.3 + len(team.name))
    )
