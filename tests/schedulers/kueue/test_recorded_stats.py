"""Compares our stats, causes and positions with the real Kueue's, on every recorded step."""

import json

import pytest
from kubernetes.utils import parse_quantity

from tests.support.dumps import (
    RECORDINGS,
    comparable,
    lists,
    load_bytes,
    only,
    recording,
    rows,
)
from tests.support.history import tidied, timeless
from tests.support.kueue import SCENARIOS, STEPS, load_step, steps_of, truth_of
from tests.support.people import signed_in
from tests.support.waiting import WAITING

pytestmark = pytest.mark.django_db

OTHER_FORMS = sorted(
    str(path.relative_to(RECORDINGS)).removesuffix(".gz")
    for pattern in ("*/*.v1beta1.json.gz", "*/*.yaml.gz")
    for path in RECORDINGS.glob(pattern)
)
# We count these, and what is in a stopped local queue; Kueue's line leaves them out.
OUT_OF_LINE = {"admission-gated", "requeue-backoff"}
KINDS_OF_EXHAUSTED = {
    "borrowing-limit",
    "cohort-borrowing-limit",
    "lending-limit",
    "lent-to-cohort",
}
CYCLE = "09-cohort-cycle/02-cycle"  # Kueue calls its queues active.


def flavor_resources(row):
    return {(quota["flavor"], quota["resource"]): quota for quota in row["quotas"]}


def check_status(dump, shown, checks_state=True):
    ours = {
        (row.get("namespace"), row["name"]): row
        for path in ("cluster-queues", "local-queues")
        for row in shown[path]
    }
    queues = [made for made in dump["items"] if made["kind"] in ("ClusterQueue", "LocalQueue")]
    assert len(ours) == len(queues) > 0
    for theirs in queues:
        row, status = (
            ours[theirs["metadata"].get("namespace"), theirs["metadata"]["name"]],
            theirs["status"],
        )
        assert (row["admitted"], row["admitted"] + row["reserved"]) == (
            status["admittedWorkloads"],
            status["reservingWorkloads"],
        ), row["name"]
        for flavor in status.get("flavorsReservation", []):
            for resource in flavor["resources"]:
                quota = flavor_resources(row)[flavor["name"], resource["name"]]
                assert quota["allocated"] == float(parse_quantity(resource["total"])), row["name"]
                if "borrowed" in resource:
                    assert quota["borrowed"] == float(parse_quantity(resource["borrowed"])), row[
                        "name"
                    ]
        (active,) = status["conditions"]
        if checks_state and active["observedGeneration"] == theirs["metadata"]["generation"]:
            assert (row["state"] == "open") == (active["status"] == "True"), row["name"]


def check_truth(truth, shown):
    queues = {row["name"]: row for row in shown["cluster-queues"]}
    for entry in truth["capacity"]:
        quota = flavor_resources(queues[entry["clusterQueue"]])[entry["flavor"], entry["resource"]]
        assert (quota["available"], quota["maximum"]) == (
            entry["available"],
            entry["maximumCapacity"],
        ), entry
    cohorts = {row["name"]: row for row in shown["cohorts"] if row["state"] == "open"}
    for gauge in truth["metrics"]["kueue_cohort_subtree_resource_reservations"] or ():
        if gauge["cohort"] in cohorts:
            assert (
                flavor_resources(cohorts[gauge["cohort"]])[gauge["flavor"], gauge["resource"]][
                    "allocated"
                ]
                == gauge["value"]
            ), gauge
    pending = [row for row in shown["workloads"] if row["state"] == "pending"]
    stopped = {
        (row["namespace"], row["name"])
        for row in shown["local-queues"]
        if row["stop_policy"] != "None"
    }
    held = {
        f"{row['namespace']}/{row['name']}"
        for row in pending
        if (row["namespace"], row["local_queue"]) in stopped
    }
    for name, line in truth["positions"].items():
        if line is None:  # Kueue's visibility API was down.
            continue
        waiting = {
            f"{row['namespace']}/{row['name']}" for row in pending if row["cluster_queue"] == name
        }
        assert queues[name]["pending"] == len(waiting)
        in_line = {name for name in waiting - held if truth["causes"].get(name) not in OUT_OF_LINE}
        assert in_line == {entry["workload"] for entry in line}, name


def test_every_recording_is_here():
    assert (len(STEPS), len(OTHER_FORMS)) == (88, 4)
    assert sum(len(truth_of(step)["capacity"]) for step in STEPS) > 50


def check_stats(step, shown):
    check_status(json.loads(recording(f"{step}.json")), shown, checks_state=step != CYCLE)
    check_truth(truth_of(step), shown)


@pytest.fixture(scope="module", params=SCENARIOS)
def replay(request, scratch_database):
    """The lists after each step of a scenario, whose steps follow each other as polls would."""
    with scratch_database():
        viewer, shown = signed_in("the-viewer", "viewer"), {}
        for step in steps_of(request.param):
            load_step(step)
            shown[step] = lists(viewer)
    return shown


def test_figures_equal_kueues_as_the_steps_follow_each_other(replay):
    for step, shown in replay.items():
        check_stats(step, shown)


def test_every_cause_and_position_is_kueues_own(replay):
    for step, shown in replay.items():
        truth = truth_of(step)
        ours = {
            f"{row['namespace']}/{row['name']}": row
            for row in shown["workloads"]
            if row["state"] in WAITING
        }

        assert all(row["cause"] for row in ours.values()), step
        for name, cause in truth["causes"].items():
            allowed = {cause} | (KINDS_OF_EXHAUSTED if cause == "quota-exhausted" else set())
            assert ours[name]["cause"] in allowed, (step, name)
        lines = (truth["positions"] or {}).values()
        if truth["positions"] and None not in lines:
            assert {
                name: (row["position"] - 1, row["local_position"] - 1)
                for name, row in ours.items()
                if row["position"]
            } == {
                entry["workload"]: (entry["positionInClusterQueue"], entry["positionInLocalQueue"])
                for line in lines
                for entry in line
            }, step


@pytest.mark.parametrize(
    "scenario",
    [
        "04-stop-local-queue",
        "06-preemption",
        "09-cohort-cycle",
        pytest.param("09-deletion", marks=pytest.mark.also_on_postgresql),
        "10-workload-shapes",
    ],
)
def test_each_step_comes_back_as_a_past_moment(viewer, scenario):
    seen = {}
    for step in steps_of(scenario):
        load_step(step)
        seen[step] = lists(viewer)
    tidied()

    assert len(seen) > 3
    for step, shown in seen.items():
        then = lists(viewer, at=truth_of(step)["recordedAt"])
        check_stats(step, then)
        assert timeless(then) == timeless(shown), step


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_v1beta1_and_yaml_give_the_same(admin, name):
    step = name.partition(".")[0]
    load_bytes(recording(name))
    shown = lists(admin)
    check_status(json.loads(recording(f"{step}.json")), shown)
    check_truth(truth_of(step), shown)

    load_bytes(recording(f"{step}.json"), cluster="v1beta2")

    assert only("prod", shown) == comparable(admin, "v1beta2")


@pytest.mark.parametrize("step", ["01-flat-borrowing/05-contended", "02-cohort-tree/04-contended"])
def test_demand_equals_kueues_gauge(admin, step):
    load_bytes(recording(f"{step}.json"))

    gauges = truth_of(step)["metrics"]["kueue_cluster_queue_resource_pending"]
    theirs = {
        (gauge["cluster_queue"], gauge["resource"]): gauge["value"]
        for gauge in gauges
        if gauge["value"]
    }
    ours = {
        (row["name"], resource): amount
        for row in rows(admin, "cluster-queues")
        for resource, amount in row["demand"].items()
    }
    assert ours == theirs != {}


def test_a_flavor_that_left_the_spec_keeps_a_row_while_it_is_held(admin):
    load_bytes(recording("05-quota-change/07-remove-flavor-in-use.json"))

    (vision,) = rows(admin, "cluster-queues", name="vision")
    held = flavor_resources(vision)["a100", "nvidia.com/gpu"]
    assert [held[name] for name in ("nominal", "allocated", "available", "maximum")] == [
        0,
        14,
        0,
        0,
    ]


def test_a_cohort_cycle_breaks_its_queues_though_kueue_calls_them_active(admin):
    load_bytes(recording(f"{CYCLE}.json"))

    found = [
        (row["state"], row["reported"]["active"], row["quotas"][0]["available"])
        for row in rows(admin, "cluster-queues")
    ]
    assert found == [("broken", True, None)] * 2


def test_a_pod_template_adds_up_to_what_kueue_admits_for_the_same_template(admin):
    load_bytes(recording("10-workload-shapes/01-admitted.json"))

    requests = {row["job"]["name"]: row["requests"] for row in rows(admin, "workloads")}
    assert (
        requests["init-containers-held"]
        == requests["init-containers"]
        == {"cpu": 3.25, "memory": 1152 * 2**20}
    )
