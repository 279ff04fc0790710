"""Volcano's enqueue and allocate actions, simplified: gangs, priorities, borrowing and caps."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import count
from random import Random

from dashboard.demo import relay
from dashboard.demo.volcano.jobs import Job, Owner, fixtures, relay_job, submissions
from dashboard.demo.volcano.ledger import Ledger
from dashboard.demo.volcano.organisation import CLOSED_AGO, PRIORITIES, TEAMS
from dashboard.demo.volcano.states import QueueStates

_FINISHED_VCJOBS_STAY = timedelta(minutes=20)
_PATIENCE = timedelta(hours=20)  # Then its owner deletes a job that still waits.
_MOST_WAITING = {False: 4, True: 1}  # By `is_quick`: nobody adds to a line that long.


class Simulation:
    def __init__(self, start: datetime, today: datetime) -> None:
        self.now = start
        self.jobs: list[Job] = []
        self.changed: set[Job] = set()  # Since the caller last cleared it; removed jobs too.
        self.queues = QueueStates()
        self.ledger = Ledger()
        self._today = today
        self._random = Random(7)
        self._relay_numbers = count(1)
        self._fixtures = fixtures(start, today)
        # Earlier history is stored too coarsely to show them.
        self._quick_jobs_from = today - timedelta(minutes=75)

    def set_priority(self, job: Job, priority_class: str) -> None:
        if priority_class != job.priority_class:
            job.priority_class = priority_class
            self.changed.add(job)

    def advance(self, to: datetime) -> None:
        start, self.now = self.now, to
        for name, ago in CLOSED_AGO.items():
            if start <= self._today - ago < to:
                self.queues.close(name)
        for job in list(self.jobs):
            self._progress(job)
        for job in self._arrivals(start, to):
            if self.queues.is_open(job.queue):
                self.jobs.append(job)
                self.changed.add(job)
        self._schedule()

    def _arrivals(self, start: datetime, end: datetime) -> Iterator[Job]:
        yield from (job for job in self._fixtures if start <= job.created_at < end)
        for team in TEAMS:
            for quick in (False, True) if end > self._quick_jobs_from else (False,):
                for job in submissions(team, start, end, self._today, self._random, quick=quick):
                    if self._waiting_like(job) < _MOST_WAITING[quick]:
                        yield job
        if end > self._quick_jobs_from:
            for _ in range(relay.RUNNERS - len(self._relay())):
                yield relay_job(next(self._relay_numbers), end)

    def _relay(self) -> list[Job]:
        return [job for job in self.jobs if job.is_relay and not job.finished_at]

    def _waiting_like(self, job: Job) -> int:
        line = job.namespace, job.queue, job.is_quick
        waiting = (each for each in self.jobs if not each.started_at)
        return sum((each.namespace, each.queue, each.is_quick) == line for each in waiting)

    def _progress(self, job: Job) -> None:
        if job.finished_at:
            if job.owner is Owner.VCJOB and self.now - job.finished_at > _FINISHED_VCJOBS_STAY:
                self._remove(job)
        elif not job.started_at:
            if self.now - job.created_at > _PATIENCE:
                self._remove(job)
        elif job.started_at + job.runtime <= self.now:
            with self._changing(job):
                job.finished_at = job.started_at + job.runtime

    def _schedule(self) -> None:
        """Whole gangs come first, and then the pods that running jobs can do without."""
        wanting = sorted(
            (
                job
                for job in self.jobs
                if job.placed < job.replicas
                and not job.finished_at
                and self.queues.is_open(job.queue)
            ),
            key=lambda job: (
                self.ledger.share(job.queue),
                -PRIORITIES.get(job.priority_class, 0),
                job.created_at,
            ),
        )
        for job in wanting:
            if job.phase == "Pending" and self.ledger.may_enqueue(job):
                with self._changing(job):
                    job.enqueued_at = self.now
            if job.phase == "Inqueue":
                self._place(job, job.needed)
        for job in wanting:
            while job.started_at and job.placed < job.replicas and self._place(job, 1):
                pass

    def _place(self, job: Job, pods: int) -> bool:
        """All of them, or none."""
        has_quota = self.ledger.has_quota(job, pods)
        lacks = self.ledger.nodes_lack(job, pods) if has_quota else ""
        fits = has_quota and not lacks
        if fits and job.is_relay:
            ends = (each.started_at + each.runtime for each in self._relay() if each.started_at)
            job.runtime = relay.runtime(self.now, ends)
        if fits:
            with self._changing(job):
                job.placed += pods
                job.started_at = job.started_at or self.now
        elif not job.started_at and lacks != job.lacks:
            with self._changing(job):
                job.lacks = lacks
        return fits

    def _remove(self, job: Job) -> None:
        self.ledger.count(job, -1)
        self.jobs.remove(job)
        self.changed.add(job)

    @contextmanager
    def _changing(self, job: Job) -> Iterator[None]:
        self.ledger.count(job, -1)
        yield
        self.ledger.count(job, +1)
        self.changed.add(job)
