from datetime import timedelta

import pytest

from dashboard.demo.kueue.controller import KueueController
from tests.support.dumps import START


@pytest.fixture
def controller():
    controller = KueueController(START - timedelta(days=2), START)
    controller.run_until(START)
    return controller


def admitted(controller, namespace):
    return {
        workload["metadata"]["name"]
        for workload in controller.store.all("Workload")[0]
        if workload["metadata"]["namespace"] == namespace and "admission" in workload["status"]
    }


def set_policy(controller, kind, namespace, name, policy):
    old = controller.store.get(kind, namespace, name)
    controller.store.put(old | {"spec": old["spec"] | {"stopPolicy": policy}})


@pytest.mark.parametrize(
    "stopped",
    [("ClusterQueue", "", "recommendations"), ("LocalQueue", "recommendations", "training")],
)
def test_a_paused_queue_admits_nothing_until_it_is_resumed(controller, stopped):
    before = admitted(controller, "recommendations")
    set_policy(controller, *stopped, "Hold")
    for hours in range(1, 13):
        controller.run_until(START + timedelta(hours=hours))
        assert admitted(controller, "recommendations") <= before

    set_policy(controller, *stopped, "None")
    controller.run_until(START + timedelta(hours=13))

    assert admitted(controller, "recommendations") - before


def test_a_cluster_queue_does_not_count_a_workload_whose_local_queue_is_missing(controller):
    local_queues = {
        queue["metadata"]["name"]
        for queue in controller.store.all("LocalQueue")[0]
        if queue["metadata"]["namespace"] == "vision"
    }
    has_local_queue = [
        workload["spec"]["queueName"] in local_queues
        for workload in controller.store.all("Workload")[0]
        if workload["metadata"]["namespace"] == "vision" and "admission" not in workload["status"]
    ]

    status = controller.store.get("ClusterQueue", "", "vision")["status"]

    assert has_local_queue.count(False) == 1
    assert status["pendingWorkloads"] == has_local_queue.count(True)
