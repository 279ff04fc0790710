"""Kueue's admission, simplified: priorities, borrowing, reclaiming, checks and stop policies."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import count
from random import Random

from dashboard.demo import relay
from dashboard.demo.kueue.jobs import Flaw, Job, fixtures, relay_job, submissions
from dashboard.demo.kueue.organisation import COHORTS, TEAMS, Team
from dashboard.demo.kueue.settings import Settings
from dashboard.demo.objects import GPU
from dashboard.domain.queues import FlavorResource, Hierarchy, Level, QueueKey
from dashboard.domain.quota_tree import quota_trees

_CHECK_TAKES = timedelta(minutes=4)
_FINISHED_JOBS_STAY = timedelta(minutes=20)
_PATIENCE = timedelta(hours=20)  # Then its owner deletes a job that still waits.
_MOST_WAITING = {False: 7, True: 1}  # By `is_quick`: nobody adds to a line that long.
_BEYOND_QUOTA = (Flaw.QUEUE_TYPO, Flaw.WRONG_POOL)  # No amount of it would start them.


def key_of(team: Team) -> QueueKey:
    return QueueKey(Level.CLUSTER_QUEUE, team.name)


class Simulation:
    def __init__(self, start: datetime, today: datetime) -> None:
        self.now = start
        self.jobs: list[Job] = []
        self.changed: set[Job] = set()  # Since the caller last cleared it; removed jobs too.
        self.settings = Settings()
        self._relay_numbers = count(1)
        self._random = Random(24)
        self._today, self._fixtures = today, fixtures(today)
        self._broken_from = today - timedelta(hours=7)
        # Earlier history is stored too coarsely to show them.
        self._quick_jobs_from = today - timedelta(minutes=75)
        above = {QueueKey(Level.COHORT, name): parent for name, (parent, _) in COHORTS.items()}
        above |= {key_of(team): team.cohort for team in TEAMS}
        parents = {key: key.above(parent) for key, parent in above.items()}
        self._hierarchy = Hierarchy(dict.fromkeys(filter(None, parents.values())) | parents)
        self._trees = quota_trees(self._hierarchy, ())

    def configure(self, settings: Settings) -> None:
        if settings.quotas != self.settings.quotas:
            holders = (job for job in self.jobs if not job.finished_at)
            self._trees = quota_trees(
                self._hierarchy,
                ((key, quota) for key, quotas in settings.quotas.items() for quota in quotas),
                ((key_of(job.team), *held) for job in holders for held in job.held.items()),
            )
        self.settings = settings

    def set_active(self, job: Job, is_active: bool) -> None:
        if is_active != job.is_active:
            job.is_active, job.put_back_at = is_active, self.now
            self.changed.add(job)
            if job.reserved_at and not job.finished_at:
                self._evict(job, "Deactivated")

    def set_priority(self, job: Job, priority_class: str) -> None:
        job.priority_class = priority_class
        self.changed.add(job)

    def is_broken(self, team: Team) -> bool:
        return bool(team.missing_flavor) and self.now >= self._broken_from

    def stop_policy(self, job: Job) -> tuple[str, str] | None:
        """The policy that stops the job, and the kind of queue that has it."""
        queues = {
            "LocalQueue": (job.team.name, job.local_queue),
            "ClusterQueue": ("", job.team.name),
        }
        stops = [
            (self.settings.stop_policies.get(name, "None"), kind) for kind, name in queues.items()
        ]
        return max((stop for stop in stops if stop[0] != "None"), default=None)

    def advance(self, to: datetime) -> None:
        start, self.now = self.now, to
        for job in list(self.jobs):
            self._progress(job)
        for team in TEAMS:
            for quick in (False, True) if to > self._quick_jobs_from else (False,):
                for job in submissions(team, start, to, self._today, self._random, quick=quick):
                    if self._waiting_like(job) < _MOST_WAITING[quick]:
                        self._submit(job)
            if team.share.relay_gpus and to > self._quick_jobs_from:
                for _ in range(relay.RUNNERS - len(self._relay())):
                    self._submit(relay_job(team, next(self._relay_numbers), to))
        made = [job for job in self._fixtures if start <= job.created_at < to]
        self.jobs += made
        self.changed.update(made)
        held_up: set[str] = set()
        for job in sorted(self._waiting(), key=lambda each: (-each.priority, each.created_at)):
            if job.team.name not in held_up:
                self._try(job)
            if job.team.is_strict and not job.reserved_at:
                held_up.add(job.team.name)

    def _waiting(self) -> Iterator[Job]:
        return (
            job
            for job in self.jobs
            if job.is_active and not job.reserved_at and job.flaw not in _BEYOND_QUOTA
        )

    def _waiting_like(self, job: Job) -> int:
        return sum(
            each.team is job.team and each.is_quick == job.is_quick
            for each in self._waiting()
            if each.flaw is not Flaw.TOO_BIG
        )

    def _relay(self) -> list[Job]:
        return [job for job in self.jobs if job.is_relay and not job.finished_at]

    def _submit(self, job: Job) -> None:
        if (job.team.name, job.local_queue) not in self.settings.closed:
            self.jobs.append(job)
            self.changed.add(job)

    def _is_given_up(self, job: Job) -> bool:
        waits = job.is_active and not (job.reserved_at or job.flaw)
        return waits and self.now - (job.put_back_at or job.created_at) > _PATIENCE

    def _progress(self, job: Job) -> None:
        stop = self.stop_policy(job) if job.reserved_at and not job.finished_at else None
        if job.finished_at:
            if self.now - job.finished_at < _FINISHED_JOBS_STAY:
                return
            self.jobs.remove(job)
        elif self._is_given_up(job):
            self.jobs.remove(job)
        elif stop and (stop[0] == "HoldAndDrain" or not job.admitted_at):
            self._evict(job, f"{stop[1]}Stopped" if job.admitted_at else "")
            job.put_back_at = self.now
        elif job.admitted_at and job.admitted_at + job.runtime <= self.now:
            job.finished_at = job.admitted_at + job.runtime
            self._allocate(job, -1)
        elif job.reserved_at and not job.admitted_at and job.reserved_at + _CHECK_TAKES <= self.now:
            job.admitted_at = job.reserved_at + _CHECK_TAKES
        else:
            return
        self.changed.add(job)

    def _try(self, job: Job) -> None:
        key = key_of(job.team)
        if stop := self.stop_policy(job):
            name = job.local_queue if stop[1] == "LocalQueue" else job.team.name
            return self._tell(job, f"{stop[1]} {name} is inactive")
        if self.is_broken(job.team):
            return self._tell(job, f"ClusterQueue {job.team.name} is inactive")
        for cpu_flavor in job.team.share.cores:
            needs: dict[FlavorResource, Decimal] = {
                (job.accelerator if name == GPU else cpu_flavor, name): Decimal(amount)
                for name, amount in job.requests.items()
            }
            short = [
                flavor_resource
                for flavor_resource, amount in needs.items()
                if self._trees[flavor_resource].available(key) < amount
            ]
            if not short or (len(short) == 1 and self._reclaim(job, short[0], needs[short[0]])):
                return self._reserve(job, needs)
        flavor, resource = short[0]
        return self._tell(
            job,
            "couldn't assign flavors to pod set main: "
            f"insufficient unused quota for {resource} in flavor {flavor}",
        )

    def _reclaim(self, job: Job, flavor_resource: FlavorResource, amount: Decimal) -> bool:
        """Preempts borrowers, if the job is within its own quota and that would make room."""
        key, tree = key_of(job.team), self._trees[flavor_resource]
        if not job.team.reclaims or tree.allocated[key] + amount > tree.nominal[key]:
            return False
        root = self._hierarchy.path(key)[-1]
        holders = [
            each for each in self.jobs if flavor_resource in each.held and not each.finished_at
        ]
        victims = []
        for holder in sorted(holders, key=lambda each: (each.priority, self.now - each.created_at)):
            owner = key_of(holder.team)
            if (
                tree.available(key) < amount
                and tree.borrowed(owner)
                and self._hierarchy.path(owner)[-1] == root
            ):
                tree.allocate(owner, -holder.held[flavor_resource])
                victims.append(holder)
        makes_room = tree.available(key) >= amount
        for victim in victims:
            tree.allocate(key_of(victim.team), victim.held[flavor_resource])
            if makes_room:
                self._evict(victim, "Preempted")
                victim.preemptor = job
        return makes_room

    def _reserve(self, job: Job, needs: dict[FlavorResource, Decimal]) -> None:
        if job.is_relay:
            ends = (each.admitted_at + each.runtime for each in self._relay() if each.admitted_at)
            job.runtime = relay.runtime(self.now, ends)
        job.held, job.reserved_at, job.message = needs, self.now, ""
        job.admitted_at = None if job.team.is_checked else self.now
        self._allocate(job, +1)
        self.changed.add(job)

    def _evict(self, job: Job, reason: str) -> None:
        """With no reason, it only loses its reservation."""
        self._allocate(job, -1)
        job.held, job.reserved_at, job.admitted_at = {}, None, None
        if reason:
            job.evicted, job.preemptor = (self.now, reason), None
            job.evictions[reason] = job.evictions.get(reason, 0) + 1
        self.changed.add(job)

    def _allocate(self, job: Job, sign: int) -> None:
        for flavor_resource, amount in job.held.items():
            self._trees[flavor_resource].allocate(key_of(job.team), sign * amount)

    def _tell(self, job: Job, message: str) -> None:
        if message != job.message:
            job.message = message
            self.changed.add(job)
