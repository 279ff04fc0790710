"""Compares states, counts, quota and positions with what Volcano reports and does."""

import random
import re
from collections import Counter

import pytest

from tests.support.volcano import BATCH

COUNTS = ("pending", "reserved", "admitted")


@pytest.mark.parametrize("seed", range(2))
def test_the_stats_of_busy_queues_are_volcanos(volcano, seed):
    chance = random.Random(seed)
    volcano.nodes(8, 4, 4)
    caps = {"vision": 8, "speech": 6, "robots": None}
    for name, cap in caps.items():
        volcano.queue(name, cap)
    sent = {
        f"job-{number}": (chance.choice(list(caps)), chance.randint(1, 3), chance.randint(1, 2))
        for number in range(14)
    }
    for job, (queue, gpus, pods) in sent.items():
        volcano.submit(job, queue, gpus, pods)

    states = volcano.rest()

    ours = volcano.our_jobs()
    assert {"pending", "admitted"} <= set(states.values())
    assert {job: (row["state"], row["requests"][volcano.gpu]) for job, row in ours.items()} == {
        job: (states[job], gpus * pods) for job, (_, gpus, pods) in sent.items()
    }
    assert set(volcano.our_causes()) == {job for job in sent if states[job] != "admitted"}
    for name, cap in caps.items():
        own = [(states[job], gpus * pods) for job, (at, gpus, pods) in sent.items() if at == name]
        row, counts = volcano.our_queue(name), Counter(state for state, _ in own)
        quota, held = volcano.our_gpus(row), volcano.status(name).get("allocated")
        assert [row[state] for state in COUNTS] == [counts[state] for state in COUNTS]
        assert quota["allocated"] == (held and volcano.gpus_in(held))
        assert quota["demand"] == sum(gpus for state, gpus in own if state == "pending")
        assert (quota["capability_limit"], quota["maximum"]) == (cap, cap or 16)


def test_a_queue_gets_what_is_shown_as_available_and_no_more(volcano):
    volcano.needs("capacity", "hierarchy")
    volcano.nodes(16)
    volcano.queue("lab", capability=12, deserved=8, guarantee=3)
    volcano.queue("vision", deserved=4, parent="lab")
    volcano.queue("speech", deserved=4, guarantee=3, parent="lab")
    volcano.start("train", "vision", 6)
    volcano.start("tune", "speech", 1)
    volcano.rest()

    vision = volcano.our_gpus(volcano.our_queue("vision"))
    lab = volcano.our_gpus(volcano.our_parent("lab"))
    assert lab["allocated"] == volcano.gpus_in(volcano.status("lab")["allocated"]) == 7
    assert (vision["nominal"], vision["borrowed"]) == (4, 6 - 4)
    assert (vision["maximum"], vision["available"]) == (12 - 3, 12 - 3 - 6)

    volcano.submit("one-more", "vision", 4)
    assert volcano.rest()["one-more"] == "pending"
    volcano.start("just-so", "vision", 3)


def test_the_others_guarantees_come_off_a_queues_maximum(volcano):
    volcano.needs("proportion")
    volcano.nodes(8)
    volcano.queue("kept", deserved=3, guarantee=3)
    volcano.queue("main")

    volcano.submit("too-much", "main", 6)

    assert volcano.rest() == {"too-much": "pending"}
    assert volcano.our_gpus(volcano.our_queue("main"))["maximum"] == 8 - 3
    assert volcano.our_causes() == {"too-much": "exceeds-capability"}
    volcano.start("just-so", "main", 5)


def test_jobs_start_in_the_order_of_their_places(volcano):
    volcano.nodes(8)
    volcano.queue("main", 2)
    volcano.start("first", "main", 2)
    for job, priority in {"d": None, "c": 10, "b": 100, "a": 10}.items():
        volcano.submit(job, "main", 2, priority=priority)
    volcano.rest()
    places = {row["position"]: job for job, row in volcano.our_jobs().items() if row["position"]}

    started = ["first"]
    for _ in places:
        volcano.finish(started[-1])
        started += [job for job, state in volcano.rest().items() if state == "admitted"]

    assert dict(enumerate(started[1:], 1)) == places
    assert (places[1], places[4]) == ("b", "d")


def test_a_job_is_followed_to_its_end(volcano):
    volcano.nodes(8)
    volcano.queue("main", 3)
    volcano.submit("sweep", "main", 1, pods=5, needs=2)
    volcano.rest()
    assert len(volcano.scheduling_statuses()["sweep"].placed) == 3
    assert volcano.our_jobs()["sweep"]["gang"] == {"started": 3, "needed": 2}

    started_at = volcano.our_jobs()["sweep"]["admitted_at"]
    for pods in (3, 5):
        volcano.finish("sweep", pods)
        states = volcano.rest()
    assert states == {"sweep": "finished"}
    ours = volcano.queuedeck.get(volcano.our_jobs()["sweep"]["url"])
    events = " ".join(entry["event"] for entry in ours["timeline"])
    assert re.fullmatch("submitted (reserved )?admitted finished", events)
    assert ours["admitted_at"] == started_at
    assert (ours["state"], volcano.our_queue("main")["admitted"]) == ("finished", 0)

    volcano.start("dropped", "main")
    volcano.rest()
    volcano.sandbox.delete(BATCH, "Job", "dropped")
    volcano.rest()
    assert volcano.queuedeck.row("workloads", namespace=volcano.namespace, name="dropped")[
        "state"
    ] == ("deleted")


def test_a_restart_is_one_eviction(volcano):
    volcano.nodes(8)
    volcano.queue("main")
    volcano.start(
        "train", "main", pods=3, policies=[{"event": "PodFailed", "action": "RestartJob"}]
    )
    volcano.rest()

    volcano.sandbox.patch("v1", "Pod", "train-main-0", status={"phase": "Failed"})

    assert volcano.rest() == {"train": "admitted"}
    assert volcano.sandbox.get(BATCH, "Job", "train")["status"]["retryCount"] == 1
    ours = volcano.queuedeck.get(volcano.our_jobs()["train"]["url"])
    events = [entry["event"] for entry in ours["timeline"]]
    assert (events.count("evicted"), events.count("admitted"), events[-1]) == (1, 2, "admitted")
