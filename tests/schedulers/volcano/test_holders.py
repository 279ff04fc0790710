"""Quota that waiting does not free: stuck and leftover PodGroups, ResourceQuotas and deadlocks."""

import pytest
from django.utils import timezone

from tests.support import volcano as v
from tests.support.clocks import every_clock_off_by
from tests.support.dumps import load, minute, rows, stamp
from tests.support.fit import ask, check, job, template
from tests.support.waiting import detail, page

RAY_JOB = ("ray.io/v1", "RayJob", "done")
ENDED = v.unschedulable("3/1 tasks in gang: not ready, 1 Succeeded") | {"succeeded": 1}
NO_NODE = v.unschedulable("Origin reason is p: 0/1 nodes are unavailable: 1 had taint {a: b}.")
NOT_TRIED = v.unschedulable("1/1 tasks in gang: not ready, 1 Pending; Pending: 1 Unschedulable")
NO_ROOM = v.unschedulable("Origin reason is p: 0/2 nodes are unavailable: 2 Insufficient cpu.")
RAN = {"type": "Scheduled", "status": "True", "lastTransitionTime": stamp(-20)}
REFUSED_EARLIER = NOT_TRIED["conditions"][0] | {"lastTransitionTime": stamp(-30)}
REFUSED_LATER = REFUSED_EARLIER | {"lastTransitionTime": stamp(-10)}
WITH_PLUGIN = (
    "actions: enqueue\ntiers: [plugins: [name: gang, name: capacity, name: resourcequota]]"
)


def group(name, cpu, phase="Pending", minutes=-1, **more):
    made = v.pod_group(name, "q", phase, **{"minResources": {"cpu": str(cpu)}} | more)
    made["metadata"]["creationTimestamp"] = stamp(minutes)
    return made


def cluster(*objects, used=0, cap=10, config=None, pods=0, at=0):
    held = {"cpu": str(used), "pods": str(pods)}
    queues = (
        v.queue("root", allocated=held),
        v.queue("q", capability={"cpu": str(cap)}, allocated=held),
    )
    load(v.config_map(text=config), v.node(), *queues, *objects, at=minute(at))


def stalls(client):
    return [stall["reason"] for stall in rows(client, "clusters")[0]["stalls"]]


def findings(client):
    return sorted((row["rule"], row["name"]) for row in rows(client, "findings"))


@pytest.mark.parametrize(("wanted", "blocked"), [(5, True), (4, False)])
def test_a_wait_is_blocked_only_if_the_stuck_holder_alone_leaves_too_little(
    viewer, wanted, blocked
):
    holders = group("stuck", 6, "Inqueue", status=NO_NODE), group("runs", 3, "Running")
    cluster(*holders, group("w", wanted), used=3)

    found = detail(viewer, "w")

    assert found["blocked"] == blocked
    assert ("ours/stuck" in found["explanation"]["text"]) == blocked


def test_another_teams_holder_is_only_counted(member):
    cluster(group("secret", 6, "Inqueue", -60, namespace="theirs", status=ENDED), group("w", 5))

    assert "1 job of other teams" in detail(member, "w")["explanation"]["text"]
    assert "secret" not in page(member, "w").text + str(rows(member, "findings"))


@pytest.mark.parametrize(
    ("status", "minutes", "is_left_over"),
    [
        (ENDED, -60, True),
        (ENDED, -2, False),
        ({"conditions": [REFUSED_EARLIER, RAN]}, -60, True),
        ({}, -60, True),
        ({}, -2, False),
        ({"conditions": [REFUSED_LATER, RAN]}, -60, False),
        (NOT_TRIED | {"succeeded": 1}, -60, False),
    ],
    ids=["ended", "may retry", "pods gone", "never had pods", "new", "new pods", "some pods wait"],
)
def test_a_leftover_pod_group_stalls_its_queue(viewer, status, minutes, is_left_over):
    cluster(group("pg", 6, "Inqueue", minutes, owner=RAY_JOB, status=status), group("w", 5))

    found = detail(viewer, "w")
    answer = ask(viewer, cluster_queue="q", requests={"cpu": 5}).json()

    assert (found["cause"], found["blocked"]) == ("reserved-by-inqueue", is_left_over)
    assert (answer["outcome"], "ours/done" in answer["text"]) == ("waits", is_left_over)
    assert stalls(viewer) == (["leftover-pod-group"] if is_left_over else [])
    assert (("leftover-podgroup", "pg") in findings(viewer)) == is_left_over


@pytest.mark.parametrize("earlier_phase", ["Pending", "Running"])
def test_an_old_pod_group_has_ten_minutes_from_becoming_inqueue(viewer, earlier_phase):
    for at, phase, is_left_over in (0, earlier_phase, 0), (1, "Inqueue", 0), (12, "Inqueue", 1):
        cluster(group("pg", 6, phase, -60, owner=RAY_JOB), group("w", 5), at=at)

        assert detail(viewer, "w")["blocked"] == is_left_over
        assert len(stalls(viewer)) == is_left_over
        assert (("leftover-podgroup", "pg") in findings(viewer)) == is_left_over


@pytest.mark.also_on_postgresql
def test_a_poll_finds_a_leftover_although_only_the_time_has_changed(volcano, viewer):
    suspended = group("pg", 6, "Inqueue", owner=RAY_JOB)
    suspended["metadata"]["creationTimestamp"] = timezone.now().isoformat()
    volcano.put(v.queue("q", capability={"cpu": "10"}), suspended, group("w", 5))
    volcano.settle()
    assert (detail(viewer, "w")["blocked"], stalls(viewer)) == (False, [])

    with every_clock_off_by(minutes=11):
        volcano.settle()
        assert (detail(viewer, "w")["blocked"], stalls(viewer)) == (True, ["leftover-pod-group"])
        assert rows(viewer, "findings", rule="leftover-podgroup", status="open")


@pytest.mark.parametrize(
    ("tiers", "cause"),
    [
        ("plugins: [name: capacity, name: overcommit]", "queue-at-capability"),
        ("plugins: [name: sla], plugins: [name: capacity]", "queue-at-capability"),
        ("plugins: [name: overcommit], plugins: [name: capacity]", None),
        ("plugins: [{name: capacity, enableJobEnqueued: false}]", None),
    ],
)
def test_only_the_first_tier_that_decides_keeps_a_job_pending(viewer, tiers, cause):
    config = f"actions: enqueue\ntiers: [{tiers}]"
    cluster(group("runs", 6, "Running"), group("w", 5), used=6, config=config)

    assert detail(viewer, "w")["cause"] == cause


@pytest.mark.parametrize(
    ("owner", "status", "is_too_large"),
    [
        (("v1", "Pod", "w"), {}, True),
        (("sparkoperator.k8s.io/v1beta2", "SparkApplication", "w"), NO_ROOM, False),
        (None, NOT_TRIED, False),
        (None, NO_ROOM, True),
    ],
)
def test_min_resources_are_not_always_those_of_one_pod(viewer, owner, status, is_too_large):
    cluster(v.node("other"), group("w", 150, "Inqueue", owner=owner, status=status), cap=200)

    assert (detail(viewer, "w")["cause"] == "pod-too-large") == is_too_large


@pytest.mark.parametrize("phase", ["Aborted", "Completed"])
def test_the_pod_group_of_an_ended_vcjob_still_reserves_quota(viewer, phase):
    vcjob = v.vcjob("over", "q", phase, requests={"cpu": "6"})
    cluster(*v.with_group(vcjob, "Inqueue", minResources={"cpu": "6"}), group("w", 5))

    assert detail(viewer, "w")["blocked"]
    assert "Delete the PodGroup" in str(detail(viewer, "over")["explanation"]["remedies"])


@pytest.mark.parametrize(
    ("hard", "used", "status", "config", "cause", "blocked"),
    [
        (2, 0, {}, WITH_PLUGIN, "namespace-quota", True),
        (8, 6, {}, WITH_PLUGIN, "namespace-quota", False),
        (5, 3, NOT_TRIED, WITH_PLUGIN, "namespace-quota", True),  # Its own pod is the use.
        (8, 5, {}, WITH_PLUGIN, None, False),
        (8, 6, {}, None, None, False),
    ],
)
def test_the_plugin_keeps_a_job_pending(viewer, hard, used, status, config, cause, blocked):
    waits = group("w", 1, status=status, minResources={"cpu": "1", "limits.cpu": "3"})
    cluster(waits, v.resource_quota("limits.cpu", hard, used), config=config)

    found = detail(viewer, "w")

    assert (found["cause"], found["blocked"]) == (cause, blocked)


@pytest.mark.parametrize(("hard", "used", "is_for_ever"), [(5, 0, True), (8, 8, False)])
def test_a_job_whose_pods_a_quota_refuses_can_block_others(viewer, hard, used, is_for_ever):
    others = group("w", 5, namespace="theirs")
    cluster(group("big", 6, "Inqueue", -60), others, v.resource_quota("requests.cpu", hard, used))

    assert "ResourceQuota compute allows" in detail(viewer, "big")["explanation"]["text"]
    assert detail(viewer, "w")["blocked"] == is_for_ever
    assert stalls(viewer) == (["namespace-quota"] if is_for_ever else [])


def driver(name, running=1, kind="SparkApplication"):
    owner = ("sparkoperator.k8s.io/v1beta2", kind, name)
    return group(f"{name}-pg", 3, "Running", owner=owner, status={"running": running})


@pytest.mark.parametrize(
    ("third", "used", "cap", "is_deadlock"),
    [
        (driver("c"), 3, 3, True),
        (driver("c"), 3, 4, False),
        (driver("c", running=2), 4, 4, False),
        (group("plain", 1, "Running", status={"running": 1}), 3, 3, False),
    ],
    ids=["full", "room for an executor", "one has an executor", "one will end"],
)
def test_drivers_that_fill_their_queue_never_end(viewer, third, used, cap, is_deadlock):
    cluster(driver("a"), driver("b"), third, group("w", 1), used=used, cap=cap)

    not_ready = rows(viewer, "workloads", attention="not-ready")

    assert len(not_ready) == (3 if is_deadlock else 0)
    assert detail(viewer, "w")["blocked"] == is_deadlock
    assert stalls(viewer) == (["deadlock"] if is_deadlock else [])
    assert ("The first pods of 3 running jobs" in page(viewer, "a").text) == is_deadlock


@pytest.mark.parametrize(
    ("running", "used", "cap"),
    [([driver("a"), driver("b"), driver("c")], 3, 3.5), ([driver("a", kind="Other")], 2, 2)],
    ids=["an executor may be small", "it may have no other pods"],
)
def test_a_guess_at_other_pods_blocks_nobody(viewer, running, used, cap):
    cluster(*running, group("w", 1), used=used, cap=cap)

    assert "there may be no room for its other pods" in page(viewer, "a").text
    assert (detail(viewer, "w")["blocked"], stalls(viewer)) == (False, [])


@pytest.mark.also_on_postgresql
@pytest.mark.parametrize(("pods", "not_ready"), [(2, 2), (4, 0)])
def test_executors_that_still_pull_their_images_are_no_deadlock(viewer, pods, not_ready):
    cluster(driver("a"), driver("b"), used=4, cap=4, pods=pods)

    assert len(rows(viewer, "workloads", attention="not-ready")) == not_ready
    assert bool(stalls(viewer)) == bool(not_ready)


@pytest.mark.also_on_postgresql
@pytest.mark.parametrize(("cpu", "not_ready"), [("11", ["train"]), ("10", [])])
def test_a_running_vcjob_with_a_task_above_the_cap_is_not_ready(viewer, cpu, not_ready):
    vcjob = v.vcjob("train", "q")
    vcjob["spec"]["tasks"].append({"name": "worker", "replicas": 2, "template": template(cpu)})
    cluster(*v.with_group(vcjob, status={"running": 1}), used=1)

    assert [row["name"] for row in rows(viewer, "workloads", attention="not-ready")] == not_ready


@pytest.mark.parametrize(("used", "now"), [(0, 12), (40, 7), (96, 0)])
def test_the_fit_check_counts_the_pods_that_start_now_and_ever(viewer, used, now):
    cluster(*([group("runs", used, "Running")] if used else []), used=used, cap=96)
    spec = {"parallelism": 20, "template": template("8", schedulerName="volcano")}

    answer = check(viewer, job("batch/v1", "Job", spec, labels={}), cluster_queue="q")

    assert (answer["pods_now"], answer["pods_ever"]) == (now, 12)
