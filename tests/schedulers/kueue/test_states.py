"""Tests the states of queues and workloads, and what a workload requests."""

import json
from decimal import Decimal

import pytest

from dashboard.models import UnreadableObject
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.registry import SCHEDULERS
from tests.support import builders as b
from tests.support.dumps import load, minute, queue, recording, workload


def parse(made):
    return SCHEDULERS["kueue"].parse(kinds.WORKLOAD, json.dumps(made).encode())


def inactive(reason):
    return {"conditions": [b.condition("Active", False, reason, "Kueue's words")]}


def evicted(reason):
    return [b.condition("Evicted", reason=reason)]


def finished(reason):
    return {"admitted_in": "cq", "conditions": [b.condition("Finished", reason=reason)]}


@pytest.mark.parametrize(
    ("options", "state", "local_state"),
    [
        ({}, "open", "open"),
        ({"stop": "Hold"}, "paused", "paused"),
        ({"stop": "HoldAndDrain"}, "paused", "paused"),
        ({"status": inactive("Stopped")}, "open", "open"),
        ({"status": inactive("FlavorNotFound")}, "broken", "broken"),
        ({"status": {}}, "unknown", "open"),
    ],
)
def test_a_queues_state_passes_down_to_its_local_queues(db, options, state, local_state):
    load(b.cluster_queue("cq", **options), b.local_queue("ours", "main", "cq"))

    assert (queue("cq").state, queue("ours/main").state) == (state, local_state)


def test_a_local_queue_whose_cluster_queue_is_gone_is_broken_and_counts_its_own(db):
    load(b.local_queue("ours", "main", "gone"), b.workload("w"))

    orphan = queue("ours/main")
    assert (orphan.state, orphan.pending) == ("broken", 1)
    assert orphan.stats.state_reason == "Its cluster queue gone does not exist."


def test_a_pause_does_not_hide_that_the_cluster_queue_is_gone(db):
    load(b.local_queue("ours", "main", "gone", stop="Hold"))

    assert queue("ours/main").state == "paused"
    assert queue("ours/main").stats.state_reason.endswith("cluster queue gone does not exist.")


@pytest.mark.parametrize(
    ("options", "state", "detail", "holds"),
    [
        ({}, "pending", "", False),
        ({"active": False}, "inactive", "deactivated", False),
        (
            {"conditions": [b.condition("QuotaReserved", False, "OnHold")]},
            "inactive",
            "on-hold",
            False,
        ),
        ({"admitted_in": "cq"}, "admitted", "", True),
        ({"admitted_in": "cq", "active": False}, "inactive", "deactivating", False),
        ({"admitted_in": "cq", "conditions": evicted("Preempted")}, "admitted", "stopping", True),
        (
            {"admitted_in": "cq", "conditions": [b.condition("Admitted", False)]},
            "reserved",
            "waiting-for-checks",
            True,
        ),
        (
            {"admitted_in": "cq", "conditions": [b.condition("WaitingForReplacementPods")]},
            "admitted",
            "waiting-for-pods",
            True,
        ),
        ({"conditions": [b.condition("PodsReady", False)]}, "pending", "", False),
        ({"conditions": evicted("Preempted")}, "pending", "preempted", False),
        ({"conditions": evicted("ClusterQueueStopped")}, "pending", "evicted", False),
        ({"conditions": evicted("PodsReadyTimeout")}, "pending", "evicted", False),
        (finished("Succeeded"), "finished", "succeeded", False),
        (finished("Failed"), "finished", "failed", False),
        (finished("WorkloadSliceReplaced"), "finished", "replaced", False),
        (finished("OutOfSync"), "finished", "ended", False),
    ],
)
def test_a_workloads_state_takes_all_its_conditions(options, state, detail, holds):
    record = parse(b.workload("w", **options))

    assert (record.state, record.progress.detail, bool(record.resources.held)) == (
        state,
        detail,
        holds,
    )


def variant(name, **options):
    made = b.workload(name, **options)
    made["metadata"]["ownerReferences"] = [{"kind": "Workload", "name": "job-parent"}]
    return made


def test_a_variant_holds_its_own_quota_until_it_is_admitted():
    record = parse(variant("v", admitted_in="cq", conditions=[b.condition("Admitted", False)]))

    assert (record.state, bool(record.resources.held)) == ("reserved", True)


def test_a_job_with_variants_is_counted_once(db):
    load(
        b.cluster_queue("cq"),
        b.local_queue("ours", "main", "cq"),
        b.workload("parent", admitted_in="cq"),
        variant("won", admitted_in="cq"),
        variant("hopes"),
    )

    assert queue("cq").stats.counts == (0, 0, 1)
    assert (queue("cq").quotas[0].allocated, queue("cq").stats.demand) == (1, {})


def test_evictions_are_counted_by_their_own_reason():
    made = b.workload("w")
    counts = [("Preempted", 1), ("PodsReadyTimeout", 2), ("PodsReadyTimeout", 1)]
    made["status"]["schedulingStats"] = {
        "evictions": [{"reason": reason, "count": count} for reason, count in counts]
    }

    assert parse(made).progress.evictions == {"Preempted": 1, "PodsReadyTimeout": 3}


def test_a_time_that_no_database_can_hold_spoils_only_its_object(db):
    made = b.workload("w")
    made["metadata"]["creationTimestamp"] = "0001-01-01T00:00:00+01:00"

    load(made, b.workload("fine"))

    assert (workload("fine").state, UnreadableObject.objects.get().name) == ("pending", "job-w")


def test_a_missing_priority_is_zero():
    assert parse(b.workload("w")).priority == 0


def test_a_workload_that_finishes_without_its_admission_keeps_what_was_recorded(db):
    queues = [b.cluster_queue("cq"), b.local_queue("ours", "main", "another")]
    load(*queues, b.workload("w", admitted_in="cq"))
    admitted_at = workload("w").admitted_at

    load(*queues, b.workload("w", conditions=[b.condition("Finished")]), at=minute(1))

    done = workload("w")
    assert (done.state, done.cluster_queue, done.admitted_at) == ("finished", "cq", admitted_at)
    assert admitted_at is not None


def test_a_preemption_message_does_not_identify_the_preemptor():
    items = json.loads(recording("06-preemption/02-reclaiming.json"))["items"]
    victims = [workload for workload in items if "preemptor path" in json.dumps(workload)]

    assert {parse(workload).progress.message for workload in victims} == {
        "Preempted to accommodate a workload due to reclamation within the cohort"
    }


def container(restart=None, **resources):
    return {"resources": resources} | ({"restartPolicy": restart} if restart else {})


@pytest.mark.parametrize(
    ("pod", "cpu"),
    [
        pytest.param({"containers": [container(limits={"cpu": "2"})]}, "4", id="a limit stands in"),
        pytest.param(
            {"containers": [container(requests={"cpu": "1"}, limits={"cpu": "2"})]},
            "2",
            id="a request wins",
        ),
        pytest.param(
            {"initContainers": [container(requests={"cpu": "3"})]},
            "6",
            id="a larger init container",
        ),
        pytest.param(
            {"initContainers": [container("Always", requests={"cpu": "3"})]}, "8", id="a sidecar"
        ),
        pytest.param({"resources": {"requests": {"cpu": "5"}}}, "10", id="pod-level resources"),
        pytest.param({"overhead": {"cpu": "250m"}}, "2.5", id="overhead"),
        pytest.param(
            {"containers": [container(requests={"cpu": "100u"})]}, "0.002", id="each pod rounds up"
        ),
    ],
)
def test_two_pods_ask_for_twice_what_their_template_adds_up_to(pod, cpu):
    assert parse(b.workload("w", pod=pod, count=2)).resources.requests == {"cpu": Decimal(cpu)}


def test_kueues_own_total_wins_since_it_knows_defaults_that_we_do_not():
    made = b.workload("w", requests={})
    made["status"]["resourceRequests"] = [{"name": "main", "resources": {"cpu": "750m"}}]

    assert parse(made).resources.requests == {"cpu": Decimal("0.75")}


@pytest.mark.parametrize(
    ("count", "reason", "observed", "requests"),
    [
        pytest.param(5, "Pending", 1, {"cpu": 5}, id="resized, and not tried since"),
        pytest.param(5, "Inadmissible", 2, {"cpu": 5}, id="resized in a stopped queue"),
        pytest.param(2, "Pending", 1, {"cpu": 2, "memory": 64}, id="another field changed"),
        pytest.param(1, "Pending", 2, {"cpu": 2, "memory": 64}, id="tried again, with overhead"),
        pytest.param(1, "WaitingForQuota", 2, {"cpu": 2, "memory": 64}, id="with a finer reason"),
        pytest.param(5, "PendingEvaluation", 2, {"cpu": 5}, id="resized, and only queued again"),
    ],
)
def test_kueues_total_is_dropped_once_a_resize_outdates_it(count, reason, observed, requests):
    refusal = b.condition("QuotaReserved", False, reason) | {"observedGeneration": observed}
    made = b.workload("w", count=count, conditions=[refusal])
    made["metadata"]["generation"] = 2
    total = {"name": "main", "resources": {"cpu": "2", "memory": "64"}}
    made["status"]["resourceRequests"] = [total]

    assert parse(made).resources.requests == requests


@pytest.mark.parametrize(
    ("owners", "job"),
    [
        ([("RayJob", "tune", True)], ("RayJob", "tune")),
        ([("Pod", "solo", True)], ("Pod", "solo")),
        ([("Pod", "a", False), ("Pod", "b", False)], ("Pod group", "job-w")),
        ([("Pod", "a", False), ("StatefulSet", "db", False)], ("StatefulSet", "db")),
        ([], ("Workload", "job-w")),
    ],
)
def test_a_workload_goes_by_its_job(owners, job):
    made = b.workload("w")
    made["metadata"]["ownerReferences"] = [
        {"kind": kind, "name": name, "controller": rules} for kind, name, rules in owners
    ]

    assert (parse(made).job_kind, parse(made).job_name) == job


def test_nothing_secret_of_a_pod_template_is_kept():
    secret = {"env": [{"name": "KEY", "value": "hush"}], "command": ["hush"], "args": ["hush"]}
    made = b.workload("w", pod={"containers": [secret]})
    made["spec"]["podSets"][0]["template"]["metadata"] = {"annotations": {"key": "hush"}}
    made["metadata"]["annotations"] = {"last-applied": "hush"}

    assert "hush" not in repr(parse(made))
