"""Compares proportion's figures with the scheduler's own gauges, on seeded random clusters."""

import os
import random
import re
from collections import Counter

import pytest
import urllib3

from tests.live.sandbox import at_rest

SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 3)))
_GAUGE = re.compile(r'^volcano_queue_(\w+)\{queue_name="(.+?)"(?:,resource="(.+)")?\} (.+)$', re.M)
_UNITS = {"milli_cpu": ("cpu", 1000), "memory_bytes": ("memory", 1)}


@pytest.fixture
def gauges(pytestconfig):
    """Give a function that reads a family of gauges, by queue and resource, in the API's units."""
    if not (url := pytestconfig.getoption("--live-volcano-metrics")):
        pytest.skip("it needs the scheduler's gauges, in --live-volcano-metrics")

    def read(family):
        amounts = {}
        for name, queue, device, value in _GAUGE.findall(urllib3.request("GET", url).data.decode()):
            if name.startswith(family):
                resource, unit = _UNITS.get(name.removeprefix(f"{family}_"), (device, 1000))
                amounts[queue, resource] = float(value) / unit
        return amounts

    return read


def add_nodes(volcano, chance):
    """Make nodes, of which some are cordoned or not ready, with pods of another scheduler."""
    for number in range(chance.randint(3, 5)):
        name, gpus = volcano.unique(f"node-{number}"), chance.choice([2, 4, 8])
        offered = {"cpu": chance.choice(["7500m", "16"]), "pods": "110", volcano.gpu: str(gpus)}
        offered["memory"] = chance.choice(["30Gi", "64Gi"])
        fault = chance.choice(["", "", "cordoned", "not-ready"]) if number else ""
        ready = {"type": "Ready", "status": str(fault != "not-ready")}
        taints = [{"key": volcano.gpu, "effect": "NoSchedule"}]
        taints += [{"key": fault, "effect": "NoSchedule"}] if fault else []
        volcano.sandbox.create(
            "v1",
            "Node",
            name,
            spec={"taints": taints, "unschedulable": fault == "cordoned"},
            status={"capacity": offered, "allocatable": offered, "conditions": [ready]},
        )
        if chance.random() < 0.4:
            spec = volcano.pod_spec(1) | {"schedulerName": "another", "nodeName": name}
            volcano.sandbox.create("v1", "Pod", f"foreign-{number}", spec=spec)


def add_queues(volcano, chance):
    names = [f"q{number}" for number in range(chance.randint(3, 5))]
    for name in names:
        guarantees = {"cpu": chance.randint(1, 6), "memory": f"{chance.randint(4, 24)}Gi"}
        caps = {"cpu": chance.randint(6, 20), "memory": f"{chance.randint(24, 80)}Gi"}
        guarantees[volcano.gpu], caps[volcano.gpu] = chance.randint(1, 3), chance.randint(3, 9)
        guarantee = {name: most for name, most in guarantees.items() if chance.random() < 0.3}
        capability = {name: most for name, most in caps.items() if chance.random() < 0.3}
        # The webhook wants a deserved of at least the guarantee, though proportion ignores it.
        spec = {"guarantee": {"resource": guarantee}, "deserved": guarantee}
        volcano.queue_with(name, weight=chance.randint(1, 5), capability=capability, **spec)
    return names


def add_jobs(volcano, chance, queues):
    """Submit gangs and elastic jobs. They ask for more than there is, and some can never run."""
    tolerated = volcano.gpu, "node.kubernetes.io/not-ready"
    for number in range(chance.randint(6, 11)):
        pods, gpus = chance.randint(1, 5), chance.choice([0, 1, 1, 2, 3])
        pod = volcano.pod_spec(gpus)
        pod["tolerations"] = [{"key": key, "operator": "Exists"} for key in tolerated]
        requests = pod["containers"][0]["resources"]["requests"]
        requests["cpu"] = chance.choice(["500m", "1300m", "3", "5"])
        requests["memory"] = chance.choice(["1Gi", "5000M", "12Gi", "20Gi"])
        needs = chance.choice([1, 1, pods])
        volcano.submit(f"job-{number}", chance.choice(queues), gpus, pods, needs, pod=pod)


@pytest.mark.parametrize("seed", SEEDS)
def test_deserved_and_allocated_are_the_schedulers_gauges(volcano, gauges, seed):
    volcano.needs("proportion")
    chance = random.Random(seed)
    add_nodes(volcano, chance)
    queues = add_queues(volcano, chance)
    add_jobs(volcano, chance, queues)
    states = volcano.rest()
    compare(volcano, gauges, queues, states)

    for job in [job for job, state in states.items() if state == "admitted"][:2]:
        volcano.finish(job)

    compare(volcano, gauges, queues, volcano.rest())


def compare(volcano, gauges, queues, states):
    deserved, allocated = at_rest(lambda: gauges("deserved")), gauges("allocated")
    held, in_use = Counter(), {group["spec"]["queue"] for group in volcano.groups().values()}
    for job in volcano.our_jobs().values():
        held.update({(job["cluster_queue"], h["resource"]): h["allocated"] for h in job["holds"]})
    ours, theirs, contended = {}, {}, 0
    requested = gauges("request")
    for row in map(volcano.our_queue, queues):
        for quota in row["quotas"]:
            if quota["resource"] in ("cpu", "memory", volcano.gpu):
                key = row["name"], quota["resource"]
                # Volcano leaves the gauge as it was once a queue's last PodGroup has gone.
                share = deserved.get(key, 0) if row["name"] in in_use else 0
                rounding = 1 if quota["resource"] == "memory" else 0.001
                ours[key] = quota["nominal"], quota["allocated"], held[key]
                amounts = share, allocated.get(key, 0), allocated.get(key, 0)
                theirs[key] = pytest.approx(amounts, abs=rounding, rel=0)
                contended += share < requested.get(key, 0) - rounding
    equal = sum(ours[key] == theirs[key] for key in ours)
    print(
        f"{equal} of {len(ours)} equal, {contended} below their request;", Counter(states.values())
    )
    assert len(ours) == 3 * len(queues)
    assert ours == theirs


@pytest.mark.parametrize(("foreign", "available"), [(0, 16 // 4 - 1), (13, 16 - 13 - 1)])
def test_a_queue_that_asks_for_more_gets_what_was_shown_as_available(volcano, foreign, available):
    """The heavier queue asks for three quarters of the GPUs, though its pods find no node."""
    volcano.needs("proportion")
    volcano.nodes(16)
    volcano.queue("light")
    volcano.queue("heavy", weight=3)
    volcano.start("first", "light")
    volcano.submit("stuck", "heavy", 7, pods=2, needs=1, pod={"nodeSelector": {"no": "node"}})
    spec = volcano.pod_spec(foreign) | {"schedulerName": "another"}
    volcano.sandbox.create(
        "v1", "Pod", "foreign", spec=spec | {"nodeName": volcano.unique("node-0")}
    )
    volcano.rest()
    assert volcano.our_gpus(volcano.our_queue("light"))["available"] == available

    volcano.submit("elastic", "light", pods=8, needs=1)
    volcano.rest()

    assert len(volcano.scheduling_statuses()["elastic"].placed) == available
