"""The demo's pods are on nodes that can hold them, and come and go with their jobs."""

from collections import Counter, defaultdict
from datetime import timedelta

import pytest

from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.kueue.controller import KueueController
from dashboard.domain.quantity import parse_quantity
from tests.support.builders import GPU
from tests.support.dumps import START


def bound_pods(store):
    pods = store.all("Pod")[0]
    unfinished = [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]
    return [pod for pod in unfinished if "nodeName" in pod["spec"]]


def requests_of(pod):
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    return {name: parse_quantity(amount) for name, amount in requests.items()}


@pytest.mark.parametrize("demo", CLUSTERS, ids=lambda demo: demo.name)
def test_no_pod_is_on_a_node_that_is_full_broken_or_not_selected(demo):
    controller = demo.controller(START - timedelta(days=2), START)
    nodes = {node["metadata"]["name"]: node for node in controller.store.all("Node")[0]}

    for hours_ago in range(36, -1, -3):
        controller.run_until(START - timedelta(hours=hours_ago))
        requested = defaultdict(Counter)
        for pod in bound_pods(controller.store):
            spec, node = pod["spec"], nodes[pod["spec"]["nodeName"]]
            requested[spec["nodeName"]].update(requests_of(pod))
            assert spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
            assert all(taint in spec["tolerations"] for taint in node["spec"]["taints"])
        assert len(requested) > len(nodes) / 2
        for name, amounts in requested.items():
            offered = nodes[name]["status"]["allocatable"]
            assert all(amounts[key] <= parse_quantity(offered[key]) for key in amounts)


def test_volcanos_root_queue_has_allocated_what_its_bound_pods_request(volcano_demo):
    store = volcano_demo.controller.store
    for _ in range(6):
        volcano_demo.wait(minutes=20)
        pods = [pod for pod in bound_pods(store) if pod["spec"].get("schedulerName") == "volcano"]
        allocated = store.get("Queue", "", "root")["status"]["allocated"]

        assert int(allocated["pods"]) == len(pods)
        assert int(allocated[GPU]) == sum(requests_of(pod).get(GPU, 0) for pod in pods) > 0


def test_a_drain_takes_a_queues_pods_away_and_a_resume_brings_them_back_in_their_racks():
    controller = KueueController(START - timedelta(days=2), START)
    store = controller.store

    def racks_after(policy, seconds):
        queue = store.get("ClusterQueue", "", "reasoning")
        store.put(queue | {"spec": queue["spec"] | {"stopPolicy": policy}})
        controller.run_until(START + timedelta(seconds=seconds))
        racks = defaultdict(list)
        for pod in bound_pods(store):
            if pod["metadata"]["namespace"] == "reasoning":
                job = pod["metadata"]["ownerReferences"][0]["name"]
                racks[job].append(pod["spec"]["nodeName"].rpartition("-")[0])
        return racks

    assert len(racks_after("None", 0)["policy-base"]) == 4
    assert racks_after("HoldAndDrain", 1) == {}
    first, *others = racks_after("None", 2)["policy-base"]
    assert others == [first] * 3
