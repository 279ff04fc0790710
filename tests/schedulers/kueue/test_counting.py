"""Tests that requests are counted as Kueue's `resources.go` and `workload.go` count them."""

import re

import pytest

from dashboard.models import Workload
from dashboard.queries.routes import object_url
from tests.support import builders as b
from tests.support.dumps import load
from tests.support.fit import ask, fit
from tests.support.kueue_requests import (
    CLAIM,
    CREDITS,
    SLICE,
    built_in,
    charged,
    configured,
    containers,
    demand,
    limit_range,
)
from tests.support.waiting import column, detail, one_queue

TRANSFORMS = {"input": SLICE, "strategy": "Replace", "outputs": {CREDITS: 3}}


def claim_template(device_class="gpu.example.com"):
    request = {"name": "gpu", "exactly": {"deviceClassName": device_class, "count": 2}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    return built_in("resource.k8s.io/v1", "ResourceClaimTemplate", "two", spec=spec)


@pytest.mark.parametrize(
    ("resources", "requests", "counted"),
    [
        ({"transformations": [TRANSFORMS]}, {SLICE: "2"}, {CREDITS: 12}),
        (
            {"transformations": [TRANSFORMS | {"strategy": "Retain"}]},
            {SLICE: "1"},
            {SLICE: 2, CREDITS: 6},
        ),
        (
            {"transformations": [TRANSFORMS], "excludeResourcePrefixes": ["nvidia.com/mig"]},
            {SLICE: "1"},
            {},
        ),
        (
            {"transformations": [{"input": "cpu", "outputs": {CREDITS: "250m"}}]},
            {"cpu": "1"},
            {"cpu": 2, CREDITS: 2},  # Each pod's quarter is rounded up.
        ),
        (
            {"transformations": [TRANSFORMS | {"multiplyBy": "cpu"}]},
            {SLICE: "2", "cpu": "4"},
            {"cpu": 8, CREDITS: 48},
        ),
        ({"quotaCheckStrategy": "IgnoreUndeclared"}, {"cpu": "1", "rdma/ib": "1"}, {"cpu": 2}),
    ],
)
def test_the_configuration_decides_what_two_untried_pods_count(
    viewer, resources, requests, counted
):
    workload = b.workload("w", requests=requests, count=2)
    load(*one_queue(b.quota(0), b.quota(0, CREDITS)), configured(**resources), workload)

    assert demand(viewer) == counted


@pytest.mark.parametrize(
    ("pod", "cpu"),
    [
        (containers({}, {}), 4),
        (containers({"requests": {"cpu": "1"}}, {}), 3),
        (containers({"limits": {"cpu": "5"}}), 2),  # Kueue takes the default before the limit.
        (containers({}) | {"initContainers": [{"name": "i", "restartPolicy": "Always"}]}, 4),
        (containers({}) | {"runtimeClassName": "kata"}, 2.25),
        (containers({}) | {"runtimeClassName": "kata", "overhead": {"cpu": "1"}}, 3),
    ],
)
def test_each_container_gets_its_own_namespaces_default_and_the_pod_its_overhead(viewer, pod, cpu):
    overhead = {"podFixed": {"cpu": "250m"}}
    load(
        *one_queue(b.quota(0)),
        limit_range(defaultRequest={"cpu": "2"}),
        limit_range(namespace="theirs", defaultRequest={"cpu": "7"}),
        built_in("node.k8s.io/v1", "RuntimeClass", "kata", "", overhead=overhead),
        b.workload("w", pod=pod),
    )

    assert demand(viewer) == {"cpu": cpu}


@pytest.mark.parametrize(
    ("item", "resources", "text"),
    [
        ({"max": {"cpu": "4"}}, {"requests": {"cpu": "1"}, "limits": {"cpu": "5"}}, "at most 4"),
        ({"min": {"cpu": "2"}}, {"requests": {"cpu": "1"}}, "no less than 2"),
        ({"default": {"cpu": "2"}}, {"requests": {"cpu": "3"}}, "but its limit is 2"),
        ({"type": "Pod", "max": {"cpu": "2"}}, {"requests": {"cpu": "3"}}, "a pod asks for 3"),
    ],
)
def test_an_untried_workload_outside_a_limit_range_is_blocked(viewer, item, resources, text):
    load(*one_queue(b.quota(9)), limit_range(**item), b.workload("w", pod=containers(resources)))

    workload = detail(viewer, "w")
    assert (workload["cause"], workload["blocked"]) == ("limit-range", True)
    assert text in workload["explanation"]["text"]


def test_claimed_devices_count_under_their_mapped_name_and_only_for_who_claims_them(viewer):
    mappings = [{"name": "example.com/gpu", "deviceClassNames": ["gpu.example.com"]}]
    load(
        *one_queue(b.quota(0), b.quota(0, "example.com/gpu")),
        configured(deviceClassMappings=mappings),
        claim_template(),
        b.workload("claims", pod=CLAIM, count=3),
        b.workload("plain"),
    )

    assert demand(viewer) == {"cpu": 4, "example.com/gpu": 6}


def test_a_claim_for_an_unmapped_class_blocks_and_an_unread_claim_is_unknown(viewer):
    mappings = [{"name": "example.com/gpu", "deviceClassNames": ["gpu.example.com"]}]
    cluster = (*one_queue(b.quota(9)), configured(deviceClassMappings=mappings))

    load(*cluster, b.workload("w", pod=CLAIM))
    unread = detail(viewer, "w")
    load(*cluster, b.workload("w", pod=CLAIM), claim_template("other.example.com"))
    unmapped = detail(viewer, "w")

    assert (unread["cause"], unread["blocked"]) == (None, False)
    assert "ResourceClaimTemplate two" in unread["explanation"]["text"]
    assert (unmapped["cause"], unmapped["blocked"]) == ("resource-not-covered", True)


@pytest.mark.parametrize(
    "pod", [CLAIM, {"runtimeClassName": "kata"}, containers({"requests": {"cpu": "1"}}, {})]
)
def test_what_kueue_added_to_one_pod_is_not_given_to_another_with_equal_sums(viewer, pod):
    neighbour = charged("neighbour", {"cpu": "1"}, {"cpu": "3"}, pod=pod)
    load(*one_queue(b.quota(3)), neighbour, b.workload("plain"), b.workload("same", pod=pod))

    assert demand(viewer) == {"cpu": 1 + 3}


def other_queue_that_transforms():
    running = charged("running", {SLICE: "1"}, {CREDITS: "3"}, queue="other")
    running["status"]["admission"]["clusterQueue"] = "other"
    queue = b.cluster_queue("other", b.quota(9, CREDITS))
    return queue, b.local_queue("ours", "other", "other"), running


@pytest.mark.parametrize("requests", [{"nvidia.com/mig-1g.10gb": "1"}, {"cpu": "99"}])
def test_rewriting_in_any_queue_withholds_never_until_the_configuration_is_read(viewer, requests):
    cluster = (*one_queue(b.quota(9), b.quota(9, CREDITS)), b.workload("w", requests=requests))

    def verdicts():
        return detail(viewer, "w")["blocked"], fit(viewer, 0, requests=requests)["outcome"]

    load(*cluster)
    assert verdicts() == (True, "never")
    load(*cluster, *other_queue_that_transforms())
    assert verdicts() == (False, "unknown")
    load(*cluster)  # The job that showed it has gone.
    assert verdicts() == (False, "unknown")
    load(*cluster, configured(transformations=[TRANSFORMS]))
    assert verdicts() == (True, "never")


def test_a_resource_that_kueue_has_refused_blocks_whatever_it_rewrites(viewer):
    message = (
        f"couldn't assign flavors to pod set main: resource {b.GPU} unavailable in ClusterQueue"
    )
    refusal = b.condition("QuotaReserved", False, "Pending", message)
    refused = b.workload("w", requests={b.GPU: "1"}, conditions=[refusal])
    load(*one_queue(b.quota(9)), refused, *other_queue_that_transforms())

    assert column(viewer, "cause")["w"] == "resource-not-covered"


def test_the_page_lists_an_uncovered_resource_among_those_that_fit(viewer):
    load(*one_queue(b.quota(9)), b.workload("w", requests={"cpu": "1", b.GPU: "3"}))

    page = viewer.get(object_url(Workload.objects.get())).text

    assert re.search(rf"{b.GPU}</td>\s*<td[^>]*>3</td>.*?No quota.*?>cpu<.*?Fits", page, re.DOTALL)


def test_a_fit_check_does_not_say_starts_where_kueue_may_add_a_covered_resource(viewer):
    load(*one_queue(b.quota(9), b.quota(1, CREDITS)), *other_queue_that_transforms())

    answer = ask(viewer, namespace="ours", local_queue="main", requests={"cpu": "1"}).json()

    assert answer["outcome"] == "unknown"
    assert CREDITS in answer["text"]


def elastic(name, count, **more):
    workload = b.workload(name, count=count, **more)
    workload["metadata"]["annotations"] = {"kueue.x-k8s.io/elastic-job": "true"}
    if "admitted_in" in more:
        workload["status"]["admission"]["podSetAssignments"][0]["resourceUsage"] = {"cpu": count}
    else:
        replaces = {"kueue.x-k8s.io/workload-slice-replacement-for": "ours/job-old"}
        workload["metadata"]["annotations"] |= replaces
    return workload


@pytest.mark.parametrize(
    ("count", "old_state", "needed", "cause"),
    [
        (8, {"admitted_in": "cq"}, 2, "quota-exhausted"),
        (11, {"admitted_in": "cq"}, 5, "exceeds-maximum"),
        (8, {"admitted_in": "cq", "conditions": [b.condition("Finished")]}, 8, "quota-exhausted"),
    ],
)
def test_a_slice_needs_what_the_running_one_lacks(viewer, count, old_state, needed, cause):
    other = b.workload("other", requests={"cpu": "3"}, admitted_in="cq")
    load(*one_queue(b.quota(10)), other, elastic("old", 6, **old_state), elastic("new", count))

    assert (demand(viewer), detail(viewer, "new")["cause"]) == ({"cpu": needed}, cause)


def test_a_slice_stays_on_the_flavor_of_the_running_one(viewer):
    queue = one_queue(b.quota(7), b.quota(99, flavor="spare"))
    other = b.workload("other", admitted_in="cq")
    load(*queue, b.flavor("spare"), other, elastic("old", 6, admitted_in="cq"), elastic("new", 7))

    assert detail(viewer, "new")["cause"] == "quota-exhausted"


@pytest.mark.parametrize(
    ("requests", "outcome"), [({"cpu": "1"}, "starts"), ({"cpu": "1", b.GPU: "1"}, "unknown")]
)
@pytest.mark.parametrize("covers_output", [True, False])
def test_under_unread_rules_a_job_starts_only_with_resources_that_were_seen_unchanged(
    viewer, requests, outcome, covers_output
):
    """Kueue adds credits to the GPU, and refuses it in a queue that covers none."""
    quotas = [b.quota(9), b.quota(9, b.GPU), *([b.quota(99, CREDITS)] if covers_output else [])]
    cluster = *one_queue(*quotas), limit_range(namespace="theirs")
    retained = charged("retained", {b.GPU: "1"}, {b.GPU: "1", CREDITS: "2"})
    load(*cluster, retained, b.workload("plain", requests={"cpu": "2"}, admitted_in="cq"))

    answer = ask(viewer, namespace="ours", local_queue="main", requests=requests)

    assert answer.json()["outcome"] == outcome


@pytest.mark.parametrize(("priority", "outcome"), [("0", "waits"), ("1", "unknown")])
def test_under_unread_rules_a_job_that_may_preempt_is_not_told_to_wait(viewer, priority, outcome):
    preempts = {"withinClusterQueue": "LowerPriority"}
    cluster = one_queue(b.quota(2, b.GPU), b.quota(99, CREDITS), preemption=preempts)
    load(*cluster, charged("retained", {b.GPU: "2"}, {b.GPU: "2", CREDITS: "4"}))

    answer = fit(viewer, None, requests={b.GPU: "1"}, priority=priority)

    assert answer["outcome"] == outcome
