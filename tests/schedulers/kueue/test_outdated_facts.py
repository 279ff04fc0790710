"""Kueue's messages, its totals and its ConfigMap can each be older than the others."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load, minute
from tests.support.fit import fit
from tests.support.kueue_requests import (
    AFFINITY,
    CLAIM,
    CREDITS,
    NO_ROOM,
    SELECTS,
    SLICE,
    SPOT,
    TAINT,
    charged,
    configured,
    containers,
    demand,
    limit_range,
    refused,
    verdict,
)
from tests.support.waiting import detail, one_queue, with_status

RDMA = "rdma/ib"
WITH_RDMA = {"cpu": "1", RDMA: "1"}
NO_RDMA = f"resource {RDMA} unavailable in ClusterQueue"
SHORT = "insufficient unused quota for cpu in flavor default, 1 more needed"
IGNORING = [{"excludeResourcePrefixes": ["rdma/"]}, {"quotaCheckStrategy": "IgnoreUndeclared"}]
NOT_RETRIED = ("fits-but-not-retried", False)


def edited(manifest):
    """Return the object as it is after its spec has changed once."""
    for condition in manifest.get("status", {}).get("conditions", ()):
        condition["observedGeneration"] = 1
    return manifest | {"metadata": manifest["metadata"] | {"generation": 2}}


def with_totals(workload, totals):
    return with_status(workload, resourceRequests=[{"name": "main", "resources": totals}])


def queue_with(flavor, *more_quotas):
    queue = one_queue(b.quota(1), *more_quotas)
    return [flavor, *(made for made in queue if made["kind"] != "ResourceFlavor")]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"nodeLabels": {"net": "eth"}}, AFFINITY),
        ({"nodeTaints": [SPOT], "tolerations": [{"key": "spot", "operator": "Exists"}]}, TAINT),
    ],
)
def test_a_refusal_is_not_believed_once_the_flavor_was_edited_to_match(viewer, spec, message):
    load(*queue_with(edited(b.flavor(**spec))), refused("w", message, pod=SELECTS))

    assert verdict(viewer) == NOT_RETRIED


def test_an_edited_flavor_is_still_refused_for_a_label_that_only_another_has(viewer):
    other = b.flavor("other", nodeLabels={"net": "ib"})
    queue = queue_with(edited(b.flavor()), b.quota(1, flavor="other"))
    load(*queue, other, refused("w", AFFINITY, pod=SELECTS))

    assert verdict(viewer) == ("node-affinity-mismatch", True)


@pytest.mark.parametrize(
    "first",
    [
        {"message": f"insufficient unused quota for {b.GPU} in flavor g", "requests": {b.GPU: "1"}},
        {"message": "workload namespace doesn't match ClusterQueue selector"},
        {"message": "LocalQueue main is inactive"},
    ],
)
def test_a_message_that_is_not_about_the_flavor_does_not_lift_its_refusal(viewer, first):
    ahead = refused(
        "ahead", first["message"], requests=first.get("requests"), pod=SELECTS, priority=1
    )
    load(*one_queue(b.quota(1)), ahead, refused("w", AFFINITY, pod=SELECTS))

    assert verdict(viewer) == ("node-affinity-mismatch", True)


def test_an_unknown_refusal_also_holds_for_equal_jobs(viewer):
    unknown = refused("w", "the moon is in the wrong phase", prefix="")
    load(*one_queue(b.quota(9)), unknown, b.workload("same"))

    assert verdict(viewer, "same") == (None, False)
    assert (fit(viewer, 1)["outcome"], fit(viewer, 2)["outcome"]) == ("unknown", "starts")


def test_nodes_that_a_selector_ruled_out_do_not_block_after_the_workload_was_edited(viewer):
    load(*one_queue(b.quota(9)), edited(refused("w", NO_ROOM + "nodeSelector: 4")))

    assert verdict(viewer) == ("topology-no-fit", False)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ([], ("limit-range", True)),  # The dump says nothing about LimitRanges.
        ([limit_range(max={"cpu": "2"})], ("limit-range", True)),
        ([limit_range(max={"cpu": "4"})], (None, False)),
        ([limit_range(namespace="theirs", max={"cpu": "2"})], NOT_RETRIED),
    ],
)
def test_a_limit_range_blocks_only_while_it_may_still_be_broken(viewer, limits, expected):
    message = "resources didn't satisfy LimitRange constraints: requests must not be above the max"
    workload = refused("w", message, prefix="", requests={"cpu": "3"})
    load(*one_queue(b.quota(9)), *limits, with_totals(workload, {"cpu": "3"}))

    assert verdict(viewer) == expected


@pytest.mark.parametrize("settings", IGNORING)
def test_a_refusal_outranks_a_config_map_that_kueue_has_not_loaded(viewer, settings):
    workload = with_totals(refused("w", NO_RDMA, requests=WITH_RDMA), WITH_RDMA)
    load(*one_queue(b.quota(9)), configured(**settings), workload)

    answer = fit(viewer, 0, requests={"cpu": "2", RDMA: "1"})

    assert verdict(viewer) == ("resource-not-covered", True)
    assert answer["outcome"] == "unknown"
    assert "only when it starts" in answer["text"]
    assert fit(viewer, 2)["outcome"] == "starts"


@pytest.mark.parametrize("settings", IGNORING)
def test_a_job_that_runs_with_the_resource_shows_that_the_refusal_is_older(viewer, settings):
    workload = with_totals(refused("w", NO_RDMA, requests=WITH_RDMA), WITH_RDMA)
    running = charged("running", WITH_RDMA, {"cpu": "1"})
    load(*one_queue(b.quota(1)), configured(**settings), workload, running)

    assert verdict(viewer) == ("quota-exhausted", False)


def test_a_refusal_ends_with_the_next_message_once_the_resource_is_ignored(viewer):
    cluster = (*one_queue(b.quota(1)), b.workload("running", admitted_in="cq"))
    load(*cluster, configured(), refused("w", NO_RDMA, requests=WITH_RDMA))

    retried = refused("w", SHORT, requests=WITH_RDMA)
    load(*cluster, configured(**IGNORING[1]), retried, at=minute(1))

    assert verdict(viewer) == ("quota-exhausted", False)


def test_a_default_that_has_changed_is_not_copied_from_a_running_job(viewer):
    pod = containers({})
    running = charged("running", {"cpu": "1"}, {"cpu": "1"}, pod=pod)
    limits = limit_range(defaultRequest={"cpu": "5"})
    load(*one_queue(b.quota(1)), limits, running, b.workload("w", pod=pod))

    assert demand(viewer) == {"cpu": 5}


def test_totals_from_before_an_edit_do_not_show_that_a_resource_is_ignored(viewer):
    workload = with_totals(refused("w", SHORT, requests={"cpu": "1", b.GPU: "1"}), {"cpu": "1"})
    load(*one_queue(b.quota(9)), edited(workload))

    assert fit(viewer, 0, requests={"cpu": "1", b.GPU: "1"})["outcome"] == "never"


def test_totals_from_before_pods_finished_do_not_show_that_a_resource_is_added(viewer):
    workload = with_totals(refused("w", SHORT, requests={b.GPU: "1"}, count=4), {b.GPU: "4"})
    finished = [{"name": "main", "count": 2}]
    load(*one_queue(b.quota(9), b.quota(9, b.GPU)), with_status(workload, reclaimablePods=finished))

    assert fit(viewer, 1)["outcome"] == "starts"


@pytest.mark.parametrize("pod", [{"runtimeClassName": "nvidia"}, CLAIM])
def test_a_resource_that_is_replaced_beside_a_runtime_or_claim_is_not_taken_as_free(viewer, pod):
    running = charged("running", {SLICE: "1"}, {CREDITS: "3"}, pod=pod)
    load(*one_queue(b.quota(3, CREDITS)), running)

    assert fit(viewer, 0, requests={SLICE: "1"})["outcome"] == "unknown"


def test_a_finished_job_also_shows_that_requests_are_rewritten(viewer):
    finished = charged("finished", {SLICE: "1"}, {CREDITS: "3"})
    finished["status"]["conditions"].append(b.condition("Finished"))
    load(*one_queue(b.quota(9, CREDITS)), finished, b.workload("w", requests={SLICE: "1"}))

    assert not detail(viewer, "w")["blocked"]
    assert fit(viewer, 0, requests={SLICE: "1"})["outcome"] == "unknown"


@pytest.mark.parametrize(("is_seen_pending", "outcome"), [(False, "unknown"), (True, "starts")])
def test_only_a_pending_workloads_totals_prove_that_a_covered_resource_is_excluded(
    viewer, is_seen_pending, outcome
):
    running = charged("running", WITH_RDMA, {"cpu": "1"})
    pending = with_totals(refused("w", SHORT, requests=WITH_RDMA | {"cpu": "9"}), {"cpu": "9"})
    load(*one_queue(b.quota(9), b.quota(0, RDMA)), running, *([pending] if is_seen_pending else []))

    assert fit(viewer, 1, requests=WITH_RDMA)["outcome"] == outcome
