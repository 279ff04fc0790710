"""Compares each cause with what Volcano says, and with what lifts it."""

import pytest

from tests.live.volcano.controller import GROUP_NAME
from tests.support.volcano import BATCH, SCHEDULING

QUEUE_NAME = "scheduling.volcano.sh/queue-name"


def test_jobs_that_fail_the_quota_check(volcano):
    volcano.nodes(10)
    volcano.queue("small", 4)
    volcano.queue("large")
    volcano.start("holder", "small", 3)
    volcano.start("filler", "large", 6)
    volcano.submit("at-cap", "small", 2)
    volcano.submit("over-cap", "small", 5)
    volcano.submit("over-all", "large", 13)  # Up to 1.2 x 10 could get Inqueue, and hold the rest.
    volcano.queue("late")
    volcano.submit("overbooked", "late", 4)  # 3 + 6 + 4 is over 1.2 x 10.

    assert list(volcano.rest().values()).count("pending") == 4
    assert volcano.our_causes() == {
        "at-cap": "queue-at-capability",
        "over-cap": "exceeds-capability",
        "over-all": "exceeds-cluster",
        "overbooked": "cluster-overused",
    }

    blocked = {job for job, row in volcano.our_jobs().items() if row["blocked"]}
    volcano.finish("holder")
    volcano.finish("filler")
    assert {job for job, state in volcano.rest().items() if state == "pending"} == blocked


def test_jobs_that_find_no_node(volcano):
    volcano.nodes(4, 4, 4, 4, 4, 4)
    volcano.queue("main")
    volcano.submit("wide", "main", 5)
    volcano.submit("picky", "main", pod={"nodeSelector": {volcano.gpu: "none"}})

    assert volcano.rest() == {"wide": "reserved", "picky": "reserved"}
    assert volcano.our_causes() == {"wide": "pod-too-large", "picky": "no-node-matches"}
    assert "selector" in volcano.said("picky")


def test_jobs_for_which_the_free_gpus_are_too_scattered(volcano):
    volcano.nodes(4, 4, 4, 4)
    volcano.queue("main")
    volcano.start("spread", "main", 3, pods=3)
    volcano.submit("pair", "main", 2, pods=3)

    assert volcano.rest()["pair"] == "reserved"
    assert volcano.our_causes() == {"pair": "gang-does-not-fit"}

    volcano.sandbox.delete(BATCH, "Job", "pair")
    volcano.start("last", "main", 3)
    volcano.submit("single", "main", 2)

    assert volcano.rest()["single"] == "reserved"
    assert volcano.our_causes() == {"single": "nodes-full"}

    volcano.finish("last")
    assert volcano.rest()["single"] == "admitted"


def test_an_inqueue_job_that_cannot_run_keeps_the_quota_from_the_next(volcano):
    volcano.nodes(8)
    volcano.queue("main", 4)
    volcano.sandbox.create("v1", "ResourceQuota", "no-pods", spec={"hard": {"pods": "0"}})
    volcano.sandbox.patch(
        "v1", "ResourceQuota", "no-pods", status={"hard": {"pods": "0"}, "used": {"pods": "0"}}
    )
    volcano.submit("refused", "main", 3)
    volcano.rest()
    volcano.submit("next", "main", 2, priority=100)

    assert volcano.rest() == {"refused": "reserved", "next": "pending"}
    assert "exceeded quota" in volcano.said("refused")
    assert volcano.our_causes() == {"refused": "pods-not-created", "next": "reserved-by-inqueue"}


def test_a_missing_priority_class_is_mended_by_giving_another(volcano):
    volcano.nodes(8)
    volcano.queue("main")
    known = volcano.priority_class(10)
    volcano.submit("typo", "main", priorityClassName=volcano.unique("missing"))

    if volcano.rest() == {"typo": "admitted"}:
        pytest.skip("this release does not give a vcjob's class to its pods")
    assert "no PriorityClass" in volcano.said("typo")
    assert volcano.our_causes() == {"typo": "priority-class-missing"}

    volcano.act(volcano.our_jobs()["typo"], "set-priority", priority_class=known)

    assert volcano.rest() == {"typo": "admitted"}
    assert volcano.our_causes() == {}


def test_a_gang_made_by_hand_waits_for_its_last_pod(volcano):
    volcano.nodes(8)
    volcano.queue("main")
    spec = {"queue": volcano.unique("main"), "minMember": 2, "minResources": {volcano.gpu: 2}}
    volcano.sandbox.create(SCHEDULING, "PodGroup", "gang", spec=spec)

    def add_pod(name):
        metadata = {"name": name, "annotations": {GROUP_NAME: "gang"}}
        volcano.sandbox.create("v1", "Pod", name, metadata=metadata, spec=volcano.pod_spec(1))

    add_pod("first")
    assert volcano.rest() == {"gang": "reserved"}
    assert volcano.our_causes() == {"gang": "too-few-pods"}

    add_pod("second")
    assert volcano.rest() == {"gang": "admitted"}
    assert volcano.our_jobs()["gang"]["state"] == "admitted"


def test_use_above_a_running_jobs_minimum(volcano):
    volcano.nodes(16)
    volcano.queue("main", 4)
    volcano.start("elastic", "main", 1, pods=4, needs=1)
    volcano.submit("next", "main", 2)

    state = volcano.rest()["next"]

    # It counts in the quota check of v1.5, which no Queue of that release shows.
    causes = {"pending": {}, "reserved": {"next": "queue-at-capability"}}
    assert (volcano.our_jobs()["next"]["state"], volcano.our_causes()) == (state, causes[state])


def test_gpus_given_only_as_a_limit_pass_the_quota_check_and_still_meet_the_cap(volcano):
    volcano.nodes(16)
    volcano.queue("main", 4)
    volcano.start("holder", "main", pod=volcano.pod_spec(3, requests_gpus=False))
    for job, gpus in {"at-cap": 2, "over-cap": 5}.items():
        volcano.submit(job, "main", pod=volcano.pod_spec(gpus, requests_gpus=False))

    assert volcano.rest() == {"holder": "admitted", "at-cap": "reserved", "over-cap": "reserved"}
    assert volcano.our_causes() == {
        "at-cap": "queue-at-capability",
        "over-cap": "exceeds-capability",
    }

    raised = volcano.act(
        volcano.our_queue("main"), "set-quota", resource=volcano.gpu, capability="5"
    )
    assert raised["starts"] == {"at-cap"}


def test_a_parents_cap_holds_a_job_back_only_where_the_tree_is_enforced(volcano):
    volcano.needs("tree")
    volcano.nodes(16)
    volcano.queue("lab", 4)
    volcano.queue("vision", parent="lab")
    volcano.queue("speech", parent="lab")
    volcano.start("holder", "vision", 3)
    volcano.submit("next", "speech", 2)

    found = volcano.rest()["next"], volcano.our_causes()

    if "hierarchy" in volcano.features:
        assert found == ("pending", {"next": "parent-at-capability"})
    else:
        assert found == ("admitted", {})


def test_one_pod_group_in_a_parent_queue_stops_every_queue(volcano):
    volcano.needs("hierarchy")
    volcano.nodes(8)
    volcano.queue("lab")
    volcano.queue("vision", parent="lab")
    volcano.queue("other")
    spec = {"queue": volcano.unique("lab"), "minMember": 1}
    volcano.sandbox.create(SCHEDULING, "PodGroup", "stray", spec=spec)
    volcano.submit("bystander", "other")

    assert volcano.rest()["bystander"] == "pending"
    assert volcano.our_causes() == {"stray": "queue-not-leaf", "bystander": "scheduler-stalled"}

    volcano.sandbox.delete(SCHEDULING, "PodGroup", "stray")
    assert volcano.rest() == {"bystander": "admitted"}


def test_a_plain_pod_waits_and_starts_under_its_own_name(volcano):
    volcano.nodes(8)
    volcano.queue("main", 4)
    volcano.start("holder", "main", 3)
    metadata = {"name": "shell", "annotations": {QUEUE_NAME: volcano.unique("main")}}
    volcano.sandbox.create("v1", "Pod", "shell", metadata=metadata, spec=volcano.pod_spec(2))

    assert volcano.rest()["shell"] != "admitted"
    assert volcano.our_causes() == {"shell": "queue-at-capability"}

    raised = volcano.act(
        volcano.our_queue("main"), "set-quota", resource=volcano.gpu, capability="5"
    )
    assert raised["starts"] == {"shell"}


def test_a_job_that_its_policy_aborts_leaves_the_queue(volcano):
    volcano.nodes(8)
    volcano.queue("main")
    volcano.start("fragile", "main", policies=[{"event": "PodFailed", "action": "AbortJob"}])

    volcano.sandbox.patch("v1", "Pod", "fragile-main-0", status={"phase": "Failed"})

    assert volcano.rest() == {"fragile": "inactive"}
    ours = volcano.our_jobs()["fragile"]
    assert (ours["state"], ours["cause"], ours["position"]) == ("inactive", "aborted", None)


def test_a_deleted_queue_leaves_its_job_waiting(volcano):
    volcano.nodes(8)
    volcano.queue("main", 1)
    volcano.submit("orphan", "main", 2)
    volcano.rest()

    volcano.sandbox.delete(SCHEDULING, "Queue", volcano.unique("main"))

    assert volcano.rest() == {"orphan": "pending"}
    assert volcano.our_causes() == {"orphan": "queue-missing"}


def test_will_it_fit_says_what_then_happens(volcano):
    volcano.nodes(8)
    volcano.queue("main", 6)
    volcano.start("holder", "main", 3)
    volcano.rest()
    sizes = {"never": 7, "waits": 4, "starts": 3}

    question = {"namespace": volcano.namespace, "cluster_queue": volcano.unique("main")}
    for outcome, gpus in sizes.items():
        assert volcano.queuedeck.fit(**question, requests={volcano.gpu: gpus})["outcome"] == outcome
        volcano.submit(outcome, "main", gpus)

    states = volcano.rest()
    assert [states[job] for job in sizes] == ["pending", "pending", "admitted"]
