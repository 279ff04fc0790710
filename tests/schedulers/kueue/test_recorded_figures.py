"""Our figures against what the real Kueue reported, on every recorded step."""

import json
from datetime import datetime

import pytest
from kubernetes.utils import parse_quantity

from tests.support.dumps import (
    RECORDINGS,
    comparable,
    load_bytes,
    recording,
    rows,
)
from tests.support.history import Then, everything, tidied
from tests.support.kueue import SCENARIOS, STEPS, truth_of

OTHER_FORMS = sorted(
    str(path.relative_to(RECORDINGS)).removesuffix(".gz")
    for pattern in ("*/*.v1beta1.json.gz", "*/*.yaml.gz")
    for path in RECORDINGS.glob(pattern)
)
# We count these, and what is in a stopped local queue; Kueue's line leaves them out.
OUT_OF_LINE = {"admission-gated", "requeue-backoff"}
CYCLE = "09-cohort-cycle/02-cycle"  # Kueue calls its queues active.


def slots(row):
    return {(quota["flavor"], quota["resource"]): quota for quota in row["quotas"]}


def check_status(dump, client, checks_state=True):
    ours = {
        (row.get("namespace"), row["name"]): row
        for path in ("cluster-queues", "local-queues")
        for row in rows(client, path)
    }
    queues = [each for each in dump["items"] if each["kind"] in ("ClusterQueue", "LocalQueue")]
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
                quota = slots(row)[flavor["name"], resource["name"]]
                assert quota["allocated"] == float(parse_quantity(resource["total"])), row["name"]
                if "borrowed" in resource:
                    assert quota["borrowed"] == float(parse_quantity(resource["borrowed"])), row[
                        "name"
                    ]
        (active,) = status["conditions"]
        if checks_state and active["observedGeneration"] == theirs["metadata"]["generation"]:
            assert (row["state"] == "open") == (active["status"] == "True"), row["name"]


def check_truth(truth, client):
    queues = {row["name"]: row for row in rows(client, "cluster-queues")}
    for entry in truth["capacity"]:
        quota = slots(queues[entry["clusterQueue"]])[entry["flavor"], entry["resource"]]
        assert (quota["available"], quota["maximum"]) == (
            entry["available"],
            entry["maximumCapacity"],
        ), entry
    cohorts = {row["name"]: row for row in rows(client, "cohorts") if row["state"] == "open"}
    for gauge in truth["metrics"]["kueue_cohort_subtree_resource_reservations"] or ():
        if gauge["cohort"] in cohorts:
            assert (
                slots(cohorts[gauge["cohort"]])[gauge["flavor"], gauge["resource"]]["allocated"]
                == gauge["value"]
            ), gauge
    pending = rows(client, "workloads", state="pending")
    stopped = {
        (row["namespace"], row["name"])
        for row in rows(client, "local-queues")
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
        in_line = {each for each in waiting - held if truth["causes"].get(each) not in OUT_OF_LINE}
        assert in_line == {entry["workload"] for entry in line}, name


def test_every_recording_is_here():
    assert (len(STEPS), len(OTHER_FORMS)) == (88, 4)
    assert sum(len(truth_of(step)["capacity"]) for step in STEPS) > 50


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_figures_equal_kueues_as_the_steps_follow_each_other(admin, scenario):
    for step in (each for each in STEPS if each.startswith(f"{scenario}/")):
        truth, dump = truth_of(step), recording(f"{step}.json")

        load_bytes(dump, at=datetime.fromisoformat(truth["recordedAt"]))

        check_status(json.loads(dump), admin, checks_state=step != CYCLE)
        check_truth(truth, admin)


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_v1beta1_and_yaml_give_the_same(admin, name):
    step = name.partition(".")[0]
    load_bytes(recording(name))
    check_status(json.loads(recording(f"{step}.json")), admin)
    check_truth(truth_of(step), admin)

    load_bytes(recording(f"{step}.json"), cluster="v1beta2")

    assert comparable(admin, "prod") == comparable(admin, "v1beta2")


@pytest.mark.parametrize("step", ["01-flat-borrowing/05-contended", "02-cohort-tree/04-contended"])
def test_demand_equals_kueues_gauge(admin, step):
    load_bytes(recording(f"{step}.json"))

    gauges = truth_of(step)["metrics"]["kueue_cluster_queue_resource_pending"]
    theirs = {
        (each["cluster_queue"], each["resource"]): each["value"] for each in gauges if each["value"]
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
    held = slots(vision)["a100", "nvidia.com/gpu"]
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


@pytest.mark.parametrize(
    "scenario",
    [
        "04-stop-local-queue",
        "06-preemption",
        "09-cohort-cycle",
        "09-deletion",
        "10-workload-shapes",
    ],
)
def test_each_step_of_a_kueue_scenario_comes_back(admin, scenario):
    seen = {}
    for step in (each for each in STEPS if each.startswith(f"{scenario}/")):
        at = datetime.fromisoformat(truth_of(step)["recordedAt"])
        load_bytes(recording(f"{step}.json"), at=at)
        seen[step] = at, everything(admin)
    tidied()

    assert len(seen) > 3
    for step, (at, shown) in seen.items():
        then, dump = Then(admin, at), json.loads(recording(f"{step}.json"))
        check_status(dump, then, checks_state=step != CYCLE)
        check_truth(truth_of(step), then)
        assert everything(then) == shown, step
