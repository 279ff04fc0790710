"""Makes up a Kueue cluster's history, and gives its objects as they were at any second."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.support import builders as b

BEGINNING = datetime(2026, 3, 1, 22, tzinfo=UTC)  # Midnight is within reach.
POLL_SECONDS, POLLS = 700, 20
QUEUES, SPACES, FLAVORS = "abc", ("x", "y", "z"), ("old", "new")
NEVER = 10**9


class Attempt(NamedTuple):
    """Times are seconds since the beginning."""

    pending: int
    reserved: int
    admitted: int
    ready: int
    evicted: int
    ended: int  # It gives up its quota.


class Job(NamedTuple):
    name: str
    queue: str
    namespace: str
    flavor: str
    cpu: float
    submitter: str
    attempts: list[Attempt]
    outcome: str
    deleted: int


class Settings(NamedTuple):
    queues: dict  # Each has its cohort, and its quota of each flavor.
    teams: dict


def at(second):
    return BEGINNING + timedelta(seconds=second)


def _stamp(second):
    return f"{at(second):%FT%TZ}"


class RandomHistory:
    """Settings change, and workloads are deleted, only where no outage hides that."""

    def __init__(self, random):
        self.polls = [number * POLL_SECONDS for number in range(POLLS)]
        first, second = random.randrange(2, 5), random.randrange(10, 13)
        missed = {*range(first, first + 4), *range(second, second + random.randrange(2, 6))}
        # The first poll comes late too.
        self.polls_with_outages = [
            second for number, second in enumerate(self.polls) if number and number not in missed
        ]
        steady = [
            second
            for second in self.polls_with_outages
            if second - POLL_SECONDS in self.polls_with_outages
        ]
        self._settings, queues, teams = {}, {}, dict.fromkeys(SPACES, "red")
        for second in (-NEVER, *steady):
            for name in QUEUES:
                if name not in queues or random.random() < 0.3:
                    queues[name] = random.choice(["p", "p", "q", None]), random.randrange(6)
            teams[random.choice(SPACES)] = random.choice(["red", "blue", None])
            self._settings[second] = Settings(dict(queues), dict(teams))
        self.jobs = [_random_job(random, number, steady) for number in range(30)]
        early = Attempt(0, 5, 5, 9, NEVER, 60)  # It shows that finished workloads are kept.
        self.jobs.append(Job("early", "a", "x", "old", 1, "", [early], "Succeeded", NEVER))

    def settings_at(self, second):
        return self._settings[max(since for since in self._settings if since <= second)]

    def objects_at(self, second):
        queues, teams = self.settings_at(second)
        yield from (b.flavor(name, nodeLabels={"model": name}) for name in FLAVORS)
        for name, team in teams.items():
            yield b.namespace(name, **({"team": team} if team else {}))
        for name, (cohort, quota) in queues.items():
            quotas = (b.quota(quota, flavor=flavor) for flavor in FLAVORS)
            queue = b.cluster_queue(name, *quotas, cohort=cohort)
            first, other = queue["spec"]["resourceGroups"]
            first["flavors"] += other["flavors"]
            queue["spec"]["resourceGroups"] = [first]
            yield queue
            yield from (b.local_queue(space, f"to-{name}", name) for space in SPACES)
        for job in self.jobs:
            if job.attempts[0].pending <= second < job.deleted:
                yield _workload(job, second)


def _random_job(random, number, steady_polls):
    submitted, attempts = random.randrange(1, POLL_SECONDS * (POLLS - 2)), []
    reserved = submitted + random.choice([0, 30, random.randrange(3000)])
    if random.random() < 0.4:
        # Of a run that has ended, Kueue keeps only for how long it was admitted.
        evicted = reserved + random.randrange(POLL_SECONDS + 60, 2500)
        released = evicted + random.choice([0, 30, 400])
        attempts.append(Attempt(submitted, reserved, reserved, reserved + 40, evicted, released))
        submitted, reserved = released, released + random.randrange(1, 2000)
    admitted = reserved + random.choice([0, 0, 200])
    ready = admitted + random.randrange(300)
    ended = ready + random.choice([5, 300, random.randrange(1, 6000)])
    attempts.append(Attempt(submitted, reserved, admitted, ready, NEVER, ended))
    deleted = random.choice(
        [NEVER, *(poll for poll in steady_polls if poll > ended + POLL_SECONDS)]
    )
    where = (random.choice(choices) for choices in (QUEUES, SPACES, FLAVORS))
    cpu, submitter = random.choice([0.25, 1, 3, 4]), random.choice(["", "user-1", "user-2"])
    outcome = random.choice(["Succeeded", "Failed"])
    return Job(f"j{number}", *where, cpu, submitter, attempts, outcome, deleted)


def _workload(job, second):
    """Set the conditions one after another, as Kueue does in the recording 06-preemption."""
    conditions, status = {}, {}

    def set_at(time, kind, holds=True, reason=None):
        if time <= second:
            conditions[kind] = b.condition(kind, holds, reason, at=_stamp(time))

    for attempt in job.attempts:
        set_at(attempt.reserved, "QuotaReserved")
        if "Evicted" in conditions:
            set_at(attempt.reserved, "Evicted", False, "QuotaReserved")
        set_at(attempt.admitted, "Admitted")
        set_at(attempt.admitted, "PodsReady", False, "WaitForStart")
        set_at(attempt.ready, "PodsReady")
        if attempt.evicted == NEVER:
            set_at(attempt.ended, "Finished", reason=job.outcome)
            break
        set_at(attempt.evicted, "Evicted", reason="Preempted")
        for kind in ("QuotaReserved", "Admitted", "PodsReady"):
            set_at(attempt.ended, kind, False, "Pending")
        set_at(attempt.ended, "Requeued", reason="Preempted")
        if attempt.evicted <= second:
            status["schedulingStats"] = {"evictions": [{"reason": "Preempted", "count": 1}]}
        if attempt.ended <= second:
            status["accumulatedPastExecutionTimeSeconds"] = attempt.ended - attempt.admitted
    has_quota = conditions.get("QuotaReserved", {}).get("status") == "True"
    conditions.setdefault("Admitted", b.condition("Admitted", False))
    workload = b.workload(
        *(job.name, job.namespace, f"to-{job.queue}", {"cpu": str(job.cpu)}),
        admitted_in=job.queue if has_quota else None,
        on=job.flavor,
        conditions=list(conditions.values()),
        pod={"nodeSelector": {"model": job.flavor}},
    )
    workload["status"] |= status
    workload["metadata"]["creationTimestamp"] = _stamp(job.attempts[0].pending)
    workload["metadata"]["labels"] = {"submitter": job.submitter}
    return workload
