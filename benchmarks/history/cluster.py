"""A made-up Kueue cluster whose jobs arrive at random, wait their turn, run and are deleted."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from dashboard.demo.objects import namespace
from dashboard.demo.store import Store, timestamp
from tests.support import builders as b

QUEUES, IN_A_COHORT, GPUS = 100, 10, 10
JOBS_A_DAY = 3100
PER_GPU = {b.GPU: 1, "cpu": 8, "memory": 64 * 2**30}
KEPT = timedelta(minutes=30)  # After its end.
PREEMPTED = 0.03


@dataclass
class Job:
    name: str
    queue: int
    gpus: int
    priority: int
    submitted: datetime
    due: datetime | None = None

    def manifest(self, *conditions: dict[str, Any], is_running: bool = False) -> dict[str, Any]:
        made = b.workload(
            self.name,
            f"n{self.queue}",
            requests={name: str(self.gpus * each) for name, each in PER_GPU.items()},
            admitted_in=f"q{self.queue}" if is_running else None,
            conditions=conditions,
            priority=self.priority,
        )
        made["metadata"]["creationTimestamp"] = timestamp(self.submitted)
        return made


class MadeUpCluster:
    def __init__(self, start: datetime) -> None:
        self.store, self._now = Store(start), start
        self._chance, self._numbers = random.Random(1), count()
        self._lines: defaultdict[int, list[Job]] = defaultdict(list)
        self._running: list[Job] = []
        self._finished: list[tuple[datetime, dict[str, Any]]] = []  # Kept until then.
        self._held: Counter[int] = Counter()  # GPUs, by cohort.
        self._next_arrival = start
        quotas = [b.quota(GPUS * each, name) for name, each in PER_GPU.items()]
        self.store.put(b.flavor())
        self.store.put(b.cohort("all"))
        for number in range(QUEUES):
            cohort = f"c{number // IN_A_COHORT}"
            self.store.put(b.cohort(cohort, parent="all"))
            self.store.put(b.cluster_queue(f"q{number}", *quotas, cohort=cohort))
            self.store.put(b.local_queue(f"n{number}", "main", f"q{number}"))
            self.store.put(namespace(f"n{number}", team=f"t{number % 20}"))

    def submit(self) -> None:
        pick = self._chance.choice
        name, queue = f"j{next(self._numbers)}", pick(range(QUEUES))
        job = Job(name, queue, pick([1, 2, 4, 8]), pick([0, 100, 1000]), self._now)
        self._lines[queue].append(job)
        self.store.put(job.manifest())

    def run_until(self, now: datetime) -> None:
        self._now = now
        while self._next_arrival < now:
            self._next_arrival += timedelta(days=self._chance.expovariate(JOBS_A_DAY))
            self.submit()
        for job in [each for each in self._running if each.due <= now]:
            self._stop(job, is_preempted=self._chance.random() < PREEMPTED)
        while self._finished and self._finished[0][0] <= now:
            self.store.delete(self._finished.pop(0)[1])
        for queue, line in self._lines.items():
            while line and self._held[queue // IN_A_COHORT] + line[0].gpus <= GPUS * IN_A_COHORT:
                self._start(line.pop(0))

    def finish_all(self) -> None:
        for job in list(self._running):
            self._stop(job, is_preempted=False)

    def delete_all(self) -> None:
        for each in self.store.all("Workload")[0]:
            self.store.delete(each)
        self._finished.clear()
        self._lines.clear()

    def _start(self, job: Job) -> None:
        job.due = self._now + timedelta(hours=self._chance.expovariate(1 / 2.1))
        self._held[job.queue // IN_A_COHORT] += job.gpus
        self._running.append(job)
        held = (self._condition(kind) for kind in ("QuotaReserved", "Admitted"))
        self.store.put(job.manifest(*held, is_running=True))

    def _stop(self, job: Job, is_preempted: bool) -> None:
        self._held[job.queue // IN_A_COHORT] -= job.gpus
        self._running.remove(job)
        if is_preempted:
            self._lines[job.queue].append(job)
            self.store.put(job.manifest(self._condition("Evicted", "Preempted")))
        else:
            finished = job.manifest(self._condition("Finished", "Succeeded"))
            self._finished.append((self._now + KEPT, finished))
            self.store.put(finished)

    def _condition(self, kind: str, reason: str | None = None) -> dict[str, Any]:
        return b.condition(kind, reason=reason, at=timestamp(self._now))
