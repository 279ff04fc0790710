"""The sums behind Volcano's causes, on clusters that no recording has."""

import pytest

from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import load
from tests.support.volcano import only_limited, unschedulable
from tests.support.waiting import column, detail, page


def group(name, gpus, phase="Pending", queue="q", **more):
    return v.pod_group(name, queue, phase, minResources={GPU: str(gpus)}, **more)


def cluster(*objects, used=0, config=None):
    """16 GPUs, and the queue q with a cap of 8."""
    held = {GPU: str(used)}
    queues = (
        v.queue("root", allocated=held),
        v.queue("q", capability={GPU: "8"}, allocated=held),
        v.queue("idle"),
    )
    load(v.config_map(text=config), v.node(), *queues, *objects)


@pytest.mark.parametrize(("wanted", "cause"), [(6, {}), (7, {"w": "queue-at-capability"})])
def test_use_above_a_running_jobs_minimum_does_not_count(viewer, wanted, cause):
    cluster(group("elastic", 2, "Running"), group("w", wanted), used=8)

    assert column(viewer, "cause") == cause


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [("", {"w": "cluster-overused"}), (", arguments: {overcommit-factor: 1.5}", {})],
)
def test_the_overcommit_factor_is_the_configured_one(viewer, plugin, cause):
    config = f"tiers: [plugins: [{{name: overcommit{plugin}}}, name: capacity]]\nactions: enqueue"
    cluster(group("big", 16, "Running", "idle"), group("w", 4), used=16, config=config)

    assert column(viewer, "cause") == cause


def test_a_job_that_passes_every_check_is_said_to_be_unexplained(viewer):
    cluster(group("w", 1))

    found = detail(viewer, "w")

    assert (found["cause"], found["blocked"], found["no_estimate"]["reason"]) == (
        None,
        False,
        "cause-unknown",
    )


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (
            "2 node(s) had untolerated taint {a: b, c}, 1 node(s) didn't match node affinity.",
            "no-node-matches",
        ),
        ("1 Insufficient cpu, 2 node(s) had untolerated taint {a: b}.", "nodes-full"),
        ("3 node(s) didn't match pod anti-affinity rules.", "nodes-full"),
    ],
)
def test_it_is_blocked_only_if_no_node_could_ever_take_it(viewer, nodes, cause):
    message = f"1/1 tasks in gang. Origin reason is p: 0/3 nodes are unavailable: {nodes}"
    cluster(group("w", 1, "Inqueue", status=unschedulable(message)))

    assert column(viewer, "cause") == {"w": cause}


@pytest.mark.parametrize(
    ("pods", "cause"), [("1 Pipelined", {"w": "being-placed"}), ("1 Releasing", {})]
)
def test_pods_that_are_not_pending_say_nothing_of_the_share(viewer, pods, cause):
    status = unschedulable(f"1/1 tasks in gang unschedulable: not ready, {pods}, 1 minAvailable")
    load(
        v.config_map("proportion"), v.node(), v.queue("q"), group("w", 1, "Inqueue", status=status)
    )

    assert column(viewer, "cause") == cause


def test_a_selector_that_no_node_matches_blocks_however_full_the_nodes_are(viewer):
    job = v.vcjob("w", "q", "Pending")
    job["spec"]["tasks"][0]["template"]["spec"]["nodeSelector"] = {"pool": "h100"}
    status = unschedulable("Origin reason is p: 0/1 nodes are unavailable: 1 Insufficient cpu.")
    cluster(*v.with_group(job, "Inqueue", status=status))

    found = detail(viewer, "w")

    assert (found["cause"], found["blocked"]) == ("no-node-matches", True)
    assert "pool=h100" in found["explanation"]["text"]


def test_a_member_is_not_told_for_whom_nodes_are_tainted(viewer, member):
    message = (
        "Origin reason is p: 0/1 nodes are unavailable: 1 had untolerated taint {for: secret}."
    )
    cluster(group("w", 1, "Inqueue", status=unschedulable(message)))

    assert [
        "secret" in page(client, "w").text + str(detail(client, "w")) for client in (viewer, member)
    ] == [True, False]


def test_with_no_priorities_to_go_by_no_place_is_shown(viewer):
    cluster(group("a", 1, priorityClassName="x"), group("b", 1), group("alone", 1, queue="idle"))

    assert column(viewer, "position") == {"alone": 1}


@pytest.mark.parametrize(("gpus", "cause"), [(3, "queue-at-capability"), (9, "exceeds-capability")])
def test_gpus_that_are_given_only_as_a_limit_meet_the_cap_after_the_quota_check(
    viewer, gpus, cause
):
    waits = only_limited("w", gpus, "Inqueue", status=unschedulable("Pending: 1 Unschedulable"))
    cluster(*only_limited("holder", 6, "Running"), *waits, used=6)

    assert column(viewer, "cause") == {"w": cause}


def test_gpus_that_are_given_only_as_a_limit_book_no_quota(viewer):
    cluster(*only_limited("a", 6, "Inqueue"), group("w", 8), *only_limited("b", 6, "Pending"))

    assert column(viewer, "cause") == {"a": "pods-not-created"}


@pytest.mark.parametrize(
    ("parent", "cause"), [("", "queue-at-capability"), ("root", "queue-closed")]
)
def test_closing_holds_no_job_back_before_v1_11(viewer, parent, cause):
    queue = v.queue("q", parent, "Closing", capability={GPU: "8"})
    load(v.config_map("proportion"), v.node(), queue, group("runs", 8, "Running"), group("w", 1))

    assert column(viewer, "cause") == {"w": cause}


@pytest.mark.parametrize(
    ("reports_allocation", "rival", "message", "cause"),
    [
        (False, "Inqueue", "1/1 tasks in gang; Pending: 1 Unschedulable", "nodes-full"),
        (False, "Inqueue", "1/1 tasks in gang; Pending: 1 Undetermined", "queue-at-share"),
        (False, "Inqueue", "1/0 tasks in gang unschedulable: 1 minAvailable", "pods-not-created"),
        (True, "Running", "1/1 tasks in gang; Pending: 1 Unschedulable", "nodes-full"),
        (True, "Inqueue", "1/1 tasks in gang; Pending: 1 Unschedulable", None),
    ],
)
def test_the_messages_of_old_releases_name_no_node(
    viewer, reports_allocation, rival, message, cause
):
    status = {} if reports_allocation else {"status": {"state": "Open"}}
    queues = [v.queue(name, parent="") | status for name in ("q", "other")]
    groups = group("w", 2, "Inqueue", status=unschedulable(message)), group("r", 2, rival, "other")
    load(v.config_map("proportion"), v.node(), *queues, *groups, group("runs", 7, "Running"))

    assert column(viewer, "cause").get("w") == cause
