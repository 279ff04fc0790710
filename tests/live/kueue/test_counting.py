"""Compares demand, causes and the fit check with Kueue where it rewrites what a job requests."""

import pytest
from kubernetes.utils import parse_quantity

from tests.live.kueue.controller import QUEUE, gpus, group_member, job_object, maximum_in, pod_spec
from tests.live.kueue.random_objects import CREDITS, GPU_MEMORY, NETWORK, SMALL_SLICE, TPU
from tests.support.builders import GPU
from tests.support.processes import until


def foretold(kueue, name, queue, requests, **pod):
    """Ask the fit check and submit the Job. Return the answer, and its state in Kueue."""
    job = job_object(name, {QUEUE: queue}, requests, **pod)
    kueue.rest()
    answer = kueue.fit(job)
    kueue.sandbox.create_object(job)
    until(lambda: name in kueue.workloads())
    return answer["outcome"], answer["cause"], kueue.rest()[name].state


def counted_by_kueue(kueue, job):
    (totals,) = kueue.workloads()[job]["status"]["resourceRequests"]
    return {name: parse_quantity(amount) for name, amount in totals["resources"].items()}


def assert_demand_of_untried_job(kueue, expected, requests, **pod):
    """Queue two like jobs in the full StrictFIFO queue `main`. Kueue counts only the first."""
    kueue.submit("tried", "main", requests=requests, priority=10, **pod)
    until(lambda: kueue.message("tried"))
    kueue.submit("untried", "main", requests=requests, **pod)
    kueue.rest()

    assert counted_by_kueue(kueue, "tried") == expected
    assert "resourceRequests" not in kueue.workloads()["untried"].get("status", {})
    assert kueue.our_queue("main")["demand"] == {name: 2 * expected[name] for name in expected}
    causes = {job: (row["cause"], row["blocked"]) for job, row in kueue.our_jobs().items()}
    assert causes["tried"] == ("quota-exhausted", False)
    assert causes["untried"] == ("behind-strict-fifo-head", False)


@pytest.mark.usefixtures("rewritten_requests")
def test_a_replaced_resource_is_charged_as_its_output(kueue):
    kueue.queue_with("main", {GPU_MEMORY: 12}, queueingStrategy="StrictFIFO")

    assert foretold(kueue, "fits", "main", {SMALL_SLICE: 2}) == ("starts", None, "admitted")
    assert_demand_of_untried_job(kueue, {GPU_MEMORY: 5}, {SMALL_SLICE: 1})
    assert foretold(kueue, "huge", "main", {SMALL_SLICE: 3}) == (
        "never",
        "exceeds-maximum",
        "pending",
    )


@pytest.mark.usefixtures("rewritten_requests")
def test_a_retained_resource_is_charged_beside_its_output(kueue):
    kueue.queue_with("main", {TPU: 8, CREDITS: 5}, queueingStrategy="StrictFIFO")
    kueue.queue_with("no-credits", {TPU: 8})

    assert foretold(kueue, "fits", "main", {TPU: 2}) == ("starts", None, "admitted")
    assert_demand_of_untried_job(kueue, {TPU: 1, CREDITS: 2}, {TPU: 1})
    refused = foretold(kueue, "refused", "no-credits", {TPU: 1})
    assert refused == ("never", "resource-not-covered", "pending")
    assert f"{CREDITS} unavailable" in kueue.message("refused")


@pytest.mark.usefixtures("rewritten_requests")
def test_an_excluded_resource_needs_no_quota(kueue):
    kueue.queue("main", gpus(1), queueingStrategy="StrictFIFO")
    requests = {GPU: 1, NETWORK: 1, "ephemeral-storage": "1Gi"}

    assert foretold(kueue, "fits", "main", requests) == ("starts", None, "admitted")
    assert_demand_of_untried_job(kueue, {GPU: 1}, requests)


def test_the_defaults_of_a_limit_range_count_and_its_bounds_refuse(kueue):
    limit = {"type": "Container", "defaultRequest": {"cpu": 2}, "max": {"cpu": 3, GPU: 2}}
    limit["default"] = {GPU: 1}
    kueue.sandbox.create("v1", "LimitRange", "limits", spec={"limits": [limit]})
    kueue.queue_with("main", {"cpu": 3, GPU: 8}, queueingStrategy="StrictFIFO")
    kueue.queue_with("roomy", {"cpu": 100, GPU: 8})
    kueue.queue("no-cpu", gpus(8))

    assert foretold(kueue, "fits", "main", {GPU: 1}) == ("starts", None, "admitted")
    assert_demand_of_untried_job(kueue, {"cpu": 2, GPU: 1}, {})
    assert foretold(kueue, "large", "roomy", {"cpu": 4}) == ("never", "limit-range", "pending")
    assert kueue.our_jobs()["large"]["cause"] == "limit-range"
    assert "LimitRange" in kueue.message("large")
    uncovered = foretold(kueue, "uncovered", "no-cpu", {GPU: 1})
    assert uncovered == ("never", "resource-not-covered", "pending")


def test_the_overhead_of_a_runtime_class_counts(kueue):
    runtime = {"runtimeClassName": kueue.unique("kata")}
    kind = "node.k8s.io/v1", "RuntimeClass", kueue.unique("kata")
    kueue.sandbox.create(*kind, handler="kata", overhead={"podFixed": {"cpu": 1}})
    kueue.queue_with("main", {"cpu": 4}, queueingStrategy="StrictFIFO")

    assert foretold(kueue, "fits", "main", {"cpu": 2}, **runtime) == ("starts", None, "admitted")
    assert_demand_of_untried_job(kueue, {"cpu": 2}, {"cpu": 1}, **runtime)
    huge = foretold(kueue, "huge", "main", {"cpu": 4}, **runtime)
    assert huge == ("never", "exceeds-maximum", "pending")


@pytest.mark.usefixtures("pod_integration")
def test_a_pod_group_is_judged_whole_from_one_of_its_pods(kueue):
    kueue.queue("main", gpus(4))
    told = {}
    for group, size in [("fits", 3), ("waits", 2), ("huge", 5)]:
        kueue.rest()
        told[group] = kueue.fit(group_member(group, "main", size, "any"))["outcome"]
        for index in range(size):
            kueue.join_group(group, "main", size, f"{group}-{index}")
        until(lambda group=group: group in kueue.workloads())

    states = {group: status.state for group, status in kueue.rest().items()}

    assert states == {"fits": "admitted", "waits": "pending", "huge": "pending"}
    assert maximum_in(kueue.message("huge")) == 4
    assert told == {"fits": "starts", "waits": "waits", "huge": "never"}
    assert kueue.our_queue("main")["demand"] == {GPU: 2 + 5}
    for group, cause in [("waits", "quota-exhausted"), ("huge", "exceeds-maximum")]:
        found = kueue.queuedeck.get(f"/api/v1/jobs/{kueue.namespace}/{group}/")
        assert found["workload"]["cause"] == cause


@pytest.mark.usefixtures("pod_integration")
@pytest.mark.parametrize(
    ("kind", "replicas", "outcome", "started"),
    [
        ("Deployment", 3, "waits", 2),
        ("StatefulSet", 3, "never", 0),
        ("StatefulSet", 2, "starts", 2),
    ],
)
def test_a_deployment_starts_pod_by_pod_and_a_stateful_set_at_once(
    kueue, kind, replicas, outcome, started
):
    kueue.queue("main", gpus(2))
    labels = {"app": "web"}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod_spec()}
    if kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"  # No pod gets ready here.
    metadata = {"name": "web", "labels": {QUEUE: "main"}}
    manifest = {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}
    kueue.rest()

    told = kueue.fit(manifest)
    kueue.sandbox.create_object(manifest)
    until(kueue.workloads)
    kueue.rest()

    assert len(kueue.ungated("web")) == told["pods_now"] == started
    assert told["outcome"] == outcome
    found = kueue.queuedeck.get(f"/api/v1/jobs/{kueue.namespace}/web/")
    assert found["workload"]["local_queue"] == "main"


def test_block_admission_holds_every_queue_until_the_named_job_is_ready(kueue):
    if not kueue.configuration.get("waitForPodsReady", {}).get("blockAdmission"):
        pytest.skip("Kueue's configuration has no waitForPodsReady.blockAdmission")
    kueue.queue("main", gpus(4))
    kueue.queue("other", gpus(4))
    kueue.start("unready", "main")

    assert foretold(kueue, "held", "other", {GPU: 1}) == (
        "waits",
        "waiting-for-pods-ready",
        "pending",
    )
    (stall,) = until(lambda: kueue.queuedeck.row("clusters")["stalls"], seconds=240)
    assert stall["reason"] == "unready-workloads"
    assert kueue.workloads()["unready"]["metadata"]["name"] in str(stall["workloads"])
    assert kueue.rest()["held"].state == "pending"
    assert kueue.our_jobs()["held"]["cause"] == "scheduler-stalled"

    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    kueue.sandbox.patch("v1", "Pod", kueue.pods("unready")[0], status=ready)
    until(lambda: kueue.pods("held"))
    kueue.rest()
    assert kueue.queuedeck.row("clusters")["stalls"] == []
