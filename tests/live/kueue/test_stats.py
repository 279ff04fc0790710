"""Compares counts, quota and positions with Kueue's own."""

import random

import pytest

from tests.live.kueue.controller import gpus

QUEUES = ("vision", "speech", "robots")


@pytest.mark.parametrize("seed", range(3))
def test_the_stats_of_a_busy_tree_are_kueues(kueue, seed):
    chance = random.Random(seed)
    kueue.cohort("company", gpus(chance.randint(0, 3)))
    kueue.cohort(
        "lab",
        gpus(2, borrow=chance.choice([None, 2]), lend=chance.choice([None, 1])),
        parent="company",
    )
    for name, cohort in zip(QUEUES, ("lab", "lab", "company"), strict=True):
        limits = {"borrow": chance.choice([None, 0, 3]), "lend": chance.choice([None, 1, 3])}
        kueue.queue(name, gpus(chance.randint(3, 8), **limits), cohort=cohort)
    kueue.local_queue("guests", "vision")
    for number in range(16):
        queue = chance.choice(["vision", "guests", "speech"]) if number else "robots"
        size = chance.randint(1, 3), chance.randint(1, 2)
        kueue.submit(f"job-{number}", queue, *size, priority=chance.choice([None, 10, 100]))

    theirs = kueue.rest()

    jobs = kueue.our_jobs()
    assert {job: row["state"] for job, row in jobs.items()} == {
        job: status.state for job, status in theirs.items()
    }
    places = {job: place for name in QUEUES for job, place in kueue.positions(name).items()}
    assert len(places) > 3
    assert places == {
        job: (row["position"], row["local_position"])
        for job, row in jobs.items()
        if row["position"]
    }
    for name, ours in [(name, kueue.our_queue(name)) for name in QUEUES]:
        status = kueue.sandbox.get(kueue.api, "ClusterQueue", ours["name"])["status"]
        (quota,) = ours["quotas"]
        assert ours["pending"] == status["pendingWorkloads"]
        assert ours["admitted"] == status["admittedWorkloads"]
        assert kueue.reported(name) == {
            (quota["flavor"], quota["resource"]): (quota["allocated"], quota["borrowed"])
        }
        assert (quota["available"], quota["maximum"]) == kueue.measure(name)


def test_pods_that_finish_give_their_quota_back_and_the_timeline_tells_the_rest(kueue):
    kueue.queue("main", gpus(6))
    kueue.start("sweep", "main", 2, pods=3)
    kueue.submit("next", "main", 2)

    kueue.finish("sweep", pods=1)
    kueue.rest()

    assert {job: row["state"] for job, row in kueue.our_jobs().items()} == {
        "sweep": "admitted",
        "next": "admitted",
    }
    assert kueue.our_queue("main")["quotas"][0]["allocated"] == 2 * 2 + 2
    assert list(kueue.reported("main").values()) == [(6, 0)]

    kueue.finish("sweep")
    assert kueue.rest()["sweep"].state == "finished"

    steps = kueue.queuedeck.get(kueue.our_jobs()["sweep"]["url"])["timeline"]
    events = [step["event"] for step in steps]
    assert (events[0], events[-1]) == ("submitted", "finished")
    assert "admitted" in events
    assert kueue.our_queue("main")["quotas"][0]["allocated"] == 2
