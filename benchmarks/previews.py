"""Times previews in one cohort of 100 queues with 5,000 workloads, through the API.

    python -m benchmarks.previews

It loads a made-up cluster as a dump, into a temporary folder.
"""

import random
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import urllib3

from benchmarks import builders as b
from benchmarks.running import command_line, loaded, run, signed_in, timing

QUEUES, RUNNING, WAITING = 100, 10, 40
VOLCANO = "scheduling.volcano.sh/v1beta1"
VOLCANO_CONFIG = """
actions: enqueue, allocate, reclaim
tiers:
- plugins: [name: priority, name: gang, {name: capacity, enableHierarchy: true}]
"""
CPU = {"resource": "cpu"}


def kueue(is_fair: bool) -> Iterator[dict[str, Any]]:
    rng = random.Random(1)
    status = {"conditions": [b.condition("Active")]} | ({"fairSharing": {}} if is_fair else {})
    yield from (b.flavor(), b.cohort("all", b.quota(8 * QUEUES)))
    for number in range(QUEUES):
        name = f"q{number}"
        # Each borrows 8 cpu of the cohort's own, which is then full.
        queue = b.cluster_queue(name, b.quota(32), cohort="all", status=status)
        queue["spec"]["preemption"] = {
            "withinClusterQueue": "LowerPriority",
            "reclaimWithinCohort": "Any",
        }
        yield from (queue, b.local_queue(name, "main", name))
        for index in range(RUNNING):
            yield b.workload(
                f"run-{index}", name, requests={"cpu": "4"}, admitted_in=name, priority=1
            )
        for index in range(WAITING):
            requests = {"cpu": str(rng.randint(1, 8))}
            yield b.workload(f"wait-{index}", name, requests=requests, priority=rng.randint(0, 1))


def volcano() -> Iterator[dict[str, Any]]:
    def document(
        api: str, kind: str, name: str, namespace: str = "", **fields: Any
    ) -> dict[str, Any]:
        return b.kueue_object(kind, name, namespace, **fields) | {"apiVersion": api}

    def queue(name: str, held: int, **spec: Any) -> dict[str, Any]:
        status = {"state": "Open", "allocated": {"cpu": held}}
        return document(VOLCANO, "Queue", name, spec=spec, status=status)

    rng, held_cpu = random.Random(1), 4 * RUNNING
    config = {"volcano-scheduler.conf": VOLCANO_CONFIG}
    yield document("v1", "ConfigMap", "volcano-scheduler-configmap", "volcano-system", data=config)
    yield queue("root", held_cpu * QUEUES)
    whole = {"cpu": held_cpu * QUEUES}
    yield queue("all", held_cpu * QUEUES, parent="root", deserved=whole, capability=whole)
    for number in range(QUEUES):
        name = f"q{number}"
        yield document("v1", "Node", name, status={"allocatable": {"cpu": 2 * held_cpu}})
        yield queue(name, held_cpu, parent="all", deserved={"cpu": held_cpu})
        for index in range(RUNNING + WAITING):
            phase, cpu = ("Running", 4) if index < RUNNING else ("Pending", rng.randint(1, 8))
            spec = {"queue": name, "minMember": 1, "minResources": {"cpu": cpu}}
            yield document(
                VOLCANO, "PodGroup", f"job-{index}", name, spec=spec, status={"phase": phase}
            )


def time_previews(title: str, objects: Iterator[dict[str, Any]], scheduler: str) -> None:
    field = "nominal" if scheduler == "kueue" else "capability"
    cases = {
        "pause a queue": ("cluster-queues", "q1", {"action": "pause"}),
        "move quota": (
            "cluster-queues",
            "q1",
            CPU | {"action": "move", "to": "q2", "amount": "32"},
        ),
        "raise the cohort": ("cohorts", "all", CPU | {"action": "set-quota", field: "8000"}),
        "window on the cohort": ("cohorts", "all", {"action": "maintenance"}),
    }
    if scheduler == "kueue":
        cases["drain a queue"] = "cluster-queues", "q1", {"action": "drain"}
    with loaded(objects), signed_in() as browser:
        headers = {"Authorization": f"Bearer {run('token', 'me', '--role', 'admin').strip()}"}
        for name, (path, queue, body) in cases.items():
            url = browser.json(f"/api/v1/{path}/?name={queue}")["results"][0]["url"]
            post = partial(urllib3.request, "POST", f"{url}actions/", headers=headers, timeout=60)
            ask = partial(post, json=body | {"dry_run": True})
            if (answer := ask()).status != 200:
                sys.exit(f"{name} gave {answer.status}: {answer.data!r}")
            starts, evicts = (len(answer.json()["preview"][key]) for key in ("starts", "evicts"))
            print(f"{title}, {name}: {timing(ask)}; {starts} start, {evicts} are evicted")


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    time_previews("Kueue", kueue(is_fair=False), "kueue")
    time_previews("Kueue with fair sharing", kueue(is_fair=True), "kueue")
    time_previews("Volcano", volcano(), "volcano")
