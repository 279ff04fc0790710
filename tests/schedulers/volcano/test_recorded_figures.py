"""Our figures and causes against what the real Volcano reported, on every recorded step."""

from collections import Counter
from typing import NamedTuple

import pytest
from kubernetes.utils import parse_quantity

from dashboard.models import UnreadableObject
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import (
    lists,
    minute,
    only,
    rolled_back,
    stamp,
)
from tests.support.history import timeless
from tests.support.people import signed_in
from tests.support.waiting import WAITING

pytestmark = pytest.mark.django_db

COUNTED_AS = {
    "Pending": "pending",
    "Inqueue": "reserved",
    "Running": "admitted",
    "Unknown": "admitted",
}
# Each resource's part of a gauge's name, and how many of the gauge's units make one of ours.
GAUGES = {
    "cpu": ("milli_cpu", 1000),
    "memory": ("memory_bytes", 1),
    GPU: (f'scalar_resources{{resource="{GPU}"}}', 1000),
}
SCENARIOS = sorted({step.partition("/")[0] for step in v.STEPS})
# Model-labelled from each step's `did`. A step has the jobs of the one before unless it is listed.
CAP, CLOSED, PAUSED = "queue-at-capability", "queue-closed", "queue-paused"
CAUSES = {
    "close-open": {1: {"stress-test": CAP}, 2: {"stress-test": CLOSED}, 4: {}},
    "edit-while-closing": {
        1: {"next-up": CLOSED},
        3: {"next-up": CAP},
        4: {"next-up": CLOSED},
        5: {},
    },
    "hierarchy": {1: {}, 3: {"policy-train": "parent-at-capability"}, 4: {}},
    "old-v1.5.1": {
        1: {"first-in": CAP, "second-in": CAP},
        3: {"first-in": CAP},
        4: {},
        6: {"while-paused": PAUSED},
    },
    "pause": {
        1: {"gpu-job": "exceeds-capability"},
        2: {"already-inqueue": "no-node-matches"},
        3: {"big-build": "nodes-full"}
        | dict.fromkeys(["already-inqueue", "gpu-only", "no-min-resources", "trailer"], PAUSED),
        4: dict.fromkeys(["already-inqueue", "gpu-only", "no-min-resources", "trailer"], PAUSED),
        5: {"trailer": CAP},
        6: {},
    },
    "pause-hierarchy": {1: {"poi-dedupe": PAUSED, "reindex": "nodes-full"}, 2: {}},
    "pause-preempt": {1: {"wind-tunnel": "no-node-matches"}, 2: {"wind-tunnel": PAUSED}, 4: {}},
    "priority": {
        1: {"first-in": CAP, "second-in": CAP},
        3: {"first-in": CAP},
        4: {"holds-slot": "no-node-matches", "urgent": "reserved-by-inqueue"},
        5: {"older": "nodes-full"},
    },
    "stale-events": {1: {"invoice-run": "exceeds-capability"}},
    "waiting": {
        1: {
            "align-batch-18": CAP,
            "assemble-wheat": "exceeds-capability",
            "ensemble-huge": "exceeds-cluster",
            "downscale-wide": "pod-too-large",
            "regrid-h100": "no-node-matches",
            "ocean-gang": "gang-too-large",
        },
        2: {"mpi-ring": "too-few-pods", "no-min-resources": CAP},
        3: {
            "archive-scan": "queue-missing",
            "qc-second": CLOSED,
            "sitemap-build": "pods-not-created",
            "unknown-class": "priority-class-missing",
        },
        4: {"innocent": "scheduler-stalled", "stray-pod": "queue-not-leaf"},
        5: {},
    },
    "weights": {
        1: {},
        3: {
            "backfill-2025": CAP,
            "detr-train": "gang-does-not-fit",
            "tts-eval": "queue-at-share",
            "vit-pretrain": "cluster-overused",
        },
        4: {"backfill-2025": CAP, "vit-pretrain": CAP},
        5: {"vit-pretrain": CAP},
    },
}


def queues(shown):
    found = {}
    for row in shown["cohorts"] + shown["cluster-queues"]:
        found[row["name"]] = row | {"quotas": {quota["resource"]: quota for quota in row["quotas"]}}
    return found


def of_kind(step, kind):
    return {
        manifest["metadata"]["name"]: manifest
        for manifest in v.objects_of(step)
        if manifest["kind"] == kind
    }


def is_paused(queue):
    return queue["spec"].get("capability", {}).get("cpu") == "1m"


def check_counts(step, shown):
    parents = {name: queue["spec"].get("parent") for name, queue in of_kind(step, "Queue").items()}
    expected = Counter()
    for group in v.truth_of(step)["podGroups"].values():
        name = group["queue"]
        while name in parents:
            expected[name, COUNTED_AS.get(group["phase"])] += 1
            name = parents[name]
    ours = queues(shown)
    assert ours.keys() == parents.keys()
    for name, row in ours.items():
        for count in ("pending", "reserved", "admitted"):
            assert row[count] == expected[name, count], (name, count)


def check_status(step, shown):
    ours = queues(shown)
    for name, theirs in of_kind(step, "Queue").items():
        row, allocated = ours[name], theirs["status"].get("allocated")
        state = "paused" if is_paused(theirs) else theirs["status"]["state"].lower()
        assert row["state"] == state, name
        assert row["quotas"].keys() >= {"cpu", "memory", *(allocated or ())}
        for resource, quota in row["quotas"].items():
            amount = allocated and float(parse_quantity(allocated.get(resource, 0)))
            assert quota["allocated"] == amount, (name, resource)


def check_workloads(step, shown):
    truth = v.truth_of(step)
    ours = [row for row in shown["workloads"] if not row["deleted_at"]]
    by_group = {f"{row['namespace']}/{row['pod_group']}": row for row in ours if row["pod_group"]}
    assert by_group.keys() == truth["podGroups"].keys()
    for name, group in truth["podGroups"].items():
        state = COUNTED_AS.get(group["phase"], "finished")
        assert (by_group[name]["state"], by_group[name]["cluster_queue"]) == (state, group["queue"])
    vcjobs = {
        f"{row['namespace']}/{row['name']}": row["state"] == "finished"
        for row in ours
        if row["job_group"] == "batch.volcano.sh"
    }
    assert vcjobs == {
        name: phase in ("Completed", "Failed") for name, phase in truth["jobPhases"].items()
    }


def check_stats(step, shown):
    check_counts(step, shown)
    check_status(step, shown)
    check_workloads(step, shown)


class Shown(NamedTuple):
    after_the_others: dict
    alone: dict


def steps_of(scenario):
    return [step for step in v.STEPS if step.startswith(f"{scenario}/")]


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request):
    return request.param


@pytest.fixture(scope="module")
def replay(scenario, scratch_database):
    """The lists at each step. In `prod` the steps follow each other, as polls would."""
    with scratch_database():
        viewer, shown = signed_in("the-viewer", "viewer"), {}
        for number, step in enumerate(steps_of(scenario)):
            v.load_step(step, at=minute(number))
            with rolled_back():
                v.load_step(step, cluster="alone")
                both = lists(viewer)
            assert not UnreadableObject.objects.exists()
            shown[step] = Shown(only("prod", both), only("alone", both))
    return shown


def test_counts_allocation_and_state_are_volcanos_own(replay):
    for step, (shown, _) in replay.items():
        check_stats(step, shown)


def test_a_step_that_follows_the_others_equals_that_step_loaded_alone(replay):
    for step, (shown, alone) in replay.items():
        assert without_starts(shown) == without_starts(alone), step
        for kept, told in zip(shown["workloads"], alone["workloads"], strict=True):
            starts = kept["admitted_at"], told["admitted_at"]
            assert starts[0] <= starts[1] if all(starts) else starts == (None, None), step


def without_starts(shown):
    """v1.15.1 dates a start anew, so only the earlier steps tell when it was."""
    return shown | {"workloads": [row | {"admitted_at": None} for row in shown["workloads"]]}


def test_every_waiting_job_has_its_labelled_cause(scenario, replay):
    expected = None
    for number, (step, (shown, _)) in enumerate(replay.items(), 1):
        expected = CAUSES[scenario].get(number, expected)

        waiting = (row for row in shown["workloads"] if row["state"] in WAITING)

        assert {row["job"]["name"]: row["cause"] for row in waiting} == expected, step


def test_the_real_cap_and_deserved_are_those_of_the_schedulers_gauges(replay):
    compared = 0
    for step, (shown, _) in replay.items():
        truth, ours, nodes = v.truth_of(step), queues(shown), of_kind(step, "Node").values()
        is_capacity = "name: capacity" in truth["schedulerConfig"]
        theirs = of_kind(step, "Queue")
        for name, row in ours.items():
            if is_paused(theirs[name]):
                continue  # Its gauges have the pausing caps, and we show the saved quota.
            gauges = truth["schedulerMetrics"].get(name, {})
            for resource in GAUGES.keys() & row["quotas"].keys():
                quota, (gauge, unit) = row["quotas"][resource], GAUGES[resource]
                total = sum(
                    parse_quantity(node["status"]["allocatable"].get(resource, 0)) for node in nodes
                )
                if (cap := gauges.get(f"volcano_queue_real_capacity_{gauge}")) is not None:
                    assert quota["maximum"] == min(cap / unit, total), (step, name, resource)
                    compared += 1
                if not is_capacity:
                    assert (quota["nominal"], quota["borrowed"]) == (None, None)
                    compared += 1
                elif quota["nominal"] is not None:
                    deserved = gauges.get(f"volcano_queue_deserved_{gauge}", 0) / unit
                    assert quota["nominal"] == deserved, (step, name, resource)
    assert compared


def test_borrowed_is_what_the_recording_was_set_up_to_show(viewer):
    """nlp holds 16 GPUs against 8 deserved, and its parent research 18 against 16."""
    v.load_step("hierarchy/02-borrowing")

    ours = queues(lists(viewer))

    assert [ours[name]["quotas"][GPU]["borrowed"] for name in ("nlp", "research")] == [8, 2]


def test_a_paused_queue_shows_the_quota_that_the_scheduler_has_once_it_is_resumed(viewer):
    v.load_step("pause-hierarchy/01-leaf-paused")
    gauges = v.truth_of("pause-hierarchy/02-resumed")["schedulerMetrics"]["maps"]

    quotas = queues(lists(viewer))["maps"]["quotas"]

    for resource, (gauge, unit) in GAUGES.items():
        assert quotas[resource]["nominal"] == gauges[f"volcano_queue_deserved_{gauge}"] / unit
    assert quotas["cpu"]["maximum"] == gauges["volcano_queue_real_capacity_milli_cpu"] / 1000


@pytest.mark.parametrize("name", ["hierarchy", "waiting"])
def test_each_step_comes_back_as_a_past_moment(viewer, name):
    seen = {}
    for place, step in enumerate(steps_of(name)):
        v.load_step(step, at=minute(place))
        seen[step] = lists(viewer)

    assert len(seen) > 3
    for place, (step, shown) in enumerate(seen.items()):
        then = lists(viewer, at=stamp(place + 0.5))
        check_stats(step, then)
        assert timeless(then) == timeless(shown), step
