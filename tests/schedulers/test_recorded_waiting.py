"""Compares explanations, timelines and preemptions with what the real schedulers did."""

import json

import pytest

from dashboard.domain.workloads import WorkloadState
from dashboard.models import Workload
from tests.support import volcano as v
from tests.support.dumps import load, recording, rows
from tests.support.kueue import load_step, steps_of
from tests.support.waiting import WAITING, column, detail


def test_of_every_reason_only_those_that_can_pass_by_themselves_are_not_blocked(viewer):
    load_step("03-pending-reasons/01-every-reason")

    assert set(column(viewer, "cause", blocked="false")) == {
        *("awaits-budget", "budget-retry", "gated", "image-typo", "no-room", "no-room-twin"),
        *("preemptor", "strict-head", "strict-second", "one-rack"),
    }
    for row in rows(viewer, "workloads", state=WAITING):
        explanation = viewer.get(row["url"]).json()["explanation"]
        assert explanation["obstacles"][0]["cause"] == row["cause"]
        assert bool(explanation["remedies"]) >= row["blocked"], row["name"]


def test_the_explanation_names_the_gpus_where_kueue_blames_a_taint(viewer):
    load_step("03-misleading-messages/01-wrong-flavor-blamed")

    found = detail(viewer, "finetune")

    assert "untolerated taint" in found["message"]["text"]
    assert found["explanation"]["text"].startswith(
        "Needs 4 GPUs on a100; your queue can get 1 now, so 3 more"
    )
    assert {
        flavor["flavor"] for flavor in found["explanation"]["flavors"] if flavor["ruled_out"]
    } == {"spot"}


def test_lent_quota_is_told_with_its_numbers(viewer):
    load_step("01-flat-borrowing/05-contended")

    # vision has 8, uses 5, and research has borrowed the 3 that it lends.
    assert detail(viewer, "track")["explanation"]["text"] == (
        "Needs 2 GPUs on a100; your queue can get none now, so 2 must free up. "
        "3 of its own 8 are lent to the cohort, and it does not reclaim them."
    )


@pytest.mark.parametrize(
    "step",
    [
        "waiting/01-quota-and-fit",
        "hierarchy/03-parent-capability",
        "waiting/04-non-leaf-stops-everything",
    ],
)
def test_the_causes_stand_without_the_schedulers_configmap(viewer, step):
    v.load_step(step, cluster="with")
    load(*v.objects_of(step)[:-1], cluster="without")

    assert column(viewer, "cause", cluster="without") == column(viewer, "cause", cluster="with")


def test_a_job_that_waits_for_nodes_is_shown_only_those_that_are_on_nodes(viewer):
    v.load_step("weights/03-contention")

    holders = detail(viewer, "detr-train")["explanation"]["holders"]["named"]

    assert {holder["workload"]["job"]["name"]: holder["amount"] for holder in holders} == {
        "asr-finetune": 8,
        "resnet-sweep": 4,
    }


def test_the_resource_is_the_one_that_binds_now_and_not_the_one_in_volcanos_event(viewer):
    v.load_step("stale-events/02-over-memory-event-says-cpu")

    assert "Needs 32 GiB" in detail(viewer, "invoice-run")["explanation"]["text"]


@pytest.mark.parametrize(
    ("step", "order"),
    [
        ("priority/01-before", ["first-in", "second-in"]),
        ("priority/02-patched", ["second-in", "first-in"]),
        ("old-v1.5.1/02-patched", ["second-in", "first-in"]),
        ("priority/04-inqueue-is-not-overtaken", ["holds-slot", "urgent"]),
    ],
)
def test_volcanos_line_is_the_order_in_which_it_then_started_them(viewer, step, order):
    v.load_step(step)

    assert column(viewer, "position") == {name: position for position, name in enumerate(order, 1)}


def test_a_preemption_names_the_preemptor_even_after_that_has_been_deleted(viewer):
    for step in steps_of("06-preemption")[:4]:
        cluster = load_step(step)
    objects = json.loads(recording("06-preemption/04-within-queue.json"))["items"]
    load(
        *(manifest for manifest in objects if "pretrain" not in manifest["metadata"]["name"]),
        at=cluster.polled_at,
    )

    timeline = detail(viewer, "track")["timeline"]

    assert Workload.objects.get(job_name="pretrain").state == WorkloadState.DELETED
    # The times of its conditions: 48:08, 08, 08, 10, 17, 25, 34, 34 and 38.
    assert [(entry["event"], entry["seconds"]) for entry in timeline[:-1]] == [
        *(("submitted", 0), ("reserved", 0), ("admitted", 2), ("pods-ready", 7)),
        *(("evicted", 8), ("requeued", 9), ("reserved", 0), ("admitted", 4)),
    ]
    assert (timeline[4]["reason"], timeline[4]["preemptor"]["job"]["name"]) == (
        "Preempted",
        "pretrain",
    )


@pytest.mark.also_on_postgresql
def test_an_eviction_that_no_poll_saw_is_read_from_what_it_left_behind(viewer):
    load_step("06-preemption/01-before")
    load_step("06-preemption/04-within-queue")

    (evicted,) = (
        entry for entry in detail(viewer, "track")["timeline"] if entry["event"] == "evicted"
    )

    assert (evicted["exact"], evicted["preemptor"]["job"]["name"]) == (False, "pretrain")


def test_each_eviction_has_its_own_reason(viewer):
    for step in steps_of("04-stop-cluster-queue"):
        load_step(step)

    evictions = [
        entry for entry in detail(viewer, "pretrain")["timeline"] if entry["event"] == "evicted"
    ]

    assert [(entry["reason"], entry["preemptor"]) for entry in evictions] == [
        ("ClusterQueueStopped", None)
    ]


def test_a_recorded_watch_gives_the_whole_life_of_a_job(fake, viewer):
    fake.poll()
    for line in recording("11-job-life/watch.jsonl").splitlines():
        event = json.loads(line)
        if event["type"] != "BOOKMARK":
            (fake.store.delete if event["type"] == "DELETED" else fake.store.put)(event["object"])
            fake.poll()

    run = ["reserved", "admitted", "pods-ready"]
    assert [entry["event"] for entry in detail(viewer, "finetune")["timeline"]] == [
        *("submitted", *run, "evicted", "requeued", *run, "finished", "deleted")
    ]


@pytest.mark.parametrize(
    ("before", "after", "job"),
    [
        ("06-preemption/01-before", "06-preemption/02-reclaiming", "pretrain"),
        ("06-preemption/03-reclaimed", "06-preemption/04-within-queue", "deadline"),
        ("06-preemption/04-within-queue", "06-preemption/05-reclaim-again", "sweep-c"),
        ("08-fair-sharing/01-one-borrower", "08-fair-sharing/02-second-borrower", "train-0"),
        (
            "08-fair-sharing-off/01-one-borrower",
            "08-fair-sharing-off/02-second-borrower",
            "train-0",
        ),
    ],
)
def test_the_fit_check_names_those_whom_kueue_then_evicted(viewer, before, after, job):
    load_step(before)

    answer = fit_check(viewer, after, job)

    workloads = workloads_in(after)
    evicted = {
        "{namespace}/{name}".format_map(workload["metadata"])
        for workload in workloads.values()
        if f"UID: {workloads[job]['metadata']['uid']}" in json.dumps(workload["status"])
    }
    victims = {
        "{namespace}/{name}".format_map(victim["workload"]) for victim in answer["victims"]["named"]
    }
    assert answer["outcome"] == "preempts"
    assert victims == evicted


@pytest.mark.parametrize(
    ("before", "after", "job", "outcome"),
    [
        ("06-preemption/04-within-queue", "06-preemption/05-reclaim-again", "too-wide", "waits"),
        (
            "01-flat-borrowing/02-within-nominal",
            "01-flat-borrowing/03-borrowing-limit",
            "llm-finetune",
            "starts",
        ),
        ("02-cohort-tree/03-cohort-limit", "02-cohort-tree/04-contended", "sim-huge", "never"),
        (
            "08-fair-sharing/02-second-borrower",
            "08-fair-sharing/02-second-borrower",
            "train-3",
            "waits",
        ),
    ],
)
def test_the_fit_check_says_what_then_became_of_a_job(viewer, before, after, job, outcome):
    load_step(before)

    assert fit_check(viewer, after, job)["outcome"] == outcome


@pytest.mark.also_on_postgresql
def test_with_fair_sharing_alone_a_borrower_preempts_to_even_the_shares(viewer):
    outcomes = []
    for scenario in ("08-fair-sharing", "08-fair-sharing-off"):
        objects = json.loads(recording(f"{scenario}/02-second-borrower.json"))["items"]
        first = json.loads(recording(f"{scenario}/01-one-borrower.json"))["items"]
        now = {manifest["metadata"]["name"]: manifest for manifest in objects}
        # This is the moment after train-0 has taken the place of backfill.
        between = [manifest for manifest in first if "backfill" not in manifest["metadata"]["name"]]
        load(
            *between,
            *(manifest for name, manifest in now.items() if "train-0" in name),
            cluster=scenario,
        )
        outcomes.append(
            fit_check(viewer, f"{scenario}/02-second-borrower", "train-1", cluster=scenario)[
                "outcome"
            ]
        )

    assert outcomes == ["preempts", "waits"]


def workloads_in(step):
    objects = json.loads(recording(f"{step}.json"))["items"]
    workloads = (manifest for manifest in objects if manifest["kind"] == "Workload")
    return {manifest["metadata"]["ownerReferences"][0]["name"]: manifest for manifest in workloads}


def fit_check(client, step, job, **more):
    """Run the fit check on a Job that is like one in that step."""
    made = workloads_in(step)[job]
    (pods,) = made["spec"]["podSets"]
    manifest = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"parallelism": pods["count"], "template": pods["template"]},
    }
    question = {
        "namespace": made["metadata"]["namespace"],
        "local_queue": made["spec"]["queueName"],
        "priority": made["spec"]["priority"],
        "manifest": json.dumps(manifest),
    }
    answer = client.post("/api/v1/fit/", question | more, content_type="application/json")
    assert answer.status_code == 200, answer.content
    return answer.json()
