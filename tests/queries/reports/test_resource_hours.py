"""Tests resource-hours against a sum made second by second, over random histories."""

from bisect import bisect_right
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

import pytest

from dashboard.models import WorkloadRevision
from tests.support import builders as b
from tests.support.dumps import load
from tests.support.history import LONG_AFTER, report, tidied

BEGINNING = datetime(2026, 3, 1, 22, tzinfo=UTC)  # Midnight is within reach.
LONGEST_SILENCE = 1000
QUEUES, SPACES, FLAVORS = "abc", ("x", "y", "z"), ("old", "new")
GROUPINGS = ("cohort", "cluster-queue", "local-queue", "namespace", "label")


class Job(NamedTuple):
    queue: str
    namespace: str
    flavor: str
    cpu: float
    state: str


class World(NamedTuple):
    second: int
    queues: dict  # The cohort, and the quota of each flavor.
    teams: dict
    jobs: dict


def history(random):
    second, queues, jobs = random.randrange(900), {}, {}
    teams = dict.fromkeys(SPACES, "red")
    for step in range(22):
        for name in QUEUES:
            if name not in queues or random.random() < 0.2:
                queues[name] = random.choice(["p", "p", "q", None]), random.randrange(6)
        if random.random() < 0.15:
            del queues[random.choice(QUEUES)]
        teams[random.choice(SPACES)] = random.choice(["red", "blue", None])
        for number in range(random.randrange(4)):
            where = (random.choice(choices) for choices in (QUEUES, SPACES, FLAVORS))
            jobs[f"job-{step}-{number}"] = Job(*where, random.choice([0.25, 1, 3, 4]), "waiting")
        for name, job in list(jobs.items()):
            state = random.choice(["running"] * 4 + ["preempted", "finished", "gone"])
            if state == "gone" or job.state == "finished" or job.queue not in queues:
                del jobs[name]
            else:
                jobs[name] = job._replace(state=state)
        yield World(second, dict(queues), dict(teams), dict(jobs))
        second += random.choice([1, 30, 900, LONGEST_SILENCE, 1001, 2500, random.randrange(1, 999)])


def objects(world):
    yield from map(b.flavor, FLAVORS)
    for name, team in world.teams.items():
        yield b.namespace(name, **({"team": team} if team else {}))
    for name, (cohort, quota) in world.queues.items():
        made = b.cluster_queue(
            name, *(b.quota(quota, flavor=one) for one in FLAVORS), cohort=cohort
        )
        first, second = made["spec"]["resourceGroups"]
        made["spec"]["resourceGroups"] = [first | {"flavors": first["flavors"] + second["flavors"]}]
        yield made
        yield from (b.local_queue(space, f"to-{name}", name) for space in SPACES)
    conditions = {
        "running": [],
        "preempted": [b.condition("Evicted", reason="Preempted")],
        "finished": [b.condition("Finished", reason="Succeeded")],
    }
    for name, job in world.jobs.items():
        yield b.workload(
            *(name, job.namespace, f"to-{job.queue}", {"cpu": str(job.cpu)}),
            admitted_in=None if job.state == "preempted" else job.queue,
            on=job.flavor,
            conditions=conditions[job.state],
        )


def idle(world):
    """What borrowers take comes out of each lender's unused quota in proportion."""
    waiting = {job.queue for job in world.jobs.values() if job.state == "preempted"}
    found = {}
    for flavor in FLAVORS:
        unused = {queue: quota for queue, (_, quota) in world.queues.items()}
        for job in world.jobs.values():
            unused[job.queue] -= job.cpu * ((job.flavor, job.state) == (flavor, "running"))
        for queue, (cohort, _) in world.queues.items():
            if unused[queue] > 0 and waiting - {queue}:
                pool = [unused[sibling] for sibling in unused if world.queues[sibling][0] == cohort]
                left = max(0, sum(pool)) / sum(max(0, amount) for amount in pool) if cohort else 1
                found[queue, flavor] = unused[queue] * left
    return found


def rates(world):
    """Return what one second adds, by metric, grouping, group and flavor."""
    found = Counter()
    for (queue, flavor), amount in idle(world).items():
        found["idle_hours", "cohort", world.queues[queue][0], flavor] += amount
        found["idle_hours", "cluster-queue", queue, flavor] += amount
    for queue, (cohort, quota) in world.queues.items():
        for flavor in FLAVORS:
            own = [
                job
                for job in world.jobs.values()
                if (job.queue, job.flavor, job.state) == (queue, flavor, "running")
            ]
            used = sum(job.cpu for job in own)
            borrowed = max(0, used - quota) if cohort else 0
            for grouping, group in ("cohort", cohort), ("cluster-queue", queue):
                found["quota_hours", grouping, group, flavor] += quota
            for job in own:
                space = job.namespace
                groups = cohort, queue, f"{space}/to-{queue}", space, world.teams[space]
                for place in zip(GROUPINGS, groups, strict=True):
                    found["hours", *place, flavor] += job.cpu
                    found["borrowed_hours", *place, flavor] += borrowed * job.cpu / used
    return found


def naive_sum(worlds, start, end):
    times, seconds_of = [world.second for world in worlds], Counter()
    for second in range(start, end):
        after = bisect_right(times, second)
        if 0 < after < len(times) and times[after] - times[after - 1] <= LONGEST_SILENCE:
            seconds_of[after - 1] += 1
    sums = Counter()
    for place, seconds in seconds_of.items():
        sums.update({key: rate * seconds / 3600 for key, rate in rates(worlds[place]).items()})
    return sums, seconds_of.total()


def at(second):
    return BEGINNING + timedelta(seconds=second)


def check(client, worlds, start, end):
    """Compare the reports with the expected sums, and return their totals."""
    expected, observed = naive_sum(worlds, start, end)
    totals = []
    for grouping in GROUPINGS:
        answer = report(client, "usage", at(start), at(end), group=grouping, label="team")
        totals.append(answer["totals"])
        assert answer["observed"] == observed / (end - start)
        # A share of what is borrowed is a whole number of thousandths.
        errors = {"hours": 1e-6, "borrowed_hours": 0.01, "quota_hours": 1e-6, "idle_hours": 1e-6}
        for figure, error in errors.items():
            if figure in ("hours", "borrowed_hours") or grouping in GROUPINGS[:2]:
                ours = {(row["group"], row["flavor"]): row[figure] for row in answer["results"]}
                naive = {
                    key[2:]: sum for key, sum in expected.items() if key[:2] == (figure, grouping)
                }
                keys = {*ours, *naive}
                assert {key: ours.get(key) or 0 for key in keys} == pytest.approx(
                    {key: naive.get(key, 0) for key in keys}, abs=error
                ), (figure, grouping)
    assert all(total == totals[0] for total in totals)
    return totals[0]


@pytest.mark.parametrize("seed", range(3))
def test_resource_hours_equal_a_sum_made_second_by_second(viewer, settings, seed):
    settings.STALE_SECONDS, random = LONGEST_SILENCE, Random(seed)
    worlds = list(history(random))
    last = worlds[-1].second
    for place, world in enumerate(worlds):
        load(*objects(world), at=at(world.second))
        if place in (5, 11):
            tidied()
    periods = [(0, last + 900 - last % 900), (900 * random.randrange(1, 6), 900 * 11)]
    ragged = [sorted(random.sample(range(last), 2)), (worlds[3].second, worlds[15].second + 1)]

    partly_folded = [check(viewer, worlds, *period) for period in periods + ragged]
    tidied()
    folded = [check(viewer, worlds, *period) for period in periods + ragged]
    load(b.flavor(), at=at(last) + LONG_AFTER)
    load(b.flavor(), at=at(last) + 2 * LONG_AFTER)
    tidied()
    without_details = [check(viewer, worlds, *period) for period in periods]

    assert partly_folded == folded
    assert without_details == folded[:2]
    assert all(row["hours"] > 1 for row in folded[0])
    assert any(row["borrowed_hours"] and row["idle_hours"] for row in folded[0])
    assert not WorkloadRevision.objects.exists()
